"""The `Writer` by which `convert` makes a Zarr store."""

import base64
import errno
import itertools
import json
import os
import posixpath
import re
import struct
import sys
import warnings
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block, axis_order, shape_of
from colmajor._memory.dtypes import Array, DType, is_ml_dtype
from colmajor._memory.scratch import Scratch
from colmajor._memory.threads import thread_count
from colmajor._storage.chunked import ChunkEncoder, Chunking
from colmajor._storage.meaning import MISSING_ATTRIBUTES, PACKING_ATTRIBUTES, is_nan
from colmajor._storage.model import StoredArray
from colmajor._storage.text import as_fixed_text, as_variable_text, is_variable_text
from colmajor._storage.transfer import Readable
from colmajor._storage.writing import Job, OutputArray, Writer, is_plain_path
from colmajor._system import WINDOWS_DEVICE
from colmajor.formats._zarr.array import JSON_FILES, OWN_FILE, codecs_of, split_at_chunks
from colmajor.formats._zarr.chunks import ChunkFiles, encoding_pipeline
from colmajor.formats._zarr.store import import_zarr, is_node

_CODECS: dict[str, dict[str, Any]] = {
    "gzip": {"name": "gzip", "configuration": {"level": 4}},
    "zstd": {"name": "zstd", "configuration": {"level": 3, "checksum": False}},
    "blosc": {"name": "blosc", "configuration": {"cname": "zstd"}},
    "lz4": {"name": "blosc", "configuration": {"cname": "lz4"}},
}
_MAX_CONSOLIDATED = 1000  # arrays, since the library holds them all at once
_MAX_NAME_BYTES = 255  # of a folder


