"""Replicas of several ranks equal PEFT: in one process, and as processes in separate network namespaces."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.adapters import BIAS_VARIANTS, GPT2_VARIANTS, VARIANTS, vocab_of
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.groups import Fleet, save_divisible
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.recipes import RECIPES
from tests.harness.tokenizer import VOCAB_SIZE

# PEFT warns of every adapter on a tied head, and of every saved embedding.
pytestmark = pytest.mark.filterwarnings("ignore:::peft")

PROMPT_LENGTH = 40
GENERATED = 8
SHARDINGS = [(), ("--fully-sharded",)]
EVERYWHERE = {"plain": {"lora_rank": 5}, "wide": {"lora_rank": 27}, "dora": {"use_dora": True}}
# Of the shrunk vocabulary, the last two of 16 ranks have nothing.
MORE_VARIANTS = {
    "llama3": VARIANTS,
    "llama-biased": VARIANTS | BIAS_VARIANTS,
    "gpt2": GPT2_VARIANTS,
    "qwen3": {"head-norms": {"targets": ["v_proj"], "modules_to_save": ["q_norm", "k_norm"]}},
    "sixteen-heads": {
        name: VARIANTS[name] for name in ("both-ends", "saved-linears", "trained-tokens", "grown", "shrunk")
    },
}
MORE_STACKS = {
    "llama3": [{"lora-bias": 0.7, "embedding": -1.2, "plain": 0.6}, {"both-ends": 0.5, "embedding": 1}],
    "gpt2": [{"lora-bias": -0.6, "embeddings": 1.5, "plain": 1}],
}


class RememberingOracle(Oracle):
    """Every split draws the same tokens, bar a near-tie, so their scores are worked out once."""

    def __init__(self, checkpoint):
        super().__init__(checkpoint)
        self._scores = {}

    def score(self, prompt, tokens, stack, dtype):
        key = (tuple(prompt), tuple(tokens), tuple(stack.items()), dtype)
        if key not in self._scores:
            self._scores[key] = super().score(prompt, tokens, stack, dtype)
        return self._scores[key]


@dataclass
class Case:
    checkpoint: Path
    oracle: Oracle
    folders: dict[str, Path]
    stacks: list[dict[str, float]]

    def fleet(self, launcher, hub=None):
        return Fleet(launcher, self.checkpoint, *adapter_flags(*self.folders.values()), hub=hub)

    def body(self, stack):
        """Its prompt has some of the last tokens of the stack's own vocabulary."""
        seed = self.stacks.index(stack)
        vocab = next((vocab_of(self.folders[name]) for name in stack), None) or VOCAB_SIZE
        prompt = [token % vocab for token in random_prompt(PROMPT_LENGTH, seed)]
        prompt[3::8] = range(vocab - 1, vocab - 6, -1)
        chosen = {"adapters": [{"name": name, "strength": value} for name, value in stack.items()]}
        return request(prompt, BASE, GENERATED, seed=seed, **(chosen if stack else {}))

    def check(self, gateway, dtype, stacks=None):
        stacks = stacks or self.stacks
        for stack, completion in zip(
            stacks, gateway.complete_together([*map(self.body, stacks)]), strict=True
        ):
            assert len(completion.tokens) == GENERATED
            self.oracle.check(completion, {self.folders[name]: value for name, value in stack.items()}, dtype)


@pytest.fixture(scope="module")
def cases(tmp_path_factory, adapters):
    @functools.cache
    def case(name):
        checkpoint = save_divisible(name, tmp_path_factory.mktemp(name))
        variants = EVERYWHERE | MORE_VARIANTS.get(name, {})
        folders = {variant: adapters(checkpoint, variant, **options) for variant, options in variants.items()}
        stacks = [{}, *({variant: 1} for variant in folders), {"plain": -0.7, "wide": 0.8}]
        return Case(checkpoint, RememberingOracle(checkpoint), folders, stacks + MORE_STACKS.get(name, []))

    return case


@contextlib.contextmanager
def serving(fleet, workers):
    def is_ready():
        for process in (fleet.scheduler, *workers):
            process.assert_running()
        return [replica["state"] for replica in fleet.gateway.replicas()] == ["ready"]

    wait_for(is_ready, "the replica")
    yield
    for worker in workers:
        worker.kill()
    wait_for(lambda: not fleet.gateway.replicas(), "the replica to leave")


