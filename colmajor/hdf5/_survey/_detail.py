"""One dataset in depth: its facts, its chunks, its sources, and its elements with their bytes."""

import math
from dataclasses import replace

import h5py

from colmajor._text import byte_size, counted
from colmajor.hdf5._survey._datatype import is_indirect, plain_dtype, type_name
from colmajor.hdf5._survey._elsewhere import segment, source, supplied_region
from colmajor.hdf5._survey._map import Footprint
from colmajor.hdf5._survey._storage import Storage
from colmajor.storage import Elements, Section, Table, leading_elements

_COMPANIONS_SHOWN = 32


def shape_words(storage: Storage) -> str:
    if storage.is_null:
        return "null"
    return str(storage.shape) if storage.shape else "scalar"


def storage_words(storage: Storage, footprint: Footprint) -> str:
    if storage.layout == "virtual":
        return f"virtual, {counted(storage.settings.get_virtual_count(), 'source')}"
    if storage.layout == "external":
        return f"external, {counted(storage.settings.get_external_count(), 'file')}"
    words = [storage.layout]
    if storage.layout == "chunked":
        cells = math.prod(storage.grid)
        count = counted(cells, "chunk")
        if footprint.written is None:
            count = f"up to {count}"
        elif footprint.written != cells:
            count = f"{footprint.written:,} of {count}"
        words = [f"{count} of {storage.chunk_shape}", *(f.name for f in storage.filters)]
    if footprint.stored is not None and storage.size:
        words.append(byte_size(footprint.stored) if footprint.stored else "never written")
    return ", ".join(words)


def facts(path: str, storage: Storage, footprint: Footprint) -> dict[str, str]:
    found = {"dataset": path, "shape": shape_words(storage)}
    if storage.largest_shape != storage.shape:
        limits = ("unlimited" if n == h5py.h5s.UNLIMITED else str(n) for n in storage.largest_shape)
        found["may grow to"] = f"({', '.join(limits)})"
    found["type"] = type_name(storage.type)
    found["storage"] = storage_words(storage, footprint)
    if is_indirect(storage.type):
        found["values"] = "elsewhere in the file; the data points to them"
        return found
    in_memory = storage.size * storage.type.get_size()
    found["in memory"] = byte_size(in_memory)
    if storage.filters and footprint.stored and footprint.written == math.prod(storage.grid):
        found["in memory"] += f", {in_memory / footprint.stored:.2f} times what is stored"
    if storage.settings.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        dtype = plain_dtype(storage.dataset)
        if dtype is not None and dtype.kind in "biuf":
            found["fill value"] = str(h5py.Dataset(storage.dataset).fillvalue)
    return found


def sections(storage: Storage, footprint: Footprint) -> list[Section]:
    found = [_elements(storage, footprint), _chunks(storage, footprint), companions(storage)]
    return [section for section in found if section is not None]


def _elements(storage: Storage, footprint: Footprint) -> Elements | None:
    """The leading elements, if their bytes lie in the file as a NumPy dtype would have them."""
    dtype = plain_dtype(storage.dataset)
    if dtype is None:
        return None
    read = storage.probe.read
    if footprint.block:
        shape = storage.shape + dtype.shape  # an array type adds axes
        return leading_elements(shape, dtype.base, "C", footprint.block[0], read)
    first = footprint.chunks[0] if footprint.chunks else None
    if first is None or any(first.corner) or storage.applied(first):
        return None
    shape = storage.chunk_shape + dtype.shape
    title = "Elements of the first chunk"
    corner = leading_elements(shape, dtype.base, "C", first.offset, read, title)
    # A chunk may reach past the dataset's edge, and what it holds there belongs to nobody.
    inside = tuple(
        element
        for element in corner.elements
        if all(i < n for i, n in zip(element.index, storage.shape, strict=False))
    )
    rest = storage.size * math.prod(dtype.shape) - len(inside)
    return replace(corner, elements=inside, omitted=counted(rest, "more element") if rest else "")


def _chunks(storage: Storage, footprint: Footprint) -> Table | None:
    rows = []
    for chunk in footprint.chunks:
        axes = zip(chunk.corner, storage.chunk_shape, storage.shape, strict=True)
        held = ", ".join(f"{start}:{min(start + step, end)}" for start, step, end in axes)
        filters = ", ".join(storage.applied(chunk)) or "none"
        filters += " (others were skipped)" if chunk.skipped else ""
        rows.append((f"[{held}]", str(chunk.offset), str(chunk.length), filters))
    if not rows:
        return None
    omitted = "any further chunks"
    if footprint.written is not None:
        rest = footprint.written - len(rows)
        omitted = counted(rest, "more chunk") if rest else ""
    return Table("Chunks", ("elements", "offset", "bytes", "filters"), tuple(rows), (), omitted)


def companions(storage: Storage, most: int = _COMPANIONS_SHOWN) -> Table | None:
    """The other files that hold the data. A row's first cell names one; its last is its state."""
    rows: list[tuple[str, ...]] = []
    if storage.layout == "external":
        title, columns = "External files", ("file", "offset", "bytes", "state")
        count = storage.settings.get_external_count()
        for part in (segment(storage, number) for number in range(min(count, most))):
            length = "unlimited" if part.length == h5py.h5f.UNLIMITED else str(part.length)
            rows.append((part.name, str(part.offset), length, "found" if part.path else "missing"))
    elif storage.layout == "virtual":
        title, columns = "Sources", ("source", "supplies within", "state")  # type: ignore[assignment]
        count = storage.settings.get_virtual_count()
        for number in range(min(count, most)):
            origin = source(storage, number)
            state = "found" if origin.exists() else "missing"
            rows.append((str(origin), supplied_region(storage, number), state))
    else:
        return None
    omitted = f"{count - len(rows):,} more, not checked" if count > len(rows) else ""
    return Table(title, columns, tuple(rows), (), omitted)
