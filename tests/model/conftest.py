"""Runs model_probe, which shows what model/ makes of a folder or an id."""

import json
import os
import subprocess
from pathlib import Path

import pytest

BIN_DIR = Path(os.environ.get("LORAFLEET_BIN_DIR", Path(__file__).resolve().parents[2] / "build" / "bin"))


class Probe:
    def run(self, *arguments):
        command = [BIN_DIR / "model_probe", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    def __call__(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout.splitlines()[-1])

    def refusal(self, *arguments, not_found=False):
        result = self.run(*arguments)
        assert result.returncode == (2 if not_found else 1), result.stdout + result.stderr
        return result.stderr


@pytest.fixture(scope="session")
def probe():
    return Probe()
