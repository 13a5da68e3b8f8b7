"""The model that every format fits, and against which every operation is written.

A format opens a file as a `Document`. A document holds named entries, of which the ones that matter
most are `StoredArray`s. To read a selection from one, it makes a `Plan`, and `transfer` runs that.
"""

import abc
import hashlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from colmajor._memory.blocks import Block, fastest_first, shape_of
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.strides import Index, contiguous_strides, offset_of
from colmajor._storage.description import Description, Span
from colmajor._storage.location import Location
from colmajor._storage.meaning import Meaning, cf_meaning
from colmajor._storage.selection import Indices
from colmajor._storage.sources import Buffer, Source, SourceFile
from colmajor._storage.transfer import Plan, block_shape_for_picking, plan_read_and_pick, transfer
from colmajor._text import close_names, counted
from colmajor.errors import FormatError

_Fact = TypeVar("_Fact")

_MAX_NAMES_SEARCHED = 2000  # for one that is close to a misspelt name
_DIGEST_CHARACTERS = 16

AS_STORED = "for the stored values, give --stored (`stored=True`)"


class UnreadableError(FormatError):
    """One entry's data cannot be read, though the rest of its file can: a pickle, for instance."""


class Entry:
    """Anything in a file that has a name: an array, but also a group or a note in an archive.

    Attributes
    ----------
    label : str
        What messages call it: the file's name and its own, such as "a.npz['x']".
    fields : mapping of str to str
        All that its header says, as text. `diff` compares these.
    """

    label: str
    fields: Mapping[str, str]

    def __init__(self, label: str, fields: Mapping[str, str]) -> None:
        self.label, self.fields = label, fields

    def attributes(self) -> Mapping[str, Any]:
        """Return what its author attached to it: text, numbers and arrays, by name."""
        return {}

    def files(self) -> Iterable[Path]:
        """Return the files that it draws on, beside those of its document."""
        return ()


def entry_label(path: Path, name: str) -> str:
    """Return what messages call an entry."""
    return path.name if name == "/" else f"{path.name}[{name!r}]"


