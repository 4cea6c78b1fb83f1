"""Short ways to call the gateway over plain HTTP."""

import json

from tests.harness.client import BASE
from tests.harness.scripted import PROMPT_TOKENS

PROMPT = "The user asks and the assistant"
MESSAGES = [{"role": "user", "content": "Which adapters share one batch?"}]
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"


def body(route=COMPLETIONS, **fields):
    """By default, twelve greedy tokens."""
    prompt = {"messages": MESSAGES} if route == CHAT else {"prompt": PROMPT}
    defaults = {"max_tokens": 12, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    return {"model": BASE} | prompt | defaults | fields


def post(server, route=COMPLETIONS, **fields):
    # Unlike httpx's encoder, this one passes NaN and lone surrogates.
    return server.http.post(route, content=json.dumps(body(route, **fields)))


def reply(server, route=COMPLETIONS, **fields):
    response = post(server, route, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def choice(server, route=COMPLETIONS, **fields):
    (only,) = reply(server, route, **fields)["choices"]
    return only


def tokens(server, route=COMPLETIONS, **fields):
    return choice(server, route, **fields)["token_ids"]


def chunks(server, route=COMPLETIONS, **fields):
    response = post(server, route, stream=True, **fields)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *events, done, rest = response.content.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def error_of(response, status):
    """Asserts the status and the error's shape."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["code"] == status
    return error


def metrics(server):
    """Each sample's value, by its name and labels as written."""
    lines = server.http.get("/metrics").raise_for_status().text.splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {series: float(value) for series, value in samples}


ON_SCRIPT = {
    "truncate_prompt_tokens": PROMPT_TOKENS,
    "truncation_side": "left",
    "ignore_eos": False,
    "max_tokens": None,
}


def said(server, **fields):
    """A scripted model's chat reply, once its stream is known to add up to the same."""
    whole = choice(server, CHAT, **ON_SCRIPT | fields)
    message = whole["message"]
    streamed = [chunk["choices"][0] for chunk in chunks(server, CHAT, **ON_SCRIPT | fields)]
    deltas = [one["delta"] for one in streamed]
    for key in ("content", "reasoning", "reasoning_content"):
        assert "".join(delta.get(key) or "" for delta in deltas) == (message.get(key) or "")
    calls = {}
    for call in (call for delta in deltas for call in delta.get("tool_calls", [])):
        function = calls.setdefault(call["index"], call["function"] | {"arguments": ""})
        function["arguments"] += call["function"]["arguments"]
    assert list(calls.values()) == [call["function"] for call in message.get("tool_calls", [])]
    assert streamed[-1]["finish_reason"] == whole["finish_reason"]
    return message | {"finish_reason": whole["finish_reason"]}


def calls_in(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def tool(name, parameters, **others):
    return {"type": "function", "function": {"name": name, "parameters": parameters} | others}
