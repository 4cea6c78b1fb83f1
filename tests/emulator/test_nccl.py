"""Ranks on the stand-in NCCL: they do not deadlock, and one rank's failure ends the worker with its cause."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.groups import Fleet
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

TWO_RANKS = ("--device", "cuda", "--dtype", "bfloat16", "--tp", 2)


@pytest.mark.parametrize("call", ["cudaGraphLaunch", "ncclSend"])
def test_a_slow_rank_is_not_locked_out_of_the_driver_by_a_quick_one(call, emulate, model, adapters, launcher):
    """The quick rank goes on to load kernels and place adapters, which wait for its GPU under the lock."""
    emulate(fault=f"slow {call} 1")
    folders = [adapters(model, "plain"), adapters(model, "dora", use_dora=True), adapters(model, "wide", 27)]
    server = launcher.serve(model, *TWO_RANKS, "--max-step-rows", 16, *adapter_flags(*folders))
    generations = []
    for seed, folder in enumerate(folders):
        generations.append(server.start(request(random_prompt(20, seed), folder.name, 12, stream=True)))
        generations[-1].wait_for_tokens(1)
    oracle = Oracle(model)
    for folder, generation in zip(folders, generations, strict=True):
        oracle.check(generation.result(), {folder: 1}, "bfloat16")
    assert "ended" not in server.process.log()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("fail cudaSetDevice 1", "CUDA failed while opening GPU 1: the GPU is busy"),
        ("fail cudaMalloc 1", "out of memory while taking"),
        (
            "fail ncclCommInitRank 1",
            "rank 1: NCCL failed while joining the group: system error (an injected fault)",
        ),
        ("fail ncclAllReduce 1", "rank 1: NCCL failed while adding up"),
        ("fail network 1", "rank 1: NCCL failed while running a collective"),
        ("fail cudaGraphLaunch 1", "rank 1 failed in the warm-up: CUDA failed while replaying a graph"),
        ("fail cudaGraphInstantiate 0", "rank 0 failed in the warm-up: CUDA failed while preparing a graph"),
    ],
)
def test_one_ranks_failure_at_the_start_ends_the_worker_with_the_cause(
    fault, cause, emulate, model, launcher
):
    emulate(fault=fault)
    assert cause in launcher.start("serve", model, *TWO_RANKS).wait_for_refusal()


@pytest.mark.parametrize(
    ("call", "stage"), [("ncclCommInitRank", "joining the NCCL group"), ("cudaGraphLaunch", "the warm-up")]
)
def test_a_rank_that_hangs_at_the_start_ends_the_worker(call, stage, emulate, model, launcher):
    emulate(fault=f"hang {call} 1")
    log = launcher.start("serve", model, *TWO_RANKS, "--step-timeout-ms", 400).wait_for_refusal()
    assert f"{stage} made no progress for 2000 ms" in log


def test_a_network_failure_moves_a_stream_on_without_a_wrong_token(
    emulate, model, launcher, monkeypatch, tmp_path
):
    fleet = Fleet(launcher, model)
    emulate(fault="fail network 1", fault_file=tmp_path / "broken")
    failing = fleet.start_worker(*TWO_RANKS, "--step-timeout-ms", 3_600_000)
    fleet.gateway.wait_until_ready()
    generation = fleet.gateway.start(request(random_prompt(9), max_tokens=150, stream=True))
    generation.wait_for_tokens(1)
    (tmp_path / "broken").touch()
    assert "rank 1: NCCL failed while running a collective" in failing.wait_for_refusal()
    monkeypatch.delenv("EMULATED_FAULT")
    fleet.start_worker("--device", "cuda", "--dtype", "bfloat16")
    completion = generation.result()
    assert len(completion.tokens) == 150
    Oracle(model).check(completion, {}, "bfloat16")
