"""pip builds the wheel from a clone, and its command serves from outside that."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.oracle import Oracle
from tests.harness.processes import Launcher, adapter_flags

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.slow
@pytest.mark.network
def test_pip_installs_the_command_and_the_sdk_from_a_git_url(llama, adapters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LORAFLEET_CUDA", "OFF")
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}"], check=True)
    subprocess.run(["venv/bin/python", "-I", "-c", "from lorafleet import Client"], check=True)
    (program,) = tmp_path.glob("venv/**/lorafleet_server/lorafleet")
    assert "lorafleet.libs/libzmq" in subprocess.check_output(["ldd", program], text=True)

    adapter, launcher = adapters(llama, "tuned"), Launcher(tmp_path / "venv/bin/lorafleet", tmp_path)
    try:
        server = launcher.serve(llama, *adapter_flags(adapter))
        Oracle(llama).check(server.complete(request(random_prompt(20), "tuned")), {adapter: 1})
    finally:
        launcher.close()
