"""The concurrency benchmark runs, passes its own checks of the outputs, and reports consistent figures."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "concurrency.py"


def test_the_benchmark_runs_at_toy_size(binary):
    flags = [
        "--shapes",
        "toy",
        "--concurrency",
        "3",
        "--repeats",
        "3",
        "--threads",
        "1",
        "--pool-memory",
        "16MiB",
    ]
    environment = os.environ | {"LORAFLEET_BIN_DIR": str(binary.parent)}
    run = subprocess.run([sys.executable, SCRIPT, *flags], env=environment, capture_output=True, timeout=120)
    assert run.returncode == 0, run.stderr.decode()
    result = json.loads(run.stdout)
    assert result["settings"]["dtype"] == "float32"
    assert result["single_tokens_per_s"] == statistics.median(result["single_runs"]) > 0
    assert result["concurrent_tokens_per_s"] == statistics.median(result["concurrent_runs"]) > 0
    ratio = result["concurrent_tokens_per_s"] / result["single_tokens_per_s"]
    assert result["ratio"] == pytest.approx(ratio, abs=0.02)
