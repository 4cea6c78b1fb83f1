"""Folders and archives as people save them, and those that must be refused."""

import resource
import struct
import tarfile
import zipfile

import pytest

from tests.model.trainers import (
    assert_computes,
    below,
    imported,
    peft_files,
    peft_tensors,
    random_loras,
    refusal,
    tar_bytes,
    torch_bytes,
    zip_bytes,
)

LORAS = random_loras()
FILES = peft_files(LORAS) | {"tokenizer.json": b"{}", "generation_config.json": b"{}"}
OTHER = peft_files(random_loras(seed=1))
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
LIMIT = 1 << 20
TOO_LARGE, UNWRITABLE = 3, 4
PACKERS = {
    "folder": dict,
    "zip": zip_bytes,
    "stored-zip": lambda files: zip_bytes(files, zipfile.ZIP_STORED),
    "tar": tar_bytes,
    "gnu-tar": lambda files: tar_bytes(files, format=tarfile.GNU_FORMAT),
    **{f"tar.{kind}": lambda files, kind=kind: tar_bytes(files, kind) for kind in ("gz", "bz2", "xz")},
}
SHAPES = {
    "flat": FILES,
    "dotted": below("./", FILES),
    "wrapped": below(f"mön adaptateur 一/{'long' * 40}/", FILES),
    "from-a-mac": below("a/", FILES)
    | below("__MACOSX/a/._", OTHER)
    | below("a/._", OTHER)
    | {"._a.nemo": b"x"},
    "with-checkpoints": below("checkpoint-1/", OTHER) | FILES | below("checkpoint-2/", OTHER),
    "one-checkpoint": {f"run/{CONFIG}": OTHER[CONFIG]} | below("run/checkpoint-5/", FILES),
    "with-optimizer": {"optimizer.pt": bytes(2 * LIMIT), "README.md": b"x"} | FILES,
}


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


@pytest.fixture(scope="module")
def digest():
    return imported(FILES)["digest"]


@pytest.mark.parametrize("packer", PACKERS)
def test_every_way_of_packing_gives_the_same_digest(packer, digest):
    assert {
        name: imported(PACKERS[packer](files))["digest"] for name, files in SHAPES.items()
    } == dict.fromkeys(SHAPES, digest)


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_template.jinja", "generation_config.json"])
def test_text_files_beside_the_adapter_are_part_of_it(name, digest):
    assert imported(zip_bytes(FILES | {name: b"other"}))["digest"] != digest


def test_backslashes_separate_folders(digest):
    assert imported(zip_bytes(below("run\\final\\", FILES)))["digest"] == digest


def test_links_inside_the_archive_are_followed(digest):
    blobs = {"blobs/1": FILES[WEIGHTS], "blobs/2": FILES[CONFIG]}
    links = {WEIGHTS: link("../blobs/1"), CONFIG: link("blobs/2", tarfile.LNKTYPE)}
    assert imported(tar_bytes(blobs | below("snapshot/", FILES | links)))["digest"] == digest


def test_a_config_may_have_a_byte_order_mark_and_windows_line_ends():
    assert_computes(
        imported(FILES | {CONFIG: b"\xef\xbb\xbf" + FILES[CONFIG].replace(b"\n", b"\r\n")}), LORAS
    )


@pytest.mark.parametrize("packer", ["folder", "zip", "tar.gz"])
def test_several_checkpoints_are_named(packer):
    message = refusal(PACKERS[packer](below("run/checkpoint-1/", FILES) | below("run/checkpoint-2/", OTHER)))
    assert '"run/checkpoint-1", "run/checkpoint-2"' in message


def flipped(archive, part):
    at = archive.index(part) + len(part) - 1
    return archive[:at] + bytes([archive[at] ^ 1]) + archive[at + 1 :]


def cut_between_entries():
    whole = tar_bytes(FILES)
    return whole[: whole.index(b"tokenizer.json")]


BAD = [
    ("leaves the archive", tar_bytes(FILES | {"../source2": b"x"})),
    ("leaves the archive", tar_bytes(FILES | {"/source2": b"x"})),
    ("leaves the archive", zip_bytes(FILES | {"a/../../source2": b"x"})),
    ("leaves the archive", zip_bytes(FILES | {"..\\source2": b"x"})),
    ("leaves the archive", tar_bytes(FILES | {CONFIG: link("../model/config.json")})),
    ("leaves the archive", tar_bytes(FILES | {CONFIG: link("../model/config.json", tarfile.LNKTYPE)})),
    ("not a regular file", tar_bytes(FILES | {CONFIG: link(CONFIG)})),
    ("not a regular file", tar_bytes(FILES | {CONFIG: {"type": tarfile.FIFOTYPE}})),
    ("twice", tar_bytes([*FILES.items(), (f"./{WEIGHTS}", OTHER[WEIGHTS])])),
    ("cut short", tar_bytes(FILES)[:3000]),
    ("cut short", tar_bytes(FILES, "gz")[:-300]),
    ("cut short", tar_bytes(FILES, "xz")[:-300]),
    ("cut short", zip_bytes(FILES)[:-30]),
    ("cut short", cut_between_entries()),
    ("CRC", flipped(zip_bytes(FILES, zipfile.ZIP_STORED), FILES[WEIGHTS])),
    ("is empty", b""),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\n"),
    ("Git LFS", zip_bytes(FILES | {WEIGHTS: b"version https://git-lfs.github.com/spec/v1\n"})),
    ("has no adapter_config.json", zip_bytes({"a/README.md": b"x"})),
    ("has no adapter_model.safetensors", zip_bytes({f"a/{CONFIG}": FILES[CONFIG]})),
    ("whole folder", FILES[WEIGHTS]),
    ("whole folder", torch_bytes(peft_tensors(LORAS))),
    ("GGUF", b"GGUF\x03\0\0\0" + bytes(range(100))),
]


@pytest.mark.parametrize(("cause", "archive"), BAD, ids=[cause for cause, _ in BAD])
def test_a_bad_archive_is_refused_with_its_cause(cause, archive):
    assert cause in refusal(archive)


@pytest.mark.parametrize("packer", ["folder", "zip", "tar", "tar.gz"])
def test_the_adapters_files_together_must_fit_the_limit(packer):
    size = sum(map(len, FILES.values()))
    assert_computes(imported(PACKERS[packer](FILES), max_bytes=size), LORAS)
    assert f"limit of {size - 1}" in refusal(PACKERS[packer](FILES), TOO_LARGE, max_bytes=size - 1)


def test_a_size_that_is_understated_does_not_pass_the_limit():
    archive = zip_bytes(FILES | {WEIGHTS: bytes(2 * LIMIT)}).replace(
        struct.pack("<I", 2 * LIMIT), struct.pack("<I", 9)
    )
    assert "unpacks to over the limit" in refusal(archive, TOO_LARGE)


def test_a_compressed_tar_is_not_unpacked_without_end_even_to_skip_a_file():
    assert "unpacks to over the limit" in refusal(
        tar_bytes({"zeros": bytes(40 << 20)} | FILES, "gz"), TOO_LARGE
    )


def test_entries_are_counted():
    assert "over 50000 entries" in refusal(tarfile.TarInfo("x").tobuf() * 50_001 + tar_bytes(FILES))


def test_a_failure_to_write_is_not_blamed_on_the_archive():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "cannot unpack the archive" in refusal(zip_bytes(FILES), UNWRITABLE, preexec_fn=limit_files)
