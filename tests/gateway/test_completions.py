"""Completions and chat through the official client, and the routes that tokenize."""

import pytest

from tests.gateway.calls import CHAT, MESSAGES, PROMPT, choice, error_of, post, reply, tokens
from tests.harness.client import BASE
from tests.harness.tokenizer import CHAT_TEMPLATE, EOS_TOKEN_ID


def chat_ids(tokenizer, messages, **options):
    return tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False, **options))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The client's, about this route.
def test_a_completion_has_text_tokens_and_usage(client, tokenizer):
    extra = {"ignore_eos": True, "return_token_ids": True}
    completion = client.completions.create(model=BASE, prompt=PROMPT, seed=1, extra_body=extra)
    (only,) = completion.choices
    assert (completion.object, completion.model, completion.adapter_versions) == ("text_completion", BASE, [])
    assert only.text == tokenizer.decode(only.token_ids, skip_special_tokens=True)
    assert (len(only.token_ids), only.finish_reason, only.logprobs) == (16, "length", None)
    usage, length = completion.usage, len(tokenizer.encode(PROMPT))
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (length, 16, length + 16)
    assert usage.prompt_tokens_details.cached_tokens == 0


def test_every_form_of_prompt_gives_the_same_choices(server, tokenizer):
    texts = [PROMPT, "every adapter costs"]
    ids = [tokenizer.encode(text) for text in texts]
    first, second = (tokens(server, prompt=text) for text in texts)
    assert first != second
    assert tokens(server, prompt=ids[0]) == first
    for prompts in (texts, ids):
        answer = reply(server, prompt=prompts, n=2)
        assert [item["index"] for item in answer["choices"]] == [0, 1, 2, 3]
        assert [item["token_ids"] for item in answer["choices"]] == [first, first, second, second]
        assert answer["usage"]["prompt_tokens"] == len(ids[0]) + len(ids[1])
        assert answer["usage"]["completion_tokens"] == 48


def test_echo_scores_the_prompt_and_the_reply(server, tokenizer):
    plain = choice(server)
    echoed = choice(server, echo=True, logprobs=3)
    assert (echoed["text"], echoed["token_ids"]) == (PROMPT + plain["text"], plain["token_ids"])
    scores, length = echoed["logprobs"], len(tokenizer.encode(PROMPT))
    assert {len(column) for column in scores.values()} == {length + 12}
    assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
    assert "".join(scores["tokens"][:length]) == PROMPT
    for index in range(1, length + 12):
        top, value = scores["top_logprobs"][index], scores["token_logprobs"][index]
        assert top[scores["tokens"][index]] == value
        if index < length:
            assert len(top) in (3, 4)
        else:
            assert (len(top), max(top.values())) == (3, value)


def test_offsets_count_characters(server):
    scores = choice(server, prompt="é€<|im_end|>x", echo=True, logprobs=0, max_tokens=1)["logprobs"]
    assert scores["tokens"][:2] == ["bytes:\\xc3", "bytes:\\xa9"]
    assert scores["text_offset"] == [0, 0, 1, 1, 1, 2, 12, 13]


@pytest.mark.parametrize("prompt", [[5], [5, 6, 7]])
def test_max_tokens_of_zero_only_scores(server, tokenizer, prompt):
    scored = choice(server, prompt=prompt, echo=True, logprobs=1, max_tokens=0)
    assert (scored["text"], scored["token_ids"], scored["finish_reason"]) == (
        tokenizer.decode(prompt),
        [],
        "length",
    )
    longer = choice(server, prompt=prompt, echo=True, logprobs=1)["logprobs"]["token_logprobs"]
    assert scored["logprobs"]["token_logprobs"] == pytest.approx(longer[: len(prompt)], abs=1e-3)
    assert choice(server, prompt=prompt, max_tokens=0)["text"] == ""


