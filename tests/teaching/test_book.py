"""The book: what it shows, what it keeps back, and how it looks in a browser."""

import base64
import html
import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from bs4 import BeautifulSoup
from support.browser import CHROMIUM, OFFLINE, barriers

from colmajor.cli import main
from colmajor.course._notebooks.cells import SOLUTION, read_notebook
from colmajor.course._notebooks.lessons import LESSONS

OWN_COURSE = Path(__file__).parents[2] / "examples" / "own-course"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
PREDICTION = """**Predict.** How long is it?

<details><summary>One</summary>

✗ That is a byte.

</details>
<details><summary>Four</summary>

✓ It has 32 bits.

</details>"""


def code(source, shown=None, **metadata):
    data = shown if isinstance(shown, dict) else {"text/plain": shown}
    outputs = [{"output_type": "display_data", "data": data, "metadata": {}}] if shown else []
    return {"cell_type": "code", "source": source, "outputs": outputs, "metadata": metadata}


def make_book(folder, *options, **lessons):
    """Each lesson is a list of cells, in which a string is text."""
    (course := folder / "course").mkdir(exist_ok=True)
    (course / "colmajor_checks.py").touch()
    for name, cells in lessons.items():
        cells = [{"cell_type": "markdown", "source": x} if isinstance(x, str) else x for x in cells]
        (course / f"{name}.ipynb").write_text(json.dumps({"cells": cells}))
    return main(["book", str(folder / "book"), "--course", str(course), *options])


