"""SIGTERM moves or finishes a role's work, so restarts can roll."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, RequestError, request, wait_for
from tests.harness.cluster import Cluster
from tests.harness.oracle import assert_same
from tests.harness.processes import Server, adapter_flags
from tests.harness.traffic import repeating

LONG = request(random_prompt(20), "a", 1500, stream=True)
PATIENT = ("--drain-timeout-ms", 300_000)  # Under TSan, LONG can outlast the default.


def test_a_rolling_restart_of_every_worker_and_the_scheduler_fails_no_request(launcher, llama, a, b):
    cluster = Cluster(launcher, llama, workers=2, scheduler_flags=adapter_flags(a, b))
    gateway = cluster.gateway
    bodies = [
        request(random_prompt(20, seed), name, length, seed=seed, stream=seed % 2 == 0)
        for seed, (name, length) in enumerate([("a", 300), ("b", 300), (BASE, 300), ("a", 5), ("b", 5)])
    ]
    with repeating(gateway, bodies) as results:

        def await_more():
            counts = [len(completions) for completions in results]
            wait_for(lambda: all(map(lambda now, was: len(now) > was, results, counts)), "more replies")

        for worker in list(cluster.workers):
            worker.begin_drain()
            assert worker.wait_for_exit() == 0
            cluster.add_worker()
            gateway.wait_until_ready(2)
            await_more()
        assert "lost" not in cluster.scheduler.log() and "warning" not in cluster.scheduler.log()
        cluster.scheduler.begin_drain()
        assert cluster.scheduler.wait_for_exit() == 0
        cluster.restart_scheduler()
        gateway.wait_until_ready(2)
        await_more()
    for first, *later in results:
        for completion in later:
            assert_same(completion, first)


def test_a_gateway_finishes_its_streams_before_it_stops(launcher, llama, a):
    cluster = Cluster(launcher, llama, *PATIENT, scheduler_flags=adapter_flags(a))
    gateway = cluster.gateway
    generation = gateway.start(LONG)
    generation.wait_for_tokens(1)
    with cluster.workers[0].paused():
        gateway.process.begin_drain()
        wait_for(lambda: gateway.http.get("/ready").status_code == 503, "the gateway to drain")
    assert len(generation.result().tokens) == 1500
    assert gateway.process.wait_for_exit() == 0


def test_serve_finishes_its_streams_before_it_stops(launcher, llama, a):
    server = launcher.serve(llama, *PATIENT, *adapter_flags(a))
    generation = server.start(LONG)
    generation.wait_for_tokens(1)
    server.process.begin_drain()
    assert len(generation.result().tokens) == 1500
    assert server.process.wait_for_exit() == 0


def test_a_drain_ends_at_its_timeout_and_says_so_to_clients(launcher, llama):
    flags = ("--scheduler", launcher.reserve_endpoint(), "--drain-timeout-ms", 300)
    gateway = Server(launcher.start("gateway", llama, *flags))
    generation = gateway.start(request(random_prompt(5)))
    wait_for(lambda: "num_requests_waiting 1" in gateway.http.get("/metrics").text, "the request to wait")
    gateway.process.begin_drain()
    with pytest.raises(RequestError, match="503: the gateway is shutting down"):
        generation.result()
    assert gateway.process.wait_for_exit() == 0
