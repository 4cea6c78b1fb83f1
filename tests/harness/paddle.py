"""ERNIE 4.5 in Paddle's layout, with the names and shapes that FastDeploy's source reads."""

from pathlib import Path

import torch

from tests.harness.checkpoints import seeded
from tests.harness.quantized import LINEAR, Quantized, Tensors, save_copy, tensors_of

FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "up_gate_proj": ("gate_proj", "up_proj")}
BLOCK = 128
LARGEST_INPUT = 3.0  # Some inputs are beyond it.


def block_wise_fp8(weights: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    blocks = weights.view(len(weights) // BLOCK, BLOCK, -1, BLOCK)
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    stored = {"quant_weight": codes.view(weights.shape).T, "weight_scale": scales[:, 0, :, 0].T}
    return stored, (codes.float() * scales).view(weights.shape)


def w8a8(weights: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    largest = weights.abs().amax(1)
    codes = (127 * weights / largest[:, None]).round()
    stored = {
        "quant_weight": codes.to(torch.int8).T,
        "weight_scale": largest,
        "activation_scale": torch.tensor([1 / LARGEST_INPUT]),
    }
    return stored, codes * largest[:, None] / 127


def save_paddle(checkpoint: Path, folder: Path, packing: str | None, smooths: bool = False) -> Quantized:
    """The twin has the shifts in its biases and the smoothing in its weights."""
    twin = {name: tensor.float() for name, tensor in tensors_of(checkpoint).items()}
    stored = {name: tensor for name, tensor in twin.items() if not LINEAR.fullmatch(name.rpartition(".")[0])}
    if "lm_head.weight" in stored:
        stored["lm_head.weight"] = stored["lm_head.weight"].T
    else:  # PaddleFormers saves a tied head too.
        stored["lm_head.weight"] = stored["model.embed_tokens.weight"]
    for path in [name.removesuffix(".weight") for name in twin if name.endswith("_proj.weight")]:
        parent, _, own = path.rpartition(".")
        fused = next((name for name, parts in FUSED.items() if own in parts), own)
        parts = [f"{parent}.{part}" for part in FUSED.get(fused, [own])]
        if path != parts[0]:
            continue
        weights, bias = (torch.cat([twin[f"{part}.{key}"] for part in parts]) for key in ("weight", "bias"))
        tensors = {"weight": weights.T}
        if packing:
            tensors, weights = {"block_wise_fp8": block_wise_fp8, "w8a8": w8a8}[packing](weights)
        tensors["bias"] = bias
        if smooths and fused == own:
            shifts, smoothing = torch.rand(2, weights.shape[1], generator=seeded(path)) + torch.tensor(
                [[-0.5], [0.5]]
            )
            tensors |= {"shift_bias": shifts, "smooth_weight": smoothing}
            weights = weights * smoothing
            twin[f"{path}.bias"] = bias + weights @ shifts
        stored |= {f"{parent}.{fused}.{key}": tensor for key, tensor in tensors.items()}
        sizes = [len(twin[f"{part}.weight"]) for part in parts]
        twin |= {f"{part}.weight": rows for part, rows in zip(parts, weights.split(sizes), strict=True)}
    settings = {"architectures": ["Ernie4_5_ForCausalLM"]}
    settings |= {"quantization_config": {"dense_quant_type": packing}} if packing else {}
    renamed = {name.replace("model.", "ernie.", 1): tensor for name, tensor in stored.items()}
    return Quantized(
        save_copy(checkpoint, folder / "paddle", renamed, settings),
        save_copy(checkpoint, folder / "dequantized", twin, {"dtype": "float32"}),
    )
