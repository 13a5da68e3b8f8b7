"""What a browser makes of the pictures."""

import re

import numpy as np
import pytest
from support.browser import CHROMIUM, OFFLINE

import colmajor as cm
from colmajor import views
from colmajor.views._inspect import description_html
from colmajor.views._pictures.compare import got_and_expected

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

# JupyterLab's own colours.
THEMES = {"light": "background:#fff;color:#000000de", "dark": "background:#111;color:#fff"}
MATRIX = np.arange(12, dtype="<i2").reshape(3, 4)

LIT = """() => [...document.querySelectorAll('.cm [class]')]
    .filter(element => getComputedStyle(element).outlineStyle == 'solid')
    .map(element => element.innerText.trim().split(/\\s+/).join(' '))"""

# The WCAG contrast of each piece of text with all the translucent layers behind it.
WORST_CONTRAST = """() => {
    const parse = colour => [...colour.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
    const over = (top, under, opacity) =>
        under.map((value, n) => value + (top[n] - value) * top[3] * opacity);
    const light = rgb => rgb.map(v => v / 255)
        .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, n) => sum + v * [0.2126, 0.7152, 0.0722][n], 0.05);
    const found = [];
    const visit = (element, behind, opacity) => {
        const style = getComputedStyle(element);
        if (style.display == 'none') return;
        opacity *= style.opacity;
        behind = over(parse(style.backgroundColor), behind, opacity);
        if ([...element.childNodes].some(node => node.nodeType == 3 && node.data.trim())) {
            const ratio = light(over(parse(style.color), behind, opacity)) / light(behind);
            found.push([Math.max(ratio, 1 / ratio), element.outerHTML.slice(0, 200)]);
        }
        for (const child of element.children) visit(child, behind, opacity);
    };
    visit(document.body, [255, 255, 255], 1);
    return found.sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.fixture(scope="module")
def show():
    """Puts views and HTML on a page."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 900, "height": 900})

        def load(*parts, theme="light"):
            html = "".join(p if isinstance(p, str) else p._repr_html_() for p in parts)
            page.mouse.move(0, 0)
            page.set_content(f"<!doctype html><body style='{THEMES[theme]}'>{html}")
            return page

        yield load
        browser.close()


def gallery(described, text):
    into = {"shape": 12, "start": 1, "count": 4, "stride": 3}
    pictures = [
        cm.inspect(np.arange(16).reshape(8, 2)[::-1, 1:]),
        cm.inspect(np.array([(text,)], [(text, "U40")])),
        cm.hexdump(text.encode()),
        views.show_bytes(np.array([text.encode()[:12]]), title=text),
        views.show_hyperslab((3, 4), (1, 0), (1, 4), chunks=2, into=into, title=text),
        views.show_order((8, 8), title=text),
        views.show_bars({text: 1}, unit=text, title=text),
        views.show_steps({text: text}, current=text, title=text),
        views.show_tree({text: text}, title=text),
        views.side_by_side(views.show_grid([text], title=text), titles=[text]),
    ]
    return "".join(
        [
            description_html(described(text)),
            got_and_expected(MATRIX[::-1], MATRIX),
            got_and_expected(np.array([text]), np.array([text + "!"])),
            *(picture._repr_html_() for picture in pictures),
        ]
    )


def test_an_element_and_its_bytes_light_each_other_in_one_picture_only(show):
    page = show(views.side_by_side(MATRIX.T, MATRIX.T), cm.inspect(MATRIX))
    assert page.evaluate(LIT) == []
    page.get_by_title("[2, 1]: offset 12").first.hover()
    assert page.evaluate(LIT) == ["6", "12 6 [2,1] 06 00"]
    page.get_by_text("09 00").first.hover()
    assert page.evaluate(LIT) == ["9", "18 9 [1,2] 09 00"]


def test_a_shared_slot_lights_all_its_elements(show):
    page = show(cm.inspect(np.broadcast_to(MATRIX[1], (2, 4))))
    page.get_by_text("05 00").hover()
    assert page.evaluate(LIT) == ["5", "5", "2 5 [:,1] 05 00"]


