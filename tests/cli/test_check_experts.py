"""What `lorafleet adapter check` says of adapters on experts and on latent attention."""

import json
import shutil

import pytest
import torch

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE, edit_json, edit_tensors
from tests.harness.checkpoints import save_checkpoint
from tests.harness.experts import DOWN, GATE_UP, save_per_expert

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

EXPERTS = "base_model.model.model.layers.1.mlp.experts"
ONE_BY_ONE = ["gate_proj", "up_proj", "down_proj"]


@pytest.fixture(scope="module")
def base(checkpoints):
    return checkpoints("deepseek-v3")


@pytest.fixture
def fused(base, adapters, tmp_path):
    saved = adapters(base, "fused", 2, ["o_proj"], target_parameters=[GATE_UP, DOWN])
    return shutil.copytree(saved, tmp_path / "fused")


@pytest.fixture
def said(run, base):
    def said(folder, model=base):
        [entry] = json.loads(run("adapter", "check", model, folder, "--json").stdout)["adapters"]
        return json.dumps(entry)

    return said


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"target_parameters": [DOWN]}, "target_parameters does not select"),
        ({"target_parameters": None}, "target_parameters does not select"),
        ({"target_parameters": DOWN}, "a list of names"),
        (
            {"target_parameters": [GATE_UP, DOWN, "gate.weight"]},
            "mlp.gate, but the tensor lora_A for it is missing",
        ),
        ({"rank_pattern": {"experts.down_proj": 3}}, "down_proj with 12 experts and the rank 3"),
        ({"use_dora": True}, "target_parameters and use_dora"),
    ],
)
def test_a_config_at_odds_with_its_fused_tensors_is_refused(changes, reason, fused, said):
    assert '"ok"' in said(fused)
    edit_json(fused / CONFIG_FILE, lambda config: config.update(changes))
    verdict = said(fused)
    assert '"refused"' in verdict and reason in verdict


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (
            lambda tensors: tensors.pop(f"{EXPERTS}.base_layer.lora_B.weight"),
            "gate_up_proj, but the tensor lora_B",
        ),
        (lambda tensors: tensors[f"{EXPERTS}.lora_B.weight"][-1, -1].fill_(torch.nan), "not finite"),
        (
            lambda tensors: tensors.update({f"{EXPERTS}.3.up_proj.lora_A.weight": torch.ones(2, 320)}),
            "single experts",
        ),
        (
            lambda tensors: tensors.update({f"{EXPERTS}.12.up_proj.lora_A.weight": torch.ones(2, 320)}),
            "matches no module",
        ),
    ],
)
def test_fused_tensors_that_are_missing_broken_or_mixed_are_refused(edit, reason, fused, said):
    edit_tensors(fused / WEIGHTS_FILE, edit)
    verdict = said(fused)
    assert '"refused"' in verdict and reason in verdict


def test_variants_that_experts_and_kv_b_cannot_have_are_refused(base, adapters, said, tmp_path):
    for option in ("use_dora", "lora_bias"):
        folder = save_per_expert(base, tmp_path / option, ONE_BY_ONE, **{option: True})
        assert f"{option} on experts" in said(folder)
    folder = save_per_expert(base, tmp_path / "saved", ["o_proj"], modules_to_save=["experts.2.up_proj"])
    assert "replacing the weights of experts" in said(folder)
    assert "kv_b_proj is not supported" in said(
        adapters(base, "kv-b", 2, ["o_proj"], modules_to_save=["kv_b_proj"])
    )


def test_experts_without_tensors_are_a_warning_if_all_lack_them_and_else_refused(base, said, tmp_path):
    folder = save_per_expert(base, tmp_path / "single", ONE_BY_ONE)

    def drop(part):
        edit_tensors(
            folder / WEIGHTS_FILE,
            lambda tensors: [tensors.pop(name) for name in list(tensors) if part in name],
        )

    drop(".experts.5.")
    assert "experts.5.gate_proj, but the tensor lora_A for it is missing" in said(folder)
    drop(".experts.")
    verdict = said(folder)
    assert '"ok"' in verdict and "they stay the base's" in verdict


def test_a_square_fused_lora_needs_the_version_that_wrote_it(adapters, said, tmp_path):
    model = save_checkpoint("mixtral", tmp_path / "square", intermediate_size=160)
    folder = shutil.copytree(
        adapters(model, "square", 2, [], target_parameters=[GATE_UP]), tmp_path / "adapter"
    )
    assert '"ok"' in said(folder, model)
    for version in (None, "UNKNOWN", "0.19.1.dev0@abc"):
        edit_json(folder / CONFIG_FILE, lambda config, version=version: config.update(peft_version=version))
        assert "set peft_version" in said(folder, model)
