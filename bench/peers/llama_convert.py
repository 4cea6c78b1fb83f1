"""Writes a model and seeded adapters for all the servers, with llama.cpp's own converters to GGUF."""

import argparse
import contextlib
import hashlib
import json
import logging
import math
import runpy
import struct
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import synthetic
from llama_build import PEER, QUANTIZER, SOURCE, call, fetch_source

# The name of each one's shapes, with its place on the hub and its revision.
MODELS = {
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
    "smollm2-1.7b": ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "31b70e2e869a7173562077fd711b654946d38674"),
}
ADAPTERS = 16
LORA_RANK = 16
# For each of our weight types, the peers'. OpenVINO reads no bfloat16 GGUF, and no float32 one.
GGUF_TYPES = {"float32": "f32", "bfloat16": "bf16", "int8": "q8_0"}
# Both servers read the same file of these types.
SHARED_TYPES = ("Q8_0", "Q4_K_M")
OPENVINO_TYPES = {"bfloat16": "f16", "int8": "q8_0"}


@dataclass(frozen=True)
class Weights:
    """The same values twice: as Hugging Face and PEFT folders, and as GGUF files of one type."""

    dtype: str
    shapes: synthetic.Shapes
    model: Path
    adapters: list[Path]
    model_gguf: Path
    adapter_ggufs: list[Path]
    openvino_gguf: Path | None

    def model_bytes(self) -> int:
        if self.dtype in SHARED_TYPES:
            return self.model_gguf.stat().st_size
        with (self.model / "model.safetensors").open("rb") as file:
            header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        header.pop("__metadata__", None)
        return sum(math.prod(tensor["shape"]) for tensor in header.values()) * self.value_bytes()

    def value_bytes(self) -> int:
        return 4 if self.dtype == "float32" else 2


def download_model(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            MODELS[name][0],
            revision=MODELS[name][1],
            allow_patterns=["*.json", "*.txt", "*.safetensors"],
            ignore_patterns=["*_results.json", "trainer_state.json"],
        )
    )


def write_adapter(folder: Path, shapes: synthetic.Shapes, seed: int) -> Path:
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            synthetic.write_adapter(Path(staging) / folder.name, shapes, LORA_RANK, seed)
            (Path(staging) / folder.name).rename(folder)
    return folder


def prepare_converters() -> None:
    if str(SOURCE) not in sys.path:
        sys.path.append(str(SOURCE))
    logging.basicConfig(level=logging.WARNING)  # Comes before the converters' own, which logs every tensor.


def convert(script: str, gguf: Path, gguf_type: str, *arguments: str | Path) -> Path:
    """Runs a converter in this process: importing torch takes longer than converting an adapter."""
    if gguf.exists():
        return gguf
    prepare_converters()
    partial = gguf.with_suffix(".partial")
    own_arguments = sys.argv
    sys.argv = [script, *map(str, arguments), "--outtype", gguf_type, "--outfile", str(partial)]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            runpy.run_path(str(SOURCE / script), run_name="__main__")
    finally:
        sys.argv = own_arguments
    return partial.rename(gguf)


def prepare_weights(name: str, dtype: str) -> Weights:
    """Makes only what the cache lacks."""
    fetch_source()
    model, shapes = download_model(name), synthetic.SHAPES[name]
    models = PEER / "weights" / MODELS[name][1]
    # A change to the adapters' recipe makes new ones.
    recipe = hashlib.sha256(Path(synthetic.__file__).read_bytes()).hexdigest()[:12]
    folder = models / f"rank-{LORA_RANK}-{recipe}"
    folder.mkdir(parents=True, exist_ok=True)

    def convert_model(gguf_type: str) -> Path:
        return convert("convert_hf_to_gguf.py", models / f"{gguf_type}.gguf", gguf_type, model)

    def quantize_model() -> Path:
        file = models / f"shared-{dtype}.gguf"
        if not file.exists():
            call(QUANTIZER, convert_model("bf16"), file.with_suffix(".partial"), dtype)
            file.with_suffix(".partial").rename(file)
        return file

    def convert_adapter(adapter: Path) -> Path:
        gguf_type = "f32" if dtype == "float32" else "bf16"
        gguf = folder / f"{adapter.name}-{gguf_type}.gguf"
        return convert("convert_lora_to_gguf.py", gguf, gguf_type, adapter, "--base", model)

    adapters = [write_adapter(folder / f"adapter-{seed}", shapes, seed) for seed in range(ADAPTERS)]
    return Weights(
        dtype,
        shapes,
        model,
        adapters,
        quantize_model() if dtype in SHARED_TYPES else convert_model(GGUF_TYPES[dtype]),
        [convert_adapter(adapter) for adapter in adapters],
        convert_model(OPENVINO_TYPES[dtype]) if dtype in OPENVINO_TYPES else None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="smollm2-135m")
    name = parser.parse_args().model
    for dtype in GGUF_TYPES:
        print(prepare_weights(name, dtype).model_gguf)


if __name__ == "__main__":
    main()
