"""Describe a file, or a group or dataset in it, for `inspect`. Damage is listed, not raised.

`_Survey` walks the objects and makes a row for each. `_FileMap` notes which bytes hold which
dataset. A dataset that is alone is also shown in depth, with its chunks and its first elements.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import h5py

from colmajor._storage.description import (
    Description,
    Elements,
    Fields,
    Section,
    Span,
    Table,
    leading_elements,
)
from colmajor._storage.location import is_inside
from colmajor._text import byte_size, counted, listed, more
from colmajor.errors import FormatError, without_file
from colmajor.hdf5._dataset import is_indirect, plain_dtype, type_name
from colmajor.hdf5._file.external import VirtualDataset, segments
from colmajor.hdf5._file.guard import GuardedFile, ObjectID, name_of
from colmajor.hdf5._file.open import H5PY_ERRORS, decoded
from colmajor.hdf5._file.superblock import user_block
from colmajor.hdf5._file.walk import Node, find, walk
from colmajor.hdf5._inspect.attributes import (
    AttributeTable,
    dimensions_note,
    is_netcdf,
    matlab_note,
    meaning_note,
    shortened,
)
from colmajor.hdf5._inspect.locate import Chunk, GuardedStorage

_NODES, _NODES_PER_GROUP = 250, 100
_CHUNKS_OF_A_LONE_DATASET, _CHUNKS_OF_OTHERS = 16, 4
_ATTRIBUTES_OF_THE_TOP, _ATTRIBUTES_OF_OTHERS = 60, 25
_OTHER_FILES_CHECKED = 256  # in all: each is a file to open
_NAMES_LISTED = 8
_LONGEST_PATH = 400
_PROBLEMS_LISTED = 20
_MATLAB_AXES = (
    "MATLAB is column-major and HDF5 row-major, so the axes are listed in reverse; "
    "`.T` gives MATLAB's array, and moves nothing"
)
_SPANS_SHOWN = 64
_OTHER_FILES_SHOWN = 32
_FIRST_BYTES = 16
_INDEX_ENTRIES = 1_500_000  # to visit in all, for counting chunks: about half a second


def describe(file: GuardedFile, name: str | None = None) -> Description:
    """Describe the file, or the group or dataset `name`. Raise KeyError if there is none."""
    if not file.superblock.complete:
        return _description(file)
    try:
        root = find(file, "/")
    except FormatError as error:
        cause = error.cause.removeprefix("damaged HDF5 file: ")
        file.superblock.mark("root group", f"the root group cannot be read: {cause}")
        return _description(file)
    try:
        found = root if name is None else find(file, name)
        home, top = file.home_of(found)
    except FormatError as error:
        return describe_object(file, root, "/", [error.cause])
    if home is file:
        return describe_object(file, top, "/" + (name or "").strip("/"))
    # Every offset is then one of the other file.
    linked = describe_object(home, top, name_of(found))
    origin = {"reached by": f"the external link {name} in {file.path.name}"}
    return replace(linked, facts={**origin, **linked.facts})


def describe_object(
    file: GuardedFile, top: ObjectID, path: str, problems: Sequence[str] = ()
) -> Description:
    """Describe an open group or dataset, and all below it, under the name `path`."""
    survey = _Survey(file, top, path)
    found = _description(file, survey.facts(), survey.sections(), [*problems, *survey.problems()])
    return replace(found, kind="netCDF-4 (HDF5)") if is_netcdf(file) else found


def _description(
    file: GuardedFile,
    facts: Mapping[str, str] | None = None,
    sections: Sequence[Section] = (),
    problems: Sequence[str] = (),
) -> Description:
    """Return a description of these parts, with what the file's first bytes say added."""
    superblock = file.superblock
    kind, own_facts = "HDF5", {"size": byte_size(superblock.file_size)}
    spans = [user_block(file.source, superblock.start)] if superblock.start else []
    if spans and spans[0].children:
        kind, own_facts["axes"] = "MATLAB v7.3 (HDF5)", _MATLAB_AXES
    start = Fields("Start of the file", (*spans, superblock.as_span()))
    problems = [*map(without_file, superblock.faults), *problems]
    if len(problems) > _PROBLEMS_LISTED:
        problems[_PROBLEMS_LISTED:] = [f"and {len(problems) - _PROBLEMS_LISTED:,} more"]
    sections = (*sections[:-1], start, *sections[-1:])  # just before the map
    return Description(file.path.name, kind, {**own_facts, **(facts or {})}, sections, (*problems,))


