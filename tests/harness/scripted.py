"""A toy GPT-2 whose greedy reply is a given text, unless a mask bars it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from tests.harness.tokenizer import EOS_TOKEN_ID, save_tokenizer

PROMPT_TOKENS = 8
SPARE_POSITIONS = 64
WIDTH = 64


@dataclass
class Script:
    folder: Path
    prompt_lengths: list[int]  # A prompt of this many tokens gets the reply with the same index.


def save_script(
    folder: Path, replies: Sequence[str], template: str | None = None, special: Sequence[str] = ()
) -> Script:
    """Each position's embedding is a large multiple of that of the token which should come next."""
    save_tokenizer(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.chat_template = template or tokenizer.chat_template
    tokenizer.save_pretrained(folder)

    following = [EOS_TOKEN_ID] * (PROMPT_TOKENS - 1)
    prompt_lengths = []
    for reply in replies:
        prompt_lengths.append(len(following) + 1)
        following += [*tokenizer.encode(reply, add_special_tokens=False), EOS_TOKEN_ID]
    following += [EOS_TOKEN_ID] * SPARE_POSITIONS

    torch.manual_seed(0)
    sizes = {
        "vocab_size": len(tokenizer),
        "n_positions": len(following),
        "n_embd": WIDTH,
        "n_layer": 1,
        "n_head": 1,
    }
    model = GPT2LMHeadModel(GPT2Config.from_dict(sizes | {"bos_token_id": 0, "eos_token_id": EOS_TOKEN_ID}))  # type: ignore[no-untyped-call]
    weights = model.state_dict()
    embedding = torch.nn.functional.layer_norm(torch.randn(len(tokenizer), WIDTH), [WIDTH])
    weights["transformer.wte.weight"].copy_(embedding)
    weights["transformer.wpe.weight"].copy_(2000 * embedding[following])
    model.save_pretrained(folder)
    return Script(folder, prompt_lengths)
