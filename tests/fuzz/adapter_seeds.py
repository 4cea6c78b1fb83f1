"""The smallest adapters of each format, as the files of a fuzz input."""

import io
import pickle
import tarfile
import zipfile

import torch

from tests.model import trainers
from tests.model.trainers import GATE, HIDDEN, LLAMA, RANK, UP, VOCAB, K, Q, V, model_config, random_loras

ROPES = [
    {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4},
    {"rope_type": "yarn", "factor": 2},
    {"rope_type": "longrope", "short_factor": [1], "long_factor": [2]},
]


def loras(*modules, **options):
    return random_loras({module: LLAMA[module] for module in modules}, **{"layers": [0], **options})


def peft(config, tensors=()):
    tensors = trainers.peft_tensors(loras(Q)) | {
        f"base_model.model.{name}": t for name, t in dict(tensors).items()
    }
    return trainers.peft_files(loras(Q), **config) | {
        "adapter_model.safetensors": trainers.safetensors_bytes(tensors)
    }


def peft_variants():
    query = f"model.layers.0.{Q}"
    yield peft(
        {"target_modules": r".*\.0\.self_attn\.(q|x)_proj", "exclude_modules": ["k_proj"], "use_rslora": True}
    )
    yield peft({"r": 1, "rank_pattern": {r"^model.*\d+.*q_proj": RANK}, "alpha_pattern": {"q_proj": 2}})
    yield peft({"target_modules": ["q_proj"], "layers_to_transform": [0], "layers_pattern": "layers"})
    yield peft({"use_dora": True}, {f"{query}.lora_magnitude_vector": torch.ones(HIDDEN)})
    yield peft({"lora_bias": True}, {f"{query}.lora_B.bias": torch.ones(HIDDEN).half()})
    yield peft({"modules_to_save": ["lm_head"]}, {"lm_head.weight": torch.ones(VOCAB, HIDDEN).half()})
    yield peft(
        {},
        {
            f"{name}.weight": torch.ones(VOCAB + 1, HIDDEN).half()
            for name in ("lm_head", "model.embed_tokens")
        },
    )
    rows = {"model.embed_tokens.token_adapter.trainable_tokens_delta": torch.ones(2, HIDDEN)}
    yield peft({"trainable_token_indices": [1, 3]}, rows)
    embedding = {"A": torch.ones(RANK, VOCAB), "B": torch.ones(HIDDEN, RANK)}
    yield peft(
        {"target_modules": [query, "embed_tokens"], "ensure_weight_tying": False},
        {f"model.embed_tokens.lora_embedding_{name}": matrix for name, matrix in embedding.items()},
    )


def adapters():
    for index, files in enumerate(peft_variants()):
        rope = ROPES[index % len(ROPES)] | {"original_max_position_embeddings": 16}
        yield {
            "config.json": model_config(["llama", "qwen2", "qwen3", "mistral"][index % 4], rope_scaling=rope),
            **files,
        }
    llama = {"config.json": model_config(num_hidden_layers=1)}
    tensors = trainers.mlx_tensors(loras(Q))
    yield llama | trainers.mlx_files(tensors, {"keys": [Q], "alpha": 2}, model="base")
    yield llama | trainers.mlx_files(
        tensors | {f"model.layers.0.{Q}.m": torch.ones(HIDDEN)}, fine_tune_type="dora"
    )
    gpt2 = trainers.mlx_files(
        trainers.mlx_tensors({(1, "attn.c_proj"): loras(Q)[0, Q]}, "model.h"), num_layers=1
    )
    yield {
        "config.json": model_config("gpt2"),
        "model.safetensors.index.json": {"weight_map": {"a": "a.safetensors"}},
    } | gpt2
    qkv = loras(Q, K, V, shared_a=True)
    yield llama | trainers.export_files({"a": qkv}) | {"qkv_layout": "concatenated"}
    tuning = {"target_modules": ["attention_qkv"], "variant": "nemo", "weight_tying": True}
    yield {"config.json": model_config()} | trainers.nemo_files(
        trainers.nemo_tensors(qkv), tuning, hidden_size=HIDDEN
    )
    canonical = trainers.nemo_tensors(loras(GATE, UP), "canonical")
    yield {"config.json": model_config("phi3")} | trainers.nemo_files(canonical, {"layer_selection": [1]})


def zip64(weights):
    with zipfile.ZipFile(io.BytesIO(weights)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 10
    try:
        return trainers.zip_bytes(members, zipfile.ZIP_STORED)
    finally:
        zipfile.ZIP64_LIMIT = limit


def containers():
    matrix = torch.arange(12.0).view(3, 4)
    views = {"a": matrix, "b": matrix.T, "c": matrix[1:, ::2], "d": torch.nn.Parameter(matrix.half()[0])}
    for content in (views, torch.nn.Linear(1, 2).state_dict()):
        for protocol in (2, pickle.HIGHEST_PROTOCOL):
            yield {"torch": trainers.torch_bytes(content, pickle_protocol=protocol)}
    yield {"torch": zip64(trainers.torch_bytes(views))}

    files = {"adapter_config.json": b"{}", "adapter_model.bin": b"x"}
    linked = files | {"tokenizer.json": {"type": tarfile.SYMTYPE, "linkname": "../a/adapter_config.json"}}
    nemo = trainers.tar_bytes({"model_config.yaml": b"a: 1", "model_weights.ckpt": b"x"}, "gz")
    export = trainers.export_files({key: loras(Q, K, V) for key in "ab"})
    yield {"archive": trainers.tar_bytes(trainers.below("./a/", linked))[:3584]}
    yield {"archive": trainers.tar_bytes(files, "gz")}
    for content in (
        trainers.below("é/checkpoint-1/", files) | {"__MACOSX/._a": b"x"},
        {"a.nemo": nemo},
        export,
    ):
        yield {"archive": trainers.zip_bytes(content, zipfile.ZIP_STORED)}
