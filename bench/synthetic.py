"""Writes a Llama folder for `--load-format dummy`, and random adapters for it, with the standard library."""

import json
import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# Maps a random byte to the upper half of a bfloat16 of either sign, between 2^-7 and 2^-5 in size.
SMALL_EXPONENTS = bytes(0x3C | byte & 0x80 for byte in range(256))


@dataclass(frozen=True)
class Shapes:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    vocab: int
    tied_head: bool = True

    def projections(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each linear module of a layer."""
        kv = self.hidden // self.heads * self.kv_heads
        return {
            "self_attn.q_proj": (self.hidden, self.hidden),
            "self_attn.k_proj": (self.hidden, kv),
            "self_attn.v_proj": (self.hidden, kv),
            "self_attn.o_proj": (self.hidden, self.hidden),
            "mlp.gate_proj": (self.hidden, self.intermediate),
            "mlp.up_proj": (self.hidden, self.intermediate),
            "mlp.down_proj": (self.intermediate, self.hidden),
        }


SHAPES = {
    "llama-8b": Shapes(
        layers=32, hidden=4096, intermediate=14336, heads=32, kv_heads=8, vocab=128256, tied_head=False
    ),
    "smollm2-135m": Shapes(layers=30, hidden=576, intermediate=1536, heads=9, kv_heads=3, vocab=49152),
    "smollm2-1.7b": Shapes(layers=24, hidden=2048, intermediate=8192, heads=32, kv_heads=32, vocab=49152),
    "toy": Shapes(layers=2, hidden=128, intermediate=256, heads=2, kv_heads=1, vocab=512),
}


def write_model(folder: Path, shapes: Shapes) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": shapes.layers,
        "hidden_size": shapes.hidden,
        "intermediate_size": shapes.intermediate,
        "num_attention_heads": shapes.heads,
        "num_key_value_heads": shapes.kv_heads,
        "vocab_size": shapes.vocab,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": shapes.tied_head,
    }
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "added_tokens": [],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {f"<{token}>": token for token in range(shapes.vocab)},
            "merges": [],
        },
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_adapter(folder: Path, shapes: Shapes, lora_rank: int, seed: int, only: Sequence[str] = ()) -> None:
    """An adapter on every layer: on `only` these projections, or on all."""
    projections = {
        module: sizes
        for module, sizes in shapes.projections().items()
        if not only or module.endswith(tuple(only))
    }
    header: dict[str, object] = {}
    size = 0
    for layer in range(shapes.layers):
        for module, (inputs, outputs) in projections.items():
            for matrix, (rows, cols) in (("A", (lora_rank, inputs)), ("B", (outputs, lora_rank))):
                name = f"base_model.model.model.layers.{layer}.{module}.lora_{matrix}.weight"
                end = size + 2 * rows * cols
                header[name] = {"dtype": "BF16", "shape": [rows, cols], "data_offsets": [size, end]}
                size = end
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    weights = bytearray(random.Random(seed).randbytes(size))
    weights[1::2] = weights[1::2].translate(SMALL_EXPONENTS)

    targets = [module.partition(".")[2] for module in projections]
    config = {"peft_type": "LORA", "r": lora_rank, "lora_alpha": 4 * lora_rank, "target_modules": targets}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(encoded)) + encoded + weights)
