"""Every family equals transformers and PEFT, in a batch that mixes the base with unlike adapters."""

import shutil

import pytest

from tests.harness.adapters import edit_json
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.recipes import LONG_ROPE_ABOVE, RECIPES

STEP_ROWS = 40
SMALL_STEPS_AND_PAGES = ("--max-step-rows", STEP_ROWS, "--page-tokens", 16)
GENERATED = 56
BATCH = [("all", 133), ("all", 7), ("attention", 33), (BASE, 70), ("mlp", 1), ("output", 16), ("all", 47)]

# Of the adapters named attention, mlp and output.
SEPARATE_TARGETS = (["q_proj", "v_proj"], ["up_proj", "down_proj"], ["o_proj"])
FUSED_TARGETS = {
    "phi3": (["qkv_proj"], ["gate_up_proj", "down_proj"], ["o_proj"]),
    "gpt2": (["c_attn"], ["c_fc", "mlp.c_proj"], ["attn.c_proj"]),
}


@pytest.mark.parametrize("family", RECIPES)
def test_a_mixed_batch_equals_the_oracle(family, dtype, on_device, checkpoints, adapters, launcher):
    checkpoint = checkpoints(family)
    attention, mlp, output = FUSED_TARGETS.get(family, SEPARATE_TARGETS)
    folders = {
        "all": adapters(checkpoint, "all", 5),
        "attention": adapters(checkpoint, "attention", 3, attention),
        "mlp": adapters(checkpoint, "mlp", 27, mlp, gain=1),
        "output": adapters(checkpoint, "output", 1, output, gain=1.5),
    }
    server = launcher.serve(checkpoint, *on_device, *SMALL_STEPS_AND_PAGES, *adapter_flags(*folders.values()))
    server.make_resident(folders)

    before = server.replica()
    completions = server.complete_together(
        [request(random_prompt(length, seed=length), name, GENERATED, seed=length) for name, length in BATCH]
    )
    after = server.replica()

    oracle = Oracle(checkpoint)
    for (name, _), completion in zip(BATCH, completions, strict=True):
        assert len(completion.tokens) == GENERATED
        oracle.check(completion, {} if name == BASE else {folders[name]: 1}, dtype)
    steps, rows, segments = (after[counter] - before[counter] for counter in ("steps", "rows", "segments"))
    assert segments > 2 * steps, "the adapters did not share steps"
    assert rows <= STEP_ROWS * steps
    assert (after["dtype"], after["page_tokens"]) == (dtype, 16)


def test_the_sharded_checkpoint_is_in_several_files(checkpoints):
    assert len(list(checkpoints("llama3").glob("model-*.safetensors"))) > 2


def test_a_stored_head_wins_over_a_config_that_ties_it(dtype, on_device, checkpoints, launcher, tmp_path):
    checkpoint = shutil.copytree(checkpoints("llama"), tmp_path / "tied")
    edit_json(checkpoint / "config.json", lambda config: config.update(tie_word_embeddings=True))
    [completion] = launcher.serve(checkpoint, *on_device).complete_together(
        [request(random_prompt(40), BASE, 40)]
    )
    Oracle(checkpoint).check(completion, {}, dtype)


@pytest.mark.parametrize(("family", "stated"), [("llama", "bfloat16"), ("llama3", "float16")])
def test_weights_lose_no_bits_to_a_config_that_states_another_type(
    family, stated, checkpoints, launcher, tmp_path
):
    checkpoint = shutil.copytree(checkpoints(family), tmp_path / "misstated")
    edit_json(checkpoint / "config.json", lambda config: config.update(dtype=stated))
    [completion] = launcher.serve(checkpoint).complete_together([request(random_prompt(40), BASE, 8)])
    Oracle(checkpoints(family)).check(completion, {}, "float32")


def test_long_rope_switches_exactly_where_transformers_does(
    dtype, on_device, checkpoints, adapters, launcher
):
    checkpoint = checkpoints("phi3")
    adapter = adapters(checkpoint, "all", 5)
    server = launcher.serve(checkpoint, *on_device, *SMALL_STEPS_AND_PAGES, *adapter_flags(adapter))
    oracle = Oracle(checkpoint)
    # The prompt's length against the limit, and the tokens to generate.
    cases = [(-20, 20), (-20, 21), (-20, 22), (-20, 45), (-1, 8), (0, 0), (0, 1), (0, 8), (1, 0), (1, 8)]
    for name, stack in ((BASE, {}), (adapter.name, {adapter: 1})):
        bodies = [request(random_prompt(LONG_ROPE_ABOVE + offset), name, count) for offset, count in cases]
        for body, completion in zip(bodies, server.complete_together(bodies), strict=True):
            assert len(completion.tokens) == body["max_tokens"]
            oracle.check(completion, stack, dtype)
