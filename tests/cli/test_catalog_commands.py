"""`lorafleet adapter add`, `list`, `activate` and `remove`, `backup` and `restore`, against a server."""

import json
import os
import pty
import shutil
import subprocess
import tarfile

import pytest

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_json
from tests.harness.client import PATIENCE_S, RequestError, request
from tests.harness.oracle import assert_same
from tests.harness.processes import Server
from tests.model import trainers

KEY = "operator-key"
PROMPT = [5, 6, 7]


@pytest.fixture(scope="module")
def server(module_launcher, llama):
    return module_launcher.serve(llama, "--max-adapter-bytes", "4MiB")


def served(server, model):
    (version,) = server.complete(request(PROMPT, model, 1)).adapter_versions
    return version


def row_of(result, first_cell):
    (row,) = (line.split() for line in result.stdout.splitlines() if line.startswith(f"{first_cell} "))
    return row


def test_a_version_is_staged_tried_promoted_and_rolled_back(cli, server, small):
    assert cli("adapter", "add", "story", small[0]).stdout.startswith("story@1 is active: ")
    assert cli("adapter", "add", "story", small[1], "--stage").stdout.startswith("story@2 is staged: ")
    assert (served(server, "story"), served(server, "story@2")) == ("story@1", "story@2")
    assert row_of(cli("adapter", "list", "story"), 2)[1] == "staged"

    line = cli("adapter", "activate", "story@2", "--canary", "100%").stdout
    assert line == "story runs version 1, and version 2 for 100% of requests\n"
    assert served(server, "story") == "story@2"
    cli("adapter", "activate", "story", "--canary", "0.25")
    assert row_of(cli("adapter", "list"), "story")[:8] == [
        "story",
        "serving",
        "1",
        "2",
        "at",
        "25%",
        "2",
        "2",
    ]
    assert (
        json.loads(cli("adapter", "activate", "story", "--no-canary", "--json").stdout)["canary_version"]
        is None
    )

    assert cli("adapter", "activate", "story@2").stdout == "story runs version 2\n"
    assert served(server, "story") == "story@2"
    assert cli("adapter", "rollback", "story").stdout == "story runs version 1\n"
    assert served(server, "story") == "story@1"
    assert "no version to roll back to" in cli("adapter", "rollback", "story", status=1).stderr
    cli("adapter", "activate", "story", 2)
    assert served(server, "story") == "story@2"
    assert "9" in cli("adapter", "activate", "story@9", status=1).stderr


def test_a_disabled_adapter_is_listed_and_not_served(cli, server, small):
    cli("adapter", "add", "paused", small[0])
    assert "disabled" in cli("adapter", "activate", "paused", "--disable").stdout
    assert row_of(cli("adapter", "list"), "paused")[1] == "disabled"
    with pytest.raises(RequestError, match="404"):
        served(server, "paused")
    cli("adapter", "activate", "paused", "--enable")
    assert served(server, "paused") == "paused@1"


def test_remove_takes_a_version_or_a_name_and_goes_on_past_a_refusal(cli, server, small):
    for folder in small:
        cli("adapter", "add", "doomed", folder)
    result = cli("adapter", "remove", "doomed@2", "doomed@1", "--json", status=1)
    assert json.loads(result.stdout) == {"removed": ["doomed@1"]} and "active" in result.stderr
    versions = json.loads(cli("adapter", "list", "doomed", "--json").stdout)["versions"]
    assert [version["version"] for version in versions] == [2]
    assert cli("adapter", "remove", "doomed").stdout == "doomed is removed\n"
    assert "doomed" in cli("adapter", "list", "doomed", status=1).stderr
    assert "doomed" not in server.model_names()


@pytest.mark.parametrize("name", ["team/légal v2", "a?b#c%41+d", "-dash"])
def test_a_name_reaches_the_server_as_typed(cli, server, small, name):
    cli("adapter", "add", "--", name, small[0])
    assert served(server, name) == f"{name}@1"
    cli("adapter", "remove", "--", name)


def test_only_the_adapters_own_files_are_sent(cli, small, tmp_path):
    folder = shutil.copytree(small[0], tmp_path / "run")
    (folder / "optimizer.pt").write_bytes(bytes(5 << 20))  # Over the server's limit.
    for path in (folder, shutil.make_archive(folder, "zip", tmp_path, "run")):
        (added,) = json.loads(cli("adapter", "add", "lean", path, "--json").stdout)["adapters"]
        assert added["bytes"] == sum((folder / name).stat().st_size for name in (CONFIG_FILE, WEIGHTS_FILE))


def test_an_upload_over_the_servers_limit_gets_one_line(cli, llama, adapters):
    (line,) = cli("adapter", "add", "large", adapters(llama, "large", 128), status=1).stderr.splitlines()
    assert "--max-adapter-bytes" in line


def test_check_gives_the_verdicts_that_add_gets(cli, llama, adapters, small, tmp_path):
    tree = tmp_path / "tree"
    shutil.copytree(adapters(llama, "dora", 2, ["q_proj"], use_dora=True), tree / "dora")
    for name in ("plain", "nested/pissa", "nested/template", "cut"):
        shutil.copytree(small[0], tree / name)
    edit_json(tree / "nested/pissa" / CONFIG_FILE, lambda config: config.update(init_lora_weights="pissa"))
    (tree / "nested/template/chat_template.jinja").write_text("{{ messages[0].content }}!")
    os.truncate(tree / "cut" / WEIGHTS_FILE, 2000)
    checked, added = (
        json.loads(cli("adapter", *command, "--all", tree, "--json", status=1).stdout)["adapters"]
        for command in (["check", llama], ["add"])
    )
    assert [entry["verdict"] for entry in added] == ["refused", "added", "refused", "added", "added"]
    assert checked[3]["own_tokenizer"] and "DoRA" in checked[1]["runs_alone"]
    for before, after in zip(checked, added, strict=True):
        if before.pop("verdict") == "ok":
            assert before.items() <= after.items()
        else:
            assert before["reason"] in after["reason"]


