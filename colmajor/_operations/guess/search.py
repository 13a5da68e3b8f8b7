"""Work out what a file with no header holds.

1. Take blocks from all over it, and stop if they are constant or text (sample.py).
2. Find the dtype and the channels in which they make most sense (dtype.py).
3. Stop if no value is like the next, and there are no clear rows: that is noise.
4. Find the length of a row, as the lag at which the values repeat (rows.py).
5. Count rows and planes from the end, and take the rest for a header, unless the picture shows
   that it follows the array.
6. Put beside the best layout any that the bytes cannot tell from it.

`_guess` takes these steps.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from colmajor._memory.dtypes import Array
from colmajor._operations.guess.dtype import (
    PixelFormat,
    has_either_sign,
    lookalikes,
    score_pixel_formats,
)
from colmajor._operations.guess.network import Choice, neighbour_correlation
from colmajor._operations.guess.rows import plane_height, score_row_lengths
from colmajor._operations.guess.sample import ALIGNMENT, HEADER_BYTES, Sample, grey_ranks
from colmajor._storage.flat import FlatArray
from colmajor._storage.identify import UnknownFormatError, signature
from colmajor._storage.model import Document
from colmajor._storage.sources import Buffer, File, Source
from colmajor._text import counted
from colmajor.formats._registry import has_header, recognise

_MOST_LAYOUTS = 3
_LEAST_ODDS = 1e-4  # against the first, for another choice to be worth a look
_RECORDS_TRIED = 16
_SIGNATURE_BYTES = 512
_WIDEST_ITEM = 8

_SMOOTH_CORRELATION = 0.85  # between neighbours; text does not reach it
_NOISE_BITS = 7.6  # a byte of noise compresses to no fewer
_BYTES_FOR_ROWS = 512  # fewer may show clear rows by chance
_CLEAR_ROWS = 0.15  # rows are clear if "no rows" is less probable than this

# How much is read to look for planes, for a header and for a trailer.
_PLANE_ROWS, _PLANE_BYTES = 8192, 64 << 20
_PLANE_WIDTH, _PLANE_COLUMNS = 1024, 32  # this many columns are taken from that width
_CALM_ROWS = 8  # that must follow a header
_TRAILER_PIXELS = 1 << 19

_PREVIEW_SIDE, _PREVIEW_SERIES = 128, 1024  # pixels of an image, and values of a series
_PREVIEW_SERIES_SPAN = 64 * _PREVIEW_SERIES  # from which those values are taken
_PREVIEW_SPAN = 1 << 15  # rows or columns from which those pixels are taken
_PREVIEW_ASPECT = 3  # a longer and thinner image is cropped


@dataclass(frozen=True, eq=False)
class Layout:
    """One way to read a file, with the reasons for it and a little of what it gives."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    has_trailer: bool  # do other bytes follow the array?
    evidence: str
    preview: Array  # rows × columns × channels; of a series, steps × channels

    @property
    def is_series(self) -> bool:
        return self.preview.ndim == 2


class Findings(NamedTuple):
    """The layouts that a file may have, and notes for the user."""

    layouts: Sequence[Layout]  # the best first
    notes: Sequence[str]  # what cannot be told, or why there is no layout


def guess_file(path: Path) -> Findings:
    """Guess at a file. One whose header says what it holds gets only a note that says so."""
    try:
        kind = recognise(path)
    except UnknownFormatError:
        with File.open(path) as file:
            return _guess_unknown(file, file.size)
    if path.is_file():
        with kind.open(path) as document, File.open(path) as file:
            # Bare numbers can begin as a format does, but then the rest does not fit.
            if document.describe().problems:
                doubt = f"It begins as {kind.name}, but `inspect` finds problems in it."
                return _with_note(doubt, _guess(file, file.size))
            if not has_header(path):
                return _with_note(f"It is {kind.name}.", _guess_record(document))
    return _no_candidate(f"it is {kind.name}, which says what it holds. `inspect` shows that")


def guess_bytes(data: memoryview) -> Findings:
    """Guess at bytes in memory."""
    return _guess_unknown(Buffer("bytes", data), len(data))


