"""The benchmark of a large catalog runs at toy size."""

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "catalog.py"


def test_only_the_whole_trace_misses_the_pool(binary):
    load = "--shapes toy --adapters 60 --fold 2 --requests 40 --concurrency 2 --tokens-out 4 --repeats 1"
    flags = f"{load} --threads 1 --pool-memory 1MiB".split()
    environment = os.environ | {"LORAFLEET_BIN_DIR": str(binary.parent)}
    run = subprocess.run([sys.executable, SCRIPT, *flags], env=environment, capture_output=True, timeout=120)
    assert run.returncode == 0, run.stderr.decode()
    result = json.loads(run.stdout)
    assert result["adapters_that_fit"] < 60
    assert result["pool_miss_share"]["folded"] == 0 < result["pool_miss_share"]["whole"]
    assert result["ratio"] > 0
    assert result["scheduler_start_s"] > 0
