"""A worker on a GPU starts whole, or not at all and with the cause."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

CUDA = ("--device", "cuda", "--dtype", "bfloat16")


def refusal(launcher, model, *flags):
    log = launcher.start("serve", model, *flags).wait_for_refusal()
    assert "curl" not in log, "the server had greeted its users"
    return log


@pytest.mark.parametrize(
    "flags", [("--device", "auto"), CUDA, (*CUDA, "--tp", 2)], ids=["auto", "cuda", "tp"]
)
def test_a_driver_that_is_too_old_is_refused_with_both_versions(flags, emulate, model, launcher):
    emulate(driver=11080)
    log = refusal(launcher, model, *flags)
    assert re.search(r"driver supports CUDA 11\.8, and this build uses CUDA 1\d\.\d\. Upgrade", log)


def test_a_driver_that_is_not_ready_is_no_reason_to_use_the_cpu(emulate, model, launcher):
    emulate(fault="fail cudaGetDeviceCount")
    assert "(error 802)" in refusal(launcher, model, "--device", "auto")


@pytest.mark.parametrize("machine", [{"driver": 0}, {"gpus": 0}], ids=["no driver", "no GPU"])
def test_a_machine_without_a_gpu_serves_on_the_cpu_unless_told_otherwise(machine, emulate, model, launcher):
    emulate(**machine)
    assert launcher.serve(model, "--device", "auto").replica()["device"].startswith("CPU")
    assert "no CUDA GPU can be used" in refusal(launcher, model, *CUDA)


@pytest.mark.parametrize("call", ["cudaLaunchKernelEx", "cudaGraphInstantiate", "cudaGraphLaunch"])
def test_a_step_that_cannot_run_fails_the_start(call, emulate, model, launcher):
    emulate(fault=f"fail {call}")
    assert "failed in the warm-up: CUDA failed while" in refusal(launcher, model, *CUDA)


def test_no_request_waits_for_a_graph_of_the_base_or_of_plain_adapters(
    emulate, model, adapters, launcher, tmp_path
):
    emulate(fault="fail cudaGraphInstantiate", fault_file=tmp_path / "ready", work="check")
    server = launcher.serve(model, *CUDA, "--prefix-cache", "off", *adapter_flags(adapters(model, "plain")))
    (tmp_path / "ready").touch()
    for name in (BASE, "plain"):
        for length in (1, 2, 3, 5, *range(9, 258, 8)):
            server.complete(request(random_prompt(length), name, 1))
    assert "ended" not in server.process.log()


def test_a_pool_that_takes_the_whole_gpu_leaves_room_for_every_graph(emulate, model, adapters, launcher):
    emulate(work="check")
    variants = {"dora": {"use_dora": True}, "norms": {"modules_to_save": ["input_layernorm"]}}
    folders = [adapters(model, name, **options) for name, options in variants.items()]
    server = launcher.serve(model, *CUDA, "--gpu-memory-utilization", 1, *adapter_flags(*folders))
    for name in variants:
        for length in (1, 2, 3, 5, *range(9, 258, 8), 1000):
            server.complete(request(random_prompt(length, length), name, 1))
    assert "ended" not in server.process.log()


@pytest.mark.parametrize(
    "limits", [("--max-step-rows", 288), ("--max-model-len", 30, "--max-running-requests", 1)]
)
def test_the_warm_ups_own_kernels_run_and_leave_later_answers_right(
    limits, emulate, model, adapters, launcher
):
    emulate(work="compute-all")
    adapter = adapters(model, "plain")
    server = launcher.serve(model, *CUDA, *limits, *adapter_flags(adapter))
    Oracle(model).check(server.complete(request(random_prompt(20), "plain", 8)), {adapter: 1}, "bfloat16")


@pytest.mark.parametrize(
    ("switch", "call"),
    [
        ("graphs", "cudaGraphInstantiate"),
        ("early-starts", "early-start"),
        ("side-stream", "cudaStreamWaitEvent"),
    ],
)
def test_a_switch_avoids_its_feature_and_keeps_the_answer(switch, call, emulate, model, adapters, launcher):
    emulate(gpu="H100", fault=f"fail {call}")
    assert "CUDA failed while" in refusal(launcher, model, *CUDA)
    adapter = adapters(model, "plain")
    server = launcher.serve(model, *CUDA, f"--cuda-{switch}", "off", *adapter_flags(adapter))
    Oracle(model).check(server.complete(request(random_prompt(20), "plain", 8)), {adapter: 1}, "bfloat16")


@pytest.mark.parametrize(("version", "accepted"), [("12.4.131", False), ("12.5.82", True), ("13.0.88", True)])
def test_the_build_refuses_a_toolkit_that_cannot_compile_it(version, accepted):
    script = Path(__file__).resolve().parents[2] / "cmake" / "cuda_version.cmake"
    run = subprocess.run(["cmake", f"-DCUDAToolkit_VERSION={version}", "-P", script], capture_output=True)
    assert (run.returncode == 0, b"12.5 or later" in run.stderr) == (accepted, not accepted)
