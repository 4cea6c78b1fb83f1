"""A pool too small for all that is asked of it: eviction, waiting and preemption change no result."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, RequestError, request, wait_for
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags
from tests.harness.traffic import repeating

# 32 pages. One holds 32 tokens or 8 tiles, and an all-module adapter takes 58 tiles for each 8 ranks.
TINY_POOL = ("--pool-memory", "2MiB", "--page-tokens", 32, "--overdue-ms", 50)
PROMPT = random_prompt(20)


@pytest.fixture(scope="module")
def large(llama, adapters):
    """29 pages: no other adapter fits beside it."""
    return adapters(llama, "large", 32)


def test_an_adapter_in_the_pages_of_an_evicted_one_equals_a_fresh_server(
    launcher, llama, adapters, large, oracle
):
    query_only = adapters(llama, "query-only", 61, ["q_proj"])
    flags = (*TINY_POOL, *adapter_flags(large, query_only))
    used, fresh = launcher.serve(llama, *flags), launcher.serve(llama, *flags)
    first = used.complete(request(PROMPT, "large"))
    second = used.complete(request(PROMPT, "query-only"))
    assert used.replica()["adapter_evictions"] == 1
    assert second == fresh.complete(request(PROMPT, "query-only"))
    oracle.check(second, {query_only: 1})
    assert used.complete(request(PROMPT, "large")) == first


def test_more_adapters_in_flight_than_the_pool_holds_all_finish(launcher, llama, adapters, oracle):
    folders = [adapters(llama, f"many-{index}", 5 + index) for index in range(9)]
    server = launcher.serve(llama, *TINY_POOL, *adapter_flags(*folders))
    completions = server.complete_together([request(PROMPT, folder.name, 30) for folder in folders * 2])
    for folder, completion in zip(folders * 2, completions, strict=True):
        assert len(completion.tokens) == 30
        oracle.check(completion, {folder: 1})
    assert server.replica()["adapter_evictions"] >= len(folders) - 3


def test_a_stream_of_requests_for_a_resident_adapter_does_not_starve_a_large_one(
    launcher, llama, a, large, oracle
):
    server = launcher.serve(llama, *TINY_POOL, *adapter_flags(a, large))
    # Their lengths differ, so there is never a moment when none of them holds `a`.
    with repeating(server, [request(PROMPT, "a", count) for count in (53, 71, 89, 101)]) as results:
        oracle.check(server.complete(request(PROMPT, "large")), {large: 1})
    for first, *repeats in results:
        for repeat in repeats:
            assert_same(repeat, first)


def test_a_preempted_request_gives_the_same_tokens(launcher, llama, a, b):
    server = launcher.serve(llama, *TINY_POOL, *adapter_flags(a, b))
    # Each grows from 1 page to 8. The penalties are state that a resume must rebuild.
    penalties = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.2}
    bodies = [
        request(random_prompt(20, seed), name, 230, seed=seed, **(penalties if seed % 2 else {}))
        for seed, name in enumerate(["a", "b", BASE] * 2)
    ]
    solos = [server.complete(body) for body in bodies]
    assert server.replica()["preemptions"] == 0
    for actual, solo in zip(server.complete_together(bodies), solos, strict=True):
        assert_same(actual, solo)
    assert server.replica()["preemptions"] > 0


def test_a_request_that_fits_no_empty_pool_gets_400(launcher, llama, large):
    server = launcher.serve(llama, *TINY_POOL, *adapter_flags(large))
    assert server.replica()["total_pages"] == 32
    for body in (request(random_prompt(1100)), request(random_prompt(100), "large")):
        with pytest.raises(RequestError, match="pool") as refusal:
            server.complete(body)
        assert refusal.value.status == 400
    # These fill the pool to its last page.
    for body in (request(random_prompt(1000), BASE, 24), request(random_prompt(72), "large", 24)):
        assert len(server.complete(body).tokens) == 24


@pytest.mark.slow
def test_loading_and_unloading_1000_times_fails_no_request_and_leaks_no_page(launcher, llama, adapters, a):
    folders = [adapters(llama, f"churn-{lora_rank}", lora_rank, ["v_proj"]) for lora_rank in (1, 2, 9)]
    server = launcher.serve(llama, *TINY_POOL, *adapter_flags(a))
    expected = {}
    with repeating(server, [request(PROMPT, "a", 100)]) as (background,):
        for cycle in range(1000):
            folder = folders[cycle % len(folders)]
            server.load_adapter("churn", folder).raise_for_status()
            if cycle % 4 == 0:
                completion = server.complete(request(PROMPT[:4], "churn", 1))
                assert_same(completion, expected.setdefault(folder, completion))
            server.unload_adapter("churn").raise_for_status()
    assert len({tuple(completion.logprobs) for completion in expected.values()}) == len(folders)
    for completion in background:
        assert_same(completion, background[0])

    server.unload_adapter("a").raise_for_status()
    wait_for(lambda: server.replica()["free_pages"] == 32, "every page to be free")
    assert server.model_names() == [BASE]
