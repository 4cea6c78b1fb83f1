"""Prometheus scrapes a fleet under load, and every query of ours finds data there."""

import itertools
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.client import PATIENCE_S, wait_for
from tests.monitoring.fleet import ADAPTERS, Fleet, free_port
from tests.monitoring.prometheus import ROOT, Prometheus, check_metrics, dashboards, rules, scrape

JOB_LINES = 5


@pytest.fixture(scope="module", params=["cluster", "serve"])
def fleet(request, module_launcher, tmp_path_factory):
    return Fleet(module_launcher, tmp_path_factory.mktemp("fleet"), request.param)


@pytest.fixture(scope="module")
def prometheus(fleet, module_launcher, tmp_path_factory):
    """It has seen traffic, a job and the loss of a worker that was running a request."""
    address = f"127.0.0.1:{free_port(module_launcher)}"
    server = Prometheus(tmp_path_factory.mktemp("prometheus"), address, fleet.targets)
    try:
        server.wait_until_ready()
        fleet.send_round()
        settle(lambda: server.value("sum(up)"), len(fleet.targets))
        fleet.run_job(JOB_LINES)
        kill_a_busy_worker(fleet)
        yield server
    finally:
        server.process.kill()


def kill_a_busy_worker(fleet):
    gateway = fleet.gateways[0]
    # While they are paused, the request cannot end.
    workers = fleet.worker_pids
    for pid in workers.values():
        os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        tokens = pool.submit(fleet.complete, gateway, "acme", ADAPTERS[0])
        (busy,) = wait_for(lambda: [r["id"] for r in gateway.replicas() if r["running"]], "a running request")
        for name, pid in workers.items():
            os.kill(pid, signal.SIGKILL if name == busy else signal.SIGCONT)
        fleet.generated_tokens += tokens.result()
    if "serve" in fleet.targets.values():
        gateway.wait_until_ready(2)


def settle(read, expected):
    """Prometheus learns of things once a second."""
    deadline = time.monotonic() + PATIENCE_S
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.3)
    assert found == expected


def filled_in(query, **chosen):
    values = {
        "fleet": ".*",
        "tenant": ".*",
        "adapter": ".*",
        "__rate_interval": "1m",
        "__range": "1h",
    } | chosen
    return re.sub(r"\$(\w+)", lambda variable: values[variable[1]], query)


def panel_queries(dashboard):
    return [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]


def panel_query(dashboard, title, index=0):
    (panel,) = (panel for panel in dashboards()[dashboard]["panels"] if panel["title"] == title)
    return filled_in(panel["targets"][index]["expr"])


def test_every_query_of_every_dashboard_and_rule_gets_data(fleet, prometheus, record_property):
    # With `bool`, a comparison gives 0 where it would have dropped the series.
    queries = [re.sub(r"(>|==|<=) (?=\d)", r"\1 bool ", alert["expr"]) for alert in rules("alert").values()]
    queries += rules("record")
    replica = fleet.gateways[0].replicas()[0]["id"]
    narrow = {"fleet": "default", "tenant": "acme", "adapter": ADAPTERS[0]}
    for dashboard, chosen in itertools.product(dashboards().values(), ({}, narrow)):
        queries += [filled_in(query, replica=replica, **chosen) for query in panel_queries(dashboard)]
    record_property("queries", len(queries))

    def without_data():
        fleet.send_round()
        queries[:] = [query for query in queries if not prometheus.query(query)]
        return queries

    settle(without_data, [])
    groups = prometheus.get("rules")["groups"]
    assert [rule for group in groups for rule in group["rules"] if rule["health"] == "err"] == []
    assert not re.search("duplicate|out-of-order|different value", prometheus.process.log())


def test_every_chooser_offers_something(prometheus):
    offered = {}
    for variable in (v for board in dashboards().values() for v in board["templating"]["list"][1:]):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered[label] = set(prometheus.get(f"label/{label}/values", **{"match[]": filled_in(series)}))
    assert offered["fleet"] == {"default"} and len(offered["replica"]) >= 2
    assert offered["tenant"] >= {"acme", "eager"} and offered["adapter"] >= {"@base", *ADAPTERS}


