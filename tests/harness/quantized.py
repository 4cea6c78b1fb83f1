"""Quantized copies of the harness's float checkpoints, each with its dequantized twin for the oracle.

These packers take any shape, which the formats' own do not. tests/model/test_packings.py holds lorafleet's
readers to files that the libraries themselves wrote.
"""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import pad
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.harness.checkpoints import load_model, seeded

Tensors = dict[str, torch.Tensor]

LINEAR = re.compile(
    r".*\.\d+\..*(_proj|_mqa|c_attn|c_fc|\.w[123]|_qkv|_z|_qkvz|mlp\.(in|out)put_linear)|.*per_layer_(input_gate|(model_)?projection)"
)
TOWER = re.compile("vision|visual|connector")
FUSED = re.compile(r"experts\.(gate_up|down)_proj$|block_sparse_moe\.(in|out)put_linear")
ROW_PARALLEL = ("o_proj", "down_proj", "c_proj", "w2", "out_proj", "output_linear")
BLOCK_ROWS = 80  # A fused tensor's parts and the ranks' rows then start inside blocks.
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


@dataclass(frozen=True)
class Rounded:
    codes: torch.Tensor  # [out, in]: FP8, or unsigned integers.
    scales: torch.Tensor  # [blocks of rows, groups]
    zeros: torch.Tensor
    groups: torch.Tensor  # [in]
    weights: torch.Tensor  # Dequantized.


@dataclass(frozen=True)
class Format:
    """`config` takes the group size and the layers that stay float. Without `pack`, --quantization rounds."""

    bits: int | str
    pack: Callable[[Rounded, "Format"], Tensors] | None = None
    config: Callable[[int, list[str]], dict[str, Any]] = field(default=lambda *_: {})
    scales: str = "group"  # Or tensor, channel, block.
    symmetric: bool = True
    act_order: bool = False
    scale_dtype: torch.dtype = torch.float32


