"""`lorafleet adapter compare`, `note` and `log`, `usage --by-version` and `api-key new`."""

import json
import stat

import pytest
from transformers import AutoTokenizer

from tests.gateway.calls import CHAT, choice
from tests.harness.client import BASE, wait_for
from tests.harness.oracle import FLOAT32_TOLERANCE, Oracle
from tests.harness.processes import Server, adapter_flags
from tests.tenants.keys import holder

QUESTION = {"role": "user", "content": "Which adapters share one batch?"}
ANSWER = {"role": "assistant", "content": "All of them, the naïve too."}
EXAMPLES = [
    {"messages": [QUESTION, ANSWER]},
    {"prompt": "The user asks", "completion": " and the assistant answers"},
    {"text": "One batch holds them all."},
]


@pytest.fixture(scope="module")
def server(module_launcher, llama, small):
    return module_launcher.serve(llama, *adapter_flags(*small))


def test_compare_gives_pefts_loss_of_the_answers_alone(cli, server, llama, small, tmp_path):
    data = tmp_path / "held-out.jsonl"
    # As Windows would save it.
    data.write_bytes(
        "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in EXAMPLES).encode("utf-8-sig")
    )
    arguments = ("adapter", "compare", "first", "second@1", "--data", data, "--max-tokens", 6)
    models = json.loads(cli(*arguments, "--json").stdout)["models"]
    assert [model["model"] for model in models] == [BASE, "first@1", "second@1"]

    tokenizer = AutoTokenizer.from_pretrained(llama)
    asked = tokenizer.apply_chat_template([QUESTION], add_generation_prompt=True)["input_ids"]
    spans = [
        (tokenizer.apply_chat_template([QUESTION, ANSWER])["input_ids"], len(asked)),
        (tokenizer.encode("".join(EXAMPLES[1].values())), len(tokenizer.encode(EXAMPLES[1]["prompt"]))),
        (tokenizer.encode(EXAMPLES[2]["text"]), 1),
    ]
    oracle, table = Oracle(llama), cli(*arguments).stdout
    for model, stack in zip(models, [{}, {small[0]: 1.0}, {small[1]: 1.0}], strict=True):
        scores = [
            score
            for ids, start in spans
            for score in oracle.score(ids, [], stack, "float32")[start - 1 :].tolist()
        ]
        assert model["tokens"] == len(scores)
        assert model["loss"] == pytest.approx(-sum(scores) / len(scores), abs=FLOAT32_TOLERANCE)
        said = choice(server, CHAT, model=model["model"], max_tokens=6, ignore_eos=False)["message"][
            "content"
        ]
        assert model["samples"][0] == {"prompt": QUESTION["content"], "reply": said}
        assert f"{model['loss']:.4f}" in table


def test_compare_needs_no_data_and_names_a_bad_line(cli, tmp_path):
    assert cli("adapter", "compare", "first", "--max-tokens", 2).stdout.count("  first@1  ") == 3
    (tmp_path / "bad.jsonl").write_text('{"text": "fine"}\n{"question": "?"}\n')
    assert "line 2" in cli("adapter", "compare", "first", "--data", tmp_path / "bad.jsonl", status=2).stderr
    assert "did you mean first?" in cli("adapter", "compare", "frist", status=1).stderr


def test_notes_labels_the_log_and_usage_show_by_version(cli, server, small):
    cli("adapter", "add", "noted", small[0], "--note", "first try\x1b[2J", "--label", "run=7")
    cli("adapter", "add", "noted", small[1])
    cli("adapter", "note", "noted@2", "more data", "--label", "run=8")
    listing = cli("adapter", "list", "noted").stdout
    assert (
        all(text in listing for text in ("first try", "run=7", "more data", "run=8"))
        and "\x1b" not in listing
    )
    header, latest, *_ = cli("adapter", "log", "noted").stdout.splitlines()
    assert "BY" in header and latest.endswith("operator  changed the note or labels of version 2")

    choice(server, model="noted@1")
    wait_for(lambda: "noted@1" in cli("usage", "noted", "--by-version").stdout, "the usage")
    cli("adapter", "add", "noted", small[0], "--keep", 1)
    assert [version["version"] for version in server.adapter("noted")["versions"]] == [3]


def test_a_new_key_works_at_once_and_only_its_hash_is_stored(run, launcher, llama, tmp_path):
    file = tmp_path / "keys.toml"
    operator = run("api-key", "new", "--api-keys", file, "--role", "operator").stdout.strip()
    server = Server(launcher.start("serve", llama, "--api-keys", file))
    file.write_text(file.read_text().rstrip())
    made = run("api-key", "new", "--api-keys", file, "--tenant", "acme", "--name", 'the "night" job')
    key = made.stdout.strip()

    described = wait_for(lambda: holder(server, key).http.get("/v1/key").json().get("name"), "the reload")
    assert described == 'the "night" job'
    assert holder(server, operator).http.get("/v1/key").json()["role"] == "operator"
    text = file.read_text()
    assert key not in text and operator not in text and stat.S_IMODE(file.stat().st_mode) == 0o600
    for flags in (
        [],
        ["--tenant", 'a"b'],
        ["--tenant", "a", "--role", "root"],
        ["--tenant", "a", "--name", "n" * 200],
    ):
        refused = run("api-key", "new", "--api-keys", file, *flags)
        assert (refused.returncode, refused.stdout, file.read_text()) == (2, "", text)
