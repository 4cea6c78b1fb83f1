"""`serve` as a supervisor: its workers start, restart and end with it."""

import json
import os
import shutil
import signal
import socket
import subprocess

import httpx
import psutil
import pytest

from tests.harness.client import request, wait_for
from tests.harness.processes import Server, adapter_flags

SMALL = ("--port=0", "--device=cpu", "--pool-memory=16MiB")


def workers(server):
    return psutil.Process(server.process.pid).children()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_curl_line(server):
    line = server.process.wait_for_log(r"\n(curl .*)\n")[1]
    environment = {"PATH": os.environ["PATH"]}
    return line, json.loads(subprocess.check_output(f"{line} -sS", shell=True, env=environment))


def test_the_curl_line_chats_with_an_adapter(launcher, llama, adapters):
    line, reply = run_curl_line(launcher.serve(llama, *adapter_flags(adapters(llama, "bob's"))))
    assert "/v1/chat/completions" in line
    assert reply["model"] == "bob's" and reply["usage"]["completion_tokens"] > 0


@pytest.mark.parametrize("missing", ["chat_template.jinja", "tokenizer.json"])
def test_the_curl_line_asks_for_a_completion_if_the_model_cannot_chat(launcher, llama, tmp_path, missing):
    model = shutil.copytree(llama, tmp_path / "model")
    (model / missing).unlink()
    line, reply = run_curl_line(launcher.serve(model))
    assert "/v1/completions" in line
    assert reply["usage"]["completion_tokens"] > 0


def test_replicas_share_the_cpus_and_hold_nothing_of_the_gateways(start, llama):
    process = start("serve", llama, *SMALL, "--replicas=2", "--api-key=sesame", LORAFLEET_API_KEY="sesame")
    server = Server(process)
    server.http.headers["Authorization"] = "Bearer sesame"
    server.wait_until_ready(replicas=2)
    assert len({replica["id"] for replica in server.replicas()}) == 2

    arguments = [argument for worker in workers(server) for argument in worker.cmdline()]
    threads = [int(argument.partition("=")[2]) for argument in arguments if argument.startswith("--threads=")]
    assert len(threads) == 2 and sum(threads) <= max(2, len(os.sched_getaffinity(0)))
    for worker in workers(server):
        assert worker.name() == "lorafleet"
        assert "sesame" not in repr((worker.cmdline(), worker.environ()))
        assert all(link.status != psutil.CONN_LISTEN for link in worker.net_connections())


def test_the_metrics_port_is_bound_once(launcher, llama):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Server(launcher.start("serve", llama, "--metrics-port", port))
    server.process.wait_for_log("curl ")
    assert httpx.get(f"http://127.0.0.1:{port}/ready", trust_env=False).status_code == 200


def test_a_killed_worker_is_restarted_after_longer_and_longer_waits(launcher, llama):
    server = launcher.serve(llama, "--link-timeout-ms", 2000)
    server.process.wait_for_log("curl ")
    before = server.complete(request([5, 6, 7]))
    for delay_ms in (250, 500):
        (worker,) = workers(server)
        worker.kill()
        server.process.wait_for_log(rf"worker {worker.pid} ended: .*signal 9.* in {delay_ms} ms")
        assert server.complete(request([5, 6, 7])).tokens == before.tokens
    assert server.process.log().count("curl ") == 1


def test_a_worker_that_cannot_start_ends_serve_with_its_message(launcher, llama, tmp_path):
    model = shutil.copytree(llama, tmp_path / "model")
    os.truncate(model / "model.safetensors", 100_000)
    log = launcher.start("serve", model, "--replicas", 2).wait_for_refusal()
    (error,) = (line for line in log.splitlines() if line.startswith("lorafleet: error: "))
    assert "model.safetensors" in error


@pytest.mark.parametrize("flag", ["--port", "--metrics-port"])
def test_a_taken_port_is_found_before_the_model_is_looked_for(launcher, flag):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        log = launcher.start("serve", "/no/such/model", flag, port).wait_for_refusal()
    assert f"port {port} on 127.0.0.1 is already in use" in log and flag in log


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_serve(launcher, llama, stop):
    server = launcher.serve(llama, "--replicas", 2)
    running, paused = workers(server)
    paused.suspend()
    os.kill(server.process.pid, stop)
    wait_for(lambda: not server.process.is_running(), "serve to end")
    if stop == signal.SIGKILL:
        wait_for(lambda: has_ended(running) and has_ended(paused), "the workers to end")
    else:
        assert server.process.stop() == 0
        assert not running.is_running() and not paused.is_running()


def test_ctrl_c_reaches_the_whole_group_and_is_no_error(launcher, llama):
    server = launcher.serve(llama)
    os.killpg(server.process.pid, signal.SIGINT)
    wait_for(lambda: not server.process.is_running(), "serve to end")
    assert server.process.stop() == 0
    assert "error" not in server.process.log()
