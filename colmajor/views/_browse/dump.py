"""A file with no header, read as the controls say."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from colmajor._memory.dtypes import dtype_code
from colmajor._operations.guess.search import guess_file
from colmajor._storage.description import Description, Fields, span_in
from colmajor._storage.flat import FlatArray
from colmajor._storage.identify import signature
from colmajor._storage.model import Document
from colmajor._storage.sources import File
from colmajor._text import counted
from colmajor.views._draw.hexlines import LINE_BYTES

DTYPES = ["u1", "i1"] + [
    order + kind for kind in ("u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16")
    for order in "<>"
]  # fmt: skip
_MAX_CHANNELS = 4
_MAX_BYTES = 1 << 56  # more than any file has, and too few to overflow an int64


@dataclass(frozen=True)
class DumpLayout:
    """One way to read a dump. The first axis is as long as the file allows."""

    dtype: np.dtype[Any]
    offset: int
    inner: tuple[int, ...]  # the other axes

    def __post_init__(self) -> None:
        if not 0 <= self.offset < _MAX_BYTES:
            raise ValueError(f"the offset cannot be {self.offset:,}")

    @property
    def code(self) -> str:
        """The dtype as one types it, such as "<f4"."""
        return dtype_code(self.dtype).lstrip("|")

    @property
    def channels(self) -> tuple[int, ...]:
        """The last axis if it is short enough to be channels, and otherwise ()."""
        return self.inner[-1:] if len(self.inner) > 1 and self.inner[-1] <= _MAX_CHANNELS else ()

    @property
    def width(self) -> int:
        """The pixels in a row."""
        return self.inner[-1 - len(self.channels)] if self.inner else 1

    def with_width(self, width: int) -> Self:
        """Return a layout of rows and columns with this width, and the same channels."""
        if not 1 <= width < _MAX_BYTES // self.dtype.itemsize:
            raise ValueError(f"the width cannot be {width:,}")
        return replace(self, inner=(width, *self.channels))

    def shape_in(self, size: int) -> tuple[tuple[int, ...], int]:
        """Return the shape in a file of this size, and how many bytes are left over."""
        step = math.prod(self.inner) * self.dtype.itemsize
        count, spare = divmod(max(size - self.offset, 0), step)
        return (count, *self.inner), spare

    def code_for(self, path: str, size: int) -> tuple[str, str]:
        """Return the `Raw` that reads a file in this way, and a remark on it, or ""."""
        shape, spare = self.shape_in(size)
        offset = f", offset={self.offset}" if self.offset or spare else ""  # even 0 allows a rest
        code = f"cm.Raw({path!r}, {self.code!r}, {shape}{offset})"
        if self.offset > size:
            return code, "The offset is past the end of the file."
        return code, f"{counted(spare, 'byte')} left over." if spare else ""


def guessed_layouts(path: Path) -> list[DumpLayout]:
    """Return the layouts that `guess` finds for a file, the best first."""
    return [DumpLayout(x.dtype, x.offset, x.shape[1:]) for x in guess_file(path).layouts]


def as_bytes(size: int) -> DumpLayout:
    """Return the layout for when there is no guess: bytes, in rows as long as a hexdump's."""
    return DumpLayout(np.dtype(np.uint8), 0, (LINE_BYTES,) if size >= LINE_BYTES else ())


class Dump(Document):
    """A file with no header, as a document of one array."""

    has_names = False

    def __init__(self, path: Path, layout: DumpLayout) -> None:
        super().__init__(path)
        self._file, self._layout = self.resources.enter_context(File.open(path)), layout

    def array(self, name: str | None = None) -> FlatArray:
        """Return the array, with as many whole rows as the file holds."""
        shape, _ = self._layout.shape_in(self._file.size)
        return FlatArray(self._file, self._layout.offset, shape, self._layout.dtype)

    def describe(self, name: str | None = None) -> Description:
        """Describe the file as three fields: before, in and after the array."""
        array, file = self.array(), self._file
        end = array.start + array.nbytes
        spans = (
            span_in(file, 0, array.start, "skipped", "before the offset"),
            span_in(file, array.start, end, "data", "the elements"),
            span_in(file, end, file.size, "left over", "too few bytes for another row"),
        )
        kind = signature(file.read(0, 512)) or "no header"
        return Description(self.path.name, kind, {}, (Fields("", spans),))
