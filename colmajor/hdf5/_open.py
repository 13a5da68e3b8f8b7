"""Open files and datasets, with errors that name the file and the cause."""

import errno
import os
import posixpath
import re
from itertools import islice
from pathlib import Path

import h5py

from colmajor._paths import StrPath, as_path
from colmajor._text import close_names
from colmajor.errors import FormatError
from colmajor.hdf5._superblock import read_superblock

# h5py turns the library's errors into any of these, and adds some for types that NumPy lacks.
H5PY_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError)

_NAMES_SEARCHED = 2000


def reason(error: BaseException) -> str:
    """The cause within an error of h5py's, without the preamble that varies with its version.

    >>> reason(KeyError("Unable to synchronously open object (bad object header version number)"))
    'bad object header version number'
    """
    text = str(error.args[-1]) if error.args else type(error).__name__
    wrapped = re.fullmatch(r"[^(]* \((.*)\)", text, re.DOTALL)
    return wrapped[1] if wrapped and not text.startswith("Insufficient") else text


def decoded(name: bytes | str) -> str:
    """A name as text. HDF5 does not make a writer use UTF-8."""
    return name.decode("utf-8", "backslashreplace") if isinstance(name, bytes) else name


def check_name_is_current(file: h5py.File) -> None:
    """The name may since have been given to another file, or the working folder changed."""
    if file.driver != "sec2" or os.name != "posix":
        return
    name = file.filename
    held = os.fstat(file.id.get_vfd_handle())
    if not (os.path.exists(name) and os.path.samestat(held, os.stat(name))):
        raise ValueError(f"{name}: this name no longer leads to the file that is open")


def open_file(path: StrPath) -> h5py.File:
    """Open a file to read it, also one that this process has open already.

    In that case both handles share one state, and `mode` tells that of the first.
    """
    path = as_path(path)
    with path.open("rb") as raw:  # Python's own errors for a missing file or a folder are clear
        try:
            return h5py.File(path, "r")
        except H5PY_ERRORS as error:
            if (shared := _reopen(path)) is not None:
                return shared
            if isinstance(error, BlockingIOError):
                cause = "locked by another program, which is writing it"
                raise BlockingIOError(errno.EAGAIN, cause, str(path)) from None
            superblock = read_superblock(raw, path)
            if superblock.faults:
                raise superblock.faults[0] from None
            raise FormatError(path, f"damaged HDF5 file: {reason(error)}") from None


def _reopen(path: Path) -> h5py.File | None:
    """HDF5 refuses a second opening with other settings (locking, SWMR), so borrow the first."""
    for identifier in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
        try:
            if os.path.samefile(os.fsdecode(identifier.name), path):
                return h5py.File(identifier.reopen())
        except H5PY_ERRORS:
            continue  # a file in memory, or one that has been deleted
    return None


def open_dataset(file: h5py.Group, name: str) -> h5py.Dataset:
    """Open a dataset. KeyError says what is there instead; FormatError that it is damaged."""
    filename = file.file.filename
    try:
        found = file[name]
    except H5PY_ERRORS as error:
        raise why_not(file, name, reason(error)) from None
    if isinstance(found, h5py.Dataset):
        return found
    if isinstance(found, h5py.Group):
        inside = close_names("", dataset_names(found))
        raise KeyError(f"{filename}: {name!r} is a group, not a dataset; in it {inside}")
    raise KeyError(f"{filename}: {name!r} is a named type, not a dataset")


def why_not(group: h5py.Group, name: str, cause: str) -> Exception:
    """The error to raise for a name that would not open."""
    filename, link = group.file.filename, _link(group, name)
    if isinstance(link, h5py.HardLink):
        return FormatError(filename, f"cannot open {name!r}: {cause}")
    if link is None:
        return KeyError(f"{filename}: no dataset {name!r}; {_hint(group, name)}")
    target = repr(link.path)
    if isinstance(link, h5py.ExternalLink):
        target += f" in {link.filename!r}"
    return KeyError(f"{filename}: {name!r} links to {target}, which is missing")


def _link(group: h5py.Group, name: str) -> h5py.HardLink | h5py.SoftLink | h5py.ExternalLink | None:
    try:
        return group.get(name, getlink=True)
    except H5PY_ERRORS:
        return None


def _hint(group: h5py.Group, name: str) -> str:
    names = dataset_names(group)
    leaf = posixpath.basename(name)
    elsewhere = [known for known in names if posixpath.basename(known) == leaf]
    if elsewhere:
        return "close names: " + ", ".join(map(repr, elsewhere[:5]))
    return close_names(name.lstrip("/"), names)


def link_names(group: h5py.h5g.GroupID, limit: int, into: list[bytes] | None = None) -> list[bytes]:
    """Up to `limit` names of a group, sorted.

    Asked for names in order, HDF5 first reads and sorts all of them. So we take them as they
    are stored, and of a larger group get a selection. If the group turns out to be damaged,
    `into` keeps those that came before.
    """
    names = [] if into is None else into

    def collect(name: bytes) -> bool | None:
        names.append(name)
        return len(names) >= limit or None

    if limit > 0:
        group.links.iterate(collect, order=h5py.h5.ITER_NATIVE)
    return sorted(names)


def dataset_names(group: h5py.Group) -> list[str]:
    """The datasets nearest to a group, from a bounded search that survives cycles and damage."""
    found = []
    queue = [("", group.id)]
    seen = {group.id}
    budget = _NAMES_SEARCHED
    for prefix, parent in islice(queue, _NAMES_SEARCHED):
        try:
            names = link_names(parent, budget)
        except H5PY_ERRORS:
            continue
        budget -= len(names)
        for name in names:
            try:
                if parent.links.get_info(name).type != h5py.h5l.TYPE_HARD:
                    continue
                child = h5py.h5o.open(parent, name)
                if isinstance(child, h5py.h5d.DatasetID):
                    found.append(prefix + decoded(name))
                elif isinstance(child, h5py.h5g.GroupID) and child not in seen:
                    seen.add(child)
                    queue.append((f"{prefix}{decoded(name)}/", child))
            except H5PY_ERRORS:
                continue
    return found
