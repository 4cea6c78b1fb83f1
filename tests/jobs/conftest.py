"""A small adapter, and one server that the tests which harm nothing share."""

import contextlib

import pytest

from tests.harness.processes import Launcher, adapter_flags

pytest.register_assert_rewrite("tests.jobs.batches")


@pytest.fixture(scope="session")
def small(llama, adapters):
    return adapters(llama, "small", 2, ["v_proj", "down_proj"])


@pytest.fixture(scope="package")
def server(binary, tmp_path_factory, llama, small):
    limits = ("--max-body-bytes", "2MiB", "--max-batch-bytes", "8MiB", "--max-batch-lines", 3000)
    with contextlib.closing(Launcher(binary, tmp_path_factory.mktemp("jobs"))) as launcher:
        yield launcher.serve(llama, *adapter_flags(small), *limits)
