"""Keys, roles, the request's id, and what the log may hold."""

import re

import pytest

from tests.gateway.calls import CHAT, error_of, post, tokens
from tests.harness.client import Client, wait_for
from tests.tenants.keys import OPERATOR, holder, keys_text, operated, write_keys

RANKED_KEYS = ("sk-acme-user", "sk-acme-admin", OPERATOR)
# Each with the index of the least key that it takes.
ROUTES = [
    ("POST", "/v1/completions", 0),
    ("POST", "/tokenize", 0),
    ("GET", "/v1/models", 0),
    ("GET", "/v1/adapters", 0),
    ("GET", "/v1/usage", 0),
    ("PUT", "/v1/adapters/a", 1),
    ("PATCH", "/v1/adapters/a", 1),
    ("DELETE", "/v1/adapters/a", 1),
    ("POST", "/v1/load_lora_adapter", 1),
    ("POST", "/v1/unload_lora_adapter", 1),
    ("GET", "/v1/adapters?all=true", 2),
    ("GET", "/v1/models?tenant=bolt", 2),
    ("GET", "/v1/usage?tenant=bolt", 2),
    ("GET", "/v1/backup", 2),
    ("POST", "/v1/restore", 2),
    ("GET", "/v1/cluster", 2),
    ("POST", "/v1/cluster/drain", 2),
    ("POST", "/v1/cluster/merge", 2),
    ("POST", "/v1/cluster/unmerge", 2),
    ("GET", "/metrics", 2),
]


@pytest.fixture(scope="module")
def server(module_launcher, llama, tmp_path_factory):
    flags = ("--api-keys", write_keys(tmp_path_factory.mktemp("keys")), "--api-key", "sk-flag")
    return operated(module_launcher.start("serve", llama, *flags, "--log-level", "trace"))


@pytest.mark.parametrize(("method", "path", "least"), ROUTES)
def test_a_route_takes_its_role_and_those_above(server, method, path, least):
    for stranger in (Client(server.url), holder(server, "sk-acme-use")):
        error_of(stranger.http.request(method, path), 401)
    for rank, key in enumerate((*RANKED_KEYS, "sk-flag")):
        response = server.http.request(method, path, headers={"Authorization": f"Bearer {key}"})
        if rank < least:
            error_of(response, 403)
        else:
            assert response.status_code in (200, 400, 404), response.text


def test_health_and_readiness_need_no_key(server):
    assert [Client(server.url).http.get(path).status_code for path in ("/health", "/ready")] == [200, 200]


@pytest.mark.parametrize("tenant", ["", "..", "a/b", "a%00", "x" * 65])
def test_an_operator_cannot_act_for_what_is_no_tenants_name(server, tenant):
    assert error_of(server.http.get(f"/v1/models?tenant={tenant}"), 400)["param"] == "tenant"


def test_a_request_has_one_id_in_its_reply_and_one_line_in_the_log(server):
    acme = holder(server, "sk-acme-user")
    acme.http.headers["X-Request-Id"] = "order-17"
    assert post(acme, prompt=[5, 6, 7], stream=True).headers["x-request-id"] == "order-17"
    server.process.wait_for_log("order-17.*status=")
    (line,) = re.findall(".*order-17.*status=.*", server.process.log())
    assert re.search(
        r"/v1/completions.* status=200 .*tenant=acme .*prompt_tokens=3 .*completion_tokens=12", line
    )

    acme.http.headers["X-Request-Id"] = "two words"
    made = {400: post(acme, n=0), 401: post(Client(server.url)), 404: acme.http.get("/nowhere")}
    assert len({response.headers["x-request-id"] for response in made.values()}) == 3
    for status, response in made.items():
        assert re.fullmatch("req-[0-9a-f]{24}", response.headers["x-request-id"])
        server.process.wait_for_log(f"{response.headers['x-request-id']}.* status={status} ")


def test_keys_and_prompts_stay_out_of_the_log_at_its_most_detailed(server):
    acme = holder(server, "sk-acme-user")
    secret = "a private matter"
    tokens(acme, prompt=secret, stop=[secret], cache_salt=secret, user=secret)
    tokens(acme, CHAT, messages=[{"role": "user", "content": secret}])
    tokens(acme, prompt=[271, 272, 273, 274])
    acme.http.post("/tokenize", json={"prompt": secret}).raise_for_status()
    error_of(post(acme, prompt={secret: 1}), 400)
    error_of(post(acme, model=secret), 404)
    error_of(acme.http.post("/v1/completions", content=f'{{"prompt": "{secret}'), 400)
    last = holder(server, "sk-mistyped").http.get("/v1/models?api_key=sk-acme-user")
    server.process.wait_for_log(last.headers["x-request-id"])
    assert not re.search(r"sk-(acme|operator|flag|mistyped)|private matter|271\W+272", server.process.log())


def test_a_changed_file_is_taken_and_a_bad_one_is_not(launcher, llama, tmp_path):
    link = tmp_path / "keys.toml"

    def publish(name, text):
        """As Kubernetes changes a Secret."""
        (tmp_path / name).write_text(text)
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").rename(link)

    def status(key):
        return server.http.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code

    publish("first", keys_text())
    server = operated(launcher.start("serve", llama, "--replicas", 0, "--api-keys", link), replicas=0)
    publish("second", keys_text().replace("sk-acme-user", "sk-rotated"))
    wait_for(lambda: status("sk-rotated") == 200, "the new key")
    assert status("sk-acme-user") == 401

    publish("third", "[[keys]]\nkey = sk-unquoted\n")
    server.process.wait_for_log("line 2.*the earlier keys stay in use")
    link.unlink()
    server.process.wait_for_log("cannot read the keys file.*the earlier keys stay in use")
    assert (status("sk-rotated"), status("sk-acme-user")) == (200, 401)
    assert "unquoted" not in server.process.log()

    publish("fourth", keys_text())
    wait_for(lambda: status("sk-acme-user") == 200, "the repaired file")


def test_a_gateway_refuses_to_start_with_a_bad_file(launcher, llama, tmp_path):
    file = tmp_path / "keys.toml"
    file.write_text('[[keys]]\nkey = "sk-one"\ntenant = "a"\n\n[[keys]]\nkey = "sk-one"\ntenant = "b"\n')
    log = launcher.start("serve", llama, "--api-keys", file).wait_for_refusal()
    assert "line 5: line 1 has the same key" in log
    assert "sk-one" not in log
