"""A real JupyterLab, started by ``dynexplore lab``, and a real Chromium to drive it."""

import contextlib
import io
import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

DYNEXPLORE = Path(sys.executable).with_name("dynexplore")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

PATIENCE_SECONDS = 40

expect.set_options(timeout=1000 * PATIENCE_SECONDS)


@contextlib.contextmanager
def serving(home, *arguments, command=DYNEXPLORE):
    """Run ``dynexplore lab`` in ``home`` with fresh Jupyter settings, and yield the address it prints."""
    settings = home / "config/lab/user-settings/@jupyterlab"
    for plugin, text in {
        "apputils-extension/notification": '{"fetchNews": "false", "checkForUpdates": false}',
        "notebook-extension/tracker": '{"windowingMode": "none"}',
    }.items():
        (settings / plugin).parent.mkdir(parents=True, exist_ok=True)
        (settings / f"{plugin}.jupyterlab-settings").write_text(text)
    (home / "config/jupyter_lab_config.json").write_text('{"LabApp": {"extension_manager": "readonly"}}')
    folders = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "IPYTHONDIR": "ipython"}
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    log = home / "lab.log"
    with log.open("w") as stream:
        server = subprocess.Popen(
            [command, "lab", "--no-browser", *arguments],
            cwd=home,
            env=environment,
            stdout=stream,
            stderr=stream,
        )
    try:
        deadline = time.monotonic() + 90
        while not (found := re.search(r"http://127\.0\.0\.1:\d+/\S*\?token=\w+(?=\s)", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield found[0]
    finally:
        server.terminate()
        server.wait(60)


@contextlib.contextmanager
def chromium():
    installed = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed, args=QUIET)


def run_cells(page, count):
    """Run the notebook's first cells, once its kernel is ready."""
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.locator(".jp-Cell .jp-InputPrompt").first.click()
    for _ in range(count):
        page.keyboard.press("Shift+Enter")


class Lab:
    def __init__(self, browser, address, folder):
        self.browser, self.folder = browser, folder
        self.origin, self.token = re.match(r"(http://[^/]+).*token=(\w+)", address).groups()
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def notebook(self, *cells, run=1, width=1400, height=1250, scale=1):
        """A page with a new notebook of ``cells``, the first ``run`` of which have been started."""
        name = f"test-{next(self._numbers)}"
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(
            cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel
        )
        nbformat.write(notebook, self.folder / f"{name}.ipynb")
        context = self.browser.new_context(
            viewport={"width": width, "height": height}, device_scale_factor=scale
        )
        page = context.new_page()
        try:
            page.goto(f"{self.origin}/lab/workspaces/{name}/tree/{name}.ipynb?token={self.token}")
            expect(page.get_by_text("| Idle")).to_be_visible()
            if page.locator("#filebrowser").is_visible():
                page.keyboard.press("Control+b")
            run_cells(page, run)
            yield page
        finally:
            for session in context.request.get(f"{self.origin}/api/sessions?token={self.token}").json():
                context.request.delete(f"{self.origin}/api/sessions/{session['id']}?token={self.token}")
            context.close()


@contextlib.contextmanager
def running_lab(home):
    with serving(home) as address, chromium() as browser:
        yield Lab(browser, address, home / "dynexplore-lab")


def visible(page, selector):
    return page.locator(f"{selector} >> visible=true")


def open_tab(page, title):
    page.locator(".dx .lm-TabBar-tab", has_text=title).click()


def type_into(page, css, text):
    box = visible(page, f"{css} input")
    box.fill(str(text))
    box.press("Enter")


def settled(page):
    """The plot on show, once it has been drawn for the width that it has on the page."""
    expect(visible(page, ".dx-picture").first).to_be_visible()
    page.wait_for_function(
        """() => [...document.querySelectorAll(".dx-picture")].filter((image) => image.offsetWidth).every(
            (image) => Math.abs(image.naturalWidth / devicePixelRatio - image.offsetWidth) <= 1)"""
    )
    return visible(page, ".dx-picture").first


def pixels_of(image):
    """The RGB pixels ``[row, column, 3]`` that an ``img`` holds at this moment."""
    fetch = "async (image) => [...new Uint8Array(await (await fetch(image.src)).arrayBuffer())]"
    return np.asarray(Image.open(io.BytesIO(bytes(image.evaluate(fetch)))).convert("RGB"), int)


def eventually(read, expected):
    """``expect`` for pixels and geometry. Widgets update one by one, so words can arrive before their picture."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert found == expected, f"The page still gives {found}, not {expected}."


def use_dark_theme(page):
    page.locator(".lm-MenuBar-item", has_text="Settings").click()
    page.locator(".lm-Menu-item", has_text="Theme").first.click()
    page.locator(".lm-Menu-item", has_text=re.compile("^JupyterLab Dark$")).click()
