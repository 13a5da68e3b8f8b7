"""Say what a file is, when it is not of the format that was wanted. All readers use this."""

import re
import struct

from colmajor._storage.archive import Archive, is_zip
from colmajor._storage.sources import File, Source
from colmajor.errors import FormatError

_SNIFFED_BYTES = 512
_MATLAB_4_HEADER_BYTES = 20
_PYTORCH = (
    "a PyTorch file, which is a pickle and so is never loaded. If you trust it, this makes "
    'safetensors of it: safetensors.torch.save_file(torch.load("FILE", weights_only=True), '
    '"model.safetensors")'
)
_NO_HEADER = (
    ". If it has no header, try `colmajor guess` or `cm.guess`, or say what it holds with --raw "
    "or `Raw`"
)
_ZIP_MEMBERS = {
    "/data.pkl": _PYTORCH,
    ".npy": "a zip archive of .npy files, a .npz",
    "model.weights.h5": "a zip archive of a Keras model",
}
_OTHER_ZIP = "a zip archive that holds neither .npy files nor a Keras model"
_GGUF, _TIFF, _ONNX, _MRC = "a GGUF model", "a TIFF image", "an ONNX model", "an MRC map"
_ADDING_A_FORMAT = (
    ". colmajor has no reader for that, but you can add one: see docs/adding-a-format.md, or "
    "`help(colmajor.formats)`"
)
# These are known by more than their first bytes. ONNX is a protobuf message with no signature: its
# version comes first, and then the name of the program that wrote it, or else the graph.
_PATTERNS = {
    rb"\x08[\x03-\x1f](\x12.[a-zA-Z][\w .-]{2}|(\x12\0)?\x3a[\x80-\xff]{0,4}[\0-\x7f]\n)": _ONNX,
    rb".{208}MAP[ \0][\x44\x11\0]": _MRC,
    rb".{257}ustar": "a tar archive: unpack it first",
    rb".{344}n[+i]1\0|.{4}n[+i]2\0": "a NIfTI file",
}
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer to the data, which `git lfs pull` fetches",
    b"/annex/objects/": "a git-annex pointer to the data, which `git annex get` fetches",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"GIF8": "a GIF image",
    **dict.fromkeys([b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"], _TIFF),  # "+" is BigTIFF
    b"GGUF": _GGUF,
    b"%PDF": "a PDF document",
    b"\x1f\x8b": "compressed with gzip: unpack it first",
    b"\xfd7zXZ": "compressed with xz: unpack it first",
    b"BZh": "compressed with bzip2: unpack it first",
    b"\x1f\x9d\x90": "compressed with `compress`, as a .Z: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: unpack it first",
    b"MATLAB 5.0": "a MATLAB file from before version 7.3, which `cm.read` reads",
    **dict.fromkeys([b"CDF\1", b"CDF\2", b"CDF\5"], "a netCDF-3 file, which `cm.read` reads"),
    b"\x0e\x03\x13\x01": "an HDF4 file, which is another format than HDF5",
    b"SIMPLE  =": "a FITS file",
    b"PAR1": "a Parquet file",
    b"SQLite format 3": "an SQLite database",
    b"\x7fELF": "a compiled program or library",
    b"\xef\xbf\xbdNUMPY": "a .npy file that was ruined by being copied as UTF-8 text",
    b"\xc2\x93NUMPY": "a .npy file that was ruined by being copied as UTF-8 text",
    b"PK\x03\x04": "a zip archive",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x89HDF\r\n\x1a\n": "an HDF5 file",
    b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
    b"\x89HDF": "an HDF5 file whose signature is damaged or cut off",
    **{
        bytes([0x80, protocol]): "a Python pickle, which is never loaded"
        for protocol in (2, 3, 4, 5)
    },
}


class UnknownFormatError(FormatError):
    """The file may be sound, but it is not of the format that was wanted."""


def wrong_format(source: Source, wanted: str) -> FormatError:
    """Return the error for bytes that are not `wanted`, such as "an HDF5 file"."""
    start = source.read(0, _SNIFFED_BYTES)
    what = signature(start)
    if what is None:
        unknown = f"of an unknown format that begins with the bytes {start[:8].hex(' ')}"
        what = identify(start) or unknown
        is_lines_of_text = what.startswith("text") and b"\n" in start
        if start and not is_lines_of_text:
            what += _NO_HEADER
    elif what in (_GGUF, _TIFF, _ONNX, _MRC):
        what += _ADDING_A_FORMAT
    if isinstance(source, File) and is_zip(source):
        archive = Archive(source)
        what = _kind_of_zip([member.name for member in archive.members])
        if archive.damage and what == _OTHER_ZIP:
            return archive.damage
    what = what.replace('"FILE"', repr(source.name))
    return UnknownFormatError(source.name, f"not {wanted}: it is {what}", 0)


def _kind_of_zip(names: list[str]) -> str:
    """Say what a zip archive holds, going by the names of its members."""
    for ending, what in _ZIP_MEMBERS.items():
        if any(name.endswith(ending) for name in names):
            return what
    return _OTHER_ZIP


def identify(start: bytes) -> str | None:
    """Say in words what a file with these first bytes is, or return None if that cannot be told.

    >>> identify(b"GIF89a")
    'a GIF image'
    """
    if not start:
        return "empty"
    if what := signature(start):
        return what
    if not any(start):
        return "nothing but zeros where its header should be"
    text = start.decode("utf-8-sig", "ignore").strip()
    is_mostly_utf8 = 2 * len(text.encode()) > len(start)
    if is_mostly_utf8 and "".join(text.split()).isprintable():
        return f"text that begins {text.splitlines()[0][:40]!r}"
    return None


def signature(start: bytes) -> str | None:
    """Name the format that these first bytes announce, if any. Zeros and text announce none."""
    for magic, what in _SIGNATURES.items():
        if start.startswith(magic):
            return what
    for pattern, what in _PATTERNS.items():
        if re.match(pattern, start, re.DOTALL):
            return what
    if _is_matlab_4(start):
        return "a MATLAB file of version 4, which is not read: save it again with `save -v7`"
    text = start.decode("utf-8-sig", "ignore").strip()
    if text.lower().startswith(("<!doctype html", "<html", "<head", "<body", "<!--")):
        return "a web page (HTML), which is often what a failed download leaves"
    if text.startswith("<?xml"):
        return "XML, which is often what a failed download leaves"
    return None


def _is_matlab_4(start: bytes) -> bool:
    """Do these bytes start a MATLAB file of version 4, which has no signature?

    It starts with five integers (a type code, rows, columns, a flag for complex, a name's length)
    and then the name. The code's decimal digits give the byte order (thousands), the precision
    (tens: 0 to 5) and the kind of matrix (units: 0 to 2).
    """
    header = start.ljust(_MATLAB_4_HEADER_BYTES)
    for byte_order, thousands in (("<", 0), (">", 1000)):
        code, _, _, is_complex, length = struct.unpack_from(f"{byte_order}5I", header)
        precision, matrix_kind = divmod(code - thousands, 10)
        name = start[_MATLAB_4_HEADER_BYTES:][:length]
        if 0 <= precision <= 5 and matrix_kind <= 2 and is_complex <= 1 and len(name) == length:
            return name.endswith(b"\0") and name[:-1].decode("latin-1").isidentifier()
    return False
