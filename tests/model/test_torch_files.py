"""adapter_model.bin, as torch.save writes it."""

import collections
import io
import pickle
import zipfile

import pytest
import torch

from tests.model.trainers import (
    assert_computes,
    imported,
    peft_files,
    peft_tensors,
    random_loras,
    refusal,
    torch_bytes,
    zip_bytes,
)

LORAS = random_loras()
TENSORS = peft_tensors(LORAS)
FIRST = next(iter(TENSORS))


def folder(weights):
    return {"adapter_config.json": peft_files(LORAS)["adapter_config.json"], "adapter_model.bin": weights}


def each(change):
    return {name: change(tensor) for name, tensor in TENSORS.items()}


def in_one_storage():
    """Large, so that the offsets need four bytes."""
    pieces = torch.cat([torch.zeros(70_000), *(tensor.flatten() for tensor in TENSORS.values())])[70_000:]
    views = pieces.split([tensor.numel() for tensor in TENSORS.values()])
    return {name: view.view_as(TENSORS[name]) for name, view in zip(TENSORS, views, strict=True)}


def state_dict():
    tensors = collections.OrderedDict(TENSORS)
    tensors._metadata = collections.OrderedDict({"": {"version": 1}})
    return tensors


def rezipped(edit, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(torch_bytes(TENSORS))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return zip_bytes(members | edit(members), compression)


SAVED = {
    "plain": lambda: TENSORS,
    "float16": lambda: each(torch.Tensor.half),
    "bfloat16": lambda: each(torch.Tensor.bfloat16),
    "transposed": lambda: each(lambda tensor: tensor.T.contiguous().T),
    "strided": lambda: each(lambda tensor: torch.stack([-tensor, tensor], dim=2).half()[..., 1]),
    "parameters": lambda: each(torch.nn.Parameter),
    "one-storage": in_one_storage,
    "state-dict": state_dict,
}


@pytest.mark.parametrize("name", SAVED)
def test_it_equals_the_safetensors_file(name):
    assert imported(folder(torch_bytes(SAVED[name]())))["loras"] == imported(peft_files(LORAS))["loras"]


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_later_protocols_are_read(protocol):
    assert_computes(imported(folder(torch_bytes(TENSORS, pickle_protocol=protocol))), LORAS)


def test_the_zips_folder_may_have_any_name(tmp_path):
    torch.save(TENSORS, tmp_path / "first name.pt")
    assert_computes(imported(folder((tmp_path / "first name.pt").read_bytes())), LORAS)


def test_sizes_and_offsets_may_be_in_zip64_fields(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    weights = rezipped(lambda _: {})
    assert b"\xff" * 8 in weights
    assert_computes(imported(folder(weights)), LORAS)


def test_safetensors_wins():
    assert_computes(imported(folder(b"stale") | peft_files(LORAS)), LORAS)


def test_nothing_in_the_pickle_is_run(tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    assert "io.open" in refusal(folder(torch_bytes(TENSORS | {"x": Opener()})))
    assert not (tmp_path / "opened").exists()


BAD = {
    "holds no tensors": lambda: torch_bytes({}),
    "before PyTorch 1.6": lambda: torch_bytes(TENSORS, _use_new_zipfile_serialization=False),
    "bare pickle": lambda: pickle.dumps({}),
    "Git LFS": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "is empty": lambda: b"",
    "cut short": lambda: torch_bytes(TENSORS)[:-200],
    "no dict of tensors": lambda: torch_bytes(list(TENSORS.values())),
    'entry "state_dict": it is not a tensor': lambda: torch_bytes({"state_dict": TENSORS}),
    "F64": lambda: torch_bytes(each(torch.Tensor.double)),
    "_rebuild_tensor_v3": lambda: torch_bytes(each(lambda tensor: tensor.to(torch.float8_e4m3fn))),
    "negated": lambda: torch_bytes(each(torch._neg_view)),
    "NaN": lambda: torch_bytes(TENSORS | {FIRST: TENSORS[FIRST] * torch.nan}),
    "more than its storage": lambda: rezipped(
        lambda members: {"archive/data/0": members["archive/data/0"][:-4]}
    ),
    "big-endian": lambda: rezipped(lambda _: {"archive/byteorder": b"big"}),
    "compressed": lambda: rezipped(lambda _: {}, zipfile.ZIP_DEFLATED),
    "safetensors": lambda: peft_files(LORAS)["adapter_model.safetensors"],
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_with_its_cause(cause):
    message = refusal(folder(BAD[cause]()))
    assert message.startswith("adapter_model.bin: ") and cause in message
