"""OpenAI's Responses and Anthropic's Messages are the same chat, through each maker's own client."""

import json

import anthropic
import openai
import pydantic
import pytest

from tests.gateway.calls import CHAT, MESSAGES, ON_SCRIPT, error_of, reply
from tests.gateway.formats import CALLS, FORMATS, PARAMETERS
from tests.harness.client import BASE
from tests.harness.processes import Server
from tests.harness.scripted import save_script

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}[{{ m.role }} {{ m.tool_call_id }}]"
    "{% if m.reasoning %}<think>{{ m.reasoning }}</think>{% endif %}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}{% endfor %}"
    "{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": schema}}
    for name, schema in PARAMETERS.items()
]
FUNCTIONS = [{"type": "function"} | tool["function"] for tool in TOOLS]
CUSTOM = [{"name": name, "description": "A tool.", "input_schema": one} for name, one in PARAMETERS.items()]
SCRIPTED = {key: ON_SCRIPT[key] for key in ("truncate_prompt_tokens", "truncation_side")} | {"temperature": 0}
SAMPLED = {"seed": 5, "ignore_eos": True}
EVENT = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)


@pytest.fixture(scope="module")
def caller(module_launcher, tmp_path_factory):
    """It thinks, says a word, and makes two calls."""
    script = "<think>Both.</think>Here." + FORMATS["hermes"].reply
    return module_launcher.serve(save_script(tmp_path_factory.mktemp("script"), [script], TEMPLATE).folder)


@pytest.fixture(scope="module")
def templated(module_launcher, llama, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text(TEMPLATE)
    return module_launcher.serve(llama, "--chat-template", template)


def responses(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0).responses


def messages(server, key="none"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0).messages


def events_of(response):
    assert response.status_code == 200, response.text
    pairs = [event.split("\n") for event in response.text.split("\n\n")[:-1]]
    events = [json.loads(data.removeprefix("data: ")) for _, data in pairs]
    assert [name for name, _ in pairs] == [f"event: {event['type']}" for event in events]
    return events


def test_a_response_has_thinking_text_and_calls_streamed_or_not(caller):
    asked = {"model": BASE, "input": "Go.", "tools": FUNCTIONS}
    with responses(caller).stream(**asked, extra_body=SCRIPTED) as stream:
        streamed = stream.get_final_response()
    for response in (responses(caller).create(**asked, extra_body=SCRIPTED), streamed):
        thought, _, *calls = response.output
        assert (thought.content[0].text, response.output_text, response.status) == (
            "Both.",
            "Here.",
            "completed",
        )
        assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
        assert response.usage.output_tokens_details.reasoning_tokens == len("<think>Both.</think>")

    events = events_of(caller.http.post("/v1/responses", json=asked | SCRIPTED | {"stream": True}))
    assert [EVENT.validate_python(event).sequence_number for event in events] == list(range(len(events)))
    pieces = [event["delta"] for event in events if event["type"].endswith(".delta")]
    assert "".join(pieces) == "Both.Here." + "".join(call.arguments for call in calls)


def test_a_message_has_thinking_text_and_calls_streamed_or_not(caller):
    asked = {
        "model": BASE,
        "messages": MESSAGES,
        "tools": CUSTOM,
        "max_tokens": 16384,
        "extra_body": SCRIPTED,
    }
    with messages(caller).stream(**asked) as stream:
        streamed = stream.get_final_message()
    for message in (messages(caller).create(**asked), streamed):
        anthropic.types.Message.model_validate(message.model_dump())
        thought, text, *calls = message.content
        assert (thought.thinking, text.text, message.stop_reason) == ("Both.", "Here.", "tool_use")
        assert [(call.name, call.input) for call in calls] == CALLS

    stopped = messages(caller).create(**asked, stop_sequences=["re."])
    assert (stopped.content[-1].text, stopped.stop_reason, stopped.stop_sequence) == (
        "He",
        "stop_sequence",
        "re.",
    )


def test_a_history_with_calls_gives_the_reply_that_it_gives_as_a_chat(templated):
    (name, arguments), text = CALLS[0], json.dumps(CALLS[0][1])
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": text}}
    history = [
        {"role": "system", "content": "Be brief."},
        *MESSAGES,
        {"role": "assistant", "reasoning": "Hm.", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Error: none"},
        {"role": "user", "content": "And?"},
    ]
    chat = reply(templated, CHAT, messages=history, tools=TOOLS, tool_choice="none", temperature=1, **SAMPLED)
    expected = (chat["choices"][0]["message"]["content"], chat["usage"]["prompt_tokens"], 12)

    items = [
        *MESSAGES,
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "c1", "name": name, "arguments": text},
        {"type": "function_call_output", "call_id": "c1", "output": "Error: none"},
        {"role": "user", "content": [{"type": "input_text", "text": "And?"}]},
    ]
    asked = {"instructions": "Be brief.", "input": items, "tools": FUNCTIONS, "tool_choice": "none"}
    response = responses(templated).create(model=BASE, **asked, max_output_tokens=12, extra_body=SAMPLED)
    assert (response.output_text, response.usage.input_tokens, response.usage.output_tokens) == expected
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")

    said = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        {"type": "text", "text": "Wait."},
        {"type": "tool_use", "id": "c1", "name": name, "input": arguments},
    ]
    answered = [
        {"type": "tool_result", "tool_use_id": "c1", "content": "none", "is_error": True},
        {"type": "text", "text": "And?"},
    ]
    turns = [*MESSAGES, {"role": "assistant", "content": said}, {"role": "user", "content": answered}]
    asked = {
        "model": BASE,
        "system": "Be brief.",
        "messages": turns,
        "tools": CUSTOM,
        "tool_choice": {"type": "none"},
    }
    message = messages(templated).create(**asked, max_tokens=12, extra_body=SAMPLED)
    read = message.usage.input_tokens + message.usage.cache_read_input_tokens
    assert (message.content[0].text, read, message.usage.output_tokens) == expected
    assert (message.stop_reason, messages(templated).count_tokens(**asked).input_tokens) == (
        "max_tokens",
        read,
    )


