"""Batch jobs from start to results, on top of openai's `files` and `batches`."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from openai import (
    APIConnectionError,
    BadRequestError,
    InternalServerError,
    OpenAI,
    OpenAIError,
    RateLimitError,
    omit,
)
from openai.types import Batch
from tqdm.auto import tqdm

from lorafleet._requests import CHAT_ROUTE, ROUTES, route_of
from lorafleet._resource import AnyClient, Resource, iteration, operation, settle
from lorafleet.types import Result

ENDED = ("completed", "failed", "cancelled", "expired")
FIRST_POLL_S = 0.05
SLOWEST_POLL_S = 1.0
PATIENCE_S = 600  # For a server that is away, as during a restart.

Lines = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


class JobError(OpenAIError):
    """A job has no results: it failed as a whole, or has not ended."""

    def __init__(self, job: Batch) -> None:
        causes = [str(error.message) for error in job.errors.data or []] if job.errors else []
        super().__init__(
            ": ".join([f"the job {job.id} has no results, as its status is {job.status}", *causes])
        )
        self.job = job


def id_of(job: Batch | str) -> str:
    return job if isinstance(job, str) else job.id


def open_lines(lines: Lines, stack: contextlib.ExitStack) -> tuple[str, IO[bytes]]:
    """A name, and a file. Lines that are not on the disk go there, so a generator of any length will do."""
    if isinstance(lines, str | os.PathLike):
        path = Path(lines).expanduser()
        return path.name, stack.enter_context(path.open("rb"))
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    for number, line in enumerate(lines, 1):
        if not isinstance(line, Mapping):
            raise TypeError(f"line {number} is a {type(line).__name__}; make each with lorafleet.line()")
        file.write(json.dumps(dict(line)).encode() + b"\n")
    file.seek(0)
    return "lines.jsonl", file


def endpoint_in(file: IO[bytes]) -> str:
    """A bad line is for the server to report, so it is passed over."""
    try:
        for text in (line for lines in file for line in lines.splitlines()):
            with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
                line = json.loads(text)
                if (route := line.get("url") or route_of(line["body"])) in ROUTES:
                    return str(route)
        return CHAT_ROUTE
    finally:
        file.seek(0)


class Jobs(Resource[AnyClient]):
    """A job is an `openai.types.Batch`. Where a call takes one, its id will do."""

    @operation
    async def submit(
        self, lines: Lines, *, completion_window: str = "24h", metadata: Mapping[str, str] | None = None
    ) -> Batch:
        """Starts a job from a file of JSON lines, or from any iterable of `lorafleet.line(...)`."""
        return await self._submit(lines, completion_window, metadata)

    @operation
    async def wait(
        self, job: Batch | str, *, progress: bool | None = None, timeout: float | None = None
    ) -> Batch:
        """Returns the job once it has ended, however it did. It waits for a server that is restarting.

        A bar is shown on a terminal and in a notebook, unless `progress` says otherwise. After `timeout`
        seconds it raises TimeoutError, and the job goes on.
        """
        return await self._wait(await self._retrieve(job) if isinstance(job, str) else job, progress, timeout)

    @operation
    async def run(
        self,
        lines: Lines,
        *,
        completion_window: str = "24h",
        metadata: Mapping[str, str] | None = None,
        progress: bool | None = None,
    ) -> Batch:
        """`submit`, then `wait`. Raises JobError if the job fails as a whole."""
        job = await self._wait(await self._submit(lines, completion_window, metadata), progress, None)
        if job.status == "failed":
            raise JobError(job)
        return job

    @operation
    async def get(self, job: Batch | str) -> Batch:
        return await self._retrieve(job)

    @iteration
    async def list(self) -> AsyncIterator[Batch]:
        """Newest first."""
        page = await self._get("/batches", limit=100)
        while True:
            for entry in page["data"]:
                yield Batch.construct(**entry)
            if not page.get("has_more"):
                return
            page = await self._get("/batches", limit=100, after=page["data"][-1]["id"])

    @operation
    async def cancel(self, job: Batch | str) -> Batch:
        """The results that it has so far are kept."""
        return await settle(self._client.batches.cancel(id_of(job)))

    @iteration
    async def results(self, job: Batch | str) -> AsyncIterator[Result]:
        """One a line, as they are downloaded: those that succeeded, in order, then those that failed."""
        job = await self._retrieve(job)
        if job.status not in ENDED or job.status == "failed":
            raise JobError(job)
        for file_id in filter(None, (job.output_file_id, job.error_file_id)):
            rest = b""
            async with contextlib.aclosing(self._read(file_id)) as pieces:
                async for piece in pieces:
                    # Not iter_lines(), which also splits at characters that a JSON string may hold.
                    *lines, rest = (rest + piece).split(b"\n")
                    for line in lines:
                        yield Result.model_validate_json(line)
            if rest:
                yield Result.model_validate_json(rest)

    async def _retrieve(self, job: Batch | str) -> Batch:
        return await settle(self._client.batches.retrieve(id_of(job)))

    async def _read(self, file_id: str) -> AsyncGenerator[bytes, None]:
        if isinstance(self._client, OpenAI):
            with self._client.files.with_streaming_response.content(file_id) as response:
                for piece in response.iter_bytes():
                    yield piece
        else:
            async with self._client.files.with_streaming_response.content(file_id) as async_response:
                async for piece in async_response.iter_bytes():
                    yield piece

    async def _submit(self, lines: Lines, window: Any, metadata: Mapping[str, str] | None) -> Batch:
        with contextlib.ExitStack() as stack:
            name, file = await self._off_loop(lambda: open_lines(lines, stack))
            endpoint: Any = await self._off_loop(lambda: endpoint_in(file))
            uploaded = await settle(self._client.files.create(file=(name, file), purpose="batch"))
        try:
            # Trying again after a lost reply would run every line twice.
            return await settle(
                self._client.with_options(max_retries=0).batches.create(
                    input_file_id=uploaded.id,
                    endpoint=endpoint,
                    completion_window=window,
                    metadata=dict(metadata) if metadata else omit,
                )
            )
        except BadRequestError:
            await settle(self._client.files.delete(uploaded.id))
            raise

    async def _wait(self, job: Batch, progress: bool | None, timeout: float | None) -> Batch:
        started = answered = time.monotonic()
        pause = FIRST_POLL_S
        counts = job.request_counts
        done, total = (counts.completed + counts.failed, counts.total) if counts else (0, None)
        with tqdm(
            desc=job.id,
            unit="line",
            initial=done,
            total=total,
            disable=None if progress is None else not progress,
        ) as bar:
            while True:
                if counts := job.request_counts:
                    bar.total = counts.total
                    bar.set_postfix_str(f"{counts.failed} failed" if counts.failed else "", refresh=False)
                    bar.update(counts.completed + counts.failed - bar.n)
                if job.status in ENDED:
                    return job
                if timeout is not None and time.monotonic() - started >= timeout:
                    raise TimeoutError(f"the job {job.id} is still {job.status} after {timeout} s")
                await self._sleep(pause)
                pause = min(2 * pause, SLOWEST_POLL_S)
                try:
                    job = await self._retrieve(job)
                    answered = time.monotonic()
                except (APIConnectionError, InternalServerError, RateLimitError):
                    if time.monotonic() - answered > PATIENCE_S:
                        raise
