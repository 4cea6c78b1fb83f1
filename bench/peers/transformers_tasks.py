"""Times an image's first token and a mixed batch of classifiers on the CPU, beside transformers and PEFT.

The two sides take turns, both in bfloat16. It prints one JSON line a case.
"""

import argparse
import base64
import io
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoModelForSequenceClassification, AutoTokenizer
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from concurrency import receive, send
from speculation import serving

SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAGS = ["--device=cpu", "--dtype=bfloat16"]
CLASSIFIERS = 16
TEXTS_EACH = 16
PEER_BATCHES = (32, 256)


def median_seconds(sides: list[Callable[[], object]], repeats: int) -> list[float]:
    def seconds_of(side: Callable[[], object]) -> float:
        start = time.perf_counter()
        with torch.inference_mode():
            side()
        return time.perf_counter() - start

    _, *timed = ([seconds_of(side) for side in sides] for _ in range(1 + repeats))
    return [statistics.median(each) for each in zip(*timed, strict=True)]


def tower_flops(config: Any, views: int) -> float:
    patches = (config.image_size // config.patch_size) ** 2
    per_patch = config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size + 2 * patches)
    return float(2 * views * patches * config.num_hidden_layers * per_patch)


def image_case(repeats: int) -> dict[str, float]:
    model = AutoModelForImageTextToText.from_pretrained(SEEING_MODEL, dtype=torch.bfloat16)
    processor: Any = Idefics3ImageProcessorPil.from_pretrained(SEEING_MODEL)
    file = io.BytesIO()
    Image.frombytes("RGB", (16, 12), random.randbytes(576)).resize((1024, 768)).save(file, "JPEG")
    url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is this?"}]
    chat = {"messages": [{"role": "user", "content": parts}]}

    def pixels() -> Any:
        return processor([[Image.open(file)]], return_tensors="pt")["pixel_values"].bfloat16()

    with serving(SEEING_MODEL, FLAGS) as address:
        tokens = receive(send(address, "/tokenize", chat))["tokens"]
        text = [token for token in tokens if token != model.config.image_token_id]
        text += text[-1:] * (len(tokens) - len(text))

        def first_token(route: str, body: dict[str, Any]) -> None:
            receive(send(address, route, body | {"max_tokens": 1, "cache_salt": str(random.random())}))

        ours, text_alone, theirs = median_seconds(
            [
                lambda: first_token("/v1/chat/completions", chat),
                lambda: first_token("/v1/completions", {"prompt": text}),
                lambda: model(input_ids=torch.tensor([tokens]), pixel_values=pixels(), logits_to_keep=1),
            ],
            repeats,
        )
    views = pixels().shape[1]
    return {
        "views": views,
        "first_token_s": round(ours, 2),
        "transformers_s": round(theirs, 2),
        "tower_gflops": round(tower_flops(model.config.vision_config, views) / (ours - text_alone) / 1e9),
    }


def classifier_case(repeats: int) -> dict[str, float]:
    names = [f"c{index}" for index in range(CLASSIFIERS)]
    pad = AutoTokenizer.from_pretrained(TEXT_MODEL).pad_token_id
    base = AutoModelForSequenceClassification.from_pretrained(
        TEXT_MODEL, dtype=torch.bfloat16, num_labels=3, pad_token_id=pad
    )
    config = LoraConfig(task_type="SEQ_CLS", r=16, target_modules="all-linear", init_lora_weights=False)
    model: Any = get_peft_model(base, config, names[0]).eval()
    for name in names[1:]:
        model.add_adapter(name, config)
    model.to(torch.bfloat16).eval()
    texts = {
        name: [random.choices(range(1000, 30000), k=random.randint(16, 48)) for _ in range(TEXTS_EACH)]
        for name in names
    }
    # Sorted by length, the peer's batches have little padding.
    rows = sorted(((text, name) for name in names for text in texts[name]), key=lambda row: len(row[0]))

    def peer(batch_size: int) -> None:
        for first in range(0, len(rows), batch_size):
            batch = rows[first : first + batch_size]
            ids = torch.tensor([text + [pad] * (len(batch[-1][0]) - len(text)) for text, _ in batch])
            model(
                input_ids=ids,
                attention_mask=ids != pad,
                adapter_names=[name for _, name in batch],
                use_cache=False,
            )

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        with serving(
            TEXT_MODEL, [*FLAGS, *(f"--adapter={name}={folder}/{name}" for name in names)]
        ) as address:

            def own() -> None:
                salt = {"cache_salt": str(random.random())}
                for sent in [
                    send(address, "/classify", {"model": name, "input": texts[name]} | salt) for name in names
                ]:
                    receive(sent)

            ours, *theirs = median_seconds([own, *(partial(peer, size) for size in PEER_BATCHES)], repeats)
    return {
        "texts_per_s": round(len(rows) / ours, 1),
        "peft_texts_per_s": round(len(rows) / min(theirs), 1),
        "ratio": round(min(theirs) / ours, 2),
    }


CASES = {"image": image_case, "classifiers": classifier_case}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--case", choices=CASES, action="append", help="all by default")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for case in options.case or CASES:
        print(json.dumps({"case": case, **CASES[case](options.repeats)}), flush=True)


if __name__ == "__main__":
    main()
