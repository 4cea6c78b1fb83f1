"""Seeded adapters written by PEFT, and ways to edit their files afterwards."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora.layer import LoraLayer
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from tests.harness.checkpoints import load_model, seeded
from tests.harness.tokenizer import VOCAB_SIZE

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"

GROWN_VOCAB = VOCAB_SIZE + 43
SHRUNK_VOCAB = VOCAB_SIZE - 38
TRAINED_TOKENS = list(range(VOCAB_SIZE - 1, 2, -4))  # So many that every prompt has some.
NORMS = ["input_layernorm", "post_attention_layernorm", "norm"]

# Arguments of save_adapter, for models with Llama's module names, tied or not.
VARIANTS: dict[str, dict[str, Any]] = {
    "dora": {"use_dora": True},
    "dora-rslora": {"targets": ["k_proj", "up_proj", "down_proj"], "use_dora": True, "use_rslora": True},
    "dora-ends": {"targets": ["embed_tokens", "lm_head"], "use_dora": True},
    "lora-bias": {"targets": ["v_proj", "o_proj", "gate_proj", "lm_head"], "lora_bias": True},
    "embedding": {"lora_rank": 5, "targets": ["embed_tokens"]},
    "both-ends": {"lora_rank": 11, "targets": ["embed_tokens", "q_proj", "lm_head"]},
    "saved-norms": {"targets": ["v_proj"], "modules_to_save": NORMS},
    "saved-linears": {"targets": ["q_proj"], "modules_to_save": ["k_proj", "o_proj", "layers.1.mlp"]},
    "saved-head": {"targets": ["v_proj"], "modules_to_save": ["lm_head"]},
    "saved-embedding": {"targets": ["v_proj"], "modules_to_save": ["embed_tokens"]},
    "trained-tokens": {"targets": ["v_proj"], "trainable_token_indices": TRAINED_TOKENS},
    "grown": {"targets": ["v_proj"], "vocab": GROWN_VOCAB},
    "grown-saved": {"vocab": GROWN_VOCAB, "modules_to_save": ["embed_tokens", "lm_head"]},
    "grown-lora": {"targets": ["embed_tokens", "o_proj", "lm_head"], "vocab": GROWN_VOCAB},
    "shrunk": {"targets": ["v_proj"], "vocab": SHRUNK_VOCAB},
}
# More of them, for a model with biases.
BIAS_VARIANTS: dict[str, dict[str, Any]] = {
    "target-biases": {"bias": "lora_only"},
    "all-biases": {"bias": "all"},
    "dora-biases": {"use_dora": True, "bias": "lora_only"},
}
GPT2_VARIANTS: dict[str, dict[str, Any]] = BIAS_VARIANTS | {
    "dora": {"use_dora": True},
    "lora-bias": {"lora_bias": True},
    "embeddings": {"targets": ["wte", "wpe"]},
    "dora-embeddings": {"targets": ["wte", "wpe"], "use_dora": True},
    "saved-norms": {"targets": ["c_fc"], "modules_to_save": ["ln_1", "ln_2", "ln_f"]},
    "saved-linears": {"targets": ["c_fc"], "modules_to_save": ["c_attn", "wpe"]},
}


def save_adapter(
    checkpoint: Path,
    folder: Path,
    lora_rank: int = 8,
    targets: str | list[str] = "all-linear",
    gain: float = 0.6,
    vocab: int | None = None,
    **options: Any,
) -> Path:
    """Writes an adapter, seeded by the folder's name, that adds about `gain` to each output of its targets.

    Whatever else PEFT would train is moved at random too. With `vocab` the model is resized first, and if it
    grows, a tokenizer with the tokens <extra_0>, <extra_1>... is saved. `options` go to LoraConfig.
    """
    base = load_model(checkpoint, torch.float32)
    generator = seeded(folder.name)
    if vocab is not None:
        resize(base, vocab, generator)
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
        if tokenizer.add_tokens([f"<extra_{index}>" for index in range(vocab - len(tokenizer))]):
            tokenizer.save_pretrained(folder)
    defaults = {"lora_alpha": 2 * lora_rank + 1, "fan_in_fan_out": base.config.model_type == "gpt2"}
    config = LoraConfig(task_type="CAUSAL_LM", r=lora_rank, target_modules=targets, **defaults | options)
    model = get_peft_model(base, config)
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            randomize_lora(layer, gain, generator)
    for name, parameter in model.named_parameters():
        if "lora_magnitude_vector" in name:
            parameter.data *= torch.empty_like(parameter).uniform_(0.7, 1.5, generator=generator)
        elif parameter.requires_grad and "lora_" not in name:
            spread = gain * float(parameter.data.std())
            parameter.data += torch.empty_like(parameter).normal_(0, spread, generator=generator)
    model.save_pretrained(str(folder))
    return folder


def resize(base: Any, vocab: int, generator: torch.Generator) -> None:
    kept = base.config.get_text_config().vocab_size
    base.resize_token_embeddings(vocab, mean_resizing=False)
    for table in (base.get_input_embeddings().weight.data, base.get_output_embeddings().weight.data):
        table[kept:].normal_(0, float(table[:kept].std()), generator=generator)


def randomize_lora(layer: Any, gain: float, generator: torch.Generator) -> None:
    spread = gain / layer.scaling["default"]
    if "default" in layer.lora_embedding_A:
        a, b = layer.lora_embedding_A["default"], layer.lora_embedding_B["default"]
        a.data.normal_(0, float(layer.get_base_layer().weight.data.std()), generator=generator)
    else:
        a, b = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        a.data.normal_(0, a.shape[1] ** -0.5, generator=generator)
        if (bias := layer.lora_B["default"].bias) is not None:
            bias.data.normal_(0, spread, generator=generator)
    b.data.normal_(0, spread / layer.r["default"] ** 0.5, generator=generator)


def vocab_of(folder: Path) -> int | None:
    """The size of the token embedding that an adapter holds, if it holds one."""
    if not (folder / WEIGHTS_FILE).exists():
        return None
    for name, tensor in load_file(folder / WEIGHTS_FILE).items():
        if re.search(r"\.(embed_tokens|wte)\.(token_adapter\.)?(base_layer\.)?weight$", name):
            return len(tensor)
    return None


def edit_json(file: Path, edit: Callable[[dict[str, Any]], object]) -> None:
    content = json.loads(file.read_text())
    edit(content)
    file.write_text(json.dumps(content))


def edit_tensors(file: Path, edit: Callable[[dict[str, torch.Tensor]], object]) -> None:
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    edit(tensors)
    save_file(tensors, file, metadata={"format": "pt"})
