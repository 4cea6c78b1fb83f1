"""/v1/adapters: uploads, versions, the canary, and what is refused."""

import collections
import http.client
import re
import socket

import pytest
import torch
from safetensors.torch import load, save

from tests.gateway.calls import error_of, post, reply, tokens
from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE
from tests.harness.archives import files_of, tar_of, zip_of
from tests.harness.client import BASE, PATIENCE_S, wait_for
from tests.harness.processes import adapter_flags
from tests.harness.tokenizer import VOCAB_SIZE

MAX_BYTES = 4 << 20
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(module_launcher, llama, data_dir, first_adapter, second_adapter):
    flags = ("--data-dir", data_dir, "--keep-versions", 3, "--max-adapter-bytes", MAX_BYTES)
    return module_launcher.serve(llama, *flags, *adapter_flags(first_adapter, second_adapter))


@pytest.fixture
def name(request):
    """One that no other test or case has, since a name's version numbers outlive it."""
    return "team/" + re.sub(r"\W", "-", request.node.name[5:])


@pytest.fixture
def two_versions(server, name, first_adapter, second_adapter):
    """The first is active and the second staged."""
    server.upload(name, tar_of(first_adapter)).raise_for_status()
    server.upload(name, tar_of(second_adapter), activate="false").raise_for_status()
    yield
    server.http.delete(f"/v1/adapters/{name}")


@pytest.fixture
def unchanged(server, data_dir):
    """Asserts that a test leaves the catalog and the data folder as they were."""

    content = data_dir / "content"
    before = server.catalog(), set(content.iterdir())
    yield
    wait_for(lambda: not any((content / "staging").iterdir()), "the scratch folders to go")
    assert (server.catalog(), set(content.iterdir())) == before


def numbers(adapter):
    return [version["version"] for version in adapter["versions"]]


def version_used(server, model):
    return reply(server, model=model, max_tokens=1)["adapter_versions"][0].split("@")[1]


def test_an_upload_is_described_and_served(server, name, second_adapter):
    files = files_of(second_adapter)
    added = server.upload(name, tar_of(files)).raise_for_status().json()
    expected = {
        "name": name,
        "added": [f"{name}@1"],
        "active_version": 1,
        "digest": server.adapter("second")["digest"],
        "source": "upload",
        "bytes": len(files[CONFIG_FILE]) + len(files[WEIGHTS_FILE]),
        "ranks": [3],
        "targets": ["q_proj", "down_proj"],
        "vocab_size": VOCAB_SIZE,
        "own_tokenizer": False,
        "runs_alone": None,
        "error": None,
    }
    assert {key: added[key] for key in expected} == expected
    assert added["versions"][0].items() <= added.items()
    assert tokens(server, model=name) == tokens(server, model="second") != tokens(server)
    assert server.adapter(name)["resident"] == [server.replica()["id"]]
    assert name in server.model_names()


def test_every_packing_of_a_large_adapter_gives_one_digest(server, name, llama, adapters):
    folder = adapters(llama, "wide", 64)
    tar = tar_of(folder)
    assert len(tar) > 2 << 20  # Several of the link's chunks.
    wrapped = {f"run/{file}": content for file, content in files_of(folder).items()}
    pieces = (tar[start : start + 70001] for start in range(0, len(tar), 70001))
    server.load_adapter(name, folder).raise_for_status()
    for body in (tar, pieces, zip_of(wrapped), tar_of(wrapped, "gz")):
        assert server.upload(name, body).raise_for_status().json()["digest"] == server.adapter(name)["digest"]
    assert numbers(server.adapter(name)) == [3, 4, 5]
    assert len({version["digest"] for version in server.adapter(name)["versions"]}) == 1


def test_an_archive_is_loaded_by_path_too(server, name, first_adapter, tmp_path):
    (tmp_path / "packed.zip").write_bytes(zip_of(files_of(first_adapter)))
    server.load_adapter(name, tmp_path / "packed.zip").raise_for_status()
    assert server.adapter(name)["digest"] == server.adapter("first")["digest"]


def test_a_staged_version_runs_by_number_until_it_is_activated(server, name, two_versions):
    assert tokens(server, model=name) == tokens(server, model="first")
    assert tokens(server, model=f"{name}@2") == tokens(server, model="second")
    assert (server.adapter(name)["version"], server.adapter(f"{name}@2")["version"]) == (1, 2)
    assert server.patch(name, active_version=2).json()["active_version"] == 2
    assert tokens(server, model=name) == tokens(server, model="second")
    server.patch(name, active_version=1).raise_for_status()
    assert tokens(server, model=name) == tokens(server, model="first")


