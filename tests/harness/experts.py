"""Adapters on experts in each of PEFT's layouts, and an oracle that can stack them."""

import shutil
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora.layer import LoraLayer
from safetensors.torch import load_file

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_json, edit_tensors, randomize_lora
from tests.harness.checkpoints import load_model, seeded
from tests.harness.oracle import Oracle, Stack, with_adapters

GATE_UP = "mlp.experts.gate_up_proj"
DOWN = "mlp.experts.down_proj"
ROUTER = "mlp.gate.weight"


def save_per_expert(
    checkpoint: Path, folder: Path, targets: list[str], lora_rank: int = 4, gain: float = 1, **options: Any
) -> Path:
    """Has PEFT adapt a model as transformers 4 built it, with a linear layer for each stored matrix."""
    root = torch.nn.Module()
    for name, weight in load_file(checkpoint / "model.safetensors").items():
        if weight.ndim != 2:
            continue
        *path, leaf, _ = name.split(".")
        parent = root
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, torch.nn.Module())
            parent = getattr(parent, part)
        parent.add_module(leaf, torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False))
    config = LoraConfig(r=lora_rank, lora_alpha=2 * lora_rank + 1, target_modules=targets, **options)
    model = get_peft_model(root, config)
    generator = seeded(folder.name)
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            randomize_lora(layer, gain, generator)
    model.save_pretrained(str(folder))
    edit_json(folder / CONFIG_FILE, lambda config: config.update(task_type="CAUSAL_LM", auto_mapping=None))
    return folder


def without_rslora(source: Path, folder: Path) -> Path:
    """The same adapter, with α / √r stated as a plain scale.

    When PEFT fuses single experts' gate and up it doubles both r and α, which changes the trained α / √r.
    """
    shutil.copytree(source, folder)
    edit_json(
        folder / CONFIG_FILE,
        lambda config: config.update(use_rslora=False, lora_alpha=config["lora_alpha"] * config["r"] ** 0.5),
    )
    return folder


def as_older_peft_saved_it(source: Path, folder: Path, experts: int, version: str) -> Path:
    """The same fused adapter, with each expert's A and B transposed and in each other's place."""

    def swap(tensors: dict[str, torch.Tensor]) -> None:
        for a_name in [name for name in tensors if ".experts." in name and ".lora_A." in name]:
            b_name = a_name.replace("lora_A", "lora_B")
            a = tensors[a_name].unflatten(0, (experts, -1))
            b = tensors[b_name].unflatten(1, (-1, experts))
            tensors[a_name] = b.permute(2, 1, 0).flatten(0, 1).contiguous()
            tensors[b_name] = a.permute(2, 1, 0).flatten(1, 2).contiguous()

    shutil.copytree(source, folder)
    edit_tensors(folder / WEIGHTS_FILE, swap)
    edit_json(folder / CONFIG_FILE, lambda config: config.update(peft_version=version))
    return folder


class ExpertOracle(Oracle):
    """One PeftModel cannot hold adapters on different parameters, so PEFT merges all but the last."""

    def model(self, stack: Stack, dtype: str = "float32") -> Any:
        key = (dtype, *stack.items())
        if len(stack) > 1 and key not in self._models:
            model = load_model(self._checkpoint, getattr(torch, dtype))
            *merged, last = stack
            for folder in merged:
                model = with_adapters(model, {folder: stack[folder]}).merge_and_unload()
            self._models[key] = with_adapters(model, {last: stack[last]})
        return super().model(stack, dtype)
