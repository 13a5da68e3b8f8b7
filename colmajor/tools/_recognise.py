"""Tell a file's format from its content. Its name is never consulted."""

import enum
import stat
from pathlib import Path

from colmajor.errors import FormatError


class Format(enum.Enum):
    NPY = "a .npy file"
    NPZ = "a .npz archive"
    IDX = "an IDX file"
    HDF5 = "an HDF5 file"
    KERAS_HDF5 = "a Keras HDF5 file"
    KERAS_ZIP = "a .keras archive"
    CAFFE = "a Caffe database"


class UnknownFormatError(FormatError):
    """The file may be sound, but it is in none of our formats."""


_KNOWN = ".npy, .npz, IDX, HDF5, a Keras file or a Caffe database"
_SNIFFED_BYTES = 512
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_OTHERS = {
    b"version https://git-lfs": "a Git LFS pointer to the data, which `git lfs pull` fetches",
    b"/annex/objects/": "a git-annex pointer to the data, which `git annex get` fetches",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"GIF8": "a GIF image",
    b"II*\0": "a TIFF image",
    b"MM\0*": "a TIFF image",
    b"%PDF": "a PDF document",
    b"\x1f\x8b": "compressed with gzip, and what is inside is not IDX: unpack it first",
    b"\xfd7zXZ": "compressed with xz, and what is inside is not IDX: unpack it first",
    b"BZh": "compressed with bzip2: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: unpack it first",
    b"MATLAB 5.0": "a MATLAB file from before version 7.3; `save -v7.3` writes HDF5",
    b"CDF\x01": "a classic netCDF file; only netCDF-4 is HDF5",
    b"CDF\x02": "a classic netCDF file; only netCDF-4 is HDF5",
    b"\x0e\x03\x13\x01": "an HDF4 file, which is another format than HDF5",
    b"SIMPLE  =": "a FITS file",
    b"PAR1": "a Parquet file",
    b"SQLite format 3": "an SQLite database",
    b"\x7fELF": "a compiled program or library",
    b"\xef\xbf\xbdNUMPY": "a .npy file that was ruined by being copied as UTF-8 text",
    b"\xc2\x93NUMPY": "a .npy file that was ruined by being copied as UTF-8 text",
    b"\x89HDF": "an HDF5 file whose signature is damaged or cut off",
    **{
        bytes([0x80, protocol]): "a Python pickle, which is never loaded"
        for protocol in (2, 3, 4, 5)
    },
}


def recognise(path: Path) -> Format:
    """Name the format, or raise a FormatError that says what the file is instead."""
    # Each format is imported only when its turn comes, so a .npy costs neither h5py nor lmdb.
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        if _is_caffe(path):
            return Format.CAFFE
        raise FormatError(path, "a folder that holds no LMDB or LevelDB database")
    if not stat.S_ISREG(mode):
        raise FormatError(path, "a pipe or a device, which cannot be read twice: save it to a file")

    from colmajor.npy import _describe as npy

    if npy.recognises(path):
        return Format.NPY
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    if start.startswith(_ZIP_MAGICS):
        return _kind_of_zip(path)

    from colmajor import hdf5

    if hdf5.FORMAT.recognises(path):
        return Format.KERAS_HDF5 if _is_keras(path) else Format.HDF5

    from colmajor.idx import _describe as idx

    if idx.recognises(path):
        return Format.IDX
    if _is_caffe(path):
        return Format.CAFFE
    raise _unknown(path, _what_else(start))


def refuse_dataset(path: Path, kind: Format, dataset: object) -> None:
    if dataset is not None:
        raise ValueError(f"{path}: `dataset` is for HDF5 and .npz, but this is {kind.value}")


def _kind_of_zip(path: Path) -> Format:
    from colmajor.npy import _npz, _zip

    if _npz.recognises(path):
        return Format.NPZ
    if _is_keras(path):
        return Format.KERAS_ZIP
    with path.open("rb") as file:
        _zip.Archive(file).directory()  # if it is cut off, that is the thing to say
    raise _unknown(path, "a zip archive that holds neither .npy files nor a Keras model")


def _is_keras(path: Path) -> bool:
    from colmajor.keras._describe import recognises

    return recognises(path)


def _is_caffe(path: Path) -> bool:
    from colmajor.caffe import FORMAT

    return FORMAT.recognises(path)


def _unknown(path: Path, what: str) -> FormatError:
    return UnknownFormatError(path, f"not {_KNOWN}: it is {what}")


def _what_else(start: bytes) -> str:
    if not start:
        return "empty"
    for magic, what in _OTHERS.items():
        if start.startswith(magic):
            return what
    if start[257:262] == b"ustar":
        return "a tar archive: unpack it first"
    if not any(start):
        return "nothing but zeros where its header should be"
    text = start.decode("utf-8-sig", "ignore").strip()
    if text.lower().startswith(("<!doctype html", "<html", "<head", "<body", "<!--")):
        return "a web page (HTML), which is often what a failed download leaves"
    if text.startswith("<?xml"):
        return "XML, which is often what a failed download leaves"
    if 2 * len(text.encode()) > len(start) and "".join(text.split()).isprintable():
        return f"text that begins {text.splitlines()[0][:40]!r}"
    return f"of an unknown format that begins with the bytes {start[:8].hex(' ')}"
