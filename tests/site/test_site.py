"""The site in Chromium, from a plain web server, under a sub-path. `make test-site` runs this."""

import csv
import functools
import http.server
import json
import os
import re
import threading
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from support.browser import CHROMIUM, OFFLINE

from colmajor.cli import main
from colmajor.course._notebooks.cells import STUB, read_notebook
from colmajor.course._notebooks.lessons import BUILT_IN

SITE = Path(os.environ.get("COLMAJOR_SITE", "")).resolve()
pytestmark = pytest.mark.skipif("COLMAJOR_SITE" not in os.environ, reason="see `make test-site`")

PATIENCE = 600  # seconds
LESSONS = BUILT_IN.select("1,2,4,8,13,14").lessons
MODEL = "jupyterapp.shell.currentWidget.context.model"


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address():
    handler = functools.partial(Quiet, directory=SITE.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/{SITE.name}/"
        server.shutdown()


@pytest.fixture(scope="module")
def student(address):
    from playwright.sync_api import sync_playwright

    nowhere = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=[*OFFLINE, nowhere])
        context = browser.new_context(viewport={"width": 1024, "height": 900})
        context.set_default_timeout(PATIENCE * 1000)
        yield Student(context, address)
        browser.close()


@pytest.fixture(autouse=True)
def nothing_is_asked_of_another_host(student):
    yield
    assert {urlsplit(url).netloc for url in student.requests} <= {urlsplit(student.address).netloc}


class Student:
    def __init__(self, context, address):
        self.page, self.address, self.requests = context.new_page(), address, []
        context.on("request", lambda r: r.url.startswith("http") and self.requests.append(r.url))
        self.page.on("dialog", lambda dialog: dialog.accept())  # "leave this page?"

    def come_from(self, page, name):
        self.page.goto(self.address + page)
        self.page.get_by_role("link", name="Run in your browser").click()
        self.wait_for(name)

    def open(self, name):
        """Go to a notebook from the one that is open, and close that."""
        if "/run/" not in self.page.url:
            return self.come_from("index.html" if "index" in name else f"lesson-{name}.html", name)
        if self.page.evaluate("jupyterapp.shell.currentWidget.context.path") == f"{name}.ipynb":
            return None
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        self.page.locator(".jp-DirListing-item", has_text=f"{name}.ipynb").dblclick()
        return self.wait_for(name)

    def wait_for(self, name):
        self.page.wait_for_url("**/run/lab/**")
        self.page.add_style_tag(content="*, ::before { animation: none !important }")  # costly
        self.page.wait_for_function(
            """name => { const session = window.jupyterapp?.shell.currentWidget?.sessionContext;
                return session?.path == name && session.session?.kernel }""",
            arg=f"{name}.ipynb",
            polling=500,
        )

    def cells(self):
        return self.page.evaluate(f"{MODEL}.toJSON().cells")

    def write(self, place, source):
        script = f"([place, source]) => {MODEL}.sharedModel.getCell(place).setSource(source)"
        self.page.evaluate(script, [place, source])

    def write_the_answers(self, lesson):
        stubs = [place for place, cell in enumerate(self.cells()) if STUB in cell["source"]]
        sources = [cell["source"] for cell in read_notebook(lesson.notebook)["cells"]]
        answers = [source for source in sources if "BEGIN SOLUTION" in source]
        for place, answer in zip(stubs, answers, strict=True):
            self.write(place, re.sub(r".*### (BEGIN|END) SOLUTION\n?", "", answer))

    def wait_until_saved(self):
        self.page.wait_for_function(f"!{MODEL}.dirty", polling=200)

    def run_all(self):
        self.run("pass")  # which waits for the kernel
        self.page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => {})")
        return shown_by(self.cells())

    def run(self, code):
        """Run code in the notebook's kernel, and return what it prints or raises."""
        script = """async code => {
            const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
            const future = kernel.requestExecute({code});
            let text = '';
            future.onIOPub = ({content}) => { text += content.text ?? content.traceback ?? '' };
            await Promise.race([future.done, new Promise((_, fail) => setTimeout(fail, 600e3))]);
            return text }"""
        return self.page.evaluate(script, code)

    def show(self, code):
        """Run code in a new cell at the top."""
        cell = {"cell_type": "code", "source": code}
        self.page.evaluate(f"cell => {{ {MODEL}.sharedModel.insertCell(0, cell) }}", cell)
        self.page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 0")
        self.page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(0)")
        self.run("pass")
        self.page.evaluate("jupyterapp.commands.execute('notebook:run-cell').then(() => {})")

    def menu(self, *names):
        self.page.get_by_role("menuitem", name=names[0], exact=True).click()
        self.page.locator(".lm-Menu-itemLabel").get_by_text(names[1], exact=True).click()


