r"""The .npy format: one array, as a short text header and then the bytes of its elements.

======  ======  ==========================================================================
offset  bytes   field
======  ======  ==========================================================================
0       6       magic, ``\x93NUMPY``
6       2       version: major, minor
8       2 or 4  the header's length, little-endian: 2 bytes in version 1.0, 4 in 2.0 and 3.0
10, 12  length  header: Latin-1 in versions 1.0 and 2.0, UTF-8 in 3.0
then    rest    payload
======  ======  ==========================================================================

The header is a Python dictionary with exactly three keys, in any order:

``'descr'``
    The dtype. Either a type code such as ``'<i8'`` (byte order, kind, size), or a list of fields,
    each ``(name, descr)`` or ``(name, descr, shape)``. A name may be ``(title, name)``. A void
    field with an empty name is padding.
``'fortran_order'``
    True if the first index changes fastest in the payload, False if the last one does.
``'shape'``
    A tuple of lengths; ``()`` for a single element.

Spaces and a newline follow it. NumPy adds enough for the payload to begin at a multiple of 64
bytes, and once made that 16. Other writers add none, so a reader trusts the length alone.
Python 2 wrote ``3L`` for 3 and ``u'x'`` for 'x'.

The payload is the elements with no gaps, as they would lie in memory. The exception is a dtype
that holds Python objects: its payload is a pickle, which can run any code and is never loaded here.
Readers ignore whatever follows the payload, so that one file can hold arrays end to end.

Where an element lies
---------------------
The header gives all that is needed. The payload begins at `data_offset`, where the header ends.
The shape, the size of an element and the order give the strides: the bytes to step along each axis.
The element at `index` then begins at byte::

    data_offset + index[0] * strides[0] + index[1] * strides[1] + ...

A 2 × 3 array of '<i8' has the strides (24, 8) in C order, and (8, 16) in F order. With a
`data_offset` of 128, its element [1, 0] is at 128 + 1×24 = 152 in the one, 128 + 1×8 = 136 in the
other. `cm.locate(path, index)` gets there in four steps:

1. `formats/_registry.py` sees the magic, and opens the file as `NpyFile`, from `_document.py`.
2. `NpyFile.array` calls `open_array`, below, where `parse_header` reads the `Header`.
3. `array_after` makes a `FlatArray` (`_storage/flat.py`) of that. It gets its strides from
   `contiguous_strides` (`_memory/strides.py`).
4. Its `locate` has `locate_element` (`_storage/location.py`) work out the sum above.
"""

from __future__ import annotations

import ast
import math
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from colmajor._memory.dtypes import is_ml_dtype
from colmajor._memory.strides import Index
from colmajor._storage.description import SHOWN_BYTES, Span, dtype_in_words
from colmajor._storage.flat import FlatArray
from colmajor._storage.identify import wrong_format
from colmajor._storage.location import Location
from colmajor._storage.model import UnreadableError
from colmajor._storage.sources import File, Source
from colmajor._system import MAX_HEADER_BYTES, MAX_NESTING, MAX_RANK, StrPath, as_path
from colmajor._text import clipped, counted
from colmajor.errors import FormatError

MAGIC = b"\x93NUMPY"
_VERSION_OFFSET, _LENGTH_OFFSET = 6, 8
# For each version: the bytes that hold the header's length, and the header's encoding.
_VERSIONS = {(1, 0): (2, "Latin-1"), (2, 0): (4, "Latin-1"), (3, 0): (4, "UTF-8")}
_KEYS = ("descr", "fortran_order", "shape")
_ALIGNMENT, _OLD_ALIGNMENT = 64, 16
_GROWTH_DIGITS = 21  # NumPy leaves space for a length this long, so that a file can grow in place


@dataclass(frozen=True)
class Header:
    """What a .npy file says about its array.

    Attributes
    ----------
    version : tuple of int
        The format's version, such as ``(1, 0)``.
    dtype : numpy.dtype
    shape : tuple of int
    fortran_order : bool
        True if the payload is column-major.
    data_offset : int
        The byte at which the payload begins.
    """

    version: tuple[int, int]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    data_offset: int


