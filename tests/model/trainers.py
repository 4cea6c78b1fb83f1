"""Writes one LoRA as each trainer would save it, and shows what import_probe makes of the files."""

import io
import json
import os
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import torch
import yaml
from safetensors.torch import save

BIN_DIR = Path(os.environ.get("LORAFLEET_BIN_DIR", Path(__file__).resolve().parents[2] / "build" / "bin"))
LAYERS, HIDDEN, MLP, HEADS, KV_HEADS, HEAD_DIM, VOCAB, RANK = 2, 8, 6, 4, 2, 2, 5, 3
ALPHA = 7.5
QUERIES, KEYS = HEADS * HEAD_DIM, KV_HEADS * HEAD_DIM
# Each module's path in a layer, and its inputs and outputs.
LLAMA = {
    "self_attn.q_proj": (HIDDEN, QUERIES),
    "self_attn.k_proj": (HIDDEN, KEYS),
    "self_attn.v_proj": (HIDDEN, KEYS),
    "self_attn.o_proj": (QUERIES, HIDDEN),
    "mlp.gate_proj": (HIDDEN, MLP),
    "mlp.up_proj": (HIDDEN, MLP),
    "mlp.down_proj": (MLP, HIDDEN),
}
Q, K, V, OUTPUT, GATE, UP, DOWN = LLAMA
KQV = "self_attention.adapter_layer.lora_kqv_adapter"


def model_config(model_type="llama", **more):
    sizes = {"num_hidden_layers": LAYERS, "hidden_size": HIDDEN, "intermediate_size": MLP, "n_inner": MLP}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD_DIM}
    return {"model_type": model_type, "vocab_size": VOCAB, **sizes, **heads, **more}


def random_loras(modules=LLAMA, layers=range(LAYERS), shared_a=False, seed=0):
    """{(layer, module): (A, B)}, exact in 16 bits. With `shared_a`, what Megatron fuses has one A."""
    generator = torch.Generator().manual_seed(seed)
    loras = {}
    for layer in layers:
        for module, (inputs, outputs) in modules.items():
            a, b = (
                torch.randint(-40, 40, s, generator=generator) / 256
                for s in ((RANK, inputs), (outputs, RANK))
            )
            first = (layer, {K: Q, V: Q, UP: GATE}.get(module))
            loras[layer, module] = (loras[first][0] if shared_a and first in loras else a, b)
    return loras


def torch_bytes(content, **options):
    stream = io.BytesIO()
    torch.save(content, stream, **options)
    return stream.getvalue()


def safetensors_bytes(tensors):
    return save({name: tensor.contiguous().clone() for name, tensor in tensors.items()})


def peft_tensors(loras):
    return {
        f"base_model.model.model.layers.{layer}.{module}.lora_{name}.weight": matrix
        for (layer, module), matrices in loras.items()
        for name, matrix in zip("AB", matrices, strict=True)
    }


def peft_files(loras, **config):
    targets = [f"model.layers.{layer}.{module}" for layer, module in loras]
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": targets, **config}
    return {
        "adapter_config.json": json.dumps(config, indent=1).encode(),
        "adapter_model.safetensors": safetensors_bytes(peft_tensors(loras)),
    }


def mlx_tensors(loras, layers="model.layers"):
    return {
        f"{layers}.{layer}.{module}.lora_{name}": matrix.T
        for (layer, module), matrices in loras.items()
        for name, matrix in zip("ab", matrices, strict=True)
    }


def mlx_files(tensors, lora=(), **config):
    parameters = {"rank": RANK, "scale": ALPHA / RANK, "dropout": 0.1, **dict(lora)}
    config = {"fine_tune_type": "lora", "num_layers": -1, "iters": 9, "lora_parameters": parameters, **config}
    return {
        "adapter_config.json": json.dumps(config).encode(),
        "adapters.safetensors": safetensors_bytes(tensors),
    }


def fused_qkv(loras, layer, layout, groups=KV_HEADS):
    parts = [loras[layer, module][1] for module in (Q, K, V)]
    if layout == "concatenated":
        return torch.cat(parts)
    # Megatron views the fused output as [groups, rows of a group], and splits the latter into q, k and v.
    return torch.cat([part.reshape(groups, -1, RANK) for part in parts], dim=1).reshape(-1, RANK)


