"""The Python SDK against a server. A test that takes `client` runs on both kinds of client."""

import asyncio
import inspect
import re
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lorafleet
import openai
import pytest
import torch
from lorafleet import _sources
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.harness.client import BASE, wait_for

ROOT = Path(__file__).resolve().parents[2]
GREEDY = {"prompt": "The user asks", "max_tokens": 8, "temperature": 0, "logprobs": 0}
# openai marks completions so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


class Awaiting:
    """Runs the calls of an AsyncClient on a loop, and fails on one that did not need it."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        return Awaiting(getattr(self._target, name), self._runner)

    def __call__(self, *arguments, **named):
        async def finish(value):
            return [item async for item in value] if inspect.isasyncgen(value) else await value

        return self._runner.run(finish(self._target(*arguments, **named)))


@pytest.fixture(params=["blocking", "async"])
def client(request, server):
    if request.param == "blocking":
        with lorafleet.Client(server.url) as client:
            yield client
    else:
        with asyncio.Runner() as runner:
            client = Awaiting(lorafleet.AsyncClient(server.url), runner)
            yield client
            client.close()


@pytest.fixture
def name(request):
    return f"team/{request.node.name} é?#"


def scores(client, **choice):
    return client.completions.create(**GREEDY, **choice).choices[0].logprobs.token_logprobs


def version_run(client, name):
    return client.completions.create(model=name, **GREEDY).adapter_versions


def test_versions_have_remarks_usage_and_a_log(client, name, pair):
    client.adapters.upload(name, pair[0])
    pushed = client.adapters.upload(name, pair[1], keep=1, note="a&b=c", labels={"run": "7", "old": "x"})
    assert [(one.version, one.note) for one in pushed.versions] == [(2, "a&b=c")]
    assert client.adapters.annotate(pushed.pinned, labels={"old": None}).labels == {"run": "7"}
    assert [row.change for row in client.adapters.changes(name, limit=2)] == [
        "changed the note or labels of version 2",
        "added version 2, activated version 2, deleted version 1",
    ]
    version_run(client, name)
    rows = wait_for(lambda: client.usage.get(adapter=name, by_version=True).data, "the usage")
    assert [row.versions for row in rows] == [pushed.pinned]


def test_an_adapter_is_staged_tried_promoted_rolled_back_and_deleted(client, name, pair):
    assert client.adapters.upload(name, pair[0]).added == [f"{name}@1"]
    staged = client.adapters.upload(name, str(pair[1]), stage=True)
    assert (staged.pinned, staged.active_version, staged.ranks) == (f"{name}@2", 1, [2])
    assert scores(client, model=staged.pinned) == pytest.approx(scores(client, model="second"), abs=1e-4)
    assert version_run(client, name) == [f"{name}@1"]

    assert client.adapters.canary(staged.pinned, share=0).canary_version == 2
    assert client.adapters.canary(name, share=1).canary_share == 1
    assert version_run(client, name) == [f"{name}@2"]
    assert client.adapters.end_canary(name).canary_version is None
    assert client.adapters.activate(name, 2).active_version == 2
    assert client.adapters.rollback(name).active_version == 1
    with pytest.raises(ValueError, match="no version to roll back to"):
        client.adapters.rollback(name)

    assert client.adapters.disable(name).disabled
    with pytest.raises(openai.NotFoundError):
        version_run(client, name)
    client.adapters.enable(name)
    client.adapters.delete(name, 2)
    assert [version.version for version in client.adapters.get(name).versions] == [1]
    assert name in [adapter.name for adapter in client.adapters.list()]
    client.adapters.delete(name)
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        client.adapters.get(name)


def test_every_form_of_a_source_gives_the_same_content(client, name, pair, tmp_path):
    run = shutil.copytree(pair[0], tmp_path / "run/checkpoint-5")
    archive = shutil.make_archive(tmp_path / "packed", "zip", run)
    with (run / "optimizer.pt").open("wb") as unsent:
        unsent.truncate(5 << 30)  # More than the server takes.
    digests = {client.adapters.upload(name, source).digest for source in (run, run.parent, archive)}
    assert digests == {client.adapters.get("first").digest}


def test_the_sdk_knows_every_file_that_the_server_reads():
    known = set(re.findall(r'"([\w./]+)"[;,}]', (ROOT / "adapter/files.h").read_text())) - {"tool_use.jinja"}
    assert known == {*_sources.CONFIGS, *_sources.WEIGHTS, *_sources.BESIDE_THEM}


def test_a_peft_model_is_uploaded_as_it_is_in_memory(client, name, llama, pair):
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(llama), pair[0])
    model.load_adapter(pair[1], "other")
    tokenizer = AutoTokenizer.from_pretrained(llama)
    tokenizer.chat_template = "{{ messages[0].content }}"
    for options, twin in (({}, "first"), ({"peft_adapter": "other", "tokenizer": tokenizer}, "second")):
        assert client.adapters.upload(name, model, **options).own_tokenizer == ("tokenizer" in options)
        assert scores(client, model=name) == pytest.approx(scores(client, model=twin), abs=1e-4)

    plain = AutoModelForCausalLM.from_pretrained(llama)
    with pytest.raises(TypeError, match="LlamaForCausalLM is neither"):
        client.adapters.upload(name, plain)
    plain.add_adapter(LoraConfig(r=3, target_modules=["k_proj"]))
    assert client.adapters.upload(name, plain.to(torch.bfloat16)).ranks == [3]


def test_a_bad_source_is_refused_with_its_cause(client, pair, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        client.adapters.upload("a", tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="holds no adapter"):
        client.adapters.upload("a", tmp_path)
    for folder in pair:
        shutil.copytree(folder, tmp_path / folder.name)
    with pytest.raises(ValueError, match="first, second"):
        client.adapters.upload("a", tmp_path)
    (tmp_path / "first/adapter_model.safetensors").write_bytes(bytes(8 << 20))
    with pytest.raises(openai.BadRequestError, match="adapter_model.safetensors"):
        client.adapters.upload("a", tmp_path / "first")
    with pytest.raises(openai.BadRequestError, match="a,b"):
        client.adapters.upload("a,b", tmp_path / "first")
    with pytest.raises(ValueError, match="name"):
        client.adapters.delete("")


def test_a_stack_is_what_the_route_computes(client):
    items = [{"name": "first", "strength": 0.5}, {"name": "second"}]
    stacked = scores(client, **lorafleet.stack({"first": 0.5, "second": 1}))
    assert stacked == pytest.approx(scores(client, model=BASE, extra_body={"adapters": items}), abs=1e-4)
    assert stacked != pytest.approx(scores(client, **lorafleet.stack(["first", "second"])), abs=1e-2)


def test_a_job_gives_each_line_a_result(client, capsys):
    odd = "a\u2028b\x85c"  # Line ends to Python, and not to JSON.
    choices = {odd: {"model": "first"}, "stack": lorafleet.stack({"second": 0.5}), "bad": {"model": "absent"}}
    lines = (lorafleet.line(key, **GREEDY, **choice) for key, choice in choices.items())
    job = client.jobs.run(lines, metadata={"run": "1"}, progress=True)
    assert re.search(r"3/3.*1 failed", capsys.readouterr().err)
    assert (job.status, job.endpoint, job.metadata) == ("completed", "/v1/completions", {"run": "1"})
    *good, bad = client.jobs.results(job.id)
    assert [(result.custom_id, result.text) for result in good] == [
        (key, client.completions.create(**GREEDY, **choices[key]).choices[0].text) for key in (odd, "stack")
    ]
    assert (bad.custom_id, bad.text, bad.error.line) == ("bad", None, 3) and "absent" in bad.error.message
    assert next(iter(client.jobs.list())).request_counts.failed == 1


def test_a_job_is_read_from_a_file_as_windows_saves_it(client, tmp_path, capsys):
    file = tmp_path / "lines.jsonl"
    file.write_bytes(b'\xef\xbb\xbf{"custom_id": "a", "body": {"prompt": "b", "max_tokens": 1}}\r\n\r\n')
    (result,) = client.jobs.results(client.jobs.wait(client.jobs.submit(file).id))
    assert (result.error, capsys.readouterr().err) == (None, "")


def test_a_job_without_results_says_why(client):
    with pytest.raises(lorafleet.JobError, match="twice"):
        client.jobs.run([lorafleet.line("twice", **GREEDY)] * 2)

    endless = {"prompt": "a", "max_tokens": 2000, "extra_body": {"ignore_eos": True}}
    job = client.jobs.submit(lorafleet.line(number, **endless) for number in range(500))
    with pytest.raises(TimeoutError, match=job.id):
        client.jobs.wait(job, timeout=0.1)
    with pytest.raises(lorafleet.JobError, match="in_progress"):
        list(client.jobs.results(job))
    assert client.jobs.wait(client.jobs.cancel(job)).status == client.jobs.get(job).status == "cancelled"
    assert len(list(client.jobs.results(job))) == 500


def test_usage_counts_an_adapters_tokens(client, name, pair):
    client.adapters.upload(name, pair[0])
    used = client.completions.create(model=name, **GREEDY).usage
    start = datetime.now(UTC) - timedelta(hours=2)
    wait_for(lambda: client.usage.get(adapter=name).total.total_tokens == used.total_tokens, "the usage")
    (row,) = client.usage.get(start=start, adapter=name).data
    assert (row.adapter, row.requests, row.prompt_tokens) == (
        name,
        1,
        used.prompt_tokens,
    ) and row.hour > start
    assert client.usage.get(end=time.time() - 7200).data == client.usage.get(end=start.date()).data == []


def test_a_replica_is_drained_and_put_back(client):
    (replica,) = client.cluster.status().replicas
    client.cluster.drain(replica.id)
    assert client.cluster.status().replicas[0].state == "drained"
    client.cluster.undrain(replica.id)
    assert client.cluster.status().replicas[0].state == "ready"
    with pytest.raises(openai.NotFoundError):
        client.cluster.drain("absent")


def test_the_blocking_client_works_inside_a_running_loop(server):
    async def as_in_a_notebook():
        return lorafleet.Client(server.url).adapters.get("first").name

    assert asyncio.run(as_in_a_notebook()) == "first"


def test_settings_come_from_the_environment_and_survive_a_copy(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for this server")
    monkeypatch.setenv("LORAFLEET_URL", "gateway:8001/v1/")
    monkeypatch.setenv("LORAFLEET_TENANT", "acme")
    monkeypatch.delenv("LORAFLEET_API_KEY", raising=False)
    copy = lorafleet.Client().with_options(timeout=3)
    assert (copy.base_url, copy.api_key) == ("http://gateway:8001/v1/", "none")
    assert copy.default_query == {"tenant": "acme"}
    copy = lorafleet.AsyncClient("https://a/b", api_key="k", tenant="").with_options(timeout=3)
    assert (copy.base_url, copy.api_key, copy.default_query) == ("https://a/b/v1/", "k", {})


def test_an_adapter_is_trained_and_downloaded(client, name, tmp_path):
    lines = [{"prompt": "The user", "completion": " asks"}] * 3
    job = client.training.wait(client.training.start(name, lines, validation=lines, rank=2, epochs=2))
    assert (job.fine_tuned_model, job.hyperparameters.n_epochs) == (f"{name}@1", 2)
    folder = client.adapters.download(name, tmp_path / "copy")
    assert client.adapters.upload(f"{name} copy", folder).digest == client.adapters.get(name).digest
    with pytest.raises(openai.BadRequestError, match="line 4"):
        client.training.start(name, [*lines, {}])
    with pytest.raises(lorafleet.TrainingError, match="lower the learning rate"):
        client.training.wait(client.training.start(name, lines, alpha=1e6, learning_rate=1e6, epochs=50))
