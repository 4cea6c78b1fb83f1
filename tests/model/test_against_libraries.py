"""config.json is read as transformers reads it, and adapter_config.json as PEFT does."""

import json
import re

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

ROTARY = ("llama", "mistral", "qwen2", "qwen3", "phi3")
SMALL = {
    "num_hidden_layers": 3,
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 40,
    "pad_token_id": None,
    "max_position_embeddings": 8192,
}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 512,
}
YARN = {"factor": 4.0, "original_max_position_embeddings": 2048}
LONG = {"short_factor": [1 + i / 7 for i in range(8)], "long_factor": [2 + i for i in range(8)]}
PARTIAL_LONG = {key: factors[:6] for key, factors in LONG.items()}
ALTERNATING = ["sliding_attention", "full_attention", "sliding_attention"]
SLIDING = {"use_sliding_window": True, "sliding_window": 9}

CHANGES = [
    *((family, {"num_key_value_heads": 4, "head_dim": 32, "tie_word_embeddings": True}) for family in ROTARY),
    *(
        (family, {"attention_bias": True, "mlp_bias": True, "rope_theta": 5e5, "sliding_window": 7})
        for family in ROTARY
    ),
    ("llama", {"num_key_value_heads": None, "head_dim": None, "rope_scaling": None}),
    ("llama", {"partial_rotary_factor": 0.5}),
    ("llama", {"rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
    ("llama", {"rope_theta": 7, "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3}}),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 2.5}}),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 2.5}, "rope_parameters": {"rope_theta": 50.0}}),
    ("llama", {"rope_scaling": {"type": "longrope", "original_max_position_embeddings": 100, **LONG}}),
    ("qwen2", {"rope_theta": 1e6, "rope_scaling": {"type": "yarn", **YARN}}),
    ("qwen2", {"rope_scaling": {"type": "yarn", **YARN}, "original_max_position_embeddings": 256}),
    (
        "qwen3",
        {
            "rope_parameters": {
                "rope_type": "yarn",
                "truncate": False,
                "beta_fast": 16,
                "beta_slow": 2,
                **YARN,
            }
        },
    ),
    ("qwen3", {"rope_scaling": {"type": "yarn", "mscale": 0.7, "mscale_all_dim": 1.3, **YARN}}),
    ("qwen3", {"rope_scaling": {"type": "yarn", "attention_factor": 1.5, **YARN}}),
    ("phi3", {"partial_rotary_factor": 0.5}),
    ("phi3", {"rope_scaling": {"type": "yarn", **LONG}, "original_max_position_embeddings": 100}),
    ("phi3", {"rope_scaling": {"type": "longrope", "original_max_position_embeddings": 100, **LONG}}),
    (
        "phi3",
        {"rope_scaling": {"type": "longrope", "factor": 3.0, **PARTIAL_LONG}, "partial_rotary_factor": 0.75},
    ),
    ("mixtral", {"sliding_window": 9, "num_local_experts": 3, "rope_theta": 500}),
    ("qwen3_moe", {**SLIDING, "num_experts": 9, "decoder_sparse_step": 2, "attention_bias": True}),
    (
        "deepseek_v2",
        {"num_experts_per_tok": 2, "q_lora_rank": None, "n_shared_experts": 3, "attention_bias": True},
    ),
    (
        "deepseek_v3",
        {
            "first_k_dense_replace": 1,
            "rope_scaling": {"type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0, **YARN},
        },
    ),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"sliding_window": 9, "head_dim": 16, "layer_types": ALTERNATING}),
    ("qwen2", {**SLIDING, "max_window_layers": 1}),
    ("qwen2", SLIDING),
    ("qwen3", {**SLIDING, "layer_types": ALTERNATING}),
]
CONFIGS = [
    *({"model_type": family} for family in (*ROTARY, "gpt2", "mixtral", "qwen3_moe", "deepseek_v3")),
    {"model_type": "deepseek_v2", "num_experts_per_tok": 6},
    *({"model_type": family, **SMALL, **changes} for family, changes in CHANGES),
    {"model_type": "gpt2", "n_layer": 3, "n_inner": 100, "scale_attn_by_inverse_layer_idx": True},
    {
        "model_type": "gpt2",
        "n_layer": 2,
        "hidden_size": 24,
        "scale_attn_weights": False,
        "tie_word_embeddings": False,
    },
]


def window_of(attention):
    if attention.config.model_type in ("llama", "gpt2", "deepseek_v2", "deepseek_v3"):
        return 0
    return getattr(attention, "sliding_window", attention.config.sliding_window) or 0


@pytest.mark.parametrize("settings", CONFIGS, ids=lambda settings: settings["model_type"])
def test_a_config_gives_the_model_that_transformers_builds(settings, probe, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    spec = probe("spec", tmp_path)
    config = AutoConfig.from_pretrained(tmp_path)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    attentions = [module for module in model.modules() if type(module).__name__.endswith("Attention")]

    assert spec["parameters"] == model.num_parameters()
    head_dim = getattr(attentions[0], "qk_head_dim", None) or attentions[0].head_dim
    assert (spec["heads"], spec["head_dim"]) == (config.num_attention_heads, head_dim)
    assert spec["max_positions"] == config.max_position_embeddings
    assert spec["windows"] == [window_of(attention) for attention in attentions]
    assert spec["attention_scales"] == pytest.approx([attention.scaling for attention in attentions])
    if config.model_type == "gpt2":
        assert spec["norm_epsilon"] == pytest.approx(config.layer_norm_epsilon)
        return

    assert spec["norm_epsilon"] == pytest.approx(config.rms_norm_eps)
    rotary = type(model.model.rotary_emb)(config)
    assert spec["frequencies"] == pytest.approx(rotary.inv_freq.tolist(), rel=5e-7, abs=0)
    assert spec["factor"] == pytest.approx(rotary.attention_scaling)
    if rotary.rope_type == "longrope":
        assert spec["long_above"] == config.rope_parameters["original_max_position_embeddings"]
        long, _ = ROPE_INIT_FUNCTIONS["longrope"](config, seq_len=spec["long_above"] + 1)
        assert spec["long_frequencies"] == pytest.approx(long.tolist(), rel=5e-7, abs=0)

    if config.model_type == settings["model_type"]:
        config.save_pretrained(tmp_path)  # In today's spelling.
        assert probe("spec", tmp_path) == spec


# The numbers of model::Module, by the end of a path.
MODULES = {
    "q_proj": [0], "k_proj": [1], "v_proj": [2], "o_proj": [3], "qkv_proj": [0, 1, 2],
    "gate_proj": [4], "up_proj": [5], "down_proj": [6], "gate_up_proj": [4, 5], "lm_head": [7],
    "c_attn": [0, 1, 2], "attn.c_proj": [3], "c_fc": [5], "mlp.c_proj": [6],
}  # fmt: skip
PAIR = ["q_proj", "up_proj"]
ADAPTERS = [
    *((family, {}) for family in ("llama", "mistral", "qwen2", "qwen3", "gpt2")),
    *(
        (family, {"target_modules": "all-linear", "use_rslora": True, "r": 5})
        for family in ("llama", "phi3", "gpt2")
    ),
    ("llama", {"target_modules": r".*?\.(?:1|2)\b(?!.*gate).*_proj", "lora_alpha": 2.5}),
    ("llama", {"target_modules": "all-linear", "exclude_modules": r".*\.1\..*"}),
    ("llama", {"target_modules": PAIR, "exclude_modules": ["1.mlp.up_proj", "proj"]}),
    ("llama", {"target_modules": ["1.mlp.up_proj", "model.layers.2.self_attn.k_proj", "proj"]}),
    ("llama", {"target_modules": PAIR, "layers_to_transform": 0}),
    ("llama", {"target_modules": PAIR, "layers_to_transform": []}),
    ("llama", {"target_modules": PAIR, "layers_to_transform": [1, 11], "layers_pattern": ["h", "layers"]}),
    (
        "llama",
        {"target_modules": [*PAIR, "model.layers.3.mlp.up_proj", "lm_head"], "layers_to_transform": [1]},
    ),
    ("llama", {"target_modules": PAIR, "rank_pattern": {"1.mlp.up_proj": 3, "proj": 2, "^layers.0.*": 1}}),
    ("llama", {"target_modules": PAIR, "alpha_pattern": {"q_proj|3.*": 3, "^model.layers.3.*": 5, ".*": 7}}),
    (
        "llama",
        {
            "target_modules": PAIR,
            "rank_pattern": {"q.proj": 7},
            "alpha_pattern": {"up_proj": 1.5},
            "use_rslora": True,
        },
    ),
    ("llama", {"target_modules": PAIR, "bias": "all", "init_lora_weights": "gaussian"}),
    ("qwen2", {"target_modules": ["lm_head"]}),
    ("phi3", {"target_modules": ["q_proj", "o_proj", "gate_up_proj"]}),
    ("gpt2", {"target_modules": ["c_proj", "lm_head"], "layers_to_transform": [2], "layers_pattern": "h"}),
]


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    folders = {family: tmp_path_factory.mktemp(family) for family in (*ROTARY, "gpt2")}
    for family, folder in folders.items():
        sizes = {
            **SMALL,
            "num_hidden_layers": 12,
            "hidden_size": 16,
            "head_dim": 4,
            "max_position_embeddings": 32,
        }
        AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)).save_pretrained(folder)
    return folders


def save_lora(base, folder, settings):
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(**settings)).save_pretrained(folder)


def targets_in_peft(base, folder):
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
    for path, module in model.named_modules():
        if isinstance(module, LoraLayer):
            layer = int(found[1]) if (found := re.search(r"\.(\d+)\.", path)) else 0
            for number in next(numbers for end, numbers in MODULES.items() if path.endswith("." + end)):
                yield [layer, number, module.r["default"], pytest.approx(module.scaling["default"])]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The following rank_pattern keys")
@pytest.mark.parametrize(("family", "settings"), ADAPTERS)
def test_an_adapter_has_the_targets_ranks_and_scales_that_peft_loads(
    family, settings, bases, probe, tmp_path
):
    save_lora(bases[family], tmp_path, settings)
    # Saving expands the targets and sorts the patterns, which a config written by another tool need not.
    config = {"peft_type": "LORA", **settings}
    for text in ((tmp_path / "adapter_config.json").read_text(), json.dumps(config)):
        (tmp_path / "adapter_config.json").write_text(text)
        assert probe("adapter", bases[family], tmp_path)["targets"] == sorted(
            targets_in_peft(bases[family], tmp_path)
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"lora_bias": True}, "lora_bias"),
        ({"target_modules": ["q_proj", "v_proj", "embed_tokens"]}, "does not select"),
        ({"trainable_token_indices": [3]}, "trainable_token_indices"),
    ],
)
def test_a_feature_that_the_config_hides_is_refused(settings, cause, bases, probe, tmp_path):
    save_lora(bases["qwen2"], tmp_path, settings)
    probe("adapter", bases["qwen2"], tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert cause in probe.refusal("adapter", bases["qwen2"], tmp_path)
