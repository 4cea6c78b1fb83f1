"""Builds the wheel for pip: scikit-build-core compiles it, and auditwheel adds the libraries that it uses.

LORAFLEET_CUDA=ON or OFF chooses the back ends. By default, CUDA is built where there are a GPU and nvcc.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist as build_sdist
from scikit_build_core.build import get_requires_for_build_wheel as get_requires_for_build_wheel
from scikit_build_core.build import prepare_metadata_for_build_wheel as prepare_metadata_for_build_wheel

NVCC = os.environ.get("CUDACXX") or shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def with_cuda() -> bool:
    choice = os.environ.get("LORAFLEET_CUDA", "").upper()
    if choice not in ("", "ON", "OFF"):
        sys.exit(f"LORAFLEET_CUDA must be ON or OFF, not {choice}")
    if choice == "ON" and not NVCC:
        sys.exit("LORAFLEET_CUDA is ON, but there is no nvcc. Install the CUDA toolkit, or set CUDACXX.")
    return choice == "ON" or (choice == "" and NVCC is not None and Path("/dev/nvidiactl").exists())


def nvidia_wheels() -> list[str]:
    major, minor = re.findall(r"release (\d+)\.(\d+)", subprocess.check_output([str(NVCC), "-V"], text=True))[
        0
    ]
    cublas = "nvidia-cublas-cu12" if major == "12" else "nvidia-cublas"
    return [f"{cublas}>={major}.{minor},=={major}.*", f"nvidia-nccl-cu{major}"]


def dynamic_metadata(field: str, settings: object = None) -> list[str]:
    """scikit-build-core asks this for the wheel's dependencies."""
    sdk = tomllib.loads(Path("sdk/python/pyproject.toml").read_text())["project"]
    return [*sdk[field], "certifi", *(nvidia_wheels() if with_cuda() else [])]


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    subprocess.run(["scripts/install-packages.sh", "pip"], check=True)
    settings = {"cmake.define.LORAFLEET_CUDA": "ON" if with_cuda() else "OFF"} | (config_settings or {})
    if with_cuda():
        os.environ["CUDACXX"] = str(NVCC)
    with tempfile.TemporaryDirectory() as work:
        plain = Path(work, build.build_wheel(work, settings))
        repair = [
            "repair",
            "--exclude",
            "libcublasLt.so.*",
            "--wheel-dir",
            f"{work}/whole",
            str(plain),
        ]
        subprocess.run([sys.executable, "-m", "auditwheel", *repair], check=True)
        (whole,) = Path(work, "whole").iterdir()
        shutil.copy(whole, wheel_directory)
    return whole.name
