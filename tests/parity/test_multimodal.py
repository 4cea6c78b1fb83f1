"""The text half of a multimodal model takes an adapter however its trainer spelt it, and no image."""

import shutil

import pytest
import torch

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_json, edit_tensors
from tests.harness.archives import tar_of
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

AS_SAVED = "model.language_model."


@pytest.fixture(scope="module")
def checkpoint(checkpoints):
    return checkpoints("qwen3.5")


@pytest.fixture(scope="module")
def server(checkpoint, module_launcher):
    return module_launcher.serve(checkpoint)


def renamed(source, folder, rename):
    def edit(tensors):
        for name in list(tensors):
            tensors |= rename(name, tensors.pop(name))

    shutil.copytree(source, folder)
    edit_tensors(folder / WEIGHTS_FILE, edit)
    return folder


def check(server, checkpoint, served, scored):
    """Returns the warnings."""
    server.upload(served.name, tar_of(served)).raise_for_status()
    Oracle(checkpoint).check(server.complete(request(random_prompt(40), served.name, 4)), {scored: 1})
    return server.adapter(served.name)["versions"][-1]["warnings"]


@pytest.mark.parametrize(
    "prefix", [AS_SAVED, "model.", "language_model.model.", "model.language_model.model."]
)
def test_each_prefix_gives_the_same_adapter(prefix, server, checkpoint, adapters, tmp_path):
    adapter = adapters(checkpoint, "text", 4, ["q_proj", "in_proj_qkv", "down_proj"])
    spelt = renamed(
        adapter, tmp_path / f"of-{prefix}x", lambda name, tensor: {name.replace(AS_SAVED, prefix): tensor}
    )
    assert not [warning for warning in check(server, checkpoint, spelt, adapter) if "wrapped" in warning]


def test_patterns_see_the_paths_of_the_trained_model(server, checkpoint, adapters):
    adapter = adapters(
        checkpoint,
        "patterns",
        4,
        ["down_proj"],
        gain=1,
        exclude_modules=r"model\.language_model\.layers\.1\..*",
    )
    check(server, checkpoint, adapter, adapter)


def test_an_adapter_with_tensors_for_the_tower_is_served_for_text(server, checkpoint, adapters):
    adapter = adapters(checkpoint, "everything", 4)
    assert any(
        "visual" in warning and "no effect on text" in warning
        for warning in check(server, checkpoint, adapter, adapter)
    )


def test_tinkers_three_projections_equal_the_fused_one(server, checkpoint, adapters, tmp_path):
    def apart(name, tensor):
        parts = tensor.split([64, 64, 160]) if "lora_B" in name else 3 * [tensor]
        name = name.replace(AS_SAVED, "model.")
        return {
            name.replace("_qkv", f"_{letter}"): part.clone()
            for letter, part in zip("qkv", parts, strict=True)
        }

    adapter = adapters(checkpoint, "fused", 4, ["in_proj_qkv"], gain=1)
    tinkers = renamed(adapter, tmp_path / "tinker", apart)
    edit_json(tinkers / CONFIG_FILE, lambda config: config.update(target_modules="all-linear"))
    check(server, checkpoint, tinkers, adapter)


def test_tensors_of_layers_that_share_keys_and_values_are_ignored(checkpoints, adapters, launcher, tmp_path):
    checkpoint = checkpoints("gemma4")
    adapter = adapters(checkpoint, "keys", 4, r".*language_model.*\.[kv]_proj", gain=1.5)
    older = renamed(
        adapter,
        tmp_path / "older",
        lambda name, tensor: {name: tensor, name.replace("layers.0.", "layers.2."): tensor.clone()},
    )
    check(launcher.serve(checkpoint), checkpoint, older, adapter)


def test_what_cannot_be_adapted_is_refused_by_name(server, checkpoint, adapters, tmp_path):
    adapter = adapters(checkpoint, "fused", 4, ["in_proj_qkv"], gain=1)
    extra = {f"base_model.model.{AS_SAVED}layers.0.linear_attn.conv1d.weight": torch.ones(288, 1, 4)}
    refusal = server.upload(
        "convolution", tar_of(renamed(adapter, tmp_path / "a", lambda name, tensor: {name: tensor} | extra))
    )
    assert refusal.status_code == 400 and "changing conv1d is not supported" in refusal.text


def test_an_image_is_refused(server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    refusal = server.http.post(
        "/v1/chat/completions", json={"model": BASE, "messages": [{"role": "user", "content": [image]}]}
    )
    assert refusal.status_code == 400 and "text alone" in refusal.text
