"""What each release stored opens whole. write.py made each archive, with that release's own program."""

import contextlib
import json
import sqlite3
import tarfile
from pathlib import Path

import pytest

from tests.jobs import batches
from tests.released.state import LINES, catalog_of, state_of
from tests.tenants.keys import holder, operated, write_keys


@pytest.fixture(params=["6466d2c"])
def release(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    # The unfinished job must not have expired since it was written.
    with contextlib.closing(sqlite3.connect(tmp_path / "data/jobs.sqlite")) as jobs, jobs:
        jobs.execute("UPDATE jobs SET window_s = window_s + strftime('%s') - created_s")
    return tmp_path


def stored_state(release):
    return json.loads((release / "state.json").read_text())


def as_released(now, stored):
    """What is shown now, without the members that have been added since the release."""
    if isinstance(stored, dict):
        return {key: as_released(now[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [as_released(*pair) for pair in zip(now, stored, strict=True)]
    return now


def stored_logprobs(release):
    """Of the job that the release finished, in the order of LINES."""
    state = stored_state(release)
    (output_id,) = (job["output_file_id"] for job in state["jobs"] if job["status"] == "completed")
    text = state["contents"][[file["id"] for file in state["files"]].index(output_id)]
    return [pytest.approx(batches.logprobs(json.loads(row)), abs=1e-4) for row in text.splitlines()]


def test_a_data_folder_opens_whole_and_its_unfinished_job_ends(release, launcher):
    model, endpoint = release / "model", launcher.reserve_endpoint()
    launcher.start("scheduler", model, "--listen", endpoint, "--data-dir", release / "data")
    gateway = launcher.start("gateway", model, "--scheduler", endpoint, "--api-keys", write_keys(release))
    operator = operated(gateway, replicas=0)
    state = state_of(operator)
    assert as_released(state, stored_state(release)) == stored_state(release)
    assert (len(state["catalog"]), len(state["jobs"])) == (4, 2)
    assert {row["tenant"] for row in state["usage"]} == {"acme", "bolt"}

    launcher.start("worker", model, "--scheduler", endpoint)
    (unfinished,) = (job for job in state["jobs"] if job["status"] == "in_progress")
    _, output, errors = batches.finish(holder(operator, "sk-acme-user"), unfinished)
    assert ([batches.logprobs(result) for result in output], errors) == (stored_logprobs(release), [])


def test_a_backup_restores_whole(release, launcher):
    operator = operated(launcher.start("serve", release / "model", "--api-keys", write_keys(release)))
    operator.http.post("/v1/restore", content=(release / "backup.tar").read_bytes()).raise_for_status()
    catalog = stored_state(release)["catalog"]
    assert as_released(catalog_of(operator), catalog) == catalog
    acme = holder(operator, "sk-acme-user")
    replies = [batches.interactive(acme, line["body"]["model"]) for line in LINES]
    assert [batches.logprobs(reply) for reply in replies] == stored_logprobs(release)