def _list_names(names: list[str]) -> str:
    """Join the first few distinct names, and count the rest."""
    return listed([shortened(name) for name in dict.fromkeys(names)], _NAMES_LISTED)


def _path_names(node: Node) -> list[bytes]:
    """Return the names from the top down to a node. Sorted so, members follow their group."""
    return [*_path_names(node.parent), node.name] if node.parent else []


class _Survey:
    """Gathers all that is said of one group or dataset, and of what lies below it."""

    def __init__(self, file: GuardedFile, top: ObjectID, path: str) -> None:
        self._file = file
        paths: dict[int, str] = {}
        found = walk(
            top, path, limit=_NODES, per_group=_NODES_PER_GROUP, seen=paths, explain=file.explain
        )
        self.nodes = sorted(found, key=_path_names)
        self._left_out = sum(node.left_out for node in self.nodes)
        self._datasets = sum(node.kind == "dataset" for node in self.nodes)
        self._attributes = AttributeTable(file, paths)
        self._map = _FileMap(file)
        self._plugins: list[str] = []
        self._missing: list[str] = []
        self._broken_links: list[str] = []
        self._other_files_left = _OTHER_FILES_CHECKED
        self._dataset_facts: dict[str, str] = {}
        self._dataset_sections: list[Section] = []
        for node in self.nodes:
            node.path = shortened(node.path, _LONGEST_PATH)
        self._rows = [self._row(node) for node in self.nodes]
        for node in self.nodes:
            if node.id is not None:
                limit = _ATTRIBUTES_OF_OTHERS if node.parent else _ATTRIBUTES_OF_THE_TOP
                self._attributes.add(node.path, node.id, limit)

    def problems(self) -> list[str]:
        """Return the damage found in the objects, in their data and in their attributes."""
        own = [f"{node.path}: {node.problem}" for node in self.nodes if node.problem]
        return own + self._map.problems + self._attributes.problems

    def facts(self) -> dict[str, str]:
        """Return the lines that head the description."""
        facts = {}
        if self.nodes[0].kind == "group":
            groups = sum(node.kind == "group" for node in self.nodes[1:])
            facts["holds"] = f"{counted(self._datasets, 'dataset')} and {counted(groups, 'group')}"
            if self._left_out:
                facts["holds"] += f", and {self._left_out:,} or more not shown"
        lists = {
            "needs plugins": self._plugins,
            "missing files or sources": self._missing,
            "broken links": self._broken_links,
        }
        lacking = {name: _list_names(items) for name, items in lists.items() if items}
        return facts | self._dataset_facts | lacking

    def sections(self) -> list[Section]:
        """Return the tree, any details of one dataset, the attributes, and last the map."""
        tree = [] if self.nodes[0].kind == "dataset" else [self._tree()]
        found = [*tree, *self._dataset_sections]
        attributes = self._attributes.table()
        if attributes.rows:
            found.append(attributes)
        sound = not any(node.problem for node in self.nodes)
        whole = self.nodes[0].path == "/" and sound and not self._left_out
        return [*found, self._map.fields(covers_all_datasets=whole)]

    def _tree(self) -> Table:
        """Return the table of all objects, with a column of notes only if there are any."""
        columns: tuple[str, ...] = ("name", "shape", "type", "storage")
        if any(row[-1] for row in self._rows):
            columns += ("notes",)
        rows = tuple(row[: len(columns)] for row in self._rows)
        omitted = f"{more(self._left_out, 'member')}; name a group to look into it"
        depths = tuple(node.depth for node in self.nodes)
        return Table("Tree", columns, rows, depths, omitted if self._left_out else "")

    def _row(self, node: Node) -> tuple[str, ...]:
        """Return an object's row in the tree: name, shape, type, storage and notes."""
        name = shortened(decoded(node.name) or node.path)
        try:
            if node.kind == "dataset":
                return (name, *self._dataset_cells(node))
            if node.kind == "group":
                return (name.rstrip("/") + "/", *self._group_cells(node))
            if node.kind == "named type":
                return (name, "", type_name(node.id), node.kind, "")
        except H5PY_ERRORS as error:
            node.problem = f"cannot be read: {self._file.explain(error)}"
        if node.problem:
            return (name, "", "damaged", "", node.problem)
        return (name, "", node.kind, "", self._link_note(node) if node.target else "")

    def _link_note(self, node: Node) -> str:
        """Say where a link leads, and whether it dangles or makes a cycle."""
        if node.kind == "hard link":
            is_cycle = node.path.startswith(node.target.rstrip("/") + "/")
            first = shortened(node.target, _LONGEST_PATH)
            return f"back to {first}: a cycle" if is_cycle else f"the same as {first}"
        note = f"to {shortened(node.target)}"
        try:
            node.follow()
        except H5PY_ERRORS as error:
            self._broken_links.append(node.path)
            note += ": a cycle" if "too many links" in str(error) else ": dangling"
        return note

    def _group_cells(self, node: Node) -> tuple[str, ...]:
        """Return the cells that follow a group's name in its row."""
        members = counted(node.members, "member")
        if node.left_out:
            members += f", {node.members - node.left_out:,} shown"
        return ("", "group", members, node.problem or matlab_note(self._file, node.id, None))

    def _dataset_cells(self, node: Node) -> tuple[str, ...]:
        """Return the cells that follow a dataset's name, and put the dataset on the map."""
        storage = GuardedStorage(self._file, node.id)
        self._plugins += [f.plugin for f in storage.filters if f.plugin]
        matlab = matlab_note(self._file, node.id, storage.shape)
        dimensions = dimensions_note(self._file, node.id, self._attributes.name_of)
        notes = "; ".join(filter(None, [matlab, dimensions, meaning_note(self._file, node.id)]))
        elsewhere = self._other_files_note(storage)
        in_depth = self._datasets == 1 and not self._left_out
        try:
            chunks = _CHUNKS_OF_A_LONE_DATASET if in_depth else _CHUNKS_OF_OTHERS
            footprint = self._map.add(node.path, storage, chunks)
            stored = _storage_in_words(storage, footprint)
            if in_depth:
                self._dataset_facts = _dataset_facts(node.path, storage, footprint)
                self._dataset_sections = _dataset_sections(storage, footprint)
                if notes:
                    self._dataset_facts["notes"] = notes
        except H5PY_ERRORS as error:
            node.problem = f"cannot find its data: {self._file.explain(error)}"
            stored = storage.layout
        note = "; ".join(filter(None, [node.problem, notes, elsewhere]))
        return (_shape_in_words(storage), type_name(storage.type), stored, note)

    def _other_files_note(self, storage: GuardedStorage) -> str:
        """Say which other files a dataset's data comes from, or which of them are missing."""
        table = _other_files_table(storage, self._other_files_left)
        if table is None:
            return ""
        self._other_files_left -= len(table.rows)
        missing = [
            name if state.startswith("missing") else f"{name} ({state})"
            for name, *_, state in table.rows
            if state not in ("found", "not needed")
        ]
        self._missing += missing
        notes = []
        if missing:
            effect = " (reads as the fill value)" if storage.layout == "virtual" else ""
            notes.append(f"missing: {_list_names(missing)}{effect}")
        elif table.rows:
            others = ", …" if len(table.rows) > 1 else ""
            notes.append(f"from {shortened(table.rows[0][0])}{others}")
        if table.omitted:
            notes.append(f"{len(table.rows):,} checked")
        return "; ".join(notes)


