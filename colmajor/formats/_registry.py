"""The list of formats, and the one way from a path or an open object to its `Document`.

A file's format is told by its content, never by its name. Each format has a test for that here,
which reads a few bytes. The format's own code is imported only once its test has said yes, so
looking at a .npy file loads neither h5py nor zarr.

A test that shares its parsing with the format's reader stays in the format's module, which then
imports no heavy library either. The formats that `cm.formats.register` adds come after these.
"""

import copy
import os
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from colmajor._storage.archive import Archive, is_zip
from colmajor._storage.description import Description
from colmajor._storage.identify import UnknownFormatError, signature, wrong_format
from colmajor._storage.model import Document
from colmajor._storage.sources import File, not_seekable_error, open_decompressed
from colmajor._storage.writing import Writer
from colmajor._system import as_path
from colmajor.errors import FormatError
from colmajor.formats._interface import (
    START_BYTES,
    Registered,
    added_formats,
    built_in_formats,
    load_plugins,
)
from colmajor.formats._raw import Raw, RawFile, has_sound_records, marker_of
from colmajor.hdf5._file.superblock import find_signature
from colmajor.keras._format import CONFIG, METADATA, SHARD_INDEX, WEIGHTS, is_shard_index
from colmajor.npy._header import begins_as_npy


class Format(NamedTuple):
    """One kind of file.

    Attributes
    ----------
    name : str
        What messages call it, such as "a .npy file".
    recognises : callable
        Given a path, which may be a folder, says whether it holds this format. It loads no heavy
        library to say no.
    opener : str
        The class or function that makes a `Document` of a path, as "module:name".
    """

    name: str
    recognises: Callable[[Path], bool]
    opener: str

    def open(self, path: Path) -> Document:
        """Import the format's code, and open `path` with it."""
        document: Document = resolve_name(self.opener)(path)
        return document


class Declared(NamedTuple):
    """A registered format. It is used as a `Format` is, to open files."""

    registered: Registered

    @property
    def name(self) -> str:
        return f"a file of the format {self.registered.name}"

    def open(self, path: Path) -> Document:
        from colmajor.formats._declared import DeclaredFile

        return DeclaredFile(path, self.registered)


class _Recognised(NamedTuple):
    """A file with its format, which so reaches a process in which that was never registered."""

    path: Path
    kind: Declared


def _by_content(test: Callable[[File], object]) -> Callable[[Path], bool]:
    """Turn a test of an open file into a test of a path, which says no to a folder."""

    def recognises(path: Path) -> bool:
        if not path.is_file():
            return False
        with File.open(path) as file:
            return bool(test(file))

    return recognises


def _is_npz(file: File) -> bool:
    """Return whether it is a zip archive with a .npy in it, or with nothing in it."""
    if not is_zip(file):
        return False
    archive = Archive(file)
    members = [*islice(archive.salvage(), 1), *archive.members]  # the directory may be damaged
    return any(m.name.endswith(".npy") for m in members) or not (members or archive.damage)


def _is_hdf5(file: File) -> bool:
    """Return whether HDF5's signature is at one of the offsets where it may be."""
    return find_signature(file) is not None


def _is_keras(path: Path) -> bool:
    """Return whether it is a model's folder, archive or shard index, or HDF5 from Keras."""
    if not path.is_file():
        return (path / WEIGHTS).is_file() or (path / SHARD_INDEX).is_file()
    with File.open(path) as file:
        if is_zip(file):
            archive = Archive(file)
            names = {member.name.rpartition("/")[2] for member in archive.members}
            # An archive that is cut off is known by the members that are left.
            keras_names = {METADATA, CONFIG, WEIGHTS} if archive.damage else {WEIGHTS}
            return bool(names & keras_names)
        if is_shard_index(file):
            return True
        if not _is_hdf5(file):
            return False
    from colmajor.hdf5._file.guard import open_guarded
    from colmajor.hdf5._file.open import damage_reported
    from colmajor.keras._layers import looks_like_keras

    try:
        with open_guarded(path) as root, damage_reported(path):
            return looks_like_keras(root.id)
    except FormatError:
        return False  # as plain HDF5, it can still be described


def _is_safetensors(path: Path) -> bool:
    """Return whether it is a safetensors file, an index of shards, or the folder of either."""
    from colmajor.formats._safetensors import is_safetensors

    return is_safetensors(path)


