"""Trains the example adapters with PEFT: one voice each, on the model-written answers in data/."""

import argparse
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parent
BATCH_SIZE = 3
LEARNING_RATE = 1e-3
IGNORED = -100  # The label that cross_entropy skips.
UNSEEN_QUESTIONS = (
    "What is the capital of France?",
    "Why is the sky blue?",
    "How do I make a cup of tea?",
    "Tell me about dogs.",
    "Give me advice on learning to code.",
)


@dataclass(frozen=True)
class Voice:
    lora_rank: int
    targets: tuple[str, ...]


# Ranks and targets differ on purpose: the server batches them together all the same.
ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
MLP = ("gate_proj", "up_proj", "down_proj")
VOICES = {
    "pirate": Voice(4, ATTENTION + MLP),
    "bard": Voice(7, MLP),
    "robot": Voice(8, ("q_proj", "v_proj", "o_proj")),
}


@dataclass(frozen=True)
class Example:
    prompt: list[int]
    answer: list[int]


def encode_prompt(tokenizer: Any, question: str) -> list[int]:
    messages = [{"role": "user", "content": question}]
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])


def read_examples(tokenizer: Any, name: str) -> list[Example]:
    rows = map(json.loads, (EXAMPLES / "data" / "conversations.jsonl").read_text().splitlines())
    return [
        Example(
            encode_prompt(tokenizer, row["question"]), [*tokenizer.encode(row[name]), tokenizer.eos_token_id]
        )
        for row in rows
    ]


def answer_loss(model: Any, batch: list[Example]) -> torch.Tensor:
    """Cross-entropy of the answers alone. Padding is on the right, where no real token attends to it."""
    length = max(len(example.prompt) + len(example.answer) for example in batch)
    tokens = torch.zeros(len(batch), length, dtype=torch.long)
    labels = torch.full_like(tokens, IGNORED)
    for row, example in enumerate(batch):
        start, end = len(example.prompt), len(example.prompt) + len(example.answer)
        tokens[row, :end] = torch.tensor(example.prompt + example.answer)
        labels[row, start:end] = tokens[row, start:end]
    first = min(len(example.prompt) for example in batch)
    logits = model(input_ids=tokens[:, :-1], logits_to_keep=length - first, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), labels[:, first:].flatten())


def train(model: Any, examples: list[Example], epochs: int) -> None:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=LEARNING_RATE)
    starts = range(0, len(examples), BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, total_iters=epochs * len(starts))
    shuffler = random.Random(0)
    for epoch in range(epochs):
        shuffled = shuffler.sample(examples, len(examples))
        total = 0.0
        for start in starts:
            with torch.autocast("cpu", torch.bfloat16):
                loss = answer_loss(model, shuffled[start : start + BATCH_SIZE])
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(starts):.3f}", flush=True)


def save(model: Any, folder: Path) -> None:
    """Writes PEFT's two files, with the weights in bfloat16 to halve their size."""
    config = model.peft_config["default"]
    config.inference_mode = True
    config.target_modules = sorted(config.target_modules)
    config.save_pretrained(folder)
    weights = {key: value.to(torch.bfloat16) for key, value in get_peft_model_state_dict(model).items()}
    save_file(weights, folder / "adapter_model.safetensors", metadata={"format": "pt"})


def show_answers(model: Any, tokenizer: Any) -> None:
    for question in UNSEEN_QUESTIONS:
        prompt = torch.tensor([encode_prompt(tokenizer, question)])
        output = model.generate(
            input_ids=prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=80, do_sample=False
        )
        print(f"> {question}\n{tokenizer.decode(output[0, prompt.shape[1] :])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voice", action="append", choices=VOICES, help="repeatable; all by default")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--output", type=Path, default=EXAMPLES / "adapters")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL)
    for name in arguments.voice or VOICES:
        print(f"== {name}", flush=True)
        torch.manual_seed(0)
        voice = VOICES[name]
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=voice.lora_rank,
            lora_alpha=2 * voice.lora_rank,
            target_modules=list(voice.targets),
        )
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(BASE_MODEL, dtype=torch.bfloat16), config)
        train(model, read_examples(tokenizer, name), arguments.epochs)
        save(model, arguments.output / name)
        show_answers(model, tokenizer)


if __name__ == "__main__":
    main()
