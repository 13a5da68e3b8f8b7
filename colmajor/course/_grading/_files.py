"""List the files that were handed in, as a folder, as a zip or as one notebook."""

import errno
import lzma
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath, PureWindowsPath

from colmajor._text import byte_size

MOST_BYTES, MOST_FILES = 4 * 2**30, 100_000  # in all the zips of one class, once unpacked
_MOST_NEIGHBOURS = 2000  # of a lone notebook, which may lie in a crowded folder of downloads
_CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError)

Files = dict[PurePosixPath, Path]  # each file's path as it was handed in, and where it lies


@dataclass
class Download:
    """What a folder or a zip holds. A zip inside it counts as a folder of that name."""

    workshop: Path  # where zips are unpacked
    files: Files = field(default_factory=dict)
    empty_folders: list[PurePosixPath] = field(default_factory=list)
    refused: dict[PurePosixPath, str] = field(default_factory=dict)  # inner zips, with the cause
    _bytes: int = 0
    _count: int = 0

    def add(self, source: Path) -> None:
        if not source.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(source))
        try:
            folder = source if source.is_dir() else self._unpack(source)
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from None
        for name, path in walk(folder):
            if path.is_dir():
                self.empty_folders.append(name)
            elif name.suffix.lower() == ".zip":
                self._add_inner_zip(name, path)
            else:
                self.files[name] = path

    def _add_inner_zip(self, name: PurePosixPath, path: Path) -> None:
        self.files[name] = path  # it may be data that the notebook opens
        try:
            inside = walk(self._unpack(path))
            self.files |= {name.with_suffix("") / part: at for part, at in inside if at.is_file()}
        except ValueError as error:  # one student's zip does not stop the class
            self.refused[name] = str(error)

    def _unpack(self, archive: Path) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.workshop))
        try:
            with zipfile.ZipFile(archive) as zipped:
                self._admit(zipped.infolist())
                for member in zipped.infolist():
                    # Some Windows tools write backslashes.
                    member.filename = member.filename.replace("\\", "/")
                    zipped.extract(member, folder)
        except _DAMAGE as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise ValueError(f"cannot be unpacked as a zip: {cause}") from None
        return folder

    def _admit(self, members: list[zipfile.ZipInfo]) -> None:
        """Refuse a zip by its directory. zipfile never writes more than that declares."""
        for member in members:
            path = PureWindowsPath(member.filename)  # which knows both kinds of separator
            if path.anchor or ".." in path.parts:
                raise ValueError(f"would unpack {member.filename!r} outside its folder")
            if member.flag_bits & 1:
                raise ValueError("is locked with a password")
        size = self._bytes + sum(member.file_size for member in members)
        if size > MOST_BYTES:
            raise ValueError(f"would unpack past the limit of {byte_size(MOST_BYTES)}")
        if self._count + len(members) > MOST_FILES:
            raise ValueError(f"would unpack past the limit of {MOST_FILES:,} files")
        self._bytes, self._count = size, self._count + len(members)


def walk(top: Path) -> Iterator[tuple[PurePosixPath, Path]]:
    """Yield the files and the empty folders under `top`, the nearest first, without clutter."""
    folders, seen = [top], {top.resolve()}
    for folder in folders:
        try:
            paths = [path for path in sorted(folder.iterdir()) if not _is_clutter(path)]
        except PermissionError:
            if folder == top:
                raise
            paths = []
        if not paths and folder != top:
            yield PurePosixPath(*folder.relative_to(top).parts), folder
        for path in paths:
            if not os.path.isdir(path):
                yield PurePosixPath(*path.relative_to(top).parts), path
            elif (real := path.resolve()) not in seen and not top.resolve().is_relative_to(real):
                seen.add(real)  # links may lead in a circle
                folders.append(path)


def neighbours(notebook: Path) -> Files:
    """Return a lone notebook, with the files beside it."""
    nearest = islice(walk(notebook.parent), _MOST_NEIGHBOURS)
    return dict(nearest) | {PurePosixPath(notebook.name): notebook}


def copy_into(folder: Path, files: Files, room: float = math.inf) -> None:
    """Copy as many of the files as fit into `room` bytes, the smallest first."""
    sizes = {name: path.stat().st_size for name, path in files.items() if os.path.isfile(path)}
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) < 0:
            return
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files[name], folder / name)
        except (PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError):
            continue  # the answer that needs this file will say so


def _is_clutter(path: Path) -> bool:
    is_environment = os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")
    return path.name.startswith(".") or path.name in _CLUTTER or is_environment
