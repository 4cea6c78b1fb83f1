"""The data folder under crashes, a full disk, damage, an older schema and other settings."""

import concurrent.futures
import contextlib
import itertools
import shutil
import sqlite3
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.harness.adapters import CONFIG_FILE, VARIANTS, WEIGHTS_FILE
from tests.harness.archives import files_of, tar_of, zip_of
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, RequestError, request, wait_for
from tests.harness.cluster import Cluster
from tests.harness.processes import Launcher, adapter_flags

PROMPT = random_prompt(20)
SCHEMA_1 = """
  CREATE TABLE starts (count INTEGER NOT NULL);
  INSERT INTO starts VALUES (7);
  CREATE TABLE adapters (tenant TEXT NOT NULL, name TEXT NOT NULL, version INTEGER NOT NULL,
    digest TEXT NOT NULL, path TEXT NOT NULL, created_s INTEGER NOT NULL, PRIMARY KEY (tenant, name));
  CREATE INDEX adapters_by_digest ON adapters (digest);
  PRAGMA user_version = 1;
"""


def distinct(folder, number):
    """The same adapter under another digest."""
    files = files_of(folder)
    return tar_of(files | {CONFIG_FILE: files[CONFIG_FILE] + b" " * number})


def stored_digests(data_dir):
    return {path.name for path in (data_dir / "content").iterdir()} - {"staging"}


def test_a_kill_during_uploads_leaves_what_was_acknowledged_and_at_most_one_more(
    launcher, llama, a, oracle, tmp_path
):
    cluster = Cluster(launcher, llama, scheduler_flags=("--data-dir", tmp_path, "--keep-versions", 10000))
    gateway, numbers = cluster.gateway, itertools.count(1)
    started = time.monotonic()
    acknowledged = {1: gateway.upload("a", distinct(a, 0)).json()["digest"]}
    upload_s = time.monotonic() - started

    def upload_until(killed):
        while not killed.is_set():
            response = gateway.upload("a", distinct(a, next(numbers)))
            assert response.status_code in (200, 503), response.text
            if response.is_success:
                acknowledged[response.json()["version"]] = response.json()["digest"]

    for step in range(8):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            killed = threading.Event()
            uploads = pool.submit(upload_until, killed)
            time.sleep(upload_s * (2 + step / 8))  # Each kill comes at another point of an upload.
            cluster.scheduler.kill()
            killed.set()
            cluster.restart_scheduler()
            uploads.result()
        wait_for(lambda: gateway.http.get("/v1/adapters").is_success, "the gateway to reconnect")
        adapter = gateway.adapter("a")
        kept = {version["version"]: version["digest"] for version in adapter["versions"]}
        assert acknowledged.items() <= kept.items()
        assert adapter["active_version"] == max(kept) <= max(acknowledged) + 1
        assert stored_digests(tmp_path) == set(kept.values())
        assert not list((tmp_path / "content" / "staging").iterdir())
        acknowledged.update(kept)
    gateway.http.get("/v1/backup").raise_for_status()  # It verifies every version's digest.
    oracle.check(gateway.complete(request(PROMPT, "a")), {a: 1})


def test_every_setting_survives_a_kill_and_leftovers_are_swept(launcher, llama, a, b, oracle, tmp_path):
    flags = ("--data-dir", tmp_path, *adapter_flags(a))
    first = launcher.serve(llama, *flags)
    for name, folder in (("a", b), ("a", a), ("a", a), ("off", b)):
        first.upload(name, tar_of(folder)).raise_for_status()
    first.patch("a", active_version=2, canary_version=3, canary_share=0.3).raise_for_status()
    first.http.delete("/v1/adapters/a@4").raise_for_status()
    first.patch("off", disabled=True).raise_for_status()
    catalog, digests = first.catalog(), stored_digests(tmp_path)
    first.process.kill()
    for leftover in ("staging/upload", "f" * 64):
        shutil.copytree(a, tmp_path / "content" / leftover)

    second = launcher.serve(llama, *flags)  # The unchanged flag does not undo the upload.
    assert second.catalog() == catalog
    assert stored_digests(tmp_path) == digests
    assert files_of(tmp_path / "set-aside" / ("f" * 64)) == files_of(a)
    assert not list((tmp_path / "content" / "staging").iterdir())
    assert "checked" not in second.process.log()
    oracle.check(second.complete(request(PROMPT, "a@2")), {b: 1})
    assert second.upload("a", tar_of(a)).json()["version"] == 5


