"""Arguments for a stack of adapters, and the lines of a job."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict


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


def line(custom_id: str | int, *, extra_body: Mapping[str, Any] | None = None, **body: Any) -> dict[str, Any]:
    """A line of a job, from the arguments of `chat.completions.create` or `completions.create`."""
    fields = {**body, **(extra_body or {})}
    return {"custom_id": str(custom_id), "method": "POST", "url": route_of(fields), "body": fields}


def route_of(body: Mapping[str, Any]) -> str:
    return "/v1/completions" if "prompt" in body else "/v1/chat/completions"
