"""LevelDB: read and write a database, through the plyvel library.

Its folder holds tables of sorted records, a log of newer ones, and a manifest that lists both.

LevelDB cannot open a folder without rewriting it: it takes a lock, turns its log into a table,
starts a new manifest and deletes what is obsolete. So a reader opens a stand-in, a temporary folder
with copies of the small files that change, and links to the large tables, which never do.

LevelDB compacts on a thread that it starts once in the life of a process. A forked child, such as
a data loader's worker, inherits the note that the thread was started but not the thread, and would
wait for it for ever. So a child hands its calls to a new interpreter.
"""

from __future__ import annotations

import os
import pickle
import re
import shutil
import struct
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from colmajor._storage.sources import File
from colmajor._text import pip_install
from colmajor.caffe._format import Batch
from colmajor.caffe._lmdb import write_error
from colmajor.errors import FormatError

if TYPE_CHECKING:  # it loads NumPy, which `colmajor convert-mnist` does without
    from colmajor._storage.model import Record

_BATCH_BYTES = 1 << 18  # read in one call of the library


def write(folder: Path, batches: Iterable[Batch]) -> None:
    """Fill a new database in `folder`."""
    try:
        # Uncompressed, because a Caffe whose LevelDB was built without Snappy could not read it.
        with closing(connect(folder, create_if_missing=True, compression=None)) as db:
            for batch in batches:
                db.write(batch)
    except import_plyvel(folder).Error as error:
        raise write_error(folder, _message_of(error)) from None


class LevelDbReader:
    """The records in `folder`, as they were when it was opened."""

    kind = "LevelDB"

    def __init__(self, folder: Path) -> None:
        self._library_error: type[Exception] = import_plyvel(folder).Error
        self._path = folder
        self._source = folder.resolve()
        self._identity = self._source.stat()
        self._count: int | None = None
        self.losses = _find_losses(self._source)
        self._open()

    def _open(self) -> None:
        """Make the stand-in folder, and open it with the library."""
        self._pid = os.getpid()
        self._depends_on_path = False  # whether a new database in its place would be read instead
        self._stand_in = Path(tempfile.mkdtemp(prefix="colmajor-leveldb-"))
        self._opened: list[Connection] = []
        # This also runs at exit, for a notebook that never closes its database.
        self._dispose = weakref.finalize(self, _dispose, self._opened, self._stand_in, self._pid)
        try:
            self._fill_stand_in()
            # A writer may have moved on while we copied. Then our copy lacks a log, or its end.
            self.losses = self.losses or _find_losses(self._stand_in)
            self._opened.append(connect(self._stand_in, temporary=True, paranoid_checks=True))
        except BaseException as error:
            self.close()
            if isinstance(error, self._library_error):
                raise self._unreadable_error(error) from None
            raise

    def close(self) -> None:
        self._dispose()

    def check(self) -> None:
        """Raise FormatError if records may be lost."""
        if self.losses:
            cure = "`convert` with --leave-out :damage saves those that are left"
            raise FormatError(self._path, f"{'; '.join(self.losses)}; {cure}")

    def count(self) -> int:
        """Return the number of records. The first call has to read all the keys."""
        if self._count is None:
            self._count = sum(map(len, self._batches(values=False)))
        return self._count

    def get(self, key: bytes) -> bytes | None:
        """Return the value of a key, or None."""
        try:
            return self._connection().get(key)
        except self._library_error as error:
            raise self._unreadable_error(error) from None

    def keys(self) -> Iterator[bytes]:
        return (key for key, _ in self._scan(values=False))

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        return self._scan(values=True)

    def records(self) -> Iterator[Record]:
        return (((key,), value) for batch in self._batches(values=True) for key, value in batch)

    def _scan(self, *, values: bool) -> Iterator[tuple[bytes, bytes]]:
        """Yield the records one by one, and raise ValueError if the reader is closed meanwhile."""
        for batch in self._batches(values=values):
            for record in batch:
                yield record
                if not self._opened:
                    raise ValueError(f"{self._path}: the database is closed")

    def _batches(self, *, values: bool) -> Iterator[Batch]:
        """Yield all the records, in batches. Without `values`, each value is b""."""
        start = b""
        try:
            while batch := self._connection().read(start, values=values):
                self._check_not_replaced()
                yield batch
                start = batch[-1][0] + b"\0"  # the very next key there could be
        except self._library_error as error:
            raise self._unreadable_error(error) from None

    def _connection(self) -> Connection:
        """Return this process's connection. A forked child first makes a stand-in of its own."""
        if self._pid != os.getpid():  # the parent's may be locked, or lose its files to compaction
            self._depends_on_path = True
            self._check_not_replaced()
            self.close()
            self._open()
        self._check_not_replaced()
        return self._opened[0]

    def _fill_stand_in(self) -> None:
        """Link the tables into the stand-in, and copy the files that LevelDB would change."""
        index = _files_matching(self._source, r"CURRENT|MANIFEST-\d+")
        for table in self._tables_in_use(_files_matching(self._source, r"\d+\.(ldb|sst)"), index):
            self._link(table, self._stand_in / table.name)
        for file in (*index, *_files_matching(self._source, r"\d+\.log")):
            shutil.copyfile(file, self._stand_in / file.name)

    def _tables_in_use(self, tables: list[Path], index: list[Path]) -> list[Path]:
        """Return the tables without those that a crash orphaned.

        LevelDB would write through the links to those. It deletes such tables on opening, so a
        trial with empty files shows which they are.
        """
        with tempfile.TemporaryDirectory(dir=self._stand_in) as trial:
            for file in index:
                shutil.copyfile(file, Path(trial, file.name))
            for table in tables:
                Path(trial, table.name).touch()
            connect(Path(trial)).close()
            return [table for table in tables if Path(trial, table.name).exists()]

    def _link(self, table: Path, link: Path) -> None:
        """Make a hard link to a table, or else a symbolic link, or else a copy."""
        with suppress(OSError):
            return os.link(table.resolve(), link)
        with suppress(OSError):  # another file system, or another owner
            os.symlink(table, link)
            self._depends_on_path = True
            return None
        shutil.copyfile(table, link)
        return None

    def _check_not_replaced(self) -> None:
        """Raise OSError if the reader depends on its path, and another folder is now there."""
        if self._depends_on_path and not os.path.samestat(self._identity, self._source.stat()):
            raise OSError(f"{self._path}: it was replaced while it was open; open it again")

    def _unreadable_error(self, error: Exception) -> FormatError:
        """Return the library's error as a FormatError, without the stand-in's path in it."""
        self._check_not_replaced()
        words = _message_of(error).split(str(self._stand_in))
        message = words[0] + "".join(os.path.basename(word) for word in words[1:])
        causes = "; ".join([*self.losses, message])
        return FormatError(self._path, f"LevelDB cannot read it: {causes}")


