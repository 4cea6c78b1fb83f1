"""One server that the tests which harm nothing share."""

import contextlib

import pytest

from tests.harness.processes import Launcher

pytest.register_assert_rewrite("tests.training.jobs")


@pytest.fixture(scope="package")
def server(binary, tmp_path_factory, llama):
    with contextlib.closing(Launcher(binary, tmp_path_factory.mktemp("training"))) as launcher:
        yield launcher.serve(llama)
