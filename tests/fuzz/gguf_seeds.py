"""The smallest GGUF files that are whole models or adapters. All their weights are small."""

import math
import struct

# Each type's number, the weights of a block, and its bytes.
F32, Q8_0, Q5_1, Q4_K, Q6_K = (0, 1, 4), (8, 32, 34), (7, 32, 24), (12, 256, 144), (14, 256, 210)


def text(content):
    return struct.pack("<Q", len(content.encode())) + content.encode()


def value(content):
    if isinstance(content, list):
        items = [value(item) for item in content]
        return struct.pack("<I4sQ", 9, items[0][:4], len(items)) + b"".join(item[4:] for item in items)
    if isinstance(content, str):
        return struct.pack("<I", 8) + text(content)
    return struct.pack("<If", 6, content) if isinstance(content, float) else struct.pack("<II", 4, content)


def gguf(settings, tensors):
    """`tensors` has each one's type and shape. All start at the same place, which keeps the file small."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings))
    header += b"".join(text(key) + value(content) for key, content in settings.items())
    most = 0
    for name, ((number, weights, size), *shape) in tensors.items():
        header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], number, 0)
        most = max(most, math.prod(shape) // weights * size)
    return header + bytes(-len(header) % 32) + b"\x20" * most


def model(architecture="llama", kind=Q8_0, hidden=32, experts=0, settings=None, tensors=None):
    sizes = {"block_count": 1, "context_length": 64, "embedding_length": hidden, "feed_forward_length": 32}
    sizes |= {"attention.head_count": 2, "attention.head_count_kv": 1, "attention.key_length": 16}
    sizes |= {"expert_count": experts, "expert_used_count": 1, "rope.freq_base": 500.0}
    vocabulary = {
        "model": "llama",
        "tokens": ["<s>", "a", "b", "ab"],
        "token_type": [3, 1, 1, 1],
        "bos_token_id": 0,
    }
    each, ending = ((experts,), "_exps") if experts else ((), "")
    layer = {"attn_norm": (F32, hidden), "ffn_norm": (F32, hidden), "attn_output": (Q8_0, hidden, 32)}
    layer |= {"attn_q": (kind, 32, hidden), "attn_k": (kind, 16, hidden), "attn_v": (kind, 16, hidden)}
    layer |= {f"ffn_{name}{ending}": (kind, *each, 32, hidden) for name in ("gate", "up")}
    layer[f"ffn_down{ending}"] = (Q5_1, *each, hidden, 32)
    if experts:
        layer["ffn_gate_inp"] = (F32, experts, hidden)
    if architecture == "qwen3":
        layer |= {"attn_q_norm": (F32, 16), "attn_k_norm": (F32, 16)}
        vocabulary |= {"model": "gpt2", "pre": "qwen2", "merges": ["a b"]}
    return gguf(
        {"general.architecture": architecture}
        | {f"{architecture}.{key}": size for key, size in sizes.items()}
        | {f"tokenizer.ggml.{key}": content for key, content in vocabulary.items()}
        | (settings or {}),
        {"token_embd.weight": (kind, 8, hidden), "output_norm.weight": (F32, hidden)}
        | {f"blk.0.{name}.weight": tensor for name, tensor in layer.items()}
        | (tensors or {}),
    )


def files():
    yield model(tensors={"rope_freqs.weight": (F32, 8)}, settings={"tokenizer.ggml.scores": [0.0, 1.0]})
    yield model(kind=Q5_1, experts=2)
    yield model("qwen3", Q4_K, 256)
    yield model("granite", Q6_K, 256, settings={"granite.logit_scale": 2.0})
    pair = {"blk.0.attn_q.weight.lora_a": (F32, 2, 32), "blk.0.attn_q.weight.lora_b": (F32, 32, 2)}
    yield gguf({"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 4.0}, pair)