def test_nothing_is_counted_twice_or_missed(fleet, prometheus):
    replicas = fleet.gateways[0].replicas()
    expected = {
        panel_query("fleet", "Ready replicas"): len(replicas),
        panel_query("fleet", "Adapters"): len(ADAPTERS),
        f"sum({panel_query('fleet', 'Pages by use')})": sum(replica["total_pages"] for replica in replicas),
        "fleet:lorafleet_ready_replicas:max": len(replicas),
        "sum(lorafleet_lost_replicas_total)": 1,
        "sum(lorafleet_failovers_total)": 1,
        'sum(lorafleet_jobs{status="completed"})': 1,
        'sum(lorafleet_job_lines_total{outcome="completed"})': JOB_LINES,
    } | {
        f"sum(lorafleet_{by}generated_tokens_total)": fleet.generated_tokens
        for by in ("", "tenant_", "adapter_")
    }
    settle(lambda: {query: prometheus.value(query) for query in expected}, expected)


def test_the_causes_of_slowness_show_for_those_who_met_them(fleet, prometheus):
    def named(label, query):
        return {labels[label] for labels, _ in prometheus.query(f"{query} > 0")}

    def unused_tiers():
        fleet.send_round()
        return {"pool", "host", "store"} - named("tier", "lorafleet_tier_hits_total")

    settle(unused_tiers, set())
    assert named("tenant", 'lorafleet_tenant_requests_total{outcome="throttled"}') == {"eager"}
    assert named("adapter", "lorafleet_adapter_load_wait_seconds_total") == set(ADAPTERS)
    assert "acme" in named("tenant", "lorafleet_tenant_queue_seconds_sum")
    # A round's prefixes evict each other from the small pool, so only a direct repeat is sure to hit.
    for _ in range(2):
        fleet.generated_tokens += fleet.complete(fleet.gateways[0], "acme", ADAPTERS[0])
    settle(lambda: "acme" in named("tenant", "lorafleet_tenant_cached_tokens_total"), True)


def documented_series():
    """Each one's type, labels and roles, from the tables under Series."""
    series = {}
    text = (ROOT / "docs/monitoring.md").read_text()
    for heading, table in re.findall(r"(?m)^### (.*)\n(?:[^|#].*\n|\n)*((?:\|.*\n)+)", text):
        roles = set(re.findall("gateway|scheduler|worker", heading)) or {"gateway", "scheduler", "worker"}
        for name, labels, kind in re.findall(r"(?m)^\| `([\w:]+)(?:\{(.*?)\})?` \| (\w+) \|", table):
            own = set(re.findall(r"\w+", labels))
            by = {"tenant": {"tenant"}, "adapter": {"tenant", "adapter"}} if "KIND" in name else {"": set()}
            for word, more in by.items():
                series[name.replace("KIND", word)] = (kind, own | more, roles)
    return series


def test_promtool_accepts_every_role_and_the_docs_list_what_each_has(fleet, prometheus):
    settle(lambda: prometheus.value("sum(up)"), len(fleet.targets) - ("serve" not in fleet.targets.values()))
    live = {int(labels["instance"].rpartition(":")[2]) for labels, _ in prometheus.query("up == 1")}
    assert {fleet.targets[port] for port in live} == set(fleet.targets.values())
    for port in live:
        text = scrape(port)
        check_metrics(text)
        found = {}
        for name, kind, sample in re.findall(r"(?m)^# TYPE (\S+) (\w+)\n(.*)", text):
            found[name] = (kind, set(re.findall(r'[{,](\w+)="', sample)))
        roles = {"gateway", "scheduler"} if fleet.targets[port] == "serve" else {fleet.targets[port]}
        assert found == {name: row[:2] for name, row in documented_series().items() if row[2] & roles}
