"""Mixtures of experts and latent attention equal transformers and PEFT, in a batch of every layout."""

import functools
import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.harness.adapters import edit_tensors
from tests.harness.checkpoints import random_prompt, save_checkpoint
from tests.harness.client import BASE, request
from tests.harness.experts import (
    DOWN,
    GATE_UP,
    ROUTER,
    ExpertOracle,
    as_older_peft_saved_it,
    save_per_expert,
    without_rslora,
)
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.recipes import EXPERT_RECIPES
from tests.harness.tokenizer import save_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

GENERATED = 12
WHOLE_EXPERTS = "--enable-expert-parallel"
PROMPT_LENGTHS = (133, 33, 47, 70)
SMALL_STEPS_AND_PAGES = ("--max-step-rows", 150, "--page-tokens", 16)

# Arguments of save_adapter.
FUSED = {
    "all": {"lora_rank": 5},
    "fused-rslora": {
        "lora_rank": 11,
        "targets": [],
        "target_parameters": [GATE_UP, DOWN],
        "use_rslora": True,
        "gain": 1,
    },
    "gate-up": {"lora_rank": 1, "targets": [], "target_parameters": [GATE_UP], "gain": 1.5},
    "down": {
        "targets": ["o_proj"],
        "target_parameters": ["down_proj"],
        "rank_pattern": {"experts.down_proj": 3},
    },
    "router": {"lora_rank": 7, "targets": [], "target_parameters": [ROUTER], "gain": 4},
}
ATTENTION = {
    "dora": {"targets": ["q_proj", "v_proj", "o_proj"], "use_dora": True},
    "saved": {"targets": ["v_proj"], "modules_to_save": ["gate", "o_proj", "post_attention_layernorm"]},
}
LATENT_PROJECTIONS = ["q_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]
LATENT = {
    "kv-b": {"lora_rank": 27, "targets": ["kv_b_proj"], "gain": 1},
    "dora": {"targets": LATENT_PROJECTIONS, "use_dora": True},
    "lora-bias": {"targets": LATENT_PROJECTIONS, "lora_bias": True},
    "shared": {"targets": ["shared_experts.down_proj"], "use_dora": True, "gain": 1.5},
    "saved": {
        "targets": ["o_proj"],
        "modules_to_save": ["q_a_layernorm", "kv_a_layernorm", "kv_a_proj_with_mqa", "shared_experts"],
    },
}
STACK = {"all": -0.6, "fused-rslora": 0.8}


@dataclass
class Case:
    checkpoint: Path
    oracle: Oracle
    folders: dict[str, Path]
    scored_as: dict[str, Path]  # Where PEFT reads an equal adapter instead of the served one.

    def check(self, server, dtype, stacks=None):
        stacks = stacks or [{}, *({name: 1} for name in self.folders), STACK]
        bodies = []
        for seed, stack in enumerate(stacks):
            chosen = {"adapters": [{"name": name, "strength": value} for name, value in stack.items()]}
            prompt = random_prompt(PROMPT_LENGTHS[seed % len(PROMPT_LENGTHS)], seed)
            bodies.append(request(prompt, BASE, GENERATED, seed=seed, **(chosen if stack else {})))
        failures = []
        for stack, completion in zip(stacks, server.complete_together(bodies), strict=True):
            assert len(completion.tokens) == GENERATED
            folders = self.folders | self.scored_as
            try:
                self.oracle.check(completion, {folders[name]: value for name, value in stack.items()}, dtype)
            except AssertionError as failure:
                failures.append(str(failure))
        assert not failures, "\n".join(failures)


@pytest.fixture(scope="module")
def cases(tmp_path_factory, checkpoints, adapters):
    @functools.cache
    def case(family):
        checkpoint = checkpoints(family)
        variants = FUSED | (LATENT if family.startswith("deepseek") else ATTENTION)
        folders = {name: adapters(checkpoint, name, **options) for name, options in variants.items()}
        root = tmp_path_factory.mktemp("layouts")
        targets = ["w1", "w2", "w3", "gate"] if family == "mixtral" else ["gate_proj", "up_proj", "down_proj"]
        folders["single"] = save_per_expert(checkpoint, root / "single", [*targets, "o_proj"])
        folders["single-rslora"] = save_per_expert(
            checkpoint, root / "single-rslora", targets, 9, use_rslora=True
        )
        config = EXPERT_RECIPES[family].config
        experts = next(
            config[key] for key in ("num_local_experts", "num_experts", "n_routed_experts") if key in config
        )
        folders["older"] = as_older_peft_saved_it(folders["all"], root / "older", experts, "0.18.1")
        scored_as = {
            "single-rslora": without_rslora(folders["single-rslora"], root / "plain"),
            "older": folders["all"],
        }
        return Case(checkpoint, ExpertOracle(checkpoint), folders, scored_as)

    return case


@pytest.mark.parametrize("family", EXPERT_RECIPES)
def test_a_mixed_batch_equals_the_oracle(family, dtype, on_device, cases, launcher):
    case = cases(family)
    flags = adapter_flags(*case.folders.values())
    server = launcher.serve(case.checkpoint, *on_device, *SMALL_STEPS_AND_PAGES, *flags)
    server.make_resident(case.folders)
    before = server.replica()
    case.check(server, dtype)
    after = server.replica()
    steps, segments = (after[counter] - before[counter] for counter in ("steps", "segments"))
    assert segments > 2 * steps, "the adapters did not share steps"


@pytest.mark.parametrize("family", EXPERT_RECIPES)
@pytest.mark.parametrize(
    "split",
    [
        ("--tp", 2),
        ("--tp", 4, "--fully-sharded"),
        ("--tp", 2, WHOLE_EXPERTS),
        ("--tp", 4, WHOLE_EXPERTS, "--fully-sharded"),
    ],
    ids=["2", "4-fully-sharded", "2-whole-experts", "4-whole-experts"],
)
def test_several_ranks_equal_the_oracle(family, split, device, gpus, cases, launcher):
    if device != "cpu" and gpus < split[1]:
        pytest.skip(f"needs {split[1]} GPUs")
    dtype = "float32" if device == "cpu" else "bfloat16"
    case = cases(family)
    flags = adapter_flags(*case.folders.values())
    case.check(launcher.serve(case.checkpoint, "--device", device, "--dtype", dtype, *split, *flags), dtype)


def test_a_replica_merges_adapters_into_its_experts(cases, launcher):
    case = cases("deepseek-v3")
    server = launcher.serve(case.checkpoint, "--merge", "all", *adapter_flags(case.folders["all"]))
    case.check(server, "float32", [{"all": 1}])
    assert server.replica()["adapter_loads"] == 0


def test_ranks_merge_a_shared_experts_bias_once_and_refuse_one_on_kv_b(cases, adapters, launcher):
    case = cases("deepseek-v2")
    shared = adapters(case.checkpoint, "shared-bias", 3, ["shared_experts.down_proj"], lora_bias=True)
    flags = adapter_flags(shared, case.folders["lora-bias"])
    server = launcher.serve(case.checkpoint, "--tp", 2, "--merge", shared.name, *flags)
    case.oracle.check(server.complete(request(random_prompt(30), shared.name, 2)), {shared: 1})
    assert server.replica()["adapter_loads"] == 0
    order = {"replica": server.replica()["id"], "adapters": "lora-bias"}
    assert "kv_b_proj a bias" in server.http.post("/v1/cluster/merge", json=order).text


@pytest.mark.parametrize("family", ["mixtral", "deepseek-v3"])
def test_transformers_reads_a_merged_checkpoint_as_peft_reads_the_adapter(family, binary, cases, tmp_path):
    case = cases(family)
    adapter = case.folders["all"]
    subprocess.run(
        [
            binary,
            "adapter",
            "merge",
            case.checkpoint,
            adapter,
            "--output",
            tmp_path / "merged",
            "--dtype",
            "float32",
        ],
        check=True,
    )
    prompt = random_prompt(60)
    torch.testing.assert_close(
        Oracle(tmp_path / "merged").score(prompt, [], {}, "float32"),
        case.oracle.score(prompt, [], {adapter: 1}, "float32"),
        rtol=0,
        atol=0.001,
    )


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        (
            "qwen3-moe",
            {
                "norm_topk_prob": True,
                "decoder_sparse_step": 2,
                "mlp_only_layers": [],
                "use_sliding_window": True,
                "sliding_window": 20,
            },
        ),
        (
            "deepseek-v2",
            {
                "topk_method": "greedy",
                "q_lora_rank": 48,
                "num_attention_heads": 5,
                "num_key_value_heads": 5,
                "rope_parameters": None,
            },
        ),
        (
            "deepseek-v3",
            {
                "rope_interleave": False,
                "norm_topk_prob": False,
                "kv_lora_rank": 40,
                "num_attention_heads": 16,
                "num_key_value_heads": 16,
            },
        ),
    ],
)
def test_other_settings_equal_the_oracle(family, changes, launcher, tmp_path):
    checkpoint = save_checkpoint(family, tmp_path / family, **changes)
    completion = launcher.serve(checkpoint).complete(request(random_prompt(150), BASE, GENERATED))
    Oracle(checkpoint).check(completion, {})


