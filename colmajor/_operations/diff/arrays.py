"""Compare an entry of one file with an entry of another: its fields, its bytes and its values.

Values are compared a block at a time, so the arrays may be of any size and any two layouts.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block, shape_of
from colmajor._memory.dtypes import Array, widen_ml_dtype
from colmajor._memory.equality import Tolerance, comparable, element_text, largest_error, unequal
from colmajor._memory.scratch import Scratch
from colmajor._operations.diagnose.diagnose import Diagnosis, diagnose_arrays
from colmajor._operations.diff.result import Difference, with_note
from colmajor._storage.copying import copy_array, writing_threads
from colmajor._storage.derived import followed, interpreted
from colmajor._storage.flat import FlatArray
from colmajor._storage.meaning import Meaning
from colmajor._storage.model import Entry, Link, StoredArray, UnreadableError
from colmajor._storage.read import read_all
from colmajor._storage.sources import STEP_BYTES, Source
from colmajor._storage.transfer import Advance, Permuted, Readable
from colmajor._text import counted

Opener = Callable[[], Entry]  # opens an entry of a file, or raises UnreadableError

_BLOCK_BYTES = 8 << 20
_CORNER_SIDE = 4  # of the corner that is compared first, to rule out a transpose quickly
_MAX_BLOCKS_LOADED = 8  # a larger array is not loaded to look for a layout mistake
_MAX_FRUITLESS = 20  # after this many searches in vain, the files just hold other numbers
_COMMON_FIELDS = ("format", "descr", "fortran_order", "shape")  # those that every format has
_MAX_SHOWN = 8  # elements of a payload that is printed in full


@dataclass
class Settings:
    """The options and the state that all the comparisons of one `diff` share."""

    tolerance: Tolerance
    stored: bool  # compare the stored values, and not what they stand for
    advance: Advance  # moves the progress bar
    fruitless_searches: int = 0  # for a layout mistake


def compare_entries(
    open_a: Opener, open_b: Opener, names: tuple[str, str], settings: Settings
) -> Difference:
    """Open two entries, each an array, a group or a link, and return how they differ.

    `names` are those of the files, for the report if an entry cannot be opened.
    """
    try:
        a, b = open_a(), open_b()
        found = Difference((a.label, b.label), identical=False, fields=_differing_fields(a, b))
        if getattr(a, "target", None) != getattr(b, "target", None):
            # The name leads to two places, which are not compared with each other elsewhere.
            fields = found.fields or {"link": (_describe_link(a), _describe_link(b))}
            found = replace(found, fields=fields)
            a, b = followed(a), followed(b)
    except UnreadableError as error:
        return Difference(names, identical=False, not_compared=(str(error),))
    if isinstance(a, StoredArray) and isinstance(b, StoredArray):
        return _compare_arrays(a, b, found, settings)
    if isinstance(a, StoredArray) or isinstance(b, StoredArray):
        return replace(found, values_equal=False)
    return replace(found, identical=not found.fields)  # a group's members are paired in their turn


def _describe_link(entry: Entry) -> str:
    """Return where an entry links to, in words."""
    return f"a link to {entry.target!r}" if isinstance(entry, Link) else "no link"


def _differing_fields(a: Entry, b: Entry) -> dict[str, tuple[str, str]]:
    """Return both values of each header field that differs.

    Between two formats, only the fields that all formats have are compared.
    """
    both_arrays = isinstance(a, StoredArray) and isinstance(b, StoredArray)
    two_formats = both_arrays and a.fields["format"] != b.fields["format"]
    keys = _COMMON_FIELDS if two_formats else {**a.fields, **b.fields}
    pairs = {key: (a.fields.get(key, "absent"), b.fields.get(key, "absent")) for key in keys}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _compare_arrays(
    a: StoredArray, b: StoredArray, found: Difference, settings: Settings
) -> Difference:
    """Return `found`, completed by comparing the bytes and the values of two arrays."""
    if isinstance(a, FlatArray) and isinstance(b, FlatArray):
        found = _compare_bytes(a, b, found, settings)
    alike = (a.shape, a.dtype, a.order) == (b.shape, b.dtype, b.order)
    try:
        meanings = (None, None) if settings.stored else _meanings(a, b)
        if alike and found.payload_differs is False and meanings[0] == meanings[1]:
            found = replace(found, values_equal=True, unequal_count=0)
        else:
            a, b = (interpreted(x, m) if m else x for x, m in zip((a, b), meanings, strict=True))
            found = _compare_values(a, b, found, settings)
    except UnreadableError as error:
        return replace(found, not_compared=(*found.not_compared, str(error)))
    if not found.values_equal:
        return found
    if found.not_compared:
        return with_note(replace(found, values_equal=None), "the first arrays hold the same values")
    if found.fields or found.header_differs or found.payload_differs or found.notes:
        how = "all the same" if found.max_error is None else "within the tolerance"
        return with_note(found, f"the arrays are equal {how}")
    return replace(found, identical=True)


def _meanings(a: StoredArray, b: StoredArray) -> tuple[Meaning | None, Meaning | None]:
    """Return what the values of two arrays stand for.

    A scale is float32 in netCDF and float64 in Zarr's JSON. Where it is the same number, both
    arrays are unpacked alike, or they would differ by rounding alone.
    """
    left, right = a.meaning(), b.meaning()
    if left and right and left.is_scaled and replace(right, dtype=left.dtype) == left:
        return left, left
    return left, right


def _compare_bytes(a: FlatArray, b: FlatArray, found: Difference, settings: Settings) -> Difference:
    """Return `found`, with what differs in the headers, the payloads and the bytes after them."""
    header = first_difference(a.header(), b.header(), settings.advance)
    payload = first_difference(a.payload(), b.payload(), settings.advance)
    found = replace(found, header_differs=header is not None, payload_differs=payload is not None)
    if header is not None and not found.fields:
        found = with_note(found, "the headers say the same, with other spelling or spacing")
    if payload is not None:
        found = with_note(found, _describe_payloads(a, b, payload))
    if first_difference(a.trailing_bytes(), b.trailing_bytes(), settings.advance) is None:
        return found
    # Readers ignore these bytes, but they may be more arrays, or rows that the header left out.
    if any(x.trailing_bytes().read(max(x.dtype.itemsize - 1, 0), 1) for x in (a, b)):
        return replace(found, not_compared=("the data after the arrays, whose bytes differ",))
    return found if "spare bytes" in found.fields else with_note(found, "their last bytes differ")


def first_difference(a: Source, b: Source, advance: Advance) -> int | None:
    """Return the offset of the first byte that differs, or None if all are the same.

    If one source is the start of the other, that is the length of the shorter.
    """
    for offset in count(0, STEP_BYTES):
        left, right = a.read(offset, STEP_BYTES), b.read(offset, STEP_BYTES)
        if left != right:
            common = min(len(left), len(right))
            unequal = np.frombuffer(left, "u1", common) != np.frombuffer(right, "u1", common)
            return offset + (int(unequal.argmax()) if unequal.any() else common)
        if len(left) < STEP_BYTES:
            break
        advance(len(left))
    return None


def _describe_payloads(a: FlatArray, b: FlatArray, offset: int) -> str:
    """Return a note on two payloads that first differ at `offset`.

    Small ones are printed in full, in the order in which their elements lie in the file.
    """
    if all(x.dtype.kind in "biuf" and 0 < math.prod(x.shape) <= _MAX_SHOWN for x in (a, b)):
        payloads = (np.frombuffer(x.payload().read(0, x.nbytes), x.dtype) for x in (a, b))
        left, right = (" ".join(map(str, payload)) for payload in payloads)
        if left != right:
            return f"payload: {left} against {right}"
    return f"the payloads first differ at their byte {offset:,}"


def _compare_values(
    a: StoredArray, b: StoredArray, found: Difference, settings: Settings
) -> Difference:
    """Return `found`, with whether the values are equal and, if not, where and why."""
    found = replace(found, values_equal=False)
    if not comparable(a.dtype, b.dtype):
        return with_note(found, "the arrays are not equal: their elements are of different kinds")
    if a.shape != b.shape:
        found = with_note(found, "the arrays are not equal: their shapes differ")
        return _with_explanation(a, b, found, settings)
    values = _compare_elements(a, b, settings)
    found = replace(found, values_equal=not values.count, unequal_count=values.count)
    if values.first:
        (index, left, right), total = values.first, counted(math.prod(a.shape), "element")
        first = f"first at {list(index)}: {left} against {right}"
        note = f"the arrays are not equal in {values.count:,} of {total}, {first}"
        found = with_note(replace(found, first_index=index), note)
    if values.worst:
        error, index = values.worst
        found = replace(found, max_error=error, max_error_index=index)
        if settings.tolerance or any(widen_ml_dtype(x.dtype).kind in "fc" for x in (a, b)):
            found = with_note(found, f"the largest error is {error:.3g}, at {list(index)}")
    return found if found.values_equal else _with_explanation(a, b, found, settings)


def _with_explanation(
    a: StoredArray, b: StoredArray, found: Difference, settings: Settings
) -> Difference:
    """Return `found`, with a note on whether a layout mistake turned `b` into `a`."""
    if _is_transpose(a, b, settings.tolerance):
        return with_note(replace(found, cure="got.T"), "each array is the transpose of the other")
    diagnosis = _layout_mistake(a, b, settings)
    if isinstance(diagnosis, str):
        note = f"no other layout mistake was looked for, as {diagnosis}: try diagnose"
        return with_note(found, note)
    if not diagnosis.cure:
        return with_note(found, "no layout mistake explains it")
    heading = f"a layout mistake explains it, where got is {a.label}:"
    lines = [f"  {line}" for line in str(diagnosis).splitlines()]
    return replace(found, cure=diagnosis.cure, notes=(*found.notes, heading, *lines))


def _is_transpose(a: StoredArray, b: StoredArray, tolerance: Tolerance) -> bool:
    """Return whether `b` equals `a.T`. If not, a corner or the first block usually shows it."""
    if len(a.shape) < 2 or a.shape != b.shape[::-1]:
        return False
    comparison = _Comparison(a, tolerance, until_unequal=True)
    transposed = Permuted(b, reversed(range(len(b.shape))))
    corner = tuple(
        slice(0, min(length, _CORNER_SIDE if axis in (0, len(a.shape) - 1) else 1))
        for axis, length in enumerate(a.shape)
    )
    try:
        comparison.fill(transposed, corner)
        copy_array(transposed, comparison, _block_bytes(a, b))
    except _Unequal:
        return False
    return True


def _layout_mistake(a: StoredArray, b: StoredArray, settings: Settings) -> Diagnosis | str:
    """Return the diagnosis of two arrays, or the reason why none was attempted."""
    largest = max(math.prod(array.shape) * array.dtype.itemsize for array in (a, b))
    if largest > _MAX_BLOCKS_LOADED * _BLOCK_BYTES:
        return "they are too large to load unasked"
    if settings.fruitless_searches >= _MAX_FRUITLESS:
        return f"none explained {_MAX_FRUITLESS} other arrays"
    found = diagnose_arrays(read_all(a), read_all(b), settings.tolerance)
    if not found.cure:
        settings.fruitless_searches += 1
    return found


def _compare_elements(a: StoredArray, b: StoredArray, settings: Settings) -> "_Comparison":
    """Compare every element of two arrays that have the same shape."""
    comparison = _Comparison(a, settings.tolerance)
    nbytes, threads = math.prod(a.shape) * a.dtype.itemsize, 1
    if a.reads_in_parallel() and b.reads_in_parallel():
        threads = writing_threads(_BLOCK_BYTES, nbytes)
    copy_array(b, comparison, threads * _block_bytes(a, b), threads, settings.advance)
    a.verify()
    b.verify()
    return comparison


def _block_bytes(a: StoredArray, b: StoredArray) -> int:
    """Return the memory for a block of values to compare.

    Errors are worked out in float64, so narrower elements come in fewer bytes. The result is
    halved, because each array has a block.
    """
    float64_bytes = 8
    itemsize = min(max(a.dtype.itemsize, b.dtype.itemsize, 1), float64_bytes)
    return _BLOCK_BYTES * itemsize // float64_bytes // 2


class _Unequal(Exception):
    """Raised to stop a comparison at the first unequal element."""


class _Comparison:
    """A target for `copy_array` that compares each block with `array`, and stores nothing.

    With `until_unequal`, the first difference raises `_Unequal`.

    Attributes
    ----------
    count : int
        The elements that differ by more than the tolerance.
    first : (index, str, str) or None
        The first of those, with both of its values as text.
    worst : (float, index) or None
        The largest error, even if it is within the tolerance.
    """

    def __init__(
        self, array: StoredArray, tolerance: Tolerance, *, until_unequal: bool = False
    ) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self.order, self.chunks = array.order, array.chunks
        self.count = 0
        self.first: tuple[tuple[int, ...], str, str] | None = None
        self.worst: tuple[float, tuple[int, ...]] | None = None
        self._array, self._tolerance, self._until_unequal = array, tolerance, until_unequal
        self._left, self._right = Scratch(), Scratch()
        self._lock = threading.Lock()

    def fill(self, source: Readable, block: Block) -> None:
        """Read one block of both arrays, and compare the two."""
        # Both blocks get one layout, within which NumPy compares far faster.
        left = self._left.array(shape_of(block), self.dtype, self.order)
        right = self._right.array(shape_of(block), source.dtype, self.order)
        self._array.read_into(left, block)
        source.read_into(right, block)
        try:
            wrong = unequal(left, right)
        except TypeError as error:
            raise UnreadableError("the values", str(error)) from None
        if wrong.any():
            beyond = self._tolerance.exceeded(left, right) if self._tolerance else wrong
            with self._lock:
                self._record(block, left, right, beyond)

    def _record(self, block: Block, left: Array, right: Array, wrong: Array) -> None:
        """Take note of a block's unequal elements. `wrong` marks those beyond the tolerance."""

        def in_array(index: tuple[Any, ...]) -> tuple[int, ...]:
            return tuple(side.start + int(step) for side, step in zip(block, index, strict=True))

        if self._until_unequal:
            if wrong.any():
                raise _Unequal
            return
        self.count += int(np.count_nonzero(wrong))
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        if wrong[at] and (self.first is None or in_array(at) < self.first[0]):
            self.first = in_array(at), element_text(left, at), element_text(right, at)
        if largest := largest_error(left, right):
            error, index = largest[0], in_array(largest[1])
            # Of equal errors the lowest index is kept, whichever thread came first.
            if self.worst is None or (-error, index) < (-self.worst[0], self.worst[1]):
                self.worst = error, index
