"""A shortcut for a few elements, where making a plan would take longer than the read.

h5py reads them, and its chunk cache serves a loop of such reads.
"""

import itertools
import math
import weakref
from typing import Any

import h5py

from colmajor.hdf5._decode import ChunkDecoder
from colmajor.hdf5._guards import check_type
from colmajor.hdf5._open import H5PY_ERRORS
from colmajor.hdf5._plan import DECODED_AT_ONCE
from colmajor.hdf5._routes import obstacle_to_chunks, stored_as_in_memory

_SMALL_BYTES = 64 << 10
_CHUNKS_REMEMBERED = 4096


class _Facts:
    """What does not change while a dataset is open. Asking h5py costs microseconds each time."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        check_type(dataset.id.get_type())
        properties = dataset.id.get_create_plist()
        virtual = properties.get_layout() == h5py.h5d.VIRTUAL  # its sources need checking
        self.most = 0 if virtual else _SMALL_BYTES // dataset.dtype.itemsize
        # HDF5 does not notice a chunk that inflates to the wrong size, so we look at each once.
        self.must_check = bool(
            properties.get_nfilters()
            and stored_as_in_memory(dataset)
            and not obstacle_to_chunks(dataset)
        )
        self.chunks = properties.get_chunk() if self.must_check else ()
        self.checked: set[tuple[int, ...]] = set()
        if self.must_check and math.prod(self.chunks) * dataset.dtype.itemsize > DECODED_AT_ONCE:
            self.most = 0  # too large for h5py's cache, and we decode it in less memory


_facts: dict[int, _Facts] = {}  # by identity, because h5py's objects are slow to compare


def _learn(dataset: h5py.Dataset) -> _Facts:
    facts = _facts[id(dataset)] = _Facts(dataset)
    weakref.finalize(dataset, _facts.pop, id(dataset), None)
    return facts


def read_small(dataset: h5py.Dataset, selection: object) -> Any:
    """Return `dataset[selection]` if that is a small box and all goes well, else None."""
    entries = selection if type(selection) is tuple else (selection,)
    try:
        facts = _facts.get(id(dataset)) or _learn(dataset)
        box = list(map(range, dataset.shape))
        span = 1
        for axis, entry in enumerate(entries):
            if type(entry) is slice:
                box[axis] = box[axis][entry]
            elif type(entry) is int:
                box[axis] = box[axis][entry:][:1]
            elif entry is not Ellipsis or axis != len(entries) - 1:
                return None
        for indices in box:
            span *= indices.stop - indices.start
        if not 0 < span <= facts.most:
            return None
        if facts.must_check:
            _check_chunks(dataset, facts, box)
        return dataset[selection]
    except (*H5PY_ERRORS, IndexError, AttributeError):
        return None  # the general route will say what is wrong, or do what h5py cannot


def _chunk_starts(indices: range, side: int) -> range:
    return range(indices.start - indices.start % side, indices.stop, side)


def _check_chunks(dataset: h5py.Dataset, facts: _Facts, box: list[range]) -> None:
    decoder = None
    for corner in itertools.product(*map(_chunk_starts, box, facts.chunks)):
        if corner not in facts.checked:
            decoder = decoder or ChunkDecoder(dataset)
            decoder.decode(corner)
            if len(facts.checked) == _CHUNKS_REMEMBERED:
                facts.checked.clear()
            facts.checked.add(corner)
