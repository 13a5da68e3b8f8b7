"""Files that do not say what they hold: raw dumps, and Fortran's unformatted records.

The user supplies the dtype and the shape, as a `Raw`. In a raw dump, the elements simply begin at
some offset. In Fortran's unformatted sequential files, each `write` statement makes one record:

    marker, data, marker

A marker is the data's length: signed, of 4 or 8 bytes, in the byte order of the writer. A record of
2 GiB or more is a chain of such subrecords. A negative first marker says that another follows, and
a negative last one that another came before.

Nothing says what the data is. A record is an array of bytes, named by its number from 0, until a
`Raw` gives it a dtype and a shape.
"""

from __future__ import annotations

import itertools
import math
import operator
import re
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from colmajor._memory.dtypes import as_dtype, dtype_code
from colmajor._memory.strides import check_order
from colmajor._storage.description import Description, Fields, Span, Table, damage_in, span_in
from colmajor._storage.flat import FlatArray, describe_flat
from colmajor._storage.location import Location
from colmajor._storage.model import Document, Entry, Openers, UnreadableError
from colmajor._storage.sources import File, Source, Window
from colmajor._storage.writing import Job, Writer
from colmajor._system import MAX_RANK, StrPath, as_path
from colmajor._text import byte_size, counted, more
from colmajor.errors import FormatError

_MARKERS = [struct.Struct(code) for code in ("<i", ">i", "<q", ">q")]
_SUBRECORDS_TRIED = 16  # to tell real markers from bytes that match by chance
_MAX_COUNTED, _MAX_ROWS, _MAX_SPANS = 100_000, 50, 3  # records, in a description
_CHANCE_BYTES = 8  # the markers of a single record this short may match by chance
_ITEM_SIZES = 1, 2, 4, 8, 16
_OPTION = re.compile(
    r"(?P<dtype>[^:]+):(?P<shape>[^:@]*)(?::(?P<order>[CF]))?(?:@(?P<offset>\w+))?", re.I
)


class Raw:
    """An array in a file that has no header. It goes wherever the path of a file does.

    Without an `offset`, the array must fill the file, or the record of a Fortran unformatted file
    whose number is given as `dataset`. With one, other bytes may lie before and after it. A size
    that does not fit raises FormatError on use.

    Parameters
    ----------
    path : str or os.PathLike
    dtype : dtype
        With its byte order, such as ">f4".
    shape : int or sequence of int
        One axis may be -1, for whatever length fills the rest of the file or record.
    order : {"C", "F"}
    offset : int, optional
        The byte of the file at which the first element begins, also within a Fortran record.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.arange(6, dtype=">f4").tofile("dump")
    >>> cm.locate(cm.Raw("dump", ">f4", (2, -1), order="F"), (0, 2))
    4 bytes at offset 16 (0x10): 0×4 + 2×8
    value 4.0, bytes 40 80 00 00
    """

    def __init__(
        self,
        path: StrPath,
        dtype: DTypeLike,
        shape: SupportsIndex | Iterable[SupportsIndex],
        *,
        order: Literal["C", "F"] = "C",
        offset: int | None = None,
    ) -> None:
        self.path, self.dtype, self.order = as_path(path), as_dtype(dtype), order
        self.shape = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        self.offset = 0 if offset is None else operator.index(offset)
        # Spare bytes may be a header, or show a wrong dtype. Only an offset says that they are not.
        self._is_placed = offset is not None
        check_order(order)
        if self.dtype.hasobject or self.dtype.subdtype or not self.dtype.itemsize:
            raise ValueError(f"a raw file cannot hold elements of the dtype {self.dtype}")
        negative = [length for length in self.shape if length < 0]
        if negative not in ([], [-1]) or len(self.shape) > MAX_RANK:
            limits = f"at most {MAX_RANK} lengths, of which one may be -1"
            raise ValueError(f"a shape is {limits}, not {self.shape}")
        if self.offset < 0:
            raise ValueError(f"offset must not be negative, but is {offset}")

    def __repr__(self) -> str:
        dtype = self.dtype.descr if self.dtype.names else dtype_code(self.dtype)
        offset = f", offset={self.offset}" if self._is_placed else ""
        return f"Raw({str(self.path)!r}, {dtype!r}, {self.shape}, order={self.order!r}{offset})"


