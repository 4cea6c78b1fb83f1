"""A server with keys, and Chromium at its console."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.client import PATIENCE_S
from tests.harness.processes import adapter_flags
from tests.tenants.keys import operated, write_keys

LAPTOP = {"width": 1366, "height": 768}


@pytest.fixture(scope="session")
def pair(llama, adapters):
    return [adapters(llama, "first", 4), adapters(llama, "second", 3, ["q_proj", "down_proj"])]


@pytest.fixture(scope="module")
def server(module_launcher, llama, pair, tmp_path_factory):
    keys = write_keys(tmp_path_factory.mktemp("keys"))
    return operated(module_launcher.start("serve", llama, "--api-keys", keys, *adapter_flags(*pair)))


@pytest.fixture(scope="module")
def browser():
    """Without Debian's build, it is the one from `playwright install chromium`. It can resolve no name."""
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        with contextlib.closing(launched):
            yield launched


@pytest.fixture
def visit(browser):
    """visit(server, page, key) opens a tab, which must not throw, break its policy or call another host."""
    faults = []
    with contextlib.ExitStack() as tabs:

        def visit(server, name="", key=None, viewport=LAPTOP):
            page = tabs.enter_context(contextlib.closing(browser.new_context(viewport=viewport))).new_page()
            page.set_default_timeout(1000 * PATIENCE_S)
            page.on("pageerror", faults.append)
            page.on(
                "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
            )
            page.on("request", lambda sent: sent.url.startswith(f"{server.url}/") or faults.append(sent.url))
            page.goto(f"{server.url}/#{name}")
            if key:
                page.get_by_label("API key").fill(key)
                page.keyboard.press("Enter")
            return page

        yield visit
    assert faults == []
