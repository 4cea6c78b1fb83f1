"""PEFT's options, strengths and stacks, on a model with tied embeddings and the default steps and pages."""

import shutil

import pytest
import torch

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_json, edit_tensors
from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.oracle import Oracle

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:peft"
)  # It warns of every adapter on a tied head.

PROMPT = random_prompt(45)
GENERATED = 35
OPTIONS = {
    "rslora": {"lora_rank": 24, "use_rslora": True},
    "patterns": {
        "rank_pattern": {"q_proj": 3, r"layers\.1\.mlp\.down_proj": 19},
        "alpha_pattern": {"v_proj": 70, r"^model\.layers\.0\.self_attn\.q_proj": 2},
    },
    "rslora-patterns": {"use_rslora": True, "rank_pattern": {"o_proj": 33}, "alpha_pattern": {"up_proj": 3}},
    "fractional-alpha": {"lora_alpha": 2.5},
    "one-layer": {"targets": ["k_proj", "gate_proj"], "layers_to_transform": [1], "gain": 1.5},
    "regex-targets": {"targets": r".*\.0\.mlp\.(gate|up)_proj|.*\.1\.self_attn\.o_proj", "gain": 1},
    "tied-head": {"lora_rank": 7, "targets": ["lm_head"], "gain": 2},
    "tied-head-and-layers": {"lora_rank": 9, "targets": ["lm_head", "v_proj"], "gain": 1},
    "rank-256": {"lora_rank": 256},
    "rank-300": {"lora_rank": 300},
}


@pytest.fixture(scope="module")
def checkpoint(checkpoints):
    return checkpoints("llama3")


@pytest.fixture(scope="module")
def server(checkpoint, on_device, module_launcher):
    return module_launcher.serve(checkpoint, *on_device)


@pytest.fixture(scope="module")
def oracle(checkpoint):
    return Oracle(checkpoint)


@pytest.fixture
def check(server, oracle, dtype):
    """Sends one request for each stack, all in one batch, and holds each to the oracle."""

    def check_stacks(*stacks, prompt=PROMPT):
        for folder in {folder for stack in stacks for folder in stack}:
            response = server.load_adapter(folder.name, folder, load_inplace=True)
            assert response.status_code == 200, response.text
        bodies = [request(prompt, max_tokens=GENERATED) for _ in stacks]
        for body, stack in zip(bodies, stacks, strict=True):
            if stack:
                body["adapters"] = [{"name": f.name, "strength": strength} for f, strength in stack.items()]
        for stack, completion in zip(stacks, server.complete_together(bodies), strict=True):
            oracle.check(completion, stack, dtype)

    return check_stacks


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_computed_as_peft_does_and_leaves_the_base_alone(name, check, checkpoint, adapters):
    check({adapters(checkpoint, name, **OPTIONS[name]): 1}, {})


def test_a_config_without_lora_alpha_has_an_alpha_of_8(check, checkpoint, adapters, tmp_path):
    adapter = shutil.copytree(adapters(checkpoint, "alpha-8", 3, lora_alpha=8), tmp_path / "no-alpha")
    edit_json(adapter / CONFIG_FILE, lambda config: config.pop("lora_alpha"))
    check({adapter: 1})


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16], ids=str)
def test_weights_may_be_stored_in_16_bits(stored, check, checkpoint, adapters, tmp_path):
    adapter = shutil.copytree(adapters(checkpoint, "all", 5), tmp_path / "narrow")
    edit_tensors(adapter / WEIGHTS_FILE, lambda all_: all_.update({k: v.to(stored) for k, v in all_.items()}))
    check({adapter: 1})


def test_one_adapter_runs_at_several_strengths_in_one_batch(check, checkpoint, adapters):
    adapter = adapters(checkpoint, "all", 5)
    check({adapter: 1}, {adapter: 0.4}, {adapter: -0.7}, {adapter: 1.5}, {})


def test_a_stack_adds_each_adapter_at_its_strength(check, checkpoint, adapters):
    wide = adapters(checkpoint, "all", 5)
    attention = adapters(checkpoint, "attention", 3, ["q_proj", "v_proj"])
    head = adapters(checkpoint, "tied-head", **OPTIONS["tied-head"])
    check(
        {wide: 0.7, attention: 1}, {attention: -0.8, head: 1, wide: 0.5}, {wide: 1}, {head: 1, attention: 1}
    )


def test_a_prompt_of_many_steps_and_pages_keeps_its_precision(check, checkpoint, adapters):
    check({adapters(checkpoint, "all", 5): 1}, prompt=random_prompt(1100))


def test_a_greedy_token_is_the_likeliest_one(server, oracle, dtype):
    body = request(PROMPT, max_tokens=GENERATED, temperature=0)
    completion = server.complete(body)
    oracle.check(completion, {}, dtype)
    with torch.no_grad():
        logits = oracle.model({})(torch.tensor([PROMPT + completion.tokens[:-1]])).logits[0, -GENERATED:]
    shortfalls = logits.max(-1).values - logits[range(GENERATED), completion.tokens]
    # Rounding can only swap two tokens that are all but tied, and only now and then.
    assert shortfalls.median() == 0
    assert shortfalls.max() < (0.002 if dtype == "float32" else 0.3)
