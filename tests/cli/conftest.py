"""Ways to run the binary with nothing but the given arguments and variables."""

import subprocess

import pytest

from tests.harness.client import PATIENCE_S
from tests.harness.processes import Process


@pytest.fixture
def run(binary, tmp_path):
    """run(*arguments, **variables) waits for the command to end."""

    def run(*arguments, **variables):
        command = [binary, *map(str, arguments)]
        environment = {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_S)

    return run


@pytest.fixture
def cli(run, server):
    """Runs a command against the `server` of the file that asks, and asserts its exit status."""

    def cli(*arguments, status=0):
        result = run(*arguments, LORAFLEET_URL=server.url)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return cli


@pytest.fixture
def start(binary, tmp_path):
    """start(*arguments, **variables) leaves the command running until the test ends."""
    processes = []

    def start(*arguments, **variables):
        assignments = [f"{name}={value}" for name, value in {"HOME": tmp_path, **variables}.items()]
        log_file = tmp_path / f"{len(processes)}.log"
        processes.append(Process(["env", "-i", *assignments, binary, *arguments], log_file))
        return processes[-1]

    yield start
    for process in processes:
        process.stop()
        print(process.log())


@pytest.fixture(scope="session")
def small(llama, adapters):
    """Two adapters of `llama` that differ, each of 22 KiB or so."""
    return [adapters(llama, name, 2, ["q_proj", "v_proj"]) for name in ("first", "second")]
