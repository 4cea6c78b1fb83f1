"""Asks the base model and every adapter the same question at once, through the official OpenAI client."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    arguments = parser.parse_args()
    client = OpenAI(base_url=arguments.url, api_key=os.environ.get("LORAFLEET_API_KEY", "none"))

    def ask(model: str) -> str | None:
        reply = client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": arguments.question}],
            temperature=0,
            max_completion_tokens=100,
        )
        return reply.choices[0].message.content

    # The requests overlap, so the server computes them all in the same steps.
    models = [model.id for model in client.models.list()]
    with ThreadPoolExecutor(len(models)) as pool:
        for model, answer in zip(models, pool.map(ask, models), strict=True):
            print(f"{model}: {answer}\n")


if __name__ == "__main__":
    main()
