"""Bad input gets its status, a message with the cause and the value, and disturbs nobody."""

import json

import openai
import pytest

from tests.gateway.calls import CHAT, COMPLETIONS, MESSAGES, body, error_of, post, tokens
from tests.harness.client import request
from tests.harness.oracle import assert_same
from tests.harness.traffic import repeating

# Fields, the error's `param`, and a part of its message.
BAD_COMPLETIONS = [
    ({"prompt": None}, "prompt", "required"),
    ({"prompt": ""}, "prompt", "empty"),
    ({"prompt": []}, "prompt", "empty"),
    ({"prompt": [[5], []]}, "prompt[1]", "empty"),
    ({"prompt": 5}, "prompt", "not 5"),
    ({"prompt": [5, "x"]}, "prompt[1]", '"x"'),
    ({"prompt": [5, 301]}, "prompt[1]", "301"),
    ({"prompt": [[5], [-1]]}, "prompt[1][0]", "-1"),
    ({"prompt": [2**32 + 5]}, "prompt[0]", "4294967301"),
    ({"prompt": [1.5]}, "prompt[0]", "1.5"),
    ({"prompt": [5] * 2049}, "prompt", "2049"),
    ({"prompt": "word " * 100_000}, "prompt", "context length"),
    ({"prompt": [5] * 2040}, "max_tokens", "2052"),
    ({"prompt": [5] * 2048, "max_tokens": None}, "max_tokens", "2049"),
    ({"prompt": [[5]] * 2049}, "prompt", "2049"),
    ({"prompt": [[5]] * 17, "n": 128}, "n", "2176"),
    ({"max_tokens": -1}, "max_tokens", "-1"),
    ({"max_tokens": 2**31 - 1}, "max_tokens", "context length"),
    ({"max_tokens": 10**30}, "max_tokens", "1e+30"),
    ({"max_tokens": "9"}, "max_tokens", '"9"'),
    ({"min_tokens": 13}, "min_tokens", "13"),
    ({"model": 5}, "model", "string"),
    ({"n": 0}, "n", "not 0"),
    ({"n": 129}, "n", "129"),
    ({"n": True}, "n", "true"),
    ({"best_of": 3}, "best_of", "3"),
    ({"temperature": -0.5}, "temperature", "-0.5"),
    ({"temperature": 1e300}, "temperature", "1e+300"),
    ({"top_p": 0}, "top_p", "not 0"),
    ({"top_p": 1.5}, "top_p", "1.5"),
    ({"top_k": -2}, "top_k", "-2"),
    ({"min_p": 2}, "min_p", "not 2"),
    ({"presence_penalty": 3}, "presence_penalty", "3"),
    ({"frequency_penalty": -3}, "frequency_penalty", "-3"),
    ({"repetition_penalty": 0}, "repetition_penalty", "not 0"),
    ({"seed": 2**64}, "seed", "64-bit"),
    ({"priority": 2**40}, "priority", str(2**40)),
    ({"logprobs": 21}, "logprobs", "21"),
    ({"top_logprobs": 2}, "top_logprobs", "chat"),
    ({"logit_bias": [1]}, "logit_bias", "object"),
    ({"logit_bias": {"x": 1}}, "logit_bias", '"x"'),
    ({"logit_bias": {"": 1}}, "logit_bias", '""'),
    ({"logit_bias": {"301": 1}}, "logit_bias", "301"),
    ({"logit_bias": {"5": 101}}, "logit_bias.5", "101"),
    ({"logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias", "1025"),
    ({"stop": ""}, "stop", "empty"),
    ({"stop": [5]}, "stop[0]", "not 5"),
    ({"stop": ["x"] * 65}, "stop", "65"),
    ({"stop": "x" * 1025}, "stop", "1025"),
    ({"stop_token_ids": [301]}, "stop_token_ids[0]", "301"),
    ({"stop_token_ids": list(range(3, 259)), "ignore_eos": False}, "stop_token_ids", "257"),
    ({"stream": "yes"}, "stream", '"yes"'),
    ({"stream_options": {"include_usage": True}}, "stream_options", "stream"),
    ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "not 0"),
    ({"cache_salt": 5}, "cache_salt", "not 5"),
    ({"adapters": ["first"]}, "adapters[0]", "object"),
    ({"adapters": [{}]}, "adapters[0].name", "required"),
    ({"adapters": [{"name": "first", "strength": 1e39}]}, "adapters[0].strength", "1e+39"),
    ({"adapters": [{"name": "first"}] * 33}, "adapters", "33"),
    ({"adapters": [{"name": "first"}], "model": "second"}, "adapters", "second"),
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
BAD_CHATS = [
    ({"messages": None}, "messages", "required"),
    ({"messages": []}, "messages", "at least one"),
    ({"messages": "hello"}, "messages", "list"),
    ({"messages": [5]}, "messages[0]", "object"),
    ({"messages": [{"content": "x"}]}, "messages[0].role", "required"),
    ({"messages": [{"role": "wizard", "content": "x"}]}, "messages[0].role", "wizard"),
    ({"messages": [{"role": "user"}]}, "messages[0].content", "required"),
    ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content", "not 5"),
    ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0].type", "image_url"),
    ({"messages": [{"role": "user", "content": "x" * 3000}]}, "messages", "context length"),
    ({"max_completion_tokens": 0}, "max_completion_tokens", "not 0"),
    ({"logprobs": 2}, "logprobs", "true or false"),
    ({"top_logprobs": 2}, "top_logprobs", "logprobs"),
    ({"echo": True}, "echo", "not supported"),
    ({"chat_template_kwargs": [1]}, "chat_template_kwargs", "object"),
    ({"continue_final_message": True, "add_generation_prompt": True}, "continue_final_message", "combined"),
]
UNSUPPORTED = {
    "use_beam_search": True,
    "suffix": "x",
    "lora_path": "first",
    "regex": "a+",
    "chat_template": "{{ 1 }}",
}
BAD_BODIES = [
    (b"", "not valid JSON"),
    (b'{"prompt": "x"', "not valid JSON"),
    (b'{"prompt": "\xff\xfe"}', "UTF-8"),
    (b'{"prompt": "\\ud800"}', "surrogate"),
    (b'{"prompt": "x", "temperature": NaN}', "not valid JSON"),
    (b'{"prompt": "x", "temperature": 1e999}', "1e999"),
    (b"[1]", "must be a JSON object"),
    (b"[" * 1_000_000, "limit of 64"),
    (json.dumps(dict.fromkeys(range(2049), 0)).encode(), "limit of 2048"),
]


