"""HDF5 datasets in and out of column-major memory, in blocks, without a second copy.

HDF5 stores every dataset in row-major order. Two different aims are easily confused:

- The same shape, in column-major memory: `cm.hdf5.read(dataset)`. The elements move.
- The axes reversed, as a MATLAB or Julia file needs: `cm.hdf5.read(dataset, order="C").T`.
  Nothing moves, and the result is column-major too.
"""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.hdf5._attributes import read_attribute as read_attribute
    from colmajor.hdf5._document import Hdf5Array as Hdf5Array, Hdf5Document as Hdf5Document
    from colmajor.hdf5._explain import explain
    from colmajor.hdf5._format import FORMAT as FORMAT
    from colmajor.hdf5._fortran import read_direct_fortran, read_row_by_row
    from colmajor.hdf5._guards import open_guarded as open_guarded
    from colmajor.hdf5._iterate import dask_array, iter_blocks
    from colmajor.hdf5._open import (
        H5PY_ERRORS as H5PY_ERRORS,
        damage_reported as damage_reported,
    )
    from colmajor.hdf5._read import read
    from colmajor.hdf5._walk import Node as Node, walk as walk
    from colmajor.hdf5._write import write
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__ = [
    "dask_array",
    "explain",
    "iter_blocks",
    "read",
    "read_direct_fortran",
    "read_row_by_row",
    "write",
]