def read(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def texts(soup, selector):
    return [" ".join(tag.get_text().split()) for tag in soup.select(selector)]


def assert_no_broken_link(book):
    pages = {path.name: path.read_text("utf-8") for path in book.iterdir()}
    for name, text in pages.items():
        assert not re.search(r"""<img[^>]* src=(?!["']?data:)|<script[^>]* src""", text)
        for address in re.findall(r'<a [^>]*href="(?!https?://)([^"]*)"', text):
            file, _, anchor = map(unquote, address.partition("#"))
            assert (file or name) in pages, (name, address)
            assert not anchor or f'id="{anchor}"' in pages[file or name], (name, address)


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    folder = tmp_path_factory.mktemp("book")  # an empty folder will do
    assert main(["book", str(folder)]) == 0
    return folder


def test_the_course_has_every_page_and_no_broken_link(book):
    pages = {f"{kind}-{lesson.name}" for kind in ("lesson", "slides") for lesson in LESSONS}
    pages |= {"index", "glossary", "further-reading", "cheat-sheet"}
    assert {path.stem for path in book.iterdir()} == pages
    assert_no_broken_link(book)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_a_lesson_has_its_pictures_and_neither_answers_nor_ticks(book, lesson):
    page = (book / f"lesson-{lesson.name}.html").read_text("utf-8")
    letters = re.sub(r"<[^>]*>|&\w+;|&#\w+;|\W", "", page)
    assert not re.search(r"\d+of\d+done", letters)
    assert not any(f"{exercise.name}passed" in letters for exercise in lesson.exercises)
    for cell in read_notebook(lesson.notebook)["cells"]:
        for _, answer in SOLUTION.findall(cell["source"]):
            assert re.sub(r"\W", "", answer) not in letters
        for output in cell.get("outputs", ()):
            assert "".join(output.get("data", {}).get("image/png", "").split()) in page
    described = (
        cell["metadata"].get("alt", [])
        for cell in read_notebook(lesson.notebook)["cells"]
        if "(read_bmp)" not in cell["source"]  # an answer draws that picture, so it is kept back
    )
    written = {text for alt in described for text in ([alt] if isinstance(alt, str) else alt)}
    assert {html.unescape(x) for x in re.findall(r'<img(?: alt="([^"]*)")?', page)} == written


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
def test_every_prediction_is_on_a_slide_with_its_choices(book, lesson):
    deck = (book / f"slides-{lesson.name}.html").read_text("utf-8")
    asking = [slide for slide in deck.split('class="slide"') if "Click your answer" in slide]
    assert len(asking) == lesson.notebook.read_text("utf-8").count("Click your answer")
    assert all(slide.count("✓") == 1 for slide in asking)


def test_a_prediction_within_a_cell_takes_the_picture_above_to_its_slide(tmp_path):
    asking = PREDICTION.replace("How long is it?", "How long is the word above?")
    cells = [
        "## One",
        "## Two",
        code("draw()", "a word"),
        f"Well.\n\n{asking}",
        code("len(x)", "4"),
    ]
    assert make_book(tmp_path, one=cells) == 0
    _, question, outcome = read(tmp_path / "book/slides-one.html").select(".slide")
    assert texts(question, ".output, .predict summary") == ["a word", "One", "Four"]
    assert texts(outcome, ".output") == ["4"]
    assert texts(read(tmp_path / "book/lesson-one.html"), ".outcome .output") == ["4"]


def test_images_get_the_text_alternatives_of_their_cell(tmp_path):
    image = f"<img src='data:image/png;base64,{PNG}' alt='its own'>"
    cells = [
        code("a", {"text/html": image * 2}, alt='<"both">'),
        code("b", {"text/html": image * 3}, alt=["first", "second"]),
        code("c", {"image/png": PNG}, alt="a plot"),
        code("d", {"image/png": PNG, "text/plain": "<Figure>"}),
    ]
    assert make_book(tmp_path, one=cells) == 0
    assert [image["alt"] for image in read(tmp_path / "book/lesson-one.html").select("img")] == [
        *('<"both">', '<"both">', "first", "second", "its own", "a plot", "<Figure>")
    ]


def test_no_output_that_an_answer_had_a_part_in_is_shown(tmp_path):
    cells = [
        code("import math\nresults = []\nprint(1)", "shown 1"),
        code("def f(x):\n    ### BEGIN SOLUTION\n    return 42\n    ### END SOLUTION", "secret"),
        code("check('f')", "secret"),
        code("y = f(1)\ndef g(): return f(2)\nresults.append(f(3))\n[x for x in f(4)]"),
        *(code(use, "secret") for use in ("y", "g()", "results", "%time f(1)", "%%time\ny + 1")),
        code("x = 1", "secret", tags=["remove-output"]),
        code("### BEGIN HIDDEN TESTS\nprint(43)\n### END HIDDEN TESTS", "secret"),
        code(
            "%%cython\ncpdef int h(int x):\n    ### BEGIN SOLUTION\n    pass\n    ### END SOLUTION"
        ),
        code("h(1)", "secret"),
        code("y = math.pi\ny, x", "shown 2"),
        "Why?\n\n<!-- BEGIN SOLUTION -->\nA secret.\n<!-- END SOLUTION -->",
    ]
    assert make_book(tmp_path, one=cells) == 0
    page = read(tmp_path / "book/lesson-one.html")
    assert texts(page, ".output") == ["shown 1", "shown 2"]
    assert not re.search("secret|42|43", page.main.get_text())


def test_the_appendices_and_slides_quote_the_lessons(tmp_path):
    cells = [
        "# 1. Words\n\nAn opening.",
        "## It fails\n\nLook. A <dfn>**word**</dfn>, e.g. `a. B`, has 4 bytes. **So.** No.",
        code("oops()", "wrong"),
        "## More\n\n- **Lead.** `x.T` is a <dfn>**.view**</dfn> of *x*",
        PREDICTION,
        code("len(word)", "4"),
        "## Summary\n\n- Short.\n\n| To | Write |\n|---|---|\n| count | `len(x)` |\n\n"
        "| A | B |\n|---|---|\n| c | d |",
        "## Further reading\n\n- [A page](https://example.org/), for why.\n\n[Next](two.ipynb).",
    ]
    assert make_book(tmp_path, one=cells, two=["Plain."]) == 0
    book = tmp_path / "book"
    assert texts(read(book / "glossary.html"), "dt, dd") == [
        *(".view", "x.T is a .view of x 1. Words"),
        *("word", "A word, e.g. a. B, has 4 bytes. 1. Words"),
    ]
    assert texts(read(book / "cheat-sheet.html"), "td") == ["count", "len(x)"]
    assert texts(read(book / "further-reading.html"), "main li, main p") == ["A page, for why."]
    assert texts(read(book / "lesson-one.html"), "details.outcome .output") == ["4"]
    slides = read(book / "slides-one.html")
    assert texts(slides, ".slide h2") == ["It fails", "More", "More", "Summary"]
    assert [bool(x.select(".output")) for x in slides.select(".slide")] == [0, 1, 0, 1, 0]
    assert not (book / "slides-two.html").exists()
    assert_no_broken_link(book)


def test_a_page_needs_nothing_from_elsewhere(tmp_path):
    text = (
        "[a](two%20%231.ipynb#A-b) [b](two%20%231.ipynb#none) [c](gone.ipynb) [d](../marks.csv) "
        "![e](https://example.org/e.png) ![f](attachment:f.png) <script>alert(1)</script>"
        " ![g](g%20h.png)"
    )
    cells = [
        {"cell_type": "markdown", "source": text, "attachments": {"f.png": {"image/png": PNG}}},
        code(
            "plot()", {"text/html": "<script src=https://example.org></script>", "image/png": PNG}
        ),
        code("data", {"application/json": {"a": 1}, "text/plain": "<b>\x1b[31mred"}),
    ]
    (tmp_path / "course").mkdir()
    (tmp_path / "course/g h.png").write_bytes(base64.b64decode(PNG))
    assert make_book(tmp_path, index=cells, **{"two #1": ["## A b"]}) == 0
    page = read(tmp_path / "book/lesson-index.html")
    assert [link["href"] for link in page.select("main > p a")] == [
        "lesson-two%20%231.html#A-b",
        "lesson-two%20%231.html",
        "https://example.org/e.png",
    ]
    assert [image["src"].endswith(PNG) for image in page.select("img")] == [True] * 3
    assert texts(page, "script, .output pre") == ["<b>red"]
    assert_no_broken_link(tmp_path / "book")


def test_some_lessons_of_a_course_without_the_conventions(tmp_path):
    assert main(["book", str(tmp_path), "--course", str(OWN_COURSE), "--lessons", "2"]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"index.html", "lesson-2-padded-rows.html"}
    assert texts(read(tmp_path / "index.html"), "main h2") == ["2. Padded rows"]
    assert_no_broken_link(tmp_path)


def test_only_a_book_is_replaced_and_only_by_a_whole_one(tmp_path, capsys):
    page = tmp_path / "book/lesson-one.html"
    assert make_book(tmp_path, one=["First."]) == 0
    assert make_book(tmp_path, one=["Second."]) == 2
    assert make_book(tmp_path, "--overwrite", two=["![a](attachment:gone.png)"]) == 2
    assert "two.ipynb, cell 1" in capsys.readouterr().err
    assert "First." in page.read_text("utf-8")
    assert make_book(tmp_path, "--overwrite", "--lessons", "one") == 0
    assert "Second." in page.read_text("utf-8")
    (tmp_path / "book/notes.html").write_text("mine")
    assert make_book(tmp_path, "--overwrite", "--lessons", "one") == 2
    assert "holds notes.html" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["book", "course"]


@pytest.fixture(scope="module")
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not CHROMIUM:
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1024, "height": 768})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.mark.slow
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_cheat_sheet_prints_on_one_page(book, page, paper):
    page.goto((book / "cheat-sheet.html").as_uri())
    assert page.locator("section").count() == len(LESSONS)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


