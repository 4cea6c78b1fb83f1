"""Puts OpenVINO GenAI's continuous batching behind as much of /v1/completions as `lorafleet bench` needs.

It decodes greedily from token ids, to exactly max_tokens. It makes no text, which only saves it time.
"""

import argparse
import importlib
import itertools
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy

Reply = queue.SimpleQueue[int]


class Engine:
    def __init__(self, gguf: str, threads: int, cache_gb: int) -> None:
        self._openvino = importlib.import_module("openvino")
        self._genai = importlib.import_module("openvino_genai")
        scheduler = self._genai.SchedulerConfig()
        scheduler.cache_size = cache_gb
        scheduler.max_num_batched_tokens = 512
        scheduler.enable_prefix_caching = False
        properties = {"INFERENCE_NUM_THREADS": threads}
        self._pipeline = self._genai.ContinuousBatchingPipeline(gguf, scheduler, "CPU", properties)
        self._arrivals: queue.SimpleQueue[tuple[list[int], int, Reply]] = queue.SimpleQueue()

    def submit(self, prompt: list[int], max_tokens: int) -> Reply:
        reply: Reply = queue.SimpleQueue()
        self._arrivals.put((prompt, max_tokens, reply))
        return reply

    def run(self) -> None:
        running: list[tuple[Any, Reply]] = []
        numbers = itertools.count()
        while True:
            while not running or not self._arrivals.empty():
                prompt, max_tokens, reply = self._arrivals.get()
                settings = self._genai.GenerationConfig(max_new_tokens=max_tokens, ignore_eos=True)
                tokens = self._openvino.Tensor(numpy.array([prompt], dtype=numpy.int64))
                running.append((self._pipeline.add_request(next(numbers), tokens, settings), reply))
            self._pipeline.step()
            for handle, reply in running:
                while handle.can_read():
                    for output in handle.read().values():
                        for token in output.generated_ids:
                            reply.put(token)
            running = [
                each for each in running if each[0].get_status() == self._genai.GenerationStatus.RUNNING
            ]


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    engine: Engine


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    server: Server

    def begin(self, content_type: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def do_GET(self) -> None:
        self.begin("application/json")
        self.wfile.write(json.dumps({"data": [{"id": "base"}]}).encode())

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        count = body["max_tokens"]
        reply = self.server.engine.submit(body["prompt"], count)
        if not body.get("stream"):
            self.begin("application/json")
            self.wfile.write(json.dumps({"tokens": [reply.get() for _ in range(count)]}).encode())
            return
        self.begin("text/event-stream")
        for drawn in range(1, count + 1):
            choice = {"text": f" {reply.get()}", "finish_reason": "length" if drawn == count else None}
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--cache-gb", type=int, default=2)
    options = parser.parse_args()
    engine = Engine(options.gguf, options.threads, options.cache_gb)
    server = Server(("127.0.0.1", options.port), Handler)
    server.engine = engine
    threading.Thread(target=server.serve_forever, daemon=True).start()
    engine.run()


if __name__ == "__main__":
    main()
