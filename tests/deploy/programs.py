"""Finds and runs the programs that check deploy/."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.cache import CACHE

ROOT = Path(__file__).resolve().parents[2]
TOOLS = CACHE / "tools/bin"


def program(name: str) -> str:
    """Skips the test if it is missing."""
    folders = [TOOLS, Path(sys.executable).parent, os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if not found:
        pytest.skip(f"{name} is missing: put it on the PATH, or micromamba, and run `make test-all`")
    return found


def attempt(name, *arguments, **options) -> subprocess.CompletedProcess:
    command = [program(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)


def output_of(name, *arguments, **options) -> str:
    done = attempt(name, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