def test_a_catalog_of_schema_1_is_migrated(launcher, llama, a, b, oracle, tmp_path):
    first = launcher.serve(llama, "--data-dir", tmp_path, *adapter_flags(b))
    digest = first.adapter("b")["digest"]
    assert first.process.stop() == 0
    for file in tmp_path.glob("catalog.*"):
        file.unlink()
    with contextlib.closing(sqlite3.connect(tmp_path / "catalog.sqlite")) as database, database:
        database.executescript(SCHEMA_1)
        database.execute("INSERT INTO adapters VALUES ('', 'team/old', 3, ?, 'some/path', 1234)", [digest])

    second = launcher.serve(llama, "--data-dir", tmp_path)
    adapter = second.adapter("team/old")
    assert [adapter[key] for key in ("active_version", "source", "created", "ranks")] == [
        3,
        "some/path",
        1234,
        [5],
    ]
    oracle.check(second.complete(request(PROMPT, "team/old")), {b: 1})
    assert second.upload("team/old", tar_of(a)).json()["version"] == 4
    assert second.process.stop() == 0

    with contextlib.closing(sqlite3.connect(tmp_path / "catalog.sqlite")) as database:
        assert database.execute("SELECT user_version, count FROM pragma_user_version, starts").fetchall() == [
            (5, 8)
        ]
        database.execute("PRAGMA user_version = 6")
    assert "schema version 6" in launcher.start("serve", llama, "--data-dir", tmp_path).wait_for_refusal()


def test_what_cannot_be_served_any_more_is_kept_and_says_why(
    launcher, llama, a, b, adapters, oracle, tmp_path
):
    grown = adapters(llama, "grown", **VARIANTS["grown"])
    first = launcher.serve(llama, "--data-dir", tmp_path, *adapter_flags(a, b, grown))
    shutil.rmtree(tmp_path / "content" / first.adapter("b")["digest"])
    assert first.process.stop() == 0

    second = launcher.serve(llama, "--data-dir", tmp_path, "--max-extra-vocab", 1)
    assert second.model_names() == [BASE, "a"]
    for name, cause in (("grown", "--max-extra-vocab"), ("b", "missing")):
        assert cause in second.adapter(name)["error"]
        with pytest.raises(RequestError, match=cause):
            second.complete(request(PROMPT, name))
    second.upload("again", tar_of(b)).raise_for_status()
    oracle.check(second.complete(request(PROMPT, "b")), {b: 1})
    assert second.process.stop() == 0
    assert "grown" in launcher.serve(llama, "--data-dir", tmp_path).model_names()


SMALL_DISKS = {
    "tmpfs": """exec unshare -rm sh -c 'mount -t tmpfs -o size=2m none "$0" && exec "$@"' {data} {program}""",
    "file-size-limit": "trap '' XFSZ; ulimit -f 4096; exec {program}",  # In blocks of 512 bytes.
}


@pytest.mark.parametrize("kind", SMALL_DISKS)
def test_a_full_disk_refuses_an_upload_and_harms_nothing(kind, binary, llama, b, adapters, oracle, tmp_path):
    data, wrapper = tmp_path / "data", tmp_path / "wrapper"
    data.mkdir()
    if subprocess.run(
        SMALL_DISKS[kind].format(data=data, program="true"), shell=True, check=False
    ).returncode:
        pytest.skip("this user may not make a mount namespace")
    wrapper.write_text("#!/bin/sh\n" + SMALL_DISKS[kind].format(data=data, program=f'{binary} "$@"'))
    wrapper.chmod(0o755)
    wide = adapters(llama, "wide", 64)

    with contextlib.closing(Launcher(wrapper, tmp_path)) as launcher:
        server = launcher.serve(llama, "--data-dir", data, *adapter_flags(b))
        catalog = server.catalog()
        # Each fails at another write: the body, what it unpacks to, and the copy of a folder.
        zeros = zip_of(files_of(wide) | {WEIGHTS_FILE: bytes(3 << 20)})
        for response in (
            server.upload("b", tar_of(wide)),
            server.upload("b", zeros),
            server.load_adapter("c", wide),
        ):
            assert (response.status_code, "full" in response.text) == (507, True), response.text
        assert server.catalog() == catalog
        oracle.check(server.complete(request(PROMPT, "b")), {b: 1})
        assert server.upload("b", distinct(b, 1)).raise_for_status().json()["version"] == 2
        if kind == "tmpfs":
            # With no block left at all, the catalog's own log is what cannot grow.
            with contextlib.suppress(OSError):
                Path(f"/proc/{server.process.pid}/root{data}/filler").write_bytes(bytes(2 << 20))
            assert server.upload("b", distinct(b, 2)).status_code == 507
            assert server.patch("b", active_version=1).raise_for_status().json()["active_version"] == 1