class Verdict(pydantic.BaseModel):
    urgent: bool


def test_both_clients_parse_a_typed_answer(templated):
    asked = {"model": BASE, "extra_body": {"seed": 1}}
    response = responses(templated).parse(
        **asked, input="Go.", text_format=Verdict, reasoning={"effort": "none"}
    )
    message = messages(templated).parse(
        **asked, messages=MESSAGES, max_tokens=500, output_format=Verdict, thinking={"type": "disabled"}
    )
    assert isinstance(response.output_parsed, Verdict) and isinstance(message.parsed_output, Verdict)


def test_an_error_after_the_first_token_is_raised_by_both_clients(templated):
    # No grammar holds uniqueItems, so the finished answer fails.
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    asked = {"model": BASE, "stream": True, "extra_body": {"guided_json": schema, "reasoning_effort": "none"}}
    with pytest.raises(openai.APIError, match="uniqueItems"):
        list(responses(templated).create(input="Go.", **asked))
    with pytest.raises(anthropic.APIStatusError, match="uniqueItems"):
        list(messages(templated).create(messages=MESSAGES, max_tokens=500, **asked))


def user_says(*content):
    return [{"role": "user", "content": list(content)}]


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"input": user_says({"type": "input_file"})}, "input[0].content[0].type"),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        ("responses", {"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ("responses", {"n": 2}, "n"),
        ("responses", {"input": []}, "input"),
        ("messages", {"messages": user_says({"type": "document"})}, "messages[0].content[0].type"),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0].type"),
        ("messages", {"thinking": {"type": "enabled"}}, "thinking.budget_tokens"),
        ("messages", {"messages": []}, "messages"),
    ],
)
def test_what_a_chat_cannot_say_is_refused_by_name(templated, route, fields, param):
    asked = {"input": "Go."} if route == "responses" else {"messages": MESSAGES}
    assert error_of(templated.http.post(f"/v1/{route}", json=asked | fields), 400)["param"] == param


def test_anthropics_header_carries_the_key(launcher, llama):
    server = Server(launcher.start("serve", llama, "--api-key", "sk-right", "--replicas", 0))
    assert messages(server, "sk-right").count_tokens(model=BASE, messages=MESSAGES).input_tokens > 0
    with pytest.raises(anthropic.AuthenticationError):
        messages(server, "sk-wrong").count_tokens(model=BASE, messages=MESSAGES)
