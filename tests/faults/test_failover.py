"""Fifty streams on hosts of their own, while a worker or the scheduler is killed, frozen or cut off."""

import contextlib
import subprocess

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.oracle import assert_same
from tests.harness.processes import Server, adapter_flags
from tests.harness.streams import Streams

# Every other one is greedy. A resume must rebuild the penalty.
BODIES = [
    request(
        random_prompt(10 + seed, seed),
        ("a", "b", BASE)[seed % 3],
        400,
        seed=seed,
        temperature=seed % 2,
        frequency_penalty=0.01 * seed,
    )
    for seed in range(50)
]


@pytest.fixture(scope="module")
def assert_unharmed(module_launcher, llama, a, b):
    server = module_launcher.serve(llama, *adapter_flags(a, b))
    expected = Streams(server, BODIES).results()
    server.process.stop()

    def compare(streams):
        for completion, undisturbed in zip(streams.results(), expected, strict=True):
            assert_same(completion, undisturbed)

    return compare


class Fleet:
    """A scheduler and two workers, each on its own host, with keys and the default timeouts."""

    def __init__(self, network, launcher, model, keys, scheduler_flags):
        self.hosts = {name: network.add_host() for name in ("scheduler", "0", "1")}
        self._launcher = launcher
        endpoint = f"tcp://{self.hosts['scheduler'].address}:5555"
        peer = (model, "--link-keys", keys, "--scheduler", endpoint)
        self._commands = {
            "scheduler": ("scheduler", model, "--link-keys", keys, "--listen", endpoint, *scheduler_flags),
            **{name: ("worker", *peer, "--name", name) for name in ("0", "1")},
        }
        self.processes = {}
        for name in self.hosts:
            self.start(name)
        self.gateway = Server(launcher.start("gateway", *peer))
        self.gateway.wait_until_ready(2)

    def start(self, name):
        with self.hosts[name].entered():
            self.processes[name] = self._launcher.start(*self._commands[name])

    @contextlib.contextmanager
    def struck(self, name, fault):
        if fault == "kill":
            self.processes[name].kill()
            yield
            self.start(name)
        else:
            with self.processes[name].paused() if fault == "freeze" else self.hosts[name].cut_off():
                yield


@pytest.fixture
def fleet(network, launcher, binary, llama, a, b, tmp_path):
    subprocess.run([binary, "keys", tmp_path / "keys"], check=True, capture_output=True)
    flags = ("--data-dir", tmp_path / "data", *adapter_flags(a, b))
    return Fleet(network, launcher, llama, tmp_path / "keys", flags)


@pytest.mark.measures
@pytest.mark.parametrize(("fault", "limit_s"), [("kill", 2), ("freeze", 10), ("partition", 10)])
def test_streams_move_off_a_worker(fleet, assert_unharmed, fault, limit_s, record_property):
    streams = Streams(fleet.gateway, BODIES)
    with fleet.struck("0", fault):
        assert_unharmed(streams)
        assert fleet.gateway.http.get("/v1/cluster").json()["failovers"] >= 10, "its streams had ended"
    record_property("longest_pause_s", streams.longest_pause_s())
    assert streams.longest_pause_s() < limit_s
    fleet.gateway.wait_until_ready(2)


@pytest.mark.parametrize("fault", ["kill", "freeze", "partition"])
def test_streams_outlast_the_scheduler(fleet, assert_unharmed, fault):
    streams = Streams(fleet.gateway, BODIES)
    with fleet.struck("scheduler", fault):
        wait_for(lambda: fleet.gateway.http.get("/ready").status_code == 503, "the gateway to give it up")
    assert_unharmed(streams)
    fleet.gateway.wait_until_ready(2)
    assert sum(replica["rows"] for replica in fleet.gateway.replicas()) > 0, "the streams had ended"
