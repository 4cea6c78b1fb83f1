"""One tenant cannot use, list, replace or detect another's adapters or cached prefixes."""

import shutil

import pytest

from tests.gateway.calls import CHAT, error_of, post, reply, tokens
from tests.harness.archives import tar_of
from tests.harness.client import BASE
from tests.tenants.keys import OPERATOR, holder, operated, usage, write_keys


@pytest.fixture(scope="module")
def first(llama, adapters):
    return adapters(llama, "first", 4)


@pytest.fixture(scope="module")
def second(llama, adapters):
    return adapters(llama, "second", 3, ["q_proj", "down_proj"])


@pytest.fixture(scope="module")
def root(tmp_path_factory, first, second):
    """An --adapter-root that holds the data folder too."""
    root = tmp_path_factory.mktemp("root")
    shutil.copytree(first, root / "common")
    shutil.copytree(second, root / "tenants/acme/own")
    (root / "shortcut").symlink_to("tenants/acme/own")
    (root / "tenants/acme/outward").symlink_to("../../common")
    return root


@pytest.fixture(scope="module")
def server(module_launcher, llama, root, first, tmp_path_factory):
    flags = ("--api-keys", write_keys(tmp_path_factory.mktemp("keys")), "--adapter", f"shared={first}")
    return operated(
        module_launcher.start("serve", llama, *flags, "--adapter-root", root, "--data-dir", root / "data")
    )


def attempts(client, name, digest):
    """The status and text of every call that takes an adapter's name."""
    responses = [client.http.get(path) for path in ("/v1/models", "/v1/adapters", "/v1/usage")]
    for model in (name, f"{name}@1", f"{name}@9", f"{BASE}:{name}", f"acme:{name}", f"acme/{name}", digest):
        responses += [
            post(client, model=model),
            post(client, CHAT, model=model),
            post(client, adapters=[{"name": "shared"}, {"name": model}]),
            client.http.post("/tokenize", json={"model": model, "prompt": "a"}),
            client.http.post("/detokenize", json={"model": model, "tokens": [5]}),
            client.http.get("/tokenizer_info", params={"model": model}),
            client.http.get(f"/v1/models/{model}"),
            client.http.get(f"/v1/adapters/{model}"),
            client.http.get("/v1/usage", params={"adapter": model}),
            client.patch(model, **({"note": "seen"} if "@" in model else {"disabled": True})),
            client.http.delete(f"/v1/adapters/{model}"),
            client.unload_adapter(model),
        ]
    return [(response.status_code, response.text) for response in responses]


def test_every_answer_is_the_same_whether_or_not_another_tenant_has_the_name(server, acme, second):
    cora = holder(server, "sk-cora-admin")
    digest = acme.upload("secret", tar_of(second)).json()["digest"]
    expected = tokens(acme, model="secret")
    tokens(acme, model="shared")
    while_it_exists = attempts(cora, "secret", digest)
    assert tokens(acme, model="secret") == expected
    acme.unload_adapter("secret").raise_for_status()
    assert while_it_exists == attempts(cora, "secret", digest)
    assert {status for status, text in while_it_exists if '"object":"list"' not in text} == {404}


def test_two_tenants_keep_one_name_apart(server, acme, bolt, first, second):
    acme.upload("ours", tar_of(first)).raise_for_status()
    expected = tokens(acme, model="ours")
    assert bolt.upload("ours", tar_of(second)).json()["added"] == ["ours@1"]
    assert tokens(bolt, model="ours") != expected
    bolt.patch("ours", disabled=True).raise_for_status()
    bolt.http.delete("/v1/adapters/ours").raise_for_status()
    assert tokens(holder(server, "sk-acme-user"), model="ours") == expected
    error_of(post(server, model="ours"), 404)


def test_an_upload_does_not_show_that_another_tenant_runs_the_same_files(acme, bolt, llama, adapters):
    body = tar_of(adapters(llama, "third", 2))
    unseen = acme.upload("twin", body).json(object_hook=lambda members: members | {"created": 0})
    tokens(acme, model="twin")
    seen = bolt.upload("twin", body).json(object_hook=lambda members: members | {"created": 0})
    assert seen == unseen | {"tenant": "bolt"}
    assert seen["resident"] is None


