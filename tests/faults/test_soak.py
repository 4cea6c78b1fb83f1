"""Random faults, loads and disconnects for --soak-seconds. No reply changes, and nothing leaks."""

import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.harness.archives import files_of, tar_of
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.cluster import Cluster
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags

CLIENTS = 5
LINK_TIMEOUT_S = 1.5
CRAMPED = ("--pool-memory", "3MiB", "--host-cache", "2MiB", "--max-step-rows", 64)
# A shorter run is still filling its caches when it ends.
STEADY_AFTER_S = 300
MAX_GROWTH_BYTES = 2 << 20


def random_request(draws):
    return request(
        random_prompt(draws.randint(1, 100), draws.randrange(8)),
        draws.choice(["a", "b", BASE]),
        draws.choice([2, 30, 150]),
        seed=draws.randrange(2**32),
        temperature=draws.choice([0, 1]),
        echo=draws.random() < 0.3,
        stream=draws.random() < 0.8,
        priority=draws.choice([0, 0, 1]),
    )


class Soak:
    """A restart hides leaks, so the gateway and worker 0 live on, as the scheduler does after a third."""

    def __init__(self, cluster, adapter, seconds):
        self.cluster = cluster
        self.gateway = cluster.gateway
        self.files = files_of(adapter)
        self.start = time.monotonic()
        self.seconds = seconds
        self.failed = threading.Event()
        self.memory = {"gateway": [], "scheduler": [], "worker": []}
        self.counts = dict.fromkeys(["replies", "disconnects", "uploads", "faults"], 0)

    def share_done(self):
        return (time.monotonic() - self.start) / self.seconds

    def repeat(self, action, seed, longest_rest_s):
        draws = random.Random(seed)
        try:
            while self.share_done() < 1 and not self.failed.is_set():
                action(draws)
                time.sleep(draws.uniform(0, longest_rest_s))
        except BaseException:
            self.failed.set()
            raise

    def ask(self, draws, cases):
        body, expected = draws.choice(cases)
        generation = self.gateway.start(body)
        if draws.random() < 0.2:
            time.sleep(draws.uniform(0, 0.02))
            generation.close()
            self.counts["disconnects"] += 1
        else:
            assert_same(generation.result(), expected)
            self.counts["replies"] += 1

    def replace_adapter(self, draws):
        weights = bytearray(self.files["adapter_model.safetensors"])
        # The lowest bytes of three numbers, so that the content is new.
        weights[-12::4] = draws.randbytes(3)
        reply = self.gateway.upload(
            "churn", tar_of(self.files | {"adapter_model.safetensors": bytes(weights)})
        )
        if reply.status_code != 503:  # The scheduler was lost in the middle.
            reply.raise_for_status()
            assert len(self.gateway.complete(request(random_prompt(20), "churn")).tokens) == 16
            self.counts["uploads"] += 1

    def strike(self, draws):
        cluster, newest = self.cluster, self.cluster.workers[-1]
        faults = ["kill", "drain", "freeze", *["scheduler"] * (self.share_done() < 1 / 3)]
        fault = draws.choice(faults)
        if fault == "freeze":
            with draws.choice([cluster.workers[0], newest, cluster.scheduler]).paused():
                time.sleep(LINK_TIMEOUT_S * draws.uniform(0.3, 1.5))
        elif fault == "scheduler":
            cluster.scheduler.kill()
            cluster.restart_scheduler()
        else:
            newest.kill() if fault == "kill" else newest.begin_drain()
            newest.wait_for_exit()
            cluster.add_worker(*CRAMPED, "--tp", draws.choice([1, 2]))
        ids = {"0", str(len(cluster.workers) - 1)}
        wait_for(lambda: {replica["id"] for replica in self.gateway.replicas()} == ids, "both replicas")
        self.counts["faults"] += 1

    def weigh(self, _):
        if self.share_done() > 0.4:
            processes = (self.gateway.process, self.cluster.scheduler, self.cluster.workers[0])
            for samples, process in zip(self.memory.values(), processes, strict=True):
                memory = psutil.Process(process.pid).memory_info()
                samples.append(memory.rss - memory.shared)


@pytest.mark.slow
def test_a_soak_ends_with_flat_memory_and_all_pages_free(launcher, llama, a, b, pytestconfig):
    seconds = pytestconfig.getoption("--soak-seconds")
    timeout = ("--link-timeout-ms", int(1000 * LINK_TIMEOUT_S))
    cluster = Cluster(launcher, llama, *timeout, workers=0, scheduler_flags=adapter_flags(a, b))
    for _ in range(2):
        cluster.add_worker(*CRAMPED)
    gateway = cluster.gateway
    gateway.wait_until_ready(2)
    draws = random.Random(0)
    cases = [(body, gateway.complete(body)) for body in (random_request(draws) for _ in range(30))]

    soak = Soak(cluster, b, seconds)
    loops = [(lambda draws: soak.ask(draws, cases), 0.3)] * CLIENTS
    loops += [(soak.replace_adapter, 2), (soak.strike, 3), (soak.weigh, 1)]
    with ThreadPoolExecutor(len(loops)) as pool:
        for loop in [pool.submit(soak.repeat, act, seed, rest) for seed, (act, rest) in enumerate(loops)]:
            loop.result()
    print(soak.counts)
    assert all(soak.counts.values())

    for name in ("a", "b", "churn"):
        gateway.unload_adapter(name).raise_for_status()
    wait_for(
        lambda: all(r["free_pages"] == r["total_pages"] for r in gateway.replicas()), "every page to be free"
    )
    assert len(gateway.replicas()) == 2
    for role, samples in soak.memory.items():
        fifth = max(1, len(samples) // 5)
        early, late = statistics.median(samples[:fifth]), statistics.median(samples[-fifth:])
        print(f"{role}: {early / 2**20:.1f} MiB, then {late / 2**20:.1f} MiB")
        assert seconds < STEADY_AFTER_S or late - early < MAX_GROWTH_BYTES, role
