"""The Zarr format: chunked arrays, with a file for each chunk.

A Zarr store is a folder of folders. Each is a group or an array, as a JSON file in it says.

=======================  ================================  ==============================
                         version 2                         version 3
=======================  ================================  ==============================
the JSON                 .zgroup or .zarray, and .zattrs   zarr.json
the file of chunk 1, 0   1.0                               c/1/0
the order in a chunk     "order": "C" or "F"               C, or the codec `transpose`
the byte order           in the dtype                      the codec `bytes`
=======================  ================================  ==============================

A chunk that has no file holds the fill value. In version 3 a file may be a shard of many chunks,
with an index of their offsets and lengths, as little-endian pairs of 64 bits.

xarray makes a store a netCDF dataset. It names an array's axes in `dimension_names` or, in version
2, in the attribute `_ARRAY_DIMENSIONS`. Missing data is marked by the fill value in version 2, and
in version 3 by the attribute `_FillValue`, where a float is its eight bytes in base64.

The `zarr` library encodes and decodes the chunks, and is imported only once a store is opened or
written. Where a chunk's bytes lie is worked out here, since the library does not say.
"""

import base64
import importlib
import json
import math
import os
import re
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block, axis_order, blocks, fit_block
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.strides import Index, checked_index
from colmajor._storage.derived import array_or_group
from colmajor._storage.description import Description, Section, Table, dtype_name, leading_elements
from colmajor._storage.flat import MAX_PREVIEW_BYTES, array_fields
from colmajor._storage.location import Location, locate_element
from colmajor._storage.model import (
    DecodedBlock,
    Document,
    Entry,
    Group,
    Link,
    Openers,
    StoredArray,
    UnreadableError,
    choose_name,
    decoded_chunk,
)
from colmajor._storage.sources import File, Source
from colmajor._storage.writing import is_plain_path
from colmajor._storage.zarr_chunks import (
    NEVER_WRITTEN,
    check_chunk_file,
    chunk_corners,
    chunk_key,
    shard_index,
)
from colmajor._system import MAX_DECOMPRESSED_BYTES
from colmajor._text import byte_size, clipped, close_names, more, pip_install
from colmajor.errors import FormatError, without_file
from colmajor.formats._json import read_json

METADATA = ("zarr.json", ".zarray", ".zgroup")
JSON_FILES = (*METADATA, ".zattrs", ".zmetadata")
OWN_FILE = re.compile(
    r"zarr\.json|\.z(array|group|attrs|metadata)|c|(c\.)?\d+(\.\d+)*|\.DS_Store|\._.*"
)
_LIBRARY_BLOCK_BYTES = 4 << 20
_MAX_ROWS, _MAX_TEXT = 100, 100  # in a description
_DIMENSIONS = "_ARRAY_DIMENSIONS"  # the attribute in which xarray names them in version 2

Codec = tuple[str, dict[str, Any]]  # its name and its settings


def is_node(folder: Path) -> bool:
    """Return whether a folder is a Zarr group or array, even if its metadata is a broken link."""
    return any(os.path.lexists(folder / name) for name in METADATA)


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _files_of(folder: Path, *, with_chunks: bool) -> Iterator[Path]:
    """Yield the folder of a group or an array, its JSON files and, maybe, all its chunks."""
    yield folder
    yield from filter(os.path.lexists, map(folder.joinpath, JSON_FILES))
    folders, entered = [folder] if with_chunks else [], set()
    while folders:
        with os.scandir(folders.pop()) as children:
            for child in children:
                if OWN_FILE.fullmatch(child.name) and not child.name.startswith("."):
                    yield Path(child)
                    if child.is_dir() and (real := os.path.realpath(child)) not in entered:
                        entered.add(real)  # links may loop
                        folders.append(Path(child))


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


