"""mlx-lm's adapters, against their PEFT equivalents."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.model.trainers import (
    ALPHA,
    HIDDEN,
    LAYERS,
    LLAMA,
    OUTPUT,
    RANK,
    VOCAB,
    Q,
    V,
    assert_computes,
    deltas,
    imported,
    mlx_files,
    mlx_tensors,
    model_config,
    peft_files,
    random_loras,
    refusal,
)

PUBLIC = Path(os.environ.get("LORAFLEET_TEST_ADAPTERS", ""))
LORAS = random_loras()
TENSORS = mlx_tensors(LORAS)
LAST = random_loras({module: LLAMA[module] for module in (Q, V)}, layers=[LAYERS - 1])
EMBEDDING = {
    "model.embed_tokens.lora_a": torch.arange(VOCAB * RANK).view(VOCAB, RANK) / 8,
    "model.embed_tokens.lora_b": torch.arange(RANK * HIDDEN).view(RANK, HIDDEN) / 8,
}


def magnitudes(loras):
    return {f"model.layers.{layer}.{module}.m": b[:, 0] + 1 for (layer, module), (_, b) in loras.items()}


@pytest.mark.parametrize("layers", [-1, 0, LAYERS, 16])
def test_it_equals_its_peft_equivalent_whatever_alpha_says(layers):
    adapter = imported(mlx_files(TENSORS, {"alpha": 99}, num_layers=layers))
    assert (adapter["loras"], adapter["warnings"]) == (imported(peft_files(LORAS))["loras"], [])


@pytest.mark.parametrize("keys", [None, [Q, V]])
def test_num_layers_counts_from_the_last(keys):
    assert_computes(imported(mlx_files(mlx_tensors(LAST), {"keys": keys}, num_layers=1)), LAST)


def test_early_versions_are_read_unless_their_scale_is_in_doubt():
    early = {"num_layers": None, "fine_tune_type": None, "lora_layers": 1}
    assert_computes(imported(mlx_files(mlx_tensors(LAST), **early)), LAST)
    assert "alpha / rank" in refusal(mlx_files(mlx_tensors(LAST), {"alpha": 16}, **early))


def test_a_key_that_names_nothing_is_warned_of():
    adapter = imported(mlx_files(mlx_tensors(LAST), {"keys": [Q, V, "mlp.gate"]}, num_layers=1))
    assert '"mlp.gate"' in adapter["warnings"][0]


def test_gpt2s_body_is_called_model():
    loras = random_loras({OUTPUT: LLAMA[OUTPUT]})
    tensors = mlx_tensors({(layer, "attn.c_proj"): lora for (layer, _), lora in loras.items()}, "model.h")
    assert_computes(imported(mlx_files(tensors), model=model_config("gpt2")), loras)


def test_dora_keeps_its_magnitudes():
    adapter = imported(mlx_files(TENSORS | magnitudes(LORAS), fine_tune_type="dora"))
    assert_computes(adapter, LORAS)
    assert adapter["magnitudes"] == [pytest.approx(m.tolist()) for m in magnitudes(LORAS).values()]


@pytest.mark.parametrize("tied", [True, False])
def test_a_tied_head_follows_the_embedding(tied):
    files = mlx_files(EMBEDDING, {"keys": ["model.embed_tokens"]})
    a, b = EMBEDDING.values()
    table = ALPHA / RANK * a @ b
    expected = {"tokens": table.T} | ({f"0.{len(LLAMA)}": table} if tied else {})
    torch.testing.assert_close(
        deltas(imported(files, model=model_config(tie_word_embeddings=tied))), expected
    )


BAD = {
    "mlx_lm.fuse": lambda: mlx_files(TENSORS, fine_tune_type="full"),
    '"use_rslora" of lora_parameters': lambda: mlx_files(TENSORS, {"use_rslora": True}),
    '"scale" is missing': lambda: mlx_files(TENSORS, {"scale": None}),
    "wrong shape": lambda: mlx_files(TENSORS, {"rank": RANK + 1}),
    'layers.0.mlp.down_proj.lora_a" is not one': lambda: mlx_files(TENSORS, num_layers=1),
    'layers.0.self_attn.q_proj.lora_a" is missing': lambda: mlx_files(mlx_tensors(LAST)),
    'q_proj.m" is missing': lambda: mlx_files(TENSORS, fine_tune_type="dora"),
    'down_proj.m" is not one': lambda: mlx_files(TENSORS | magnitudes(LORAS)),
    "DoRA on an embedding": lambda: mlx_files(
        EMBEDDING, {"keys": ["model.embed_tokens"]}, fine_tune_type="dora"
    ),
}


@pytest.mark.parametrize("cause", BAD)
def test_what_cannot_be_computed_is_refused_with_its_cause(cause):
    assert cause in refusal(BAD[cause]())


@pytest.mark.skipif(not PUBLIC.name, reason="LORAFLEET_TEST_ADAPTERS is not set")
def test_a_published_adapter_and_config_load_with_their_scale():
    folder = PUBLIC / "qwen2.5-0.5b-mlx"
    model = model_config("qwen2", num_hidden_layers=24, hidden_size=896, num_attention_heads=14, head_dim=64)
    tensors = load_file(folder / "adapters.safetensors")
    loras = {
        (int(name.split(".")[2]), ".".join(name.split(".")[3:5])): (a.T, tensors[name[:-1] + "b"].T)
        for name, a in tensors.items()
        if name.endswith("lora_a")
    }
    assert 2 * len(loras) == len(tensors) > 0
    assert_computes(imported(folder, model=model), loras, scale=10)

    config = (PUBLIC / "configs" / "mlx-lm.json").read_bytes()
    assert json.loads(config)["lora_parameters"]["alpha"] == 16
    files = {
        "adapter_config.json": config,
        "adapters.safetensors": (folder / "adapters.safetensors").read_bytes(),
    }
    assert_computes(imported(files, model=model), loras, scale=10)