def round_matrix(weights: torch.Tensor, form: Format, group: int, name: str) -> Rounded:
    rows, cols = weights.shape
    height = {"tensor": rows, "block": BLOCK_ROWS}.get(form.scales, 1)
    width = group if form.scales in ("group", "block") else cols
    order = torch.randperm(cols, generator=seeded(name)) if form.act_order else torch.arange(cols)
    groups = order.argsort() // width
    padded = pad(weights[:, order], (0, -cols % width, 0, -rows % height))
    blocks = padded.view(len(padded) // height, height, -1, width)
    above, below = blocks.amax((1, 3)).clamp(min=0), -blocks.amin((1, 3)).clamp(max=0)

    def spread(grid: torch.Tensor) -> torch.Tensor:
        return grid[torch.arange(rows) // height][:, groups].float()

    if form.bits == "fp8":
        scales = (above.maximum(below) / 448).to(form.scale_dtype)
        codes = (weights / spread(scales)).clamp(-448, 448).to(torch.float8_e4m3fn)
        return Rounded(codes, scales, torch.zeros_like(scales), groups, codes.float() * spread(scales))
    last = 2 ** int(form.bits) - 1
    steps = above.maximum(below) / (last // 2) if form.symmetric else (above + below) / last
    scales = steps.to(form.scale_dtype)
    zeros = (
        torch.full_like(below, last // 2 + 1) if form.symmetric else (below / scales).round().clamp(0, last)
    )
    codes = ((weights / spread(scales)).round() + spread(zeros)).clamp(0, last)
    return Rounded(codes.long(), scales, zeros.long(), groups, (codes - spread(zeros)) * spread(scales))


def words(codes: torch.Tensor, bits: int | str, order: list[int] | None = None) -> torch.Tensor:
    """Packs along the last dimension. A code of -1 borrows from the next one."""
    shifts = torch.arange(0, 32, int(bits))
    lanes = pad(codes, (0, -codes.shape[1] % len(shifts))).reshape(len(codes), -1, len(shifts))
    return (lanes[..., order or slice(None)] << shifts).sum(-1).to(torch.int32)


def gptq_v2_tensors(matrix: Rounded, form: Format) -> Tensors:
    return {
        "qweight": words(matrix.codes, form.bits).T,
        "qzeros": words(matrix.zeros.T, form.bits),
        "scales": matrix.scales.T,
        "g_idx": matrix.groups.int(),
    }


def gptq_tensors(matrix: Rounded, form: Format) -> Tensors:
    return gptq_v2_tensors(matrix, form) | {"qzeros": words(matrix.zeros.T - 1, form.bits)}


def auto_round_tensors(matrix: Rounded, form: Format) -> Tensors:
    return {name: tensor for name, tensor in gptq_tensors(matrix, form).items() if name != "g_idx"}


def awq_tensors(matrix: Rounded, form: Format) -> Tensors:
    return {
        "qweight": words(matrix.codes.T, form.bits, AWQ_ORDER),
        "qzeros": words(matrix.zeros.T, form.bits, AWQ_ORDER),
        "scales": matrix.scales.T,
    }


def packed_tensors(matrix: Rounded, form: Format) -> Tensors:
    tensors = {
        "weight_packed": words(matrix.codes, form.bits),
        "weight_scale": matrix.scales,
        "weight_shape": torch.tensor(matrix.codes.shape),
    }
    if not form.symmetric:
        tensors["weight_zero_point"] = words(matrix.zeros.T, form.bits).T
    if form.act_order:
        tensors["weight_g_idx"] = matrix.groups.int()
    return tensors


def fp8_tensors(matrix: Rounded, form: Format) -> Tensors:
    if form.scales == "tensor":
        return {
            "weight": matrix.codes,
            "weight_scale": matrix.scales[0, 0],
            "input_scale": torch.tensor(0.02),
        }
    return {
        "weight": matrix.codes,
        "weight_scale_inv" if form.scales == "block" else "weight_scale": matrix.scales,
    }


def fp8(scales: str, method: str = "fp8") -> Format:
    def config(group: int, floats: list[str]) -> dict[str, Any]:
        block = {"weight_block_size": [BLOCK_ROWS, group]} if scales == "block" else {}
        return {"quant_method": method, "modules_to_not_convert": floats, **block}

    return Format("fp8", fp8_tensors, config, scales)


def gptq(bits: int, version: str = "gptq", **options: Any) -> Format:
    def config(group: int, floats: list[str]) -> dict[str, Any]:
        return {
            "quant_method": "gptq",
            "checkpoint_format": version,
            "bits": bits,
            "group_size": -1 if form.scales == "channel" else group,
            "sym": form.symmetric,
            "desc_act": form.act_order,
            "lm_head": "lm_head" not in floats,
            "dynamic": {f"-:^{re.escape(path)}$": {} for path in floats},
        }

    pack = gptq_tensors if version == "gptq" else gptq_v2_tensors
    form = Format(bits, pack, config, scale_dtype=torch.float16, **options)
    return form


def compressed(bits: int | str, **options: Any) -> Format:
    def config(group: int, floats: list[str]) -> dict[str, Any]:
        weights = {
            "type": "float" if bits == "fp8" else "int",
            "num_bits": 8 if bits == "fp8" else bits,
            "strategy": form.scales,
            "group_size": group if form.scales == "group" else None,
            "symmetric": form.symmetric,
            "actorder": "group" if form.act_order else None,
        }
        return {
            "quant_method": "compressed-tensors",
            "format": "float-quantized" if bits == "fp8" else "pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": floats,
        }

    form = Format(
        bits, fp8_tensors if bits == "fp8" else packed_tensors, config, scale_dtype=torch.bfloat16, **options
    )
    return form


def awq_config(group: int, floats: list[str]) -> dict[str, Any]:
    settings = {"quant_method": "awq", "version": "gemm", "bits": 4, "zero_point": True}
    return settings | {"group_size": group, "modules_to_not_convert": floats}


def modelopt_config(_: int, floats: list[str]) -> dict[str, Any]:
    return {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": floats}


def auto_round_config(group: int, floats: list[str]) -> dict[str, Any]:
    settings = {
        "quant_method": "auto-round",
        "packing_format": "auto_round:auto_gptq",
        "bits": 4,
        "sym": True,
    }
    extra = {"lm_head": {"bits": 4}} | {path: {"bits": 16, "data_type": "fp"} for path in floats}
    return settings | {"group_size": group, "extra_config": extra}


FORMATS = {
    "fp8-tensor": fp8("tensor"),
    "fp8-channel": fp8("channel", "fbgemm_fp8"),
    "fp8-block": fp8("block"),
    "modelopt": Format("fp8", fp8_tensors, modelopt_config, "tensor"),
    "gptq": gptq(4),
    "gptq-8": gptq(8, scales="channel"),
    "gptq-act-order": gptq(4, symmetric=False, act_order=True),
    "gptq-v2": gptq(8, "gptq_v2", symmetric=False),
    "awq": Format(4, awq_tensors, awq_config, symmetric=False, scale_dtype=torch.float16),
    "w4a16": compressed(4),
    "w4a16-act-order": compressed(4, symmetric=False, act_order=True),
    "w8a16": compressed(8, scales="channel"),
    "compressed-fp8": compressed("fp8", scales="channel"),
    "auto-round": Format(4, auto_round_tensors, auto_round_config, scale_dtype=torch.float16),
    "load-fp8": Format("fp8", scales="channel"),
    "load-int8": Format(8, scales="channel"),
    "load-int4": Format(4, symmetric=False),
}
LOAD_GROUP = 64
BY_TRANSFORMERS = "transformers-fp8"


@dataclass(frozen=True)
class Quantized:
    folder: Path  # To serve, with `flags`.
    dequantized: Path  # In float32: for the oracle, and to make adapters on.
    flags: tuple[str, ...] = ()


def tensors_of(checkpoint: Path) -> Tensors:
    files = sorted(checkpoint.glob("model*.safetensors"))
    return {key: value for file in files for key, value in load_file(file).items()}


def save_copy(checkpoint: Path, folder: Path, tensors: Tensors, settings: dict[str, Any]) -> Path:
    shutil.copytree(checkpoint, folder, ignore=shutil.ignore_patterns("model*.safetensors*"))
    owned = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    save_file(owned, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(
        json.dumps(json.loads((checkpoint / "config.json").read_text()) | settings)
    )
    return folder


def quantize(
    checkpoint: Path, name: str, folder: Path, group: int | None = None, floats: str = r"lm_head"
) -> Quantized:
    """Writes `checkpoint` in FORMATS[name], and its twin, into `folder`.

    The group size is by default the largest, up to 128, that two ranks do not cut. The linear layers in whose
    paths the pattern `floats` is found stay float, as routers do. Neither applies to the load-* formats.
    """
    form = FORMATS[name]
    tensors = tensors_of(checkpoint)
    paths = sorted(key.removesuffix(".weight") for key in tensors if key.endswith(".weight"))
    linears = [path for path in paths if LINEAR.fullmatch(path) and not TOWER.search(path)]
    transposed = linears[0].startswith("transformer.")

    def turned(path: str, matrix: torch.Tensor) -> torch.Tensor:
        return matrix.T if transposed and path != "lm_head" else matrix

    kept = []
    if form.pack is None:
        group = LOAD_GROUP
        linears = [path for path in linears if not path.endswith("kv_b_proj")]
    else:
        assert not (transposed and form.bits == "fp8"), "nothing writes GPT-2's layers in FP8"
        kept = [path for path in [*linears, "lm_head"] if re.search(floats, path) or path not in paths]
        linears = [path for path in [*linears, "lm_head"] if path not in kept]
    if group is None:
        inputs = [
            turned(path, tensors[f"{path}.weight"]).shape[1]
            for path in linears
            if path.endswith(ROW_PARALLEL)
        ]
        inputs += [
            size for key in tensors if key.endswith("experts.down_proj") for size in tensors[key].shape[1:]
        ]
        group = next(
            (size for size in range(128, 0, -8) if all(count % (2 * size) == 0 for count in inputs)), 8
        )

    twin = {key: value.float() for key, value in tensors.items()}
    for path in linears:
        matrix = round_matrix(turned(path, tensors.pop(f"{path}.weight").float()), form, group, path)
        twin[f"{path}.weight"] = turned(path, matrix.weights)
        if form.pack is not None:
            tensors |= {f"{path}.{key}": value for key, value in form.pack(matrix, form).items()}
    for key in [key for key in tensors if form.pack is None and tensors[key].ndim == 3 and FUSED.search(key)]:
        # gpt-oss alone has the inputs first.
        turn = (lambda matrix: matrix.T) if f"{key}_bias" in tensors else (lambda matrix: matrix)
        twin[key] = torch.stack(
            [turn(round_matrix(turn(matrix), form, group, key).weights) for matrix in twin[key]]
        )
    dequantized = save_copy(checkpoint, folder / "dequantized", twin, {"dtype": "float32"})
    if form.pack is None:
        return Quantized(checkpoint, dequantized, ("--quantization", name.removeprefix("load-")))
    routers = [path for path in paths if path.endswith(".gate")]
    settings = {"quantization_config": form.config(group, kept + routers)}
    return Quantized(save_copy(checkpoint, folder / name, tensors, settings), dequantized)


def round_stack(key: str, stack: torch.Tensor, name: str, group: int) -> tuple[Tensors, torch.Tensor]:
    """A fused tensor as it is stored, and its dequantized weights."""
    if name == BY_TRANSFORMERS:
        quantizer = SimpleNamespace(
            quantization_config=FineGrainedFP8Config(weight_block_size=(group, group))
        )
        stored = Fp8Quantize(quantizer).convert({key: stack})
        return stored, Fp8Dequantize(quantizer)._dequantize_one(stored[key], stored[f"{key}_scale_inv"])
    matrices = [round_matrix(matrix, FORMATS[name], group, key) for matrix in stack]
    stored = {
        key: torch.stack([matrix.codes for matrix in matrices]),
        f"{key}_scale_inv": torch.stack([matrix.scales for matrix in matrices]),
    }
    return stored, torch.stack([matrix.weights for matrix in matrices])


def quantize_fused_experts(checkpoint: Path, name: str, folder: Path, group: int = 32) -> Quantized:
    """Rounds only the experts, to an FP8 format or BY_TRANSFORMERS, and keeps each layer's in two tensors."""
    tensors = {key: value.clone() for key, value in tensors_of(checkpoint).items() if ".experts." not in key}
    experts = {
        key: value
        for key, value in load_model(checkpoint, torch.float32).state_dict().items()
        if FUSED.search(key)
    }
    twin = {key: value.float() for key, value in tensors.items()}
    for key, stack in experts.items():
        stored, twin[key] = round_stack(key, stack, name, group)
        tensors |= stored
    floats = [key.removesuffix(".weight") for key, value in twin.items() if value.ndim == 2]
    config = (
        FineGrainedFP8Config(weight_block_size=(group, group), modules_to_not_convert=floats).to_dict()
        if name == BY_TRANSFORMERS
        else FORMATS[name].config(group, floats)
    )
    return Quantized(
        save_copy(checkpoint, folder / name, tensors, {"quantization_config": config}),
        save_copy(checkpoint, folder / "dequantized", twin, {"dtype": "float32"}),
    )


FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def quantize_mxfp4(checkpoint: Path, folder: Path) -> Quantized:
    """Rounds gpt-oss's experts. transformers' own reader makes the twin."""
    tensors = load_file(checkpoint / "model.safetensors")
    twin = {key: value.float() for key, value in tensors.items()}
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        blocks = tensors.pop(name).float().transpose(1, 2).unflatten(2, (-1, 32))
        exponents = (blocks.abs().amax(-1) / 6).log2().ceil()
        codes = (blocks / exponents.exp2()[..., None])[..., None].sub(FP4_VALUES).abs().argmin(-1)
        packed, scales = (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), (exponents + 127).byte()
        tensors |= {f"{name}_blocks": packed, f"{name}_scales": scales}
        twin[name] = convert_moe_packed_tensors(packed.contiguous(), scales.contiguous(), dtype=torch.float32)
    settings = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]}
    return Quantized(
        save_copy(checkpoint, folder / "mxfp4", tensors, {"quantization_config": settings}),
        save_copy(checkpoint, folder / "dequantized", twin, {"dtype": "float32"}),
    )
