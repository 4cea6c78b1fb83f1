"""The layer rung for the peers: the time that adapters on all seven projections add to a layer's four GEMMs.

Checks each peer's output, then prints one JSON line a peer and mix, as `bench_layer` does for lorafleet.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from gpu_kernels import PEERS, Batch, Forward, Weights
from gpu_wheels import VERSIONS
from torch import Tensor
from torch.nn.functional import linear

MIXES = (
    "1x1@16 8x1@16 8x8@16 64x1@16 64x1@64 64x1@8,16,32,64,128 32x8@16 256x1@16 16x512@16 16x512@64 "
    "8x1,2,250,77,500,1,190,3@16,5,200,24,16,64,0,128"
)
# Each GEMM's inputs, and the outputs of its modules.
SHAPES = {
    "llama-3.1-8b": [(4096, [4096, 1024, 1024]), (4096, [4096]), (4096, [14336, 14336]), (14336, [4096])],
    "toy": [(256, [128, 64, 64])],
}
LAYERS = 4  # Enough weights to outlast the L2 cache.
SAMPLES = 15
TOLERANCE = 0.02
# Both servers round their pools' rank up to one of a few sizes.
POOL_RANKS = (8, 16, 32, 64, 128, 256)


def parse_mix(text: str, device: torch.device) -> Batch:
    """SEGMENTSxROWS@RANKS, where both lists cycle."""
    count, lists = text.split("x")
    rows, ranks = (
        list(itertools.islice(itertools.cycle(map(int, part.split(","))), int(count)))
        for part in lists.split("@")
    )
    return Batch(rows, ranks, device)


def noise(batch: Batch, *shape: int) -> Tensor:
    # Triton's interpreter, which runs the toy shapes on a CPU, has no bfloat16.
    dtype = torch.bfloat16 if batch.device.type == "cuda" else torch.float16
    return torch.randn(shape, dtype=dtype, device=batch.device).mul_(shape[-1] ** -0.5)


def random_weights(batch: Batch, inputs: int, outputs: list[int]) -> Weights:
    pool_rank = next(rank for rank in POOL_RANKS if rank >= max(batch.ranks))
    used = torch.arange(pool_rank, device=batch.device) < batch.ints(batch.ranks)[:, None]
    return Weights(
        base=noise(batch, sum(outputs), inputs),
        a=[noise(batch, len(used), pool_rank, inputs).mul_(used[:, :, None]) for _ in outputs],
        b=[noise(batch, len(used), out, pool_rank).mul_(used[:, None, :]) for out in outputs],
    )


def check(batch: Batch, weights: Weights, x: Tensor, forward: Forward) -> None:
    """The error is relative to the adapters' change, so a peer that ignored them would fail."""
    changes = [
        torch.cat(
            [rows @ a[slot].float().T @ b[slot].float().T for a, b in zip(weights.a, weights.b, strict=True)],
            1,
        )
        for slot, rows in enumerate(torch.split(x.float(), batch.rows))
    ]
    change = torch.cat(changes)
    error = float((forward(x).float() - linear(x, weights.base).float() - change).norm() / change.norm())
    if not error < TOLERANCE:
        raise ValueError(f"the relative error is {error:.3g}")


def replay_of(run: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        run()
    return graph.replay


def alternate(first: Callable[[], None], second: Callable[[], None], samples: int) -> tuple[float, float]:
    """Medians in microseconds: of the first, and of the second minus the first."""
    marks = [torch.Event(enable_timing=True) for _ in range(2 * samples + 3)]
    for mark, run in zip(marks, itertools.cycle((second, first))):
        run()
        mark.record()
    torch.cuda.synchronize()
    times = [1000 * begin.elapsed_time(end) for begin, end in itertools.pairwise(marks[2:])]
    pairs = list(zip(times[::2], times[1::2], strict=True))
    return statistics.median(a for a, _ in pairs), statistics.median(b - a for a, b in pairs)


def measure(name: str, mix: str, shapes: str, timed: bool) -> dict[str, object]:
    batch = parse_mix(mix, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    peer = PEERS[name](batch)
    layers = LAYERS if timed and name != "peft" else 1
    gemms = []
    for inputs, outputs in SHAPES[shapes] * layers:
        weights, x = (
            random_weights(batch, inputs, outputs),
            noise(batch, sum(batch.rows), inputs) * inputs**0.5,
        )
        forward = peer.bind(weights)
        check(batch, weights, x, forward)
        gemms.append((x, weights.base, forward))
    line: dict[str, object] = {
        "rung": "layer",
        "peer": name,
        "mix": mix,
        "rows": sum(batch.rows),
        "shapes": shapes,
    }
    line["version"] = VERSIONS.get(name.split("-")[0]) or version(name)
    if not timed:
        return line

    def base() -> None:
        for x, weight, _ in gemms:
            linear(x, weight)

    def adapted() -> None:
        for x, _, forward in gemms:
            forward(x)

    if name == "peft":
        base_us, added_us = alternate(base, adapted, 3)
    else:
        base_us, added_us = alternate(replay_of(base), replay_of(adapted), SAMPLES)
    figures = {"adapters_us": round(added_us / layers, 1), "base_us": round(base_us / layers, 1)}
    return line | figures | {"device": torch.cuda.get_device_name()}


def run_case(arguments: argparse.Namespace, timed: bool, case: tuple[str, str]) -> dict[str, object]:
    if str(arguments.wheels) not in sys.path:
        sys.path.append(str(arguments.wheels))
    warnings.simplefilter("ignore")  # PEFT warns of each further adapter.
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    try:
        with torch.no_grad():
            return measure(*case, arguments.shapes, timed)
    except Exception as error:
        traceback.print_exc(limit=-3)
        return {"rung": "layer", "peer": case[0], "mix": case[1], "failed": str(error)[-200:]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="the folder that gpu_wheels.py filled")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--mixes", nargs="+", default=MIXES.split())
    parser.add_argument("--shapes", choices=SHAPES, default="llama-3.1-8b")
    parser.add_argument(
        "--jobs", type=int, default=8, help="processes that compile Triton's kernels beforehand"
    )
    parser.add_argument("--check-only", action="store_true")
    arguments = parser.parse_args()
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    cases = list(itertools.product(arguments.peers, arguments.mixes))
    if not arguments.check_only and not torch.cuda.is_available():
        sys.exit("timing needs a GPU; with TRITON_INTERPRET=1, --shapes toy --check-only runs without one")
    if arguments.jobs > 1:
        with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
            pool.map(partial(run_case, arguments, False), [case for case in cases if case[0] != "peft"], 1)
    failed = False
    for case in cases:
        line = run_case(arguments, not arguments.check_only, case)
        print(json.dumps(line), flush=True)
        failed |= "failed" in line
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
