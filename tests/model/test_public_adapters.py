"""Adapters and configs that other people published, from the folder that LORAFLEET_TEST_ADAPTERS names."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

FOLDER = Path(os.environ.get("LORAFLEET_TEST_ADAPTERS", ""))
pytestmark = pytest.mark.skipif(not FOLDER.name, reason="LORAFLEET_TEST_ADAPTERS is not set")

# What the refusal must name. The other configs must load.
REFUSALS = {
    "2023-enable-lora-merged-qkv": "2023",
    "dora-null-targets": "DoRA",
    "dora-rslora-windows-path": "DoRA",
    "float-alpha-modules-to-save": "modules_to_save",
    "kasa": "KaSA",
    "mlx-lm": "mlx-lm",
    "pissa-niter-dora-rslora": "path_initial_model_for_weight_conversion",
    "seq-cls-modules-to-save": "classifier",
    "type-adalora-boolean-rank-pattern": "AdaLoRA",
    "type-ia3": "IA3",
}
LAYERS = 36
WIDTH = 8
PROJECTIONS = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]


def write_model(folder, **config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def paths_selected_by(config):
    targets = config.get("target_modules") or []
    for layer in config.get("layers_to_transform") or range(LAYERS):
        paths = (f"model.layers.{layer}.{name}" for name in PROJECTIONS)
        yield from (path for path in paths if any(f".{path}".endswith(f".{target}") for target in targets))


def test_each_config_gets_its_verdict(probe, tmp_path):
    sizes = {
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "num_hidden_layers": LAYERS,
    }
    model = write_model(tmp_path / "model", model_type="llama", **sizes)
    # The GPT-2 config is that of the whole adapter below.
    files = [file for file in (FOLDER / "configs").glob("*.json") if not file.name.startswith("gpt2")]
    assert set(REFUSALS) < {file.stem for file in files}
    for file in files:
        config = json.loads(file.read_text())
        paths = list(paths_selected_by(config))
        a = np.ones((config.get("r", 8), WIDTH), np.float16)
        tensors = {
            f"base_model.model.{path}.lora_{x}.weight": m
            for path in paths
            for x, m in (("A", a), ("B", a.T.copy()))
        }
        save_file(tensors, tmp_path / "adapter_model.safetensors")
        shutil.copyfile(file, tmp_path / "adapter_config.json")
        if file.stem in REFUSALS:
            assert REFUSALS[file.stem] in probe.refusal("adapter", model, tmp_path)
            continue
        adapter = probe("adapter", model, tmp_path)
        assert len(adapter["targets"]) == len(paths), file.name
        if file.stem == "task-type-typo-extra-key":
            assert re.search("CASUAL_LM.*model_type", str(adapter["warnings"]))


def test_a_gpt2_adapter_loads(probe, tmp_path):
    model = write_model(tmp_path / "model", model_type="gpt2", n_layer=6)
    targets = [[layer, module, 8, 4] for layer in range(6) for module in range(3)]
    assert probe("adapter", model, FOLDER / "distilgpt2-medical") == {"targets": targets, "warnings": []}


def test_an_mlx_adapter_is_refused_by_name(probe, tmp_path):
    model = write_model(tmp_path / "model", model_type="qwen2")
    assert "mlx-lm" in probe.refusal("adapter", model, FOLDER / "qwen2.5-0.5b-mlx")
