"""Drive JupyterLab and the course site in Chromium. scripts/screenshots.py uses this too."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--disable-quic", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]  # fmt: skip
PATIENCE = 180_000


@contextmanager
def jupyter(folder, scratch):
    """Run `start` with settings of its own, and give the address with its token."""
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "XDG_CONFIG_HOME")
    environment = os.environ | {name: str(scratch / name) for name in homes}
    log = scratch / "server.log"
    command = [sys.executable, "-m", "halfmeasures", "start", folder, "--no-browser"]
    with log.open("w") as sink:
        server = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink)
    try:
        while not (
            found := re.search(r"(http://127.0.0.1:\d+)\S*(\?token=\w+)\s", log.read_text())
        ):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield found[1], found[2]
    finally:
        server.terminate()
        server.wait()


@contextmanager
def serving(handler):
    """A web server on this machine, and its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def served(folder):
    """A plain web server for that folder, and its address."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    return serving(partial(Quiet, directory=folder))


@contextmanager
def chromium_page(width=1200, height=900):
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE)
        yield page


def notebook(page):
    """The notebook whose tab is in front."""
    panel = page.locator(".lm-DockPanel-tabBar .lm-mod-current").get_attribute("data-id")
    return page.locator(f'.jp-NotebookPanel[id="{panel}"]')


def wait_for_kernel(page, name):
    expect(page.locator(".lm-DockPanel-tabBar .lm-mod-current")).to_contain_text(name)
    expect(notebook(page).locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute(
        "data-status", "idle"
    )
    # That is also its look before there is a kernel, when running a cell would do nothing.
    expect(notebook(page).locator(".jp-Toolbar-kernelName")).to_contain_text("Python")
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")


def menu(page, *path):
    page.get_by_role("menubar").get_by_text(path[0], exact=True).click()
    for label in path[1:]:
        page.locator(".lm-Menu-itemLabel").get_by_text(label, exact=True).first.click()


def cell(page, text, panel=None):
    """The first code cell whose source has `text`, scrolled to as a reader would."""
    panel = panel or notebook(page)
    found = panel.locator(".jp-CodeCell", has=page.locator(".cm-content", has_text=text))
    pane = panel.locator(".jp-WindowedPanel-outer")
    for step in range(200):
        if found.count() and found.first.is_visible():
            found.first.scroll_into_view_if_needed()
            return found.first
        pane.evaluate("(pane, top) => { pane.scrollTop = top }", step * 500)
        page.wait_for_timeout(150)
    raise AssertionError(f"No cell holds {text!r}")


def run(page, target, source=None):
    """Run a cell, after typing `source` over it, and return its output area."""
    target.locator(".cm-content").click()
    expect(page.locator(".jp-mod-active.jp-CodeCell .cm-content:focus")).to_be_visible()
    if source is not None:
        page.keyboard.press("Control+a")
        page.keyboard.insert_text(source)
    page.keyboard.press("Control+Enter")
    return target.locator(".jp-OutputArea")
