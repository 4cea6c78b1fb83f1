"""The model that `make serve` serves, with the example adapters."""

from pathlib import Path

import httpx
import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle
from tests.harness.processes import Launcher, Server, adapter_flags

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE_ADAPTERS = Path(__file__).resolve().parents[2] / "examples" / "adapters"
VOICES = {"pirate": ("matey",), "bard": ("Hark", "Prithee", "Lo,"), "robot": ("BEEP BOOP",)}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def download(model_id: str) -> Path:
    try:
        return Path(
            snapshot_download(
                model_id, allow_patterns=["*config.json", "tokenizer*", "*.jinja", "model*.safetensors*"]
            )
        )
    except (OSError, httpx.HTTPError) as error:
        pytest.skip(f"{model_id} cannot be downloaded: {error}")


def serve_demo(launcher: Launcher, *flags: str) -> Server:
    download(DEMO_MODEL)
    adapters = adapter_flags(*(EXAMPLE_ADAPTERS / name for name in VOICES))
    return launcher.serve(DEMO_MODEL, *flags, *adapters)


def check_one_batch(server: Server, dtype: str, generated: int, weights: Path | None = None) -> None:
    """The base model and the three adapters share steps, and each equals the oracle."""
    checkpoint = download(DEMO_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    stacks = {BASE: {}} | {name: {EXAMPLE_ADAPTERS / name: 1} for name in VOICES}
    server.make_resident(VOICES)
    before = server.replica()
    completions = server.complete_together([request(prompt, name, generated) for name in stacks])
    after = server.replica()
    steps, segments = (after[counter] - before[counter] for counter in ("steps", "segments"))
    assert segments > 2 * steps, "the three adapters did not share steps"
    oracle = Oracle(weights or checkpoint)
    for stack, completion in zip(stacks.values(), completions, strict=True):
        oracle.check(completion, stack, dtype)
