"""The catalog: uploads, versions, canaries and rollbacks."""

import builtins
import functools
import itertools
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlencode

from openai import OpenAI, RateLimitError, RequestOptions

from lorafleet._resource import AnyClient, Resource, operation, settle
from lorafleet._sources import Body, Pretrained, Source, body_of
from lorafleet.types import Adapter, Change

BUSY_ATTEMPTS = 120
BUSY_PAUSE_S = 0.5


def route_to(name: str) -> str:
    # A URL cannot hold the other two: they are resolved as folders are.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} cannot be an adapter's name here")
    return "/adapters/" + quote(name, safe="")


def split_version(name: str, version: int | None) -> tuple[str, int | None]:
    plain, at, number = name.partition("@")
    if not at:
        return name, version
    if version is not None or not number.isdecimal():
        raise ValueError(f"give {name!r} as NAME@VERSION, or as a name and a version")
    return plain, int(number)


class Adapters(Resource[AnyClient]):
    """Where a call takes a name and a version, "NAME@VERSION" alone will do."""

    @operation
    async def upload(
        self,
        name: str,
        source: Source,
        *,
        stage: bool = False,
        tokenizer: Pretrained | None = None,
        peft_adapter: str | None = None,
        qkv_layout: Literal["grouped", "concatenated"] = "grouped",
        ignore_unknown_keys: bool = False,
        keep: int | None = None,
        note: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Adapter:
        """Makes the next version of `name` from a folder, a tar, zip or .nemo file, or a PEFT model.

        A staged version runs only for requests that name it, as `.pinned` does. With a model, `peft_adapter`
        picks another than its active one, and `tokenizer` is for one that has added tokens or a template.
        With `keep`, older versions go until so many are left; a training loop that pushes weights wants 1.
        """
        route = route_to(name)
        given = {"keep": keep, "note": note}
        query = [
            ("activate", not stage),
            ("qkv_layout", qkv_layout),
            ("ignore_unknown_keys", ignore_unknown_keys),
            *((key, value) for key, value in given.items() if value is not None),
            *(("label", f"{key}={value}") for key, value in (labels or {}).items()),
        ]
        route += "?" + urlencode(query)
        with tempfile.TemporaryDirectory(prefix="lorafleet-") as scratch:
            body = await self._off_loop(lambda: body_of(source, Path(scratch), tokenizer, peft_adapter))
            options: RequestOptions = {
                "headers": {"Content-Type": "application/octet-stream", "Content-Length": str(body.size)},
                # After any failure but a 429 the version may exist, and a second upload would make another.
                "max_retries": 0,
            }
            for attempt in itertools.count(1):
                try:
                    reply = await self._put(route, body, options)
                    break
                except RateLimitError:
                    if attempt == BUSY_ATTEMPTS:
                        raise
                await self._sleep(BUSY_PAUSE_S)
        return Adapter.model_validate(reply)

    @operation
    async def list(self, *, all_tenants: bool = False) -> builtins.list[Adapter]:
        """By name; staged and disabled ones too. `all_tenants` is for an operator."""
        reply = await self._get("/adapters", all=all_tenants or None)
        return [Adapter.model_validate(entry) for entry in reply["data"]]

    @operation
    async def get(self, name: str, version: int | None = None) -> Adapter:
        return Adapter.model_validate(await self._get(self._version_route(name, version)))

    @operation
    async def activate(self, name: str, version: int | None = None) -> Adapter:
        """Makes that version what `name` runs. Activating the canary version ends the canary."""
        name, version = split_version(name, version)
        if version is None:
            raise ValueError(f"give the version of {name!r} to activate")
        return await self._change(name, active_version=version)

    @operation
    async def rollback(self, name: str) -> Adapter:
        """Activates the version that was active before this one, and ends any canary."""
        adapter = Adapter.model_validate(await self._get(route_to(name)))
        if not adapter.active_version or not adapter.replaced:
            raise ValueError(f"{name!r} has no version to roll back to")
        return await self._change(name, active_version=adapter.replaced, canary_version=None)

    @operation
    async def canary(self, name: str, version: int | None = None, *, share: float) -> Adapter:
        """Gives that version, or else the present canary, a share of the requests, from 0 to 1."""
        name, version = split_version(name, version)
        choice = {} if version is None else {"canary_version": version}
        return await self._change(name, canary_share=share, **choice)

    @operation
    async def end_canary(self, name: str) -> Adapter:
        return await self._change(name, canary_version=None)

    @operation
    async def disable(self, name: str) -> Adapter:
        """Refuses requests for all its versions, and keeps them."""
        return await self._change(name, disabled=True)

    @operation
    async def enable(self, name: str) -> Adapter:
        return await self._change(name, disabled=False)

    @operation
    async def annotate(
        self,
        name: str,
        version: int | None = None,
        *,
        note: str | None = None,
        labels: Mapping[str, str | None] | None = None,
    ) -> Adapter:
        """Sets a version's note, and adds to its labels. An empty note, or a label of None, is removed."""
        name, version = split_version(name, version)
        if version is None:
            raise ValueError(f"give the version of {name!r} to annotate")
        return await self._change(
            f"{name}@{version}", labels=dict(labels or {}), **({} if note is None else {"note": note})
        )

    @operation
    async def changes(
        self, name: str | None = None, *, limit: int = 100, all_tenants: bool = False
    ) -> builtins.list[Change]:
        """Who changed what, newest first; up to 1,000. `all_tenants` is for an operator."""
        reply = await self._get("/changes", adapter=name, limit=limit, all=all_tenants or None)
        return [Change.model_validate(row) for row in reply["data"]]

    @operation
    async def download(self, name: str, folder: str | os.PathLike[str]) -> Path:
        """Writes the files of NAME or NAME@VERSION into a new or empty folder, and returns that."""
        target = Path(folder).expanduser()
        if await self._off_loop(lambda: target.exists() and any(target.iterdir())):
            raise FileExistsError(f"{target} is not empty")
        route = "/downloads/" + quote(Adapter.model_validate(await self._get(route_to(name))).pinned, safe="")
        await self._off_loop(lambda: target.mkdir(parents=True, exist_ok=True))
        for file in (await self._get(route))["files"]:
            content = await settle(self._client.get(route, cast_to=bytes, options={"params": {"file": file}}))
            await self._off_loop(functools.partial((target / Path(file).name).write_bytes, content))
        return target

    @operation
    async def delete(self, name: str, version: int | None = None) -> None:
        """Deletes all versions, or one that is neither active nor the canary."""
        await settle(self._client.delete(self._version_route(name, version), cast_to=object))

    @staticmethod
    def _version_route(name: str, version: int | None) -> str:
        name, version = split_version(name, version)
        return route_to(name if version is None else f"{name}@{version}")

    async def _change(self, name: str, **fields: object) -> Adapter:
        reply = await settle(self._client.patch(route_to(name), cast_to=object, body=fields))
        return Adapter.model_validate(reply)

    async def _put(self, route: str, body: Body, options: RequestOptions) -> Any:
        pieces = iter(body)
        if isinstance(self._client, OpenAI):
            return self._client.put(route, cast_to=object, content=pieces, options=options)

        async def read() -> AsyncIterator[bytes]:
            while piece := await self._off_loop(lambda: next(pieces, b"")):
                yield piece

        return await self._client.put(route, cast_to=object, content=read(), options=options)
