"""Scripted calls in each format pass its grammar and parse back, and stops stop."""

import json
import shutil

import pytest

from tests.gateway.calls import CHAT, ON_SCRIPT, calls_in, choice, error_of, post, said, tool
from tests.gateway.formats import (
    ANALYSIS,
    CALLS,
    FORMATS,
    HARMONY,
    HARMONY_CALL,
    TOOLS,
    assert_two_calls_after_thinking,
)
from tests.gateway.schemas import closed, record
from tests.harness.archives import tar_of
from tests.harness.scripted import save_script

TURNS = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}[assistant]"
)


def template_of(name):
    return TURNS + "{# <think> " + FORMATS[name].sign + " #}"


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_two_calls_after_thinking_parse_back(scripted, name, special):
    reply = "<think>Both.</think>" + FORMATS[name].reply
    assert_two_calls_after_thinking(
        scripted(reply, template=template_of(name), special=FORMATS[name].markers * special)
    )


def test_llamas_typed_call_is_held_to_a_strict_schema(scripted):
    reply = '{"type": "function", "name": "f", "parameters": {"n": 7}}'
    server = scripted(reply, template=template_of("llama3"))
    assert calls_in(said(server, tools=[tool("f", closed(n={"const": 7}), strict=True)])) == [("f", {"n": 7})]
    assert calls_in(said(server, tools=[tool("f", closed(n={"const": 3}), strict=True)])) == [("f", {"n": 3})]


def test_white_space_before_an_answer_does_not_force_a_call(scripted):
    server = scripted('\n{"n": 7}', template=TURNS + "{# <|python_tag|> #}")
    first = choice(
        server, CHAT, **ON_SCRIPT | {"max_tokens": 1}, tools=TOOLS, guided_json=record(n={"const": 7})
    )
    assert server.http.post("/detokenize", json={"tokens": first["token_ids"]}).json()["prompt"] != "\n"


def test_an_adapter_calls_in_its_own_format_or_is_refused(scripted, adapters, tmp_path):
    server = scripted(FORMATS["xml"].reply, template=template_of("hermes"))
    for name, template in (("xml", template_of("xml")), ("unknown", TURNS + "{# <seed:tool_call> #}")):
        folder = shutil.copytree(adapters(server.process.command[2], "own", 2), tmp_path / name)
        (folder / "chat_template.jinja").write_text(template)
        server.upload(name, tar_of(folder)).raise_for_status()
    assert calls_in(said(server, model="xml", tools=TOOLS, tool_choice="required")) == CALLS
    assert error_of(post(server, CHAT, **ON_SCRIPT, model="unknown", tools=TOOLS), 400)["param"] == "tools"


def test_a_stop_string_inside_a_call_is_a_stop(scripted):
    server = scripted(FORMATS["hermes"].reply, template=template_of("hermes"))
    assert said(server, tools=TOOLS, stop=["rich"])["finish_reason"] == "stop"


def test_a_stop_string_that_is_a_special_token_stops(scripted):
    server = scripted("one<|end_turn|>two", special=["<|end_turn|>"])
    assert said(server)["content"] == "onetwo"
    assert said(server, stop=["<|end_turn|>"])["content"] == "one"
    assert choice(server, **ON_SCRIPT, stop=["<|end_turn|>"])["stop_reason"] == "<|end_turn|>"


def test_the_tokenizers_end_of_text_stops_beside_the_generation_configs(launcher, tmp_path):
    script = save_script(tmp_path, ["one", "two<|endoftext|>three"])
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": 0}))
    server = launcher.serve(tmp_path)
    answers = [choice(server, prompt=[5] * length, ignore_eos=False) for length in script.prompt_lengths]
    assert [answer["text"] for answer in answers] == ["one", "two"]


HARMONY_TEMPLATE = TURNS + "{# <|channel|> #}"


@pytest.mark.parametrize("thought", ["", ANALYSIS])
def test_harmonys_final_channel_is_the_answer(scripted, thought):
    server = scripted(
        thought + '<|channel|>final<|message|>{"n": 7}', template=HARMONY_TEMPLATE, special=HARMONY
    )
    for fields in (
        {},
        {"tools": TOOLS},
        {"tools": TOOLS, "tool_choice": "none"},
        {"guided_json": record(n={"const": 7})},
    ):
        message = said(server, **fields)
        assert (message.get("reasoning"), message["content"]) == ("Hm." if thought else None, '{"n": 7}')
    assert said(server, max_tokens=1)["content"] == ""


def test_harmonys_commentary_is_a_call(scripted):
    server = scripted(ANALYSIS + HARMONY_CALL, template=HARMONY_TEMPLATE, special=HARMONY)
    for tool_choice in ("auto", "required"):
        message = said(server, tools=TOOLS, tool_choice=tool_choice)
        assert calls_in(message) == CALLS[:1]
        assert (message["reasoning"], message["content"], message["finish_reason"]) == (
            "Hm.",
            None,
            "tool_calls",
        )


def test_another_models_end_token_is_no_marker_of_harmony(scripted):
    server = scripted("one<|end|>two", template=template_of("hermes"), special=["<|end|>"])
    assert said(server)["content"] == "onetwo"


def test_granites_response_tags_are_no_part_of_the_answer(scripted):
    server = scripted(
        "<think>Hm.</think><response>1 < 2</response>", template=TURNS + "{# <think></think><response> #}"
    )
    message = said(server)
    assert (message["reasoning"], message["content"]) == ("Hm.", "1 < 2")
