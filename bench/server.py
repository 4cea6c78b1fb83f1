"""The server rung on random weights: the time to start, then `lorafleet bench` over more and more adapters.

Prints one JSON line a case. By default 64 requests grow from 256 to 768 tokens, so their mean context is the
512 of `bench_step`. Other flags go to `lorafleet serve`.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from concurrency import BIN_DIR, load_adapter, receive, send, wait_until_ready
from synthetic import SHAPES, write_adapter, write_model

LORAFLEET = str(BIN_DIR / "lorafleet")


def load_adapters(address: str, folder: Path, options: argparse.Namespace) -> None:
    paths = [folder / f"adapter-{index:04}" for index in range(max(options.adapters))]
    with ProcessPoolExecutor() as pool:
        shapes = SHAPES[options.shapes]
        writes = [
            pool.submit(write_adapter, path, shapes, options.lora_rank, seed)
            for seed, path in enumerate(paths)
        ]
        for path, write in zip(paths, writes, strict=True):
            write.result()
            load_adapter(address, path)
            shutil.rmtree(path)


@contextlib.contextmanager
def gpu_busy_shares(on_gpu: bool) -> Iterator[list[float]]:
    """Afterwards the list holds, for each 100 ms, the share of the time in which a kernel ran."""
    shares: list[float] = []
    if not on_gpu or not shutil.which("nvidia-smi"):
        yield shares
        return
    query = [
        "nvidia-smi",
        "--id=0",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        "-lms",
        "100",
    ]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield shares
        finally:
            sampler.terminate()
        shares += [int(word) / 100 for word in sampler.communicate()[0].split() if word.isdigit()]


def bench(address: str, adapters: int, tokens_out: int, options: argparse.Namespace) -> Any:
    flags = {
        "url": f"http://{address}",
        "adapters": adapters,
        "popularity": "one-each",
        "concurrency": options.concurrency,
        "requests": options.concurrency,
        "tokens-in": options.tokens_in,
        "tokens-out": tokens_out,
        "warmup": 0,
        "json": "-",
    }
    command = [LORAFLEET, "bench", *(f"--{name}={value}" for name, value in flags.items())]
    return json.loads(subprocess.check_output(command))


def run_cases(address: str, start_s: float, options: argparse.Namespace) -> None:
    [replica] = receive(send(address, "/v1/cluster"))["replicas"]
    on_gpu = not replica["device"].startswith("CPU")
    setup = {"device": "cuda" if on_gpu else "cpu", "hardware": replica["device"], "dtype": replica["dtype"]}
    setup |= {"shapes": options.shapes}
    print(json.dumps({"case": "start", "seconds_to_ready": round(start_s, 2), **setup}), flush=True)
    bench(address, max(options.adapters), 8, options)  # Brings the adapters into the pool.
    for adapters in options.adapters:
        with gpu_busy_shares(on_gpu) as busy:
            run = bench(address, adapters, options.tokens_out, options)
        figures = {
            "tokens_per_s": run["output_tokens_per_s"],
            # The rate once the prompts are done, to hold against the bare step's.
            "decode_tokens_per_s": round(1000 * options.concurrency / run["time_per_output_token_ms"]["p50"]),
            "time_to_first_token_ms": run["time_to_first_token_ms"],
            "time_between_tokens_ms": run["time_between_tokens_ms"],
        }
        if steady := busy[len(busy) // 4 : -2]:
            figures["gpu_idle_share"] = round(1 - statistics.mean(steady), 3)
        case = {
            "case": "adapters" if adapters else "base",
            "adapters": adapters,
            "concurrency": options.concurrency,
        }
        print(json.dumps({**case, **setup, "servers": {"lorafleet": figures}}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--shapes", choices=SHAPES, default="llama-8b")
    parser.add_argument("--adapters", type=int, nargs="+", default=[0, 1, 4, 16, 64])
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--lora-rank", type=int, default=16)
    parser.add_argument("--tokens-in", type=int, default=256)
    parser.add_argument("--tokens-out", type=int, default=512)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_model(folder / "model", SHAPES[options.shapes])
        command = [LORAFLEET, "serve", str(folder / "model"), "--load-format=dummy", "--port=0"]
        command += [f"--data-dir={folder / 'data'}", "--disk-cache=0", "--prefix-cache=off"]
        command += ["--speculation=off", *flags]  # Random weights write loops, which are easy to guess.
        started = time.perf_counter()
        with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                address = wait_until_ready(server, folder / "log")
                start_s = time.perf_counter() - started
                load_adapters(address, folder, options)
                run_cases(address, start_s, options)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
