"""Checks that a peer computes what lorafleet does, for the base and under each adapter.

The peer decodes greedily, and lorafleet scores its tokens. Comparing two generations instead would stop at
the first near tie.
"""

import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from concurrency import receive, send

PROMPT = "Once upon a time, in a village by the sea, there lived"
TOKENS = 16
# Of a log-probability. The peer may keep KV in float16, and in bfloat16 both sides round their activations.
TOLERANCES = {"float32": 0.01, "bfloat16": 0.1}
# The wrong adapter has to fit this many times worse than the right one.
MIN_CONTRAST = 2
# For a peer that rounds in another way. Another model's tokens would fall several times as far.
MOST_SHORTFALL = 1.5


@dataclass(frozen=True)
class Fit:
    """How a server's tokens and log-probabilities look under one of our models."""

    mean_difference: float
    worst_shortfall: float  # How far one of its tokens fell below our likeliest.


def decode(peer: str, adapter: int | None, prompt: list[int]) -> tuple[list[int], list[float]]:
    lora = [{"id": adapter or 0, "scale": float(adapter is not None)}]
    body = {"prompt": prompt, "max_tokens": TOKENS, "temperature": 0, "logprobs": 1, "lora": lora}
    entries = receive(send(peer, "/v1/completions", body))["choices"][0]["logprobs"]["content"]
    return [entry["id"] for entry in entries], [entry["logprob"] for entry in entries]


def decode_on_openvino(peer: str, prompt: list[int]) -> list[int]:
    return list(receive(send(peer, "/v1/completions", {"prompt": prompt, "max_tokens": TOKENS}))["tokens"])


def fit(ours: str, model: str, prompt: list[int], tokens: list[int], logprobs: list[float]) -> Fit:
    body = {"model": model, "prompt": prompt + tokens, "max_tokens": 0, "echo": True, "logprobs": 1}
    scores = receive(send(ours, "/v1/completions", body))["choices"][0]["logprobs"]
    own, tops = scores["token_logprobs"][len(prompt) :], scores["top_logprobs"][len(prompt) :]
    return Fit(
        statistics.mean(abs(mine - theirs) for mine, theirs in zip(own, logprobs, strict=True)),
        max(max(top.values()) - mine for mine, top in zip(own, tops, strict=True)),
    )


def check_agreement(
    ours: str, peer: str, base: str, adapters: Sequence[str], dtype: str, numbers: Sequence[int | None]
) -> dict[str, float]:
    """Exits unless they agree on each of `numbers`: places in `adapters`, or None for the base."""
    prompt = receive(send(ours, "/tokenize", {"prompt": PROMPT}))["tokens"]
    right, wrong = [], []
    for number in numbers:
        name = base if number is None else adapters[number]
        rivals = [adapters[0]] if number is None else [base, adapters[number - 1]]
        answer = decode(peer, number, prompt)
        right.append(fit(ours, name, prompt, *answer))
        wrong.append(min(fit(ours, rival, prompt, *answer).mean_difference for rival in rivals))
        if max(right[-1].mean_difference, right[-1].worst_shortfall) > TOLERANCES[dtype]:
            sys.exit(f"the peer disagrees with us on {name} in {dtype}: {right[-1]}")
        if wrong[-1] <= MIN_CONTRAST * right[-1].mean_difference:
            sys.exit(f"the peer's {name} cannot be told from {' or '.join(rivals)}: {right[-1]}, {wrong[-1]}")
    return {
        "logprob_difference": max(each.mean_difference for each in right),
        "greedy_shortfall": max(each.worst_shortfall for each in right),
        "logprob_difference_under_wrong_adapter": min(wrong),
    }


def check_greedy(ours: str, base: str, generate: Callable[[list[int]], list[int]]) -> dict[str, float]:
    """Exits unless each token that a peer generates for a prompt is near to our likeliest."""
    prompt = receive(send(ours, "/tokenize", {"prompt": PROMPT}))["tokens"]
    tokens = generate(prompt)
    shortfall = fit(ours, base, prompt, tokens, [0.0] * len(tokens)).worst_shortfall
    if shortfall > MOST_SHORTFALL:
        sys.exit(f"the peer disagrees with us: one of its tokens is {shortfall:.2f} below our likeliest")
    return {"greedy_shortfall": shortfall}
