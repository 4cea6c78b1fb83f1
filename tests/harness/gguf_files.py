"""GGUF files written by llama.cpp's own converters and quantizers, each with its dequantized twin."""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from filelock import FileLock

from tests.harness.quantized import Quantized, save_copy, tensors_of
from tests.harness.tokenizer import VOCAB_SIZE

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench" / "peers"))
llama_build = importlib.import_module("llama_build")
llama_convert = importlib.import_module("llama_convert")

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
TYPES += ["Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
NEVER_QUANTIZED = ("ffn_gate_inp", "ssm_conv1d", "position_embd")


@functools.cache
def llama_cpp() -> tuple[Any, Any, Any]:
    """Its packages `gguf` and `conversion`, and its quantizers as a library."""
    llama_build.CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(llama_build.CACHE / "tests.lock"):
        library = llama_build.build_quantizers()
    sys.path[1:1] = [str(llama_build.SOURCE), str(llama_build.SOURCE / "gguf-py")]
    return importlib.import_module("gguf"), importlib.import_module("conversion"), ctypes.CDLL(str(library))


def quantize_rows(values: Any, kind: Any) -> Any:
    gguf, _, library = llama_cpp()
    values = np.ascontiguousarray(values, np.float32)
    blocks = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    rows, cols = (ctypes.c_int64(size) for size in (values.size // values.shape[-1], values.shape[-1]))
    source, target = (ctypes.c_void_p(array.ctypes.data) for array in (values, blocks))
    library.ggml_quantize_chunk(int(kind), source, target, ctypes.c_int64(0), rows, cols, None)
    return blocks


def convert(checkpoint: Path, file: Path, add: Callable[[Any, str, Any], None], **options: Any) -> None:
    """`add` gets the writer's own way to add a tensor, and each tensor's name and floats."""
    gguf, conversion, _ = llama_cpp()
    hparams = conversion.ModelBase.load_hparams(checkpoint, False)
    kind = conversion.get_model_class(conversion.get_model_architecture(hparams, conversion.ModelType.TEXT))
    with patch.object(kind, "no_mtp", True), torch.inference_mode():
        converter = kind(checkpoint, gguf.LlamaFileType.ALL_F32, file, eager=True, **options)
        converter = getattr(converter, "impl", converter)
        own_add = converter.gguf_writer.add_tensor
        converter.gguf_writer.add_tensor = lambda name, values, **_: add(own_add, name, values)
        if converter.hparams["vocab_size"] == VOCAB_SIZE:
            # It knows tokenizers by their fingerprints, and not the harness's.
            converter.set_vocab = converter._set_vocab_gpt2
            converter.get_vocab_base_pre = lambda _: "gpt-2"
        converter.write()


def save_gguf(checkpoint: Path, folder: Path, type_of: Callable[[str], str], **options: Any) -> Quantized:
    """`type_of` is asked of each matrix whose rows fill that type's blocks. `options` go to the converter."""
    gguf, _, _ = llama_cpp()
    twin = {name: tensor.float() for name, tensor in tensors_of(checkpoint).items()}
    matrices = {name: tensor for name, tensor in twin.items() if tensor.ndim > 1}
    sizes = [tensor.numel() for tensor in matrices.values()]
    weights = torch.cat([tensor.flatten() for tensor in matrices.values()])

    def cut_up(values: torch.Tensor) -> dict[str, torch.Tensor]:
        parts = zip(matrices.items(), values.split(sizes), strict=True)
        return twin | {name: part.view(tensor.shape) for (name, tensor), part in parts}

    # The converter moves weights about. Converting their numbers instead shows where each one goes.
    places = {}
    numbers = (torch.arange(len(weights), dtype=torch.int32) + (1 << 29)).view(torch.float32)
    numbered = save_copy(checkpoint, folder / "numbered", cut_up(numbers), {})

    def note(own_add: Any, name: str, values: Any) -> None:
        places[name] = np.ascontiguousarray(values, np.float32).view(np.int32) - (1 << 29)
        own_add(name, np.zeros(1, np.float32))

    def add(own_add: Any, name: str, values: Any) -> None:
        is_matrix = values.ndim > 1 and name.endswith(".weight") and not any(map(name.count, NEVER_QUANTIZED))
        kind = gguf.GGMLQuantizationType[type_of(name) if is_matrix else "F32"]
        if kind.name == "F32" or values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
            own_add(name, values)
            return
        blocks = quantize_rows(values, kind)
        weights[torch.from_numpy(places[name]).long()] = torch.from_numpy(gguf.dequantize(blocks, kind))
        own_add(name, blocks, raw_dtype=kind)

    convert(numbered, numbered / "numbers.gguf", note, **options)
    convert(checkpoint, folder / "model.gguf", add, **options)
    dequantized = save_copy(checkpoint, folder / "dequantized", cut_up(weights), {"dtype": "float32"})
    return Quantized(min(folder.glob("model*.gguf")), dequantized)


def save_gguf_adapter(checkpoint: Path, adapter: Path, file: Path, kind: str = "f32") -> Path:
    _, conversion, _ = llama_cpp()
    with patch.object(conversion.ModelBase, "no_mtp", True):
        return Path(
            llama_convert.convert("convert_lora_to_gguf.py", file, kind, adapter, "--base", checkpoint)
        )
