"""The configs of small models of every family."""

from dataclasses import dataclass
from typing import Any

import torch

LONG_ROPE_ABOVE = 64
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
    # The type and the other settings of a multimodal model that has this one as its text half.
    wrapper: tuple[str, dict[str, Any]] | None = None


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


SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 192,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
TOWER = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
SQUARE_IMAGES = {"vision_config": TOWER | {"image_size": 32, "patch_size": 8}}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 192}
QWEN_VL = {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [0]}}
QWEN_VL_ROPE = {
    "rope_type": "default",
    "rope_theta": 5000.0,
    "mrope_section": [12, 10, 10],
    "mrope_interleaved": True,
}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 32.0, "original_max_position_embeddings": 64}
SLIDING_THEN_FULL = {"sliding_window": 21, "layer_types": ["sliding_attention", "full_attention"]}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.12,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.25,
}
# A value head ends within its second block of the state.
DELTA = SMALL | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 40,
}
QWEN_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 128}
DELTA_EXPERTS = DELTA | QWEN_EXPERTS | {"shared_expert_intermediate_size": 128}
GEMMA4 = SMALL | SLIDING_THEN_FULL | {"head_dim": 32, "global_head_dim": 64, "final_logit_softcapping": 20.0}
GLM_EXPERTS = {
    "moe_intermediate_size": 128,
    "n_routed_experts": 6,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 1.3,
}

# Their layers differ from Llama's in more than their sizes, or they are the text half of a multimodal model.
VARIED_RECIPES = {
    "qwen3.5": Recipe(
        "qwen3_5_text", DELTA, torch.bfloat16, wrapper=("qwen3_5", {"vision_config": QWEN_TOWER})
    ),
    "qwen3.5-moe": Recipe(
        "qwen3_5_moe_text", DELTA_EXPERTS | {"linear_key_head_dim": 128, "linear_value_head_dim": 32}
    ),
    "qwen3-next": Recipe("qwen3_next", DELTA_EXPERTS | {"mlp_only_layers": [0], "linear_conv_kernel_dim": 3}),
    "qwen3-vl": Recipe(
        "qwen3_vl_text",
        SMALL | {"head_dim": 64, "rope_parameters": QWEN_VL_ROPE},
        wrapper=("qwen3_vl", QWEN_VL),
    ),
    "qwen3-vl-moe": Recipe(
        "qwen3_vl_moe_text",
        SMALL | QWEN_EXPERTS | {"head_dim": 64, "rope_parameters": QWEN_VL_ROPE},
        wrapper=("qwen3_vl_moe", QWEN_VL),
    ),
    "gemma2": Recipe(
        "gemma2",
        SMALL
        | {
            "head_dim": 64,
            "query_pre_attn_scalar": 24,
            "sliding_window": 21,
            "attn_logit_softcapping": 4.0,
            "final_logit_softcapping": 12.0,
        },
    ),
    "gemma3": Recipe(
        "gemma3_text",
        SMALL
        | SLIDING_THEN_FULL
        | {
            "head_dim": 64,
            "query_pre_attn_scalar": 40,
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
                "full_attention": {"rope_type": "linear", "rope_theta": 20000.0, "factor": 8.0},
            },
        },
        torch.bfloat16,
        wrapper=("gemma3", SQUARE_IMAGES | {"mm_tokens_per_image": 4}),
    ),
    # Its last two layers read the keys and values of the first two.
    "gemma4": Recipe(
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 4,
            "layer_types": 2 * ["sliding_attention", "full_attention"],
            "global_head_dim": 512,
            "num_key_value_heads": 1,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "pad_token_id": 0,
            "hidden_size_per_layer_input": 24,
        },
        torch.bfloat16,
        wrapper=(
            "gemma4",
            {
                "vision_config": TOWER
                | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 16}
            },
        ),
    ),
    "gemma4-moe": Recipe(
        "gemma4_text",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 0,
            "global_head_dim": 320,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 2,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 3,
            "moe_intermediate_size": 128,
        },
    ),
    "gemma4-unified": Recipe(
        "gemma4_unified_text", GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    ),
    "gpt-oss": Recipe(
        "gpt_oss",
        SMALL
        | SLIDING_THEN_FULL
        | {
            "intermediate_size": 192,
            "head_dim": 64,
            "num_local_experts": 6,
            "num_experts_per_tok": 3,
            "rope_parameters": YARN | {"truncate": False},
        },
        torch.bfloat16,
    ),
    "granite-moe": Recipe(
        "granitemoe",
        SMALL | MULTIPLIERS | {"intermediate_size": 128, "num_local_experts": 6, "num_experts_per_tok": 3},
    ),
    "granite4": Recipe(
        "granitemoehybrid",
        SMALL
        | MULTIPLIERS
        | {
            "layer_types": ["attention", "attention"],
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 256,
            "position_embedding_type": "rope",
            "mamba_n_heads": 4,
        },
    ),
    "olmo2": Recipe("olmo2", SMALL | {"num_key_value_heads": 1}),
    "olmo3": Recipe("olmo3", SMALL | SLIDING_THEN_FULL | {"rope_scaling": YARN}),
    "smollm3": Recipe("smollm3", SMALL | {"no_rope_layers": [1, 0]}),
    "smolvlm": Recipe("llama", SMALL, wrapper=("idefics3", SQUARE_IMAGES)),
    "ministral3": Recipe(
        "ministral3",
        SMALL
        | {
            "head_dim": 64,
            "rope_parameters": YARN | {"llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0},
        },
        wrapper=(
            "mistral3",
            {"vision_config": SQUARE_IMAGES["vision_config"] | {"model_type": "pixtral", "head_dim": 16}},
        ),
    ),
    "glm4-moe": Recipe(
        "glm4_moe", SMALL | GLM_EXPERTS | {"head_dim": 64, "use_qk_norm": True, "attention_bias": True}
    ),
    "glm4-moe-lite": Recipe(
        "glm4_moe_lite",
        SMALL
        | GLM_EXPERTS
        | {
            "num_key_value_heads": 4,
            "q_lora_rank": 64,
            "kv_lora_rank": 64,
            "qk_nope_head_dim": 40,
            "qk_rope_head_dim": 16,
            "v_head_dim": 64,
        },
    ),
    "ernie4.5": Recipe("ernie4_5", SMALL | {"head_dim": 64, "use_bias": True}),
}
