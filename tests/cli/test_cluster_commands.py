"""`lorafleet status`, `drain` and `usage`, and acting for a tenant."""

import json

import lorafleet
import pytest

from tests.harness.client import wait_for
from tests.harness.processes import Server

KEYS = """
[[keys]]
key = "operators-key-0123456789"
role = "operator"

[[keys]]
key = "acmes-key-0123456789"
tenant = "acme"
role = "user"
"""
OPERATOR, ACME = "operators-key-0123456789", "acmes-key-0123456789"


@pytest.fixture(scope="module")
def url(module_launcher, llama, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.toml"
    keys.write_text(KEYS)
    server = Server(module_launcher.start("serve", llama, "--api-keys", keys))
    server.http.headers["Authorization"] = f"Bearer {OPERATOR}"
    server.wait_until_ready()
    return server.url


@pytest.fixture
def call(run, url):
    return lambda *arguments, key=OPERATOR: run(*arguments, LORAFLEET_URL=url, LORAFLEET_API_KEY=key)


def rows_of(result):
    return [line.split() for line in result.stdout.split("\n\n")[0].splitlines()[1:]]


def test_status_shows_a_replica_drained_and_put_back(call):
    (replica,) = json.loads(call("status", "--json").stdout)["replicas"]
    assert call("drain", replica["id"]).stdout == f"{replica['id']} is drained\n"
    drained = call("status")
    assert (drained.returncode, rows_of(drained)[0][:2]) == (3, [replica["id"], "drained"])
    assert json.loads(call("drain", replica["id"], "--undo", "--json").stdout)["state"] == "ready"
    ready = call("status")
    assert ready.returncode == 0 and "1 of 1 replica ready" in ready.stdout


def test_an_unknown_replica_and_a_users_key_are_refused(call):
    unknown = call("drain", "absent")
    assert unknown.returncode == 1 and "absent" in unknown.stderr
    assert [call(*command, key=ACME).returncode for command in (["status"], ["drain", "0"])] == [4, 4]


def test_an_operator_acts_for_a_tenant_whose_usage_is_counted(call, url, small):
    assert call("adapter", "add", "own", small[0], "--tenant", "acme").returncode == 0
    assert rows_of(call("adapter", "list")) == []
    for listing in (call("adapter", "list", "--all-tenants"), call("adapter", "list", key=ACME)):
        assert [row[:2] for row in rows_of(listing)] == [["own", "acme"]]
    assert lorafleet.Client(url, api_key=OPERATOR, tenant="acme").adapters.get("own").tenant == "acme"
    assert lorafleet.Client(url, api_key=OPERATOR).adapters.list(all_tenants=True)[0].name == "own"

    ask = ("chat", "Hello", "--max-tokens", 3, "--extra", '{"ignore_eos": true}', "--json")
    assert call(*ask).returncode == call(*ask, "--model", "own", "--tenant", "acme").returncode == 0
    prompt = json.loads(call(*ask, "--model", "own", key=ACME).stdout)["usage"]["prompt_tokens"]
    total = 3 * (prompt + 3)
    wait_for(lambda: json.loads(call("usage", "--json").stdout)["total"]["total_tokens"] == total, "usage")
    base, own = rows_of(call("usage"))
    assert (base[:4], own[:4], own[-1]) == (
        ["-", "(base)", "1", str(prompt)],
        ["acme", "own", "2", str(2 * prompt)],
        "6",
    )
    assert rows_of(call("usage", key=ACME)) == rows_of(call("usage", "own", "--tenant", "acme")) == [own]
    assert rows_of(call("usage", "--hourly"))[-1][2:4] == ["acme", "own"]
    assert rows_of(call("usage", "--end", "2020-01-01")) == []
