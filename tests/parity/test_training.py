"""Gradients and losses equal those of PEFT's autograd and torch's AdamW, from the same weights."""

import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest
import torch

from tests.harness.bitsandbytes_files import NF4, save_bitsandbytes
from tests.harness.checkpoints import save_checkpoint
from tests.harness.client import PATIENCE_S, request
from tests.harness.gguf_files import save_gguf
from tests.harness.groups import save_divisible
from tests.harness.oracle import FLOAT32_TOLERANCE, HALF_ERROR_RATIO
from tests.harness.quantized import quantize
from tests.harness.recipes import EXPERT_RECIPES, RECIPES, VARIED_RECIPES
from tests.harness.training import (
    Run,
    cross_entropy,
    gradients_of,
    logprobs_of,
    parameters_of,
    random_batch,
    relative_errors,
    take_gradients,
    tinker_service,
    trainable,
)

# PEFT warns of every adapter on a tied head.
pytestmark = pytest.mark.filterwarnings("ignore:::peft")

REFUSED = {
    "deepseek-v2": "latent attention",
    "deepseek-v3": "latent attention",
    "glm4-moe-lite": "latent attention",
    "olmo2": "norms that span heads",
    "olmo3": "norms that span heads",
    "gemma4": "inputs for each layer",
    "gemma4-moe": "keys and values",
    "gemma4-unified": "keys and values",
}
TRAINED = [name for name in RECIPES | EXPERT_RECIPES | VARIED_RECIPES if name not in REFUSED]
# Between them: attention, MLPs, experts with and without a shared one, the delta net, and the head.
KINDS = ["qwen3", "qwen3.5-moe", "gpt-oss"]
LENGTHS = [37, 1, 20]
FIRST_RATE = 0.01  # The first update moves each number of B by this much.
ADAM = {"learning_rate": 0.001, "beta1": 0.9, "beta2": 0.95, "eps": 1e-6, "weight_decay": 0.5}
CLIP_NORM = 2.0


@pytest.fixture
def begin(launcher, device, gpus, tmp_path):
    """begin(checkpoint, ...) gives a run whose B is no longer zero, its service, and its weights' folder."""
    with contextlib.ExitStack() as stack:

        def begin(checkpoint, dtype, *flags, ranks=1):
            if device != "cpu" and gpus < ranks:
                pytest.skip(f"needs {ranks} GPUs")
            server = launcher.serve(checkpoint, "--device", device, "--dtype", dtype, "--tp", ranks, *flags)
            service = stack.enter_context(tinker_service(server))
            run = Run.start(server, service)
            run.step(random_batch([24], 1), learning_rate=FIRST_RATE)
            return run, service, run.download(tmp_path / "start")

        yield begin


@pytest.fixture(scope="module")
def finest(device):
    return "float32" if device == "cpu" else "float16"


def check_gradients(run, checkpoint, start, dtype, batch):
    model = trainable(checkpoint, start)
    loss = cross_entropy(model, batch)
    expected = gradients_of(model, loss)
    served = run.learn(batch).metrics["loss:sum"]
    errors = relative_errors(take_gradients(run, checkpoint, model, start.with_name("end")), expected)
    assert any("lm_head" in name for name in errors) and len(errors) > 10
    if dtype == "float32":
        assert served == pytest.approx(loss.item(), abs=FLOAT32_TOLERANCE)
        assert {name: error for name, error in errors.items() if not error <= FLOAT32_TOLERANCE} == {}
    else:
        rounded = trainable(checkpoint, start, dtype)
        theirs = relative_errors(gradients_of(rounded, cross_entropy(rounded, batch)), expected)
        assert fmean(errors.values()) <= HALF_ERROR_RATIO * fmean(theirs.values())


@pytest.mark.parametrize("family", [name for name in TRAINED if name not in KINDS])
def test_each_family_has_pefts_gradients(family, checkpoints, begin, finest):
    run, _, start = begin(checkpoints(family), finest)
    check_gradients(run, checkpoints(family), start, finest, random_batch(LENGTHS))


@pytest.mark.parametrize(("family", "ranks"), [(family, ranks) for family in KINDS for ranks in (1, 2)])
def test_each_kind_of_layer_has_pefts_gradients(family, ranks, dtype, checkpoints, begin):
    run, _, start = begin(checkpoints(family), dtype, ranks=ranks)
    check_gradients(run, checkpoints(family), start, dtype, random_batch(LENGTHS))


