"""Arguments for a stack of adapters, and the lines of a job."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

CHAT_ROUTE = "/v1/chat/completions"
ROUTE_BY_FIELD = {
    "prompt": "/v1/completions",
    "input": "/v1/embeddings",
    "query": "/v1/rerank",
    "queries": "/v1/score",
    "text_1": "/v1/score",
}
ROUTES = (CHAT_ROUTE, "/classify", *ROUTE_BY_FIELD.values())


class StackArguments(TypedDict):
    model: str
    extra_body: dict[str, Any]


def stack(adapters: Mapping[str, float] | Iterable[str], **extra_body: Any) -> StackArguments:
    """Runs several adapters at once, each at its strength: `create(**stack({"sql": 0.7, "terse": 1}), ...)`.

    It stands in for `model` and `extra_body`, so it takes the other fields of that, such as `top_k`.
    """
    names = [adapters] if isinstance(adapters, str) else adapters
    pairs = adapters.items() if isinstance(adapters, Mapping) else [(name, 1) for name in names]
    items = [{"name": name, "strength": float(strength)} for name, strength in pairs]
    # openai insists on a model. The null replaces it, and means the base whatever its name is.
    return {"model": "", "extra_body": {"model": None, "adapters": items, **extra_body}}


def line(
    custom_id: str | int, *, url: str | None = None, extra_body: Mapping[str, Any] | None = None, **body: Any
) -> dict[str, Any]:
    """A line of a job, from the fields of a request. They imply its `url`, unless that is /classify."""
    fields = {**body, **(extra_body or {})}
    return {"custom_id": str(custom_id), "method": "POST", "url": url or route_of(fields), "body": fields}


def route_of(body: Mapping[str, Any]) -> str:
    return next((route for field, route in ROUTE_BY_FIELD.items() if field in body), CHAT_ROUTE)
