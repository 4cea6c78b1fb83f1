"""Talks to a gateway in token ids and log-probabilities."""

import http.client
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import httpx

BASE = "base"  # Every test server's --served-model-name.
PATIENCE_S = 60  # Only a hung test waits this long.

Json = dict[str, Any]
T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return value


def request(prompt: Sequence[int], model: str = BASE, max_tokens: int = 16, **fields: Any) -> Json:
    """A completion of exactly `max_tokens` seeded draws that scores every token, the prompt's too."""
    sampling = {"temperature": 1.0, "seed": 1, "ignore_eos": True}
    reporting = {"echo": True, "logprobs": 1, "return_token_ids": True}
    return {"model": model, "prompt": list(prompt), "max_tokens": max_tokens} | sampling | reporting | fields


class RequestError(Exception):
    def __init__(self, error: Json) -> None:
        super().__init__(f"{error['code']}: {error['message']}")
        self.status: int = error["code"]


@dataclass
class Completion:
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # With `echo`, from the prompt's second token on.
    finish_reason: str | None = None
    adapter_versions: list[str] = field(default_factory=list)
    usage: Json = field(default_factory=dict)


def absorb(completion: Completion, body: Json, reply: Json) -> None:
    """Adds a reply to the request `body`, or one event of its stream."""
    if "error" in reply:
        raise RequestError(reply["error"])
    completion.adapter_versions = reply.get("adapter_versions") or completion.adapter_versions
    completion.usage = reply.get("usage") or completion.usage
    for choice in reply["choices"]:
        completion.tokens += choice.get("token_ids") or []
        completion.finish_reason = choice.get("finish_reason") or completion.finish_reason
        logprobs = (choice.get("logprobs") or {}).get("token_logprobs", [])
        if body.get("echo") and logprobs and not completion.logprobs:
            assert logprobs.pop(0) is None, "the prompt's first token has a log-probability"
        completion.logprobs += logprobs


class Generation:
    """A request that has been sent. Sending never waits for the reply, so one thread can keep many going."""

    def __init__(self, address: str, body: Json) -> None:
        self._body = body
        self._completion = Completion(body["prompt"])
        self._response: http.client.HTTPResponse | None = None
        self._ended = False
        self._connection = http.client.HTTPConnection(address, timeout=PATIENCE_S)
        headers = {"Content-Type": "application/json"}
        self._connection.request("POST", "/v1/completions", json.dumps(body).encode(), headers)

    def wait_for_tokens(self, count: int) -> None:
        while len(self._completion.tokens) < count:
            assert not self._ended, f"the reply ended before {count} tokens"
            self._read()

    def result(self) -> Completion:
        try:
            while not self._ended:
                self._read()
        finally:
            self.close()
        return self._completion

    def close(self) -> None:
        """Hangs up, which cancels a request that still runs."""
        if self._response:
            self._response.close()
        self._connection.close()

    def _read(self) -> None:
        self._response = self._response or self._connection.getresponse()
        if self._response.status != 200 or not self._body.get("stream"):
            self._ended = True
            absorb(self._completion, self._body, json.load(self._response))
            return
        line = self._response.readline()
        assert line, "the stream ended without [DONE]"
        if line.strip() == b"data: [DONE]":
            self._ended = True
        elif line.startswith(b"data: "):
            absorb(self._completion, self._body, json.loads(line.removeprefix(b"data: ")))


class Client:
    def __init__(self, url: str) -> None:
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False, verify=False)

    def start(self, body: Json) -> Generation:
        return Generation(self.url.removeprefix("http://"), body)

    def complete(self, body: Json) -> Completion:
        return self.start(body).result()

    def load_adapter(self, name: str, path: Path | str, **fields: Any) -> httpx.Response:
        body = {"lora_name": name, "lora_path": str(path), **fields}
        return self.http.post("/v1/load_lora_adapter", json=body)

    def unload_adapter(self, name: str) -> httpx.Response:
        return self.http.post("/v1/unload_lora_adapter", json={"lora_name": name})

    def upload(self, name: str, body: bytes | Iterator[bytes], **query: str) -> httpx.Response:
        return self.http.put(f"/v1/adapters/{name}", content=body, params=query)

    def patch(self, name: str, **fields: Any) -> httpx.Response:
        return self.http.patch(f"/v1/adapters/{name}", json=fields)

    def adapter(self, name: str) -> Json:
        return dict(self.http.get(f"/v1/adapters/{name}").raise_for_status().json())

    def catalog(self) -> dict[str, Json]:
        """Every adapter by name, without where it is resident."""
        listing = self.http.get("/v1/adapters").raise_for_status()
        kept = listing.json(object_hook=lambda members: members | {"resident": None})["data"]
        return {adapter["name"]: adapter for adapter in kept}

    def model_names(self) -> list[str]:
        return [model["id"] for model in self.http.get("/v1/models").raise_for_status().json()["data"]]

    def replicas(self) -> list[Json]:
        return list(self.http.get("/v1/cluster").raise_for_status().json()["replicas"])

    def replica(self) -> Json:
        """The status of the only replica."""
        (replica,) = self.replicas()
        return replica
