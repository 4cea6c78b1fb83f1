"""Classifiers, embeddings and activated LoRAs equal PEFT, in one batch with a chat adapter."""

import functools
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from peft import PeftModel
from transformers import AutoTokenizer

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import FLOAT32_TOLERANCE, HALF_ERROR_RATIO, Oracle
from tests.harness.tasks import CLASSES, LABELS, PAD, POOLINGS, load_for, save_task_adapter, write_pooling
from tests.harness.tokenizer import save_tokenizer

INVOCATION = [11, 12, 13]
PROMPTS = [random_prompt(length, length) for length in (1, 9, 150)] + [[5, 6, PAD, 8, PAD, PAD]]


@pytest.fixture(scope="module")
def folders(llama, adapters, tmp_path_factory):
    made = {
        name: save_task_adapter(name, llama, tmp_path_factory.mktemp("task")) for name in CLASSES | POOLINGS
    }
    made["chat"] = adapters(llama, "chat", 4)
    made["activated"] = adapters(llama, "activated", 4, gain=1.5, alora_invocation_tokens=INVOCATION)
    return made


def flags_of(folders):
    return [f"--adapter={name}={folder}" for name, folder in folders.items()]


@pytest.fixture(scope="module")
def server(module_launcher, llama, folders):
    return module_launcher.serve(llama, *flags_of(folders), "--device", "cpu", "--dtype", "float32")


def expected_of(name, llama, folders, prompts, dtype="float32"):
    model = PeftModel.from_pretrained(
        load_for(name, llama, dtype), folders[name], autocast_adapter_dtype=False
    )
    vectors = []
    for prompt in prompts:
        with torch.no_grad():
            output = model.eval()(input_ids=torch.tensor([prompt]))
        if name in CLASSES:
            vectors.append(output.logits[0].float())
            continue
        states = output.last_hidden_state[0].float()
        weights = torch.arange(1.0, len(prompt) + 1) if name == "weighted" else torch.ones(len(prompt))
        vectors.append(states[-1] / states[-1].norm() if name == "last" else weights @ states / weights.sum())
    return torch.stack(vectors)