# ---- The map of the file


@dataclass
class _Footprint:
    """What one dataset takes up in its file. None stands for too many chunks to count."""

    stored: int | None = 0  # bytes
    written: int | None = 0  # chunks
    block: tuple[int, int] | None = None  # the offset and length, if it is not in chunks
    chunks: tuple[Chunk, ...] = ()  # the first few


class _FileMap:
    """Gathers which bytes of the file hold which dataset."""

    def __init__(self, file: GuardedFile) -> None:
        self._file = file
        self._spans: list[Span] = []
        self._entries_left = _INDEX_ENTRIES
        self._unmapped = 0  # chunks
        self._uncounted = False
        self.problems: list[str] = []

    def add(self, path: str, storage: GuardedStorage, chunk_limit: int) -> _Footprint:
        """Put a dataset on the map, with at most `chunk_limit` chunks. Return what it takes up."""
        if storage.layout == "chunked":
            footprint = self._add_chunks(path, storage, chunk_limit)
        else:
            footprint = _Footprint(block=storage.block())
        if footprint.block:
            offset, footprint.stored = footprint.block
            what = counted(storage.size, "pointer" if is_indirect(storage.type) else "element")
            order = " in C order" if len(storage.shape) > 1 else ""
            inside = ", inside the object header" if storage.layout == "compact" else ""
            self._add_span(path, offset, footprint.stored, what + order + inside)
        return footprint

    def _add_chunks(self, path: str, storage: GuardedStorage, limit: int) -> _Footprint:
        """Put a dataset's first chunks on the map, and count the rest if that is quick."""
        affordable = storage.counting_cost <= self._entries_left
        chunks = tuple(storage.chunks(limit, search=affordable))
        for chunk in chunks:
            how = ", ".join(storage.applied(chunk)) or "unfiltered"
            meaning = f"the chunk at {list(chunk.corner)}, {how}"
            self._add_span(path, chunk.offset, chunk.length, meaning)
        if len(chunks) == math.prod(storage.grid):
            return _Footprint(sum(chunk.length for chunk in chunks), len(chunks), chunks=chunks)
        if not affordable:
            self._uncounted = True
            return _Footprint(None, None, chunks=chunks)
        self._entries_left -= storage.counting_cost
        written, stored = storage.count_chunks()
        self._unmapped += written - len(chunks)
        return _Footprint(stored, written, chunks=chunks)

    def _add_span(self, path: str, offset: int, length: int, meaning: str) -> None:
        """Put one range of bytes on the map, marked as damaged if the file ends before it."""
        data = self._file.source.read(offset, min(length, _FIRST_BYTES))
        span = Span(offset, length, path, meaning, data)
        missing = min(length, offset + length - self._file.superblock.file_size)
        if missing > 0:
            cause = f"cut off: the file lacks {byte_size(missing)} of {meaning}"
            span = replace(span, meaning=cause, damaged=True)
            if not (self.problems and self.problems[-1].startswith(f"{path}: ")):
                self.problems.append(f"{path}: {cause}")
        self._spans.append(span)

    def fields(self, *, covers_all_datasets: bool) -> Fields:
        """Return the spans in the order of the file, with the gaps between them named too."""
        superblock = self._file.superblock
        data = sorted(self._spans, key=lambda span: span.offset)
        unmapped = self._unmapped + max(0, len(data) - _SPANS_SHOWN)
        complete = covers_all_datasets and not unmapped and not self._uncounted
        filler = ("metadata", "headers, indexes, heaps and free space")
        if not complete:
            filler = ("the rest", "metadata, and data that is not mapped here")

        spans = [Span(0, superblock.start, "user block", "see above")] if superblock.start else []
        spans.append(Span(superblock.start, superblock.length, "superblock", "see above"))
        end = superblock.start + superblock.length
        for span in [*data[:_SPANS_SHOWN], None]:  # None stands for the end of the file
            start = min(span.offset, superblock.file_size) if span else superblock.file_size
            if start > end:
                spans.append(Span(end, start - end, *filler))
            if span:
                spans.append(span)
                end = max(end, span.offset + span.length)
        omitted = f"{more(unmapped, 'piece')} of data" if unmapped else ""
        if self._uncounted:
            omitted = "more chunks than there was time to count"
        return Fields("Where the data lies", tuple(spans), omitted)


