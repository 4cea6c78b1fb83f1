"""These tests run the server on the emulator, whichever device and programs the other tests use."""

from pathlib import Path

import pytest

from tests.harness.groups import save_divisible

EMULATED = Path(__file__).resolve().parents[2] / "build" / "emulated" / "lorafleet"


@pytest.fixture(scope="session")
def binary():
    if not EMULATED.is_file():
        pytest.skip("needs the CUDA toolkit, and `make emulated`")
    return EMULATED


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return save_divisible("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture(autouse=True)
def default_pool(monkeypatch):
    """Parallel tests share no emulated GPU, so each server may take the default pool."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


@pytest.fixture
def emulate(monkeypatch):
    """emulate(gpu="L4") sets EMULATED_GPU for the processes that start from now on, and so forth."""

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"EMULATED_{name.upper()}", str(value))

    return set_variables
