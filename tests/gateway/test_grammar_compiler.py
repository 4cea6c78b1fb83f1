"""A worker's compiler processes: one that is busy or dead holds up only its own request."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.gateway.calls import choice, error_of, post, tokens
from tests.harness.client import wait_for
from tests.harness.cluster import Cluster

# A grammar needs a rule for each count after each property.
HEAVY = {"properties": {f"p{i}": {} for i in range(900)}, "minProperties": 50, "maxProperties": 100}


def compilers_of(worker):
    tasks = Path(f"/proc/{worker.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


def state_of(pid):
    """The letter of its state, and its processor time in ticks."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except FileNotFoundError:
        return "Z", 0
    return fields[0], int(fields[11])


def test_compiling_a_heavy_schema_stalls_no_other_request(launcher, llama):
    cluster = Cluster(launcher, llama)
    server, worker = cluster.gateway, cluster.workers[0]

    def chosen(word):
        return choice(server, guided_choice=[word], ignore_eos=False)["text"]

    expected = tokens(server)
    assert compilers_of(worker) == []
    assert chosen("cached") == "cached"
    (compiler,) = compilers_of(worker)
    with ThreadPoolExecutor() as pool:
        idle_ticks = state_of(compiler)[1]
        heavy = pool.submit(post, server, guided_json=HEAVY, ignore_eos=False)
        wait_for(lambda: state_of(compiler)[1] > idle_ticks + 10, "the compiler to work")
        assert tokens(server) == expected
        assert (chosen("cached"), chosen("new")) == ("cached", "new")
        assert not heavy.done()
        os.kill(compiler, signal.SIGABRT)
        assert "too complex" in error_of(heavy.result(), 400)["message"]
    assert "too complex" in error_of(post(server, guided_json=HEAVY, ignore_eos=False), 400)["message"]
    assert chosen("later") == "later"

    left = compilers_of(worker)
    assert left and worker.stop() == 0
    assert all(state_of(pid)[0] == "Z" for pid in left)
