"""A real JupyterLab, started by ``dynexplore lab``, and a real Chromium to drive it."""

import ast
import base64
import contextlib
import io
import itertools
import json
import os
import re
import shutil
import socket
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

# The browser reaches the loopback server under this name. To it that is a remote kernel over plain HTTP, and so
# a page without the features that need HTTPS.
HOST = "lab.test"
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
    config = {
        "LabApp": {"extension_manager": "readonly"},
        "ServerApp": {"local_hostnames": ["localhost", HOST]},
    }
    (home / "config/jupyter_lab_config.json").write_text(json.dumps(config))
    folders = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "IPYTHONDIR": "ipython"}
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    environment["XDG_DATA_HOME"] = str(home / "data")  # The explorer's drafts go there.
    log = home / "lab.log"
    with socket.create_server(
        ("127.0.0.1", 0)
    ) as free:  # Two servers that start at once can both choose 8888.
        port = free.getsockname()[1]
    with log.open("w") as stream:
        server = subprocess.Popen(
            [command, "lab", "--no-browser", f"--port={port}", *arguments],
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
        yield playwright.chromium.launch(
            executable_path=installed, args=[*QUIET, f"--host-resolver-rules=MAP {HOST} 127.0.0.1"]
        )


def run_cells(page, count):
    """Run the notebook's first cells, once its kernel is ready."""
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.locator(".jp-Cell .jp-InputPrompt").first.click()
    for _ in range(count):
        page.keyboard.press("Shift+Enter")


class Lab:
    def __init__(self, browser, address, folder):
        self.browser, self.folder = browser, folder
        self._server, self.token = re.match(r"(http://[^/]+).*token=(\w+)", address).groups()
        self.origin = self._server.replace("127.0.0.1", HOST)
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
            for session in context.request.get(f"{self._server}/api/sessions?token={self.token}").json():
                if session["path"] == f"{name}.ipynb":
                    context.request.delete(f"{self._server}/api/sessions/{session['id']}?token={self.token}")
            context.close()


class Desk:
    """One page and one kernel for many tests, since starting them takes longer than most tests do."""

    CELLS = tuple(f"exec(open('cell-{number}.py').read())" for number in range(3))

    def __init__(self, lab, page):
        self.lab, self.page, self._questions = lab, page, itertools.count()
        self.script_errors = []
        page.on("pageerror", lambda error: self.script_errors.append(str(error)))

        def is_listening():  # JupyterLab can drop a key that comes just after it has loaded.
            self.run("print('ready')", 2)
            page.wait_for_timeout(500)
            return page.locator(".jp-OutputArea-output").count() > 0

        eventually(is_listening, True)

    def run(self, source, cell=1):
        """Start a cell, without waiting for it."""
        (self.lab.folder / f"cell-{cell}.py").write_text(source)
        self.page.locator(".jp-Cell .jp-InputPrompt").nth(cell).click()
        self.page.keyboard.press("Control+Enter")

    def ask(self, expression, before=""):
        """The value of a Python expression in the kernel."""
        mark = f"answer {next(self._questions)}:"
        self.run(f"{before}\nprint({mark!r}, repr({expression}))", 2)
        output = self.page.locator(".jp-Cell").nth(2).locator(".jp-OutputArea-output")
        answer = output.filter(has_text=re.compile(f"{mark}|Traceback")).inner_text()
        assert mark in answer, answer
        return ast.literal_eval(answer.partition(mark)[2].strip())

    def explore(self, arguments, before="", after="", width=1400):
        """Show ``explorer = dx.explore(arguments)`` in the first cell."""
        self.page.set_viewport_size({"width": width, "height": 2200})
        source = f"import dynexplore as dx\n{before}\nexplorer = dx.explore({arguments})\n{after}\ndisplay(explorer)"
        self.page.locator(".dx").evaluate_all("(all) => all.forEach((one) => one.classList.add('old'))")
        self.run(source, 0)
        expect(self.page.locator(".dx:not(.old) .dx-tabs")).to_be_visible()
        settled(self.page)
        return self.page

    @contextlib.contextmanager
    def busy(self, folder):
        """A cell runs meanwhile. It holds the explorer's lock, which keeps callbacks waiting in any kernel."""
        (folder / "stop").unlink(missing_ok=True)
        self.run(f"""import os, time
with explorer.window.lock:
    print("busy")
    while not os.path.exists({str(folder / "stop")!r}):
        time.sleep(0.05)""")
        try:
            expect(self.page.locator(".jp-OutputArea-output", has_text=re.compile("^busy"))).to_be_visible()
            self.page.locator(".dx-facts > b").click()
            yield
        finally:
            (folder / "stop").touch()

    def restart(self):
        self.page.locator("[title^='Restart the kernel']").first.click()
        self.page.locator(".jp-Dialog .jp-mod-accept").click()
        expect(self.page.locator(".dx-status")).to_contain_text("The kernel has gone")
        expect(self.page.get_by_text("| Idle")).to_be_visible()

    def clear(self):
        """Close the explorer, and give what went wrong in it and in the page's scripts."""
        errors = self.ask("list(map(repr, explorer.errors))", "explorer.close()")
        expect(self.page.locator(".dx")).to_have_count(0)
        self.page.evaluate("localStorage.clear()")
        errors, self.script_errors[:] = errors + self.script_errors, []
        return errors


@contextlib.contextmanager
def running_lab(home):
    with serving(home) as address, chromium() as browser:
        yield Lab(browser, address, home / "dynexplore-lab")


def visible(page, selector):
    return page.locator(f"{selector} >> visible=true")


def open_tab(page, title):
    page.locator(f".dx [data-tab={title}]").click()


def type_into(page, css, text):
    box = visible(page, f"{css} input")
    box.fill(str(text))
    box.press("Enter")


def settled(page):
    """Wait until the kernel knows the page's size, and has answered every event."""
    expect(page.locator(".dx:not(.dx-busy)")).to_have_count(page.locator(".dx").count() or 1)


def press_at_once(page, *keys):
    """In one task of the browser, so that no answer from the kernel and no timer comes between the keys."""
    page.locator(".dx").evaluate(
        """(root, keys) => keys.forEach((key) =>
            root.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true, cancelable: true})))""",
        keys,
    )


def title(page):
    return page.locator(".dx-title > b").first


def pixels_of(image):
    """The RGB pixels ``[row, column, 3]`` that an ``img``, a ``video`` or a ``canvas`` holds at this moment."""
    copy = """async (image) => {
        await image.decode?.().catch(() => {});
        const canvas = document.createElement("canvas");
        canvas.width = (image.naturalWidth ?? image.videoWidth ?? image.width) || 1;  // It may still be loading.
        canvas.height = (image.naturalHeight ?? image.videoHeight ?? image.height) || 1;
        canvas.getContext("2d").drawImage(image, 0, 0);
        return canvas.toDataURL().split(",")[1];
    }"""
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(image.evaluate(copy)))).convert("RGB"), int)


