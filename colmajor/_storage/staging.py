"""Make a file or a folder appear whole or not at all: write a draft beside it, sync, then rename.

The work on `NAME` happens in a hidden staging folder next to it:

    .NAME.partial/lock       held by the one run that may work here; a run that dies lets go of it
    .NAME.partial/new/NAME   the draft
    .NAME.partial/old        the former NAME, for an instant, where two names cannot be exchanged

That folder's name is always the same, so each run cleans up after one that was killed.
"""

import errno
import os
import shutil
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from colmajor._memory.threads import for_each
from colmajor._storage.origins import Permissions, real_path

_LOCK_TIMEOUT = 2.0  # seconds to wait for another run on the same target
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_IN_USE = (5, 32)  # Windows' "access is denied" and "sharing violation"
_LOCK_RETRY = 0.02  # seconds
# A name may have 255 bytes. On Windows a whole path has 260, and a draft's has the name twice.
_MAX_NAME_BYTES = 50 if sys.platform == "win32" else 200
_AT_FDCWD, _RENAME_NOREPLACE, _RENAME_EXCHANGE = -100, 1, 2  # Linux
_RENAME_SWAP, _RENAME_EXCL = 2, 4  # macOS
_SYNCING_THREADS = 16


@contextmanager
def staged(
    target: Path,
    *,
    overwrite: bool,
    check: Callable[[Path], None] | None = None,
    limit: Permissions | None = None,
) -> Iterator[Path]:
    """Yield a path to build a file or folder at. If the block ends well, it becomes `target`.

    `check(target)` may raise to protect what is already there. It is asked before the work and
    again just before the swap. A symbolic link stays, and what it points to is replaced.
    The result gets no more permissions than `limit` has when the block ends.
    """
    real_target = real_path(target)

    def check_target() -> None:
        """Raise unless the target is free, or may be replaced."""
        if not os.path.lexists(target):
            return
        if check and real_target.exists():
            check(target)
        if not overwrite:
            raise _exists_error(target)
        if os.path.exists(target) and not (real_target.is_file() or real_target.is_dir()):
            raise FileExistsError(errno.EEXIST, "is a device or a pipe, not a file", str(target))

    if sys.platform == "emscripten":
        yield from _staged_in_browser(real_target, check_target)
        return
    staging = _staging_folder_of(real_target)
    if not os.path.lexists(staging):
        check_target()  # so that a refusal makes no staging folder
    with _errors_naming_target(target, staging), _locked(staging):
        try:
            _clean_up(staging, real_target)
            check_target()
            draft = staging / "new" / real_target.name
            # Nobody else may look at a draft. On Windows, the result would inherit that.
            draft.parent.mkdir(0o777 if sys.platform == "win32" else stat.S_IRWXU)
            yield draft
            _sync_tree(draft)
            check_target()
            replaces = overwrite and real_target.exists()
            if replaces:
                _keep_mode(draft, real_target)
            if limit:
                limit.restrict(draft)
            if replaces:
                _replace(draft, real_target, staging / "old")
            else:
                _rename_to_free_name(draft, real_target)
            _sync_folder(real_target.parent)
        finally:
            _clean_up(staging, real_target)


@contextmanager
def staged_pair(
    data: Path, table: Path, *, overwrite: bool, limit: Permissions | None = None
) -> Iterator[tuple[Path, Path]]:
    """Stage a file and a table that describes it, so that no table is ever beside the wrong data.

    Two names cannot change at once. The old table leaves first and the new one arrives last, so a
    run that is killed in between leaves whole data with no table.
    """
    real_target = real_path(table)
    with staged(table, overwrite=overwrite, limit=limit) as table_draft:
        set_aside = table_draft.with_name(os.urandom(8).hex())
        old_data = data.stat() if data.exists() else None
        try:
            with staged(data, overwrite=overwrite, limit=limit) as draft:
                yield draft, table_draft
                _sync_tree(draft)  # the slow part, while the old pair still stands
                _sync_tree(table_draft)
                if overwrite and real_target.is_file():
                    _keep_mode(table_draft, real_target)
                    real_target.rename(set_aside)
                    _sync_folder(real_target.parent)
        except BaseException:
            if set_aside.exists() and old_data and os.path.samestat(old_data, data.stat()):
                set_aside.rename(real_target)
            raise


def _staged_in_browser(real_target: Path, check_target: Callable[[], None]) -> Iterator[Path]:
    """Stage by copying a draft: JupyterLite has no locks or links, and stores a file at once."""
    import tempfile

    check_target()
    with tempfile.TemporaryDirectory() as memory:
        draft = Path(memory, real_target.name)
        yield draft
        check_target()
        if not draft.is_dir():
            real_target.write_bytes(draft.read_bytes())
            return
        if real_target.exists():
            shutil.rmtree(real_target)
        shutil.copytree(draft, real_target, copy_function=shutil.copyfile)


def last_complete(target: Path) -> Path:
    """Return `target`, or its former version if a run was killed in the middle of replacing it."""
    old = _staging_folder_of(real_path(target)) / "old"
    return old if not target.exists() and os.path.exists(old) else target


def _exists_error(target: Path) -> FileExistsError:
    cause = "already exists, and is not overwritten unless you ask for that"
    return FileExistsError(errno.EEXIST, cause, str(target))


def _staging_folder_of(real_target: Path) -> Path:
    """Return the hidden folder in which a target's draft is made. A long name is shortened."""
    name = real_target.name
    if len(os.fsencode(name)) > _MAX_NAME_BYTES:
        name = f"{name[:40]}-{zlib.crc32(os.fsencode(name)):08x}"
    return real_target.parent / f".{name}.partial"