def as_fields(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Return attributes as an entry's `fields`, each in full."""
    return {
        f"attribute {key!r}": repr(x.tolist() if isinstance(x, np.ndarray | np.generic) else x)
        for key, x in attributes.items()
    }


class Dimension(NamedTuple):
    """A named axis that the arrays of a netCDF group share. An unlimited one can grow."""

    length: int
    is_unlimited: bool = False


class Group(Entry):
    """An entry that holds others, and may have attributes. The file itself is the group "/"."""

    dimensions: Mapping[str, Dimension] = {}  # those that it defines, if it is netCDF's

    def __init__(self, label: str, format_name: str, attributes: Mapping[str, Any]) -> None:
        super().__init__(label, {"format": format_name, "kind": "group"} | as_fields(attributes))
        self._attributes = attributes

    def attributes(self) -> Mapping[str, Any]:
        return self._attributes


class Link(Entry):
    """A second name for the entry that its document lists as `target`. `follow()` opens that."""

    def __init__(
        self, label: str, fields: Mapping[str, str], target: str, follow: Callable[[], Entry]
    ) -> None:
        super().__init__(label, fields)
        self.target, self.follow = target, follow


def opaque_entry(label: str, source: Source) -> Entry:
    """Return an entry for bytes that hold no array. By its digest, `diff` can compare them."""
    digest = hashlib.file_digest(SourceFile(source), "sha256").hexdigest()[:_DIGEST_CHARACTERS]
    size = counted(source.size or 0, "byte")
    return Entry(label, {"content": f"{size} with the digest {digest}"})


class StoredArray(Entry, abc.ABC):
    """An array in a file. A format must supply `read_into` and `locate`; the rest is optional.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
        As it is stored, byte order included.
    order : {"C", "F"}
        How the elements lie in the file, or within a chunk.
    chunks : tuple of int or None
        The shape of a chunk, if the file stores the array in chunks.
    fields : mapping of str to str
        They include "format", and "descr", "fortran_order" and "shape" as a .npy has them.
    scratch_per_item : int
        The bytes that `read_into` holds for each element of a block, beside `out`.
    """

    shape: tuple[int, ...]
    dtype: DType
    order: str = "C"
    chunks: tuple[int, ...] | None = None
    scratch_per_item = 0

    @abc.abstractmethod
    def read_into(self, out: Array, block: Block) -> None:
        """Fill `out`, which has the block's shape and any layout, with the block's elements."""

    @abc.abstractmethod
    def locate(self, index: Index) -> Location:
        """Find the bytes of one element in the file."""

    def values_in(self, block: Block) -> Array:
        """Return a block's elements as a new array."""
        values = np.empty(shape_of(block), self.dtype)
        self.read_into(values, block)
        return values

    def plan_read(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> Plan:
        """Plan how to fill `out` with a selection. A format that knows a faster way overrides this.

        Parameters
        ----------
        out : numpy.ndarray
            It is not empty, and may have any layout and dtype. Its shape is the selection's.
        axes : sequence of range or integer array
            For each axis, the indices to take, in ascending order.
        fields : sequence of str
            Of a structured dtype, the fields to take; none means all. (These are NumPy's fields,
            not those of the header in `self.fields`.)
        memory : int
            The bytes that the plan may use beside `out`. It may always use one chunk.
        threads : int
            The most threads that the plan may use.

        Returns
        -------
        Plan
            Its blocks are parts of `out`.
        """
        block_shape = block_shape_for_picking(self, out, memory)
        return plan_read_and_pick(self, out, axes, fields, block_shape, self.chunks)

    def read_selection(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> None:
        """Fill `out` with a selection: make a plan, and run it. See `plan_read`."""
        transfer(self.plan_read(out, axes, fields, memory, threads))
        if tuple(map(len, axes)) == self.shape:
            self.verify()

    def prepare(self, axes: Sequence[Indices]) -> None:
        """Get ready to read these indices, or raise before any memory is taken for the result."""
        if rank := len(self.shape):  # reading no elements fails wherever reading some would
            self.values_in((slice(0, 0),) * rank)

    def read_irregular(self, selection: object) -> Array | None:
        """Read a selection of a kind that only this format has. Return None for any other."""
        return None

    def smallest_read(self) -> tuple[int, ...] | None:
        """Return the shape of the blocks that are best read whole: as a rule, the chunks."""
        return self.chunks

    def reads_in_parallel(self) -> bool:
        """May several threads call `read_into` at once, and gain by it?"""
        return False

    def verify(self) -> None:
        """Check a checksum that covers the whole array. Call it once all of that has been read."""

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        """Do the reverse of `locate`: find an element whose location holds this byte of the file.

        Returns
        -------
        (index, is_own) or None
            `is_own` is False if the byte is one of a compressed chunk around the element.
        """
        return None

    def decoded(self, index: tuple[int, ...]) -> "DecodedBlock | None":
        """Return the chunk or stream around an element, decoded. None if it is not compressed."""
        return None

    def dimension_names(self) -> tuple[str, ...]:
        """Return a name for each axis, "" where it has none; or (), if no axis has one."""
        return ()

    def meaning(self) -> Meaning | None:
        """Return what its stored values stand for, or None if they stand for themselves."""
        try:
            return self._stated_meaning()
        except ValueError as error:
            raise UnreadableError(self.label, f"{error}; {AS_STORED}") from None

    def _stated_meaning(self) -> Meaning | None:
        """Work out `meaning`, or raise ValueError if what the file states makes no sense."""
        return cf_meaning(self.attributes(), self.dtype) if self.is_variable() else None

    def is_variable(self) -> bool:
        """Is it a variable of netCDF or xarray, so that its attributes follow CF's conventions?"""
        return False

    def fill_value(self) -> Any:
        """Return what an element is until it is written, or None if the format has only zero."""
        return None


class Openers(Mapping[str, Callable[[], Entry]]):
    """A document's entries. The call that opens one is made on demand, which saves memory."""

    def __init__(self, names: Collection[str], open_entry: Callable[[str], Entry]) -> None:
        self._names, self._open_entry = names, open_entry

    def __getitem__(self, name: str) -> Callable[[], Entry]:
        if name not in self._names:
            raise KeyError(name)
        return partial(self._open_entry, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Document(abc.ABC):
    """One open file. Opening does not fail on damage, so that `describe` can show it.

    Attributes
    ----------
    path : Path
    has_names : bool
        False if the format holds one nameless array.
    is_whole_file : bool
        False if its entries are only a view of the file, from which that could not be made again.
    format_attributes : collection of str
        The file's attributes that speak only of the file as such, and mean nothing in another.
    resources : ExitStack
        Whatever is entered here is closed with the document.
    cache : dict
        What was slow to find out. Whoever opens the same, unchanged file again may hand it on.
    """

    has_names = True
    is_whole_file = True
    format_attributes: Collection[str] = ()

    def __init__(self, path: Path) -> None:
        self.path = path
        self.resources = ExitStack()
        self.cache: dict[str, Any] = {}

    @abc.abstractmethod
    def describe(self, name: str | None = None) -> Description:
        """Describe the file, or one entry closely. Damage is listed, not raised."""

    @abc.abstractmethod
    def array(self, name: str | None = None) -> StoredArray:
        """Open one array. One that is alone needs no name. KeyError says what there is instead."""

    def cached(self, key: str, work_out: Callable[[], _Fact]) -> _Fact:
        """Return what `cache` holds under a key, after working it out if need be."""
        if key not in self.cache:
            self.cache[key] = work_out()
        return cast(_Fact, self.cache[key])

    def interpreted(self) -> "Document":
        """Return the file with the names and shapes that its own library shows, if they differ.

        Each of its arrays may still have a `meaning` to apply. It is closed with this document.
        """
        return self

    @property
    def sole_name(self) -> str | None:
        """If it is one array and nothing else, a name for that in a file of several."""
        return None if self.has_names else self.path.stem

    def check(self) -> None:  # noqa: B027 (most damage is that of one entry)
        """Raise FormatError if the file as a whole lacks data. A mere look at it needs no check."""

    def files(self) -> Iterable[Path]:
        """Return the files that it is kept in, if `path` is only their folder or their index."""
        return ()

    def linked_files(self) -> Iterable[Path]:
        """Return the files that its links name, even where they only lead on to others."""
        return ()

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return every name with a call that opens its entry: there may be too many to open."""
        return {"": self.array}

    def members(self, group: str, start: int, count: int) -> list[str]:
        """Return one page of the names directly within a group, to show the entries as a tree.

        A group's name ends in "/", and the top group's is "".
        """
        below = (name.removeprefix(group) for name in self.entries() if name.startswith(group))
        parts = [name.partition("/") for name in below if name not in ("", "/")]
        subgroups = {head for head, slash, _ in parts if slash}
        heads = dict.fromkeys(head for head, _, _ in parts)  # each once, in order
        page = itertools.islice(heads, start, start + count)
        return [f"{group}{head}/" if head in subgroups else group + head for head in page]

    def unread(self) -> Sequence[str]:
        """Describe any data that `entries` does not cover, lest `diff` call it equal."""
        return ()

    def remainder(self) -> Sequence[str]:
        """Describe all that would be lost if only the entries were converted."""
        return self.unread()

    def external_entries(self) -> Iterable[str]:
        """Name the entries whose data lies in other files: equal bytes here prove nothing."""
        return ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.resources.close()


def choose_name(path: Path, name: str | None, names: Collection[str]) -> str:
    """Return `name` if it is one of `names`, or the only name if none is given. Else raise."""
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is not None and name in names:
        return name
    hint = close_names(name or "", itertools.islice(names, _MAX_NAMES_SEARCHED))
    if name is None:
        raise ValueError(f"{path}: name an array with `dataset`; {hint}")
    raise KeyError(f"{path}: no array named {name!r}; {hint}")


# A key and its value. The key is (key,), or (database, key) in a store of several databases.
Record = tuple[tuple[bytes, ...], bytes]


class RecordStore(Document):
    """A database. Two of them are compared by their records, whose values may be arrays."""

    @abc.abstractmethod
    def records(self) -> Iterator[Record]:
        """Yield all the records, in ascending order of their keys."""

    @abc.abstractmethod
    def contrast(self, a: bytes, b: bytes) -> tuple[dict[str, tuple[str, str]], tuple[str, ...]]:
        """Say how two unequal values differ: `{field: (one, other)}`, and the rest in words."""

    @abc.abstractmethod
    def field_at(self, offset: int) -> tuple[Span, str | None, tuple[int, ...]]:
        """Return a byte's field. In a value, also its array's name and the record's index."""


class DecodedBlock(NamedTuple):
    """A compressed chunk or stream after decoding, where each element has bytes of its own."""

    source: Source
    start: int  # the offset of its first element in `source`
    corner: tuple[int, ...]  # that element's index in the array
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def offset(self, index: Sequence[int]) -> int:
        """Return the offset in `source` of the array's element at `index`."""
        within = [position - first for position, first in zip(index, self.corner, strict=False)]
        return self.start + offset_of(within, self.strides)

    def index_at(self, offset: int, itemsize: int) -> tuple[int, ...] | None:
        """Do the reverse of `offset`. In a chunk at the edge, the index may be past the array."""
        index = list(self.corner)
        backwards = zip(self.strides, self.shape, strict=True)
        distance = offset - self.start - sum(min(step, 0) * (n - 1) for step, n in backwards)
        for axis in reversed(fastest_first(self.strides)):
            stride, length = self.strides[axis], self.shape[axis]
            steps = distance // abs(stride) if stride and length > 1 else 0
            if not 0 <= steps < length:
                return None
            distance -= steps * abs(stride)
            index[axis] += steps if stride > 0 else length - 1 - steps
        return tuple(index) if 0 <= distance < itemsize else None  # else it is in a gap


def decoded_chunk(
    array: StoredArray, index: Sequence[int], axes: Sequence[int], dtype: DType
) -> DecodedBlock:
    """Return the chunk around an element, which is stored as `dtype` with `axes` slowest first."""
    shape = array.chunks or array.shape
    corner = tuple(position - position % side for position, side in zip(index, shape, strict=True))
    stored_strides = contiguous_strides([shape[axis] for axis in axes], dtype.itemsize, "C")
    strides = tuple(stored_strides[axes.index(axis)] for axis in range(len(shape)))
    return DecodedBlock(_ChunkBytes(array, corner, strides, dtype), 0, corner, shape, strides)


class _ChunkBytes(Source):
    """The bytes of a decoded chunk. They are rebuilt from its elements when first asked for."""

    size: int

    def __init__(
        self, array: StoredArray, corner: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> None:
        self._array, self._corner, self._strides, self._dtype = array, corner, strides, dtype
        self._shape = array.chunks or array.shape
        self.name, self.size = array.label, math.prod(self._shape) * dtype.itemsize

    @cached_property
    def _bytes(self) -> Buffer:
        axes = zip(self._corner, self._shape, self._array.shape, strict=True)
        block = tuple(slice(first, min(first + side, length)) for first, side, length in axes)
        values = self._array.values_in(block)
        data = bytearray(self.size)  # what lies past the array's edge stays zero
        np.ndarray(values.shape, self._dtype, data, 0, self._strides)[...] = values
        return Buffer(self.name, memoryview(data))

    def read_some(self, buffer: memoryview, offset: int) -> int:
        return self._bytes.read_some(buffer, offset)
