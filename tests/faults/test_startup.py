"""A server that cannot start says why and exits, rather than crashing or restarting its workers for ever."""

import os
import shutil
import socket

import pytest
import torch

from tests.harness.adapters import edit_json, edit_tensors
from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.processes import adapter_flags

WEIGHTS = "model.safetensors"
TENSOR = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def model(llama, tmp_path_factory):
    """A copy to damage, whose path holds none of the words that a test looks for."""
    return shutil.copytree(llama, tmp_path_factory.mktemp("copy") / "model")


@pytest.fixture
def refusal(launcher, model):
    return lambda *flags: launcher.start("serve", model, *flags).wait_for_refusal()


def assert_names(log, *words):
    assert any(all(word in line for word in words) for line in log.splitlines()), log


def test_a_cut_weight_file_is_named(model, refusal):
    os.truncate(model / WEIGHTS, 3_000_000)
    assert_names(refusal(), WEIGHTS, "cut")


def test_a_wrong_shaped_tensor_is_named_with_both_shapes(model, refusal):
    edit_tensors(model / WEIGHTS, lambda tensors: tensors.update({TENSOR: torch.ones(527, 384)}))
    assert_names(refusal(), TENSOR, "527", "528")


def test_a_missing_tensor_is_named(model, refusal):
    edit_tensors(model / WEIGHTS, lambda tensors: tensors.pop(TENSOR))
    assert_names(refusal(), TENSOR)


def test_an_unexplained_tensor_is_named(model, refusal):
    bias = TENSOR.replace("weight", "bias")
    edit_tensors(model / WEIGHTS, lambda tensors: tensors.update({bias: torch.ones(528)}))
    assert_names(refusal(), bias)


def test_an_unsupported_architecture_is_named(model, refusal):
    changes = {"model_type": "mamba", "architectures": ["MambaForCausalLM"]}
    edit_json(model / "config.json", lambda config: config.update(changes))
    assert_names(refusal().lower(), "mamba", "support")


def test_a_model_too_large_for_memory_is_refused_with_its_size(model, refusal):
    shapes = {"hidden_size": 2**17, "intermediate_size": 2**19, "num_attention_heads": 2**11}
    edit_json(model / "config.json", lambda config: config.update(shapes, num_hidden_layers=100))
    assert_names(refusal("--load-format", "dummy"), "memory", "iB")


def test_a_pool_too_large_for_memory_is_refused(refusal):
    assert_names(refusal("--pool-memory", "100000GiB"), "memory", "pool")


def test_a_bad_adapter_flag_is_named(refusal, a, tmp_path):
    folder = shutil.copytree(a, tmp_path / "damaged")
    os.truncate(folder / "adapter_model.safetensors", 1000)
    assert_names(refusal(*adapter_flags(folder)), "damaged", "adapter_model.safetensors")


@pytest.mark.parametrize(
    ("role", "flag", "value"),
    [
        ("serve", "--port", "{}"),
        ("serve", "--metrics-port", "{}"),
        ("scheduler", "--listen", "tcp://127.0.0.1:{}"),
    ],
)
def test_a_taken_port_is_named(role, flag, value, launcher, llama):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        log = launcher.start(role, llama, flag, value.format(port)).wait_for_refusal()
    assert_names(log, port, "in use")


def test_a_locked_data_dir_is_named_and_its_owner_goes_on(launcher, llama, a, oracle, tmp_path):
    data_dir = tmp_path / "data"
    owner = launcher.serve(llama, "--data-dir", data_dir, *adapter_flags(a))
    log = launcher.start("serve", llama, "--data-dir", data_dir).wait_for_refusal()
    assert_names(log, str(data_dir), "another")
    oracle.check(owner.complete(request(random_prompt(20), "a")), {a: 1})
