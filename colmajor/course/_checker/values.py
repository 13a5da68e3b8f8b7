"""Compare what an answer gave with what was expected, and describe the difference."""

import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colmajor._memory.equality import Tolerance
from colmajor._text import clipped, counted
from colmajor.course._checker.verdict import Mistake

Array = NDArray[Any]

_MAX_LENGTH = 120  # characters of a value in a message; a list is cut only between items
_MAX_INTEGER_BITS = 2048  # Python itself refuses to print one that is much longer
_MAX_DIAGNOSED_BYTES = 1 << 24  # a larger result is neither diagnosed nor drawn
_MAX_QUOTED_BYTES = 24  # of longer `bytes`, only the first few are shown
_MAX_DRAWN_INTEGER = 1e17  # a cell of a picture shows 17 digits
_HEADLINES: dict[tuple[str, ...], str] = {  # of the mistakes that `diagnose` knows
    ("axes",): "the axes are in the wrong order",
    ("order",): "C and Fortran order are mixed up",
    ("byteswap",): "the byte order is wrong",
    ("dtype",): "the bytes are read as the wrong dtype",
    ("flip",): "an axis runs backwards",
    ("shift",): "the data is read from the wrong offset",
    ("shape",): "the right values are in the wrong shape",
    ("length",): "the array ends too early or too late",
}
_KINDS: dict[str, Any] = {  # of results, in words
    "a NumPy array": np.ndarray,
    "bytes": bytes | bytearray,
    "a string": str,
    "True or False": bool | np.bool_,
    "a number": numbers.Number,
    "a tuple or a list": tuple | list,
    "a dict": Mapping,
}
# The headlines of a difference that has no known cause.
UNEXPLAINED = tuple(
    f"the {what} wrong" for what in ("result is", "values are", "shape is", "bytes are")
)


def same(got: Any, expected: Any, tolerance: float = 0) -> bool:
    """Tell whether two values are equal, whatever their types.

    A list may stand for a tuple, and `np.int64` for `int`. NaN equals NaN. `tolerance` is both
    relative and absolute.
    """
    if isinstance(expected, np.ndarray):
        is_alike = isinstance(got, np.ndarray) and got.shape == expected.shape
        return is_alike and not _differing(got, expected, tolerance).any()
    if isinstance(expected, Mapping):
        return (
            isinstance(got, Mapping)
            and set(got) == set(expected)
            and all(same(got[key], expected[key], tolerance) for key in expected)
        )
    if isinstance(expected, tuple | list):
        return (
            isinstance(got, tuple | list)
            and len(got) == len(expected)
            and all(same(*pair, tolerance) for pair in zip(got, expected, strict=True))
        )
    if isinstance(got, np.ndarray) and got.ndim:
        return False
    got, expected = (
        v.item() if isinstance(v, np.generic | np.ndarray) else v for v in (got, expected)
    )
    if isinstance(expected, float) and isinstance(got, numbers.Real):
        return math.isclose(got, expected, rel_tol=tolerance, abs_tol=tolerance) or (
            math.isnan(got) and math.isnan(expected)
        )
    return bool(got == expected) and not operator.eq(got, object())  # or it would equal anything


def _differing(got: Array, expected: Array, tolerance: float) -> Array:
    """Return a mask of the elements that differ between two arrays of one shape."""
    got, expected = np.asarray(got), np.asarray(expected)  # a mask must not hide a wrong value
    kinds = {got.dtype.kind, expected.dtype.kind}
    if kinds & set("OV") or (len(kinds) > 1 and not kinds <= set("biufc")):
        # Objects, records and unlike kinds compare as Python's values do. For files, bytes equal
        # the text that they encode, but an answer that forgot to decode is wrong. Field names are
        # left to `expect_dtype`, which explains them better.
        got, expected = got.astype(object), expected.astype(object)
        return np.asarray((got != expected) & ((got == got) | (expected == expected)))
    return Tolerance(rtol=tolerance, atol=tolerance).exceeded(got, expected)


