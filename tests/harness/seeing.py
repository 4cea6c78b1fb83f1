"""Small models that take images, pictures for them, and transformers' view of both."""

import base64
import copy
import functools
import io
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image, ImageOps
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from tests.harness.checkpoints import TOKENS, randomize, seeded
from tests.harness.client import BASE, Client
from tests.harness.oracle import FLOAT32_TOLERANCE, HALF_ERROR_RATIO, MIN_EFFECT, Oracle, Stack
from tests.harness.recipes import VARIED_RECIPES
from tests.harness.tokenizer import VOCAB_SIZE, save_tokenizer

ADDED = ["<image>", "<boi>", "<eoi>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
IMAGE_ID, OPENING_ID, CLOSING_ID = range(VOCAB_SIZE, VOCAB_SIZE + 3)
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}MARK{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOWERS = r".*(visual|vision_model|vision_tower|connector)\..*\.(qkv|proj|[qv]_proj|out_proj|(linear_)?fc[12])"
SIGLIP = {"num_hidden_layers": 2, "hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 2}
QWEN = {"depth": 2, "hidden_size": 48, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 192}
QWEN |= {"patch_size": 4, "num_position_embeddings": 25}
QWEN_TOKENS = {
    "image_token_id": IMAGE_ID,
    "vision_start_token_id": OPENING_ID,
    "vision_end_token_id": CLOSING_ID,
}
QWEN_PIXELS = (
    "Qwen2VLImageProcessorPil",
    {"patch_size": 4, "size": {"shortest_edge": 256, "longest_edge": 9000}, "image_mean": [0.4, 0.5, 0.6]},
)
# For each recipe: its wrapper's settings, its template's mark, and its image processor.
SEEING: dict[str, tuple[dict[str, Any], str, tuple[str, dict[str, Any]]]] = {
    "smolvlm": (
        {"vision_config": SIGLIP | {"image_size": 32, "patch_size": 8}, "image_token_id": IMAGE_ID},
        "<image>",
        ("Idefics3ImageProcessorPil", {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}),
    ),
    "gemma3": (
        {"vision_config": SIGLIP | {"image_size": 84, "patch_size": 7}, "mm_tokens_per_image": 36}
        | {"image_token_index": IMAGE_ID, "boi_token_index": OPENING_ID, "eoi_token_index": CLOSING_ID},
        "<boi>",
        ("Gemma3ImageProcessorPil", {"size": {"height": 84, "width": 84}}),
    ),
    "qwen3-vl": (
        {"vision_config": QWEN | {"deepstack_visual_indexes": [0, 1]}} | QWEN_TOKENS,
        "<boi><image><eoi>",
        QWEN_PIXELS,
    ),
    "qwen3.5": ({"vision_config": QWEN} | QWEN_TOKENS, "<boi><image><eoi>", QWEN_PIXELS),
}


def image_processor(family: str) -> Any:
    name, settings = SEEING[family][2]
    # The top-level name of this one needs torchvision.
    kind = Idefics3ImageProcessorPil if family == "smolvlm" else getattr(transformers, name)
    return kind(**copy.deepcopy(settings))


def save_seeing_checkpoint(family: str, folder: Path) -> Path:
    recipe = VARIED_RECIPES[family]
    assert recipe.wrapper
    settings, mark, _ = copy.deepcopy(SEEING[family])
    text = AutoConfig.for_model(
        recipe.model_type, **TOKENS | copy.deepcopy(recipe.config) | {"vocab_size": VOCAB_SIZE + len(ADDED)}
    )
    settings["vision_config"] |= {"out_hidden_size": text.hidden_size} if "qwen" in family else {}
    config = AutoConfig.for_model(
        recipe.wrapper[0], text_config=text.to_dict(), pad_token_id=None, **settings
    )
    model = AutoModelForImageTextToText.from_config(config)
    randomize(model, seeded(family))
    model.to(torch.bfloat16).save_pretrained(folder)
    save_tokenizer(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(ADDED, special_tokens=True)
    tokenizer.chat_template = TEMPLATE.replace("MARK", mark)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps(json.loads(image_processor(family).to_json_string()))
    )
    return folder


def picture(width: int, height: int, seed: int = 0) -> Image.Image:
    """Blotches of colour, which survive a resizing."""
    blotches = Image.frombytes("RGB", (7, 5), random.Random(seed).randbytes(105))
    return blotches.resize((width, height), Image.Resampling.BICUBIC)


def file_of(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def as_shown(file: bytes) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def data_url(file: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(file).decode()


def chat_about(*images: bytes | str, model: str = BASE, **fields: Any) -> dict[str, Any]:
    """An image is a file or an address."""
    parts: list[dict[str, Any]] = []
    for image in images:
        url = image if isinstance(image, str) else data_url(image)
        parts += [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "The user asks"}]
    scored = {
        "max_tokens": 6,
        "temperature": 0,
        "logprobs": True,
        "return_token_ids": True,
        "ignore_eos": True,
    }
    barred = {"logit_bias": {str(IMAGE_ID): -100}}
    return {"model": model, "messages": [{"role": "user", "content": parts}]} | scored | barred | fields


def scores_of(model: Any, processor: Any, tokens: list[int], files: list[bytes]) -> torch.Tensor:
    """The log-probability of each token but the first."""
    ids = torch.tensor([tokens])
    kind = model.config.model_type
    pictures = [as_shown(file) for file in files]
    pixels = processor([pictures] if kind == "idefics3" else pictures, return_tensors="pt")
    inputs = {name: pixels[name] for name in ("pixel_values", "image_grid_thw") if name in pixels}
    inputs["pixel_values"] = inputs["pixel_values"].to(model.dtype)
    if kind != "idefics3":
        inputs["token_type_ids" if kind == "gemma3" else "mm_token_type_ids"] = (
            ids == model.config.image_token_id
        ).int()
    with torch.no_grad():
        logits = model(input_ids=ids, use_cache=False, **inputs).logits[0, :-1]
    return logits.float().log_softmax(-1)[torch.arange(len(tokens) - 1), ids[0, 1:]]


def ask(server: Client, body: dict[str, Any]) -> tuple[list[int], torch.Tensor]:
    """The tokens of the prompt and the reply, and the log-probability of each but the first."""
    response = server.http.post("/v1/chat/completions", json=body | {"prompt_logprobs": 0})
    assert response.status_code == 200, response.text
    reply = response.json()
    prompt, (choice,) = reply["prompt_token_ids"], reply["choices"]
    given = [
        entry[str(token)]["logprob"]
        for token, entry in zip(prompt[1:], reply["prompt_logprobs"][1:], strict=True)
    ]
    drawn = [entry["logprob"] for entry in choice["logprobs"]["content"]]
    return prompt + choice["token_ids"], torch.tensor(given + drawn)


def check_chats(
    server: Client,
    checkpoint: Path,
    processor: Any,
    stacks: dict[str, Stack],
    cases: list[tuple[str, list[bytes]]],
    dtype: str,
) -> None:
    """Sends the cases together, each a model's name and its files, and holds their scores to the oracle's."""
    with ThreadPoolExecutor(len(cases)) as pool:
        replies = list(pool.map(lambda case: ask(server, chat_about(*case[1], model=case[0])), cases))
    oracle = Oracle(checkpoint)
    for (name, files), (tokens, served) in zip(cases, replies, strict=True):
        score = functools.partial(scores_of, processor=processor, tokens=tokens, files=files)
        expected = score(oracle.model(stacks[name]))
        errors = (served - expected).abs()
        if dtype == "float32":
            error, tolerance = errors.max(), FLOAT32_TOLERANCE
        else:
            theirs = (score(oracle.model(stacks[name], dtype)) - expected).abs()
            error, tolerance = errors.mean(), HALF_ERROR_RATIO * theirs.mean()
        assert error <= tolerance, name
        if name != BASE:
            assert (score(oracle.model({})) - expected).abs().mean() > MIN_EFFECT[dtype] * tolerance, name