def _files_matching(folder: Path, pattern: str) -> list[Path]:
    return sorted(file for file in folder.iterdir() if re.fullmatch(pattern, file.name))


def _dispose(opened: list[Connection], stand_in: Path, owner: int) -> None:
    """Close the connection and delete the stand-in, if this is the process that made them."""
    connection = opened.pop() if opened else None
    if os.getpid() == owner:
        if connection:
            connection.close()
        shutil.rmtree(stand_in, ignore_errors=True)
    elif connection:  # a forked child may not even free it: that waits for the parent's thread
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


# ---- Records that were lost

# A log and a manifest are blocks of fragments, each a header and then its bytes.
_BLOCK_BYTES = 1 << 15
_FRAGMENT = struct.Struct("<4xHB")  # a checksum, the length, the kind
_PADDING, _WHOLE, _FIRST, _MIDDLE = range(4)  # and 4 is an entry's last fragment
# An entry of the manifest begins with tag 1 and the keys' order, or tag 2 and the log's number.
_LOG_NUMBER = re.compile(rb"(?:\x01.leveldb\.BytewiseComparator)?\x02([\x80-\xff]{,9}.)", re.DOTALL)
_ENTRY_START_BYTES = 64  # kept of each entry of a log: enough for _LOG_NUMBER


def _find_losses(folder: Path) -> list[str]:
    """Return, in words, each log or manifest that is cut off or missing.

    LevelDB takes that for the trace of a crash, and carries on without reporting it.
    """
    current = os.fsdecode((folder / "CURRENT").read_bytes()).strip()
    manifest = folder / current
    if current not in (file.name for file in _files_matching(folder, r"MANIFEST-\d+")):
        return []  # LevelDB itself reports a missing manifest
    entries, whole = _log_entries(manifest)
    causes = [] if whole else [f"{manifest.name} is cut off"]
    matches = [match for match in map(_LOG_NUMBER.match, entries) if match]
    varint = matches[-1][1] if matches else b""
    number = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(varint))
    logs = {int(log.stem): log for log in _files_matching(folder, r"\d+\.log")}
    if number and number not in logs:
        causes.append(f"{number:06d}.log, which {manifest.name} lists, is missing")
    live = [log for n, log in logs.items() if n >= number]
    causes += [f"{log.name} is cut off" for log in live if not _log_entries(log)[1]]
    return [f"{cause}, so records may be lost" for cause in causes]


