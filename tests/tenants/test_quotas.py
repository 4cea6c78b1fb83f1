"""Limits that hold across gateways, for jobs and for storage, and keys files that look wrong."""

import pytest

from tests.gateway.calls import CHAT, error_of, post, reply
from tests.harness.archives import tar_of
from tests.harness.client import wait_for
from tests.harness.cluster import Cluster
from tests.jobs import batches
from tests.tenants.keys import holder, keys_text, operated, write_keys

TERMS = """
[tenants.acme]
requests_per_minute = 3
[tenants.bolt]
tokens_per_minute = 100
[tenants.cora]
storage = "1MiB"
"""


@pytest.fixture(scope="module")
def gateways(module_launcher, llama, tmp_path_factory):
    cluster = Cluster(module_launcher, llama)
    flags = (
        "--scheduler",
        cluster.endpoint,
        "--api-keys",
        write_keys(tmp_path_factory.mktemp("keys"), TERMS),
    )
    # The cluster's own gateway has no keys file, so it must run none of the tenants' lines.
    return [operated(module_launcher.start("gateway", llama, *flags)) for _ in range(2)]


def test_a_rate_holds_across_gateways(gateways):
    users = [holder(gateway, "sk-acme-user") for gateway in gateways]
    assert [post(user, max_tokens=1).status_code for user in users * 3] == [200] * 3 + [429] * 3


def test_neither_one_request_nor_a_job_exceeds_a_rate_of_tokens(gateways):
    bolt = holder(gateways[0], "sk-bolt-user")
    assert "100 tokens a minute" in error_of(post(bolt, n=128, max_tokens=500), 400)["message"]
    job = batches.submit(bolt, [batches.line(index, max_tokens=18) for index in range(100)])
    batches.wait_for_lines(bolt, job, 2)
    reply(bolt, prompt=[5], max_tokens=40)  # The job has left half.
    assert batches.show(bolt, job)["request_counts"] == {"total": 100, "completed": 2, "failed": 0}
    batches.ok(bolt.http.post(f"/v1/batches/{job['id']}/cancel"))


def test_a_chat_without_max_tokens_ends_at_a_minutes_worth(launcher, llama, tmp_path):
    server = operated(launcher.start("serve", llama, "--api-keys", write_keys(tmp_path, TERMS)))
    assert reply(holder(server, "sk-bolt-user"), CHAT, max_tokens=None)["usage"]["total_tokens"] == 100


def test_files_and_adapters_share_a_tenants_quota(gateways, llama, adapters):
    cora, acme = holder(gateways[0], "sk-cora-admin"), holder(gateways[0], "sk-acme-admin")
    adapter = tar_of(adapters(llama, "a", 8))
    filler = batches.jsonl([batches.line(1, user="x" * 900_000)])
    file = batches.ok(batches.upload(cora, filler))
    for refused in (batches.upload(cora, filler), cora.upload("a", adapter)):
        assert "storage quota of 1048576" in error_of(refused, 413)["message"]
    acme.upload("a", adapter).raise_for_status()
    assert (file["id"], "cora") in [
        (listed["id"], listed["tenant"])
        for listed in gateways[0].http.get("/v1/files?all=true").json()["data"]
    ]
    error_of(cora.http.get("/v1/files?all=true"), 403)
    batches.ok(cora.http.delete(f"/v1/files/{file['id']}"))
    cora.upload("a", adapter).raise_for_status()


def test_limits_that_no_key_names_stop_a_start_but_never_a_revocation(launcher, llama, tmp_path):
    misspelt = write_keys(tmp_path, "[tenants.acmee]\nrequests_per_minute = 1\n")
    assert (
        "no key names this tenant"
        in launcher.start("serve", llama, "--api-keys", misspelt).wait_for_refusal()
    )

    terms = "[tenants.acme]\nshare = 2\n"
    keys = write_keys(tmp_path, terms)
    cluster = Cluster(launcher, llama, workers=0)
    cluster.gateway.process.stop()
    server = operated(
        launcher.start("gateway", llama, "--scheduler", cluster.endpoint, "--api-keys", keys), 0
    )
    acme = holder(server, "sk-acme-user")
    keys.write_text(keys_text().replace("acme", "dora") + terms)
    wait_for(lambda: acme.http.get("/v1/models").status_code == 401, "the key to be revoked")
    server.process.wait_for_log("no key names this tenant.*would not start")


def test_a_job_waits_while_its_tenant_has_no_key(launcher, llama, tmp_path):
    keys = write_keys(tmp_path)
    server = operated(launcher.start("serve", llama, "--api-keys", keys, "--job-concurrency", 2))
    acme = holder(server, "sk-acme-user")
    job = batches.submit(acme, [batches.line(index, max_tokens=40) for index in range(5000)])
    keys.write_text(keys_text().replace("acme", "dora"))
    wait_for(lambda: acme.http.get("/v1/models").status_code == 401, "the key to be revoked")

    def completed():
        (listed,) = batches.ok(server.http.get("/v1/batches?all=true"))["data"]
        assert (listed["tenant"], listed["status"]) == ("acme", "in_progress")
        return listed["request_counts"]["completed"]

    stopped_at = completed()
    for _ in range(20):
        reply(server, max_tokens=40)
    assert completed() <= stopped_at + 4  # Those that ran, and those whose results were on their way.
    keys.write_text(keys_text())
    wait_for(lambda: acme.http.get("/v1/models").status_code == 200, "the key")
    assert batches.wait_for_lines(acme, job, stopped_at + 10)["request_counts"]["failed"] == 0
