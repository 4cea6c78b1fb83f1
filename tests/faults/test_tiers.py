"""An adapter's way to the pool: the scheduler, the worker's disk, the host cache."""

import re

import httpx

from tests.harness.checkpoints import random_prompt
from tests.harness.client import request, wait_for
from tests.harness.oracle import assert_same
from tests.harness.processes import Server, adapter_flags

PROMPT = random_prompt(20)
# 10 pages: `a` takes 8 and `b` 5, so each evicts the other.
ONE_AT_A_TIME = ("--pool-memory", "640KiB", "--page-tokens", 32)


class Tiers:
    """A server with no worker of its own, and workers that share one cache folder."""

    def __init__(self, launcher, model, folder, *adapters):
        self._launcher, self._model, self.folder = launcher, model, folder
        self._endpoint = launcher.reserve_endpoint()
        flags = ("--replicas", 0, "--listen", self._endpoint, *adapter_flags(*adapters))
        self.server = Server(launcher.start("serve", model, *flags))
        self._worker = None

    def stop_worker(self):
        if self._worker:
            self._worker.stop()

    def replace_worker(self, *flags):
        self.stop_worker()
        self._port = self._launcher.reserve_endpoint().rpartition(":")[2]
        own = ("--scheduler", self._endpoint, "--disk-cache-dir", self.folder, "--metrics-port", self._port)
        self._worker = self._launcher.start("worker", self._model, *own, *ONE_AT_A_TIME, *flags)

    def loads(self):
        text = httpx.get(f"http://127.0.0.1:{self._port}/metrics", trust_env=False).text
        found = re.findall(r"^lorafleet_worker_adapter_(\w+)_total (\d+)", text, re.MULTILINE)
        return {tier: int(count) for tier, count in found}


def test_an_evicted_adapter_comes_back_from_the_nearest_tier(launcher, llama, a, b, oracle, tmp_path):
    for flags, loads in (
        (("--disk-cache", 0, "--host-cache", 0), {"fetches": 4, "disk_hits": 0, "host_hits": 0}),
        (("--host-cache", 0), {"fetches": 2, "disk_hits": 2, "host_hits": 0}),
        ((), {"fetches": 0, "disk_hits": 2, "host_hits": 2}),
    ):
        # A scheduler that knew the adapters as hot would have the worker prefetch them.
        tiers = Tiers(launcher, llama, tmp_path, a, b)
        tiers.replace_worker(*flags)
        for folder in (a, b, a, b):
            oracle.check(tiers.server.complete(request(PROMPT, folder.name)), {folder: 1})
        assert tiers.loads() == loads
        tiers.stop_worker()


def test_a_new_replica_prefetches_the_adapters_in_use(launcher, llama, a, b, tmp_path):
    tiers = Tiers(launcher, llama, tmp_path, a, b)
    tiers.replace_worker("--disk-cache", 0)
    tiers.server.complete(request(PROMPT, "a"))
    tiers.stop_worker()
    wait_for(lambda: not tiers.server.replicas(), "the first worker to leave")
    tiers.replace_worker("--disk-cache", 0)
    tiers.server.wait_until_ready()
    wait_for(lambda: tiers.loads()["fetches"], "a fetch that no request asked for")
    tiers.server.complete(request(PROMPT, "a"))
    assert tiers.loads()["fetches"] == 1


def test_a_damaged_copy_on_the_workers_disk_is_fetched_again(launcher, llama, a, tmp_path):
    tiers = Tiers(launcher, llama, tmp_path, a)
    tiers.replace_worker()
    expected = tiers.server.complete(request(PROMPT, "a"))
    (weights,) = tmp_path.glob("*/*/adapter_model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    tiers.replace_worker()
    assert_same(tiers.server.complete(request(PROMPT, "a")), expected)
    assert tiers.loads()["fetches"] == 1


def test_the_adapter_of_a_waiting_request_is_in_host_memory_by_its_turn(launcher, llama, a, b, tmp_path):
    tiers = Tiers(launcher, llama, tmp_path, a, b)
    tiers.replace_worker("--max-running-requests", 1, "--pool-memory", "8MiB")
    tiers.server.complete(request(PROMPT, "a"))
    first = tiers.server.start(request(PROMPT, "a", 1500, stream=True, echo=False, logprobs=None))
    second = tiers.server.start(request(PROMPT, "b"))
    first.result()
    second.result()
    assert tiers.loads() == {"fetches": 2, "disk_hits": 0, "host_hits": 1}
