"""An OpenAI-style server on loopback, whose completions a test scripts."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADAPTERS = [f"adapter-{index}" for index in range(4)]
LISTS = {
    "/v1/models": {"data": [{"id": "base"}, *({"id": name, "parent": "base"} for name in ADAPTERS)]},
    "/lora-adapters": [{"id": index, "scale": 0.0} for index in range(3)],
}
DONE = b"data: [DONE]\n\n"


class Refusal(Exception):
    """Refusal(status, body), raised by a script before its first piece."""


class Hangup(Exception):
    """Raised by a script to close the connection in the middle of the body."""


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def token(text="a", finish_reason=None):
    return event({"choices": [{"text": text, "finish_reason": finish_reason}]})


def usage(completion_tokens, **fields):
    return event({"choices": [], "usage": {"completion_tokens": completion_tokens, **fields}})


def obedient(body):
    count = body["max_tokens"]
    return [token() * (count - 1), token("z", "length"), usage(count), DONE]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def log_message(self, *arguments):
        pass

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        self.server.listed.append(self.path)
        self.answer(200 if self.path in LISTS else 404, json.dumps(LISTS.get(self.path)).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        try:
            self.stream(iter(self.server.script(body)))
        except Refusal as refusal:
            self.answer(*refusal.args)
        except (Hangup, ConnectionError):
            self.close_connection = True

    def stream(self, pieces):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in filter(None, pieces):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")


class MockServer(ThreadingHTTPServer):
    """`script(body)` gives the pieces of a reply, and each goes out as an HTTP chunk of its own."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = obedient
        self.bodies = []
        self.listed = []


@contextlib.contextmanager
def mock_server():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
