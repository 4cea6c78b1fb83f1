"""Adapters and configs that other people published, from the folder that LORAFLEET_TEST_ADAPTERS names."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = Path(os.environ.get("LORAFLEET_TEST_ADAPTERS", ""))
pytestmark = [
    pytest.mark.skipif(not FOLDER.name, reason="LORAFLEET_TEST_ADAPTERS is not set"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

# For each outcome that OUTCOMES.tsv words, what the refusal or the loaded adapter's description must hold.
OUTCOMES = {
    "accept": [],
    "accept, with DoRA and rsLoRA": ["it uses DoRA"],
    "accept, with scale 10": ["[35, 0, 8, 10]"],
    "accept, with the saved embedding and head": ["it replaces the weights of lm_head"],
    "accept; warn of the task type and the stray key": ["CASUAL_LM", "model_type"],
    "accept; warn that the base name differs": ["trained on", "unsloth/llama-3-8b-bnb-4bit"],
    "refuse: AdaLoRA": ["AdaLoRA"],
    "refuse: IA3": ["IA3"],
    "refuse: KaSA": ["KaSA"],
    # Classifiers are served, but the test gives this config no tensors.
    "refuse: a classifier, not a text generator": ["score.weight is missing"],
    "refuse: changed its base; say how to convert": [
        "changed the base",
        "path_initial_model_for_weight_conversion",
    ],
    "refuse: the 2023 grouped layout": ["grouped layout of 2023"],
}
LAYERS = 36
WIDTH = 8
SIZES = {
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 2,
    "vocab_size": 16,
}


def listed_outcomes():
    if not FOLDER.name:
        return []
    with (FOLDER / "configs" / "OUTCOMES.tsv").open() as table:
        return [
            pytest.param(row["file"], row["outcome"], id=row["file"])
            for row in csv.DictReader(table, delimiter="\t")
        ]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    folders = {family: tmp_path_factory.mktemp(family) for family in ("llama", "gpt2")}
    for family, folder in folders.items():
        AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES)).save_pretrained(folder)
    return folders


def save_tensors_for(config, base, folder):
    """Writes what the config's trainer would. Returns the rank and scale of each of the decoder's modules."""
    if "lora_parameters" in config:
        layers = range(LAYERS - config["num_layers"], LAYERS)
        names = [
            f"model.layers.{layer}.self_attn.{x}_proj.lora_{y}"
            for layer in layers
            for x in "qv"
            for y in "ab"
        ]
        save_file({name: torch.ones(WIDTH, WIDTH) for name in names}, folder / "adapters.safetensors")
        return [[8, 10]] * (len(names) // 2)
    known = {key: value for key, value in config.items() if key in LoraConfig.__dataclass_fields__}
    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(base),
        LoraConfig(**known | {"task_type": None, "inference_mode": False}),
    )
    for parameter in model.parameters():
        parameter.data += parameter.requires_grad
    model.save_pretrained(folder)
    return [
        [module.r["default"], pytest.approx(module.scaling["default"])]
        for path, module in model.named_modules()
        if isinstance(module, LoraLayer)
        for _ in range(3 if path.endswith("c_attn") else 1)
    ]


@pytest.mark.parametrize(("name", "outcome"), listed_outcomes())
def test_a_config_gets_its_verdict(name, outcome, bases, probe, tmp_path):
    file = FOLDER / "configs" / name
    base = bases["gpt2" if name.startswith("gpt2") else "llama"]
    if outcome.startswith("refuse"):
        save_file({}, tmp_path / "adapter_model.safetensors")
        shutil.copyfile(file, tmp_path / "adapter_config.json")
        verdict = probe.refusal("adapter", base, tmp_path)
    else:
        expected = save_tensors_for(json.loads(file.read_text()), base, tmp_path)
        shutil.copyfile(file, tmp_path / "adapter_config.json")
        adapter = probe("adapter", base, tmp_path)
        assert [target[2:] for target in adapter["targets"]] == expected
        verdict = str(adapter)
    for words in OUTCOMES[outcome]:
        assert words in verdict


def test_a_gpt2_adapter_loads(probe, tmp_path):
    model = tmp_path / "distilgpt2"
    model.mkdir()
    (model / "config.json").write_text(json.dumps({"model_type": "gpt2", "n_layer": 6}))
    targets = [[layer, module, 8, 4] for layer in range(6) for module in range(3)]
    assert probe("adapter", model, FOLDER / "distilgpt2-medical") == {
        "targets": targets,
        "warnings": [],
        "runs_alone": "",
    }