def brief(value: object, *, hexadecimal: bool = False) -> str:
    """Return a short text for a value, which is the same in every run."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return _brief_array(value)
    if isinstance(value, bytes | bytearray):
        return _brief_bytes(bytes(value))
    if isinstance(value, PurePath):
        return repr(value.name)
    if type(value) is int:
        if value.bit_length() > _MAX_INTEGER_BITS:
            return f"<an integer of {value.bit_length():,} bits>"
        return f"{value:#010x}" if hexadecimal else str(value)
    if isinstance(value, dict):
        items = _join_briefly(f"{brief(key)}: {brief(item)}" for key, item in value.items())
        return "{" + items + "}"
    if isinstance(value, tuple | list):
        items = _join_briefly(brief(item, hexadecimal=hexadecimal) for item in value)
        if isinstance(value, list):
            return f"[{items}]"
        return f"({items},)" if len(value) == 1 else f"({items})"
    return clipped(repr(value), _MAX_LENGTH)


def _brief_array(array: Array) -> str:
    """Describe an array by its layout, shape and dtype."""
    shape = "×".join(map(str, array.shape)) or "0-d"
    dtype = array.dtype.name if array.dtype.isnative else f"'{array.dtype.str}'"
    layout = ""
    if not array.flags.c_contiguous:
        layout = "F-ordered " if array.flags.f_contiguous else "strided "
    if array.ndim == 1:
        return f"<{layout}array of {shape} {dtype}>"
    return f"<{layout}{shape} {dtype} array>"


def _brief_bytes(data: bytes) -> str:
    """Quote bytes in hexadecimal, unless they are clearly text."""
    if len(data) > _MAX_QUOTED_BYTES:
        return f"<{counted(len(data), 'byte')}: {data[:16].hex(' ')} ...>"
    # Up to four bytes are more likely a number that happens to be printable.
    if len(data) > 4 and data.isascii() and data.decode().isprintable():
        return repr(data)
    return "b'" + "".join(f"\\x{byte:02x}" for byte in data) + "'"


def _join_briefly(items: Iterable[str]) -> str:
    """Join items with commas, and leave out those that start past `_MAX_LENGTH` characters."""
    text = ""
    for item in items:
        if len(text) > _MAX_LENGTH:
            return f"{text}, ..."
        text += f", {item}" if text else item
    return text


def size(value: object) -> int:
    """Return a rough size of an input, to tell which of two is easier to follow by hand."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return sum(1 + size(item) for item in value)
    if isinstance(value, int):
        return abs(value)
    if isinstance(value, Path):
        return value.stat().st_size if value.is_file() else 0
    if isinstance(value, bytes | str):
        return len(value)
    return math.prod(max(length, 1) for length in getattr(value, "shape", ()))


def is_trivial(arguments: Sequence[object]) -> bool:
    """Tell whether a call is on nothing, or only on 0. A failure there says little."""
    return any(
        one.size == 0 if isinstance(one, np.ndarray) else isinstance(one, bytes | list) and not one
        for one in arguments
    ) or all(isinstance(one, int) and one == 0 for one in arguments)