def nemo_tensors(loras, layout="grouped", prefix="model.decoder", groups=KV_HEADS):
    """`layout` may also be "canonical", the variant with separate adapters."""
    adapters = {}
    for (layer, module), (a, b) in loras.items():
        block = "self_attention" if module.startswith("self_attn") else "mlp"
        name = {OUTPUT: "lora_dense_attention_adapter", DOWN: "lora_4htoh_adapter"}.get(module)
        if name is None and layout == "canonical":
            letter = module.split(".")[1].removesuffix("_proj")
            name = f"lora_unfused_{'hto4h' if block == 'mlp' else 'kqv'}_adapter.{letter}_adapter"
        elif module == Q:
            name, b = "lora_kqv_adapter", fused_qkv(loras, layer, layout, groups)
        elif module == UP:
            name, b = (
                "lora_hto4h_adapter",
                torch.cat([loras[layer, GATE][1], b]) if (layer, GATE) in loras else b,
            )
        if name:
            adapters[f"{prefix}.layers.{layer}.{block}.adapter_layer.{name}"] = (a, b)
    return {
        f"{name}.linear_{side}.weight": matrix
        for name, matrices in adapters.items()
        for side, matrix in zip(("in", "out"), matrices, strict=True)
    }


def nemo_files(tensors, lora=(), **model):
    tuning = {
        "adapter_dim": RANK,
        "alpha": ALPHA,
        "adapter_dropout": 0.1,
        "layer_selection": None,
        **dict(lora),
    }
    config = {
        "mcore_gpt": True,
        "num_layers": LAYERS,
        "kv_channels": None,
        "peft": {"peft_scheme": "lora", "lora_tuning": tuning, "ia3_tuning": {"layer_selection": None}},
        **model,
    }
    return {"model_config.yaml": yaml.dump(config).encode(), "model_weights.ckpt": torch_bytes(tensors)}


def export_files(by_key, layout="grouped", dtype=torch.bfloat16, **index):
    """NeMo's older export of several adapters, each on Q, K and V."""
    slots = {str(slot): {"key": key, "low_rank": str(RANK)} for slot, key in enumerate(by_key)}
    config = {"lora_kqv_adapter": slots, "precision": str(dtype).removeprefix("torch.")}
    files = {"lora_weights.json": json.dumps({"lora_config": config, **index}).encode()}
    for slot, loras in enumerate(by_key.values()):
        for name, matrix in nemo_tensors(loras, layout, "model.model.language_model.encoder").items():
            raw = matrix.T.to(dtype).contiguous().view(torch.uint8).numpy().tobytes()
            files[name.replace(KQV, f"{KQV}.{slot}") + ".bin"] = raw
    return files


def tar_bytes(files, compression="", **options):
    """A value is a file's bytes, or the fields of another kind of entry. `files` may be a list of pairs."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}", **options) as tar:
        for name, content in files.items() if isinstance(files, dict) else files:
            entry = tarfile.TarInfo(name)
            for field, value in (content if isinstance(content, dict) else {"size": len(content)}).items():
                setattr(entry, field, value)
            tar.addfile(entry, None if isinstance(content, dict) else io.BytesIO(content))
    return stream.getvalue()


def zip_bytes(files, compression=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def below(folder, files):
    return {f"{folder}{name}": content for name, content in files.items()}


def write(path, source):
    """Bytes become a file, and a dict a folder."""
    if isinstance(source, dict):
        for name, content in source.items():
            write(path / name, content)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
    return path


def run_import(source, model=None, layout="", max_bytes=1 << 20, **options):
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), {"model/config.json": json.dumps(model or model_config()).encode()})
        (folder / "scratch").mkdir()
        path = source if isinstance(source, Path) else write(folder / "source", source)
        command = [
            BIN_DIR / "import_probe",
            folder / "model",
            path,
            folder / "scratch",
            layout,
            str(max_bytes),
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert {entry.name for entry in folder.iterdir()} <= {"model", "scratch", "source"}
        return result


def import_all(source, **options):
    result = run_import(source, **options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def imported(source, **options):
    (adapter,) = import_all(source, **options)
    return adapter


def refusal(source, status=1, **options):
    result = run_import(source, **options)
    assert result.returncode == status, result.stderr
    return result.stderr


def deltas(adapter):
    """What each module's weight gains, by "LAYER.MODULE", with modules numbered in the order of LLAMA."""
    return {
        name: lora["scale"]
        * torch.tensor(lora["b"], dtype=torch.float32).view(-1, lora["rank"])
        @ torch.tensor(lora["a"], dtype=torch.float32).view(lora["rank"], -1)
        for name, lora in adapter["loras"].items()
    }


def assert_computes(adapter, loras, scale=ALPHA / RANK):
    order = list(LLAMA)
    expected = {f"{layer}.{order.index(module)}": scale * b @ a for (layer, module), (a, b) in loras.items()}
    torch.testing.assert_close(deltas(adapter), expected, rtol=0, atol=1e-6)
