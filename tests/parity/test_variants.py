"""Each of PEFT's variants equals PEFT: alone, and in one batch with the others, stacks and the base."""

import functools
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.adapters import (
    BIAS_VARIANTS,
    GPT2_VARIANTS,
    GROWN_VOCAB,
    SHRUNK_VOCAB,
    VARIANTS,
    vocab_of,
)
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.processes import Server, adapter_flags
from tests.harness.tokenizer import VOCAB_SIZE

# PEFT warns of every adapter on a tied head, and of every saved embedding.
pytestmark = pytest.mark.filterwarnings("ignore:::peft")

PROMPT_LENGTH = 40
GENERATED = 24
MODELS = {
    "llama3": VARIANTS,  # Its head is tied.
    "llama-biased": VARIANTS | BIAS_VARIANTS,  # Its head is not.
    "gpt2": GPT2_VARIANTS,
    "qwen3": {
        "head-norms": {"targets": ["v_proj"], "modules_to_save": ["q_norm", "k_norm"]},
        "key-norm": {
            "targets": ["q_proj", "k_proj"],
            "use_dora": True,
            "modules_to_save": ["1.self_attn.k_norm"],
        },
    },
}
STACKS = {
    "llama3": [{"lora-bias": 0.7, "embedding": -1.2, "plain": 0.6}, {"both-ends": 0.5, "embedding": 1}],
    "gpt2": [{"lora-bias": -0.6, "embeddings": 1.5, "plain": 1}],
}


@dataclass
class Served:
    server: Server
    oracle: Oracle
    folders: dict[str, Path]
    stacks: list[dict[str, float]]


@pytest.fixture(scope="session")
def oracles():
    """One a checkpoint, so that each type's tests reuse the float32 models."""
    return functools.cache(Oracle)


@pytest.fixture(scope="module", params=MODELS)
def served(request, checkpoints, adapters, oracles, on_device, module_launcher):
    checkpoint = checkpoints(request.param)
    variants = MODELS[request.param] | {"plain": {"lora_rank": 5}}
    folders = {name: adapters(checkpoint, name, **options) for name, options in variants.items()}
    server = module_launcher.serve(checkpoint, *on_device, *adapter_flags(*folders.values()))
    stacks = [{name: 1} for name in folders] + STACKS.get(request.param, []) + [{}]
    yield Served(server, oracles(checkpoint), folders, stacks)
    server.process.stop()


def body_for(served, stack, seed):
    """Its prompt has some of the last tokens of the stack's own vocabulary."""
    vocab = next((vocab_of(served.folders[name]) for name in stack), None) or VOCAB_SIZE
    prompt = [token % vocab for token in random_prompt(PROMPT_LENGTH, seed)]
    prompt[3::8] = range(vocab - 1, vocab - 6, -1)
    body = request(prompt, BASE, GENERATED, seed=seed)
    if stack:
        body["adapters"] = [{"name": name, "strength": strength} for name, strength in stack.items()]
    return body


def test_each_variant_equals_peft_alone_and_all_in_one_batch(served, dtype):
    bodies = [body_for(served, stack, seed) for seed, stack in enumerate(served.stacks)]
    alone = [served.server.complete(body) for body in bodies]
    before = served.server.replica()
    together = served.server.complete_together(bodies)
    after = served.server.replica()

    failures = []
    for stack, solo, batched in zip(served.stacks, alone, together, strict=True):
        # On the CPU a row's batch changes no bit of it.
        for completion in (
            [solo] if (solo.tokens, solo.logprobs) == (batched.tokens, batched.logprobs) else [solo, batched]
        ):
            assert len(completion.tokens) == GENERATED
            try:
                served.oracle.check(completion, {served.folders[n]: s for n, s in stack.items()}, dtype)
            except AssertionError as failure:
                failures.append(str(failure))
    assert not failures, "\n".join(failures)
    steps, segments = (after[counter] - before[counter] for counter in ("steps", "segments"))
    assert segments > len(served.stacks) / 3 * steps, "the adapters did not share steps"


def test_only_an_adapter_with_extra_tokens_draws_them(dtype, on_device, checkpoints, adapters, launcher):
    checkpoint = checkpoints("llama3")
    vocabs = {"grown": GROWN_VOCAB, "shrunk": SHRUNK_VOCAB, "dora": VOCAB_SIZE}
    folders = [adapters(checkpoint, name, **VARIANTS[name]) for name in vocabs]
    server = launcher.serve(checkpoint, *on_device, *adapter_flags(*folders))
    vocabs[BASE] = VOCAB_SIZE
    bodies = [request([5, 6, 7], name, 200, temperature=2, repetition_penalty=2) for name in vocabs]
    for vocab, completion in zip(vocabs.values(), server.complete_together(bodies), strict=True):
        assert vocab - 15 < max(completion.tokens) < vocab
