"""Seeded random traffic on a cramped replica: preemption, eviction, cancellation and chunking at once."""

import random

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import request, wait_for
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags

REQUESTS = 40
CRAMPED = ("--page-tokens", 16, "--max-step-rows", 24, "--max-running-requests", 12)


def random_request(draws, names):
    stack = draws.sample(names, draws.choice([0, 1, 1, 1, 2]))
    scored = draws.random() < 0.7
    return request(
        random_prompt(draws.randint(1, 120), seed=draws.random()),
        max_tokens=draws.choice([0 if scored else 1, 1, 2, 17, 60, 120]),
        adapters=[{"name": name, "strength": draws.choice([1, 0.5])} for name in stack] or None,
        echo=scored,
        stream=draws.random() < 0.5,
        seed=draws.randrange(2**32),
        temperature=draws.choice([0, 0.7, 1]),
        top_k=draws.choice([None, 20]),
        repetition_penalty=draws.choice([1, 1.2]),
        stop_token_ids=draws.sample(range(3, 300), draws.choice([0, 4])),
        priority=draws.choice([0, 0, 1, -1]),
    )


@pytest.mark.parametrize("family", ["mistral", "qwen2", "phi3"])
def test_each_request_equals_its_solo_result_and_no_page_leaks(family, launcher, checkpoints, adapters):
    checkpoint = checkpoints(family)
    folders = [adapters(checkpoint, f"rank-{lora_rank}", lora_rank) for lora_rank in (1, 5, 8)]
    # Behind its window, Mistral holds no page.
    pool = ("--pool-memory", "1MiB" if family == "mistral" else "2MiB")
    server = launcher.serve(checkpoint, *CRAMPED, *pool, *adapter_flags(*folders))
    draws = random.Random(family)
    bodies = [random_request(draws, [folder.name for folder in folders]) for _ in range(REQUESTS)]
    solos = [server.complete(body) for body in bodies]

    before = server.replica()
    with server.process.paused():
        generations = [server.start(body) for body in bodies]
        abandoned = [server.start(body | {"max_tokens": 150}) for body in bodies[::4]]
    for index, (generation, solo) in enumerate(zip(generations, solos, strict=True)):
        assert_same(generation.result(), solo)
        if index % 2 == 0 and abandoned:
            abandoned.pop().close()

    wait_for(lambda: server.replica()["kv_pages"] == 0, "every request's pages to be free")
    for counter in ("preemptions", "adapter_evictions"):
        assert server.replica()[counter] > before[counter]
