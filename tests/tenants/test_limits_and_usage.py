"""Limits, deadlines, usage and a gateway's draining, on a cluster whose roles are paused and killed."""

import concurrent.futures
import contextlib
import time

import pytest

from tests.gateway.calls import CHAT, body, error_of, post, reply
from tests.harness.client import BASE, Client, wait_for
from tests.harness.cluster import Cluster
from tests.tenants.keys import OPERATOR, holder, operated, usage, write_keys

TERMS = """
[[keys]]
key = "sk-slow"
tenant = "slow"
[[keys]]
key = "sk-thrifty"
tenant = "thrifty"
[tenants.slow]
requests_per_minute = 2
[tenants.thrifty]
tokens_per_minute = 20
[tenants.cora]
concurrent_requests = 1
best_priority = -1
"""
LINK = ("--link-timeout-ms", 600_000)  # A paused worker holds its requests.
LONG = 1500
COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


@pytest.fixture(scope="module")
def cluster(module_launcher, llama, adapters):
    flags = [flag for name in "ab" for flag in ("--adapter", f"{name}={adapters(llama, 'first', 4)}")]
    return Cluster(module_launcher, llama, *LINK, scheduler_flags=flags)


@pytest.fixture(scope="module")
def start_gateway(module_launcher, llama, cluster, tmp_path_factory):
    flags = (
        "--scheduler",
        cluster.endpoint,
        "--api-keys",
        write_keys(tmp_path_factory.mktemp("keys"), TERMS),
    )
    return lambda *more: operated(module_launcher.start("gateway", llama, *flags, *LINK, *more))


@pytest.fixture(scope="module")
def gateway(start_gateway):
    return start_gateway()


@pytest.fixture
def tenant(request):
    """One that no other test uses."""
    return request.node.originalname[5:60]


@contextlib.contextmanager
def stream(client, **fields):
    """Gives the events' lines, once the first token has come."""
    with client.http.stream("POST", "/v1/completions", json=body(stream=True, **fields)) as response:
        assert response.status_code == 200
        yield (line for line in response.iter_lines() if line)


def in_flight(gateway):
    return sum(replica["running"] + replica["waiting"] for replica in gateway.replicas())


def test_a_rate_of_requests_says_when_to_retry(gateway):
    slow = holder(gateway, OPERATOR, tenant="slow")
    assert [post(slow, max_tokens=1).status_code for _ in range(2)] == [200, 200]
    refused = post(slow)
    assert "2 requests a minute" in error_of(refused, 429)["message"]
    assert 2 <= int(refused.headers["retry-after"]) <= 30
    reply(holder(gateway, "sk-acme-user"))
    assert usage(slow)["total"]["requests"] == 2


def test_a_rate_of_tokens_counts_the_generated_ones(gateway):
    thrifty = holder(gateway, OPERATOR, tenant="thrifty")
    reply(thrifty, prompt=[5], max_tokens=19)
    refused = post(thrifty, prompt=[5], max_tokens=9)
    assert "20 tokens a minute" in error_of(refused, 429)["message"]
    assert 2 <= int(refused.headers["retry-after"]) <= 30


def test_concurrent_requests_are_counted_until_they_end_in_any_way(cluster, gateway):
    cora = holder(gateway, "sk-cora-user")
    with cluster.workers[-1].paused(), concurrent.futures.ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(post, holder(gateway, key), deadline_ms=2000)
            for key in ("sk-cora-user", "sk-cora-admin")
        ]
        assert sorted(call.result().status_code for call in calls) == [429, 504]
    with stream(cora, max_tokens=LONG):
        pass
    wait_for(lambda: post(cora).status_code == 200, "the closed stream to be given up")
    error_of(post(cora, model="absent"), 404)
    reply(cora)


def test_a_tenant_may_ask_for_no_better_priority_than_its_own(gateway):
    reply(holder(gateway, "sk-cora-user"), priority=-1)
    for key, priority in (("sk-cora-user", -2), ("sk-acme-user", -1)):
        assert error_of(post(holder(gateway, key), priority=priority), 403)["param"] == "priority"
    reply(gateway, priority=-100)


def test_a_deadline_ends_a_request_and_frees_its_place(cluster, gateway):
    reply(gateway, deadline_ms=600_000)
    error_of(post(gateway, deadline_ms=0), 400)
    with cluster.workers[-1].paused():
        started = time.monotonic()
        error_of(post(gateway, CHAT, deadline_ms=300, stream=True), 504)
        assert time.monotonic() - started >= 0.3
    wait_for(lambda: in_flight(gateway) == 0, "an idle replica")


