"""Published shapes on real GPUs' sizes: each launch and allocation is checked, and nothing is computed."""

import json
import re
import subprocess

import pytest

from tests.harness.client import request

LLAMA = {
    "model_type": "llama",
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "num_key_value_heads": 8,
}
CONFIGS = {
    "8B": LLAMA
    | {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32},
    "70B": LLAMA
    | {"num_hidden_layers": 80, "hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64},
    "30B-A3B": {
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "max_position_embeddings": 40960,
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "moe_intermediate_size": 768,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}
FLAGS = ("--device", "cuda", "--dtype", "bfloat16", "--load-format", "dummy")


@pytest.fixture
def folder_of(emulate, tmp_path):
    emulate(work="check", gpus=8)

    def write(name):
        (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
        return tmp_path

    return write


def plan_of(binary, folder, *flags):
    return subprocess.check_output([binary, "worker", folder, "--dry-run", *FLAGS, *flags], text=True)


def pool_gib(text):
    return float(re.search(r"pool(?: is)? +([\d.]+) GiB", text)[1])


@pytest.mark.parametrize("gpu", ["L4", "A100", "H100"])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_model_starts_and_takes_a_long_prompt_beside_short_ones(name, gpu, folder_of, emulate, launcher):
    emulate(gpu=gpu)
    # An L4 holds a quarter of the experts.
    ranks = 8 if name == "70B" else 4 if (name, gpu) == ("30B-A3B", "L4") else 1
    # 70B leaves eight L4s a pool for only 5,000 tokens at the default share.
    share = 0.95 if (name, gpu) == ("70B", "L4") else 0.9
    server = launcher.serve(folder_of(name), *FLAGS, "--tp", ranks, "--gpu-memory-utilization", share)
    bodies = [request([length] * length, max_tokens=3, echo=False, logprobs=None) for length in (9000, 1, 40)]
    assert [len(completion.tokens) for completion in server.complete_together(bodies)] == [3, 3, 3]
    assert server.replica()["device"] == f"emulated {gpu}"
    assert "ended" not in server.process.log()


@pytest.mark.parametrize(("gpu", "rows"), [("L4", 2048), ("A100", 8192)])
def test_steps_are_shorter_on_a_small_gpu(gpu, rows, binary, folder_of, emulate):
    emulate(gpu=gpu)
    assert f"step        up to {rows} rows" in plan_of(binary, folder_of("8B"))


def test_the_dry_run_counts_the_activations(binary, folder_of, emulate, launcher):
    """The emulator's kernels take 0.3 GiB more than the dry run guesses. The activations take 0.65 GiB."""
    emulate(gpu="H100")
    planned = pool_gib(plan_of(binary, folder_of("8B")))
    assert 0 <= planned - pool_gib(launcher.serve(folder_of("8B"), *FLAGS).process.log()) < 0.55


def test_a_worker_takes_its_own_share_of_a_gpu_that_another_uses(binary, folder_of, emulate):
    emulate(gpu="H100")
    alone = pool_gib(plan_of(binary, folder_of("8B"), "--gpu-memory-utilization", "0.45"))
    emulate(others_mib=36_000)
    beside = pool_gib(plan_of(binary, folder_of("8B"), "--gpu-memory-utilization", "0.45"))
    assert alone - 2 <= beside <= alone


@pytest.mark.slow
def test_a_model_of_twice_the_gpus_size_is_served_from_host_memory(folder_of, emulate, binary, launcher):
    folder = folder_of("8B")
    emulate(others_mib=16 << 10)
    assert "--cpu-offload-gb" in launcher.start("serve", folder, *FLAGS).wait_for_refusal()
    assert "26 of 32 layers" in plan_of(binary, folder, "--cpu-offload-gb", "10.6")
    server = launcher.serve(folder, *FLAGS, "--cpu-offload-gb", 10.6, "--max-model-len", 2048)
    assert len(server.complete(request([5] * 100, max_tokens=3, echo=False)).tokens) == 3
