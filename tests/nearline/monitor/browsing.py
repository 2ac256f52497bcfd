"""The system's Chromium, and a dashboard behind a port of its own."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.brokers import unavailable

# So that the browser itself asks nothing of the network.
_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@contextmanager
def chromium():
    """Playwright turns the sandbox off, without which Chromium would not start as root."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("this needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS.split())


def drawn(page):
    """Also with no look-up under way. Playwright's own waits look only every half second."""
    page.wait_for_function(
        """() => document.body.ariaBusy === "false"
        && document.getElementById("user-answer").textContent !== "Looking…"
    """,
        polling=20,
    )


def look_up(page, user):
    page.fill("#user", user)
    page.press("#user", "Enter")
    drawn(page)
    return page.text_content("#user-answer")


@contextmanager
def monitor(run, *options, imports=""):
    """Yields the command's address and process, and stops it. `imports` is searched first."""
    command = [sys.executable, "-m", "nearline", "monitor", run, "--port", "0", *options]
    setting = {"cwd": Path(__file__).parents[3], "env": os.environ | {"PYTHONPATH": str(imports)}}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **setting) as process:
        try:
            found = (re.search(r"listening on (\S+)", line) for line in process.stderr)
            yield next(filter(None, found))[1], process
        finally:
            process.terminate()