def test_usage_equals_the_replies_by_adapter_and_hour(gateway, tenant):
    client = holder(gateway, OPERATOR, tenant=tenant)
    before = time.time()
    replies = {
        None: [reply(client), reply(client, prompt=[[5, 6], [7]], n=3), reply(client, stop=[" "])],
        "a": [
            reply(client, CHAT, model="a"),
            reply(client, model="a@1", max_tokens=0, echo=True, logprobs=0),
        ],
        "a,b": [reply(client, adapters=[{"name": "b"}, {"name": "a", "strength": 0.5}])],
    }
    error_of(post(client, max_tokens=10**6), 400)
    rows = usage(client)["data"]
    for adapter, answers in replies.items():
        own = [row for row in rows if row["adapter"] == adapter]
        assert sum(row["requests"] for row in own) == len(answers)
        for count in COUNTS:
            assert sum(row[count] for row in own) == sum(answer["usage"][count] for answer in answers)
    for row in rows:
        assert before - 3600 < row["start_time"] <= time.time()
        assert row["hour"] == time.strftime("%Y-%m-%dT%H:00:00Z", time.gmtime(row["start_time"]))

    def requests(**query):
        return usage(client, **query)["total"]["requests"]

    first, end = rows[0], rows[-1]["start_time"] + 3600
    assert [requests(adapter=name) for name in (BASE, "a", "b", "a,b", "c")] == [3, 3, 1, 1, 0]
    assert requests(start=first["hour"], end=end) == requests(start=first["hour"][:10]) == 6
    assert requests(start=first["start_time"] + 3599) == 6
    assert requests(start=end) == requests(end=first["hour"]) == 0
    assert requests(end=first["hour"].replace("Z", ".000+02:00")) == 0
    assert requests(end=time.strftime("%Y-%m-%dT%H:00:00-01:00", time.gmtime(end - 3600))) == 6

    pages = [usage(client, limit=1)]
    while pages[-1]["has_more"]:
        pages.append(usage(client, limit=1, page=pages[-1]["next_page"]))
    assert [row for page in pages for row in page["data"]] == rows
    assert [row for row in usage(gateway)["data"] if row["tenant"] == tenant] == rows
    assert usage(holder(gateway, "sk-bolt-admin"))["data"] == []


@pytest.mark.parametrize(
    "query",
    [
        "start=yesterday",
        "start=1769860800000",
        "end=2026-02-30",
        "start=5&end=4",
        "limit=0",
        "page=zz",
        "from=1",
    ],
)
def test_a_bad_query_of_usage_is_refused(gateway, query):
    assert error_of(gateway.http.get(f"/v1/usage?{query}"), 400)["param"] in query


def test_a_closed_stream_counts_what_was_generated_for_it(gateway, tenant):
    client = holder(gateway, OPERATOR, tenant=tenant)
    with stream(client, prompt=[5, 6, 7], max_tokens=LONG) as events:
        next(events)
    line = gateway.process.wait_for_log(rf"tenant={tenant} .*completion_tokens=(\d+)")
    total = usage(client)["total"]
    assert (total["requests"], total["prompt_tokens"], total["completion_tokens"]) == (1, 3, int(line[1]))


def test_tokens_count_once_through_a_killed_scheduler_and_worker(cluster, gateway, tenant):
    client = holder(gateway, OPERATOR, tenant=tenant)
    with stream(client, prompt=[5, 6, 7], max_tokens=LONG, n=8) as events:
        cluster.workers[-1].kill()
        assert 0 < usage(holder(gateway, OPERATOR, tenant=tenant))["total"]["completion_tokens"] < 8 * LONG
        cluster.scheduler.kill()
        cluster.restart_scheduler()
        cluster.add_worker()
        assert not [event for event in events if '"error"' in event]
    expected = {"requests": 1, "prompt_tokens": 3, "completion_tokens": 8 * LONG}
    assert usage(client)["total"].items() >= expected.items()
    cluster.scheduler.kill()
    cluster.restart_scheduler()
    wait_for(lambda: client.http.get("/v1/usage").status_code == 200, "the scheduler")
    assert usage(client)["total"].items() >= expected.items()
    gateway.wait_until_ready()


def test_a_draining_gateway_fails_no_request_and_stores_its_usage(cluster, gateway, start_gateway, tenant):
    leaving = start_gateway()
    client, kept_alive = (holder(leaving, OPERATOR, tenant=tenant) for _ in range(2))
    kept_alive.http.get("/v1/models")
    probe = Client(leaving.url)
    with concurrent.futures.ThreadPoolExecutor() as pool, cluster.workers[-1].paused():
        call = pool.submit(reply, client, max_tokens=100)
        wait_for(lambda: in_flight(leaving), "the request")
        leaving.process.begin_drain()
        wait_for(lambda: probe.http.get("/ready").status_code == 503, "/ready to fail")
        assert probe.http.get("/health").status_code == 200
        late = kept_alive.http.get("/v1/models")
        assert (late.status_code, late.headers["connection"]) == (200, "close")
    assert call.result()["usage"]["completion_tokens"] == 100
    assert leaving.process.wait_for_exit() == 0
    assert usage(gateway, tenant=tenant)["total"]["completion_tokens"] == 100


def test_a_drain_that_runs_out_of_time_answers_503(cluster, start_gateway):
    leaving = start_gateway("--drain-timeout-ms", 3000)
    with concurrent.futures.ThreadPoolExecutor() as pool, cluster.workers[-1].paused():
        call = pool.submit(post, holder(leaving, OPERATOR))
        wait_for(lambda: in_flight(leaving), "the request")
        leaving.process.begin_drain()
        turned_away = wait_for(
            lambda: (response := leaving.http.get("/v1/models")).status_code == 503 and response, "a refusal"
        )
        assert (turned_away.headers["retry-after"], turned_away.headers["connection"]) == ("1", "close")
        assert "shutting down" in error_of(call.result(), 503)["message"]
        assert leaving.process.wait_for_exit() == 0


def test_a_replica_is_drained_and_put_back(gateway):
    def drain(**fields):
        return gateway.http.post("/v1/cluster/drain", json=fields)

    name = gateway.replica()["id"]
    assert drain(replica=name).json() == {"object": "drain", "replica": name, "state": "drained"}
    assert gateway.replica()["state"] == "drained"
    assert drain(replica=name, undo=True).json()["state"] == "ready"
    reply(gateway)
    error_of(drain(replica="absent"), 404)
    error_of(drain(), 400)
