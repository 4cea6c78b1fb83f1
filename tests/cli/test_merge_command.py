"""`lorafleet adapter merge` and `unmerge`, into a checkpoint and into a running replica."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.harness.client import request
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags

PROMPT = [5, 6, 7, 8]


@pytest.fixture(scope="module")
def oracle(llama):
    return Oracle(llama)


def test_a_merged_stack_is_served_as_peft_computes_it(run, launcher, llama, small, oracle, tmp_path):
    archive = shutil.make_archive(tmp_path / "second", "zip", small[1])
    output = tmp_path / "merged"
    result = run("adapter", "merge", llama, f"{small[0]}:0.7,{archive}", "--output", output)
    assert (result.returncode, result.stderr) == (0, "") and "float32" in result.stdout
    oracle.check(launcher.serve(output).complete(request(PROMPT)), {small[0]: 0.7, small[1]: 1})


def test_dtype_sets_the_stored_type_and_a_used_folder_is_left_alone(run, llama, small, tmp_path):
    command = ("adapter", "merge", llama, small[0], "--output", tmp_path / "merged")
    summary = json.loads(run(*command, "--dtype", "bf16", "--json").stdout)
    again = run(*command)
    assert again.returncode == 2 and str(tmp_path / "merged") in again.stderr
    tensors = load_file(tmp_path / "merged/model.safetensors").values()
    assert {tensor.dtype for tensor in tensors} == {torch.bfloat16}
    assert (summary["dtype"], summary["bytes"]) == ("bfloat16", sum(tensor.nbytes for tensor in tensors))


def test_an_adapter_that_runs_alone_is_named_and_nothing_is_written(run, llama, small, adapters, tmp_path):
    dora = adapters(llama, "dora", 2, ["q_proj"], use_dora=True)
    for stack in (f"{small[0]},{dora}", f"{dora}:0.5"):
        result = run("adapter", "merge", llama, stack, "--output", tmp_path / "merged")
        assert result.returncode == 1 and f"{dora} is refused" in result.stderr and "DoRA" in result.stderr
    assert not (tmp_path / "merged").exists()


def test_a_running_replica_merges_and_unmerges(run, launcher, llama, small, oracle):
    server = launcher.serve(llama, "--name", "only", *adapter_flags(*small))

    def switch(*arguments):
        return run("adapter", *arguments, "--url", server.url)

    assert switch("merge", "first:0.7,second", "--replica", "only").returncode == 0
    assert server.replica()["merge"]
    stack = [{"name": "first", "strength": 0.7}, {"name": "second"}]
    oracle.check(server.complete(request(PROMPT, adapters=stack)), {small[0]: 0.7, small[1]: 1})
    assert json.loads(switch("unmerge", "--replica", "only", "--json").stdout)["replica"] == "only"
    oracle.check(server.complete(request(PROMPT)), {})
    for name, replica, cause in (("third", "only", "third"), ("first", "other", "other")):
        result = switch("merge", name, "--replica", replica)
        assert result.returncode == 1 and cause in result.stderr
