"""Supervised jobs: what they learn from, what they make, and what they refuse."""

import json

import openai
import pytest
import torch
from transformers import AutoTokenizer

from tests.harness.checkpoints import load_model
from tests.harness.client import BASE, request
from tests.harness.oracle import FLOAT32_TOLERANCE, Oracle
from tests.harness.training import Example, cross_entropy, download
from tests.jobs.batches import jsonl, ok
from tests.training.jobs import CHATS, JOBS, chat, create, finish, follow, steps, train, upload, weights

# openai marks fine-tuning so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TURNS = chat("One?", "The first.", "Two?", "The second.")
SKIPPED = {"messages": [turn | {"weight": 0} if i == 1 else turn for i, turn in enumerate(TURNS["messages"])]}
SPLIT = {"prompt": TURNS["messages"][:3], "completion": TURNS["messages"][3:]}
ASKS = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n".format
SECOND_ALONE = [ASKS("One?") + "The first.<|im_end|>\n" + ASKS("Two?"), "The second.<|im_end|>"]


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        (TURNS, [ASKS("One?"), "The first.<|im_end|>", "\n" + ASKS("Two?"), "The second.<|im_end|>"]),
        (SKIPPED, SECOND_ALONE),
        (SPLIT, SECOND_ALONE),
        ({"prompt": "The user:", "completion": " asks"}, ["The user:", " asks<|im_end|>"]),
        ({"text": "The user asks"}, ["", "The user asks<|im_end|>"]),
    ],
)
def test_the_loss_is_that_of_every_second_part(line, parts, server, llama):
    tokenizer = AutoTokenizer.from_pretrained(llama)
    marked = [(token, index % 2) for index, part in enumerate(parts) for token in tokenizer.encode(part)]
    tokens, learnt = zip(*marked, strict=True)
    example = Example(list(tokens), [mark / sum(learnt[1:]) for mark in learnt[1:]])
    expected = cross_entropy(load_model(llama, torch.float32), [example]).item()
    (step,) = steps(server, train(server, [line], n_epochs=1))
    assert step["train_loss"] == pytest.approx(expected, abs=FLOAT32_TOLERANCE)


def test_openais_client_trains_a_version_that_peft_loads(server, llama, tmp_path):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        files = [
            client.files.create(file=("a.jsonl", jsonl(part)), purpose="fine-tune")
            for part in (CHATS[:5], CHATS[5:])
        ]
        made = client.fine_tuning.jobs.create(
            model=BASE,
            training_file=files[0].id,
            validation_file=files[1].id,
            suffix="cafe",
            seed=0,
            method={
                "type": "supervised",
                "supervised": {
                    "hyperparameters": {"n_epochs": 6, "batch_size": "auto", "learning_rate_multiplier": 2}
                },
            },
        )
        finish(server, made.to_dict())
        job = client.fine_tuning.jobs.retrieve(made.id)
        assert (job.status, job.fine_tuned_model) == ("succeeded", "cafe@1")
        assert made.id in [listed.id for listed in client.fine_tuning.jobs.list(limit=2)]
        events = [event.data for event in client.fine_tuning.jobs.list_events(made.id, limit=5)]
        (checkpoint,) = client.fine_tuning.jobs.checkpoints.list(made.id)
    assert (checkpoint.fine_tuned_model_checkpoint, checkpoint.step_number) == ("cafe@1", 12)
    assert checkpoint.metrics.full_valid_loss == events[0]["full_valid_loss"]
    assert [event["step"] for event in events] == list(range(12, 0, -1))
    validated = [event["full_valid_loss"] for event in events[::2]]
    assert validated == sorted(validated) and validated[-1] - validated[0] > 1
    folder = download(server, "cafe", tmp_path / "cafe")
    Oracle(llama).check(server.complete(request(range(10, 40), "cafe")), {folder: 1})


def test_a_job_goes_on_from_a_version_and_may_stage_its_own(server):
    first = train(
        server, CHATS, {"suffix": "twice"}, lora_rank=3, alpha=9, targets=["q_proj", "head"], batch_size=6
    )
    second = train(server, CHATS, {"model": "twice", "suffix": "twice", "activate": False}, batch_size=6)
    assert steps(server, second)[0]["train_loss"] < steps(server, first)[-1]["train_loss"]
    assert (second["fine_tuned_model"], server.adapter("twice")["active_version"]) == ("twice@2", 1)
    assert len(weights(server, second)) == len(weights(server, first))


def test_a_file_as_people_save_it_gives_the_same_weights(server):
    lines = [json.dumps(line, ensure_ascii=False) for line in CHATS]
    saved = [
        "\r\n".join(lines).encode("utf-8-sig"),
        ("\n" + " \n\n".join(lines) + "\n\n").encode(),
        "\r".join(lines).encode(),
    ]
    expected = weights(server, train(server, n_epochs=1))
    assert all(weights(server, train(server, content, n_epochs=1)) == expected for content in saved)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"{", "JSON"),
        ('{"text": "café"}'.encode("latin-1"), "UTF-8"),
        (b'{"question": "a"}', "just one of"),
        (jsonl([chat("Alone")]), "no message of the assistant's"),
        (b'{"prompt": "a", "completion": ""}', "no text to learn"),
        (b'{"text": 5}', "text"),
        (jsonl([{"text": "x y " * 2000}]), "the model takes 2048"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named_before_training_starts(line, reason, server):
    reply = create(server, jsonl(CHATS[:2]) + b"\n" + line, {"suffix": "bad"})
    message = reply.json()["error"]["message"]
    assert reply.status_code == 400 and message.startswith("training_file, line 4: ") and reason in message
    assert "bad" not in [job["suffix"] for job in ok(server.http.get(JOBS))["data"]]


@pytest.mark.parametrize(
    ("fields", "settings", "reason"),
    [
        ({}, {"lora_rank": 129}, "lora_rank"),
        ({}, {"epochs": 2}, "n_epochs"),
        ({}, {"targets": ["embed_tokens"]}, "embed_tokens"),
        ({"method": {"type": "dpo"}}, {}, "supervised"),
        ({"model": "absent"}, {}, "absent"),
        ({"suffix": BASE}, {}, "base model's name"),
        ({"suffix": "a@b"}, {}, "@"),
        ({"validation_file": "file-absent"}, {}, "file-absent"),
    ],
)
def test_a_bad_setting_is_refused(fields, settings, reason, server):
    reply = create(server, CHATS, fields, **settings)
    assert reply.status_code in (400, 404) and reason in reply.json()["error"]["message"]


def test_a_cancelled_job_makes_no_version(server):
    job = ok(
        create(
            server, CHATS, {"suffix": "cancelled", "validation_file": upload(server, CHATS)}, n_epochs=1000
        )
    )
    follow(server, job, lambda now: now["step"] > 2)
    assert ok(server.http.post(f"{JOBS}/{job['id']}/cancel"))["status"] == "cancelled"
    train(server, n_epochs=1)
    assert finish(server, job)["status"] == "cancelled" and "cancelled" not in server.catalog()


def test_a_run_that_cannot_fit_is_refused_with_the_sizes(llama, launcher):
    reply = create(launcher.serve(llama, "--pool-memory", "16MiB"), lora_rank=128)
    assert reply.status_code == 400 and reply.json()["error"]["message"].count("MiB") >= 2
