"""What a format's `Writer` is given: a `Job`, with the arrays to write and ways to move them."""

import math
import re
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from colmajor._memory.blocks import Block, axis_order, blocks, fit_block, shape_of
from colmajor._memory.casting import CastError
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array, DType, is_ml_dtype
from colmajor._memory.scratch import Scratch
from colmajor._memory.threads import for_each
from colmajor._storage._runs import reserve
from colmajor._storage.copying import copy_array, writing_threads
from colmajor._storage.flat import FlatArray
from colmajor._storage.model import Dimension, StoredArray
from colmajor._storage.selection import fields_by_name
from colmajor._storage.sources import File, scratch_file
from colmajor._storage.transfer import Advance, Permuted, Readable, Writable, plan_copy, transfer
from colmajor.errors import FormatError

_STREAMED_BYTES = 4 << 20  # the largest block for a file that cannot seek
_SMALL_BYTES = 64 << 10  # for an array this small, planning takes longer than copying
# Threads gain most by taking one such array each: a smaller is all Python, a larger can be shared.
_SIDE_BY_SIDE_BYTES = range(256 << 10, 16 << 20)
_CHECK_COPIES, _CHECK_MASKS = 3, 4  # of a block, that the check for overflow holds at once


class OutputArray(Permuted):
    """A stored array as it is to be written: under a name, with permuted axes, in a dtype.

    It is `Readable`. A value that would overflow that dtype raises ValueError when it is read.
    """

    def __init__(
        self, name: str, stored: StoredArray, axes: Sequence[int] | None, dtype: DType
    ) -> None:
        super().__init__(stored, range(len(stored.shape)) if axes is None else axes)
        self.name, self.stored, self.dtype = name, stored, dtype
        self.has_given_axes, self.has_given_chunks = axes is not None, False
        self.attributes: Mapping[str, Any] = {}  # those that the target can hold
        names = stored.dimension_names()
        self.dimension_names = tuple(names[axis] for axis in self.axes) if names else ()
        self.target_chunks: tuple[int, ...] | None = None  # the user's, or else the source's
        self._scratch = Scratch()

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def fill_value(self) -> Any:
        """The source's fill value in the new dtype, or None if there is none or it does not fit."""
        value = self.stored.fill_value()
        if value is None or not self.is_cast:
            return value
        cast = np.empty((), self.dtype)
        try:
            copy_into(cast, np.asarray(value, self.stored.dtype))
        except ValueError:
            return None
        return cast[()]

    @property
    def is_cast(self) -> bool:
        """Whether its dtype changes, in more than its byte order."""
        return not np.can_cast(self.stored.dtype, self.dtype, "equiv")

    def read_into(self, out: Array, block: Block) -> None:
        if not self.is_cast:
            super().read_into(out, block)
            return
        values = self._scratch.array(out.shape, self.stored.dtype, "F" if out.flags.fnc else "C")
        super().read_into(values, block)
        try:
            copy_into(fields_by_name(out, values.dtype), values)
        except CastError as error:
            index = [side.start + step for side, step in zip(block, error.index, strict=True)]
            stored_index = [index[axis] for axis in self._inverse]
            raise ValueError(error.message(self.stored.label, f" at {stored_index}")) from None