def _guess_unknown(source: Source, size: int) -> Findings:
    """Guess at bytes in no format that we read, and say so if they begin as another does."""
    found, what = _guess(source, size), signature(source.read(0, _SIGNATURE_BYTES))
    if not what:
        return found
    # The picture in a TIFF or FITS file is worth finding, but a program too passes for a series.
    if not found.layouts or found.layouts[0].is_series:
        return _no_candidate(f"by its first bytes it is {what}")
    return _with_note(f"By its first bytes it is {what}.", found)


def _guess_record(document: Document) -> Findings:
    """Guess at the largest of the first few records of a file.

    Records say where an array lies, but not what it is.
    """
    records = []
    with suppress(KeyError):
        for number in range(_RECORDS_TRIED):
            records.append(cast(FlatArray, document.array(str(number))))
    record = max(records, key=lambda record: record.nbytes)
    found = _guess(record.source, record.nbytes)
    # Within the record, an offset does not count the markers.
    layouts = [replace(each, offset=record.locate((each.offset,)).offset) for each in found.layouts]
    return Findings(layouts, [f"Only record {records.index(record)} was looked at.", *found.notes])


def _guess(source: Source, size: int) -> Findings:
    """Guess at the first `size` bytes of a source, by the steps that the module lists."""
    if size == 0:
        return _no_candidate("it is empty")
    if size < 3 * ALIGNMENT:
        return _no_candidate(f"{counted(size, 'byte')} cannot show a pattern")
    sample = Sample(source, size)
    if not sample.data:
        return _no_candidate("all that was sampled is constant, so any dtype and shape would fit")
    scores = score_pixel_formats(sample.data, sample.wide)
    best = max(scores, key=scores.__getitem__)
    if _is_text(sample, best):
        return _no_candidate("it is text. For numbers in text there is `np.loadtxt`")
    if odd := _odd_bytes_at_end(sample):
        return _guess(source, size - odd)
    if _is_noise(sample, best):
        floats = f". The bytes would pass for '{best.dtype.str}'" if best.dtype.kind == "f" else ""
        return _no_candidate(f"no value is like the next, as in noise or compressed data{floats}")
    choices = _likeliest_pairs(sample, scores)
    pixel_format, row = choices[0]
    readings = [(sample, *choice) for choice in choices]
    if row and (trailer := _trailer_bytes(sample, pixel_format, row)):
        place = 0 if _end_is_odder(sample, pixel_format, row, trailer) else 1
        readings.insert(place, (Sample(source, size - trailer), pixel_format, row))
    alike = lookalikes(pixel_format, sample.wide, scores)
    readings[1:1] = [(readings[0][0], other, row) for other in alike]
    layouts = [_layout(*reading) for reading in list(dict.fromkeys(readings))[:_MOST_LAYOUTS]]
    either_sign = has_either_sign(pixel_format.pixels(sample.wide))
    return Findings(layouts, list(_caveats(layouts[0], alike, either_sign)))


def _no_candidate(reason: str) -> Findings:
    """Return findings that hold no layout, but the reason why."""
    return Findings([], [f"No candidate: {reason}."])


def _with_note(note: str, found: Findings) -> Findings:
    """Return the findings with a note in front of the others."""
    return found._replace(notes=[note, *found.notes])


def _is_text(sample: Sample, best: PixelFormat) -> bool:
    """Return whether a sample is text.

    The small integers of a dark image may be all letters too, but they are smooth.
    """
    text = sample.text()
    if not text or "\n" in text:
        return bool(text)
    is_small_integer = best.dtype.kind in "iu" and best.dtype.itemsize <= 2
    is_smooth = neighbour_correlation(best.pixels(sample.data)) > _SMOOTH_CORRELATION
    return not (is_small_integer and is_smooth)


def _is_noise(sample: Sample, pixel_format: PixelFormat) -> bool:
    """Return whether a sample is noise or compressed data.

    Compressed bytes may be a little like their neighbours, but they compress no further.
    """
    pixels = pixel_format.pixels(sample.data)
    by_chance = 0.1 + 4 / len(pixels) ** 0.5  # four standard errors, and a margin
    if neighbour_correlation(pixels) > by_chance and sample.bits_per_byte < _NOISE_BITS:
        return False
    # Only clear rows can still make it an array.
    if sample.size < _BYTES_FOR_ROWS:
        return True
    return score_row_lengths(sample, pixel_format)[None] > math.log(_CLEAR_ROWS)


