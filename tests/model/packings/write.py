"""Has each format's own library quantize one tiny model, and records what the library reads back.

    python -m tests.model.packings.write [NAME]...

The tests need only the folders beside this file. Writing them anew needs these, which the tests' environment
lacks: compressed-tensors 0.20.0, GPTQModel 7.7.0, AutoAWQ 0.2.7.post3, auto-round 0.16.1 and nvidia-modelopt
0.49.0. The folders named old-* need compressed-tensors 0.12.2, as later versions have no act-order.
Those named paddle-* use the environment that `make test-all` installs.
"""

import functools
import json
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from transformers import (
    AutoModelForCausalLM,
    AutoRoundConfig,
    FineGrainedFP8Config,
    LlamaConfig,
    LlamaForCausalLM,
)

from tests.harness.checkpoints import randomize, save_checkpoint, seeded
from tests.harness.paddle import save_with_paddles_libraries
from tests.harness.quantized import tensors_of
from tests.model.packings.products import PRODUCTS_FILE, product_of

HERE = Path(__file__).parent
GROUP = 16
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
KEPT_KEYS = {"model_type", "vocab_size", "tie_word_embeddings", "quantization_config", *SIZES}
KEPT_KEYS |= {"head_dim", "num_key_value_heads", "use_bias"}


def tiny_llama():
    model = LlamaForCausalLM(LlamaConfig(**SIZES, vocab_size=32))
    randomize(model, seeded("packings"))
    # Whole groups on one side of 0 give the first and the last zero point.
    model.model.layers[0].mlp.up_proj.weight.data[2:5].abs_()
    model.model.layers[0].mlp.up_proj.weight.data[9].abs_().neg_()
    return model.half().float().eval()


def linears_of(model, head=True):
    found = {path: module for path, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    return {path: module for path, module in found.items() if head or path != "lm_head"}


def layer_by_layer(settings, pack):
    """`pack` gives a layer's tensors and its dequantized weights. The head stays float."""
    model = tiny_llama()
    tensors = {name: tensor.half() for name, tensor in model.state_dict().items()}
    weights = {"lm_head": model.lm_head.weight.data}
    for path, linear in linears_of(model, head=False).items():
        del tensors[f"{path}.weight"]
        packed, weights[path] = pack(linear)
        tensors |= {f"{path}.{key}": tensor for key, tensor in packed.items()}
    return model.config.to_dict() | {"quantization_config": settings}, tensors, weights


def grid_of(weights, bits, groups):
    """Scales and zero points [out, groups], for packers that are given them."""
    members = torch.stack([weights[:, groups == group] for group in range(int(groups.max()) + 1)], 1)
    low, high = members.amin(2).clamp(max=0), members.amax(2).clamp(min=0)
    scales = ((high - low) / (2**bits - 2)).half().float()
    zeros = (-low / scales).ceil().clamp(max=2**bits - 1)
    return scales, zeros


def transformers_fp8(**options):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    quantizer = SimpleNamespace(quantization_config=FineGrainedFP8Config(**options))

    def pack(linear):
        codes, scales = Fp8Quantize(quantizer).convert({"x.weight": linear.weight.data}).values()
        weights = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)
        return {"weight": codes, "weight_scale_inv": scales}, weights

    return layer_by_layer(quantizer.quantization_config.to_dict(), pack)


