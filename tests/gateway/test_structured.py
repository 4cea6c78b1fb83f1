"""Structured output from a model with random weights, which writes nothing valid by itself."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import pydantic
import pytest

from tests.gateway.calls import CHAT, MESSAGES, choice, chunks, error_of, post
from tests.gateway.schemas import AMBIGUOUS, REFUSED, SCHEMAS, SMALL, WORD, closed
from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request, wait_for
from tests.harness.cluster import Cluster
from tests.harness.oracle import assert_same
from tests.harness.tokenizer import EOS_TOKEN_ID

LONG_LIST = {"type": "array", "items": closed(id=SMALL, tag=WORD), "minItems": 8, "maxItems": 8}


@pytest.fixture(scope="module")
def ending(tokenizer):
    """Fields that make strings, lists and objects close soon, wherever the constraint lets them."""
    closers = {tokenizer.convert_tokens_to_ids(text): 6 for text in '",]}'}
    return {
        "logit_bias": closers | {EOS_TOKEN_ID: 6},
        "ignore_eos": False,
        "temperature": 1.5,
        "max_tokens": 1500,
        "seed": 0,
    }


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


def assert_valid(text, schema):
    checker = jsonschema.FormatChecker(["uuid", "ipv4", "ipv6", "email"])
    jsonschema.Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


def constrained(schema, ending, seed, model=BASE):
    fields = ending | {"seed": seed, "response_format": response_format(schema), "echo": False}
    return request(random_prompt(9, seed), model, **fields)


def text_of(completion, tokenizer):
    assert completion.finish_reason == "stop"
    assert completion.tokens[-1] == EOS_TOKEN_ID
    return tokenizer.decode(completion.tokens[:-1])


def test_varied_schemas_yield_valid_output_in_a_batch_with_unconstrained_requests(server, tokenizer, ending):
    plain = [
        request(random_prompt(12, seed), name, 150, seed=seed) for seed, name in enumerate([BASE, "first"])
    ]
    solos = [server.complete(body) for body in plain]
    cases = [(name, seed) for name in SCHEMAS for seed in range(3)]
    bodies = [
        constrained(SCHEMAS[name], ending, seed, [BASE, "first", "second"][seed]) for name, seed in cases
    ]
    server.complete_together([body | {"max_tokens": 1} for body in bodies[::3]])  # Compiles them.
    before = server.replica()
    results = server.complete_together(bodies + plain)
    for (name, _), result in zip(cases, results[: len(cases)], strict=True):
        assert_valid(text_of(result, tokenizer), SCHEMAS[name])
    for result, solo in zip(results[len(cases) :], solos, strict=True):
        assert_same(result, solo)
    assert len(SCHEMAS) >= 20
    assert server.replica()["steps"] - before["steps"] < sum(len(result.tokens) for result in results) / 4


def test_log_probabilities_stay_the_models_own(server, ending):
    body = constrained(LONG_LIST, ending, 5) | {"max_tokens": 30}
    result = server.complete(body)
    scored = server.complete(request(body["prompt"] + result.tokens, max_tokens=0))
    assert result.logprobs == pytest.approx(scored.logprobs[-30:], abs=1e-3)
    assert min(result.logprobs) < -8


@pytest.mark.parametrize(
    ("kind", "value", "pattern"),
    [
        ("json", {"type": "integer", "minimum": 10, "maximum": 99}, r"\d\d"),
        ("json", '{"type": "boolean"}', "true|false"),
        ("regex", r'^(?P<x>[a-c]{3})\-"\d+" é\n[^a]{2}$', r'[a-c]{3}-"\d+" é\n[^a]{2}'),
        ("choice", ["yes", 'no, "never"\n', "C:\\é"], 'yes|no, "never"\n|C:\\\\é'),
        ("grammar", 'root ::= "SELECT " name ("," name)?\nname ::= [x-z]{2}', "SELECT [x-z]{2}(,[x-z]{2})?"),
        ("choice", ["größe", "année"], "größe|année"),
        ("regex", "größe|année", "größe|année"),
        ("grammar", 'root ::= "größe"', "größe"),
        ("grammar", 'start: "go " WAY\nWAY: "left" | "right"', "go (left|right)"),
    ],
)
def test_vllms_constraints_hold_in_both_spellings(server, ending, kind, value, pattern):
    answer = choice(server, **ending, structured_outputs={kind: value})
    assert re.fullmatch(pattern, answer["text"]) and answer["finish_reason"] == "stop"
    deltas = chunks(server, CHAT, **ending, **{f"guided_{kind}": value})
    assert re.fullmatch(pattern, "".join(chunk["choices"][0]["delta"]["content"] for chunk in deltas))


def test_json_object_and_fixed_spacing(server, ending):
    answer = choice(server, CHAT, **ending, response_format={"type": "json_object"})
    assert isinstance(json.loads(answer["message"]["content"]), dict)
    fixed = {"json": closed(a={"const": 1}, b=closed(c={"const": 2})), "disable_any_whitespace": True}
    assert choice(server, **ending, structured_outputs=fixed)["text"] == '{"a": 1, "b": {"c": 2}}'


def test_a_complete_text_ends_whatever_min_tokens_asks(server, ending):
    answer = choice(server, **ending, guided_choice=["ab"], min_tokens=50)
    assert (answer["text"], answer["finish_reason"]) == ("ab", "stop")
    assert len(choice(server, **ending, guided_regex="q+", min_tokens=50)["text"]) >= 50


class Item(pydantic.BaseModel):
    colour: Literal["red", "green"]
    count: int = pydantic.Field(ge=1, le=12)


class Order(pydantic.BaseModel):
    """An order."""

    items: list[Item] = pydantic.Field(min_length=1, max_length=2)
    note: str | None = pydantic.Field(description="free text")


def test_the_official_client_parses_and_streams_a_model(client, ending):
    fields = {
        "model": "first",
        "messages": MESSAGES,
        "response_format": Order,
        "seed": 3,
        "extra_body": ending,
    }
    parsed = client.chat.completions.parse(**fields, n=2).choices
    assert all(isinstance(one.message.parsed, Order) for one in parsed) and len(parsed) == 2
    with client.chat.completions.stream(**fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed[0].message.parsed


@pytest.mark.measures
def test_an_unsupported_or_oversized_schema_gets_a_quick_400(server, ending):
    for schema, cause in REFUSED:
        started = time.monotonic()
        error = error_of(post(server, CHAT, **ending, response_format=response_format(schema)), 400)
        assert time.monotonic() - started < 2
        assert error["param"] == "response_format.json_schema.schema" and cause in error["message"], error


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"response_format": {"type": "xml"}}, "json_schema"),
        ({"response_format": {"type": "json_schema"}}, "is required"),
        ({"guided_json": "{"}, "JSON schema"),
        ({"guided_json": {}, "guided_regex": "a"}, "cannot be combined with guided_json"),
        ({"guided_regex": "a", "ignore_eos": True}, "ignore_eos"),
        ({"guided_regex": r"(a)\1"}, r"\1"),
        ({"guided_regex": "a{999999999999999999999}"}, "repetitions"),
        ({"guided_regex": "(" * 9000}, "nests"),
        ({"guided_regex": "a**"}, "repetition"),
        ({"guided_choice": []}, "at least one"),
        ({"guided_grammar": "root ::= missing"}, "missing"),
        ({"guided_grammar": 'root ::= "a"{1000000000}'}, "repetition count"),
        ({"guided_grammar": 'root ::= "a" root2\nroot2 ::= root2'}, "constraint"),
        ({"structured_outputs": {}}, "needs one of"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "not supported"),
    ],
)
def test_a_bad_constraint_is_refused_with_its_cause(server, ending, fields, cause):
    assert cause in error_of(post(server, **ending | fields), 400)["message"]


def test_a_grammar_that_is_too_slow_fails_alone(server, ending):
    body = request(random_prompt(5), max_tokens=40)
    expected = server.complete(body)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(post, server, guided_grammar=AMBIGUOUS, ignore_eos=False, max_tokens=2000)
        assert_same(server.complete(body), expected)
        assert "too ambiguous" in error_of(slow.result(), 400)["message"]
    assert choice(server, **ending, guided_choice=["still here"])["text"] == "still here"


def test_preemption_changes_no_constrained_text(launcher, llama, tokenizer, ending):
    server = launcher.serve(llama, "--pool-memory", "2MiB", "--page-tokens", 32)
    bodies = [constrained(LONG_LIST, ending, seed) | {"max_tokens": 900} for seed in range(6)]
    solos = [server.complete(body) for body in bodies]
    assert server.replica()["preemptions"] == 0
    for result, solo in zip(server.complete_together(bodies), solos, strict=True):
        assert result.tokens == solo.tokens
        assert_valid(text_of(result, tokenizer), LONG_LIST)
    assert server.replica()["preemptions"] > 0


def test_a_killed_worker_changes_no_constrained_text(launcher, llama, tokenizer, ending):
    cluster = Cluster(launcher, llama)
    schema = LONG_LIST | {"minItems": 25, "maxItems": 25}
    bodies = [constrained(schema, ending, seed) | {"stream": True, "max_tokens": 2000} for seed in range(3)]
    streams = [cluster.gateway.start(body) for body in bodies]
    for stream in streams:
        stream.wait_for_tokens(20)
    cluster.workers[0].kill()
    cluster.add_worker()
    results = [stream.result() for stream in streams]
    wait_for(
        lambda: [replica["id"] for replica in cluster.gateway.replicas()] == ["1"], "the old replica to go"
    )
    assert cluster.gateway.replica()["steps"] > 100
    for result, undisturbed in zip(results, cluster.gateway.complete_together(bodies), strict=True):
        assert result.tokens == undisturbed.tokens
        assert_valid(text_of(result, tokenizer), schema)


def test_the_lead_of_two_ranks_applies_the_masks(launcher, llama, tokenizer, ending):
    server = launcher.serve(llama, "--tp", 2)
    schema = SCHEMAS["flat"]
    assert_valid(text_of(server.complete(constrained(schema, ending, 1)), tokenizer), schema)
    assert server.replica()["tp"] == 2
