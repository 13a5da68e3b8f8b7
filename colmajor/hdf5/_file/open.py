"""Open an HDF5 file with h5py, and turn the library's errors into clear ones.

Each error names the file, the dataset if there is one, and the cause.
"""

import errno
import importlib
import itertools
import locale
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
from h5py import h5f, h5fd, h5i, h5z
from h5py._objects import phil

from colmajor._storage._runs import file_size
from colmajor._storage.selection import Indices, split_at_chunks
from colmajor._storage.sources import File, Version, version_of
from colmajor._system import StrPath, as_path
from colmajor._text import counted, printable
from colmajor.errors import FormatError
from colmajor.hdf5._file.superblock import read_superblock

# h5py turns the library's errors into any of these, and adds some for types that NumPy lacks.
H5PY_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError)

Explain = Callable[[BaseException], str]  # such as `reason`

MANY_OBJECTS = 1000  # in a pass over more than these, HDF5's cache is kept small
_CACHE_BYTES = 256 << 10


def reason(error: BaseException) -> str:
    """Return the cause within an error of h5py's, without the preamble that varies by version.

    >>> reason(KeyError("Unable to synchronously open object (bad object header version number)"))
    'bad object header version number'
    """
    if isinstance(error, FormatError):
        return error.cause
    text = str(error.args[-1]) if error.args else type(error).__name__
    wrapped = re.fullmatch(r"[^(]* \((.*)\)", text, re.DOTALL)
    return wrapped[1] if wrapped and not text.startswith("Insufficient") else text


@contextmanager
def damage_reported(
    file_name: StrPath, what: str = "damaged HDF5 data", explain: Explain = reason
) -> Iterator[None]:
    """Turn the many errors that h5py raises for a damaged file into FormatError."""
    try:
        yield
    except FormatError:
        raise
    except H5PY_ERRORS as error:
        raise FormatError(file_name, f"{what}: {explain(error)}") from None


def decoded(name: bytes | str) -> str:
    """Return a name as text. It may not be valid UTF-8, which HDF5 does not enforce."""
    return name.decode("utf-8", "backslashreplace") if isinstance(name, bytes) else name


def file_name_of(item: h5py.h5f.FileID | h5py.h5g.GroupID | h5py.h5d.DatasetID) -> str:
    """Return the name by which HDF5 opened the file that holds `item`."""
    name: bytes = h5py.h5f.get_name(item)
    try:
        return os.fsdecode(name)
    except UnicodeDecodeError:  # on Windows, behind a link: the working folder, in a code page
        return name.decode(locale.getencoding(), "replace")


def collector(names: list[bytes], limit: int) -> Callable[[bytes], bool | None]:
    """Return a callback for HDF5's `iterate` that appends to `names`, up to `limit` of them."""

    def collect(name: bytes) -> bool | None:
        names.append(name)
        return True if len(names) >= limit else None  # anything but None stops it

    return collect


def first_names(group: h5py.h5g.GroupID, limit: int) -> list[bytes]:
    """Return a group's first names as stored. Unlike `len`, this does not visit the rest."""
    names: list[bytes] = []
    group.links.iterate(collector(names, limit), order=h5py.h5.ITER_NATIVE)
    return names


def check_name_is_current(file: h5py.File) -> None:
    """Raise ValueError if the name of an open file no longer leads to it.

    The name may have been given to another file, or the working folder may have changed.
    """
    if file.driver not in ("sec2", "windows"):  # two names of one driver
        return
    name = file_name_of(file.id)
    held = os.fstat(file.id.get_vfd_handle())
    if not (os.path.exists(name) and os.path.samestat(held, os.stat(name))):
        raise ValueError(f"{name}: this name no longer leads to the file that is open")


def open_file(path: StrPath) -> h5py.File:
    """Open a file to read it, also one that this process has open already.

    In that case both handles share one state, and `mode` tells that of the first.
    """
    path = as_path(path)
    with File.open(path) as source:  # Python's own errors for a missing file or a folder are clear
        try:
            return h5py.File(path, "r")
        except H5PY_ERRORS as error:
            shared = _reopen(path)
            if shared is not None:
                return shared
            # On Windows the library has no errno for this, but Win32's 33, a lock violation.
            if isinstance(error, BlockingIOError) or "GetLastError() = 33" in str(error):
                cause = "locked by another program, which is writing it"
                raise BlockingIOError(errno.EAGAIN, cause, str(path)) from None
            if faults := read_superblock(source).faults:
                raise faults[0] from None
            raise FormatError(path, f"damaged HDF5 file: {reason(error)}") from None


def _reopen(path: Path) -> h5py.File | None:
    """Return a new handle on a file that this process has open already, if it has.

    HDF5 refuses to open a file a second time with other settings for locking or SWMR.
    """
    for identifier in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
        try:
            # The guard opens even what HDF5 refuses, so its handle proves nothing.
            is_guard = identifier.get_access_plist().get_driver() == h5py.h5fd.fileobj_driver
            if not is_guard and os.path.samefile(file_name_of(identifier), path):
                return h5py.File(identifier.reopen())
        except H5PY_ERRORS:
            continue  # a file in memory, or one that has been deleted
    return None


def label_of(dataset: h5py.Dataset) -> str:
    """Return what messages call a dataset: its file's name, and its own."""
    return printable(f"{file_name_of(dataset.id)}: {dataset.name!r}")


