"""The server rung runs at toy size, and gives a line for each case."""

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "server.py"


def test_the_server_rung_runs_at_toy_size(binary):
    load = "--shapes toy --adapters 0 3 --concurrency 3 --tokens-in 8 --tokens-out 16"
    flags = f"{load} --device cpu --threads 1 --pool-memory 16MiB".split()
    environment = os.environ | {"LORAFLEET_BIN_DIR": str(binary.parent)}
    run = subprocess.run([sys.executable, SCRIPT, *flags], env=environment, capture_output=True, timeout=120)
    assert run.returncode == 0, run.stderr.decode()
    start, *cases = map(json.loads, run.stdout.splitlines())
    assert start["seconds_to_ready"] > 0
    assert [(case["case"], case["adapters"]) for case in cases] == [("base", 0), ("adapters", 3)]
    assert all(case["servers"]["lorafleet"]["tokens_per_s"] > 0 for case in cases)
