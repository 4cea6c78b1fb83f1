"""Jobs through crashes, cancellation, expiry, changes to their adapters, and a full disk."""

import contextlib
import itertools
import subprocess
from pathlib import Path

import pytest

from tests.harness.client import BASE, wait_for
from tests.harness.cluster import Cluster
from tests.harness.processes import Launcher, Server
from tests.jobs.batches import (
    create,
    finish,
    ids,
    interactive,
    jsonl,
    line,
    logprobs,
    ok,
    scaled,
    show,
    submit,
    upload,
    wait_for_lines,
    wait_until,
)

ENDLESS = {"max_tokens": 2000, "n": 16, "temperature": 1}  # Minutes of work for a few such lines.


def start_gateway(launcher, model, cluster, *flags):
    gateway = Server(launcher.start("gateway", model, "--scheduler", cluster.endpoint, *flags))
    gateway.wait_until_ready()
    return gateway


def test_each_of_10000_lines_gets_one_result_through_a_kill_of_each_role(launcher, llama, small):
    cluster = Cluster(launcher, llama, "--link-timeout-ms", 2000)
    gateway = cluster.gateway
    names = [f"a{index}" for index in range(100)]
    for index, name in enumerate(names):
        ok(gateway.upload(name, scaled(small, 1 + index / 3)))
    expected = {name: logprobs(interactive(gateway, name)) for name in names}
    for one, other in itertools.combinations(expected.values(), 2):
        assert one != pytest.approx(other, abs=2e-3), "two adapters could be taken for each other"
    before = ok(gateway.http.get("/v1/usage"))["total"]
    batch = submit(gateway, [line(index, names[index % 100]) for index in range(10_000)])

    wait_for_lines(gateway, batch, 1000)
    gateway.process.kill()
    gateway = start_gateway(launcher, llama, cluster, "--link-timeout-ms", 2000)
    done = [show(gateway, batch)["request_counts"]["completed"]]

    done.append(wait_for_lines(gateway, batch, done[-1] + 1000)["request_counts"]["completed"])
    cluster.scheduler.kill()
    cluster.restart_scheduler()
    assert show(gateway, batch)["request_counts"]["completed"] >= done[-1]

    wait_for_lines(gateway, batch, done[-1] + 1000)
    cluster.workers[0].kill()
    assert show(gateway, batch)["status"] == "in_progress"
    cluster.add_worker()

    batch, output, errors = finish(gateway, batch)
    assert (batch["status"], errors) == ("completed", [])
    assert ids(output) == [str(index) for index in range(10_000)]
    for index, result in enumerate(output):
        assert result["response"]["body"]["adapter_versions"] == [f"{names[index % 100]}@1"]
        assert logprobs(result) == pytest.approx(expected[names[index % 100]], abs=1e-3)
    assert (batch["usage"]["input_tokens"], batch["usage"]["output_tokens"]) == (20_000, 20_000)
    after = ok(gateway.http.get("/v1/usage"))["total"]
    counted = [after[key] - before[key] for key in ("requests", "prompt_tokens", "completion_tokens")]
    assert counted == [10_000, 20_000, 20_000]


def test_a_job_keeps_its_versions_and_its_input_through_deletion_and_a_restart(
    launcher, llama, small, tmp_path
):
    flags = ("--data-dir", tmp_path, "--keep-versions", 1)
    server = launcher.serve(llama, *flags, "--job-concurrency", 0)
    for name, alpha in (("replaced", 3), ("deleted", 9)):
        ok(server.upload(name, scaled(small, alpha)))
    expected = [logprobs(interactive(server, name)) for name in ("replaced", "deleted")]
    batch = submit(server, [line(name, name) for name in ("replaced", "deleted", "later")])
    for name, alpha in (("replaced", 12), ("replaced", 15), ("later", 5)):
        ok(server.upload(name, scaled(small, alpha)))
    server.unload_adapter("deleted").raise_for_status()
    ok(server.http.delete(f"/v1/files/{batch['input_file_id']}"))
    assert logprobs(interactive(server, "replaced")) != pytest.approx(expected[0], abs=1e-2)
    wait_for(lambda: ok(server.http.get("/v1/cluster"))["job_lines"] == 3, "the count of lines")
    server.process.kill()

    server = launcher.serve(llama, *flags)
    _, output, errors = finish(server, batch)
    assert [result["response"]["body"]["adapter_versions"] for result in output] == [
        ["replaced@1"],
        ["deleted@1"],
    ]
    assert [logprobs(result) for result in output] == [pytest.approx(row, abs=1e-3) for row in expected]
    assert (ids(errors), errors[0]["response"]["status_code"]) == (["later"], 404)
    wait_for(lambda: not any((tmp_path / "files").iterdir()), "the input's deletion")


