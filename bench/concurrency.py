"""Compares the tokens a second of one request with those of many at once, each for its own adapter.

Starts a server on random weights, and prints medians as JSON. A rate is the generated tokens over the time
from sending to the last reply, so it includes the prompts. Other flags go to `lorafleet serve`.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synthetic import SHAPES, write_adapter, write_model

BIN_DIR = Path(os.environ.get("LORAFLEET_BIN_DIR", Path(__file__).resolve().parents[1] / "build" / "bin"))
TIMEOUT_S = 600
GREEDY_TOLERANCE = 0.001  # Of a log-probability in float32.


@dataclass(frozen=True)
class Answer:
    adapter: str
    prompt: list[int]
    tokens: list[int]


def send(address: str, path: str, body: dict[str, Any] | None = None) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection(address, timeout=TIMEOUT_S)
    if body is None:
        connection.request("GET", path)
    else:
        connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return connection


def receive(connection: http.client.HTTPConnection) -> Any:
    with contextlib.closing(connection):
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(f"the server answered {response.status}: {response.read().decode()}")
        return json.load(response)


def load_adapter(address: str, folder: Path) -> None:
    """Under the folder's name."""
    body = {"lora_name": folder.name, "lora_path": str(folder)}
    with contextlib.closing(send(address, "/v1/load_lora_adapter", body)) as connection:
        if (response := connection.getresponse()).status != 200:
            sys.exit(f"the server answered {response.status}: {response.read().decode()}")


def wait_until_ready(server: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + TIMEOUT_S
    while server.poll() is None and time.monotonic() < deadline:
        if match := re.search(r"listening on http://(\S+)\s", log.read_text()):
            with contextlib.closing(send(match[1], "/ready")) as connection:
                if connection.getresponse().status == 200:
                    return match[1]
        time.sleep(0.05)
    sys.exit(f"the server did not start:\n{log.read_text()}")


@contextlib.contextmanager
def serving(options: argparse.Namespace, adapters: Sequence[str], flags: Sequence[str]) -> Iterator[str]:
    """Yields the server's HOST:PORT."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, shapes = Path(temporary), SHAPES[options.shapes]
        write_model(folder / "model", shapes)
        command = [str(BIN_DIR / "lorafleet"), "serve", str(folder / "model"), "--load-format", "dummy"]
        command += [
            "--device=cpu",
            "--dtype=float32",
            "--port=0",
            "--disk-cache=0",
            "--speculation=off",  # Random weights write loops, which are easy to guess.
            f"--data-dir={folder / 'data'}",
        ]
        for seed, name in enumerate(adapters):
            write_adapter(folder / name, shapes, options.lora_rank, seed)
            command += ["--adapter", f"{name}={folder / name}"]
        log = folder / "log"
        with (
            log.open("wb") as output,
            subprocess.Popen([*command, *flags], stdout=output, stderr=output) as server,
        ):
            try:
                yield wait_until_ready(server, log)
            finally:
                server.terminate()


def run(
    address: str, adapters: Sequence[str], options: argparse.Namespace, seed: int
) -> tuple[float, list[Answer]]:
    """Sends one request for each adapter at once. Every prompt is new, so no cache can help."""
    draws = random.Random(seed)
    prompts = [draws.choices(range(SHAPES[options.shapes].vocab), k=options.tokens_in) for _ in adapters]
    fields = {
        "max_tokens": options.tokens_out,
        "temperature": 0,
        "ignore_eos": True,
        "return_token_ids": True,
    }
    start = time.perf_counter()
    connections = [
        send(address, "/v1/completions", {"model": adapter, "prompt": prompt, **fields})
        for adapter, prompt in zip(adapters, prompts, strict=True)
    ]
    outputs = [receive(connection)["choices"][0]["token_ids"] for connection in connections]
    elapsed_s = time.perf_counter() - start
    if any(len(tokens) != options.tokens_out for tokens in outputs):
        sys.exit(f"expected {options.tokens_out} tokens each, and got {[len(tokens) for tokens in outputs]}")
    return sum(map(len, outputs)) / elapsed_s, list(map(Answer, adapters, prompts, outputs))


def is_greedy_under(address: str, adapter: str, answer: Answer) -> bool:
    """Scores the answer as a prompt, alone, and tells whether each of its tokens was the likeliest."""
    body = {
        "model": adapter,
        "prompt": answer.prompt + answer.tokens,
        "max_tokens": 0,
        "echo": True,
        "logprobs": 1,
    }
    scores = receive(send(address, "/v1/completions", body))["choices"][0]["logprobs"]
    generated = list(zip(scores["token_logprobs"], scores["top_logprobs"], strict=True))[len(answer.prompt) :]
    return all(max(top.values()) - own <= GREEDY_TOLERANCE for own, top in generated)


def check(address: str, answers: Sequence[Answer]) -> None:
    for answer, neighbour in zip(answers, [*answers[1:], answers[0]], strict=True):
        if not is_greedy_under(address, answer.adapter, answer):
            sys.exit(f"{answer.adapter} gave other tokens in the batch than it would alone")
        if is_greedy_under(address, neighbour.adapter, answer):
            sys.exit(f"{answer.adapter} cannot be told from {neighbour.adapter}")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--shapes", choices=SHAPES, default="smollm2-135m")
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--lora-rank", type=int, default=16)
    parser.add_argument("--tokens-in", type=int, default=32)
    parser.add_argument("--tokens-out", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=5)
    options, flags = parser.parse_known_args()
    if (
        options.concurrency < 2
        or min(options.lora_rank, options.tokens_in, options.tokens_out, options.repeats) < 1
    ):
        parser.error("--concurrency must be at least 2, and every other number at least 1")
    return options, flags


def main() -> None:
    options, flags = parse_arguments()
    adapters = [f"adapter-{index}" for index in range(options.concurrency)]
    single, concurrent = [], []
    with serving(options, adapters, flags) as address:
        run(address, adapters, options, seed=0)  # Brings the adapters into the pool.
        # In turns, so that a slow spell of the machine falls on both.
        for repeat in range(1, options.repeats + 1):
            single.append(run(address, adapters[:1], options, seed=2 * repeat)[0])
            rate, answers = run(address, adapters, options, seed=2 * repeat + 1)
            concurrent.append(rate)
        check(address, answers)
        (replica,) = receive(send(address, "/v1/cluster"))["replicas"]
    result = {
        "settings": vars(options) | {"device": replica["device"], "dtype": replica["dtype"], "flags": flags},
        "single_tokens_per_s": round(statistics.median(single), 1),
        "concurrent_tokens_per_s": round(statistics.median(concurrent), 1),
        "ratio": round(statistics.median(concurrent) / statistics.median(single), 2),
        "single_runs": [round(rate, 1) for rate in single],
        "concurrent_runs": [round(rate, 1) for rate in concurrent],
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
