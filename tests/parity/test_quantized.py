"""Every weight format equals PEFT on the dequantized weights, in a mixed batch on one rank and on two."""

import functools

import pytest

from tests.conftest import DTYPES
from tests.harness.checkpoints import random_prompt, save_checkpoint
from tests.harness.client import BASE, request
from tests.harness.mixed_batch import GENERATED, check_mixed_batch
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.quantized import BY_TRANSFORMERS, FORMATS, quantize, quantize_fused_experts, quantize_mxfp4

# Two ranks cut no group of 64.
SHAPES = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4, "num_key_value_heads": 2}
CHANGES = {
    "llama": SHAPES | {"num_hidden_layers": 1},
    "qwen2": SHAPES,
    "phi3": {"intermediate_size": 384},
    "gpt2": {"n_embd": 128, "n_head": 2},
}


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    return functools.cache(lambda name: save_checkpoint(name, tmp_path_factory.mktemp(name), **CHANGES[name]))


@pytest.fixture
def check(device, floats, adapters, launcher, tmp_path):
    def check_format(family, name, splits, other_type=False, **options):
        dtype = DTYPES[device][other_type]
        checkpoint = floats(family)
        quantized = quantize(checkpoint, name, tmp_path, **options)
        folders = {
            "lora": adapters(checkpoint, "lora", 5),
            "dora": adapters(checkpoint, "dora", use_dora=True),
        }
        oracle = Oracle(quantized.dequantized)
        flags = (*quantized.flags, "--device", device, "--dtype", dtype, *adapter_flags(*folders.values()))
        for ranks in splits:
            server = launcher.serve(quantized.folder, *flags, "--tp", ranks)
            check_mixed_batch(server, oracle, folders, dtype)

    return check_format


@pytest.mark.parametrize("name", FORMATS)
def test_a_mixed_batch_equals_the_oracle(name, check):
    check("llama", name, (1, 2))


# A format's reader is the same in every type, so these are one for each kind of code.
@pytest.mark.parametrize("name", ["fp8-block", "w8a16", "gptq-act-order"])
def test_it_does_so_in_the_devices_other_type(name, check):
    check("llama", name, (2,), other_type=True)


def test_act_order_lets_ranks_share_a_group_and_a_row_end_in_a_short_one(check):
    check("llama", "gptq-act-order", (2,), group=112)


def test_float_layers_lie_beside_quantized_ones_and_the_head_may_be_quantized(check):
    check("qwen2", "w4a16", (2,), group=32, floats=r"k_proj|0\.mlp\.gate_proj|1\.mlp\.down_proj")


@pytest.mark.parametrize(("family", "name"), [("phi3", "fp8-block"), ("phi3", "awq"), ("gpt2", "gptq")])
def test_a_fused_tensor_is_cut_into_its_modules(family, name, check):
    check(family, name, (2,))


# Four ranks cut the blocks.
@pytest.mark.filterwarnings("ignore:::peft")
@pytest.mark.parametrize("split", ["1", "2", "4", "2 --enable-expert-parallel"])
def test_mxfp4_experts_stay_packed_and_take_adapters(
    split, dtype, on_device, device, gpus, checkpoints, adapters, launcher, tmp_path
):
    if device != "cpu" and gpus < int(split[0]):
        pytest.skip(f"needs {split[0]} GPUs")
    checkpoint = checkpoints("gpt-oss")
    quantized = quantize_mxfp4(checkpoint, tmp_path)
    adapter = adapters(
        checkpoint, "experts", 5, [], target_parameters=["experts.gate_up_proj", "experts.down_proj"]
    )
    server = launcher.serve(quantized.folder, *on_device, "--tp", *split.split(), *adapter_flags(adapter))
    base, adapted = server.complete_together(
        [request(random_prompt(60), name, GENERATED) for name in (BASE, adapter.name)]
    )
    oracle = Oracle(quantized.dequantized)
    oracle.check(base, {}, dtype)
    oracle.check(adapted, {adapter: 1}, dtype)
    assert "MXFP4" in server.process.log()


@pytest.mark.filterwarnings("ignore:::peft")
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3-vl-moe", "fp8-block"),
        ("gemma4-moe", "fp8-channel"),
        ("qwen3.5-moe", "fp8-tensor"),
        ("qwen3.5-moe", BY_TRANSFORMERS),
    ],
)
def test_fp8_experts_may_be_fused(
    family, name, device, gpus, dtype, on_device, checkpoints, adapters, launcher, tmp_path
):
    checkpoint = checkpoints(family)
    quantized = quantize_fused_experts(checkpoint, name, tmp_path)
    adapter = adapters(
        checkpoint,
        "experts",
        5,
        [],
        target_parameters=["experts.gate_up_proj", "experts.down_proj"],
        gain=1.5,
    )
    oracle = Oracle(quantized.dequantized)
    for ranks in (1, 2) if device == "cpu" or gpus > 1 else (1,):
        server = launcher.serve(quantized.folder, *on_device, "--tp", ranks, *adapter_flags(adapter))
        assert "FP8" in server.process.log()
        check_mixed_batch(server, oracle, {"experts": adapter}, dtype)
