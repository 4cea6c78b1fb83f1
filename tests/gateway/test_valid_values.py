"""A constraint lets every valid value through unchanged, and lets no invalid one end a reply."""

import json
import pathlib
import re
from decimal import Decimal
from typing import Annotated, Literal

import hypothesis
import jsonschema
import pydantic
import pytest
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from tests.gateway.calls import error_of, post
from tests.gateway.schemas import FLAG, record
from tests.harness.scripted import save_script
from tests.harness.tokenizer import EOS_TOKEN_ID


def text(**keywords):
    return {"type": "string"} | keywords


def number(**keywords):
    return {"type": "number"} | keywords


class Generated(pydantic.BaseModel):
    url: pydantic.HttpUrl
    id: pydantic.UUID4
    path: pathlib.Path
    tags: set[str]
    data: bytes
    price: float = pydantic.Field(multiple_of=0.01)
    code: str = pydantic.Field(pattern="^[A-Z]+$", max_length=4)
    amount: Decimal


GENERATED = {
    "url": "https://example.org/a?b=c",
    "id": "3f2504e0-4f89-41d3-9a0c-0305e82c3301",
    "path": "C:\\notes\\é.txt",
    "tags": ["a", "b"],
    "data": "AAE=",
    "price": 19.07,
    "code": "ABCD",
    "amount": "12.50",
}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
OPEN = {"properties": {"a": FLAG, "b": FLAG}, "additionalProperties": True}
UNSTATED = {"properties": {"age": {"type": "integer"}, "größe": FLAG}}

# Each schema with texts that must come back as they are.
VALID = [
    (record(größe=FLAG, ße1={"enum": ["ßa", "😀f"]}), ['{"größe": true, "ße1": "😀f"}']),
    ({"enum": ["é1", "\x7fa"]}, ['"é1"', '"\x7fa"']),
    (text(minLength=1), [r'"He said \"no\" twice"', r'"two\nlines"', r'"\n"']),
    (text(maxLength=200), [r'"He said \"no\" twice"', r'"two\nlines"', r'"\u00e9\\"', '""']),
    (text(minLength=3, maxLength=3), [r'"\"\t\ud83d\ude00"', '"é😀a"']),
    (number(minimum=0), ["3e-5", "0.00000025", "0", "1E+30", "12.5e3", "123456789012345678901234567890"]),
    (
        number(minimum=-1, exclusiveMaximum=1),
        ["-1", "-1.0", "9.99e-1", "0.9999999999", "-1e0", "0.0", "5e-324"],
    ),
    (text(pattern=r"\S"), ['"two words"', r'" \"a\" "']),
    (text(pattern="^https://"), ['"https://example.org/é"']),
    (text(pattern='a"b$'), [r'"xa\"b"']),
    (text(pattern="^a+$", maxLength=3), ['"aaa"']),
    (text(format="email", pattern=ZOD_EMAIL), ['"a.b@example.org"']),
    (text(format="iban"), ['"DE00 1234"']),
    (OPEN, ['{"b": true, "a": false}', '{"c": 1, "a": true, "ab": [2]}', "{}"]),
    (UNSTATED, ['{"age": 3, "": 1, "ag": "x", "ages": [], "größer": null}', '{"x": 1, "größe": true}']),
    ({"patternProperties": {"^a": FLAG}}, ['{"ab": true, "b": 3}']),
    ({"not": {"type": "null"}}, ["[1]"]),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, ["1.5"]),
    (Generated.model_json_schema(), [json.dumps(GENERATED, ensure_ascii=False)]),
]
# Texts that must not end a reply.
INVALID = [
    (text(maxLength=3), r'"ab\ncd"'),
    (text(minLength=3), r'"\n"'),
    (text(maxLength=50), '"' + r"a\n" * 26 + '"'),
    (text(pattern="^https://"), '"http://a"'),
    (text(format="email", pattern=ZOD_EMAIL), '"a..b@example.org"'),
    (number(minimum=0), "-3e-5"),
    (number(maximum=1), "1.0000001"),
    (number(maximum=100), "1e3"),
    (number(multipleOf=0.01), "0.015"),
    (OPEN, '{"b": true, "a": 3}'),
    ({"type": "array", "uniqueItems": True}, "[1, 1]"),
    ({"not": {"type": "null"}}, "null"),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "1"),
]


def responses(launcher, folder, cases):
    """To a model that tries to write each case's text under its schema."""
    script = save_script(folder, [reply for _, reply in cases])
    server = launcher.serve(script.folder)
    return [
        post(
            server,
            prompt=[5] * length,
            guided_json=schema,
            ignore_eos=False,
            max_tokens=len(reply.encode()) + 20,
        )
        for (schema, reply), length in zip(cases, script.prompt_lengths, strict=True)
    ]


def assert_unchanged(launcher, folder, cases):
    changed = [
        (schema, reply, response.text)
        for (schema, reply), response in zip(cases, responses(launcher, folder, cases), strict=True)
        if response.status_code != 200 or response.json()["choices"][0]["text"] != reply
    ]
    assert not changed, "\n".join(map(str, changed))


def assert_valid_or_refused(response, schema):
    """Returns whether it ended with a value."""
    if response.status_code != 200:
        assert "failed its schema" in error_of(response, 400)["message"], schema
        return False
    (choice,) = response.json()["choices"]
    if choice["finish_reason"] == "stop":
        jsonschema.Draft202012Validator(schema).validate(json.loads(choice["text"]))
    return choice["finish_reason"] == "stop"


