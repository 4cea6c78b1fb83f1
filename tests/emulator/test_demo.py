"""The README's demo, on the CUDA back end."""

import pytest

from tests.harness.demo import check_one_batch, serve_demo


@pytest.mark.network
def test_the_demo_model_and_its_adapters_equal_the_oracle(launcher):
    server = serve_demo(launcher, "--device", "cuda", "--dtype", "bfloat16")
    assert "emulated" in server.replica()["device"]
    check_one_batch(server, "bfloat16", generated=12)
