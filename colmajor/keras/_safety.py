"""Careful steps through an HDF5 file that came from anywhere.

HDF5 can do much that Keras never asks of it: link to other files, keep a dataset's bytes in any
file on the machine, or declare a terabyte and store nothing. All of that is refused here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._limits import MAX_DECOMPRESSED_BYTES, MAX_NESTING
from colmajor._text import byte_size
from colmajor.errors import FormatError
from colmajor.keras._catalogue import Weight

MAX_WEIGHTS = 200_000  # arrays in one model
MAX_CONFIG_BYTES = 32 << 20
MAX_CONFIG_VALUES = 2_000_000  # a layer has about 50
# Trained weights hardly compress. Up to ALWAYS_UNPACKED bytes, any ratio will do.
MAX_EXPANSION = 200
ALWAYS_UNPACKED = 64 << 20


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """Turn the many errors that h5py raises for a damaged file into FormatError."""
    from colmajor.hdf5 import H5PY_ERRORS, reason

    try:
        yield
    except FormatError:
        raise
    except H5PY_ERRORS as error:
        raise FormatError(path, f"damaged HDF5 data: {reason(error)}") from error


def check_expansion(path: Path, what: str, unpacked: int, packed: int) -> None:
    """Refuse what would unpack to far more than it takes in the file."""
    most = max(ALWAYS_UNPACKED, min(MAX_EXPANSION * packed, MAX_DECOMPRESSED_BYTES), packed)
    if unpacked > most:
        raise FormatError(
            path,
            f"{what} would unpack past the limit",
            expected=f"at most {byte_size(most)} from {byte_size(packed)}",
            found=byte_size(unpacked),
        )


def is_crowded(document: bytes) -> bool:
    """Too many values in JSON? `[],[],...` takes seconds, and 25 times its size, to parse."""
    return sum(map(document.count, (b",", b"[", b"{"))) > MAX_CONFIG_VALUES


def check_depth(path: Path, depth: int) -> None:
    if depth > MAX_NESTING:
        raise FormatError(path, "nested too deeply", expected=f"at most {MAX_NESTING} levels")


def check_count(path: Path, count: int) -> None:
    if count > MAX_WEIGHTS:
        raise FormatError(path, "too many weights", expected=f"at most {MAX_WEIGHTS:,} arrays")


def text(value: object) -> str:
    """Keras wrote names as bytes or as strings, according to its version and h5py's."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def holds_text(holder: Any, name: str) -> bool:
    """Ask before reading an attribute: HDF5 can crash on one whose type is damaged."""
    from h5py import h5t

    return name in holder.attrs and holder.attrs.get_id(name).get_type().get_class() == h5t.STRING


def text_attribute(holder: Any, name: str) -> str | None:
    value = holder.attrs[name] if holds_text(holder, name) else None
    return text(value) if isinstance(value, str | bytes) else None


def is_group(item: object) -> bool:
    import h5py

    return isinstance(item, h5py.Group)


def member_names(group: Any) -> Iterator[str]:
    return map(text, group.id)


def member(path: Path, group: Any, name: str) -> Any:
    """Open one of a group's own members, following no link. None if there is no such member."""
    import h5py

    link = name.encode(errors="surrogateescape")
    if name in ("", ".") or not group.id.links.exists(link):
        return None
    kind = group.id.links.get_info(link).type
    if kind != h5py.h5l.TYPE_HARD:
        target = "another place in the file" if kind == h5py.h5l.TYPE_SOFT else "another file"
        raise FormatError(path, f"{name!r} is a link to {target}, which Keras never writes")
    # `group[link]` would make and drop a handle on the file, which costs more than the opening.
    thing = h5py.h5o.open(group.id, link)
    if isinstance(thing, h5py.h5d.DatasetID):
        return h5py.Dataset(thing, readonly=True)
    return h5py.Group(thing) if isinstance(thing, h5py.h5g.GroupID) else h5py.Datatype(thing)


def descend(path: Path, group: Any, name: str) -> Any:
    """Open a member whose name may hold slashes, each of which HDF5 took for a step down."""
    steps = [step for step in name.split("/") if step not in ("", ".")]
    check_depth(path, len(steps))
    item = group.file if name.startswith("/") else group
    for step in steps:
        item = member(path, item, step) if is_group(item) else None
    return item


def checked_weight(path: Path, name: str, dataset: Any, location: str) -> Weight:
    """Make sure that a dataset is an array whose every byte is in this file."""
    import h5py

    def refuse(cause: str, expected: str | None = None, found: str | None = None) -> FormatError:
        return FormatError(path, f"the weight {location!r} {cause}", None, expected, found)

    if dataset is None:
        raise refuse("is listed but missing")
    if not isinstance(dataset, h5py.Dataset):
        raise refuse("is not an array")
    # This comes first: merely asking a virtual dataset for its shape can open its sources.
    creation = dataset.id.get_create_plist()
    if creation.get_layout() == h5py.h5d.VIRTUAL or creation.get_external_count():
        raise refuse("is stored outside the file, which Keras never does")
    shape, dtype = dataset.shape, dataset.dtype
    if shape is None:
        raise refuse("is not an array")
    if not (dtype.kind in "biufc" or dtype == np.dtype("V2") or h5py.check_string_dtype(dtype)):
        raise refuse("is of no type that Keras writes", found=str(dtype))

    needed = prod(shape) * dtype.itemsize
    stored = dataset.id.get_storage_size()
    whole = stored >= needed
    if creation.get_layout() == h5py.h5d.CHUNKED:  # Keras writes no chunks, but h5repack does
        chunk = creation.get_chunk()
        chunks = prod(-(-length // step) for length, step in zip(shape, chunk, strict=True))
        needed = chunks * prod(chunk) * dtype.itemsize
        whole = dataset.id.get_num_chunks() >= chunks
    if not whole:
        raise refuse("declares more than the file holds", byte_size(needed), byte_size(stored))
    return Weight(name, dataset, location, shape, dtype, needed)
