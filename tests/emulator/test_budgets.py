"""What ptxas made of each kernel, from the reports that the build keeps beside the objects."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
KERNEL_REPORT = re.compile(
    r"Compiling entry function '(?P<name>\w+)' for '(?P<architecture>\w+)'.*?"
    r"(?P<stack>\d+) bytes stack frame, (?P<spilled>\d+) bytes spill stores.*?"
    r"Used (?P<registers>\d+) registers(?:[^\n]* (?P<shared>\d+) bytes smem)?",
    re.DOTALL,
)
# More registers or shared memory leave room for fewer blocks at once. Spills and stacks lie in slow memory.
BUDGET = {"registers": 64, "shared": 18 * 1024, "spilled": 32, "stack": 48}
LARGER_BUDGETS = {
    "attention_latent": {"registers": 168, "spilled": 96, "stack": 96},
    "attention_narrow": {"registers": 255},
    "attention_wide": {"registers": 255, "spilled": 48},
    "attention_wide_splits": {"registers": 255, "spilled": 64},
    "delta_net": {"registers": 128},
    "epilogue_norm": {"registers": 88, "spilled": 128, "stack": 64},
    "expert_loras": {"registers": 128, "spilled": 64, "stack": 64},
    "extras": {"registers": 80},
    "lora_expand": {"registers": 168, "shared": 40 * 1024, "spilled": 48},
    "lora_shrink": {"registers": 128, "shared": 32 * 1024},
    "product": {"registers": 128, "spilled": 48},
}
SOURCES = [path for path in sorted((ROOT / "kernels").rglob("*.cu")) if "__global__" in path.read_text()]


@pytest.mark.usefixtures("binary")
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_each_kernel_keeps_within_its_budget(source):
    (report,) = (ROOT / "build/kernels").rglob(f"{source.name}.o.ptxas")
    kernels = list(KERNEL_REPORT.finditer(report.read_text()))
    assert kernels
    budget = BUDGET | LARGER_BUDGETS.get(source.stem, {})
    excess = [
        f"{kernel['name']} on {kernel['architecture']}: {resource} {kernel[resource]} > {most}"
        for kernel in kernels
        for resource, most in budget.items()
        if int(kernel[resource] or 0) > most
    ]
    assert not excess