def load_plugins(codes: Iterable[int]) -> None:
    """If HDF5 lacks any of these filters, import hdf5plugin, which registers its own."""
    if not all(map(h5z.filter_avail, codes)):
        with suppress(ImportError):
            importlib.import_module("hdf5plugin")


def _missing_filter_error(dataset: h5py.Dataset) -> OSError | None:
    """Return the error for a filter that the dataset needs and HDF5 lacks, if there is one."""
    properties = dataset.id.get_create_plist()
    for number in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(number)
        if not h5z.filter_avail(code):
            cure = "install hdf5plugin, which has the common ones"
            if sys.modules.get("hdf5plugin"):
                cure = "hdf5plugin does not have it; set HDF5_PLUGIN_PATH to a folder that does"
            known_as = f" ({printable(decoded(name))})" if name else ""
            cause = f"needs the plugin for filter {code}{known_as}"
            return OSError(f"{label_of(dataset)} {cause}: {cure}")
    return None


def corrupt_chunk_error(dataset: h5py.Dataset, corner: tuple[int, ...], cause: str) -> FormatError:
    """Return the error for the chunk whose first element is at `corner`."""
    what = "is corrupt or fails its checksum" if dataset.fletcher32 else "is corrupt"
    chunk = f"the chunk at {corner} of {dataset.name!r}"
    return FormatError(file_name_of(dataset.id), f"{chunk} {what}: {cause}")


def read_error(dataset: h5py.Dataset, axes: Sequence[Indices], error: OSError) -> Exception:
    """Turn a failed read of `axes`, if they are known, into an error that names its cause."""
    if missing_filter := _missing_filter_error(dataset):
        return missing_filter
    if "conversion path" in str(error):
        return OSError(f"{label_of(dataset)} has a type that h5py cannot read")
    if axes and dataset.chunks and not error.errno:
        # HDF5 does not say which chunk failed, so ask for one element of each.
        firsts = [
            [int(indices[positions.start]) for positions in split_at_chunks(indices, 1, chunk)]
            for indices, chunk in zip(axes, dataset.chunks, strict=True)
        ]
        for index in itertools.product(*firsts):
            try:
                dataset[index]
            except OSError as failure:
                corner = tuple(i - i % n for i, n in zip(index, dataset.chunks, strict=True))
                return corrupt_chunk_error(dataset, corner, reason(failure))
    external = ", ".join(repr(name) for name, _, _ in dataset.external or ())
    where = f" from {external}" if external else ""
    return OSError(f"{label_of(dataset)} cannot be read{where}: {printable(reason(error))}")


@contextmanager
def closed_file_reported(dataset: h5py.Dataset) -> Iterator[None]:
    """Raise a clear ValueError if the work fails because another thread has closed the file."""
    try:
        yield
    except H5PY_ERRORS as error:
        if dataset.id.valid:
            raise
        raise ValueError("the dataset's file was closed during the read") from error


def descriptor_of(file: h5f.FileID) -> int | None:
    """Return HDF5's own file descriptor, if it has the file open as one ordinary file."""
    access = file.get_access_plist()
    return int(file.get_vfd_handle(access)) if access.get_driver() == h5fd.SEC2 else None


def version_on_disk(dataset: h5py.Dataset) -> Version | None:
    """Return the version of a dataset's file; None if it is not on disk, or is meant to change."""
    with phil:
        file = h5i.get_file_id(dataset.id)
        descriptor = descriptor_of(file) if file.get_intent() == h5f.ACC_RDONLY else None
        return None if descriptor is None else version_of(descriptor)


@contextmanager
def length_checked(dataset: h5py.Dataset) -> Iterator[None]:
    """Raise FormatError after a read if the file has been cut short.

    HDF5 checks a file's length only on opening it. What is cut off later reads as zeros.
    """
    try:
        yield
    except H5PY_ERRORS:
        check_length(dataset)  # the cause of whatever else went wrong
        raise
    check_length(dataset)


def check_length(dataset: h5py.Dataset | h5py.File) -> tuple[int | None, int]:
    """Raise FormatError if the file is shorter than HDF5 believes.

    Return a descriptor by which to watch its size, if there is one, and that size.
    """
    with phil:
        file = h5i.get_file_id(dataset.id)
        descriptor, intent = descriptor_of(file), file.get_intent()
        if descriptor is None or intent & h5f.ACC_SWMR_READ:  # its writer may be ahead of the disk
            return None, 0
        if intent & h5f.ACC_RDWR and file_size(descriptor) < file.get_filesize():
            h5f.flush(file)  # HDF5 also counts what it has yet to write
        expected, found = file.get_filesize(), file_size(descriptor)
    if found < expected:
        cause = f"cut off since it was opened, so {dataset.name!r} may have lost data"
        sizes = counted(expected, "byte"), f"{found:,}"
        raise FormatError(file_name_of(dataset.id), cause, None, *sizes)
    return descriptor, found


def shrink_cache(file: h5py.File) -> None:
    """Keep HDF5's cache of metadata small, for a pass over very many objects.

    It counts an object's header as 300 bytes, but takes 5,000 for it. The cache still grows for
    a single large piece, such as the names of a group, which it would else read again and again.
    """
    config = file.id.get_mdc_config()
    config.set_initial_size, config.initial_size, config.min_size = True, _CACHE_BYTES, _CACHE_BYTES
    config.lower_hr_threshold, config.flash_multiple = 0, 1
    file.id.set_mdc_config(config)
