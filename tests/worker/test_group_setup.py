"""What a worker says of a split, and of a group that cannot form."""

import json
import subprocess

import pytest

from tests.harness.client import wait_for
from tests.harness.groups import Fleet

LLAMA_70B = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 2,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 512,
    "torch_dtype": "bfloat16",
}
PAIR = ("--group", "pair", "--nodes", 2, "--tp", 2)


@pytest.fixture
def plan(binary, tmp_path):
    """Two layers of Llama 3 70B."""
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B))

    def run(*flags):
        command = [binary, "worker", tmp_path, "--dry-run", "--device=cpu", "--pool-memory=64MiB", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_a_dry_run_prints_the_plan_of_one_rank(plan):
    printed = plan("--tp=16", "--nodes=16", "--node-rank=3", "--fully-sharded").stdout
    assert "16, 1 on each of 16 nodes, with fully sharded adapters" in printed
    assert (
        "4 of 64 heads, 1 of 8 KV heads (each on 2 ranks), 1792 of 28672 MLP features, 8016 of 128256"
        in printed
    )
    layer = 2 * 512 + 2 * 128 + 3 * 1792 + 2
    assert f"{(2 * 8016 + 2 * layer + 1) * 8192 * 2 / 2**20:.1f} MiB in bfloat16" in printed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tp=3"], "64 attention heads do not divide over 3 ranks; --tp can be 1, 2, 4, 8, 16, 32, 64"),
        (["--tp=4", "--nodes=8"], "--tp 4 does not divide over --nodes 8"),
        (["--tp=2", "--nodes=2", "--node-rank=2"], "--node-rank 2 must be below --nodes 2"),
    ],
)
def test_a_split_that_does_not_divide_is_named(plan, flags, cause):
    result = plan(*flags)
    assert result.returncode > 0 and cause in result.stderr


def test_serve_refuses_such_a_split_before_it_loads(llama, launcher):
    log = launcher.start("serve", llama, "--tp", 4).wait_for_refusal()
    assert "6 attention heads do not divide over 4 ranks" in log and "loading" not in log


def test_nodes_that_do_not_fit_together_are_refused_and_the_right_one_then_joins(llama, launcher):
    fleet = Fleet(launcher, llama)
    assert "needs --group" in fleet.start_worker("--nodes", 2, "--tp", 2).wait_for_refusal()
    assert "not 0.0.0.0" in fleet.start_worker(*PAIR, "--group-host", "0.0.0.0").wait_for_refusal()

    leaders = [fleet.start_worker(*PAIR), fleet.start_worker(*PAIR)]
    [replaced] = wait_for(lambda: [node for node in leaders if not node.is_running()], "a refusal")
    assert "another worker has joined group 'pair' with --node-rank 0" in replaced.wait_for_refusal()
    leaders.remove(replaced)
    reason = "the nodes of group 'pair' differ in --dtype: node 1 has bfloat16, and node 0 has float32"
    assert reason in fleet.start_worker(*PAIR, "--node-rank", 1, "--dtype", "bfloat16").wait_for_refusal()
    fleet.scheduler.wait_for_log(reason)

    fleet.start_worker(*PAIR, "--node-rank", 1, "--pool-memory", "8MiB")
    fleet.gateway.wait_until_ready()
    assert "the pool of each rank is 8.0 MiB" in leaders[0].log()


def test_a_group_listens_beyond_loopback_only_with_keys_and_only_on_its_address(
    binary, llama, network, launcher, tmp_path
):
    subprocess.run([binary, "keys", tmp_path / "keys"], check=True, capture_output=True)
    hosts = [network.add_host(), network.add_host()]
    fleet = Fleet(launcher, llama, flags=("--link-keys", tmp_path / "keys"), hub=network.hub)
    with hosts[0].entered():
        keyless = launcher.start("worker", llama, "--scheduler", fleet.endpoint, *PAIR)
    assert "give --link-keys, or --insecure" in keyless.wait_for_refusal()
    foreign = fleet.start_worker(*PAIR, "--group-host", hosts[1].address, host=hosts[0])
    assert "must be an address of this host" in foreign.wait_for_refusal()

    fleet.start_group(hosts)
    fleet.gateway.wait_until_ready()
    for host in hosts:
        with host.entered():
            sockets = subprocess.run(["ss", "-Htan"], check=True, capture_output=True, text=True).stdout
        assert {line.split()[3].rpartition(":")[0] for line in sockets.splitlines()} == {host.address}