def test_a_name_that_is_only_staged_is_not_a_model(server, name, first_adapter):
    assert server.upload(name, tar_of(first_adapter), activate="false").json()["active_version"] is None
    assert name not in server.model_names()
    assert "staged" in error_of(post(server, model=name), 404)["message"]
    assert "active version" in error_of(server.patch(name, canary_version=1, canary_share=1), 400)["message"]
    server.http.delete(f"/v1/adapters/{name}@1").raise_for_status()
    error_of(server.http.get(f"/v1/adapters/{name}"), 404)


def test_the_canary_gets_its_share_and_each_reply_names_its_weights(server, name, two_versions):
    expected = {
        f"{name}@{number}": tokens(server, model=f"{name}@{number}", max_tokens=3) for number in (1, 2)
    }
    assert len({tuple(ids) for ids in expected.values()}) == 2
    server.patch(name, canary_version=2, canary_share=0.25).raise_for_status()
    counts = collections.Counter()
    for _ in range(200):
        answer = reply(server, model=name, max_tokens=3)
        (version,) = answer["adapter_versions"]
        assert answer["choices"][0]["token_ids"] == expected[version]
        counts[version] += 1
    assert 18 <= counts[f"{name}@2"] <= 82  # Five standard deviations.

    server.patch(name, canary_share=1).raise_for_status()
    assert (version_used(server, name), version_used(server, f"{name}@1")) == ("2", "1")
    assert server.patch(name, canary_version=None).json()["canary_share"] == 0
    assert version_used(server, name) == "1"
    server.patch(name, canary_version=2, canary_share=0.5).raise_for_status()
    assert server.patch(name, active_version=2).json()["canary_version"] is None


def test_a_user_stays_on_one_side_of_a_canary_and_joins_it_as_its_share_grows(server, name, two_versions):
    def on_canary(share):
        server.patch(name, canary_version=2, canary_share=share).raise_for_status()
        versions = {
            user: reply(server, model=name, max_tokens=1, user=str(user))["adapter_versions"]
            for user in range(60)
        }
        return {user for user, used in versions.items() if used == [f"{name}@2"]}

    few = on_canary(0.25)
    assert 5 < len(few) < 25
    assert on_canary(0.25) == few < on_canary(0.5)


def test_a_disabled_name_serves_nothing_until_it_is_enabled(server, name, two_versions):
    assert server.patch(name, disabled=True).json()["disabled"]
    for fields in ({"model": name}, {"model": f"{name}@2"}, {"adapters": [{"name": name}]}):
        assert "disabled" in error_of(post(server, **fields), 404)["message"]
    assert name not in server.model_names()
    assert name in server.catalog()
    server.patch(name, disabled=False).raise_for_status()
    assert version_used(server, name) == "1"


def test_pruning_spares_the_active_and_the_canary_version(server, name, two_versions, first_adapter):
    server.patch(name, canary_version=2, canary_share=0.1).raise_for_status()
    for _ in range(3):
        added = server.upload(name, tar_of(first_adapter), activate="false").json()
    assert numbers(added) == [1, 2, 5]
    assert numbers(server.upload(name, tar_of(first_adapter)).json()) == [1, 2, 6]
    assert numbers(server.upload(name, tar_of(first_adapter)).json()) == [2, 6, 7]
    assert f"{name}@6" in error_of(post(server, model=f"{name}@1"), 404)["message"]


def test_a_deleted_versions_number_is_not_reused(server, name, two_versions, first_adapter):
    assert "active" in error_of(server.http.delete(f"/v1/adapters/{name}@1"), 400)["message"]
    error_of(server.http.delete(f"/v1/adapters/{name}", params={"version": 2}), 400)
    deleted = server.http.delete(f"/v1/adapters/{name}@2").json()
    assert deleted == {"object": "adapter", "id": f"{name}@2", "deleted": True}
    for version in ("2", "", "01", "x"):
        error_of(server.http.delete(f"/v1/adapters/{name}@{version}"), 404)
    assert numbers(server.upload(name, tar_of(first_adapter)).json()) == [1, 3]