@pytest.mark.parametrize("status", ["cancelled", "expired"])
def test_a_stopped_job_keeps_its_results_and_frees_the_replica(server, status):
    quick = [line("quick")] if status == "cancelled" else []  # It would race the window.
    lines = quick + [line(index, **ENDLESS) for index in range(40)]
    batch = submit(server, lines, completion_window="24h" if quick else "1s")
    if status == "cancelled":
        wait_for_lines(server, batch, 1)
        assert ok(server.http.post(f"/v1/batches/{batch['id']}/cancel"))["status"] == "cancelling"
    batch, output, errors = finish(server, batch)
    assert (batch["status"], ids(output)) == (status, ids(quick))
    assert batch[f"{status}_at"] >= batch["created_at"]
    assert [(error["custom_id"], error["error"]["code"]) for error in errors] == [
        (str(index), f"batch_{status}") for index in range(40)
    ]
    wait_for(lambda: (now := server.replica())["running"] + now["waiting"] == 0, "an idle replica")


def test_lines_outwait_a_cluster_with_no_worker_and_a_draining_gateway(launcher, llama):
    cluster = Cluster(launcher, llama, workers=0)
    flags = ("--scheduler", cluster.endpoint, "--unavailable-timeout-ms", 100)
    hasty = Server(launcher.start("gateway", llama, *flags))
    batch = submit(cluster.gateway, [line(index) for index in range(600)])
    wait_for(lambda: "503" in hasty.http.get("/metrics").text, "a line to be refused")
    cluster.gateway.process.begin_drain()
    wait_for(lambda: not cluster.gateway.process.is_running(), "the gateway to drain")
    assert show(hasty, batch)["request_counts"] == {"total": 600, "completed": 0, "failed": 0}
    cluster.add_worker()
    _, output, _ = finish(hasty, batch)
    assert len(output) == 600


def test_files_jobs_and_names_belong_to_a_tenant(launcher, llama, small, tmp_path):
    keys = tmp_path / "keys.toml"
    entry = '[[keys]]\nkey = "sk-{0}-0123456789"\ntenant = "{0}"\nrole = "admin"\n'
    keys.write_text(entry.format("one") + entry.format("two") + "[tenants.one]\nconcurrent_requests = 1\n")
    process = launcher.start("serve", llama, "--api-keys", keys)
    one, two = Server(process), Server(process)
    for server, name in ((one, "one"), (two, "two")):
        server.http.headers["Authorization"] = f"Bearer sk-{name}-0123456789"
    ok(one.upload("private", scaled(small, 5)))
    lines = [line(index, "private") for index in range(20)]
    batch, output, _ = finish(one, submit(one, lines))
    assert len(output) == 20

    file, result = batch["input_file_id"], batch["output_file_id"]
    assert [ok(two.http.get(route))["data"] for route in ("/v1/files", "/v1/batches")] == [[], []]
    for response in (
        *(two.http.get(f"/v1/files/{path}") for path in (file, f"{file}/content", f"{result}/content")),
        two.http.delete(f"/v1/files/{file}"),
        create(two, file),
        two.http.get(f"/v1/batches/{batch['id']}"),
        two.http.post(f"/v1/batches/{batch['id']}/cancel"),
    ):
        assert response.status_code == 404, response.request
    _, _, errors = finish(two, submit(two, lines))
    assert [error["response"]["status_code"] for error in errors] == [404] * 20
    assert [ok(server.http.get("/v1/usage"))["total"]["requests"] for server in (one, two)] == [20, 0]


def test_a_full_disk_refuses_an_upload_and_only_delays_results(binary, llama, tmp_path):
    data, wrapper = tmp_path / "data", tmp_path / "wrapper"
    data.mkdir()
    on_small_disk = f"""exec unshare -rm sh -c 'mount -t tmpfs -o size=32m none "$0" && exec "$@"' {data} """
    if subprocess.run(on_small_disk + "true", shell=True, check=False).returncode:
        pytest.skip("this user may not make a mount namespace")
    wrapper.write_text(f'#!/bin/sh\n{on_small_disk}{binary} "$@"')
    wrapper.chmod(0o755)

    with contextlib.closing(Launcher(wrapper, tmp_path)) as launcher:
        server = launcher.serve(llama, "--data-dir", data, "--job-concurrency", 32)
        inside = Path(f"/proc/{server.process.pid}/root{data}")
        refused = upload(server, b"\n" * (33 << 20))
        assert (refused.status_code, "full" in refused.text) == (507, True), refused.text
        wait_for(lambda: not any((inside / "files").iterdir()), "the refused upload's deletion")

        file = ok(upload(server, jsonl(line(index, BASE, logprobs=20) for index in range(1500))))
        batch = ok(create(server, file["id"]))
        with contextlib.suppress(OSError):
            (inside / "filler").write_bytes(bytes(32 << 20))
        server.process.wait_for_log("jobs wait until the scheduler can store their results: .* is full")
        stalled = wait_until(server, batch, lambda now: now["status"] == "in_progress")
        assert stalled["request_counts"]["failed"] == 0
        (inside / "filler").unlink()
        _, output, _ = finish(server, batch)
        assert ids(output) == [str(index) for index in range(1500)]
