"""A Zarr store, in a folder or in a zip archive, as a `Document`."""

import importlib
import json
import os
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from colmajor._storage.archive import Archive
from colmajor._storage.derived import array_or_group
from colmajor._storage.description import Description, Table
from colmajor._storage.location import Location
from colmajor._storage.model import (
    Document,
    Entry,
    Group,
    Link,
    Openers,
    StoredArray,
    UnreadableError,
    choose_name,
    entry_label,
)
from colmajor._storage.sources import File, Source
from colmajor._storage.writing import is_plain_path
from colmajor._storage.zarr_chunks import chunk_key, misplaced_error, other_keys
from colmajor._system import MAX_DECOMPRESSED_BYTES
from colmajor._text import close_names, more, pip_install
from colmajor.errors import FormatError
from colmajor.formats._json import read_json
from colmajor.formats._zarr.array import (
    JSON_FILES,
    MAX_ROWS,
    METADATA,
    ZarrArray,
    attribute_table,
    errors_reported,
    files_of,
)


def is_node(folder: Path) -> bool:
    """Return whether a folder is a Zarr group or array, even if its metadata is a broken link."""
    return any(os.path.lexists(folder / name) for name in METADATA)


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def import_zarr(path: Path) -> Any:
    """Return the `zarr` module, or raise an ImportError that says how to install it."""
    try:
        zarr = importlib.import_module("zarr")
    except ImportError:
        zarr = None
    if zarr is None or not hasattr(zarr, "create_array"):
        cure = pip_install("--upgrade zarr")
        raise ImportError(f"{path}: Zarr needs zarr 3, the extra `zarr`: {cure}")
    return zarr


