"""`lorafleet bench` against a scripted server: what it sends, what it makes of replies, and its figures.

A figure is compared only with a delay that the script forces, and from the side that load cannot break.
"""

import collections
import contextlib
import itertools
import json
import os
import pty
import subprocess
import threading
import time

import pytest

from tests.bench.mock_server import (
    ADAPTERS,
    DONE,
    Hangup,
    Refusal,
    event,
    mock_server,
    obedient,
    token,
    usage,
)
from tests.harness.client import PATIENCE_S

SMALL = ["--warmup", 0, "--tokens-in", 4, "--tokens-out", 3, "--concurrency", 1, "--requests", 1]


@pytest.fixture
def server():
    with mock_server() as started:
        yield started


@pytest.fixture
def bench(binary, server):
    """bench(*flags) gives the figures, with the exit status and standard error beside them."""

    def bench(*flags, defaults=SMALL, stderr=subprocess.PIPE):
        server.bodies.clear()
        command = map(str, [binary, "bench", "--url", f"{server.url}/v1/", "--json", "-", *defaults, *flags])
        run = subprocess.run(list(command), env={}, stdout=subprocess.PIPE, stderr=stderr, timeout=PATIENCE_S)
        return json.loads(run.stdout) | {
            "status": run.returncode,
            "stderr": (run.stderr or b"").decode(errors="replace"),
        }

    return bench


def sent(server, field):
    return [body[field] for body in server.bodies]


