"""The parts of the comparison with peers that need no peer: the chart, the pin and the agreement check."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.harness.client import BASE
from tests.harness.processes import adapter_flags

PEERS = Path(__file__).resolve().parents[2] / "bench" / "peers"
NAMES = ["first", "second"]


def script(name, text="", **variables):
    command = [sys.executable, PEERS / name]
    return subprocess.run(command, input=text, env=os.environ | variables, capture_output=True, text=True)


def line(device, adapters, **rates):
    servers = {name: {"tokens_per_s": rate} for name, rate in rates.items()}
    setup = {"device": device, "hardware": "A & B", "dtype": "float32", "concurrency": 16}
    return json.dumps({"case": "adapters", "adapters": adapters, "servers": servers, **setup}) + "\n"


def test_the_chart_has_a_panel_a_device_with_points_to_scale():
    lines = [line("cpu", 16, ours=400, peer=0), line("cpu", 1, ours=400, peer=400), '{"case": "memory"}\n\n']
    lines += [line("cpu", 4, ours=400, peer=100), line("cuda", 8, ours=9000)]
    cpu, cuda = ElementTree.fromstring(script("chart.py", "".join(lines)).stdout).findall("{*}g")
    assert [len(panel.findall("{*}circle")) for panel in (cpu, cuda)] == [6, 1]
    ours, peer = (
        [tuple(map(float, point.split(","))) for point in curve.get("points").split()]
        for curve in cpu.findall("{*}polyline")
    )
    (left, top), (middle, quarter), (right, bottom) = peer
    assert ours == [(left, top), (middle, top), (right, top)]
    assert (middle, quarter) == pytest.approx(((left + right) / 2, bottom - (bottom - top) / 4), abs=0.1)
    assert top < bottom and left < right


@pytest.mark.parametrize(("text", "cause"), [("", "no line has"), ('{}\n{"case": "adapters"}\n', "line 2")])
def test_the_chart_refuses_lines_that_it_cannot_draw(text, cause):
    result = script("chart.py", text)
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(PEERS)
    return importlib.import_module


def test_an_archive_with_another_hash_is_not_unpacked(module, tmp_path):
    archive = tmp_path / "lorafleet" / "peers" / f"{module('llama_build').PEER.name}.tar.gz"
    archive.parent.mkdir(parents=True)
    archive.write_text("something else")
    result = script("llama_build.py", XDG_CACHE_HOME=str(tmp_path))
    assert result.returncode == 1 and "does not have the SHA-256" in result.stderr
    assert list(archive.parent.iterdir()) == [archive]


@pytest.fixture(scope="module")
def server(module_launcher, llama, adapters):
    return module_launcher.serve(llama, *adapter_flags(*(adapters(llama, name) for name in NAMES)))


@pytest.fixture
def check(module, server, monkeypatch):
    """check(models) has lorafleet play a peer that runs models[number] when asked for that adapter."""
    llama_check = module("llama_check")

    def check(models):
        def decode(peer, number, prompt):
            body = {"model": models[number], "prompt": prompt, "temperature": 0, "logprobs": 1}
            reply = server.http.post("/v1/completions", json=body | {"return_token_ids": True})
            (choice,) = reply.json()["choices"]
            return choice["token_ids"], choice["logprobs"]["token_logprobs"]

        monkeypatch.setattr(llama_check, "decode", decode)
        address = server.url.removeprefix("http://")
        return llama_check.check_agreement(address, address, BASE, NAMES, "float32", list(models))

    return check


def test_a_peer_that_runs_the_right_adapters_agrees(check):
    result = check({None: BASE, 0: "first", 1: "second"})
    assert result["logprob_difference"] < 0.001 < result["logprob_difference_under_wrong_adapter"]


@pytest.mark.parametrize("models", [{0: BASE}, {1: "first"}, {None: "first"}])
def test_a_peer_that_drops_or_mixes_up_adapters_is_caught(check, models):
    with pytest.raises(SystemExit, match="disagrees"):
        check(models)


def test_a_peer_without_log_probabilities_is_held_to_our_likeliest_tokens(module, server):
    def generate(model, prompt):
        body = {"model": model, "prompt": prompt, "temperature": 0, "return_token_ids": True}
        return server.http.post("/v1/completions", json=body).json()["choices"][0]["token_ids"]

    check_greedy, address = module("llama_check").check_greedy, server.url.removeprefix("http://")
    assert check_greedy(address, BASE, lambda prompt: generate(BASE, prompt))["greedy_shortfall"] == 0
    with pytest.raises(SystemExit, match="disagrees"):
        check_greedy(address, BASE, lambda prompt: generate("first", prompt))
