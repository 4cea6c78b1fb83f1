"""Many names and odd ones, in labels and in logs, and the id that follows a request."""

import io
import json
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.client import BASE, Client, request, wait_for
from tests.harness.processes import Server
from tests.monitoring.fleet import free_port, write_toy
from tests.monitoring.prometheus import check_metrics, scrape

DUMMY = ("--load-format", "dummy")
ODD_ADAPTER = 'é "} 1 \\n \\ \u202e\x9b31m'
# Python passes a lone surrogate to a program as the byte 0xff.
ODD_REPLICA = 'a,"b\\\n2030-01-01 00:00:00.000 error forged[1]: \x1b[2J\udcff'


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return write_toy(tmp_path_factory.mktemp("toy"))


def values_of(label, text):
    return {json.loads(value) for value in re.findall(rf'[{{,]{label}=("(?:[^"\\]|\\.)*")', text)}


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_odd_names_stay_text_and_one_id_runs_through_all_roles(launcher, toy, log_format):
    model, adapters = toy
    flags = ("--log-format", log_format, "--log-level", "debug")
    endpoint, port, api_port = launcher.reserve_endpoint(), free_port(launcher), free_port(launcher)
    own_flags = {
        "scheduler": ("--listen", endpoint, "--metrics-port", port),
        "worker": ("--scheduler", endpoint, "--name", ODD_REPLICA, *DUMMY),
        "gateway": ("--scheduler", endpoint, "--port", api_port),
    }
    processes = {role: launcher.start(role, model, *own, *flags) for role, own in own_flags.items()}
    processes["gateway"].wait_for_log("listening on")
    gateway = Client(f"http://127.0.0.1:{api_port}")
    gateway.load_adapter(ODD_ADAPTER, adapters[0]).raise_for_status()
    reply = gateway.http.post("/v1/completions", json=request([1, 2], ODD_ADAPTER)).raise_for_status()
    request_id = reply.headers["x-request-id"]

    scrapes = [gateway.http.get("/metrics").text, scrape(port)]
    assert 'é "} 1 \\n \\ \\u202e\\u009b31m' in values_of("adapter", scrapes[0])
    for text in scrapes:
        check_metrics(text)
        assert values_of("replica", text) == {
            'a,"b\\\\n2030-01-01 00:00:00.000 error forged[1]: \\x1b[2J\\xff'
        }

    for role, process in processes.items():
        process.wait_for_log(re.escape(request_id) + ".*\n")
        log = process.log()
        assert not re.search("[\x1b\x9b\u202e\ufffd]", log)
        if log_format == "json":
            lines = [json.loads(line) for line in log.splitlines()]
            assert {(line["role"], line["pid"]) for line in lines} == {(role, process.pid)}
            assert all({"time", "level", "message"} <= line.keys() for line in lines)
            assert request_id in {line.get("request_id") for line in lines}
            assert role != "scheduler" or any(ODD_ADAPTER in line["message"] for line in lines)
        else:
            assert all(re.match(rf"\S+ \S+ \w+ {role}\[{process.pid}\]", line) for line in log.splitlines())
            assert f'[{process.pid}] request_id="{request_id}": ' in log


def test_a_fatal_error_is_json_too(launcher, tmp_path):
    log = launcher.start("scheduler", tmp_path, "--listen", "tcp://127.0.0.1:0", "--log-format", "json")
    (line,) = map(json.loads, log.wait_for_refusal().splitlines())
    assert line["level"] == "critical" and "config.json" in line["message"]


def test_the_limits_on_series_are_settings_and_no_worker_is_needed_to_ask_for_one(launcher, toy):
    model, _ = toy
    flags = ("--replicas", 0, "--metrics-adapters", 0, "--metrics-tenants", 0)
    server = Server(launcher.start("serve", model, *flags))
    waiting = server.start(request([1], BASE))

    def asks():
        text = server.http.get("/metrics").text
        return "\nlorafleet_desired_replicas 1\n" in text and text

    text = wait_for(asks, "a wish for a replica")
    waiting.close()
    assert values_of("adapter", text) == values_of("tenant", text) == {"@other"}


def copy_adapter(server, names):
    """Through a backup, which unlike as many loads is one commit."""
    changed = io.BytesIO()
    backup = io.BytesIO(server.http.get("/v1/backup").raise_for_status().content)
    with tarfile.open(fileobj=backup) as source, tarfile.open(fileobj=changed, mode="w") as copy:
        for member in filter(tarfile.TarInfo.isfile, source):
            content = source.extractfile(member).read()
            if member.name == "catalog.json":
                catalog = json.loads(content)
                catalog["adapters"] = [catalog["adapters"][0] | {"name": name} for name in names]
                content = json.dumps(catalog).encode()
            member.size = len(content)
            copy.addfile(member, io.BytesIO(content))
    server.http.post("/v1/restore", content=changed.getvalue()).raise_for_status()


def test_ten_thousand_adapters_in_use_fit_in_a_mebibyte(launcher, toy, record_property):
    model, adapters = toy
    names = [f"customer-{index:05}/chat" for index in range(10_000)]
    server = launcher.serve(model, "--adapter", f"{names[0]}={adapters[0]}", *DUMMY)
    copy_adapter(server, names[1:])
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda name: server.complete({"model": name, "prompt": [1], "max_tokens": 1}), names))
    for _ in range(20):
        server.complete(request([1], names[-1]))

    # All the names are one adapter's, so one request puts them all in use.
    running = server.start(request([1], names[0], max_tokens=8000, stream=True))
    running.wait_for_tokens(1)
    text = server.http.get("/metrics").text
    running.close()
    record_property(
        "scrape_ms", min(server.http.get("/metrics").elapsed for _ in range(5)).microseconds / 1000
    )
    record_property("bytes", len(text.encode()))
    assert len(text.encode()) < 2**20
    check_metrics(text)
    shown = values_of("adapter", text) - {"@other"}
    assert len(shown) == 100 and names[-1] in shown
    (in_use,) = values_of("running_lora_adapters", text)
    assert len(in_use.split(",")) > 100 and set(in_use.split(",")) <= set(names)
