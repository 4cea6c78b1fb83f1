"""Compares a real model's tokens a second with and without speculation, and prints one JSON line a case.

The prompts are model-written. Other flags go to both servers.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from concurrency import BIN_DIR, receive, send, wait_until_ready

Json = dict[str, Any]

NOTICE = (
    "The ferry to Skarvik will not run on Tuesday, because the harbour is being dredged. Passengers who hold "
    "a ticket for that day can use it on the bus, which leaves from the old customs house at a quarter past "
    "each hour. Bicycles travel free of charge, but there is room for only six. The ticket office stays open "
    "until five, and the cafe beside it will serve soup and coffee to anyone who has to wait. We expect the "
    "normal timetable to resume on Wednesday morning, unless the wind delays the work."
)
CODE = """def merge_totals(rows, limit):
    totals = {}
    for row in rows:
        name = row["customer"].strip().lower()
        totals[name] = totals.get(name, 0) + row["amount"]
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    return [(name, round(total, 2)) for name, total in ranked[:limit]]
"""
TOPICS = [
    f"Write a short {form} about {subject}."
    for form in ("story", "essay", "letter", "speech")
    for subject in ("a lighthouse", "bread", "learning to swim", "the first snow")
]
FREE: Json = {"temperature": 0.8, "max_tokens": 96}
SCHEMA = {
    "type": "object",
    "properties": {
        "cancelled_service_destination": {"type": "string", "maxLength": 30},
        "replacement_vehicle": {"enum": ["a bus from the customs house", "a later ferry"]},
        "bicycles_allowed_per_departure": {"type": "integer"},
    },
    "required": ["cancelled_service_destination", "replacement_vehicle", "bicycles_allowed_per_departure"],
    "additionalProperties": False,
}


def chat(prompt: str, begun: str = "", **fields: Any) -> Json:
    """A small model needs to be started on its answer."""
    messages = [{"role": "user", "content": prompt}]
    if begun:
        messages.append({"role": "assistant", "content": begun})
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    return {"messages": messages, "temperature": 0, "max_tokens": 100, "seed": 1} | fields


# Each is a list of waves, and a wave's requests are sent at once.
CASES: dict[str, list[list[Json]]] = {
    "edit text": [
        [chat(f"{NOTICE}\n\nRepeat this, but for Friday.", "The ferry to Skarvik will not run on Friday")]
    ],
    "edit code": [
        [chat(f"{CODE}\nRename the function to top_customers.", "def top_customers(rows, limit):")]
    ],
    "schema": [[chat(f"{NOTICE}\n\nGive the facts as JSON.", structured_outputs={"json": SCHEMA})]],
    "free text": [[chat(topic, **FREE)] for topic in TOPICS[::5]],
    "free text, 16 requests": [[chat(topic, **FREE) for topic in TOPICS]],
}


@contextlib.contextmanager
def serving(model: str, flags: Sequence[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as temporary:
        log = Path(temporary) / "log"
        command = [str(BIN_DIR / "lorafleet"), "serve", model, "--port=0", f"--data-dir={temporary}/data"]
        with (
            log.open("wb") as output,
            subprocess.Popen([*command, *flags], stdout=output, stderr=output) as server,
        ):
            try:
                yield wait_until_ready(server, log)
            finally:
                server.terminate()


def run(address: str, waves: list[list[Json]]) -> tuple[float, list[str]]:
    """The generated tokens a second, and the texts."""
    replies: list[Json] = []
    started = time.perf_counter()
    for wave in waves:
        replies += map(receive, [send(address, "/v1/chat/completions", body) for body in wave])
    rate = sum(reply["usage"]["completion_tokens"] for reply in replies) / (time.perf_counter() - started)
    return rate, [reply["choices"][0]["message"]["content"] for reply in replies]


def measure(addresses: dict[str, str], waves: list[list[Json]], repeats: int) -> Json:
    """The first run is not timed. It leaves the prompts in the prefix cache."""
    before = receive(send(addresses["on"], "/v1/cluster"))["replicas"][0]
    if run(addresses["on"], waves)[1] != run(addresses["off"], waves)[1] and before["device"].startswith(
        "CPU"
    ):
        sys.exit("speculation changed a reply")
    after = receive(send(addresses["on"], "/v1/cluster"))["replicas"][0]
    rates: dict[str, list[float]] = {"on": [], "off": []}
    for repeat in range(repeats):
        for mode in sorted(rates, reverse=repeat % 2 == 1):
            rates[mode].append(run(addresses[mode], waves)[0])
    return {
        "ratio": round(statistics.median(on / off for on, off in zip(*rates.values(), strict=True)), 2),
        "tokens_per_s": {mode: round(statistics.median(each), 1) for mode, each in rates.items()},
        **{name: after[name] - before[name] for name in ("draft_tokens", "accepted_tokens")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--case", choices=CASES, action="append", help="repeatable; all by default")
    parser.add_argument("--repeats", type=int, default=5)
    options, flags = parser.parse_known_args()
    with contextlib.ExitStack() as stack:
        addresses = {
            mode: stack.enter_context(serving(options.model, [f"--speculation={mode}", *flags]))
            for mode in ("on", "off")
        }
        for case in options.case or CASES:
            print(json.dumps({"case": case} | measure(addresses, CASES[case], options.repeats)), flush=True)


if __name__ == "__main__":
    main()
