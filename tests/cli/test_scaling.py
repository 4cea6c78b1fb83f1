"""`serve --replicas MIN..MAX` follows the load."""

import re

import psutil

from tests.harness.checkpoints import random_prompt
from tests.harness.client import request, wait_for
from tests.harness.oracle import assert_same
from tests.harness.processes import Server, adapter_flags
from tests.harness.traffic import repeating

QUICK = ("--target-requests", 2, "--scale-up-ms", 400, "--scale-down-ms", 3000)


def workers(server):
    return psutil.Process(server.process.pid).children()


def test_load_takes_the_cluster_from_none_to_three_and_quiet_back(launcher, llama, small):
    server = Server(launcher.start("serve", llama, "--replicas", "0..3", *QUICK, *adapter_flags(*small)))
    server.process.wait_for_log("curl ")
    assert (workers(server), server.replicas()) == ([], [])
    assert [server.http.get(path).status_code for path in ("/health", "/ready")] == [200, 503]

    bodies = [request(random_prompt(9, seed), small[seed % 2].name, 300, echo=False) for seed in range(12)]
    with repeating(server, bodies[:1]) as steady:
        with repeating(server, bodies[1:]) as burst:
            server.wait_until_ready(3)
            wait_for(lambda: all(replica["steps"] for replica in server.replicas()), "each replica to serve")
        # Two of them leave while a request runs.
        wait_for(lambda: len(workers(server)) == 1, "one worker to be left")
    wait_for(lambda: not workers(server), "the last worker to leave")
    assert re.search(r"^lorafleet_desired_replicas 0$", server.http.get("/metrics").text, re.MULTILINE)

    for first, *later in steady + burst:
        for completion in later:
            assert_same(completion, first)
    log = server.process.log()
    desired = [int(number) for number in re.findall(r"desired replicas: (\d+)", log)]
    peak = desired.index(3)
    assert desired == sorted(set(desired[:peak])) + sorted(set(desired[peak:]), reverse=True), "it flapped"
    assert log.count("started worker") == 3 and "warning" not in log

    assert_same(server.complete(bodies[0]), steady[0][0])
