"""MATLAB's .mat files of versions 5 to 7, which `save` writes by default.

The header has 128 bytes: text, the offset of the objects' data, the version, and "IM" if the file
is little-endian or else "MI". Then come *elements*: a type and a length, of four bytes each, and
data that is padded to eight. Up to four bytes of data may share eight with a shorter tag.

Each variable is an element of the type *matrix*, or a zlib stream of one. In it are more elements:
the class with its flags, the shape, the name, and then by the class:

===========  ===============================================================================
numbers      the real parts in F order, and the imaginary ones if it is complex. They may be
             stored in a narrower type, as a double of whole numbers often is
char         the characters, mostly in UTF-8 or UTF-16
cell         a matrix for each cell
struct       the length of a field's name, the names, and a matrix for each field of each struct
sparse       `ir`, `jc`, and then as for numbers
===========  ===============================================================================

The arrays get the same names as those of version 7.3: see _storage/matlab.py.
"""

import io
import math
import struct
from collections import Counter
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from colmajor._storage.matlab import CLASSES, element_name, object_error
from colmajor.formats._interface import Array, Contents, Field, register

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED, _UTF8 = 14, 15, 16
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 12: "i8", 13: "u8"}
_TYPES |= {7: "f4", 9: "f8", _UTF8: "u1", 17: "u2", 18: "u4"}  # the last are UTF-16 and UTF-32
_NAMES = """cell struct object char sparse double single int8 uint8 int16 uint16 int32 uint32 int64
    uint64 function_handle opaque"""
_CLASSES = dict(enumerate(_NAMES.split(), 1))
_IS_COMPLEX, _IS_LOGICAL = 0x800, 0x200
_MAX_MATRICES, _MAX_DEPTH, _MAX_AXES, _MAX_NAME = 200_000, 32, 64, 1000


def _is_matlab_5(start: bytes) -> bool:
    return start[124:128] in (b"\0\1IM", b"\1\0MI") or start.startswith(b"MATLAB 5.0")


@register("MATLAB 5", _is_matlab_5)
def read_matlab(file: Any) -> Contents:
    """Go through the variables. A compressed array of numbers is unpacked only up to its data."""
    text, objects, mark = struct.unpack("116s8s2x2s", file.read(_HEADER_BYTES))
    order, endian = ("<", "little") if mark == b"IM" else (">", "big")
    fields = [
        Field("text", 0, 116, text.decode("latin-1").strip(" \0")),
        Field("subsystem", 116, 8, "the offset of the objects' data, if there are any"),
        Field("version", 124, 4, f"5, {endian}-endian"),
    ]
    walker, start = _Walker(order), _HEADER_BYTES
    while tag := file.read(8):
        kind, length = struct.unpack(f"{order}2I", tag)
        walker.file, walker.zlib = file, None
        file.seek(start)
        if kind == _COMPRESSED:
            walker.file, walker.zlib = file.unpacked(start + 8, length), (start + 8, length)
        if start != struct.unpack(f"{order}Q", objects)[0]:
            name = walker.matrix("", 0)
            if walker.zlib and not isinstance(walker.arrays.get(name), Array | str):
                walker.file.seek(0, io.SEEK_END)  # to the checksum, which covers what was decoded
            what = f"a {'zlib stream' if walker.zlib else 'matrix'} of {length:,} bytes"
            is_unread = isinstance(walker.arrays.get(name), str)  # then the field is all of it
            fields.append(Field(name, start, 8 + (length if is_unread else 0), what))
        start = file.seek(start + 8 + length)
    return Contents(walker.arrays, fields, sparse=walker.sparse)


class _Element(NamedTuple):
    """An element's type, where its data is, and where the next element begins."""

    kind: int
    offset: int
    length: int
    end: int