class Outline(Protocol):
    """What is to be written. All of it is known to have a place in the target."""

    arrays: list[str]
    groups: list[str]
    nbytes: int
    links: dict[str, str]  # from a second name to the first
    dimensions: dict[str, Mapping[str, Dimension]]  # by group, if the source is netCDF

    def open_array(self, name: str) -> OutputArray:
        """Open one of `arrays`. It holds scratch of its own, so do not keep it."""

    def group_attributes(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Yield each group's name and attributes. "/" is the file itself."""

    def add_damage(self, name: str, error: FormatError) -> None:
        """Note an array that could not be read, for which the conversion will fail."""


@dataclass
class Job:
    """One conversion. A writer makes its file at `draft`, and calls `move` for each array."""

    draft: Path
    contents: Outline
    order: str
    compression: str | None
    labels: Readable | None
    memory: int
    advance: Advance

    def write_each(
        self, write: Callable[[OutputArray], object], names: Iterable[str] | None = None
    ) -> None:
        """Open one array after another, by default all, and call `write` with it.

        Damage to one does not stop this, so that the user learns of all the damage at once.
        """
        for name in self.contents.arrays if names is None else names:
            with self._errors_of(name):
                array = self.contents.open_array(name)
                write(array)
                array.stored.verify()

    @contextmanager
    def _errors_of(self, name: str) -> Iterator[None]:
        """Note damage to an array, and go on. Re-raise any ValueError with the array's name."""
        try:
            yield
        except FormatError as error:
            self.contents.add_damage(name, error)
        except ValueError as error:  # a library does not say which array it objects to
            if type(error) is not ValueError or repr(name) in str(error):
                raise
            raise ValueError(f"{name!r}: {error}") from None

    def sole_array(self) -> OutputArray:
        """Open the array of a conversion to a format that holds only one."""
        (name,) = self.contents.arrays
        return self.contents.open_array(name)

    def move(
        self,
        array: OutputArray,
        target: Writable,
        max_memory: int | None = None,
        threads: int | None = None,
    ) -> None:
        """Copy one array into `target`, within the job's memory and any lower `max_memory`."""
        memory = min(self.memory, max_memory or self.memory)
        widest = max(array.dtype.itemsize, target.dtype.itemsize, 1)
        beside = array.stored.scratch_per_item
        if array.is_cast:  # a block is held in both dtypes, and the check makes copies and masks
            beside += _CHECK_COPIES * array.stored.dtype.itemsize + _CHECK_MASKS
        memory = memory * widest // (widest + beside)
        if threads is None:
            is_shared = array.stored.reads_in_parallel()
            threads = writing_threads(memory, array.nbytes) if is_shared else 1
        copy_array(array, target, max(memory, 1), threads, self.advance, self.draft.parent)

    def write_flat(
        self,
        header: Iterable[bytes | bytearray],
        byte_order: str = "|",
        names: Iterable[str] | None = None,
    ) -> None:
        """Write a file that is a header, given in parts, and then the arrays end to end."""
        with self.draft.open("wb") as stream:
            stream.writelines(header)
            end = stream.tell()
        waiting: deque[tuple[OutputArray, FlatArray]] = deque()
        threads = writing_threads(self.memory, self.contents.nbytes)

        def append(array: OutputArray) -> None:
            nonlocal end
            start, end, dtype = end, end + array.nbytes, array.dtype
            if not is_ml_dtype(dtype):
                dtype = dtype.newbyteorder(byte_order)  # type: ignore[arg-type]
            target = FlatArray(file, start, array.shape, dtype, self.order)
            is_one_of_many = array.nbytes in _SIDE_BY_SIDE_BYTES and len(self.contents.arrays) > 1
            if is_one_of_many and array.stored.reads_in_parallel():
                waiting.append((array, target))
            else:
                self.move(array, target)

        def move_next(_: int) -> None:
            array, target = waiting.popleft()  # and so its scratch is freed afterwards
            with self._errors_of(array.name):
                self.move(array, target, self.memory // threads, threads=1)

        with File.open(self.draft, "r+") as file:
            reserve(file.fileno(), end + self.contents.nbytes)
            self.write_each(append, names)
            for_each(range(len(waiting)), move_next, threads)

    @contextmanager
    def in_order(self, array: OutputArray) -> Iterator[tuple[Readable, Advance | None]]:
        """Yield the array in a form that is fast to read from first element to last.

        If it is not stored so, that is a copy in a temporary file. With it comes the progress
        callback, or None if making that copy has already counted as the progress.
        """
        axes = tuple(axis_order(self.order, len(array.shape)))
        if array.order == axes and not (array.chunks or array.is_cast):
            yield array, self.advance
            return
        with scratch_file(str(self.draft), self.draft.parent) as file:
            copy = FlatArray(file, 0, array.shape, array.dtype, self.order)
            self.move(array, copy)
            yield copy, None

    def stream(self, array: OutputArray, file: IO[bytes]) -> None:
        """Write the elements to a file that cannot seek."""
        if not array.nbytes:
            return
        target = _SequentialFile(file.write, array.shape, array.dtype, self.order)
        if array.nbytes <= min(self.memory, _SMALL_BYTES) and not array.chunks:
            target.fill(array, tuple(slice(0, length) for length in array.shape))
            self.advance(array.nbytes)
            return
        items = max(min(self.memory // 2, _STREAMED_BYTES) // array.dtype.itemsize, 1)
        file_order = axis_order(self.order, len(array.shape))
        block_shape = fit_block(array.shape, items, (file_order, items))
        with self.in_order(array) as (source, advance):
            in_file_order = blocks(array.shape, block_shape, self.order)
            transfer(plan_copy(source, target, in_file_order, advance=advance))


class Writer(NamedTuple):
    """How `convert` makes a file of some format.

    Attributes
    ----------
    write : callable
        Makes the file for a `Job`.
    holds : callable
        Says whether the format can store a dtype.
    takes : collection of str
        The options that it heeds, of "order", "chunks", "compression" and "labels". And what it
        can store, of "names" (several arrays), "groups", "links", "enums" and "attributes" (an
        array's, with its dimension names and fill value).
    check_folder : callable, optional
        If the format is a folder: raises unless replacing the given one would lose nothing else.
    holds_name : callable
        Given a name and all the others, says whether it would come back as itself.
    holds_attribute : callable
        Given the owner's name, a key and a value, says whether the format can store that.
    represent : callable
        Given an array, returns one with the same values in a form that the format can store, such
        as text of a fixed width; or else the array itself.
    """

    write: Callable[[Job], None]
    holds: Callable[[DType], bool]
    takes: Collection[str] = ()
    check_folder: Callable[[Path], None] | None = None
    holds_name: Callable[[str, Container[str]], bool] = lambda name, others: True
    holds_attribute: Callable[[str, str, Any], bool] = lambda owner, key, value: False
    represent: Callable[[StoredArray], StoredArray] = lambda array: array


def is_unicode(text: str) -> bool:
    """Can it be written as UTF-8? Not if it has the stand-ins for bytes of another encoding."""
    return not re.search("[\ud800-\udfff]", text)


def is_plain_path(name: str) -> bool:
    """Is this name a path that goes only downwards, and that can be spelt in no other way?"""
    steps_down = not {"", ".", ".."} & set(name.split("/"))
    return steps_down and is_unicode(name) and "\0" not in name


@dataclass
class _SequentialFile:
    """A `Writable` that appends each block, so the blocks must come in the file's order."""

    write: Callable[[memoryview], object]
    shape: tuple[int, ...]
    dtype: DType
    order: str
    chunks = None

    def fill(self, source: Readable, block: Block) -> None:
        values = np.zeros(shape_of(block), self.dtype, "F" if self.order == "F" else "C")
        source.read_into(values, block)
        self.write(values.ravel("K").view(np.uint8).data)
