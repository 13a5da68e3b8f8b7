"""Keep HDF5's cache of the chunk index small during a pass over many chunks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import h5py
from h5py._objects import phil

from colmajor.hdf5._selection import Indices, chunks_touched

_MANY_CHUNKS = 8192
_CACHE_BYTES = 256 << 10  # as the index lies in the file; in memory it is several times larger


@contextmanager
def small_index_cache(dataset: h5py.Dataset, axes: tuple[Indices, ...]) -> Iterator[None]:
    """One pass visits each part of the index once, so caching it all would only cost memory."""
    if not dataset.chunks or math.prod(map(chunks_touched, axes, dataset.chunks)) < _MANY_CHUNKS:
        yield
        return
    file = h5py.h5i.get_file_id(dataset.id)
    with phil:
        usual, small = file.get_mdc_config(), file.get_mdc_config()
        usual.set_initial_size, usual.initial_size = True, file.get_mdc_size()[0]
        ours_to_restore = usual.max_size > _CACHE_BYTES  # if not, another thread got here first
        if ours_to_restore:
            small.set_initial_size = True
            small.initial_size = small.min_size = small.max_size = _CACHE_BYTES
            file.set_mdc_config(small)
    try:
        yield
    finally:
        if ours_to_restore and file.valid:
            file.set_mdc_config(usual)
