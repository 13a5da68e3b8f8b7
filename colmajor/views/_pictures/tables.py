"""Tables, trees, bar charts, and steps joined by arrows."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence

from colmajor._storage.description import Table
from colmajor._text import byte_size, more, printable
from colmajor.views._draw import markup, plain
from colmajor.views._draw.view import View, titled_view

MAX_ROWS = 500
MAX_CELL = 300
_NUMBER = re.compile(r"[-+]?[\d,.]*( (bytes?|[KMGTPE]iB))?")
_BAR_CHARACTERS, _BAR_PIXELS = 40, 320  # of the longest bar
_NARROWEST_BAR_PIXELS = 80  # of that bar, on a phone
_SHORT_CELL = 24  # characters; so short a cell is not wrapped
_MAX_INDENT = 32  # levels of a tree


def show_table(
    rows: Iterable[Iterable[object]], columns: Iterable[str] = (), *, title: str = ""
) -> View:
    """Draw a table.

    Parameters
    ----------
    rows : sequence of sequences
        Each cell is shown as `str` gives it.
    columns : sequence of str, optional
        The headings.
    title : str, optional

    Returns
    -------
    View

    Examples
    --------
    >>> from colmajor import views
    >>> views.show_table([("C", (32, 8)), ("F", (8, 24))], ["order", "strides"])
    order  strides
    C      (32, 8)
    F      (8, 24)
    """
    return _table_view(Table(title, tuple(columns), tuple(tuple(map(str, row)) for row in rows)))


def show_tree(paths: Iterable[str] | Mapping[str, object], *, title: str = "") -> View:
    """Draw paths such as "dense/kernel" as a tree.

    Parameters
    ----------
    paths : sequence of str, or mapping
        A mapping gives each path a remark: its shape, say, or its turn in a walk.
    title : str, optional
        Drawn as the root, if the paths have none in common.

    Returns
    -------
    View

    Examples
    --------
    >>> from colmajor import views
    >>> views.show_tree({"dense/kernel": (784, 10), "dense/bias": (10,)})
    dense
    ├ kernel  (784, 10)
    └ bias    (10,)
    """
    remarks = paths if isinstance(paths, Mapping) else dict.fromkeys(paths, "")
    nodes: dict[tuple[str, ...], str] = {}
    for path, remark in remarks.items():
        parts = tuple(filter(None, path.split("/")))
        if "/" in remarks:
            parts = ("/", *parts)
        for depth in range(1, len(parts)):
            nodes.setdefault(parts[:depth], "")
        nodes[parts or ("/",)] = str(remark)
    # Children follow their parent, and siblings keep the order in which they were given.
    turn = {node: number for number, node in enumerate(nodes)}
    ordered = sorted(nodes, key=lambda node: [turn[node[: n + 1]] for n in range(len(node))])
    rows = tuple((node[-1], nodes[node]) for node in ordered)
    depths = tuple(len(node) - 1 for node in ordered)
    if title and depths.count(0) > 1:
        return _table_view(Table("", (), ((title, ""), *rows), (0, *(n + 1 for n in depths))))
    return _table_view(Table(title, (), rows, depths))


def show_bars(values: Mapping[str, float], *, unit: str = "", title: str = "") -> View:
    """Draw a bar for each number: timings, sizes or counts.

    Parameters
    ----------
    values : mapping of str to number
        None may be negative.
    unit : str, optional
        Written after each number. "s" and "bytes" are scaled to ms, MiB and so on.
    title : str, optional

    Returns
    -------
    View

    Examples
    --------
    >>> from colmajor import views
    >>> views.show_bars({"by rows": 0.002, "by columns": 0.016}, unit="s")
    by rows      2 ms  █████
    by columns  16 ms  ████████████████████████████████████████
    """
    for label, value in values.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"a bar needs a finite number from 0 up, but {label!r} is {value}")
    return titled_view(title, bars_text(values, unit, plain.PLAIN), bars_html(values, unit))


def show_steps(
    steps: Iterable[str] | Mapping[str, object], *, current: str | None = None, title: str = ""
) -> View:
    """Draw boxes joined by arrows: the stages of a pipeline, or the calls of a protocol.

    Parameters
    ----------
    steps : sequence of str, or mapping
        A mapping gives each step a remark.
    current : str, optional
        The step to pick out.
    title : str, optional

    Returns
    -------
    View

    Examples
    --------
    >>> from colmajor import views
    >>> views.show_steps({"IDX": "784 bytes", "Datum": "795 bytes"}, current="Datum")
    IDX (784 bytes) → [Datum (795 bytes)]
    """
    if isinstance(steps, Mapping):
        pairs = [(step, str(remark)) for step, remark in steps.items()]
    else:
        pairs = [(step, "") for step in steps]
    if current is not None and current not in dict(pairs):
        raise ValueError(f"{current!r} is not one of the steps")
    words, boxes = [], []
    for step, remark in pairs:
        text = printable(f"{step} ({remark})" if remark else step)
        words.append(f"[{text}]" if step == current else text)
        paint = f"{markup.tint(1)};outline:2px solid" if step == current else markup.tint(0, 3)
        content = f"<b>{markup.escape(step)}</b>"
        content += f"<br>{markup.escape(remark)}" if remark else ""
        style = f"padding:5px 12px;border-radius:6px;max-width:14em;background:{paint}"
        boxes.append(markup.div(content, style))
    style = "display:flex;flex-wrap:wrap;align-items:center;gap:8px;text-align:center;padding:2px"
    return titled_view(title, [" → ".join(words)], markup.div("<big>→</big>".join(boxes), style))


def _table_view(table: Table) -> View:
    """Return a table or a tree as a view."""
    return titled_view(table.title, table_text(table, plain.PLAIN), table_html(table))


def tree_prefixes(depths: Sequence[int]) -> list[str]:
    """Return, for each row of a tree, the characters that join it to its parent."""
    prefixes = []
    continues: set[int] = set()  # the depths at which a later sibling follows
    for depth in reversed(depths):
        levels = range(1, min(depth, _MAX_INDENT))
        trunk = "".join("│ " if level in continues else "  " for level in levels)
        branch = "├ " if depth in continues else "└ "
        prefixes.append(trunk + branch if depth else "")
        continues = {level for level in continues if level < depth} | {depth}
    return prefixes[::-1]


def omitted_note(count: int, noun: str) -> list[str]:
    """Return a line that counts the rows past MAX_ROWS, if there are any."""
    return [f"{more(count - MAX_ROWS, noun)} not shown"] if count > MAX_ROWS else []


def _printable_cells(table: Table) -> tuple[list[list[str]], set[int]]:
    """Return the rows as printable text, and which columns hold only numbers."""
    rows = [[plain.shorten(cell, MAX_CELL) for cell in row] for row in table.rows[:MAX_ROWS]]
    numeric = set(range(max(map(len, rows), default=0)))
    for row, prefix in zip(rows, tree_prefixes(table.depths), strict=False):
        row[:1] = [prefix + cell for cell in row[:1]]
    for row in rows:
        numeric -= {column for column, cell in enumerate(row) if not _NUMBER.fullmatch(cell)}
    return rows, numeric


def table_text(table: Table, pen: plain.Pen) -> list[str]:
    """Return a table as lines of text."""
    rows, numeric = _printable_cells(table)
    if table.columns:
        rows.insert(0, [pen.faint(plain.shorten(name, MAX_CELL)) for name in table.columns])
    return plain.aligned(rows, right=numeric) + omitted_note(len(table.rows), "row")


def _cell_style(right: bool) -> str:
    """Return a cell's style.

    Each cell needs its own, since Jupyter's style for cells wins over what a table passes down.
    """
    return f"text-align:{'right' if right else 'left'};padding:2px 7px"


def row_html(
    cells: Iterable[str], right: Container[int], *, link: int = -1, headed: bool = False
) -> str:
    """Return a `<tr>` of cells, which are HTML. The columns in `right` align to the right.

    If the row is `headed`, its first cell is its header.
    """
    content = ""
    for column, cell in enumerate(cells):
        is_header = headed and column == 0
        start = "th scope=row style='font-weight:normal;" if is_header else "td style='"
        content += f"<{start}{_cell_style(column in right)}'>{cell}"
    return markup.tag("tr", content, link=link)


def rows_html(columns: Sequence[str], rows: Iterable[str], right: Container[int]) -> str:
    """Return a `<table>` with these headings, around rows from `row_html`."""
    names = "".join(
        f"<th style='{_cell_style(column in right)}'>{markup.escape(name)}"
        for column, name in enumerate(columns)
    )
    head = f"<thead><tr>{names}</thead>" if columns else ""
    style = "border-collapse:collapse;margin:0;table-layout:auto"
    return f"<table style={style}>{head}<tbody>{''.join(rows)}</tbody></table>"


def preformatted_html(text: str) -> str:
    """Return text whose spaces and lines keep their width, as those of a tree must."""
    return markup.tag("tt", markup.escape(text), "white-space:pre")


def _cell_html(text: str) -> str:
    """Return a cell's content: on one line if it is short, and else breakable at slashes."""
    if len(text) > _SHORT_CELL:
        return markup.escape(text).replace("/", "/<wbr>")
    return markup.tag("nobr", markup.escape(text)) if " " in text else markup.escape(text)


