"""Classifiers and embeddings through the Python SDK and in batch jobs, after an upload and a restart."""

import lorafleet
import pytest

from tests.harness.cluster import Cluster
from tests.harness.tasks import save_task_adapter

TEXTS = ["The user asks", "one batch", "its own bytes"]
REQUESTS = {
    "/classify": {"model": "tastes", "input": TEXTS},
    "/v1/embeddings": {"model": "mean", "input": TEXTS},
    "/v1/score": {"model": "judge", "queries": "asks", "documents": TEXTS},
    "/v1/rerank": {"model": "mean", "query": "asks", "documents": TEXTS},
}


@pytest.fixture(scope="module")
def server(module_launcher, llama, tmp_path_factory):
    cluster = Cluster(module_launcher, llama)
    with lorafleet.Client(cluster.gateway.url) as client:
        for name in ("tastes", "judge", "mean"):
            client.adapters.upload(name, save_task_adapter(name, llama, tmp_path_factory.mktemp("task")))
    cluster.scheduler.kill()
    cluster.restart_scheduler()
    cluster.scheduler.wait_for_log("replica 0")
    cluster.gateway.wait_until_ready()
    return cluster.gateway


@pytest.fixture
def client(server):
    with lorafleet.Client(server.url) as client:
        yield client


def items_in(reply):
    return reply.get("data") or reply["results"]


def items_of(server, route):
    return items_in(server.http.post(route, json=REQUESTS[route]).json())


def test_the_calls_give_what_the_routes_do(client, server):
    classes = client.scores.classify(TEXTS, "tastes")
    assert [(one.label, one.probs) for one in classes] == [
        (item["label"], item["probs"]) for item in items_of(server, "/classify")
    ]
    assert {one.label for one in classes} <= {"sour", "sweet", "bitter"}
    assert client.scores.score("asks", TEXTS, "judge") == [
        item["score"] for item in items_of(server, "/v1/score")
    ]
    (best,) = client.scores.rerank("asks", TEXTS, "mean", top_n=1)
    assert best.relevance_score == items_of(server, "/v1/rerank")[0]["relevance_score"]


@pytest.mark.parametrize("route", REQUESTS)
def test_a_job_gives_what_its_route_does(route, client, server):
    line = lorafleet.line("only", url=route if route == "/classify" else None, **REQUESTS[route])
    (result,) = client.jobs.results(client.jobs.run([line]))
    assert items_in(result.response.body) == items_of(server, route)
    assert result.text is None
