"""The list of formats, and the one way from a path or an open object to its document."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from colmajor import caffe, hdf5, idx, keras, npy
from colmajor._paths import as_path
from colmajor.errors import FormatError
from colmajor.storage import (
    Archive,
    Description,
    Document,
    File,
    Format,
    UnknownFormatError,
    is_zip,
    read_twice,
    wrong_format,
)


def formats() -> Iterator[Format]:
    """The first that recognises a file has it. Each is imported only when its turn comes."""
    yield npy.FORMAT
    yield npy.NPZ_FORMAT
    yield keras.FORMAT
    yield hdf5.FORMAT
    yield idx.FORMAT
    yield caffe.FORMAT


def recognise(path: Path) -> Format:
    """Tell the format by content, or raise a FormatError that says what the file is instead."""
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise read_twice(path)
    for kind in formats():
        if kind.recognises(path):
            return kind
    *others, last = (kind.name for kind in formats())
    known = f"{', '.join(others)} or {last}"
    if path.is_dir():
        raise FormatError(path, "a folder that holds no LMDB or LevelDB database, and no model")
    with File.open(path) as file:
        if not is_zip(file):
            raise wrong_format(file, known)
        what = "a zip archive that holds neither .npy files nor a Keras model"
        raise Archive(file).damage or UnknownFormatError(path, f"not {known}: it is {what}")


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


def describe(path: str | os.PathLike[str], *, dataset: str | None = None) -> Description:
    """Describe a file, or one array in it. Damage to a known format is listed, not raised."""
    document = open_document(path, dataset)
    assert document is not None
    with document:
        return document.describe(dataset)