class _Walker:
    """Goes through matrices, and collects the arrays in them."""

    file: Any  # the file itself or, with `zlib`, the unpacked stream at that place
    zlib: tuple[int, int] | None

    def __init__(self, order: str) -> None:
        self.arrays: dict[str, Any] = {}
        self.sparse: list[str] = []
        self._order = order
        self._taken: Counter[str] = Counter()

    def _next(self) -> _Element:
        """Read a tag. Seeking costs nothing, so the file is left at the next one."""
        start = self.file.tell()
        (kind,) = struct.unpack(f"{self._order}I", self.file.read(4))
        if kind >> 16:  # the short form has the length in the upper half
            element = _Element(kind & 0xFFFF, start + 4, min(kind >> 16, 4), start + 8)
        else:
            (length,) = struct.unpack(f"{self._order}I", self.file.read(4))
            element = _Element(kind, start + 8, length, start + 8 + length + -length % 8)
        self.file.seek(element.end)
        return element

    def _dtype(self, element: _Element) -> np.dtype[Any]:
        if element.kind not in _TYPES:
            raise ValueError(f"an element of the type {element.kind} holds no numbers")
        return np.dtype(self._order + _TYPES[element.kind])

    def _bytes(self, element: _Element) -> bytes:
        self.file.seek(element.offset)
        (data,) = struct.unpack(f"{element.length}s", self.file.read(element.length))
        self.file.seek(element.end)
        return bytes(data)

    def _integers(self, most: int) -> list[int]:
        """Read the next element as a few counts."""
        element = self._next()
        dtype = self._dtype(element)
        if dtype.kind == "f" or not 0 < element.length <= most * dtype.itemsize:
            raise ValueError("a matrix has a damaged class or shape")
        return list(np.frombuffer(self._bytes(element), dtype).tolist())

    def _text(self) -> str:
        return self._bytes(self._next()).decode()

    def matrix(self, name: str, depth: int) -> str:
        """Read the next matrix, and return its name. Only a variable has one of its own."""
        element = self._next()
        if element.kind != _MATRIX:
            raise ValueError(f"an element of the type {element.kind} is where a matrix should be")
        if depth > _MAX_DEPTH or len(self._taken) >= _MAX_MATRICES:
            raise ValueError(f"it is past {_MAX_MATRICES:,} arrays or {_MAX_DEPTH} levels of them")
        if not element.length:
            self.arrays[self._unique(name)] = np.empty((0, 0))
            return name
        self.file.seek(element.offset)
        flags = self._integers(2)[0]
        kind = _CLASSES.get(flags & 0xFF, "unknown")
        shape = [] if kind == "opaque" else self._integers(_MAX_AXES)
        own_name = self._text()
        name = self._unique(name or own_name)
        if min(shape, default=0) < 0:
            raise ValueError(f"the shape of {name!r} is {tuple(shape)}")
        if kind in ("cell", "struct"):
            self._container(name, shape, kind == "struct", depth)
        elif kind == "sparse":
            self._sparse(name, shape, flags)
        elif kind in CLASSES:
            self.arrays[name] = self._numbers(shape, kind, flags)
        else:
            if kind == "opaque":
                self._text()  # the system of classes that it belongs to
            kind = self._text() if kind in ("object", "opaque") else kind
            self.arrays[name] = object_error(name, kind).cause
        if self.file.tell() > element.end:
            raise ValueError(f"the contents of {name!r} are longer than it is")
        self.file.seek(element.end)
        return name

    def _unique(self, name: str) -> str:
        """Number a name that comes again, as SciPy does with the fields of a struct."""
        if len(name) > _MAX_NAME:
            raise ValueError(f"a name is past the limit of {_MAX_NAME:,} characters")
        self._taken[name] += 1
        group, slash, leaf = name.rpartition("/")
        before = self._taken[name] - 1
        return self._unique(f"{group}{slash}_{before}_{leaf}") if before else name

    def _container(self, name: str, shape: list[int], is_struct: bool, depth: int) -> None:
        """Read the cells of a cell array, or the fields of each struct."""
        endings = [""]
        if is_struct:
            width, names = max(self._integers(1)[0], 1), self._bytes(self._next())
            keys = (names[at : at + width] for at in range(0, len(names), width)[:_MAX_MATRICES])
            endings = ["/" + key.partition(b"\0")[0].decode() for key in keys]
        count = math.prod(shape)
        if not (count and endings):
            self.arrays[name] = np.empty((0, 0) if count else shape)
        elif count > _MAX_MATRICES:
            self.arrays[name] = f"it has more than {_MAX_MATRICES:,} elements"
        else:
            for index in product(*map(range, reversed(shape))):  # the first axis is the fastest
                item = name if is_struct and count == 1 else f"{name}/{element_name(index[::-1])}"
                for ending in endings:
                    self.matrix(item + ending, depth + 1)

    def _numbers(self, shape: list[int], kind: str, flags: int) -> Any:
        """Return the next one or two elements as an array of the class `kind`."""
        element, dtype = self._next(), "bool" if flags & _IS_LOGICAL else CLASSES[kind]
        if kind == "char" and not element.length and math.prod(shape) == 1:
            return np.full(shape, " ")  # some writers leave out a lone space
        is_utf8 = kind == "char" and element.kind == _UTF8
        if is_utf8 and not (data := self._bytes(element)).isascii():
            return _characters(data, shape)
        if flags & _IS_COMPLEX:
            dtype, imaginary = "c8" if kind == "single" else "c16", self._array(self._next(), shape)
            return replace(self._array(element, shape), value_dtype=dtype, imaginary=imaginary)
        return replace(self._array(element, shape), value_dtype=dtype)

    def _array(self, element: _Element, shape: list[int]) -> Array:
        """Return an element's data with a shape. Only a sparse matrix's vectors have spare room."""
        dtype = self._dtype(element)
        spare = element.length - math.prod(shape) * dtype.itemsize
        if spare < 0 or (spare and len(shape) > 1):
            raise ValueError(f"{element.length:,} bytes do not fit the shape {tuple(shape)}")
        return Array(element.offset, shape, dtype, order="F", zlib=self.zlib)

    def _sparse(self, name: str, shape: list[int], flags: int) -> None:
        """Read a sparse matrix. The last number of `jc` says how many values it has."""
        _, columns = shape
        ir, jc = self._next(), self._next()
        starts, dtype = self._array(jc, [columns + 1]), self._dtype(jc)
        last = jc._replace(offset=jc.offset + columns * dtype.itemsize, length=dtype.itemsize)
        count = int(np.frombuffer(self._bytes(last), dtype)[0])
        if flags & _IS_LOGICAL:  # MATLAB writes a byte for each, but calls them doubles
            element = self._next()
            if element.length < count * self._dtype(element).itemsize:
                element = element._replace(kind=_UTF8)
            data = replace(self._array(element, [count]), value_dtype=bool)
        else:
            data = self._numbers([count], "double", flags)
        self.arrays[f"{name}/data"] = data
        self.arrays[f"{name}/ir"] = replace(self._array(ir, [count]), value_dtype="u8")
        self.arrays[f"{name}/jc"] = replace(starts, value_dtype="u8")
        self.arrays[f"{name}/shape"] = np.array(shape, np.int64)
        self.sparse.append(name)


def _characters(data: bytes, shape: list[int]) -> Any:
    """Decode UTF-8, whose characters have no fixed places. If that fails, say why."""
    try:
        return np.array(list(data.decode()), "U1").reshape(shape, order="F")
    except ValueError as error:
        return f"its text is damaged: {error}"
