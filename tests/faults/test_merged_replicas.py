"""A merged replica gets only its own adapter's requests, follows its versions, and loses no stream."""

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, RequestError, request
from tests.harness.cluster import Cluster
from tests.harness.oracle import assert_same
from tests.harness.processes import adapter_flags

PROMPT = random_prompt(20)


def merge(server, replica, stack):
    return server.http.post("/v1/cluster/merge", json={"replica": replica, "adapters": stack})


def test_serve_merges_its_first_replica_and_sends_the_rest_to_the_other(launcher, llama, a, b, oracle):
    server = launcher.serve(llama, "--replicas", 2, "--name", "r", "--merge", "a", *adapter_flags(a, b))

    def steps():
        return {replica["id"]: replica["steps"] for replica in server.replicas()}

    assert {replica["id"]: replica["merge"] for replica in server.replicas()} == {"r-0": "a", "r-1": None}
    oracle.check(server.complete(request(PROMPT, "b")), {b: 1})
    oracle.check(server.complete(request(PROMPT, BASE)), {})
    oracle.check(server.complete(request(PROMPT, adapters=[{"name": "a", "strength": 0.5}])), {a: 0.5})
    before = steps()
    assert before["r-0"] == 0
    oracle.check(server.complete(request(PROMPT, "a")), {a: 1})
    assert steps()["r-0"] > 0
    assert steps()["r-1"] == before["r-1"]


def test_a_merged_replica_ends_its_streams_on_the_old_version_and_takes_the_new(
    launcher, llama, a, b, oracle
):
    server = launcher.serve(llama, "--merge", "a", *adapter_flags(a))
    running = server.start(request(PROMPT, "a", 400, stream=True))
    running.wait_for_tokens(1)
    server.load_adapter("a", b, load_inplace=True).raise_for_status()
    oracle.check(server.complete(request(PROMPT, "a")), {b: 1})
    oracle.check(running.result(), {a: 1})
    assert server.replica()["adapter_loads"] == 0
    with pytest.raises(RequestError, match="every replica is merged") as refusal:
        server.complete(request(PROMPT))
    assert refusal.value.status == 503

    server.unload_adapter("a").raise_for_status()
    oracle.check(server.complete(request(PROMPT)), {})
    assert "'a'" in server.replica()["merge_error"]


def test_a_merge_that_cannot_be_done_gives_its_reason_and_changes_nothing(launcher, llama, a):
    server = launcher.serve(llama, "--name", "r", "--load-format", "dummy", *adapter_flags(a))
    before = server.complete(request(PROMPT))
    for replica, stack, status, cause in (
        ("other", "a", 404, "no replica"),
        ("r", "a,missing", 404, "'missing'"),
        ("r", "a:strong", 400, "'strong'"),
        ("r", "a", 400, "dummy"),
    ):
        reply = merge(server, replica, stack)
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
    assert server.complete(request(PROMPT)) == before


def test_a_stream_on_a_merged_replica_outlives_the_scheduler(launcher, llama, a, oracle):
    cluster = Cluster(launcher, llama, "--link-timeout-ms", 1000)
    server = cluster.gateway
    server.load_adapter("a", a).raise_for_status()
    body = request(PROMPT, "a", 600, stream=True)
    expected = server.complete(body)
    merge(server, "0", "a").raise_for_status()
    running = server.start(body)
    running.wait_for_tokens(1)
    cluster.scheduler.kill()
    cluster.restart_scheduler()
    assert_same(running.result(), expected)
    server.wait_until_ready()
    assert server.replica()["merge"] == "a"
    oracle.check(server.complete(request(PROMPT, "a")), {a: 1})
