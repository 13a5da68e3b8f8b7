"""`cm.guess`: the candidates for a file with no header, as text, pictures and JSON."""

import os
import shlex
import textwrap
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from colmajor._memory.dtypes import Array
from colmajor._operations.guess.search import Findings, Layout, guess_bytes, guess_file
from colmajor._system import as_path
from colmajor._text import printable
from colmajor.views._draw import markup, plain
from colmajor.views._hexdump import memory_of
from colmajor.views._pictures.images import image_html

_THUMBNAIL_SIDE = 128
_UNNAMED = "FILE"  # stands for the path in the code that is shown, if there is no file
_FILL_VALUE = 1e30  # a number of this size marks missing data


def guess(path_or_bytes: Any) -> "Guesses":
    """Work out the dtype, shape and offset of an array in a file that has no header.

    It reads a sample, and relies on neighbouring values being alike, as they are in images, maps,
    volumes and recordings. Noise, compressed data and text get no candidate, but a reason.

    So do a network's weights, a constant file, one under 288 bytes and one of a known format. It
    tries u1, i1, i2, u2, i4, u4, i8, f2, f4 and f8 in both byte orders. A shape is (planes, rows,
    columns, up to 4 channels), less the axes that the data lacks; complex numbers are two channels.

    - C or Fortran order cannot be told: shapes are for C order. Nor can the sign, if no value sets
      its top bit: bytes then come out unsigned, and wider integers signed.
    - Two dtypes that give the same picture, as both byte orders may, are both offered.
    - Rows under 5 or over 262,144 pixels, planes over 4,096 rows and a fourth axis are not found,
      and come out merged. The longer the rows, the fewer a plane may have.
    - The bytes that fill no row are taken for a header. One that is longer than a row is found only
      up to 4,096 bytes, and one before an array of one axis not at all.
    - Bytes after the array are noticed if it begins at byte 0 and its edges show. Otherwise they
      are taken for a header, and the picture wraps around.
    - Of Fortran records, the largest of the first 16 is guessed. A format that colmajor does not
      read gets candidates only if it has rows, as uncompressed TIFF does.

    Parameters
    ----------
    path_or_bytes : str, os.PathLike, bytes-like or array
        A file, or the bytes themselves.

    Returns
    -------
    sequence
        Up to three candidates, the best first, each with `dtype`, `shape`, `offset` and
        `evidence`. It prints with the `Raw` that reads each, and in Jupyter with thumbnails.

    See Also
    --------
    browse : Try dtypes, offsets and widths by hand, and see the picture change.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> hills = np.random.default_rng(0).normal(size=(90, 120)).cumsum(0).cumsum(1)
    >>> hills.astype(">f4").tofile("dump")
    >>> best = cm.guess("dump")[0]
    >>> best.dtype, best.shape, best.offset
    (dtype('>f4'), (90, 120), 0)
    """
    if isinstance(path_or_bytes, str | os.PathLike):
        return Guesses(guess_file(as_path(path_or_bytes)), os.fspath(path_or_bytes))
    return Guesses(guess_bytes(memory_of(path_or_bytes, "guess")), _UNNAMED)


class Candidate:
    """One way to read the file: `cm.Raw(path, dtype, shape, offset=offset)`."""

    def __init__(self, layout: Layout, path: str) -> None:
        self.dtype, self.shape, self.offset = layout.dtype, layout.shape, layout.offset
        self.evidence, self._preview = layout.evidence, layout.preview
        code, lengths = self.dtype.str.lstrip("|"), ",".join(map(str, self.shape))
        is_placed = self.offset or layout.has_trailer  # an offset, even 0, allows other bytes
        offset = f", offset={self.offset}" if is_placed else ""
        self._title = f"{code}, shape {self.shape}, from byte {self.offset}"
        self._call = f"cm.Raw({path!r}, {code!r}, {self.shape}{offset})"
        self._raw = f"{code}:{lengths}" + (f"@{self.offset}" if is_placed else "")
        self._code = [self._call, f"--raw {shlex.quote(self._raw)}"]

    def __repr__(self) -> str:
        return "\n".join([self._title, *plain.indented([*_wrapped(self.evidence), *self._code])])

    def _repr_html_(self) -> str:
        return markup.frame(self._html())

    def _html(self, number: str = "") -> str:
        """Return the thumbnail beside the title, the evidence and the code."""
        picture = image_html(_thumbnail(self._preview), _THUMBNAIL_SIDE, self._title)
        words = markup.div(markup.escape(number + self._title), "font-weight:600")
        words += markup.div(markup.escape(self.evidence)) + _code_html(self._code)
        parts = (
            markup.div(picture, f"flex:0 0 {_THUMBNAIL_SIDE + 16}px"),
            markup.div(words, "min-width:0"),
        )
        return markup.div("".join(parts), "display:flex;gap:12px;margin:8px 1px")


