"""The driver program, through which these tests call text/."""

import json
import os
import subprocess
from pathlib import Path

import pytest


class Driver:
    """Each call returns the result, or raises ValueError with the message of an InputError."""

    def __init__(self, process):
        self.process = process

    def __call__(self, operation, folder, **fields):
        request = {"operation": operation, "folder": str(folder), **fields}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the driver ended with status {self.process.wait()}"
        reply = json.loads(line)
        if "error" in reply:
            raise ValueError(reply["error"])
        return reply["result"]


@pytest.fixture(scope="module")
def driver():
    folder = Path(os.environ.get("LORAFLEET_BIN_DIR", Path(__file__).parents[2] / "build" / "bin"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([folder / "text_driver"], encoding="utf-8", **pipes) as process:
        yield Driver(process)
        process.kill()
