"""An oracle that rounds as --quantize-activations and --kv-cache-dtype fp8 do."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from tests.harness.checkpoints import random_prompt
from tests.harness.client import BASE, request
from tests.harness.oracle import Oracle, Stack
from tests.harness.processes import Server
from tests.harness.quantized import LINEAR

# In float32, the server and transformers differ by less than this part of a row's largest number.
DOUBT = 1e-6


def to_fp8(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def to_int8(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-128, 127).round()


def rotated(rows: torch.Tensor, block: int) -> torch.Tensor:
    """Each block of a row times Sylvester's Hadamard matrix. Done twice, it multiplies by `block`."""
    matrix = torch.ones(1, 1)
    while len(matrix) < block:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    return (rows.unflatten(-1, (-1, block)) @ matrix).flatten(-2)


class RoundingOracle(Oracle):
    """`inputs` is "int8", "fp8" or None. Without `input_scale`, each row has its own.

    Inputs are rounded as they are after a rotation in blocks of `rotation`.
    """

    def __init__(
        self,
        checkpoint: Path,
        *,
        inputs: str | None = None,
        input_scale: float = 0,
        rotation: int = 1,
        kv: bool = False,
    ) -> None:
        super().__init__(checkpoint)
        self._inputs = inputs
        self._input_scale = input_scale
        self._rotation = rotation
        self._kv = kv
        self._prepared: set[int] = set()
        self._near_tie = False

    def model(self, stack: Stack, dtype: str = "float32") -> Any:
        model = super().model(stack, dtype)
        if id(model) not in self._prepared:
            self._prepared.add(id(model))
            if self._inputs:
                self._round_inputs(model)
            if self._kv:
                self._round_kv(model)
        return model

    def decisive_prompt(self, length: int, stack: Stack) -> list[int]:
        """One in which no number lies so near a tie that a right server might round it the other way."""
        for seed in range(1000):
            self._near_tie = False
            self.score(random_prompt(length, seed), [], stack, "float32")
            if not self._near_tie:
                return random_prompt(length, seed)
        raise AssertionError("every prompt has a near-tie")

    def _rounded(
        self, values: torch.Tensor, rounding: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        doubt = DOUBT * values.abs().amax(-1, keepdim=True)
        jumps = rounding(values + doubt) - rounding(values - doubt)
        self._near_tie |= bool((jumps > 1000 * doubt).any())
        return rounding(values)

    def _round_rows(self, rows: torch.Tensor) -> torch.Tensor:
        largest, rounding = (448, to_fp8) if self._inputs == "fp8" else (127, to_int8)
        values = rotated(rows.float(), self._rotation)
        scales = self._input_scale or values.abs().amax(-1, keepdim=True) / largest
        values = self._rounded(values / scales, rounding) * scales
        return (rotated(values, self._rotation) / self._rotation).to(rows.dtype)

    def _round_inputs(self, model: Any) -> None:
        for path, module in model.named_modules():
            if isinstance(module, torch.nn.Linear) and LINEAR.fullmatch(path.removesuffix(".base_layer")):
                module.register_forward_pre_hook(lambda _, inputs: self._round_rows(inputs[0]))
            elif path.endswith(".experts"):
                module.forward = lambda *inputs, experts=module: self._run_experts(experts, *inputs)

    def _run_experts(self, experts: Any, rows: Any, choices: Any, weights: Any) -> Any:
        gate, up = torch.einsum("reoi,ri->reo", experts.gate_up_proj[choices], self._round_rows(rows)).chunk(
            2, -1
        )
        inner = self._round_rows(experts.act_fn(gate) * up)
        outputs = torch.einsum("reoi,rei->reo", experts.down_proj[choices], inner)
        return (outputs * weights[..., None]).sum(1).to(rows.dtype)

    def _round_kv(self, model: Any) -> None:
        def stored(values: torch.Tensor) -> torch.Tensor:
            return self._rounded(values.float(), to_fp8).to(values.dtype)

        def attend(module: Any, query: Any, key: Any, value: Any, *arguments: Any, **options: Any) -> Any:
            # Latent attention stores its latent, and only the rotated part of a key.
            plain = getattr(module, "qk_nope_head_dim", 0)
            key = torch.cat([key[..., :plain], stored(key[..., plain:])], -1)
            return sdpa_attention_forward(
                module, query, key, value if plain else stored(value), *arguments, **options
            )

        name = f"rounding{id(self)}"
        AttentionInterface.register(name, attend)
        AttentionMaskInterface.register(name, sdpa_mask)
        model.set_attn_implementation(name)
        for path, module in model.named_modules():
            if path.endswith("kv_a_layernorm"):
                module.register_forward_hook(lambda _module, _inputs, latent: stored(latent))


def check_rounding(
    server: Server, oracle: RoundingOracle, other: Oracle, adapter: Path, dtype: str, length: int
) -> None:
    """The server equals `oracle`, and not `other`.

    In float32, one number that is rounded the other way exceeds the tolerance. So prompts are chosen.
    """
    for name, stack in {BASE: {}, adapter.name: {adapter: 1}}.items():
        if dtype != "float32":
            oracle.check(server.complete(request(random_prompt(150), name, 20)), stack, dtype)
            continue
        completion = server.complete(request(oracle.decisive_prompt(length, stack), name, 0))
        oracle.check(completion, stack)
        with pytest.raises(AssertionError, match="exceeds"):
            other.check(completion, stack)
