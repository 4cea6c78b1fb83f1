"""Sorts support tickets into a fixed form, all at once. The server lets the model write nothing else."""

import argparse
import asyncio
from typing import Literal

import lorafleet
from pydantic import BaseModel

TICKETS = (
    "I was charged twice this month.",
    "The app crashes at every start, and our shop opens in an hour!",
)


class Triage(BaseModel):
    topic: Literal["billing", "bug", "other"]
    urgent: bool


async def triage(client: lorafleet.AsyncClient, model: str, ticket: str) -> Triage:
    reply = await client.chat.completions.parse(
        model=model,
        messages=[
            {"role": "user", "content": f"Give the topic of this ticket, and whether it is urgent: {ticket}"}
        ],
        response_format=Triage,
        temperature=0,
    )
    parsed = reply.choices[0].message.parsed
    assert parsed is not None
    return parsed


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="an adapter; the base by default")
    parser.add_argument("--url")
    arguments = parser.parse_args()
    async with lorafleet.AsyncClient(arguments.url) as client:
        model = arguments.model or (await client.models.list()).data[0].id
        forms = await asyncio.gather(*(triage(client, model, ticket) for ticket in TICKETS))
    for ticket, form in zip(TICKETS, forms, strict=True):
        print(f"{form.model_dump_json()}  {ticket}")


if __name__ == "__main__":
    asyncio.run(main())
