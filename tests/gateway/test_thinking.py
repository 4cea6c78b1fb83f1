"""Thinking comes back apart from the answer, and calls and constraints begin after it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.calls import CHAT, ON_SCRIPT, body, calls_in, choice, error_of, post, said, tool
from tests.gateway.schemas import FLAG, record
from tests.harness.archives import tar_of
from tests.harness.cluster import Cluster
from tests.harness.tokenizer import EOS_TOKEN_ID

TURNS = (
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for m in messages %}[{{ m.role }}]"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "{% endfor %}[assistant]"
)
MAY_THINK = TURNS + "{% if enable_thinking is false %}<think></think>{% endif %}"
MUST_THINK = TURNS + "<think>\n"
TAGS = ["<think>", "</think>"]
TOOLS = [tool(name, record(path={"type": "string"})) for name in ("ls", "remove")]
DRAFT = 'Perhaps <tool_call>{"name": "remove", "arguments": {"path": "/"}}</tool_call>? No.'
CALL = '<tool_call>\n{"name": "ls", "arguments": {"path": "/"}}\n</tool_call>'


@pytest.fixture(params=["text", "special tokens", "opened by the prompt"])
def thinker(request, scripted):
    def serve(thought, answer):
        opened = request.param == "opened by the prompt"
        reply = ("" if opened else "<think>\n") + f"{thought}\n</think>\n\n{answer}"
        return scripted(
            reply, template=MUST_THINK if opened else MAY_THINK, special=TAGS * (request.param != "text")
        )

    return serve


def test_a_call_that_was_only_thought_about_is_not_made(thinker):
    server = thinker(DRAFT, CALL)
    for fields in ({}, {"parallel_tool_calls": False}, {"tool_choice": "required"}):
        message = said(server, tools=TOOLS, **fields)
        assert calls_in(message) == [("ls", {"path": "/"})]
        assert (message["reasoning"], message["content"], message["finish_reason"]) == (
            DRAFT,
            None,
            "tool_calls",
        )


def test_a_constraint_begins_after_the_thinking(thinker):
    server = thinker("It is {so}.", '{"ok": true}')
    for fields in (
        {},
        {"guided_json": record(ok=FLAG)},
        {"guided_regex": r"\{.*\}"},
        {"guided_choice": ['{"ok": true}']},
    ):
        message = said(server, **fields)
        assert (message["reasoning_content"], message["content"]) == ("It is {so}.", '{"ok": true}')
    assert "reasoning" not in said(server, include_reasoning=False)
    cut = said(server, max_tokens=12)
    assert cut["reasoning"] and (cut["content"], cut["finish_reason"]) == ("", "length")


def test_a_budget_ends_the_thinking(thinker):
    server = thinker("0123456789" * 30, "yes")
    for fields, most in (({"thinking_token_budget": 20}, 20), ({"reasoning_effort": "minimal"}, 256)):
        message = said(server, guided_choice=["yes"], **fields)
        assert most - 2 <= len(message["reasoning"]) <= most and message["content"] == "yes"
    assert len(said(server, reasoning_effort="high")["reasoning"]) == 300
    assert not said(server, guided_choice=["yes"], reasoning_effort="none").get("reasoning")
    assert (
        error_of(post(server, CHAT, **ON_SCRIPT, reasoning_effort="lots"), 400)["param"] == "reasoning_effort"
    )


def test_a_model_that_may_think_need_not(scripted):
    message = said(scripted('{"ok": false}', template=MAY_THINK), guided_json=record(ok=FLAG))
    assert (message["reasoning"], message["content"]) == (None, '{"ok": false}')


def test_the_flag_keeps_thinking_in_the_content(scripted):
    server = scripted("<think>a</think>b", "--reasoning-parser", "none", template=MAY_THINK)
    assert said(server)["content"] == "<think>a</think>b"


def test_an_adapters_own_template_sets_its_format(scripted, adapters, tmp_path):
    server = scripted("<think>a</think>b")
    folder = shutil.copytree(adapters(server.process.command[2], "own", 2), tmp_path / "own")
    (folder / "chat_template.jinja").write_text(MAY_THINK)
    server.upload("own", tar_of(folder)).raise_for_status()
    message = said(server, model="own")
    assert (message["reasoning"], message["content"]) == ("a", "b")
    assert said(server)["content"] == "<think>a</think>b"


@pytest.fixture
def template_flags(tmp_path):
    (tmp_path / "chat.jinja").write_text(MUST_THINK)
    return "--chat-template", tmp_path / "chat.jinja"


def long_thought(seed, budget):
    """Random weights never end their thinking, so the budget does."""
    sampling = {"seed": seed, "temperature": 1.0, "ignore_eos": False, "logit_bias": {EOS_TOKEN_ID: 5}}
    return sampling | {
        "max_tokens": budget + 100,
        "thinking_token_budget": budget,
        "guided_choice": ["yes", "no"],
    }


def test_preemption_changes_no_thinking(launcher, llama, template_flags):
    server = launcher.serve(llama, "--pool-memory", "2MiB", "--page-tokens", 32, *template_flags)

    def message(seed):
        return choice(server, CHAT, **long_thought(seed, 800))["message"]

    solos = [message(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(message, range(6))) == solos
    assert server.replica()["preemptions"] > 0
    assert all(len(solo["reasoning"]) > 400 and solo["content"] in ("yes", "no") for solo in solos)


def test_a_killed_worker_changes_no_thinking(launcher, llama, template_flags):
    cluster = Cluster(launcher, llama, gateway_flags=template_flags)
    fields = long_thought(1, 1800)
    deltas = []
    with cluster.gateway.http.stream("POST", CHAT, json=body(CHAT, stream=True, **fields)) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                deltas.append(json.loads(line.removeprefix("data: "))["choices"][0]["delta"])
            if len(deltas) == 3 and len(cluster.workers) == 1:
                cluster.workers[0].kill()
                cluster.add_worker()
    assert cluster.gateway.replicas()[-1]["steps"] > 0 and cluster.gateway.replicas()[-1]["id"] == "1"
    undisturbed = choice(cluster.gateway, CHAT, **fields)["message"]
    for key in ("reasoning", "content"):
        assert "".join(delta.get(key) or "" for delta in deltas) == undisturbed[key] != ""