def test_a_request_asks_for_a_greedy_stream_of_a_fixed_length(bench, server):
    bench("--token-ids", 7)
    fixed = {"ignore_eos": True, "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    assert server.bodies == [{"model": "base", "prompt": [7] * 4, "max_tokens": 3, **fixed}]


def test_extra_fields_add_replace_and_remove(bench, server):
    bench("--prompt", "text", "--extra-body", '{"top_k": 5, "temperature": 1, "ignore_eos": null}')
    (body,) = server.bodies
    assert (body["top_k"], body["temperature"], len(body["prompt"].split())) == (5, 1, 4)
    assert "ignore_eos" not in body


def test_the_seed_alone_decides_prompts_and_lengths(bench, server):
    def draw(*flags):
        bench("--requests", 40, "--tokens-in", "5..7", "--tokens-out", "1..2", *flags)
        return sent(server, "prompt"), sent(server, "max_tokens")

    prompts, lengths = draw()
    assert (set(map(len, prompts)), set(lengths), len(set(map(tuple, prompts)))) == ({5, 6, 7}, {1, 2}, 40)
    assert draw("--adapters", 3, "--popularity", "zipf") == (prompts, lengths)
    assert not any(prompt in prompts for prompt in draw("--seed", 1)[0])


@pytest.mark.parametrize(
    ("flags", "weights"),
    [
        ([], [1, 1, 1, 1]),
        (["--popularity", "zipf"], [1, 1 / 2, 1 / 3, 1 / 4]),
        (["--popularity", "zipf", "--zipf-exponent", 2], [1, 1 / 4, 1 / 9, 1 / 16]),
    ],
)
def test_adapters_are_as_popular_as_asked(bench, server, flags, weights):
    bench("--adapters", 4, "--requests", 1000, "--concurrency", 4, *flags)
    counts = collections.Counter(sent(server, "model"))
    shares = [weight / sum(weights) for weight in weights]
    assert [counts[name] / 1000 for name in ADAPTERS] == pytest.approx(shares, abs=0.05)


def test_named_models_need_no_list_and_take_turns(bench, server):
    bench("--model", "m", "--adapter", "x", "--adapter", "y", "--popularity", "one-each", "--requests", 5)
    assert (sent(server, "model"), server.listed) == (list("xyxyx"), [])


def test_adapters_can_be_chosen_as_llama_server_has_it(bench, server):
    bench("--adapter-field", "lora", "--adapters", 3, "--popularity", "one-each", "--requests", 3)
    assert sent(server, "lora") == [[{"id": index, "scale": 1}] for index in range(3)]
    assert sent(server, "model") == ["base"] * 3
    bench("--adapter-field", "lora")
    assert sent(server, "lora") == [[{"id": 0, "scale": 0}]]


def test_the_warm_up_visits_each_adapter_and_is_not_counted(bench, server):
    figures = bench("--adapters", 4, "--tokens-out", 20, defaults=["--concurrency", 1, "--requests", 2])
    assert (sent(server, "model")[:4], sent(server, "max_tokens")) == (ADAPTERS, [8] * 4 + [20] * 2)
    assert len(set(map(tuple, sent(server, "prompt")))) == 6
    assert (figures["succeeded"], figures["output_tokens"]) == (2, 40)


def answer_in_groups(server, size):
    barrier = threading.Barrier(size, timeout=PATIENCE_S)
    server.script = lambda body: (barrier.wait(), obedient(body))[1]


def test_a_fixed_concurrency_is_reached_and_kept(bench, server):
    answer_in_groups(server, 5)
    figures = bench("--concurrency", 5, "--requests", 15)
    assert (figures["succeeded"], figures["peak_concurrency"]) == (15, 5)


def test_arrivals_keep_to_their_rate_and_wait_for_no_reply(bench, server):
    answer_in_groups(server, 100)
    figures = bench("--rate", 200, defaults=["--warmup", 0])
    assert (figures["succeeded"], figures["peak_concurrency"]) == (100, 100)
    # 99 gaps of 5 ms sum to 0.5 s, give or take 0.05.
    assert figures["duration_s"] > 0.35


def test_delays_land_in_the_right_figures(bench, server):
    def slow(body):
        yield b": the headers and a comment are no token\n\n"
        time.sleep(0.2)
        yield token()
        yield token()
        time.sleep(0.5)
        yield token() * 2 + usage(5)  # One event holds two tokens.
        time.sleep(0.1)
        yield DONE

    server.script = slow
    figures = bench("--tokens-out", 5)
    first, gaps = figures["time_to_first_token_ms"]["p50"], figures["time_between_tokens_ms"]
    assert first >= 200 and first + 3 * gaps["mean"] >= 700 and figures["whole_request_ms"]["p50"] >= 800
    assert first + 3 * gaps["mean"] <= figures["whole_request_ms"]["p50"] <= 1000 * figures["duration_s"]
    assert 4 * figures["time_per_output_token_ms"]["mean"] == pytest.approx(3 * gaps["mean"], abs=0.01)
    assert gaps["p50"] < gaps["mean"] < gaps["max"]
    assert gaps["p99"] == pytest.approx(0.02 * gaps["p50"] + 0.98 * gaps["max"], abs=0.01)


WHOLE = token() * 3 + usage(3) + DONE
FRAMINGS = {
    "carriage returns and line feeds": WHOLE.replace(b"\n", b"\r\n"),
    "carriage returns": WHOLE.replace(b"\n", b"\r"),
    "no space": WHOLE.replace(b"data: ", b"data:"),
    "a byte order mark and no usage": b"\xef\xbb\xbf" + token() * 3 + DONE,
    "comments and other fields": WHOLE.replace(b"data: ", b": hi\n\ndata:\n\nevent: x\nid: 1\ndata: "),
    "data on two lines": WHOLE.replace(b'"choices":', b'"choices":\ndata:').replace(b"\n", b"\r\n"),
    "no last blank line": WHOLE.removesuffix(b"\n\n"),
    "a finish reason and no [DONE]": token() * 2 + token("a", "length"),
    "a finish of its own": token() * 3 + token("", "length") + DONE,
    "tokens without text": token("") * 2 + token("", "length") + usage(3) + DONE,
}


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_any_lawful_framing_is_read(bench, server, framing, piece_bytes):
    stream = FRAMINGS[framing]
    server.script = lambda body: (stream[at : at + piece_bytes] for at in range(0, len(stream), piece_bytes))
    figures = bench()
    assert (figures["status"], figures["failures"], figures["output_tokens"]) == (0, [], 3)


def refuse(status, body):
    raise Refusal(status, body)


def hang_up():
    yield token()
    raise Hangup


FAULTS = {
    "HTTP 429: slow down": lambda: refuse(429, b'{"error": {"message": "slow down"}}'),
    "HTTP 502: <h1> [2Jbad gateway": lambda: refuse(502, b"<h1>\x1b[2Jbad\ngateway\n"),
    "HTTP 500: xxx": lambda: refuse(500, b"x" * 100_000),
    "error event: out of memory": lambda: [token(), event({"error": {"message": "out of memory"}}), DONE],
    "an event is not a JSON object: {\ufffd": lambda: [b"data: {\xff\n\n"],
    "an event is longer than 16 MiB": lambda: itertools.repeat(b"x" * 65536),
    "asked for 3 tokens and got 2": lambda: [token() * 3, usage(2), DONE],
    "asked for 3 tokens and got 4 events": lambda: [token() * 4, DONE],
    "the reply streamed no tokens": lambda: [b'{"choices": [{"text": "not a stream"}]}'],
    "the stream ended with no finish reason": lambda: [token() * 3],
    "Transferred a partial file": hang_up,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_failures_are_counted_with_their_cause_and_add_no_tokens(bench, server, cause):
    server.script = lambda body: FAULTS[cause]() if body["model"] == ADAPTERS[0] else obedient(body)
    figures = bench("--adapters", 2, "--popularity", "one-each", "--requests", 5, "--concurrency", 2)
    assert (figures["status"], figures["failed"], figures["succeeded"], figures["output_tokens"]) == (
        1,
        3,
        2,
        6,
    )
    (failure,) = figures["failures"]
    assert failure["count"] == 3 and failure["cause"].startswith(cause)
    assert f"3 of 5 requests failed:\n      3 x {cause}" in figures["stderr"]


def test_a_silent_server_is_given_up(bench, server):
    released = threading.Event()
    server.script = lambda body: [token()] * released.wait(PATIENCE_S)
    figures = bench("--timeout-s", 1)
    released.set()
    assert figures["failures"] == [{"cause": "the server was silent for 1 s", "count": 1}]


def test_cached_prompts_get_a_warning(bench, server):
    details = {"prompt_tokens": 6, "prompt_tokens_details": {"cached_tokens": 4}}
    server.script = lambda body: [token() * 3, usage(3, **details), DONE]
    figures = bench()
    assert figures["status"] == 0 and "had cached 4 of 6 prompt tokens" in figures["stderr"]


def test_no_event_of_a_flood_is_lost(bench, server):
    server.script = lambda body: [token() * body["max_tokens"], DONE]
    figures = bench("--concurrency", 64, "--requests", 64, "--tokens-out", 2000)
    assert (figures["status"], figures["output_tokens"]) == (0, 128_000)


def test_only_a_terminal_gets_a_progress_bar(bench):
    assert bench()["stderr"] == ""
    screen, terminal = pty.openpty()
    with contextlib.closing(os.fdopen(screen, "rb", buffering=0)) as shown, open(terminal, "wb") as stderr:
        bench(stderr=stderr)
        assert b"Measuring [" in shown.read(4096)
