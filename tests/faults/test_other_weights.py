"""A worker with the cluster's config and other weights is refused, and a copy of the right ones is not."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.cluster import Cluster
from tests.harness.groups import Fleet
from tests.harness.processes import Server

REASON = "the scheduler serves another fine-tune or revision of this model"
PAIR = ("--group", "pair", "--nodes", 2, "--tp", 2)


def rewritten(model, folder, change):
    shutil.copytree(model, folder)
    for file in folder.glob("*.safetensors"):
        save_file({name: change(name, tensor) for name, tensor in load_file(file).items()}, file)
    return folder


@pytest.fixture
def tuned(llama, tmp_path):
    """One projection of one layer has moved by a hundredth of its spread."""
    generator = torch.Generator().manual_seed(0)

    def change(name, tensor):
        if not name.endswith("layers.1.self_attn.v_proj.weight"):
            return tensor
        return tensor + 0.01 * tensor.std() * torch.randn(tensor.shape, generator=generator)

    return rewritten(llama, tmp_path / "tuned", change)


@pytest.fixture
def weightless(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "weightless", ignore=shutil.ignore_patterns("*.safetensors*"))


def test_a_fine_tune_is_refused_even_when_it_comes_first(launcher, llama, tuned, oracle):
    cluster = Cluster(launcher, llama, workers=0)
    log = launcher.start("worker", tuned, "--scheduler", cluster.endpoint).wait_for_refusal()
    assert REASON in log and f"not those in the scheduler's {llama}" in log
    cluster.scheduler.wait_for_log(REASON)
    cluster.add_worker()
    cluster.gateway.wait_until_ready()
    oracle.check(cluster.gateway.complete(request(random_prompt(20))), {})


def test_copies_in_other_types_and_rounded_or_dummy_weights_join(launcher, llama, tmp_path):
    cluster = Cluster(launcher, llama)
    for dtype in (torch.bfloat16, torch.float16):
        copy = rewritten(llama, tmp_path / str(dtype), lambda _, tensor, dtype=dtype: tensor.to(dtype))
        launcher.start("worker", copy, "--scheduler", cluster.endpoint)
    cluster.add_worker("--quantization", "int4")
    cluster.add_worker("--load-format", "dummy")
    cluster.gateway.wait_until_ready(replicas=5)
    assert "refused" not in cluster.scheduler.log()


def test_one_node_of_a_group_is_refused_before_the_group_forms(launcher, llama, tuned):
    fleet = Fleet(launcher, llama)
    fleet.start_worker(*PAIR)
    stranger = launcher.start("worker", tuned, "--scheduler", fleet.endpoint, *PAIR, "--node-rank", 1)
    assert REASON in stranger.wait_for_refusal()
    fleet.start_worker(*PAIR, "--node-rank", 1)
    fleet.gateway.wait_until_ready()


def test_without_weights_of_its_own_the_scheduler_holds_to_its_first_workers(
    launcher, llama, tuned, weightless, tmp_path
):
    endpoint = launcher.reserve_endpoint()
    record = tmp_path / "data" / "weights.sample"
    gateway = Server(launcher.start("gateway", weightless, "--scheduler", endpoint))

    def check(served, refused, model=weightless, remembered=False):
        scheduler = launcher.start("scheduler", model, "--listen", endpoint, "--data-dir", record.parent)
        if remembered:
            assert REASON in launcher.start("worker", refused, "--scheduler", endpoint).wait_for_refusal()
        worker = launcher.start("worker", served, "--scheduler", endpoint)
        gateway.wait_until_ready()
        log = launcher.start("worker", refused, "--scheduler", endpoint).wait_for_refusal()
        assert REASON in log and f"delete {record} and restart" in log
        worker.kill()
        scheduler.kill()

    check(llama, tuned)
    check(llama, tuned, remembered=True)
    record.unlink()
    check(tuned, llama)
    record.write_text(record.read_text()[:-200])
    check(llama, tuned)
    check(tuned, llama, model=shutil.copytree(weightless, tmp_path / "next-revision"))