# ---- One dataset


def _shape_in_words(storage: GuardedStorage) -> str:
    """Return the shape as text, or "scalar" or "null"."""
    if storage.is_null:
        return "null"
    return str(storage.shape) if storage.shape else "scalar"


def _storage_in_words(storage: GuardedStorage, footprint: _Footprint) -> str:
    """Say how a dataset is stored: its layout, chunks, filters and size."""
    if storage.layout == "virtual":
        return f"virtual, {counted(storage.properties.get_virtual_count(), 'source')}"
    if storage.layout == "external":
        return f"external, {counted(storage.properties.get_external_count(), 'file')}"
    words = [storage.layout]
    if storage.layout == "chunked":
        total = math.prod(storage.grid)
        count = counted(total, "chunk")
        if footprint.written is None:
            count = f"up to {count}"
        elif footprint.written != total:
            count = f"{footprint.written:,} of {count}"
        words = [f"{count} of {storage.chunk_shape}", *(f.name for f in storage.filters)]
    if footprint.stored is not None and storage.size:
        words.append(byte_size(footprint.stored) if footprint.stored else "never written")
    return ", ".join(words)


def _dataset_facts(path: str, storage: GuardedStorage, footprint: _Footprint) -> dict[str, str]:
    """Return the lines that head the description of one dataset."""
    found = {"dataset": path, "shape": _shape_in_words(storage)}
    if storage.largest_shape != storage.shape:
        limits = ("unlimited" if n == h5py.h5s.UNLIMITED else str(n) for n in storage.largest_shape)
        found["may grow to"] = f"({', '.join(limits)})"
    found["type"] = type_name(storage.type)
    found["storage"] = _storage_in_words(storage, footprint)
    if is_indirect(storage.type):
        found["values"] = "elsewhere in the file; the data points to them"
        return found
    in_memory = storage.size * storage.type.get_size()
    found["in memory"] = byte_size(in_memory)
    if storage.filters and footprint.stored and footprint.written == math.prod(storage.grid):
        found["in memory"] += f", {in_memory / footprint.stored:.2f} times what is stored"
    if storage.properties.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        dtype = plain_dtype(storage.dataset)
        if dtype is not None and dtype.kind in "biuf":
            found["fill value"] = str(h5py.Dataset(storage.dataset).fillvalue)
    return found


