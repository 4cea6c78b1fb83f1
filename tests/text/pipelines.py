"""Small tokenizers with the stages of each model family's tokenizer.json, trained by `tokenizers`."""

import functools
import json
from collections.abc import Callable
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from tests.text.samples import AWKWARD, fuzzed

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PHI4 = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{CONTRACTIONS}?|"
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{CONTRACTIONS}?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
    r" ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]
DEEPSEEK2 = [
    "[\r\n]",
    r"\s?[A-Za-zµÀ-Ö]+",
    r"\s?[!-/:-~！-／：-～‘-‟　-。]+",
    r"\s+$",
    "[一-龥ࠀ-一가-\ud7ff]+",
]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


@functools.cache
def trained(byte_level: bool) -> dict[str, Any]:
    """Trained with no word boundaries, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = (
        pre.ByteLevel(add_prefix_space=False, use_regex=False) if byte_level else pre.Metaspace(split=False)
    )
    alphabet = {"initial_alphabet": pre.ByteLevel.alphabet()} if byte_level else {"limit_alphabet": 150}
    special = ["<unk>", "<s>", "</s>"] + ([] if byte_level else BYTE_TOKENS)
    trainer = trainers.BpeTrainer(vocab_size=2500, special_tokens=special, show_progress=False, **alphabet)
    tokenizer.train_from_iterator(AWKWARD + fuzzed(0, 3000, ["x"]), trainer)
    model: dict[str, Any] = json.loads(tokenizer.to_str())["model"]
    return model


def build(byte_level: bool, stages: dict[str, Any], **options: Any) -> Tokenizer:
    model = trained(byte_level)
    merges = [tuple(pair) for pair in model["merges"]]
    # Without its last merges, a vocabulary has tokens that only ignore_merges can reach.
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges[:-300], **options))
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<|end|>", "<|end|>of", "<｜end▁of▁text｜>"])
    return tokenizer


def framed(template: str) -> processors.TemplateProcessing:
    return processors.TemplateProcessing(single=template, special_tokens=[("<s>", 1), ("</s>", 2)])


def byte_level(steps: list[Any], ignore_merges: bool = False, **stages: Any) -> Tokenizer:
    steps = [pre.Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    split = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    stages = {"pre_tokenizer": split, "decoder": decoders.ByteLevel(), **stages}
    return build(True, stages, ignore_merges=ignore_merges)


def sentencepiece(byte_fallback: bool = True, fuse_unk: bool = True, **stages: Any) -> Tokenizer:
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    stages = {"decoder": decoders.Sequence(steps), "post_processor": framed("<s> $A"), **stages}
    return build(False, stages, unk_token="<unk>", byte_fallback=byte_fallback, fuse_unk=fuse_unk)


def llama2() -> Tokenizer:
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return sentencepiece(normalizer=marks)


def with_flagged_tokens(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.add_special_tokens([AddedToken("<|user|>", rstrip=True), AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens(
        [
            AddedToken("fox", single_word=True, normalized=False),
            AddedToken("<think>", normalized=True),
            AddedToken("ﬁ ǅ", normalized=True, lstrip=True, rstrip=True),
        ]
    )
    return tokenizer


def metaspace(scheme: str, **options: Any) -> Tokenizer:
    split, join = pre.Metaspace(prepend_scheme=scheme), decoders.Metaspace(prepend_scheme=scheme)
    return sentencepiece(byte_fallback=False, pre_tokenizer=split, decoder=join, **options)


PIPELINES: dict[str, Callable[[], Tokenizer]] = {
    "llama2": llama2,
    "llama3": lambda: byte_level(
        [LLAMA3], True, post_processor=processors.Sequence([processors.ByteLevel(), framed("<s> $A")])
    ),
    "mistral": lambda: sentencepiece(pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)),
    "qwen2": lambda: byte_level([QWEN2], normalizer=normalizers.NFC()),
    "phi3": lambda: with_flagged_tokens(llama2()),
    "phi4": lambda: with_flagged_tokens(byte_level([pre.Split(Regex(PHI4), "removed", invert=True)])),
    "deepseek2": lambda: byte_level([*DEEPSEEK2, pre.Digits(individual_digits=True)]),
    "deepseek3": lambda: byte_level(list(DEEPSEEK3), normalizer=normalizers.Sequence([])),
    "falcon": lambda: byte_level([pre.Punctuation("contiguous"), pre.Digits()]),
    "punctuation": lambda: byte_level([pre.Punctuation()]),
    "prefix_space": lambda: byte_level(
        [], pre_tokenizer=pre.Sequence([pre.Digits(), pre.ByteLevel()]), post_processor=framed("<s> $A </s>")
    ),
    "metaspace_always": lambda: with_flagged_tokens(metaspace("always", normalizer=normalizers.NFKC())),
    "metaspace_never": lambda: metaspace("never", fuse_unk=False, normalizer=normalizers.NFD()),
    "no_decoder": lambda: build(False, {"normalizer": normalizers.Replace(Regex(" {2,}"), "▁")}),
}
