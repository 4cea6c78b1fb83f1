"""Folders include only those below them, and heavy libraries stay in the folder that wraps them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Lowest first. Folders of one layer do not include each other.
LAYERS = (
    ("base",),
    ("config",),
    ("http",),
    ("text",),
    ("formats",),
    ("images",),
    ("model",),
    ("adapter",),
    ("hub",),
    ("monitoring",),
    ("messages",),
    ("kernels",),
    ("gateway", "scheduler", "worker", "sdk"),
    ("cli",),
    ("tests", "bench"),
)
LEVEL = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}
# Headers, and the only folders of the product that may include them.
CONFINED = {
    r"boost/beast|curl/": ("http/",),
    r"cuda|cublas|nccl|cub/|thrust/|cooperative_groups|mma\.h|kernels/cuda/": ("kernels/cuda/",),
    r"kernels/": ("kernels/", "worker/"),
    r"zmq|capnp/|kj/": ("messages/",),
    r"CLI/|toml\+\+/": ("config/",),
}
SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}


def violation(file, header):
    folder, included = file.split("/")[0], header.split("/")[0]
    if ".." in header:
        return "a relative path"
    if included != folder and LEVEL.get(included, -1) >= LEVEL[folder]:
        return "not a lower folder"
    for pattern, homes in CONFINED.items():
        if re.match(pattern, header) and not file.startswith(homes):
            return f"only for {' and '.join(homes)}"
    return None


def product_includes():
    for folder in LEVEL.keys() - LAYERS[-1]:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in SUFFIXES:
                for header in re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', path.read_text(), re.MULTILINE):
                    yield path.relative_to(ROOT).as_posix(), header


def test_the_product_keeps_the_rules():
    includes = list(product_includes())
    assert ("cli/serve/serve.cpp", "gateway/gateway.h") in includes
    assert [
        f"{file} includes {header}: {why}" for file, header in includes if (why := violation(file, header))
    ] == []


def test_every_folder_with_a_target_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/CMakeLists.txt")} <= LEVEL.keys()


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("model/spec.h", "adapter/adapter.h"),
        ("gateway/gateway.cpp", "scheduler/scheduler.h"),
        ("gateway/gateway.cpp", "boost/beast/core.hpp"),
        ("hub/locate.cpp", "curl/curl.h"),
        ("kernels/cpu/linear/linear.cpp", "cuda_runtime.h"),
        ("worker/worker.cpp", "kernels/cuda/handle.h"),
        ("scheduler/batcher/batcher.cpp", "kernels/backend.h"),
        ("text/tokenizer.cpp", "../model/spec.h"),
    ],
)
def test_a_broken_rule_is_noticed(file, header):
    assert violation(file, header)
