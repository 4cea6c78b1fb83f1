"""Every weight format equals PEFT on the dequantized weights, in a mixed batch on one rank and on two."""

import functools

import pytest

from tests.conftest import DTYPES
from tests.harness.checkpoints import random_prompt, save_checkpoint
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.quantized import FORMATS, quantize, quantize_mxfp4

GENERATED = 12
BATCH = [("lora", 33), (BASE, 40), ("dora", 27)]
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
            server.make_resident(folders)
            before = server.replica()
            bodies = [
                request(random_prompt(size, size), adapter, GENERATED, seed=size) for adapter, size in BATCH
            ]
            completions = server.complete_together(bodies)
            after = server.replica()
            server.process.stop()
            assert after["segments"] - before["segments"] > after["steps"] - before["steps"], (
                "no step was shared"
            )
            for (adapter, _), completion in zip(BATCH, completions, strict=True):
                assert len(completion.tokens) == GENERATED
                oracle.check(completion, {} if adapter == BASE else {folders[adapter]: 1}, dtype)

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
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_mxfp4_experts_stay_packed_and_take_adapters(
    ranks, dtype, on_device, device, gpus, checkpoints, adapters, launcher, tmp_path
):
    if device != "cpu" and gpus < ranks:
        pytest.skip(f"needs {ranks} GPUs")
    checkpoint = checkpoints("gpt-oss")
    quantized = quantize_mxfp4(checkpoint, tmp_path)
    adapter = adapters(
        checkpoint, "experts", 5, [], target_parameters=["experts.gate_up_proj", "experts.down_proj"]
    )
    server = launcher.serve(quantized.folder, *on_device, "--tp", ranks, *adapter_flags(adapter))
    base, adapted = server.complete_together(
        [request(random_prompt(60), name, GENERATED) for name in (BASE, adapter.name)]
    )
    oracle = Oracle(quantized.dequantized)
    oracle.check(base, {}, dtype)
    oracle.check(adapted, {adapter: 1}, dtype)
    assert "MXFP4" in server.process.log()
