"""/v1/files and /v1/batches, as the official client and curl use them."""

import json

import openai
import pytest
from openai.types import Batch, FileDeleted, FileObject
from openai.types.chat import ChatCompletion

from tests.harness.adapters import VARIANTS
from tests.harness.archives import tar_of
from tests.harness.client import BASE, wait_for
from tests.jobs.batches import create, finish, ids, interactive, jsonl, line, logprobs, ok, submit, upload

CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=server.http)


def test_the_official_client_runs_a_chat_batch(client):
    bodies = {
        model: {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 6, "seed": 3}
        for model in ("small", BASE, "small@1")
    }
    content = jsonl(
        {"custom_id": key, "method": "POST", "url": CHAT, "body": body} for key, body in bodies.items()
    )
    file = client.files.create(file=('a "quoted"; näme.jsonl', content), purpose="batch")
    assert (file.bytes, file.purpose, file.expires_at) == (len(content), "batch", None)
    assert file.filename.endswith("; näme.jsonl")
    assert client.files.wait_for_processing(file.id) == file
    assert client.files.content(file.id).content == content

    created = client.batches.create(
        input_file_id=file.id,
        endpoint=CHAT,
        completion_window="24h",
        metadata={"run": "first"},
        output_expires_after={"anchor": "created_at", "seconds": 3600},
    )
    assert (created.status, created.output_file_id) == ("in_progress", None)
    batch = wait_for(lambda: (now := client.batches.retrieve(created.id)).completed_at and now, "the batch")
    assert (batch.status, batch.metadata, batch.error_file_id) == ("completed", {"run": "first"}, None)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert batch.expires_at == batch.created_at + 24 * 3600

    text = client.files.content(batch.output_file_id).content
    output = client.files.retrieve(batch.output_file_id)
    assert (output.purpose, output.bytes, output.expires_at) == (
        "batch_output",
        len(text),
        output.created_at + 3600,
    )
    results = [json.loads(row) for row in text.splitlines()]
    assert ids(results) == list(bodies)
    replies = [ChatCompletion.model_validate(result["response"]["body"]) for result in results]
    assert [reply.choices for reply in replies] == [
        ChatCompletion.model_validate(client.chat.completions.create(**body).to_dict()).choices
        for body in bodies.values()
    ]
    assert replies[0].choices != replies[1].choices
    assert batch.usage.input_tokens == sum(reply.usage.prompt_tokens for reply in replies)
    assert batch.usage.total_tokens == sum(reply.usage.total_tokens for reply in replies)

    with pytest.raises(openai.ConflictError, match="completed already"):
        client.batches.cancel(batch.id)
    with pytest.raises(openai.BadRequestError, match="batch_output"):
        client.batches.create(input_file_id=output.id, endpoint=CHAT, completion_window="24h")
    deleted = client.files.delete(file.id)
    for kind, value in ((Batch, created), (Batch, batch), (FileObject, output), (FileDeleted, deleted)):
        kind.model_validate(value.to_dict(), strict=True)
    with pytest.raises(openai.NotFoundError, match=file.id):
        client.files.content(file.id)


def test_lists_are_paged_even_while_their_files_are_deleted(client, server):
    lifetime = {"anchor": "created_at", "seconds": 7200}
    files = [
        client.files.create(file=jsonl([line(1)]), purpose="batch", expires_after=lifetime) for _ in range(5)
    ]
    assert files[0].expires_at == files[0].created_at + 7200
    batches = [finish(server, ok(create(server, file.id)))[0]["id"] for file in files]
    assert [batch.id for batch in client.batches.list(limit=2)][:5] == batches[::-1]
    assert list(client.files.list(purpose="batch", order="asc", limit=2))[-5:] == files
    assert list(client.files.list(purpose="batch", limit=2))[:5] == files[::-1]
    for file in client.files.list(limit=2):
        client.files.delete(file.id)
    assert client.files.list().data == []


