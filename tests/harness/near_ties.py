"""Lets the oracle's routers settle their near-ties as a 16-bit server did.

Rounding can make either of two almost equal experts win, and that position's score is then far off. The
server does not report its experts, so they are found by trial. A choice counts as a near-tie only if noise of
the size of transformers' own 16-bit error, at the router's input, produces it.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

NOISE_RATIO = 2  # Against transformers' own error, as for the log-probabilities.
NOISE_DRAWS = 64
MOST_POSITIONS = 4

Choice = tuple[torch.Tensor, torch.Tensor]  # One position's experts, and their weights.
Choices = dict[tuple[int, int], Choice]  # By block of experts and position.
Score = Callable[[Any], torch.Tensor]  # Runs a model over the sequence.


def expert_blocks(model: Any) -> list[Any]:
    return [module for module in model.modules() if "experts" in dict(module.named_children())]


@contextlib.contextmanager
def forcing(model: Any, choices: Choices) -> Iterator[list[torch.Tensor]]:
    """The model uses `choices`. The list gets each block's input, as [positions, hidden]."""
    inputs: list[torch.Tensor] = []

    def force(index: int, hidden: torch.Tensor, experts: torch.Tensor, weights: torch.Tensor) -> Any:
        inputs.append(hidden.float())
        experts, weights = experts.clone(), weights.clone()
        for (block, position), choice in choices.items():
            if block == index:
                experts[position], weights[position] = choice
        return hidden, experts, weights

    with contextlib.ExitStack() as hooks:
        for index, block in enumerate(expert_blocks(model)):
            hook = block.experts.register_forward_pre_hook(lambda _, args, index=index: force(index, *args))
            hooks.enter_context(hook)
        yield inputs


def other_choices(block: Any, hidden: torch.Tensor, noise: float) -> list[Choice]:
    """The sets of experts, besides its own, that one position's input gets with so much noise on it."""
    draws = noise * torch.randn(NOISE_DRAWS, len(hidden), generator=torch.Generator().manual_seed(0))
    seen: list[Any] = []
    with block.experts.register_forward_pre_hook(lambda _, args: seen.extend(args)), torch.no_grad():
        rows = torch.cat([hidden[None], hidden + draws])
        if norm := getattr(block, "pre_feedforward_layernorm_2", None):
            # Gemma 4's block is the whole layer, whose router has a norm of its own.
            _, weights, experts = block.router(rows / norm.weight)
            block.experts(rows, experts, weights)
        else:
            block(rows[None])
    distinct: dict[frozenset[int], Choice] = {}
    for experts, weights in zip(seen[1], seen[2], strict=True):
        distinct.setdefault(frozenset(experts.tolist()), (experts, weights))
    return list(distinct.values())[1:]


def settle_near_ties(model: Any, half_model: Any, score: Score, served: torch.Tensor) -> torch.Tensor:
    """The float32 model's scores, with the near-ties at the worst few positions settled nearest `served`."""
    with forcing(model, {}) as inputs:
        scores = score(model)
    with forcing(half_model, {}) as half_inputs:
        score(half_model)
    noises = [
        NOISE_RATIO * float((half - full).square().mean(-1).sqrt().median())
        for half, full in zip(half_inputs, inputs, strict=True)
    ]
    settled: Choices = {}
    for position in sorted((served - scores).abs().topk(min(MOST_POSITIONS, len(scores))).indices.tolist()):
        for index, block in enumerate(expert_blocks(model)):
            for choice in other_choices(block, inputs[index][position], noises[index]):
                trial = settled | {(index, position): choice}
                with forcing(model, trial) as trial_inputs:
                    trial_scores = score(model)
                if abs(served - trial_scores)[position] < abs(served - scores)[position] / 2:
                    settled, scores, inputs = trial, trial_scores, trial_inputs
    return scores