def test_truncation_keeps_the_chosen_end(server):
    prompt = list(range(10, 30))
    assert tokens(server, prompt=prompt, truncate_prompt_tokens=5) == tokens(server, prompt=prompt[-5:])
    kept_start = tokens(server, prompt=prompt, truncate_prompt_tokens=5, truncation_side="right")
    assert kept_start == tokens(server, prompt=prompt[:5])


def test_chat_continues_the_rendered_template(client, server, tokenizer):
    completion = client.chat.completions.create(
        model="first",
        messages=MESSAGES,
        max_completion_tokens=12,
        temperature=0,
        logprobs=True,
        top_logprobs=2,
        extra_body={"ignore_eos": True},
    )
    expected = choice(server, model="first", prompt=chat_ids(tokenizer, MESSAGES, add_generation_prompt=True))
    (only,) = completion.choices
    assert (completion.object, only.message.role) == ("chat.completion", "assistant")
    assert (only.message.content, only.finish_reason) == (expected["text"], "length")
    assert len(only.logprobs.content) == 12
    spelled = b"".join(bytes(entry.bytes) for entry in only.logprobs.content)
    assert spelled.decode(errors="replace") == tokenizer.decode(expected["token_ids"])
    for entry in only.logprobs.content:
        best, second = entry.top_logprobs
        assert (best.token, best.logprob) == (entry.token, entry.logprob)
        assert second.logprob < best.logprob


def test_chat_without_max_tokens_runs_until_the_end_of_text(server):
    bias = {str(EOS_TOKEN_ID): 100}
    ended = choice(server, CHAT, max_tokens=None, ignore_eos=False, min_tokens=40, logit_bias=bias)
    assert (len(ended["token_ids"]), ended["finish_reason"]) == (41, "stop")


def test_messages_take_parts_and_the_developer_role(server, tokenizer):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    sent = [
        {"role": "developer", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": None},
    ]
    meant = [{"role": "system", "content": "one\ntwo"}, {"role": "assistant", "content": ""}]
    answer = server.http.post("/tokenize", json={"messages": sent}).json()
    assert answer["tokens"] == chat_ids(tokenizer, meant, add_generation_prompt=True)


@pytest.mark.parametrize("option", [{"add_generation_prompt": False}, {"continue_final_message": True}])
def test_chat_takes_the_template_options(server, tokenizer, option):
    messages = [*MESSAGES, {"role": "assistant", "content": "All of"}]
    expected = tokens(server, prompt=chat_ids(tokenizer, messages, **option))
    assert tokens(server, CHAT, messages=messages, **option) == expected
    assert tokens(server, CHAT, messages=messages) != expected


def test_text_survives_tokenizing_and_detokenizing(server, tokenizer):
    text = 'naïve "€" \\ \t\x00\u2028 🙂<|im_end|>'
    ids = tokenizer.encode(text)
    answer = server.http.post("/tokenize", json={"model": "first", "prompt": text}).json()
    assert answer == {"count": len(ids), "max_model_len": 2048, "tokens": ids}
    assert server.http.post("/detokenize", json={"tokens": ids}).json() == {"prompt": text}
    error_of(server.http.post("/tokenize", json={"model": "nobody", "prompt": text}), 404)
    info = server.http.get("/tokenizer_info").json()
    assert (info["eos_token"], info["chat_template"]) == ("<|im_end|>", CHAT_TEMPLATE)


def test_unknown_null_and_neutral_fields_change_nothing(server):
    neutral = {
        "tools": [],
        "tool_choice": "auto",
        "response_format": {"type": "text"},
        "best_of": 1,
        "user": "u",
    }
    null = dict.fromkeys(["model", "n", "stop", "top_p", "logit_bias", "stream", "guided_json", "adapters"])
    assert tokens(server, never_heard_of={"x": [1]}, cache_salt="salt", **neutral, **null) == tokens(server)
    assert post(server, request_id="mine").json()["id"] == "cmpl-mine"