def read_header(path: StrPath) -> Header:
    """Read the header of a .npy file, and none of its payload.

    Parameters
    ----------
    path : str or os.PathLike

    Returns
    -------
    Header
        With `version`, `dtype`, `shape`, `fortran_order` and `data_offset`.

    Raises
    ------
    FormatError
        If the file is not a .npy, is damaged, or holds less than its header promises.

    See Also
    --------
    colmajor.inspect : Show each field of the header beside its bytes.
    colmajor.locate : Find the bytes of one element.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.save("a.npy", np.zeros((2, 3), "<i8").T)
    >>> header = cm.npy.read_header("a.npy")
    >>> header.shape, header.fortran_order, header.data_offset
    ((3, 2), True, 128)
    """
    with File.open(as_path(path)) as file:
        header = parse_header(file)
        check_payload(array_after(header, file))
    return header


# ---- From a file to its array


def open_array(source: Source, label: str = "") -> FlatArray:
    """Return the array of a .npy, reading only its header. Raise FormatError if it is damaged."""
    return check_payload(array_after(parse_header(source), source, label))


def array_after(header: Header, source: Source, label: str = "") -> FlatArray:
    """Return the array that follows `header`, without checking that the file holds all of it.

    `label` is what messages call the array.
    """
    array_class = _PickledArray if header.dtype.hasobject else FlatArray
    order = "F" if header.fortran_order else "C"
    start = header.data_offset
    array = array_class(source, start, header.shape, header.dtype, order, label, ".npy")
    if header.dtype.hasobject:  # a pickle does not say how long it is, so it gets the rest
        array.nbytes = max((source.size or 0) - start, 0)
    array.fields = {
        "version": "{}.{}".format(*header.version),
        **array.fields,
        "data_offset": str(start),
        "spare bytes": str(array.trailing_bytes().size),
    }
    return array


def check_payload(array: FlatArray) -> FlatArray:
    """Return `array`, or raise FormatError if its file ends before its payload does."""
    name, size = array.source.name, array.source.size
    held = array.payload().size
    if array.dtype.hasobject and not held:
        raise FormatError(name, "cut off before the payload", size, "a pickle", "nothing")
    if held < array.nbytes:
        cause = "cut off: the header promises more than the file holds"
        expected = f"{counted(array.nbytes, 'byte')} of payload"
        raise FormatError(name, cause, size, expected, f"{held:,}")
    return array


class _PickledArray(FlatArray):
    """A payload of Python objects. Its bytes can be shown and compared, but never loaded."""

    def gather(self, *_: object, **__: object) -> None:
        raise UnreadableError(self.label, "holds a pickle, which is never loaded")

    def locate(self, index: Index) -> Location:
        """Raise UnreadableError, since a pickle does not lay its elements out in order."""
        cause = "the payload is a pickle of Python objects, so no element has bytes of its own"
        raise UnreadableError(self.source.name, cause)


# ---- The fields before the payload


def begins_as_npy(source: Source) -> bool:
    """Return whether `source` starts with the magic, or was cut off within it."""
    start = source.read(0, len(MAGIC))
    return bool(start) and MAGIC.startswith(start)


def parse_header(source: Source, spans: list[Span] | None = None) -> Header:
    """Read all that comes before the payload, and return it as a `Header`.

    A `Span` is a range of bytes with its meaning, as `inspect` shows it. Each field is appended to
    `spans` once it is understood, so after a FormatError the list holds all that could be read.
    """
    spans = [] if spans is None else spans
    version, start, length = _read_preamble(source, spans)
    encoding = _VERSIONS[version][1]
    data = source.read(start, length)
    entry_spans: list[Span] = []
    try:
        values = _read_dictionary(_HeaderText(source.name, data, start, encoding), entry_spans)
    except FormatError:
        if len(data) == length:  # or else the cut is the cause, and is reported below
            raise
    finally:
        if data:
            meaning = f"a Python dictionary, as {encoding} text"
            shown = data[:SHOWN_BYTES]
            spans.append(Span(start, len(data), "header", meaning, shown, tuple(entry_spans)))
    if len(data) < length:
        raise _cut_off_error(source.name, "header", start, length, len(data))

    dtype, shape = values["descr"], values["shape"]
    # NumPy refuses such a shape even for an empty array, so lengths of 0 do not count.
    if math.prod(side for side in shape if side) * max(dtype.itemsize, 1) > sys.maxsize:
        offset = next(span.offset for span in entry_spans if span.name == "shape")
        cause = "the header promises more than any file or array can hold"
        raise FormatError(source.name, cause, offset)
    return Header(version, dtype, shape, values["fortran_order"], data_offset=start + length)


