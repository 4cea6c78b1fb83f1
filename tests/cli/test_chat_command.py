"""`lorafleet chat`: single answers, piped input, and conversations on a terminal."""

import json
import os
import pty
import select
import signal
import subprocess

import pytest

from tests.harness.client import PATIENCE_S
from tests.harness.processes import adapter_flags

GREEDY = ("--temperature", "0", "--max-tokens", "12")
ENDLESS = ("--max-tokens", "1900", "--extra", '{"ignore_eos": true}')


@pytest.fixture(scope="module")
def server(module_launcher, llama, small):
    return module_launcher.serve(llama, *adapter_flags(*small))


@pytest.fixture
def chat(binary, server):
    def chat(*arguments, input="", **variables):
        command = [binary, "chat", "--url", server.url, *GREEDY, *arguments]
        result = subprocess.run(
            command, env=variables, input=input.encode(), capture_output=True, timeout=PATIENCE_S
        )
        return result.returncode, result.stdout.decode(), result.stderr.decode()

    return chat


def answer(server, *turns, system=None, **fields):
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
    body = {"messages": messages, "temperature": 0, "max_tokens": 12, **fields}
    return server.http.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]


def test_it_asks_the_base_an_adapter_or_a_stack(chat, server):
    stack = {"adapters": [{"name": "first", "strength": 0.5}, {"name": "second"}]}
    cases = {
        (): {},
        ("--model", "first"): {"model": "first"},
        ("--adapters", "first:0.5,second"): stack,
        ("--adapter", "first:0.5", "--adapter=second"): stack,
        ("--system", "Be brief."): {"system": "Be brief."},
    }
    printed = [chat("Who", "asks?", *flags, LORAFLEET_MODEL="/a/servers/model")[:2] for flags in cases]
    assert printed == [(0, answer(server, "Who asks?", **fields) + "\n") for fields in cases.values()]
    assert len(set(printed)) == 4


def test_piped_input_is_the_prompt_or_follows_it(chat, server):
    assert chat(input="\ufeffone\ntwo\r\n")[1] == answer(server, "one\ntwo") + "\n"
    assert chat("Sum up:", input="one\n")[1] == answer(server, "Sum up:\n\none") + "\n"


def test_json_is_the_servers_reply_and_a_schema_shapes_it(chat, tmp_path):
    (tmp_path / "schema.json").write_text('\ufeff{"enum": ["yes", "no"]}\r\n')
    reply = json.loads(chat("Well?", "--model", "second", "--json", "--schema", tmp_path / "schema.json")[1])
    assert reply["adapter_versions"] == ["second@1"]
    assert json.loads(reply["choices"][0]["message"]["content"]) in ("yes", "no")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((), 2, "PROMPT"),
        (("a", "--model", "absent"), 1, "absent"),
        (("a", "--top-p", "7"), 1, "top_p"),
        (("a", "--seed", "1.5"), 2, "--seed: '1.5'"),
        (("a", "--extra", "top_k=1"), 2, "not a JSON object"),
        (("a", "--schema", "/no/such.json"), 2, "/no/such.json"),
    ],
)
def test_a_failure_is_one_line_and_a_status(chat, arguments, status, cause):
    result = chat(*arguments)
    assert result[:2] == (status, "") and cause in result[2] and result[2].count("\n") == 1


def test_a_conversation_keeps_its_history_until_it_is_cleared(chat, server):
    script = "Hello\n/model first\nAnd\\\nyou?\n/clear\n//etc\n/exit\nunsaid\n"
    replies = chat("--interactive", "--json", input=script)[1].split("\n")[:-1]
    said = [json.loads(reply)["choices"][0]["message"]["content"] for reply in replies]
    assert said == [
        answer(server, "Hello"),
        answer(server, "Hello", said[0], "And\nyou?", model="first"),
        answer(server, "/etc", model="first"),
    ]


def test_on_a_terminal_it_outlives_a_mistake_and_an_interrupt(binary, server):
    terminal, child_end = pty.openpty()

    def read_until(text):
        seen = b""
        while text not in seen:
            assert select.select([terminal], [], [], PATIENCE_S)[0], seen
            seen += os.read(terminal, 65536)
        return seen

    command = [binary, "chat", "--url", server.url, *ENDLESS]
    with subprocess.Popen(command, env={}, stdin=child_end, stdout=child_end, stderr=child_end) as process:
        try:
            read_until(b"\n> ")
            os.write(terminal, b"/model absent\nHello\n")
            read_until(b"error: ")
            os.write(terminal, b"/model first\n")
            read_until(b"\nfirst> ")
            os.write(terminal, b"Hello\n")
            read_until(b"Hello\r\n")
            os.read(terminal, 1)  # The answer has begun.
            process.send_signal(signal.SIGINT)
            assert b"the answer was cut" not in read_until(b"\nfirst> ")
            os.write(terminal, b"\x04")
            assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()
            os.close(terminal)
            os.close(child_end)
