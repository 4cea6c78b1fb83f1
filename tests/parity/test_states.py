"""Delta nets keep their answers through the prefix cache, choices, preemption and a lost worker."""

import os
import signal

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, Completion, request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

PROJECTIONS = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]


@pytest.fixture(scope="module")
def checkpoint(checkpoints):
    return checkpoints("qwen3.5")


@pytest.fixture(scope="module")
def adapter(checkpoint, adapters):
    return adapters(checkpoint, "delta", 5, PROJECTIONS)


@pytest.fixture(scope="module")
def oracle(checkpoint):
    return Oracle(checkpoint)


@pytest.fixture(scope="module")
def flags(on_device, adapter):
    return (*on_device, "--page-tokens", 16, *adapter_flags(adapter))


@pytest.fixture(scope="module")
def server(checkpoint, flags, module_launcher):
    return module_launcher.serve(checkpoint, *flags)


def generate(server, prompt, name, **fields):
    """Each choice with the prompt's own scores before it, and the cached tokens. Scoring uses no cache."""
    body = request(prompt, name, 20, echo=False, **fields)
    reply = server.http.post("/v1/completions", json=body).raise_for_status().json()
    scores = server.complete(request(prompt, name, 1, cache_salt="scores")).logprobs[:-1]
    choices = [
        Completion(prompt, choice["token_ids"], scores + choice["logprobs"]["token_logprobs"])
        for choice in reply["choices"]
    ]
    return choices, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_second_turn_starts_from_the_first_ones_state(server, adapter, oracle, dtype):
    prompt = random_prompt(110, 1)
    (first,), cached = generate(server, prompt, adapter.name)
    assert cached == 0
    longer = prompt + first.tokens + random_prompt(9, 2)
    (second,), cached = generate(server, longer, adapter.name)
    assert cached == 96
    oracle.check(second, {adapter: 1}, dtype)
    (of_base,), cached = generate(server, longer, BASE)
    assert cached == 0
    oracle.check(of_base, {}, dtype)


def test_choices_share_the_state_of_their_prompt(server, adapter, oracle, dtype):
    before = server.replica()["rows"]
    choices, _ = generate(server, random_prompt(200, 3), adapter.name, n=4)
    # The prompt runs once more for its scores. Each choice has 20 tokens, and the 8 after the snapshot.
    assert server.replica()["rows"] - before <= 2 * 200 + 4 * 28
    assert len({tuple(choice.tokens) for choice in choices}) == 4
    for choice in choices:
        oracle.check(choice, {adapter: 1}, dtype)


def test_replies_that_outgrow_the_pool_equal_the_oracle(checkpoint, flags, oracle, dtype, launcher):
    server = launcher.serve(checkpoint, *flags, "--pool-memory", "512KiB" if dtype == "float32" else "384KiB")
    completions = server.complete_together(
        [request(random_prompt(12, seed), BASE, 150, seed=seed) for seed in range(3)]
    )
    assert server.replica()["preemptions"] > 0
    for completion in completions:
        oracle.check(completion, {}, dtype)


def test_a_stream_that_loses_its_worker_goes_on_with_the_same_tokens(
    checkpoint, flags, adapter, oracle, device, dtype, launcher
):
    server = launcher.serve(checkpoint, *flags)
    worker = int(server.process.wait_for_log(r"started worker (\d+)")[1])
    body = request(random_prompt(50), adapter.name, 400 if device == "cpu" else 100, stream=True)
    generation = server.start(body)
    generation.wait_for_tokens(10)
    os.kill(worker, signal.SIGKILL)
    completion = generation.result()
    assert server.replica()["steps"] > 0, "the reply had ended before its worker was lost"
    oracle.check(completion, {adapter: 1}, dtype)
    if device == "cpu":  # On a GPU a row's rounding depends on its step.
        assert completion.tokens == server.complete(body).tokens
