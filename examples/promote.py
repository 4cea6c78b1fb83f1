"""Trains with PEFT, uploads, compares with the base and the active version, and promotes if it wins."""

import argparse
import sys
import warnings
from statistics import fmean

import lorafleet
import torch
from peft import LoraConfig, get_peft_model
from train_adapters import VOICES, Example, read_examples, train
from transformers import AutoModelForCausalLM, AutoTokenizer

HELD_OUT = 6


def served_loss(client: lorafleet.Client, model: str, examples: list[Example]) -> float:
    """The cross-entropy of the answers, as the server computes it."""
    prompts = [example.prompt + example.answer for example in examples]
    # openai calls completions deprecated, but chat cannot score a given text.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        reply = client.completions.create(model=model, prompt=prompts, max_tokens=0, echo=True, logprobs=0)
    scores = []
    for example, choice in zip(examples, reply.choices, strict=True):
        assert choice.logprobs and choice.logprobs.token_logprobs
        scores += choice.logprobs.token_logprobs[len(example.prompt) :]
    return -fmean(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="my-robot", help="the adapter's name on the server")
    parser.add_argument("--voice", choices=VOICES, default="robot")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--base", help="a folder or a Hugging Face id; the server's MODEL by default")
    parser.add_argument("--url")
    arguments = parser.parse_args()
    client = lorafleet.Client(arguments.url)
    base = client.models.list().data[0]
    checkpoint = arguments.base or str(base.to_dict()["root"])

    torch.manual_seed(0)
    voice = VOICES[arguments.voice]
    config = LoraConfig(r=voice.lora_rank, lora_alpha=2 * voice.lora_rank, target_modules=list(voice.targets))
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(checkpoint), config)
    examples = read_examples(AutoTokenizer.from_pretrained(checkpoint), arguments.voice)
    train(model, examples[HELD_OUT:], arguments.epochs)

    # Requests for the name go on as before: only those that name this version reach it.
    staged = client.adapters.upload(arguments.name, model, stage=True)
    rivals = [base.id] + ([f"{staged.name}@{staged.active_version}"] if staged.active_version else [])
    losses = {name: served_loss(client, name, examples[:HELD_OUT]) for name in [*rivals, staged.pinned]}
    for name, loss in losses.items():
        print(f"{name}: held-out loss {loss:.3f}")

    if losses[staged.pinned] >= min(losses[name] for name in rivals):
        client.adapters.delete(staged.pinned)
        sys.exit(f"{staged.pinned} is no better, and is deleted")
    client.adapters.activate(staged.pinned)
    print(f"{staged.pinned} is promoted")


if __name__ == "__main__":
    main()