def shown_by(cells):
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    faults = [x for x in outputs if x["output_type"] == "error" or x.get("name") == "stderr"]
    assert not faults, "\n".join(faults[0].get("traceback") or [faults[0]["text"]])
    return "\n".join(x.get("text") or x["data"].get("text/plain", "") for x in outputs)


def test_no_notebook_and_no_page_holds_an_answer():
    notebooks = [path.read_text("utf-8") for path in SITE.rglob("[0-9]*.ipynb")]
    with zipfile.ZipFile(next(SITE.rglob("colmajor-*.whl"))) as wheel:
        notebooks += [wheel.read(x).decode() for x in wheel.namelist() if x.endswith(".ipynb")]
    assert len(notebooks) > 2 * len(LESSONS)
    for text in notebooks:
        assert "SOLUTION" not in text
        assert not any(cell.get("outputs") for cell in json.loads(text)["cells"])


def test_a_lesson_is_linked_unless_it_says_what_it_lacks():
    for path in SITE.glob("run/files/[0-9]*.ipynb"):
        page = SITE / ("index.html" if "index" in path.name else f"lesson-{path.stem}.html")
        is_linked = f"run/lab/index.html?path={path.name}" in page.read_text("utf-8")
        assert is_linked != ("does not run in this browser" in path.read_text("utf-8"))
        assert is_linked != ("does not run in a browser" in page.read_text("utf-8"))
        assert is_linked == (f"?path={path.name}" in (SITE / "index.html").read_text("utf-8"))
        for words in ("Your work is saved", "To hand in"):
            assert is_linked == (words in path.read_text("utf-8"))


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_every_cell_runs_and_the_model_answers_get_ticks(student, lesson):
    student.open(lesson.name)
    student.write_the_answers(lesson)
    shown = student.run_all()
    for exercise in lesson.exercises:
        assert f"✓ {exercise.name} passed." in shown
    count = len(lesson.exercises)
    assert f"{lesson.name}: {count} of {count} done" in shown  # by recap
    for skipped in re.findall("Skipped.*", shown):
        assert "in this browser" in skipped


def test_work_survives_a_reload_and_its_download_is_graded(student, tmp_path):
    lesson = LESSONS[-1]
    student.open(lesson.name)
    if any(STUB in cell["source"] for cell in student.cells()):
        student.write_the_answers(lesson)
        student.run_all()
    student.wait_until_saved()
    before = [cell["source"] for cell in student.cells()]
    student.page.reload()
    student.wait_for(lesson.name)
    assert [cell["source"] for cell in student.cells()] == before
    with student.page.expect_download() as download:
        student.menu("File", "Download")
    download.value.save_as(tmp_path / "class" / "Student A" / download.value.suggested_filename)
    student.open("00-index")
    count = len(lesson.exercises)
    assert f"{lesson.name}: {count} of {count} done" in student.run_all()  # by progress()
    marks = tmp_path / "marks.csv"
    options = ["--lessons", lesson.name, "--csv", str(marks)]
    assert main(["grade", str(tmp_path / "class"), *options]) == 0
    rows = csv.DictReader(marks.read_text("utf-8-sig").splitlines())
    assert [(row["student"], row["passed"]) for row in rows] == [("Student A", "1")] * count


def test_a_lesson_links_back_to_its_page(student):
    student.open("01-bytes")
    with student.page.expect_popup() as book:
        student.page.get_by_role("link", name="Back to the book").click()
    assert book.value.get_by_role("heading", level=1).inner_text() == "1. Bytes"
    book.value.close()


def test_a_lesson_is_open_in_one_tab_only_and_no_work_is_lost(student):
    name = "02-memory-layouts"
    student.open(name)
    second = Student(student.page.context, student.address)
    second.page.goto(f"{student.address}run/lab/index.html?path={name}.ipynb")
    second.page.get_by_text(f"{name}.ipynb is open in another tab").wait_for()
    second.page.get_by_role("button", name="OK").click()
    second.page.locator(".lm-DockPanel-tabBar").get_by_text(name).wait_for(state="detached")
    student.write(0, "from the first tab")
    student.wait_until_saved()
    student.open("00-index")  # which closes the lesson
    second.page.locator(".jp-DirListing-item", has_text=name).dblclick()
    second.wait_for(name)
    assert second.cells()[0]["source"] == "from the first tab"
    second.write(0, "from the second tab")
    second.wait_until_saved()
    second.page.reload()
    second.wait_for(name)
    assert second.cells()[0]["source"] == "from the second tab"
    assert second.page.locator("dialog").count() == 0  # it has not opened the first tab's index
    second.page.close()