def test_hover_joins_index_offset_and_file_byte(show, tmp_path):
    np.save(tmp_path / "a.npy", MATRIX.T)
    page = show(cm.inspect(tmp_path / "a.npy"))
    page.get_by_title("[2, 1]:").hover()
    assert page.evaluate(LIT) == ["6", "140 12 6 [2,1] 06 00"]
    page.get_by_text("09 00", exact=True).hover()
    assert page.evaluate(LIT) == ["9", "146 18 9 [1,2] 09 00"]


def test_fields_and_their_bytes_light_each_other(show, described):
    page = show(description_html(described("x")))
    page.get_by_title("second").hover()
    assert page.evaluate(LIT) == ["3e 1b", ">.", "2 2 └ second 3e 1b"]
    page.get_by_text("whole").hover()
    assert page.evaluate(LIT)[:2] == ["3c 62", "3e 1b"]


def test_a_transfer_links_the_file_to_memory(show):
    into = {"shape": 12, "start": 1, "count": 4, "stride": 3}
    page = show(views.show_hyperslab((3, 4), (1, 0), (1, 4), into=into))
    page.locator(".e2").last.hover()
    assert page.evaluate(LIT) == ["2", "2"]


@pytest.mark.parametrize("theme", THEMES)
def test_all_text_is_legible(show, described, theme):
    page = show(gallery(described, "name"), theme=theme)
    page.locator(".e1").first.hover()
    ratio, element = page.evaluate(WORST_CONTRAST)
    assert ratio >= 4.5, element


def test_pictures_are_complete_without_style_sheets(show, described):
    html = gallery(described, "name")
    assert not re.search(r"var\(|<svg|<script", html)
    trusted = show(html).screenshot(full_page=True)
    assert show(re.sub("<style>.*?</style>", "", html)).screenshot(full_page=True) == trusted


@pytest.mark.parametrize(
    ("picture", "words"),
    [
        (views.show_grid([[1, 2], [3, 4]], [0, 1]), "Row 1: 3 (blue), 4 (orange)"),
        (views.show_grid([5, 6], [False, True]), "A grid. 5, 6 (selected)"),
        (views.show_grid(np.eye(99, dtype=int)), "Only columns 0, 1, 2, 3, 4, 98. Row 0: 1, 0"),
        (got_and_expected(np.array([1, 9]), np.array([1, 2])), "1, 9 (wrong)"),
        (cm.inspect(MATRIX.T), "offset 12, value 6, index [2,1], bytes 06 00"),
        (views.show_bytes(np.array([1, 2], ">u2")), "At offset 2, 2 is 00 02"),
        (views.show_bytes(b"A", bits=True), "A is 41, in bits 01000001"),
        (views.show_order((2, 4), "F", tile=2), "Row 1: 1 (miss), 3, 5, 7"),
        (views.show_hyperslab(9, 1, 2, stride=5, block=2), "Selected: elements 1 to 2, 6 to 7"),
        (views.show_hyperslab((4, 6), (1, 5), (3, 1)), "Selected: rows 1 to 3, in columns 5"),
        (views.show_hyperslab((4, 6), (1, 5), (3, 1), chunks=2), "Of 6 chunks, it reads 2, 5"),
        (views.show_images(np.zeros((2, 3, 4, 3))), "Image 2 of 2: a colour picture of 3 × 4"),
        (views.show_tree({"a/b": 7}), 'rowheader "└ b"'),
        (views.show_bars({"rows": 3, "columns": 40}), "rows 3 columns 40"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_screen_reader_is_told_what_a_picture_shows(show, picture, words):
    assert words in show(picture).locator("body").aria_snapshot()


def test_a_narrow_chart_keeps_its_numbers_and_its_proportions(show):
    chart = views.show_bars({"a label of several words": 4_000_000, "b": 1_000_000})
    page = show(f"<div style=width:280px>{chart._repr_html_()}</div>")
    long, short = (bar.bounding_box() for bar in page.locator("[style*=background]:empty").all())
    assert long["width"] == pytest.approx(4 * short["width"], abs=1)
    for box in (long, page.get_by_text("4,000,000").bounding_box()):
        assert box["x"] + box["width"] <= 8 + 280  # the body has a margin


def test_markup_in_names_stays_text(show, described):
    name = "<script>ran=1</script>'\"><hr>\x1b"
    page = show(gallery(described, name))
    assert page.locator("script, hr").count() == 0
    assert page.evaluate("window.ran") is None
    assert name.replace("\x1b", "\\x1b") in page.inner_text("body")
    assert "\x1b" not in page.content()
