"""The contiguous route: read the file at offsets that we work out, without HDF5 or its lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import h5py
import numpy as np
from h5py._objects import phil

from colmajor.errors import FormatError
from colmajor.hdf5._plan import Plan, run_bytes
from colmajor.hdf5._selection import Indices, step_of
from colmajor.memory import Array, contiguous_strides, copy_into
from colmajor.storage import read_runs


class ContiguousReader:
    """Fills blocks, for one thread."""

    def __init__(self, dataset: h5py.Dataset, plan: Plan, descriptor: int) -> None:
        self.dataset, self.descriptor, self.run_axis = dataset, descriptor, plan.run_axis
        self.shape, self.dtype, self.start = dataset.shape, dataset.dtype, dataset.id.get_offset()
        self.strides = contiguous_strides(self.shape, self.dtype.itemsize, "C")
        self.buffer = np.empty(0, np.uint8)

    def fill(self, target: Array, axes: tuple[Indices, ...], stream: bool) -> None:
        split = self.run_axis
        offsets = np.array(self.start, np.int64)
        for indices, stride in zip(axes[:split], self.strides, strict=False):
            offsets = np.add.outer(offsets, _as_array(indices) * stride)
        if split < len(axes):
            offsets += axes[split][0] * self.strides[split]
        length = run_bytes(axes, self.shape, self.dtype.itemsize, split)
        size = offsets.size * length

        if target.flags.c_contiguous and target.dtype == self.dtype and target.nbytes == size:
            self._read(offsets, length, target.reshape(-1).view(np.uint8))  # nothing to rearrange
            return
        if len(self.buffer) < size:
            self.buffer = np.empty(size, np.uint8)
        self._read(offsets, length, self.buffer)

        # Within a run the file's own strides apply, times the selection's steps.
        within = [(axes[k], self.strides[k]) for k in range(split, len(axes))]
        first = sum(int(indices[0]) * stride for indices, stride in within[1:])
        strides = (
            *contiguous_strides(offsets.shape, length, "C"),
            *(step_of(indices) * stride for indices, stride in within),
        )
        copy_into(target, np.ndarray(target.shape, self.dtype, self.buffer, first, strides), stream)

    def _read(self, offsets: Array, length: int, out: Array) -> None:
        try:
            read_runs(self.descriptor, out, offsets.reshape(-1), length)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.dataset.file.filename) from None
        except EOFError:
            cause = f"the file ends inside the data of {self.dataset.name!r}"
            end = os.fstat(self.descriptor).st_size
            raise FormatError(self.dataset.file.filename, cause, end) from None


def _as_array(indices: Indices) -> Array:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step, dtype=np.int64)
    return indices


@contextmanager
def own_descriptor(dataset: h5py.Dataset) -> Iterator[int]:
    """The very file that HDF5 has open, even if it has been renamed, or is closed meanwhile."""
    with phil:
        descriptor = os.dup(h5py.h5i.get_file_id(dataset.id).get_vfd_handle())
    try:
        yield descriptor
    finally:
        os.close(descriptor)
