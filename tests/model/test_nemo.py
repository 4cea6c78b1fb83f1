"""NeMo's archives and its older export, against the matrices that they were written from."""

import json

import pytest
import torch

from tests.model.trainers import (
    DOWN,
    GATE,
    HEADS,
    HIDDEN,
    KQV,
    LAYERS,
    LLAMA,
    RANK,
    K,
    Q,
    V,
    assert_computes,
    below,
    export_files,
    import_all,
    imported,
    model_config,
    nemo_files,
    nemo_tensors,
    peft_files,
    random_loras,
    refusal,
    tar_bytes,
    zip_bytes,
)

LORAS = random_loras(shared_a=True)
TENSORS = nemo_tensors(LORAS)
QKV = {module: LLAMA[module] for module in (Q, K, V)}
ON_QKV = random_loras(QKV, shared_a=True)
YAML = "model_config.yaml"


def archive(*arguments, **options):
    return tar_bytes(below("./", nemo_files(*arguments, **options)))


@pytest.mark.parametrize("family", ["llama", "phi3"])
@pytest.mark.parametrize("layout", ["grouped", "concatenated"])
def test_fused_adapters_equal_their_peft_equivalent(layout, family):
    source = archive(
        nemo_tensors(LORAS, layout), {"target_modules": ["all"], "variant": "nemo"}, num_query_groups=2
    )
    adapter = imported(source, layout=layout, model=model_config(family))
    assert (adapter["loras"], adapter["warnings"]) == (imported(peft_files(LORAS))["loras"], [])


@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_canonical_adapters_keep_their_own_inputs(family):
    loras = random_loras()
    source = archive(nemo_tensors(loras, "canonical"), {"variant": "canonical"})
    assert_computes(imported(source, model=model_config(family)), loras)


def test_gpt2_has_a_group_for_each_head_and_no_gate():
    modules = {
        module: sizes for module, sizes in (LLAMA | {K: LLAMA[Q], V: LLAMA[Q]}).items() if module != GATE
    }
    loras = random_loras(modules, shared_a=True)
    assert_computes(imported(archive(nemo_tensors(loras, groups=HEADS)), model=model_config("gpt2")), loras)


def test_the_layout_is_grouped_by_default_and_part_of_the_digest():
    default, grouped, other = (imported(archive(TENSORS), layout=x) for x in ("", "grouped", "concatenated"))
    assert default == grouped
    assert other["digest"] != grouped["digest"] and other["loras"] != grouped["loras"]
    assert imported(nemo_files(TENSORS) | {"qkv_layout": b"concatenated"}) == other
    assert "grouped or concatenated" in refusal(archive(TENSORS), layout="kqv")


def test_it_may_be_unpacked_compressed_or_inside_something():
    files = nemo_files(TENSORS)
    inside = {"run/tuned.nemo": tar_bytes(files), "run/hparams.yaml": b"x"}
    sources = (files, tar_bytes(files), tar_bytes(files, "gz"), inside, zip_bytes(inside))
    assert len({imported(source)["digest"] for source in sources}) == 1
    assert '"a.nemo" and "b.nemo"' in refusal({"a.nemo": b"x", "b.nemo": b"x"})
    assert "holds another" in refusal({"a.nemo": tar_bytes(inside)})


@pytest.mark.parametrize("prefix", ["model", "model.module.decoder", "model.language_model.encoder"])
def test_each_versions_prefix_is_known(prefix):
    tensors = nemo_tensors(LORAS, prefix=prefix) | {f"{prefix}.layers.0.{KQV}.linear_in._extra_state": None}
    assert_computes(imported(archive(tensors)), LORAS)


@pytest.mark.parametrize("alpha", [None, "${model.peft.lora_tuning.adapter_dim}"])
def test_without_an_alpha_of_its_own_the_scale_is_one(alpha):
    assert_computes(imported(archive(TENSORS, {"alpha": alpha})), LORAS, scale=1)


def test_the_config_may_have_a_byte_order_mark_and_windows_line_ends():
    files = nemo_files(TENSORS)
    assert_computes(imported(files | {YAML: b"\xef\xbb\xbf" + files[YAML].replace(b"\n", b"\r\n")}), LORAS)


def test_the_schema_of_tensorrt_llms_mock_is_read_with_a_warning():
    config = {"model": {"hidden_size": HIDDEN}, "lora": {"rank": RANK, "target_modules": ["attn_qkv"]}}
    adapter = imported(nemo_files(nemo_tensors(ON_QKV)) | {YAML: json.dumps(config).encode()})
    assert_computes(adapter, ON_QKV, scale=1)
    assert "scale is taken for 1" in adapter["warnings"][0]


