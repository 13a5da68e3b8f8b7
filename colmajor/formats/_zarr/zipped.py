"""A Zarr store in a zip archive, at its top or in one folder there. It is read in place."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from colmajor._storage.archive import Archive
from colmajor._storage.location import Location
from colmajor._storage.model import Document, Entry, Group, entry_label
from colmajor._storage.sources import File, Source
from colmajor._storage.zarr_chunks import chunk_key, misplaced_error, other_keys
from colmajor._system import MAX_DECOMPRESSED_BYTES
from colmajor.errors import FormatError
from colmajor.formats._json import read_json
from colmajor.formats._zarr.array import JSON_FILES, METADATA, ZarrArray, errors_reported
from colmajor.formats._zarr.store import Store, import_zarr


class ZippedStore(Store):
    """An open archive that holds a store."""

    def __init__(self, path: Path) -> None:
        Document.__init__(self, path)
        self._zarr = import_zarr(path)
        with File.open(path) as file:
            if damage := Archive(file).damage:
                raise damage
        self.archive = Archive(self.resources.enter_context(File.open(path)))
        # A writer cannot replace a member, and adds it again. So the last of a name counts.
        self.by_name = {member.name: member for member in self.archive.members}
        parts = (posixpath.split(name) for name in self.by_name)
        self._folders = sorted({folder for folder, file in parts if file in METADATA})
        self._top = self._folders[0]
        self._store = self.resources.enter_context(self._zarr.storage.ZipStore(path, mode="r"))
        self._version = 3 if posixpath.join(self._top, "zarr.json") in self.by_name else 2
        self.has_names = len(self._folders) > 1 or isinstance(self._entry("/"), Group)

    @cached_property
    def _listing(self) -> tuple[dict[str, str | None], list[str]]:
        prefix = posixpath.join(self._top, "")
        inside = [x.removeprefix(prefix) for x in self._folders[1:] if x.startswith(prefix)]
        beside = [folder for folder in self._folders[1:] if not folder.startswith(prefix)]
        if beside:
            cause = f"holds several stores, such as {self._top!r} and {beside[0]!r}: unzip it"
            raise FormatError(self.path, cause)
        # A chunk's name has only numbers and "c" after its array's, which has metadata.
        homes = {re.sub(r"(^|/)[\dc./]+$", "", name) for name in self.by_name}
        strays = [x for x in homes - set(self.by_name) - set(self._folders) if x.startswith(prefix)]
        return dict.fromkeys(["/", *inside]), sorted(strays)

    def _has(self, name: str) -> bool:
        return name in self._listing[0]

    def _entry(self, name: str) -> Entry:
        folder = posixpath.join(self._top, name.strip("/")).rstrip("/")
        label = entry_label(self.path, name)
        with errors_reported(label, "its metadata cannot be read"):
            for file in JSON_FILES:
                if member := self.by_name.get(posixpath.join(folder, file)):
                    with self.archive.open(member) as source:
                        read_json(source, 0, source.size)
            node = self._zarr.open(self._store, path=folder, mode="r", use_consolidated=False)
            if isinstance(node, self._zarr.Array):
                return _ZippedArray(label, self, node, posixpath.join(folder, ""))
            return Group(label, "Zarr", dict(node.attrs))


class _ZippedArray(ZarrArray):
    """An array of a zipped store. `prefix` is its folder in the archive."""

    _chunking = None  # its chunks are no files, so the library reads them

    def __init__(self, label: str, store: ZippedStore, array: Any, prefix: str) -> None:
        super().__init__(label, store.path, array, prefix)
        self._store = store

    def files(self) -> Iterator[Path]:
        yield self._store.path

    def _check_chunk_file(self, corner: tuple[int, ...]) -> None:
        key = self._prefix + chunk_key(self._array, corner)
        with errors_reported(self.label, f"the chunk at {corner}, in {key!r}, is lost"):
            if member := self._store.by_name.get(key):
                if not 0 < member.size <= MAX_DECOMPRESSED_BYTES:
                    raise ValueError(f"its file has {member.size:,} bytes")
            elif other := next(filter(self._is_member, other_keys(key[len(self._prefix) :])), None):
                raise misplaced_error(other)

    def _is_member(self, key: str) -> bool:
        return self._prefix + key in self._store.by_name

    @contextmanager
    def _chunk_file(self, index: tuple[int, ...]) -> Iterator[Source | None]:
        member = self._store.by_name.get(self._prefix + chunk_key(self._array, index))
        with self._store.archive.open(member) if member else nullcontext() as source:
            yield source

    def _in_store(self, file: Source, key: str, found: Location) -> Location:
        found = replace(found, note=f"in the member {self._prefix}{key}: {found.note}")
        return replace(file.in_file(found), exact=False)
