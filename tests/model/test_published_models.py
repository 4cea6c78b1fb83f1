"""Published models that are too large for the emulator, and so lie outside the parity tests."""

import json

import openai
import pytest
from PIL import Image, ImageDraw
from transformers import AutoTokenizer
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from tests.harness.client import BASE, request
from tests.harness.demo import QUESTION, download
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.seeing import TOWERS, check_chats, data_url, file_of

pytestmark = pytest.mark.network


GRANITE = "ibm-granite/granite-4.0-350m"
LARGER = ("ibm-granite/granite-3.1-1b-a400m-instruct", "allenai/OLMo-2-0425-1B-Instruct")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::peft")
@pytest.mark.parametrize("model", [GRANITE, *LARGER])
def test_a_published_model_with_an_adapter_equals_the_oracle(model, device, dtype, adapters, launcher):
    checkpoint = download(model)
    options = {"gain": 0.05}
    if "a400m" in model:
        options = {"gain": 0.09, "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
    adapter = adapters(checkpoint, "all", 4, **options)
    server = launcher.serve(
        checkpoint, "--device", device, "--dtype", dtype, "--pool-memory", "256MiB", *adapter_flags(adapter)
    )
    prompt = AutoTokenizer.from_pretrained(checkpoint).apply_chat_template(
        QUESTION, add_generation_prompt=True, return_dict=False
    )
    base, adapted = server.complete_together([request(prompt, name, 32) for name in (BASE, adapter.name)])
    server.process.stop()
    oracle = Oracle(checkpoint)
    oracle.check(base, {}, dtype)
    oracle.check(adapted, {adapter: 1}, dtype)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::peft")
def test_smolvlm_describes_a_picture_and_equals_peft(device, dtype, adapters, launcher):
    checkpoint = download("HuggingFaceTB/SmolVLM-256M-Instruct")
    towers = adapters(checkpoint, "towers", 9, TOWERS, gain=0.3)
    everything = adapters(checkpoint, "all", 4, gain=0.15)
    server = launcher.serve(
        checkpoint,
        "--device",
        device,
        "--dtype",
        dtype,
        "--pool-memory",
        "256MiB",
        *adapter_flags(towers, everything),
    )
    drawing = Image.new("RGB", (801, 197), "white")
    ImageDraw.Draw(drawing).ellipse((320, 20, 480, 180), "red")
    file = file_of(drawing, "JPEG")
    parts = [
        {"type": "image_url", "image_url": {"url": data_url(file)}},
        {"type": "text", "text": "Describe it."},
    ]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        reply = client.chat.completions.create(
            model=BASE, messages=[{"role": "user", "content": parts}], temperature=0, max_tokens=40
        )
    assert (
        "red" in reply.choices[0].message.content.lower()
        and "circle" in reply.choices[0].message.content.lower()
    )
    stacks = {BASE: {}, "towers": {towers: 1}, "all": {everything: 1}}
    processor = Idefics3ImageProcessorPil.from_pretrained(checkpoint)
    check_chats(server, checkpoint, processor, stacks, [(name, [file]) for name in stacks], dtype)


def test_granite_calls_a_tool_and_uses_its_result(device, launcher):
    server = launcher.serve(
        download(GRANITE), "--device", device, "--dtype", "bfloat16", "--pool-memory", "256MiB"
    )
    chat = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").chat.completions
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [
        {
            "type": "function",
            "function": {"name": "get_weather", "description": "The weather now.", "parameters": city},
        }
    ]
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
    message = chat.create(model=BASE, messages=messages, tools=tools, temperature=0).choices[0].message
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Oslo"})
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17}'}]
    assert (
        "17"
        in chat.create(model=BASE, messages=messages, tools=tools, temperature=0, max_tokens=60)
        .choices[0]
        .message.content
    )