def _read_preamble(source: Source, spans: list[Span]) -> tuple[tuple[int, int], int, int]:
    """Read the first three fields. Return the version, and the header's offset and length."""
    if not begins_as_npy(source):
        raise wrong_format(source, "a .npy file")
    magic = _read_field(source, 0, len(MAGIC), "magic")
    spans.append(Span(0, len(MAGIC), "magic", r"\x93NUMPY: this is a .npy file", magic))

    raw = _read_field(source, _VERSION_OFFSET, 2, "version")
    version, spelt = (raw[0], raw[1]), f"{raw[0]}.{raw[1]}"
    if version not in _VERSIONS:
        known = "1.0, 2.0 or 3.0"
        raise FormatError(source.name, "unknown .npy version", _VERSION_OFFSET, known, spelt)
    spans.append(Span(_VERSION_OFFSET, 2, "version", spelt, raw))

    width = _VERSIONS[version][0]
    raw = _read_field(source, _LENGTH_OFFSET, width, "header length")
    start, length = _LENGTH_OFFSET + width, int.from_bytes(raw, "little")
    if length > MAX_HEADER_BYTES:
        cause = "the header's length is past the limit"
        limit = f"at most {MAX_HEADER_BYTES:,} bytes"
        raise FormatError(source.name, cause, _LENGTH_OFFSET, limit, f"{length:,}")
    end = start + length
    meaning = f"{length}, little-endian: the payload begins at {start} + {length} = {end}"
    spans.append(Span(_LENGTH_OFFSET, width, "header length", meaning, raw))
    return version, start, length


def _read_field(source: Source, offset: int, length: int, field: str) -> bytes:
    """Return the bytes of a field, or raise FormatError if the file ends within it."""
    data = source.read(offset, length)
    if len(data) < length:
        raise _cut_off_error(source.name, field, offset, length, len(data))
    return data


def _cut_off_error(name: str, field: str, offset: int, length: int, held: int) -> FormatError:
    """Return the error for a field of `length` bytes, of which the file holds only `held`."""
    expected = f"{counted(length, 'byte')} of {field}"
    return FormatError(name, f"cut off in the {field}", offset + held, expected, f"{held:,}")


# ---- The header's dictionary

