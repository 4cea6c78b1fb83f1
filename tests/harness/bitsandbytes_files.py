"""Checkpoints that transformers saves with bitsandbytes, each with its dequantized twin."""

from pathlib import Path
from typing import Any

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from tests.harness.quantized import Quantized, save_copy, tensors_of

NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}


def save_bitsandbytes(checkpoint: Path, folder: Path, settings: dict[str, Any]) -> Quantized:
    bitsandbytes = pytest.importorskip("bitsandbytes")  # A GPU host may lack it.
    model = AutoModelForCausalLM.from_pretrained(
        checkpoint, quantization_config=BitsAndBytesConfig(**settings), dtype=torch.float32, device_map="cpu"
    )
    model.save_pretrained(folder / "saved")
    AutoTokenizer.from_pretrained(checkpoint).save_pretrained(folder / "saved")
    twin = {name: tensor.float() for name, tensor in tensors_of(checkpoint).items()}
    for path, layer in model.named_modules():
        if isinstance(layer, bitsandbytes.nn.Linear4bit):
            weights = bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
        elif isinstance(layer, bitsandbytes.nn.Linear8bitLt):
            weights = bitsandbytes.functional.int8_vectorwise_dequant(layer.weight.data, layer.weight.SCB)
        else:
            continue
        twin[f"{path}.weight"] = weights.T if path.startswith("transformer.") else weights
    return Quantized(folder / "saved", save_copy(checkpoint, folder / "twin", twin, {"dtype": "float32"}))