def test_layers_are_selected_from_one():
    loras = random_loras(layers=[1], shared_a=True)
    assert_computes(imported(archive(nemo_tensors(loras), {"layer_selection": [2]})), loras)


def test_tied_layers_share_the_first_ones_matrices():
    first = random_loras(layers=[0], shared_a=True)
    tied = {(layer, module): first[0, module] for layer in range(LAYERS) for module in LLAMA}
    for saved in (first, tied):
        assert_computes(imported(archive(nemo_tensors(saved), {"weight_tying": True})), tied)


def without(part):
    return {name: tensor for name, tensor in TENSORS.items() if part not in name}


BAD = {
    "num_layers is 3": lambda: archive(TENSORS, num_layers=3),
    "num_query_groups is 4": lambda: archive(TENSORS, num_query_groups=4),
    "rotary_interleaved": lambda: archive(TENSORS, rotary_interleaved=True),
    '"ptuning"': lambda: archive(TENSORS, peft={"peft_scheme": "ptuning"}),
    '"use_magic" is unknown': lambda: archive(TENSORS, {"use_magic": True, "unused": False}),
    'alpha must be a number, not "x"': lambda: archive(TENSORS, {"alpha": "x"}),
    "wrong shape": lambda: archive(TENSORS, {"adapter_dim": RANK + 1}),
    "position_embedding_strategy": lambda: archive(
        TENSORS, {"weight_tying": True, "position_embedding_strategy": "add"}
    ),
    "matrices of its own": lambda: archive(TENSORS, {"weight_tying": True}),
    'q_adapter.linear_in.weight" is missing': lambda: archive(TENSORS, {"variant": "canonical"}),
    'lora_4htoh_adapter.linear_in.weight" is missing': lambda: archive(
        without("4htoh"), {"target_modules": ["all"]}
    ),
    f'layers.1.{KQV}.linear_in.weight" is missing': lambda: archive(without("layers.1")),
    "no LoRA matrix that the config selects": lambda: archive(TENSORS, {"target_modules": ["attention"]}),
    "model.output_layer.weight": lambda: archive(TENSORS | {"model.output_layer.weight": LORAS[0, DOWN][0]}),
    "the same matrix": lambda: archive(TENSORS | nemo_tensors(LORAS, prefix="model")),
    "NaN": lambda: archive({name: tensor * torch.nan for name, tensor in TENSORS.items()}),
    "not valid YAML": lambda: nemo_files(TENSORS) | {YAML: b"peft: [1"},
    "sharded": lambda: tar_bytes(
        {YAML: b"a: 1"}
        | below("mp_rank_00/", nemo_files(TENSORS))
        | below("mp_rank_01/", nemo_files(TENSORS))
    ),
    "distributed": lambda: tar_bytes({YAML: b"a: 1", "model_weights/common.pt": b"x"}),
    "NeMo 2": lambda: {"context/model.yaml": b"x", "weights/common.pt": b"x"},
}


@pytest.mark.parametrize("cause", BAD)
def test_what_cannot_be_computed_is_refused_with_its_cause(cause):
    assert cause in refusal(BAD[cause]())


@pytest.mark.parametrize(
    ("layout", "precision"), [("grouped", torch.bfloat16), ("concatenated", torch.float16)]
)
def test_each_key_of_the_older_export_is_an_adapter(layout, precision):
    by_key = {"sql": ON_QKV, "chat": random_loras(QKV, shared_a=True, seed=1)}
    adapters = import_all(zip_bytes(export_files(by_key, layout, precision)), layout=layout)
    assert [adapter["key"] for adapter in adapters] == list(by_key)
    for adapter in adapters:
        assert_computes(adapter, by_key[adapter["key"]], scale=1)


def test_the_older_export_must_state_its_precision_and_be_whole():
    files = export_files({"sql": ON_QKV})
    assert imported(files)["key"] == ""
    index, first, *others = files
    unstated = {"lora_config": {"lora_kqv_adapter": {"0": {"key": "sql", "low_rank": str(RANK)}}}}
    assert '"precision"' in refusal(files | {index: json.dumps(unstated).encode()})
    assert_computes(
        imported(files | {index: json.dumps(unstated | {"precision": "bfloat16"}).encode()}), ON_QKV, 1
    )
    assert "two precisions" in refusal(export_files({"sql": ON_QKV}, precision="float16"))
    assert "cut short" in refusal(files | {first: files[first][:-2]})
    assert "is missing" in refusal({name: files[name] for name in (index, *others)})
    assert "belongs to no adapter" in refusal(files | {first.replace("adapter.0", "adapter.7"): files[first]})
