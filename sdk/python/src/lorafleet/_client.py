"""The two clients."""

import os
from functools import cached_property
from typing import Any

from openai import AsyncOpenAI, OpenAI

from lorafleet._adapters import Adapters
from lorafleet._cluster import Cluster, Usage
from lorafleet._jobs import Jobs
from lorafleet._scores import Scores
from lorafleet._training import Training

DEFAULT_URL = "http://127.0.0.1:8000"
NO_KEY = "none"  # Without one, openai would send OPENAI_API_KEY to this server.


def variable(name: str) -> str:
    return os.environ.get(f"LORAFLEET_{name}", "").strip()


def openai_options(url: str | None, api_key: str | None, tenant: str | None, given: dict[str, Any]) -> Any:
    """`with_options` makes its copy through here too, with a `base_url` and the query that it has."""
    address = str(url or given.get("base_url") or variable("URL") or DEFAULT_URL).strip()
    address = address.rstrip("/").removesuffix("/v1")
    query = dict(given.get("default_query") or {})
    if tenant is None and "default_query" not in given:
        tenant = variable("TENANT")
    if tenant:
        query["tenant"] = tenant
    return given | {
        "base_url": f"{address}/v1" if "://" in address else f"http://{address}/v1",
        "api_key": api_key or variable("API_KEY") or NO_KEY,
        "default_query": query,
    }


class Client(OpenAI):
    """`openai.OpenAI` for a lorafleet gateway. It takes all of that class's options, and raises its errors.

    `url`, `api_key` and `tenant` default to LORAFLEET_URL, LORAFLEET_API_KEY and LORAFLEET_TENANT.
    `tenant` is the one that an operator's key acts for.
    """

    def __init__(
        self, url: str | None = None, *, api_key: str | None = None, tenant: str | None = None, **options: Any
    ) -> None:
        super().__init__(**openai_options(url, api_key, tenant, options))

    @cached_property
    def adapters(self) -> Adapters[OpenAI]:
        return Adapters(self)

    @cached_property
    def jobs(self) -> Jobs[OpenAI]:
        return Jobs(self)

    @cached_property
    def scores(self) -> Scores[OpenAI]:
        return Scores(self)

    @cached_property
    def training(self) -> Training[OpenAI]:
        return Training(self)

    @cached_property
    def usage(self) -> Usage[OpenAI]:
        return Usage(self)

    @cached_property
    def cluster(self) -> Cluster[OpenAI]:
        return Cluster(self)


class AsyncClient(AsyncOpenAI):
    """`Client`, with calls that are awaited."""

    def __init__(
        self, url: str | None = None, *, api_key: str | None = None, tenant: str | None = None, **options: Any
    ) -> None:
        super().__init__(**openai_options(url, api_key, tenant, options))

    @cached_property
    def adapters(self) -> Adapters[AsyncOpenAI]:
        return Adapters(self)

    @cached_property
    def jobs(self) -> Jobs[AsyncOpenAI]:
        return Jobs(self)

    @cached_property
    def scores(self) -> Scores[AsyncOpenAI]:
        return Scores(self)

    @cached_property
    def training(self) -> Training[AsyncOpenAI]:
        return Training(self)

    @cached_property
    def usage(self) -> Usage[AsyncOpenAI]:
        return Usage(self)

    @cached_property
    def cluster(self) -> Cluster[AsyncOpenAI]:
        return Cluster(self)
