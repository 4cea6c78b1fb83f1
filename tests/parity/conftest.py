"""Parity tests run on the device that --device names, once in each of its types."""

import pytest


@pytest.fixture(scope="module")
def on_device(device, dtype):
    return ("--device", device, "--dtype", dtype)
