"""A student's first minutes, in real JupyterLab and a real browser."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
import urllib.request

import nbformat
import pytest
from support.browser import CHROMIUM, OFFLINE
from tornado.websocket import websocket_connect

from colmajor.course._notebooks.lessons import LESSONS

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]

PATIENCE = 90  # seconds
LESSON = LESSONS[1]


def write_json(path, content):
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(content))


@pytest.fixture
def address(tmp_path):
    """Start `colmajor lab` with no display, and return the address that it prints."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER") and "JUPYTER" not in name
    }
    environment |= {
        "PATH": os.defpath,  # the environment is not activated
        "HOME": str(tmp_path),
        "JUPYTER_DATA_DIR": str(tmp_path / "data"),
        "JUPYTER_PREFER_ENV_PATH": "0",
        "JUPYTERLAB_SETTINGS_DIR": str(tmp_path / "settings"),
    }
    # Another environment's kernel of the same name must not be the one that starts.
    stale = {"argv": ["no-such-python"], "display_name": "Stale", "language": "python"}
    write_json(tmp_path / "data/kernels/python3/kernel.json", stale)
    # Keep cells that are off the screen in the page, where the test can find them.
    settings = tmp_path / "settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    write_json(settings, {"windowingMode": "none"})
    log = tmp_path / "log"
    with log.open("w") as output:
        line = [sys.executable, "-m", "colmajor", "lab", "--port", "0"]
        server = subprocess.Popen(line, cwd=tmp_path, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE
        pattern = r"http://127\.0\.0\.1:[1-9]\d*/\S*token=\w+(?=\s)"
        while not (found := re.search(pattern, log.read_text())):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield found[0]
    finally:
        server.terminate()
        try:
            server.wait(20)
        finally:
            server.kill()


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.set_default_timeout(PATIENCE * 1000)
        yield page
        browser.close()


def expect_text(locator, text):
    playwright.expect(locator).to_contain_text(text, timeout=PATIENCE * 1000)


def run_all(page, notebook):
    """JupyterLab ignores the command while its kernel starts, and may show "idle" before that."""
    first = notebook.locator(".jp-CodeCell .jp-InputPrompt").first
    deadline = time.monotonic() + PATIENCE
    while not re.search(r"\[[\d*]", first.text_content()):
        assert time.monotonic() < deadline
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        page.wait_for_timeout(2000)


def test_run_a_lesson_move_a_slider_and_see_a_mistake_explained(address, page):
    page.goto(address)
    page.locator(f".jp-Notebook a[href*='{LESSON.name}']").first.click()  # in the index
    expect_text(page.locator(".lm-DockPanel-tabBar .jp-mod-current"), LESSON.name)
    notebook = page.locator(".jp-NotebookPanel").nth(1)
    run_all(page, notebook)
    expect_text(notebook, f"{LESSON.exercises[-1].name}: not answered yet")
    last = notebook.locator(".jp-CodeCell .jp-InputPrompt").last
    expect_text(last, re.compile(r"\[\d+\]"))
    assert "Jupyter news" not in page.locator("body").text_content()
    assert notebook.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0

    explorer = notebook.locator(".jp-OutputArea-output", has=page.get_by_role("slider")).first
    picture = explorer.locator(".widget-html-content").last
    before = picture.text_content()
    explorer.get_by_role("slider").first.press("ArrowRight")
    playwright.expect(picture).not_to_have_text(before, timeout=PATIENCE * 1000)
    # Above a heading, the notebook would otherwise take that key.
    assert explorer.locator("[role=slider][data-lm-suppress-shortcuts]").count() == 1

    cell = notebook.locator(".jp-CodeCell", has_text="def quarter_turn(")
    cell.locator(".cm-content").fill("def quarter_turn(a): return a[::-1].T")
    page.keyboard.press("Shift+Enter")  # runs the answer, and moves on to its check
    page.keyboard.press("Shift+Enter")
    verdict = notebook.locator(".jp-OutputArea-output", has_text="✗ quarter_turn")
    expect_text(verdict, "the turn is clockwise")
    expect_text(verdict, re.compile("expected|target", re.IGNORECASE))  # drawn side by side


BROWSING = [
    "import h5py, numpy as np, colmajor as cm\n"
    "def write(first):\n"
    "    with h5py.File('a.h5', 'w') as file:\n"
    "        file['x'] = np.arange(first, first + 600, dtype='>u2').reshape(20, 30)\n"
    "write(0)",
    "cm.browse('a.h5')",
    "write(0x4100)",
    "cm.views.explore_strides()",
]


def choose(page, menu, command):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(f".lm-Menu [data-command='{command}']").click()


def expect_only_still_pictures(page):
    notebook = page.locator(".jp-NotebookPanel").last
    for words in ("to browse the file", "to move its sliders"):
        playwright.expect(notebook.get_by_text(words)).to_be_visible(timeout=PATIENCE * 1000)
    assert (
        notebook.locator(".jp-OutputArea-output:visible", has_text=re.compile(r"\S")).count() == 2
    )


def test_browse_a_file_and_keep_a_still_picture_when_the_kernel_is_gone(address, page, tmp_path):
    path = tmp_path / "my-lessons/browse.ipynb"
    cells = list(map(nbformat.v4.new_code_cell, BROWSING))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    page.set_viewport_size({"width": 1024, "height": 1000})
    page.goto(re.sub(r"[\w-]+\.ipynb", path.name, address))
    notebook = page.locator(".jp-NotebookPanel").last
    expect_text(page.locator("#jp-main-statusbar"), "Idle")  # or running asks which kernel to use
    run_all(page, notebook)

    browser = notebook.locator(".cm-browse")
    status = browser.locator("[data-pane=status]")
    expect_text(status, f"[0, 0] = {0x4100}")  # as the next cell rewrote it
    browser.locator("td", has_text=str(0x4100 + 31)).click()
    expect_text(status, "[1, 1]")
    assert browser.locator("[data-pane=bytes] .on").all_inner_texts() == ["41", "1f"]
    for key in ("d", "d", "ArrowRight"):  # the first two must not delete the cell
        page.keyboard.press(key)
    page.keyboard.press("PageDown")
    expect_text(status, "[9, 2]")
    browser.locator("[data-pane=bytes] .row").last.click()
    expect_text(status, re.compile(r"\[9, [3-9]"))
    browser.get_by_label("find").fill(str(0x4100 + 599))
    page.keyboard.press("Enter")
    expect_text(status, "[19, 29]")
    page.keyboard.press("ControlOrMeta+s")
    deadline = time.monotonic() + PATIENCE
    while "to browse the file" not in path.read_text("utf-8"):
        assert time.monotonic() < deadline
        page.wait_for_timeout(100)
    page.keyboard.press("Escape")
    playwright.expect(notebook.locator(".jp-Cell").nth(1)).to_be_focused()
    notebook.get_by_role("slider").first.wait_for()
    assert notebook.locator(".cm-still:visible").count() == 0
    assert browser.evaluate("element => element.scrollWidth <= element.clientWidth")

    choose(page, "Kernel", "kernelmenu:restart")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect_only_still_pictures(page)

    # The saved notebook is signed, and so trusted. One that differs from it is not.
    saved = nbformat.read(path, as_version=4)
    saved.cells[0].source += "\n"
    nbformat.write(saved, path.with_name("copy.ipynb"))
    page.locator(".lm-DockPanel-tabBar .jp-mod-current .lm-TabBar-tabCloseIcon").click()
    for name, sheets in ((path.name, 2), ("copy.ipynb", 0)):
        page.locator(".jp-DirListing-item", has_text=name).dblclick()
        expect_text(page.locator(".lm-DockPanel-tabBar .jp-mod-current"), name)
        expect_only_still_pictures(page)
        assert notebook.locator(".cm-still > style").count() == sheets


def test_the_terminal_finds_the_command(address):
    server, token = re.fullmatch(r"http(://[^/]+)/.*(token=\w+)", address).groups()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http{server}/api/terminals?{token}", b"{}", PATIENCE) as reply:
        place = f"ws{server}/terminals/websocket/{json.load(reply)['name']}?{token}"

    async def type_in(line):
        terminal, shown = await websocket_connect(place), ""
        await terminal.write_message(json.dumps(["stdin", line + "; echo $((6 * 7)) done\r"]))
        while "42 done" not in shown:
            shown += str(json.loads(await terminal.read_message())[1])
        terminal.close()
        return shown

    assert "usage: colmajor" in asyncio.run(asyncio.wait_for(type_in("colmajor -h"), PATIENCE))
