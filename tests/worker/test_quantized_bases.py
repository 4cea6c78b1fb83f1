"""What a quantized base takes in memory, and what a worker will not do with one."""

import re
import subprocess

import psutil
import pytest
from safetensors.torch import load_file, save_file

from tests.fuzz import gguf_seeds
from tests.harness.adapters import WEIGHTS_FILE, edit_json, edit_tensors, save_adapter
from tests.harness.checkpoints import random_prompt, save_checkpoint
from tests.harness.client import request
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags
from tests.harness.quantized import quantize

HIDDEN = 1024
WIDE = {
    "hidden_size": HIDDEN,
    "intermediate_size": HIDDEN,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
}
MORE_LAYERS = 20  # So that one huge page more or less cannot decide.


def resident_bytes_of_worker(server):
    [worker] = [
        child for child in psutil.Process(server.process.pid).children() if "worker" in child.cmdline()
    ]
    return worker.memory_full_info().rss


@pytest.fixture(scope="module")
def awq(llama, tmp_path_factory):
    return quantize(llama, "awq", tmp_path_factory.mktemp("awq"), group=128).folder


@pytest.fixture
def run(binary):
    return lambda *words: subprocess.run(
        [binary, *map(str, words)], capture_output=True, text=True, timeout=120
    )


def config_alone(checkpoint, folder):
    (folder / "config.json").write_bytes((checkpoint / "config.json").read_bytes())
    return folder


@pytest.mark.measures
def test_linear_layers_in_4_bits_take_under_30_percent_of_bfloat16(launcher, tmp_path):
    checkpoint = save_checkpoint("llama3", tmp_path / "model", **WIDE, num_hidden_layers=1)
    shards = {file: load_file(file) for file in checkpoint.glob("*.safetensors")}

    def resident_bytes(layers):
        edit_json(checkpoint / "config.json", lambda config: config.update(num_hidden_layers=layers))
        for file, tensors in shards.items():
            copies = {
                name.replace(".0.", f".{layer}."): tensor.clone()
                for name, tensor in tensors.items()
                for layer in range(layers)
            }
            file.unlink()
            save_file(copies, file)
        return resident_bytes_of_worker(
            launcher.serve(checkpoint, "--quantization", "int4", "--dtype", "bfloat16")
        )

    in_bfloat16 = MORE_LAYERS * 7 * HIDDEN * HIDDEN * 2
    share = (resident_bytes(1 + MORE_LAYERS) - resident_bytes(1)) / in_bfloat16
    print(f"4 bits take {share:.4f} of bfloat16")
    assert 0.25 < share < 0.30


@pytest.mark.measures
@pytest.mark.parametrize("name", ["Q8_0", "Q5_1", "Q4_K", "Q6_K"])
def test_a_gguf_takes_at_most_a_tenth_more_memory_than_its_file(name, launcher, tmp_path):
    kind, width = getattr(gguf_seeds, name), 2048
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


def test_a_dry_run_names_the_format_and_counts_packed_bytes(run, llama, awq, tmp_path):
    def weights_line(model, *flags):
        result = run("serve", model, "--dry-run", "--device", "cpu", "--dtype", "bfloat16", *flags)
        assert result.returncode == 0, result.stderr
        return re.search(r"^weights +([\d.]+) MiB in bfloat16(.*)$", result.stdout, re.MULTILINE).groups()

    plain, nothing = weights_line(llama)
    linear_mib = 2 * 384 * (2 * 384 + 2 * 128 + 3 * 528) / 2**20
    assert nothing == ""
    for arguments, words, saved_bytes in (
        ([config_alone(awq, tmp_path)], "AWQ with 4 bits in groups of 128", 1.46),
        ([llama, "--quantization", "fp8"], "rounded to FP8", 0.99),
    ):
        size, description = weights_line(*arguments)
        assert words in description
        assert float(plain) - float(size) == pytest.approx(saved_bytes * linear_mib, abs=0.1)


def test_a_dry_run_describes_experts_and_latent_attention(run, checkpoints):
    plan = run("serve", checkpoints("deepseek-v3"), "--dry-run", "--device", "cpu", "--tp", 2).stdout
    assert re.search(r"^slice .*the whole KV latent.* features of every expert", plan, re.MULTILINE), plan
    assert re.search(
        r"^experts +\d+ in each of \d layers, \d for a token, and a shared one$", plan, re.MULTILINE
    )
    assert "attention   latent" in plan and "KV heads" not in plan


def test_what_cannot_be_served_is_refused_from_the_config_alone(launcher, llama, awq, tmp_path):
    for checkpoint, flags, cause in (
        (awq, ("--tp", 2), "would cut the group size of 128"),
        (llama, ("--tp", 2, "--quantization", "int4"), "would cut the group size of 64"),
        (awq, ("--quantization", "fp8"), "this one has AWQ"),
        (llama, ("--quantization", "int3"), "int4"),
        (llama, ("--quantization", "int8", "--merge", "a"), "cannot be merged into quantized weights"),
    ):
        model = config_alone(checkpoint, tmp_path)
        worker = launcher.start("worker", model, "--scheduler", launcher.reserve_endpoint(), *flags)
        assert cause in worker.wait_for_refusal()


def test_a_merge_is_refused_and_changes_nothing(launcher, run, llama, awq, adapters, tmp_path):
    adapter = adapters(llama, "all", 5)
    server = launcher.serve(awq, "--name", "r", *adapter_flags(adapter))
    body = request(random_prompt(20), adapter.name)
    before = server.complete(body)
    response = server.http.post("/v1/cluster/merge", json={"replica": "r", "adapters": adapter.name})
    assert response.status_code == 400 and "quantized weights (AWQ" in response.text
    assert_same(server.complete(body), before)

    result = run("adapter", "merge", awq, adapter, "--output", tmp_path / "merged")
    assert result.returncode != 0 and "quantized weights (AWQ" in result.stderr
    assert not (tmp_path / "merged").exists()


def test_an_unchanged_copy_of_a_layer_is_rounded_with_the_base(launcher, llama, tmp_path):
    """The scheduler lays the adapter out without it, and knows nothing of --quantization."""
    plain = save_adapter(llama, tmp_path / "plain", targets=["q_proj"])
    saved = save_adapter(llama, tmp_path / "saved", targets=["q_proj"], modules_to_save=["k_proj"])
    base = load_file(llama / "model.safetensors")
    copies = {f"base_model.model.{name}": tensor for name, tensor in base.items() if "k_proj" in name}
    edit_tensors(
        saved / WEIGHTS_FILE, lambda tensors: tensors.update(load_file(plain / WEIGHTS_FILE) | copies)
    )
    server = launcher.serve(llama, "--quantization", "int4", *adapter_flags(plain, saved))
    assert_same(*(server.complete(request(random_prompt(20), name)) for name in ("saved", "plain")))


def test_dummy_weights_take_a_checkpoints_formats(launcher, llama, tmp_path):
    folder = quantize(llama, "gptq", tmp_path, floats="k_proj").folder
    (folder / "model.safetensors").unlink()
    server = launcher.serve(folder, "--load-format", "dummy", "--tp", 2)
    assert "GPTQ with 4 bits" in server.process.log()
    completion = server.complete(request(random_prompt(20), max_tokens=4))
    assert len(completion.tokens) == 4 and len(set(completion.logprobs)) > 20
