"""Paddle's layout equals PEFT on the same weights in transformers' layout."""

import pytest
import torch

from tests.harness.adapters import edit_json, edit_tensors
from tests.harness.checkpoints import save_checkpoint
from tests.harness.mixed_batch import check_mixed_batch
from tests.harness.oracle import Oracle
from tests.harness.paddle import (
    INPUT_SCALE,
    PACKINGS,
    pack,
    rotation_of,
    save_paddle,
    save_with_paddles_libraries,
)
from tests.harness.processes import adapter_flags
from tests.harness.quantized import save_copy, tensors_of
from tests.harness.rounding import RoundingOracle, check_rounding

WRITERS = [
    *[(save_paddle, name) for name in ("floats", "fp8-block", "fp8-rotated", "int8-smoothed-rotated")],
    *[pytest.param(save_with_paddles_libraries, name, marks=pytest.mark.slow) for name in PACKINGS],
]


@pytest.fixture(scope="module")
def ernie(tmp_path_factory):
    return save_checkpoint(
        "ernie4.5", tmp_path_factory.mktemp("ernie"), hidden_size=256, tie_word_embeddings=False
    )


@pytest.mark.parametrize(("save", "packing"), WRITERS)
def test_a_mixed_batch_equals_the_oracle(
    save, packing, ernie, device, gpus, dtype, on_device, adapters, launcher, tmp_path
):
    paddle = save(ernie, tmp_path, packing)
    folders = {"lora": adapters(ernie, "lora", 5), "wide": adapters(ernie, "wide", 27)}
    oracle = Oracle(paddle.dequantized)
    for ranks in (1, 2) if device == "cpu" or gpus > 1 else (1,):
        server = launcher.serve(paddle.folder, *on_device, "--tp", ranks, *adapter_flags(*folders.values()))
        check_mixed_batch(server, oracle, folders, dtype)


def test_a_tied_head_is_not_transposed(dtype, on_device, adapters, launcher, tmp_path):
    tied = save_checkpoint("ernie4.5", tmp_path / "tied", tie_word_embeddings=True)
    paddle, adapter = save_paddle(tied, tmp_path, "floats"), adapters(tied, "lora", 5)
    server = launcher.serve(paddle.folder, *on_device, *adapter_flags(adapter))
    check_mixed_batch(server, Oracle(paddle.dequantized), {"lora": adapter}, dtype)


def test_bfloat16_is_read_from_unsigned_integers(ernie, dtype, on_device, adapters, launcher, tmp_path):
    narrow = {name: tensor.bfloat16() for name, tensor in tensors_of(ernie).items()}
    paddle = save_paddle(save_copy(ernie, tmp_path / "narrow", narrow, {}), tmp_path, "floats")
    edit_tensors(
        paddle.folder / "model.safetensors",
        lambda tensors: tensors.update({k: v.bfloat16().view(torch.uint16) for k, v in tensors.items()}),
    )
    adapter = adapters(ernie, "lora", 5)
    server = launcher.serve(paddle.folder, *on_device, *adapter_flags(adapter))
    check_mixed_batch(server, Oracle(paddle.dequantized), {"lora": adapter}, dtype)


def test_transformers_names_are_read_unless_a_square_of_floats_is_among_the_codes(
    ernie, adapters, launcher, tmp_path
):
    floats, settings = tensors_of(ernie), PACKINGS["fp8-rotated"]
    stored, twin = dict(floats), dict(floats)
    for name in [name for name in floats if name.endswith("_proj.weight")]:
        tensors, twin[name] = pack(stored.pop(name).float(), settings)
        stored |= {name.removesuffix("weight") + key: tensor for key, tensor in tensors.items()}
    config, adapter = {"quantization_config": settings}, adapters(ernie, "lora", 5)
    whole = save_copy(ernie, tmp_path / "whole", stored, config)
    server = launcher.serve(whole, "--dtype", "float32", *adapter_flags(adapter))
    oracle = Oracle(save_copy(ernie, tmp_path / "twin", twin, {"dtype": "float32"}))
    check_mixed_batch(server, oracle, {"lora": adapter}, "float32")

    square = "model.layers.1.self_attn.o_proj"
    stored = {name: tensor for name, tensor in stored.items() if not name.startswith(square)}
    stored |= {name: tensor for name, tensor in floats.items() if name.startswith(square)}
    mixed = save_copy(ernie, tmp_path / "mixed", stored, config)
    assert f'{square}.weight" may be [in, out]' in launcher.start("serve", mixed).wait_for_refusal()


def test_compressed_positions_are_refused(ernie, launcher, tmp_path):
    folder = save_paddle(ernie, tmp_path, "floats").folder
    edit_json(folder / "config.json", lambda config: config.update(compression_ratio=2.0))
    assert "compression_ratio" in launcher.start("serve", folder).wait_for_refusal()


@pytest.mark.parametrize("packing", ["int8", "fp8-rotated"])
def test_activations_are_rounded_by_the_checkpoints_scales(
    packing, ernie, dtype, on_device, adapters, launcher, tmp_path
):
    paddle, adapter = save_paddle(ernie, tmp_path, packing), adapters(ernie, "lora", 5)
    server = launcher.serve(paddle.folder, *on_device, "--quantize-activations", *adapter_flags(adapter))
    rounding = {"inputs": packing.partition("-")[0], "rotation": rotation_of(PACKINGS[packing])}
    oracle = RoundingOracle(paddle.dequantized, **rounding, input_scale=INPUT_SCALE)
    check_rounding(server, oracle, RoundingOracle(paddle.dequantized, **rounding), adapter, dtype, 4)


def test_dora_is_refused_where_inputs_are_shifted(ernie, adapters, launcher, tmp_path):
    server = launcher.serve(save_paddle(ernie, tmp_path, "int8-smoothed").folder)
    reply = server.load_adapter("dora", adapters(ernie, "dora", use_dora=True))
    assert (reply.status_code, "DoRA" in reply.text) == (400, True), reply.text