def _odd_bytes_at_end(sample: Sample) -> int:
    """Return how many bytes follow the last whole value.

    Values are counted from the end of the file, which makes this 0, unless they compress clearly
    better when they are counted from the start.
    """
    odd = sample.size % _WIDEST_ITEM
    if odd:
        shorter = Sample(sample.source, sample.size - odd)
        if shorter.data and shorter.bits_per_byte < 0.97 * sample.bits_per_byte - 0.1:
            scores = score_pixel_formats(shorter.data, shorter.wide)
            return odd % max(scores, key=scores.__getitem__).dtype.itemsize
    return 0


def _likeliest_pairs(
    sample: Sample, scores: dict[PixelFormat, float]
) -> list[tuple[PixelFormat, int | None]]:
    """Return the likeliest pairs of a pixel format and a row length, the best first."""
    lengths = {}  # by the bytes in a pixel
    pairs: dict[tuple[PixelFormat, int | None], float] = {}
    for pixel_format in _likeliest(scores):
        size = pixel_format.pixel_bytes
        if size not in lengths:
            lengths[size] = score_row_lengths(sample, pixel_format)
        for row, score in lengths[size].items():
            pairs[pixel_format, row] = scores[pixel_format] + score
    return _likeliest(pairs)


def _likeliest(scores: dict[Choice, float]) -> list[Choice]:
    """Return the few choices whose log probabilities are near the highest, the best first."""
    least = max(scores.values()) + math.log(_LEAST_ODDS)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return [choice for choice in ranked[:_MOST_LAYOUTS] if scores[choice] > least]


def _caveats(best: Layout, alike: list[PixelFormat], either_sign: bool) -> Iterator[str]:
    """Yield a sentence for each thing about a layout that the bytes cannot tell."""
    if len(best.shape) > 1:
        same = f'the shape {best.shape[::-1]} with order="F" has the same bytes, transposed'
        yield f"C order cannot be told from Fortran order: {same}."
    for dtype, _ in alike:
        what = "The byte order cannot be told"
        if dtype.byteorder == best.dtype.byteorder:
            what = "float16 cannot be told from a 16-bit integer"
        both = f"'{best.dtype.str}' and '{dtype.str}' fit about equally well, with other values"
        yield f"{what}: {both}. Choose by the range that you expect."
    if either_sign:
        yield "The sign cannot be told: no value that was sampled sets its top bit."
    if best.is_series:
        yield "In a series, a header cannot be told from the first values."
    elif best.has_trailer and not best.offset:
        yield "The array seems to end before the file does."
    elif best.offset:
        yield "The spare bytes are taken for a header, but some may follow the array instead."


