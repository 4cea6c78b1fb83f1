"""Workers that are killed under one request bar only that request, until an operator lifts it."""

import json
import subprocess

import pytest

from tests.gateway.calls import error_of, post, reply
from tests.harness.client import RequestError, request, wait_for
from tests.harness.cluster import Cluster
from tests.harness.processes import adapter_flags
from tests.jobs import batches

PROMPT = [5] * 2000


def test_a_quarantine_is_listed_makes_lines_wait_and_is_lifted(binary, launcher, llama, a):
    cluster = Cluster(launcher, llama, workers=0, scheduler_flags=adapter_flags(a))
    server = cluster.gateway

    def quarantine(*words):
        command = [binary, "quarantine", *words, "--url", server.url]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def prefills():
        return any(replica["running"] and replica["rows"] > 1 for replica in server.replicas())

    generation = server.start(request(PROMPT, "a", echo=False))
    for _ in range(4):
        cluster.add_worker("--max-step-rows", 4)  # So the prompt takes long.
        wait_for(prefills, "the prompt to be computed")
        cluster.workers[-1].kill()
        wait_for(lambda: not server.replicas(), "the replica to be lost")
    with pytest.raises(RequestError, match="503.*quarantine lift"):
        generation.result()

    cluster.add_worker()
    reply(server, model="a")
    error_of(post(server, model="a", prompt=PROMPT), 503)
    (held,) = json.loads(quarantine("list", "--json"))["quarantined"]
    assert (held["scope"], held["adapters"]) == ("request", ["a"])
    assert "a request to a" in quarantine("list")

    job = batches.submit(server, [batches.line(0, "a", prompt=PROMPT), batches.line(1, "a")])
    assert batches.wait_for_lines(server, job, 1)["request_counts"] == {
        "total": 2,
        "completed": 1,
        "failed": 0,
    }
    assert "1 lifted" in quarantine("lift", "a")
    assert batches.ids(batches.finish(server, job)[1]) == ["0", "1"]
