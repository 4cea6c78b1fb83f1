"""GGUF models and adapters that llama.cpp wrote equal PEFT on the weights that it reads from them."""

import subprocess
import zlib

import pytest
from transformers import AutoTokenizer

from tests.conftest import DTYPES
from tests.harness.adapters import edit_json, edit_tensors
from tests.harness.checkpoints import random_prompt, save_checkpoint
from tests.harness.client import request
from tests.harness.demo import DEMO_MODEL, EXAMPLE_ADAPTERS, QUESTION, VOICES, check_one_batch, download
from tests.harness.gguf_files import TYPES, llama_build, llama_cpp, save_gguf, save_gguf_adapter
from tests.harness.mixed_batch import check_mixed_batch
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.recipes import DEEPSEEK_YARN, EXPERT_RECIPES, RECIPES, VARIED_RECIPES

pytestmark = [pytest.mark.network, pytest.mark.filterwarnings("ignore:::peft")]

# Two ranks cut the 256 inputs of the attention's output, which some types keep as one block.
SHAPES = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 1}
TEXT_LINEARS = (
    r"(?!.*(vision|visual|audio|connector)).*(q_proj|k_proj|qkv_proj|o_proj|out_proj|c_attn|in_proj_z)"
)
EQUAL_MSCALES = {"rope_parameters": DEEPSEEK_YARN | {"mscale": 0.707}}
# GGUF has no place for what these recipes set, so here they are as the published models are.
CHANGES = {
    "mistral": {"sliding_window": None},
    "mixtral": {"sliding_window": None},
    "qwen2": {"use_sliding_window": False},
    "gpt2": {"n_ctx": 512},
    "qwen3-moe": {"mlp_only_layers": [], "norm_topk_prob": True},
    "deepseek-v2": EQUAL_MSCALES,
    "deepseek-v3": EQUAL_MSCALES,
    "gemma2": {"query_pre_attn_scalar": 64},
    "gemma3": {"query_pre_attn_scalar": 64, "layer_types": ["sliding_attention"] * 2},
    "qwen3.5": {"linear_value_head_dim": 64},
    "qwen3-next": {"mlp_only_layers": []},
    "glm4-moe-lite": {"first_k_dense_replace": 1},
}
# The converter takes neither. Their text halves are Llama and Gemma 4.
FAMILIES = [
    name for name in RECIPES | EXPERT_RECIPES | VARIED_RECIPES if name not in ("smolvlm", "gemma4-unified")
]


def spell_as_published(family, checkpoint):
    """Today's transformers saves these two in a way that the converter does not know."""
    if family == "granite4":
        edit_json(checkpoint / "config.json", lambda config: config.update(layer_types=["attention"] * 2))
    if family == "qwen3-vl-moe":
        edit_tensors(
            checkpoint / "model.safetensors",
            lambda tensors: tensors.update(
                {name: tensors[name].mT.contiguous() for name in tensors if ".experts." in name}
            ),
        )


def mixed_type(name):
    return ["Q8_0", "Q4_0", "Q5_1", "IQ4_NL", "F16"][zlib.crc32(name.encode()) % 5]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return save_checkpoint("llama", tmp_path_factory.mktemp("wide"), **SHAPES)


@pytest.fixture
def check(device, gpus, adapters, launcher):
    def check_file(checkpoint, gguf, splits=(1,), other_type=False):
        dtype = DTYPES[device][other_type]
        folders = {
            "lora": adapters(checkpoint, "lora", 5, TEXT_LINEARS, gain=1),
            "dora": adapters(checkpoint, "dora", 8, TEXT_LINEARS, gain=1, use_dora=True),
        }
        oracle = Oracle(gguf.dequantized)
        flags = ("--device", device, "--dtype", dtype, *adapter_flags(*folders.values()))
        for ranks in [count for count in splits if device == "cpu" or count <= gpus]:
            check_mixed_batch(launcher.serve(gguf.folder, *flags, "--tp", ranks), oracle, folders, dtype)

    return check_file