def _dataset_sections(storage: GuardedStorage, footprint: _Footprint) -> list[Section]:
    """Return those that apply of a dataset's first elements, its chunks and its other files."""
    found = [
        _first_elements(storage, footprint),
        _chunk_table(storage, footprint),
        _other_files_table(storage),
    ]
    return [section for section in found if section is not None]


def _first_elements(storage: GuardedStorage, footprint: _Footprint) -> Elements | None:
    """Return the first elements, if their bytes lie in the file as a NumPy dtype has them."""
    dtype = plain_dtype(storage.dataset)
    if dtype is None:
        return None
    read = storage.file.source.read
    if footprint.block:
        shape = storage.shape + dtype.shape  # an array type adds axes
        return leading_elements(shape, dtype.base, "C", footprint.block[0], read)
    first = footprint.chunks[0] if footprint.chunks else None
    if first is None or any(first.corner) or storage.applied(first):
        return None
    shape = storage.chunk_shape + dtype.shape
    title = "Elements of the first chunk"
    corner = leading_elements(shape, dtype.base, "C", first.offset, read, title)
    # A chunk may reach past the dataset's edge, and what it holds there is not part of the array.
    inside = tuple(each for each in corner.elements if is_inside(each.index, storage.shape))
    rest = storage.size * math.prod(dtype.shape) - len(inside)
    return replace(corner, elements=inside, omitted=more(rest, "element"))


def _chunk_table(storage: GuardedStorage, footprint: _Footprint) -> Table | None:
    """Return the table of a dataset's first chunks, or None if it has none."""
    rows = []
    for chunk in footprint.chunks:
        axes = zip(chunk.corner, storage.chunk_shape, storage.shape, strict=True)
        held = ", ".join(f"{start}:{min(start + step, end)}" for start, step, end in axes)
        filters = ", ".join(storage.applied(chunk)) or "none"
        if chunk.skipped:
            filters += " (others were skipped)"
        rows.append((f"[{held}]", str(chunk.offset), str(chunk.length), filters))
    if not rows:
        return None
    written = footprint.written
    omitted = "any further chunks" if written is None else more(written - len(rows), "chunk")
    return Table("Chunks", ("elements", "offset", "bytes", "filters"), tuple(rows), (), omitted)


def _other_files_table(storage: GuardedStorage, limit: int = _OTHER_FILES_SHOWN) -> Table | None:
    """Return the table of the other files that hold the data, or None if there are none.

    A row's first cell names a file or a source, and its last gives its state.
    """
    rows: list[tuple[str, ...]] = []
    columns: tuple[str, ...]
    if storage.layout == "external":
        title, columns = "External files", ("file", "offset", "bytes", "state")
        count = storage.properties.get_external_count()
        for part in islice(segments(storage.dataset), limit):
            length = "unlimited" if part.length == h5py.h5f.UNLIMITED else str(part.length)
            rows.append((part.name, str(part.offset), length, part.state()))
    elif storage.layout == "virtual":
        title, columns = "Sources", ("source", "supplies within", "state")
        virtual = VirtualDataset(storage.dataset)
        count = virtual.count
        for mapping in range(min(count, limit)):
            source = virtual.source(mapping)
            missing = virtual.missing_from(source)
            state = f"lacks {missing[0]}" if missing else "found"
            if source in missing:
                source, state = missing[0], "missing"
            rows.append((str(source), virtual.bounds_in_words(mapping, storage.shape), state))
    else:
        return None
    omitted = f"{count - len(rows):,} more, not checked" if count > len(rows) else ""
    return Table(title, columns, tuple(rows), (), omitted)