@contextmanager
def _errors_naming_target(target: Path, staging: Path) -> Iterator[None]:
    """Re-raise OSError with the target's path in place of the temporary one."""
    try:
        yield
    except OSError as error:
        if getattr(error, "winerror", None) in _IN_USE and error.filename2:  # from a rename
            in_use = "cannot be replaced while it is open in some program, or read-only"
            raise PermissionError(errno.EACCES, in_use, str(target)) from None
        ours = str(error.filename).startswith(str(staging))
        if not (ours or (error.filename is None and error.errno in _DISK_FULL)):
            raise
        cause = error.strerror if staging.parent.exists() else "its folder does not exist"
        raise OSError(error.errno, cause, str(target)) from None


@contextmanager
def _locked(staging: Path) -> Iterator[None]:
    """Make the staging folder and hold its lock. Afterwards, remove both."""
    lock = staging / "lock"
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while (descriptor := _try_lock(lock)) is None:
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, "another run is writing it", str(staging))
        time.sleep(_LOCK_RETRY)
    try:
        yield
    finally:
        # Unlinking first keeps others from locking a file that is about to go. Windows cannot
        # unlink an open file, which serves the same end.
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            lock.unlink()
            staging.rmdir()
        if sys.platform != "win32":
            os.close(descriptor)


def _try_lock(lock: Path) -> int | None:
    """Make and lock the lock file. Return its descriptor, or None if another run has it."""
    staging = lock.parent
    with suppress(FileExistsError):
        staging.mkdir()
    if staging.is_symlink() or staging.is_file():
        raise OSError(errno.EEXIST, f"{staging.name} is in the way of its draft", str(staging))
    try:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:  # the run before has just removed the staging folder
        return None
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EACCES:
            return None  # it is just removing the lock
        with suppress(OSError):
            staging.rmdir()
        raise
    with suppress(FileNotFoundError):
        if _lock_file(descriptor) and os.path.samestat(os.fstat(descriptor), lock.stat()):
            return descriptor
    os.close(descriptor)
    return None


def _lock_file(descriptor: int) -> bool:
    """Try to lock an open file, without waiting. Return False if someone else has the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some network file systems have no locks. A lone run must still work there.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _clean_up(staging: Path, real_target: Path) -> None:
    """Put back a target that was set aside and never replaced, and delete any draft."""
    old, new = staging / "old", staging / "new"
    if old.exists():
        if os.path.lexists(real_target):
            # Moved before it is deleted, so that half-deleted remains are never taken for whole.
            new.mkdir(exist_ok=True)
            old.rename(new / os.urandom(8).hex())
        else:
            old.rename(real_target)
    shutil.rmtree(new, ignore_errors=True)


def _replace(draft: Path, real_target: Path, set_aside: Path) -> None:
    """Put the draft in the place of a target that exists."""
    if draft.is_dir() != real_target.is_dir():
        code = errno.EISDIR if real_target.is_dir() else errno.ENOTDIR
        raise OSError(code, os.strerror(code), str(draft))
    if not draft.is_dir():
        os.replace(draft, real_target)
    elif not _rename_atomically(draft, real_target, exchange=True):
        real_target.rename(set_aside)
        draft.rename(real_target)


def _keep_mode(draft: Path, real_target: Path) -> None:
    """Give the draft the permissions of the target that it is to replace."""
    if sys.platform == "win32":
        return  # its only mode is read-only, and such a draft could not be cleared away
    with suppress(OSError):  # what was private stays private; not every file system has modes
        mode = real_target.stat().st_mode & 0o777
        os.chmod(draft, mode | stat.S_IRWXU if draft.is_dir() else mode)


def _rename_to_free_name(draft: Path, real_target: Path) -> None:
    """Rename, but never over something that has appeared since we last looked."""
    try:
        if _rename_atomically(draft, real_target, exchange=False):
            return
        try:
            os.link(draft, real_target)
        except OSError:  # a folder, or a file system without hard links
            if os.path.lexists(real_target):
                raise _exists_error(draft) from None
            draft.rename(real_target)
    except FileExistsError:
        raise _exists_error(draft) from None


def _rename_atomically(source: Path, target: Path, *, exchange: bool) -> bool:
    """Exchange two names, or else rename without replacing. False where the system cannot."""
    if sys.platform not in ("linux", "darwin"):
        return False
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    old, new = os.fsencode(source), os.fsencode(target)
    if hasattr(libc, "renameat2"):
        flags = _RENAME_EXCHANGE if exchange else _RENAME_NOREPLACE
        failed = libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, flags)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(old, new, _RENAME_SWAP if exchange else _RENAME_EXCL)
    else:
        return False
    # After any failure the portable way is tried, and raises the error if it is a real one.
    return not failed


def _sync_tree(path: Path) -> None:
    """Wait until a file, or a folder and all that is in it, is on the disk."""
    is_folder = path.is_dir() and not path.is_symlink()

    def sync(item: Path) -> None:
        if item.is_symlink():
            return
        if item.is_dir():
            _sync_folder(item)
        else:
            _sync(item, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)

    # Each call waits for the disk, which can serve many that wait together with one flush.
    for_each(path.rglob("*") if is_folder else (), sync, _SYNCING_THREADS if is_folder else 1)
    sync(path)


def _sync_folder(folder: Path) -> None:
    """Wait until a folder's names are on the disk. Windows and some file systems refuse to."""
    with suppress(OSError):
        _sync(folder, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    """Call fsync on a path, and name the path in any error."""
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