def eventually(read, expected):
    """``expect`` for pixels and geometry. Widgets update one by one, so words can arrive before their picture."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert found == expected, f"The page still gives {found}, not {expected}."


def use_theme(page, name):
    page.locator(".lm-MenuBar-item", has_text="Settings").click()
    page.locator(".lm-Menu-item", has_text="Theme").first.click()
    page.locator(".lm-Menu-item", has_text=re.compile(f"^JupyterLab {name}$")).click()


def axes_box(page):
    """The left and right of the first panel's axes on the page, and a height inside them."""
    expect(page.locator(".dx-panel .dx-axes").first).to_be_visible()
    box = rectangles(page, ".dx-panel .dx-axes")[0]
    return box["left"], box["right"], box["top"] + 20


def rectangles(page, selector):
    """Where the visible matches are, read in one go, since an update replaces the elements."""
    return visible(page, selector).evaluate_all(
        "(all) => all.map((one) => one.getBoundingClientRect().toJSON())"
    )


def x_of(box, step, steps):
    return box[0] + (step + 0.5) / steps * (box[1] - box[0])


def drag(page, box, first, last, steps):
    page.mouse.move(x_of(box, first, steps), box[2])
    page.mouse.down()
    page.mouse.move(x_of(box, last, steps), box[2], steps=12)
    page.mouse.up()


def cells(page, row):
    return visible(page, f'.dx-grid tr[data-row="{row}"]').locator("td")


def cursor(page):
    return page.locator(".dx-plot")


def text_cut_off(page):
    """The texts in the explorer that stick out of it or of their own box, outside a table that scrolls."""
    return page.evaluate("""() => {
        const edge = document.querySelector(".dx").getBoundingClientRect().right + 1;
        const leaves = [...document.querySelectorAll(".dx :is(b, span, td, th, label, button, h6, code)")];
        return leaves.filter((leaf) => leaf.offsetWidth && !leaf.closest(".dx-scroll, .dx-merged"))
            .filter((leaf) => leaf.getBoundingClientRect().right > edge || (leaf.clientWidth
                && leaf.scrollWidth > leaf.clientWidth + 1 && getComputedStyle(leaf).textOverflow !== "ellipsis"))
            .map((leaf) => leaf.textContent);
    }""")
