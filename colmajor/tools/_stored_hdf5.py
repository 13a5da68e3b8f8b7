"""The entries of an HDF5 document, as `diff` takes them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from colmajor import hdf5, storage
from colmajor.memory import Array, Block, shape_of
from colmajor.tools._stored import Contents, ReadBlock, Stored, StoredArray, UnreadableError


@dataclass(kw_only=True)
class _Dataset(StoredArray):
    array: storage.StoredArray

    def blocks(self, *, in_order: bool) -> AbstractContextManager[ReadBlock]:
        return nullcontext(self._read)

    def _read(self, block: Block) -> Array:
        values = np.empty(shape_of(block), self.dtype)
        try:
            self.array.read_into(values, block)
        except storage.UnreadableError as error:
            raise UnreadableError(str(error)) from None
        return values


def hdf5_contents(path: Path, dataset: str | None, stack: ExitStack) -> Contents:
    document = stack.enter_context(hdf5.FORMAT.open(path))
    if dataset is not None:
        found = _stored(partial(document.array, dataset))
        return {dataset: lambda: found}
    return {name: partial(_stored, entry) for name, entry in document.entries().items()}


def _stored(open_entry: Callable[[], storage.Entry]) -> Stored:
    try:
        entry = open_entry()
        fields = dict(entry.fields)
    except storage.UnreadableError as error:
        raise UnreadableError(str(error)) from None
    if not isinstance(entry, storage.StoredArray):
        return Stored(name=entry.label, fields=fields)
    return _Dataset(
        name=entry.label,
        fields=fields,
        shape=entry.shape,
        dtype=entry.dtype,
        order="C",
        chunks=entry.grain,
        array=entry,
    )