def answer(server, route, **body):
    response = server.http.post(route, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def served_of(server, name):
    if name in CLASSES:
        items = answer(server, "/classify", model=name, input=PROMPTS, use_activation=False)["data"]
        return torch.tensor([item["probs"] for item in items])
    return torch.tensor(
        [item["embedding"] for item in answer(server, "/v1/embeddings", model=name, input=PROMPTS)["data"]]
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_task_in_one_batch_equals_peft(ranks, dtype, llama, folders, launcher, device):
    server = launcher.serve(
        llama, *flags_of(folders), "--device", device, "--dtype", dtype, "--tp", ranks, "--max-step-rows", 64
    )
    invoking = random_prompt(30) + INVOCATION + random_prompt(50, 1) + INVOCATION + random_prompt(60, 2)
    streams = {name: server.start(request(invoking, name)) for name in ("chat", "activated")}
    names = [*CLASSES, *POOLINGS]
    with ThreadPoolExecutor(len(names)) as pool:
        served = dict(zip(names, pool.map(functools.partial(served_of, server), names), strict=True))
    for name, stream in streams.items():
        Oracle(llama).check(stream.result(), {folders[name]: 1}, dtype)
    errors, theirs = [], []
    for name in names:
        expected = expected_of(name, llama, folders, PROMPTS)
        errors.append((served[name] - expected).abs().flatten())
        theirs.append((expected_of(name, llama, folders, PROMPTS, dtype) - expected).abs().flatten())
    if dtype == "float32":
        assert torch.cat(errors).max() <= FLOAT32_TOLERANCE
    else:
        for part in (slice(len(CLASSES)), slice(len(CLASSES), None)):
            assert torch.cat(errors[part]).mean() <= HALF_ERROR_RATIO * torch.cat(theirs[part]).mean()


def assert_near(served, expected):
    torch.testing.assert_close(torch.tensor(served), expected, rtol=0, atol=FLOAT32_TOLERANCE)


def test_a_class_has_its_label_and_its_probability(server, llama, folders):
    expected = expected_of("tastes", llama, folders, PROMPTS).softmax(-1)
    items = answer(server, "/classify", model="tastes", input=PROMPTS)["data"]
    assert [item["label"] for item in items] == [LABELS[str(int(index))] for index in expected.argmax(-1)]
    assert_near([item["probs"] for item in items], expected)


def test_openais_client_gets_shortened_embeddings(server, llama, folders):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        reply = client.embeddings.create(model="last", input=PROMPTS, dimensions=10)
    expected = torch.nn.functional.normalize(expected_of("last", llama, folders, PROMPTS)[:, :10])
    assert_near([item.embedding for item in reply.data], expected)
    assert reply.usage.prompt_tokens == sum(map(len, PROMPTS))


def test_pairs_are_scored_and_ranked(server, llama, folders):
    query, documents = "The user", ["asks", "answers in one batch", "costs its own bytes"]
    tokenizer = AutoTokenizer.from_pretrained(llama)
    vectors = expected_of("mean", llama, folders, tokenizer([query, *documents])["input_ids"])
    pairs = [tokenizer(query, document)["input_ids"] for document in documents]
    for name, expected in [
        ("mean", torch.cosine_similarity(vectors[:1], vectors[1:])),
        ("judge", expected_of("judge", llama, folders, pairs)[:, 0].sigmoid()),
    ]:
        items = answer(server, "/v1/score", model=name, text_1=query, text_2=documents)["data"]
        assert_near([item["score"] for item in items], expected)
        ranked = answer(server, "/v1/rerank", model=name, query=query, documents=documents, top_n=2)[
            "results"
        ]
        assert [item["document"]["text"] for item in ranked] == [
            documents[i] for i in expected.argsort(descending=True)[:2]
        ]


@pytest.mark.parametrize(
    ("route", "model", "words"),
    [
        ("/classify", "chat", "/v1/chat/completions"),
        ("/classify", "last", "/v1/embeddings"),
        ("/v1/embeddings", BASE, "/v1/chat/completions"),
        ("/v1/embeddings", "tastes", "/classify"),
        ("/v1/rerank", "tastes", "/classify"),
        ("/v1/completions", "tastes", "/classify"),
        ("/v1/completions", "mean", "/v1/embeddings"),
    ],
)
def test_the_wrong_route_names_the_right_one(server, route, model, words):
    refusal = server.http.post(route, json={"model": model, "input": "a", "prompt": "a"})
    assert refusal.status_code == 400 and words in refusal.text


def test_bases_that_classify_or_embed_load(llama, tmp_path, launcher):
    classifier, embedder = load_for("tastes", llama), load_for("mean", llama)
    for name, model in [("classifier", classifier), ("embedder", embedder)]:
        model.save_pretrained(tmp_path / name)
        save_tokenizer(tmp_path / name)
    write_pooling(tmp_path / "embedder", "mean_tokens", normalized=False)
    ids = torch.tensor([PROMPTS[-1]])
    with torch.no_grad():
        scores, vector = classifier(ids).logits.softmax(-1), embedder(ids).last_hidden_state.mean(1)
    server = launcher.serve(tmp_path / "classifier", "--device", "cpu")
    assert_near([answer(server, "/classify", input=PROMPTS[-1])["data"][0]["probs"]], scores)
    assert "/classify" in server.http.post("/v1/completions", json={"prompt": "a"}).text
    server = launcher.serve(tmp_path / "embedder", "--device", "cpu")
    assert_near([answer(server, "/v1/embeddings", input=PROMPTS[-1])["data"][0]["embedding"]], vector)


def test_without_its_invocation_an_activated_lora_is_the_base(server, llama):
    Oracle(llama).check(server.complete(request(range(20, 60), "activated")), {})


def test_an_activated_lora_on_latent_attention_must_leave_out_kv_b_proj(
    binary, checkpoints, adapters, launcher
):
    checkpoint = checkpoints("deepseek-v3")
    allowed, refused = (
        adapters(checkpoint, last, 4, ["o_proj", last], gain=3, alora_invocation_tokens=INVOCATION)
        for last in ("kv_a_proj_with_mqa", "kv_b_proj")
    )
    server = launcher.serve(checkpoint, f"--adapter=allowed={allowed}")
    completion = server.complete(request(random_prompt(50) + INVOCATION + [20, 21], "allowed"))
    Oracle(checkpoint).check(completion, {allowed: 1})
    check = [binary, "adapter", "check", checkpoint, refused]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode != 0
    assert "Leave kv_b_proj out" in result.stdout + result.stderr


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
def test_ten_activated_loras_compute_their_context_once(family, checkpoints, adapters, launcher):
    checkpoint = checkpoints(family)
    folders = {
        f"judge{index}": adapters(
            checkpoint, f"judge{index}", 4, gain=1.5, alora_invocation_tokens=INVOCATION
        )
        for index in range(10)
    }
    server = launcher.serve(checkpoint, *flags_of(folders), "--device", "cpu", "--dtype", "float32")
    prompt = random_prompt(2000) + INVOCATION + [20, 21]
    ask = functools.partial(
        answer, server, "/v1/completions", prompt=prompt, max_tokens=4, temperature=0, logprobs=0
    )
    with ThreadPoolExecutor(len(folders)) as pool:
        shared = list(pool.map(lambda name: ask(model=name)["choices"][0]["logprobs"], folders))
    assert server.replica()["rows"] <= 1.2 * len(prompt)
    for name, logprobs in list(zip(folders, shared, strict=True))[:3]:
        assert ask(model=name, cache_salt=name)["choices"][0]["logprobs"] == logprobs
    assert shared[0] != shared[1]
