"""An adapter's own tokenizer, chat template, end-of-text tokens and vocabulary, against transformers."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from tests.gateway.calls import CHAT, MESSAGES, choice, error_of, post, reply, tokens
from tests.harness.adapters import GROWN_VOCAB, SHRUNK_VOCAB, VARIANTS, edit_json
from tests.harness.archives import files_of, tar_of
from tests.harness.cluster import Cluster
from tests.harness.tokenizer import EOS_TOKEN_ID, VOCAB_SIZE

TEXT = "The User asks <extra_3><extra_42> and the assistant answers<|im_end|>"
TEMPLATE = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}>"
REPLACE = {"type": "Replace", "pattern": {"String": "User"}, "content": "user"}
ADD_BOS = {
    "type": "TemplateProcessing",
    "single": [
        {"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
    "special_tokens": {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [0], "tokens": ["<|endoftext|>"]}},
}


@pytest.fixture(scope="module")
def server(module_launcher, llama, first_adapter):
    gateway = Cluster(module_launcher, llama).gateway
    gateway.upload("plain", tar_of(first_adapter)).raise_for_status()
    return gateway


@pytest.fixture
def folder(first_adapter, tokenizer, tmp_path):
    """An adapter with a copy of the base's tokenizer."""
    copy = shutil.copytree(first_adapter, tmp_path / "trained")
    tokenizer.save_pretrained(copy)
    return copy


