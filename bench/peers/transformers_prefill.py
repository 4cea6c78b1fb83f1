"""Times a prompt's pass on the CPU, in lorafleet and in transformers in turns, with random weights."""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

BENCH_STEP = Path(__file__).resolve().parents[2] / "build" / "bin" / "bench_step"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=Path, help="a folder with a config.json")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    config = AutoConfig.from_pretrained(options.shapes)
    model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, options.dtype))  # type: ignore[no-untyped-call]
    prompt = torch.randint(config.vocab_size, (1, options.tokens))

    def peer() -> float:
        start = time.perf_counter()
        with torch.inference_mode():
            model.model(prompt)  # Neither side runs the head.
        return float(options.tokens / (time.perf_counter() - start))

    def own() -> float:
        flags = (
            f"--device cpu --dtype {options.dtype} --context {options.tokens + 1} --samples 1 1x1@0".split()
        )
        output = subprocess.check_output([BENCH_STEP, "--shapes", options.shapes, *flags])
        return float(json.loads(output)["prefill_tokens_per_s"])

    peer()
    ours, theirs = map(statistics.median, zip(*((own(), peer()) for _ in range(options.rounds)), strict=True))
    print(
        json.dumps(
            {
                "lorafleet_tokens_per_s": ours,
                "transformers_tokens_per_s": round(theirs),
                "ratio": round(ours / theirs, 2),
            }
        )
    )


if __name__ == "__main__":
    main()
