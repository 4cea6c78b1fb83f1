"""docs/support.md names every family, and is true of each cell: one family in one weight format."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness.adapters import edit_json
from tests.harness.checkpoints import random_prompt, save_checkpoint
from tests.harness.client import BASE, request
from tests.harness.experts import ROUTER
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.quantized import FORMATS, quantize
from tests.harness.recipes import VARIED_RECIPES

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

PAGE = Path(__file__).resolve().parents[2] / "docs" / "support.md"
# The start of the names in FORMATS that a column stands for. Its cells take turns with them.
COLUMNS = {
    "FP8": ("fp8", "modelopt"),
    "GPTQ": ("gptq",),
    "AWQ": ("awq",),
    "compressed-tensors": ("w4a16", "w8a16", "compressed"),
    "AutoRound": ("auto-round",),
    "--quantization": ("load",),
}
# The page's adapter variants, and the letter of each in variants_for.
LETTERS = {
    "LoRA and rsLoRA on attention and the MLP": "L",
    "LoRA on the token embedding and the head": "T",
    "DoRA": "D",
    "modules_to_save": "S",
    "lora_bias": "B",
    "LoRA and rsLoRA on experts and routers": "E",
}
# Two ranks cut no group of 64.
SMALL = {"num_hidden_layers": 1, "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 4}
CHANGES = {
    "qwen3": {"head_dim": 32},
    "phi3": {"rope_parameters": None},
    "qwen3_moe": {"head_dim": 32, "mlp_only_layers": []},
    "deepseek_v2": {"v_head_dim": 32},
    "deepseek_v3": {"v_head_dim": 32, "first_k_dense_replace": 0},
    "qwen3_5_text": {"linear_value_head_dim": 32},
    "qwen3_next": {"linear_value_head_dim": 32, "mlp_only_layers": []},
    "granitemoehybrid": {"shared_intermediate_size": 128},
    "gemma4_text": {"global_head_dim": 64},
}
GPT2 = {"n_layer": 1, "n_embd": 128, "n_head": 4}
# By family, its first recipe.
VARIED = {
    recipe.model_type: name
    for name, recipe in reversed(VARIED_RECIPES.items())
    if recipe.model_type != "llama"
} | {"gemma4_text": "gemma4-moe"}
# transformers knows them only by this other name.
STAND_INS = {"kimi_k2": "deepseek_v3"}


def section(heading):
    return PAGE.read_text().split(f"\n## {heading}\n")[1].partition("\n## ")[0].strip()


def rows_of(heading):
    _, _, *rows = (line for line in section(heading).splitlines() if line.startswith("|"))
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in rows]


def table():
    families = re.findall(r"(\*\*)?`(\w+)`", section("Families").split("\n\n")[-1])
    columns = [item.strip("`") for item in re.findall(r"(?m)^- (.+)", section("Weight formats"))]
    variants = rows_of("Adapter variants")
    unsupported = {(family, column) for family, column, _ in rows_of("Exceptions")}
    for row_index, (bold, family) in enumerate(families):
        applies = {"all": True, "with experts": bool(bold)}
        letters = {LETTERS[variant] for variant, scope, _ in variants if applies[scope]}
        for column_index, column in enumerate(columns):
            if (family, column) not in unsupported:
                turns = row_index, (row_index + column_index) % 2 + 1
                # These families' formats take turns in `make test`.
                waits = family in VARIED | STAND_INS and column_index not in (
                    0,
                    1 + row_index % (len(columns) - 1),
                )
                yield pytest.param(
                    family,
                    column,
                    letters,
                    *turns,
                    id=f"{family}-{column.strip('-')}",
                    marks=[pytest.mark.slow] * waits,
                )


def variants_for(family, letters):
    """The arguments of save_adapter for each adapter, under the letters that it covers."""
    attention = {"gpt2": ["c_attn"], "phi3": ["qkv_proj"]}.get(family, ["q_proj", "v_proj"])
    if family.startswith(("deepseek", "glm4_moe_lite")):
        attention = ["kv_a_proj_with_mqa", "kv_b_proj"]
    if family.startswith("qwen3_5"):
        attention.append("in_proj_qkv")
    output, norm, embedding = (
        ("attn.c_proj", "ln_2", "wte")
        if family == "gpt2"
        else ("o_proj", "post_attention_layernorm", "embed_tokens")
    )
    mlp = {"gpt2": "c_fc", "granitemoehybrid": "input_linear"}.get(family, "down_proj")
    plain = {"targets": [*attention, output, embedding, "lm_head"], "use_rslora": True}
    if "E" in letters:
        router = "router.weight" if family in ("gpt_oss", "granitemoe") else ROUTER
        first = {"LTE": plain | {"target_parameters": ["experts.gate_up_proj", "experts.down_proj", router]}}
    else:
        first = {"LT": plain | {"targets": [*plain["targets"], mlp]}}
    return first | {
        "DS": {"targets": attention, "use_dora": True, "modules_to_save": [output, norm]},
        "B": {"targets": [*attention, output], "lora_bias": True},
    }


@pytest.fixture(scope="module")
def small_checkpoints(tmp_path_factory):
    @functools.cache
    def checkpoint(family):
        changes = GPT2 if family == "gpt2" else SMALL | CHANGES.get(family, {})
        if family in VARIED:
            changes.pop("num_hidden_layers")
        return save_checkpoint(
            VARIED.get(family, family.replace("_", "-")), tmp_path_factory.mktemp(family), **changes
        )

    return checkpoint


@pytest.mark.parametrize(("family", "column", "letters", "turn", "ranks"), list(table()))
def test_a_cell_equals_the_oracle(
    family, column, letters, turn, ranks, device, gpus, small_checkpoints, adapters, launcher, tmp_path
):
    served = scored = checkpoint = small_checkpoints(STAND_INS.get(family, family))
    variants = variants_for(STAND_INS.get(family, family), letters)
    assert set("".join(variants)) == letters
    folders = [adapters(checkpoint, name, **options) for name, options in variants.items()]
    dtype = "float32" if device == "cpu" else "bfloat16"
    flags = [
        "--device",
        device,
        "--dtype",
        dtype,
        "--tp",
        ranks if device == "cpu" or ranks <= gpus else 1,
        *adapter_flags(*folders),
    ]
    if column != "float":
        names = [name for name in FORMATS if name.startswith(COLUMNS[column])]
        names = [
            name
            for name in names
            if family != "gpt2" or not (FORMATS[name].pack and FORMATS[name].bits == "fp8")
        ]
        quantized = quantize(checkpoint, names[turn % len(names)], tmp_path)
        served, scored = quantized.folder, quantized.dequantized
        flags += quantized.flags
    if family in STAND_INS:
        served = shutil.copytree(served, tmp_path / family)
        edit_json(served / "config.json", lambda config: config.update(model_type=family))

    bodies = [request(random_prompt(20, seed), name, 3) for seed, name in enumerate([BASE, *variants])]
    completions = launcher.serve(served, *flags).complete_together(bodies)
    oracle = Oracle(scored)
    for stack, completion in zip([{}, *({folder: 1} for folder in folders)], completions, strict=True):
        oracle.check(completion, stack, dtype)


def test_the_table_has_every_family_and_every_format(binary, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unheard-of"}')
    refusal = subprocess.run([binary, "worker", tmp_path, "--dry-run"], capture_output=True, text=True).stderr
    assert set(re.findall(r"\w+", refusal.partition("these are:")[2])) == {cell.values[0] for cell in table()}
    assert all(name.startswith(sum(COLUMNS.values(), ())) for name in FORMATS)