def raw_from_option(path: StrPath, text: str) -> Raw:
    """Return the `Raw` that the command line's DTYPE:SHAPE[:ORDER][@OFFSET] describes.

    >>> raw_from_option("dump", ">f4:360,180:F@16")
    Raw('dump', '>f4', (360, 180), order='F', offset=16)
    """
    try:
        match = _OPTION.fullmatch(text.replace(" ", ""))
        if not match:
            raise ValueError("it is not of that form")
        lengths = re.split("[,x×]", match["shape"].strip("()[]"))
        shape = [int(length) for length in lengths if length]
        order: Literal["C", "F"] = "F" if match["order"] in ("F", "f") else "C"
        offset = int(match["offset"], 0) if match["offset"] else None
        return Raw(path, match["dtype"], shape, order=order, offset=offset)
    except (TypeError, ValueError, SyntaxError) as error:
        form = "DTYPE:SHAPE[:ORDER][@OFFSET], such as '>f4:360,180:F@16'"
        raise ValueError(f"--raw takes {form}, but not {text!r}: {error}") from None


class RawFile(Document):
    """An open file whose one array is as a `Raw` describes it."""

    has_names = False  # a name may pick a record, but there is only ever one array

    def __init__(self, raw: Raw) -> None:
        super().__init__(raw.path)
        self._raw = raw
        self._file = self.resources.enter_context(File.open(raw.path))
        self._marker = marker_of(self._file)
        # The bytes that the array takes; if a length is -1, those of one step along that axis.
        self._nbytes = abs(math.prod(raw.shape)) * raw.dtype.itemsize
        self._fills_file = -1 not in raw.shape and raw.offset + self._nbytes == self._file.size
        has_rest = not self._fills_file and -1 not in raw.shape
        self.is_whole_file = not (raw.offset or self._marker or has_rest)

    def array(self, name: str | None = None) -> FlatArray:
        """Return the array. In a Fortran file, `name` may be the number of its record."""
        raw, label = self._raw, self.path.name
        is_numbered = name is not None and str(name).isdigit()
        source: File | Window | _Chain = self._file
        start = raw.offset
        if start and self._marker:
            source, start = self._place_of_offset(self._marker, name if is_numbered else None)
        elif not start and is_numbered and (self._marker or not self._fills_file):
            # The number says that it is Fortran's, however little is left to tell that by.
            marker = self._marker or marker_of(self._file, is_expected=True)
            if marker is None:
                cause = f"it has no record {name}: it is cut off in its first, or is not Fortran's"
                raise FormatError(self.path, cause)
            source = find_record(self._file, marker, name)
            label += f"[{name!r}]"
        elif self._marker and not self._fills_file:
            source = find_record(self._file, self._marker, None)
        shape = self._shape_in(source, start)
        return FlatArray(source, start, shape, raw.dtype, raw.order, label, "raw")

    def describe(self, name: str | None = None) -> Description:
        return describe_flat(self.array(name), self.path.name, "no header; as you describe it")

    def _place_of_offset(
        self, marker: struct.Struct, number: str | None
    ) -> tuple[File | Window | _Chain, int]:
        """Return the record that holds the `Raw`'s offset, and how far into its data that is."""
        file, offset = self._file, self._raw.offset
        if self._fills_file and not has_sound_records(file):
            return file, offset  # the first markers matched by chance
        if number is None:
            candidates: Iterable[Window | _Chain] = records(file, marker)
        else:
            candidates = [find_record(file, marker, number)]
        try:
            for record in itertools.takewhile(lambda each: each.start <= offset, candidates):
                before = 0
                for part in getattr(record, "parts", [record]):
                    if 0 <= offset - part.start < max(part.size, 1):
                        return record, before + offset - part.start
                    before += part.size
        except FormatError as error:  # it lies past the sound records
            if error.offset == offset - marker.size or -1 in self._raw.shape:
                raise
            return file, offset
        if self._fills_file and number is None:
            return file, offset  # a structured dtype may take in the markers
        where = "any record" if number is None else f"record {number}"
        cause = f"the offset {offset:,} is not in the data of {where}. It counts from the start"
        raise FormatError(self.path, f"{cause} of the file, as the offsets in `inspect` do")

    def _shape_in(self, source: File | Window | _Chain, start: int) -> tuple[int, ...]:
        """Return the shape, with any -1 worked out. Raise if it does not fit from `start` on."""
        raw, nbytes, size = self._raw, self._nbytes, source.size - start
        if size < 0:
            raise FormatError(self.path, f"it ends before the offset {raw.offset:,}", source.size)
        in_record = not isinstance(source, File)
        is_placed = raw.offset > 0 if in_record else raw._is_placed  # no record begins at byte 0
        if -1 in raw.shape:
            if nbytes and size % nbytes == 0:
                return tuple(size // nbytes if length == -1 else length for length in raw.shape)
        elif nbytes == size or (nbytes < size and is_placed):
            return raw.shape

        wanted = ("a multiple of " if -1 in raw.shape else "") + counted(nbytes, "byte")
        held = f"the {'record' if in_record else 'file'} has {size:,}"
        cause = f"the shape {raw.shape} of {dtype_code(raw.dtype)} takes {wanted}, but {held}"
        cause += " past the offset" if start else ""
        count = math.prod(raw.shape)
        if count > 0 and size / count in _ITEM_SIZES:
            cause += f", which is {counted(size // count, 'byte')} for each element"
        if nbytes < size:  # the sizes cannot tell on which side of the array the rest lies
            first = "every length and " if -1 in raw.shape else ""
            cause += (
                f". If other data lies before or after the array, give {first}the byte of the file"
                " at which it begins, even if that is 0, as `offset` or @OFFSET"
            )
        raise FormatError(self.path, f"{cause}. `colmajor guess` may find the layout")


def _write(job: Job) -> None:
    """Write the elements of a conversion, and nothing else."""
    job.write_flat([])


WRITER = Writer(_write, lambda dtype: not dtype.hasobject, takes={"order"})


# ---- Fortran records


class FortranFile(Document):
    """An open file of Fortran records, each of which is an array of bytes."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = self.resources.enter_context(File.open(path))
        self._marker = marker_of(self._file) or _MARKERS[0]

    def array(self, name: str | None = None) -> FlatArray:
        return self._as_bytes(name or "0", find_record(self._file, self._marker, name))

    def _as_bytes(self, name: str, record: Window | _Chain) -> FlatArray:
        """Return a record as an array of bytes with one axis."""
        label, byte = f"{self.path.name}[{name!r}]", np.dtype(np.uint8)
        return FlatArray(record, 0, (record.size,), byte, "C", label, "Fortran record")

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return each record's number, with the call that opens it. The last may be damaged."""
        found: dict[str, Window | _Chain | FormatError] = {}
        try:
            for record in records(self._file, self._marker):
                found[str(len(found))] = record
        except FormatError as error:
            found[str(len(found))] = error

        def open_record(name: str) -> Entry:
            record = found[name]
            if isinstance(record, FormatError):
                raise UnreadableError(self.path, record.cause, record.offset)
            return self._as_bytes(name, record)

        return Openers(found, open_record)

    def describe(self, name: str | None = None) -> Description:
        """Describe the file as a whole, or the record of this number."""
        if name is not None:
            array = self.array(name)
            found = describe_flat(array, self.path.name, "a Fortran record, as bytes")
            assert isinstance(array.source, Window | _Chain)
            parts = getattr(array.source, "parts", [array.source])[:_MAX_ROWS]
            spans = tuple(span for part in parts for span in self._spans(part))
            return replace(found, sections=(Fields("Fields", spans), *found.sections))
        return self._overview()

    def _overview(self) -> Description:
        """Describe the file: a table of its first records, and their markers."""
        found: list[Window | _Chain] = []
        damage = []
        try:
            found.extend(itertools.islice(records(self._file, self._marker), _MAX_COUNTED))
        except FormatError as error:
            damage = [damage_in(self._file, error)]
        byte_order, count = self._marker.format[0], f"{len(found):,}"
        endian = "little" if byte_order == "<" else "big"
        facts = {
            "records": f"at least {count}" if len(found) == _MAX_COUNTED else count,
            "markers": f"{self._marker.size} bytes, {endian}-endian",
            "size": byte_size(self._file.size),
            "to read one": f"say what it holds: -d NUMBER --raw '{byte_order}DTYPE:SHAPE:F'",
        }
        shown = enumerate(found[:_MAX_ROWS])
        rows = tuple((str(n), str(record.start), str(record.size)) for n, record in shown)
        omitted = more(len(found) - len(rows), "record")
        table = Table("Records", ("record", "offset", "bytes"), rows, omitted=omitted)
        first = itertools.islice(_subrecords(self._file, self._marker), min(len(found), _MAX_SPANS))
        spans = [span for data, _ in first for span in self._spans(data)]
        fields = Fields("Fields", (*spans, *damage))
        problems = tuple(span.meaning for span in damage)
        kind = "Fortran unformatted sequential"
        return Description(self.path.name, kind, facts, (table, fields), problems)

    def _spans(self, data: Window) -> Iterator[Span]:
        """Yield the spans of one subrecord: marker, data, marker."""
        file, width = self._file, self._marker.size
        start, stop = data.start, data.start + data.size
        meaning = f"{counted(data.size, 'byte')} follow"
        if self._marker.unpack(file.read(start - width, width))[0] < 0:
            meaning += "; the record goes on"
        yield span_in(file, start - width, start, "marker", meaning)
        yield span_in(file, start, stop, "data", "what one `write` wrote")
        yield span_in(file, stop, stop + width, "marker", "the same length again")


def _subrecords(file: File, marker: struct.Struct) -> Iterator[tuple[Window, bool]]:
    """Yield each subrecord's data, and whether its record goes on in the next one."""
    offset, continues = 0, False
    while offset < file.size or continues:
        first = file.read(offset, marker.size).ljust(marker.size)  # a cut is reported below
        (length,) = marker.unpack(first)
        end = offset + marker.size + abs(length)
        if end + marker.size > file.size:
            raise FormatError(file.name, "cut off in the record that begins here", offset)
        (last,) = marker.unpack(file.read(end, marker.size))
        expected = -abs(length) if continues else abs(length)
        if last != expected:
            raise FormatError(file.name, "a record's markers differ", end, str(expected), str(last))
        continues = length < 0
        yield Window(file, offset + marker.size, abs(length)), continues
        offset = end + marker.size


def marker_of(file: File, *, is_expected: bool = False) -> struct.Struct | None:
    """Return the kind of marker that fits the file best, or None if it holds no records.

    One short record before some damage may be chance, and counts only if records are expected.
    """
    best = max(_MARKERS, key=partial(_score, file))
    is_sound, records_with_data, nbytes = _score(file, best)
    is_likely = is_sound or records_with_data > 1 or nbytes > _CHANCE_BYTES
    return best if is_likely or (is_expected and nbytes) else None


def has_sound_records(file: File) -> bool:
    """Return whether some kind of marker fits all of the first records, which is no chance."""
    return any(_score(file, marker)[0] for marker in _MARKERS)


def _score(file: File, marker: struct.Struct) -> tuple[bool, int, int]:
    """Say if the first subrecords are sound with this marker, how many hold data, and how much."""
    sizes = []
    try:
        for data, _ in itertools.islice(_subrecords(file, marker), _SUBRECORDS_TRIED):
            sizes.append(data.size)
        is_sound = any(sizes)
    except FormatError:
        is_sound = False
    return is_sound, sum(size > 0 for size in sizes), sum(sizes)


class _Chain(Source):
    """The subrecords of one record, without the markers between them."""

    size: int

    def __init__(self, parts: list[Window]) -> None:
        self.name, self.start, self.parts = parts[0].name, parts[0].start, parts
        *self._starts, self.size = itertools.accumulate((part.size for part in parts), initial=0)

    def read_some(self, buffer: memoryview, offset: int) -> int:
        """Read into `buffer`, but not past the end of the subrecord that holds `offset`."""
        number = bisect_right(self._starts, offset) - 1
        return self.parts[number].read_some(buffer, offset - self._starts[number])

    def in_file(self, location: Location) -> Location:
        """Turn a location in the record into one in the file."""
        number = bisect_right(self._starts, location.offset) - 1
        part, within = self.parts[number], location.offset - self._starts[number]
        note = f"{location.note}, and the markers of {counted(number, 'subrecord')} before it"
        length = min(location.length, part.size - within)
        if length < location.length:
            note += "; the element goes on in the next subrecord"
        is_whole = length == location.length
        return part.in_file(Location(within, length, is_whole, note if number else location.note))


def records(file: File, marker: struct.Struct) -> Iterator[Window | _Chain]:
    """Yield the data of each record, with its subrecords joined."""
    parts = []
    for data, continues in _subrecords(file, marker):
        parts.append(data)
        if not continues:
            yield data if len(parts) == 1 else _Chain(parts)
            parts = []


def find_record(file: File, marker: struct.Struct, name: str | int | None) -> Window | _Chain:
    """Return the record of this number. One that is alone needs none."""
    count, found = 0, None
    for count, found in enumerate(records(file, marker), 1):
        if str(count - 1) == str(name):
            return found
    if name is None and found and count == 1:
        return found
    known = f"they are numbered from 0 to {count - 1:,}"
    if name is None:
        raise ValueError(f"{file.name}: name a record with `dataset`; {known}")
    raise KeyError(f"{file.name}: no record {name!r}; {known}")