@pytest.mark.parametrize(
    ("family", "flags"), [("mistral", ()), ("gpt2", ()), ("llama", ("--fully-sharded",))]
)
def test_ranks_that_share_kv_heads_or_split_the_lora_agree(family, flags, tmp_path, begin, finest):
    checkpoint = save_divisible(family, tmp_path / family)
    run, _, start = begin(checkpoint, finest, *flags, ranks=2)
    check_gradients(run, checkpoint, start, finest, random_batch(LENGTHS))


@pytest.mark.parametrize("family", ["gemma3", "qwen3.5"])
def test_a_sequence_of_several_steps_has_pefts_gradients(family, checkpoints, begin, finest):
    run, _, start = begin(checkpoints(family), finest)
    check_gradients(run, checkpoints(family), start, finest, random_batch([30, 600, 3]))


@pytest.mark.parametrize("form", ["fp8-block", "awq"])
def test_a_quantized_base_has_its_twins_gradients(form, llama, tmp_path, begin, finest):
    quantized = quantize(llama, form, tmp_path)
    run, _, start = begin(quantized.folder, finest, *quantized.flags)
    check_gradients(run, quantized.dequantized, start, finest, random_batch(LENGTHS))


@pytest.mark.parametrize(
    "form", ["NF4", *(pytest.param(name, marks=pytest.mark.network) for name in ("Q4_K", "Q6_K"))]
)
def test_a_base_in_blocks_has_its_twins_gradients(form, tmp_path, begin, finest):
    model = save_checkpoint(
        "llama", tmp_path / "floats", hidden_size=256, intermediate_size=256, num_attention_heads=4
    )
    if form == "NF4":
        quantized = save_bitsandbytes(model, tmp_path, NF4)
    else:
        quantized = save_gguf(model, tmp_path, lambda _: form)
    run, _, start = begin(quantized.folder, finest)
    check_gradients(run, quantized.dequantized, start, finest, random_batch(LENGTHS))


