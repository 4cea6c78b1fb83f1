"""Each SDK installs outside the checkout, from a built package and from a git URL, and runs its examples."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.archives import tar_of
from tests.harness.cache import CACHE
from tests.harness.tasks import save_task_adapter

ROOT = Path(__file__).resolve().parents[2]
# The environment has the dependencies, so no index is needed.
OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
SERVERS_LIBRARIES = re.compile(r"boost|capnp|caf_|cli11|spdlog|sqlite|zmq|xgrammar", re.IGNORECASE)
TYPED_USE = """
import lorafleet

async def use(blocking: lorafleet.Client, awaited: lorafleet.AsyncClient) -> None:
    reveal_type(blocking.adapters.get("a"))
    reveal_type(await awaited.adapters.get("a"))
    reveal_type(blocking.jobs.results("a"))
    reveal_type(awaited.jobs.results("a"))
    blocking.completions.create(prompt="a", **lorafleet.stack({"a": 0.5}))
    blocking.adapters.upload("a", "b", staged=True)
"""


@pytest.fixture
def call(server, tmp_path):
    """call(*command, **variables) runs beside a copy of the examples, and returns the output."""
    shutil.copytree(
        ROOT / "examples", tmp_path, ignore=shutil.ignore_patterns("adapters"), dirs_exist_ok=True
    )

    def call(*command, status=0, **variables):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LORAFLEET_")}
        environment |= {"LORAFLEET_URL": server.url, "HF_HUB_OFFLINE": "1", **variables}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    return call


def run_light_examples(call, server):
    def python(*arguments):
        return call(sys.executable, *arguments, PYTHONPATH="site")

    where = "import sys, lorafleet; print(lorafleet.__file__, {'torch', 'peft'} & set(sys.modules))"
    assert python("-c", where).endswith("/site/lorafleet/__init__.py set()\n")
    answered = re.findall(r"^(.*) #\d: ['\"]", python("job.py"), re.MULTILINE)
    assert answered == [name for name in server.model_names() for _ in range(3)]
    forms = [
        json.loads(line.split("  ")[0]) for line in python("structured.py", "--model", "first").splitlines()
    ]
    assert [list(form) for form in forms] == [["topic", "urgent"]] * 2


def test_the_python_sdk_installs_from_a_wheel(call, server, tmp_path):
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT / "sdk/python")
    (wheel,) = tmp_path.glob("*.whl")
    (version,) = re.findall(r"project\(lorafleet VERSION ([\d.]+)", (ROOT / "CMakeLists.txt").read_text())
    assert wheel.name == f"lorafleet-{version}-py3-none-any.whl"
    call(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", "site", wheel)
    run_light_examples(call, server)

    trained = call(sys.executable, "promote.py", "voice", "--epochs", "1", PYTHONPATH="site")
    base_loss, own_loss = map(float, re.findall(r"held-out loss ([\d.]+)", trained))
    assert own_loss < base_loss and server.adapter("voice")["active_version"] == 1


def test_the_python_sdk_installs_from_a_git_url(call, server, git_url):
    source = f"git+{git_url}#subdirectory=sdk/python"
    call(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", "site", source)
    run_light_examples(call, server)


def test_the_installed_python_sdk_is_typed(call):
    call(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", "site", ROOT / "sdk/python")
    cache = CACHE / "mypy-sdk"
    mypy = (sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache)
    report = call(*mypy, "-c", TYPED_USE, status=1, PYTHONPATH="site")
    revealed = [re.sub(r"\w+\.", "", name) for name in re.findall(r'Revealed type is "(.*)"', report)]
    assert revealed == ["Adapter", "Adapter", "Iterator[Result]", "AsyncIterator[Result]"]
    (error,) = re.findall(r"error: (.*)", report)
    assert '"staged"' in error


def test_a_version_that_is_no_better_is_not_promoted(server, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import promote

    command = ["promote.py", "rival", "--epochs", "1", "--url", server.url]
    monkeypatch.setattr(sys, "argv", command)
    promote.main()
    monkeypatch.setattr(sys, "argv", [*command, "--learning-rate", "1e-8"])
    with pytest.raises(SystemExit, match="rival@2 is no better"):
        promote.main()
    assert [version["version"] for version in server.adapter("rival")["versions"]] == [1]


def build_and_tour(call, server, adapter, tmp_path, *options):
    call("cmake", "-S", "cpp", "-B", "build", "-G", "Ninja", *options)
    # With paths relative to it, ccache serves a later run's folder too.
    call("cmake", "--build", "build", CCACHE_BASEDIR=str(tmp_path), CCACHE_NOHASHDIR="1")
    line = {"custom_id": "only", "body": {"model": "tour", "prompt": "a", "max_tokens": 2}}
    (tmp_path / "lines.jsonl").write_text(json.dumps(line))
    output = call("build/tour", adapter, "lines.jsonl")
    assert server.adapter("tour")["digest"] == server.adapter(adapter.name)["digest"]
    assert "tour at strength 0.5: " in output and "The job is completed, with 1 of 1 lines" in output
    assert json.loads(output.split("\n")[-2])["custom_id"] == "only"


def test_the_cpp_sdk_installs_from_a_package(call, server, pair, tmp_path):
    build = Path(os.environ.get("LORAFLEET_BIN_DIR", ROOT / "build/bin")).resolve().parent
    call("cmake", "--build", build, "--target", "sdk_package")
    (package,) = build.glob("lorafleet-sdk-*.tar.gz")
    call("tar", "xf", package)
    (prefix,) = tmp_path.glob("lorafleet-sdk-*")

    headers = list(prefix.glob("include/lorafleet/*"))
    included = {name for file in headers for name in re.findall(r'#include [<"](.*)[>"]', file.read_text())}
    assert "error.h" in included
    assert [name for name in included - {file.name for file in headers} if not name.isidentifier()] == []
    assert [file for file in prefix.rglob("*.cmake") if str(ROOT) in file.read_text()] == []

    # A library that was built with a sanitizer needs its run time.
    sanitizers = set(re.findall(r"-fsanitize=[\w,]+", (build / "compile_commands.json").read_text()))
    flags = f"-DCMAKE_EXE_LINKER_FLAGS={' '.join(sanitizers)}"
    build_and_tour(call, server, pair[0], tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", flags)


def test_the_cpp_sdk_builds_from_a_git_url_without_the_servers_libraries(
    call, server, pair, git_url, tmp_path
):
    launcher = f"-DCMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache') or ''}"
    build_and_tour(call, server, pair[1], tmp_path, f"-DLORAFLEET_GIT_URL={git_url}", launcher)
    looked_for = (tmp_path / "build/CMakeCache.txt").read_text()
    included = call("ninja", "-C", "build", "-t", "deps")
    assert "CURL_LIBRARY" in looked_for and "curl.h" in included
    assert SERVERS_LIBRARIES.findall(looked_for + included) == []


def test_the_cpp_sdks_calls_work_against_a_server(call, server, llama, tmp_path):
    for name in ("tastes", "last"):
        assert server.upload(name, tar_of(save_task_adapter(name, llama, tmp_path))).status_code == 200
    programs = Path(os.environ.get("LORAFLEET_BIN_DIR", ROOT / "build/bin")).resolve()
    assert "[  PASSED  ]" in call(programs / "sdk_live_tests")