def table_html(table: Table) -> str:
    """Return a table as HTML. If its columns have no headers, its rows do."""
    rows, numeric = _printable_cells(table)
    first = preformatted_html if table.depths else _cell_html
    cells = ([*map(first, row[:1]), *map(_cell_html, row[1:])] for row in rows)
    body = (row_html(row, numeric, headed=not table.columns) for row in cells)
    notes = map(markup.note, omitted_note(len(table.rows), "row"))
    return rows_html(table.columns, body, numeric) + "".join(notes)


def _quantity_text(value: float, unit: str) -> str:
    """Return a number with its unit, scaled if that is seconds or bytes."""
    if unit == "bytes":
        return byte_size(round(value))
    if unit == "s" and 0 < value < 1:
        power = min(3, -math.floor(math.log10(value) / 3))
        value, unit = value * 1000**power, ("s", "ms", "µs", "ns")[power]
    number = f"{round(value):,}" if value >= 100 else f"{value:.3g}"
    return plain.shorten(f"{number}{'' if unit in ('', '×', '%') else ' '}{unit}", 40)


def _bars(values: Mapping[str, float], unit: str) -> list[tuple[str, str, float]]:
    """Return each bar's label, its amount as text, and its length as a share of the longest."""
    shown = list(values.items())[:MAX_ROWS]
    longest = max((value for _, value in shown), default=0) or 1
    amounts = [_quantity_text(value, unit) for _, value in shown]
    if unit == "%":  # percentages are compared with one another, so they get the same decimals
        decimals = max((len(text[:-1].partition(".")[2]) for text in amounts), default=0)
        amounts = [plain.shorten(f"{value:,.{min(decimals, 2)}f}%", 40) for _, value in shown]
    return [
        (plain.shorten(str(label), 60), amount, value / longest)
        for (label, value), amount in zip(shown, amounts, strict=True)
    ]


