"""A merged checkpoint, loaded by transformers, equals PEFT with the adapters."""

import json
import resource
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.harness.adapters import (
    BIAS_VARIANTS,
    GPT2_VARIANTS,
    GROWN_VOCAB,
    SHRUNK_VOCAB,
    TRAINED_TOKENS,
    VARIANTS,
    WEIGHTS_FILE,
    edit_json,
    edit_tensors,
    vocab_of,
)
from tests.harness.checkpoints import random_prompt
from tests.harness.oracle import FLOAT32_TOLERANCE, MIN_EFFECT, with_adapters
from tests.harness.paddle import save_paddle
from tests.harness.recipes import RECIPES
from tests.harness.tokenizer import VOCAB_SIZE
from tests.model.conftest import BIN_DIR

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::peft.utils.PeftWarning")

UNTIED, TIED = "llama", "llama3"
ENSURED = {"targets": ["v_proj"], "ensure_weight_tying": True}
NEW_TOKENS = list(range(VOCAB_SIZE, GROWN_VOCAB))
# No family has a place for a bias on the head.
MERGEABLE = VARIANTS | {
    "lora-bias": {"targets": ["v_proj", "gate_proj"], "lora_bias": True},
    "head": {"targets": ["lm_head"]},
    "head-tokens": {"targets": ["v_proj"], "trainable_token_indices": {"lm_head": TRAINED_TOKENS}},
    "other-tokens": {
        "targets": ["v_proj"],
        "trainable_token_indices": {"embed_tokens": TRAINED_TOKENS, "lm_head": [4, 9, 17]},
    },
    "grown-tokens": {"targets": ["v_proj"], "vocab": GROWN_VOCAB, "trainable_token_indices": NEW_TOKENS},
    "grown-saved-head": {"targets": ["v_proj"], "vocab": GROWN_VOCAB, "modules_to_save": ["lm_head"]},
    "shrunk-head": {"targets": ["lm_head"], "vocab": SHRUNK_VOCAB},
}
TIED_VARIANTS = {
    "tied-copies": ENSURED | {"modules_to_save": ["lm_head"]},
    "tied-loras": ENSURED | {"targets": ["embed_tokens"]},
    "tied-doras": ENSURED | {"targets": ["lm_head"], "use_dora": True},
    "tokens-and-head": {"targets": ["lm_head"], "trainable_token_indices": TRAINED_TOKENS},
}
# The merge of any other variant unties a tied base.
KEEP_THE_TIE = {
    *("plain", "dora", "dora-rslora", "lora-bias", "saved-norms", "saved-linears", *BIAS_VARIANTS),
    *("trained-tokens", "grown", "grown-tokens", "shrunk", "tied-copies", "tied-loras"),
}
CASES = [
    *((recipe, "plain", {"lora_rank": 5}) for recipe in RECIPES),
    *((recipe, *variant) for recipe in (UNTIED, TIED) for variant in MERGEABLE.items()),
    *((TIED, *variant) for variant in TIED_VARIANTS.items()),
    *(("gpt2", *variant) for variant in GPT2_VARIANTS.items()),
    ("gpt2", "grown-dora", {"targets": ["wte"], "vocab": GROWN_VOCAB, "use_dora": True}),
    ("qwen2", "all-biases", BIAS_VARIANTS["all-biases"]),
    ("qwen3", "lora-bias", {"targets": ["k_proj"], "lora_bias": True}),
    ("qwen3", "saved-norms", {"targets": ["v_proj"], "modules_to_save": ["q_norm", "k_norm"]}),
    ("phi3", "dora", {"use_dora": True}),
]


def arguments_of(base, destination, stack, dtype="float32", shard_bytes=10**9):
    return [
        "merge",
        base,
        destination,
        dtype,
        shard_bytes,
        *(part for item in stack.items() for part in item),
    ]


def load(folder):
    model, found = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(found.values()), found
    return model


def with_peft(base, stack, vocab=None):
    model = load(base)
    if vocab := vocab or vocab_of(next(iter(stack))):
        model.resize_token_embeddings(vocab, mean_resizing=False)
    return with_adapters(model, stack)


def logprobs(model, prompt):
    with torch.no_grad():
        return model(input_ids=torch.tensor([prompt]), use_cache=False).logits[0].log_softmax(-1)


def assert_equals_peft(merged, base, stack, vocab=None):
    expected_model = with_peft(base, stack, vocab)
    vocab = expected_model.config.vocab_size
    shared = min(vocab, VOCAB_SIZE)
    prompt = [token % shared for token in random_prompt(47)]
    expected = logprobs(expected_model, [*prompt, vocab - 1])
    actual = logprobs(load(merged), [*prompt, vocab - 1])
    torch.testing.assert_close(actual, expected, rtol=0, atol=FLOAT32_TOLERANCE)
    effect = (logprobs(load(base), prompt)[:, :shared] - expected[:-1, :shared]).abs().mean()
    assert effect > MIN_EFFECT["float32"] * FLOAT32_TOLERANCE


