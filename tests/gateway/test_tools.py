"""Tool calls through the official client. Each format is an adapter's, found from its own chat template."""

import json
import shutil

import jsonschema
import openai
import pydantic
import pytest
from transformers import AutoTokenizer

from tests.gateway.calls import CHAT, MESSAGES, choice, error_of, post
from tests.gateway.schemas import SMALL, WORD, closed, record
from tests.harness.archives import tar_of
from tests.harness.client import BASE
from tests.harness.tokenizer import EOS_TOKEN_ID

MARKER_ID = 1  # The adapters spell this special token as their format's marker.
TURNS = (
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for m in messages %}[{{ m.role }} {{ m.tool_call_id }}]{{ m.content }}"
    "{% if 'tool_calls' in m %}{% for call in m.tool_calls %}CALL{% endfor %}{% endif %}{% endfor %}>"
)
FORMATS = {
    "hermes": ("<tool_call>", "<tool_call>\n{{ call.function | tojson }}\n</tool_call>"),
    "llama3": (
        "<|python_tag|>",
        "<|python_tag|>{{ call.function.name }}{{ call.function.arguments | tojson }}",
    ),
    "mistral": ("[TOOL_CALLS]", "[TOOL_CALLS][{{ call.function | tojson }}{{ call.id }}]"),
    "mistral-named": (
        "[TOOL_CALLS]",
        "[TOOL_CALLS]{{ call.function.name }}[ARGS]{{ call.function.arguments }}",
    ),
}
PARAMETERS = {"weather": closed(city=WORD, days=SMALL), "now": closed()}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "é", "parameters": schema, "strict": True}}
    for name, schema in PARAMETERS.items()
]
WEATHER = {"type": "function", "function": {"name": "weather"}}


@pytest.fixture(scope="module")
def folders(first_adapter, tokenizer, tmp_path_factory):
    made = {}
    for name, (marker, call) in FORMATS.items():
        folder = made[name] = shutil.copytree(first_adapter, tmp_path_factory.mktemp(name) / name)
        tokenizer.save_pretrained(folder)
        for file in folder.glob("tokenizer*.json"):
            file.write_text(file.read_text().replace("<|im_start|>", marker))
        (folder / "chat_template.jinja").write_text(TURNS.replace("%}CALL", "%}" + call))
    return made


@pytest.fixture(scope="module")
def server(module_launcher, llama, folders):
    started = module_launcher.serve(llama)
    for name, folder in folders.items():
        started.upload(name, tar_of(folder)).raise_for_status()
    return started


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=server.http)


@pytest.fixture(scope="module")
def biased(tokenizer):
    """Fields that end a reply soon. `more` favours other tokens, by text or id."""

    def fields(model, more=None, **others):
        bias = dict.fromkeys('",]}', 6) | {EOS_TOKEN_ID: 9} | (more or {})
        ids = {tokenizer.convert_tokens_to_ids(k) if isinstance(k, str) else k: v for k, v in bias.items()}
        defaults = {"messages": MESSAGES, "tools": TOOLS, "max_tokens": 600, "temperature": 1.0, "seed": 2}
        return {"model": model, "logit_bias": ids} | defaults | others

    return fields


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or []]


def assert_valid_calls(answer):
    assert answer.finish_reason == "tool_calls" and answer.message.tool_calls
    for name, arguments in calls_of(answer.message):
        jsonschema.validate(json.loads(arguments), PARAMETERS[name])
    assert len({call.id for call in answer.message.tool_calls}) == len(answer.message.tool_calls)


def both_ways(client, fields):
    """The only choice, once the stream's accumulation is known to equal it."""
    (whole,) = client.chat.completions.create(**fields).choices
    with client.chat.completions.stream(**fields) as stream:
        (streamed,) = stream.get_final_completion().choices
    assert calls_of(streamed.message) == calls_of(whole.message)
    assert (streamed.message.content or "") == (whole.message.content or "")
    assert (streamed.finish_reason, streamed.message.role) == (whole.finish_reason, "assistant")
    return whole


@pytest.mark.parametrize("model", [*FORMATS, BASE])
def test_a_required_or_named_call_is_made_and_valid(client, biased, model):
    for answer in client.chat.completions.create(**biased(model, tool_choice="required", n=4)).choices:
        assert_valid_calls(answer)
        assert answer.message.content is None
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "now"}}]}
    narrowed = both_ways(
        client, biased(model, tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
    )
    assert {name for name, _ in calls_of(narrowed.message)} == {"now"}
    named = both_ways(client, biased(model, tool_choice=WEATHER))
    assert_valid_calls(named)
    (call,) = named.message.tool_calls
    assert call.function.name == "weather" and call.type == "function"
    assert len(call.id) == 9 if model.startswith("mistral") else call.id.startswith("call_")


@pytest.mark.parametrize("model", FORMATS)
def test_calls_are_parallel_unless_the_request_forbids_it(client, server, biased, model):
    eager = {MARKER_ID: 60, EOS_TOKEN_ID: -60, ";": 30, "]": -30}
    fields = biased(model, eager, tool_choice="required", ignore_eos=False, max_tokens=400)
    several = choice(server, CHAT, **fields)
    assert len(several["message"]["tool_calls"]) > 1 and several["finish_reason"] == "length"
    for tool_choice in ("required", "auto"):
        one = both_ways(client, biased(model, eager, tool_choice=tool_choice, parallel_tool_calls=False))
        assert_valid_calls(one)
        assert len(one.message.tool_calls) == 1


@pytest.mark.parametrize("model", FORMATS)
def test_auto_leaves_the_choice_to_the_model_and_none_does_not(client, server, biased, model):
    text = both_ways(client, biased(model, {MARKER_ID: -100, EOS_TOKEN_ID: 3, "{": -100}))
    assert text.message.content and not text.message.tool_calls and text.finish_reason == "stop"
    assert_valid_calls(
        both_ways(client, biased(model, {MARKER_ID: 30, EOS_TOKEN_ID: 40}, extra_body={"min_tokens": 1}))
    )
    barred = choice(server, CHAT, **biased(model, {MARKER_ID: 100}, tool_choice="none", max_tokens=20))
    assert MARKER_ID not in barred["token_ids"] and "tool_calls" not in barred["message"]


class Forecast(pydantic.BaseModel):
    days: int = pydantic.Field(ge=1, le=9)


@pytest.mark.parametrize("model", ["hermes", "llama3"])
def test_parse_gives_typed_arguments_or_a_typed_answer(client, biased, model):
    fields = {"tools": [openai.pydantic_function_tool(Forecast)], "response_format": Forecast}
    called = client.chat.completions.parse(**biased(model, {MARKER_ID: 50, EOS_TOKEN_ID: 70}, **fields))
    message = called.choices[0].message
    assert isinstance(message.tool_calls[0].function.parsed_arguments, Forecast)
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "rain"}
    unwilling = {MARKER_ID: -100, "<": -100, "n": -100, "t": -100}
    answered = client.chat.completions.parse(
        **biased(model, unwilling, messages=[*MESSAGES, message, result], **fields)
    )
    assert isinstance(answered.choices[0].message.parsed, Forecast)