def gptqmodel(bits, version, desc_act=False, group_size=GROUP):
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    config = QuantizeConfig(bits=bits, group_size=group_size, sym=False, desc_act=desc_act, format=version)

    def pack(linear):
        inputs = linear.in_features
        order = torch.randperm(inputs, generator=seeded("order")) if desc_act else torch.arange(inputs)
        groups = (order // (group_size if group_size > 0 else inputs)).int()
        layer = TorchLinear(bits, group_size, False, desc_act, inputs, linear.out_features)
        layer.pack_original(linear, *grid_of(linear.weight.data, bits, groups), groups)
        tensors = layer.state_dict()
        layer.scales = layer.scales.float()
        layer.post_init()
        weights = layer.dequantize_weight().T
        if version == "gptq":
            convert_gptq_v2_to_v1_format_module(layer, config)
        return tensors | {"qzeros": layer.qzeros}, weights

    return layer_by_layer({key: value for key, value in config.to_dict().items() if key != "meta"}, pack)


def autoawq():
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    def pack(linear):
        scales, zeros = grid_of(linear.weight.data, 4, torch.arange(linear.in_features) // GROUP)
        layer = WQLinear_GEMM.from_linear(linear, 4, GROUP, scales=scales.T, zeros=zeros.T)
        return layer.state_dict(), dequantize_gemm(
            layer.qweight, layer.qzeros, layer.scales.float(), 4, GROUP
        ).T

    return layer_by_layer(AwqConfig(q_group_size=GROUP).to_transformers_dict(), pack)


def compressed_tensors(*groups, ignore=("lm_head",)):
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    model = tiny_llama()
    schemes = {f"group_{index}": {"targets": ["Linear"]} | group for index, group in enumerate(groups)}
    apply_quantization_config(model, QuantizationConfig(config_groups=schemes, ignore=list(ignore)))
    for linear in linears_of(model).values():
        if not hasattr(linear, "weight_scale"):
            continue
        weights = linear.weight.data
        if hasattr(linear, "weight_g_idx"):
            order = torch.randperm(linear.in_features, generator=seeded("order"))
            linear.weight_g_idx.data = (order.argsort() // GROUP).int()
            weights = weights[:, order]
        rows, cols = torch.atleast_2d(linear.weight_scale).shape
        blocks = weights.reshape(rows, len(weights) // rows, cols, -1)
        grid = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), linear.quantization_scheme.weights)
        for parameter, values in zip((linear.weight_scale, linear.weight_zero_point), grid, strict=True):
            parameter.data = values.reshape(parameter.shape).to(parameter.dtype)
        if hasattr(linear, "input_scale"):
            linear.input_scale.data.fill_(0.02)
    packed = all(
        group["weights"].get("type") != "float" and "input_activations" not in group for group in groups
    )
    compressor = ModelCompressor.from_pretrained_model(
        model, quantization_format="pack-quantized" if packed else None
    )
    compressor.compress_model(model)
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with tempfile.TemporaryDirectory() as folder:
        model.config.save_pretrained(folder)
        compressor.update_config(folder)
        config = json.loads((Path(folder) / "config.json").read_text())
    compressor.decompress_model(model)
    return config, tensors, {path: linear.weight.data for path, linear in linears_of(model).items()}


def auto_round(export, **options):
    from auto_round import AutoRound

    from tests.harness.tokenizer import save_tokenizer

    with tempfile.TemporaryDirectory() as work:
        source = Path(work) / "source"
        tiny_llama().half().save_pretrained(source)
        save_tokenizer(source)
        rounder = AutoRound(
            str(source), iters=0, disable_opt_rtn=True, group_size=32, device_map="cpu", **options
        )
        rounder.quantize_and_save(f"{work}/out", format=export)
        [file] = Path(work).glob("out/**/config.json")
        config = json.loads(file.read_text())
        tensors = {
            k: v.clone() for part in file.parent.glob("*.safetensors") for k, v in load_file(part).items()
        }
        # transformers would hand GPTQ and AWQ to other libraries.
        model = AutoModelForCausalLM.from_pretrained(
            file.parent, quantization_config=AutoRoundConfig(), device_map="cpu"
        )
        with torch.no_grad():
            weights = {
                path: model.get_submodule(path).float()(torch.eye(linear.in_features)).T
                for path, linear in linears_of(tiny_llama()).items()
            }
    if export == "auto_awq":  # That layer rounds its weights to float16, whatever its input is.
        from awq.utils.packing_utils import dequantize_gemm

        for path in weights.keys() - {"lm_head"}:
            codes, zeros, scales = (tensors[f"{path}.{key}"] for key in ("qweight", "qzeros", "scales"))
            weights[path] = dequantize_gemm(codes, zeros, scales.float(), 4, 32).T
    return config, tensors, weights


def modelopt(recipe):
    from modelopt.torch import quantization
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight

    model = tiny_llama()
    model.config.architectures = ["LlamaForCausalLM"]
    quantization.quantize(model, getattr(quantization, recipe), lambda model: model(torch.arange(32)[None]))
    with tempfile.TemporaryDirectory() as folder:
        export_hf_checkpoint(model, export_dir=folder)
        config = json.loads((Path(folder) / "config.json").read_text())
        tensors = {key: value.clone() for key, value in load_file(Path(folder) / "model.safetensors").items()}
    weights = {"lm_head": tensors["lm_head.weight"]}
    for path in linears_of(tiny_llama(), head=False):
        scales = tensors[f"{path}.weight_scale"].view(-1, 1)
        weights[path] = from_quantized_weight(tensors[f"{path}.weight"], scales, "fp8", torch.float32)
    return config, tensors, weights


def paddle(packing):
    sizes = SIZES | {"intermediate_size": 160, "num_key_value_heads": 1, "head_dim": 16, "vocab_size": 32}
    with tempfile.TemporaryDirectory() as folder:
        ernie = save_checkpoint("ernie4.5", Path(folder, "ernie"), **sizes, tie_word_embeddings=False)
        saved = save_with_paddles_libraries(ernie, Path(folder), packing)
        config = json.loads((saved.folder / "config.json").read_text())
        tensors, twin = (
            {name: tensor.clone() for name, tensor in tensors_of(own).items()}
            for own in (saved.folder, saved.dequantized)
        )
    names = [name for name in twin if name.endswith(("_proj.weight", "lm_head.weight"))]
    return config, tensors, {name.removesuffix(".weight"): twin[name] for name in names}


W4 = {"num_bits": 4, "group_size": GROUP}
FP8 = {"type": "float", "num_bits": 8}
DYNAMIC = {"strategy": "token", "dynamic": True}
MIXED = {"k_proj": {"bits": 8}, "down_proj": {"bits": 8, "group_size": -1}, "o_proj": {"bits": 16}}
case = functools.partial
CASES = {
    "transformers-fp8-block": case(transformers_fp8, weight_block_size=(8, GROUP)),
    "transformers-fp8-tensor": case(transformers_fp8, weight_block_size=None),
    "transformers-fp8-ue8m0": case(transformers_fp8, weight_block_size=(GROUP, 8), scale_fmt="ue8m0"),
    "gptqmodel-4-act-order": case(gptqmodel, 4, "gptq", desc_act=True),
    "gptqmodel-4-v2": case(gptqmodel, 4, "gptq_v2"),
    "gptqmodel-8": case(gptqmodel, 8, "gptq", group_size=-1),
    "autoawq": autoawq,
    "modelopt-fp8": case(modelopt, "FP8_DEFAULT_CFG"),
    "modelopt-fp8-channel": case(modelopt, "FP8_PER_CHANNEL_PER_TOKEN_CFG"),
    "compressed-w4a16": case(compressed_tensors, {"weights": W4}),
    "compressed-mixed": case(
        compressed_tensors,
        {"weights": W4 | {"symmetric": False}},
        {"weights": {"strategy": "channel", "symmetric": False}, "targets": ["re:.*(k|down)_proj"]},
        {"weights": {"group_size": 32}, "targets": ["model.layers.0.mlp.down_proj"]},
        ignore=["re:.*o_proj$"],
    ),
    "compressed-fp8": case(
        compressed_tensors,
        {"weights": FP8, "input_activations": FP8},
        {
            "weights": FP8 | {"strategy": "channel"},
            "input_activations": FP8 | DYNAMIC,
            "targets": ["re:.*up_"],
        },
        {
            "weights": FP8 | {"strategy": "block", "block_structure": [8, GROUP]},
            "input_activations": FP8 | DYNAMIC,
            "targets": ["re:.*down_"],
        },
    ),
    "compressed-w8a8": case(
        compressed_tensors, {"weights": {"strategy": "channel"}, "input_activations": DYNAMIC}
    ),
    "old-compressed-act-order": case(compressed_tensors, {"weights": W4 | {"actorder": "group"}}),
    "auto-round-mixed": case(auto_round, "auto_round", layer_config=MIXED | {"lm_head": {"bits": 4}}),
    "auto-round-asymmetric": case(auto_round, "auto_round", sym=False),
    "auto-round-gptqmodel": case(auto_round, "auto_round:gptqmodel", sym=False),
    "auto-round-as-gptq": case(auto_round, "auto_gptq", layer_config=MIXED),
    "auto-round-as-awq": case(auto_round, "auto_awq"),
    "paddle-fp8-block": case(paddle, "fp8-block"),
    "paddle-fp8-rotated": case(paddle, "fp8-rotated"),
    "paddle-int8-smoothed-rotated": case(paddle, "int8-smoothed-rotated"),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name in CASES if not name.startswith("old-")]:
        config, tensors, weights = CASES[name]()
        folder = HERE / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        kept = {key: value for key, value in config.items() if key in KEPT_KEYS}
        (folder / "config.json").write_text(json.dumps(kept, sort_keys=True) + "\n")
        save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, folder / "model.safetensors")
        save_file({path: product_of(matrix) for path, matrix in weights.items()}, folder / PRODUCTS_FILE)
