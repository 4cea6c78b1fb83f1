"""How each role, run on its own, starts and stops."""

import os
import resource
import signal
import socket

import psutil
import pytest

from tests.harness.client import PATIENCE_S, wait_for
from tests.harness.processes import Server, free_endpoint


def assert_stops_cleanly(process, stop):
    os.kill(process.pid, stop)
    wait_for(lambda: not process.is_running(), "the process to end")
    assert process.stop() == 0
    assert f"stopping on {stop.name}" in process.log()
    assert "still stopping" not in process.log()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_each_role_cleanly(launcher, llama, stop):
    endpoint = launcher.reserve_endpoint()
    worker = launcher.start("worker", llama, "--scheduler", endpoint)
    server = Server(launcher.start("gateway", llama, "--scheduler", endpoint))
    scheduler = launcher.start("scheduler", llama, "--listen", endpoint)
    server.wait_until_ready()
    # The scheduler goes first, so the others must stop with nobody to say goodbye to.
    for process in (scheduler, worker, server.process):
        assert_stops_cleanly(process, stop)


@pytest.mark.parametrize("command", ["serve", "gateway", "scheduler", "worker"])
def test_a_signal_ends_a_download_that_hangs(start, command):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(PATIENCE_S)
        process = start(
            command,
            "org/model",
            HF_ENDPOINT=f"http://127.0.0.1:{hub.getsockname()[1]}",
            LORAFLEET_PORT=0,
            LORAFLEET_LISTEN="tcp://127.0.0.1:0",
            LORAFLEET_SCHEDULER=free_endpoint(),
        )
        with hub.accept()[0]:
            assert_stops_cleanly(process, signal.SIGINT)


def test_the_limit_on_open_files_is_raised(launcher, llama):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        scheduler = launcher.start("scheduler", llama, "--listen", "tcp://127.0.0.1:0")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    scheduler.wait_for_log(r"listening on tcp://127\.0\.0\.1:[1-9]")
    assert psutil.Process(scheduler.pid).rlimit(psutil.RLIMIT_NOFILE) == (hard, hard)
