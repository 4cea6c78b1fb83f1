"""Runs the clients of requirements.txt as a user would, with no way to reach Hugging Face."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.harness.cache import CACHE

CLIENTS = CACHE / "clients/bin"
LIMIT_S = 3600


def run_client(name: str, *arguments, folder: Path) -> str:
    if not (CLIENTS / name).exists():
        pytest.skip(f"{name} is missing: `make test-all` installs it")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [CLIENTS / name, *map(str, arguments)],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=LIMIT_S,
        check=False,
    )
    print(done.stdout)
    assert done.returncode == 0, f"{name} failed"
    return done.stdout
