"""No other run, request, tenant or crash changes a run's weights."""

import contextlib

import pytest
import tinker

from tests.harness.adapters import WEIGHTS_FILE
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, PATIENCE_S, request, wait_for
from tests.harness.cluster import Cluster
from tests.harness.processes import Server
from tests.harness.training import Example, Run, random_batch, tinker_service
from tests.jobs.batches import ok
from tests.tenants.keys import holder, operated, usage, write_keys
from tests.training.jobs import CHATS, JOBS, create, finish, follow, steps, train, weights

LONG = [{"text": f"{number} adapters share one batch. " * (3 + 9 * number)} for number in range(5)]


def metric(server, name):
    lines = server.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"lorafleet_{name} "))


@pytest.mark.parametrize(("family", "dtype_name"), [("llama", "bfloat16"), ("qwen3.5-moe", "float32")])
def test_weights_do_not_depend_on_who_shares_the_steps(family, dtype_name, checkpoints, launcher):
    cluster = Cluster(launcher, checkpoints(family), workers=0)
    cluster.add_worker("--dtype", dtype_name, "--threads", 2)
    server = cluster.gateway
    server.wait_until_ready()
    cases = [
        (CHATS, {"lora_rank": 5}),
        (LONG, {"lora_rank": 16, "n_epochs": 1}),
        (CHATS, {"targets": ["head"], "batch_size": 1}),
    ]
    alone = [weights(server, train(server, lines, **settings)) for lines, settings in cases]
    with cluster.workers[0].paused():
        jobs = [ok(create(server, lines, **settings)) for lines, settings in cases]
    assert [weights(server, finish(server, job)) for job in jobs] == alone


def test_requests_take_back_a_runs_pages_and_change_nothing(llama, launcher):
    server = launcher.serve(llama, "--pool-memory", "32MiB")
    batch = random_batch([20, 9])
    bodies = [request(random_prompt(1400, seed), BASE, 100, echo=False) for seed in range(12)]
    with tinker_service(server) as service:
        calm, disturbed = Run.start(server, service), Run.start(server, service)
        expected = [calm.step(batch, learning_rate=0.01) for _ in range(2)]
        first = disturbed.learn(batch).metrics["loss:sum"]
        assert all(len(reply.tokens) == 100 for reply in server.complete_together(bodies))
        disturbed.update(learning_rate=0.01)
        assert [first, disturbed.step(batch)] == expected
    wait_for(lambda: metric(server, "training_replayed_operations_total"), "a replay")


def test_a_job_that_is_killed_three_times_ends_with_the_same_weights(llama, launcher):
    cluster = Cluster(launcher, llama)
    gateway, settings = cluster.gateway, {"n_epochs": 25, "batch_size": 1}
    calm = train(gateway, **settings)
    job = ok(create(gateway, **settings))

    @contextlib.contextmanager
    def held_after(step):
        """With its worker paused, the job cannot end while a role is away."""
        follow(gateway, job, lambda now: now["step"] >= step)
        with cluster.workers[-1].paused():
            assert not ok(gateway.http.get(f"{JOBS}/{job['id']}"))["finished_at"]
            yield

    with held_after(8):
        cluster.workers[0].kill()
    cluster.add_worker()
    with held_after(21):
        cluster.scheduler.kill()
        cluster.restart_scheduler()
        wait_for(lambda: gateway.http.get(JOBS).is_success, "the scheduler")
    with held_after(34):
        gateway.process.kill()
        gateway = Server(launcher.start(*gateway.process.command[1:]))
    ended = finish(gateway, job)
    assert weights(gateway, ended) == weights(gateway, calm)
    assert steps(gateway, ended) == steps(gateway, calm) and ended["trained_tokens"] == calm["trained_tokens"]


def test_a_tinker_run_keeps_its_gradient_through_kills(llama, launcher, tmp_path):
    cluster = Cluster(launcher, llama)

    def lose_worker():
        cluster.workers[-1].kill()
        cluster.add_worker()

    def lose_scheduler():
        cluster.scheduler.kill()
        cluster.restart_scheduler()

    def final_weights(service, name, accidents):
        run = Run.start(cluster.gateway, service)
        for seed, accident in enumerate(accidents):
            run.learn(random_batch([9, 14], seed))
            accident()
            run.step(random_batch([5], seed), learning_rate=0.01)
        return (run.download(tmp_path / name) / WEIGHTS_FILE).read_bytes()

    with tinker_service(cluster.gateway) as service:
        calm = final_weights(service, "calm", [lambda: None] * 3)
        assert final_weights(service, "killed", [lose_worker, lose_scheduler, lose_worker]) == calm


@pytest.mark.parametrize(("rate", "weight", "reason"), [(0, 3e38, "not finite"), (1e30, 1, "too large")])
def test_an_overflow_fails_that_run_alone_and_keeps_its_checkpoint(rate, weight, reason, server):
    expected = weights(server, train(server, n_epochs=10))
    batch = random_batch([12])
    with tinker_service(server) as service:
        run = Run.start(server, service)
        run.step(batch, learning_rate=0.01)
        run.client.save_state("sound").result(PATIENCE_S)
        beside = ok(create(server, n_epochs=10))
        sound = run.step(batch, learning_rate=rate)
        with pytest.raises(tinker.TinkerError, match=reason):
            run.step([Example(batch[0].tokens, [weight] * 12)])
        last = service.create_training_client_from_state(
            f"tinker://{run.client.model_id}/weights/last"
        ).result()
        assert Run(server, last).step(batch) == sound
    assert weights(server, finish(server, beside)) == expected


def test_a_tenants_runs_are_its_own_and_count_as_its_usage(llama, launcher, tmp_path):
    server = operated(launcher.start("serve", llama, "--api-keys", write_keys(tmp_path)))
    acme, bolt = holder(server, "sk-acme-admin"), holder(server, "sk-bolt-admin")
    job = train(acme, CHATS, {"suffix": "private"})
    assert usage(acme)["total"]["prompt_tokens"] == job["trained_tokens"] > 0
    assert ok(bolt.http.get(JOBS))["data"] == []
    for path in (
        f"{JOBS}/{job['id']}",
        f"{JOBS}/{job['id']}/events",
        "/v1/downloads/private?file=adapter_config.json",
    ):
        assert bolt.http.get(path).status_code == 404
    assert create(bolt, CHATS, {"model": "private"}).status_code == 404
    assert create(bolt, CHATS, {"training_file": job["training_file"]}).status_code == 404
    assert create(holder(server, "sk-acme-user")).status_code == 403

    with tinker_service(acme, "sk-acme-admin") as own, tinker_service(bolt, "sk-bolt-admin") as other:
        run = Run.start(acme, own)
        path = run.client.save_state("mine").result(PATIENCE_S).path
        with pytest.raises(tinker.NotFoundError):
            other.create_training_client_from_state(path).result()
        update = {"model_id": run.client.model_id, "seq_id": 2, "adam_params": {}}
        assert bolt.http.post("/api/v1/optim_step", json=update).status_code == 404
