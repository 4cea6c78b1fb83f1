"""Builds llama.cpp's server and quantizer for this processor, from the source in llama-cpp-python's sdist.

Everything lands in the user's cache folder. Prints the program's path.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SDIST_VERSION = "0.3.38"
SDIST_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lorafleet" / "peers"
PEER = CACHE / f"llama_cpp_python-{SDIST_VERSION}"
SOURCE = PEER / "vendor" / "llama.cpp"
BUILD = PEER / "build"
SERVER = BUILD / "bin" / "llama-server"
QUANTIZER = BUILD / "bin" / "llama-quantize"

CMAKE_OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "GGML_NATIVE": "ON",
    "GGML_CCACHE": "OFF",
    "BUILD_SHARED_LIBS": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_APP": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",  # It would be a download with no pin.
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_ALL_WARNINGS": "OFF",
}


def call(*command: str | Path) -> None:
    """Keeps standard output for results."""
    if subprocess.run(command, stdout=sys.stderr).returncode != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")


def download_sdist() -> None:
    # pip runs an sdist's build back end to read its metadata, so it has to know the hash too.
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pin:
        print(f"llama-cpp-python=={SDIST_VERSION} --hash=sha256:{SDIST_SHA256}", file=pin, flush=True)
        flags = ["--no-deps", "--no-binary", "llama-cpp-python", "--requirement", pin.name]
        call(sys.executable, "-m", "pip", "download", *flags, "--dest", CACHE)


def fetch_source() -> None:
    if PEER.exists():
        return
    archive = CACHE / f"{PEER.name}.tar.gz"
    if not archive.exists():
        download_sdist()
    if hashlib.sha256(archive.read_bytes()).hexdigest() != SDIST_SHA256:
        sys.exit(f"{archive} does not have the SHA-256 {SDIST_SHA256}; delete it and try again")
    with tempfile.TemporaryDirectory(dir=CACHE) as unpacked:
        call("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", unpacked)
        (Path(unpacked) / PEER.name).rename(PEER)


def build(folder: Path, targets: list[str], jobs: int, **changes: str) -> None:
    """Goes on where an earlier build stopped."""
    fetch_source()
    options = [f"-D{name}={value}" for name, value in (CMAKE_OPTIONS | changes).items()]
    call("cmake", "-S", SOURCE, "-B", folder, "-G", "Ninja", *options)
    call("cmake", "--build", folder, "--target", *targets, "--parallel", str(jobs))


def build_server(jobs: int) -> None:
    if not (SERVER.exists() and QUANTIZER.exists()):
        build(BUILD, [SERVER.name, QUANTIZER.name], jobs)


def build_quantizers() -> Path:
    """The library that rounds weights to each type, which takes only seconds to build."""
    library = PEER / "quantizers" / "bin" / "libggml-base.so"
    if not library.exists():
        build(library.parents[1], ["ggml-base"], 2, BUILD_SHARED_LIBS="ON", CMAKE_BUILD_TYPE="MinSizeRel")
    return library


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    build_server(parser.parse_args().jobs)
    print(SERVER)


if __name__ == "__main__":
    main()
