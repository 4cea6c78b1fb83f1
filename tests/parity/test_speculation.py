"""Speculation changes no token, and saves steps where a reply repeats itself or follows a grammar."""

import os
import signal

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

# With few tokens to choose from, a random model repeats itself often, but not always.
FEW = {"logit_bias": {"40": 20, "41": 19, "42": 18}}
LETTERS = "(the quick brown fox jumps over [a-c]{2} lazy dogs, [0-9] times; ){4}"


def bodies(adapter, length):
    return [
        request(random_prompt(20), adapter, length, temperature=0),
        request(random_prompt(9, 1), BASE, length, temperature=0, **FEW),
        request(random_prompt(33, 2), adapter, length, temperature=0.4, seed=5, **FEW),
        request(random_prompt(12, 3), adapter, length, temperature=0, frequency_penalty=0.5, **FEW),
    ]


@pytest.mark.parametrize(
    ("family", "ranks"), [("llama", 1), ("llama", 2), ("gemma3", 1), ("qwen3.5", 1), ("qwen3.5", 2)]
)
def test_tokens_are_those_without_speculation(
    family, ranks, device, dtype, on_device, gpus, checkpoints, adapters, launcher
):
    if device != "cpu" and gpus < ranks:
        pytest.skip(f"needs {ranks} GPUs")
    checkpoint = checkpoints(family)
    adapter = adapters(checkpoint, "all", 5)
    flags = (*on_device, "--tp", ranks, "--page-tokens", 16, *adapter_flags(adapter))
    server = launcher.serve(checkpoint, *flags)
    sent = bodies(adapter.name, 100)
    completions = [server.complete(body) for body in sent[:2]] + server.complete_together(sent[2:])
    replica = server.replica()
    assert 50 < replica["accepted_tokens"] < replica["draft_tokens"]
    oracle = Oracle(checkpoint)
    for body, completion in zip(sent, completions, strict=True):
        assert len(completion.tokens) == 100
        oracle.check(completion, {} if body["model"] == BASE else {adapter: 1}, dtype)
    if device == "cpu":  # On a GPU a row's rounding depends on its step.
        plain = launcher.serve(checkpoint, *flags, "--speculation", "off")
        assert [plain.complete(body) for body in sent] == completions
        assert plain.replica()["draft_tokens"] == 0


def test_what_a_grammar_forces_is_drafted(llama, on_device, device, launcher):
    server = launcher.serve(llama, *on_device)
    sent = [
        request([10, 11], BASE, 400, seed=seed, ignore_eos=False, structured_outputs={"regex": LETTERS})
        for seed in range(3)
    ]
    first_phrase = server.complete(sent[0] | {"max_tokens": 20})
    assert server.replica()["draft_tokens"] > 0, "nothing has been repeated yet"
    completions = [server.complete(body) for body in sent]
    assert server.replica()["accepted_tokens"] > 20
    assert all(completion.finish_reason == "stop" for completion in completions)
    if device == "cpu":
        plain = launcher.serve(llama, *on_device, "--speculation", "off")
        assert [plain.complete(body) for body in sent] == completions
        assert completions[0].tokens[:20] == first_phrase.tokens


def test_a_stop_token_within_a_draft_ends_the_reply(llama, launcher):
    server = launcher.serve(llama)
    loop = request([10, 11], BASE, 60, temperature=0, logit_bias={"40": 100, "41": 60})
    stopped = server.complete(loop | {"min_tokens": 0, "frequency_penalty": 2, "stop_token_ids": [41]})
    assert server.replica()["accepted_tokens"] > 5
    counter = f"\nlorafleet_accepted_tokens_total {server.replica()['accepted_tokens']}\n"
    wait_for(lambda: counter in server.http.get("/metrics").text or None, "the metric")
    assert (stopped.tokens, stopped.finish_reason) == ([40] * (len(stopped.tokens) - 1) + [41], "stop")
    assert stopped.usage["completion_tokens"] == len(stopped.tokens)


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_a_lost_worker_changes_no_token(family, checkpoints, launcher):
    checkpoint = checkpoints(family)
    server = launcher.serve(checkpoint)
    worker = int(server.process.wait_for_log(r"started worker (\d+)")[1])
    body = request(random_prompt(9), BASE, 400, temperature=0.4, stream=True, **FEW)
    generation = server.start(body | {"n": 1})
    generation.wait_for_tokens(20)
    os.kill(worker, signal.SIGKILL)
    assert (
        generation.result().tokens == launcher.serve(checkpoint, "--speculation", "off").complete(body).tokens
    )
    server.wait_until_ready()
    assert server.replica()["accepted_tokens"] > 0, "the reply had ended before its worker was lost"