class Difference(Mistake):
    """A result that is not the expected one.

    Most are never shown, so the text and the picture are made only on request.
    """

    def __init__(
        self, got: Any, expected: Any, tolerance: float, headline: str, *, hexadecimal: bool
    ) -> None:
        super().__init__(headline)
        self._tolerance, self._hexadecimal, self._location = tolerance, hexadecimal, ""
        # Go down to the item that differs, if quoting the whole would not show it.
        while part := self._item_to_show(got, expected):
            key, got, expected = part
            self._location += f"In item `{key!r}`: "
        self._got, self._expected = got, expected
        self._are_arrays = isinstance(got, np.ndarray) and isinstance(expected, np.ndarray)

    def named(self, headline: str, advice: str) -> Mistake:
        """Return it as a known mistake, with that mistake's headline and advice."""
        picture = self._picture()
        detail = advice if picture else f"{self._describe()}\n{advice}"
        return Mistake(headline, detail.strip(), picture)

    def explained(self, alike: Sequence[Mistake | None]) -> Mistake:
        """Return it with a diagnosis, if the same one holds for all the failures `alike`."""
        headline, detail = self.headline or self._plain_headline(), self._describe()
        kinds, words = self._diagnosis
        if kinds and all(isinstance(d, Difference) and d._diagnosis[0] == kinds for d in alike):
            headline, detail = _HEADLINES.get(kinds, headline), self._location + words
        return Mistake(headline, detail, self._picture())

    @cached_property
    def _diagnosis(self) -> tuple[tuple[str, ...], str]:
        """The kinds of layout mistake that `diagnose` finds, and its explanation."""
        from colmajor._operations.diagnose.diagnose import diagnose

        if self._are_arrays and self._got.nbytes <= _MAX_DIAGNOSED_BYTES:
            diagnosis = diagnose(self._got, self._expected)
            if not diagnosis.lost:  # a cure for only some of the elements is a guess
                return diagnosis.mistakes, str(diagnosis)
        return (), ""

    def _plain_headline(self) -> str:
        """Return the headline for a difference that has no known cause."""
        got, expected = self._got, self._expected
        if self._are_arrays:
            return "the values are wrong" if got.shape == expected.shape else "the shape is wrong"
        wanted = next((words for words, kind in _KINDS.items() if isinstance(expected, kind)), "")
        if wanted and not isinstance(got, _KINDS[wanted]):
            return f"{'an item of ' if self._location else ''}the result is not {wanted}"
        return "the bytes are wrong" if wanted == "bytes" else "the result is wrong"

    def _describe(self) -> str:
        """Return a sentence or two that quote both values, and say where they first differ."""
        got, expected, before, after = self._got, self._expected, self._location, ""
        if self._are_arrays and got.shape == expected.shape:
            wrong = np.argwhere(_differing(got, expected, self._tolerance))
            before += f"The values differ in {len(wrong):,} of {counted(got.size, 'element')}, "
            before += f"first at {wrong[0].tolist()}. "
            got, expected = got[*wrong[0]], expected[*wrong[0]]
        elif isinstance(got, bytes | bytearray) and isinstance(expected, bytes):
            pairs = enumerate(zip(got, expected, strict=False))
            at = next((i for i, (a, b) in pairs if a != b), min(len(got), len(expected)))
            rest = (bytes(data[at : at + 8]).hex(" ") or "nothing" for data in (got, expected))
            after = "\nFrom offset {}, yours has `{}` where `{}` belongs.".format(at, *rest)
        elif _are_sequences(got, expected) and len(got) != len(expected):
            after = f" That is {counted(len(got), 'item')}, not {len(expected):,}."
        elif isinstance(got, Mapping) and isinstance(expected, Mapping):
            missing = [f" The key `{brief(key)}` is missing." for key in expected if key not in got]
            extra = [f" The key `{brief(key)}` is extra." for key in got if key not in expected]
            after = "".join(missing[:1] + extra[:1])
            if after and self._brief(got) == self._brief(expected):  # quotes would show nothing
                return before + after.lstrip()
        return f"{before}Got `{self._brief(got)}`; expected `{self._brief(expected)}`.{after}"

    def _brief(self, value: object) -> str:
        return brief(value, hexadecimal=self._hexadecimal)

    def _item_to_show(self, got: Any, expected: Any) -> tuple[Any, Any, Any] | None:
        """Return the key and both values of the first item that differs, if it must be shown.

        That is so when a short quotation of the whole container would hide the difference.
        """
        if isinstance(got, Mapping) and isinstance(expected, Mapping) and set(got) == set(expected):
            keys = list(expected)
        elif _are_sequences(got, expected) and len(got) == len(expected):
            keys = list(range(len(got)))
        else:
            return None
        key = next(key for key in keys if not same(got[key], expected[key], self._tolerance))
        quoted = self._brief(expected)
        is_hidden = self._brief(got) == quoted or "..." in quoted or "…" in quoted
        if is_hidden or isinstance(expected[key], np.ndarray | Mapping):
            return key, got[key], expected[key]
        return None

    def _picture(self) -> str:
        """Return HTML that draws both arrays, or "" if they cannot be drawn."""
        from colmajor.views._pictures.compare import got_and_expected

        if self._are_arrays and _can_draw(self._got, self._expected):
            return got_and_expected(self._got, self._expected)
        return ""


def _are_sequences(*values: object) -> bool:
    return all(isinstance(value, tuple | list) for value in values)


def _can_draw(got: Array, expected: Array) -> bool:
    """Tell whether a picture would show the difference, as its numbers have few digits."""
    if got.nbytes > _MAX_DIAGNOSED_BYTES or "O" in (got.dtype.kind, expected.dtype.kind):
        return False
    for array in (got, expected):
        if array.dtype.kind in "iu" and (abs(array.astype(float)) >= _MAX_DRAWN_INTEGER).any():
            return False
    kinds = {got.dtype.kind, expected.dtype.kind}
    if got.shape != expected.shape or not (kinds & set("fc") and kinds <= set("iufc")):
        return True
    marked = ~np.isclose(got, expected, atol=0)  # rounding errors are marked only if alone
    # A float is drawn with four digits, and the parts of a complex number with fewer.
    look_alike = np.isclose(got, expected, rtol=1e-2 if "c" in kinds else 1e-3, atol=0)
    return bool(marked.any() and not (marked & look_alike).any())