def _layout(sample: Sample, pixel_format: PixelFormat, row: int | None) -> Layout:
    """Return the array that ends where the sample does, in rows of `row` pixels or as a series."""
    shape = _shape(sample, pixel_format, row) if row else (sample.size // pixel_format.pixel_bytes,)
    offset = sample.size - math.prod(shape) * pixel_format.pixel_bytes
    evidence = _evidence(sample, pixel_format, shape, offset)
    channels = (pixel_format.channels,) if pixel_format.channels > 1 else ()
    preview = _preview(sample, pixel_format, shape, offset)
    has_trailer = sample.size != sample.source.size
    return Layout(pixel_format.dtype, (*shape, *channels), offset, has_trailer, evidence, preview)


def _shape(sample: Sample, pixel_format: PixelFormat, row: int) -> tuple[int, ...]:
    """Return `(planes, height, row)` or else `(rows, row)`, without rows that are a header."""
    row_bytes = row * pixel_format.pixel_bytes
    rows, offset = divmod(sample.size, row_bytes)
    spare = max(HEADER_BYTES - offset, 0) // row_bytes  # the rows that may be a header
    some_rows = _middle(rows, min(_PLANE_ROWS, _PLANE_BYTES // row_bytes))
    some_columns = _middle(row, _PLANE_WIDTH)[:: row // _PLANE_COLUMNS + 1]
    columns = grey_ranks(sample.pixels(pixel_format, offset, row, some_rows, some_columns))
    if height := plane_height(columns, rows, row, spare):
        return rows // height, height, row
    if spare:
        top = range(min(spare + 1 + _CALM_ROWS, rows))
        rows -= _header_rows(grey_ranks(sample.pixels(pixel_format, offset, row, top, range(row))))
    return rows, row


def _header_rows(top: Array) -> int:
    """Return how many of the top rows are a header: a jump follows them, and then calm rows."""
    jumps = np.abs(np.diff(top, axis=0)).mean(axis=1)
    for row in reversed(range(len(jumps) - _CALM_ROWS)):
        following = jumps[row + 1 : row + 1 + _CALM_ROWS]
        if jumps[row] > 0.02 + 3 * following.max():
            return row + 1
    return 0


def _trailer_bytes(sample: Sample, pixel_format: PixelFormat, row: int) -> int:
    """Return the number of bytes that fill no row if they seem to follow the array, and else 0.

    Where rows really begin, an image's right edge meets its left one, and the values jump.
    """
    rows, spare = divmod(sample.size, row * pixel_format.pixel_bytes)
    if not spare:
        return 0
    top = _middle(rows, max(_TRAILER_PIXELS // row, 2))
    values = grey_ranks(sample.pixels(pixel_format, 0, row, top, range(row)))
    jumps = np.abs(np.diff(values.ravel(), prepend=0)).reshape(values.shape)[1:].mean(axis=0)
    if jumps.argmax() != 0 or jumps[0] < 2 * jumps[spare // pixel_format.pixel_bytes]:
        return 0
    return spare


def _end_is_odder(sample: Sample, pixel_format: PixelFormat, row: int, spare: int) -> bool:
    """Return whether the last `spare` bytes are less like the row beside them than the first."""
    step = row * pixel_format.pixel_bytes
    length = max(spare - spare % pixel_format.pixel_bytes, pixel_format.pixel_bytes)
    starts = 0, step, sample.size - length, sample.size - length - step
    data = b"".join(sample.source.read(start, length) for start in starts)
    first, below, last, above = grey_ranks(pixel_format.pixels(data)).reshape(4, -1)
    return bool(np.abs(last - above).mean() > np.abs(first - below).mean())


def _middle(length: int, most: int) -> range:
    """Return at most `most` positions from the middle of an axis."""
    start = max(length - most, 0) // 2
    return range(start, min(start + most, length))


def _preview(
    sample: Sample, pixel_format: PixelFormat, shape: tuple[int, ...], offset: int
) -> Array:
    """Read a thinned-out part from the middle of an array, for its thumbnail."""
    if len(shape) == 1:
        steps = _middle(shape[0], _PREVIEW_SERIES_SPAN)
        steps = steps[:: math.ceil(len(steps) / _PREVIEW_SERIES)]
        return sample.pixels(pixel_format, offset, 1, steps, range(1))[:, 0]
    *planes, height, row = shape
    offset += math.prod(planes) // 2 * height * row * pixel_format.pixel_bytes  # the middle plane
    rows = _middle(height, _PREVIEW_ASPECT * row)[:_PREVIEW_SPAN]
    columns = _middle(row, min(_PREVIEW_ASPECT * height, _PREVIEW_SPAN))
    step = math.ceil(max(len(rows), len(columns)) / _PREVIEW_SIDE)
    return sample.pixels(pixel_format, offset, row, rows[::step], columns[::step])


def _evidence(
    sample: Sample, pixel_format: PixelFormat, shape: tuple[int, ...], offset: int
) -> str:
    """Return the sentence that tells the user what speaks for a layout."""
    order = {"<": "little-endian ", ">": "big-endian ", "|": ""}[pixel_format.dtype.str[0]]
    channels = f" in {pixel_format.channels} channels" if pixel_format.channels > 1 else ""
    alike = neighbour_correlation(pixel_format.pixels(sample.data))
    reading = f"{order}{pixel_format.dtype.name}{channels}"
    clauses = [f"As {reading}, neighbours correlate by {alike:.2f}"]
    if len(shape) == 1:
        clauses.append(f"with no rows, {shape[0]:,} of them")
    else:
        planes = f", and again every {shape[1]:,} rows" if len(shape) == 3 else ""
        clauses.append(f"the pattern recurs every {shape[-1]:,} pixels{planes}")
        clauses.append(counted(shape[0], "such plane" if planes else "such row"))
    ends = {"first": offset, "last": (sample.source.size or 0) - sample.size}
    spare = [f"the {end} {counted(count, 'byte')}" for end, count in ends.items() if count]
    rest = f"all but {' and '.join(spare)}" if spare else "it exactly"
    return f"{'; '.join(clauses)} fill {rest}."
