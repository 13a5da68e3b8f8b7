"""Make a `Document` of what a registered reader declares, and trust none of it unchecked."""

import io
import operator
import struct
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array as Values, as_dtype
from colmajor._memory.strides import Index, contiguous_strides
from colmajor._storage.derived import Derived, interpreted
from colmajor._storage.description import (
    MAX_PREVIEW_BYTES,
    SHOWN_BYTES,
    Description,
    Fields,
    Section,
    Span,
    Table,
    bytes_to_show,
    dtype_name,
)
from colmajor._storage.flat import StridedArray, array_fields
from colmajor._storage.location import Location
from colmajor._storage.matlab import Sparse
from colmajor._storage.meaning import Meaning, cf_meaning
from colmajor._storage.model import (
    Dimension,
    Document,
    Entry,
    Group,
    Openers,
    StoredArray,
    UnreadableError,
    as_fields,
    choose_name,
    entry_label,
)
from colmajor._storage.read import read_all
from colmajor._storage.sources import (
    Buffer,
    Decompressed,
    Source,
    SourceFile,
    Window,
    open_decompressed,
)
from colmajor._text import byte_size, counted, more
from colmajor.errors import FormatError, without_file
from colmajor.formats._interface import Array, Contents, Field, Registered

MAX_READ_BYTES = 100_000_000  # by a reader, in all
_MAX_NAME = 1000
_MAX_ROWS, _MAX_FIELDS = 50, 200  # in a description


@dataclass
class _Reads:
    """What a reader has read, of the file and of the streams in it."""

    nbytes: int = 0
    fell_short: bool = False  # did its last read meet the end?


class _HeaderFile(SourceFile):
    """The file that a reader gets. A damaged length cannot make it take much memory."""

    def __init__(self, source: Source, reads: _Reads) -> None:
        super().__init__(source)
        self._reads = reads

    def read(self, size: int | None = -1) -> bytes:
        allowed = MAX_READ_BYTES - self._reads.nbytes
        wanted = sys.maxsize if size is None or size < 0 else size
        data = self.source.read(self.tell(), min(wanted, allowed + 1))
        if len(data) > allowed:
            raise ValueError(f"its header is past the limit of {MAX_READ_BYTES:,} bytes")
        self.seek(len(data), io.SEEK_CUR)
        self._reads.nbytes += len(data)
        self._reads.fell_short = len(data) < (size or 0)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self.source.size is None:
            self.source.verify()  # which finds a stream's size
        return super().seek(operator.index(offset), whence)

    def unpacked(self, offset: int, length: int) -> "_HeaderFile":
        """Return the unpacked bytes of the zlib stream in this range, as another file."""
        return _HeaderFile(_zlib_stream(self.source, offset, length), self._reads)


class _ZlibStream(Decompressed):
    """A compressed part of a file, of which no byte is one element's."""

    def in_file(self, location: Location) -> Location:
        note = f"the zlib stream that holds it; unpacked, it is at {location.note}"
        return self.packed.in_file(Location(0, self.packed.size or 0, False, note))

    def __del__(self) -> None:
        self.close()  # it may have made a copy on disk, and the arrays that shared it are gone


def _zlib_stream(source: Source, offset: int, length: int) -> _ZlibStream:
    return _ZlibStream(Window(source, offset, length), "zlib")


class _Decoded(Buffer):
    """Values that the reader has worked out."""

    def in_file(self, location: Location) -> Location:
        raise ValueError(f"{self.name}: it is decoded, and its elements have no bytes of their own")


class _DeclaredArray(StridedArray):
    """An `Array` in its source."""

    def __init__(self, source: Source, declared: Array, label: str, format_name: str) -> None:
        self._declared, self.label = declared, label
        dtype, shape = as_dtype(declared.dtype), tuple(map(operator.index, declared.shape))
        if dtype.hasobject or dtype.subdtype or not dtype.itemsize:
            raise ValueError(f"a file cannot hold elements of the dtype {dtype}")
        if len(declared.dimensions) not in (0, len(shape)):
            raise ValueError(f"the dimensions {declared.dimensions} are not one for each axis")
        strides = contiguous_strides(shape, dtype.itemsize, declared.order)
        if declared.strides is not None:
            strides = tuple(map(operator.index, declared.strides))
        super().__init__(source, operator.index(declared.offset), shape, dtype, strides)
        self.check_size()
        self.fields = array_fields(format_name, shape, dtype, self.order)
        self.fields |= as_fields(self.attributes())
        if declared.dimensions:
            self.fields["dimensions"] = ", ".join(declared.dimensions)

    def check_size(self) -> None:
        """Raise unless the source can hold the array. A stream's size is known once it is read."""
        size = self.source.max_size()
        if size is not None and self.end > max(size, self.first if 0 in self.shape else 0):
            sizes = counted(self.end, "byte"), f"at most {size:,}"
            raise UnreadableError(self.label, "cut off, or its header is wrong", None, *sizes)

    def verify(self) -> None:
        super().verify()
        self.check_size()

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        return None if isinstance(self.source, _Decoded) else super().index_at(offset)

    def attributes(self) -> Mapping[str, Any]:
        return self._declared.attributes or {}

    def dimension_names(self) -> tuple[str, ...]:
        return tuple(self._declared.dimensions)

    def _stated_meaning(self) -> Meaning | None:
        given, stored = self._declared, self.dtype
        missing = () if given.missing is None else (given.missing,)
        dtype = stored
        if given.scale is not None or given.add is not None:
            dtype = np.result_type(stored, np.float64)
        elif missing or given.imaginary:
            dtype = np.result_type(stored, np.complex64 if given.imaginary else np.float32)
        if given.value_dtype is not None:
            dtype = as_dtype(given.value_dtype)
        meaning = Meaning(dtype.newbyteorder("="), given.scale, given.add, missing)
        if meaning != Meaning(stored.newbyteorder("=")):
            return meaning
        return cf_meaning(self.attributes(), stored)