def _is_zarr(path: Path) -> bool:
    """Return whether it is a folder with Zarr's metadata in it, or that metadata itself."""
    from colmajor.formats._zarr.array import METADATA
    from colmajor.formats._zarr.store import is_node

    return is_node(path) or (path.name in METADATA and path.is_file())


def _is_zipped_zarr(file: File) -> bool:
    """Return whether it is a zip archive with Zarr's metadata in it."""
    from colmajor.formats._zarr.array import METADATA

    members = Archive(file).members if is_zip(file) else []
    return any(member.name.rpartition("/")[2] in METADATA for member in members)


def _is_idx(path: Path) -> bool:
    """Return whether it starts as IDX does, even with the mistake of a little-endian header."""
    from colmajor.idx._io import MAGIC_BYTES, is_magic

    if not path.is_file():
        return False
    try:
        with open_decompressed(path) as source:
            magic = source.read(0, MAGIC_BYTES)
    except FormatError:
        return False
    has_usual_rank = bool(magic) and 1 <= magic[0] <= 4  # in reverse, the rank comes first
    return is_magic(magic) or (is_magic(magic[::-1]) and has_usual_rank)


def _is_database(path: Path) -> bool:
    """Return whether it is LMDB or LevelDB.

    The names of their files are enough: if those hold something else, opening says what.
    """
    from colmajor.caffe._format import kind_of

    return bool(kind_of(path)) or (path / "data.mdb").is_file() or (path / "CURRENT").is_file()


NPY = Format("a .npy file", _by_content(begins_as_npy), "colmajor.npy._document:NpyFile")
NPZ = Format("a .npz archive", _by_content(_is_npz), "colmajor.npy._npz:NpzFile")
KERAS = Format("a Keras file", _is_keras, "colmajor.keras._document:KerasDocument")
HDF5 = Format("an HDF5 file", _by_content(_is_hdf5), "colmajor.hdf5._document:Hdf5Document")
SAFETENSORS = Format(
    "a safetensors file", _is_safetensors, "colmajor.formats._safetensors:open_safetensors"
)
ZARR = Format("a Zarr store", _is_zarr, "colmajor.formats._zarr.store:Store")
ZIPPED_ZARR = Format(
    "a zipped Zarr store", _by_content(_is_zipped_zarr), "colmajor.formats._zarr.store:ZippedStore"
)
IDX = Format("an IDX file", _is_idx, "colmajor.idx._document:IdxFile")
DATABASE = Format("a database", _is_database, "colmajor.caffe._document:DatabaseDocument")
FORTRAN = Format(
    "a file of Fortran records", _by_content(has_sound_records), "colmajor.formats._raw:FortranFile"
)

# The first format that recognises a file wins, so KERAS must come before HDF5. And a store or a
# database stays one if a safetensors file is put into its folder.
FORMATS = NPY, NPZ, KERAS, HDF5, ZARR, ZIPPED_ZARR, DATABASE, SAFETENSORS, IDX, FORTRAN

# What `convert` writes: the suffixes that ask for it, what messages call it, and its `Writer`.
# netCDF-4 is read as the HDF5 file that it is, and a raw file only through a `Raw`.
TARGETS = (
    ((".npy",), NPY.name, "colmajor.npy._document:WRITER"),
    ((".npz",), NPZ.name, "colmajor.npy._npz:WRITER"),
    ((".h5", ".hdf5"), HDF5.name, "colmajor.hdf5._writer:WRITER"),
    ((".nc", ".nc4"), "a netCDF-4 file", "colmajor.hdf5._writer:NETCDF_WRITER"),
    ((".zarr",), ZARR.name, "colmajor.formats._zarr.writer:WRITER"),
    ((".lmdb",), DATABASE.name, "colmajor.caffe._document:WRITER"),
    ((".safetensors",), SAFETENSORS.name, "colmajor.formats._safetensors:WRITER"),
    ((".idx",), IDX.name, "colmajor.idx._document:WRITER"),
    ((".raw", ".bin"), "a raw file", "colmajor.formats._raw:WRITER"),
)


