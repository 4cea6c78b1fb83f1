"""Holds a batch of the base and of adapters to the oracle."""

from collections.abc import Mapping
from pathlib import Path

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, Completion, request, wait_for
from tests.harness.oracle import Oracle
from tests.harness.processes import Server

GENERATED = 12
PROMPT_LENGTHS = (33, 40, 27, 70)


def check_mixed_batch(server: Server, oracle: Oracle, adapters: Mapping[str, Path], dtype: str) -> None:
    """`adapters` has the folder that PEFT reads for each name that is served. It stops the server."""
    first, *others = adapters
    names = [first, BASE, *others]
    server.make_resident(adapters)
    bodies = [
        request(random_prompt(size, size), name, GENERATED, seed=size)
        for name, size in zip(names, PROMPT_LENGTHS, strict=False)
    ]

    def complete_in_shared_steps() -> list[Completion]:
        """On a busy machine, one small request may end before the next has arrived."""
        before, completions, after = server.replica(), server.complete_together(bodies), server.replica()
        return (
            completions if after["segments"] - before["segments"] > after["steps"] - before["steps"] else []
        )

    completions = wait_for(complete_in_shared_steps, "a step to be shared")
    server.process.stop()
    for name, completion in zip(names, completions, strict=True):
        assert len(completion.tokens) == GENERATED
        oracle.check(completion, {} if name == BASE else {adapters[name]: 1}, dtype)
