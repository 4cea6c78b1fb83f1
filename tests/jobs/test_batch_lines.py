"""What becomes of each line of an input file, however the file was saved."""

import codecs
import json

import pytest
from openai.types import Batch

from tests.harness.client import BASE
from tests.jobs.batches import finish, ids, interactive, jsonl, line, logprobs, submit

PLAIN = jsonl([line("a", "small"), line("b"), line("c", "small", prompt="Requests")])
SAVED_AS = {
    "byte-order mark": codecs.BOM_UTF8 + PLAIN,
    "CRLF": PLAIN.replace(b"\n", b"\r\n"),
    "CR": PLAIN.replace(b"\n", b"\r"),
    "blank lines": codecs.BOM_UTF8 + b"\r\n" + PLAIN.replace(b"\n", b"\n\n \t\r\n"),
    "no last newline": PLAIN.rstrip(),
    "joined files": b"".join(codecs.BOM_UTF8 + row for row in PLAIN.splitlines(keepends=True)),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_was_saved_changes_no_result(server, form):
    _, plain, _ = finish(server, submit(server, PLAIN))
    _, output, errors = finish(server, submit(server, SAVED_AS[form]))
    assert (ids(output), errors) == (["a", "b", "c"], [])
    assert [logprobs(result) for result in output] == [
        pytest.approx(logprobs(row), abs=1e-3) for row in plain
    ]


def test_a_bad_line_gets_its_number_and_cause_and_the_rest_run(server):
    deep = json.loads("[" * 64 + "]" * 64)
    bad = [
        (b'{"custom_id": "cut", "body": {', None, 400, "the line is not valid JSON: parse error at column"),
        (b'{"custom_id": "caf\xe9", "body": {}}', None, 400, "UTF-8"),
        (b"[1]", None, 400, "must be a JSON object"),
        ({"body": {}}, None, 400, "custom_id is required"),
        ({"custom_id": 7, "body": {}}, None, 400, "custom_id must be a string"),
        ({"custom_id": "no body"}, "no body", 400, "body is required"),
        ({"custom_id": "text", "body": "hi"}, "text", 400, "body must be an object"),
        (line("get") | {"method": "GET"}, "get", 400, 'method must be "POST"'),
        (line("url") | {"url": "/v1/chat/completions"}, "url", 400, "the batch's endpoint"),
        (line("model", 3), "model", 400, "model must be a string"),
        (line("stream", stream=True), "stream", 400, "stream cannot be true"),
        (line("unknown", "nobody"), "unknown", 404, '"nobody" does not exist'),
        (line("hot", temperature=-1), "hot", 400, "temperature"),
        (line("deep", extra=deep), None, 400, "nesting"),
        (line("long", extra=" " * (2 << 20)), None, 413, "over the limit of 2097152"),
    ]
    rows = []
    for index, (row, *_) in enumerate(bad):
        rows += [
            json.dumps(line(index)).encode(),
            b"",
            row if isinstance(row, bytes) else json.dumps(row).encode(),
        ]
    batch, output, errors = finish(server, submit(server, b"\r\n".join(rows)))

    assert (batch["status"], ids(output)) == ("completed", [str(index) for index in range(len(bad))])
    for index, (error, (_, custom_id, status, words)) in enumerate(zip(errors, bad, strict=True), 1):
        found = (error["custom_id"], error["response"]["status_code"], error["error"]["line"])
        assert found == (custom_id, status, 3 * index)
        assert error["error"]["message"].startswith(f"line {3 * index}: ")
        assert words in error["error"]["message"]


def test_a_repeated_custom_id_fails_the_batch_by_name(server):
    batch = submit(server, [line("a"), line("né"), line("b"), line("né")])
    Batch.model_validate(batch, strict=True)
    assert (batch["status"], batch["failed_at"]) == ("failed", batch["created_at"])
    (error,) = batch["errors"]["data"]
    assert (error["code"], error["line"]) == ("duplicate_custom_id", 4)
    assert error["message"] == 'line 4 repeats the custom_id "né" of line 2'


@pytest.mark.parametrize("content", [b"", b"\n\n"])
def test_a_file_with_no_request_fails_the_batch(server, content):
    assert [error["code"] for error in submit(server, content)["errors"]["data"]] == ["empty_file"]


def test_a_line_and_a_result_may_be_longer_than_a_chunk(server):
    wide = {
        "n": 32,
        "max_tokens": 40,
        "logprobs": 20,
        "temperature": 1,
        "seed": 1,
        "return_tokens_as_token_ids": True,
    }
    lines = [
        line("first"),
        line("long", "small", unknown="x" * 1_500_000),
        line("wide", **wide),
        line("last"),
    ]
    _, output, _ = finish(server, submit(server, lines))
    assert ids(output) == ["first", "long", "wide", "last"]
    assert logprobs(output[1]) == pytest.approx(logprobs(interactive(server, "small")), abs=1e-3)
    assert len(json.dumps(output[2], separators=",:")) > 512 << 10
    assert [len(choice["token_ids"]) for choice in output[2]["response"]["body"]["choices"]] == [40] * 32


def test_lines_without_a_seed_draw_differently(server):
    _, output, _ = finish(
        server, submit(server, [line(index, temperature=2, max_tokens=8) for index in range(4)])
    )
    assert len({tuple(result["response"]["body"]["choices"][0]["token_ids"]) for result in output}) == 4


def test_thousands_of_distinct_choices_are_each_pinned(server):
    lines = [line(index, f"absent-{index}" if index % 500 else BASE) for index in range(2500)]
    _, output, errors = finish(server, submit(server, lines))
    assert ids(output) == ["0", "500", "1000", "1500", "2000"]
    assert all(f'"absent-{error["custom_id"]}"' in error["error"]["message"] for error in errors)
