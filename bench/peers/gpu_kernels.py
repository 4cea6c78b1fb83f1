"""Each peer's way of running a linear layer with a batch of adapters, as its server does.

Pools are sized to the mix, and what a server prepares once a step is prepared before the timing.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from gpu_wheels import import_sglang, import_vllm
from torch import Tensor
from torch.nn.functional import linear, pad


@dataclass
class Batch:
    rows: list[int]  # Of each adapter, in order.
    ranks: list[int]  # 0 is the base.
    device: torch.device

    def ints(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def slot_of_each_row(self) -> Tensor:
        shares = enumerate(zip(self.rows, self.ranks, strict=True))
        return self.ints([slot if rank else -1 for slot, (rows, rank) in shares for _ in range(rows)])

    def is_prefill(self) -> bool:
        return sum(self.rows) > 256


@dataclass
class Weights:
    """One GEMM's. Adapters are padded with zeros to the pool's rank, and have scale 1."""

    base: Tensor  # [out, in]
    a: list[Tensor]  # For each module, [adapters, rank, in].
    b: list[Tensor]  # For each module, [adapters, its out, rank].

    def offsets(self) -> tuple[int, ...]:
        return (0, *itertools.accumulate(b.shape[1] for b in self.b))


Forward = Callable[[Tensor], Tensor]


class Peer(Protocol):
    def bind(self, weights: Weights) -> Forward: ...


class Vllm:
    def __init__(self, batch: Batch, dual_stream: bool) -> None:
        self.shrink, self.expand, metadata = import_vllm(dual_stream)
        slots = batch.slot_of_each_row()
        meta = metadata.LoRAKernelMeta.make(len(batch.ranks), len(slots), batch.device)
        meta.prepare_tensors(slots)
        self.meta = meta.meta_args(len(slots), specialize_active_lora=True)
        self.side = torch.cuda.Stream() if dual_stream else None  # type: ignore[no-untyped-call]

    def add(self, x: Tensor, weights: Weights, out: Tensor, add_inputs: bool) -> Tensor:
        low = x.new_empty((len(weights.a), len(x), weights.a[0].shape[1]), dtype=torch.float32)
        self.shrink._lora_shrink(x, weights.a, low, *self.meta, 1.0)
        self.expand._lora_expand(low, weights.b, out, *self.meta, add_inputs=add_inputs)
        return out

    def bind(self, weights: Weights) -> Forward:
        def forward(x: Tensor) -> Tensor:
            if self.side is None:
                return self.add(x, weights, linear(x, weights.base), add_inputs=True)
            self.side.wait_stream(torch.cuda.current_stream())
            out = linear(x, weights.base)
            with torch.cuda.stream(self.side):
                delta = self.add(x, weights, torch.zeros_like(out), add_inputs=False)
            torch.cuda.current_stream().wait_stream(self.side)
            return out.add_(delta)

        return forward


def sglang_layout(batch: Batch, weights: Weights) -> tuple[Tensor, Tensor]:
    """An adapter's A matrices lie end to end at its own rank, with the padding last."""
    packed = [torch.cat([a[slot, :rank] for a in weights.a]) for slot, rank in enumerate(batch.ranks)]
    height = len(weights.a) * weights.a[0].shape[1]
    return torch.stack([pad(a, (0, 0, 0, height - len(a))) for a in packed]), torch.cat(weights.b, dim=1)


