"""With its layers in host memory, a model gives the bits that it gives on a GPU where it fits."""

import re
import subprocess

import pytest

from tests.harness.checkpoints import random_prompt, save_checkpoint
from tests.harness.client import BASE, request
from tests.harness.processes import adapter_flags
from tests.harness.training import Run, random_batch, tinker_service

CUDA = ("--device", "cuda", "--dtype", "bfloat16")
SMALL = ("--max-step-rows", 32, "--max-model-len", 64, "--max-running-requests", 2, "--pool-memory", "8MiB")
ALL_LAYERS = ("--cpu-offload-gb", 1)
SHAPES = {"num_hidden_layers": 5, "hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4}


def replies(server, *names):
    return [server.complete(request(random_prompt(9), name, 3)) for name in names]


def test_a_model_that_does_not_fit_the_gpu_is_served(emulate, adapters, binary, launcher, tmp_path):
    model = save_checkpoint(
        "llama", tmp_path / "model", **SHAPES | {"num_hidden_layers": 12, "intermediate_size": 4096}
    )
    flags = (*CUDA, *SMALL, *adapter_flags(adapters(model, "plain", targets=["q_proj", "o_proj"])))
    expected = replies(launcher.serve(model, *flags), BASE, "plain")

    def outcome(others_mib):
        emulate(others_mib=others_mib)
        process = launcher.start("serve", model, *flags)
        word = process.wait_for_log("Ready at|could not start")[0]
        process.stop()
        return word

    # Other processes take more and more of the GPU, until the model no longer fits.
    assert outcome(23100) == "Ready at"
    assert any(outcome(others_mib) != "Ready at" for others_mib in range(23124, 23600, 24))

    flags += ("--cpu-offload-gb", 0.06)
    plan = subprocess.check_output([binary, "serve", model, "--dry-run", *map(str, flags)], text=True)
    assert re.search(r"offloaded +57\.\d MiB more in host memory: 9 of 12 layers", plan), plan
    assert replies(launcher.serve(model, *flags), BASE, "plain") == expected


@pytest.mark.filterwarnings("ignore:::peft")
@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("llama", ("--tp", 2, "--quantization", "int4")),
        ("llama", ("--cuda-graphs", "off")),
        ("llama", ("--merge", "dora")),
        ("mixtral", ()),
    ],
)
def test_offloading_keeps_the_bits(family, flags, adapters, launcher, tmp_path):
    model = save_checkpoint(family, tmp_path / "model", **SHAPES)
    folders = [adapters(model, "plain"), adapters(model, "dora", targets=["q_proj", "o_proj"], use_dora=True)]
    names = ["dora"] if "--merge" in flags else [BASE, "plain", "dora"]
    flags = (*CUDA, *SMALL, *flags, *adapter_flags(*folders))
    assert replies(launcher.serve(model, *flags, *ALL_LAYERS), *names) == replies(
        launcher.serve(model, *flags), *names
    )


def test_training_gives_the_same_losses(launcher, tmp_path):
    model = save_checkpoint("llama", tmp_path / "model", **SHAPES)

    def losses(*flags):
        server = launcher.serve(model, *CUDA, "--pool-memory", "64MiB", *flags)
        with tinker_service(server) as service:
            run = Run.start(server, service)
            return [run.step(random_batch([11, 5]), learning_rate=0.01) for _ in range(3)]

    expected = losses()
    assert expected[2] < expected[0]
    assert losses(*ALL_LAYERS) == expected