def _log_entries(log: Path) -> tuple[list[bytes], bool]:
    """Return the first bytes of each entry, and whether the file ends where an entry does."""
    entries: list[bytes] = []
    unfinished = False
    with File.open(log) as file:
        for offset in range(0, file.size, _BLOCK_BYTES):
            block, at = file.read(offset, _BLOCK_BYTES), 0
            while at < len(block) and at + _FRAGMENT.size <= _BLOCK_BYTES:
                start = at + _FRAGMENT.size
                # A header that is cut off is filled up so that its length is too great.
                length, kind = _FRAGMENT.unpack(block[at:start].ljust(_FRAGMENT.size, b"\xff"))
                if kind == _PADDING:
                    break
                at = start + length
                if at > len(block):
                    return entries, False
                # An entry that starts at a block's very end has its first bytes in the next.
                before = entries.pop() if unfinished else b""
                stop = min(at, start + _ENTRY_START_BYTES)
                entries.append((before + block[start:stop])[:_ENTRY_START_BYTES])
                unfinished = kind in (_FIRST, _MIDDLE)
    return entries, not unfinished


# ---- The library, in this process or, after a fork, in a fresh one


def import_plyvel(db: Path) -> Any:
    """Return the `plyvel` module, or raise an ImportError that says how to install it."""
    try:
        import plyvel
    except ImportError as error:
        raise ImportError(
            f"{db}: LevelDB needs plyvel, which cannot be imported ({error}); "
            f"{pip_install('plyvel')}, or with conda `conda install -c conda-forge plyvel`"
        ) from None
    return plyvel


class Connection:
    """One open database. Its methods take and return only what can be pickled."""

    def __init__(self, folder: Path, **options: Any) -> None:
        self._db = import_plyvel(folder).DB(os.fsencode(folder), **options)

    def get(self, key: bytes) -> bytes | None:
        """Return the value of a key, or None."""
        return cast("bytes | None", self._db.get(key, verify_checksums=True))

    def read(self, start: bytes, *, values: bool) -> Batch:
        """Return the next few records, from the key `start` on. An empty batch is the end."""
        batch, size = [], 0
        with self._db.iterator(start=start, verify_checksums=True, fill_cache=False) as records:
            for key, value in records:
                batch.append((key, value if values else b""))
                size += len(key) + len(value)
                if size > _BATCH_BYTES:
                    break
        return batch

    def write(self, batch: Batch) -> None:
        """Write a batch of records, all or none."""
        with self._db.write_batch(transaction=True) as pending:
            for key, value in batch:
                pending.put(key, value)

    def close(self) -> None:
        self._db.close()


def _message_of(error: BaseException) -> str:
    """Return the message of one of the library's errors, which may be bytes."""
    return os.fsdecode(error.args[0]) if error.args else type(error).__name__


def _may_have_inherited_leveldb() -> bool:
    """Return whether this is a worker process whose parent may have used LevelDB.

    A worker can be the first to import this module, though its parent has used plyvel.
    """
    workers = sys.modules.get("multiprocessing")
    return bool("plyvel" in sys.modules and workers and workers.parent_process())


_UNFORKED_PID = None if _may_have_inherited_leveldb() else os.getpid()


def connect(folder: Path, *, temporary: bool = False, **options: Any) -> Connection:
    """Open a database. A `temporary` folder does not outlast a worker that dies with it open."""
    if os.getpid() == _UNFORKED_PID:
        return Connection(folder, **options)
    return cast(Connection, _Remote(folder, temporary, options))


class _Remote:
    """A `Connection` in another process, which `serve` runs. Calls and answers go through pipes."""

    def __init__(self, folder: Path, temporary: bool, options: dict[str, Any]) -> None:
        import subprocess

        script = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve()"
        self._lock = threading.Lock()
        self._server: Any = subprocess.Popen(
            [sys.executable, "-c", script, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the caller to handle
        )
        try:
            self._call("open", folder, temporary, **options)
        except BaseException:
            self.close()
            raise

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments, **options: self._call(method, *arguments, **options)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call a method in the other process, and return its result or raise its error."""
        with self._lock:
            try:
                pickle.dump((method, arguments, options), self._server.stdin)
                self._server.stdin.flush()
                answer = pickle.load(self._server.stdout)
            except BaseException as error:
                self.close()  # or the next call would get this one's answer
                if isinstance(error, Exception):
                    raise OSError("the process that runs LevelDB has ended") from error
                raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """Tell the other process to end, and wait for it."""
        if self._server.returncode is None:
            self._server.communicate(pickle.dumps(None))


def serve() -> None:
    """Answer the calls of a `_Remote` until it closes or its process ends."""
    calls, answers = sys.stdin.buffer, sys.stdout.buffer
    with ExitStack() as cleanup, suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while (call := pickle.load(calls)) is not None:
            method, arguments, options = call
            answer = None
            try:
                if method == "open":
                    folder, temporary = arguments
                    if temporary:
                        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                    connection = cleanup.enter_context(closing(Connection(folder, **options)))
                else:
                    answer = getattr(connection, method)(*arguments, **options)
            except Exception as error:
                answer = error
            pickle.dump(answer, answers)
            answers.flush()
