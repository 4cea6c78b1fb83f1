"""A replica with adapters folded into its weights equals PEFT, and gets the base's bits back afterwards."""

import pytest

from tests.harness.adapters import VARIANTS
from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

PROMPT = random_prompt(40)
MERGED_VARIANTS = (
    "dora",
    "lora-bias",
    "embedding",
    "both-ends",
    "saved-norms",
    "saved-head",
    "trained-tokens",
)


@pytest.fixture(scope="module")
def tied(checkpoints):
    return checkpoints("llama3")


@pytest.fixture(scope="module")
def folders(tied, adapters):
    variants = {name: adapters(tied, name, **VARIANTS[name]) for name in MERGED_VARIANTS}
    return variants | {"plain": adapters(tied, "plain", 7)}


@pytest.fixture(scope="module")
def server(module_launcher, tied, folders, on_device):
    return module_launcher.serve(tied, *on_device, "--name", "only", *adapter_flags(*folders.values()))


def merge(server, stack):
    server.http.post("/v1/cluster/merge", json={"replica": "only", "adapters": stack}).raise_for_status()


def unmerge(server):
    server.http.post("/v1/cluster/unmerge", json={"replica": "only"}).raise_for_status()


def test_each_merged_variant_and_a_stack_equal_peft(server, tied, folders, dtype):
    oracle = Oracle(tied)
    for name, folder in folders.items():
        merge(server, name)
        oracle.check(server.complete(request(PROMPT, name)), {folder: 1}, dtype)
    merge(server, "plain:0.7,both-ends")
    stack = [{"name": "both-ends"}, {"name": "plain", "strength": 0.7}]
    completion = server.complete(request(PROMPT, adapters=stack))
    oracle.check(completion, {folders["plain"]: 0.7, folders["both-ends"]: 1}, dtype)
    assert server.replica()["adapter_loads"] == 0


def test_the_base_has_the_same_bits_after_100_merges_and_unmerges(server, folders):
    unmerge(server)
    before = server.complete(request(PROMPT))
    names = list(folders)
    for cycle in range(100):
        merge(server, names[cycle % len(names)])
        if cycle % 25 == 0:
            assert server.complete(request(PROMPT, names[cycle % len(names)])).logprobs != before.logprobs
        unmerge(server)
    assert server.complete(request(PROMPT)) == before
