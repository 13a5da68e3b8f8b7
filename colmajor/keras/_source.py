"""Open a Keras file: bare HDF5, or the HDF5 file within a `.keras` archive.

An archive is a zip of `metadata.json`, `config.json` and `model.weights.h5`. Keras compresses none
of them, so h5py can read the weights where they lie, through a window on the archive.
"""

import io
import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from colmajor import hdf5, storage
from colmajor._text import byte_size
from colmajor.errors import FormatError
from colmajor.keras._safety import (
    MAX_CONFIG_BYTES,
    MAX_CONFIG_VALUES,
    check_expansion,
    is_crowded,
)

METADATA, CONFIG, WEIGHTS = MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
ZIP_SIGNATURE = b"PK\x03\x04"
# The 30 bytes before each member's name: the signature, and the lengths of the name and the extras.
LOCAL_HEADER = struct.Struct("<4s22xHH")

_BLOCK = 1 << 20
_ENCRYPTED = 1  # a bit of a member's flags
_ALWAYS_VERIFIED = 256 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError)


@dataclass(frozen=True)
class Source:
    """An open Keras file."""

    root: Any  # an h5py.File
    size: int  # of the HDF5 file
    size_on_disk: int
    start: int | None = 0  # the HDF5 file's offset in the file on disk, if it lies there as it is
    archive: bool = False
    config: Any = None
    metadata: Any = None


@contextmanager
def open_source(path: Path, *, verify: bool = False) -> Iterator[Source]:
    """Open any kind. A large archive's checksum is verified only on request: that reads it all."""
    with ExitStack() as stack:
        if path.is_dir() and (path / WEIGHTS).is_file():  # what save(zipped=False) leaves
            yield _open_folder(path, stack)
            return
        file = stack.enter_context(path.open("rb"))
        size = path.stat().st_size
        if size == 0:
            raise FormatError(path, "the file is empty")
        if ZIP_SIGNATURE.startswith(file.read(4)):
            try:
                source = _open_archive(path, file, size, stack, verify)
            except (*_ZIP_ERRORS, UnicodeDecodeError, OverflowError, OSError) as error:
                raise FormatError(path, f"the archive is cut off or damaged: {error}") from error
        else:
            source = Source(_open_hdf5(path, stack), size, size)
        yield source


def data_offset(file: io.BufferedReader, entry: zipfile.ZipInfo) -> int:
    """Where a member's bytes start. Its local header may be longer than the directory's."""
    file.seek(entry.header_offset)
    signature, name_length, extra_length = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
    if signature != ZIP_SIGNATURE:
        raise zipfile.BadZipFile(f"no header for {entry.filename} at byte {entry.header_offset}")
    return int(entry.header_offset + LOCAL_HEADER.size + name_length + extra_length)


def _open_hdf5(path: Path, stack: ExitStack) -> Any:
    return stack.enter_context(hdf5.open_guarded(path))


def _open_folder(path: Path, stack: ExitStack) -> Source:
    def document(name: str) -> Any:
        if not (path / name).is_file():
            return None
        _check_document_size(path, name, (path / name).stat().st_size)
        return _parse(path, name, (path / name).read_bytes())

    size = (path / WEIGHTS).stat().st_size
    root = _open_hdf5(path / WEIGHTS, stack)
    return Source(root, size, size, 0, True, document(CONFIG), document(METADATA))


def _open_archive(
    path: Path, file: io.BufferedReader, size: int, stack: ExitStack, verify: bool
) -> Source:
    try:
        archive = stack.enter_context(zipfile.ZipFile(file))
    except zipfile.BadZipFile as error:
        raise zipfile.BadZipFile("it does not end with a sound directory") from error
    entries = {entry.filename: entry for entry in archive.infolist() if entry.filename in MEMBERS}
    if WEIGHTS not in entries:
        raise FormatError(path, f"not a Keras archive: this zip file holds no {WEIGHTS}")
    for entry in entries.values():
        _check_entry(path, entry, size - data_offset(file, entry))
    if len(entries) < len(MEMBERS):
        # Is a member absent, or its name damaged? Opening one compares both copies of its name.
        for other in archive.infolist():
            if not other.flag_bits & _ENCRYPTED:
                archive.open(other).close()

    def document(name: str) -> Any:
        if name not in entries:
            return None
        _check_document_size(path, name, entries[name].file_size)
        return _parse(path, name, b"".join(_blocks(archive, entries[name])))

    config, metadata = document(CONFIG), document(METADATA)
    entry = entries[WEIGHTS]
    start, whole = None, stack.enter_context(storage.File.open(path))
    if entry.compress_type == zipfile.ZIP_STORED:
        if verify or entry.file_size <= _ALWAYS_VERIFIED:
            for _ in _blocks(archive, entry):  # zipfile compares the CRC at the end
                pass
        start = data_offset(file, entry)
        window: storage.Source = storage.Window(whole, start, entry.file_size)
    else:  # someone zipped it again, and HDF5 needs to seek
        for _ in _blocks(archive, entry):
            pass
        packed = storage.Window(whole, data_offset(file, entry), entry.compress_size)
        window = storage.Window(storage.Unpacked(packed, "deflate"), 0, entry.file_size)
    root = stack.enter_context(hdf5.open_guarded(window))
    return Source(root, entry.file_size, size, start, True, config, metadata)


def _check_entry(path: Path, entry: zipfile.ZipInfo, room: int) -> None:
    name = entry.filename
    if entry.flag_bits & _ENCRYPTED:
        raise FormatError(path, f"{name} is encrypted")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(path, f"{name} is packed by an unusual method; unzip the archive first")
    claimed = entry.compress_size
    if entry.compress_type == zipfile.ZIP_STORED:
        claimed = max(claimed, entry.file_size)
    if claimed > room:
        expected, found = byte_size(claimed), byte_size(max(room, 0))
        raise FormatError(path, f"{name} is cut off", entry.header_offset, expected, found)
    check_expansion(path, name, entry.file_size, claimed)


def _blocks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    # Read whole, a member would be unpacked in full before its declared size was looked at.
    with archive.open(entry) as stream:
        while block := stream.read(_BLOCK):
            yield block


def _check_document_size(path: Path, name: str, size: int) -> None:
    if size > MAX_CONFIG_BYTES:
        limit = f"at most {byte_size(MAX_CONFIG_BYTES)}"
        raise FormatError(path, f"{name} is too large", expected=limit, found=byte_size(size))


def _parse(path: Path, name: str, content: bytes) -> Any:
    if is_crowded(content):
        limit = f"at most {MAX_CONFIG_VALUES:,} values"
        raise FormatError(path, f"{name} is too large", expected=limit)
    try:
        return json.loads(content)
    except RecursionError:
        raise FormatError(path, f"{name} is nested too deeply") from None
    except ValueError as error:
        raise FormatError(path, f"{name} is not JSON: {error}") from error