def test_a_version_that_is_no_longer_active_leaves_the_pool(server, name, llama, adapters, first_adapter):
    server.upload(name, tar_of(adapters(llama, "brief", 2, ["v_proj"]))).raise_for_status()
    tokens(server, model=name)
    assert server.adapter(name)["resident"]
    server.upload(name, tar_of(first_adapter)).raise_for_status()
    wait_for(lambda: not server.adapter(f"{name}@1")["resident"], "the old version to leave")
    tokens(server, model=f"{name}@1")
    tokens(server)
    assert server.adapter(f"{name}@1")["resident"]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"active_version": 7, "disabled": True}, 404, "no version 7"),
        ({"active_version": 2, "canary_version": 2, "canary_share": 0.5}, 400, "is active"),
        ({"canary_version": 2}, 400, "canary_share"),
        ({"canary_share": 0.5}, 400, "canary_version"),
        ({"canary_version": 2, "canary_share": 1.5}, 400, "1.5"),
        ({"active": 2}, 400, "active_version"),
        ({"disabled": "yes"}, 400, "yes"),
    ],
)
def test_a_bad_change_is_refused_whole(server, name, two_versions, unchanged, fields, status, cause):
    assert cause in error_of(server.patch(name, **fields), status)["message"]


def with_tensors(files, change):
    return files | {
        WEIGHTS_FILE: save({key: change(value) for key, value in load(files[WEIGHTS_FILE]).items()})
    }


BAD_BODIES = {
    "empty": (lambda files: b"", 400, "empty"),
    "no-archive": (lambda files: b"some text" * 100, 400, "archive"),
    "cut-archive": (lambda files: tar_of(files)[:20000], 400, "archive"),
    "lfs-pointer": (lambda files: tar_of(files | {WEIGHTS_FILE: LFS_POINTER}), 400, "LFS"),
    "empty-file": (lambda files: tar_of(files | {WEIGHTS_FILE: b""}), 400, WEIGHTS_FILE),
    "cut-file": (lambda files: tar_of(files | {WEIGHTS_FILE: files[WEIGHTS_FILE][:-9]}), 400, "cut"),
    "nan": (lambda files: tar_of(with_tensors(files, lambda tensor: tensor * torch.nan)), 400, "NaN"),
    "wrong-base": (lambda files: tar_of(with_tensors(files, lambda tensor: torch.ones(4, 4))), 400, "shape"),
    "escaping-path": (lambda files: tar_of(files | {"../../escaped": b"x"}), 400, "escaped"),
    "too-large": (lambda files: bytes(MAX_BYTES + 1), 413, "--max-adapter-bytes"),
    "too-large-chunked": (lambda files: iter([bytes(MAX_BYTES // 4)] * 6), 413, "--max-adapter-bytes"),
    "too-large-unpacked": (lambda files: zip_of(files | {WEIGHTS_FILE: bytes(2 * MAX_BYTES)}), 413, "limit"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_upload_is_refused_with_the_cause(server, first_adapter, unchanged, case):
    body_of, status, cause = BAD_BODIES[case]
    assert cause in error_of(server.upload("first", body_of(files_of(first_adapter))), status)["message"]


@pytest.mark.parametrize(
    "target",
    ["", "a,b", "a@1", "a%0Ab", "%FF", "a" * 257, BASE, "a?activate=no", "a?active=0", "a?qkv_layout=x"],
    ids=lambda target: target[:16],
)
def test_a_bad_name_or_query_is_refused(server, first_adapter, unchanged, target):
    error_of(server.http.put(f"/v1/adapters/{target}", content=tar_of(first_adapter)), 400)


def start_upload(server, length):
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port), PATIENCE_S)
    head = f"PUT /v1/adapters/first HTTP/1.1\r\nContent-Length: {length}\r\nExpect: 100-continue\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_a_length_over_the_limit_is_refused_before_the_body_is_sent(server, unchanged):
    with start_upload(server, 1 << 50) as connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        assert (response.status, response.headers["Connection"]) == (413, "close")


def test_uploads_are_bounded_and_a_client_that_leaves_leaves_nothing(
    server, first_adapter, data_dir, unchanged
):
    connections = [start_upload(server, MAX_BYTES) for _ in range(64)]
    for connection in connections:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connections[0].sendall(bytes(MAX_BYTES // 2))
    wait_for(lambda: list(data_dir.glob("content/staging/*/upload")), "a part to reach the disk")
    error_of(server.upload("first", tar_of(first_adapter)), 429)
    assert tokens(server)
    for connection in connections:
        connection.close()


def test_an_adapter_that_runs_alone_is_refused_in_a_stack_and_at_another_strength(
    server, name, llama, adapters
):
    added = server.upload(name, tar_of(adapters(llama, "dora", 2, ["v_proj"], use_dora=True))).json()
    assert "DoRA" in added["runs_alone"]
    for stack in ([{"name": name, "strength": 0.5}], [{"name": "first"}, {"name": name}]):
        assert "DoRA" in error_of(post(server, adapters=stack), 400)["message"]
    assert tokens(server, adapters=[{"name": name}]) == tokens(server, model=name)
