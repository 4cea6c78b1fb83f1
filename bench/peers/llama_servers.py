"""Starts lorafleet, llama-server and OpenVINO on loopback with the same weights, adapters and threads."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from concurrency import BIN_DIR, TIMEOUT_S, send, wait_until_ready
from llama_build import CACHE, SDIST_VERSION, SERVER, call
from llama_convert import ADAPTERS, LORA_RANK, SHARED_TYPES, Weights

LORAFLEET = BIN_DIR / "lorafleet"
BASE = "base"
MIB = 1 << 20
SLOT_TOKENS = 768  # For a longer prompt, the slots share one cache.
LONGEST_PROMPT = 4096
OPENVINO_VERSION = "2026.4.1"
OPENVINO_PACKAGES = CACHE / f"openvino-{OPENVINO_VERSION}"


@dataclass(frozen=True)
class Server:
    address: str  # HOST:PORT
    pid: int
    flags: Sequence[str]  # Those that bear on speed.
    adapter_field: str


def clean_environment() -> dict[str, str]:
    """Without the variables that would set a server's flags, or send loopback requests to a proxy."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("LORAFLEET_", "LLAMA_"))}
    return kept | {"no_proxy": "127.0.0.1"}


@contextlib.contextmanager
def running(
    command: Sequence[str | Path], **variables: str
) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """Yields the process and its log."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=clean_environment() | variables) as process,
    ):
        try:
            yield process, Path(log.name)
        finally:
            process.terminate()


def host_cache_bytes(weights: Weights) -> int:
    """Tiles pad the adapters' values."""
    values = LORA_RANK * weights.shapes.layers * sum(map(sum, weights.shapes.projections().values()))
    return int(1.5 * ADAPTERS * values * weights.value_bytes())


def pool_bytes(weights: Weights) -> int:
    """Little more than the adapters and KV need: pages that are never touched would pad the memory limit."""
    kv_values = 2 * weights.shapes.layers * weights.shapes.projections()["self_attn.k_proj"][1]
    return host_cache_bytes(weights) + LONGEST_PROMPT * kv_values * weights.value_bytes()


@contextlib.contextmanager
def serve_ours(weights: Weights, threads: int) -> Iterator[Server]:
    flags = ["--device", "cpu", "--threads", str(threads)]
    if weights.dtype == "int8":
        flags += ["--dtype", "bfloat16", "--quantization", "int8", "--quantize-activations"]
    elif weights.dtype not in SHARED_TYPES:
        flags += ["--dtype", weights.dtype]
    model = weights.model_gguf if weights.dtype in SHARED_TYPES else weights.model
    flags += ["--speculation", "off"]  # Replies to random prompts are loops, which are easy to guess.
    flags += ["--pool-memory", f"{pool_bytes(weights) // MIB}MiB"]
    flags += ["--host-cache", f"{host_cache_bytes(weights) // MIB}MiB"]
    flags += ["--prefix-cache", "off", "--disk-cache", "0"]
    adapters = [f"--adapter={folder.name}={folder}" for folder in weights.adapters]
    with tempfile.TemporaryDirectory() as data:
        placement = ["--port", "0", "--data-dir", data, "--served-model-name", BASE]
        with running([LORAFLEET, "serve", model, *placement, *adapters, *flags]) as (process, log):
            yield Server(wait_until_ready(process, log), process.pid, flags, "model")


def peer_variants(weights: Weights) -> list[list[str]]:
    """Which is fastest depends on the load. Flash attention is written for float16 KV, its default."""
    kv_type = {"float32": "f32", "bfloat16": "bf16"}.get(weights.dtype, "f16")
    plain = ["--flash-attn", "off", "--cache-type-k", kv_type, "--cache-type-v", kv_type]
    attentions = (["--flash-attn", "on"], plain)
    return [[*attention, cache] for attention in attentions for cache in ("--kv-unified", "--no-kv-unified")]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for_peer(process: subprocess.Popen[bytes], log: Path, address: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError), contextlib.closing(send(address, "/health")) as connection:
            if connection.getresponse().status == 200:
                return
        time.sleep(0.05)
    sys.exit(f"the peer did not start:\n{log.read_text(errors='replace')}")


@contextlib.contextmanager
def running_peer(weights: Weights, flags: Sequence[str]) -> Iterator[tuple[Server, Path]]:
    port = free_port()
    address = f"127.0.0.1:{port}"
    files = ["--model", str(weights.model_gguf), "--lora", ",".join(map(str, weights.adapter_ggufs))]
    placement = ["--host", "127.0.0.1", "--port", str(port), "--offline", "--no-ui"]
    with running([SERVER, *files, "--lora-init-without-apply", *placement, *flags]) as (process, log):
        wait_for_peer(process, log, address)
        yield Server(address, process.pid, flags, "lora"), log


@contextlib.contextmanager
def serve_peer(weights: Weights, threads: int, variant: Sequence[str]) -> Iterator[Server]:
    flags = [
        "--threads",
        str(threads),
        "--parallel",
        str(ADAPTERS),
        "--ctx-size",
        str(ADAPTERS * SLOT_TOKENS),
    ]
    # No prompt comes twice, so saving prompts would only cost it time, as would a log and samplers.
    flags += [
        "--cache-ram",
        "0",
        "--no-cache-prompt",
        "--verbosity",
        "1",
        "--samplers",
        "temperature",
        *variant,
    ]
    with running_peer(weights, flags) as (server, _):
        yield server


@contextlib.contextmanager
def serve_openvino(gguf: Path, threads: int) -> Iterator[Server]:
    if not OPENVINO_PACKAGES.exists():
        # Without dependencies: the only one that this project lacks sends telemetry.
        packages = [
            f"{name}=={OPENVINO_VERSION}" for name in ("openvino", "openvino-tokenizers", "openvino-genai")
        ]
        call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", OPENVINO_PACKAGES, *packages)
    port, flags = free_port(), ["--threads", str(threads)]
    command = [
        sys.executable,
        str(Path(__file__).with_name("openvino_server.py")),
        str(gguf),
        f"--port={port}",
    ]
    with running([*command, *flags], PYTHONPATH=str(OPENVINO_PACKAGES)) as (process, log):
        wait_for_peer(process, log, f"127.0.0.1:{port}")
        yield Server(f"127.0.0.1:{port}", process.pid, flags, "model")


def describe_peer(weights: Weights) -> dict[str, object]:
    """Its version, and the instruction sets and libraries that it reports having been built with."""
    with running_peer(weights, ["--verbosity", "4", "--ctx-size", str(SLOT_TOKENS)]) as (_, log):
        features = re.search(r"system_info:.* CPU : (.*)", log.read_text(errors="replace"))
    banner = subprocess.run([SERVER, "--version"], capture_output=True, text=True, check=True)
    version = re.search(r"version: (.*)", banner.stdout + banner.stderr)
    if not features or not version:
        sys.exit("llama-server did not report its version and instruction set")
    return {
        "version": f"{version[1]} from llama-cpp-python {SDIST_VERSION}",
        "instruction_set": re.findall(r"(\w+) = 1\b", features[1]),
    }


def describe_ours() -> dict[str, object]:
    return {"version": subprocess.check_output([LORAFLEET, "--version"], text=True).split()[-1]}


def peak_resident_bytes(pid: int) -> int:
    """The sum of the peaks of a process and its descendants. It counts shared libraries in each."""
    own = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    if not own:
        sys.exit(f"process {pid} has ended")
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return int(own[1]) * 1024 + sum(map(peak_resident_bytes, children))
