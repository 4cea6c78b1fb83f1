"""What a base's weights take of a worker's resident memory, measured as the cost of more layers."""

import psutil
import pytest
from safetensors.torch import load_file, save_file

from tests.fuzz import gguf_seeds
from tests.harness.adapters import edit_json
from tests.harness.bitsandbytes_files import NF4, save_bitsandbytes
from tests.harness.checkpoints import save_checkpoint
from tests.harness.paddle import save_paddle
from tests.harness.quantized import BY_TRANSFORMERS, quantize, quantize_fused_experts

pytestmark = pytest.mark.measures

HIDDEN = 1024
WIDE = {
    "hidden_size": HIDDEN,
    "intermediate_size": HIDDEN,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "num_hidden_layers": 1,
}
MORE_LAYERS = 20  # So that one huge page more or less cannot decide.
# Each type's number, the weights of a block, and its bytes.
GGUF_TYPES = {"F16": (1, 1, 2), "Q8_0": gguf_seeds.Q8_0, "Q4_K": gguf_seeds.Q4_K, "Q6_K": gguf_seeds.Q6_K}
MORE_GGUF_TYPES = {
    "F32": gguf_seeds.F32,
    "BF16": (30, 1, 2),
    "Q4_0": (2, 32, 18),
    "Q4_1": (3, 32, 20),
    "Q5_0": (6, 32, 22),
    "Q5_1": gguf_seeds.Q5_1,
    "Q5_K": (13, 256, 176),
    "IQ4_NL": (20, 32, 18),
    "IQ4_XS": (23, 256, 136),
    "MXFP4": (39, 32, 17),
}
BITSANDBYTES = {
    "nf4-nested": NF4 | {"bnb_4bit_use_double_quant": True},
    "fp4": {"load_in_4bit": True},
    "int8": {"load_in_8bit": True},
}


def slow(names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


def resident_bytes_of_worker(server):
    [worker] = [
        child for child in psutil.Process(server.process.pid).children() if "worker" in child.cmdline()
    ]
    return worker.memory_full_info().rss


def share_of_file(launcher, checkpoint, *flags):
    """The memory that copies of the checkpoint's one layer take, over their bytes in its files."""
    shards = {file: load_file(file) for file in checkpoint.glob("*.safetensors")}

    def measure(layers):
        edit_json(checkpoint / "config.json", lambda config: config.update(num_hidden_layers=layers))
        for file, tensors in shards.items():
            copies = {
                name.replace(".0.", f".{layer}."): tensor.clone()
                for name, tensor in tensors.items()
                for layer in range(layers)
            }
            file.unlink()
            save_file(copies, file)
        in_files = sum(file.stat().st_size for file in shards)
        return resident_bytes_of_worker(launcher.serve(checkpoint, *flags)), in_files

    (many_resident, many_in_files), (one_resident, one_in_files) = measure(1 + MORE_LAYERS), measure(1)
    share = (many_resident - one_resident) / (many_in_files - one_in_files)
    print(f"the layers take {share:.4f} of their files")
    return share


def test_linear_layers_in_4_bits_take_under_30_percent_of_bfloat16(launcher, tmp_path):
    in_bfloat16 = save_checkpoint("llama3", tmp_path, **WIDE)
    assert 0.25 < share_of_file(launcher, in_bfloat16, "--quantization", "int4", "--dtype", "bfloat16") < 0.30


@pytest.mark.parametrize("name", ["nf4-nested", *slow(["fp4", "int8", "modelopt"])])
def test_a_checkpoint_takes_at_most_a_tenth_more_memory_than_its_files(name, launcher, tmp_path):
    floats = save_checkpoint("llama", tmp_path / "floats", **WIDE)
    if name in BITSANDBYTES:
        quantized = save_bitsandbytes(floats, tmp_path, BITSANDBYTES[name])
    else:
        quantized = quantize(floats, name, tmp_path)
    assert 0.95 < share_of_file(launcher, quantized.folder) < 1.1


@pytest.mark.parametrize("packing", slow(["fp8-block", "fp8-rotated", "int8"]))
def test_paddles_packings_take_at_most_a_tenth_more_memory_than_their_files(packing, launcher, tmp_path):
    floats = save_checkpoint("ernie4.5", tmp_path / "floats", **WIDE, head_dim=128)
    assert 0.95 < share_of_file(launcher, save_paddle(floats, tmp_path, packing).folder) < 1.1


@pytest.mark.slow
def test_fused_fp8_experts_take_at_most_a_tenth_more_memory_than_their_files(launcher, tmp_path):
    experts = {"moe_intermediate_size": 512, "mlp_only_layers": [], "decoder_sparse_step": 1}
    floats = save_checkpoint("qwen3-moe", tmp_path / "floats", **WIDE, **experts)
    quantized = quantize_fused_experts(floats, BY_TRANSFORMERS, tmp_path, group=128)
    assert 0.95 < share_of_file(launcher, quantized.folder) < 1.1


@pytest.mark.parametrize("name", [*GGUF_TYPES, *slow(MORE_GGUF_TYPES)])
def test_a_gguf_takes_at_most_a_tenth_more_memory_than_its_file(name, launcher, tmp_path):
    kind, width = (GGUF_TYPES | MORE_GGUF_TYPES)[name], 2048
    matrices = [f"attn_{part}" for part in ("q", "k", "v", "output")] + ["ffn_gate", "ffn_up", "ffn_down"]
    layer = dict.fromkeys(matrices, (kind, width, width)) | dict.fromkeys(
        ("attn_norm", "ffn_norm"), (gguf_seeds.F32, width)
    )

    def resident_bytes(layers):
        sizes = {
            "block_count": layers,
            "feed_forward_length": width,
            "attention.key_length": 128,
            "attention.head_count": 16,
            "attention.head_count_kv": 16,
        }
        tensors = {
            f"blk.{index}.{part}.weight": tensor for index in range(layers) for part, tensor in layer.items()
        }
        file = tmp_path / f"{layers}.gguf"
        file.write_bytes(
            gguf_seeds.model(
                "llama", kind, width, 0, {f"llama.{key}": size for key, size in sizes.items()}, tensors
            )
        )
        return resident_bytes_of_worker(launcher.serve(file))

    in_file = MORE_LAYERS * 7 * width * width // kind[1] * kind[2]
    share = (resident_bytes(1 + MORE_LAYERS) - resident_bytes(1)) / in_file
    print(f"{name} takes {share:.4f} of its file")
    assert 0.98 < share < 1.1
