"""What shares a step with a request, and how many steps are in flight, never changes its result."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags
from tests.harness.tokenizer import EOS_TOKEN_ID

SLOTS = 5
FLAGS = ("--page-tokens", 16, "--max-step-rows", 48, "--max-running-requests", SLOTS)


@pytest.fixture(scope="module")
def server(module_launcher, llama, a, b):
    return module_launcher.serve(llama, *FLAGS, "--steps-in-flight", 2, *adapter_flags(a, b))


@pytest.fixture(scope="module")
def one_step_server(module_launcher, llama, a):
    return module_launcher.serve(llama, *FLAGS, "--steps-in-flight", 1, *adapter_flags(a))


def assert_batch_equals_solo(server, bodies):
    solos = [server.complete(body) for body in bodies]
    before = server.replica()
    together = server.complete_together(bodies)
    after = server.replica()
    for actual, solo in zip(together, solos, strict=True):
        assert_same(actual, solo)
    assert after["segments"] - before["segments"] > 1.5 * (after["steps"] - before["steps"])
    return together


def test_each_row_equals_its_solo_result_while_requests_join_and_leave(server):
    # There are more requests than slots, so one joins whenever one leaves, and takes over its slot.
    bodies = [
        request(random_prompt(3 + 29 * index % 70, seed=index), name, 5 + 17 * index % 45, seed=index)
        for index, name in enumerate(["a", "a", "b", BASE, "a"] * 3)
    ]
    assert_batch_equals_solo(server, bodies)


def test_ranks_5_and_8_with_different_modules_share_steps(server, oracle, a, b):
    bodies = [request(random_prompt(37), name, 60) for name in ("a", "b", "b", "a")]
    for completion, adapter in zip(assert_batch_equals_solo(server, bodies), (a, b, b, a), strict=True):
        oracle.check(completion, {adapter: 1})


def test_one_long_prompt_gives_each_adapter_and_strength_its_own_result(server, oracle, a, b):
    prompt = random_prompt(200)
    for fields, stack in (
        ({"model": "a"}, {a: 1}),
        ({"model": "b"}, {b: 1}),
        ({}, {}),
        ({"adapters": [{"name": "a", "strength": 0.5}]}, {a: 0.5}),
    ):
        oracle.check(server.complete(request(prompt, **fields)), stack)


def test_hanging_up_frees_a_request_and_disturbs_no_other(server):
    body = request(random_prompt(20), "b", 200, stream=True)
    solo = server.complete(body)
    before = server.replica()
    staying = server.start(body)
    leaving = server.start(request(random_prompt(30), "a", 2000, stream=True))
    leaving.wait_for_tokens(3)
    leaving.close()
    assert_same(staying.result(), solo)
    wait_for(lambda: server.replica()["kv_pages"] == 0, "the cancelled request's pages")
    assert server.replica()["rows"] - before["rows"] < 2000, "the cancelled request ran to its end"


def test_stopping_on_length_is_exact_with_two_steps_in_flight(server, one_step_server):
    prompt = random_prompt(15)
    longest = one_step_server.complete(request(prompt, "a", 40))
    bodies = [request(prompt, "a", count) for count in (1, 2, 3, 16, 17, 18, 33, 40)]
    for body, two, one in zip(
        bodies, server.complete_together(bodies), one_step_server.complete_together(bodies), strict=True
    ):
        assert (two.tokens, two.finish_reason) == (longest.tokens[: body["max_tokens"]], "length")
        assert two.usage["completion_tokens"] == body["max_tokens"]
        assert_same(two, one)


@pytest.mark.parametrize("stream", [False, True])
def test_stopping_on_end_of_text_is_exact_with_two_steps_in_flight(stream, server, one_step_server):
    endless = [
        request(random_prompt(15), "a", 60, seed=seed, logit_bias={EOS_TOKEN_ID: bias}, stream=stream)
        for seed, bias in enumerate([100, 7, 7, 7, 8, 8, 8, 9, 9])
    ]
    expected = [run.tokens[: run.tokens.index(EOS_TOKEN_ID) + 1] for run in server.complete_together(endless)]
    assert len({len(tokens) for tokens in expected}) > 3

    # At the last count, end-of-text is also the last token allowed.
    for spare in (20, 1, 0):
        bodies = [
            body | {"ignore_eos": False, "max_tokens": len(tokens) + spare}
            for body, tokens in zip(endless, expected, strict=True)
        ]
        for tokens, two, one in zip(
            expected, server.complete_together(bodies), one_step_server.complete_together(bodies), strict=True
        ):
            assert (two.tokens, two.finish_reason) == (tokens, "stop")
            assert_same(two, one)
