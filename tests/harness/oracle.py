"""Scores the server's own tokens with transformers and PEFT, and holds its log-probabilities to theirs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora.layer import LoraLayer

from tests.harness.adapters import vocab_of
from tests.harness.checkpoints import load_model
from tests.harness.client import Completion
from tests.harness.near_ties import expert_blocks, settle_near_ties

FLOAT32_TOLERANCE = 0.001  # For every log-probability.
HALF_ERROR_RATIO = 2  # For the mean error in a 16-bit type, against that of transformers in the same type.
# An adapter must move the mean log-probability by this many tolerances, or ignoring it might pass.
MIN_EFFECT = {"float32": 100, "bfloat16": 5, "float16": 5}

Stack = Mapping[Path, float]  # The strength of each adapter folder; empty for the base.


class Oracle:
    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint = checkpoint
        self._models: dict[tuple[object, ...], Any] = {}

    def model(self, stack: Stack, dtype: str = "float32") -> Any:
        key = (dtype, *stack.items())
        if key not in self._models:
            base = load_model(self._checkpoint, getattr(torch, dtype))
            self._models[key] = with_adapters(base, stack) if stack else base
        return self._models[key]

    def score(self, prompt: Sequence[int], tokens: Sequence[int], stack: Stack, dtype: str) -> torch.Tensor:
        """The log-probability of each token of prompt + tokens but the first.

        LongRoPE rotates a whole sequence differently once it is long. So the prompt is scored by one pass
        over it, and each generated token by a pass that is long only if that token's own prefix is.
        """
        model = self.model(stack, dtype)
        # `check` also scores an adapter's own tokens without that adapter.
        sequence = torch.tensor([*prompt, *tokens]) % model.config.get_text_config().vocab_size
        scores = forward_scores(model, sequence, max(len(prompt), len(sequence) - 1))
        rope = getattr(model.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            limit = rope["original_max_position_embeddings"]
            if len(prompt) <= limit < len(sequence) - 1:
                scores[:limit] = forward_scores(model, sequence, limit)
        return scores

    def check(self, completion: Completion, stack: Stack, dtype: str = "float32") -> None:
        """Asserts that a server of type `dtype` computed `stack`, and that each adapter in it matters."""

        def score(adapters: Stack, scored_in: str = "float32") -> torch.Tensor:
            return self.score(completion.prompt, completion.tokens, adapters, scored_in)

        expected = score(stack)
        assert (
            max(*completion.prompt, *completion.tokens, 0)
            < self.model(stack).config.get_text_config().vocab_size
        )
        what = f"{' + '.join(folder.name for folder in stack) or 'the base'} in {dtype}"
        assert len(completion.logprobs) == len(expected), f"{what}: not every token has a log-probability"
        errors = (torch.tensor(completion.logprobs) - expected).abs()
        if dtype == "float32":
            error, tolerance = float(errors.max()), FLOAT32_TOLERANCE
        else:
            tolerance = HALF_ERROR_RATIO * float((score(stack, dtype) - expected).abs().mean())
            if errors.mean() > tolerance and expert_blocks(self.model(stack)):
                errors = self._errors_with_near_ties_settled(completion, stack, dtype)
            error = float(errors.mean())
        assert error <= tolerance, (
            f"{what}: an error of {error:.5f} exceeds {tolerance:.5f}; the worst is {errors.max():.5f} at "
            f"position {errors.argmax() + 1}, with a prompt of {len(completion.prompt)}"
        )
        for folder in stack:
            others = {other: strength for other, strength in stack.items() if other != folder}
            effect = float((score(others) - expected).abs().mean())
            assert effect > MIN_EFFECT[dtype] * tolerance, (
                f"{what}: {folder.name} moves the oracle by only {effect:.4f}, against {tolerance:.4f}"
            )

    def _errors_with_near_ties_settled(
        self, completion: Completion, stack: Stack, dtype: str
    ) -> torch.Tensor:
        sequence = torch.tensor([*completion.prompt, *completion.tokens])
        served = torch.tensor(completion.logprobs)
        settled = settle_near_ties(
            self.model(stack),
            self.model(stack, dtype),
            lambda model: forward_scores(model, sequence, len(sequence) - 1),
            served,
        )
        return (served - settled).abs()


def assert_same(actual: Completion, expected: Completion) -> None:
    """For two float32 runs of one request, whose batches may differ and so round differently."""
    assert (actual.tokens, actual.finish_reason) == (expected.tokens, expected.finish_reason)
    torch.testing.assert_close(
        torch.tensor(actual.logprobs), torch.tensor(expected.logprobs), rtol=0, atol=FLOAT32_TOLERANCE
    )


def forward_scores(model: Any, sequence: torch.Tensor, length: int) -> torch.Tensor:
    """Runs the first `length` tokens, and scores each token of `sequence` that follows one of them."""
    following = sequence[1 : length + 1]
    with torch.no_grad():
        logits: torch.Tensor = model(input_ids=sequence[None, :length], use_cache=False).logits[0]
    return logits.float().log_softmax(-1)[torch.arange(len(following)), following]


def with_adapters(base: Any, stack: Stack) -> Any:
    names = [f"adapter{index}" for index in range(len(stack))]
    first, *others = stack
    if vocab := vocab_of(first):
        base.resize_token_embeddings(vocab, mean_resizing=False)
    # Left alone, PEFT would keep a 16-bit model's adapters in float32, and on a GPU if there is one.
    options: dict[str, Any] = {"autocast_adapter_dtype": False, "torch_device": "cpu"}
    model: Any = PeftModel.from_pretrained(base, first, names[0], **options)
    for name, folder in zip(names[1:], others, strict=True):
        model.load_adapter(folder, name, **options)
    model.base_model.set_adapter(names)
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            for name, strength in zip(names, stack.values(), strict=True):
                if name in layer.scaling:
                    layer.scaling[name] *= strength
    return model.eval()
