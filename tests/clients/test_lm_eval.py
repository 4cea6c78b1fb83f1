"""lm-evaluation-harness scores an adapter the same through the server as through transformers and PEFT."""

import json

import pytest

from tests.clients.third_party import run_client
from tests.harness.processes import adapter_flags

# Model-written.
QUESTIONS = [
    {
        "question": "What do adapters share?",
        "choices": ["one batch", "the weights", "nothing at all"],
        "answer": 0,
    },
    {"question": "Who answers?", "choices": ["the user", "the assistant"], "answer": 1},
    {"question": "Où est le café ?", "choices": ["là-bas", "ici", "日本"], "answer": 2},
    {"question": "How often are the weights read?", "choices": ["once in each step", "a"], "answer": 0},
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_text": "Q: {{question}}\nA:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    },
    "read": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "question",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": "{{choices[answer]}}",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 6, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    },
}
TOLERANCE = 1e-3  # On a sum of float32 log-probabilities, in nats.


def evaluate(folder, back_end, arguments):
    """The back end's answers to each task's requests, in order."""
    tasks = folder / "tasks"
    tasks.mkdir(exist_ok=True)
    (tasks / "data.jsonl").write_text("".join(json.dumps(item) + "\n" for item in QUESTIONS))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(tasks / "data.jsonl")}}}
    for name, task in TASKS.items():
        (tasks / f"{name}.yaml").write_text(
            json.dumps({"task": name, "test_split": "test", **source, **task})
        )
    flags = ["--model", back_end, "--model_args", arguments, "--device", "cpu", "--batch_size", 3]
    flags += [
        "--tasks",
        *(tasks / f"{name}.yaml" for name in TASKS),
        "--log_samples",
        "--output_path",
        back_end,
    ]
    run_client("lm-eval", "run", *flags, folder=folder)

    def answers(name):
        (file,) = (folder / back_end).rglob(f"samples_{name}_*.jsonl")
        samples = sorted(map(json.loads, file.read_text().splitlines()), key=lambda sample: sample["doc_id"])
        return [answer for sample in samples for answer in sample["filtered_resps"]]

    return {name: answers(name) for name in TASKS}


def test_an_adapter_scores_and_writes_as_with_the_hugging_face_back_end(launcher, llama, adapters, tmp_path):
    adapter = adapters(llama, "tuned")
    server = launcher.serve(llama, *adapter_flags(adapter))
    # With the server's tokenizer, lm-eval takes a BOS of id 0 for none, and would begin a text with EOS.
    remote = f"model=tuned,base_url={server.url}/v1/completions,custom_prefix_token_id=0"
    ours = evaluate(tmp_path, "local-completions", remote)
    theirs = evaluate(tmp_path, "hf", f"pretrained={llama},peft={adapter},dtype=float32")

    def scores(answers):
        return [float(score) for score, _ in answers["choose"]] + [float(score) for score in answers["read"]]

    print(
        "The largest difference is",
        max(abs(a - b) for a, b in zip(scores(ours), scores(theirs), strict=True)),
    )
    assert len(scores(ours)) == 14 and scores(ours) == pytest.approx(scores(theirs), abs=TOLERANCE)
    assert [greedy for _, greedy in ours["choose"]] == [greedy for _, greedy in theirs["choose"]]
    assert any(ours["write"]) and ours["write"] == theirs["write"]

    # The base's score is far outside the tolerance, so the adapter did run in both.
    text = {
        "prompt": "<|endoftext|>" + QUESTIONS[0]["question"],
        "echo": True,
        "logprobs": 0,
        "max_tokens": 0,
    }
    base = server.http.post("/v1/completions", json=text).json()["choices"][0]["logprobs"]["token_logprobs"]
    assert abs(sum(base[1:]) - float(ours["read"][0])) > 100 * TOLERANCE
