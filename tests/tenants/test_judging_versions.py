"""What tells one version from another: its usage, metrics, note and labels, and the log of changes."""

import json

import pytest

from tests.gateway.calls import error_of, metrics, post, reply
from tests.harness.archives import tar_of
from tests.harness.client import Client, wait_for
from tests.tenants.keys import holder, operated, usage, write_keys

NAMED_KEY = '[[keys]]\nkey = "sk-ci"\ntenant = "acme"\nrole = "admin"\nname = "release pipeline"\n'


@pytest.fixture(scope="module")
def archives(llama, adapters):
    return [tar_of(adapters(llama, name, 2, ["q_proj", "v_proj"])) for name in ("first", "second")]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return write_keys(tmp_path_factory.mktemp("keys"), NAMED_KEY)


@pytest.fixture(scope="module")
def server(module_launcher, llama, keys):
    return operated(module_launcher.start("serve", llama, "--api-keys", keys))


def changes(client, **query):
    rows = client.http.get("/v1/changes", params=query).raise_for_status().json()["data"]
    return [(row["by"], row["change"]) for row in rows]


def test_usage_and_metrics_go_by_version(server, acme, archives):
    for archive in archives:
        acme.upload("judged", archive).raise_for_status()
    for version, max_tokens in [(1, 3), (2, 5), (2, 6)]:
        reply(acme, model=f"judged@{version}", max_tokens=max_tokens)
    wait_for(lambda: usage(acme, adapter="judged")["total"]["completion_tokens"] == 14, "the usage")

    generated = {}
    for row in usage(acme, adapter="judged", by_version=True)["data"]:
        generated[row["versions"]] = generated.get(row["versions"], 0) + row["completion_tokens"]
    assert generated == {"judged@1": 3, "judged@2": 11}
    assert usage(acme, adapter="judged@2")["total"]["requests"] == 2
    rows = usage(acme, adapter="judged")["data"]
    assert len(rows) == len({row["hour"] for row in rows})

    series = 'lorafleet_version_generated_tokens_total{{adapter="judged",tenant="acme",version="{}"}}'
    assert [metrics(server)[series.format(version)] for version in (1, 2)] == [3, 11]


def test_each_change_is_logged_with_its_maker_for_its_tenant_alone(server, acme, bolt, archives):
    pipeline = holder(server, "sk-ci")
    pipeline.upload("logged", archives[0]).raise_for_status()
    pipeline.upload("logged", archives[1], activate="false").raise_for_status()
    acme.patch("logged", canary_version=2, canary_share=0.25).raise_for_status()
    acme.patch("logged", active_version=9)
    acme.patch("logged", active_version=2).raise_for_status()
    server.http.patch("/v1/adapters/logged?tenant=acme", json={"active_version": 1}).raise_for_status()
    pipeline.http.delete("/v1/adapters/logged").raise_for_status()

    expected = [
        ("release pipeline", "deleted the adapter"),
        ("operator", "rolled back to version 1"),
        ("admin", "activated version 2, ended the canary"),
        ("admin", "gave version 2 a canary share of 25%"),
        ("release pipeline", "added version 2"),
        ("release pipeline", "added version 1, activated version 1"),
    ]
    assert changes(acme, adapter="logged") == changes(server, adapter="logged", all=True) == expected
    page = acme.http.get("/v1/changes?adapter=logged&limit=4").json()
    assert page["has_more"] and changes(acme, adapter="logged", after=page["data"][-1]["id"]) == expected[4:]
    assert changes(bolt) == []
    error_of(bolt.http.get("/v1/changes?all=true"), 403)
    error_of(holder(server, "sk-acme-user").http.get("/v1/changes"), 403)
    assert "did you mean" not in error_of(post(bolt, model="judge"), 404)["message"]


@pytest.mark.parametrize(
    "query",
    [
        {"note": "x" * 1025},
        {"label": "bare"},
        {"label": "=1"},
        {"label": [f"k{i}=v" for i in range(17)]},
        {"keep": 0},
    ],
)
def test_an_upload_with_bad_remarks_adds_nothing(acme, archives, query):
    error_of(acme.upload("remarked", archives[0], **query), 400)
    assert "remarked" not in acme.catalog()


def test_notes_labels_and_the_log_outlast_a_restart_and_the_first_two_a_backup(
    launcher, llama, archives, tmp_path
):
    def remarks(server):
        return [(version["note"], version["labels"]) for version in server.adapter("a")["versions"]]

    first = launcher.serve(llama, "--data-dir", tmp_path)
    first.upload("a", archives[0], note="née\n<b>", label=["run=a=1", "data=v1"]).raise_for_status()
    first.upload("a", archives[1]).raise_for_status()
    assert first.patch("a@1", labels={"data": None, "loss": "0.5"}).json()["version"] == 1
    first.patch("a@2", note="more data").raise_for_status()
    assert "NAME@VERSION" in error_of(first.patch("a", note="whose?"), 400)["message"]
    error_of(first.patch("a@3", note="none"), 404)
    expected = [("née\n<b>", {"loss": "0.5", "run": "a=1"}), ("more data", {})]
    assert remarks(first) == expected
    backup, log = first.http.get("/v1/backup").content, changes(first)
    first.process.stop()

    second = launcher.serve(llama, "--data-dir", tmp_path)
    assert (remarks(second), changes(second)) == (expected, log)
    second.process.wait_for_log("adapters in the catalog: 1")
    second.process.wait_for_log("with the models base, a")
    restored = launcher.serve(llama)
    restored.http.post("/v1/restore", content=backup).raise_for_status()
    assert remarks(restored) == expected


def test_json_logs_have_a_field_for_each_fact(launcher, llama, keys, archives):
    process = launcher.start("serve", llama, "--api-keys", keys, "--log-format", "json")
    pipeline = Client(process.wait_for_log(r'listening on (http://[\d.:]+)"')[1])
    pipeline.http.headers["Authorization"] = "Bearer sk-ci"
    pipeline.upload("a", archives[0]).raise_for_status()
    reply(pipeline, model="a", prompt=[5, 6], max_tokens=3)

    def line_with(field):
        return json.loads(process.wait_for_log(rf'\{{.*"{field}":.*\n')[0]).items()

    assert line_with("by") >= {"by": "release pipeline", "tenant": "acme", "adapter": "a"}.items()
    facts = {
        "method": "POST",
        "path": "/v1/completions",
        "status": 200,
        "tenant": "acme",
        "adapters": ["a@1"],
    }
    assert line_with("prompt_tokens") >= (facts | {"prompt_tokens": 2, "completion_tokens": 3}).items()
