"""Tinker's unmodified SDK: sampling, saved states, refusals, and the RL example."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import tinker
import torch

from tests.harness.client import BASE, PATIENCE_S, request
from tests.harness.training import Example, Run, random_batch, tinker_service

BATCH = random_batch([15, 8])


@pytest.fixture
def service(server):
    with tinker_service(server) as opened:
        yield opened


def test_samples_come_from_the_weights_as_they_were_saved(server, service):
    run = Run.start(server, service)
    run.step(BATCH, learning_rate=0.01)
    sampler = run.client.save_weights_and_get_sampling_client().result()
    name = run.publish()[1]
    run.step(BATCH, learning_rate=0.01)
    run.client.save_weights_and_get_sampling_client().result()

    prompt = tinker.ModelInput.from_ints([10, 11, 12])
    reply = sampler.sample(prompt, 3, tinker.SamplingParams(max_tokens=6, seed=1, stop=[])).result(PATIENCE_S)
    assert len({tuple(sequence.tokens) for sequence in reply.sequences}) == 3
    for sequence in reply.sequences:
        tokens = [10, 11, 12, *sequence.tokens]
        expected = torch.tensor(server.complete(request(tokens, name, 0)).logprobs)
        assert torch.equal(torch.tensor(sequence.logprobs), expected[2:])
        first, *others = sampler.compute_logprobs(tinker.ModelInput.from_ints(tokens)).result(PATIENCE_S)
        assert first is None and torch.equal(torch.tensor(others), expected)


def test_a_stop_token_ends_a_sample_of_the_base(server, service):
    sampler = service.create_sampling_client(base_model=BASE).result()
    tokens = server.complete(request([10, 11], BASE, 3, temperature=0)).tokens
    settings = tinker.SamplingParams(max_tokens=9, temperature=0, stop=[tokens[-1]])
    (sequence,) = (
        sampler.sample(tinker.ModelInput.from_ints([10, 11]), 1, settings).result(PATIENCE_S).sequences
    )
    assert (sequence.tokens, sequence.stop_reason) == (tokens[: tokens.index(tokens[-1]) + 1], "stop")


def test_a_saved_state_resumes_with_or_without_its_optimizer(server, service):
    run = Run.start(server, service)
    run.step(random_batch([9], 5), learning_rate=0.01)
    path = run.client.save_state("one").result(PATIENCE_S).path
    whole = Run(server, service.create_training_client_from_state_with_optimizer(path).result())
    bare = Run(server, service.create_training_client_from_state(path).result())
    losses = [[each.step(BATCH, learning_rate=0.01) for _ in range(2)] for each in (run, whole, bare)]
    assert losses[0] == losses[1] and losses[2][0] == losses[0][0] and losses[2][1] != losses[0][1]

    rest = tinker.RestClient(base_url=server.url, api_key="tml-none")
    (listed,) = rest.list_checkpoints(run.client.model_id).result(PATIENCE_S).checkpoints
    assert listed.tinker_path == path
    rest.delete_checkpoint_from_tinker_path(path).result(PATIENCE_S)
    assert rest.list_checkpoints(run.client.model_id).result(PATIENCE_S).checkpoints == []


@pytest.mark.parametrize(
    ("example", "loss", "reason"),
    [
        (Example([5, 400], [1]), "cross_entropy", "400"),
        (Example([5] * 2100, [1] * 2099), "cross_entropy", "2048"),
        (Example([5, 6, 7], [1]), "cross_entropy", "weights"),
        (Example([5, 6], [float("nan")]), "cross_entropy", "finite"),
        (BATCH[0], "ppo", "advantages|logprobs|weights"),
        (BATCH[0], "dro", "dro"),
    ],
)
def test_a_refused_call_leaves_the_run_as_it_was(example, loss, reason, server, service):
    run, calm = Run.start(server, service), Run.start(server, service)
    with pytest.raises(tinker.TinkerError, match=reason):
        run.client.forward_backward([BATCH[1].datum(), example.datum()], loss).result(PATIENCE_S)
    assert [run.step(BATCH) for _ in range(2)] == [calm.step(BATCH) for _ in range(2)]


def test_a_call_that_is_sent_again_counts_once(server, service):
    run, calm = Run.start(server, service), Run.start(server, service)
    for each in (run, calm):
        each.step(BATCH, learning_rate=0.01)
    again = {"model_id": run.client.model_id, "seq_id": 2, "adam_params": {"learning_rate": 0.01}}
    server.http.post("/api/v1/optim_step", json=again).raise_for_status()
    assert run.step(BATCH) == calm.step(BATCH)


def test_the_rl_example_raises_its_reward(server):
    script = Path(__file__).resolve().parents[2] / "examples" / "reinforce.py"
    output = subprocess.check_output(
        [sys.executable, script, "--url", server.url], text=True, timeout=5 * PATIENCE_S
    )
    rewards = [float(reward) for reward in re.findall(r"reward ([\d.]+)", output)]
    assert rewards[-1] > 2 * rewards[0] > 0
