"""Measures lorafleet, llama-server and OpenVINO GenAI in turns on the CPU, and prints one JSON line a case.

Builds the peer and converts the weights first, if the cache lacks them.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import llama_servers as servers
from llama_build import build_server
from llama_check import check_agreement, check_greedy, decode, decode_on_openvino
from llama_convert import ADAPTERS, GGUF_TYPES, LORA_RANK, MODELS, SHARED_TYPES, Weights, prepare_weights
from llama_servers import Server

Json = dict[str, Any]

OURS, PEER, OPENVINO = "lorafleet", "llama-server", "OpenVINO"
WORD_IDS = "1000..40000"  # Whole words and parts of words: no special token and no lone byte.
TRIAL_SHORTENING = 4
ADAPTER_COUNTS = (1, 2, 4, 8, 16)
LATENCIES = ("time_to_first_token_ms", "time_between_tokens_ms")


@dataclass(frozen=True)
class Case:
    case: str
    concurrency: int
    requests: int
    adapters: int
    tokens_in: int = 16
    tokens_out: int = 32
    metric: str = "output_tokens_per_s"


CASES = [
    Case("one request", concurrency=1, requests=1, adapters=0),
    Case("one request", concurrency=1, requests=1, adapters=1),
    Case("base", concurrency=16, requests=16, adapters=0),
    *(Case("adapters", concurrency=16, requests=16, adapters=count) for count in ADAPTER_COUNTS),
    Case("prefill", 1, requests=2, adapters=0, tokens_in=512, tokens_out=1, metric="prompt_tokens_per_s"),
    Case("long prefill", 1, 1, 0, servers.LONGEST_PROMPT, tokens_out=1, metric="prompt_tokens_per_s"),
]


def bench(server: Server, case: Case, seed: int) -> Json:
    """One run. The check of agreement has warmed the servers up."""
    settings = {
        "url": server.address,
        "adapter-field": server.adapter_field,
        "concurrency": case.concurrency,
        "requests": case.requests,
        "adapters": case.adapters,
        "popularity": "one-each",
        "tokens-in": case.tokens_in,
        "tokens-out": case.tokens_out,
        "token-ids": WORD_IDS,
        "warmup": 0,
        "seed": seed,
        "json": "-",
    }
    command = [str(servers.LORAFLEET), "bench", *(f"--{name}={value}" for name, value in settings.items())]
    run = subprocess.run(command, stdout=subprocess.PIPE, env=servers.clean_environment())
    if run.returncode != 0:
        sys.exit(f"failed: {' '.join(command)}")
    result: Json = json.loads(run.stdout)
    if result["cached_tokens"] > 0 or result["prompt_tokens"] != case.requests * case.tokens_in:
        sys.exit(f"the server did not compute exactly the prompts that it was sent: {result}")
    return result


def pick_fastest(peers: Sequence[Server], case: Case, seed: int) -> Server:
    """By one wave of requests, shortened so that prefill and decoding keep their shares."""
    trial = replace(case, requests=case.concurrency)
    if case.concurrency > 1:
        trial = replace(
            trial,
            tokens_in=case.tokens_in // TRIAL_SHORTENING,
            tokens_out=case.tokens_out // TRIAL_SHORTENING,
        )
    if case.tokens_in > servers.SLOT_TOKENS:
        peers = [peer for peer in peers if "--kv-unified" in peer.flags]
    return max(peers, key=lambda peer: bench(peer, trial, seed)[case.metric])


def summarize(server: Server, runs: Sequence[Json], metric: str) -> Json:
    """Medians over the runs."""
    latencies = {
        name: {point: statistics.median(run[name][point] for run in runs) for point in ("p50", "p99")}
        for name in LATENCIES
        if runs[0][name]
    }
    rates = [round(run[metric], 1) for run in runs]
    return {"tokens_per_s": statistics.median(rates), "runs": rates, **latencies, "flags": server.flags}


def measure(contenders: dict[str, Server], case: Case, repeats: int, seeds: Iterator[int]) -> Json:
    runs: dict[str, list[Json]] = {name: [] for name in contenders}
    for repeat in range(repeats):
        seed = next(seeds)
        # In turns, and each first in turn, so that a slow spell of the machine falls on both.
        for name in sorted(contenders, reverse=repeat % 2 == 1):
            runs[name].append(bench(contenders[name], case, seed))
    figures = {name: summarize(server, runs[name], case.metric) for name, server in contenders.items()}
    fastest_peer = max(each["tokens_per_s"] for name, each in figures.items() if name != OURS)
    ratio = round(figures[OURS]["tokens_per_s"] / fastest_peer, 2)
    return asdict(case) | {"ratio": ratio, "servers": figures}


def greedy_tokens(peer: str, prompt: list[int]) -> list[int]:
    return decode(peer, None, prompt)[0]


def check(ours: Server, peers: Sequence[Server], weights: Weights) -> Json:
    """The first variant of the peer under every adapter, and the others under one."""
    # The two round differently, so their log-probabilities differ.
    if weights.dtype in ("int8", *SHARED_TYPES):
        results = [
            check_greedy(ours.address, servers.BASE, partial(greedy_tokens, peer.address)) for peer in peers
        ]
        return {"case": "agreement", "variants": results}
    names = [folder.name for folder in weights.adapters]
    results = [
        check_agreement(ours.address, peer.address, servers.BASE, names, weights.dtype, [None, *range(count)])
        for peer, count in zip(peers, [ADAPTERS] + [1] * (len(peers) - 1), strict=True)
    ]
    return {"case": "agreement", "variants": results}


def memory(ours: Server, weights: Weights) -> Json:
    parts = {
        "weights_mib": weights.model_bytes() / servers.MIB,
        "pool_mib": servers.pool_bytes(weights) / servers.MIB,
        "host_cache_mib": servers.host_cache_bytes(weights) / servers.MIB,
    }
    limit, peak = 1.15 * sum(parts.values()) + 200, servers.peak_resident_bytes(ours.pid) / servers.MIB
    sizes = {name: round(size) for name, size in (parts | {"limit_mib": limit, "peak_mib": peak}).items()}
    return {"case": "memory", **sizes, "within_limit": peak <= limit}


def compare(weights: Weights, options: argparse.Namespace) -> Iterator[Json]:
    seeds = itertools.count(1)  # No prompt comes twice, so no cache can help.
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(servers.serve_ours(weights, options.threads))
        peers = [
            stack.enter_context(servers.serve_peer(weights, options.threads, variant))
            for variant in servers.peer_variants(weights)[: options.peer_variants]
        ]
        yield check(ours, peers, weights)
        for_base = {}  # OpenVINO cannot mix adapters in a batch.
        if weights.openvino_gguf:
            openvino = stack.enter_context(servers.serve_openvino(weights.openvino_gguf, options.threads))
            generate = partial(decode_on_openvino, openvino.address)
            yield {"case": "agreement", OPENVINO: check_greedy(ours.address, servers.BASE, generate)}
            for_base[OPENVINO] = openvino
        for case in CASES:
            if (not options.case or case.case in options.case) and case.adapters in (0, *options.adapters):
                contenders = {OURS: ours, PEER: pick_fastest(peers, case, next(seeds))}
                yield measure(contenders | ({} if case.adapters else for_base), case, options.repeats, seeds)
        yield memory(ours, weights)


def describe_processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else os.uname().machine


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dtype", choices=[*GGUF_TYPES, *SHARED_TYPES], action="append", help="repeatable; all by default"
    )
    parser.add_argument("--model", choices=MODELS, default="smollm2-135m")
    parser.add_argument("--adapters", type=int, nargs="+", default=ADAPTER_COUNTS, help="counts to measure")
    parser.add_argument(
        "--case",
        choices=sorted({case.case for case in CASES}),
        action="append",
        help="repeatable; all by default",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--peer-variants",
        type=int,
        choices=range(1, 5),
        default=4,
        help="how many settings of llama-server to try; each loads its own copy of the weights",
    )
    options = parser.parse_args()
    if min(options.threads, options.repeats) < 1:
        parser.error("--threads and --repeats must be at least 1")
    if not servers.LORAFLEET.exists():
        parser.error(f"{servers.LORAFLEET} is missing: run `make build`, or set LORAFLEET_BIN_DIR")
    return options


def main() -> None:
    options = parse_arguments()
    build_server(options.threads)
    for weights in [
        prepare_weights(options.model, dtype) for dtype in options.dtype or [*GGUF_TYPES, *SHARED_TYPES]
    ]:
        setup = {
            "device": "cpu",
            "hardware": describe_processor(),
            "threads": options.threads,
            "model": MODELS[options.model][0],
            "dtype": weights.dtype,
            "lora_rank": LORA_RANK,
            "builds": {
                OURS: servers.describe_ours(),
                PEER: servers.describe_peer(weights),
                OPENVINO: {"version": servers.OPENVINO_VERSION},
            },
        }
        for line in compare(weights, options):
            print(json.dumps({"rung": "server"} | line | setup), flush=True)


if __name__ == "__main__":
    main()
