"""What trainers add to PEFT's files, or spell their own way, is served."""

import json
import re
import shutil

import pytest
import torch
from transformers import AutoTokenizer

from tests.gateway.calls import error_of, post, tokens
from tests.harness.adapters import WEIGHTS_FILE, edit_json, edit_tensors
from tests.harness.archives import tar_of

CONFIG = "adapter_config.json"


@pytest.fixture(scope="module")
def server(module_launcher, llama, first_adapter):
    started = module_launcher.serve(llama)
    started.upload("first", tar_of(first_adapter)).raise_for_status()
    return started


@pytest.fixture
def folder(first_adapter, tmp_path):
    return shutil.copytree(first_adapter, tmp_path / "trained")


def test_unsloths_keys_give_a_warning(server, folder):
    edit_json(
        folder / CONFIG,
        lambda config: config.update(unsloth_training_method="lora", unsloth_load_in_4bit=True),
    )
    added = server.upload("unsloth", tar_of(folder)).raise_for_status().json()
    assert "unsloth_load_in_4bit" in str(added["warnings"])
    assert tokens(server, model="unsloth") == tokens(server, model="first")


def test_a_flag_accepts_unknown_keys_but_no_unsupported_feature(server, folder):
    edit_json(folder / CONFIG, lambda config: config.update(team="search"))
    assert "ignore_unknown_keys" in error_of(server.upload("keys", tar_of(folder)), 400)["message"]
    added = server.upload("keys", tar_of(folder), ignore_unknown_keys=True).raise_for_status().json()
    assert "team" in str(added["warnings"])
    assert tokens(server, model="keys") == tokens(server, model="first")
    edit_json(folder / CONFIG, lambda config: config.update(layer_replication=[[0, 1], [0, 2]]))
    assert (
        "layer_replication"
        in error_of(server.upload("keys", tar_of(folder), ignore_unknown_keys=True), 400)["message"]
    )


def as_tinker_saves(source, folder):
    names = {
        "self_attn": "attn",
        "gate_proj": "w1",
        "down_proj": "w2",
        "up_proj": "w3",
        "lm_head": "model.unembed_tokens",
    }

    def rename(tensors):
        for name in list(tensors):
            tensor = tensors.pop(name)
            if ".lora_" in name:
                tensors[re.sub("|".join(names), lambda found: names[found[0]], name)] = tensor

    edit_tensors(shutil.copytree(source, folder) / WEIGHTS_FILE, rename)
    edit_json(folder / CONFIG, lambda config: config.update(target_modules="all-linear"))
    return folder


def test_tinkers_names_mean_the_same_modules(server, llama, adapters, tmp_path):
    source = adapters(llama, "named", 4, ["q_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"])
    server.upload("peft", tar_of(source)).raise_for_status()
    server.upload("tinker", tar_of(as_tinker_saves(source, tmp_path / "tinker"))).raise_for_status()
    assert tokens(server, model="tinker") == tokens(server, model="peft") != tokens(server)


def test_tinkers_stacked_experts_may_share_a_matrix(launcher, checkpoints, folder):
    model = checkpoints("qwen3-moe")
    config = json.loads((model / "config.json").read_text())
    experts = config.get("num_experts") or config["num_local_experts"]
    torch.manual_seed(0)
    a, b = torch.randn(1, 4, config["hidden_size"]), torch.randn(experts, config["moe_intermediate_size"], 4)
    stems = [f"base_model.model.model.layers.{layer}.mlp.experts" for layer in (0, 2)]
    stacked = {
        f"{stem}.w1.lora_{side}.weight": matrix.clone()
        for stem in stems
        for side, matrix in (("A", a), ("B", b))
    }
    apart = {
        f"{stem}.{expert}.gate_proj.lora_{side}.weight": matrix.clone()
        for stem in stems
        for expert in range(experts)
        for side, matrix in (("A", a[0]), ("B", b[expert]))
    }
    server = launcher.serve(model)
    edit_json(folder / CONFIG, lambda config: config.update(target_modules=r".*\.experts\.\d+\.gate_proj"))
    for name, saved in (("stacked", stacked), ("apart", apart)):
        edit_tensors(
            folder / WEIGHTS_FILE, lambda tensors, saved=saved: (tensors.clear(), tensors.update(saved))
        )
        response = server.upload(name, tar_of(folder))
        assert response.is_success, response.text
    assert tokens(server, model="stacked") == tokens(server, model="apart") != tokens(server)


def test_a_tokenizer_that_was_only_saved_again_can_be_stacked(launcher, llama, folder, tmp_path):
    """As with SmolLM2, the class in the config does not split digits, and saving drops that stage."""
    model = shutil.copytree(llama, tmp_path / "model")
    digits = {"type": "Digits", "individual_digits": True}
    edit_json(
        model / "tokenizer.json",
        lambda file: file.update(
            pre_tokenizer={"type": "Sequence", "pretokenizers": [digits, file["pre_tokenizer"]]}
        ),
    )
    edit_json(model / "tokenizer_config.json", lambda config: config.update(tokenizer_class="GPT2Tokenizer"))
    AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    assert "Digits" not in (folder / "tokenizer.json").read_text()
    server = launcher.serve(model)
    server.upload("saved", tar_of(folder)).raise_for_status()
    assert post(server, adapters=[{"name": "saved", "strength": 0.5}]).status_code == 200
