"""What the commands that run no role say about their arguments, and of servers that do not serve them."""

import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.harness.client import PATIENCE_S

ROOT = Path(__file__).resolve().parents[2]
ACTIONS = (
    "check",
    "add",
    "list",
    "activate",
    "rollback",
    "compare",
    "note",
    "log",
    "remove",
    "merge",
    "unmerge",
)
JOB_COMMANDS = tuple(f"batch {action}" for action in ("submit", "run", "list", "show", "cancel", "results"))
WORDS = ("backup", "restore", "chat", "status", "drain", "usage")
COMMANDS = (*(f"adapter {action}" for action in ACTIONS), *JOB_COMMANDS, *WORDS, "api-key new")
CALLS = (
    *("adapter list", "adapter activate a@1", "adapter remove a", "adapter unmerge --replica r"),
    *(
        "chat a",
        "chat a --json",
        "status",
        "drain r",
        "usage",
        "batch list",
        "batch cancel a",
        "batch results a",
    ),
)


@pytest.fixture
def closed_url(launcher):
    return launcher.reserve_endpoint().replace("tcp", "http")


@pytest.fixture
def answering():
    """answering(bytes) is the address of a server that gives every request those bytes, and hangs up."""
    servers = []

    def answering(reply):
        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                self.rfile.read(int(self.headers["Content-Length"] or 0))
                self.wfile.write(reply)

            do_GET = do_POST = do_PATCH = do_DELETE = answer  # noqa: N815

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield answering
    for server in servers:
        server.shutdown()
        server.server_close()


def error_line(result, status):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("lorafleet: error: ")
    return line


def test_help_names_every_command(run):
    assert all(f"lorafleet {word} " in run("--help").stdout for word in ("adapter", "batch", *WORDS))
    assert all(f"lorafleet {command} " in run("batch", "--help").stdout for command in JOB_COMMANDS)
    result, bare = run("adapter", "--help"), run("adapter")
    assert all(f"lorafleet adapter {action} " in result.stdout for action in ACTIONS)
    assert (result.returncode, bare.returncode, bare.stderr) == (0, 2, result.stdout)
    assert run("help", "adapter", "add").stdout == run("adapter", "add", "-h").stdout != result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("adapter chekc", "'adapter chekc'"),
        ("adapter check model", "PATH... or --all DIR"),
        ("adapter check /no/such/model a", "/no/such/model"),
        ("adapter check m a --qkv-layout kqv", "--qkv-layout: the QKV layout 'kqv'"),
        ("adapter add a", "NAME PATH"),
        ("adapter add --all /no/such/tree", "/no/such/tree"),
        ("adapter list --stage", "--stage is a flag of `lorafleet adapter add`"),
        ("adapter list --url ftp://x", "'ftp://x'"),
        ("adapter activate a", "NAME@VERSION"),
        ("adapter activate a@latest", "'a@latest'"),
        ("adapter activate a@2 --canary 10", "--canary: '10'"),
        ("adapter activate a@2 --disable", "no VERSION"),
        ("adapter activate a --disable --enable", "not both"),
        ("adapter remove a 2", "NAME@VERSION"),
        ("adapter merge m a", "--output DIR or --replica ID"),
        ("adapter merge a:much --replica r", "'much'"),
        ("adapter merge m a --output o --dtype int8", "--dtype: 'int8'"),
        ("adapter unmerge", "--replica ID"),
        ("batch start a", "'batch start'; see `lorafleet batch --help`"),
        ("batch run", "one FILE"),
        ("batch submit /no/such.jsonl", "/no/such.jsonl"),
        ("batch submit a --metadata b", "'b' is not KEY=VALUE"),
        ("batch results a --output b --errors ./b", "two files"),
        ("chat a --adapters b:much", "'much'"),
        ("drain", "one REPLICA"),
        ("backup", "FILE"),
        ("backup /no/such/folder/b.tar", "/no/such/folder/b.tar"),
        ("restore /no/such.tar", "/no/such.tar"),
    ],
)
def test_bad_arguments_get_one_line_that_names_them(run, closed_url, arguments, cause):
    assert cause in error_line(run(*arguments.split(), LORAFLEET_URL=closed_url), 2)


def test_swapped_arguments_are_pointed_out(run, closed_url, llama, small):
    assert "NAME first" in error_line(run("adapter", "add", small[0], "first", "--url", closed_url), 2)
    assert "MODEL first" in error_line(run("adapter", "check", small[0], llama), 2)


def test_an_unreachable_server_gets_one_line(run, closed_url, small, tmp_path):
    calls = [*CALLS, f"adapter add --all {small[0]}", f"backup {tmp_path}/b", f"restore {__file__}"]
    for call in calls:
        assert closed_url in error_line(run(*call.split(), "--url", closed_url), 3), call


@pytest.mark.parametrize("status", ["200 OK", "404 Not Found", "502 Bad Gateway"])
def test_another_programs_answer_is_no_success(run, answering, tmp_path, status):
    url = answering(f"HTTP/1.1 {status}\r\nContent-Type: text/html\r\n\r\n<html>\n</html>".encode())
    for call in CALLS:
        assert f"HTTP {status[:3]}" in error_line(run(*call.split(), "--url", url), 3), call
    error_line(run("backup", tmp_path / "b.tar", "--url", url), 3)
    assert not (tmp_path / "b.tar").exists()


@pytest.mark.parametrize(
    "framing",
    [
        b"Transfer-Encoding: chunked\r\n\r\n800\r\n" + bytes(2048) + b"\r\n",
        b"Content-Length: 4096\r\n\r\n" + bytes(2048),
    ],
    ids=["chunked", "sized"],
)
def test_a_cut_backup_leaves_the_old_file(run, answering, tmp_path, framing):
    file = tmp_path / "backups/catalog.tar"
    file.parent.mkdir()
    file.write_text("old")
    error_line(run("backup", file, "--url", answering(b"HTTP/1.1 200 OK\r\n" + framing)), 3)
    assert (list(file.parent.iterdir()), file.read_text()) == ([file], "old")


@pytest.mark.parametrize(
    ("end", "cause"),
    [(b"", "broke off"), (b'data: {"error": {"message": "gone", "code": 503}}\n\ndata: [DONE]\n\n', "gone")],
)
def test_a_stream_that_ends_badly_is_no_success(run, answering, end, cause):
    start = (
        b'HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: {"choices": [{"text": "Hi"}]}\n\n'
    )
    result = run("chat", "a", "--url", answering(start + end))
    assert (result.returncode, result.stdout) == (3, "Hi\n") and cause in result.stderr


def test_a_killed_backup_leaves_no_file_under_its_name(binary, tmp_path):
    file = tmp_path / "catalog.tar"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        command = [binary, "backup", file, "--url", f"127.0.0.1:{listener.getsockname()[1]}"]
        with subprocess.Popen(command, env={}) as process, listener.accept()[0] as connection:
            # More than the sockets hold, so the command has written some of it.
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n" + bytes(32 << 20))
            process.kill()
    assert not file.exists()


def test_a_silent_server_is_given_up_on(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run("adapter", "list", "--url", f"127.0.0.1:{listener.getsockname()[1]}", "--timeout-s", 1)
    assert "in time" in error_line(result, 3)
