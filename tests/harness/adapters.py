"""Seeded adapters written by PEFT, and ways to edit their files afterwards."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora.layer import LoraLayer
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.harness.checkpoints import seeded

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"


def save_adapter(
    checkpoint: Path,
    folder: Path,
    lora_rank: int = 8,
    targets: str | list[str] = "all-linear",
    gain: float = 0.6,
    **options: Any,
) -> Path:
    """Writes an adapter, seeded by the folder's name, that adds about `gain` to each output of its targets.

    `options` go to LoraConfig.
    """
    base = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    defaults = {"lora_alpha": 2 * lora_rank + 1, "fan_in_fan_out": base.config.model_type == "gpt2"}
    config = LoraConfig(task_type="CAUSAL_LM", r=lora_rank, target_modules=targets, **defaults | options)
    model = get_peft_model(base, config)
    generator = seeded(folder.name)
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            a, b = layer.lora_A.get_parameter("default.weight"), layer.lora_B.get_parameter("default.weight")
            a.data.normal_(0, a.shape[1] ** -0.5, generator=generator)
            b.data.normal_(0, gain / layer.scaling["default"] / b.shape[1] ** 0.5, generator=generator)
    model.save_pretrained(str(folder))
    return folder


def edit_json(file: Path, edit: Callable[[dict[str, Any]], object]) -> None:
    content = json.loads(file.read_text())
    edit(content)
    file.write_text(json.dumps(content))


def edit_tensors(file: Path, edit: Callable[[dict[str, torch.Tensor]], object]) -> None:
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    edit(tensors)
    save_file(tensors, file, metadata={"format": "pt"})
