"""/openapi.json is true of the server. SCHEMATHESIS_SECONDS=600 makes the search longer, and random."""

import json
import os
import shutil
from pathlib import Path

import jsonschema
import pytest

from tests.clients.third_party import run_client
from tests.harness.archives import tar_of
from tests.harness.client import request, wait_for
from tests.harness.processes import Server

KEY = "sk-of-the-operator"
LINES = b'{"custom_id": "a", "body": {"prompt": "Hello", "max_tokens": 2}}\n{"custom_id": "b"}\n'


@pytest.fixture
def server(launcher, llama, adapters, tmp_path, monkeypatch):
    """Whatever `lora_path` says, it reads only a folder of this test's, and never asks a hub."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    root = tmp_path / "adapters"
    shutil.copytree(adapters(llama, "tuned"), root / "support")
    flags = ["--adapter-root", root, "--adapter", f"support={root}/support", "--api-key", KEY]
    server = Server(launcher.start("serve", llama, *flags, "--max-model-len", 256))
    server.http.headers["Authorization"] = f"Bearer {KEY}"
    server.wait_until_ready()
    return server


def closed(schema):
    """The same, but a field that it does not list is an error."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    listed = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    return listed | {key: value if key == "examples" else closed(value) for key, value in schema.items()}


class Conformance:
    """Makes calls that must succeed, and holds both their bodies and their replies to the document."""

    def __init__(self, server):
        self._http = server.http
        self.document = server.http.get("/openapi.json", headers={"Authorization": "none"}).json()
        self.uncalled = {
            operation["operationId"]: (method, path, operation)
            for path, item in self.document["paths"].items()
            for method, operation in item.items()
            if method != "parameters"
        }
        self._operations = dict(self.uncalled)

    def validate(self, value, schema):
        jsonschema.Draft202012Validator(
            closed(schema | {"components": self.document["components"]})
        ).validate(value)

    def __call__(self, name, argument=None, **options):
        self.uncalled.pop(name, None)
        method, path, operation = self._operations[name]
        if argument:
            path = path[: path.index("{")] + argument + path[path.index("}") + 1 :]
        if "json" in options:
            self.validate(options["json"], operation["requestBody"]["content"]["application/json"]["schema"])
        reply = self._http.request(method, path, **options)
        assert reply.status_code == 200, reply.text
        media_type = reply.headers["Content-Type"].partition(";")[0]
        described = operation["responses"]["200"]["content"][media_type]
        if media_type != "application/json":
            return reply
        self.validate(reply.json(), described["schema"])
        return reply.json()


def test_every_operation_succeeds_with_just_the_fields_that_the_document_lists(server, llama, adapters):
    call = Conformance(server)
    schemas = call.document["components"]["schemas"]
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)

    for name, body, chunk in [
        ("complete", "CompletionRequest", "Completion"),
        ("chat", "ChatRequest", "ChatChunk"),
    ]:
        for example in schemas[body]["examples"]:
            call(name, json=example | {"model": "support", "stream": False, "return_token_ids": True})
            stream = call(name, json=example | {"stream": True, "stream_options": {"include_usage": True}})
            *events, last = stream.text.replace("data: ", "").strip().split("\n\n")
            assert events and last == "[DONE]"
            for event in events:
                call.validate(json.loads(event), schemas[chunk])
    greeting = {"messages": [{"role": "user", "content": "Hello"}]}
    call("chat", json=greeting | {"max_tokens": 1, "prompt_logprobs": 2})
    call("respond", json={"input": "Hello", "max_output_tokens": 4})
    call("create_message", json=greeting | {"max_tokens": 4})
    call("count_message_tokens", json=greeting)
    call("lift", json={})
    call("detokenize", json={"tokens": call("tokenize", json={"prompt": "Hello"})["tokens"]})

    call("upload_adapter", "support", content=tar_of(adapters(llama, "tuned")), params={"activate": False})
    call("change_adapter", "support", json={"canary_version": 2, "canary_share": 0.5})
    call("change_adapter", "support@2", json={"note": "better", "labels": {"run": "7"}})
    call("show_adapter", "support@2")
    call("show_model", "support")
    call("restore", content=call("back_up").content)
    call("load_adapter", json={"lora_name": "other", "lora_path": "support"})
    replica = {"replica": server.replica()["id"]}
    call("merge", json=replica | {"adapters": "other"})
    call("unmerge", json=replica)
    call("unload_adapter", json={"lora_name": "other"})

    def submit(lines):
        file = call("upload_file", files={"file": ("in.jsonl", lines)}, data={"purpose": "batch"})
        body = {"input_file_id": file["id"], "endpoint": "/v1/completions", "metadata": {"a": "b"}}
        return call("create_batch", json=body)

    assert submit(LINES * 2)["errors"]
    batch = submit(LINES)["id"]
    output = wait_for(lambda: call("show_batch", batch)["output_file_id"], "the job to end")
    call("show_file", output)
    call("download_file", output)
    call("drain", json=replica)
    call("cancel_batch", submit(LINES)["id"])
    call("drain", json=replica | {"undo": True})
    server.wait_until_ready()

    for name in ("list_models", "list_adapters", "list_files", "list_batches", "list_changes", "usage"):
        assert call(name)["data"]
    for name in (
        "health",
        "ready",
        "metrics",
        "openapi",
        "cluster",
        "tokenizer_info",
        "version",
        "show_key",
        "console",
    ):
        call(name)
    call("console_file", "main.js")
    call("delete_file", output)
    call("delete_adapter", "support")
    assert not call.uncalled


def test_schemathesis_finds_no_crash_and_no_reply_outside_the_document(server, tmp_path):
    file = server.http.post(
        "/v1/files", files={"file": ("in.jsonl", LINES)}, data={"purpose": "batch"}
    ).json()
    server.http.post(
        "/v1/batches", json={"input_file_id": file["id"], "endpoint": "/v1/completions"}
    ).raise_for_status()
    seconds = os.environ.get("SCHEMATHESIS_SECONDS")
    effort = (
        ["--max-time", seconds]
        if seconds
        else ["--phases", "examples,fuzzing", "--max-examples", 10, "--seed", 1]
    )
    config = Path(__file__).with_name("schemathesis.toml")
    target = [f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {KEY}"]
    report = run_client("schemathesis", "--config-file", config, "run", *target, *effort, folder=tmp_path)
    assert " passed" in report

    assert server.http.get("/v1/cluster").json()["lost_replicas"] == 0
    reply = server.http.post("/v1/completions", json=request([5, 6], max_tokens=2))
    assert reply.status_code == 200, reply.text
