"""Server-sent events: what they add up to, where they are cut, and what a closed connection does."""

import pytest

from tests.gateway.calls import CHAT, COMPLETIONS, MESSAGES, body, choice, chunks, metrics, reply
from tests.harness.client import BASE, wait_for


def text_of(piece):
    return piece["text"] if "text" in piece else (piece.get("delta") or piece["message"])["content"]


def pieces_of(stream, index=0):
    return [piece for chunk in stream for piece in chunk["choices"] if piece["index"] == index]


@pytest.fixture(scope="module")
def euro_bytes(tokenizer):
    """Fields that draw only the three bytes of the euro sign, in any order."""
    bias = dict.fromkeys(tokenizer.encode("€"), 100)
    assert len(bias) == 3
    return {"logit_bias": bias, "temperature": 5, "seed": 3, "max_tokens": 150}


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (COMPLETIONS, {"logprobs": 2, "echo": True, "prompt": ["one batch", "each step"]}),
        (CHAT, {"logprobs": True, "top_logprobs": 2, "model": "second"}),
    ],
)
def test_a_stream_adds_up_to_the_whole_reply(server, route, fields):
    fields = {"n": 2, "seed": 4, "temperature": 1} | fields
    whole = reply(server, route, cache_salt="whole", **fields)
    *stream, last = chunks(
        server, route, cache_salt="streamed", stream_options={"include_usage": True}, **fields
    )
    assert (last["choices"], last["usage"]) == ([], whole["usage"])
    assert all(chunk["usage"] is None and chunk["id"] == last["id"] for chunk in stream)
    assert all(chunk["adapter_versions"] == whole["adapter_versions"] for chunk in stream)
    for expected in whole["choices"]:
        pieces = pieces_of(stream, expected["index"])
        assert all(piece["token_ids"] for piece in pieces), "a chunk came before its token"
        assert "".join(map(text_of, pieces)) == text_of(expected)
        assert [token for piece in pieces for token in piece["token_ids"]] == expected["token_ids"]
        assert [piece["finish_reason"] for piece in pieces] == [None] * (len(pieces) - 1) + ["length"]
        columns = {
            name: [item for piece in pieces for item in piece["logprobs"][name]]
            for name in expected["logprobs"]
        }
        assert scores_of(columns) == pytest.approx(scores_of(expected["logprobs"]), abs=1e-3)
        assert columns.get("text_offset") == expected["logprobs"].get("text_offset")


def scores_of(logprobs):
    return logprobs.get("token_logprobs") or [entry["logprob"] for entry in logprobs["content"]]


def test_the_official_client_reads_a_chat_stream(client, server):
    options = {"model": BASE, "messages": MESSAGES, "max_tokens": 12, "temperature": 0}
    with client.chat.completions.create(stream=True, extra_body={"ignore_eos": True}, **options) as stream:
        received = list(stream)
    deltas = [chunk.choices[0].delta for chunk in received]
    assert {chunk.object for chunk in received} == {"chat.completion.chunk"}
    assert [delta.role for delta in deltas] == ["assistant"] + [None] * 11
    assert "".join(delta.content for delta in deltas) == text_of(choice(server, CHAT))


def test_usage_can_come_with_every_chunk(server):
    stream = chunks(server, stream_options={"continuous_usage_stats": True})
    assert [chunk["usage"]["completion_tokens"] for chunk in stream] == list(range(1, 13))


def test_no_chunk_splits_a_character(server, tokenizer, euro_bytes):
    pieces = pieces_of(chunks(server, **euro_bytes))
    text = "".join(map(text_of, pieces))
    assert "€" in text
    assert text == tokenizer.decode([token for piece in pieces for token in piece["token_ids"]])


def test_a_stop_string_may_be_one_character_of_several_tokens(server, euro_bytes):
    before = choice(server, **euro_bytes)["text"].partition("€")[0]
    pieces = pieces_of(chunks(server, stop="€", **euro_bytes))
    assert ("".join(map(text_of, pieces)), pieces[-1]["stop_reason"]) == (before, "€")


def test_no_chunk_leaks_part_of_a_stop_string(server, tokenizer):
    letters = {
        "logit_bias": dict.fromkeys(tokenizer.encode("XY"), 100),
        "temperature": 5,
        "seed": 2,
        "max_tokens": 80,
    }
    text = choice(server, **letters)["text"]
    stop = text[30:38]
    start = text.index(stop)
    assert start > 0
    pieces = pieces_of(chunks(server, stop=["never", stop], **letters))
    assert "".join(map(text_of, pieces)) == text[:start]
    assert (pieces[-1]["finish_reason"], pieces[-1]["stop_reason"]) == ("stop", stop)
    kept = reply(server, stop=stop, include_stop_str_in_output=True, **letters)
    assert (text_of(kept["choices"][0]), kept["usage"]["completion_tokens"]) == (text[: start + 8], start + 8)
    # What was held back for a stop that never came is released at the end.
    assert "".join(map(text_of, pieces_of(chunks(server, stop=text[-5:] + "Z", **letters)))) == text


def wait_until_idle(server):
    wait_for(
        lambda: server.replica()["running"] == 0 and server.replica()["kv_pages"] == 0, "an idle replica"
    )


def test_a_stop_string_ends_the_work_too(server, tokenizer):
    steps = server.replica()["steps"]
    assert (
        choice(server, logit_bias={tokenizer.encode("X")[0]: 100}, stop="XX", max_tokens=2000)["text"] == ""
    )
    wait_until_idle(server)
    assert server.replica()["steps"] - steps < 2000


@pytest.mark.parametrize("stream", [True, False])
def test_a_closed_connection_cancels_every_choice(server, stream):
    left = 'lorafleet_requests_total{status="499"}'
    before, steps = metrics(server).get(left, 0), server.replica()["steps"]
    generation = server.start(body(max_tokens=2000, n=4, stream=stream))
    wait_for(lambda: server.replica()["running"] == 4, "all choices to run")
    generation.close()
    wait_until_idle(server)
    assert server.replica()["steps"] - steps < 2000
    assert metrics(server)[left] == before + 1
