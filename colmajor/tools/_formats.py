"""The list of formats, and the one way from a path or an open object to its document."""

import copy
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from colmajor import caffe, hdf5, idx, keras, npy, raw, safetensors, zarr
from colmajor._paths import as_path
from colmajor.errors import FormatError
from colmajor.storage import (
    Description,
    Document,
    File,
    Format,
    UnknownFormatError,
    Writer,
    read_twice,
    wrong_format,
)


def formats() -> Iterator[Format]:
    """The first that recognises a file has it. Each is imported only when its turn comes."""
    yield npy.FORMAT
    yield npy.NPZ_FORMAT
    yield keras.FORMAT
    yield hdf5.FORMAT
    yield safetensors.FORMAT
    yield zarr.FORMAT
    yield idx.FORMAT
    yield caffe.FORMAT
    yield raw.FORTRAN_FORMAT
    yield raw.FORMAT


def recognise(path: Path) -> Format:
    """Tell the format by content, or raise a FormatError that says what the file is instead."""
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise read_twice(path)
    for kind in formats():
        if kind.recognises(path):
            return kind
    if path.is_dir():
        raise FormatError(path, "a folder that holds no database, no model and no Zarr store")
    with File.open(path) as file:
        raise wrong_format(file, "a file of arrays that colmajor knows")


def has_header(path: Path) -> bool:
    """Does the file itself say what its arrays are?"""
    try:
        return recognise(path) is not raw.FORTRAN_FORMAT
    except UnknownFormatError:
        return False


def format_for(target: Path) -> tuple[Format, Writer]:
    """The format to write, by the suffix of the target's name."""
    for kind in formats():
        if kind.writer and target.suffix.lower() in kind.writer.suffixes:
            return kind, kind.writer
    known = ", ".join(kind.writer.suffixes[0] for kind in formats() if kind.writer)
    raise ValueError(f"{target}: its suffix picks the format, and must be one of {known}")


def open_document(subject: object, dataset: str | None = None) -> Document | None:
    """Open a path, or adopt an open object such as h5py's. None if it is neither."""
    if not isinstance(subject, str | os.PathLike):
        return next(filter(None, (kind.adopt(subject) for kind in formats())), None)
    path = as_path(subject)
    kind = recognise(path)
    document = kind.open(path)
    if dataset is not None and not document.has_names:
        with document:
            raise ValueError(f"{path}: `dataset` is for files of named arrays, not for {kind.name}")
    return document


def document_of(subject: object, dataset: str | None = None) -> Document:
    if (document := open_document(subject, dataset)) is None:
        raise TypeError(f"expected a path, a Raw or an h5py object, not {type(subject).__name__}")
    return document


def anchored(subject: object) -> "Path | raw.Raw":
    """The same source, for a process that has another working folder."""
    if isinstance(subject, str | os.PathLike):
        return as_path(subject).absolute()
    if not isinstance(subject, raw.Raw):
        raise TypeError(f"expected a path or a Raw, not {type(subject).__name__}")
    moved = copy.copy(subject)
    moved.path = subject.path.absolute()
    return moved


def pair_of(dataset: str | Sequence[str] | None) -> tuple[str | None, str | None]:
    """A `dataset` argument for two files: one name for both, or one for each."""
    first, second = (dataset, dataset) if dataset is None or isinstance(dataset, str) else dataset
    return first, second


def describe(subject: object, *, dataset: str | None = None) -> Description:
    """Describe a file, or one array in it. Damage to a known format is listed, not raised."""
    with document_of(subject, dataset) as document:
        return document.describe(dataset)