def split_at_chunks(
    block: Block, chunks: tuple[int, ...], dtype: DType
) -> Iterator[tuple[Block, Block]]:
    """Cut a block into small ones, and yield each one's index in the block and in the array.

    The library holds several copies of what it is given, so it gets a few whole chunks at a time.
    """
    items = _LIBRARY_BLOCK_BYTES // max(dtype.itemsize, 1)
    # The cuts count from the corner of the first chunk, which may lie before the block.
    corner = [side.start - side.start % n for side, n in zip(block, chunks, strict=True)]
    extent = [side.stop - start for side, start in zip(block, corner, strict=True)]
    small_shape = fit_block(extent, items, (axis_order("C", len(block)), items), unit=chunks)
    for small in blocks(extent, small_shape):
        in_block, in_array = [], []
        for origin, part, side in zip(corner, small, block, strict=True):
            start, stop = max(origin + part.start, side.start), origin + part.stop
            in_block.append(slice(start - side.start, stop - side.start))
            in_array.append(slice(start, stop))
        yield tuple(in_block), tuple(in_array)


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
        folder, label = self.path / name.strip("/"), self._label(name)
        with errors_reported(label, "its metadata cannot be read"):
            for path in _files_of(folder, with_chunks=False):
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
        return Link(self._label(name), fields, first, partial(self._entry, first))

    def _label(self, name: str) -> str:
        return self.path.name if name == "/" else f"{self.path.name}[{name!r}]"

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
        for key in names[:_MAX_ROWS]:
            try:
                entries[key] = self._entry(key)
            except UnreadableError as error:
                problems.append(str(error))
        columns: tuple[str, ...] = ("shape", "dtype", "dimensions", "chunks", "shards", "codecs")
        arrays = {key: entry for key, entry in entries.items() if isinstance(entry, ZarrArray)}
        if any("means" in array.facts() for array in arrays.values()):
            columns += ("means",)
        rows = tuple((key, *(x.facts().get(c, "") for c in columns)) for key, x in arrays.items())
        omitted = more(len(names) - _MAX_ROWS, "object")
        sections = (Table("Arrays", ("array", *columns), rows, (), omitted), *_attributes(entries))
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
        return _files_of(self._folder, with_chunks=False)


def _attributes(entries: Mapping[str, Entry]) -> list[Section]:
    """Return the table of these entries' attributes, or nothing if they have none."""
    rows = [
        (name, key, clipped(json.dumps(value, ensure_ascii=False, default=str), _MAX_TEXT))
        for name, entry in entries.items()
        for key, value in entry.attributes().items()
    ]
    omitted = more(len(rows) - _MAX_ROWS, "attribute")
    table = Table("Attributes", ("of", "name", "value"), tuple(rows[:_MAX_ROWS]), (), omitted)
    return [table] if rows else []


@contextmanager
def errors_reported(label: str, what: str) -> Iterator[None]:
    """Turn whatever the library raises into an UnreadableError that begins with `what`."""
    try:
        yield
    except (UnreadableError, MemoryError):
        raise
    except FormatError as error:
        raise UnreadableError(label, f"{what}: {without_file(error)}") from None
    except Exception as error:  # each codec has errors of its own
        if isinstance(error, ImportError) or type(error).__name__ == "UnknownCodecError":
            what = "it needs a codec that is not installed"
        raise UnreadableError(label, f"{what}: {error!s:.200}") from None


