"""Paddle's layout equals PEFT on the same weights in transformers' layout."""

import pytest

from tests.harness.adapters import edit_json
from tests.harness.checkpoints import save_checkpoint
from tests.harness.mixed_batch import check_mixed_batch
from tests.harness.oracle import Oracle
from tests.harness.paddle import LARGEST_INPUT, save_paddle
from tests.harness.processes import adapter_flags
from tests.harness.rounding import RoundingOracle, check_rounding


@pytest.fixture(scope="module")
def ernie(tmp_path_factory):
    return save_checkpoint(
        "ernie4.5", tmp_path_factory.mktemp("ernie"), hidden_size=256, tie_word_embeddings=False
    )


@pytest.mark.parametrize(("packing", "smooths"), [(None, False), ("block_wise_fp8", False), ("w8a8", True)])
def test_a_mixed_batch_equals_the_oracle(
    packing, smooths, ernie, device, gpus, dtype, on_device, adapters, launcher, tmp_path
):
    paddle = save_paddle(ernie, tmp_path, packing, smooths)
    folders = {"lora": adapters(ernie, "lora", 5), "wide": adapters(ernie, "wide", 27)}
    oracle = Oracle(paddle.dequantized)
    for ranks in (1, 2) if device == "cpu" or gpus > 1 else (1,):
        server = launcher.serve(paddle.folder, *on_device, "--tp", ranks, *adapter_flags(*folders.values()))
        check_mixed_batch(server, oracle, folders, dtype)


def test_a_tied_head_is_not_transposed(dtype, on_device, adapters, launcher, tmp_path):
    tied = save_checkpoint("ernie4.5", tmp_path / "tied", tie_word_embeddings=True)
    paddle, adapter = save_paddle(tied, tmp_path, None), adapters(tied, "lora", 5)
    server = launcher.serve(paddle.folder, *on_device, *adapter_flags(adapter))
    check_mixed_batch(server, Oracle(paddle.dequantized), {"lora": adapter}, dtype)


def test_compressed_positions_are_refused(ernie, launcher, tmp_path):
    folder = save_paddle(ernie, tmp_path, None).folder
    edit_json(folder / "config.json", lambda config: config.update(compression_ratio=2.0))
    assert "compression_ratio" in launcher.start("serve", folder).wait_for_refusal()


def test_activations_are_rounded_by_the_checkpoints_scales(
    ernie, dtype, on_device, adapters, launcher, tmp_path
):
    paddle, adapter = save_paddle(ernie, tmp_path, "w8a8"), adapters(ernie, "lora", 5)
    server = launcher.serve(paddle.folder, *on_device, "--quantize-activations", *adapter_flags(adapter))
    oracle = RoundingOracle(paddle.dequantized, inputs="int8", input_scale=LARGEST_INPUT / 127)
    check_rounding(server, oracle, RoundingOracle(paddle.dequantized, inputs="int8"), adapter, dtype, 4)


def test_dora_is_refused_where_inputs_are_shifted(ernie, adapters, launcher, tmp_path):
    server = launcher.serve(save_paddle(ernie, tmp_path, "w8a8", True).folder)
    reply = server.load_adapter("dora", adapters(ernie, "dora", use_dora=True))
    assert (reply.status_code, "DoRA" in reply.text) == (400, True), reply.text


def test_a_packing_for_one_gpus_kernels_is_refused_by_name(ernie, launcher, tmp_path):
    folder = save_paddle(ernie, tmp_path, "w8a8").folder
    edit_json(
        folder / "config.json",
        lambda config: config.update(quantization_config={"dense_quant_type": "wint4"}),
    )
    assert "wint4" in launcher.start("serve", folder).wait_for_refusal()