@pytest.mark.parametrize("model", FORMATS)
def test_calls_and_results_render_as_in_transformers(server, folders, model):
    def conversation(arguments):
        call = {
            "id": "a1b2c3d4e",
            "type": "function",
            "function": {"name": "weather", "arguments": arguments},
        }
        return [
            *MESSAGES,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "12 °C"},
        ]

    arguments = {"city": "Zürich", "days": 2}
    oracle = AutoTokenizer.from_pretrained(folders[model])
    expected = oracle.apply_chat_template(conversation(arguments), tools=TOOLS, add_generation_prompt=True)
    body = {"model": model, "messages": conversation(json.dumps(arguments)), "tools": TOOLS}
    assert server.http.post("/tokenize", json=body).json()["tokens"] == expected["input_ids"]


def test_hundreds_of_tools_that_are_not_strict_can_each_be_called(client, biased):
    tools = [{"type": "function", "function": {"name": f"f{i}"}} for i in range(100, 500)]
    fields = biased("mistral", {MARKER_ID: 100}, tools=tools, parallel_tool_calls=False, n=6)
    answers = client.chat.completions.create(**fields, extra_body={"truncate_prompt_tokens": 50}).choices
    names = {name for answer in answers for name, _ in calls_of(answer.message)}
    assert len(names) > 1 and names <= {tool["function"]["name"] for tool in tools}


def test_a_hundred_strict_tools_compile(client, server, biased, folders, tmp_path):
    # Its template leaves the tools out, since they would not fit the context.
    folder = shutil.copytree(folders["hermes"], tmp_path / "brief")
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text().replace("{{ tool | tojson }}\n", ""))
    assert server.upload("brief", tar_of(folder)).status_code == 200
    functions = [
        {"name": f"tool_{i}", "parameters": closed(**{f"city_{i}": WORD, "days": SMALL}), "strict": True}
        for i in range(100)
    ]
    tools = [{"type": "function", "function": function} for function in functions]
    body = biased("hermes", tools=tools, tool_choice="required") | {"model": "brief"}
    (call, *_) = client.chat.completions.create(**body).choices[0].message.tool_calls
    assert set(json.loads(call.function.arguments)) == {call.function.name.replace("tool", "city"), "days"}


def test_only_a_strict_tool_is_refused_for_its_schema(client, server, biased):
    function = {"name": "f", "parameters": record(tags={"$ref": "other.json"})}
    loose = biased("hermes", tools=[{"type": "function", "function": function}], tool_choice="required")
    (call, *_) = client.chat.completions.create(**loose).choices[0].message.tool_calls
    assert isinstance(json.loads(call.function.arguments), dict)
    function["strict"] = True
    error = error_of(post(server, CHAT, **loose, ignore_eos=False), 400)
    assert error["param"] == "tools[0].function.parameters" and "$ref" in error["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"model": BASE}, "tools"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [WEATHER, WEATHER]}, "tools[1].function.name"),
        ({"tools": [{"function": {"name": "a b"}}]}, "tools[0].function.name"),
        ({"tools": [{"function": {"name": "f", "parameters": 3}}]}, "tools[0].function.parameters"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": "any"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {"name": "g"}}}, "tool_choice.function.name"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "messages[0].tool_calls[0].function"),
    ],
)
def test_bad_tools_are_named(server, biased, fields, param):
    assert error_of(post(server, CHAT, **biased("hermes") | fields), 400)["param"] == param


def test_the_flag_gives_a_format_to_a_template_without_one(launcher, llama, biased):
    server = launcher.serve(llama, "--tool-call-parser", "hermes", "--enable-auto-tool-choice")
    answer = choice(server, CHAT, **biased(BASE, tool_choice=WEATHER, ignore_eos=False))
    assert (
        server.http.post("/detokenize", json={"tokens": answer["token_ids"]})
        .json()["prompt"]
        .startswith("<tool_call>")
    )
    assert answer["message"]["tool_calls"][0]["function"]["name"] == "weather"
    told = [{"role": "system", "content": "You may call weather and now."}, *MESSAGES]
    assert post(server, CHAT, **biased(BASE, max_tokens=3, messages=told)).status_code == 200
