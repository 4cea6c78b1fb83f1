#!/usr/bin/env python3
"""Runs clang-tidy on the given files, or on all, and remembers which were clean.

A file that the build compiles as part of a unit is checked with that whole unit.
A clean result holds while clang-tidy, its settings, the flags, the source and every header that it included
are the same. Paths in the checkout are kept relative, so checkouts share the results.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lorafleet"
CLANG_TIDY = CACHE / "venv" / "bin" / "clang-tidy"
RESULTS = CACHE / "tidy"
KEEP_RESULTS_S = 30 * 24 * 3600
# The flags that change what the code means, in the spellings of both g++ and nvcc.
MEANINGFUL_FLAG = re.compile(r"-(I|D|U|O|m|std=|isystem)")
UNIT_MEMBER = re.compile(r'^#include "(.+)"$', re.MULTILINE)
INCLUDED_HEADER = re.compile(r"^\.+ (.+)\n", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    cached: bool = False
    findings: str = ""


def clang_flags(entry: dict[str, str]) -> list[str]:
    words = shlex.split(re.sub(r"-isystem[ =]", "-isystem", entry["command"]))
    flags = [word for word in words if MEANINGFUL_FLAG.match(word)]
    if entry["file"].endswith(".cu"):
        toolkit = Path(words[0]).resolve().parents[1]
        # The host pass parses the kernels' bodies too.
        flags += ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version"]
    return flags


def compile_flags(build: Path) -> dict[Path, list[str]]:
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["file"]).resolve(): clang_flags(entry) for entry in entries}


def units_by_member(known: dict[Path, list[str]]) -> dict[Path, Path]:
    units = (path for path in known if path.parent.name == "Unity")
    return {Path(name).resolve(): unit for unit in units for name in UNIT_MEMBER.findall(unit.read_text())}


def flags_for(source: Path, known: dict[Path, list[str]]) -> list[str] | None:
    """A file that this configuration leaves out borrows the flags of a neighbour."""
    neighbours = (
        path for path in sorted(known) if (path.parent, path.suffix) == (source.parent, source.suffix)
    )
    return known.get(source) or known.get(next(neighbours, source))


def all_sources() -> list[Path]:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp", "*.cu"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    return [ROOT / name for name in names if (ROOT / name).exists()]


def relative(text: str) -> str:
    return text.replace(f"{ROOT}/", "./").replace(f"-I{ROOT}", "-I.")


@functools.cache
def digest(name: str) -> str:
    path = ROOT / name
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def settings_for(source: Path) -> Path:
    """The nearest .clang-tidy above the source, or above a unit's first member."""
    if source.parent.name == "Unity":
        source = Path(UNIT_MEMBER.findall(source.read_text())[0])
    return next(folder / ".clang-tidy" for folder in source.parents if (folder / ".clang-tidy").exists())


def result_file(source: Path, flags: list[str], version: str) -> Path:
    contents = [digest(str(settings_for(source))), digest(".clang-tidy"), relative(source.read_text())]
    key = json.dumps([version, relative(str(source)), [relative(flag) for flag in flags], contents])
    return RESULTS / f"{hashlib.sha256(key.encode()).hexdigest()}.json"


def is_known_clean(result: Path) -> bool:
    if not result.exists():
        return False
    result.touch()
    return all(digest(name) == known for name, known in json.loads(result.read_text()).items())


def remember(result: Path, headers: set[str]) -> None:
    with tempfile.NamedTemporaryFile("w", dir=RESULTS, delete=False) as draft:
        json.dump({name: digest(name) for name in headers}, draft)
    Path(draft.name).replace(result)


def check(source: Path, flags: list[str], version: str, started: float) -> Outcome:
    result = result_file(source, flags, version)
    if is_known_clean(result):
        return Outcome(cached=True)
    command = [
        str(CLANG_TIDY),
        "--quiet",
        f"--config-file={settings_for(source)}",
        str(source),
        "--",
        *flags,
        "-H",
    ]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if run.returncode != 0:
        details = run.stdout + INCLUDED_HEADER.sub("", run.stderr)
        return Outcome(findings=f"{details}clang-tidy failed on {source.relative_to(ROOT)}\n")
    headers = {relative(name) for name in INCLUDED_HEADER.findall(run.stderr)}
    # A file that was saved during this run may not be what was checked.
    if all((ROOT / name).stat().st_mtime < started for name in (*headers, str(source))):
        remember(result, headers)
    return Outcome()


def forget_old_results() -> None:
    for result in RESULTS.iterdir():
        if result.stat().st_mtime < time.time() - KEEP_RESULTS_S:
            result.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("-p", "--build", type=Path, default=ROOT / "build", help="a configured build folder")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    started = time.time()
    RESULTS.mkdir(parents=True, exist_ok=True)
    forget_old_results()
    version = subprocess.check_output([CLANG_TIDY, "--version"], text=True)
    known = compile_flags(arguments.build)
    units = units_by_member(known)
    known |= {member: known[unit] for member, unit in units.items()}
    sources = [file.resolve() for file in arguments.files] or all_sources()
    jobs = []
    for source in dict.fromkeys(units.get(source, source) for source in sources):
        if flags := flags_for(source, known):
            jobs.append((source, flags))
        else:
            print(f"clang-tidy: skipped {relative(str(source))}, which this build does not compile")

    outcomes = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for outcome in pool.map(lambda job: check(job[0], job[1], version, started), jobs):
            print(outcome.findings, end="", flush=True)
            outcomes.append(outcome)
    failures = sum(bool(outcome.findings) for outcome in outcomes)
    cached = sum(outcome.cached for outcome in outcomes)
    print(f"clang-tidy: {len(outcomes)} units, {cached} known clean, {failures} with findings")
    return 1 if failures or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