def peft_losses(model, batches):
    parameters = list(parameters_of(model).values())
    betas = (ADAM["beta1"], ADAM["beta2"])
    optimizer = torch.optim.AdamW(parameters, ADAM["learning_rate"], betas, ADAM["eps"], ADAM["weight_decay"])
    losses = []
    for batch in batches:
        loss = cross_entropy(model, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


def with_all_experts_active(checkpoint, folder):
    """In 16 bits a router's near-tie falls either way, in PEFT too, and two runs then part for good."""
    shutil.copytree(checkpoint, folder)
    whole = json.loads((folder / "config.json").read_text())
    config = whole.get("text_config", whole)
    if experts := config.get("num_experts") or config.get("num_local_experts"):
        config["num_experts_per_tok"] = experts
    (folder / "config.json").write_text(json.dumps(whole))
    return folder


@pytest.mark.parametrize(("family", "ranks"), [(family, ranks) for family in KINDS for ranks in (1, 2)])
def test_20_steps_have_pefts_losses(family, ranks, checkpoints, begin, finest, tmp_path):
    checkpoint = checkpoints(family)
    if finest != "float32":
        checkpoint = with_all_experts_active(checkpoint, tmp_path / "all")
    first, service, start = begin(checkpoint, finest, ranks=ranks)
    run = Run(first.server, service.create_training_client_from_state(first.publish()[0]).result())
    batches = [random_batch([13, 6], step % 3) for step in range(20)]
    served = torch.tensor([run.step(batch, grad_clip_norm=CLIP_NORM, **ADAM) for batch in batches])
    expected = peft_losses(trainable(checkpoint, start), batches)
    assert expected[0] - expected[18] > 1
    if finest == "float32":
        assert (served - expected).abs().max() <= FLOAT32_TOLERANCE
    else:
        theirs = peft_losses(trainable(checkpoint, start, finest), batches)
        assert (served - expected).abs().mean() <= HALF_ERROR_RATIO * (theirs - expected).abs().mean()


def clipped(ratio):
    return ratio.clamp(0.7, 1.1)


RL_LOSSES = {
    "importance_sampling": lambda logprobs, ratio, advantages: -ratio * advantages,
    "ppo": lambda logprobs, ratio, advantages: -torch.min(ratio * advantages, clipped(ratio) * advantages),
    "cispo": lambda logprobs, ratio, advantages: -clipped(ratio).detach() * logprobs * advantages,
}


@pytest.mark.parametrize("name", [*RL_LOSSES, "custom"])
def test_the_other_losses_have_pefts_gradients(name, llama, begin, finest):
    run, _, start = begin(llama, finest)
    (example,) = random_batch([40])
    generator = torch.Generator().manual_seed(0)
    advantages = torch.randn(40, generator=generator) / 40
    model = trainable(llama, start)
    # No ratio is near a bound of the clipping.
    sampled = logprobs_of(model, example).detach() - torch.tensor([0.5, 0.9, 1.0, 1.5] * 10).log()

    def loss_of(logprobs):
        if name == "custom":
            return (logprobs @ advantages).square()
        return RL_LOSSES[name](logprobs, (logprobs - sampled).exp(), advantages).sum()

    def expected_in(model):
        return gradients_of(model, loss_of(logprobs_of(model, example)))

    if name == "custom":
        run.client.forward_backward_custom([example.datum()], lambda _, each: (loss_of(each[0]), {})).result(
            PATIENCE_S
        )
    else:
        datum = example.datum(logprobs=sampled.tolist(), advantages=advantages.tolist())
        bounds = (
            None if name == "importance_sampling" else {"clip_low_threshold": 0.7, "clip_high_threshold": 1.1}
        )
        run.client.forward_backward([datum], name, bounds).result(PATIENCE_S)
    errors = relative_errors(take_gradients(run, llama, model, start.with_name("end")), expected_in(model))
    if finest == "float32":
        assert max(errors.values()) <= FLOAT32_TOLERANCE
    else:
        theirs = relative_errors(expected_in(trainable(llama, start, finest)), expected_in(model))
        assert fmean(errors.values()) <= HALF_ERROR_RATIO * fmean(theirs.values())


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.parametrize("on_cpu_in", ["float32", "bfloat16"])
def test_on_the_cpu_the_trainers_logprobs_are_the_samplers(family, on_cpu_in, checkpoints, launcher):
    server = launcher.serve(checkpoints(family), "--dtype", on_cpu_in)
    with tinker_service(server) as service:
        run = Run.start(server, service)
        run.step(random_batch([24]), learning_rate=FIRST_RATE)
        sampled = server.complete(request(random_batch([280])[0].tokens, run.publish()[1], 30))
        (example,) = random_batch([len(sampled.logprobs)])
        example.tokens[:] = sampled.prompt + sampled.tokens
        for call in (run.client.forward, run.client.forward_backward):
            (output,) = call([example.datum()], "cross_entropy").result(PATIENCE_S).loss_fn_outputs
            assert torch.equal(output["logprobs"].to_torch(), torch.tensor(sampled.logprobs))


@pytest.mark.parametrize("family", KINDS)
def test_requests_within_a_backward_pass_change_neither_side(family, checkpoints, begin, finest):
    run, service, _ = begin(checkpoints(family), finest)
    other = Run.start(run.server, service)
    other.step(random_batch([24], 1), learning_rate=FIRST_RATE)
    batch, body = random_batch([200]), request(range(20, 40), max_tokens=400)
    expected = [other.step(batch, learning_rate=FIRST_RATE) for _ in range(3)]
    reply = run.server.complete(body)
    with ThreadPoolExecutor(1) as pool:
        losses = pool.submit(lambda: [run.step(batch, learning_rate=FIRST_RATE) for _ in range(3)])
        while not losses.done():
            assert run.server.complete(body).tokens == reply.tokens
    assert losses.result() == expected


@pytest.mark.parametrize("family", REFUSED)
def test_other_layers_are_refused_by_name(family, checkpoints, launcher):
    server = launcher.serve(checkpoints(family))
    body = {"session_id": "s", "model_seq_id": 0, "base_model": "base", "lora_config": {"rank": 4}}
    reply = server.http.post("/api/v1/create_model", json=body)
    assert reply.status_code == 400 and REFUSED[family] in reply.text