def test_saving_goes_on_after_the_file_has_changed(student):
    student.open("00-index")
    student.wait_until_saved()
    page, contents = student.page, "jupyterapp.serviceManager.contents"
    stored = f"{contents}.get('00-index.ipynb', {{content: true}})"
    page.wait_for_timeout(1000)  # Jupyter overlooks a change within half a second of its own
    page.evaluate(f"{stored}.then(file => {contents}.save(file.path, file))")
    student.write(0, "mine")
    for answer in ("Cancel", "Overwrite"):
        page.locator(".jp-Dialog", has_text="File Changed").get_by_text(answer, exact=True).click()
    student.wait_until_saved()
    student.write(0, "mine, again")
    student.wait_until_saved()
    assert "mine, again" in json.dumps(page.evaluate(stored))


def test_what_is_typed_during_a_save_is_saved(student):
    student.open("00-index")
    student.wait_until_saved()
    typing = f"""new Promise(done => {{
        const contents = jupyterapp.serviceManager.contents;
        contents.fileChanged.connect(function type() {{
            contents.fileChanged.disconnect(type);
            done({MODEL}.sharedModel.getCell(0).setSource("during")) }});
        {MODEL}.sharedModel.getCell(0).setSource("before") }})"""
    student.page.evaluate(typing)
    student.wait_until_saved()
    student.page.reload()
    student.wait_for("00-index")
    assert student.cells()[0]["source"] == "during"


def test_a_save_by_hand_during_a_slow_one_finds_no_conflict(student):
    student.open("00-index")
    student.wait_until_saved()
    student.page.wait_for_timeout(
        1000
    )  # Jupyter overlooks a change within half a second of its own
    saving = f"""new Promise(done => {{
        const {{ contents }} = jupyterapp.serviceManager, write = contents.save;
        contents.save = async (...given) => {{
            contents.save = write;
            const written = await write.apply(contents, given);
            jupyterapp.shell.currentWidget.context.save().then(() => done("saved"));
            await new Promise(resume => setTimeout(resume, 3000));
            if (document.querySelector(".jp-Dialog")) done("asked");
            return written }};
        {MODEL}.sharedModel.getCell(0).setSource("twice") }})"""
    assert student.page.evaluate(saving) == "saved"


def test_an_uploaded_file_is_read_and_converted(student, tmp_path):
    values = np.asfortranarray(np.arange(150_000.0).reshape(150, 1000))  # it goes up in pieces
    np.save(tmp_path / "mine.npy", values)
    np.savez_compressed(tmp_path / "mine.npz", values=values)
    student.open("00-index")
    with student.page.expect_file_chooser() as chooser:
        student.page.locator("[data-jp-item-name=uploader]").click()
    chooser.value.set_files([tmp_path / "mine.npy", tmp_path / "mine.npz"])
    for name in ("mine.npy", "mine.npz"):
        student.page.locator(".jp-DirListing-item", has_text=name).wait_for()
    code = """
import colmajor as cm, numpy as np
print(cm.read("mine.npy", threads=2)[149, 998], cm.read("mine.npz")[1, 2])
cm.convert("mine.npy", "c.npy", order="C")
print(np.load("c.npy").flags.c_contiguous, np.array_equal(np.load("c.npy"), np.load("mine.npy")))
"""
    assert student.run(code).split() == ["149998.0", "1002.0", "True", "True"]


def test_the_widgets_answer(student):
    from playwright.sync_api import expect

    student.open("00-index")
    page, patience = student.page, {"timeout": PATIENCE * 1000}
    student.show("from colmajor import views\nviews.explore_strides()")
    picture = page.locator(".widget-html-content").last
    before = picture.text_content()
    page.get_by_role("slider").first.press("ArrowRight")
    expect(picture).not_to_have_text(before, **patience)
    student.show(
        "import colmajor as cm, colmajor.course\n"
        "cm.browse(cm.course.sample('digits-predictions.npy'))"
    )
    status = page.locator("[data-pane=status]")
    expect(status).to_contain_text("[", **patience)
    before = status.text_content()
    page.locator("[data-pane=values]").press("ArrowRight")
    expect(status).not_to_have_text(before, **patience)


def test_an_endless_answer_is_stopped(student):
    student.open("00-index")
    code = """
from colmajor.course import check
def from_big_endian(data):
    while True:
        try:
            pass
        except BaseException:
            pass
print(check(from_big_endian))
"""
    assert "does not finish" in student.run(code)
