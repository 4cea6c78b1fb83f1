"""A bad adapter is refused with the reason, and disturbs nobody."""

import contextlib
import os
import shutil

import pytest
import torch
from transformers import AutoTokenizer

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_json, edit_tensors
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, RequestError, request
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags
from tests.harness.traffic import repeating

TENSOR = "base_model.model.model.layers.1.self_attn.v_proj.lora_B.weight"
STRAY = "base_model.model.model.layers.1.self_attn.w_proj.lora_B.weight"
NORM = "base_model.model.model.norm.weight"
BYSTANDERS = [request(random_prompt(21), name, 40) for name in ("a", BASE)]


def tensors_edit(edit):
    return lambda folder: edit_tensors(folder / WEIGHTS_FILE, edit)


def config_edit(**changes):
    return lambda folder: edit_json(folder / CONFIG_FILE, lambda config: config.update(changes))


def renaming(old, new):
    def rename(tensors):
        for name in list(tensors):
            tensors[name.replace(old, new, 1)] = tensors.pop(name)

    return tensors_edit(rename)


def touch_nothing(folder):
    config_edit(target_modules=["query_key_value"])(folder)
    tensors_edit(lambda tensors: tensors.clear())(folder)


# How to damage a good adapter, and what the refusal must name.
DAMAGE = {
    "cut": (lambda folder: os.truncate(folder / WEIGHTS_FILE, 100_000), WEIGHTS_FILE),
    "cut-config": (lambda folder: os.truncate(folder / CONFIG_FILE, 100), CONFIG_FILE),
    "wrong-shape": (tensors_edit(lambda tensors: tensors.update({TENSOR: torch.ones(77, 8)})), "77"),
    "nan": (tensors_edit(lambda tensors: tensors[TENSOR][-1, -1].fill_(torch.nan)), "v_proj"),
    "half-a-pair": (tensors_edit(lambda tensors: tensors.pop(TENSOR)), "v_proj"),
    "stray-tensor": (tensors_edit(lambda tensors: tensors.update({STRAY: torch.ones(128, 8)})), "w_proj"),
    "no-tensors": (tensors_edit(lambda tensors: tensors.clear()), "is missing"),
    "infinite-norm": (
        tensors_edit(lambda tensors: tensors.update({NORM: torch.full([384], torch.inf)})),
        "finite",
    ),
    "unknown-prefix": (renaming("model.layers", "decoder.blocks"), "matches no module"),
    "touches-nothing": (touch_nothing, "would change nothing"),
    "dora-without-magnitudes": (config_edit(use_dora=True), "lora_magnitude_vector"),
    "qalora": (config_edit(use_qalora=True), "QALoRA"),
    "not-lora": (config_edit(peft_type="IA3"), "IA3"),
}


@pytest.fixture(scope="module")
def server(module_launcher, llama, a):
    # So few pages that those of one request soon serve another.
    return module_launcher.serve(llama, "--pool-memory", "2MiB", *adapter_flags(a))


@pytest.fixture(scope="module")
def undisturbed(server):
    solos = [server.complete(body) for body in BYSTANDERS]

    @contextlib.contextmanager
    def bystanders():
        with repeating(server, BYSTANDERS) as results:
            yield
        for solo, during, after in zip(solos, results, server.complete_together(BYSTANDERS), strict=True):
            for completion in (*during, after):
                assert_same(completion, solo)

    return bystanders


def assert_refused(server, folder, cause):
    """Neither under a new name, nor in place of a good adapter."""
    for name in ("bad", "a"):
        response = server.load_adapter(name, folder, load_inplace=name == "a")
        assert response.status_code == 400, response.text
        assert cause in response.json()["error"]["message"].replace(str(folder), "")
    assert "bad" not in server.model_names()


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_adapter_is_refused_with_the_cause(name, server, undisturbed, a, tmp_path):
    damage, cause = DAMAGE[name]
    folder = shutil.copytree(a, tmp_path / "damaged")
    damage(folder)
    with undisturbed():
        assert_refused(server, folder, cause)


def test_a_known_prefix_is_mapped(server, a, tmp_path):
    folder = shutil.copytree(a, tmp_path / "wrapped")
    renaming("base_model.model.", "base_model.model." * 2)(folder)
    server.load_adapter("wrapped", folder).raise_for_status()
    assert_same(*(server.complete(request(random_prompt(21), name, 8)) for name in ("wrapped", "a")))


@pytest.mark.parametrize("recipe", ["mistral", "phi3"], ids=["other-shapes", "other-names"])
def test_an_adapter_of_another_base_is_refused(recipe, server, undisturbed, checkpoints, adapters):
    folder = adapters(checkpoints(recipe), "foreign")
    with undisturbed():
        assert_refused(server, folder, "trained on another")


def test_a_token_that_the_embedding_lacks_is_refused(server, llama, a, tmp_path):
    folder = shutil.copytree(a, tmp_path / "trained")
    tokenizer = AutoTokenizer.from_pretrained(llama)
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained(folder)
    assert_refused(server, folder, "<tool>")


def test_an_unconverted_pissa_adapter_is_refused(server, undisturbed, llama, adapters):
    folder = adapters(llama, "residual", 4, ["v_proj"], init_lora_weights="pissa")
    with undisturbed():
        assert_refused(server, folder, "pissa")


def test_an_adapter_that_overflows_fails_alone(server, undisturbed, a, tmp_path):
    folder = shutil.copytree(a, tmp_path / "huge")
    edit_tensors(folder / WEIGHTS_FILE, lambda tensors: [tensor.mul_(1e25) for tensor in tensors.values()])
    server.load_adapter("huge", folder).raise_for_status()  # Every weight is finite.
    with undisturbed():
        # Each leaves NaN in a part of the pool, and shares steps with the bystanders.
        for fields in ({}, {"temperature": 0}, {"top_p": 0.5, "top_k": 5}, {"echo": False, "logprobs": None}):
            with pytest.raises(RequestError, match="finite") as failure:
                server.complete(request(random_prompt(300), "huge", **fields))
            assert failure.value.status == 400
