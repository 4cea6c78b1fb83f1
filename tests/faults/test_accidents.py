"""A lost catalog, a damaged file or a restart erases nothing, and changes the meaning of no name."""

import contextlib
import os
import shutil
import sqlite3

import pytest

from tests.gateway.calls import error_of, post, reply
from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE
from tests.harness.archives import files_of, tar_of, untar
from tests.harness.client import wait_for
from tests.harness.processes import adapter_flags
from tests.jobs import batches
from tests.tenants.keys import usage


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def restart(launcher, llama, data):
    """restart(*flags) stops the server on `data`, if there is one, and starts the next."""
    servers = []

    def restart(*flags):
        if servers:
            servers[-1].process.stop()
        servers.append(launcher.serve(llama, "--data-dir", data, *flags))
        return servers[-1]

    return restart


@pytest.mark.parametrize("damage", ["missing", "empty", "older"])
def test_a_lost_catalog_stops_the_start_and_erases_nothing(damage, launcher, llama, restart, data, a):
    catalog = data / "catalog.sqlite"
    restart().process.stop()
    older = catalog.read_bytes()
    server = restart()
    digest = server.upload("a", tar_of(a)).json()["digest"]
    server.process.stop()
    catalog.unlink()
    if damage != "missing":
        catalog.write_bytes(older if damage == "older" else b"")

    for _ in range(2):
        assert "--accept-catalog" in launcher.start("serve", llama, "--data-dir", data).wait_for_refusal()
    assert (data / "content" / digest / WEIGHTS_FILE).exists()
    server = restart("--accept-catalog")
    assert server.upload("a", tar_of(data / "set-aside" / digest)).json()["digest"] == digest
    reply(restart(), model="a")


def test_a_damaged_adapter_is_named_and_blocks_no_backup(launcher, llama, restart, data, a, b):
    server = restart("--disk-cache", 0)
    server.upload("a", tar_of(a)).raise_for_status()
    os.truncate(data / "content" / server.upload("b", tar_of(b)).json()["digest"] / WEIGHTS_FILE, 9)
    error_of(post(server, model="b"), 400)
    assert "no longer match" in wait_for(lambda: server.adapter("b")["error"], "the damage to be noted")

    other = launcher.serve(llama)
    backup = server.http.get("/v1/backup").raise_for_status().content
    (left_out,) = batches.ok(other.http.post("/v1/restore", content=backup))["left_out"]
    assert left_out.startswith("b@1 ")
    reply(other, model="a")
    for mended in (server, other):
        mended.upload("b", tar_of(b)).raise_for_status()
        reply(mended, model="b@1")


def test_damaged_jobs_stop_only_jobs_and_a_backup_brings_them_and_usage_back(restart, data, a):
    server = restart(*adapter_flags(a))
    job, output, _ = batches.finish(server, batches.submit(server, [batches.line(i, "a") for i in range(5)]))
    server = restart("--job-concurrency", 0)
    unfinished = batches.submit(server, [batches.line(i, "a") for i in range(5)])
    server.http.delete("/v1/adapters/a").raise_for_status()
    counted = usage(server)["data"]
    backup = server.http.get("/v1/backup").raise_for_status().content
    server.process.stop()

    (data / "jobs.sqlite").write_bytes(b"x" * 8192)
    server = restart()
    reply(server, max_tokens=1)
    assert "jobs.sqlite" in error_of(server.http.get("/v1/batches"), 503)["message"]
    assert "left-out/jobs.sqlite" in untar(server.http.get("/v1/backup").content)
    server.process.stop()

    shutil.rmtree(data)
    server = restart("--job-concurrency", 0)
    for _ in range(2):
        batches.ok(server.http.post("/v1/restore", content=backup))
        assert usage(server)["data"] == counted
        assert batches.finish(server, batches.show(server, job)) == (job, output, [])
    _, late, errors = batches.finish(restart(), unfinished)
    assert ([batches.logprobs(row) for row in late], errors) == (
        [batches.logprobs(row) for row in output],
        [],
    )


def test_usage_outlasts_a_start_at_which_it_looks_years_old(restart, data):
    server = restart()
    reply(server)
    assert usage(server)["total"]["requests"] == 1
    server.process.stop()
    with contextlib.closing(sqlite3.connect(data / "usage.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE hours SET hour_s = hour_s - 730 * 86400")
    server = restart()
    reply(server)
    assert usage(server)["total"]["requests"] == 2


def test_versions_that_served_outlive_staged_ones_and_numbers_are_never_reused(restart, a, b):
    server = restart("--keep-versions", 3)
    server.upload("x", tar_of(a)).raise_for_status()
    server.upload("x", tar_of(b), activate="false").raise_for_status()
    assert server.upload("x", tar_of(b)).json()["replaced"] == 1
    for _ in range(5):
        server.upload("x", tar_of(b), activate="false").raise_for_status()
    assert [version["version"] for version in server.adapter("x")["versions"]] == [1, 3, 8]
    assert server.patch("x", active_version=1).json()["replaced"] is None
    server.unload_adapter("x").raise_for_status()
    assert restart().upload("x", tar_of(a)).json()["version"] == 9


def test_a_restart_undoes_no_upload_merge_or_deletion(restart, a, b, tmp_path):
    folder = shutil.copytree(a, tmp_path / "x")
    flags = adapter_flags(folder)
    server = restart(*flags)
    server.upload("x", tar_of(b)).raise_for_status()
    merge = {"replica": server.replica()["id"], "adapters": "x"}
    server.http.post("/v1/cluster/merge", json=merge).raise_for_status()

    (folder / CONFIG_FILE).write_bytes(files_of(a)[CONFIG_FILE] + b"\n")
    server = restart(*flags)
    assert (server.adapter("x")["active_version"], len(server.adapter("x")["versions"])) == (2, 3)
    assert server.replica()["merge"] == "x"

    folder.rename(tmp_path / "moved")
    server = restart(*flags)
    assert reply(server, model="x")["adapter_versions"] == ["x@2"]

    (tmp_path / "moved").rename(folder)
    server.unload_adapter("x").raise_for_status()
    assert restart(*flags).catalog() == {}