class Store(Document):
    """An open Zarr store: a group with all that is below it, or a single array."""

    def __init__(self, path: Path) -> None:
        path = path if path.is_dir() else path.parent  # its metadata may stand for the store
        super().__init__(path)
        self._zarr = import_zarr(path)
        self._version = 3 if (path / "zarr.json").is_file() else 2
        # If the metadata is damaged, judge by what the folder holds.
        is_array = (path / ".zarray").is_file()
        self.has_names = _is_group(path) or (not is_array and any(map(is_node, path.iterdir())))

    @cached_property
    def _listing(self) -> tuple[dict[str, str | None], list[str]]:
        """Every name, with its first name if it is a second one; and the folders passed over.

        This opens no group or array, so that one's damage hides no other. Each folder is entered
        once, and links come last, so that they take no folder's first name.
        """
        names: dict[str, str | None] = {}
        first_names: dict[str, str] = {}  # by real path
        strays = []
        folders, links = deque(["/"]), deque[str]()
        while folders or links:
            name = (folders or links).popleft()
            folder = self.path / name.strip("/")
            first = first_names.setdefault(os.path.realpath(folder), name)
            names[name] = None if first == name else first
            if first != name or not folder.is_dir() or (folder / ".zarray").exists():
                continue
            is_group = _is_group(folder)
            for base in sorted(set(os.listdir(folder)) - set(JSON_FILES)):
                child, child_name = folder / base, f"{name}/{base}".lstrip("/")
                if is_node(child) or (is_group and _is_broken_link(child)):
                    (links if child.is_symlink() else folders).append(child_name)
                elif is_group and child.is_dir() and not base.startswith("."):
                    strays.append(child_name)
        return names, strays

    def _has(self, name: str) -> bool:
        """Return whether there is a group or an array of this name, without listing them all."""
        folder = self.path / name
        is_inside = is_plain_path(name) and "\\" not in name
        return is_inside and (is_node(folder) or _is_broken_link(folder))

    def _entry(self, name: str) -> Entry:
        """Open the group or array of this name."""
        folder, label = self.path / name.strip("/"), entry_label(self.path, name)
        with errors_reported(label, "its metadata cannot be read"):
            for path in files_of(folder, with_chunks=False):
                if _is_broken_link(path):
                    raise ValueError(f"{path.name} is a link to nothing")
                if path.is_file():
                    with File.open(path) as file:
                        read_json(file, 0, file.size)
            node = self._zarr.open(folder.absolute(), mode="r", use_consolidated=False)
            if isinstance(node, self._zarr.Array):
                return ZarrArray(label, folder, node, "" if name == "/" else f"{name}/")
            return _ZarrGroup(label, folder, dict(node.attrs))

    def _entry_or_link(self, name: str) -> Entry:
        """Open an entry. A second name for a folder is a `Link` to its first."""
        first = self._listing[0][name]
        if first is None:
            return self._entry(name)
        fields = {"format": "Zarr", "kind": "link", "target": first}
        return Link(entry_label(self.path, name), fields, first, partial(self._entry, first))

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return every name, with the call that opens it."""
        if not self.has_names:
            return super().entries()
        return Openers(self._listing[0], self._entry_or_link)

    def external_entries(self) -> Iterable[str]:
        """Name them all: two stores with the same files may have lost the same chunks."""
        return self.entries()

    def unread(self) -> list[str]:
        """Report the folders that are neither group nor array: they may have lost their JSON."""
        strays = self._listing[1] if self.has_names else []
        return [f"the folder {name!r}, which has no Zarr metadata" for name in strays]

    def array(self, name: str | None = None) -> StoredArray:
        """Return the array of this name. One that is alone needs no name."""
        if not self.has_names and isinstance(top := self._entry("/"), StoredArray):
            return top
        name = name.strip("/") if name else None
        if name and self._has(name):
            if isinstance(found := self._entry(name), StoredArray):
                return found
            inside = close_names("", (x for x in self._listing[0] if x.startswith(f"{name}/")))
            raise KeyError(f"{self.path}: {name!r} is a group, not an array; in it {inside}")
        opened = {key: open_entry() for key, open_entry in self.entries().items()}
        arrays = {key: entry for key, entry in opened.items() if isinstance(entry, StoredArray)}
        return arrays[choose_name(self.path, name, arrays)]

    def describe(self, name: str | None = None) -> Description:
        """Describe the store as a whole, or the array of this name."""
        kind = f"Zarr {self._version}"
        try:
            found = array_or_group(self, name) if name is not None or not self.has_names else self
            if isinstance(found, ZarrArray):
                return found.describe(self.path.name, f"{kind} array")
        except UnreadableError as error:
            return Description(self.path.name, kind, problems=(str(error),))
        group = f"{name or ''}/".lstrip("/").replace("//", "/")
        names = [key for key in self._listing[0] if f"{key}/".startswith(group)]
        entries, problems = {}, []
        for key in names[:MAX_ROWS]:
            try:
                entries[key] = self._entry(key)
            except UnreadableError as error:
                problems.append(str(error))
        columns: tuple[str, ...] = ("shape", "dtype", "dimensions", "chunks", "shards", "codecs")
        arrays = {key: entry for key, entry in entries.items() if isinstance(entry, ZarrArray)}
        if any("means" in array.facts() for array in arrays.values()):
            columns += ("means",)
        rows = tuple((key, *(x.facts().get(c, "") for c in columns)) for key, x in arrays.items())
        omitted = more(len(names) - MAX_ROWS, "object")
        table = Table("Arrays", ("array", *columns), rows, (), omitted)
        sections = table, *attribute_table(entries)
        facts = {"groups and arrays": f"{len(names):,}"}
        return Description(self.path.name, f"{kind} group", facts, sections, tuple(problems))


def _is_group(folder: Path) -> bool:
    """Return whether a folder's metadata says that it is a group. Damaged metadata does not."""
    damage = (OSError, ValueError, LookupError, TypeError, RecursionError)
    with suppress(*damage), File.open(folder / "zarr.json") as file:
        return bool(json.loads(read_json(file, 0, file.size))["node_type"] == "group")
    return (folder / ".zgroup").is_file()


class _ZarrGroup(Group):
    """A group of a store, in `folder`."""

    def __init__(self, label: str, folder: Path, attributes: Mapping[str, Any]) -> None:
        super().__init__(label, "Zarr", attributes)
        self._folder = folder

    def files(self) -> Iterator[Path]:
        return files_of(self._folder, with_chunks=False)


class ZippedStore(Store):
    """A zip archive that holds a store, at its top or in one folder there. It is read in place."""

    def __init__(self, path: Path) -> None:
        Document.__init__(self, path)
        self._zarr = import_zarr(path)
        self.archive = Archive(self.resources.enter_context(File.open(path)))
        if self.archive.damage:
            self.resources.close()
            raise self.archive.damage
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