@pytest.mark.parametrize("model", [BASE, "shared"])
def test_a_cached_prefix_serves_its_own_tenant_alone(server, acme, bolt, model):
    def cached(client, **fields):
        used = reply(client, model=model, prompt=list(range(10, 300)), max_tokens=1, **fields)["usage"]
        return used["prompt_tokens_details"]["cached_tokens"]

    assert cached(acme) == 0
    assert cached(holder(server, "sk-acme-user")) > 0
    assert [cached(bolt, cache_salt="acme"), cached(bolt), cached(server)] == [0, 0, 0]


def test_a_tenants_own_name_shadows_a_shared_one_which_it_cannot_change(server, acme, bolt, second):
    shared = tokens(server, model="shared")
    for refused in (acme.patch("shared", disabled=True), acme.unload_adapter("shared")):
        assert "shared" in error_of(refused, 403)["message"]

    acme.upload("shared", tar_of(second), activate="false").raise_for_status()
    assert tokens(acme, model="shared") == shared
    own = tokens(acme, model="shared@1")
    assert own != shared
    acme.patch("shared", active_version=1).raise_for_status()
    assert tokens(acme, model="shared") == tokens(acme, adapters=[{"name": "shared"}]) == own
    assert acme.model_names().count("shared") == 1
    assert (acme.catalog()["shared"]["tenant"], bolt.catalog()["shared"]["tenant"]) == ("acme", None)
    assert tokens(bolt, model="shared") == shared

    acme.unload_adapter("shared").raise_for_status()
    assert tokens(acme, model="shared") == shared


def test_an_operator_acts_for_a_tenant(server, bolt, first):
    for_bolt = holder(server, OPERATOR, tenant="bolt")
    assert for_bolt.upload("gift", tar_of(first)).json()["tenant"] == "bolt"
    assert tokens(for_bolt, model="gift") == tokens(bolt, model="gift")
    assert usage(bolt, adapter="gift")["total"]["requests"] == 2
    assert for_bolt.adapter("gift")["resident"]
    assert "gift" not in server.catalog()
    everything = server.http.get("/v1/adapters?all=true").json()["data"]
    assert {(None, "shared"), ("bolt", "gift")} <= {(entry["tenant"], entry["name"]) for entry in everything}
    body = {"lora_name": "gift", "lora_path": "common"}
    error_of(server.http.post("/v1/load_lora_adapter?tennant=bolt", json=body), 400)


def test_a_load_by_path_reads_the_root_and_the_tenants_own_folder_alone(server, acme, bolt, root):
    acme.load_adapter("by-path", "own").raise_for_status()
    digest = acme.adapter("by-path")["digest"]
    acme.load_adapter("by-full-path", root / "tenants/acme/own").raise_for_status()
    bolt.load_adapter("by-path", root / "common").raise_for_status()
    server.load_adapter("from-acme", "tenants/acme/own").raise_for_status()
    error_of(bolt.load_adapter("stolen", "own"), 404)

    closed = ["", "tenants", "tenants/acme", "tenants/nobody", "tenants/acme/own", "tenants/acme/absent"]
    closed += ["tenants/acme/outward", "tenants/acme/own/../../../common", "shortcut"]
    closed += [f"data/content/{digest}", f"data/content/{'0' * 64}"]
    messages = {
        error_of(bolt.load_adapter("stolen", root / path), 403)["message"].replace(str(root / path), "PATH")
        for path in closed
    }
    assert len(messages) == 1
    error_of(bolt.load_adapter("stolen", "tenants/acme/own"), 403)


def test_tenants_names_survive_a_restart_and_a_backup(
    server, launcher, llama, tmp_path, acme, bolt, first, second
):
    acme.upload("kept", tar_of(first)).raise_for_status()
    bolt.upload("kept", tar_of(second)).raise_for_status()
    flags = ("--replicas", 0, "--api-keys", write_keys(tmp_path), "--data-dir", tmp_path / "data")
    copy = operated(launcher.start("serve", llama, *flags), replicas=0)
    restored = copy.http.post("/v1/restore", content=server.http.get("/v1/backup").content).json()["restored"]
    assert {"shared", "acme:kept", "bolt:kept"} <= set(restored)
    copy.process.kill()
    copy = operated(launcher.start("serve", llama, *flags), replicas=0)
    for key in ("sk-acme-user", "sk-bolt-user", OPERATOR):
        assert holder(copy, key).catalog() == holder(server, key).catalog()
    error_of(copy.http.get("/v1/backup?tenant=acme"), 400)