def test_the_version_of_peft_decides_how_a_square_lora_is_read(adapters, launcher, tmp_path):
    checkpoint = save_checkpoint("mixtral", tmp_path / "square", intermediate_size=160)
    adapter = adapters(checkpoint, "square", 3, [], target_parameters=[GATE_UP])
    older = as_older_peft_saved_it(adapter, tmp_path / "older", 5, "0.19.0")
    server = launcher.serve(checkpoint, *adapter_flags(adapter, older))
    oracle = Oracle(checkpoint)
    for name in ("square", "older"):
        oracle.check(server.complete(request(random_prompt(40), name, 2)), {adapter: 1})


def test_the_layer_for_guessing_a_second_token_is_skipped(cases, launcher, tmp_path):
    case = cases("deepseek-v3")
    checkpoint = shutil.copytree(case.checkpoint, tmp_path / "guessing")
    extra = {"model.layers.2.eh_proj.weight": torch.ones(320, 640)}
    edit_tensors(checkpoint / "model.safetensors", lambda tensors: tensors.update(extra))
    case.check(launcher.serve(checkpoint), "float32", [{}])


def test_a_checkpoint_with_fused_experts_equals_the_oracle(checkpoints, launcher, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(checkpoints("mixtral"))
    model.save_pretrained(tmp_path, save_original_format=False, max_shard_size="2MB")
    save_tokenizer(tmp_path)
    assert (
        f"model.layers.0.{GATE_UP}"
        in json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    )
    completion = launcher.serve(tmp_path).complete(request(random_prompt(40), BASE, GENERATED))
    Oracle(checkpoints("mixtral")).check(completion, {})
