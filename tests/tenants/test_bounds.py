"""Work that one tenant sends is bounded by its size, and another tenant is served beside it."""

import concurrent.futures
import contextlib
import json
import socket

import pytest

from tests.gateway.calls import CHAT, COMPLETIONS, error_of, post, reply
from tests.gateway.schemas import AMBIGUOUS
from tests.harness.archives import tar_of
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, PATIENCE_S, wait_for
from tests.jobs import batches
from tests.tenants.keys import holder, operated, write_keys

SLOTS = 256


@pytest.fixture(scope="module")
def server(module_launcher, llama, tmp_path_factory):
    keys = write_keys(tmp_path_factory.mktemp("keys"))
    return operated(module_launcher.start("serve", llama, "--api-keys", keys))


def test_16_choices_compute_a_long_prompt_once_and_draw_as_if_each_had(server, acme):
    fields = {"prompt": random_prompt(2000), "n": 16, "temperature": 1, "seed": 3, "max_tokens": 8}
    before = server.replica()["rows"]
    shared = reply(acme, **fields)["choices"]
    assert server.replica()["rows"] - before <= 2400
    # Choices that score their prompt each compute it.
    apart = reply(acme, **fields | {"n": 2}, echo=True, logprobs=0)["choices"]
    assert [choice["token_ids"] for choice in shared[:2]] == [choice["token_ids"] for choice in apart]


def test_a_wide_job_keeps_few_choices_at_the_scheduler(server, acme, bolt):
    lines = [batches.line(index, prompt=[[5]] * 16, n=128, max_tokens=32) for index in range(256)]
    job = batches.submit(acme, lines)
    wait_for(lambda: server.replica()["running"], "the job")
    for _ in range(5):
        reply(bolt)
        assert server.http.get("/v1/cluster").json()["background"] <= 2 * SLOTS + len(lines)
    batches.ok(acme.http.post(f"/v1/batches/{job['id']}/cancel"))
    wait_for(lambda: server.replica()["running"] == 0, "the job to stop")
    assert "lost the scheduler" not in server.process.log()


def test_a_slow_grammars_rows_sit_out_the_steps_of_others(server, acme, bolt):
    slow = {"guided_grammar": AMBIGUOUS, "ignore_eos": False}
    reply(acme, **slow, max_tokens=1)  # It is compiled now.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        refused = pool.submit(post, acme, **slow, max_tokens=2000, n=4)
        wait_for(lambda: server.replica()["running"], "the slow request")
        beside = 0
        while not refused.done():
            beside += reply(bolt, max_tokens=8)["usage"]["completion_tokens"]
    assert "too ambiguous" in error_of(refused.result(), 400)["message"]
    # If steps waited for its masks, each of its choices would have got as many tokens as the other tenant.
    of_all_choices = int(server.process.wait_for_log(r"400 .*tenant=acme .*completion_tokens=(\d+)")[1])
    assert beside > of_all_choices


def test_unfinished_bodies_are_bounded_for_their_tenant_alone(server, acme, bolt):
    size = 15 << 20
    host, port = server.url.removeprefix("http://").split(":")
    head = (
        f"POST {COMPLETIONS} HTTP/1.1\r\nAuthorization: Bearer sk-acme-user\r\nContent-Length: {size}\r\n\r\n"
    )
    large = {"prompt": "word " * 20000, "truncate_prompt_tokens": 5}
    with contextlib.ExitStack() as held:
        for _ in range(4):
            connection = held.enter_context(socket.create_connection((host, int(port)), PATIENCE_S))
            connection.sendall(head.encode() + b" " * (size - 1))
        assert "request bodies" in error_of(post(acme, padding="x" * (8 << 20)), 429)["message"]
        reply(acme)
        reply(bolt, **large)
    wait_for(lambda: post(acme, padding="x" * (8 << 20)).status_code == 200, "the room to be given back")


@pytest.mark.parametrize(("item", "count", "limit"), [("[]", 300_000, 262144), ("0", 2_200_000, 2097152)])
def test_a_body_of_too_many_values_is_refused(acme, item, count, limit):
    messages = json.dumps([{"role": "user", "content": "a"}])
    text = f'{{"messages":{messages},"chat_template_kwargs":{{"x":[{",".join([item] * count)}]}}}}'
    assert f"limit of {limit}" in error_of(acme.http.post(CHAT, content=text), 400)["message"]


@pytest.mark.parametrize(("route", "key", "first"), [("models", "id", [BASE]), ("adapters", "name", [])])
def test_listings_have_pages(server, llama, adapters, route, key, first):
    cora = holder(server, "sk-cora-admin")
    names = [f"n{index:03}" for index in range(140)]  # More than one piece of a streamed listing.
    for name in set(names) - set(cora.catalog()):
        cora.upload(name, tar_of(adapters(llama, "first", 2, ["v_proj"]))).raise_for_status()

    def page(**query):
        return batches.ok(cora.http.get(f"/v1/{route}", params=query))

    pages = [page(limit=60)]
    while pages[-1]["has_more"]:
        pages.append(page(limit=60, after=pages[-1]["last_id"]))
    assert len(pages) == 3
    assert [item[key] for one in pages for item in one["data"]] == first + names
    assert [item[key] for item in page()["data"]] == first + names
    error_of(cora.http.get(f"/v1/{route}?limit=0"), 400)
