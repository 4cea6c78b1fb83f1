"""`lorafleet bench` against lorafleet itself, and what it says about its arguments."""

import json
import re

import pytest

from tests.harness.processes import adapter_flags, free_endpoint

KEY = "bench-key"
NAMES = ("first", "second", "third")


@pytest.fixture(scope="module")
def folders(llama, adapters):
    return [adapters(llama, name) for name in NAMES]


@pytest.fixture(scope="module")
def server(module_launcher, llama, folders):
    return module_launcher.serve(llama, *adapter_flags(*folders))


@pytest.fixture
def bench(run, server):
    return lambda *flags, **variables: run(
        "bench", "--url", server.url, "--tokens-in", 9, *flags, **variables
    )


def test_it_runs_every_adapter_that_the_server_lists(bench, server):
    flags = ["--adapters", 3, "--popularity", "one-each", "--concurrency", 3, "--tokens-out", 7]
    result = bench(*flags, "--json", "-")
    assert (result.returncode, result.stderr) == (0, "")
    figures = json.loads(result.stdout)
    assert (figures["succeeded"], figures["failed"], figures["distinct_adapters"]) == (12, 0, 3)
    assert (figures["prompt_tokens"], figures["output_tokens"]) == (12 * 9, 12 * 7)
    assert figures["output_tokens_per_s"] == pytest.approx(12 * 7 / figures["duration_s"], rel=1e-4)
    assert server.replicas()[0]["adapter_loads"] == 3


def test_it_prints_a_table_and_writes_the_same_figures_to_a_file(bench, tmp_path):
    file = tmp_path / "figures.json"
    result = bench(
        "--rate", 200, "--requests", 10, "--tokens-out", "2..6", "--prompt", "text", "--json", file
    )
    assert result.returncode == 0, result.stderr
    figures = json.loads(file.read_text())
    assert "10 succeeded and 0 failed" in result.stdout
    row = re.search(r"Time to first token(.*)", result.stdout)[1].split()
    expected = [figures["time_to_first_token_ms"][point] for point in ("mean", "p50", "p99", "max")]
    assert list(map(float, row)) == pytest.approx(expected, abs=0.006)


def test_a_reply_of_one_token_has_no_time_between_tokens(bench):
    figures = json.loads(bench("--tokens-out", 1, "--json", "-").stdout)
    assert (figures["output_tokens"], figures["time_between_tokens_ms"]) == (64, None)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--adapter", "nobody"], "HTTP 404: .*nobody"),
        (["--token-ids", "9999"], "HTTP 400: .*9999"),
        (
            ["--extra-body", '{"logit_bias": {"20": 100}, "stop_token_ids": [20]}'],
            "asked for 8 tokens and got 1",
        ),
    ],
)
def test_a_failed_warm_up_ends_the_run_with_its_cause(bench, flags, cause):
    result = bench(*flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(rf"1 of 1 warm-up requests failed:\n +1 x {cause}.*\n", result.stderr)


def test_the_key_is_sent_and_never_shown(run, launcher, llama):
    process = launcher.start("serve", llama, "--api-key", KEY)
    flags = ["bench", "--url", process.wait_for_log(r"listening on (http://[\d.:]+)\s")[1], "--tokens-in", 4]
    flags += ["--tokens-out", 2, "--json", "-"]
    refused = run(*flags)
    assert refused.returncode == 2 and "HTTP 401; check --api-key" in refused.stderr
    accepted = run(*flags, LORAFLEET_API_KEY=KEY)
    assert accepted.returncode == 0, accepted.stderr
    assert KEY not in accepted.stdout


def test_a_server_that_is_not_there_is_named(run):
    address = free_endpoint().removeprefix("tcp://")
    result = run("bench", "--url", address)
    assert result.returncode == 2 and address in result.stderr
    result = run("bench", "--url", address, "--model", "base", "--warmup", 0, "--requests", 3)
    assert result.returncode == 1 and re.search(r"3 x .*connect", result.stderr)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rate", 1, "--concurrency", 1], "give one"),
        (["--rate", "nan"], "--rate: 'nan'"),
        (["--concurrency", 0], "--concurrency: '0'"),
        (["--tokens-out", "9..3"], "--tokens-out: '3'"),
        (["--popularity", "even"], "'even' is not one of uniform|zipf|one-each"),
        (["--adapters", 4], "asks for 4, but the server lists 3"),
        (["--adapters", 2, "--adapter", "first"], "asks for 2, but --adapter names 1"),
        (["--adapter-field", "lora", "--adapter", "first"], "'first' is not"),
        (["--extra-body", "[1]"], "'[1]' is not a JSON object"),
        (["--extra-body", '{"stream": false}'], "cannot set 'stream'"),
        (["--url", "ftp://127.0.0.1"], "'ftp://127.0.0.1' is not"),
        (["--json", "/no/such/folder/out.json"], "/no/such/folder/out.json"),
        (["--port", 1], "unknown flag --port"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(bench, flags, cause):
    result = bench(*flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_help_has_two_spellings(run):
    assert "--concurrency" in run("bench", "--help").stdout
    assert run("help", "bench").stdout == run("bench", "--help").stdout
