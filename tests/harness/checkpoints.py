"""Small seeded checkpoints of every family, written by transformers so that the files are the real format."""

import copy
import random
import zlib
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.pytorch_utils import Conv1D

from tests.harness.recipes import EXPERT_RECIPES, RECIPES, VARIED_RECIPES
from tests.harness.tokenizer import EOS_TOKEN_ID, SPECIAL_TOKENS, VOCAB_SIZE, save_tokenizer

LINEAR_GAIN = 1.2  # Attention scores then spread by about 1.5, so positions and windows matter.
LOGIT_SPREAD = 2.5

TOKENS = {"vocab_size": VOCAB_SIZE, "bos_token_id": 0, "eos_token_id": EOS_TOKEN_ID, "pad_token_id": None}


def seeded(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def random_prompt(length: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(len(SPECIAL_TOKENS), VOCAB_SIZE), k=length)


def model_class(config: Any) -> Any:
    return AutoModelForImageTextToText if hasattr(config, "text_config") else AutoModelForCausalLM


def load_model(checkpoint: Path, dtype: torch.dtype) -> Any:
    config = AutoConfig.from_pretrained(checkpoint)
    # The faster implementations leave out the cap on attention's scores.
    attention = "eager" if getattr(config, "attn_logit_softcapping", None) else None
    return model_class(config).from_pretrained(checkpoint, dtype=dtype, attn_implementation=attention)


def vector_values(name: str, module: Any, size: int, family: str) -> tuple[float, float]:
    """The mean and the spread of a parameter with one dimension."""
    if name.endswith("A_log"):
        return -2.5, 1.0  # Some heads then remember the whole of a test's prompt.
    if family.startswith("gemma4") and name.endswith("q_norm.weight"):
        return LINEAR_GAIN / size**0.5, 0.25 / size**0.5  # Nothing else scales its attention's scores.
    adds_one = type(module).__name__.startswith(("Gemma2", "Gemma3", "Qwen3_5", "Qwen3Next")) and type(
        module
    ).__name__.endswith("RMSNorm")
    return 0.0 if adds_one else 1.0, 0.25


def randomize(model: torch.nn.Module, generator: torch.Generator) -> None:
    """Leaves no parameter at a value, such as 0 or 1, that would hide its being ignored."""
    family = getattr(getattr(model, "config", None), "model_type", "")
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        if name.endswith("bias"):
            mean, spread = 0.0, 0.3
        elif parameter.ndim == 1:
            mean, spread = vector_values(name, module, len(parameter), family)
        elif family == "gpt_oss" and parameter.ndim == 3:
            # Many of the gates are then clamped.
            mean, spread = 0.0, (4 if "gate_up" in name else 0.1) / parameter.shape[1] ** 0.5
        elif isinstance(module, torch.nn.Embedding) or name == "lm_head.weight":
            mean, spread = 0.0, LOGIT_SPREAD / parameter.shape[1] ** 0.5
        else:
            mean, spread = 0.0, LINEAR_GAIN / parameter.shape[0 if isinstance(module, Conv1D) else -1] ** 0.5
        parameter.data.normal_(mean, spread, generator=generator)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.3, generator=generator)
        elif name.endswith("layer_scalar"):
            buffer.uniform_(0.5, 0.9, generator=generator)


def save_checkpoint(name: str, folder: Path, **changes: Any) -> Path:
    """Writes the recipe of that name, with `changes` to its config and with its tokenizer, into `folder`."""
    recipe = (RECIPES | EXPERT_RECIPES | VARIED_RECIPES)[name]
    settings = TOKENS | copy.deepcopy(recipe.config | changes)
    if settings.get("hidden_size_per_layer_input"):
        settings["vocab_size_per_layer_input"] = VOCAB_SIZE
    config = AutoConfig.for_model(recipe.model_type, **settings)
    if recipe.wrapper:
        model_type, others = copy.deepcopy(recipe.wrapper)
        config = AutoConfig.for_model(model_type, text_config=config.to_dict(), **others)
    model = model_class(config).from_config(config)
    randomize(model, seeded(name))
    model.to(recipe.stored_dtype).save_pretrained(folder, max_shard_size=recipe.max_shard_size)
    save_tokenizer(folder)
    return folder
