"""Each way into the catalog takes NeMo's files, with their layout and their keys."""

import json

import pytest

from tests.gateway.calls import error_of
from tests.harness.archives import tar_of
from tests.harness.client import wait_for
from tests.harness.processes import Server
from tests.model.trainers import (
    LLAMA,
    K,
    Q,
    V,
    export_files,
    model_config,
    nemo_files,
    nemo_tensors,
    random_loras,
)

ONE, TWO = (
    random_loras({name: LLAMA[name] for name in (Q, K, V)}, shared_a=True, seed=seed) for seed in (1, 2)
)


@pytest.fixture(scope="module")
def nemo(tmp_path_factory):
    file = tmp_path_factory.mktemp("nemo") / "tuned.nemo"
    file.write_bytes(tar_of(nemo_files(nemo_tensors(ONE))))
    return file


@pytest.fixture(scope="module")
def server(module_launcher, tmp_path_factory, nemo):
    """It has no worker, and its model no weights."""
    model = tmp_path_factory.mktemp("model")
    (model / "config.json").write_text(json.dumps(model_config()))
    endpoint = module_launcher.reserve_endpoint()
    flag = json.dumps({"name": "flag", "path": str(nemo), "qkv_layout": "concatenated"})
    module_launcher.start("scheduler", model, "--listen", endpoint, "--lora-modules", flag)
    gateway = Server(module_launcher.start("gateway", model, "--scheduler", endpoint))
    wait_for(lambda: gateway.http.get("/v1/adapters").is_success, "the scheduler")
    return gateway


def test_the_qkv_layout_reaches_the_reader_by_every_way(server, nemo):
    server.upload("upload", nemo.read_bytes(), qkv_layout="concatenated").raise_for_status()
    server.load_adapter("path", nemo, qkv_layout="concatenated").raise_for_status()
    grouped = server.upload("grouped", nemo.read_bytes()).raise_for_status().json()
    (concatenated,) = {server.adapter(name)["digest"] for name in ("flag", "upload", "path")}
    assert grouped["digest"] != concatenated
    assert grouped["targets"] == ["q_proj", "k_proj", "v_proj"]


def test_each_key_becomes_an_adapter(server):
    added = server.upload("keys", tar_of(export_files({"x": ONE, "y": TWO}))).raise_for_status().json()
    assert (added["name"], added["added"]) == ("keys/x", ["keys/x@1", "keys/y@1"])
    assert server.adapter("keys/y")["digest"] != added["digest"]


def test_one_bad_or_taken_key_keeps_the_others_out(server, tmp_path):
    server.upload("some/y", tar_of(export_files({"y": ONE}))).raise_for_status()
    catalog = server.catalog()
    refused = server.upload("some", tar_of(export_files({"x": ONE, "y,z": TWO})))
    assert "y,z" in error_of(refused, 400)["message"]
    (tmp_path / "export.tar").write_bytes(tar_of(export_files({"x": ONE, "y": TWO})))
    assert "some/y" in error_of(server.load_adapter("some", tmp_path / "export.tar"), 400)["message"]
    assert server.catalog() == catalog