class _Complex(Derived):
    """Real and imaginary parts that lie apart, as one array of records."""

    def __init__(self, real: _DeclaredArray, imaginary: _DeclaredArray) -> None:
        super().__init__(real)
        if real.shape != imaginary.shape:
            raise ValueError("its real and imaginary parts differ in shape")
        self.parts = {"real": real, "imag": imaginary}
        self.dtype = np.dtype([(name, part.dtype) for name, part in self.parts.items()])

    def read_into(self, out: Values, block: Block) -> None:
        values = np.empty_like(out, self.dtype)
        for name, part in self.parts.items():
            part.read_into(values[name], block)
        copy_into(out, values)

    def meaning(self) -> Meaning | None:
        return self.stored.meaning()

    def locate(self, index: Index) -> Location:
        real, imaginary = (part.locate(index) for part in self.parts.values())
        return replace(real, note=f"its real part: {real.note}; the imaginary: {imaginary.note}")

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        return self.parts["real"].index_at(offset) or self.parts["imag"].index_at(offset)


class DeclaredFile(Document):
    """An open file of a registered format."""

    is_whole_file = False  # nothing could write its header again

    def __init__(self, path: Path, kind: Registered) -> None:
        super().__init__(path)
        self._kind = kind
        self._source = self.resources.enter_context(open_decompressed(path))
        # The arrays in one stream share it, so that it is unpacked once. Only the last is kept.
        self._stream = lru_cache(1)(partial(_zlib_stream, self._source))

    @property
    def _contents(self) -> Contents:
        return self.cached("contents", self._read_header)

    def _read_header(self) -> Contents:
        """Call the reader, and turn whatever goes wrong in it into a FormatError."""
        reads, name = _Reads(), self._kind.name
        try:
            contents = self._kind.reader(_HeaderFile(self._source, reads))
            reads.fell_short = False
            if not isinstance(contents, Contents):
                raise TypeError(f"a reader returns Contents, not {type(contents).__name__}")
            for key in contents.arrays:
                if not key.strip("/") or len(key) > _MAX_NAME:
                    raise ValueError(f"an array's name is empty, or over {_MAX_NAME:,} characters")
            if any(field.offset < 0 or field.length < 0 for field in contents.fields):
                raise ValueError("a field has a negative offset or length")
        except FormatError:
            raise
        except Exception as error:
            cause = f"cannot be read as {name}: {error}"
            if reads.fell_short:
                cause = f"cut off in its {name} header, or a length in that is wrong"
            elif not isinstance(error, ValueError | struct.error | OSError):
                line = traceback.extract_tb(error.__traceback__)[-1]
                place = f"line {line.lineno} of {line.name}"
                cause = f"the reader of {name} failed in {place}: {error!r}"
            raise FormatError(self.path, cause) from error
        return contents

    def check(self) -> None:
        for field in self._contents.fields:
            if field.offset + field.length > (self._source.max_size() or sys.maxsize):
                raise FormatError(self.path, f"cut off in the field {field.name!r}", field.offset)

    @cached_property
    def _names(self) -> dict[str, None]:
        """The names of all entries, each group before what it holds."""
        names = dict.fromkeys(["/"])
        for name in self._contents.arrays:
            groups = (name[:end] for end, letter in enumerate(name) if letter == "/" and end)
            names |= dict.fromkeys([*groups, name])
        return names

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        return Openers(self._names, self._open)

    @property
    def sole_name(self) -> str | None:
        arrays = self._contents.arrays
        is_alone = len(self._names) == 2 and not self._contents.attributes
        return next(iter(arrays)) if is_alone and not self._contents.dimensions else None

    def array(self, name: str | None = None) -> StoredArray:
        contents = self._contents
        if name and name in contents.sparse:
            parts = [interpreted(self.array(f"{name}/{x}")) for x in ("shape", "data", "ir", "jc")]
            return Sparse(entry_label(self.path, name), int(read_all(parts[0])[0]), *parts[1:])
        name = choose_name(self.path, name, contents.arrays)
        declared, label = contents.arrays[name], entry_label(self.path, name)
        if isinstance(declared, str):
            raise UnreadableError(label, declared)
        try:
            array = self._in_source(declared, label)
            if imaginary := getattr(declared, "imaginary", None):
                return _Complex(array, self._in_source(imaginary, label))
        except FormatError:
            raise
        except (TypeError, ValueError) as error:
            raise UnreadableError(label, f"cannot be read as {self._kind.name}: {error}") from None
        return array

    def _in_source(self, declared: object, label: str) -> _DeclaredArray:
        """Return an `Array` in the bytes that hold it, or a NumPy array in its own."""
        source = self._source
        if isinstance(declared, np.ndarray):
            source = _Decoded(label, memoryview(declared.tobytes()))
            declared = Array(0, declared.shape, declared.dtype)
        if not isinstance(declared, Array):
            raise TypeError(f"an array is declared as an Array, not as {type(declared).__name__}")
        if declared.zlib:
            source = self._stream(*declared.zlib)
            if (source.packed.size or 0) < declared.zlib[1]:
                raise UnreadableError(label, "cut off in its zlib stream")
        return _DeclaredArray(source, declared, label, self._kind.name)

    def _open(self, name: str) -> Entry:
        contents = self._contents
        if name in contents.arrays:
            return self.array(name)
        if name != "/":
            return Group(entry_label(self.path, name), self._kind.name, {})
        top = Group(self.path.name, self._kind.name, contents.attributes or {})
        top.dimensions = {key: Dimension(*x) for key, x in (contents.dimensions or {}).items()}
        return top

    # Describing

    def describe(self, name: str | None = None) -> Description:
        """Describe the file, or one array in it closely. One that is alone is always so."""
        packing = self._source.compression
        kind = self._kind.name + (f", compressed with {packing}" if packing else "")
        facts = {"file size": byte_size(self.path.stat().st_size)}
        try:
            contents = self._contents
        except FormatError as error:
            return Description(self.path.name, kind, facts, (), (without_file(error),))
        names = list(contents.arrays)
        if name in contents.sparse:
            names = [each for each in names if each.startswith(f"{name}/")]
        elif name is not None:
            names = [choose_name(self.path, name, names)]
        rows, problems, array = [], [], None
        for number, each in enumerate(names):
            try:
                limit = MAX_PREVIEW_BYTES // min(len(names), _MAX_ROWS) if number < _MAX_ROWS else 0
                array = self._checked(each, limit, facts)
                meaning = str(array.meaning() or "")
                rows.append((each, str(array.shape), dtype_name(array.dtype), meaning))
            except FormatError as error:
                rows.append((each, "", "", without_file(error)))
                if not isinstance(contents.arrays[each], str):  # else it is foreign, but sound
                    problems.append(f"{each!r}: {without_file(error)}")
        try:
            self.check()
        except FormatError as error:
            problems.append(without_file(error))
        omitted = more(len(rows) - _MAX_ROWS, "array")
        columns = "name", "shape", "dtype", "stands for"
        table = Table("Arrays", columns, tuple(rows[:_MAX_ROWS]), omitted=omitted)
        sections: list[Section] = [table]
        fields = sorted(contents.fields, key=lambda field: field.offset)
        if len(names) == 1 and array:
            facts |= {"order": array.order, "strides": str(array.strides)}
            if not isinstance(array.source, _Decoded):
                nbytes = byte_size(array.end - array.first)
                facts["data"] = f"{nbytes} from offset {array.first}"
                sections += [array.preview()] if array.end > array.first else []
            if len(fields) > _MAX_FIELDS and name is not None:  # its own are just before it
                fields = [field for field in fields if field.offset < array.first][-_MAX_FIELDS:]
        title = "Fields of the unpacked bytes" if packing else "Fields"
        spans = tuple(map(self._span, fields[:_MAX_FIELDS]))
        sections.insert(1, Fields(title, spans, more(len(contents.fields) - len(spans), "field")))
        return Description(self.path.name, kind, facts, tuple(sections), tuple(problems))

    def _checked(self, name: str, limit: int, facts: dict[str, str]) -> _DeclaredArray:
        """Open an array, or its real parts, and verify its stream unless that is over `limit`."""
        found = self.array(name)
        array = found.parts["real"] if isinstance(found, _Complex) else found
        assert isinstance(array, _DeclaredArray)
        if array.source.compression and (array.end >= limit or array.source.read(limit, 1)):
            facts["checked"] = "compressed data was not unpacked to its end"
        else:
            array.verify()
        return array

    def _span(self, field: Field) -> Span:
        """Return a field with its bytes, as far as those can be had quickly."""
        data = bytes_to_show(self._source, field.offset, min(field.length, SHOWN_BYTES))
        return Span(field.offset, field.length, field.name, str(field.meaning), data)
