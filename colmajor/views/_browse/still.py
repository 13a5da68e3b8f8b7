"""The first page as a still picture. Notebooks keep it, so it is small and the same everywhere.

It leaves out what depends on a compressor or on the size of a machine's pages.
"""

import re

from colmajor._storage.description import dtype_name
from colmajor._text import clipped, more, printable
from colmajor.views._browse.page import Page, along_axis, as_pixels, cell_text, describe_steps
from colmajor.views._browse.position import STILL_COLUMNS, STILL_ROWS
from colmajor.views._draw import markup
from colmajor.views._draw.hexlines import LINE_BYTES, format_blocks
from colmajor.views._pictures.grid import Cell, grid_html
from colmajor.views._pictures.images import image_html, thumbnail

_MAX_NAMES, _MAX_PROBLEMS, _MAX_CHARACTERS = 6, 3, 200
_NAME_CHARACTERS = 41  # 40, and the ellipsis
_PICTURE_SIDE = 56
_HEX_LINES = 4
_UNSTYLED_PRE = "padding:0;background-color:transparent;overflow:visible"
_DIGITS_WIDTH = 48  # in a line of a hexdump
_INVITATION = "Run this cell in JupyterLab to browse the file."


def still(page: Page) -> tuple[str, str]:
    """Return the still picture of a page, as text and as HTML."""
    title = page.title if page.name is None else f"{page.title}[{page.name!r}]"
    title, what = clipped(title, _MAX_CHARACTERS), page.kind or "bytes"
    if page.shape is not None:
        what = f"shape {page.shape}, {dtype_name(page.dtype)}"
    problems = [clipped(problem, _MAX_CHARACTERS) for problem in page.problems[:_MAX_PROBLEMS]]
    sentences = _sentences(page)
    lines = [f"{title}: {what}", *(f"✗ {x}" for x in problems), *sentences, _INVITATION]
    spaces = "white-space:pre-wrap" if page.layout else ""  # those of a file's name must stay
    html = [
        markup.div(f"<b>{markup.escape(title)}</b>: {markup.escape(what)}", "margin-bottom:6px"),
        *map(markup.warning, problems),
        markup.flex_row(markup.div(x) for x in (_names(page), _values(page), _picture(page)) if x),
        _bytes(page),
        *(markup.div(markup.escape(sentence), spaces) for sentence in sentences),
        markup.note(_INVITATION),
    ]
    box = f"border:1px solid {markup.RULE};border-radius:6px;padding:8px 12px"
    return "\n".join(map(printable, lines)), markup.frame(markup.div("".join(html), box))


def _sentences(page: Page) -> list[str]:
    """Return how a dump is read, and how the chosen row and column lie in the file."""
    found = []
    if page.layout and page.bytes:
        code, caveat = page.layout.code_for(page.path, page.bytes.file_size)
        kind = page.kind[:1].upper() + page.kind[1:]
        basis = "The best guess" if page.guesses else "As bytes"
        found += [f"{kind}. {basis}: {code}", caveat]
    if page.meaning and page.place:
        found.append(f"The value stored at {list(page.place.element)} {page.meaning}.")
    for way, places in (("Along a row", page.row), ("Down a column", page.column)):
        verb, step = describe_steps(places, page.dtype.itemsize)
        if verb:
            found.append(f"{way} it {verb}: {step}." if step else f"{way} it {verb}.")
    return [sentence for sentence in found if sentence]


def _names(page: Page) -> str:
    """Return the names of the first arrays, if there are several."""
    arrays = [row for row in page.tree if row.detail and row.start is None]
    lines = [
        markup.div(
            markup.escape(clipped(row.name, _NAME_CHARACTERS)),
            "font-weight:600" if row.name == page.name else "",
        )
        for row in arrays[:_MAX_NAMES]
    ]
    groups = {row.name for row in page.tree if row.name.endswith("/")}
    is_whole = groups <= page.unfolded and all(row.start is None for row in page.tree)
    rest = more(len(arrays) - _MAX_NAMES, "array") if is_whole else "and more"
    return "".join(lines) + markup.note(rest) if len(arrays) > 1 else ""


def _values(page: Page) -> str:
    """Return a small grid of values from the chosen element on, with its row coloured."""
    if page.window is None or page.place is None:
        return ""
    rows, columns, values = page.window
    lengths = [(page.shape or ())[axis] for axis in page.axes if axis is not None]
    top, left = (along_axis(page.place.element, axis) for axis in page.axes)
    cells = {}
    for i in range(top, rows.stop)[:STILL_ROWS]:
        for j in range(left, columns.stop)[:STILL_COLUMNS]:
            index = (i, j)[2 - len(lengths) :]  # only the axes that the array has
            text = cell_text(values, i - rows.start, j - columns.start)
            cells[index] = Cell(text, hue=0 if i == top else None)
    return grid_html(lengths, cells)


def _picture(page: Page) -> str:
    """Return a thumbnail of the plane, unless the grid shows about as much."""
    if page.picture is None or min(page.picture.values.shape[:2]) <= STILL_COLUMNS:
        return ""
    return image_html(
        thumbnail(as_pixels(page.picture.values), _PICTURE_SIDE), 2 * _PICTURE_SIDE, "the values"
    )


def _bytes(page: Page) -> str:
    """Return the first lines of bytes from the chosen element on, with those of its row marked."""
    shown = page.bytes
    if shown is None or not shown.data:
        return ""
    is_decoded = shown.block is not None
    start = page.cursor if page.window else shown.start
    data = shown.data[max(start - shown.start, 0) :][: LINE_BYTES * _HEX_LINES]
    caption = "Decoded bytes" if is_decoded else "Bytes"
    origin = 0
    if page.place and shown.path.name != page.title:
        origin, caption = start, f"{caption}, counted from the first that is marked"
    onward = [place for place in page.row if page.place and place.element >= page.place.element]
    marked = {
        place.offset_in(is_decoded) + k
        for place in onward[:STILL_COLUMNS]
        if (place.path, place.block) == (shown.path, shown.block)
        for k in range(min(page.dtype.itemsize, len(data)))
    }
    for span in shown.fields if page.window else ():  # stop where the array's bytes do
        if span.holds(start):
            data = data[: span.offset + span.length - start]
    lines = []
    for number, line in enumerate(list(format_blocks([data], start - origin))[:-1]):
        address, _, rest = line.partition("  ")
        # Two digits for each byte, and all that lies between them.
        parts = re.split(r"(\w\w)", rest[:_DIGITS_WIDTH])
        for k in range(len(parts) // 2):
            if start + LINE_BYTES * number + k in marked:
                parts[2 * k + 1] = markup.tag("u", parts[2 * k + 1], f"background:{markup.tint(0)}")
        letters = markup.escape(rest[_DIGITS_WIDTH:])
        lines.append(f"{markup.tag('span', address, markup.FAINT)}  {''.join(parts)}{letters}")
    # Outside <pre>, Jupyter's export to HTML makes one space of the two between two tags.
    style = f"{markup.MONO};font-size:11px;white-space:pre;{_UNSTYLED_PRE};margin:0 0 6px"
    return markup.note(caption) + markup.tag("pre", "\n".join(lines), style)
