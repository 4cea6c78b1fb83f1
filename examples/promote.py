"""Trains a version, compares it with the base and the active version, and promotes it if it wins."""

import argparse
import json
import sys
import warnings
from pathlib import Path
from statistics import fmean
from typing import Any

import lorafleet

HELD_OUT = 6
Chat = list[dict[str, str]]


def answer_logprobs(client: lorafleet.Client, model: str, chat: Chat) -> list[float]:
    def tokens_of(messages: Chat, **fields: bool) -> list[int]:
        body = {"model": model, "messages": messages, **fields}
        reply: Any = client.post(str(client.base_url.join("../tokenize")), body=body, cast_to=object)
        return list(reply["tokens"])

    # openai calls completions deprecated, but chat cannot score a given text.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        whole = tokens_of(chat, add_generation_prompt=False, continue_final_message=True)
        reply = client.completions.create(model=model, prompt=whole, max_tokens=0, echo=True, logprobs=0)
    logprobs = reply.choices[0].logprobs
    assert logprobs and logprobs.token_logprobs
    return logprobs.token_logprobs[len(tokens_of(chat[:-1])) :]


def held_out_loss(client: lorafleet.Client, model: str, lines: list[dict[str, Chat]]) -> float:
    return -fmean(logprob for line in lines for logprob in answer_logprobs(client, model, line["messages"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="my-robot", help="the adapter's name on the server")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data" / "robot.jsonl")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--url")
    options = parser.parse_args()

    client = lorafleet.Client(options.url)
    lines = [json.loads(line) for line in options.data.read_text("utf-8-sig").splitlines() if line.strip()]
    # Requests for the name go on as before: only those that name a staged version reach it.
    job = client.training.start(
        options.name, lines[HELD_OUT:], stage=True, epochs=options.epochs, learning_rate=options.learning_rate
    )
    staged = client.adapters.get(str(client.training.wait(job).fine_tuned_model))
    rivals = [job.model] + ([f"{staged.name}@{staged.active_version}"] if staged.active_version else [])
    losses = {name: held_out_loss(client, name, lines[:HELD_OUT]) for name in [*rivals, staged.pinned]}
    for name, loss in losses.items():
        print(f"{name}: held-out loss {loss:.3f}")

    if losses[staged.pinned] >= min(losses[name] for name in rivals):
        client.adapters.delete(staged.pinned)
        sys.exit(f"{staged.pinned} is no better, and is deleted")
    client.adapters.activate(staged.pinned)
    print(f"{staged.pinned} is promoted")


if __name__ == "__main__":
    main()
