"""One server for the SDKs' tests, and a git repository of the checkout to install them from."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness.processes import adapter_flags
from tests.harness.tokenizer import CHAT_TEMPLATE

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def pair(llama, adapters):
    return [adapters(llama, name, 2, ["q_proj", "v_proj"]) for name in ("first", "second")]


@pytest.fixture(scope="module")
def server(module_launcher, llama, pair, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    calls = "{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}{% endfor %}"
    template.write_text(CHAT_TEMPLATE.replace("<|im_end|>", calls + "<|im_end|>"))
    return module_launcher.serve(llama, "--chat-template", template, *adapter_flags(*pair))


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    """It holds the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Snapshot"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    return folder.as_uri()
