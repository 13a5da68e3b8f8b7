"""A file with no header, read as the controls say."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from colmajor._memory.dtypes import dtype_code
from colmajor._operations.guess.search import guess_file
from colmajor._storage.description import Description, Fields, span_in
from colmajor._storage.identify import signature
from colmajor._storage.model import Document, StoredArray
from colmajor._storage.sources import File
from colmajor._text import counted
from colmajor.formats._registry import open_raw
from colmajor.views._draw.hexlines import LINE_BYTES

DTYPES = ["u1", "i1"] + [
    order + kind for kind in ("u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16")
    for order in "<>"
]  # fmt: skip
MAX_CHANNELS = 4
_MAX_BYTES = 1 << 56  # more than any file has, and too few to overflow an int64


@dataclass(frozen=True)
class DumpLayout:
    """One way to read a dump."""

    dtype: np.dtype[Any]
    offset: int
    inner: tuple[int, ...]  # the axes after the first
    length: int | None = None  # of the first, if guessed; otherwise as long as the file allows

    def __post_init__(self) -> None:
        if not 0 <= self.offset < _MAX_BYTES:
            raise ValueError(f"the offset cannot be {self.offset:,}")

    @property
    def code(self) -> str:
        """The dtype as one types it, such as "<f4"."""
        return dtype_code(self.dtype).lstrip("|")

    @property
    def channels(self) -> int:
        """The length of the last axis if it is short enough to be channels, and otherwise 1."""
        return self.inner[-1] if len(self.inner) > 1 and self.inner[-1] <= MAX_CHANNELS else 1

    @property
    def width(self) -> int:
        """The pixels in a row."""
        return self.inner[-2 if self.channels > 1 else -1] if self.inner else 1

    def with_pixels(self, width: int, channels: int) -> Self:
        """Return a layout of as many rows as fit, each of `width` pixels with these channels."""
        if not 1 <= width < _MAX_BYTES // self.dtype.itemsize:
            raise ValueError(f"the width cannot be {width:,}")
        if not 1 <= channels <= MAX_CHANNELS:
            raise ValueError(f"a pixel can have 1 to {MAX_CHANNELS} channels, not {channels:,}")
        return replace(self, inner=(width, channels) if channels > 1 else (width,), length=None)

    def shape_in(self, size: int) -> tuple[tuple[int, ...], int]:
        """Return the shape in a file of this size, and how many bytes are left over."""
        step, room = math.prod(self.inner) * self.dtype.itemsize, max(size - self.offset, 0)
        count = min(room // step, self.length or room)
        return (count, *self.inner), room - count * step

    def arguments(self, size: int) -> tuple[str, tuple[int, ...], int | None]:
        """Return the dtype, shape and offset of the `Raw` that reads a file of this size so."""
        shape, spare = self.shape_in(size)
        return self.code, shape, self.offset if self.offset or spare else None  # 0 allows a rest

    def code_for(self, path: str, size: int) -> tuple[str, str]:
        """Return that `Raw` as a line of code, and a remark on it, or ""."""
        (dtype, shape, offset), spare = self.arguments(size), self.shape_in(size)[1]
        placed = "" if offset is None else f", offset={offset}"
        code = f"cm.Raw({path!r}, {dtype!r}, {shape}{placed})"
        if self.offset > size:
            return code, "The offset is past the end of the file."
        return code, f"{counted(spare, 'byte')} left over." if spare else ""


def guessed_layouts(path: Path) -> list[DumpLayout]:
    """Return the layouts that `guess` finds for a file, the best first."""
    return [
        DumpLayout(x.dtype, x.offset, x.shape[1:], x.shape[0]) for x in guess_file(path).layouts
    ]


def as_bytes(size: int) -> DumpLayout:
    """Return the layout for when there is no guess: bytes, in rows as long as a hexdump's."""
    return DumpLayout(np.dtype(np.uint8), 0, (LINE_BYTES,) if size >= LINE_BYTES else ())


class Dump(Document):
    """A file with no header. It is read by the very `Raw` that is offered, so the two agree."""

    has_names = False

    def __init__(self, path: Path, layout: DumpLayout) -> None:
        super().__init__(path)
        self._file, self._layout = self.resources.enter_context(File.open(path)), layout

    def array(self, name: str | None = None) -> StoredArray:
        raw = open_raw(self.path, *self._layout.arguments(self._file.size))
        return self.resources.enter_context(raw).array()

    def describe(self, name: str | None = None) -> Description:
        """Describe the file as three fields: before, in and after the array."""
        file, start = self._file, self._layout.offset
        end = max(file.size - self._layout.shape_in(file.size)[1], start)
        spans = (
            span_in(file, 0, start, "skipped", "before the offset"),
            span_in(file, start, end, "data", "the elements"),
            span_in(file, end, file.size, "left over", "after the last row"),
        )
        kind = signature(file.read(0, 512)) or "no header"
        return Description(self.path.name, kind, {}, (Fields("", spans),))
