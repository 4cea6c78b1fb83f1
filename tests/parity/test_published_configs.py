"""Configs that nobody here wrote give a right memory plan, and cut down they equal transformers."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig

from tests.harness.checkpoints import TOKENS, model_class, random_prompt, randomize, seeded
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.tokenizer import save_tokenizer

FOLDER = os.environ.get("LORAFLEET_TEST_CONFIGS")
FILES = (
    [path for path in sorted(Path(FOLDER).glob("*.json")) if "Classification" not in path.read_text()]
    if FOLDER
    else []
)
# None of these changes what a position or a state takes in the pool.
NARROW = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "q_lora_rank": 32,
}
FEWER_EXPERTS = {"num_experts": 12, "num_local_experts": 12, "n_routed_experts": 12}
SMALL_TOWER = {"depth": 1, "num_hidden_layers": 1, "deepstack_visual_indexes": [0]}
LAYERS = 6
TILE_BYTES = 4096
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}

pytestmark = [
    pytest.mark.skipif(not FILES, reason="LORAFLEET_TEST_CONFIGS names no folder of configs"),
    pytest.mark.parametrize("file", FILES or [None], ids=lambda file: file and file.stem),
]


def in_floats(file):
    settings = json.loads(file.read_text())
    settings.pop("quantization_config", None)
    settings.pop("auto_map", None)
    return settings, settings.get("text_config", settings)


def change(settings, changes):
    settings.update({key: value for key, value in changes.items() if key in settings})


def config_of(settings):
    model_type = settings["model_type"].replace("kimi_k2", "deepseek_v3")  # Its own code is DeepSeek's.
    return AutoConfig.for_model(**json.loads(json.dumps(settings)) | {"model_type": model_type})


def plan_of(binary, settings, folder):
    (folder / "config.json").write_text(json.dumps(settings))
    command = [
        binary,
        "worker",
        folder,
        "--dry-run",
        "--device",
        "cpu",
        "--dtype",
        "bfloat16",
        "--max-model-len",
        "4096",
    ]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def bytes_after(words, plan):
    """The least and the most that the plan's rounded figure can stand for."""
    number, unit = re.search(rf"{words} +([\d.]+) ?(\w+)", plan).groups()
    return (float(number) - 0.05) * UNITS[unit], (float(number) + 0.05) * UNITS[unit]


def test_the_plan_counts_the_decoders_weights(file, binary, tmp_path):
    settings, _ = in_floats(file)
    config = config_of(settings)
    with torch.device("meta"):
        model = model_class(config).from_config(config)
    parameters = {*model.get_decoder().parameters(), model.lm_head.weight}
    least, most = bytes_after("weights(?: take)?", plan_of(binary, settings, tmp_path))
    assert least <= 2 * sum(parameter.numel() for parameter in parameters) <= most


def test_the_plan_gives_keys_values_and_states_their_room(file, binary, tmp_path):
    settings, text = in_floats(file)
    config = config_of(settings).get_text_config()
    types = getattr(config, "layer_types", None) or config.num_hidden_layers * ["full_attention"]
    delta_nets = types.count("linear_attention")
    latent = getattr(config, "kv_lora_rank", 0)
    per_layer = (
        latent + config.qk_rope_head_dim if latent else 2 * config.num_key_value_heads * config.head_dim
    )
    change(text, NARROW | FEWER_EXPERTS)
    plan = plan_of(binary, settings, tmp_path)
    page = int(re.search(r"(\d+) adapter tiles", plan)[1]) * TILE_BYTES
    groups = int(found[1]) if (found := re.search(r"one of (\d+) cache groups", plan)) else 1
    needed = 2 * per_layer * (len(types) - delta_nets) * int(re.search(r"each (\d+) tokens", plan)[1])
    assert needed <= groups * page <= 1.07 * needed
    if delta_nets:
        values = config.linear_num_value_heads * config.linear_value_head_dim
        channels = 2 * config.linear_num_key_heads * config.linear_key_head_dim + values
        needed = (
            4
            * delta_nets
            * (config.linear_key_head_dim * values + (config.linear_conv_kernel_dim - 1) * channels)
        )
        assert needed <= page * int(re.search(r"state takes (\d+) pages", plan)[1]) <= 1.02 * needed


def test_cut_down_it_equals_the_oracle(file, launcher, tmp_path):
    settings, text = in_floats(file)
    change(
        text,
        NARROW
        | FEWER_EXPERTS
        | {
            "layer_types": text.get("layer_types", [])[:LAYERS],
            "sliding_window": text.get("sliding_window") and 40,
        },
    )
    change(settings.get("vision_config", {}), SMALL_TOWER)
    text.update(TOKENS, num_hidden_layers=LAYERS)
    config = config_of(settings)
    model = model_class(config).from_config(config, dtype=torch.float32)
    randomize(model, seeded(file.stem))
    for folder in (tmp_path / "scored", tmp_path / "served"):
        model.save_pretrained(folder)
        save_tokenizer(folder)
    # The server reads the config in its published spelling.
    (tmp_path / "served/config.json").write_text(json.dumps(settings))
    completion = launcher.serve(tmp_path / "served", "--max-model-len", 4096).complete(
        request(random_prompt(100), BASE, 8)
    )
    Oracle(tmp_path / "scored").check(completion, {})
