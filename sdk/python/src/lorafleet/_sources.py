"""Turns a folder, an archive or a PEFT model into the body of an upload, which is read piece by piece."""

import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

PIECE_BYTES = 1 << 20
NEMO_EXPORT = "lora_weights.json"  # Its tensors have a .bin file each.
# A folder that has one of these holds an adapter.
CONFIGS = ("adapter_config.json", "model_config.yaml", NEMO_EXPORT, "adapter.gguf")
# The server reads the first of these that is there.
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapters.safetensors", "model_weights.ckpt")
BESIDE_THEM = (
    "1_Pooling/config.json",
    "added_tokens.json",
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "config_sentence_transformers.json",
    "generation_config.json",
    "ignore_unknown_keys",
    "modules.json",
    "pooling_config.json",
    "qkv_layout",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)


class Pretrained(Protocol):
    """A model or a tokenizer. Neither torch nor PEFT is imported to tell."""

    def save_pretrained(self, save_directory: str, /) -> Any: ...


Source = str | os.PathLike[str] | Pretrained


@dataclass(frozen=True)
class Stretch:
    file: Path
    size: int


class Body:
    def __init__(self, parts: list[bytes | Stretch]) -> None:
        self._parts = parts
        self.size = sum(len(part) if isinstance(part, bytes) else part.size for part in parts)

    def __iter__(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
                continue
            with part.file.open("rb") as file:
                while left := part.size - file.tell():
                    if not (piece := file.read(min(left, PIECE_BYTES))):
                        raise OSError(f"{part.file} shrank while it was sent")
                    yield piece


def holds_adapter(folder: Path) -> bool:
    return any((folder / name).is_file() for name in CONFIGS)


def find_adapter(top: Path) -> Path:
    if holds_adapter(top):
        return top
    found = sorted({file.parent for name in CONFIGS for file in top.rglob(name)})
    if not found:
        raise FileNotFoundError(f"{top} holds no adapter: there is no {CONFIGS[0]} in or below it")
    if len(found) > 1:
        names = ", ".join(str(folder.relative_to(top)) for folder in found)
        raise ValueError(f"{top} holds several adapters; give one of them: {names}")
    return found[0]


def content_of(folder: Path) -> list[Path]:
    """A trainer's optimizer states and logs stay behind."""
    weights = [folder / name for name in WEIGHTS if (folder / name).is_file()][:1]
    if not weights and (folder / NEMO_EXPORT).is_file():
        weights = sorted(folder.glob("*.bin"))
    return weights + [folder / name for name in CONFIGS + BESIDE_THEM if (folder / name).is_file()]


def tar_of(folder: Path) -> Body:
    parts: list[bytes | Stretch] = []
    for file in content_of(folder):
        header = tarfile.TarInfo(file.relative_to(folder).as_posix())
        header.size = file.stat().st_size
        parts += [header.tobuf(), Stretch(file, header.size), bytes(-header.size % tarfile.BLOCKSIZE)]
    return Body([part for part in parts if part] + [bytes(2 * tarfile.BLOCKSIZE)])


def save_model(model: Any, folder: Path, peft_adapter: str | None) -> Path:
    if not getattr(model, "peft_config", None):
        raise TypeError(f"a {type(model).__name__} is neither a path nor a model with a PEFT adapter")
    # A PeftModel has a list, and a transformers model after add_adapter() has a method.
    active = model.active_adapters() if callable(model.active_adapters) else model.active_adapters
    if peft_adapter is None and len(active) != 1:
        raise ValueError(f"the model's active adapters are {active}; choose one with peft_adapter=")
    name = peft_adapter or active[0]
    if not callable(model.active_adapters):
        model.save_pretrained(str(folder), selected_adapters=[name])
    elif active == [name]:
        model.save_pretrained(str(folder))
    else:
        raise ValueError(f"transformers saves only the active adapter; call set_adapter({name!r}) first")
    return find_adapter(folder)


def body_of(source: Source, scratch: Path, tokenizer: Pretrained | None, peft_adapter: str | None) -> Body:
    if not isinstance(source, str | os.PathLike):
        folder = save_model(source, scratch, peft_adapter)
        if tokenizer is not None:
            tokenizer.save_pretrained(str(folder))
        return tar_of(folder)
    if tokenizer is not None or peft_adapter is not None:
        raise ValueError("tokenizer= and peft_adapter= go with a model, not with a path")
    if not os.fspath(source):
        raise ValueError("the adapter's path is empty")
    path = Path(source).expanduser()
    if path.is_dir():
        return tar_of(find_adapter(path))
    return Body([Stretch(path, path.stat().st_size)])
