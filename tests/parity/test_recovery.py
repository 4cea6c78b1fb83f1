"""Replies that are preempted, or that lose their worker, still equal the oracle."""

import os
import signal

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags


def test_replies_that_outgrow_the_pool_equal_the_oracle(dtype, on_device, llama, adapters, launcher):
    adapter = adapters(llama, "all", 5)
    flags = (*on_device, "--page-tokens", 16, *adapter_flags(adapter))
    roomy = launcher.serve(llama, *flags, "--pool-memory", "8MiB")
    roomy.make_resident([adapter.name])
    replica = roomy.replica()
    roomy.process.stop()
    # Each request ends with 4 pages, and three of them share 8.
    pool_bytes = (8 << 20) // replica["total_pages"] * (replica["adapter_pages"] + 8)
    server = launcher.serve(llama, *flags, "--pool-memory", f"{pool_bytes // 1024 + 1}KiB")
    server.make_resident([adapter.name])
    names = [adapter.name, BASE, adapter.name]
    bodies = [request(random_prompt(12, seed), name, 50, seed=seed) for seed, name in enumerate(names)]
    completions = server.complete_together(bodies)
    assert server.replica()["preemptions"] > 0
    oracle = Oracle(llama)
    for name, completion in zip(names, completions, strict=True):
        oracle.check(completion, {} if name == BASE else {adapter: 1}, dtype)


def test_a_stream_that_loses_its_worker_equals_the_oracle(dtype, on_device, llama, adapters, launcher):
    adapter = adapters(llama, "all", 5)
    server = launcher.serve(llama, *on_device, *adapter_flags(adapter))
    worker = int(server.process.wait_for_log(r"started worker (\d+)")[1])
    generation = server.start(request(random_prompt(9), adapter.name, 300, stream=True))
    generation.wait_for_tokens(1)
    os.kill(worker, signal.SIGKILL)
    completion = generation.result()
    assert len(completion.tokens) == 300
    assert server.replica()["steps"] > 0, "the reply had ended before its worker was lost"
    Oracle(llama).check(completion, {adapter: 1}, dtype)
