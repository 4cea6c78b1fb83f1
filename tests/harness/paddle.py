"""ERNIE 4.5 in Paddle's layout, each checkpoint with its twin in transformers' layout.

`save_paddle` needs only torch. `save_with_paddles_libraries` needs what `make test-all` installs.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load_file

from tests.harness.cache import CACHE
from tests.harness.checkpoints import seeded
from tests.harness.quantized import LINEAR, Quantized, Tensors, save_copy, tensors_of
from tests.harness.rounding import rotated

Settings = dict[str, Any]

PYTHON = CACHE / "paddle/bin/python"
FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "up_gate_proj": ("gate_proj", "up_proj")}
BLOCK = 128
INPUT_SCALE = 3 / 127  # Some inputs are beyond its reach.
FOR_FASTDEPLOY = {"dense_quant_type": "tensor_wise_fp8", "quantization": "mix_quant"}
PACKINGS: dict[str, Settings] = {
    "floats": {},
    "fp8-block": {"dense_quant_type": "block_wise_fp8", "quantization": "mix_quant"},
    "fp8": {"weight_quantize_algo": "fp8linear"},
    "fp8-rotated": {"weight_quantize_algo": "fp8linear", "apply_hadamard": True}
    | FOR_FASTDEPLOY,  # ERNIEKit's.
    "int8": {"weight_quantize_algo": "a8w8linear"},
    "int8-smoothed": {"weight_quantize_algo": "a8w8linear", "shift": True, "smooth": True},
}
PACKINGS["int8-smoothed-rotated"] = PACKINGS["int8-smoothed"] | {
    "apply_hadamard": True,
    "hadamard_block_size": 16,
}


def rotation_of(settings: Settings) -> int:
    return settings.get("hadamard_block_size", 32) if settings.get("apply_hadamard") else 1


def pack(weights: torch.Tensor, settings: Settings) -> tuple[Tensors, torch.Tensor]:
    """The tensors of a layer [out, in], and the weights that they stand for."""
    if not settings:
        return {"weight": weights.T}, weights
    if "weight_quantize_algo" not in settings:
        blocks = weights.view(len(weights) // BLOCK, BLOCK, -1, BLOCK)
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        codes = (blocks / scales).to(torch.float8_e4m3fn)
        stored = {"quant_weight": codes.view(weights.shape).T, "weight_scale": scales[:, 0, :, 0].T}
        return stored, (codes.float() * scales).view(weights.shape)
    block = rotation_of(settings)
    weights = rotated(weights, block) / block
    if settings["weight_quantize_algo"] == "fp8linear":
        scales = weights.abs().max().view(1) / 448
        codes = (weights / scales).to(torch.float8_e4m3fn)
    else:
        scales = weights.abs().amax(1) / 127
        codes = (weights / scales[:, None]).round().to(torch.int8)
    stored = {
        "quant_weight": codes.view(torch.int8).T,
        "weight_scale": scales,
        "activation_scale": torch.tensor([INPUT_SCALE]),
    }
    return stored, rotated(codes.float() * scales[:, None], block)


def fused_layers(tensors: Tensors) -> dict[str, list[str]]:
    """The paths of Paddle's linear layers, each with the paths of its parts."""
    layers = {}
    for path in [name.removesuffix(".weight") for name in tensors if name.endswith("_proj.weight")]:
        parent, _, own = path.rpartition(".")
        fused = next((name for name, parts in FUSED.items() if own in parts), own)
        layers[f"{parent}.{fused}"] = [f"{parent}.{part}" for part in FUSED.get(fused, [own])]
    return layers


def set_parts(twin: Tensors, parts: list[str], weights: torch.Tensor, bias: torch.Tensor) -> None:
    sizes = [len(twin[f"{part}.weight"]) for part in parts]
    for part, rows, biases in zip(parts, weights.split(sizes), bias.split(sizes), strict=True):
        twin |= {f"{part}.weight": rows, f"{part}.bias": biases}


def save_paddle(checkpoint: Path, folder: Path, packing: str) -> Quantized:
    """The twin has the shifts in its biases and the smoothing in its weights."""
    settings = PACKINGS[packing]
    twin = {name: tensor.float() for name, tensor in tensors_of(checkpoint).items()}
    stored = {name: tensor for name, tensor in twin.items() if not LINEAR.fullmatch(name.rpartition(".")[0])}
    if "lm_head.weight" in stored:
        stored["lm_head.weight"] = stored["lm_head.weight"].T
    else:  # PaddleFormers saves a tied head too.
        stored["lm_head.weight"] = stored["model.embed_tokens.weight"]
    for path, parts in fused_layers(twin).items():
        weights, bias = (torch.cat([twin[f"{part}.{key}"] for part in parts]) for key in ("weight", "bias"))
        tensors, weights = pack(weights, settings)
        tensors["bias"] = bias
        if settings.get("smooth") and len(parts) == 1:
            shifts, smoothing = torch.rand(2, weights.shape[1], generator=seeded(path)) - 0.5
            tensors |= {"shift_bias": shifts, "smooth_weight": 1 + smoothing}
            weights = weights * (1 + smoothing)
            bias = bias + weights @ shifts
        stored |= {f"{path}.{key}": tensor for key, tensor in tensors.items()}
        set_parts(twin, parts, weights, bias)
    config = {"architectures": ["Ernie4_5_ForCausalLM"]}
    config |= {"quantization_config": settings} if settings else {}
    renamed = {name.replace("model.", "ernie.", 1): tensor for name, tensor in stored.items()}
    return Quantized(
        save_copy(checkpoint, folder / "paddle", renamed, config),
        save_copy(checkpoint, folder / "dequantized", twin, {"dtype": "float32"}),
    )


def save_with_paddles_libraries(checkpoint: Path, folder: Path, packing: str) -> Quantized:
    if not PYTHON.exists():
        pytest.skip("Paddle is missing: `make test-all` installs it")
    floats = save_paddle(checkpoint, folder / "floats", "floats")
    target, layers_file = folder / "paddle", folder / "layers.safetensors"
    script = Path(__file__).parent / "paddle_libraries" / "write.py"
    arguments = [floats.folder, target, layers_file, json.dumps(PACKINGS[packing]), str(INPUT_SCALE)]
    subprocess.run([PYTHON, script, *arguments], check=True, env=os.environ | {"HOME": str(folder)})
    for file in checkpoint.glob("tokenizer*"):
        shutil.copy(file, target)
    twin, layers = tensors_of(floats.dequantized), load_file(layers_file)
    for path, parts in fused_layers(twin).items():
        own = path.replace("model.", "ernie.", 1)
        set_parts(twin, parts, layers[f"{own}.weight"].T, layers[f"{own}.bias"])
    return Quantized(target, save_copy(floats.dequantized, folder / "dequantized", twin, {}))
