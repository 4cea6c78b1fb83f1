"""Checkpoints that transformers saved with bitsandbytes equal PEFT on the weights that it reads from them."""

import pytest
import torch

from tests.harness.bitsandbytes_files import NF4, save_bitsandbytes
from tests.harness.checkpoints import save_checkpoint
from tests.harness.demo import DEMO_MODEL, EXAMPLE_ADAPTERS, VOICES, check_one_batch, download
from tests.harness.mixed_batch import check_mixed_batch
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

NESTED = NF4 | {"bnb_4bit_use_double_quant": True}
SETTINGS = {
    "nf4": NF4,
    "fp4": {"load_in_4bit": True},
    "nested-with-skipped": NESTED | {"llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp", "k_proj"]},
    "nf4-in-bfloat16": NF4 | {"bnb_4bit_quant_storage": torch.bfloat16},
    "int8": {"load_in_8bit": True},
}


@pytest.mark.parametrize(
    ("family", "name"), [*(("llama", name) for name in SETTINGS), ("phi3", "nf4"), ("gpt2", "nf4")]
)
def test_a_mixed_batch_equals_the_oracle(
    family, name, device, gpus, dtype, on_device, adapters, launcher, tmp_path
):
    changes = {
        "llama": {"intermediate_size": 640},
        "phi3": {"intermediate_size": 384},
        "gpt2": {"n_embd": 128, "n_head": 2},
    }
    checkpoint = save_checkpoint(family, tmp_path / "floats", **changes[family])
    quantized = save_bitsandbytes(checkpoint, tmp_path, SETTINGS[name])
    folders = {"lora": adapters(checkpoint, "lora", 5), "dora": adapters(checkpoint, "dora", use_dora=True)}
    oracle = Oracle(quantized.dequantized)
    for ranks in (1, 2) if device == "cpu" or gpus > 1 else (1,):
        server = launcher.serve(
            quantized.folder, *on_device, "--tp", ranks, *adapter_flags(*folders.values())
        )
        check_mixed_batch(server, oracle, folders, dtype)


def test_a_block_may_go_on_in_the_next_row(llama, dtype, on_device, adapters, launcher, tmp_path):
    quantized, adapter = save_bitsandbytes(llama, tmp_path, NESTED), adapters(llama, "lora", 5)
    server = launcher.serve(quantized.folder, *on_device, *adapter_flags(adapter))
    check_mixed_batch(server, Oracle(quantized.dequantized), {"lora": adapter}, dtype)


@pytest.mark.network
@pytest.mark.slow
def test_the_demo_model_as_nf4_equals_the_oracle(dtype, on_device, launcher, tmp_path):
    quantized = save_bitsandbytes(download(DEMO_MODEL), tmp_path, NESTED)
    voices = adapter_flags(*(EXAMPLE_ADAPTERS / name for name in VOICES))
    server = launcher.serve(quantized.folder, *on_device, "--pool-memory", "256MiB", *voices)
    check_one_batch(server, dtype, 24, quantized.dequantized)
