"""HDF5 as a format. A "no" from here does not load h5py."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from colmajor.hdf5._superblock import find_signature
from colmajor.storage import Document, File, Format, Writer

if TYPE_CHECKING:
    from colmajor.memory import DType
    from colmajor.storage import Job


def recognises(path: Path) -> bool:
    if not path.is_file():
        return False
    with File.open(path) as source:
        return find_signature(source) is not None


def _open(path: Path) -> Document:
    from colmajor.hdf5._document import Hdf5Document

    return Hdf5Document(path)


def _adopt(item: object) -> Document | None:
    h5py = sys.modules.get("h5py")  # whoever holds one of its objects has imported it
    if h5py is None or not isinstance(item, h5py.Group | h5py.Dataset):
        return None
    from colmajor.hdf5._document import OpenObject

    return OpenObject(item)


def _holds(dtype: "DType") -> bool:
    from colmajor.hdf5._convert import holds

    return holds(dtype)


def _write(job: "Job") -> None:
    from colmajor.hdf5._convert import write

    write(job)


_WRITER = Writer((".h5", ".hdf5"), _write, _holds, takes={"names", "chunks", "compression"})
FORMAT = Format("an HDF5 file", recognises, _open, _adopt, _WRITER)
