"""One server with two adapters, which all of the gateway's tests share."""

import contextlib

import openai
import pytest
from transformers import AutoTokenizer

from tests.harness.processes import Launcher, adapter_flags
from tests.harness.scripted import save_script


@pytest.fixture(scope="session")
def first_adapter(llama, adapters):
    return adapters(llama, "first", 4)


@pytest.fixture(scope="session")
def second_adapter(llama, adapters):
    return adapters(llama, "second", 3, ["q_proj", "down_proj"])


@pytest.fixture(scope="package")
def server(binary, tmp_path_factory, llama, first_adapter, second_adapter):
    with contextlib.closing(Launcher(binary, tmp_path_factory.mktemp("gateway"))) as launcher:
        yield launcher.serve(llama, *adapter_flags(first_adapter, second_adapter))


@pytest.fixture(scope="package")
def client(server):
    """The official client."""
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=server.http)


@pytest.fixture(scope="session")
def tokenizer(llama):
    return AutoTokenizer.from_pretrained(llama)


@pytest.fixture
def scripted(launcher, tmp_path_factory):
    """scripted(reply, *flags, template=, special=) is a server that gives that reply to calls.said."""

    def serve(reply, *flags, **options):
        return launcher.serve(
            save_script(tmp_path_factory.mktemp("script"), [reply], **options).folder, *flags
        )

    return serve
