"""Awkward text for tokenizers, and the real tokenizers that can be downloaded. The text is model-written."""

import random
from pathlib import Path

from huggingface_hub import snapshot_download

REAL_MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "distilbert/distilgpt2",
    "roberta": "FacebookAI/roberta-base",
}

AWKWARD = [
    "",
    " ",
    "Hello, world! The quick brown fox jumps over the lazy dog.",
    "  two spaces,   three,\ttab\t\ttabs \n \n\n\r\n\r end  ",
    "I'm sure they'LL say it's DON'T, 'ſ and we’ve",
    "1 12 123 1234 12345  3.14159 1,000,000 ٣٤٥ ４２ ½ Ⅻ x² 2nd",
    "def f(x):\n    if x:\n        return {'a': [1, 2]}  # ok\n\n\n",
    "CamelCaseHTTPServer snake_case kebab-case http://example.com/a?b=c\n/",
    "naïve café e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b ﬁ ǅ İ ß",
    "Привет, мир! Γειά σου κόσμε. שלום עולם مرحبا بالعالم",
    "你好，世界。こんにちは、カタカナ 안녕하세요 \u1112\u1161\u11ab \uac00\u11a7",
    "नमस्ते दुनिया สวัสดีชาวโลก",
    "😀👍🏽 👨‍👩‍👧‍👦 🇯🇵 ❤️ \U0001fae8 \U0001fae9! 𝔘𝔫𝔦 \U0002ebf0a",
    "\x00\x01\x04\x1c\x1f\x7f \x85\xa0\xad \u180e \u200b\u2028\u3000\ufeff\ufffd\U0010ffff",
    "▁ marks ▁▁ of▁their own, Ġ and Ċ, <0x41>",
    "a" * 300 + " " * 300 + "!" * 300 + "\n" * 70 + "7" * 70,
]


def download(name: str) -> Path:
    files = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]
    return Path(snapshot_download(REAL_MODELS[name], allow_patterns=files))


def fuzzed(seed: int, count: int, special: list[str]) -> list[str]:
    """Splices of awkward text, white space, special tokens (some cut short) and random characters."""
    rng = random.Random(seed)

    def fragment() -> str:
        text = rng.choice(AWKWARD)
        start = rng.randrange(len(text) + 1)
        token = rng.choice(special)
        character = chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)]))
        space = rng.choice(" \n\t") * rng.randrange(1, 4)
        piece = text[start : start + rng.randrange(1, 12)]
        return rng.choice([piece, piece, piece, space, space, token, token[:-1], character])

    return ["".join(fragment() for _ in range(rng.randrange(1, 12))) for _ in range(count)]
