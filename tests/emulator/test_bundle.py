"""The bundle's `run first` passes on the emulator. These are the emulated tests of `make test`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# `make emulate` runs the rest, of which some take minutes each.
KERNEL_TESTS = "*CudaBfloat16-*SampleTest*:*VariantTest*:*AdaptersComeAndGo*"
SERVER_FLAGS = "--shapes toy --adapters 0 3 --concurrency 3 --tokens-in 8 --tokens-out 16"


@pytest.fixture(scope="module")
def bundle(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([ROOT / "scripts/bundle.sh", binary.parent, folder], check=True)
    with tarfile.open(folder / "lorafleet-bundle.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "lorafleet-bundle"


def run(bundle, folder, *parts, **variables):
    """The exit status, each part's verdict, and the report."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment = inherited | {"PYTHON": sys.executable} | variables
    status = subprocess.run([bundle / "run", *parts], cwd=folder, env=environment).returncode
    report = (folder / "report.txt").read_text()
    return (
        status,
        dict(re.findall(r"^(\w+) +\d+ s  (.+)$", report.partition("== summary")[2], re.MULTILINE)),
        report,
    )


def test_run_first_passes_with_nothing_skipped(bundle, tmp_path):
    variables = {"KERNEL_TESTS": KERNEL_TESTS, "SERVER_FLAGS": SERVER_FLAGS, "TIME_FACTOR": "10"}
    status, verdicts, report = run(bundle, tmp_path, "first", **variables)
    assert (status, verdicts) == (0, dict.fromkeys(("spread", "kernels", "server", "nccl"), "passed"))
    assert "SKIPPED" not in report
    assert '"hardware": "emulated GPU"' in report


def test_run_tune_tries_every_setting_and_names_the_best(bundle, tmp_path):
    flags = "--shapes toy --layers 1 --context 20 --prefill-rows 32 --samples 1 --mixes 2x3@8"
    status, verdicts, report = run(bundle, tmp_path, "tune", TUNE_FLAGS=flags, EMULATED_WORK="compute-all")
    assert (status, verdicts) == (0, {"tune": "passed"})
    lines = [json.loads(line) for line in report.splitlines() if line.startswith("{")]
    assert [line["setting"] for line in lines] == re.findall(
        r'\{"([a-z-]+)"', (ROOT / "kernels/tuning.h").read_text()
    )
    for line in lines:
        name, figures = line.popitem()
        assert figures[str(line["best"])] == (max if name.endswith("per_s") else min)(figures.values())


def test_run_peers_sets_our_time_beside_the_faster_peers(bundle, tmp_path):
    """The peers' kernels need a GPU to be timed, so a script answers in their place."""
    assert "PEERS=ON" in run(bundle, tmp_path, "peers")[2]
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    (copy / "peers").mkdir()
    lines = [{"peer": peer, "mix": "2x3@8", "adapters_us": time} for peer, time in (("slow", 9), ("fast", 4))]
    (copy / "bench/peers/gpu_layer.py").write_text(
        "".join(f"print({json.dumps(line)!r})\n" for line in lines)
    )
    status, _, report = run(
        copy, tmp_path, "peers", PEERS_FLAGS="--our-shapes toy", EMULATED_WORK="compute-all"
    )
    result = json.loads(re.search(r'\{"rung": "peers".*', report)[0])
    assert (status, result["faster_peer"], result["share_of_peers_time"]) == (
        0,
        "fast",
        round(result["adapters_us"] / 4, 2),
    )


@pytest.fixture
def script(tmp_path):
    """The script alone, with a program in Python's place that fails the first time and then hangs."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "tests/parity").mkdir(parents=True)
    (tmp_path / "tests/parity/spread.txt").write_text("a\n")
    text = (ROOT / "scripts/check-gpu.sh").read_text()
    programs = {
        "run": re.sub(r"\[(server|nccl)\]=\d+", r"[\1]=1", text),
        "python": '#!/bin/sh\ncase "$*" in *" a") exit 1;; *) exec sleep 600;; esac\n',
        "bin/kernels_tests": "#!/bin/sh\necho '[       OK ] Kernels/ATest.Passes/CudaBfloat16'\n",
    }
    for name, program in programs.items():
        (tmp_path / name).write_text(program)
        (tmp_path / name).chmod(0o755)
    return tmp_path


def test_run_first_goes_on_after_a_failure_and_after_a_hang(script):
    status, verdicts, _ = run(script, script, "first", PYTHON=str(script / "python"))
    assert status == 1
    assert verdicts == {
        "spread": "FAILED",
        "kernels": "passed",
        "server": "ran out of time",
        "nccl": "ran out of time",
    }


@pytest.mark.parametrize("body", ["echo '[  SKIPPED ] ATest/Cuda'", "echo '[       OK ] ATest/Cuda'; exit 1"])
def test_kernel_tests_that_all_skip_or_that_crash_fail(body, script):
    (script / "bin/kernels_tests").write_text(f"#!/bin/sh\n{body}\n")
    assert run(script, script, "kernels")[:2] == (1, {"kernels": "FAILED"})
