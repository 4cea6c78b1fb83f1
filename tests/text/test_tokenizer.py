"""Holds the tokenizer to `tokenizers`, and what it takes from tokenizer_config.json to AutoTokenizer."""

import itertools
import json
import random
import unicodedata

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tests.text.pipelines import BYTE_TOKENS, PIPELINES, byte_level
from tests.text.samples import AWKWARD, REAL_MODELS, download, fuzzed

REAL = [pytest.param(name, marks=pytest.mark.network) for name in REAL_MODELS]


def save(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module", params=[*PIPELINES, *REAL])
def folder(request, tmp_path_factory):
    if request.param in REAL_MODELS:
        return download(request.param)
    return save(PIPELINES[request.param](), tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def oracle(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture(scope="module")
def texts(oracle):
    added = [token.content for token in oracle.get_added_tokens_decoder().values()]
    return AWKWARD + fuzzed(1, 300, added)


def test_ids_equal_those_of_tokenizers(driver, folder, oracle, texts):
    assert driver("describe", folder)["size"] == oracle.get_vocab_size()
    for text, add in itertools.product(texts, [False, True]):
        expected = oracle.encode(text, add_special_tokens=add).ids
        assert driver("encode", folder, text=text, add_special=add) == expected, ascii(text)


def test_decoding_equals_that_of_tokenizers_whole_or_streamed(driver, folder, oracle, texts):
    rng = random.Random(2)
    # Random ids break characters. The newline byte is left out: docs/text.md says how it differs.
    pool = [i for i in range(oracle.get_vocab_size() + 5) if oracle.id_to_token(i) != "<0x0A>"]
    garbled = [rng.choices(rng.choice([pool, pool[:300], pool[-30:]]), k=8) for _ in range(150)]
    for ids in [oracle.encode(text).ids for text in texts[:100]] + garbled:
        skip = rng.random() < 0.5
        expected = oracle.decode(ids, skip_special_tokens=skip)
        assert driver("decode", folder, ids=ids, skip_special=skip) == expected, ids
        assert "".join(driver("stream", folder, ids=ids, skip_special=skip)) == expected, ids


def test_a_stream_continues_its_prompt(driver, folder, oracle, texts):
    rng = random.Random(3)
    for text in texts[:100]:
        ids = oracle.encode(text).ids
        cut = rng.randrange(len(ids) + 1)
        whole, start = oracle.decode(ids), oracle.decode(ids[:cut])
        rest = "".join(driver("stream", folder, prompt=ids[:cut], ids=ids[cut:], skip_special=True))
        if whole.startswith(start):
            assert start + rest == whole, ascii(text)
        else:  # The prompt ends inside a character, which the stream must then supply.
            assert whole.endswith(rest) and not rest.isascii(), ascii(text)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_every_split_behavior(driver, tmp_path, behavior, invert):
    for number, pattern in enumerate([" ", Regex(r"\s|\d+|[^\S\n]e"), Regex(r"^\P{L}|\u0061*")]):
        oracle = byte_level([pre_tokenizers.Split(pattern, behavior, invert)])
        (tmp_path / str(number)).mkdir()
        folder = save(oracle, tmp_path / str(number))
        for text in AWKWARD:
            assert driver("encode", folder, text=text) == oracle.encode(text).ids, (number, text)


def all_characters():
    """The planes that Unicode has put characters in, but for private use."""
    return "".join(map(chr, [*range(0xD800), *range(0xF900, 0x33500), *range(0xE0000, 0xE0200)]))


def spelled_as_bytes():
    vocabulary = {token: byte for byte, token in enumerate(BYTE_TOKENS)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = decoders.ByteFallback()
    return tokenizer


def differing(ours, theirs):
    return [ascii(pair) for pair in itertools.zip_longest(ours, theirs) if pair[0] != pair[1]][:5]


@pytest.mark.parametrize(
    "name", [r"\s", r"\d", *(rf"\p{{{c}}}" for c in ["L", "Lu", "Ll", "Lm", "Lo", "M", "N", "P", "S"])]
)
def test_character_classes_equal_onigurumas_on_every_code_point(driver, tmp_path, name):
    oracle = spelled_as_bytes()
    oracle.normalizer = normalizers.Replace(Regex(f"[^{name}]+"), "")
    ours = bytes(driver("encode", save(oracle, tmp_path), text=all_characters())).decode()
    assert not differing(ours, oracle.normalizer.normalize_str(all_characters()))


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_normal_forms_equal_those_of_tokenizers_on_every_code_point(driver, tmp_path, form):
    oracle = spelled_as_bytes()
    oracle.normalizer = getattr(normalizers, form)()
    # Marks of the highest and lowest classes show how each character is ordered. Unassigned ones are
    # included, since the libraries may know more of them than Python.
    characters = [c for c in all_characters() if unicodedata.category(c) != "Lo" and c < "\U00020000"]
    decomposed = unicodedata.normalize("NFD", all_characters())
    text = " ".join([*all_characters(), decomposed, *(f"a\u0345{c}\u0334" for c in characters)])
    ours = bytes(driver("encode", save(oracle, tmp_path), text=text)).decode()
    assert not differing(ours.split(" "), oracle.normalizer.normalize_str(text).split(" "))


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("llama2", ["a", " "]),
        ("qwen2", [" ", "\u0307\u0323"]),
        ("phi4", ["A", "<|end"]),
        ("deepseek2", [" "]),
    ],
)
def test_long_runs_neither_hang_nor_overflow(driver, tmp_path, name, units):
    """Quadratic work on a megabyte would take many minutes."""
    oracle = PIPELINES[name]()
    folder = save(oracle, tmp_path)
    for unit in units:
        text = "x" + unit * (1_000_000 // len(unit.encode())) + "7"
        ids = driver("encode", folder, text=text)
        normalized = oracle.normalizer.normalize_str(text) if name == "qwen2" else text
        assert oracle.decode(ids) == normalized


def assert_matches_auto_tokenizer(driver, folder, text):
    from transformers import AutoTokenizer

    oracle = AutoTokenizer.from_pretrained(folder)
    assert driver("describe", folder) == {
        "size": len(oracle),
        "bos": [oracle.bos_token, oracle.bos_token_id],
        "eos": [oracle.eos_token, oracle.eos_token_id],
    }
    ids = oracle.encode(text)
    assert driver("encode", folder, text=text, add_special=True) == ids
    assert driver("decode", folder, ids=ids, skip_special=True) == oracle.decode(
        ids, skip_special_tokens=True
    )


@pytest.mark.network
@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_real_models_have_the_special_tokens_of_auto_tokenizer(driver, name):
    assert_matches_auto_tokenizer(driver, download(name), "<|im_start|>Hi , you .<|endoftext|>")


ADDED_LATER = {
    "9000": {"content": "<late>", "special": True, "normalized": False},
    "10000": {"content": "<later>", "special": False, "normalized": False},
    "2": {"content": "</s>", "special": True, "normalized": False, "rstrip": True},
}


@pytest.mark.parametrize(
    ("config", "special_tokens_map"),
    [
        ({"eos_token": "<eot>", "bos_token": None, "additional_special_tokens": ["<extra>"]}, {}),
        ({"eos_token": {"__type": "AddedToken", "content": "</s>"}, "add_eos_token": True}, {}),
        ({"eos_token": "</s>"}, {"eos_token": {"content": "<eot>", "lstrip": True}, "bos_token": "<s>"}),
        ({"eos_token": "</s>", "added_tokens_decoder": ADDED_LATER}, {"eos_token": "<eot>"}),
        ({"pad_token": "<extra>", "image_token": "<late>", "clean_up_tokenization_spaces": True}, {}),
    ],
)
def test_side_files_act_as_in_auto_tokenizer(driver, tmp_path, config, special_tokens_map):
    save(PIPELINES["llama3"](), tmp_path)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **config}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(special_tokens_map))
    assert_matches_auto_tokenizer(driver, tmp_path, "a , b <eot> <extra><late> <later></s>  c .")