def _write(job: Job) -> None:
    """Write the groups and arrays of a conversion as a store of version 3."""
    if job.compression is not None and job.compression not in _CODECS:
        raise ValueError(f"Zarr's codecs are {', '.join(_CODECS)}, not {job.compression!r}")
    zarr = import_zarr(Path(job.draft.name))
    top, has_dimensions = zarr.create_group(job.draft, zarr_format=3), False
    _make_folders(job.draft, itertools.chain(job.contents.groups, job.contents.arrays))
    for name, attributes in job.contents.group_attributes():
        group = top if name == "/" else top.require_group(name)
        # JSON has no NaN, and on a group a mark of missing data marks nothing.
        marks = [key for key in MISSING_ATTRIBUTES if is_nan(attributes.get(key))]
        group.attrs.put(_as_json({key: attributes[key] for key in attributes if key not in marks}))

    def write(array: OutputArray) -> None:
        nonlocal has_dimensions
        has_dimensions |= any(array.dimension_names) and array.stored.is_variable()
        created, memory = _create(top, array, job), job.memory // 2  # half is for encoding
        if array.shape and array.dtype.kind in "biufc":
            job.move(
                array, _ChunkTarget(created, job.order, job.draft / array.name, memory // 2), memory
            )
        else:
            job.move(array, _LibraryTarget(created, job.order), memory)

    with warnings.catch_warnings():
        # The library warns of its own extensions: text of a fixed width, records, and the summary.
        warnings.filterwarnings("ignore", ".* Zarr (V3|format 3) specification")
        job.write_each(write)
        if has_dimensions and len(job.contents.arrays) <= _MAX_CONSOLIDATED:
            zarr.consolidate_metadata(job.draft)  # a summary of all metadata, which xarray expects


def _make_folders(store: Path, names: Iterable[str]) -> None:
    """Make a folder for each group and array, or raise ValueError if two would share one.

    Most disks of Windows and macOS take "t" and "T" for one name, and some take two spellings of
    an accent for one. Only the disk can say, so it is asked.
    """
    made = {""}
    for path in names:
        for name in itertools.accumulate(path.split("/"), posixpath.join):  # "a", "a/b", ...
            if name in made:
                continue
            try:
                (store / name).mkdir()
            except FileExistsError:
                twin = next(other for other in made if (store / other).samefile(store / name))
                raise ValueError(
                    f"this disk takes {twin!r} and {name!r} for one name, and Zarr needs a folder "
                    "for each: leave one out with --leave-out, or convert to .h5"
                ) from None
            made.add(name)


def _create(top: Any, array: OutputArray, job: Job) -> Any:
    """Create an empty Zarr array for `array`, below the group `top`."""
    rank = len(array.shape)
    transpose = {"name": "transpose", "configuration": {"order": list(reversed(range(rank)))}}
    return top.create_array(
        array.name,
        shape=array.shape,
        dtype=array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="),
        chunks=array.target_chunks or "auto",
        fill_value=array.fill_value,
        # The library leaves out a chunk that equals the fill value, and to it -0.0 may equal 0.0.
        config={"write_empty_chunks": array.dtype.kind in "fcV"},
        filters=[transpose] if job.order == "F" and rank > 1 else None,
        compressors=_CODECS.get(job.compression or ""),
        dimension_names=[name or None for name in array.dimension_names] or None,
        attributes=_as_json(_as_xarray_has_them(array)),
    )


def _as_xarray_has_them(array: OutputArray) -> dict[str, Any]:
    """Return an array's attributes, with those about packing in the form that xarray reads."""
    attributes = dict(array.attributes)
    for key in set(PACKING_ATTRIBUTES) & set(attributes):
        if array.stored.is_variable() or key == "_FillValue":
            attributes[key] = np.squeeze(attributes[key]).tolist()  # not a list of one
    if is_nan(attributes.get("missing_value")):
        del attributes["missing_value"]  # JSON has no NaN, which is missing in any case
    mark = attributes.get("_FillValue")
    if array.dtype.kind == "f" and isinstance(mark, int | float):
        attributes["_FillValue"] = base64.b64encode(struct.pack("<d", mark)).decode()
    elif is_nan(mark):  # no integer is NaN
        del attributes["_FillValue"]
    elif array.dtype.kind in "SUT" and mark is not None:  # for text, xarray reads only this one
        attributes.setdefault("missing_value", attributes.pop("_FillValue"))
    return attributes


def _as_json(attributes: Mapping[str, Any]) -> Any:
    """Return attributes as JSON's types, or raise TypeError or ValueError."""

    def plain(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, bytes):
            return value.decode()
        raise TypeError

    return json.loads(json.dumps(attributes, default=plain, allow_nan=False))


def _holds_attribute(owner: str, key: str, value: Any) -> bool:
    """Can JSON hold this attribute? It has no NaN, but there are ways round that for a mark."""
    try:
        if key not in MISSING_ATTRIBUTES or not is_nan(np.squeeze(value).tolist()):
            _as_json({key: value})
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def _holds_name(name: str, others: Container[str]) -> bool:
    """Is each part of this name valid in Zarr 3, and as the name of a folder?"""
    forbidden = r'[\\<>:"|?*]|[. ](/|$)' if sys.platform == "win32" else r"\\"
    if not is_plain_path(name) or re.search(forbidden, name):
        return False
    return all(
        part.strip(".")
        and not part.startswith("__")
        and part.lower() not in JSON_FILES
        and len(part.encode()) <= _MAX_NAME_BYTES
        and not (sys.platform == "win32" and WINDOWS_DEVICE.match(part))
        for part in name.split("/")
    )


class _LibraryTarget:
    """A new Zarr array as the target of a copy. The library encodes each block."""

    def __init__(self, array: Any, order: str) -> None:
        self.shape, self.dtype, self.order = array.shape, array.dtype, order
        self.chunks = array.chunks
        self._array, self._scratch = array, Scratch()

    def fill(self, source: Readable, block: Block) -> None:
        values = self._scratch.array(shape_of(block), self.dtype, self.order)
        source.read_into(values, block)
        self._write(values, block)

    def _write(self, values: Array, block: Block) -> None:
        for in_block, in_array in split_at_chunks(block, self.chunks, self.dtype):
            self._array[in_array or ...] = values[in_block or ...]


class _ChunkTarget(_LibraryTarget):
    """A new Zarr array of numbers in `folder`, whose chunks we encode ourselves, on threads."""

    def __init__(self, array: Any, order: str, folder: Path, memory: int) -> None:
        super().__init__(array, order)
        self.dtype = array.dtype.newbyteorder("<")  # as the library's codec `bytes` has it
        pipeline = encoding_pipeline(list(codecs_of(array.metadata.to_dict())), self.dtype)
        axes = tuple(axis_order(order, array.ndim))[::-1]
        chunking = Chunking(self.chunks, self.dtype, axes, pipeline)
        fill = np.array(array.fill_value, self.dtype)
        self._encoder = ChunkEncoder(chunking, fill, memory, thread_count(None), omits_fill=True)
        self._files = ChunkFiles(array, folder)

    def _write(self, values: Array, block: Block) -> None:
        self._encoder.write(values, block, self._files.store, thread_count(None))


def _can_save(dtype: DType) -> bool:
    """Return whether Zarr can hold this dtype."""
    if dtype.names:
        return all(not dtype[name].shape and _can_save(dtype[name]) for name in dtype.names)
    is_long_double = dtype.kind in "fc" and dtype.itemsize > (8 if dtype.kind == "f" else 16)
    return dtype.kind != "O" and not (is_ml_dtype(dtype) or is_long_double)


def _with_zarr_text(array: StoredArray) -> StoredArray:
    """Return an array with any text of variable length as the zarr library takes it."""
    if array.dtype.kind == "O" and is_variable_text(array.dtype):
        return as_variable_text(array, np.dtypes.StringDType())
    return as_fixed_text(array) if array.dtype.names else array


def _check_replaceable(path: Path) -> None:
    """Raise FileExistsError unless replacing `path` would lose a store and nothing else."""
    cause = "exists and is not a Zarr store"
    if path.is_dir() and (is_node(path) or not any(path.iterdir())):
        files = (file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
        foreign = next((file for file in files if not _is_own(file, path)), None)
        if foreign is None:
            return
        cause = f"holds {foreign.relative_to(path).as_posix()!r}, which is not part of a Zarr store"
    raise FileExistsError(errno.EEXIST, f"{cause}, so it is never replaced", os.fspath(path))


def _is_own(file: Path, store: Path) -> bool:
    """Return whether a file belongs to the store.

    It does if it is metadata, or a chunk: numbers all the way up to the folder of an array or a
    group.
    """
    home = next(folder for folder in file.parents if folder == store or is_node(folder))
    return all(map(OWN_FILE.fullmatch, file.relative_to(home).parts))


WRITER = Writer(
    _write,
    _can_save,
    {"names", "groups", "attributes", "order", "chunks", "compression"},
    _check_replaceable,
    _holds_name,
    _holds_attribute,
    _with_zarr_text,
)
