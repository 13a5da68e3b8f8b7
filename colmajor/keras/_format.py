"""Keras's files as a format."""

from collections.abc import Callable, Mapping
from pathlib import Path

from colmajor import hdf5
from colmajor.storage import Document, Format, by_content, is_zip


def _recognises(path: Path) -> bool:
    if not (by_content(is_zip)(path) or hdf5.FORMAT.recognises(path)):
        return False
    from colmajor.keras._describe import recognises

    return recognises(path)


def _open(path: Path) -> Document:
    from colmajor.keras._describe import describe
    from colmajor.storage import Description, Entry, StoredArray

    class KerasDocument(Document):
        def describe(self, name: str | None = None) -> Description:
            return describe(path) if name is None else self._inner().describe(name)

        def array(self, name: str | None = None) -> StoredArray:
            return self._inner().array(name)

        def entries(self) -> Mapping[str, Callable[[], Entry]]:
            return self._inner().entries()

        def _inner(self) -> Document:
            return self.resources.enter_context(hdf5.FORMAT.open(path))

    return KerasDocument(path)


FORMAT = Format("a Keras file", _recognises, _open)
