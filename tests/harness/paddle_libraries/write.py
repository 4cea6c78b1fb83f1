"""Has Paddle's own libraries quantize an ERNIE 4.5 checkpoint, and records what they read back.

    python write.py FLOATS TARGET LAYERS QUANTIZATION_CONFIG INPUT_SCALE

It runs in the environment of requirements.txt. The file LAYERS gets each linear layer as plain floats.
"""

import json
import sys
import tempfile
from pathlib import Path

import aistudio_sdk.hub
import paddle
from paddleformers.quantization import qat_utils, quantization_config
from paddleformers.transformers.ernie4_5.configuration import Ernie4_5Config
from paddleformers.transformers.ernie4_5.modeling import Ernie4_5ForCausalLM
from paddleslim.quant.advanced.utils_layers import ShiftSmoothHelpLayer
from safetensors.numpy import load_file, save_file

BLOCK = 128
PROBE = 2.0**20  # An input so large that the rounding of a bias does not show in the weights.
SIZES = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
SIZES += ["num_key_value_heads", "head_dim", "max_position_embeddings"]

# The quantizers ask for a Hopper GPU, though all their operations run on a CPU.
quantization_config._get_arch_info = lambda: 90
paddle.Tensor.cuda = lambda tensor: tensor
# PaddleFormers scales weights up to 488, beyond FP8's 448. A GPU clamps those, and a CPU makes some NaN.
qat_utils.QMIN_QMAX_MAPPING["float8_e4m3fn"] = (-448, 448)


def load_floats(folder):
    config = json.loads((folder / "config.json").read_text())
    settings = {key: config[key] for key in [*SIZES, "rms_norm_eps", "tie_word_embeddings", "use_bias"]}
    settings |= {"rope_theta": config["rope_parameters"]["rope_theta"], "mlp_bias": config["use_bias"]}
    model = Ernie4_5ForCausalLM(Ernie4_5Config(**settings, use_rmsnorm=True, dtype="float32"))
    tensors = load_file(folder / "model.safetensors")
    for name, parameter in model.state_dict().items():
        parameter.set_value(tensors[name])
    return model


def shift_and_smooth(linear):
    """PaddleSlim's layer around `linear`, whose weights and bias it changes."""
    wrapper = ShiftSmoothHelpLayer(linear)
    wrapper.bias = linear.bias
    inputs = linear.weight.shape[0]
    wrapper.convert_weight(paddle.rand([inputs]) - 0.5, paddle.rand([1, inputs]) + 0.5)
    return wrapper


def quantize_with_paddleformers(model, linears, settings, input_scale):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, safe_serialization=True)
        quantized = Ernie4_5ForCausalLM.from_pretrained(folder, quantization_config=settings, dtype="float32")
    config = quantized.config.quantization_config
    for path, layer in quantized.named_sublayers():
        if path not in linears:
            continue
        layer.activation_scale.set_value(paddle.to_tensor([input_scale]))  # Training would find it.
        codes, scales, name = layer.quant_weight, layer.weight_scale, config.weight_quantize_algo
        weights = qat_utils.dequantize(codes, scales, "weight", name, config, config.apply_hadamard)
        linears[path].weight.set_value(weights)
    return quantized, quantized.state_dict()


def quantize_with_paddlenlp(model, linears, settings):
    """It gives codes and scales. No library saves them, so they get the names that FastDeploy reads."""
    aistudio_sdk.hub.download = (
        None  # PaddleNLP imports it, and the version that PaddleFormers needs has none.
    )
    from paddlenlp.experimental.model_utils import block_quant_to_fp8

    tensors = model.state_dict()
    for path, linear in linears.items():
        codes, scales = block_quant_to_fp8(tensors.pop(f"{path}.weight"))
        tensors |= {f"{path}.quant_weight": codes.view("int8"), f"{path}.weight_scale": scales}
        spread = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        linear.weight.set_value(codes.astype("float32") * spread[: codes.shape[0], : codes.shape[1]])
    model.config.quantization_config = quantization_config.QuantizationConfig(**settings)
    return model, tensors


@paddle.no_grad()
def main(floats, target, layers_file, settings, input_scale):
    paddle.seed(0)
    model = load_floats(floats)
    linears = {path: layer for path, layer in model.named_sublayers() if path.endswith("_proj")}
    smoothed = [path for path in linears if settings.get("smooth") and path.endswith(("o_proj", "down_proj"))]
    wrappers = {path: shift_and_smooth(linears[path]) for path in smoothed}
    if "weight_quantize_algo" in settings:
        model, tensors = quantize_with_paddleformers(model, linears, settings, input_scale)
    elif settings:
        model, tensors = quantize_with_paddlenlp(model, linears, settings)
    else:
        tensors = model.state_dict()
    for path, wrapper in wrappers.items():
        tensors |= {f"{path}.shift_bias": wrapper.shift_bias, f"{path}.smooth_weight": wrapper.smooth_weight}
    model.save_pretrained(str(target), state_dict=tensors, safe_serialization=True)

    layers = {}
    for path, linear in linears.items():
        layer, unit = wrappers.get(path, linear), paddle.eye(linear.weight.shape[0])
        bias = layer(0 * unit)
        weights = (layer(PROBE * unit) - bias) / PROBE
        layers |= {f"{path}.weight": weights.numpy(), f"{path}.bias": bias[0].numpy()}
    save_file(layers, layers_file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), json.loads(sys.argv[4]), float(sys.argv[5]))
