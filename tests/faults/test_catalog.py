"""Names, versions and the store: what a name means while it changes, and after a restart."""

import shutil

import pytest

from tests.harness.archives import tar_of
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, RequestError, request
from tests.harness.cluster import Cluster
from tests.harness.oracle import assert_same
from tests.harness.processes import Server, adapter_flags

PROMPT = random_prompt(100)


def test_running_requests_end_on_the_old_weights_when_a_name_changes(launcher, llama, a, b, oracle):
    cluster = Cluster(launcher, llama)
    gateway = cluster.gateway
    bodies = [request(PROMPT, name, 600, stream=True) for name in ("replaced", "unloaded")]
    gateway.load_adapter("replaced", a).raise_for_status()
    gateway.load_adapter("unloaded", a).raise_for_status()
    old = gateway.complete(bodies[0])

    running = [gateway.start(body) for body in bodies]
    for generation in running:
        generation.wait_for_tokens(1)
    with cluster.workers[0].paused():
        assert gateway.load_adapter("replaced", b).status_code == 400
        gateway.load_adapter("replaced", b, load_inplace=True).raise_for_status()
        gateway.unload_adapter("unloaded").raise_for_status()
        assert gateway.replica()["running"] == 2
        later = gateway.start(request(PROMPT, "replaced"))

    new = later.result()
    oracle.check(new, {b: 1})
    assert new.adapter_versions == ["replaced@2"]
    for generation, version in zip(running, ("replaced@1", "unloaded@1"), strict=True):
        assert_same(generation.result(), old)
        assert generation.result().adapter_versions == [version]
    with pytest.raises(RequestError, match="unloaded") as refusal:
        gateway.complete(bodies[1])
    assert refusal.value.status == 404


def test_a_running_request_outlives_an_upload_that_prunes_its_version(launcher, llama, a, b, oracle):
    cluster = Cluster(launcher, llama, scheduler_flags=("--keep-versions", 1))
    gateway = cluster.gateway
    gateway.upload("x", tar_of(a)).raise_for_status()
    running = gateway.start(request(PROMPT, "x", 400, stream=True))
    running.wait_for_tokens(1)
    with cluster.workers[0].paused():
        assert [version["version"] for version in gateway.upload("x", tar_of(b)).json()["versions"]] == [2]
        assert gateway.replica()["running"] == 1
        cluster.scheduler.kill()
        cluster.restart_scheduler()
    old, new = running.result(), gateway.complete(request(PROMPT, "x"))
    assert (old.adapter_versions, len(old.tokens), new.adapter_versions) == (["x@1"], 400, ["x@2"])
    oracle.check(old, {a: 1})
    oracle.check(new, {b: 1})


def test_reloading_a_path_whose_files_changed_gives_the_new_weights(launcher, llama, a, b, oracle, tmp_path):
    folder = shutil.copytree(a, tmp_path / "latest")
    server = launcher.serve(llama, *adapter_flags(folder))
    shutil.copytree(b, folder, dirs_exist_ok=True)
    oracle.check(server.complete(request(PROMPT, "latest")), {a: 1})
    server.load_adapter("latest", folder, load_inplace=True).raise_for_status()
    oracle.check(server.complete(request(PROMPT, "latest")), {b: 1})


def test_loaded_adapters_survive_a_crash_and_the_loss_of_their_folders(
    launcher, llama, a, b, oracle, tmp_path
):
    folder = shutil.copytree(b, tmp_path / "gone")
    flags = ("--data-dir", tmp_path / "data")
    first = launcher.serve(llama, *flags)
    first.load_adapter("kept", a).raise_for_status()
    first.load_adapter("kept", folder, load_inplace=True).raise_for_status()
    first.load_adapter("dropped", a).raise_for_status()
    first.unload_adapter("dropped").raise_for_status()
    first.process.kill()
    shutil.rmtree(folder)

    second = launcher.serve(llama, *flags)
    assert second.model_names() == [BASE, "kept"]
    completion = second.complete(request(PROMPT, "kept"))
    oracle.check(completion, {b: 1})
    assert completion.adapter_versions == ["kept@2"]


def test_restarting_with_the_same_adapter_flag_makes_no_new_version(launcher, llama, a, tmp_path):
    for _ in range(2):
        server = launcher.serve(llama, "--data-dir", tmp_path, *adapter_flags(a))
        assert server.complete(request(PROMPT, "a", 1)).adapter_versions == ["a@1"]
        assert server.process.stop() == 0


def test_loads_by_path_stay_within_the_adapter_roots(launcher, llama, a, tmp_path):
    root = tmp_path / "root"
    inside = shutil.copytree(a, root / "inside")
    sibling = shutil.copytree(a, tmp_path / "root-sibling")
    (root / "link").symlink_to(sibling)
    linked_files = root / "linked-files"
    linked_files.mkdir()
    for file in sibling.iterdir():
        (linked_files / file.name).symlink_to(file)
    server = launcher.serve(llama, "--adapter-root", root)

    server.load_adapter("inside", inside).raise_for_status()
    assert server.load_adapter("missing", root / "missing").status_code == 404
    for path in (sibling, root / ".." / sibling.name, root / "link", linked_files):
        response = server.load_adapter("outside", path)
        assert response.status_code == 403, path
        assert "--adapter-root" in response.text
    assert server.model_names() == [BASE, "inside"]


def test_a_gateway_with_a_key_loads_no_path_without_an_adapter_root(launcher, llama, a):
    server = Server(launcher.start("serve", llama, "--api-key", "test-key"))
    server.http.headers["Authorization"] = "Bearer test-key"
    server.wait_until_ready()
    response = server.load_adapter("a", a)
    assert response.status_code == 403
    assert "--adapter-root" in response.text