class SglangChunked:
    """Its default back end, with the chunks that it picks when --max-lora-chunk-size allows any."""

    def __init__(self, batch: Batch) -> None:
        dense = "kernels.ops.lora.dense.chunked_sgmv_"
        self.shrink, self.expand, types = import_sglang(f"{dense}shrink", f"{dense}expand", "srt.lora.utils")
        self.batch = batch
        chunk = 128 if batch.is_prefill() else 16
        chunks = [
            (slot, min(chunk, rows - first))
            for slot, rows in enumerate(batch.rows)
            for first in range(0, rows, chunk)
        ]
        self.info = types.LoRABatchInfo(
            use_cuda_graph=False,
            bs=len(batch.rows),
            num_segments=len(chunks),
            seg_indptr=batch.ints([0, *itertools.accumulate(rows for _, rows in chunks)]),
            weight_indices=batch.ints([slot for slot, _ in chunks]),
            lora_ranks=batch.ints(batch.ranks),
            scalings=torch.ones(len(batch.ranks), device=batch.device),
            max_len=chunk,
            seg_lens=None,
            permutation=batch.ints(list(range(sum(batch.rows)))),
        )

    def bind(self, weights: Weights) -> Forward:
        a, b = sglang_layout(self.batch, weights)
        offsets = self.batch.ints(list(weights.offsets()))
        host_offsets = offsets.cpu()
        base, modules, widest = weights.base, len(weights.a), max(b.shape[1] for b in weights.b)

        def forward(x: Tensor) -> Tensor:
            out = linear(x, base)
            low = self.shrink.chunked_sgmv_lora_shrink_forward(x, a, self.info, modules)
            self.expand.chunked_sgmv_lora_expand_forward(
                low, b, self.info, offsets, widest, out, host_offsets
            )
            return out

        return forward


class SglangPlanned:
    """Its `triton_v2` back end, whose tiles and overlap come from a table tuned for the GPU."""

    def __init__(self, batch: Batch) -> None:
        self.module, workspace = import_sglang("srt.lora.dense.runner", "srt.lora.workspace")
        self.batch = batch
        self.runner = self.module.DenseLoraRunner(
            workspace.LoraWorkspace(), max_loras=len(batch.ranks), device=batch.device
        )
        self.runner.begin_batch(
            token_slots=batch.slot_of_each_row(),
            lora_ranks=batch.ints(batch.ranks),
            scalings=torch.ones(len(batch.ranks), device=batch.device),
            num_tokens=sum(batch.rows),
            phase=self.module.Phase.PREFILL if batch.is_prefill() else self.module.Phase.DECODE,
            graph_mode=True,
        )

    def bind(self, weights: Weights) -> Forward:
        a, b = sglang_layout(self.batch, weights)
        base, offsets = weights.base, weights.offsets()
        plan = self.runner.plan_for(
            self.module.DenseLoraKind.LINEAR,
            b.shape[-1],
            a.shape[-1],
            offsets[-1],
            num_tokens=sum(self.batch.rows),
        )
        return lambda x: self.runner.apply(x, lambda: linear(x, base), plan, a=a, b=b, offsets=offsets)


class Peft:
    """A mixed-adapter batch. It copies row lists from the host, so no CUDA graph can hold it."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.names = [f"a{slot}" if slot >= 0 else "__base__" for slot in batch.slot_of_each_row().tolist()]

    def module(self, base: Tensor, a: Tensor, b: Tensor) -> Any:
        from peft import LoraConfig, inject_adapter_in_model

        projection = torch.nn.Linear(base.shape[1], base.shape[0], bias=False, device="meta")
        model: Any = torch.nn.ModuleDict({"proj": projection})
        model.proj.weight = torch.nn.Parameter(base)
        for slot, rank in enumerate(self.batch.ranks):
            if rank:
                config = LoraConfig(r=rank, lora_alpha=rank, target_modules=["proj"])
                inject_adapter_in_model(config, model, f"a{slot}", low_cpu_mem_usage=True)
                model.proj.lora_A[f"a{slot}"].weight = torch.nn.Parameter(a[slot, :rank])
                model.proj.lora_B[f"a{slot}"].weight = torch.nn.Parameter(b[slot, :, :rank].contiguous())
        return model.eval().proj

    def bind(self, weights: Weights) -> Forward:
        bases = weights.base.tensor_split(list(weights.offsets()[1:-1]))
        modules = [self.module(*parts) for parts in zip(bases, weights.a, weights.b, strict=True)]
        return lambda x: torch.cat([module(x, adapter_names=self.names) for module in modules], dim=1)


PEERS: dict[str, Callable[[Batch], Peer]] = {
    "vllm": lambda batch: Vllm(batch, dual_stream=False),
    "vllm-dual-stream": lambda batch: Vllm(batch, dual_stream=True),
    "sglang-csgmv": SglangChunked,
    "sglang-triton_v2": SglangPlanned,
    "peft": Peft,
}
