"""MATLAB's variables as named arrays, whichever version of its format holds them.

==================  ===========================================================================
numbers, logical    an array of MATLAB's shape, which has at least two axes
char                the same, with one character for each element (dtype "U1")
struct              `s/a` for `s.a`; and `s/0,1/a` for `s(1,2).a`, if there are several structs
cell                `c/0,1` for `c{1,2}`
sparse              `m/data`, `m/ir`, `m/jc` and `m/shape`; and `m` is the full matrix
==================  ===========================================================================

A sparse matrix is stored by columns. `data` has the values that are not zero and `ir` their rows,
and those of column j are the ones from `jc[j]` up to `jc[j + 1]`.
"""

from collections.abc import Sequence

import numpy as np

from colmajor._memory.blocks import Block
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array, DType
from colmajor._storage.derived import Constant, Derived
from colmajor._storage.meaning import Meaning
from colmajor._storage.model import StoredArray, UnreadableError

# The dtype for each class of array. Any other class is a container or an object.
CLASSES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "double": "float64",
    "single": "float32",
    "logical": "bool",
    "char": "U1",
}
_INDEX_BYTES = 32  # for the row and the column of one element, before and after picking


def matlab_meaning(kind: str, stored: DType) -> Meaning | None:
    """Return what an HDF5 dataset of MATLAB's class `kind` stands for, if that is an array."""
    if kind not in CLASSES or (stored.kind not in "biuf" and stored.names != ("real", "imag")):
        return None
    if stored.names:
        return Meaning(np.dtype("c8" if kind == "single" else "c16"), reverses_axes=True)
    dtype = np.dtype(CLASSES[kind]) if kind in ("logical", "char") else stored
    return Meaning(dtype, reverses_axes=True)


def element_name(index: Sequence[int]) -> str:
    """Return the name of one element of a cell array or a struct array.

    >>> element_name((0, 3))
    '0,3'
    """
    return ",".join(map(str, index))


def object_error(label: str, kind: str) -> UnreadableError:
    """Return the error for a variable that is neither an array nor a container of arrays."""
    cure = "in MATLAB, save its contents as arrays, structs or cells"
    return UnreadableError(label, f"a MATLAB object of class {kind!r:.80} cannot be read: {cure}")


class Sparse(Derived):
    """A sparse matrix, which reads as the full one. `parts` are the arrays that it consists of."""

    def __init__(
        self, label: str, rows: int, data: StoredArray, ir: StoredArray, jc: StoredArray
    ) -> None:
        if len(jc.shape) != 1 or not jc.shape[0] or len(ir.shape) != 1 or len(data.shape) != 1:
            raise UnreadableError(label, "a damaged sparse matrix: its parts are no vectors")
        super().__init__(data, {})
        self.label, self.shape, self.order, self.chunks = label, (rows, jc.shape[0] - 1), "F", None
        self.scratch_per_item = 2 * self.dtype.itemsize + _INDEX_BYTES  # if no element is zero
        shape = Constant(jc, np.array(self.shape, np.int64))
        self.parts = {"data": data, "ir": ir, "jc": jc, "shape": shape}

    def read_into(self, out: Array, block: Block) -> None:
        if not out.size:
            return
        rows, columns = block
        starts = self._read("jc", columns.start, columns.stop + 1).astype(np.int64)
        counts = np.diff(starts)
        if (counts < 0).any():
            raise UnreadableError(self.label, "a damaged sparse matrix: `jc` does not rise")
        row, data = (self._read(part, int(starts[0]), int(starts[-1])) for part in ("ir", "data"))
        if ((row < 0) | (row >= self.shape[0])).any():
            raise UnreadableError(self.label, "a damaged sparse matrix: `ir` is past its rows")
        column = np.repeat(np.arange(len(counts)), counts)
        wanted = (rows.start <= row) & (row < rows.stop)
        full = np.zeros(out.shape, self.dtype, "F")
        full[row[wanted].astype(np.int64) - rows.start, column[wanted]] = data[wanted]
        copy_into(out, full)

    def _read(self, name: str, start: int, stop: int) -> Array:
        """Return a range of one of the parts."""
        part = self.parts[name]
        if not 0 <= start <= stop <= part.shape[0]:
            raise UnreadableError(self.label, f"a damaged sparse matrix: `{name}` is too short")
        return part.values_in((slice(start, stop),))

    def fill_value(self) -> None:
        return None