class ZarrArray(StoredArray):
    """One array of a store, in `folder`. `prefix` is that folder's path within the store."""

    chunks: tuple[int, ...]

    def __init__(self, label: str, folder: Path, array: Any, prefix: str) -> None:
        self._folder, self._array, self._prefix = folder, array, prefix
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self._metadata = array.metadata.to_dict()
        self._codecs = list(_codecs(self._metadata))
        self._axes = tuple(range(len(self.shape)))  # of a stored chunk, from the slowest on
        for name, settings in self._codecs:
            if name == "transpose":
                self._axes = tuple(self._axes[axis] for axis in settings["order"])
        if self._metadata.get("order") == "F":
            self._axes = self._axes[::-1]
        self.order = "F" if len(self.shape) > 1 and self._axes[-1] == 0 else "C"
        fields = {**Group(label, "Zarr", self.attributes()).fields, "kind": "array", **self.facts()}
        super().__init__(label, fields | array_fields("Zarr", self.shape, self.dtype, self.order))

    def attributes(self) -> dict[str, Any]:
        """Return its attributes, with xarray's mark of missing data as netCDF has it."""
        found = {key: value for key, value in self._array.attrs.items() if key != _DIMENSIONS}
        mark = found.get("_FillValue")
        if self._array.metadata.zarr_format == 2:
            if self.is_variable() and self._array.fill_value is not None:
                found["_FillValue"] = self._array.fill_value
        elif self.dtype.kind == "f" and isinstance(mark, str):
            with suppress(ValueError, struct.error):
                found["_FillValue"] = self.dtype.type(*struct.unpack("<d", base64.b64decode(mark)))
        return found

    def is_variable(self) -> bool:
        if self._array.metadata.zarr_format == 2 and _DIMENSIONS not in self._array.attrs:
            return False
        names = self.dimension_names()
        return len(names) == len(self.shape) and all(names)

    def files(self) -> Iterator[Path]:
        return _files_of(self._folder, with_chunks=True)

    def fill_value(self) -> Any:
        value = self._array.fill_value
        if value is None or self.dtype.hasobject:
            return value or None
        return value if any(np.array(value, self.dtype).tobytes()) else None

    def dimension_names(self) -> tuple[str, ...]:
        """Return the names of the axes, from version 3's metadata or xarray's attribute."""
        names = self._metadata.get("dimension_names") or self._array.attrs.get(_DIMENSIONS)
        is_sound = isinstance(names, list | tuple) and len(names) == len(self.shape)
        return tuple(str(name or "") for name in names) if is_sound else ()

    def facts(self) -> dict[str, str]:
        """Return the lines that head the array's description."""
        facts = {
            "shape": str(self.shape),
            "dtype": dtype_name(self.dtype) if self.dtype.kind != "T" else "text",
            "dimensions": ", ".join(name or "?" for name in self.dimension_names()),
            "chunks": str(self.chunks),
            "shards": str(self._array.shards or ""),
            "codecs": ", ".join(name for name, _ in self._codecs) or "none",
            "order in a chunk": self.order,
            "fill value": str(self._array.fill_value),
        }
        with suppress(UnreadableError):
            facts["means"] = str(self.meaning() or "")
        return {key: value for key, value in facts.items() if value}

    def read_into(self, out: Array, block: Block) -> None:
        """Fill `out` with one block of the array, decoded by the library."""
        if "pickle" in json.dumps(self._codecs, default=str).lower():
            raise UnreadableError(self.label, "its chunks are pickles, which are never loaded")
        if self._chunk_bytes > MAX_DECOMPRESSED_BYTES:
            cause = f"a chunk is past the limit of {byte_size(MAX_DECOMPRESSED_BYTES)}"
            raise UnreadableError(self.label, cause)
        if not out.size:
            return
        for corner in chunk_corners(block, self._array.shards or self.chunks):
            self._check_chunk_file(corner)
        for in_block, in_array in split_at_chunks(block, self.chunks, self.dtype):
            try:
                copy_into(out[in_block or ...], np.asarray(self._array[in_array or ...]))
            except Exception:
                self._raise_for_corrupt_chunk(in_array)
                raise

    def _check_chunk_file(self, corner: tuple[int, ...]) -> None:
        """Raise UnreadableError for damage that the library takes for a chunk never written."""
        key = chunk_key(self._array, corner)
        with errors_reported(self.label, f"the chunk at {corner}, in {key!r}, is lost"):
            check_chunk_file(self._array, self._folder, key)

    def _raise_for_corrupt_chunk(self, block: Block) -> None:
        """Raise an UnreadableError that names the first chunk of `block` that cannot be read.

        The library does not say which chunk failed, so this asks for one element of each.
        """
        for corner in chunk_corners(block, self.chunks):
            cause = f"the chunk at {corner}, in {chunk_key(self._array, corner)!r}, is corrupt"
            with errors_reported(self.label, cause):
                self._array[corner]

    @cached_property
    def _chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def _filters(self) -> list[str]:
        """Return the names of the codecs that change the elements' bytes, not just their order."""
        layout = ("transpose", "bytes", "sharding_indexed")
        return [name for name, _ in self._codecs if name not in layout]

    def _chunk(self, index: tuple[int, ...]) -> DecodedBlock:
        return decoded_chunk(self, index, self._axes, self._stored_dtype())

    def decoded(self, index: tuple[int, ...]) -> DecodedBlock | None:
        has_bytes = self._has_plain_chunks() and not self.dtype.hasobject
        return self._chunk(index) if self._filters() and has_bytes else None

    def _has_plain_chunks(self) -> bool:
        """Is a chunk a whole file, or else listed in the index of a file that is just a shard?

        It is not if shards are nested, or if another codec is applied before or after sharding.
        """
        depth = [name for name, _ in self._codecs].count("sharding_indexed")
        return depth == 0 or (depth == 1 and len(self._metadata["codecs"]) == 1)

    def locate(self, index: Index) -> Location:
        """Find an element's bytes in the file of its chunk.

        A store has no offsets of its own, so the location is never marked as exact.
        """
        index = checked_index(index, self.shape)
        key = chunk_key(self._array, index)
        with self._chunk_file(index) as file:
            found = file and self._locate_in(file, index)
            if not file or not found:
                cause = "has no bytes: its chunk was never written, and reads as the fill value"
                raise ValueError(f"{self.label}: element {list(index)} {cause}")
            return self._in_store(file, key, found)

    def _in_store(self, file: Source, key: str, found: Location) -> Location:
        """Add to a location in a chunk's file which file that is."""
        note = f"in the file {self._prefix}{key}: {found.note}"
        return replace(found, exact=False, note=note, _path=self._folder / key)

    @contextmanager
    def _chunk_file(self, index: tuple[int, ...]) -> Iterator[Source | None]:
        """Open the chunk or the shard that holds an element. Give None if there is no such file."""
        self._check_chunk_file(index)
        path = self._folder / chunk_key(self._array, index)
        with File.open(path) if path.is_file() else nullcontext() as file:
            yield file

    def _locate_in(self, file: Source, index: tuple[int, ...]) -> Location | None:
        """Find an element in its chunk's or its shard's file. Return None if it was not written."""
        offset, length = 0, file.size or 0
        if not self._has_plain_chunks():
            note = "the shard that holds the element; where in it, colmajor cannot tell"
            return Location(offset, length, False, f"{note}, since it is nested or encoded")
        if self._array.shards:
            sides = zip(index, self._array.shards, self.chunks, strict=True)
            position = tuple(i % shard // chunk for i, shard, chunk in sides)
            offset, length = shard_index(self._array, file)[position].tolist()
        if offset == NEVER_WRITTEN:
            return None
        if filters := self._filters():
            note = f"the chunk that holds the element; it is encoded ({', '.join(filters)})"
            return Location(offset, length, False, note)
        within = tuple(i % side for i, side in zip(index, self.chunks, strict=True))
        strides = self._chunk(index).strides
        return locate_element(within, self.chunks, strides, self.dtype.itemsize, offset)

    def _is_written(self, index: tuple[int, ...]) -> bool:
        with self._chunk_file(index) as file:
            return bool(file and self._locate_in(file, index))

    def describe(self, name: str, kind: str) -> Description:
        """Describe the array, with the first elements of its first chunk."""
        sections, problems = _attributes({self._prefix.rstrip("/") or "/": self}), []
        facts, in_order = self.facts(), sorted(self._axes)
        can_be_drawn = self._has_plain_chunks() and list(self._axes) in (in_order, in_order[::-1])
        try:
            if all(self.shape) and not self._is_written((0,) * len(self.shape)):
                facts["first chunk"] = "never written: it has no bytes, and reads as the fill value"
            elif all(self.shape) and self._chunk_bytes <= MAX_PREVIEW_BYTES and can_be_drawn:
                sections[:0] = self._first_elements()
        except UnreadableError as error:
            problems.append(without_file(error))
        return Description(name, kind, facts, tuple(sections), tuple(problems))

    def _first_elements(self) -> list[Section]:
        """Return the corner of the first chunk to draw, unless its elements have no fixed size."""
        if self.dtype.hasobject:
            return []
        chunk = self._chunk((0,) * len(self.shape)).source
        chunk.read(0, 1)  # if it cannot be decoded, this is the time to say so
        layout = self.chunks, self._stored_dtype(), self.order
        corner = leading_elements(*layout, 0, chunk.read, "Elements of the first chunk, decoded")
        return [replace(corner, unpacked=True)]

    def _stored_dtype(self) -> np.dtype[Any]:
        """Return the dtype with the byte order that the chunks have."""
        endian = dict(self._codecs).get("bytes", {}).get("endian")
        return self.dtype.newbyteorder(">" if endian == "big" else "<") if endian else self.dtype


def _codecs(metadata: Mapping[str, Any]) -> Iterator[Codec]:
    """Yield an array's codecs in the order they were applied, those within a shard included."""
    for codec in (*(metadata.get("filters") or ()), metadata.get("compressor")):  # version 2
        if codec:
            settings = codec if isinstance(codec, dict) else codec.get_config()
            yield settings["id"], settings
    for codec in metadata.get("codecs", ()):
        settings = codec.get("configuration", {})
        if codec["name"] == "sharding_indexed":
            yield from _codecs(settings)
        yield codec["name"], settings
