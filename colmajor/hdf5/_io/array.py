"""An h5py dataset as a `StoredArray`. Every read of HDF5 values goes through this one class.

`plan_read` is the heart of it. It chooses a route and the blocks (plan.py), and makes the reader
of that route (routes.py). `transfer` then calls that reader for each block.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import h5py

from colmajor._memory.blocks import Block, shape_of
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array
from colmajor._memory.strides import Index
from colmajor._memory.threads import thread_count
from colmajor._storage.location import Location
from colmajor._storage.model import StoredArray, UnreadableError
from colmajor._storage.read import READ_MEMORY
from colmajor._storage.selection import Indices, as_ranges, fields_by_name
from colmajor._storage.sources import changed_error
from colmajor._storage.transfer import Plan
from colmajor.hdf5._bit_fields import read_values
from colmajor.hdf5._dataset import Hyperslab, Storage, check_dataset, is_irregular
from colmajor.hdf5._file.external import missing_data
from colmajor.hdf5._file.open import (
    closed_file_reported,
    file_name_of,
    label_of,
    length_checked,
    load_plugins,
    read_error,
    version_on_disk,
)
from colmajor.hdf5._io.plan import blocks_for, choose_blocks, choose_route, smallest_read
from colmajor.hdf5._io.routes import make_reader

SMALL_READ_BYTES = 64 << 10  # h5py reads this much in less time than it takes to make a plan

Missing = Literal["raise", "fill"]  # what to do if data in other files cannot be found


class Hdf5Array(StoredArray):
    """The values of an open dataset.

    If the dataset's items are arrays themselves, their axes come last in `shape`. A dataset with a
    null dataspace has the shape (0,).
    """

    memory = READ_MEMORY  # the budget of `read_into`
    missing: Missing = "raise"

    def __init__(self, dataset: h5py.Dataset, missing: Missing = "raise") -> None:
        if missing not in ("raise", "fill"):
            raise ValueError(f"missing must be 'raise' or 'fill', not {missing!r}")
        check_dataset(dataset)
        super().__init__(label_of(dataset), {})
        self.dataset, self.missing = dataset, missing
        self._version = version_on_disk(dataset)
        self.dtype = dataset.dtype
        while self.dtype.subdtype:
            self.dtype = self.dtype.base
        self._set_storage(Storage(dataset.id))

    def _set_storage(self, storage: Storage) -> None:
        """Set `storage`, and the shape and the chunks that follow from it."""
        self.storage = storage
        kind, item_shape = storage.type, ()
        while kind.get_class() == h5py.h5t.ARRAY:
            kind, item_shape = kind.get_super(), item_shape + kind.get_array_dims()
        self.shape = (0,) if storage.is_null else storage.shape + item_shape
        self.chunks = storage.chunk_shape + item_shape if storage.chunk_shape else None

    def plan_read(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> Plan:
        """Plan a read. `axes` may leave out the axes of an item, which then are all taken."""
        rank = len(self.storage.shape)
        item_axes = axes[rank:]
        takes_whole_items = not item_axes or tuple(map(len, item_axes)) == self.shape[rank:]
        if not (rank and takes_whole_items):  # HDF5 can select neither in a scalar nor in an item
            return super().plan_read(out, axes, fields, memory, threads)
        slab = Hyperslab(self.dataset, self.storage, axes[:rank], fields)
        if not fields:
            out = fields_by_name(out, slab.dtype.base)
        route, _ = choose_route(slab)
        blocking = choose_blocks(slab, route, out, memory, threads)
        reader = make_reader(route, slab, blocking, out)
        blocks = blocks_for(slab, blocking, out)
        return Plan(blocks, reader.read_block, blocking.threads, reader.opened())

    def read_selection(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> None:
        with self._errors_explained():
            super().read_selection(out, axes, fields, memory, threads)
        self.check_unchanged()

    def read_into(self, out: Array, block: Block) -> None:
        self.prepare(as_ranges(block))
        if not out.size:
            return
        storage, rank = self.storage, len(self.storage.shape)
        in_dataset, in_item = block[:rank], block[rank:]
        if shape_of(in_item) != self.shape[rank:]:  # HDF5 reads only whole items
            whole_item = tuple(slice(0, length) for length in self.shape[rank:])
            items = self.values_in(in_dataset + whole_item)
            copy_into(fields_by_name(out, self.dtype), items[(slice(None),) * rank + in_item])
        elif not rank or (not storage.chunk_shape and out.nbytes <= SMALL_READ_BYTES):
            with self._errors_explained():  # a file may hold many thousands of these
                values = self.read_with_h5py(in_dataset or ...)
                copy_into(fields_by_name(out, values.dtype), values)
        else:
            self.read_selection(out, as_ranges(in_dataset), (), self.memory, thread_count(None))

    def read_irregular(self, selection: object) -> Array | None:
        """Read a region reference or a MultiBlockSlice. h5py reads it whole, outside any budget."""
        if not is_irregular(selection):
            return None
        self.prepare([range(length) for length in self.shape])
        values: Array = self.read_with_h5py(selection)
        return values

    def read_with_h5py(self, selection: object) -> Any:
        """Return `dataset[selection]`, with errors that name their cause."""
        with length_checked(self.dataset):
            try:
                values = read_values(self.dataset, selection)
            except OSError as error:
                raise read_error(self.dataset, (), error) from error
        self.check_unchanged()
        return values

    def smallest_read(self) -> tuple[int, ...]:
        rank = len(self.storage.shape)
        return smallest_read(Hyperslab(self.dataset, self.storage)) + self.shape[rank:]

    def prepare(self, axes: Sequence[Indices]) -> None:
        """Load the filters that a read needs, and raise if it would miss data in other files."""
        load_plugins(each.code for each in self.storage.filters)
        if self.storage.is_in_other_files:
            self._check_other_files(axes[: len(self.storage.shape)])

    def _check_other_files(self, axes: Sequence[Indices]) -> None:
        """Raise where HDF5 would silently give fill values or zeros for what it cannot find.

        Even if those are wanted, the search raises for a circle of sources, on which HDF5 crashes.
        """
        # A guard would cost time and prevent nothing, since HDF5 is about to open them itself.
        lack = missing_data(self.dataset.id, axes, guard=False)
        if lack and self.missing == "raise":
            cure = 'to have fill values in its place, give `cm.hdf5.read` missing="fill"'
            raise UnreadableError(self.label, f"{lack}; {cure}")

    def check_unchanged(self) -> None:
        """Raise FormatError if another program has changed the file since this array was made."""
        if self._version != version_on_disk(self.dataset):
            raise changed_error(file_name_of(self.dataset.id))

    def locate(self, index: Index) -> Location:
        """Refuse: offsets are found by watching HDF5 read, which takes a `DatasetEntry`."""
        raise ValueError(f"{self.label} was opened only to be read")

    def _errors_explained(self) -> AbstractContextManager[None]:
        """Return the context in which h5py's errors become ours."""
        return closed_file_reported(self.dataset)
