"""The parity tests can fail: the oracle rejects wrong results, and each family's features move it."""

import shutil

import pytest
import torch

from tests.harness.adapters import edit_json
from tests.harness.checkpoints import random_prompt
from tests.harness.client import Completion
from tests.harness.near_ties import expert_blocks, forcing, other_choices
from tests.harness.oracle import Oracle
from tests.harness.recipes import LONG_ROPE, LONG_ROPE_ABOVE

PROMPT, TOKENS = random_prompt(50, seed=1), random_prompt(40, seed=2)


def computed(oracle, stack, dtype="float32"):
    return Completion(PROMPT, TOKENS, oracle.score(PROMPT, TOKENS, stack, dtype).tolist())


def test_one_slightly_wrong_log_probability_fails_in_float32(llama):
    oracle = Oracle(llama)
    completion = computed(oracle, {})
    oracle.check(completion, {})
    completion.logprobs[-1] += 0.002
    with pytest.raises(AssertionError, match="exceeds"):
        oracle.check(completion, {})


def test_a_slightly_wrong_strength_fails_in_bfloat16(llama, adapters):
    oracle, adapter = Oracle(llama), adapters(llama, "a")
    oracle.check(computed(oracle, {adapter: 1}, "bfloat16"), {adapter: 1}, "bfloat16")
    with pytest.raises(AssertionError, match="exceeds"):
        oracle.check(computed(oracle, {adapter: 0.9}, "bfloat16"), {adapter: 1}, "bfloat16")


def with_other_experts(oracle, noise):
    """Float32 results but for one position, whose first router makes a choice that `noise` can cause."""
    model, tokens = oracle.model({}), TOKENS[:4]
    for seed in range(300):
        prompt = random_prompt(12, seed)
        with forcing(model, {}) as inputs:
            unforced = oracle.score(prompt, tokens, {}, "float32")
        if (oracle.score(prompt, tokens, {}, "float16") - unforced).abs().max() > 0.02:
            continue  # transformers' own rounding changed a choice, which widens the tolerance.
        for position, hidden in enumerate(inputs[0]):
            spread = noise * float(hidden.square().mean().sqrt())
            for choice in other_choices(expert_blocks(model)[0], hidden, spread):
                with forcing(model, {(0, position): choice}):
                    scores = oracle.score(prompt, tokens, {}, "float32")
                if (scores - unforced).abs().max() > 0.1:
                    return Completion(prompt, tokens, scores.tolist())
    pytest.fail("no position has a second choice that matters")


def test_another_expert_passes_only_at_a_near_tie(checkpoints, monkeypatch):
    oracle = Oracle(checkpoints("mixtral"))
    near_tie = with_other_experts(oracle, noise=2**-10)
    oracle.check(near_tie, {}, "float16")
    with pytest.raises(AssertionError, match="exceeds"):
        oracle.check(with_other_experts(oracle, noise=1), {}, "float16")
    monkeypatch.setattr("tests.harness.near_ties.NOISE_RATIO", 0)
    with pytest.raises(AssertionError, match="exceeds"):
        oracle.check(near_tie, {}, "float16")


def test_an_adapter_too_weak_to_tell_from_the_base_fails(llama, adapters):
    oracle, stack = Oracle(llama), {adapters(llama, "a"): 0.001}
    with pytest.raises(AssertionError, match="moves the oracle by only"):
        oracle.check(computed(oracle, stack), stack)


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama3", {"rope_parameters": {"rope_type": "default", "rope_theta": 5000.0}}),
        ("mistral", {"sliding_window": 22}),
        ("qwen2", {"layer_types": ["full_attention"] * 2}),
        ("qwen2", {"layer_types": ["sliding_attention"] * 2}),
        ("phi3", {"rope_parameters": LONG_ROPE | {"long_factor": LONG_ROPE["short_factor"]}}),
    ],
)
def test_positions_and_windows_matter_to_the_checkpoints(family, change, checkpoints, tmp_path):
    changed = shutil.copytree(checkpoints(family), tmp_path / "changed")
    edit_json(changed / "config.json", lambda config: config.update(change))
    oracle = Oracle(checkpoints(family))
    with pytest.raises(AssertionError, match="exceeds"):
        oracle.check(computed(Oracle(changed), {}), {}, "bfloat16")


def test_long_rope_scores_each_generated_token_as_a_pass_over_its_own_prefix(checkpoints):
    oracle = Oracle(checkpoints("phi3"))
    sequence = PROMPT + TOKENS
    scores = oracle.score(PROMPT, TOKENS, {}, "float32")
    for length in range(LONG_ROPE_ABOVE - 2, LONG_ROPE_ABOVE + 3):
        with torch.no_grad():
            logits = oracle.model({})(torch.tensor([sequence[:length]])).logits[0, -1]
        assert abs(scores[length - 1] - logits.log_softmax(-1)[sequence[length]]) < 1e-4
