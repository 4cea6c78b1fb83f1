"""Fault tests run on the CPU in float32, where a request's tokens do not depend on its batch."""

import pytest

from tests.harness.oracle import Oracle


@pytest.fixture(scope="session")
def oracle(llama):
    return Oracle(llama)


@pytest.fixture(scope="session")
def a(llama, adapters):
    return adapters(llama, "a", 8)


@pytest.fixture(scope="session")
def b(llama, adapters):
    """Another rank than `a`, and without three of its modules."""
    return adapters(llama, "b", 5, ["q_proj", "v_proj", "up_proj", "down_proj"])
