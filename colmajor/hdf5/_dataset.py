"""What h5py knows about one dataset: how it is stored, and what its type is.

`Storage` has the facts that reading, writing and inspecting all go by. A `Hyperslab` is the part of
a dataset that one read or write concerns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5s, h5t

from colmajor._memory.blocks import ceil_div
from colmajor._memory.dtypes import DType
from colmajor._storage.chunked import Chunking
from colmajor._storage.codecs import DEFLATE, Pipeline, Settings
from colmajor._storage.selection import Indices, chunks_touched, split_fields
from colmajor._text import counted
from colmajor.errors import FormatError
from colmajor.hdf5._file.guard import check_type
from colmajor.hdf5._file.open import H5PY_ERRORS, decoded, file_name_of, reason

Shape = tuple[int, ...]

_LAYOUTS = {h5d.COMPACT: "compact", h5d.CONTIGUOUS: "contiguous", h5d.CHUNKED: "chunked"}
_BUILT_IN = {1: "gzip", 2: "shuffle", 3: "fletcher32", 4: "szip", 5: "n-bit", 6: "scale-offset"}
_BUILT_IN[32000] = "lzf"  # not part of HDF5, but h5py brings it along
_IN_HDF5PLUGIN = {
    307: "bzip2",
    32001: "blosc",
    32004: "lz4",
    32008: "bitshuffle",
    32013: "zfp",
    32015: "zstd",
    32017: "sz",
    32018: "fcidecomp",
    32024: "sz3",
    32026: "blosc2",
    32028: "sperr",
}
_NAME_CHARACTERS = 40  # that are shown, of a filter or a member of a type
_MEMBERS_SHOWN = 6
_LEVELS_SHOWN = 3
_IEEE_EXPONENT_BITS = {2: 5, 4: 8, 8: 11}  # by the size of a float in bytes


class Filter(NamedTuple):
    """One step that a chunk goes through on its way into the file, such as compression."""

    code: int
    settings: Settings
    raw_name: bytes

    @property
    def name(self) -> str:
        """Our word for it, such as "gzip 4"."""
        known = _BUILT_IN.get(self.code) or _IN_HDF5PLUGIN.get(self.code)
        return (known or decoded(self.raw_name)[:_NAME_CHARACTERS] or "unnamed") + self._level

    @property
    def stored_name(self) -> str:
        """The file's own word for it."""
        return (decoded(self.raw_name) or f"filter {self.code}") + self._level

    @property
    def _level(self) -> str:
        return f" {self.settings[0]}" if self.code == DEFLATE and self.settings else ""

    @property
    def plugin(self) -> str | None:
        """What a reader must install, if anything, whatever this process happens to have."""
        if self.code in _BUILT_IN:
            return None
        where = "in hdf5plugin" if self.code in _IN_HDF5PLUGIN else "not in h5py or hdf5plugin"
        return f"{self.name} (filter {self.code}, {where})"


class Storage:
    """How a dataset is stored. It works even if NumPy has no dtype for the dataset's type.

    Attributes
    ----------
    dataset, properties, type
        h5py's low-level objects: the dataset, its creation properties, and its type in the file.
    layout : str
        "contiguous", "chunked", "compact" (inside the dataset's header), "external" (in raw files),
        or "virtual" (in other datasets).
    shape, chunk_shape : tuple of int
        The second is () unless the layout is "chunked".
    is_null : bool
        Whether it has a null dataspace: no shape, and no elements.
    size : int
        The number of elements.
    filters : list of Filter
        In the order in which they were applied.
    """

    def __init__(self, dataset: h5d.DatasetID) -> None:
        self.dataset, self.type = dataset, dataset.get_type()
        self.properties = properties = dataset.get_create_plist()
        self.layout = _LAYOUTS.get(properties.get_layout(), "virtual")
        if properties.get_external_count():
            self.layout = "external"  # which calls itself contiguous
        self.chunk_shape: Shape = properties.get_chunk() if self.layout == "chunked" else ()
        self._space = self._dataspace()
        self.is_null: bool = self._space.get_simple_extent_type() == h5s.NULL
        self.shape: Shape = self._space.shape or ()
        self.size = 0 if self.is_null else math.prod(self.shape)
        listed = map(properties.get_filter, range(properties.get_nfilters()))
        self.filters = [Filter(code, settings, name) for code, _, settings, name in listed]

    def _dataspace(self) -> h5s.SpaceID:
        return self.dataset.get_space()

    @property
    def largest_shape(self) -> Shape:
        """The shape to which the dataset may grow."""
        return self._space.get_simple_extent_dims(True) or ()

    @property
    def grid(self) -> Shape:
        """The number of chunks along each axis."""
        return tuple(map(ceil_div, self.shape, self.chunk_shape))

    @property
    def is_in_other_files(self) -> bool:
        """Whether the data lies outside the dataset: in raw files, or in virtual sources."""
        return self.layout in ("external", "virtual")


