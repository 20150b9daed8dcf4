"""Fixtures for tests that need a browser or a server. What is missing fails a test; nothing is skipped."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.services.dagster_dev import BIN, dagster_dev

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    # Covers what routing does not see: web sockets, and the browser's own requests.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@dataclass(frozen=True)
class Demo:
    root: Path
    output: str


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """`dq demo`, played once. Tests share it, so they only read it."""
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run([BIN / "dq", "demo"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return Demo(folder / ".demo", done.stdout)


@pytest.fixture(scope="module")
def demo_server(demo):
    with dagster_dev(demo.root) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = os.environ.get("CHROMIUM") or next(filter(None, found), None)
    if path is None:
        pytest.fail("no Chromium is on PATH; run `make test-services`, or set CHROMIUM to its path")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=OFFLINE) as launched:
        yield launched


@pytest.fixture
def page(browser, tmp_path):
    """A page that reaches only loopback. Its last state is left in the test's folder as page.png."""
    with browser.new_context(viewport={"width": 1400, "height": 1080}, service_workers="block") as context:
        context.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
        context.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        opened = context.new_page()
        yield opened
        opened.screenshot(path=tmp_path / "page.png")
