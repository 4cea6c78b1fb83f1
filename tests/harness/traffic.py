"""Keeps a server busy while a test does something else to it."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tests.harness.client import Client, Completion, Json, wait_for


@contextlib.contextmanager
def repeating(client: Client, bodies: Sequence[Json]) -> Iterator[list[list[Completion]]]:
    """Repeats each request on a thread of its own, and yields the growing list of results for each.

    Each has been answered once on entry. A request that fails raises its error on exit.
    """
    done = threading.Event()
    results: list[list[Completion]] = [[] for _ in bodies]

    def repeat(body: Json, completions: list[Completion]) -> None:
        while not done.is_set():
            completions.append(client.complete(body))

    with ThreadPoolExecutor(len(bodies)) as pool:
        loops = [pool.submit(repeat, *pair) for pair in zip(bodies, results, strict=True)]
        try:
            wait_for(lambda: all(results) or any(loop.done() for loop in loops), "the first replies")
            yield results
        finally:
            done.set()
        for loop in loops:
            loop.result()