@pytest.mark.slow
def test_slides_follow_the_keys_and_fit_the_screen(book, page):
    page.goto((book / f"slides-{LESSONS[1].name}.html").as_uri())
    slide, count = page.locator(".slide:visible"), page.locator(".slide").count()
    for number in range(1, count + 1):
        assert page.evaluate("location.hash") == f"#{number}"  # `page.url` may lag behind
        box = slide.locator("> div").bounding_box()
        assert box["x"] + box["width"] <= 1024
        assert box["y"] + box["height"] <= 768
        if slide.locator(".predict").count():
            page.keyboard.press("2")
            assert slide.locator("details[open]").count() == 1
        page.keyboard.press("ArrowRight")
    page.keyboard.press("Escape")
    page.wait_for_url(f"**/lesson-{LESSONS[1].name}.html")


@pytest.fixture
def phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    yield page
    page.set_viewport_size({"width": 1024, "height": 768})
    page.emulate_media(color_scheme="light")


@pytest.mark.slow
def test_every_page_fits_a_phone_and_passes_axe(book, phone):
    """The themes take turns. The decks are made of the lessons' blocks, so one stands for all."""
    addresses = [path.as_uri() for path in sorted(book.iterdir()) if "slides" not in path.name]
    addresses.append((book / f"slides-{LESSONS[0].name}.html").as_uri() + "#8")
    for number, address in enumerate(addresses):
        phone.emulate_media(color_scheme=("light", "dark")[number % 2])
        phone.goto(address)
        assert barriers(phone) == [], address
        assert phone.evaluate("document.documentElement.scrollWidth") == 360, address


@pytest.mark.slow
def test_a_printed_drawing_is_whole_on_a_phone(book, phone):
    phone.goto((book / "lesson-08-mnist-idx.html").as_uri())
    seven = phone.locator(".output", has_text="2a7d7d7d9afeff94")
    assert seven.evaluate("output => output.scrollWidth == output.clientWidth")
    line = "pre => pre.clientHeight / parseFloat(getComputedStyle(pre).lineHeight)"
    assert int(seven.locator("pre").evaluate(line)) == 28


@pytest.mark.slow
def test_the_first_key_press_offers_to_skip_to_the_text(book, page):
    page.goto((book / "index.html").as_uri())
    page.keyboard.press("Tab")
    assert page.locator(":focus").inner_text() == "Skip to the text"
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.tagName") == "MAIN"