def test_a_line_may_stack_adapters(server):
    stacks = [[{"name": "small", "strength": strength}] for strength in (0.3, 0.7, 0)]
    _, output, _ = finish(server, submit(server, [line(stack, adapters=stack) for stack in stacks]))
    expected = [logprobs(interactive(server, adapters=stack)) for stack in stacks]
    assert [logprobs(result) for result in output] == [pytest.approx(row, abs=1e-3) for row in expected]
    assert expected[0] != pytest.approx(expected[1], abs=1e-2)


def test_a_pinned_adapter_brings_its_own_tokenizer(server, llama, adapters):
    ok(server.upload("grown", tar_of(adapters(llama, "grown", **VARIANTS["grown"]))))
    _, output, errors = finish(server, submit(server, [line(1, "grown", prompt="<extra_7>")]))
    assert errors == []
    assert output[0]["response"]["body"]["usage"]["prompt_tokens"] == 1


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"input_file_id": "file-none"}, 404, "file-none"),
        ({"input_file_id": None}, 400, "input_file_id is required"),
        ({"endpoint": "/v1/moderations"}, 400, "/v1/moderations"),
        *(
            ({"completion_window": text}, 400, "completion_window")
            for text in ("", "h", "-1h", "31d", "9" * 30, 24)
        ),
        ({"metadata": {"a": 1}}, 400, "metadata.a"),
        ({"metadata": {"a" * 65: ""}}, 400, "64 characters"),
        ({"metadata": dict.fromkeys("abcdefghijklmnopq", "")}, 400, "17 keys"),
        ({"output_expires_after": {"seconds": 1}}, 400, "output_expires_after.seconds"),
    ],
)
def test_a_bad_batch_is_refused(server, fields, status, words):
    response = create(server, ok(upload(server, jsonl([line(1)])))["id"], **fields)
    assert (response.status_code, words in response.text) == (status, True), response.text


@pytest.mark.parametrize(
    ("method", "target", "status"),
    [
        ("GET", "/v1/files?limit=0", 400),
        ("GET", "/v1/files?order=up", 400),
        ("GET", "/v1/batches?limit=101", 400),
        ("GET", "/v1/batches?after=batch_none", 400),
        ("GET", "/v1/batches/%ff%00", 404),
        ("GET", "/v1/files/", 404),
        ("GET", "/v1/files/file-none/other", 404),
        ("DELETE", "/v1/files/file-none", 404),
        ("POST", "/v1/batches/batch_none/cancel", 404),
        ("POST", "/v1/files", 400),
    ],
)
def test_a_bad_target_is_refused(server, method, target, status):
    assert server.http.request(method, target).json()["error"]["code"] == status


@pytest.mark.parametrize(
    ("form", "status", "words"),
    [
        ({"data": {"purpose": "vision"}, "files": {"file": b"{}"}}, 400, "vision"),
        ({"files": {"file": b"{}"}}, 400, "purpose is required"),
        ({"files": {"purpose": (None, "batch")}}, 400, "file is required"),
        ({"files": {"purpose": (None, "batch"), "file": (None, "in.jsonl")}}, 400, "file=@FILE"),
        ({"data": {"purpose": "batch"}, "files": {"file": "{}\n".encode("utf-16")}}, 400, "UTF-8"),
        ({"data": {"purpose": "batch"}, "files": {"file": "{}\n".encode("utf-16-be")}}, 400, "UTF-8"),
        ({"data": {"purpose": "batch"}, "files": {"file": b"{}\n" * 3001}}, 413, "3000 lines"),
        ({"data": {"purpose": "batch"}, "files": {"file": b"\n" * ((8 << 20) + 1)}}, 413, "8388608 bytes"),
        ({"data": {"purpose": "batch"}, "files": {"file": b"\n" * (9 << 20)}}, 413, "8388608 bytes"),
    ],
)
def test_a_bad_upload_is_refused_and_leaves_no_file(server, form, status, words):
    before = ok(server.http.get("/v1/files?purpose=batch"))
    response = server.http.post("/v1/files", **form)
    assert (response.status_code, words in response.text) == (status, True), response.text
    assert ok(server.http.get("/v1/files?purpose=batch")) == before
