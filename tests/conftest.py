"""The fixtures and options of the end-to-end tests. torch is imported only by the tests that need it."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness.network import Network, NoNamespacesError
from tests.harness.processes import Launcher

BUILD_BIN_DIR = Path(__file__).resolve().parents[1] / "build" / "bin"
DTYPES = {"cpu": ("float32", "bfloat16"), "cuda": ("bfloat16", "float16")}
SLOW_FOLDERS = ("clients", "deploy")
OPEN_LAUNCHERS = pytest.StashKey[list[Launcher]]()


def pytest_addoption(parser):
    parser.addoption("--device", choices=DTYPES, default="cpu", help="where the parity tests' servers run")
    parser.addoption("--soak-seconds", type=float, default=15, help="how long the soak test runs")


def pytest_configure(config):
    config.addinivalue_line("markers", "network: downloads a model from Hugging Face")
    config.stash[OPEN_LAUNCHERS] = []
    # The models are tiny, and the servers need the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def pytest_generate_tests(metafunc):
    """A test or fixture that takes `dtype` runs once for each type of the device."""
    if "dtype" in metafunc.fixturenames:
        metafunc.parametrize("dtype", DTYPES[metafunc.config.getoption("--device")], scope="module")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in SLOW_FOLDERS:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for launcher in item.config.stash[OPEN_LAUNCHERS]:
            report.sections.extend(launcher.logs())
    return report


@pytest.fixture(scope="session")
def device(pytestconfig):
    return pytestconfig.getoption("--device")


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    folder = Path(os.environ.get("LORAFLEET_BIN_DIR", BUILD_BIN_DIR)).resolve()
    program = folder / "lorafleet"
    assert program.is_file(), f"{program} is missing: run `make build`, or set LORAFLEET_BIN_DIR"
    if folder != BUILD_BIN_DIR:
        yield program  # A bundle's binary must stay beside its libraries.
        return
    # A copy, so that a rebuild does not change the program in the middle of a run.
    copy = Path(shutil.copy(program, tmp_path_factory.mktemp("bin")))
    yield copy
    copy.unlink()


@pytest.fixture(scope="session")
def gpus(binary, llama):
    """How many GPUs the program sees, which may be emulated ones."""
    plan = subprocess.run([binary, "worker", llama, "--dry-run"], capture_output=True, text=True, check=True)
    found = re.search(r"^gpus +(\d+) visible", plan.stdout, re.MULTILINE)
    return int(found[1]) if found else 0


@contextlib.contextmanager
def open_launcher(request):
    folder = request.getfixturevalue("tmp_path_factory").mktemp("processes")
    launcher = Launcher(request.getfixturevalue("binary"), folder)
    request.config.stash[OPEN_LAUNCHERS].append(launcher)
    with contextlib.closing(launcher):
        yield launcher
    request.config.stash[OPEN_LAUNCHERS].remove(launcher)


@pytest.fixture
def launcher(request):
    """Its processes end with the test. Workers run on the CPU in float32, unless flags say otherwise."""
    with open_launcher(request) as opened:
        yield opened


@pytest.fixture(scope="module")
def module_launcher(request):
    """The same, for a server that a file's tests share."""
    with open_launcher(request) as opened:
        yield opened


@pytest.fixture
def network():
    """The test runs on the network's hub: its loopback is the hub's, and it can reach nothing else."""
    try:
        made = Network()
    except NoNamespacesError as error:
        pytest.skip(str(error))
    with contextlib.closing(made), made.hub.entered():
        yield made


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """checkpoints(name) is the folder of RECIPES[name], written on first use. Copy it to change it."""
    from tests.harness.checkpoints import save_checkpoint

    return functools.cache(lambda name: save_checkpoint(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def llama(checkpoints):
    return checkpoints("llama")


@pytest.fixture(scope="session")
def adapters(tmp_path_factory):
    """adapters(checkpoint, name, ...) is a folder called `name` from save_adapter, written on first use."""
    from tests.harness.adapters import save_adapter

    folders = {}

    def adapter(checkpoint, name, *arguments, **options):
        key = repr((checkpoint, name, arguments, options))
        if key not in folders:
            folder = tmp_path_factory.mktemp("adapter") / name
            folders[key] = save_adapter(checkpoint, folder, *arguments, **options)
        return folders[key]

    return adapter