class Guesses(tuple[Candidate, ...]):
    """The candidates, the best first. It prints with what cannot be told, or why there is none."""

    _notes: list[str]

    def __new__(cls, findings: Findings, path: str) -> Self:
        self = super().__new__(cls, (Candidate(layout, path) for layout in findings.layouts))
        self._notes = list(findings.notes)
        return self

    def __repr__(self) -> str:
        blocks = [f"{number}. {candidate}" for number, candidate in enumerate(self, 1)]
        notes = [line for note in self._notes for line in _wrapped(note)]
        return "\n\n".join([*blocks, "\n".join(notes)])

    def _repr_html_(self) -> str:
        """Return the numbered candidates with their thumbnails, and then the notes."""
        blocks = [each._html(f"{number}. ") for number, each in enumerate(self, 1)]
        notes = map(markup.note, self._notes)
        return markup.frame("".join([*blocks, *notes]))


def guesses_json(guesses: Guesses) -> dict[str, Any]:
    """Return what `colmajor guess --json` prints."""
    candidates = [
        {
            "dtype": each.dtype.str,
            "shape": each.shape,
            "offset": each.offset,
            "evidence": each.evidence,
            "python": each._call,
            "raw": each._raw,
        }
        for each in guesses
    ]
    return {"candidates": candidates, "notes": guesses._notes}


def _wrapped(sentence: str) -> list[str]:
    """Return a sentence as printable lines, short enough to be indented."""
    return textwrap.wrap(printable(sentence), plain.LINE_WIDTH - 2, break_on_hyphens=False)


def _code_html(lines: Iterable[str]) -> str:
    """Return lines of code as HTML."""
    style = f"{markup.MONO};white-space:pre-wrap;overflow-wrap:anywhere;margin-top:3px"
    return "".join(markup.div(markup.escape(line), style) for line in lines)


def _thumbnail(preview: Array) -> NDArray[np.uint8]:
    """Return the pixels of an image in grey or colour, or of a series' first channel as a curve."""
    shown = preview[..., :3] if preview.ndim == 3 and preview.shape[2] >= 3 else preview[..., 0]
    with np.errstate(all="ignore"):
        values = shown.astype(float)
        real = values[np.abs(values) < _FILL_VALUE]  # NaN is left out too
        spared = 1 if shown.ndim > 1 else 0  # percent of outliers, which would leave all else grey
        low, high = np.percentile(real, [spared, 100 - spared]) if real.size else (0, 0)
        fraction = np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1)
    if shown.ndim == 1:
        fraction = _curve(fraction)
    pixels: NDArray[np.uint8] = np.rint(fraction * 255).astype(np.uint8)
    return pixels


def _curve(heights: Array) -> Array:
    """Draw heights from 0 to 1 as a white curve on black.

    Each column is lit from the least to the greatest value that falls in it.
    """
    tops = np.rint((1 - heights) * (_THUMBNAIL_SIDE // 2 - 1))
    starts = np.arange(_THUMBNAIL_SIDE) * len(tops) // _THUMBNAIL_SIDE
    rows = np.arange(_THUMBNAIL_SIDE // 2)[:, None]
    return (np.minimum.reduceat(tops, starts) <= rows) & (rows <= np.maximum.reduceat(tops, starts))
