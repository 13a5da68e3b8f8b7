"""The plain text that all pictures share: widths, columns and terminal colours."""

import re
import unicodedata
from collections.abc import Container, Sequence
from dataclasses import dataclass

from colmajor._text import clipped, printable

LINE_WIDTH = 100  # fixed, so that a notebook's saved text does not depend on a window
_WIDEST_COLUMN = 48  # a wider cell pushes only its own row out of line
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_HUES = ("94", "33", "32", "35", "36")  # ANSI blue, yellow, green, magenta and cyan


@dataclass(frozen=True)
class Pen:
    """A way to style text: with a terminal's escape codes if `colour`, and else not at all."""

    colour: bool = False

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour and text else text

    def hue(self, text: str, number: int) -> str:
        """Return text in the `number`-th colour."""
        return self._paint(text, _HUES[number % len(_HUES)])

    def bold(self, text: str) -> str:
        return self._paint(text, "1")

    def faint(self, text: str) -> str:
        return self._paint(text, "2")

    def alarm(self, text: str) -> str:
        return self._paint(text, "1;31")


PLAIN = Pen()


def shorten(text: str, limit: int) -> str:
    """Return text made printable, and clipped to `limit` characters.

    Only its start is made printable, since text from a file may be huge.
    """
    return clipped(printable(text[: limit + 1]), limit)


def width(text: str) -> int:
    """Return how many columns of a terminal `text` takes. Chinese characters take two."""
    text = _COLOUR_CODE.sub("", text)
    if text.isascii():
        return len(text)
    visible = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)


def pad(text: str, columns: int, *, right: bool = False) -> str:
    """Return text filled with spaces to a width, and aligned to the left or the right."""
    spaces = " " * (columns - width(text))
    return spaces + text if right else text + spaces


def aligned(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> list[str]:
    """Return the rows of a table as lines, with the columns in `right` aligned to the right."""
    widths = [0] * max(map(len, rows), default=0)
    for row in rows:
        for column, cell in enumerate(row):
            size = width(cell)
            if widths[column] < size <= _WIDEST_COLUMN:
                widths[column] = size
    return [
        "  ".join(pad(c, widths[n], right=n in right) for n, c in enumerate(row)).rstrip()
        for row in rows
    ]


def side_by_side(blocks: Sequence[Sequence[str]], gap: int = 4) -> list[str]:
    """Return blocks of lines next to each other, as many as fit, and the rest below."""
    done: list[str] = []
    band: list[str] = []
    for block in blocks:
        left = max(map(width, band), default=-gap) + gap
        if band and left + max(map(width, block), default=0) > LINE_WIDTH:
            done += [*band, ""]
            band, left = [], 0
        band += [""] * (len(block) - len(band))
        for row, line in enumerate(block):
            band[row] = (pad(band[row], left) + line).rstrip()
    return done + band


def labelled_rows(labels: Sequence[str], blocks: Sequence[Sequence[str]], gap: int) -> list[str]:
    """Return blocks of lines in a row that wraps, with `labels` to the left after each wrap."""
    bands = [[labels]]
    used = margin = max(map(width, labels))
    for block in blocks:
        needed = gap + max(map(width, block))
        if used + needed > LINE_WIDTH - 2 and len(bands[-1]) > 1:
            bands.append([labels])
            used = margin
        bands[-1].append(block)
        used += needed
    lines = [line for band in bands for line in ["", *side_by_side(band, gap)]]
    return lines[1:]  # a blank line between bands, but not before the first


def indented(lines: Sequence[str]) -> list[str]:
    """Return lines moved two columns to the right."""
    return [f"  {line}" if line else "" for line in lines]


def titled(title: str, lines: Sequence[str]) -> str:
    """Join lines into the text of a view, under its title if it has one."""
    return "\n".join([printable(title), *lines] if title else lines)
