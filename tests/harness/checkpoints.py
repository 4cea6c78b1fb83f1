"""Small seeded checkpoints of every family, written by transformers so that the files are the real format."""

import copy
import random
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

from tests.harness.tokenizer import EOS_TOKEN_ID, SPECIAL_TOKENS, VOCAB_SIZE, save_tokenizer

LONG_ROPE_ABOVE = 64
LINEAR_GAIN = 1.2  # Attention scores then spread by about 1.5, so positions and windows matter.
LOGIT_SPREAD = 2.5

TOKENS = {"vocab_size": VOCAB_SIZE, "bos_token_id": 0, "eos_token_id": EOS_TOKEN_ID, "pad_token_id": None}
# Both widths span several tiles, and end in a partial one.
SHAPES = {
    "num_hidden_layers": 2,
    "hidden_size": 384,
    "intermediate_size": 528,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + index / 20 for index in range(36)],
    "long_factor": [2 + index / 2 for index in range(36)],
}


@dataclass(frozen=True)
class Recipe:
    model_type: str
    config: dict[str, Any]
    stored_dtype: torch.dtype = torch.float32
    max_shard_size: str = "1GB"


RECIPES = {
    "llama": Recipe("llama", SHAPES),
    "llama3": Recipe(
        "llama",
        {**SHAPES, "rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
        torch.bfloat16,
        max_shard_size="1MB",
    ),
    "llama-biased": Recipe(
        "llama", {**SHAPES, "num_key_value_heads": 6, "attention_bias": True, "mlp_bias": True}, torch.float16
    ),
    "mistral": Recipe("mistral", {**SHAPES, "num_key_value_heads": 1, "sliding_window": 21}),
    "qwen2": Recipe(
        "qwen2",
        {**SHAPES, "use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1},
        torch.bfloat16,
    ),
    "qwen3": Recipe(
        "qwen3", {**SHAPES, "num_attention_heads": 4, "head_dim": 128, "tie_word_embeddings": True}
    ),
    "phi3": Recipe(
        "phi3",
        {
            **SHAPES,
            "num_attention_heads": 4,
            "original_max_position_embeddings": LONG_ROPE_ABOVE,
            "rope_parameters": LONG_ROPE,
        },
    ),
    "granite": Recipe(
        "granite",
        {
            **SHAPES,
            "embedding_multiplier": 3.0,
            "attention_multiplier": 0.09,
            "residual_multiplier": 0.6,
            "logits_scaling": 1.25,
        },
    ),
    "gpt2": Recipe("gpt2", {"n_layer": 2, "n_embd": 320, "n_head": 5, "n_positions": 512}),
}

# All of these divide over 4 ranks.
EXPERT_SHAPES = {
    "num_hidden_layers": 2,
    "hidden_size": 320,
    "intermediate_size": 256,
    "moe_intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
LATENT_SHAPES = EXPERT_SHAPES | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 40,
    "qk_rope_head_dim": 16,
    "v_head_dim": 64,
    "n_routed_experts": 12,
    "num_experts_per_tok": 4,
}
DEEPSEEK_YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 32.0,
    "original_max_position_embeddings": 64,
    "mscale": 1.0,
    "mscale_all_dim": 0.707,
}
EXPERT_RECIPES = {
    "mixtral": Recipe(
        "mixtral",
        EXPERT_SHAPES | {"num_local_experts": 5, "num_experts_per_tok": 3, "sliding_window": 29},
        torch.bfloat16,
    ),
    # Its middle layer is dense.
    "qwen3-moe": Recipe(
        "qwen3_moe",
        EXPERT_SHAPES
        | {
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "head_dim": 64,
            "num_experts": 9,
            "num_experts_per_tok": 4,
        },
        torch.bfloat16,
    ),
    # Its queries have no latent.
    "deepseek-v2": Recipe(
        "deepseek_v2",
        LATENT_SHAPES
        | {"q_lora_rank": None, "topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2}
        | {"routed_scaling_factor": 1.5, "rope_parameters": DEEPSEEK_YARN},
        torch.bfloat16,
    ),
    "deepseek-v3": Recipe(
        "deepseek_v3",
        LATENT_SHAPES
        | {
            "q_lora_rank": 128,
            "first_k_dense_replace": 1,
            "n_group": 3,
            "topk_group": 2,
            "attention_bias": True,
        }
        | {"routed_scaling_factor": 1.4, "rope_parameters": DEEPSEEK_YARN},
        torch.bfloat16,
    ),
}


def seeded(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def random_prompt(length: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(len(SPECIAL_TOKENS), VOCAB_SIZE), k=length)


def randomize(model: torch.nn.Module, generator: torch.Generator) -> None:
    """Leaves no parameter at a value, such as 0 or 1, that would hide its being ignored."""
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        if name.endswith(".bias"):
            mean, spread = 0.0, 0.3
        elif parameter.ndim == 1:
            mean, spread = 1.0, 0.25
        elif isinstance(module, torch.nn.Embedding) or name == "lm_head.weight":
            mean, spread = 0.0, LOGIT_SPREAD / parameter.shape[1] ** 0.5
        else:
            mean, spread = 0.0, LINEAR_GAIN / parameter.shape[0 if isinstance(module, Conv1D) else -1] ** 0.5
        parameter.data.normal_(mean, spread, generator=generator)
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.3, generator=generator)


def save_checkpoint(name: str, folder: Path, **changes: Any) -> Path:
    """Writes the recipe of that name, with `changes` to its config and with its tokenizer, into `folder`."""
    recipe = (RECIPES | EXPERT_RECIPES)[name]
    config = AutoConfig.for_model(recipe.model_type, **TOKENS, **copy.deepcopy(recipe.config | changes))
    model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    randomize(model, seeded(name))
    model.to(recipe.stored_dtype).save_pretrained(folder, max_shard_size=recipe.max_shard_size)
    save_tokenizer(folder)
    return folder
