"""Serves a Zipf trace over far more adapters than the pool holds, and the same trace folded onto a few.

Also times the scheduler's start with that catalog, and takes its memory. Prints JSON. Other flags go to
`lorafleet serve`.
"""

import argparse
import contextlib
import itertools
import json
import random
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from concurrency import BIN_DIR, load_adapter, receive, send, wait_until_ready
from synthetic import SHAPES, write_adapter, write_model

LORAFLEET = str(BIN_DIR / "lorafleet")
TARGETS = ("q_proj", "v_proj")


def name_of(index: int) -> str:
    return f"adapter-{index:05}"


@contextlib.contextmanager
def running(folder: Path, role: str, flags: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    command = [LORAFLEET, role, str(folder / "model"), *flags]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.terminate()


def fill_catalog(address: str, folder: Path, options: argparse.Namespace) -> None:
    """Adds the adapters that an earlier run in this folder has not."""
    present = {model["id"] for model in receive(send(address, "/v1/models"))["data"]}

    def add(index: int) -> None:
        source = folder / name_of(index)
        shutil.rmtree(source, ignore_errors=True)
        write_adapter(source, SHAPES[options.shapes], options.lora_rank, index, TARGETS)
        load_adapter(address, source)
        shutil.rmtree(source)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, (index for index in range(options.adapters) if name_of(index) not in present)))


def replay(
    address: str, trace: Sequence[int], tokens_out: int, seed: int, options: argparse.Namespace
) -> float:
    """Returns the generated tokens a second."""
    draws = random.Random(seed)
    prompts = [draws.choices(range(SHAPES[options.shapes].vocab), k=options.tokens_in) for _ in trace]

    def complete(index: int, prompt: list[int]) -> int:
        body = {"model": name_of(index), "prompt": prompt, "max_tokens": tokens_out}
        reply = receive(send(address, "/v1/completions", body | {"temperature": 0, "ignore_eos": True}))
        return int(reply["usage"]["completion_tokens"])

    start = time.perf_counter()
    with ThreadPoolExecutor(options.concurrency) as pool:
        return sum(pool.map(complete, trace, prompts)) / (time.perf_counter() - start)


def compare_traces(address: str, options: argparse.Namespace) -> dict[str, Any]:
    weights = list(itertools.accumulate(1 / place for place in range(1, options.adapters + 1)))
    seeds = itertools.count()

    def draw() -> list[int]:
        draws = random.Random(next(seeds))
        return draws.choices(range(options.adapters), cum_weights=weights, k=options.requests)

    def loads() -> int:
        return int(receive(send(address, "/v1/cluster"))["replicas"][0]["adapter_loads"])

    rates: dict[str, list[float]] = {"whole": [], "folded": []}
    misses = dict.fromkeys(rates, 0)
    # In turns, so that a slow spell of the machine falls on both. Each starts with the pool that such traffic
    # leaves, and has prompts of its own.
    for _ in range(options.repeats):
        trace = draw()
        folded = [index % options.fold for index in trace]
        for arm, warm_up, timed in (("whole", draw(), trace), ("folded", range(options.fold), folded)):
            replay(address, warm_up, 1, next(seeds), options)
            before = loads()
            rates[arm].append(round(replay(address, timed, options.tokens_out, next(seeds), options), 1))
            misses[arm] += loads() - before
    return {
        "adapters_that_fit": receive(send(address, "/v1/cluster"))["max_adapters"],
        "tokens_per_s": rates,
        "pool_miss_share": {
            arm: round(n / options.repeats / options.requests, 3) for arm, n in misses.items()
        },
        "ratio": round(statistics.median(rates["whole"]) / statistics.median(rates["folded"]), 3),
    }


def start_scheduler(folder: Path, data: str) -> tuple[float, int]:
    """Returns the seconds until it is ready, and its peak resident KiB by then."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--listen=tcp://127.0.0.1:0", f"--data-dir={folder / data}", f"--metrics-port={port}"]
    start = time.perf_counter()
    with running(folder, "scheduler", flags) as scheduler:
        while scheduler.poll() is None:
            with (
                contextlib.suppress(OSError),
                contextlib.closing(send(f"127.0.0.1:{port}", "/ready")) as asked,
            ):
                if asked.getresponse().status == 200:
                    status = Path(f"/proc/{scheduler.pid}/status").read_text()
                    return time.perf_counter() - start, int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
            time.sleep(0.005)
    raise SystemExit(f"the scheduler did not start:\n{(folder / 'log').read_text()}")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--shapes", choices=SHAPES, default="smollm2-135m")
    parser.add_argument("--adapters", type=int, default=10000)
    parser.add_argument("--fold", type=int, default=64, help="adapters that the folded trace uses")
    parser.add_argument("--lora-rank", type=int, default=4)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--requests", type=int, default=256)
    parser.add_argument("--tokens-in", type=int, default=16)
    parser.add_argument("--tokens-out", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keeps the catalog, 5 GB by default, for later runs")
    return parser.parse_known_args()


def main() -> None:
    options, flags = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        if not (folder / "model").exists():
            write_model(folder / "model", SHAPES[options.shapes])
        defaults = [
            "--load-format=dummy",
            "--device=cpu",
            "--dtype=float32",
            "--pool-memory=512MiB",
            "--port=0",
            "--speculation=off",  # Random weights write loops, which are easy to guess.
        ]
        defaults += [f"--data-dir={folder / 'data'}", f"--disk-cache-dir={temporary}/cache"]
        with running(folder, "serve", [*defaults, *flags]) as server:
            address = wait_until_ready(server, folder / "log")
            fill_catalog(address, folder, options)
            result = compare_traces(address, options)
        _, empty_kib = start_scheduler(folder, "empty")
        start_s, full_kib = start_scheduler(folder, "data")
    result["scheduler_start_s"] = round(start_s, 2)
    result["scheduler_kib_an_adapter"] = round((full_kib - empty_kib) / options.adapters, 2)
    print(json.dumps({"settings": vars(options) | {"folder": None, "flags": flags}, **result}, indent=2))


if __name__ == "__main__":
    main()
