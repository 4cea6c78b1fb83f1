"""A group that loses a node loses no stream, and ends as a whole so that it can be started again."""

import contextlib
import json

import httpx
import pytest

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.groups import Fleet, save_divisible
from tests.harness.network import ip
from tests.harness.processes import adapter_flags
from tests.harness.streams import Streams

TWO_NODES = [None, None]
# Half are greedy and half seeded. Two ranks add up to the same bits in one process as in two.
BODIES = [
    request(
        random_prompt(10 + seed % 7, seed),
        ["a", "b", BASE][seed % 3],
        400,
        seed=seed,
        temperature=seed % 2,
        frequency_penalty=0.1,
        echo=False,
    )
    for seed in range(50)
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_divisible("llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def loras(model, adapters):
    return adapter_flags(adapters(model, "a", 8), adapters(model, "b", 5, use_dora=True))


@pytest.fixture(scope="module")
def undisturbed(module_launcher, model, loras):
    server = module_launcher.serve(model, "--tp", 2, *loras)
    completions = Streams(server, BODIES).results()
    server.process.stop()
    return completions


@contextlib.contextmanager
def strike(fault, process, host):
    if fault == "kill":
        process.kill()
        yield
    else:
        with process.paused() if fault == "freeze" else host.cut_off():
            yield


@pytest.mark.parametrize(
    ("fault", "node", "bound_s"), [("kill", 1, 2), ("kill", 0, 2), ("freeze", 1, 10), ("partition", 1, 10)]
)
@pytest.mark.measures
def test_50_streams_outlive_a_rank(fault, node, bound_s, model, loras, undisturbed, request, launcher):
    network = request.getfixturevalue("network") if fault == "partition" else None
    hosts = [network.add_host(), network.add_host()] if network else TWO_NODES
    fleet = Fleet(launcher, model, *loras, hub=network and network.hub)
    group = fleet.start_group(hosts)
    fleet.start_worker("--tp", 2, "--name", "spare")
    fleet.gateway.wait_until_ready(2)

    streams = Streams(fleet.gateway, BODIES)
    with strike(fault, group[node], hosts[node]):
        assert streams.results() == undisturbed
        assert group[1 - node].wait_for_exit() > 0
    assert fleet.gateway.http.get("/v1/cluster").json()["failovers"] > 0, "the fault came too late"
    print(f"the longest pause was {streams.longest_pause_s():.2f} s")
    assert streams.longest_pause_s() < bound_s
    assert group[node].wait_for_exit() != 0

    fleet.start_group(hosts)
    fleet.gateway.wait_until_ready(2)


@pytest.mark.filterwarnings("ignore:::peft")
def test_streams_outlive_a_rank_that_holds_whole_experts(checkpoints, adapters, launcher):
    model, whole = checkpoints("qwen3-moe"), "--enable-expert-parallel"
    fleet = Fleet(launcher, model, *adapter_flags(adapters(model, "a", 8), adapters(model, "b", 5)))
    fleet.start_worker("--tp", 2, whole, "--name", "spare")
    fleet.gateway.wait_until_ready(1)
    expected = Streams(fleet.gateway, BODIES[:12]).results()
    group = fleet.start_group(TWO_NODES, whole)
    fleet.gateway.wait_until_ready(2)
    streams = Streams(fleet.gateway, BODIES[:12])
    group[1].kill()
    assert streams.results() == expected
    assert fleet.gateway.http.get("/v1/cluster").json()["failovers"] > 0, "the fault came too late"


def test_a_restarted_scheduler_leaves_the_group_and_its_weights_alone(model, loras, undisturbed, launcher):
    fleet = Fleet(launcher, model, *loras)
    group = fleet.start_group(TWO_NODES)
    fleet.gateway.wait_until_ready()
    streams = Streams(fleet.gateway, BODIES[:6])
    fleet.restart_scheduler()
    assert streams.results() == undisturbed[:6]
    assert fleet.replica("group")["steps"] > 0, "the restart came too late"
    for node in group:
        node.assert_running()
        assert node.log().count("loading") == 1


def test_sigterm_to_any_node_moves_the_streams_first(model, loras, undisturbed, launcher):
    fleet = Fleet(launcher, model, *loras)
    leader, follower = fleet.start_group(TWO_NODES)
    fleet.start_worker("--tp", 2)
    fleet.gateway.wait_until_ready(2)
    streams = Streams(fleet.gateway, BODIES[:12])
    follower.begin_drain()
    assert follower.wait_for_exit() == 0
    assert "lost node 1 of group 'group': it shut down" in leader.wait_for_refusal()
    assert streams.results() == undisturbed[:12]
    assert "drained" in leader.log()
    assert fleet.gateway.http.get("/v1/cluster").json()["lost_replicas"] == 0


def test_followers_end_when_their_leader_freezes(model, launcher):
    fleet = Fleet(launcher, model, flags=("--link-timeout-ms", 1500))
    leader, follower = fleet.start_group(TWO_NODES)
    fleet.gateway.wait_until_ready()
    with leader.paused():
        assert "lost node 0 of group 'group': silent for 1500 ms" in follower.wait_for_refusal()
    leader.wait_for_refusal()


def test_a_node_that_alone_cannot_fetch_adapters_ends_its_group(model, network, launcher):
    hosts = [network.add_host(), network.add_host()]
    fleet = Fleet(launcher, model, flags=("--link-timeout-ms", 1000), hub=network.hub)
    leader, follower = fleet.start_group(hosts)
    fleet.gateway.wait_until_ready()
    ip("-n", hosts[1].namespace, "route", "add", "blackhole", network.hub.address)
    for node in (follower, leader):
        assert "cannot reach the scheduler for adapters" in node.wait_for_refusal()


def test_a_step_that_hangs_ends_the_worker_though_its_links_hold(model, loras, undisturbed, launcher):
    fleet = Fleet(launcher, model, *loras, flags=("--link-timeout-ms", 600_000))
    leader, follower = fleet.start_group(TWO_NODES, "--step-timeout-ms", 1000)
    fleet.gateway.wait_until_ready()
    with follower.paused():
        generation = fleet.gateway.start(BODIES[2])
        log = leader.wait_for_refusal()
    assert "a step made no progress for 1000 ms" in log
    assert "still stopping" not in log, "the collective was not aborted"
    fleet.start_worker("--tp", 2)
    assert generation.result().tokens == undisturbed[2].tokens


def test_every_node_answers_its_probes(model, launcher):
    fleet = Fleet(launcher, model)
    ports = [launcher.reserve_endpoint().rpartition(":")[2] for _ in TWO_NODES]

    def status(node, path):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(
                f"http://127.0.0.1:{ports[node]}{path}", trust_env=False, verify=False
            ).status_code

    def start(node):
        fleet.start_worker(
            "--group=g", "--nodes=2", "--tp=2", "--node-rank", node, "--metrics-port", ports[node]
        )

    start(1)
    wait_for(lambda: status(1, "/health") == 200, "/health")
    assert (status(1, "/ready"), status(1, "/metrics")) == (503, 200)
    start(0)
    wait_for(lambda: status(0, "/ready") == status(1, "/ready") == 200, "/ready")


def test_the_lead_rank_masks_the_whole_vocabulary(model, launcher):
    fleet = Fleet(launcher, model)
    fleet.start_group(TWO_NODES, "--tp", 4)
    fleet.gateway.wait_until_ready()
    schema = {"type": "array", "items": {"enum": ["red", "green"]}, "minItems": 3, "maxItems": 3}
    body = {
        "model": BASE,
        "prompt": [5, 6],
        "max_tokens": 200,
        "seed": 1,
        "structured_outputs": {"json": schema},
    }
    reply = fleet.gateway.http.post("/v1/completions", json=body).raise_for_status().json()
    colours = json.loads(reply["choices"][0]["text"])
    assert len(colours) == 3 and set(colours) <= {"red", "green"}
