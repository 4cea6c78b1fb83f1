"""A worker with the cluster's config and other weights is refused, and a copy of the right ones is not."""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.cluster import Cluster
from tests.harness.groups import Fleet
from tests.harness.processes import Server, adapter_flags

REASON = "the scheduler serves another fine-tune or revision of this model"
PAIR = ("--group", "pair", "--nodes", 2, "--tp", 2)


def accepting(refusal):
    return re.search("--new-base [0-9a-f]{64}", refusal)[0].split()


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
    assert REASON in log and "not those in the scheduler's folder" in log
    cluster.scheduler.wait_for_log(REASON)
    cluster.add_worker()
    cluster.gateway.wait_until_ready()
    oracle.check(cluster.gateway.complete(request(random_prompt(20))), {})


def test_only_the_same_tensors_in_the_same_form_join(launcher, llama, tmp_path):
    def flip_one_value(name, tensor):
        if name == "model.embed_tokens.weight":
            tensor[-3, 7] *= -1
        return tensor

    cluster = Cluster(launcher, llama)
    copy = rewritten(llama, tmp_path / "copy", lambda _, tensor: tensor)
    launcher.start("worker", copy, "--scheduler", cluster.endpoint)
    cluster.gateway.wait_until_ready(replicas=2)
    for model, flags, cause in (
        (rewritten(llama, tmp_path / "half", lambda _, tensor: tensor.bfloat16()), (), REASON),
        (rewritten(llama, tmp_path / "flipped", flip_one_value), (), REASON),
        (llama, ("--quantization", "int8"), "--quantization to"),
        (llama, ("--load-format", "dummy"), "--load-format dummy"),
    ):
        assert (
            cause
            in launcher.start("worker", model, "--scheduler", cluster.endpoint, *flags).wait_for_refusal()
        )


def test_other_weights_under_stored_adapters_need_the_operators_word(launcher, llama, tuned, a, tmp_path):
    model = shutil.copytree(llama, tmp_path / "model")
    data = ("--data-dir", tmp_path / "data")
    launcher.serve(model, *data, *adapter_flags(a)).process.stop()
    shutil.copytree(tuned, model, dirs_exist_ok=True)  # The digest that was cached for these paths is stale.
    log = launcher.start("serve", model, *data).wait_for_refusal()
    launcher.serve(model, *data, *accepting(log)).process.stop()
    assert launcher.serve(model, *data).complete(request(random_prompt(5), "a")).tokens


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
    gateway = Server(launcher.start("gateway", weightless, "--scheduler", endpoint))

    def check(served, refused, *flags, remembered=True):
        scheduler = launcher.start(
            "scheduler", weightless, "--listen", endpoint, "--data-dir", tmp_path / "data", *flags
        )
        if remembered:
            assert REASON in launcher.start("worker", refused, "--scheduler", endpoint).wait_for_refusal()
        worker = launcher.start("worker", served, "--scheduler", endpoint)
        gateway.wait_until_ready()
        log = launcher.start("worker", refused, "--scheduler", endpoint).wait_for_refusal()
        assert REASON in log
        worker.kill()
        scheduler.kill()
        return log

    check(llama, tuned, remembered=False)
    check(tuned, llama, *accepting(check(llama, tuned)))
    check(tuned, llama)
