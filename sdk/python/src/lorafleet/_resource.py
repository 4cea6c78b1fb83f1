"""Lets a call be written once, as a coroutine, for both the blocking and the asynchronous client.

With a blocking client nothing that such a coroutine awaits ever suspends, so one step runs it to its end
and no event loop is needed. It therefore works inside a running loop too, as in a notebook.
"""

import functools
import inspect
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import anyio
import anyio.to_thread
from openai import AsyncOpenAI, OpenAI

AnyClient = TypeVar("AnyClient", bound=OpenAI | AsyncOpenAI)
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


async def settle(value: Awaitable[Value] | Value) -> Value:
    """What a method of either client gives, once it is there."""
    return await value if isinstance(value, Awaitable) else value


def finish(step: Awaitable[Value]) -> Value:
    try:
        next(step.__await__())
    except StopIteration as end:
        value: Value = end.value
        return value
    raise AssertionError("a call of the blocking client was suspended")


def finish_each(items: AsyncGenerator[Value, None]) -> Iterator[Value]:
    try:
        while True:
            yield finish(anext(items))
    except StopAsyncIteration:
        return
    finally:
        finish(items.aclose())


class Resource(Generic[AnyClient]):
    def __init__(self, client: AnyClient) -> None:
        self._client: OpenAI | AsyncOpenAI = client
        self._blocks = isinstance(client, OpenAI)

    async def _get(self, path: str, **query: object) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return await settle(self._client.get(path, cast_to=object, options={"params": given}))

    async def _sleep(self, seconds: float) -> None:
        if self._blocks:
            time.sleep(seconds)
        else:
            await anyio.sleep(seconds)

    async def _off_loop(self, work: Callable[[], Value]) -> Value:
        """For work on files, which would stall an event loop."""
        return work() if self._blocks else await anyio.to_thread.run_sync(work)


def bind(function: Callable[..., Any], resource: Resource[Any] | None) -> Any:
    if resource is None:
        return function
    method = function.__get__(resource)
    if not resource._blocks:
        return method
    run: Callable[[Any], Any] = finish_each if inspect.isasyncgenfunction(function) else finish
    return functools.wraps(method)(lambda *arguments, **named: run(method(*arguments, **named)))


class operation(Generic[Arguments, Value]):
    """A method that returns its value on a Client, and is awaited on an AsyncClient."""

    def __init__(self, function: Callable[Concatenate[Any, Arguments], Awaitable[Value]]) -> None:
        self._function = function

    @overload
    def __get__(self, resource: Resource[OpenAI], owner: type) -> Callable[Arguments, Value]: ...
    @overload
    def __get__(
        self, resource: Resource[AsyncOpenAI], owner: type
    ) -> Callable[Arguments, Coroutine[Any, Any, Value]]: ...
    def __get__(self, resource: Resource[Any] | None, owner: type) -> Any:
        return bind(self._function, resource)


class iteration(Generic[Arguments, Value]):
    """A method for `for` on a Client, and for `async for` on an AsyncClient."""

    def __init__(self, function: Callable[Concatenate[Any, Arguments], AsyncIterator[Value]]) -> None:
        self._function = function

    @overload
    def __get__(self, resource: Resource[OpenAI], owner: type) -> Callable[Arguments, Iterator[Value]]: ...
    @overload
    def __get__(
        self, resource: Resource[AsyncOpenAI], owner: type
    ) -> Callable[Arguments, AsyncIterator[Value]]: ...
    def __get__(self, resource: Resource[Any] | None, owner: type) -> Any:
        return bind(self._function, resource)