def test_bad_fields_are_named_and_disturb_no_good_request(server):
    good = request([5, 6, 7], "first", stream=True)
    expected = server.complete(good)
    with repeating(server, [good]) as (results,):
        for route, cases in ((COMPLETIONS, BAD_COMPLETIONS), (CHAT, BAD_CHATS)):
            for fields, param, cause in cases:
                error = error_of(post(server, route, **fields), 400)
                assert error["param"] == param and cause in error["message"], error
    for result in results:
        assert_same(result, expected)


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT])
def test_known_fields_that_are_not_implemented_are_refused(server, route):
    for name, value in UNSUPPORTED.items():
        error = error_of(post(server, route, **{name: value}), 400)
        assert error["param"] == name and f"{name} is not supported" in error["message"]


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT, "/tokenize", "/detokenize", "/v1/load_lora_adapter"])
def test_malformed_bodies_get_a_400(server, route):
    for content, cause in BAD_BODIES:
        assert cause in error_of(server.http.post(route, content=content), 400)["message"]
    error_of(server.http.post(route, json={}), 400)


def test_no_value_of_any_type_gets_a_500(server):
    names = {name for fields, _, _ in BAD_COMPLETIONS + BAD_CHATS for name in fields}
    names |= {"documents", "ignore_eos", "request_id", "add_special_tokens", "truncation_side"}
    for route in (COMPLETIONS, CHAT):
        for name in sorted(names):
            for value in (False, -1, 0.5, 2**63, "x", [None], [{}], {"": None}):
                response = post(server, route, **{"max_tokens": 1} | {name: value})
                assert response.status_code in (200, 400, 404), (name, value, response.text)


def test_the_nesting_limit_is_exact_and_ignores_strings(server):
    def nested(depth):
        return json.loads("[" * depth + "]" * depth)

    assert tokens(server, unknown=nested(63), other='\\"' + "[" * 100) == tokens(server)
    assert "limit of 64" in error_of(post(server, unknown=nested(64)), 400)["message"]


def test_the_body_limit_is_exact(server):
    content = json.dumps(body(max_tokens=1)).ljust(16 << 20)
    assert server.http.post(COMPLETIONS, content=content).status_code == 200
    assert "16777216" in error_of(server.http.post(COMPLETIONS, content=content + " "), 413)["message"]


def test_a_request_may_fill_the_context(server):
    assert len(tokens(server, prompt=[5] * 2046, max_tokens=None)) == 2


def test_an_unknown_model_is_a_404_for_streams_too(client):
    for stream in (False, True):
        with pytest.raises(openai.NotFoundError, match="nobody"):
            client.chat.completions.create(model="nobody", messages=MESSAGES, stream=stream)


def test_unknown_routes_and_methods_are_named(server):
    assert "/v1/nothing" in error_of(server.http.get("/v1/nothing%ff"), 404)["message"]
    response = server.http.get(COMPLETIONS)
    error_of(response, 405)
    assert response.headers["allow"] == "POST"
