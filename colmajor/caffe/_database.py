"""Read an LMDB or a LevelDB database as one read-only mapping from keys to Datums."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from pathlib import Path
from typing import Self

from colmajor._storage.identify import wrong_format
from colmajor._storage.model import UnreadableError
from colmajor._storage.sources import File
from colmajor._storage.staging import last_complete
from colmajor._system import StrPath, as_path
from colmajor._text import counted, printable
from colmajor.caffe._datum import Datum, parse_record
from colmajor.caffe._format import key_text, kind_of, lmdb_file
from colmajor.caffe._leveldb import LevelDbReader
from colmajor.caffe._lmdb import UNUSUAL_KEYS, LmdbReader, NamedDatabase
from colmajor.errors import FormatError

Store = LmdbReader | LevelDbReader


def open(db: StrPath) -> Database:
    """Open an LMDB or LevelDB database of Datums for reading.

    No byte in its folder changes and no file is added, so the folder may be read-only, and may be
    open any number of times at once. It takes no lock. If another program commits to an LMDB
    meanwhile, the next read raises, so all that was read belongs to one state.

    Parameters
    ----------
    db : str or os.PathLike
        The folder, or LMDB's ``data.mdb`` itself. Its content tells which kind it is.

    Returns
    -------
    Database
        A mapping from str to `Datum`, in the order of the keys, and a context manager.

    Raises
    ------
    colmajor.FormatError
        If it is not a database, is damaged, or has lost records. A value that is not a Datum
        raises when it is read.
    ImportError
        For LevelDB, if plyvel is not installed.

    See Also
    --------
    convert_mnist : Make a database from IDX files.
    colmajor.read : Read a database's images or labels as one array.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> cm.idx.write("images", np.zeros((2, 28, 28), np.uint8))
    >>> cm.idx.write("labels", np.array([7, 2], np.uint8))
    >>> _ = cm.caffe.convert_mnist("images", "labels", "digits_lmdb")
    >>> with cm.caffe.open("digits_lmdb") as db:
    ...     for key, datum in db.items():
    ...         print(key, datum.label, datum.array.shape)
    00000000 7 (1, 28, 28)
    00000001 2 (1, 28, 28)
    """
    return Database(db)


def open_store(path: Path) -> Store:
    """Return the reader that fits `path`, or raise a FormatError that says what it is instead."""
    path = last_complete(path)
    path.stat()  # a missing path gets the system's own error
    kind = kind_of(path)
    if kind == "LMDB":
        return LmdbReader(lmdb_file(path))
    if kind == "LevelDB":
        return LevelDbReader(path)
    for file, wanted in [
        (lmdb_file(path), "an LMDB database, by its magic number"),
        (path / "CURRENT", "the name of LevelDB's manifest"),
    ]:
        if file.is_file():
            with File.open(file) as source:
                error = wrong_format(source, wanted)
            raise FormatError(path, f"{file.name} is {error.cause}") if path.is_dir() else error
    raise FormatError(path, "not a database: it has neither LMDB's data.mdb nor LevelDB's CURRENT")


class Database(Mapping[str, Datum]):
    """The records of the database at `db`, each read when it is asked for. `open` returns one."""

    def __init__(self, db: StrPath) -> None:
        self._open_store: Store | None = None
        self._path = as_path(db)
        self._absolute_path = self._path.absolute()
        self._open_store = store = open_store(self._path)
        if isinstance(store, LevelDbReader):
            store.check()
        elif not store.main.is_plain:
            raise UnreadableError(store.path, f"not Caffe's: {UNUSUAL_KEYS}")

    def close(self) -> None:
        """Close the files. Datums that were read stay usable."""
        if self._open_store is not None:
            self._open_store.close()
            self._open_store = None

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """Pickle only the path, so that a data loader's worker opens the database for itself."""
        return type(self), (self._absolute_path,)

    def __len__(self) -> int:
        return self._store.count()

    def __iter__(self) -> Iterator[str]:
        for key in self._store.keys():  # noqa: SIM118 (not a dict)
            yield key_text(key)

    def __contains__(self, key: object) -> bool:
        return self._value(key) is not None

    def __getitem__(self, key: str) -> Datum:
        value = self._value(key)
        if value is not None:
            return self._datum(key, value)
        first = next(iter(self), None)
        hint = "it is empty" if first is None else f"keys are strings, and the first is {first!r}"
        raise KeyError(f"{self._path}: no record {key!r}; {hint}")

    def items(self) -> ItemsView[str, Datum]:
        """Return the keys and Datums. Iterating reads the database once, from start to end."""
        return _Items(self)

    def values(self) -> ValuesView[Datum]:
        """Return the Datums. Iterating reads the database once, from start to end."""
        return _Values(self)

    def __repr__(self) -> str:
        name, store = printable(self._path.name), self._open_store
        if store is None:
            return f"<Caffe database {name}, closed>"
        size = f", {counted(store.count(), 'record')}" if isinstance(store, LmdbReader) else ""
        return f"<Caffe database {name}: {store.kind}{size}>"

    @property
    def _store(self) -> Store:
        """The open reader. Raises ValueError after `close`."""
        if self._open_store is None:
            raise ValueError(f"{self._path}: the database is closed")
        return self._open_store

    def _value(self, key: object) -> bytes | None:
        """Return the bytes stored under `key`, or None if there is no such record."""
        if not isinstance(key, str):
            return None
        return self._store.get(key.encode("utf-8", "surrogateescape"))

    def _datum(self, key: str, value: bytes) -> Datum:
        """Parse a record's value, with errors that name the database and the key."""
        origin = f"{self._path}, record {key!r}"
        if isinstance(value, NamedDatabase):
            cause = "not a Caffe Datum: it is a named database, which `inspect` and `diff` can read"
            raise FormatError(origin, cause)
        return parse_record(value, origin)

    def _scan(self) -> Iterator[tuple[str, Datum]]:
        """Yield every key with its Datum, in one pass."""
        for raw_key, value in self._store.items():
            key = key_text(raw_key)
            yield key, self._datum(key, value)


class _Items(ItemsView[str, Datum]):
    """A view that scans the database, where the default one would look up each key."""

    _mapping: Database

    def __iter__(self) -> Iterator[tuple[str, Datum]]:
        return self._mapping._scan()


class _Values(ValuesView[Datum]):
    """A view that scans the database, where the default one would look up each key."""

    _mapping: Database

    def __iter__(self) -> Iterator[Datum]:
        return (datum for _, datum in self._mapping._scan())
