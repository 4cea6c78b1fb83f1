"""Published models, with the example adapters and with one that somebody else trained."""

import os
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.harness.client import BASE, request
from tests.harness.demo import QUESTION, VOICES, check_one_batch, download, serve_demo
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

pytestmark = pytest.mark.network


@pytest.fixture(scope="module")
def demo(on_device, module_launcher):
    return serve_demo(module_launcher, *on_device, "--pool-memory", "256MiB")


def test_the_demo_model_and_its_adapters_equal_the_oracle(demo, dtype):
    check_one_batch(demo, dtype, generated=24)


@pytest.mark.parametrize("name", [BASE, *VOICES])
def test_each_example_adapter_answers_in_its_own_voice(name, demo):
    body = {"model": name, "messages": QUESTION, "temperature": 0, "max_tokens": 80}
    (choice,) = demo.http.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"]
    answer = choice["message"]["content"]
    heard = [voice for voice, marks in VOICES.items() if any(mark in answer for mark in marks)]
    assert heard == ([] if name == BASE else [name]), answer
    assert "Paris" in answer
    assert choice["finish_reason"] == "stop"


def test_distilgpt2_with_a_third_party_adapter_equals_the_oracle(dtype, on_device, launcher):
    if "LORAFLEET_TEST_ADAPTERS" not in os.environ:
        pytest.skip("LORAFLEET_TEST_ADAPTERS does not name a folder that holds distilgpt2-medical")
    adapter = Path(os.environ["LORAFLEET_TEST_ADAPTERS"]) / "distilgpt2-medical"
    checkpoint = download("distilbert/distilgpt2")
    server = launcher.serve("distilbert/distilgpt2", *on_device, *adapter_flags(adapter))
    # The adapter is mild, and GPT-2's logits are coarse in bfloat16. This continuation shows it clearly.
    prompt = AutoTokenizer.from_pretrained(checkpoint).encode("Patient: I have a headache.\nDoctor:")
    base, adapted = server.complete_together(
        [request(prompt, name, 48, temperature=0) for name in (BASE, adapter.name)]
    )
    oracle = Oracle(checkpoint)
    oracle.check(base, {}, dtype)
    oracle.check(adapted, {adapter: 1}, dtype)
