"""Drives training through Tinker's SDK, and repeats it with PEFT's autograd."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tinker
import torch
from peft import PeftModel

from tests.harness.adapters import CONFIG_FILE, WEIGHTS_FILE
from tests.harness.checkpoints import load_model, random_prompt
from tests.harness.client import BASE, PATIENCE_S, Client

Tensors = dict[str, torch.Tensor]
# An update by these is the negated gradient, but for a factor of 1 / (1 + |gradient| / HUGE).
HUGE = 1e6
PLAIN_DESCENT = {"learning_rate": HUGE, "beta1": 0.0, "beta2": 0.0, "eps": HUGE}
SAVES = itertools.count()


@dataclass(frozen=True)
class Example:
    tokens: list[int]
    weights: list[float]  # One for each token but the first.

    def datum(self, **inputs: Sequence[float]) -> tinker.Datum:
        given: dict[str, Any] = inputs or {"weights": self.weights}
        return tinker.Datum(
            model_input=tinker.ModelInput.from_ints(self.tokens[:-1]),
            loss_fn_inputs={"target_tokens": self.tokens[1:]} | given,  # type: ignore[operator]
        )


def random_batch(lengths: Sequence[int], seed: int = 0) -> list[Example]:
    """About a quarter of the weights are 0, and all add up to about 1."""
    draw = random.Random(seed)
    return [
        Example(
            random_prompt(length + 1, draw.randrange(10**6)),
            [draw.choice([0, 0.5, 1.5, 2]) / sum(lengths) for _ in range(length - 1)] + [1 / sum(lengths)],
        )
        for length in lengths
    ]


@contextlib.contextmanager
def tinker_service(server: Client, key: str = "none") -> Iterator[tinker.ServiceClient]:
    service = tinker.ServiceClient(base_url=server.url, api_key=f"tml-{key}")
    try:
        yield service
    finally:
        service.holder.close()


def download(server: Client, name: str, folder: Path) -> Path:
    folder.mkdir(parents=True)
    for file in (CONFIG_FILE, WEIGHTS_FILE):
        reply = server.http.get(f"/v1/downloads/{name}", params={"file": file}).raise_for_status()
        (folder / file).write_bytes(reply.content)
    return folder


class Run:
    def __init__(self, server: Client, client: tinker.TrainingClient) -> None:
        self.server = server
        self.client = client

    @classmethod
    def start(cls, server: Client, service: tinker.ServiceClient, rank: int = 5, **options: Any) -> "Run":
        return cls(server, service.create_lora_training_client(BASE, rank, **{"seed": 1} | options).result())

    def learn(self, batch: Sequence[Example]) -> tinker.ForwardBackwardOutput:
        data = [example.datum() for example in batch]
        return self.client.forward_backward(data, "cross_entropy").result(PATIENCE_S)

    def update(self, **adam: float) -> None:
        self.client.optim_step(tinker.AdamParams(**adam)).result(PATIENCE_S)

    def step(self, batch: Sequence[Example], **adam: float) -> float:
        loss = self.learn(batch).metrics["loss:sum"]
        self.update(**adam)
        return loss

    def publish(self) -> tuple[str, str]:
        """Tinker's path of the weights as they are now, and their name in the catalog."""
        name = f"save{next(SAVES)}"
        path = self.client.save_weights_for_sampler(name).result(PATIENCE_S).path
        return path, f"tinker/{self.client.model_id.replace(':', '-')}/{name}"

    def download(self, folder: Path) -> Path:
        return download(self.server, self.publish()[1], folder)


def trainable(checkpoint: Path, adapter: Path, dtype: str = "float32") -> Any:
    """The adapter stays in float32, as PEFT keeps it by default."""
    base = load_model(checkpoint, getattr(torch, dtype))
    return PeftModel.from_pretrained(base, adapter, is_trainable=True, torch_device="cpu").eval()


def parameters_of(model: Any) -> Tensors:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def logprobs_of(model: Any, example: Example) -> torch.Tensor:
    tokens = torch.tensor(example.tokens)
    logits: torch.Tensor = model(input_ids=tokens[None, :-1], use_cache=False).logits[0]
    return logits.float().log_softmax(-1)[torch.arange(len(tokens) - 1), tokens[1:]]


def cross_entropy(model: Any, batch: Sequence[Example]) -> torch.Tensor:
    return torch.stack([-logprobs_of(model, one) @ torch.tensor(one.weights) for one in batch]).sum()


def gradients_of(model: Any, loss: torch.Tensor) -> Tensors:
    parameters = parameters_of(model)
    return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))


def take_gradients(run: Run, checkpoint: Path, before: Any, folder: Path) -> Tensors:
    """What the run has added up since it had the weights of the PEFT model `before`."""
    run.update(**PLAIN_DESCENT)
    after = parameters_of(trainable(checkpoint, run.download(folder)))
    return {name: (parameter - after[name]).detach() for name, parameter in parameters_of(before).items()}


def relative_errors(actual: Tensors, expected: Tensors) -> dict[str, float]:
    return {name: float((actual[name] - wanted).norm() / wanted.norm()) for name, wanted in expected.items()}
