"""Asks every model of the server the same questions, as one batch job."""

import argparse

import lorafleet

QUESTIONS = ("Why is the sky blue?", "How do I make a cup of tea?", "Tell me about dogs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url")
    client = lorafleet.Client(parser.parse_args().url)

    # Each line names its own adapter. A generator will do, so the lines need not fit in memory.
    lines = (
        lorafleet.line(
            f"{model.id} #{number}",
            model=model.id,
            messages=[{"role": "user", "content": question}],
            temperature=0,
            max_tokens=40,
        )
        for model in client.models.list()
        for number, question in enumerate(QUESTIONS, 1)
    )
    job = client.jobs.run(lines)
    for result in client.jobs.results(job):
        print(f"{result.custom_id}: {result.error.message if result.error else repr(result.text)}")


if __name__ == "__main__":
    main()
