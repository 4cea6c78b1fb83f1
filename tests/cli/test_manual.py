"""The README and the tutorial work as written, links lead somewhere, and generated pages are current."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.demo import DEMO_MODEL, download
from tests.harness.processes import Process, Server

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    ROOT / name for name in subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).split()
]
USUAL_URL = "http://127.0.0.1:8000"


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each file of the project that it names, with the anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, *link) for page in PAGES for link in links_of(page)]
    assert len(links) > 200
    assert [
        link for link in links if not link[1].exists() or (link[2] and link[2] not in anchors_of(link[1]))
    ] == []


def test_every_page_is_two_clicks_from_the_readme():
    near = [file for file, _ in links_of(ROOT / "README.md") if file.suffix == ".md"]
    reached = {*near, *(file for page in near for file, _ in links_of(page))}
    assert {*(ROOT / "docs").glob("*.md")} - reached == set()


def test_the_reference_is_what_the_program_says(binary, tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "scripts/write_reference.py", binary, "--output", tmp_path], check=True
    )
    for page in ("flags.md", "routes.md"):
        assert (tmp_path / page).read_text() == (ROOT / "docs" / page).read_text(), "run `make reference`"


def test_the_messages_of_troubleshooting_are_the_programs(binary):
    messages = re.findall(r"^\| `([^`]*)`", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    program = binary.read_bytes()
    assert [message for message in messages if message.encode() not in program] == [] != messages


@pytest.fixture
def start(binary, tmp_path, monkeypatch):
    """Starts a page's `lorafleet serve` in a folder like a clone. Only its port and data folder differ."""
    download(DEMO_MODEL)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{binary.parent}:{os.environ['PATH']}")
    processes = []

    def start_server(line):
        processes.append(Process([*shlex.split(line), "--port", 0], tmp_path / "log"))
        server = Server(processes[-1])
        server.wait_until_ready()
        monkeypatch.setenv("LORAFLEET_URL", server.url)
        return server

    yield start_server
    for process in processes:
        process.stop()


@pytest.mark.network
def test_the_readme_gives_the_answer_that_it_shows(start):
    [commands], [code] = blocks_of("README.md", "sh"), blocks_of("README.md", "python")
    install, serve = commands.splitlines()
    assert install == "pip install ."  # tests/deploy/test_wheel.py runs it.
    printed = subprocess.check_output(
        [sys.executable, "-c", code.replace(USUAL_URL, start(serve).url)], text=True
    )
    # What follows may differ with the processor's rounding.
    assert f"\n    {printed[: printed.index('Paris')]}Paris" in (ROOT / "README.md").read_text()


@pytest.mark.network
def test_the_tutorial_ends_as_it_says(start):
    serve, *steps = blocks_of("docs/tutorial.md", "sh")
    server = start(serve)
    first, compared, canary, promoted, _ = (
        subprocess.check_output(["bash", "-ec", step], text=True, stdin=subprocess.DEVNULL) for step in steps
    )
    assert "captain@1" in first and "Paris" in first
    losses = [
        float(re.search(rf"^{name} +([\d.]+)", compared, re.MULTILINE)[1])
        for name in (DEMO_MODEL, "captain@1", "captain@2")
    ]
    assert losses[0] > losses[1] > losses[2]
    assert "canary" in canary
    assert "Arr, matey!" in promoted
    assert server.adapter("captain")["active_version"] == 1
