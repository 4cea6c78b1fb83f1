"""What neither another site's page, nor another tenant, nor a terminal gets."""

import subprocess

import pytest

from tests.gateway.calls import error_of, reply
from tests.harness.archives import tar_of
from tests.harness.client import Client
from tests.harness.processes import adapter_flags
from tests.tenants.keys import OPERATOR, holder, operated, write_keys


@pytest.fixture(scope="module")
def first(llama, adapters):
    return adapters(llama, "first", 4)


@pytest.fixture(scope="module")
def server(module_launcher, llama, first, tmp_path_factory):
    flags = ("--api-keys", write_keys(tmp_path_factory.mktemp("keys")), *adapter_flags(first))
    return operated(module_launcher.start("serve", llama, *flags))


def test_without_keys_a_foreign_page_or_host_is_refused(launcher, llama, first, server):
    keyless = launcher.serve(llama, *adapter_flags(first), "--allowed-hosts", "chat.example")

    def status(client, **headers):
        return client.http.get("/v1/backup", headers=headers).status_code

    page = {"Origin": "https://other.example", "Content-Type": "text/plain"}
    refused = keyless.http.post("/v1/unload_lora_adapter", content='{"lora_name":"first"}', headers=page)
    assert "--allowed-origins" in error_of(refused, 403)["message"]
    assert "first" in keyless.model_names()
    for host in ("other.example:8000", "localhost.example", "127.0.0.1.example"):
        assert status(keyless, Host=host) == 403
    assert status(keyless, Origin="null") == status(keyless, Origin="http://localhost:1") == 403
    assert status(keyless, Origin=keyless.url) == status(keyless, Host="localhost:8000") == 200
    assert status(keyless, Host="CHAT.example") == status(keyless, Origin="https://chat.example") == 200
    assert Client(keyless.url).http.get("/health", headers={"Host": "other.example"}).status_code == 200
    assert status(server, Host="other.example", Origin="https://other.example") == 200


def test_equal_private_adapters_are_each_loaded_for_their_tenant(server, llama, adapters):
    before = server.replica()["adapter_loads"]
    for key in ("sk-acme-admin", "sk-bolt-admin"):
        tenant = holder(server, key)
        tenant.upload("twin", tar_of(adapters(llama, "third", 2))).raise_for_status()
        reply(tenant, model="twin")
    assert server.replica()["adapter_loads"] == before + 2


def test_a_tenant_sees_none_of_the_servers_paths(server, llama, first):
    user = holder(server, "sk-acme-user")
    for route in ("/v1/models", "/v1/models/first", "/v1/adapters", "/v1/adapters/first"):
        text = user.http.get(route).raise_for_status().text
        assert str(first) not in text and str(llama) not in text
        assert str(first) in server.http.get(route).text


def test_a_tenants_text_reaches_no_terminal_raw(binary, server, first):
    acme = holder(server, "sk-acme-admin")
    names = ["c1\u009b31m", "bidi\u202egpj", "line\u2028end"]
    stored = [name for name in names if acme.upload(name, tar_of(first)).status_code == 200]
    assert "bidi\u202egpj" in stored
    for name in stored:
        reply(acme, model=name)
    shown = server.process.log()
    for words in (["adapter", "list", "--all-tenants"], ["usage"]):
        command = [binary, *words, "--url", server.url, "--api-key", OPERATOR]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "gpj" in output
        shown += output
    assert not set(shown) & set("\u009b\u202e\u2028")
