"""The build scripts, run against stand-ins for the system's tools."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def stand_in(tmp_path):
    def stand_in(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return stand_in


@pytest.fixture
def run(tmp_path):
    def run(*command, **variables):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), **variables}
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()

    return run


@pytest.fixture
def install(run, stand_in, tmp_path):
    def install(system, version, *, user, missing):
        (tmp_path / "os-release").write_text(f'ID={system}\nVERSION_ID="{version}"\n')
        stand_in("id", f"echo {user}")
        stand_in("dpkg-query", f'case "$*" in *{missing}*) exit 1;; esac; echo installed')
        stand_in("apt-get", 'echo "apt-get $*"')
        stand_in("sudo", 'echo "sudo $*"')
        return run("scripts/install-packages.sh", OS_RELEASE_FILE=str(tmp_path / "os-release"))

    return install


@pytest.mark.parametrize(
    ("system", "version", "boost"),
    [("debian", "12", "libboost1.81-dev"), ("ubuntu", "24.04", "libboost1.83-dev")],
)
@pytest.mark.parametrize(("user", "program"), [(0, "apt-get"), (1000, "sudo")])
def test_only_missing_packages_are_installed_and_they_are_named_first(
    install, system, version, boost, user, program
):
    notice, update, installation = install(system, version, user=user, missing="boost")
    assert notice.endswith(f": {boost}")
    assert update.startswith(program) and installation.startswith(program)
    assert installation.endswith(f"--no-install-recommends {boost}")


def test_nothing_is_run_when_nothing_is_missing(install):
    assert install("debian", "12", user=1000, missing="nothing") == []


def test_other_systems_get_the_list(install):
    lines = install("fedora", "41", user=0, missing="boost")
    assert any("libcaf-dev" in line for line in lines) and not any("apt-get" in line for line in lines)


@pytest.mark.parametrize(
    ("target", "gpus", "preset"),
    [("serve", "", "cpu"), ("serve", "GPU 0: H100", "cuda"), ("test", "", "cuda")],
)
def test_serving_compiles_cuda_only_for_a_gpu_and_testing_wherever_it_can(
    run, stand_in, target, gpus, preset
):
    stand_in("nvidia-smi", f"echo {gpus}")
    stand_in("nvcc", "true")
    assert f"cmake --preset {preset}" in "\n".join(run("make", "--dry-run", target))


def test_make_serve_offers_every_example_to_its_own_model_alone(run):
    examples = sorted(path.name for path in (ROOT / "examples/adapters").iterdir() if path.is_dir())
    commands = run("make", "--dry-run", "serve", "ARGS=--port 1")
    assert "python" not in "\n".join(commands)
    words = shlex.split(commands[-1])
    assert examples and words[-2:] == ["--port", "1"]
    assert [word for word in words if "=" in word] == [
        f"{name}=examples/adapters/{name}" for name in examples
    ]
    assert shlex.split(run("make", "--dry-run", "serve", "MODEL=org/other")[-1])[-2:] == [
        "serve",
        "org/other",
    ]
