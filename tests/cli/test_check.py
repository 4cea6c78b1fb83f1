"""`lorafleet adapter check`, which needs no server."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_json
from tests.harness.client import PATIENCE_S, wait_for
from tests.model.mock_hub import REPOSITORY, MockHub


@pytest.fixture
def config_only(llama, tmp_path):
    folder = tmp_path / "models" / llama.name
    folder.mkdir(parents=True)
    shutil.copy(llama / "config.json", folder)
    return folder


def verdicts(result):
    return {entry["name"]: entry for entry in json.loads(result.stdout)["adapters"]}


def test_the_table_gives_ranks_targets_size_and_verdict_from_the_config_alone(
    run, config_only, llama, adapters
):
    folder = adapters(llama, "mixed", 4, ["v_proj", "down_proj"], rank_pattern={"down_proj": 6})
    size = sum((folder / name).stat().st_size for name in (CONFIG_FILE, WEIGHTS_FILE))
    result = run("adapter", "check", config_only, folder)
    assert (result.returncode, result.stderr) == (0, "")
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["ADAPTER", "VERDICT", "RANKS", "SIZE", "TARGETS"],
        [str(folder), "ok", "4,6", f"{size / 1024:.1f}", "KiB", "v_proj,down_proj"],
    ]


def test_it_goes_on_past_a_refusal_and_gives_reasons_and_warnings(run, llama, small, tmp_path):
    pissa, foreign = (shutil.copytree(small[0], tmp_path / name) for name in ("pissa", "foreign"))
    edit_json(pissa / CONFIG_FILE, lambda config: config.update(init_lora_weights="pissa"))
    edit_json(foreign / CONFIG_FILE, lambda config: config.update(base_model_name_or_path="some/other"))
    result = run("adapter", "check", llama, pissa, tmp_path / "missing", foreign)
    assert result.returncode == 1
    _, first, reason, second, missing, third, warning, _, summary = result.stdout.splitlines()
    assert [row.split()[1] for row in (first, second, third)] == ["refused", "refused", "ok"]
    assert "pissa" in reason and "missing" in missing
    assert "warning" in warning and "some/other" in warning
    assert summary == "1 ok, 2 refused"


def test_a_tree_of_folders_and_archives_is_named_by_its_paths(run, llama, small, tmp_path):
    tree, scratch = tmp_path / "tree", tmp_path / "scratch"
    scratch.mkdir()
    shutil.copytree(small[0], tree / "team/v1.5")
    shutil.make_archive(tree / "zipped", "zip", small[0])
    shutil.make_archive(tree / "team/v2.0", "gztar", small[1].parent, small[1].name)
    (tree / "notes.txt").write_text("not an adapter")
    result = run("adapter", "check", llama, "--all", f"{tree}/", "--json", TMPDIR=str(scratch))
    assert result.returncode == 0, result.stdout
    found = verdicts(result)
    assert found.keys() == {"team/v1.5", "team/v2.0", "zipped"}
    assert found["team/v1.5"]["digest"] == found["zipped"]["digest"] != found["team/v2.0"]["digest"]
    assert found["zipped"]["path"] == str(tree / "zipped.zip")
    assert list(scratch.iterdir()) == []


def test_an_id_is_downloaded_and_json_stays_clean(run, llama, small):
    hub = MockHub({file.name: file.read_bytes() for file in small[0].iterdir()})
    result = run(
        "adapter",
        "check",
        llama,
        REPOSITORY,
        small[0],
        "--json",
        HF_HUB_OFFLINE="0",
        HF_ENDPOINT=hub.endpoint,
    )
    hub.close()
    found = verdicts(result)
    assert found[REPOSITORY]["digest"] == found[str(small[0])]["digest"]


def test_whole_tensors_need_the_weights_of_the_base(run, llama, config_only, adapters):
    folder = adapters(llama, "with-head", 2, ["q_proj", "lm_head"])
    (whole,) = verdicts(run("adapter", "check", llama, folder, "--json")).values()
    assert (whole["verdict"], whole["targets"]) == ("ok", ["q_proj", "lm_head"])
    result = run("adapter", "check", config_only, folder)
    assert result.returncode == 1 and "base's weights" in result.stdout


def test_max_extra_vocab_bounds_a_grown_vocabulary(run, llama, adapters):
    vocab = json.loads((llama / "config.json").read_text())["vocab_size"] + 5
    folder = adapters(llama, "grown-by-5", 2, ["v_proj"], vocab=vocab)
    (grown,) = verdicts(run("adapter", "check", llama, folder, "--max-extra-vocab", 5, "--json")).values()
    assert grown["vocab_size"] == vocab and grown["targets"] == ["embed_tokens", "v_proj", "lm_head"]
    result = run("adapter", "check", llama, folder, "--max-extra-vocab", 4)
    assert result.returncode == 1 and "--max-extra-vocab" in result.stdout


def test_the_size_limit_is_a_servers_and_may_come_from_its_file(run, llama, small, tmp_path):
    file = tmp_path / "server.toml"
    file.write_text('port = 1\ndtype = "bfloat16"\nmax-adapter-bytes = "4KiB"\n')
    assert run("adapter", "check", llama, small[0], "--config", file).returncode == 1
    assert (
        run("adapter", "check", llama, small[0], "--config", file, "--max-adapter-bytes=1MiB").returncode == 0
    )


def test_an_interrupt_leaves_no_temporary_files(binary, llama, small, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    archive = shutil.make_archive(tmp_path / "a", "gztar", small[0])
    command = [binary, "adapter", "check", llama, *[os.path.basename(archive)] * 10000]
    with subprocess.Popen(
        command, env={"TMPDIR": scratch}, cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as process:
        wait_for(lambda: any(any(root.iterdir()) for root in scratch.iterdir()), "an unpacked archive")
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_S) == -signal.SIGTERM
    assert list(scratch.iterdir()) == []
