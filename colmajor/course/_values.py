"""Compare what an answer gave with what was wanted, and word the difference."""

import math
import numbers
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from colmajor._text import counted
from colmajor.course._verdict import Mistake

_LONGEST = 120  # characters of one value in a message
_HEADLINES = {  # of the mistakes that `diagnose` knows
    "axes": "the axes are in the wrong order",
    "order": "C and Fortran order are mixed up",
    "byteswap": "the byte order is wrong",
    "dtype": "the bytes are read as the wrong dtype",
    "flip": "an axis runs backwards",
    "shift": "the data is read from the wrong offset",
}


def brief(value: object, *, hexadecimal: bool = False) -> str:
    """Word a value in a few characters that are the same in every run."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        shape = "×".join(map(str, value.shape)) or "0-d"
        dtype = value.dtype.name if value.dtype.isnative else f"'{value.dtype.str}'"
        flags = value.flags
        layout = "" if flags.c_contiguous else "F-ordered " if flags.f_contiguous else "strided "
        if value.ndim == 1:
            return f"<{layout}array of {shape} {dtype}>"
        return f"<{layout}{shape} {dtype} array>"
    if isinstance(value, bytes | bytearray):
        if len(value) > 24:
            return f"<{counted(len(value), 'byte')}: {value[:16].hex(' ')} ...>"
        if len(value) > 4 and value.isascii() and value.decode().isprintable():
            return repr(bytes(value))
        return "b'" + "".join(f"\\x{byte:02x}" for byte in value) + "'"
    if isinstance(value, PurePath):
        return repr(value.name)
    if hexadecimal and type(value) is int:
        return f"{value:#010x}"
    if type(value) in (tuple, list):
        assert isinstance(value, tuple | list)
        items = ", ".join(brief(item, hexadecimal=hexadecimal) for item in value[:_LONGEST])
        text = f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    elif isinstance(value, dict):
        text = "{" + ", ".join(f"{brief(key)}: {brief(item)}" for key, item in value.items()) + "}"
    else:
        text = repr(value)
    return text if len(text) <= _LONGEST else text[:_LONGEST] + " ..."


def same(got: Any, expected: Any, tolerance: float = 0) -> bool:
    """Compare values, not types: a list may stand for a tuple, and `np.int64` for `int`."""
    if isinstance(expected, np.ndarray):
        if not isinstance(got, np.ndarray) or got.shape != expected.shape:
            return False
        numeric = {got.dtype.kind, expected.dtype.kind} <= set("biufc")
        if tolerance and numeric:
            return bool(np.allclose(got, expected, tolerance, tolerance, equal_nan=True))
        return bool(np.array_equal(got, expected, equal_nan=numeric))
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
    if isinstance(expected, float | np.floating) and isinstance(got, numbers.Real):
        return math.isclose(got, expected, rel_tol=tolerance, abs_tol=tolerance) or (
            math.isnan(got) and math.isnan(expected)
        )
    return bool(got == expected)


def picture(got: object, expected: object) -> str:
    """Draw two arrays side by side. Other values are quoted in the text."""
    if not (isinstance(got, np.ndarray) and isinstance(expected, np.ndarray)):
        return ""
    from colmajor.views import got_and_expected

    return got_and_expected(got, expected)


def contrast(got: object, expected: object, *, hexadecimal: bool = False) -> str:
    got, expected = (brief(value, hexadecimal=hexadecimal) for value in (got, expected))
    return f"Got `{got}`; expected `{expected}`."


def explain(got: Any, expected: Any, tolerance: float, *, hexadecimal: bool) -> Mistake:
    """Word a difference that the exercise has no name for."""
    detail = contrast(got, expected, hexadecimal=hexadecimal)
    if isinstance(expected, np.ndarray):
        if not isinstance(got, np.ndarray):
            return Mistake("the result is not a NumPy array", detail)
        from colmajor.memory import diagnose

        headline = "the values are wrong" if got.shape == expected.shape else "the shape is wrong"
        diagnosis = diagnose(got, expected)
        if len(diagnosis.mistakes) == 1:
            headline = _HEADLINES.get(diagnosis.mistakes[0], headline)
        return Mistake(headline, str(diagnosis), picture(got, expected))
    if isinstance(expected, bytes):
        if not isinstance(got, bytes | bytearray):
            return Mistake("the result is not bytes", detail)
        pairs = enumerate(zip(got, expected, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(got), len(expected)))
        rest = (bytes(data[at : at + 8]).hex(" ") or "nothing" for data in (got, expected))
        where = "From offset {}, yours has `{}` where `{}` belongs.".format(at, *rest)
        return Mistake("the bytes are wrong", f"{detail}\n{where}")
    for key, part, expected_part in _matching_parts(got, expected):
        if isinstance(expected_part, np.ndarray | Mapping) and not same(
            part, expected_part, tolerance
        ):
            inner = explain(part, expected_part, tolerance, hexadecimal=hexadecimal)
            return Mistake(inner.headline, f"In item `{key!r}`: {inner.detail}", inner.picture)
    return Mistake("the result is wrong", detail)


def _matching_parts(got: Any, expected: Any) -> list[tuple[Any, Any, Any]]:
    if isinstance(got, Mapping) and isinstance(expected, Mapping) and set(got) == set(expected):
        return [(key, got[key], expected[key]) for key in expected]
    sequences = isinstance(got, tuple | list) and isinstance(expected, tuple | list)
    if sequences and len(got) == len(expected):
        return [(index, got[index], part) for index, part in enumerate(expected)]
    return []
