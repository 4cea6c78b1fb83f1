"""Writes the demo model and seeded adapters for both servers, with llama.cpp's own converters to GGUF."""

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
from llama_build import PEER, SOURCE, call, fetch_source

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
SHAPES = synthetic.SHAPES["smollm2-135m"]
ADAPTERS = 16
LORA_RANK = 16
GGUF_TYPES = {"float32": "f32", "bfloat16": "bf16"}
# The one package that the converters need beyond this project's requirements.
CONVERTER_PACKAGE = "sentencepiece==0.2.1"


@dataclass(frozen=True)
class Weights:
    """The same values twice: as Hugging Face and PEFT folders, and as GGUF files of one type."""

    dtype: str
    model: Path
    adapters: list[Path]
    model_gguf: Path
    adapter_ggufs: list[Path]

    def model_bytes(self) -> int:
        with (self.model / "model.safetensors").open("rb") as file:
            header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        header.pop("__metadata__", None)
        return sum(math.prod(tensor["shape"]) for tensor in header.values()) * self.value_bytes()

    def value_bytes(self) -> int:
        return 4 if self.dtype == "float32" else 2


def download_model() -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            MODEL,
            revision=REVISION,
            allow_patterns=["*.json", "*.txt", "*.safetensors"],
            ignore_patterns=["*_results.json", "trainer_state.json"],
        )
    )


def write_adapter(folder: Path, seed: int) -> Path:
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            synthetic.write_adapter(Path(staging) / folder.name, SHAPES, LORA_RANK, seed)
            (Path(staging) / folder.name).rename(folder)
    return folder


def prepare_converters() -> None:
    packages = PEER / "converter-packages"
    if str(packages) in sys.path:
        return
    if not packages.exists():
        call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages, CONVERTER_PACKAGE)
    sys.path += [str(SOURCE), str(packages)]
    logging.basicConfig(level=logging.WARNING)  # Comes before the converters' own, which logs every tensor.


def convert(script: str, gguf: Path, dtype: str, *arguments: str | Path) -> Path:
    """Runs a converter in this process: importing torch takes longer than converting an adapter."""
    if gguf.exists():
        return gguf
    prepare_converters()
    partial = gguf.with_suffix(".partial")
    own_arguments = sys.argv
    sys.argv = [script, *map(str, arguments), "--outtype", GGUF_TYPES[dtype], "--outfile", str(partial)]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            runpy.run_path(str(SOURCE / script), run_name="__main__")
    finally:
        sys.argv = own_arguments
    return partial.rename(gguf)


def prepare_weights(dtype: str) -> Weights:
    """Makes only what the cache lacks."""
    fetch_source()
    model = download_model()
    models = PEER / "weights" / REVISION
    # A change to the adapters' recipe makes new ones.
    recipe = hashlib.sha256(Path(synthetic.__file__).read_bytes()).hexdigest()[:12]
    folder = models / f"rank-{LORA_RANK}-{recipe}"
    folder.mkdir(parents=True, exist_ok=True)
    adapters = [write_adapter(folder / f"adapter-{seed}", seed) for seed in range(ADAPTERS)]
    model_gguf = convert("convert_hf_to_gguf.py", models / f"{dtype}.gguf", dtype, model)
    adapter_ggufs = [
        convert(
            "convert_lora_to_gguf.py",
            folder / f"{adapter.name}-{dtype}.gguf",
            dtype,
            adapter,
            "--base",
            model,
        )
        for adapter in adapters
    ]
    return Weights(dtype, model, adapters, model_gguf, adapter_ggufs)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for dtype in GGUF_TYPES:
        print(prepare_weights(dtype).model_gguf)


if __name__ == "__main__":
    main()
