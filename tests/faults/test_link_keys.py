"""Keys between roles, and what a role refuses to do without them."""

import shutil
import socket
import subprocess

import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import PATIENCE_S, request
from tests.harness.cluster import Cluster
from tests.harness.processes import Server


@pytest.fixture(scope="module")
def keys(binary, tmp_path_factory):
    """Folders: ours, theirs, and ours with the peer's secret of theirs."""
    root = tmp_path_factory.mktemp("keys")
    for name in ("ours", "theirs"):
        subprocess.run([binary, "keys", root / name], check=True, capture_output=True)
    shutil.copy(root / "theirs/peer.secret", shutil.copytree(root / "ours", root / "stranger"))
    return root


@pytest.fixture(scope="module")
def cluster(module_launcher, llama, keys):
    return Cluster(module_launcher, llama, "--link-keys", keys / "ours", "--log-level", "debug")


def test_a_cluster_with_keys_serves_and_logs_none(cluster, keys, a, oracle):
    cluster.gateway.load_adapter("a", a).raise_for_status()
    oracle.check(cluster.gateway.complete(request(random_prompt(20), "a")), {a: 1})
    logs = "".join(
        process.log() for process in (cluster.scheduler, cluster.gateway.process, *cluster.workers)
    )
    assert not [file for file in (keys / "ours").iterdir() if file.read_text().strip() in logs]


@pytest.mark.parametrize("role", ["worker", "gateway"])
@pytest.mark.parametrize(
    ("folder", "own_reason", "schedulers_reason"),
    [
        ("stranger", "does not accept the key", "its key is not peer.public"),
        ("theirs", "scheduler.public in --link-keys is not its key", "another scheduler's key"),
        (None, "give this role --link-keys", "it has no --link-keys"),
    ],
)
def test_a_wrong_key_is_refused_with_the_reason_in_both_logs(
    cluster, launcher, llama, keys, role, folder, own_reason, schedulers_reason
):
    flags = ("--link-keys", keys / folder) if folder else ()
    assert (
        own_reason in launcher.start(role, llama, "--scheduler", cluster.endpoint, *flags).wait_for_refusal()
    )
    cluster.scheduler.wait_for_log(schedulers_reason)
    assert len(cluster.gateway.replicas()) == 1


def test_a_scheduler_without_keys_refuses_a_peer_with_them(launcher, llama, keys):
    endpoint = launcher.reserve_endpoint()
    scheduler = launcher.start("scheduler", llama, "--listen", endpoint)
    worker = launcher.start("worker", llama, "--scheduler", endpoint, "--link-keys", keys / "ours")
    assert "the scheduler has no --link-keys" in worker.wait_for_refusal()
    scheduler.wait_for_log("the scheduler has none")


def test_a_proxy_that_closes_handshakes_is_not_taken_for_a_wrong_key(launcher, llama, keys):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(PATIENCE_S)
        endpoint = f"tcp://127.0.0.1:{proxy.getsockname()[1]}"
        worker = launcher.start("worker", llama, "--scheduler", endpoint, "--link-keys", keys / "ours")
        for _ in range(20):
            proxy.accept()[0].close()
    worker.wait_for_log("no scheduler answers")
    launcher.start("scheduler", llama, "--listen", endpoint, "--link-keys", keys / "ours").wait_for_log(
        "joined"
    )


@pytest.mark.parametrize("role", ["serve", "scheduler", "gateway", "worker"])
def test_missing_keys_are_named(launcher, llama, role, tmp_path):
    flags = ("--listen" if role in ("serve", "scheduler") else "--scheduler", launcher.reserve_endpoint())
    log = launcher.start(role, llama, *flags, "--link-keys", tmp_path).wait_for_refusal()
    assert f"cannot read {tmp_path}/" in log and "lorafleet keys" in log


@pytest.mark.parametrize(
    ("role", "flags", "remedy"),
    [
        ("scheduler", ("--listen", "tcp://0.0.0.0:5555"), "--link-keys"),
        ("serve", ("--listen", "tcp://*:5555", "--api-key", "k"), "--link-keys"),
        ("serve", ("--host", "0.0.0.0"), "--api-key"),
        ("gateway", ("--host", "0.0.0.0", "--scheduler", "tcp://127.0.0.1:5555"), "--api-key"),
    ],
)
def test_listening_beyond_loopback_takes_keys_or_insecure(
    network, launcher, llama, keys, role, flags, remedy
):
    log = launcher.start(role, llama, *flags).wait_for_refusal()
    assert remedy in log and "--insecure" in log
    for permission in (("--insecure",), (remedy, keys / "ours")):
        process = launcher.start(role, llama, *flags, *permission)
        process.wait_for_log("listening on")
        assert ("open to the network" in process.log()) == ("--insecure" in permission)
        process.stop()


def test_serve_hands_its_keys_to_its_workers(launcher, llama, keys):
    Server(launcher.start("serve", llama, "--link-keys", keys / "ours")).wait_until_ready()
