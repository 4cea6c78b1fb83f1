"""What a worker plans for a quantized base, and what it will not do with one."""

import re
import subprocess

import pytest
from safetensors.torch import load_file

from tests.harness.adapters import WEIGHTS_FILE, edit_tensors, save_adapter
from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags
from tests.harness.quantized import quantize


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
