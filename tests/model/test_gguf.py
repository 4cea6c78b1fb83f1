"""A GGUF file's tokenizer equals the one that it came from, and a bad file is refused by name."""

import struct

import pytest

from tests.fuzz.gguf_seeds import F32, gguf, model
from tests.harness.gguf_files import llama_build, llama_cpp
from tests.harness.processes import Server

VOCABULARIES = ["gpt-2", "llama-spm", "phi-3", "qwen2", "starcoder"]
VOCABULARIES += [pytest.param(name, marks=pytest.mark.slow) for name in ("llama-bpe", "qwen35", "gemma-4")]
SOURCE_TEXTS = 46  # Any after these were added by hand, for what llama.cpp itself does.
WHOLE = model()


def with_count(at, count):
    return WHOLE[:at] + struct.pack("<Q", count) + WHOLE[at + 8 :]


@pytest.mark.network
@pytest.mark.parametrize("name", VOCABULARIES)
def test_token_ids_equal_those_of_the_source_tokenizer(name, launcher, tmp_path):
    """llama.cpp keeps these vocabularies, with the ids that transformers gave for some hard texts."""
    reader = llama_cpp()[0].GGUFReader
    source = llama_build.SOURCE / "models" / f"ggml-vocab-{name}.gguf"
    file = tmp_path / "model.gguf"
    file.write_bytes(as_model(reader(source).fields))
    gateway = Server(launcher.start("gateway", file, "--scheduler", launcher.reserve_endpoint()))
    texts = source.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = source.with_suffix(".gguf.out").read_text().splitlines()
    for prompt, line in zip(texts[:SOURCE_TEXTS], lines[:SOURCE_TEXTS], strict=True):
        reply = gateway.http.post("/tokenize", json={"prompt": prompt, "add_special_tokens": False})
        assert reply.json().get("tokens") == [*map(int, line.split())], (prompt, reply.text)


def as_model(fields):
    """A vocabulary in a model that has only an embedding, which is all that a gateway asks for."""
    settings = {"general.architecture": "phi3" if "phi3.block_count" in fields else "llama"}
    sizes = {"block_count": 1, "context_length": 4096, "embedding_length": 32, "feed_forward_length": 32}
    settings |= {
        f"{settings['general.architecture']}.{key}": size
        for key, size in (sizes | {"attention.head_count": 2}).items()
    }
    settings |= {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}
    return gguf(settings, {"token_embd.weight": (F32, 300000, 1)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (WHOLE[:-1], 'cut short: tensor "blk.0.attn_output.weight" lies past its end'),
        (WHOLE[:200], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "no GGUF file"),
        (WHOLE[:4] + struct.pack(">I", 3) + WHOLE[8:], "little-endian"),
        (with_count(8, 1 << 60), f"claims {1 << 60} tensors"),
        (with_count(16, 1 << 40), f"claims {1 << 40} settings"),
        (with_count(24, 1 << 50), f"claims {1 << 50} bytes of text"),
        (model(kind=(10, 256, 84), hidden=256), "the type Q2_K is not supported; these are: F32"),
        (model(kind=(77, 1, 1)), 'tensor "token_embd.weight": the type 77'),
        (model("mamba"), 'the architecture "mamba" is not supported'),
        (model(settings={"llama.block_count": 4_000_000_000}), "claims 4000000000 layers"),
        (model(settings={"llama.block_count": 2}), 'tensor "blk.1.attn_norm.weight" is missing'),
        (model(settings={"split.count": 3}), "one of 3 shards"),
        (model(settings={"general.type": "adapter"}), "--adapter NAME=FILE"),
        (model("qwen3", settings={"tokenizer.ggml.pre": "novel"}), 'splits text as "novel"'),
        (model(tensors={"blk.0.novel.weight": (F32, 4)}), '"blk.0.novel.weight" has no place'),
        (model(tensors={"blk.0.attn_k.weight": (F32, 4, 32)}), "where the model needs [16, 32]"),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(content, cause, launcher, tmp_path):
    (tmp_path / "model.gguf").write_bytes(content)
    assert cause in launcher.start("serve", tmp_path / "model.gguf").wait_for_refusal()


def test_a_folder_of_gguf_files_gets_advice(probe, tmp_path):
    (tmp_path / "model.gguf").write_bytes(WHOLE)
    assert "give one GGUF file" in probe.refusal("config", tmp_path)


def test_a_missing_shard_is_named(launcher, tmp_path):
    first = tmp_path / "model-00001-of-00002.gguf"
    first.write_bytes(WHOLE)
    assert "model-00002-of-00002.gguf" in launcher.start("serve", first).wait_for_refusal()


def test_what_was_cached_of_a_deleted_file_goes_with_the_next_one(probe, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in ("kept", "deleted", "next"):
        (tmp_path / "deleted.gguf").unlink(missing_ok=True)
        (tmp_path / f"{name}.gguf").write_bytes(WHOLE)
        probe("config", tmp_path / f"{name}.gguf")
    assert sorted(folder.name[:4] for folder in (tmp_path / "lorafleet/gguf").iterdir()) == ["kept", "next"]


def test_a_file_that_is_replaced_is_read_anew(launcher, tmp_path):
    for length in (64, 48):
        (tmp_path / "model.gguf").write_bytes(model(settings={"llama.context_length": length}))
        (served,) = launcher.serve(tmp_path / "model.gguf").http.get("/v1/models").json()["data"]
        assert served["max_model_len"] == length
