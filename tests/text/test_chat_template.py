"""Holds prompts to apply_chat_template: which template is chosen, and what it is given."""

import json

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.text.pipelines import PIPELINES
from tests.text.samples import AWKWARD, download

TEMPLATE = """\
{{- bos_token }}
{%- if tools %}
Tools:
  {% for tool in tools %}
{{ tool | tojson(indent=indent | default(none)) }}
  {% endfor %}
{% endif %}
{% for message in messages %}
  {% if message.content is string %}
    {% set text = message.content %}
  {% else %}
    {% set text = message.content | selectattr('type', 'eq', 'text') | map(attribute='text') | join('|') %}
  {% endif %}
[{{ message.role }}] {{ text | trim if trims else text }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{{ image_token }}{% endif %}
"""
TOOLS = [{"type": "function", "function": {"name": "météo", "parameters": {"z": 1.0, "a": "<&>"}}}]
QUESTION = {"role": "user", "content": "Why?"}
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b "}, {"type": "image"}]


def write_model(folder, **config):
    PIPELINES["llama3"]().save(str(folder / "tokenizer.json"))
    tokens = {
        "bos_token": "<s>",
        "eos_token": {"__type": "AddedToken", "content": "</s>"},
        "image_token": "<i>",
    }
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **tokens, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def same_prompt(driver, folder, messages, kwargs=None, oracle=None, **options):
    oracle = oracle or AutoTokenizer.from_pretrained(folder)
    prompt = driver("render", folder, messages=messages, kwargs=kwargs, **options)
    assert prompt == oracle.apply_chat_template(messages, tokenize=False, **options, **kwargs or {})
    return prompt


@pytest.mark.network
def test_the_demo_models_prompts_and_their_ids(driver):
    folder = download("smollm2")
    oracle, tokenizer = AutoTokenizer.from_pretrained(folder), Tokenizer.from_file(f"{folder}/tokenizer.json")
    for number, text in enumerate(AWKWARD):
        messages = [{"role": "system", "content": text}][: number % 2] + [{"role": "user", "content": text}]
        prompt = same_prompt(driver, folder, messages, oracle=oracle, add_generation_prompt=True)
        assert driver("encode", folder, text=prompt) == tokenizer.encode(prompt).ids


@pytest.mark.parametrize("tools", [None, [], TOOLS])
@pytest.mark.parametrize("kwargs", [None, {"indent": 2, "eos_token": "END"}])
def test_tools_and_kwargs_reach_the_template(driver, tmp_path, tools, kwargs):
    write_model(tmp_path, chat_template=TEMPLATE)
    same_prompt(driver, tmp_path, [QUESTION], kwargs, tools=tools, add_generation_prompt=True)


@pytest.mark.parametrize("content", ["Because", "Because ", "", "Why?", PARTS])
@pytest.mark.parametrize("trims", [False, True])
def test_the_final_message_is_left_open(driver, tmp_path, content, trims):
    write_model(tmp_path, chat_template=TEMPLATE)
    messages = [QUESTION, {"role": "assistant", "content": content}]
    prompt = same_prompt(driver, tmp_path, messages, {"trims": trims}, continue_final_message=True)
    assert prompt.count("</s>") == 1


def test_tools_choose_among_named_templates_and_files_come_first(driver, tmp_path):
    def prompts():
        return [same_prompt(driver, tmp_path, [QUESTION], tools=tools) for tools in (None, TOOLS)]

    names = ["rag", "tool_use", "default"]
    write_model(tmp_path, chat_template=[{"name": name, "template": name} for name in names])
    assert prompts() == ["default", "tool_use"]
    (tmp_path / "chat_template.jinja").write_text("file\n")
    assert prompts() == ["file", "file"]
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("tool file")
    assert prompts() == ["file", "tool file"]
