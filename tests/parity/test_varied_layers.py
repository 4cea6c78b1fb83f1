"""The families whose layers differ from Llama's equal transformers and PEFT, on one rank and on two."""

import functools
import subprocess

import pytest
import torch
from safetensors.torch import load_file

from tests.conftest import DTYPES
from tests.harness.checkpoints import load_model, random_prompt
from tests.harness.client import BASE, request
from tests.harness.experts import ExpertOracle
from tests.harness.oracle import Oracle
from tests.harness.processes import adapter_flags
from tests.harness.recipes import VARIED_RECIPES

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

GENERATED = 12
# The longest crosses steps, pages, windows and a delta net's chunks.
BATCH = [("all", 133), (BASE, 70), ("dora", 47), ("saved", 33), ("all", 2)]
SMALL_STEPS_AND_PAGES = ("--max-step-rows", 50, "--page-tokens", 16)
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]


def variants_of(checkpoint):
    """The arguments of save_adapter. Together they change the decoder's every linear layer and norm."""
    model = load_model(checkpoint, torch.float32)
    body = model.get_decoder()
    prefix = next(name for name, module in model.named_modules() if module is body)
    modules = {f"{prefix}.{name}": module for name, module in body.named_modules()}
    linears = [name for name, module in modules.items() if isinstance(module, torch.nn.Linear)]
    norms = [
        name
        for name, module in modules.items()
        if "Norm" in type(module).__name__ and hasattr(module, "weight")
    ]
    fused = {"target_parameters": EXPERTS} if any(name.endswith(".experts") for name in modules) else {}
    if model.config.model_type == "qwen3_next":
        # PEFT takes these names for those of single experts, and then cannot load what it saved.
        linears = [name for name in linears if not name.endswith(("gate_proj", "up_proj"))]
    outputs = [name for name in linears if name.endswith("o_proj")]
    return {
        "all": {"lora_rank": 5, "targets": [*linears, "embed_tokens"], **fused},
        "dora": {
            "targets": [name for name in linears if not name.endswith(("gate_proj", "up_proj", "down_proj"))],
            "use_dora": True,
        },
        "saved": {"targets": outputs, "lora_bias": True, "modules_to_save": norms},
    }


@pytest.fixture(scope="module")
def cases(checkpoints, adapters):
    @functools.cache
    def case(family):
        checkpoint = checkpoints(family)
        folders = {
            name: adapters(checkpoint, name, **options) for name, options in variants_of(checkpoint).items()
        }
        return checkpoint, folders, ExpertOracle(checkpoint)

    return case


@pytest.mark.parametrize(
    ("second_type", "split"),
    [
        pytest.param(False, ("--tp", 1), id="1"),
        pytest.param(False, ("--tp", 2), id="2"),
        pytest.param(
            True, ("--tp", 2, "--fully-sharded"), id="2-fully-sharded-second-type", marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.parametrize("family", VARIED_RECIPES)
def test_a_mixed_batch_equals_the_oracle(family, second_type, split, device, gpus, cases, launcher):
    if device != "cpu" and gpus < split[1]:
        pytest.skip(f"needs {split[1]} GPUs")
    checkpoint, folders, oracle = cases(family)
    dtype = DTYPES[device][second_type]
    flags = (
        "--device",
        device,
        "--dtype",
        dtype,
        *split,
        *SMALL_STEPS_AND_PAGES,
        *adapter_flags(*folders.values()),
    )
    server = launcher.serve(checkpoint, *flags)
    server.make_resident(folders)
    before = server.replica()
    completions = server.complete_together(
        [request(random_prompt(length, length), name, GENERATED, seed=length) for name, length in BATCH]
    )
    after = server.replica()
    assert after["segments"] - before["segments"] > 2 * (after["steps"] - before["steps"])
    for (name, _), completion in zip(BATCH, completions, strict=True):
        assert len(completion.tokens) == GENERATED
        if len(completion.prompt) > 2 or dtype == "float32":  # So few tokens have no reliable mean error.
            oracle.check(completion, {} if name == BASE else {folders[name]: 1}, dtype)


@pytest.mark.parametrize("family", VARIED_RECIPES)
def test_transformers_reads_a_merged_checkpoint_as_peft_reads_the_adapter(family, binary, cases, tmp_path):
    checkpoint, folders, oracle = cases(family)
    merged = tmp_path / "merged"
    subprocess.run(
        [binary, "adapter", "merge", checkpoint, folders["all"], "--output", merged, "--dtype", "float32"],
        check=True,
    )
    prompt = random_prompt(40)
    torch.testing.assert_close(
        Oracle(merged).score(prompt, [], {}, "float32"),
        oracle.score(prompt, [], {folders["all"]: 1}, "float32"),
        rtol=0,
        atol=0.001,
    )
    # Experts may be stored fused or apart. All else keeps its name, the towers too.
    kept = {name for name in load_file(checkpoint / "model.safetensors") if ".experts." not in name}
    assert kept <= set(load_file(merged / "model.safetensors"))
