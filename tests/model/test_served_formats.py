"""One adapter in every trainer's format, served in one batch, against PEFT."""

import shutil

import torch
from safetensors.torch import load_file

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_tensors
from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.oracle import Oracle
from tests.model import trainers
from tests.model.trainers import ALPHA, GATE, LAYERS, LLAMA, RANK, UP, K, Q, V


def name_of(layer, module, matrix):
    return f"base_model.model.model.layers.{layer}.{module}.lora_{matrix}.weight"


def share_inputs(tensors):
    """As on Megatron's fused layers."""
    for layer in range(LAYERS):
        for module, first in {K: Q, V: Q, UP: GATE}.items():
            if name_of(layer, module, "A") in tensors:
                tensors[name_of(layer, module, "A")] = tensors[name_of(layer, first, "A")].clone()


def loras_in(folder, modules):
    edit_tensors(folder / WEIGHTS_FILE, share_inputs)
    tensors = load_file(folder / WEIGHTS_FILE)
    return {
        (layer, module): tuple(tensors[name_of(layer, module, matrix)] for matrix in "AB")
        for layer in range(LAYERS)
        for module in modules
    }


def test_each_format_has_the_log_probabilities_of_its_peft_equivalent(llama, adapters, launcher, tmp_path):
    full = shutil.copytree(adapters(llama, "full", RANK, lora_alpha=ALPHA), tmp_path / "full")
    on_qkv = shutil.copytree(adapters(llama, "qkv", RANK, [Q, K, V], lora_alpha=RANK), tmp_path / "qkv")
    loras = loras_in(full, LLAMA)
    weights = trainers.torch_bytes(trainers.peft_tensors(loras))
    sources = {
        "bin": trainers.zip_bytes(
            {CONFIG_FILE: (full / CONFIG_FILE).read_bytes(), "adapter_model.bin": weights}
        ),
        "mlx": trainers.mlx_files(trainers.mlx_tensors(loras)),
        **{
            layout: trainers.tar_bytes(trainers.nemo_files(trainers.nemo_tensors(loras, layout)))
            for layout in ("grouped", "concatenated", "canonical")
        },
        "export": trainers.export_files({"only": loras_in(on_qkv, [Q, K, V])}, dtype=torch.float32),
    }
    server = launcher.serve(llama)
    for name, source in sources.items():
        fields = {"qkv_layout": name} if name == "concatenated" else {}
        response = server.load_adapter(name, trainers.write(tmp_path / name, source), **fields)
        assert response.status_code == 200, response.text

    oracle = Oracle(llama)
    completions = server.complete_together([request(random_prompt(30), name, 8) for name in sources])
    for name, completion in zip(sources, completions, strict=True):
        oracle.check(completion, {on_qkv if name == "export" else full: 1.0})
