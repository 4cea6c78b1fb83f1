"""Messages reach a template as transformers passes them, and none vanishes."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import jinja2
import pytest

from tests.gateway.calls import CHAT, MESSAGES, calls_in, error_of, post, said, tokens
from tests.gateway.formats import (
    ALL,
    ANALYSIS,
    CALLS,
    FORMATS,
    HARMONY,
    HARMONY_CALL,
    TOOLS,
    assert_two_calls_after_thinking,
)
from tests.harness.archives import tar_of

PUBLIC_TEMPLATES = sorted(Path(os.environ.get("LORAFLEET_TEST_TEMPLATES", os.devnull)).glob("*.jinja"))
EACH_MESSAGE = "{% for m in messages %}BODY{% endfor %}>"
CALL = "{% for call in m.tool_calls %}{{ call.function.name }}ARGUMENTS{% endfor %}"
TEMPLATES = {
    "calls only beside null": "{% if m.content is none %}"
    + CALL.replace("ARGUMENTS", "{{ call.function.arguments | tojson }}")
    + "{% else %}{{ m.content }}{% endif %}",
    "arguments joined as text": "{{ m.content or '' }}"
    + CALL.replace("ARGUMENTS", "{{ '=' + call.function.arguments }}"),
    "content joined as text": "{{ m.role + m.content }}"
    + CALL.replace("ARGUMENTS", "{{ call.function.arguments | tojson }}"),
}
# Some templates, DeepSeek's among them, leave it to a system message to describe the tools.
TOLD_OF_TOOLS = [{"role": "system", "content": f"You may call {CALLS[0][0]}."}, *MESSAGES]


def history(arguments, content=None):
    call = {"id": "a1b2c3d4e", "type": "function", "function": {"name": CALLS[0][0], "arguments": arguments}}
    return [
        *TOLD_OF_TOOLS,
        {"role": "assistant", "content": content, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "12 °C"},
    ]


@pytest.fixture
def with_template(server, first_adapter, tmp_path):
    """Uploads an adapter with templates, by file, and gives a function that renders a prompt with it."""

    def upload(files):
        folder = shutil.copytree(first_adapter, tmp_path / "templated")
        for name, source in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(source)
        server.upload("templated", tar_of(folder)).raise_for_status()
        return lambda **fields: server.http.post("/tokenize", json={"model": "templated"} | fields)

    yield upload
    server.http.delete("/v1/adapters/templated").raise_for_status()


def transformers_prompt(tokenizer, template):
    """With arguments as an object, null content and plain text, unless the template cannot take them so."""
    arguments = CALLS[0][1]
    histories = [
        history(given, content) for content in (None, "") for given in (arguments, json.dumps(arguments))
    ]
    in_parts = [
        message | {"content": [{"type": "text", "text": message["content"] or ""}]}
        for message in histories[0]
    ]
    for messages in (*histories, in_parts):
        with contextlib.suppress(TypeError, jinja2.TemplateError):
            prompt = tokenizer.apply_chat_template(
                messages, tools=TOOLS, chat_template=template, add_generation_prompt=True, tokenize=False
            )
            if "Nord" in prompt and "12 °C" in prompt:
                return prompt
    return None


def assert_history_renders_as_in_transformers(with_template, tokenizer, template):
    expected = transformers_prompt(tokenizer, template)
    response = with_template({"chat_template.jinja": template})(
        messages=history(json.dumps(CALLS[0][1])), tools=TOOLS
    )
    if expected is None:
        assert error_of(response, 400)["param"] == "messages"
    else:
        assert tokenizer.decode(response.raise_for_status().json()["tokens"]) == expected
    return expected


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_and_its_result_reach_the_prompt(with_template, tokenizer, name):
    prompt = assert_history_renders_as_in_transformers(
        with_template, tokenizer, EACH_MESSAGE.replace("BODY", TEMPLATES[name])
    )
    assert "Nord" in prompt and "12 °C" in prompt


@pytest.mark.parametrize("file", PUBLIC_TEMPLATES, ids=lambda file: file.stem)
def test_public_templates_render_as_in_transformers(with_template, tokenizer, file):
    assert_history_renders_as_in_transformers(with_template, tokenizer, file.read_text())


THINKING_TAGS = (["<think>", "</think>"], ["[THINK]", "[/THINK]"], ["<|channel>thought", "<channel|>"])


def format_of(file):
    source = file.read_text()
    signs = {
        "mistral-named": "[ARGS]" in source,
        "deepseek-v3": ALL in source and "```json" in source,
        "deepseek-v3.1": ALL in source,
        "xml": "<function=" in source,
        "glm-4.5": "<arg_key>" in source,
        "gemma4": "<|tool_call>" in source,
        "granite": "<|tool_call|>" in source,
        "kimi": "<|tool_call_begin|>" in source,
        "hermes": "<tool_call>" in source,
        "llama3": "<|python_tag|>" in source,
    }
    return next((name for name, found in signs.items() if found), None)


@pytest.mark.parametrize("file", list(filter(format_of, PUBLIC_TEMPLATES)), ids=lambda file: file.stem)
def test_public_templates_give_their_formats_away(scripted, tokenizer, file):
    source, written = file.read_text(), FORMATS[format_of(file)]
    tags = next((pair for pair in THINKING_TAGS if pair[1] in source), [])
    prompt = tokenizer.apply_chat_template(
        MESSAGES,
        chat_template=source,
        tools=TOOLS,
        add_generation_prompt=True,
        tokenize=False,
        thinking=True,
        enable_thinking=True,
    ).rstrip()
    thinks = tags and not prompt.endswith(tags[1])
    thought = ("" if prompt.endswith(tags[0]) else tags[0]) + "Both." + tags[1] if thinks else ""
    server = scripted(thought + written.reply, template=source, special=tags + written.markers)
    messages = MESSAGES if "tools" in source else TOLD_OF_TOOLS
    assert_two_calls_after_thinking(
        server, "Both." if thinks else None, messages=messages, reasoning_effort="high"
    )


@pytest.mark.parametrize(
    "file",
    [file for file in PUBLIC_TEMPLATES if "<|channel|>" in file.read_text()],
    ids=lambda file: file.stem,
)
def test_a_public_template_of_harmony_takes_back_what_its_model_wrote(scripted, file):
    server = scripted(ANALYSIS + HARMONY_CALL, template=file.read_text(), special=HARMONY)
    message = said(server, tools=TOOLS)
    assert (message["reasoning"], calls_in(message)) == ("Hm.", CALLS[:1])
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "12"}
    messages = [*MESSAGES, message | {"role": "assistant"}, result]
    tokens = (
        server.http.post("/tokenize", json={"messages": messages, "tools": TOOLS})
        .raise_for_status()
        .json()["tokens"]
    )
    assert (
        ANALYSIS + " to=functions.weather"
        in server.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]
    )


def test_a_message_that_the_template_drops_is_an_error(with_template):
    only_users = "{% if m.role == 'user' %}{{ m.content }}{% elif m.type == 'function' %}{% endif %}"
    render = with_template({"chat_template.jinja": EACH_MESSAGE.replace("BODY", only_users)})
    assert render(messages=MESSAGES).status_code == 200
    error = error_of(render(messages=[*MESSAGES, {"role": "function", "content": "42"}]), 400)
    assert "messages[1]" in error["message"]


def test_a_call_or_tools_that_the_template_drops_are_an_error(server, with_template):
    template = "{# <tool_call> #}" + EACH_MESSAGE.replace("BODY", "{{ m.content or '' }}")
    render = with_template({"chat_template.jinja": template})
    assert "a tool call of messages[2]" in error_of(render(messages=history("{}")), 400)["message"]
    assert error_of(post(server, CHAT, model="templated", tools=TOOLS), 400)["param"] == "tools"
    for fields in ({"messages": TOLD_OF_TOOLS}, {"tool_choice": "none"}):
        assert render(**{"messages": MESSAGES, "tools": TOOLS} | fields).status_code == 200


def test_an_adapters_template_for_tools_is_used(with_template, tokenizer):
    plain = EACH_MESSAGE.replace("BODY", "{{ m.content }}")
    render = with_template(
        {
            "chat_template.jinja": plain,
            "additional_chat_templates/tool_use.jinja": "{{ tools | length }} tools " + plain,
        }
    )
    assert tokenizer.decode(render(messages=MESSAGES, tools=TOOLS).json()["tokens"]).startswith("2 tools")
    assert tokenizer.decode(render(messages=MESSAGES).json()["tokens"]).startswith("Which")


def test_an_assistants_parts_are_accepted(with_template, tokenizer):
    render = with_template(
        {"chat_template.jinja": EACH_MESSAGE.replace("BODY", "({{ m.reasoning_content }}){{ m.content }}")}
    )
    parts = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "output_text", "text": "a"},
        {"type": "refusal", "refusal": "b"},
    ]
    assert (
        tokenizer.decode(render(messages=[{"role": "assistant", "content": parts}]).json()["tokens"])
        == "(hm)a\nb>"
    )


def test_labels_change_nothing(server):
    labels = {
        "metadata": {"team": "a"},
        "store": True,
        "prompt_cache_key": "k",
        "prompt_cache_retention": "24h",
        "safety_identifier": "s",
        "verbosity": "low",
        "reasoning_effort": "low",
        "include_reasoning": False,
    }
    assert tokens(server, CHAT, **labels) == tokens(server, CHAT)


def test_a_prompt_beyond_the_context_is_refused_in_openais_words(server):
    for fields in ({"prompt": [5] * 9000}, {"prompt": "word " * 90_000}, {"max_tokens": 9000}):
        assert "This model's maximum context length is" in error_of(post(server, **fields), 400)["message"]
