"""One array of a Zarr store."""

import base64
import json
import math
import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block, axis_order, fit_block
from colmajor._memory.copy import CORE_CACHE_BYTES, copy_into
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.strides import Index, checked_index
from colmajor._memory.threads import thread_count
from colmajor._storage.chunked import (
    Batch,
    Chunking,
    batch_blocks,
    choose_batches,
    whole_chunks_shape,
)
from colmajor._storage.codecs import DECODED_AT_ONCE
from colmajor._storage.description import (
    MAX_PREVIEW_BYTES,
    Description,
    Section,
    Table,
    dtype_name,
    leading_elements,
)
from colmajor._storage.flat import array_fields
from colmajor._storage.location import Location, locate_element
from colmajor._storage.model import (
    DecodedBlock,
    Entry,
    StoredArray,
    UnreadableError,
    as_fields,
    decoded_chunk,
)
from colmajor._storage.read import READ_MEMORY
from colmajor._storage.selection import Indices, as_block, as_ranges, indices_in_block
from colmajor._storage.sources import File, Source
from colmajor._storage.transfer import Plan
from colmajor._storage.zarr_chunks import (
    NEVER_WRITTEN,
    check_chunk_file,
    chunk_corners,
    chunk_key,
    shard_index,
)
from colmajor._system import MAX_DECOMPRESSED_BYTES
from colmajor._text import byte_size, clipped, more
from colmajor.errors import FormatError, without_file
from colmajor.formats._zarr.chunks import LAYOUT_CODECS, ChunkFiles, Codec, pipeline_of

METADATA = ("zarr.json", ".zarray", ".zgroup")
JSON_FILES = (*METADATA, ".zattrs", ".zmetadata")
OWN_FILE = re.compile(
    r"zarr\.json|\.z(array|group|attrs|metadata)|c|(c\.)?\d+(\.\d+)*|\.DS_Store|\._.*"
)
_LIBRARY_BLOCK_BYTES = _MIN_BATCH_MEMORY = 4 << 20
MAX_ROWS, _MAX_TEXT = 100, 100  # in a description
_DIMENSIONS = "_ARRAY_DIMENSIONS"  # the attribute in which xarray names them in version 2


def files_of(folder: Path, *, with_chunks: bool) -> Iterator[Path]:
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


def split_at_chunks(
    block: Block, chunks: tuple[int, ...], dtype: DType
) -> Iterator[tuple[Block, Block]]:
    """Cut a block into small ones, and yield each one's index in the block and in the array.

    The library holds several copies of what it is given, so it gets a few whole chunks at a time.
    """
    items = _LIBRARY_BLOCK_BYTES // max(dtype.itemsize, 1)
    axes = as_ranges(block)
    touched_shape = whole_chunks_shape(axes, chunks)
    small_shape = fit_block(touched_shape, items, (axis_order("C", len(block)), items), unit=chunks)
    for small in batch_blocks(axes, small_shape, chunks):
        yield small, as_block(indices_in_block(axes, small))


def attribute_table(entries: Mapping[str, Entry]) -> list[Section]:
    """Return the table of these entries' attributes, or nothing if they have none."""
    rows = [
        (name, key, clipped(json.dumps(value, ensure_ascii=False, default=str), _MAX_TEXT))
        for name, entry in entries.items()
        for key, value in entry.attributes().items()
    ]
    omitted = more(len(rows) - MAX_ROWS, "attribute")
    table = Table("Attributes", ("of", "name", "value"), tuple(rows[:MAX_ROWS]), (), omitted)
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
        self._codecs = list(codecs_of(self._metadata))
        self._axes = tuple(range(len(self.shape)))  # of a stored chunk, from the slowest on
        for name, settings in self._codecs:
            if name == "transpose":
                self._axes = tuple(self._axes[axis] for axis in settings["order"])
        if self._metadata.get("order") == "F":
            self._axes = self._axes[::-1]
        self.order = "F" if len(self.shape) > 1 and self._axes[-1] == 0 else "C"
        fields = {"format": "Zarr", "kind": "array", **as_fields(self.attributes()), **self.facts()}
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
        return files_of(self._folder, with_chunks=True)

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

    @cached_property
    def _chunking(self) -> Chunking | None:
        """How its elements lie in their chunks, if we can decode those ourselves."""
        pipeline = pipeline_of(self._codecs, self.dtype)
        is_usual = self._has_plain_chunks() and not self._metadata.get("storage_transformers")
        fits = 0 < self._chunk_bytes <= MAX_DECOMPRESSED_BYTES
        if not (pipeline and is_usual and fits and self.shape):
            return None
        return Chunking(self.chunks, self._stored_dtype(), self._axes, pipeline)

    def plan_read(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> Plan:
        """Plan to read in batches. A selection with steps or lists is picked from such reads."""
        if not self._chunking or any(getattr(indices, "step", 0) != 1 for indices in axes):
            return super().plan_read(out, axes, fields, memory, threads)
        chunking, files = self._chunking, ChunkFiles(self._array, self._folder)
        if chunking.nbytes > DECODED_AT_ONCE and (longest := files.longest(axes)):
            # A large chunk that has shrunk well may leave enough memory for another thread.
            chunking = replace(chunking, longest=min(longest, chunking.stored_bytes))
        shards, fill = self._array.shards, self._array.fill_value
        blocking = choose_batches(chunking, axes, out, memory, threads, shards)
        fill = np.zeros((), self.dtype) if fill is None else np.array(fill, self.dtype)
        batch = Batch(chunking, blocking, files.fetch, fill)
        bypass_cache = out.nbytes > CORE_CACHE_BYTES

        def read_block(block: Block) -> None:
            wanted = indices_in_block(axes, block)
            if not batch.read(out[block], wanted, bypass_cache):
                self._read_with_library(out[block], as_block(wanted))

        all_blocks = batch_blocks(axes, blocking.block_shape, self.chunks, shards)
        return Plan(all_blocks, read_block, blocking.threads)

    def reads_in_parallel(self) -> bool:
        return self._chunking is not None

    def read_into(self, out: Array, block: Block) -> None:
        if self._chunking and out.size:
            memory = min(max(out.nbytes // 2, _MIN_BATCH_MEMORY), READ_MEMORY)
            self.read_selection(out, as_ranges(block), (), memory, thread_count(None))
        else:
            self._read_with_library(out, block)

    def _read_with_library(self, out: Array, block: Block) -> None:
        """Fill `out` with one block of the array, decoded by the zarr library."""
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
        return [name for name, _ in self._codecs if name not in LAYOUT_CODECS]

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
        sections, problems = attribute_table({self._prefix.rstrip("/") or "/": self}), []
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


def codecs_of(metadata: Mapping[str, Any]) -> Iterator[Codec]:
    """Yield an array's codecs in the order they were applied, those within a shard included."""
    for codec in (*(metadata.get("filters") or ()), metadata.get("compressor")):  # version 2
        if codec:
            settings = codec if isinstance(codec, dict) else codec.get_config()
            yield settings["id"], settings
    for codec in metadata.get("codecs", ()):
        settings = codec.get("configuration", {})
        if codec["name"] == "sharding_indexed":
            yield from codecs_of(settings)
        yield codec["name"], settings
