"""Turn a header's 'descr' into a dtype, and a dtype into words."""

import re
from typing import Any

import numpy as np

from colmajor._limits import MAX_NESTING
from colmajor._text import counted
from colmajor.npy._literal import Literal, Parser

# np.dtype understands a whole little language of its own. Only plain type codes get that far.
_TYPE_CODE = re.compile(r"[<>|=]?(\?|[A-Za-z]{1,12}[0-9]{0,10})(\[[0-9]{0,9}[A-Za-z]{1,7}\])?")
_MOST_ITEM_BYTES = 2**31 - 1  # NumPy's own limit
_WRONG = "'descr' is no dtype"


def dtype_of(descr: Literal, parser: Parser) -> np.dtype[Any]:
    """The dtype of the array's elements."""
    dtype = _dtype(descr, parser, depth=0)
    if dtype.subdtype:
        raise parser.error(_WRONG, descr, "a type code or a list of fields")
    return dtype


def shape_of(literal: Literal, parser: Parser) -> tuple[int, ...]:
    """A tuple of lengths, for the array or for one field."""
    if isinstance(literal.value, tuple):
        lengths = tuple(item.value for item in literal.value if type(item.value) is int)
        if len(lengths) == len(literal.value) and all(length >= 0 for length in lengths):
            return lengths
    raise parser.error("a shape is wrong", literal, "a tuple of whole numbers, none negative")


def _dtype(descr: Literal, parser: Parser, depth: int) -> np.dtype[Any]:
    match descr.value:
        case str(code):
            return _plain(code, descr, parser)
        case list(fields) if depth < MAX_NESTING:
            return _structured(fields, descr, parser, depth + 1)
        case list():
            raise parser.error("'descr' is nested too deep", descr, f"{MAX_NESTING} levels at most")
        case (base, shape):
            return _subarray(_dtype(base, parser, depth), shape, parser)
    raise parser.error(_WRONG, descr, "a type code or a list of fields")


def _plain(code: str, descr: Literal, parser: Parser) -> np.dtype[Any]:
    if match := _TYPE_CODE.fullmatch(code):
        letter, digits = match[1][0], match[1][1:]
        if letter == "a":  # an old name for S
            code = code.replace("a", "S", 1)
        # Some versions of NumPy let the size of a very long string wrap around.
        size = int(digits) * (4 if letter == "U" else 1) if digits.isdigit() else 0
        try:
            if size <= _MOST_ITEM_BYTES:
                return np.dtype(code)
        except (TypeError, ValueError):
            pass
    raise parser.error(_WRONG, descr, "a type code that NumPy knows here, such as '<f8'")


def _subarray(base: np.dtype[Any], shape: Literal, parser: Parser) -> np.dtype[Any]:
    lengths = (shape.value,) if type(shape.value) is int else shape_of(shape, parser)
    try:
        return np.dtype((base, lengths))
    except (TypeError, ValueError, OverflowError):
        raise parser.error(_WRONG, shape, "a field's shape that NumPy can hold") from None


def _structured(fields: list[Literal], descr: Literal, parser: Parser, depth: int) -> np.dtype[Any]:
    layout: dict[str, Any] = {"names": [], "titles": [], "formats": [], "offsets": []}
    offset = 0
    for field in fields:
        if not isinstance(field.value, tuple | list) or len(field.value) not in (2, 3):
            raise parser.error(_WRONG, field, "(name, type) or (name, type, shape)")
        label, kind, *shape = field.value
        title, name = _title_and_name(label, parser)
        dtype = _dtype(kind, parser, depth)
        if shape:
            dtype = _subarray(dtype, shape[0], parser)
        is_padding = label.value == "" and dtype.kind == "V" and dtype.names is None
        if not is_padding:
            for column, value in zip(layout.values(), (name, title, dtype, offset), strict=True):
                column.append(value)
        offset += dtype.itemsize
        if offset > _MOST_ITEM_BYTES:
            raise parser.error(_WRONG, field, "an element of less than 2 GiB")
    layout["itemsize"] = offset
    try:
        record: np.dtype[Any] = np.dtype(layout)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise parser.error(_WRONG, descr, "fields whose names and titles all differ") from None
    return record


def _title_and_name(label: Literal, parser: Parser) -> tuple[str | int | None, str]:
    match label.value:
        case str(name):
            return None, name
        case (Literal(str() | int() | None as title), Literal(str(name))):
            return title, name
    raise parser.error(_WRONG, label, "a field's name, or (title, name)")


def in_words(dtype: np.dtype[Any]) -> str:
    """Say what a dtype means.

    >>> in_words(np.dtype(">i2"))
    'int16: signed integers of 2 bytes, big-endian'
    """
    size = counted(dtype.itemsize, "byte")
    if dtype.subdtype:
        return f"an array of shape {dtype.shape} of {in_words(dtype.base)}"
    if dtype.names is not None:
        return f"records of {size} with {counted(len(dtype.names), 'field')}"
    if dtype.hasobject:
        return "Python objects, stored as a pickle"
    words = {
        "b": "bool: True or False in 1 byte",
        "i": f"{dtype.name}: signed integers of {size}",
        "u": f"{dtype.name}: unsigned integers of {size}",
        "f": f"{dtype.name}: floating-point numbers of {size}",
        "c": f"{dtype.name}: complex numbers of {size}, the real part first",
        "M": f"{dtype.name}: dates and times in {size}",
        "m": f"{dtype.name}: durations in {size}",
        "S": f"strings of up to {size}",
        "U": f"strings of up to {counted(dtype.itemsize // 4, 'character')} of 4 bytes",
    }.get(dtype.kind, f"raw items of {size}")
    return words + {"<": ", little-endian", ">": ", big-endian"}.get(dtype.str[0], "")