def bars_text(values: Mapping[str, float], unit: str, pen: plain.Pen) -> list[str]:
    """Return a bar chart as lines of block characters."""
    rows = []
    for label, amount, share in _bars(values, unit):
        bar = "█" * round(share * _BAR_CHARACTERS) or ("▏" if share else "")
        rows.append((label, amount, pen.hue(bar, 0)))
    return plain.aligned(rows, right={1}) + omitted_note(len(values), "bar")


def bars_html(values: Mapping[str, float], unit: str) -> str:
    """Return a bar chart as HTML. On a narrow page all bars shrink alike."""
    cells = []
    for label, amount, share in _bars(values, unit):
        length = f"width:{share:.1%};min-width:{int(share > 0)}px"
        cells.append(markup.div(markup.escape(label), "text-align:right"))
        cells.append(markup.div(markup.escape(amount), "text-align:right;white-space:pre"))
        cells.append(markup.div("", f"{length};background:{markup.tint(0, 11)}"))
    tracks = f"auto auto minmax({_NARROWEST_BAR_PIXELS}px,{_BAR_PIXELS}px)"
    style = f"display:grid;grid-template-columns:{tracks};justify-content:start;gap:3px 8px"
    notes = map(markup.note, omitted_note(len(values), "bar"))
    return markup.div("".join(cells), style) + "".join(notes)
