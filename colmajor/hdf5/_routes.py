"""Choose how a dataset's bytes reach us. Whatever a fast route cannot prove safe goes to HDF5."""

import math
import os
from typing import Literal

import h5py
from h5py import h5d, h5f, h5fd, h5i, h5t, h5z

from colmajor.hdf5._selection import Indices

Route = Literal["contiguous", "chunks", "library"]

# The filters that we undo ourselves, in the order in which they must have been applied.
OWN_FILTERS = (h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE, h5z.FILTER_FLETCHER32)

# HDF5 gathers smaller unfiltered chunks faster than we can, and reads larger ones piece by piece.
_PLAIN_CHUNK_BYTES = range(32 << 10, (2 << 20) + 1)


def choose_route(
    dataset: h5py.Dataset, axes: tuple[Indices, ...], fields: tuple[str, ...]
) -> tuple[Route, str]:
    """Return the route and the reason for it."""
    properties = dataset.id.get_create_plist()
    layout = properties.get_layout()
    # Virtual and external storage both show `chunks=None`, as contiguous storage does.
    if layout == h5d.VIRTUAL:
        return "library", "the dataset is virtual: HDF5 gathers it from its sources"
    if properties.get_external_count():
        return "library", "the data lies in external files"
    if layout == h5d.COMPACT:
        return "library", "the data lies inside the dataset's header"
    if fields:
        return "library", "HDF5 picks the fields out of each item"
    if not stored_as_in_memory(dataset):
        return "library", "HDF5 has to convert the stored type"
    if layout == h5d.CHUNKED:
        if obstacle := obstacle_to_chunks(dataset):
            return "library", obstacle
        return "chunks", "it lies in chunks, and no filter on them needs HDF5"
    obstacle = _obstacle_to_offsets(dataset, axes)
    return ("library", obstacle) if obstacle else ("contiguous", "it lies in the file in one piece")


def stored_as_in_memory(dataset: h5py.Dataset) -> bool:
    """A 12-bit integer calls itself int16, so compare HDF5's types rather than trust the dtype."""
    dtype = dataset.dtype
    if dtype.hasobject or dtype.subdtype:
        return False
    return bool(dataset.id.get_type() == h5t.py_create(dtype))


def filter_codes(dataset: h5py.Dataset) -> tuple[int, ...]:
    properties = dataset.id.get_create_plist()
    return tuple(properties.get_filter(n)[0] for n in range(properties.get_nfilters()))


def obstacle_to_chunks(dataset: h5py.Dataset) -> str | None:
    codes = filter_codes(dataset)
    if codes != tuple(code for code in OWN_FILTERS if code in codes):
        return "only HDF5 can undo its filters"
    itemsize = dataset.dtype.itemsize
    if not codes and math.prod(dataset.chunks) * itemsize not in _PLAIN_CHUNK_BYTES:
        return "HDF5 reads unfiltered chunks of this size best"
    shuffled = codes[:1] == (h5z.FILTER_SHUFFLE,)
    if shuffled and dataset.id.get_create_plist().get_filter(0)[2] != (itemsize,):
        return "it was shuffled in items of another size"
    if h5i.get_file_id(dataset.id).get_intent() & h5f.ACC_SWMR_READ:
        return "another program may be writing the file"
    return None


def _obstacle_to_offsets(dataset: h5py.Dataset, axes: tuple[Indices, ...]) -> str | None:
    file = h5i.get_file_id(dataset.id)  # behind an external link, not the file that was opened
    if file.get_intent() != h5f.ACC_RDONLY:
        return "the file is open for writing, so its bytes on disk may be stale"
    if file.get_access_plist().get_driver() != h5fd.SEC2:
        return "the file is not opened as one ordinary file"
    if not hasattr(os, "pread"):
        return "this system cannot read at an offset from several threads"
    # Behind a user block, data that was never written has an offset all the same.
    if dataset.id.get_storage_size() != dataset.nbytes or dataset.id.get_offset() is None:
        return "the data was never written: HDF5 supplies the fill value"
    if not axes or not isinstance(axes[-1], range):
        return "the selection picks single elements"
    return None
