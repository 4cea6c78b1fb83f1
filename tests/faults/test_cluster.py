"""Separate roles: they start in any order, and a crash of one loses and repeats no token."""

import itertools
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.cluster import Cluster
from tests.harness.oracle import assert_same
from tests.harness.processes import Server, adapter_flags

QUICK_TIMEOUT = ("--link-timeout-ms", 1000)
# Long enough to be running still when a test strikes. A resume must rebuild the penalty.
STREAMS = [
    request(random_prompt(30 + seed, seed), name, 500, seed=seed, frequency_penalty=0.1 * seed, stream=True)
    for seed, name in enumerate(["a", "b", BASE])
]


def start_streams(gateway):
    generations = [gateway.start(body) for body in STREAMS]
    for generation in generations:
        generation.wait_for_tokens(5)
    return generations


@pytest.fixture(scope="module")
def assert_unharmed(module_launcher, llama, a, b):
    server = module_launcher.serve(llama, *adapter_flags(a, b))
    expected = server.complete_together(STREAMS)
    server.process.stop()

    def compare(generations):
        for generation, completion in zip(generations, expected, strict=True):
            assert_same(generation.result(), completion)

    return compare


@pytest.fixture
def start_cluster(launcher, llama, a, b):
    def start(workers):
        cluster = Cluster(launcher, llama, *QUICK_TIMEOUT, workers=workers)
        for folder in (a, b):
            cluster.gateway.load_adapter(folder.name, folder).raise_for_status()
        return cluster

    return start


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["scheduler", "gateway", "worker"])), ids="-".join
)
def test_roles_start_in_any_order_and_both_workers_serve(order, launcher, llama, a, b, oracle, tmp_path):
    endpoint = launcher.reserve_endpoint()
    processes = {}
    for role in order:
        flags = (
            ("--listen", endpoint, *adapter_flags(a, b)) if role == "scheduler" else ("--scheduler", endpoint)
        )
        processes[role] = launcher.start(role, llama, *flags)
        processes[role].wait_for_log(r"\n")
    # Only the model's fingerprint has to agree, not its path.
    launcher.start("worker", shutil.copytree(llama, tmp_path / "copy"), "--scheduler", endpoint)
    gateway = Server(processes["gateway"])
    gateway.wait_until_ready(replicas=2)

    folders = [a, b] * 4
    completions = gateway.complete_together(
        [request(random_prompt(20), folder.name, 40) for folder in folders]
    )
    for folder, completion in zip(folders, completions, strict=True):
        oracle.check(completion, {folder: 1})
    assert [replica["steps"] > 0 for replica in gateway.replicas()] == [True, True]


@pytest.mark.parametrize("role", ["worker", "gateway"])
def test_a_role_with_another_model_is_turned_away(role, launcher, llama, checkpoints, oracle):
    cluster = Cluster(launcher, llama)
    stranger = launcher.start(role, checkpoints("llama3"), "--scheduler", cluster.endpoint)
    assert "fingerprint" in stranger.wait_for_refusal()
    assert len(cluster.gateway.replicas()) == 1
    oracle.check(cluster.gateway.complete(request(random_prompt(20))), {})


def busiest_worker(cluster):
    replica = max(cluster.gateway.replicas(), key=lambda status: status["running"])
    return replica["id"], cluster.workers[int(replica["id"])]


def assert_interrupted(gateway, replica_id):
    assert next(replica for replica in gateway.replicas() if replica["id"] == replica_id)["running"] > 0


def test_streams_move_to_another_worker_when_theirs_is_killed(start_cluster, assert_unharmed):
    cluster = start_cluster(workers=2)
    generations = start_streams(cluster.gateway)
    replica_id, worker = busiest_worker(cluster)
    with worker.paused():
        assert_interrupted(cluster.gateway, replica_id)
        worker.kill()
    assert_unharmed(generations)
    assert len(cluster.gateway.replicas()) == 1


def test_streams_wait_for_a_new_worker_when_the_only_one_is_killed(start_cluster, assert_unharmed):
    cluster = start_cluster(workers=1)
    generations = start_streams(cluster.gateway)
    cluster.workers[0].kill()
    wait_for(lambda: cluster.gateway.replicas() == [], "the replica to be given up")
    assert cluster.gateway.http.get("/ready").status_code == 503
    cluster.add_worker()
    assert_unharmed(generations)
    assert cluster.gateway.replica()["steps"] > 0


def test_a_frozen_worker_that_wakes_repeats_no_token_and_rejoins(start_cluster, assert_unharmed):
    cluster = start_cluster(workers=2)
    generations = start_streams(cluster.gateway)
    replica_id, worker = busiest_worker(cluster)
    with worker.paused():
        assert_interrupted(cluster.gateway, replica_id)
        wait_for(lambda: len(cluster.gateway.replicas()) == 1, "the frozen replica to be given up")
    assert_unharmed(generations)
    cluster.gateway.wait_until_ready(replicas=2)


def test_streams_go_on_when_the_scheduler_is_killed_and_restarted(start_cluster, assert_unharmed):
    cluster = start_cluster(workers=1)
    generations = start_streams(cluster.gateway)
    # Its stream must still find the content after the restart.
    cluster.gateway.unload_adapter("b").raise_for_status()
    cluster.scheduler.kill()
    cluster.restart_scheduler()
    assert_unharmed(generations)
    assert cluster.gateway.replica()["steps"] > 0, "the streams had ended before the crash"


def test_the_requests_of_a_killed_gateway_are_cancelled(start_cluster, launcher, llama):
    cluster = start_cluster(workers=1)
    doomed = Server(launcher.start("gateway", llama, "--scheduler", cluster.endpoint, *QUICK_TIMEOUT))
    doomed.wait_until_ready()
    # Many times more work than fits in the time that the scheduler takes to notice.
    generation = doomed.start(request(random_prompt(10), "a", 2000, n=64, stream=True, echo=False))
    generation.wait_for_tokens(1)
    doomed.process.kill()
    generation.close()
    wait_for(lambda: cluster.gateway.replica()["kv_pages"] == 0, "the orphaned requests to end")
    assert cluster.gateway.replica()["rows"] < 64 * 2000


def started_workers(server):
    return [int(pid) for pid in re.findall(r"started worker (\d+)", server.process.log())]


def test_serve_restarts_a_killed_worker_and_ends_its_workers_with_itself(
    launcher, llama, a, b, assert_unharmed
):
    server = launcher.serve(llama, "--replicas", 2, *QUICK_TIMEOUT, *adapter_flags(a, b))
    generations = start_streams(server)
    killed = started_workers(server)
    assert len(killed) == 2
    for pid in killed:
        os.kill(pid, signal.SIGKILL)
    assert_unharmed(generations)
    wait_for(lambda: len(started_workers(server)) == 4, "two new workers")

    assert server.process.stop() == 0
    assert not [pid for pid in started_workers(server) if Path(f"/proc/{pid}").exists()]
