"""Rounded activations and FP8 keys and values equal transformers with the same rounding."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.quantized import quantize
from tests.harness.rounding import RoundingOracle, check_rounding


@pytest.mark.parametrize(
    ("family", "weights", "inputs"),
    [
        ("llama", "load-int8", "int8"),
        ("llama", "load-int4", "int8"),
        ("llama", "load-fp8", "fp8"),
        ("llama", "gptq-act-order", "int8"),
        ("mixtral", "load-int8", "int8"),
    ],
)
def test_rounded_activations(
    family, weights, inputs, dtype, on_device, checkpoints, adapters, launcher, tmp_path
):
    checkpoint = checkpoints(family)
    quantized = quantize(checkpoint, weights, tmp_path, floats="lm_head")
    adapter = adapters(checkpoint, "rounded", 5, ["q_proj", "v_proj", "o_proj"])
    flags = (*quantized.flags, *on_device, "--quantize-activations", *adapter_flags(adapter))
    oracle = RoundingOracle(quantized.dequantized, inputs=inputs)
    check_rounding(
        launcher.serve(quantized.folder, *flags), oracle, Oracle(quantized.dequantized), adapter, dtype, 4
    )


def test_a_checkpoints_static_scales_are_used(llama, dtype, on_device, adapters, launcher, tmp_path):
    quantized = quantize(llama, "fp8-tensor", tmp_path)
    adapter = adapters(llama, "strong", 5, gain=1)
    server = launcher.serve(quantized.folder, *on_device, "--quantize-activations", *adapter_flags(adapter))
    oracle = RoundingOracle(quantized.dequantized, inputs="fp8", input_scale=0.02)
    check_rounding(server, oracle, RoundingOracle(quantized.dequantized, inputs="fp8"), adapter, dtype, 4)


@pytest.mark.parametrize(("family", "ranks"), [("llama", 1), ("llama", 2), ("gemma4", 1), ("deepseek-v3", 1)])
def test_fp8_keys_and_values(family, ranks, device, dtype, on_device, gpus, checkpoints, adapters, launcher):
    if device != "cpu" and gpus < ranks:
        pytest.skip(f"needs {ranks} GPUs")
    checkpoint = checkpoints(family)
    adapter = adapters(checkpoint, "rounded", 5, r"(?!.*(vision|audio)).*o_proj")
    server = launcher.serve(
        checkpoint, *on_device, "--tp", ranks, "--kv-cache-dtype", "fp8", *adapter_flags(adapter)
    )
    check_rounding(server, RoundingOracle(checkpoint, kv=True), Oracle(checkpoint), adapter, dtype, 20)


def test_fp8_holds_twice_the_tokens_of_bfloat16(llama, launcher):
    def tokens(*flags):
        replica = launcher.serve(llama, "--dtype", "bfloat16", *flags).replica()
        return replica["total_pages"] * replica["page_tokens"]

    assert tokens("--kv-cache-dtype", "fp8_e4m3") == 2 * tokens()


def test_with_both_a_row_has_the_same_bits_in_a_prompt_and_in_a_reply(llama, launcher):
    server = launcher.serve(
        llama, "--quantization", "int8", "--quantize-activations", "--kv-cache-dtype", "fp8"
    )
    replies = server.complete_together([request(random_prompt(5 + 20 * i, i), BASE, 150) for i in range(3)])
    for reply in replies:
        assert server.complete(request(reply.prompt + reply.tokens, BASE, 0)).logprobs == reply.logprobs


def test_float_weights_have_no_activations_to_round(llama, launcher):
    assert (
        "add --quantization int8"
        in launcher.start("serve", llama, "--quantize-activations").wait_for_refusal()
    )