def tensors_in(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


@pytest.fixture
def merged(tmp_path):
    yield tmp_path / "merged"
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(("recipe", "name", "options"), CASES, ids=[f"{case[0]}-{case[1]}" for case in CASES])
def test_a_merged_variant_equals_peft(recipe, name, options, checkpoints, adapters, probe, merged):
    base = checkpoints(recipe)
    stack = {adapters(base, name, **options): 1}
    summary = probe(*arguments_of(base, merged, stack))
    assert_equals_peft(merged, base, stack, options.get("vocab"))
    assert summary["untied"] == (recipe in (TIED, "qwen3", "gpt2") and name not in KEEP_THE_TIE)


@pytest.mark.parametrize("recipe", [UNTIED, TIED])
def test_a_merged_stack_equals_peft_at_those_strengths(recipe, checkpoints, adapters, probe, merged):
    base = checkpoints(recipe)
    stack = {
        adapters(base, "plain", lora_rank=5): 0.7,
        adapters(base, "both-ends", **MERGEABLE["both-ends"]): -1.25,
        adapters(base, "lora-bias", **MERGEABLE["lora-bias"]): 0.5,
    }
    probe(*arguments_of(base, merged, stack))
    assert_equals_peft(merged, base, stack)


def test_new_tokens_need_no_saved_embedding_if_all_were_trained(
    checkpoints, adapters, probe, merged, tmp_path
):
    def stripped(recipe):
        base = checkpoints(recipe)
        folder = shutil.copytree(
            adapters(base, "grown-tokens", **MERGEABLE["grown-tokens"]), tmp_path / recipe
        )
        whole = ("base_layer.weight", "lm_head.weight")
        edit_tensors(
            folder / WEIGHTS_FILE,
            lambda saved: [saved.pop(name) for name in list(saved) if name.endswith(whole)],
        )
        return base, {folder: 1}

    base, stack = stripped(UNTIED)
    assert "lacks the new rows of lm_head" in probe.refusal(*arguments_of(base, merged, stack))
    base, stack = stripped(TIED)
    probe(*arguments_of(base, merged, stack))
    assert_equals_peft(merged, base, stack, GROWN_VOCAB)


@pytest.mark.parametrize(
    ("recipe", "saved_in", "is_copy"),
    [(TIED, torch.float32, True), (TIED, torch.float16, True), (UNTIED, torch.bfloat16, False)],
)
def test_a_saved_head_is_dropped_only_if_that_equals_peft(
    recipe, saved_in, is_copy, checkpoints, adapters, probe, merged, tmp_path
):
    base = checkpoints(recipe)
    folder = shutil.copytree(adapters(base, "head", **MERGEABLE["head"]), tmp_path / "head")
    head = "base_model.model.lm_head.base_layer.weight"
    edit_tensors(folder / WEIGHTS_FILE, lambda saved: saved.update({head: saved[head].to(saved_in)}))
    adapter = probe("adapter", base, folder)
    assert (adapter["runs_alone"] == "") == is_copy
    assert ("rounded to BF16" in str(adapter["warnings"])) != is_copy
    probe(*arguments_of(base, merged, {folder: 1}))
    assert_equals_peft(merged, base, {folder: 1})


@pytest.mark.parametrize(
    "name", ["dora-ends", "saved-linears", "trained-tokens", "grown-saved", "tied-copies"]
)
def test_a_raw_state_dict_equals_what_peft_saves(name, checkpoints, adapters, probe, merged, tmp_path):
    base = checkpoints(TIED)
    saved = adapters(base, name, **(VARIANTS | TIED_VARIANTS)[name])
    raw = shutil.copytree(saved, tmp_path / "raw")
    state = with_peft(base, {saved: 1}).state_dict()
    save_file({key: tensor.contiguous().clone() for key, tensor in state.items()}, raw / WEIGHTS_FILE)
    assert probe("adapter", base, raw) == probe("adapter", base, saved)
    probe(*arguments_of(base, merged, {raw: 1}))
    assert_equals_peft(merged, base, {saved: 1})


@pytest.mark.parametrize("recipe", [TIED, "llama-biased", "phi3", "gpt2"])
def test_at_no_strength_the_bases_tensors_come_back_in_their_type(
    recipe, checkpoints, adapters, probe, merged
):
    base = checkpoints(recipe)
    merged.mkdir()
    summary = probe(*arguments_of(base, merged, {adapters(base, "plain", lora_rank=5): 0}, "auto", 2_000_000))
    torch.testing.assert_close(tensors_in(merged), tensors_in(base), rtol=0, atol=0)
    assert (
        summary["bytes"] == summary["reported"] == sum(tensor.nbytes for tensor in tensors_in(base).values())
    )
    assert summary["shards"] == len(list(merged.glob("*.safetensors"))) > 1
    assert AutoModelForCausalLM.from_pretrained(merged).dtype == RECIPES[recipe].stored_dtype
    assert probe("spec", merged) == probe("spec", base)
    assert all(file.is_file() for file in merged.iterdir())


def test_a_narrower_type_rounds_each_weight_once(llama, adapters, probe, tmp_path):
    for dtype in ("float32", "bfloat16"):
        probe(*arguments_of(llama, tmp_path / dtype, {adapters(llama, "plain", lora_rank=5): 1}, dtype))
    rounded = {name: tensor.bfloat16() for name, tensor in tensors_in(tmp_path / "float32").items()}
    torch.testing.assert_close(tensors_in(tmp_path / "bfloat16"), rounded, rtol=0, atol=0)


def test_the_adapters_tokenizer_and_template_replace_the_bases(llama, adapters, probe, tmp_path):
    probe(*arguments_of(llama, tmp_path / "plain", {adapters(llama, "plain", lora_rank=5): 1}))
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json"):
        assert (tmp_path / "plain" / name).read_bytes() == (llama / name).read_bytes()

    folder = shutil.copytree(adapters(llama, "grown", **VARIANTS["grown"]), tmp_path / "grown")
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    probe(*arguments_of(llama, tmp_path / "tokens", {folder: 1}))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "tokens")
    assert (len(tokenizer), tokenizer.chat_template) == (
        GROWN_VOCAB,
        AutoTokenizer.from_pretrained(llama).chat_template,
    )

    # As older versions of transformers saved it. A file of the base's would win over this.
    edit_json(folder / "tokenizer_config.json", lambda config: config.update(chat_template="{{ messages }}"))
    probe(*arguments_of(llama, tmp_path / "template", {folder: 1}))
    assert AutoTokenizer.from_pretrained(tmp_path / "template").chat_template == "{{ messages }}"


