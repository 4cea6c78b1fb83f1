"""A SentencePiece-style tokenizer, which adds a BOS and a leading space that the client's text lacks."""

import shutil

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from transformers import PreTrainedTokenizerFast

from tests.gateway.calls import CHAT, choice, error_of, post

VOCAB = {"<unk>": 0, "<s>": 1, "</s>": 2, "▁": 3, "a": 4, "b": 5, "▁a": 6, "▁b": 7, "c": 400}
FIELDS = {"max_tokens": 2, "logit_bias": {VOCAB["▁b"]: 100}}


@pytest.fixture(scope="module")
def spaced(module_launcher, llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spaced")
    shutil.copy(llama / "config.json", folder)
    tokenizer = Tokenizer(models.BPE(VOCAB, [("▁", "a"), ("▁", "b")], unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    template = "{{ bos_token }}{{ messages[0].content }}"
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **special).save_pretrained(
        folder
    )
    return module_launcher.serve(folder, "--load-format", "dummy")


def test_a_completion_keeps_its_leading_space_and_offsets_skip_what_was_added(spaced):
    echoed = choice(spaced, prompt="ab a", echo=True, logprobs=0, **FIELDS)
    assert echoed["text"] == "ab a b b"
    assert echoed["logprobs"]["tokens"] == ["<s>", " a", "b", " a", " b", " b"]
    assert echoed["logprobs"]["text_offset"] == [0, 0, 1, 2, 4, 6]


def test_a_chat_reply_starts_without_a_space(spaced):
    messages = [{"role": "user", "content": "a"}]
    assert choice(spaced, CHAT, messages=messages, **FIELDS)["message"]["content"] == "b b"


def test_bos_is_added_once(spaced):
    def tokenize(**fields):
        return spaced.http.post("/tokenize", json=fields).json()["tokens"]

    assert tokenize(prompt="a") == tokenize(messages=[{"role": "user", "content": "a"}]) == [1, 6]
    assert tokenize(prompt="a", add_special_tokens=False) == [6]


def test_a_token_that_the_model_lacks_is_refused(spaced):
    assert "400" in error_of(post(spaced, prompt="c"), 400)["message"]
