"""netCDF-3: a header, the variables of fixed size, and then the others, a record at a time.

All is big-endian, and padded to four bytes. The header is:

==========  ==============================================================================
magic       "CDF", and the variant: 1 (classic), 2 (64-bit offsets) or 5 (64-bit data)
numrecs     the number of records, or all ones if the writer did not know it
dimensions  a list of: name, length. One may have the length 0: it counts the records
attributes  a list of: name, type, count, values
variables   a list of: name, rank, its dimensions' numbers, attributes, type, size, offset
==========  ==============================================================================

A list is a tag, a count and the items, and a name is a count and UTF-8. Tags and types have four
bytes. So have counts, but eight in variant 5; and offsets, but eight in variants 2 and 5.

A record holds one step of each variable whose first axis counts the records. So the stride of that
axis is the size of a whole record. If there is only one such variable, its steps are not padded.
"""

import io
import math
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from colmajor.formats._interface import Array, Contents, Field, register

_DTYPES = dict(enumerate(["i1", "S1", ">i2", ">i4", ">f4", ">f8"], 1))
_DTYPES |= dict(enumerate(["u1", ">u2", ">u4", ">i8", ">u8"], 7))  # these are variant 5's
_VARIANTS = {1: "classic", 2: "64-bit offsets", 5: "64-bit data"}
_TAGS = {"dimension": 10, "variable": 11, "attribute": 12}
_MAX_ITEMS, _MAX_AXES = 200_000, 64


@register("netCDF-3", lambda start: start[:4] in (b"CDF\1", b"CDF\2", b"CDF\5"))
def read_netcdf(file: Any) -> Contents:
    """Read the header, and work out the strides of the record variables."""
    header = _Header(file)
    arrays = header.variables
    record_axis = next((name for name, length in header.lengths.items() if not length), None)
    growing = {name: x for name, x in arrays.items() if record_axis in x.dimensions[:1]}
    steps = [np.dtype(x.dtype).itemsize * math.prod(x.shape[1:]) for x in growing.values()]
    record_bytes = steps[0] if len(steps) == 1 else sum(map(_padded, steps))
    records = header.records
    if records == -1:  # it was written as a stream
        first = min((array.offset for array in growing.values()), default=0)
        records = max(file.seek(0, io.SEEK_END) - first, 0) // record_bytes if record_bytes else 0
    for name, array in growing.items():
        inner, itemsize = array.shape[1:], np.dtype(array.dtype).itemsize
        strides = [itemsize * math.prod(inner[axis + 1 :]) for axis in range(len(inner))]
        arrays[name] = replace(array, shape=(records, *inner), strides=(record_bytes, *strides))
    dimensions = {name: (length or records, not length) for name, length in header.lengths.items()}
    return Contents(arrays, header.fields, attributes=header.attributes, dimensions=dimensions)


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % 4


class _Header:
    """The header, read from first to last."""

    def __init__(self, file: Any) -> None:
        self._file, variant = file, file.read(4)[3]
        self._count_code = ">q" if variant == 5 else ">I"
        self._offset_code = ">I" if variant == 1 else ">q"
        self.fields = [Field("magic", 0, 4, _VARIANTS[variant])]
        self.records = self._number(self._count_code)
        if variant != 5 and self.records == 2**32 - 1:
            self.records = -1
        self._note("numrecs", self.records)
        self.lengths = self._list("dimension", lambda name: self._note(name, self._count()))
        self._axes = list(self.lengths)
        if list(self.lengths.values()).count(0) > 1:
            raise ValueError("more than one of its dimensions is unlimited")
        self.attributes = self._list("attribute", self._attribute)
        self.variables: dict[str, Array] = self._list("variable", self._variable)

    def _note(self, name: str, value: Any) -> Any:
        """Make a field of the bytes that were read since the last one. Return `value`."""
        start = self.fields[-1].offset + self.fields[-1].length
        self.fields.append(Field(name, start, self._file.tell() - start, str(value)))
        return value

    def _number(self, code: str) -> int:
        number: int = struct.unpack(code, self._file.read(struct.calcsize(code)))[0]
        return number

    def _count(self, most: int = 2**63) -> int:
        count = self._number(self._count_code)
        if not 0 <= count <= most:
            raise ValueError(f"the count before byte {self._file.tell():,} cannot be {count:,}")
        return count

    def _bytes(self, count: int) -> bytes:
        data: bytes = self._file.read(_padded(count))
        if len(data) < count:
            raise ValueError("cut off")
        return data[:count]

    def _dtype(self) -> np.dtype[Any]:
        code = self._number(">i")
        if code not in _DTYPES:
            raise ValueError(f"the type before byte {self._file.tell():,} is unknown: {code}")
        return np.dtype(_DTYPES[code])

    def _list(self, kind: str, read_item: Callable[[str], Any]) -> dict[str, Any]:
        """Read a list of named items."""
        start, items = self._file.tell(), {}
        tag, count = self._number(">i"), self._count(_MAX_ITEMS - len(self.fields))
        if count and tag != _TAGS[kind]:
            raise ValueError(f"there is no list of {kind}s at byte {start:,}")
        self._note(f"{kind}s", f"{count:,} follow")
        for _ in range(count):
            name = self._bytes(self._count()).rstrip(b"\0").decode()
            if name in items:
                raise ValueError(f"the {kind} {name!r} comes twice")
            items[name] = read_item(name)
        return items

    def _attribute(self, name: str) -> Any:
        """Return a value as the netCDF library does: text, one number, or an array of them."""
        dtype = self._dtype()
        data = self._bytes(self._count() * dtype.itemsize)
        if dtype.kind != "S":
            values = np.frombuffer(data, dtype).astype(dtype.name)
            return self._note(name, values[0] if len(values) == 1 else values)
        try:
            return self._note(name, data.rstrip(b"\0").decode())
        except UnicodeError:
            return self._note(name, np.bytes_(data))

    def _variable(self, name: str) -> Array:
        """Return a variable. If it has records, their number and stride are still to be set."""
        rank = self._count(_MAX_AXES)
        names = [self._axes[self._count(len(self._axes) - 1)] for _ in range(rank)]
        shape = [self.lengths[axis] for axis in names]
        if 0 in shape[1:]:
            raise ValueError(f"the unlimited dimension of {name!r} is not its first")
        self._note(name, f"a variable along ({', '.join(names)})")
        attributes, dtype = self._list("attribute", self._attribute), self._dtype()
        self._number(self._count_code)  # its size, which overflows for a large one
        offset = self._number(self._offset_code)
        self._note(f"place of {name}", f"{dtype.name}, from offset {offset}")
        return Array(offset, shape, dtype, attributes=attributes, dimensions=names)