@pytest.mark.parametrize("kind", TYPES)
def test_each_type_equals_the_oracle(kind, wide, check, tmp_path):
    check(wide, save_gguf(wide, tmp_path, lambda _: kind), (1, 2))


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_1", "Q4_K", "Q6_K"])
def test_it_does_so_in_the_devices_other_type(kind, wide, check, tmp_path):
    check(wide, save_gguf(wide, tmp_path, lambda _: kind), other_type=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_equals_the_oracle(family, check, tmp_path):
    checkpoint = save_checkpoint(family, tmp_path / "floats", **CHANGES.get(family, {}))
    spell_as_published(family, checkpoint)
    check(checkpoint, save_gguf(checkpoint, tmp_path, mixed_type))


def test_a_model_may_be_split_and_have_fused_tensors(checkpoints, check, tmp_path):
    checkpoint = checkpoints("qwen3.5-moe")
    gguf = save_gguf(
        checkpoint, tmp_path, mixed_type, split_max_tensors=9, fuse_qkv=True, fuse_gate_up_exps=True
    )
    assert len([*tmp_path.glob("model-0000?-of-0000?.gguf")]) > 2
    check(checkpoint, gguf)


@pytest.mark.parametrize("family", ["llama", "qwen3", "phi3", "qwen3.5"])
def test_a_gguf_adapter_equals_its_source(
    family, dtype, on_device, checkpoints, adapters, launcher, tmp_path
):
    checkpoint = checkpoints(family)
    source = adapters(checkpoint, "source", 5, r"(?!.*visual).*_proj(_z|_qkv|_b)?")
    file = save_gguf_adapter(checkpoint, source, tmp_path / "adapter.gguf")
    server = launcher.serve(checkpoint, *on_device, "--adapter", f"given={file}")
    server.upload("uploaded", file.read_bytes()).raise_for_status()
    check_mixed_batch(server, Oracle(checkpoint), {"given": source, "uploaded": source}, dtype)


def test_a_float_gguf_merges_in_a_replica_and_not_into_a_checkpoint(
    wide, adapters, binary, launcher, tmp_path
):
    gguf, adapter = save_gguf(wide, tmp_path, lambda _: "F16"), adapters(wide, "merged")
    server = launcher.serve(gguf.folder, "--merge", adapter.name, *adapter_flags(adapter))
    Oracle(gguf.dequantized).check(server.complete(request(random_prompt(30), adapter.name)), {adapter: 1})
    assert server.replica()["adapter_loads"] == 0
    merge = [binary, "adapter", "merge", gguf.folder, adapter, "--output", tmp_path / "merged"]
    assert (
        "give the model that it was made from" in subprocess.run(merge, capture_output=True, text=True).stderr
    )


def twin_of(checkpoint, file, folder):
    """llama-quantize chose each tensor's type, so the twin is made from its file."""
    gguf, _, _ = llama_cpp()
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    return save_gguf(checkpoint, folder, lambda name: stored[name].tensor_type.name).dequantized


@pytest.mark.slow
def test_the_demo_model_as_q4_k_m_equals_the_oracle(dtype, on_device, launcher, tmp_path):
    checkpoint = download(DEMO_MODEL)
    (tmp_path / "floats").mkdir()
    floats = save_gguf(checkpoint, tmp_path / "floats", lambda _: "F32").folder
    llama_build.build_server(2)
    file = tmp_path / "Q4_K_M.gguf"
    subprocess.run([llama_build.QUANTIZER, floats, file, "Q4_K_M"], check=True, capture_output=True)
    voices = adapter_flags(*(EXAMPLE_ADAPTERS / name for name in VOICES))
    server = launcher.serve(file, *on_device, "--pool-memory", "256MiB", *voices)
    tokenized = server.http.post("/tokenize", json={"model": "base", "messages": QUESTION}).json()["tokens"]
    source = AutoTokenizer.from_pretrained(checkpoint)
    assert tokenized == source.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    check_one_batch(server, dtype, 24, twin_of(checkpoint, file, tmp_path))