@pytest.mark.parametrize("family", RECIPES)
def test_2_and_4_ranks_equal_peft(family, device, gpus, cases, launcher):
    """On GPUs it runs the splits that there are enough of them for."""
    counts = [tp for tp in (2, 4) if device == "cpu" or tp <= gpus]
    if not counts:
        pytest.skip("needs two GPUs")
    dtype = "float32" if device == "cpu" else "bfloat16"
    case = cases(family)
    fleet = case.fleet(launcher)
    for tp in counts:
        for sharding in SHARDINGS:
            with serving(
                fleet, [fleet.start_worker("--tp", tp, *sharding, "--device", device, "--dtype", dtype)]
            ):
                case.check(fleet.gateway, dtype)


@pytest.mark.parametrize("family", RECIPES)
def test_2_and_4_ranks_equal_peft_in_network_namespaces(family, cases, network, launcher):
    case = cases(family)
    hosts = [network.add_host() for _ in range(4)]
    fleet = case.fleet(launcher, network.hub)
    for tp in (2, 4):
        for sharding in SHARDINGS:
            with serving(fleet, fleet.start_group(hosts[:tp], *sharding)):
                case.check(fleet.gateway, "float32")


def test_16_ranks_share_8_kv_heads_on_one_node_and_on_four(cases, launcher):
    case = cases("sixteen-heads")
    fleet = case.fleet(launcher)
    for sharding in SHARDINGS:
        with serving(fleet, [fleet.start_worker("--tp", 16, *sharding)]):
            case.check(fleet.gateway, "float32")
        with serving(fleet, fleet.start_group([None] * 4, "--tp", 16, *sharding)):
            case.check(fleet.gateway, "float32")


def test_ranks_with_two_threads_each_compute_in_bfloat16(cases, launcher):
    case = cases("llama")
    fleet = case.fleet(launcher)
    with serving(
        fleet, [fleet.start_worker("--tp", 2, "--threads", 4, "--fully-sharded", "--dtype", "bfloat16")]
    ):
        case.check(fleet.gateway, "bfloat16")


def test_a_group_merges_each_variant_and_unmerges(cases, launcher):
    case = cases("llama3")
    fleet = case.fleet(launcher)
    http = fleet.gateway.http
    merged = [
        "dora",
        "lora-bias",
        "both-ends",
        "saved-norms",
        "saved-linears",
        "saved-head",
        "trained-tokens",
    ]
    with serving(fleet, fleet.start_group([None] * 2, "--tp", 4, "--merge", "plain")):
        case.check(fleet.gateway, "float32", [{"plain": 1}])
        for name in merged:
            http.post("/v1/cluster/merge", json={"replica": "group", "adapters": name}).raise_for_status()
            case.check(fleet.gateway, "float32", [{name: 1}])
        assert fleet.replica("group")["adapter_loads"] == 0
        http.post("/v1/cluster/unmerge", json={"replica": "group"}).raise_for_status()
        case.check(fleet.gateway, "float32", [{}, {"wide": 1}])


def test_replicas_of_different_sizes_serve_at_once_and_each_holds_its_slice(cases, launcher):
    case = cases("phi3")
    fleet = case.fleet(launcher)
    splits = {"one": (), "plain": ("--tp", 4), "fully": ("--tp", 4, "--fully-sharded")}
    for name, flags in splits.items():
        fleet.start_worker("--name", name, "--page-tokens", 16, *flags)
    fleet.gateway.wait_until_ready(len(splits))

    def all_have_served():
        case.check(fleet.gateway, "float32", [{"wide": 1}] * 24)
        return all(replica["adapter_loads"] for replica in fleet.gateway.replicas())

    wait_for(all_have_served, "the adapter to spread")
    # With 2 KV heads, a page of one of 4 ranks is half as large.
    assert [fleet.replica(name)["tp"] for name in splits] == [1, 4, 4]
    one, plain, fully = (fleet.replica(name)["adapter_pages"] for name in splits)
    assert 2 * one > plain > fully


@pytest.mark.parametrize("family", ["llama3", "gpt2"])
def test_two_nccl_ranks_that_share_one_gpu_equal_peft(family, gpus, cases, launcher, monkeypatch):
    case = cases(family)
    if not gpus:
        pytest.skip("needs a GPU and the CUDA back end")
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    for transport in ("IB", "P2P", "SHM"):
        monkeypatch.setenv(f"NCCL_{transport}_DISABLE", "1")
    fleet = case.fleet(launcher)
    for sharding in SHARDINGS:
        workers = []
        for node_rank in range(2):
            monkeypatch.setenv("NCCL_HOSTID", f"node-{node_rank}")
            group = ("--group", "group", "--nodes", 2, "--tp", 2, "--node-rank", node_rank)
            device = ("--device", "cuda", "--dtype", "bfloat16", "--gpu-memory-utilization", 0.4)
            workers.append(fleet.start_worker(*group, *sharding, *device))
        with serving(fleet, workers):
            case.check(fleet.gateway, "bfloat16")
