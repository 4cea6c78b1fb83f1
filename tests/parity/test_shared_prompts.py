"""The choices of one prompt compute it once, and each still equals the oracle."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import Completion, request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

CHOICES = 4
TOKENS = 20


def computed_rows(server):
    """Without those of guessed tokens."""
    replica = server.replica()
    return replica["rows"] - replica["draft_tokens"]


@pytest.mark.parametrize("cache", ["on", "off"])
def test_choices_share_a_prompts_pages(cache, dtype, on_device, llama, adapters, launcher):
    adapter = adapters(llama, "all", 5)
    flags = ("--page-tokens", 16, "--prefix-cache", cache, *adapter_flags(adapter))
    server = launcher.serve(llama, *on_device, *flags)
    oracle = Oracle(llama)
    for length in (43, 48):  # The last page is part filled, and full.
        prompt = random_prompt(length, seed=length)
        before = computed_rows(server)
        body = request(prompt, adapter.name, TOKENS, n=CHOICES, echo=False)
        choices = server.http.post("/v1/completions", json=body).raise_for_status().json()["choices"]
        assert computed_rows(server) - before <= length + CHOICES * TOKENS
        assert len({tuple(choice["token_ids"]) for choice in choices}) == CHOICES
        scored = server.complete(request(prompt, adapter.name, 1)).logprobs[:-1]
        for choice in choices:
            logprobs = scored + choice["logprobs"]["token_logprobs"]
            oracle.check(Completion(prompt, choice["token_ids"], logprobs), {adapter: 1}, dtype)
