"""Runs `bench_layer` and gpu_layer.py on the same mixes, and sets our time beside the faster peer's."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from concurrency import BIN_DIR

HERE = Path(__file__).resolve().parent


def lines_of(*command: str | Path) -> tuple[list[dict[str, Any]], bool]:
    """Prints its lines as they come, in case the run is cut short. Returns them, and whether it passed."""
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for text in process.stdout or ():
            print(text, end="", flush=True)
            lines.append(json.loads(text))
    return lines, process.returncode == 0


def compare(ours: dict[str, Any], peers: list[dict[str, Any]]) -> dict[str, Any]:
    timed = [line for line in peers if line["mix"] == ours["mix"] and "adapters_us" in line]
    result = {"rung": "peers", "mix": ours["mix"], "adapters_us": ours["adapters_us"]}
    if not timed:
        return result
    best = min(timed, key=lambda line: line["adapters_us"])
    share = round(ours["adapters_us"] / best["adapters_us"], 2) if best["adapters_us"] > 0 else None
    return result | {
        "faster_peer": best["peer"],
        "peer_us": best["adapters_us"],
        "share_of_peers_time": share,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to gpu_layer.py.")
    parser.add_argument("wheels", type=Path, help="the folder that gpu_wheels.py filled")
    parser.add_argument("--our-shapes", default="llama-8b")
    options, flags = parser.parse_known_args()
    if not options.wheels.is_dir():
        sys.exit(f"{options.wheels} is no folder: fill it with gpu_wheels.py, or run `make bundle PEERS=ON`")
    peers, peers_passed = lines_of(sys.executable, HERE / "gpu_layer.py", options.wheels, *flags)
    mixes = dict.fromkeys(line["mix"] for line in peers)
    ours, ours_passed = lines_of(
        BIN_DIR / "bench_layer", "--device", "cuda", "--shapes", options.our_shapes, *mixes
    )
    for line in ours:
        if line.get("rung") == "layer":
            print(json.dumps(compare(line, peers)))
    sys.exit(int(not (peers_passed and ours_passed)))


if __name__ == "__main__":
    main()
