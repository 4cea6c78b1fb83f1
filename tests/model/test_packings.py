"""Quantized tensors read as their own libraries read them, and damaged ones are refused by name."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.harness.adapters import edit_json, edit_tensors
from tests.harness.quantized import quantize
from tests.model.conftest import BIN_DIR
from tests.model.packings.products import PRODUCTS_FILE, product_of
from tests.model.packings.write import CASES

PACKINGS = Path(__file__).parent / "packings"
WEIGHTS = "model.safetensors"
LAYER = "model.layers.0.mlp.down_proj"


@dataclass
class Reader:
    output: Path

    def run(self, folder, *rounding):
        command = [BIN_DIR / "weights_probe", folder, self.output, *rounding]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    def __call__(self, folder, *rounding):
        """What the probe says of each linear layer, with its `weights`."""
        result = self.run(folder, *rounding)
        assert result.returncode == 0, result.stderr
        layers = json.loads(result.stdout)["layers"]
        values = torch.frombuffer(bytearray(self.output.read_bytes()), dtype=torch.float32)
        sizes = [layer["shape"][0] * layer["shape"][1] for layer in layers.values()]
        for layer, part in zip(layers.values(), values.split(sizes), strict=True):
            layer["weights"] = part.view(layer["shape"])
        return layers

    def check(self, folder):
        layers = self(folder)
        products = {path: product_of(layer["weights"]) for path, layer in layers.items()}
        torch.testing.assert_close(products, load_file(folder / PRODUCTS_FILE), rtol=0, atol=1e-5)
        return layers

    def refusal(self, folder, *rounding):
        result = self.run(folder, *rounding)
        assert result.returncode == 1, result.stdout + result.stderr
        return result.stderr


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path / "weights")


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(PACKINGS / name, tmp_path / "model")


def edit_settings(folder, **changes):
    edit_json(folder / "config.json", lambda config: config["quantization_config"].update(changes))


def add_tensors(folder, more):
    edit_tensors(folder / WEIGHTS, lambda tensors: tensors.update(more))


@pytest.mark.parametrize("name", CASES)
def test_a_librarys_checkpoint_reads_as_the_library_reads_it(name, read):
    layers = read.check(PACKINGS / name)
    assert sum(layer["quantized"] for layer in layers.values()) >= 5
    assert [path for path, layer in layers.items() if not layer["as_planned"]] == []


@pytest.mark.parametrize("rounding", ["fp8", "int8", "int4"])
@pytest.mark.parametrize("family", ["llama3", "gpt2", "deepseek-v3"])
def test_rounding_at_load_gives_the_bits_that_torch_gives(family, rounding, checkpoints, read, tmp_path):
    twin = quantize(checkpoints(family), f"load-{rounding}", tmp_path).dequantized
    expected = read(twin)
    for path, layer in read(checkpoints(family), rounding).items():
        assert (
            layer["quantized"] == (not path.endswith(("lm_head", ".gate", "kv_b_proj")))
            and layer["as_planned"]
        )
        assert torch.equal(layer["weights"], expected[path]["weights"]), path


@pytest.mark.parametrize(("family", "name"), [("mixtral", "awq"), ("deepseek-v3", "fp8-block")])
def test_each_expert_has_tensors_of_its_own(family, name, checkpoints, read, tmp_path):
    quantized = quantize(checkpoints(family), name, tmp_path, floats=r"lm_head|experts\.2\.")
    expected = read(quantized.dequantized)
    for path, layer in read(quantized.folder).items():
        assert layer["quantized"] != (path.endswith(("lm_head", ".gate")) or "experts.2." in path)
        assert torch.equal(layer["weights"], expected[path]["weights"]), path


@pytest.mark.parametrize("rounding", ["fp8", "int8", "int4"])
def test_rounding_keeps_zeros_and_refuses_what_is_not_finite(rounding, llama, read, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "model")
    edit_tensors(folder / WEIGHTS, lambda tensors: tensors[f"{LAYER}.weight"][3].zero_())
    assert read(folder, rounding)[LAYER]["weights"][3].tolist() == [0] * 528
    for value in (torch.nan, -torch.nan, -torch.inf):
        edit_tensors(folder / WEIGHTS, lambda tensors, v=value: tensors[f"{LAYER}.weight"][-1, -1].fill_(v))
        assert f'{LAYER}" cannot be quantized' in read.refusal(folder, rounding)


def test_autogptqs_settings_file_and_zero_biases_are_understood(copy, read):
    folder = copy("gptqmodel-4-act-order")
    edit_json(folder / "config.json", lambda config: config.pop("quantization_config"))
    assert "no quantization_config" in read.refusal(folder)
    (folder / "quantize_config.json").write_text('{"bits": 4, "group_size": 16, "desc_act": true}')
    add_tensors(folder, {f"{LAYER}.bias": torch.zeros(32).half()})
    read.check(folder)
    add_tensors(folder, {f"{LAYER}.bias": torch.eye(32)[5]})
    assert f'{LAYER}.bias" is not all zeros' in read.refusal(folder)


def test_what_early_versions_of_compressed_tensors_wrote_is_understood(copy, read):
    folder = copy("compressed-w4a16")
    edit_json(folder / "config.json", lambda c: c.update(compression_config=c.pop("quantization_config")))
    unused = {
        f"{LAYER}.weight_zero_point": torch.zeros(32, 4, dtype=torch.int8),
        f"{LAYER}.weight_g_idx": torch.full((64,), -1, dtype=torch.int32),
        "model.layers.0.self_attn.k_scale": torch.tensor(0.1),
    }
    add_tensors(folder, unused)
    read.check(folder)
    add_tensors(folder, {f"{LAYER}.weight_zero_point": torch.ones(32, 4, dtype=torch.int8)})
    assert "symmetric" in read.refusal(folder)


def test_the_tensors_decide_whether_a_layer_is_quantized(copy, read):
    folder = copy("auto-round-as-gptq")
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    dynamic = {key: value for key, value in settings["dynamic"].items() if "o_proj" not in key}
    edit_settings(folder, dynamic=dynamic | {"-:.*q_proj": {}}, modules_in_block_to_quantize=None)
    unplanned = [path for path, layer in read.check(folder).items() if not layer["as_planned"]]
    assert unplanned == ["model.layers.0.self_attn.q_proj", "model.layers.0.self_attn.o_proj"]


def test_a_quantized_head_wins_over_a_config_that_ties_it(copy, read):
    folder = copy("compressed-mixed")
    edit_json(folder / "config.json", lambda config: config.update(tie_word_embeddings=True))
    assert read.check(folder)["lm_head"]["quantized"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shift": False, "smooth": False}, 'o_proj.shift_bias" needs shift or smooth'),
        ({"hadamard_block_size": 64}, "hadamard_block_size 64 does not divide the 32 inputs"),
    ],
)
def test_paddles_settings_must_fit_its_tensors(changes, cause, copy, read):
    folder = copy("paddle-int8-smoothed-rotated")
    edit_settings(folder, **changes)
    assert cause in read.refusal(folder)


def test_fastdeploys_name_for_fp8_is_read_once_the_rotation_is_stated(copy, read):
    folder = copy("paddle-fp8-rotated")
    edit_settings(folder, weight_quantize_algo=None, apply_hadamard=None)
    assert "set apply_hadamard to true or false" in read.refusal(folder)
    edit_settings(folder, apply_hadamard=True)
    read.check(folder)


def with_last(value):
    def change(tensor):
        tensor.view(-1)[-1].fill_(value)
        return tensor

    return change


@pytest.mark.parametrize(
    ("name", "suffix", "change", "cause"),
    [
        ("transformers-fp8-block", "weight", with_last(torch.nan), "holds a NaN"),
        ("transformers-fp8-block", "weight", lambda t: t.view(torch.float8_e5m2), "F8_E5M2"),
        ("transformers-fp8-block", "weight_scale_inv", with_last(torch.nan), "NaN"),
        ("transformers-fp8-block", "weight_scale_inv", lambda t: t[:1, :1].clone(), "wrong shape"),
        ("transformers-fp8-ue8m0", "weight_scale_inv", with_last(torch.nan), "NaN"),
        ("autoawq", "scales", with_last(torch.inf), "infinite"),
        ("autoawq", "qweight", lambda t: t.T.contiguous(), "needs [64, 4]"),
        ("autoawq", "qzeros", None, "missing"),
        ("gptqmodel-4-act-order", "g_idx", with_last(4), "there are 4 groups"),
        ("gptqmodel-4-act-order", "g_idx", with_last(-1), "group -1"),
        ("gptqmodel-4-act-order", "g_idx", None, "missing"),
        ("gptqmodel-8", "qweight", lambda t: t[:8].clone(), "8 bits needs [16, 32]"),
        ("old-compressed-act-order", "weight_g_idx", None, "missing"),
        ("compressed-w4a16", "weight_scale", None, "missing"),
    ],
)
def test_a_damaged_tensor_is_named(name, suffix, change, cause, copy, read):
    folder = copy(name)
    key = f"{LAYER}.{suffix}"
    edit_tensors(folder / WEIGHTS, lambda t: t.update({key: change(t[key])}) if change else t.pop(key))
    refusal = read.refusal(folder)
    assert key in refusal and cause in refusal


def test_a_tensor_with_fewer_bytes_than_its_shape_needs_is_refused(copy, read):
    folder = copy("autoawq")
    add_tensors(folder, {f"{LAYER}.qweight": torch.zeros(64, 4, dtype=torch.int16)})
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes().replace(b'"I16"', b'"I32"', 1))
    assert "does not fit its 512 bytes" in read.refusal(folder)
