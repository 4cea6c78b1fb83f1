"""The same two calls as each family of models writes them."""

import json
from dataclasses import dataclass

from tests.gateway.calls import calls_in, said, tool
from tests.gateway.schemas import FLAG, SMALL, record

CALLS = [
    ("weather", {"city": 'Zürich "Nord"', "days": 2, "zip": "8001"}),
    ("light", {"on": True, "rooms": ["a", "b"]}),
]
TEXT = {"type": "string"}
PARAMETERS = {
    "weather": record(city=TEXT, days=SMALL, zip=TEXT),
    "light": record(on=FLAG, rooms={"type": "array", "items": TEXT}),
}
TOOLS = [tool(name, schema, description="A tool.") for name, schema in PARAMETERS.items()]
STRICT_TOOLS = [tool(name, schema, description="A tool.", strict=True) for name, schema in PARAMETERS.items()]


@dataclass
class Format:
    sign: str  # What gives it away in a template.
    markers: list[str]
    reply: str


def each(pattern, separator=""):
    calls = [(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in CALLS]
    return separator.join(
        pattern.replace("NAME", name).replace("JSON", arguments) for name, arguments in calls
    )


def xml(name, arguments):
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def glm(name, arguments, gap):
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    members = "".join(
        f"<arg_key>{key}</arg_key>{gap}<arg_value>{value}</arg_value>{gap}" for key, value in values.items()
    )
    return f"<tool_call>{name}{gap}{members}</tool_call>"


def gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(gemma, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else json.dumps(value)


def python(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


OBJECT = '{"name": "NAME", "arguments": JSON}'
TAGS = ["<tool_call>", "</tool_call>"]
DEEPSEEK = [
    f"<\uff5ctool▁{word}\uff5c>" for word in ("calls▁begin", "call▁begin", "sep", "call▁end", "calls▁end")
]
ALL, ONE, SEPARATOR, ONE_END, ALL_END = DEEPSEEK

GLM = [*TAGS, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]
KIMI = [
    f"<|tool_{word}|>"
    for word in ("calls_section_begin", "call_begin", "call_argument_begin", "call_end", "calls_section_end")
]
HARMONY = ["<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>"]
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
HARMONY_CALL = "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>" + json.dumps(
    CALLS[0][1], ensure_ascii=False
)
FORMATS = {
    "glm-4.5": Format("<tool_call><arg_key>", GLM, "\n".join(glm(*call, "\n") for call in CALLS)),
    "glm-4.7": Format("<tool_call><arg_key>", GLM, "".join(glm(*call, "") for call in CALLS)),
    "gemma4": Format(
        "<|tool_call>",
        ["<|tool_call>", "<tool_call|>", '<|"|>'],
        "".join(f"<|tool_call>call:{name}{gemma(arguments)}<tool_call|>" for name, arguments in CALLS),
    ),
    "granite": Format("<|tool_call|>", ["<|tool_call|>"], f"<|tool_call|>[{each(OBJECT, ', ')}]"),
    "kimi": Format(
        KIMI[0], KIMI, KIMI[0] + each(f"{KIMI[1]}functions.NAME:12{KIMI[2]}JSON{KIMI[3]}") + KIMI[4]
    ),
    "hermes": Format("<tool_call>", TAGS, each(f"<tool_call>\n{OBJECT}\n</tool_call>", "\n")),
    "xml": Format("<tool_call><function=", TAGS, "\n".join(xml(*call) for call in CALLS)),
    "llama3": Format(
        "<|python_tag|>", ["<|python_tag|>"], each('{"name": "NAME", "parameters": JSON}', "; ")
    ),
    "mistral": Format("[TOOL_CALLS]", ["[TOOL_CALLS]"], f"[TOOL_CALLS][{each(OBJECT, ', ')}]"),
    "mistral-named": Format(
        "[TOOL_CALLS][ARGS]", ["[TOOL_CALLS]", "[ARGS]"], each("[TOOL_CALLS]NAME[ARGS]JSON")
    ),
    "deepseek-v3": Format(
        ALL + "```json",
        DEEPSEEK,
        ALL + each(f"{ONE}function{SEPARATOR}NAME\n```json\nJSON\n```{ONE_END}", "\n") + ALL_END,
    ),
    "deepseek-v3.1": Format(ALL, DEEPSEEK, ALL + each(f"{ONE}NAME{SEPARATOR}JSON{ONE_END}") + ALL_END),
    "python": Format("[func_name1(", [], f"[{', '.join(python(*call) for call in CALLS)}]"),
}


def assert_two_calls_after_thinking(server, thought="Both.", **fields):
    for tools, tool_choice in ((TOOLS, "auto"), (STRICT_TOOLS, "auto"), (STRICT_TOOLS, "required")):
        message = said(server, tools=tools, tool_choice=tool_choice, **fields)
        assert calls_in(message) == CALLS, (tool_choice, message)
        assert (message.get("reasoning"), message["content"], message["finish_reason"]) == (
            thought,
            None,
            "tool_calls",
        )
    assert calls_in(said(server, tools=TOOLS, parallel_tool_calls=False, **fields)) == CALLS[:1]