def resave(change):
    def edit(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        change(tokenizer)
        tokenizer.save_pretrained(folder)

    return edit


def edit_pipeline(edit):
    return lambda folder: edit_json(folder / "tokenizer.json", edit)


def tokenize(server, **fields):
    return server.http.post("/tokenize", json=fields).raise_for_status().json()["tokens"]


def assert_uses(server, model, tokenizer):
    ids = tokenizer.encode(TEXT)
    assert tokenize(server, model=model, prompt=TEXT) == ids
    decoded = server.http.post("/detokenize", json={"model": model, "tokens": ids}).json()["prompt"]
    assert decoded == tokenizer.decode(ids)
    answer = choice(server, model=model, prompt=TEXT, skip_special_tokens=False, max_tokens=24)
    assert answer["token_ids"] == tokens(server, model=model, prompt=ids, max_tokens=24)
    assert answer["text"] == tokenizer.decode(answer["token_ids"])

    chat = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert tokenize(server, model=model, messages=MESSAGES) == chat
    answer = reply(server, CHAT, model=model)
    assert answer["usage"]["prompt_tokens"] == len(chat)
    assert answer["choices"][0]["token_ids"] == tokens(server, model=model, prompt=chat)
    info = server.http.get("/tokenizer_info", params={"model": model}).json()
    assert (info["eos_token"], info["chat_template"]) == (tokenizer.eos_token, tokenizer.chat_template)


def stops_on(server, model, token):
    answer = choice(server, model=model, logit_bias={token: 100}, ignore_eos=False, max_tokens=3)
    return answer["finish_reason"] == "stop"


CHANGES = {
    "template": (resave(lambda tokenizer: setattr(tokenizer, "chat_template", TEMPLATE)), "chat template"),
    "eos": (resave(lambda tokenizer: setattr(tokenizer, "eos_token", "<|im_start|>")), "tokenizer"),
    "normalizer": (edit_pipeline(lambda file: file.update(normalizer=REPLACE)), "tokenizer"),
    "merges": (
        edit_pipeline(lambda file: file["model"].update(merges=file["model"]["merges"][:9])),
        "tokenizer",
    ),
    "frame": (edit_pipeline(lambda file: file.update(post_processor=ADD_BOS)), "tokenizer"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_an_adapters_own_text_is_used_for_it_alone(case, server, folder, tokenizer):
    change, what = CHANGES[case]
    change(folder)
    added = server.upload(case, tar_of(folder)).raise_for_status().json()
    assert (added["own_tokenizer"], added["runs_alone"]) == (True, f"it has its own {what}")
    own = AutoTokenizer.from_pretrained(folder)
    assert_uses(server, case, own)
    assert_uses(server, "plain", tokenizer)
    assert stops_on(server, case, own.eos_token_id)
    for stack in ([{"name": case, "strength": 2}], [{"name": case}, {"name": "plain"}]):
        assert what in error_of(post(server, adapters=stack), 400)["message"]


@pytest.mark.parametrize("padding", [None, "[PAD]", "<|im_end|>"])
def test_a_copy_of_the_bases_tokenizer_is_not_the_adapters_own(padding, server, folder):
    if padding:
        resave(lambda tokenizer: tokenizer.add_special_tokens({"pad_token": padding}))(folder)
    edit_pipeline(
        lambda file: file["model"].update(merges=[" ".join(pair) for pair in file["model"]["merges"]])
    )(folder)
    added = server.upload("copy", tar_of(folder)).raise_for_status().json()
    assert (added["own_tokenizer"], added["runs_alone"]) == (False, None)
    assert tokens(server, adapters=[{"name": "copy", "strength": 0.5}, {"name": "plain", "strength": 0.5}])


def test_a_lone_template_and_a_generation_config_go_with_the_bases_tokenizer(server, first_adapter, llama):
    extras = {"chat_template.jinja": TEMPLATE.encode(), "generation_config.json": b'{"eos_token_id": [7, 8]}'}
    server.upload("lone", tar_of(files_of(first_adapter) | extras)).raise_for_status()
    assert_uses(server, "lone", AutoTokenizer.from_pretrained(llama, chat_template=TEMPLATE))
    assert [stops_on(server, "lone", token) for token in (EOS_TOKEN_ID, 8, 9)] == [True, True, False]
    assert not stops_on(server, "plain", 8)


def test_each_version_has_its_own_template_and_a_large_file_arrives_whole(server, folder, tokenizer):
    server.upload("changing", tar_of(folder)).raise_for_status()
    (folder / "chat_template.jinja").write_text("{# " + "x" * (1 << 20) + " #}" + TEMPLATE)
    server.upload("changing", tar_of(folder)).raise_for_status()
    assert_uses(server, "changing", AutoTokenizer.from_pretrained(folder))
    assert_uses(server, "changing@1", tokenizer)


def test_the_gateways_template_flag_replaces_copies_of_the_bases_only(launcher, llama, folder, tmp_path):
    (tmp_path / "flag.jinja").write_text("flag")
    server = launcher.serve(llama, "--chat-template", tmp_path / "flag.jinja")
    for case, expected in (("eos", "flag"), ("template", TEMPLATE)):
        CHANGES[case][0](folder)
        server.upload(case, tar_of(folder)).raise_for_status()
        assert server.http.get("/tokenizer_info", params={"model": case}).json()["chat_template"] == expected


def test_a_grown_vocabulary_is_served_with_its_tokens(server, llama, adapters):
    grown = adapters(llama, "grown", **VARIANTS["grown"])
    assert server.upload("grown", tar_of(grown)).raise_for_status().json()["vocab_size"] == GROWN_VOCAB
    assert_uses(server, "grown", AutoTokenizer.from_pretrained(grown))
    last = GROWN_VOCAB - 1
    answer = choice(server, model="grown", logit_bias={last: 100}, max_tokens=2, logprobs=0)
    assert (answer["text"], answer["logprobs"]["tokens"]) == ("<extra_42>" * 2, ["<extra_42>"] * 2)
    assert choice(server, model="grown", logit_bias={last: 100}, stop_token_ids=[last])["stop_reason"] == last


@pytest.mark.parametrize(
    ("model", "vocab"), [("plain", VOCAB_SIZE), ("grown", GROWN_VOCAB), ("shrunk", SHRUNK_VOCAB)]
)
def test_token_ids_are_checked_against_the_adapters_vocabulary(server, llama, adapters, model, vocab):
    if model in VARIANTS:
        server.upload(model, tar_of(adapters(llama, model, **VARIANTS[model]))).raise_for_status()
    for field, value_of in (
        ("prompt", lambda token: [token]),
        ("logit_bias", lambda token: {token: 1}),
        ("stop_token_ids", lambda token: [token]),
    ):
        assert tokens(server, model=model, **{"prompt": [5], field: value_of(vocab - 1)})
        refused = post(server, model=model, **{"prompt": [5], field: value_of(vocab)})
        assert error_of(refused, 400)["param"].startswith(field)


def add_slow_token(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "added_tokens.json").write_text(json.dumps({"<tool>": 5}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (resave(lambda tokenizer: tokenizer.add_tokens(["<tool>"])), "<tool>"),
        (add_slow_token, "<tool>"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "tokenizer.json"),
        (edit_pipeline(lambda file: file["model"].update(type="Unigram")), "Unigram"),
        (lambda folder: (folder / "chat_template.jinja").write_text("{% if"), "chat_template.jinja"),
        (lambda folder: (folder / "generation_config.json").write_text('{"eos_token_id": 301}'), "301"),
    ],
    ids=["beyond-vocabulary", "slow", "cut", "unigram", "template", "eos"],
)
def test_unusable_text_files_are_refused_when_the_adapter_is_added(server, folder, damage, cause):
    damage(folder)
    assert cause in error_of(server.upload("bad", tar_of(folder)), 400)["message"]
    assert "bad" not in server.catalog()
