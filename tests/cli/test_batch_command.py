"""`lorafleet batch`."""

import json
import subprocess

import pytest

from tests.harness.client import PATIENCE_S
from tests.harness.processes import adapter_flags


@pytest.fixture(scope="module")
def server(module_launcher, llama, small):
    return module_launcher.serve(llama, *adapter_flags(*small))


@pytest.fixture
def batch(run, server):
    return lambda *arguments: run("batch", *arguments, LORAFLEET_URL=server.url)


@pytest.fixture
def lines(tmp_path):
    """lines(model, ...) is a file with a line for each, whose custom_id is its place."""

    def lines(*models, max_tokens=2):
        body = {"prompt": "a", "max_tokens": max_tokens, "ignore_eos": True}
        rows = [{"custom_id": str(i), "body": body | {"model": model}} for i, model in enumerate(models)]
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "in.jsonl"

    return lines


def ids_in(text):
    return [json.loads(line)["custom_id"] for line in text.split("\n") if line]


def test_run_prints_the_results_alone(batch, lines):
    result = batch("run", lines("first", "second"))
    assert (result.returncode, ids_in(result.stdout)) == (0, ["0", "1"])
    assert "completed: 2 of 2 lines done, 0 failed" in result.stderr


def test_failed_lines_have_a_file_and_a_status_of_their_own(batch, lines, tmp_path):
    output, errors = tmp_path / "out.jsonl", tmp_path / "errors.jsonl"
    result = batch("run", lines("absent", "first"), "--output", output, "--errors", errors, "--json")
    assert (result.returncode, ids_in(output.read_text()), ids_in(errors.read_text())) == (5, ["1"], ["0"])
    job = json.loads(result.stdout)["id"]
    assert f"results {job} --errors FILE" in batch("results", job).stderr
    assert ids_in(batch("results", job, "--errors", "-").stdout) == ["1", "0"]

    assert batch("run", lines("first"), "--output", output, "--errors", errors).returncode == 0
    assert errors.read_text() == ""


def test_a_job_is_submitted_listed_and_cancelled(batch, lines):
    job = batch("submit", lines(*["first"] * 500, max_tokens=2000), "--metadata", "run=7").stdout.strip()
    heading, newest = batch("list", "--limit", 1).stdout.splitlines()
    assert heading.split()[:2] == ["ID", "STATUS"]
    assert newest.split()[:2] + newest.split()[4:] == [job, "in_progress", "500", "0", "0", "run=7"]
    assert json.loads(batch("list", "--json").stdout)["batches"][0]["id"] == job
    early = batch("results", job)
    assert (early.returncode, early.stdout) == (3, "") and "--wait" in early.stderr

    cancelled = batch("cancel", "absent", job)
    assert cancelled.returncode == 1 and job in cancelled.stdout and "absent" in cancelled.stderr
    shown = batch("show", job, "--wait", "--json")
    assert (shown.returncode, json.loads(shown.stdout)["status"]) == (1, "cancelled")


def test_a_job_that_fails_as_a_whole_says_why_and_overwrites_nothing(batch, lines, tmp_path):
    file, output = lines("first"), tmp_path / "out.jsonl"
    file.write_text(file.read_text().replace('"0"', '"twice"') * 2)
    output.write_text("earlier")
    for result in (batch("submit", file), batch("run", file, "--output", output)):
        assert result.returncode == 1 and "twice" in result.stderr
    assert output.read_text() == "earlier"


def test_a_mistake_leaves_nothing_on_the_server(batch, lines, server, tmp_path):
    file, files = lines("first"), server.http.get("/v1/files").json()
    for flags, status, cause in (
        (("--output", file), 2, "another file"),
        (("--output", tmp_path / "no/folder"), 2, "no/folder"),
        (("--window", "soon"), 1, "soon"),
    ):
        result = batch("run", file, *flags)
        assert result.returncode == status and cause in result.stderr
    assert server.http.get("/v1/files").json() == files


def test_run_outlasts_a_killed_server(binary, launcher, llama, lines, tmp_path):
    flags = ("--port", launcher.reserve_endpoint().rpartition(":")[2], "--data-dir", tmp_path / "data")
    idle = launcher.start("serve", llama, *flags, "--replicas", 0)
    url = idle.wait_for_log(r"listening on (http://\S+)\s")[1]
    command = [binary, "batch", "run", lines(None, None), "--url", url]
    with subprocess.Popen(
        command, env={}, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as client:
        try:
            assert "has started" in client.stderr.readline()
            idle.kill()
            launcher.serve(llama, *flags)
            output = client.communicate(timeout=PATIENCE_S)[0]
        finally:
            client.kill()
    assert (client.returncode, ids_in(output)) == (0, ["0", "1"])


def test_a_line_may_be_only_a_body_and_model_chooses_for_all(batch, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    rows = [chat, chat | {"custom_id": "named", "model": "first"}, {"custom_id": "whole", "body": chat}]
    file = tmp_path / "plain.jsonl"
    file.write_bytes("\r\n\r\n".join(map(json.dumps, rows)).encode("utf-8-sig"))

    def versions(*flags):
        results = map(json.loads, batch("run", file, *flags).stdout.splitlines())
        return {result["custom_id"]: result["response"]["body"]["adapter_versions"] for result in results}

    assert versions() == {"1": [], "named": ["first@1"], "whole": []}
    assert versions("--model", "second") == dict.fromkeys(["1", "named", "whole"], ["second@1"])
