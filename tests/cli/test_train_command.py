"""`lorafleet train`, `training` and `adapter download`."""

import json
import re

import pytest

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE
from tests.jobs.batches import jsonl
from tests.training.jobs import CHATS


@pytest.fixture(scope="module")
def server(module_launcher, llama):
    return module_launcher.serve(llama)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.jsonl").write_bytes(jsonl(CHATS))
    return tmp_path / "data.jsonl"


def test_a_version_is_trained_and_downloaded(cli, server, data, tmp_path):
    settings = ("--rank", 3, "--alpha", 7, "--targets", "q_proj, mlp", "--epochs", 2, "--validation", data)
    trained = cli("train", "voice", data, *settings, "--output", tmp_path / "out")
    assert trained.stdout == "voice@1\n"
    first, second = map(float, re.findall(r"validation loss ([\d.]+)", trained.stderr))
    assert second < first
    config = json.loads((tmp_path / "out" / CONFIG_FILE).read_text())
    assert (config["r"], config["lora_alpha"]) == (3, 7)
    assert server.http.get("/v1/files").json()["data"] == []

    cli("adapter", "download", "voice", tmp_path / "again")
    assert (tmp_path / "again" / WEIGHTS_FILE).read_bytes() == (tmp_path / "out" / WEIGHTS_FILE).read_bytes()
    assert "is in the way" in cli("adapter", "download", "voice", tmp_path / "out", status=2).stderr


def test_a_detached_job_is_listed_cancelled_and_waited_for(cli, data):
    job = cli("train", "endless", data, "--epochs", 1000, "--detach").stdout.strip()
    assert re.search(rf"{job} +(queued|running) .* endless +\d+/2000", cli("training", "list").stdout)
    assert json.loads(cli("training", "cancel", job, "--json").stdout)["status"] == "cancelled"
    assert "was cancelled" in cli("training", "show", job, "--wait", status=1).stderr


def test_a_bad_line_is_named(cli, data):
    data.write_bytes(jsonl(CHATS) + b"[]")
    assert "line 7" in cli("train", "bad", data, status=1).stderr
