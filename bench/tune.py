"""Tries other values for each setting of kernels/tuning.h on a GPU, and prints one JSON line a setting.

Each is timed alone, on a load that it bears on, with the others at their defaults.
"""

import argparse
import json
import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from concurrency import BIN_DIR

LATENT_SHAPES = Path(__file__).parent / "shapes" / "deepseek-v2-lite"
LOWER_IS_BETTER = {"step_ms": True, "adapters_us": True, "prefill_tokens_per_s": False}


@dataclass(frozen=True)
class Sweep:
    setting: str
    values: tuple[int, ...]
    load: str  # A program and its flags.
    mixes: str
    figure: str = "step_ms"


DENSE = "bench_step --layers 8"
SWEEPS = [
    Sweep("packed-rows", (64, 128, 256), f"{DENSE} --quantization fp8 --context 64", "96x1@0 256x1@0"),
    Sweep("large-unit-rows", (33, 65, 129), f"{DENSE} --quantization int4 --context 64", "48x1@0 128x1@0"),
    Sweep("expert-unit-share", (1, 2, 4), "bench_step --shapes qwen3-30b-a3b --layers 4", "4x16@16 4x64@16"),
    Sweep("wide-lora-rows", (17, 33, 65, 129), "bench_layer", "16x24@16 8x48@16 4x96@64", "adapters_us"),
    Sweep("expand-units", (4, 8, 16), "bench_layer", "8x1@16 64x1@16 64x1@64", "adapters_us"),
    Sweep("min-split-keys", (64, 128, 256, 512), f"{DENSE} --context 4096", "1x1@0 4x1@0"),
    Sweep(
        "max-key-splits", (32, 64, 128, 256), f"bench_step --shapes {LATENT_SHAPES} --context 32768", "1x1@0"
    ),
    Sweep(
        "reread-keys",
        (1 << 12, 1 << 16, 1 << 20),
        f"{DENSE} --context 16384 --prefill-rows 64",
        "1x1@0",
        "prefill_tokens_per_s",
    ),
    Sweep(
        "expanded-rows",
        (257, 1 << 20),
        f"bench_step --shapes {LATENT_SHAPES} --context 8192 --prefill-rows 512",
        "1x1@0",
        "prefill_tokens_per_s",
    ),
]


def measure(sweep: Sweep, value: int, more_flags: list[str], mixes: list[str] | None) -> float:
    """The geometric mean over the mixes."""
    program, *flags = sweep.load.split()
    command = [
        str(BIN_DIR / program),
        "--device",
        "cuda",
        *flags,
        *more_flags,
        f"--{sweep.setting}",
        str(value),
    ]
    lines = subprocess.check_output([*command, *(mixes or sweep.mixes.split())], text=True).splitlines()
    figures = [max(line[sweep.figure], 1e-3) for line in map(json.loads, lines) if sweep.figure in line]
    return round(float(math.prod(figures) ** (1 / len(figures))), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the benchmark programs.")
    parser.add_argument("--settings", nargs="+", choices=[sweep.setting for sweep in SWEEPS])
    parser.add_argument("--mixes", nargs="+", help="in place of each setting's own")
    options, more_flags = parser.parse_known_args()
    failed = False
    for sweep in [sweep for sweep in SWEEPS if sweep.setting in (options.settings or [sweep.setting])]:
        try:
            figures = {value: measure(sweep, value, more_flags, options.mixes) for value in sweep.values}
        except subprocess.CalledProcessError:
            print(f"{sweep.setting} could not be measured", file=sys.stderr)
            failed = True
            continue
        best = (min if LOWER_IS_BETTER[sweep.figure] else max)(figures, key=lambda value: figures[value])
        print(json.dumps({"setting": sweep.setting, "best": best, sweep.figure: figures}), flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
