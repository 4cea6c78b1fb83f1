"""Writes the fuzz targets' seeds, all valid: python -m tests.fuzz.seeds TARGET FOLDER."""

import json
import struct
import sys
from pathlib import Path


def joined(files):
    """The form that split_files in input.h reads."""
    return b"\n====\n".join(f"{name}\n".encode() + as_bytes(content) for name, content in files.items())


def as_bytes(content):
    text = (
        json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        if isinstance(content, dict)
        else content
    )
    return text.encode() if isinstance(text, str) else text


def template_seeds():
    from tests.text.test_jinja import EXPRESSIONS, STATEMENTS

    yield from (f"{{{{ {expression} }}}}".encode() for expression in EXPRESSIONS)
    yield from (statement.encode() for statement in STATEMENTS)
    yield b"{%- for m in messages -%} {# c #} {{- m.role ~ big // 7 ~ small % 3 -}}\n{%+ endfor %}"


def text_seeds():
    from tests.text.pipelines import PIPELINES

    tokens = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "▁", "Ġ", "a", "b", "1", "ab", "▁ab", "Ġab"]
    vocabulary = {"vocab": {token: i for i, token in enumerate(tokens)}}
    for index, build in enumerate(PIPELINES.values()):
        tokenizer = json.loads(build().to_str())
        tokenizer["model"] |= vocabulary | {
            "merges": [["a", "b"], ["▁", "ab"]] if index % 2 else ["a b", "Ġ ab"]
        }
        tokenizer["added_tokens"] = tokenizer["added_tokens"][-3:]
        config = {"eos_token": "</s>", "additional_special_tokens": ["<x>"], "chat_template": "{{ 1 }}"}
        if index % 2:
            config["added_tokens_decoder"] = {"20": {"content": "<y>", "lstrip": True, "special": True}}
        yield joined(
            {
                "tokenizer.json": tokenizer,
                "tokenizer_config.json": config,
                "special_tokens_map.json": {"bos_token": {"content": "<s>"}},
                "text": "ab  ab's 11é\r\n<s> fox ﬁ ǅ <mask><|user|> 一😀",
            }
        )
    yield joined({"events": "\ufeffdata: a\r\ndata:b\r\n\r\n: note\nevent: x\rdata\n\ndata: last"})
    yield joined({"stack": "a:0.5, b,c:-1e-2"})
    yield joined({"size": "1.5GiB", "tokens": "32k", "fraction": "0.9"})
    yield joined({"switch": "true", "integer": "12", "endpoint": "tcp://[::1]:80"})
    for kind in range(40):
        # One segment: the root, a frame's three words of data and its pointer, and a struct of zeros.
        words = struct.pack("<iHH3QiHH", 0, 3, 1, 1, 2, kind, 0, 4, 6) + bytes(8 * 14)
        yield joined({"frame": struct.pack("<II", 0, len(words) // 8) + words})


def adapter_seeds():
    from tests.fuzz.adapter_seeds import adapters

    return map(joined, adapters())


def container_seeds():
    from tests.fuzz.adapter_seeds import containers

    return map(joined, containers())


def gguf_seeds():
    from tests.fuzz.gguf_seeds import files

    return files()


def image_seeds():
    from tests.gateway.test_image_files import FORMS

    return FORMS.values()


def request_seeds():
    versions = [{"version": n, "digest": f"{n}" * 64, "source": "upload", "created": 1} for n in (1, 3)]
    settings = {"active_version": 1, "canary_version": 3, "canary_share": 0.25, "disabled": False}
    adapter = {"tenant": "", **settings, "last_issued": 3, "versions": versions}
    adapters = [adapter | {"name": name} for name in ("a", "team/名前")]
    yield joined({"manifest": {"lorafleet_backup": 1, "adapters": adapters}})
    yield joined({"query": "activate=false&&qkv%5Flayout=a%2Fb%&flag"})


def structured_seeds():
    from tests.gateway.formats import FORMATS
    from tests.gateway.schemas import SCHEMAS

    yield from (joined({"schema": schema}) for schema in SCHEMAS.values())
    yield joined({"pattern": r"^(?P<a>[^a-c\d]{2,3}|é\u00e9\u{1F600}\x41)+?\.(?:x$|y)"})
    yield joined({"grammar": 'root ::= ("a(" [b-d]{2,9})* # note\nx: /y+/'})
    call = '{"name": "f", "arguments": {"a": ["}\\"", 1]}}'
    yield joined({"reply": f"Hi <tool_call>{call}</tool_call>\n<tool_call>{call}"})
    yield joined({"reply": f'<|python_tag|>{call}; {{"parameters": "{{}}", "name": "g"}}'})
    yield joined({"reply": f"[TOOL_CALLS] [{call}, {call}][TOOL_CALLS]g[CALL_ID]x[ARGS]{{}}"})
    yield from (joined({"reply": written.reply}) for written in FORMATS.values())


SEEDS = {
    "adapter": adapter_seeds,
    "containers": container_seeds,
    "gguf": gguf_seeds,
    "images": image_seeds,
    "requests": request_seeds,
    "structured": structured_seeds,
    "template": template_seeds,
    "text": text_seeds,
}


def write_seeds(target, folder):
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for index, seed in enumerate(SEEDS[target]()):
        files.append(folder / f"seed-{index}")
        files[-1].write_bytes(seed)
    return files


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
