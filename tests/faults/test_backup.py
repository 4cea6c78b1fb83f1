"""Backup and restore through a gateway, while the cluster serves."""

import json

import pytest

from tests.harness.adapters import WEIGHTS_FILE
from tests.harness.archives import tar_of, untar
from tests.harness.checkpoints import random_prompt
from tests.harness.client import request
from tests.harness.processes import adapter_flags

PROMPT = random_prompt(20)
MANIFEST = "catalog.json"


@pytest.fixture(scope="module")
def saved(module_launcher, llama, a, b):
    """A catalog and its backup."""
    server = module_launcher.serve(llama, *adapter_flags(a))
    server.upload("a", tar_of(b), activate="false").raise_for_status()
    server.patch("a", canary_version=2, canary_share=0.1).raise_for_status()
    server.upload("team/naïve", tar_of(b)).raise_for_status()
    server.patch("team/naïve", disabled=True).raise_for_status()
    return server.catalog(), server.http.get("/v1/backup").raise_for_status().content


@pytest.fixture(scope="module")
def empty(module_launcher, llama):
    return module_launcher.serve(llama)


def restore(server, backup, **query):
    return server.http.post("/v1/restore", content=backup, params=query)


def test_a_restore_brings_back_versions_and_settings_and_overwrites_only_when_told(
    launcher, llama, saved, a, b, oracle
):
    catalog, backup = saved
    server = launcher.serve(llama)
    assert restore(server, backup).json() == {
        "object": "restore",
        "restored": list(catalog),
        "unchanged": [],
        "left_out": [],
    }
    assert server.catalog() == catalog
    oracle.check(server.complete(request(PROMPT, "a@2")), {b: 1})

    server.upload("a", tar_of(b)).raise_for_status()
    server.upload("other", tar_of(a)).raise_for_status()
    server.http.delete("/v1/adapters/team/naïve").raise_for_status()
    changed = server.catalog()
    refused = restore(server, backup)
    assert (refused.status_code, "'a'" in refused.text, server.catalog()) == (409, True, changed)

    assert restore(server, backup, replace="true").json()["restored"] == list(catalog)
    assert server.catalog() == catalog | {"other": changed["other"]}
    assert restore(server, backup).json()["unchanged"] == list(catalog)
    assert server.upload("a", tar_of(b)).json()["version"] == 4


def flip_last_weights(files):
    name = max(name for name in files if name.endswith(WEIGHTS_FILE))
    return files | {name: files[name][:-4] + bytes(4)}


def edit_first(**fields):
    def edit(files):
        manifest = json.loads(files[MANIFEST])
        manifest["adapters"][0].update(fields)
        return files | {MANIFEST: json.dumps(manifest).encode()}

    return edit


DAMAGE = {
    "flipped": (flip_last_weights, "digest"),
    "no-content": (lambda files: {MANIFEST: files[MANIFEST], "end": b""}, "missing"),
    "no-end": (lambda files: {name: files[name] for name in files if name != "end"}, "cut"),
    "no-manifest": (lambda files: {name: files[name] for name in files if name != MANIFEST}, MANIFEST),
    "escaping-path": (lambda files: files | {f"content/{'0' * 64}/../../x": b"x"}, "not a backup"),
    "later-format": (lambda files: files | {MANIFEST: b'{"lorafleet_backup": 3}'}, "format is 3"),
    "no-json": (lambda files: files | {MANIFEST: b"[" * 100000}, MANIFEST),
    "bad-name": (edit_first(name="a,b"), "','"),
    "twice": (edit_first(name="team/naïve"), "twice"),
    "bad-active": (edit_first(active_version=9), "version 9"),
    "bad-share": (edit_first(canary_share="half"), MANIFEST),
    "bad-digest": (
        edit_first(
            versions=[
                {"version": 1, "digest": "..", "source": "", "created": 0, "served": True, "replaced": 0}
            ]
        ),
        "digest",
    ),
}


@pytest.mark.parametrize("case", [*DAMAGE, "cut"])
def test_a_bad_backup_restores_nothing(case, saved, empty):
    _, backup = saved
    damage, cause = DAMAGE.get(case, (None, "whole backup"))
    response = restore(empty, tar_of(damage(untar(backup))) if damage else backup[: len(backup) // 2])
    assert (response.status_code, cause in response.text) == (400, True), response.text
    assert empty.catalog() == {}


def test_a_backup_of_another_model_is_refused(launcher, checkpoints, saved):
    server = launcher.serve(checkpoints("gpt2"))
    response = restore(server, saved[1])
    assert (response.status_code, "a@1" in response.text, server.catalog()) == (400, True, {})


def test_an_empty_catalog_has_a_backup_too(empty):
    assert restore(empty, empty.http.get("/v1/backup").content).json()["restored"] == []


def test_a_backup_is_of_one_moment(launcher, llama, adapters):
    wide = adapters(llama, "wide", 64)
    # Too large for the sockets' buffers, so the backup waits for its reader.
    huge = adapters(llama, "huge", 384)
    server = launcher.serve(llama, *adapter_flags(wide, huge))
    catalog = server.catalog()
    with server.http.stream("GET", "/v1/backup") as response:
        server.http.delete("/v1/adapters/huge").raise_for_status()
        server.upload("later", tar_of(wide)).raise_for_status()
        assert server.complete(request(PROMPT, "wide")).tokens
        backup = response.read()
    assert restore(server, backup).json() == {
        "object": "restore",
        "restored": ["huge"],
        "unchanged": ["wide"],
        "left_out": [],
    }
    assert server.catalog()["huge"] == catalog["huge"]
