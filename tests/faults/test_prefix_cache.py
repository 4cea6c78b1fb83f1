"""A cached prefix gives the result of a cold run, and is never shared where it would be stale."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags

PAGES = ("--page-tokens", 32)
LENGTH = 200
FULL_PAGES = 192


def generation(seed, model=BASE, max_tokens=12, **fields):
    """Without `echo`: a prompt that is scored must be computed."""
    return request(random_prompt(LENGTH, seed), model, max_tokens, echo=False, **fields)


def cached(completion):
    return completion.usage["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def server(module_launcher, llama, a, b):
    return module_launcher.serve(llama, *PAGES, *adapter_flags(a, b))


@pytest.fixture(scope="module")
def cold(module_launcher, llama, a, b):
    return module_launcher.serve(llama, *PAGES, "--prefix-cache", "off", *adapter_flags(a, b))


def test_one_long_prompt_to_each_adapter_and_strength_equals_its_cold_result(server, cold):
    bodies = [generation(1, name) for name in ("a", "b", BASE)]
    bodies.append(generation(1, adapters=[{"name": "a", "strength": 0.5}]))
    bodies.append(generation(1, adapters=[{"name": "a"}, {"name": "b"}]))
    expected = [cold.complete(body) for body in bodies]
    assert len({tuple(completion.logprobs) for completion in expected}) == len(bodies)
    for hits in (0, FULL_PAGES):
        for body, cold_result in zip(bodies, expected, strict=True):
            completion = server.complete(body)
            assert cached(completion) == hits
            assert_same(completion, cold_result)
    assert cached(cold.complete(bodies[0])) == 0


def test_a_replaced_adapter_meets_no_stale_kv_and_its_running_request_ends_on_the_old(server, cold, a, b):
    server.load_adapter("swapped", a).raise_for_status()
    running = server.start(generation(2, "swapped", 400, stream=True))
    running.wait_for_tokens(1)
    server.load_adapter("swapped", b, load_inplace=True).raise_for_status()
    repeat = server.complete(generation(2, "swapped"))
    assert cached(repeat) == 0
    assert_same(repeat, cold.complete(generation(2, "b")))
    assert_same(running.result(), cold.complete(generation(2, "a", 400)))


def test_a_salt_shares_with_its_like_and_not_with_an_adapter_of_its_name(server):
    digest = server.http.get("/v1/models/a").json()["digest"]
    salts = ({"cache_salt": "a"}, {"cache_salt": digest}, {"cache_salt": "other"}, {})
    bodies = [generation(3, name, **salt) for name in ("a", BASE) for salt in salts]
    assert [cached(server.complete(body)) for body in bodies] == [0] * len(bodies)
    assert [cached(server.complete(body)) for body in bodies] == [FULL_PAGES] * len(bodies)


def test_a_later_turn_reuses_the_reply_and_keeps_its_penalties(server, cold):
    first = server.complete(generation(4, "a", 40))
    body = request(first.prompt + first.tokens, "a", echo=False, repetition_penalty=1.5)
    second = server.complete(body)
    assert cached(second) == 224
    assert_same(second, cold.complete(body))


def test_a_scored_prompt_is_computed_whole_and_fills_the_cache(server, oracle, a):
    scored = request(random_prompt(LENGTH, 5), "a")
    for _ in range(2):
        completion = server.complete(scored)
        assert cached(completion) == 0
        oracle.check(completion, {a: 1})
    assert cached(server.complete(generation(5, "a", n=3))) == FULL_PAGES
