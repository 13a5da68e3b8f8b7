"""LevelDB, through plyvel.

LevelDB cannot open a folder without rewriting it: it takes a lock, turns its log into a table,
starts a new manifest and deletes what is obsolete. So a reader opens a stand-in, a temporary folder
with copies of the small files that change, and links to the large tables, which never do.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from colmajor.caffe._inputs import Batch
from colmajor.caffe._lmdb_writer import write_error
from colmajor.errors import FormatError

_TABLES = (".ldb", ".sst")


def import_plyvel(db: Path) -> Any:
    try:
        import plyvel
    except ImportError as error:
        raise ImportError(
            f"{db}: LevelDB needs plyvel, which cannot be imported ({error}); install it with "
            "`pip install plyvel` or `conda install -c conda-forge plyvel`"
        ) from None
    return plyvel


def write(folder: Path, batches: Iterable[Batch]) -> None:
    """Fill a new database."""
    plyvel = import_plyvel(folder)
    try:
        # Uncompressed, because a Caffe whose LevelDB was built without Snappy could not read it.
        db = plyvel.DB(os.fsencode(folder), create_if_missing=True, compression=None)
        try:
            for batch in batches:
                with db.write_batch(transaction=True) as pending:
                    for key, value in batch:
                        pending.put(key, value)
        finally:
            db.close()
    except plyvel.Error as error:
        raise write_error(folder, _message(error)) from None


class LevelDbReader:
    """The records in `folder`, as they were when it was opened."""

    kind = "LevelDB"

    def __init__(self, folder: Path) -> None:
        self._plyvel = import_plyvel(folder)
        self._path = folder
        self._source = folder.resolve()
        self._identity = self._source.stat()
        self._borrowed = False  # are there symbolic links, which a new database would answer?
        self._count: int | None = None
        self._stand_in = Path(tempfile.mkdtemp(prefix="colmajor-leveldb-"))
        opened: list[Any] = []
        # This also runs at exit, for a notebook that never closes its database.
        self._dispose = weakref.finalize(self, _dispose, opened, self._stand_in, os.getpid())
        try:
            with self._errors():
                self._furnish()
                self._db = self._plyvel.DB(os.fsencode(self._stand_in), paranoid_checks=True)
                opened.append(self._db)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._dispose()

    def count(self) -> int:
        """LevelDB keeps no count, so the first call reads all the keys."""
        if self._count is None:
            self._count = sum(1 for _ in self.keys())
        return self._count

    def get(self, key: bytes) -> bytes | None:
        with self._errors():
            self._check_not_replaced()
            value: bytes | None = self._db.get(key, verify_checksums=True)
        return value

    def keys(self) -> Iterator[bytes]:
        return self._scan(include_value=False)

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        return self._scan(include_value=True)

    def _scan(self, *, include_value: bool) -> Iterator[Any]:
        options = {"include_value": include_value, "verify_checksums": True, "fill_cache": False}
        with self._errors(), self._db.iterator(**options) as entries:
            for entry in entries:
                self._check_not_replaced()
                yield entry
                if not self._dispose.alive:
                    raise ValueError(f"{self._path}: the database is closed")

    def _furnish(self) -> None:
        files = list(self._source.iterdir())
        tables = [file for file in files if file.suffix in _TABLES]
        index = [file for file in files if file.name.startswith(("CURRENT", "MANIFEST-"))]
        for table in self._in_use(tables, index):
            self._link(table, self._stand_in / table.name)
        for file in (*index, *(file for file in files if file.suffix == ".log")):
            shutil.copyfile(file, self._stand_in / file.name)

    def _in_use(self, tables: list[Path], index: list[Path]) -> list[Path]:
        """Leave out the tables that a crash orphaned: LevelDB would write through their links.

        It deletes such tables on opening, so a rehearsal on empty files shows which they are.
        """
        with tempfile.TemporaryDirectory(dir=self._stand_in) as rehearsal:
            for file in index:
                shutil.copyfile(file, Path(rehearsal, file.name))
            for table in tables:
                Path(rehearsal, table.name).touch()
            self._plyvel.DB(os.fsencode(rehearsal)).close()
            return [table for table in tables if Path(rehearsal, table.name).exists()]

    def _link(self, table: Path, link: Path) -> None:
        with suppress(OSError):
            return os.link(table.resolve(), link)
        with suppress(OSError):  # another file system, or another owner
            os.symlink(table, link)
            self._borrowed = True
            return None
        shutil.copyfile(table, link)
        return None

    def _check_not_replaced(self) -> None:
        if self._borrowed and not os.path.samestat(self._identity, self._source.stat()):
            raise OSError(f"{self._path}: it was replaced while it was open; open it again")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._plyvel.Error as error:
            self._check_not_replaced()
            words = _message(error).split(str(self._stand_in))
            message = words[0] + "".join(os.path.basename(word) for word in words[1:])
            raise FormatError(self._path, f"LevelDB cannot read it: {message}") from None


def _dispose(opened: list[Any], stand_in: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        for db in opened:
            db.close()
        shutil.rmtree(stand_in, ignore_errors=True)


def _message(error: Exception) -> str:
    return os.fsdecode(error.args[0]) if error.args else type(error).__name__