def test_valid_values_come_back_unchanged(launcher, tmp_path):
    assert_unchanged(launcher, tmp_path, [(schema, reply) for schema, replies in VALID for reply in replies])


def test_an_invalid_value_is_barred_or_reported(launcher, tmp_path):
    for (schema, _), response in zip(INVALID, responses(launcher, tmp_path, INVALID), strict=True):
        assert_valid_or_refused(response, schema)


def test_the_grammar_holds_the_optional_properties_of_an_open_object(launcher, tmp_path):
    cases = [(UNSTATED, '{"age": "old"}'), (UNSTATED, '{"x": 1, "größe": 3}')]
    for (_, reply), response in zip(cases, responses(launcher, tmp_path, cases), strict=True):
        text = response.raise_for_status().json()["choices"][0]["text"]
        assert text.startswith(reply.rpartition(" ")[0]) and not text.startswith(reply[:-1])


NAMES = st.text('aeß名😀 "\\\n/', max_size=4)
PATTERNS = [r"\S", "^a", "z$", r"^[A-Z]{2}-[0-9]+$", "é|名", r"[^a-z]{2}", r'^"[\\/]?', "^(ab|c)*$"]


def ranged(kind, low, high, lows, widths):
    """Schemas with neither, one or both of two limits."""

    def schema(start, width, has_low, has_high):
        return (
            {"type": kind} | ({low: start} if has_low else {}) | ({high: start + width} if has_high else {})
        )

    return st.builds(schema, lows, widths, st.booleans(), st.booleans())


SCALARS = st.one_of(
    ranged("string", "minLength", "maxLength", st.integers(0, 5), st.sampled_from([0, 3, 40, 300])),
    ranged("integer", "minimum", "maximum", st.integers(-2000, 2000), st.integers(0, 10**6)),
    ranged(
        "number",
        "minimum",
        "maximum",
        st.sampled_from([0, -1, 0.25, 1e-7, -3e9]),
        st.sampled_from([0.5, 7, 1e12]),
    ),
    ranged("number", "exclusiveMinimum", "exclusiveMaximum", st.floats(-100, 100), st.floats(0.01, 1000)),
    st.builds(text, pattern=st.sampled_from(PATTERNS)),
    st.builds(text, pattern=st.sampled_from(PATTERNS[:3]), maxLength=st.just(12)),
    st.builds(
        lambda values: {"enum": values},
        st.lists(NAMES | st.integers(-9, 9), min_size=1, max_size=3, unique=True),
    ),
    st.just(FLAG),
)


def containers(inner):
    def of_object(properties, required, others):
        schema = {"type": "object", "properties": properties, "required": list(properties)[:required]}
        return schema if others is None else schema | {"additionalProperties": others}

    return st.one_of(
        st.builds(
            of_object,
            st.dictionaries(NAMES, inner, max_size=3),
            st.integers(0, 3),
            st.sampled_from([False, FLAG, None]),
        ),
        st.builds(
            lambda item, least: {"type": "array", "items": item, "minItems": least, "maxItems": 3},
            inner,
            st.integers(0, 2),
        ),
        st.builds(lambda one: {"anyOf": [one, {"type": "null"}]}, inner),
    )


FIELD_TYPES = [
    Annotated[str, pydantic.Field(min_length=1, max_length=60)],
    Annotated[float, pydantic.Field(ge=0, le=1)],
    Annotated[int, pydantic.Field(gt=0)],
    Literal["größer", "小"] | None,
    list[bool],
]
MODELS = st.dictionaries(
    st.sampled_from(["größe", "année", "名前", "ßa", "цена"]), st.sampled_from(FIELD_TYPES), min_size=1
).map(lambda fields: pydantic.create_model("Maß", **fields).model_json_schema())


def in_schema_order(value, schema):
    """An object's declared keys come first, in the schema's order."""
    schema = schema.get("anyOf", [schema])[0]
    if isinstance(value, list):
        return [in_schema_order(item, schema["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    declared = schema["properties"]
    return {key: in_schema_order(value[key], part) for key, part in declared.items() if key in value} | {
        key: member for key, member in value.items() if key not in declared
    }


@pytest.fixture(scope="module")
def drawn():
    cases = {}

    @hypothesis.seed(1)
    @hypothesis.settings(
        max_examples=150, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(st.data())
    def draw(data):
        schema = data.draw(st.recursive(SCALARS, containers, max_leaves=4) | MODELS)
        reply = json.dumps(in_schema_order(data.draw(from_schema(schema)), schema), ensure_ascii=False)
        cases[json.dumps(schema), reply] = (schema, reply)

    draw()
    assert len(cases) > 100 and any(re.search(r"\\[n\"u]", reply) for _, reply in cases)
    return list(cases.values())


def test_drawn_values_come_back_unchanged(launcher, tmp_path, drawn):
    assert_unchanged(launcher, tmp_path, drawn)


def test_sampled_replies_that_stop_are_valid(server, tokenizer, drawn):
    closers = {tokenizer.convert_tokens_to_ids(text): 4 for text in '",]}\\'} | {EOS_TOKEN_ID: 4}
    closers[tokenizer.convert_tokens_to_ids("}")] = 8  # Or an open object would take key after key.
    fields = {"logit_bias": closers, "ignore_eos": False, "temperature": 1.5, "max_tokens": 200}
    ended = [
        assert_valid_or_refused(post(server, guided_json=schema, seed=seed, **fields), schema)
        for seed, (schema, _) in enumerate(drawn)
    ]
    assert sum(ended) > 0.7 * len(ended)