def test_nemo_sources_keep_their_keys_and_their_qkv_layout(cli, llama, tmp_path):
    config = json.loads((llama / "config.json").read_text())
    hidden, groups = config["hidden_size"], config["num_key_value_heads"]
    rows = (hidden, groups * config["head_dim"], groups * config["head_dim"])
    shapes = {
        module: (hidden, out) for module, out in zip((trainers.Q, trainers.K, trainers.V), rows, strict=True)
    }
    loras = {key: trainers.random_loras(shapes, shared_a=True, seed=seed) for seed, key in enumerate("ab")}
    archive = trainers.tar_bytes(trainers.nemo_files(trainers.nemo_tensors(loras["a"])))
    tree = trainers.write(tmp_path / "tree", {"export": trainers.export_files(loras), "packed.nemo": archive})
    digests = set()
    for layout in ("grouped", "concatenated"):
        checked, added = (
            json.loads(cli("adapter", *command, "--all", tree, "--qkv-layout", layout, "--json").stdout)[
                "adapters"
            ]
            for command in (["check", llama], ["add"])
        )
        assert [entry["name"] for entry in added] == ["export/a", "export/b", "packed"]
        assert [entry["digest"] for entry in added] == [entry["digest"] for entry in checked]
        digests |= {entry["digest"] for entry in added}
    assert len(digests) == 6


def test_a_tree_goes_on_past_refusals_and_can_be_sent_again(cli, server, small, tmp_path):
    for index in range(20):
        shutil.copytree(small[0], tmp_path / f"tree/{index}")
    (tmp_path / "tree/3" / WEIGHTS_FILE).write_bytes(b"")
    command = ("adapter", "add", "--all", tmp_path / "tree", "--prefix", "many/")
    result = cli(*command, status=1)
    assert result.stdout.endswith("19 added, 0 unchanged, 1 refused\n")
    (refusal,) = result.stderr.splitlines()
    assert refusal.count("'many/3'") == 1 and WEIGHTS_FILE in refusal
    for index in (3, 4):
        shutil.copy(small[1] / WEIGHTS_FILE, tmp_path / f"tree/{index}")
    assert cli(*command, "--skip-unchanged").stdout.endswith("2 added, 18 unchanged, 0 refused\n")
    assert [served(server, f"many/{index}") for index in (3, 4, 5)] == ["many/3@1", "many/4@2", "many/5@1"]

    shutil.make_archive(tmp_path / "tree/5", "zip", small[1])
    assert "both be named 'many/5'" in cli(*command, status=2).stderr


def test_a_terminal_shows_progress_and_clears_it(binary, server, small):
    reader, terminal = pty.openpty()
    command = [binary, "adapter", "add", "shown", small[0], "--url", server.url]
    subprocess.run(
        command, env={}, stdout=subprocess.DEVNULL, stderr=terminal, check=True, timeout=PATIENCE_S
    )
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        shown = screen.read(4096)
    assert b"Uploading" in shown and shown.endswith(b"\r\x1b[K")


def test_a_backup_restores_into_an_empty_server(cli, server, launcher, llama, small, tmp_path):
    cli("adapter", "add", "saved", small[0])
    cli("adapter", "add", "saved", small[1], "--stage")
    file = tmp_path / "catalog.tar"
    assert json.loads(cli("backup", file, "--json").stdout) == {
        "file": str(file),
        "bytes": file.stat().st_size,
        "left_out": [],
    }
    with tarfile.open(file) as archive:
        assert "catalog.json" in archive.getnames()

    empty = launcher.serve(llama)
    there = ("--url", empty.url)
    count = len(json.loads(cli("adapter", "list", "--json").stdout)["adapters"])
    assert cli("restore", file, *there).stdout.startswith(f"{count} adapter")
    for model in ("saved", "saved@2"):
        assert_same(empty.complete(request(PROMPT, model)), server.complete(request(PROMPT, model)))

    cli("adapter", "activate", "saved@2", *there)
    (conflict,) = cli("restore", file, *there, status=1).stderr.splitlines()
    assert "saved" in conflict and "--replace" in conflict
    assert json.loads(cli("restore", file, "--replace", "--json", *there).stdout)["restored"] == ["saved"]
    assert served(empty, "saved") == "saved@1"
    os.truncate(file, file.stat().st_size // 2)
    cli("restore", file, *there, status=1)


def test_a_missing_or_wrong_key_gets_one_line(run, launcher, llama, small, tmp_path):
    locked = Server(launcher.start("serve", llama, "--replicas", 0, "--api-key", KEY))
    (tmp_path / "large.tar").write_bytes(bytes(8 << 20))
    for command in (
        ["adapter", "list"],
        ["adapter", "add", "a", small[0]],
        ["backup", tmp_path / "b.tar"],
        ["restore", tmp_path / "large.tar"],
    ):
        for key, cause in (([], "needs an API key"), (["--api-key", "wrong"], "does not accept")):
            result = run(*command, "--url", locked.url, *key)
            (line,) = result.stderr.splitlines()
            assert (result.returncode, result.stdout) == (4, "") and cause in line and "wrong" not in line
    result = run("adapter", "add", "a", small[0], "--url", f"{locked.url}/v1/", LORAFLEET_API_KEY=KEY)
    assert result.returncode == 0, result.stderr