# The next token: a scalar, or else any word or character. Python 2 wrote u'x' for 'x', 3L for 3.
_TOKEN = re.compile(
    rb"""\s*+(?:
        (?P<scalar>
            [uUb]?(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+")          # a string
          | [-+]?[0-9]{1,30}[lL]?(?![\w.])                                   # an integer
          | [-+]?[0-9]{1,30}(?:\.[0-9]{1,30})?(?:e[-+][0-9]{1,3})?(?![\w.])  # a float
          | (?:True|False|None)\b
        )
      | (?P<other>\w{1,40}|.|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_MAX_BRACKETS = 2 * MAX_NESTING + 2  # each level of a dtype opens a list and a tuple
_MAX_VALUES = 200_000  # enough for 65,000 fields, and parsed in about a second


class _Literal(NamedTuple):
    """A key or a value of the dictionary, and the bytes of the file that spell it."""

    value: object
    start: int
    stop: int


def _read_dictionary(text: _HeaderText, spans: list[Span]) -> dict[str, Any]:
    """Return the header's three checked values by key, and append a span for each to `spans`."""
    values: dict[str, Any] = {}
    for key, literal in text.entries():
        if key.value not in _KEYS or key.value in values:
            expected = "'descr', 'fortran_order' and 'shape', once each"
            raise text.error("the header has a wrong key", key.start, key.stop, expected)
        name = str(key.value)
        try:
            values[name], meaning = _interpret(name, literal.value)
        except _WrongValueError as error:
            cause, expected = error.args
            raise text.error(cause, literal.start, literal.stop, expected) from None
        data = text.between(key.start, literal.stop)
        spans.append(Span(key.start, len(data), name, meaning, data[:SHOWN_BYTES]))
    missing = [repr(key) for key in _KEYS if key not in values]
    if missing:
        raise FormatError(text.file, f"the header lacks {' and '.join(missing)}", text.start)
    padding = text.between(text.position, text.stop)
    if padding:
        meaning = _padding_in_words(text.stop)
        spans.append(Span(text.position, len(padding), "padding", meaning, padding[:SHOWN_BYTES]))
    return values


def _padding_in_words(data_offset: int) -> str:
    """Say what the spaces at the end of the header achieve."""
    for alignment in (_ALIGNMENT, _OLD_ALIGNMENT):
        if data_offset % alignment == 0:
            return f"blank, so that the payload begins at a multiple of {alignment}"
    return "blank; the payload is not aligned"


class _HeaderText:
    """The header's text, which is read from left to right. All offsets are those of the file.

    `np.load` gives the whole text to `ast.literal_eval`. Here that gets only the strings and
    numbers, one at a time, for two reasons. It first builds a syntax tree of all that it is given,
    which takes 200 MiB and more for a header of 1 MiB. And `inspect` needs the offset of each
    entry, and all the entries that precede an error.
    """

    def __init__(self, file: str, data: bytes, start: int, encoding: str) -> None:
        self.file, self._data, self._encoding = file, data, encoding
        self.start, self.stop = start, start + len(data)
        self.position = start  # just past the last token that was read
        self._tokens = _TOKEN.finditer(data)
        self._token = next(self._tokens)  # the next one to be read
        self._values_read = 0

    def entries(self) -> Iterator[tuple[_Literal, _Literal]]:
        """Yield each key of the dictionary with its value."""
        self._expect(b"{")
        while not self._accept(b"}"):
            key = self._read_literal()
            self._expect(b":")
            yield key, self._read_literal()
            if not self._accept(b","):
                self._expect(b"}")
                break
        if self._token["other"] != b"":
            raise self._unexpected_token("only spaces after '}'")

    def between(self, start: int, stop: int) -> bytes:
        """Return the bytes between two offsets."""
        return self._data[start - self.start : stop - self.start]

    def error(self, cause: str, start: int, stop: int, expected: str) -> FormatError:
        """Return an error that quotes the text between two offsets."""
        found = self.between(start, stop).decode(self._encoding, "replace")
        return FormatError(self.file, cause, start, expected, clipped(found, 60))

    def _read_literal(self) -> _Literal:
        """Read one key or value of the dictionary."""
        start = self._token_offset()
        value = self._read_value(depth=0)
        return _Literal(value, start, self.position)

    def _read_value(self, depth: int) -> object:
        """Read a scalar, a tuple or a list, which lies within `depth` brackets."""
        start = self._token_offset()
        self._values_read += 1
        if self._values_read > _MAX_VALUES:
            cause = f"the header is past the limit of {_MAX_VALUES:,} values"
            raise FormatError(self.file, cause, start)
        if self._token["scalar"]:
            return self._read_scalar()
        closer = {b"(": b")", b"[": b"]"}.get(self._token["other"])
        if closer is None:
            raise self._unexpected_token("a string, a whole number, True, False, a tuple or a list")
        if depth >= _MAX_BRACKETS:
            cause = f"the header is nested past the limit of {MAX_NESTING} levels"
            raise FormatError(self.file, cause, start)
        self._advance()
        is_tuple = closer == b")"
        items = []
        while not self._accept(closer):
            items.append(self._read_value(depth + 1))
            if is_tuple and len(items) > MAX_RANK:
                raise FormatError(self.file, f"a shape is past the limit of {MAX_RANK} axes", start)
            if not self._accept(b","):
                self._expect(closer)
                if is_tuple and len(items) == 1:  # (3) is a number; only (3,) is a tuple
                    return items[0]
                break
        return tuple(items) if is_tuple else items

    def _read_scalar(self) -> object:
        """Read a string, a number, True, False or None."""
        try:
            source = self._token["scalar"].rstrip(b"lL").decode(self._encoding)
            # Python warns of an unknown escape. Only then touch the filters, which threads share.
            with warnings.catch_warnings(action="ignore") if "\\" in source else nullcontext():
                value = ast.literal_eval(source)
        except (SyntaxError, ValueError):  # such as a broken escape, or a null byte
            expected = f"a well-formed string in {self._encoding}, or a number"
            raise self._unexpected_token(expected) from None
        self._advance()
        return value

    def _token_offset(self) -> int:
        """Return the offset of the next token, past any spaces before it."""
        return self.start + self._token.start(self._token.lastindex or 0)

    def _advance(self) -> None:
        """Pass the next token."""
        self.position = self.start + self._token.end()
        self._token = next(self._tokens)

    def _accept(self, mark: bytes) -> bool:
        """Pass the next token if it is `mark`, and return whether it was."""
        if self._token["other"] != mark:
            return False
        self._advance()
        return True

    def _expect(self, mark: bytes) -> None:
        """Pass the next token, which must be `mark`."""
        if not self._accept(mark):
            raise self._unexpected_token(repr(mark.decode()))

    def _unexpected_token(self, expected: str) -> FormatError:
        """Return the error for a next token that does not belong there."""
        token = self._token[0].lstrip()
        found = repr(token[:40]).removeprefix("b") if token else "the end of the header"
        cause = "the header does not parse"
        return FormatError(self.file, cause, self._token_offset(), expected, found)


# ---- The three values

_TYPE_CODE = re.compile(r"[<>|=]?(\?|[A-Za-z]{1,12}[0-9]{0,10})(\[[0-9]{0,9}[A-Za-z]{1,7}\])?")
_MAX_ITEM_BYTES = 2**31 - 1  # NumPy's own limit
_NOT_A_DTYPE = "'descr' is not a dtype"


class _WrongValueError(Exception):
    """A value parses, but does not fit its key. The arguments are the cause and what would fit."""


def _interpret(key: str, value: object) -> tuple[object, str]:
    """Check the value of one key. Return what `Header` keeps of it, and its meaning in words."""
    if key == "descr":
        dtype = _to_dtype(value)
        code = f"{value!r} is " if isinstance(value, str) else ""
        return dtype, code + dtype_in_words(dtype)
    if key == "shape":
        shape = _checked_shape(value)
        return shape, f"{shape}: {counted(math.prod(shape), 'element')}"
    if value is True:
        return True, "True: column-major (F), the first index changes fastest"
    if value is False:
        return False, "False: row-major (C), the last index changes fastest"
    raise _WrongValueError("'fortran_order' is wrong", "True or False")


def _checked_shape(shape: object) -> tuple[int, ...]:
    """Return `shape` if it is a tuple of lengths, for the array or for one field."""
    if not isinstance(shape, tuple) or not all(type(n) is int and n >= 0 for n in shape):
        raise _WrongValueError("a shape is wrong", "a tuple of whole numbers, none negative")
    return shape


def _to_dtype(descr: object) -> np.dtype[Any]:
    """Return the dtype that the value of 'descr' describes."""
    try:
        dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(_checked_descr(descr, depth=0))
    except TypeError as error:
        cause = f"{_NOT_A_DTYPE}: {clipped(str(error), 80)}"
        raise _WrongValueError(cause, "type codes that NumPy knows here, such as '<f8'") from None
    except (ValueError, OverflowError) as error:
        expected = "an element of less than 2 GiB, whose fields' names and titles all differ"
        raise _WrongValueError(f"{_NOT_A_DTYPE}: {clipped(str(error), 80)}", expected) from None
    if dtype.subdtype:
        raise _WrongValueError(_NOT_A_DTYPE, "a type code or a list of fields")
    return dtype


def _checked_descr(descr: object, depth: int) -> Any:
    """Return `descr` in a form that is safe to give to NumPy. It lies within `depth` records."""
    match descr:
        case str():
            return _checked_type_code(descr)
        case list() if depth < MAX_NESTING:
            return [_checked_field(field, depth + 1) for field in descr]
        case list():
            raise _WrongValueError("'descr' is nested too deep", f"{MAX_NESTING} levels at most")
        case (base, shape):  # a subarray, whose shape may be a bare length
            lengths = (shape,) if type(shape) is int else shape
            return _checked_descr(base, depth), _checked_shape(lengths)
    raise _WrongValueError(_NOT_A_DTYPE, "a type code or a list of fields")


def _checked_field(field: object, depth: int) -> tuple[object, object]:
    """Return one field of a record as (name, descr), in a form that is safe to give to NumPy."""
    match field:
        case (str() | tuple((_, str())) as name, descr):
            return name, _checked_descr(descr, depth)
        case (str() | tuple((_, str())) as name, descr, shape):
            return name, _checked_descr((descr, shape), depth)
    expected = "fields as (name, type) or (name, type, shape), where a name may be (title, name)"
    raise _WrongValueError(_NOT_A_DTYPE, expected)


def _checked_type_code(code: str) -> str:
    """Return a plain type code, such as '<f8' or '<M8[3s]', as today's NumPy spells it.

    `np.dtype` understands much more than that, and some of it is unsafe: 'M8[s/0]' kills the
    process with a division by zero.
    """
    match = _TYPE_CODE.fullmatch(code)
    if match is None:
        raise _WrongValueError(_NOT_A_DTYPE, "a type code such as '<f8'")
    letter, digits = match[1][0], match[1][1:]
    # Some versions of NumPy let the size of a very long string wrap around.
    character_bytes = 4 if letter == "U" else 1
    if digits.isdigit() and int(digits) * character_bytes > _MAX_ITEM_BYTES:
        raise _WrongValueError(_NOT_A_DTYPE, "an element of less than 2 GiB")
    return code.replace("a", "S", 1) if letter == "a" else code  # "a" is an old name for "S"


# ---- Writing


def can_save(dtype: np.dtype[Any]) -> bool:
    """Return whether a .npy can hold this dtype.

    Objects would take a pickle, and bfloat16 would come back as two raw bytes.
    """
    return not (dtype.hasobject or is_ml_dtype(dtype))


def encode_header(dtype: np.dtype[Any], shape: tuple[int, ...], fortran_order: bool) -> bytes:
    """Return all the bytes that go before the payload, exactly as `np.save` writes them."""
    descr = np.lib.format.dtype_to_descr(np.lib.format.drop_metadata(dtype))
    # Without two axes longer than 1, both orders are the same.
    fortran_order = fortran_order and sum(side > 1 for side in shape) > 1 and 0 not in shape
    text = f"{{'descr': {descr!r}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}"
    if shape:
        slowest_length = shape[-1] if fortran_order else shape[0]  # the one that appending changes
        text += " " * (_GROWTH_DIGITS - len(str(slowest_length)))
    for version, (width, encoding) in _VERSIONS.items():  # the oldest version that can hold it
        try:
            body = text.encode(encoding)
            unpadded_end = _LENGTH_OFFSET + width + len(body) + len(b"\n")
            body += b" " * (_ALIGNMENT - unpadded_end % _ALIGNMENT) + b"\n"
            return MAGIC + bytes(version) + len(body).to_bytes(width, "little") + body
        except (UnicodeEncodeError, OverflowError):
            continue
    raise ValueError(f"no .npy header can hold the dtype {dtype}")