class Hyperslab:
    """Some indices on each axis of a dataset (by default all), and maybe only some fields.

    Attributes
    ----------
    dataset : h5py.Dataset
    storage : Storage
    axes : tuple of range or integer array
    fields : tuple of str
    shape : tuple of int
        How many indices are taken on each axis.
    dtype : numpy.dtype
        That of a whole item, as h5py gives it.
    chunk_bytes : int
        The size of one decoded chunk.
    pipeline : Pipeline or None
        How to decode a chunk without HDF5, if we can.
    """

    def __init__(
        self,
        dataset: h5py.Dataset,
        storage: Storage,
        axes: Sequence[Indices] | None = None,
        fields: Sequence[str] = (),
    ) -> None:
        self.dataset, self.storage, self.fields = dataset, storage, tuple(fields)
        self.axes = tuple(map(range, storage.shape) if axes is None else axes)
        self.shape = tuple(map(len, self.axes))
        self.dtype: DType = dataset.dtype
        self.chunk_bytes: int = math.prod(storage.chunk_shape) * self.dtype.itemsize
        self.pipeline = pipeline_of(storage.filters, self.dtype)

    def chunking(self) -> Chunking:
        """Return how its elements lie in their chunks, which must have a `pipeline`."""
        assert self.pipeline
        shape = self.storage.chunk_shape
        return Chunking(shape, self.dtype, tuple(range(len(shape))), self.pipeline)

    def chunk_count(self) -> int:
        """Count the chunks in which any of the selected elements lie."""
        chunk_shape = self.storage.chunk_shape
        return math.prod(map(chunks_touched, self.axes, chunk_shape)) if chunk_shape else 0


def pipeline_of(filters: Sequence[Filter], dtype: DType) -> Pipeline | None:
    """Return the pipeline that undoes these filters, or None if only HDF5 can."""
    return Pipeline.of([(each.code, each.settings) for each in filters], dtype.itemsize)


def check_dataset(dataset: object) -> None:
    """Raise unless this is an open h5py dataset whose items NumPy can hold."""
    if not isinstance(dataset, h5py.Dataset):
        kind = type(dataset).__name__
        raise TypeError(f"dataset must be an h5py.Dataset, such as file['name'], not {kind}")
    if not dataset.id.valid:
        raise ValueError("the dataset's file is closed")
    try:
        if dataset.dtype.hasobject:
            check_type(dataset.id.get_type())
    except H5PY_ERRORS as error:
        cause = f"NumPy has no type for the items of {dataset.name!r}: {reason(error)}"
        raise FormatError(file_name_of(dataset.id), cause) from None


def is_irregular(selection: object) -> bool:
    """Is this a region reference or a MultiBlockSlice, which only h5py can read?"""
    _, entries = split_fields(selection)
    return any(isinstance(entry, h5py.MultiBlockSlice | h5py.RegionReference) for entry in entries)