def test_a_base_in_paddles_layout_is_merged_into_transformers_layout(
    checkpoints, adapters, probe, merged, tmp_path
):
    ernie = checkpoints("ernie4.5")
    stack = {adapters(ernie, "plain", lora_rank=5): 1}
    probe(*arguments_of(save_paddle(ernie, tmp_path, "floats").folder, merged, stack))
    assert_equals_peft(merged, ernie, stack)


def test_what_cannot_be_merged_is_refused_and_leaves_nothing(checkpoints, llama, adapters, probe, merged):
    plain, dora = adapters(llama, "plain", lora_rank=5), adapters(llama, "dora", **VARIANTS["dora"])
    mistral = checkpoints("mistral")
    for base, stack, dtype, cause in [
        (llama, {plain: 1, dora: 1}, "auto", "adapter 2 of the 2 cannot be stacked: it uses DoRA"),
        (llama, {dora: 0.5}, "auto", "strength 1, not 0.5"),
        (llama, {plain: "nan"}, "auto", "finite"),
        (llama, {plain: 1e8}, "float16", "float16 cannot hold"),
        (llama, {adapters(llama, "lora-bias", **VARIANTS["lora-bias"]): 1}, "auto", "gives lm_head a bias"),
        (mistral, {adapters(mistral, "lora-bias", **MERGEABLE["lora-bias"]): 1}, "auto", "v_proj a bias"),
    ]:
        assert cause in probe.refusal(*arguments_of(base, merged, stack, dtype))
        assert not list(merged.parent.iterdir())


def test_a_stack_may_hold_a_copy_of_the_bases_template_but_no_other(llama, adapters, probe, tmp_path):
    plain = adapters(llama, "plain", lora_rank=5)
    trained = shutil.copytree(plain, tmp_path / "trained")
    AutoTokenizer.from_pretrained(llama).save_pretrained(trained)
    probe(*arguments_of(llama, tmp_path / "copied", {plain: 1, trained: 0.5}))
    (trained / "chat_template.jinja").write_text("{{ messages }}")
    for stack in ({plain: 1, trained: 1}, {trained: 0.5}):
        assert "its own chat template" in probe.refusal(*arguments_of(llama, tmp_path / "own", stack))


def test_a_destination_that_holds_something_is_kept(llama, probe, merged):
    merged.mkdir()
    (merged / "config.json").write_text("{}")
    for destination in (merged, merged / "config.json"):
        assert "not an empty folder" in probe.refusal(*arguments_of(llama, destination, {}))
    assert [json.loads(file.read_text()) for file in merged.iterdir()] == [{}]


def test_a_write_that_fails_midway_names_the_file_and_leaves_nothing(llama, merged):
    result = subprocess.run(
        [BIN_DIR / "model_probe", *map(str, arguments_of(llama, merged, {}))],
        capture_output=True,
        text=True,
        timeout=60,
        restore_signals=False,  # Python ignores SIGXFSZ, so the write fails as on a full disk.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
    )
    assert (result.returncode, result.stderr) == (
        1,
        f"cannot write {merged}/model.safetensors: File too large",
    )
    assert not list(merged.parent.iterdir())