def recognise(path: Path) -> Format | Declared:
    """Return the format of a file or folder, or raise a FormatError that says what it is."""
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise not_seekable_error(path)
    for kind in FORMATS:
        if kind.recognises(path):
            return kind
    if path.is_dir():
        raise FormatError(path, "a folder that holds no database, no model and no Zarr store")
    start, failures = b"", []
    with suppress(FormatError), open_decompressed(path) as source:
        start = source.read(0, START_BYTES)
    for each in chain(built_in_formats(), added_formats()) if start else ():
        try:
            if each.recognises(start):
                return Declared(each)
        except Exception as error:  # that must not cost the other formats
            failures.append(f"The test for {each.name} failed: {error!r:.200}")
    with File.open(path) as file:
        if marker_of(file) and not signature(start):  # a header may pass for one sound record
            return FORTRAN
        unknown = wrong_format(file, "a file of arrays that colmajor knows")
    cause = ". ".join([unknown.cause, *failures, *load_plugins()])
    raise type(unknown)(unknown.file, cause, unknown.offset, unknown.expected, unknown.found)


def has_header(path: Path) -> bool:
    """Return whether the file itself says what its arrays are."""
    try:
        return recognise(path) is not FORTRAN
    except UnknownFormatError:
        return False


def format_for(target: Path) -> tuple[str, Writer]:
    """Return the name of the format that the suffix of `target` asks for, and its writer."""
    for suffixes, name, writer in TARGETS:
        if target.suffix.lower() in suffixes:
            return name, resolve_name(writer)
    known = ", ".join(suffixes[0] for suffixes, _, _ in TARGETS)
    raise ValueError(f"{target}: its suffix picks the format, and must be one of {known}")


def open_document(subject: object, dataset: str | None = None) -> Document | None:
    """Open a path, a `Raw` or an h5py object as a document. Return None for anything else."""
    if isinstance(subject, Raw):
        return RawFile(subject)
    if isinstance(subject, _Recognised):
        return subject.kind.open(subject.path)
    if not isinstance(subject, str | os.PathLike):
        return _h5py_document(subject)
    path = as_path(subject)
    kind = recognise(path)
    document = kind.open(path)
    if dataset is not None and not document.has_names:
        with document:
            raise ValueError(f"{path}: `dataset` is for files of named arrays, not for {kind.name}")
    return document


def _h5py_document(subject: object) -> Document | None:
    """Return the document whose top is an open group or dataset, if `subject` is one."""
    h5py = sys.modules.get("h5py")  # whoever holds one of its objects has imported it
    if h5py is None or not isinstance(subject, h5py.Group | h5py.Dataset):
        return None
    from colmajor.hdf5._document import OpenObject

    document = OpenObject(subject)
    if subject.name == "/" and _is_keras(document.path):  # a model, just as its path would be
        with document:
            return KERAS.open(document.path)
    return document


def document_of(subject: object, dataset: str | None = None) -> Document:
    """Do what `open_document` does, but raise TypeError where that returns None."""
    document = open_document(subject, dataset)
    if document is None:
        raise TypeError(f"expected a path, a Raw or an h5py object, not {type(subject).__name__}")
    return document


def open_raw(path: Path, dtype: str, shape: tuple[int, ...], offset: int | None) -> Document:
    """Open a file as `Raw(path, dtype, shape, offset=offset)` describes it."""
    return RawFile(Raw(path, dtype, shape, offset=offset))


def with_absolute_path(subject: object) -> Path | Raw:
    """Return the same path or `Raw`, in a form that works from any working folder."""
    if isinstance(subject, str | os.PathLike):
        return as_path(subject).absolute()
    if not isinstance(subject, Raw):
        raise TypeError(f"expected a path or a Raw, not {type(subject).__name__}")
    moved = copy.copy(subject)
    moved.path = subject.path.absolute()
    return moved


def for_any_process(subject: object) -> Path | Raw | _Recognised:
    """Return the same path or `Raw`, in a form that a worker can open with no more than that."""
    moved = with_absolute_path(subject)
    if isinstance(moved, Path) and isinstance(kind := recognise(moved), Declared):
        return _Recognised(moved, kind)
    return moved


def pair_of(dataset: str | Sequence[str] | None) -> tuple[str | None, str | None]:
    """Split a `dataset` argument for two files: one name for both, or one for each."""
    if dataset is None or isinstance(dataset, str):
        return dataset, dataset
    first, second = dataset
    return first, second


def describe(subject: object, *, dataset: str | None = None) -> Description:
    """Describe a file, or one array in it. Damage to a known format is listed, not raised."""
    with document_of(subject, dataset) as document:
        return document.describe(dataset)
