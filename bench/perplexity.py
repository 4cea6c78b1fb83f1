"""Prints a real model's perplexity on a text file. Other flags go to the server."""

import argparse
import json
import math
import statistics
from pathlib import Path

from concurrency import receive, send
from speculation import serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--windows", type=int, default=16, help="how many are scored, from the start")
    parser.add_argument("--window-tokens", type=int, default=512)
    options, flags = parser.parse_known_args()
    size = options.window_tokens
    logprobs: list[float] = []
    with serving(options.model, flags) as address:
        text = options.text.read_text(encoding="utf-8-sig")
        tokens = receive(send(address, "/tokenize", {"prompt": text}))["tokens"][: options.windows * size]
        for start in range(0, len(tokens) - 1, size):
            body = {"prompt": tokens[start : start + size], "max_tokens": 0, "echo": True, "logprobs": 0}
            (choice,) = receive(send(address, "/v1/completions", body))["choices"]
            logprobs += choice["logprobs"]["token_logprobs"][1:]
    perplexity = round(math.exp(-statistics.fmean(logprobs)), 3)
    print(json.dumps({"flags": flags, "tokens": len(logprobs), "perplexity": perplexity}))


if __name__ == "__main__":
    main()
