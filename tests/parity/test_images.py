"""Chats with images equal transformers and PEFT, on each family's own pixels."""

import functools

import pytest
from transformers import AutoTokenizer, Gemma3Processor, Idefics3Processor

from tests.harness.client import BASE
from tests.harness.seeing import (
    SEEING,
    TOWERS,
    as_shown,
    chat_about,
    check_chats,
    file_of,
    image_processor,
    picture,
    save_seeing_checkpoint,
)

FILES = [file_of(picture(*size, seed)) for seed, size in enumerate([(101, 67), (23, 58), (150, 211)])]


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return functools.cache(lambda family: save_seeing_checkpoint(family, tmp_path_factory.mktemp("seeing")))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("family", SEEING)
def test_a_mixed_batch_with_images_equals_peft(family, ranks, dtype, seeing, adapters, launcher, device):
    checkpoint = seeing(family)
    stacks = {
        BASE: {},
        "all": {adapters(checkpoint, "all", 4): 1},
        "towers": {adapters(checkpoint, "towers", 9, TOWERS, gain=1.5): 1},
    }
    flags = [f"--adapter={name}={folder}" for name, stack in stacks.items() for folder in stack]
    # Steps so short end within images.
    server = launcher.serve(
        checkpoint, *flags, "--device", device, "--dtype", dtype, "--tp", ranks, "--max-step-rows", 64
    )
    cases = [(BASE, FILES[:2]), ("all", FILES[::-1]), ("towers", FILES[:2])]
    check_chats(server, checkpoint, image_processor(family), stacks, cases, dtype)


@pytest.mark.parametrize("family", ["smolvlm", "gemma3"])
def test_the_tokens_are_the_processors(family, seeing, launcher):
    checkpoint = seeing(family)
    names = {"image_token": "<image>", "boi_token": "<boi>", "eoi_token": "<eoi>"}
    tokenizer = AutoTokenizer.from_pretrained(checkpoint, extra_special_tokens=names)
    if family == "smolvlm":
        processor = Idefics3Processor(image_processor(family), tokenizer, image_seq_len=4)
    else:
        processor = Gemma3Processor(image_processor(family), tokenizer, image_seq_length=36)
    parts = len(FILES) * [{"type": "image"}, {"type": "text", "text": "The user asks"}]
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True, tokenize=False
    )
    expected = processor(text=[text], images=[[as_shown(file) for file in FILES]], add_special_tokens=False)
    counted = launcher.serve(checkpoint).http.post(
        "/tokenize", json={"messages": chat_about(*FILES)["messages"]}
    )
    assert counted.json()["tokens"] == list(expected["input_ids"][0])