def type_name(kind: h5t.TypeID, level: int = 0) -> str:
    """Name one of HDF5's types, also one that NumPy has no dtype for.

    >>> type_name(h5t.STD_I16BE), type_name(h5t.py_create([("x", "<f4", (3,))]))
    ('int16, big-endian', '{x: float32[3]}')
    """
    size, family = kind.get_size(), kind.get_class()
    if level > _LEVELS_SHOWN:
        return "…"
    if family in (h5t.INTEGER, h5t.FLOAT):
        return _number_name(kind, " " if level else ", ")
    if family == h5t.STRING:
        length = "variable length" if kind.is_variable_str() else counted(size, "byte")
        return f"string ({length}, {'UTF-8' if kind.get_cset() == h5t.CSET_UTF8 else 'ASCII'})"
    if family == h5t.ARRAY:
        return f"{type_name(kind.get_super(), level + 1)}{list(kind.get_array_dims())}"
    if family == h5t.VLEN:
        return f"sequence of {type_name(kind.get_super(), level + 1)}"
    if family == h5t.REFERENCE:
        return "region reference" if kind == h5t.STD_REF_DSETREG else "reference"
    if family not in (h5t.COMPOUND, h5t.ENUM):
        names = {h5t.OPAQUE: "opaque", h5t.BITFIELD: "bit field", h5t.TIME: "time"}
        return f"{names.get(family, 'complex')} ({counted(size, 'byte')})"

    count = kind.get_nmembers()
    members = [
        decoded(kind.get_member_name(i))[:_NAME_CHARACTERS]
        for i in range(min(count, _MEMBERS_SHOWN))
    ]
    if family == h5t.COMPOUND:
        types = (type_name(kind.get_member_type(i), level + 1) for i in range(len(members)))
        members = [f"{name}: {words}" for name, words in zip(members, types, strict=True)]
    elif members == ["FALSE", "TRUE"]:
        return "bool"
    if count > _MEMBERS_SHOWN:
        members.append(f"{count - _MEMBERS_SHOWN:,} more")
    listed = "{" + ", ".join(members) + "}"
    if family == h5t.ENUM:
        return f"enum of {type_name(kind.get_super(), level + 1)} {listed}"
    return listed


def _number_name(kind: h5t.TypeID, separator: str) -> str:
    """Name an integer or floating-point type, and say whatever is unusual about it."""
    size, bits = kind.get_size(), kind.get_precision()
    if kind.get_class() == h5t.INTEGER:
        words = [f"{'uint' if kind.get_sign() == h5t.SGN_NONE else 'int'}{8 * size}"]
    else:
        words = [f"float{8 * size}"]
        _, _, exponent, _, mantissa = kind.get_fields()
        if exponent != _IEEE_EXPONENT_BITS.get(size):
            words.append(f"{exponent}-bit exponent and {mantissa}-bit mantissa")
    if bits != 8 * size:
        words.append(f"{bits} bits used")
    if size > 1 and (order := kind.get_order()) != h5t.ORDER_LE:
        words.append("big-endian" if order == h5t.ORDER_BE else "VAX byte order")
    return separator.join(words)


def is_indirect(kind: h5t.TypeID) -> bool:
    """Does an element point to somewhere else in the file, rather than hold its value?"""
    family = kind.get_class()
    if family == h5t.COMPOUND:
        return any(is_indirect(kind.get_member_type(i)) for i in range(kind.get_nmembers()))
    if family == h5t.ARRAY:
        return is_indirect(kind.get_super())
    return family in (h5t.VLEN, h5t.REFERENCE) or (family == h5t.STRING and kind.is_variable_str())


def plain_dtype(dataset: h5py.h5d.DatasetID) -> DType | None:
    """Return the dtype that reads the stored bytes as they are. A 12-bit integer has none."""
    try:
        kind, dtype = dataset.get_type(), dataset.dtype
        if is_indirect(kind):
            return None
        matches = dtype.kind == "S" or kind == h5t.py_create(dtype, logical=True)
    except H5PY_ERRORS:
        return None
    return dtype if matches else None


def enum_labels(dtype: DType) -> str:
    """Say what the numbers of an enum stand for. Two dtypes are equal even where this differs.

    >>> enum_labels(np.dtype([("pet", h5py.enum_dtype({"dog": 1, "cat": 0}))]))
    "pet: {0: 'cat', 1: 'dog'}"
    """
    dtype = dtype.base
    if isinstance(row := h5py.check_vlen_dtype(dtype), np.dtype):
        return enum_labels(row)
    if labels := h5py.check_enum_dtype(dtype):
        return str(dict(sorted((number, decoded(label)) for label, number in labels.items())))
    fields = {name: enum_labels(dtype[name]) for name in dtype.names or ()}
    return ", ".join(f"{name}: {words}" for name, words in fields.items() if words)
