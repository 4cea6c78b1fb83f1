"""Trains on the CPU through Tinker's API and with PEFT, in turns, and prints one JSON line a case.

Both sides have the base in bfloat16, and a float32 LoRA of rank 16 on all seven projections.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import tinker
from llama_servers import peak_resident_bytes

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from concurrency import receive, send
from speculation import serving

RANK = 16
CASES = {"one run": (1, 4, 256), "eight runs": (8, 1, 64)}  # Runs, sequences of each, and their tokens.


def random_tokens(count: int) -> list[int]:
    return random.choices(range(1000, 30000), k=count)


@cache
def peft_runs(model_id: str, dtype: str, runs: int) -> tuple[Any, list[Any]]:
    """torch is imported by the peer's process alone."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(r=RANK, lora_alpha=32, target_modules="all-linear")
    base = AutoModelForCausalLM.from_pretrained(model_id, dtype=dtype)
    model: Any = get_peft_model(base, config, "run0")
    for run in range(1, runs):
        model.add_adapter(f"run{run}", config)
    own = [
        [value for name, value in model.named_parameters() if f".run{run}." in name] for run in range(runs)
    ]
    return model, [torch.optim.AdamW(parameters, 1e-4) for parameters in own]


def peft_step(model_id: str, dtype: str, runs: int, sequences: int, tokens: int) -> None:
    import torch

    model, optimizers = peft_runs(model_id, dtype, runs)
    for run, optimizer in enumerate(optimizers):
        model.set_adapter(f"run{run}")
        batch = torch.tensor([random_tokens(tokens) for _ in range(sequences)])
        model(input_ids=batch, labels=batch, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def own_step(runs: list[tinker.TrainingClient], sequences: int, tokens: int) -> None:
    def datum() -> tinker.Datum:
        inputs = {
            "target_tokens": tinker.TensorData(data=random_tokens(tokens), dtype="int64"),
            "weights": tinker.TensorData(data=[1 / tokens] * tokens, dtype="float32"),
        }
        return tinker.Datum(
            model_input=tinker.ModelInput.from_ints(random_tokens(tokens)), loss_fn_inputs=inputs
        )

    futures: list[Any] = []
    for run in runs:
        futures.append(run.forward_backward([datum() for _ in range(sequences)], "cross_entropy"))
        futures.append(run.optim_step(tinker.AdamParams()))
    for future in futures:
        future.result()


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def start_runs(address: str, model_id: str, count: int) -> list[tinker.TrainingClient]:
    service = tinker.ServiceClient(base_url=f"http://{address}", api_key="tml-none")
    return [
        service.create_lora_training_client(model_id, RANK, train_unembed=False).result()
        for _ in range(count)
    ]


def compare(address: str, case: str, options: argparse.Namespace) -> dict[str, float]:
    count, sequences, tokens = CASES[case]
    server = int(Path("/proc/thread-self/children").read_text().split()[-1])  # The newest child.
    runs = start_runs(address, options.model, count)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        sides: list[Callable[[], object]] = [
            lambda: own_step(runs, sequences, tokens),
            lambda: peer.submit(peft_step, options.model, options.peer_dtype, *CASES[case]).result(),
        ]
        _, *timed = ([seconds_of(side) for side in sides] for _ in range(1 + options.repeats))
        peer_bytes = peak_resident_bytes(peer.submit(os.getpid).result())
    ours, theirs = (count * sequences * tokens / statistics.median(each) for each in zip(*timed, strict=True))
    return {
        "tokens_per_s": round(ours),
        "peft_tokens_per_s": round(theirs),
        "ratio": round(ours / theirs, 2),
        "peak_mib": peak_resident_bytes(server) >> 20,
        "peft_peak_mib": peer_bytes >> 20,
    }


def first_token_ms(address: str, requests: int) -> dict[str, float]:
    """Each has 32 tokens. The pauses are long enough for training to go on."""
    draw = random.Random(0)
    times = []
    for _ in range(requests):
        time.sleep(draw.uniform(0, 0.6))
        body = {"prompt": random_tokens(32), "max_tokens": 1}
        start = time.perf_counter()
        receive(send(address, "/v1/completions", body))
        times.append(1000 * (time.perf_counter() - start))
    percentiles = statistics.quantiles(times, n=100, method="inclusive")
    return {"p50": round(percentiles[49]), "p99": round(percentiles[98])}


def disturb(address: str, model_id: str, requests: int) -> dict[str, object]:
    runs = start_runs(address, model_id, 1)
    _, sequences, tokens = CASES["one run"]
    step_ms = round(1000 * min(seconds_of(lambda: own_step(runs, 1, tokens)) for _ in range(3)))
    alone = first_token_ms(address, requests)
    done = threading.Event()

    def keep_training() -> None:
        while not done.is_set():
            own_step(runs, sequences, tokens)

    trainer = threading.Thread(target=keep_training)
    trainer.start()
    beside = first_token_ms(address, requests)
    done.set()
    trainer.join()
    return {"alone_ms": alone, "beside_training_ms": beside, "training_step_ms": step_ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--case", choices=[*CASES, "first token"], action="append", help="all by default")
    parser.add_argument("--peer-dtype", default="bfloat16", help="without AVX512-BF16, float32 is faster")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--requests", type=int, default=100)
    options, flags = parser.parse_known_args()
    for case in options.case or [*CASES, "first token"]:
        with serving(options.model, ["--device=cpu", "--dtype=bfloat16", *flags]) as address:
            figures = (
                compare(address, case, options)
                if case in CASES
                else disturb(address, options.model, options.requests)
            )
        print(json.dumps({"case": case, **figures}), flush=True)


if __name__ == "__main__":
    main()
