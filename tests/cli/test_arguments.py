"""What the binary says about its arguments, and that the documents say the same."""

import re
import shutil
from pathlib import Path

import pytest

from tests.harness.processes import Server

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = ("serve", "gateway", "scheduler", "worker")


def test_help_names_every_command(run):
    result = run("--help")
    assert result.returncode == 0
    assert all(f"lorafleet {command} " in result.stdout for command in COMMANDS)
    bare = run()
    assert (bare.returncode, bare.stderr) == (2, result.stdout)


def test_the_version_is_the_projects(run):
    version = re.search(r"project\(lorafleet VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert run("--version").stdout == f"lorafleet {version}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sreve"], "'sreve'"),
        (["serve"], "MODEL"),
        (["serve", "m", "--prot", "1"], "--prot"),
        (["serve", "m", "--pool-memory", "lots"], "--pool-memory: 'lots'"),
        (["serve", "m", "--tp", "0"], "--tp: '0'"),
        (["gateway", "m", "--scheduler", "nowhere"], "--scheduler: 'nowhere'"),
        (["worker", "m", "--config", "/no/such.toml"], "/no/such.toml"),
        (["serve", "/no/such/model", "--port", "0"], "/no/such/model"),
        (["worker", "/no/such/model", "--dry-run"], "/no/such/model"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(run, arguments, cause):
    result = run(*arguments)
    assert result.returncode > 0
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("lorafleet: error: ") and cause in line


@pytest.mark.parametrize("command", COMMANDS)
def test_the_example_file_suits_every_command(run, command):
    result = run(
        command,
        "/no/such/model",
        "--config",
        ROOT / "config/example.toml",
        LORAFLEET_PORT="0",
        LORAFLEET_LISTEN="tcp://127.0.0.1:0",
        LORAFLEET_ADAPTER_ROOT=str(ROOT),
    )
    # Status 2 would be a fault in the settings; this is the model's.
    assert result.returncode == 1 and "/no/such/model" in result.stderr


@pytest.mark.parametrize("command", ["worker", "serve"])
def test_a_dry_run_needs_only_the_config(run, llama, tmp_path, command):
    shutil.copy(llama / "config.json", tmp_path)
    small, large = (
        run(command, tmp_path, "--dry-run", "--device=cpu", "--pool-memory", size)
        for size in ("64MiB", "128MiB")
    )
    assert (small.returncode, large.returncode) == (0, 0), small.stderr
    assert "pool" in small.stdout.lower() and small.stdout != large.stdout


def test_flags_variables_and_the_file_all_reach_the_roles(start, llama, tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text(
        f'model = "{llama}"\nserved-model-name = "file"\nname = "file"\n'
        'port = 0\ndevice = "cpu"\npool-memory = "16MiB"\nmax-model-len = 77\n'
    )
    variables = {
        "LORAFLEET_CONFIG": file,
        "LORAFLEET_SERVED_MODEL_NAME": "variable",
        "LORAFLEET_NAME": "variable",
        "LORAFLEET_PORT": "tcp://127.0.0.1:80",
        "XDG_DATA_HOME": tmp_path / "data",
    }
    server = Server(start("serve", "--served-model-name", "flag", **variables))
    server.wait_until_ready()
    assert server.model_names() == ["flag"]
    assert server.replica()["id"] == "variable"
    assert server.http.post("/tokenize", json={"prompt": "a"}).json()["max_model_len"] == 77
    (data_dir,) = (tmp_path / "data/lorafleet").iterdir()
    assert data_dir.name.startswith(llama.name) and any(data_dir.iterdir())
