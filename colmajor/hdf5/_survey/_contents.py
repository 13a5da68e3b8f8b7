"""Put the parts of a survey together: the tree, the attributes, the map, one dataset in depth."""

import h5py

from colmajor._text import counted
from colmajor.hdf5._open import H5PY_ERRORS
from colmajor.hdf5._survey import _detail, _dialects
from colmajor.hdf5._survey._attributes import Attributes, shortened
from colmajor.hdf5._survey._datatype import type_name
from colmajor.hdf5._survey._map import FileMap
from colmajor.hdf5._survey._probe import Probe, Thing
from colmajor.hdf5._survey._storage import Storage
from colmajor.hdf5._survey._tree import Node, Tree
from colmajor.storage import Section, Table

_CHUNKS_IN_DEPTH = 16
_CHUNKS_IN_PASSING = 4
_COMPANIONS_CHECKED = 256  # in all: each is a file to open
_ATTRIBUTES_OF_THE_TOP = 60
_NAMES_LISTED = 8


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    rest = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(map(shortened, names[:_NAMES_LISTED])) + rest


class Contents:
    """All that we say of one group or dataset, and of what lies below it."""

    def __init__(self, probe: Probe, top: Thing, path: str) -> None:
        self._probe = probe
        self._tree = tree = Tree(probe, top, path)
        self._attributes = Attributes(probe, tree.paths)
        self._map = FileMap(probe)
        self._plugins: list[str] = []
        self._missing: list[str] = []
        self._companions_left = _COMPANIONS_CHECKED
        self._details: list[Section] = []
        self._detail_facts: dict[str, str] = {}
        self._damage: list[str] = []

        objects = [node for node in tree.nodes if node.thing is not None]
        self._datasets = [node for node in objects if isinstance(node.thing, h5py.h5d.DatasetID)]
        self._in_depth = len(self._datasets) == 1 and not tree.left_out
        self._rows = [self._row(node) for node in tree.nodes]
        for node in objects:
            if node is tree.root:
                self._attributes.add(node.path, node.thing, _ATTRIBUTES_OF_THE_TOP)
            else:
                self._attributes.add(node.path, node.thing)
        self.is_netcdf = _dialects.is_netcdf(
            probe, [probe.file.id, *(n.thing for n in objects[:9])]
        )

    @property
    def problems(self) -> list[str]:
        return self._tree.problems + self._damage + self._map.problems + self._attributes.problems

    @property
    def facts(self) -> dict[str, str]:
        tree, facts = self._tree, {}
        if isinstance(tree.root.thing, h5py.h5g.GroupID):
            groups = sum(isinstance(node.thing, h5py.h5g.GroupID) for node in tree.nodes[1:])
            holds = f"{counted(len(self._datasets), 'dataset')} and {counted(groups, 'group')}"
            facts["holds"] = holds + (
                f", and {tree.left_out:,} or more not shown" if tree.left_out else ""
            )
        facts |= self._detail_facts
        for name, items in (
            ("needs plugins", self._plugins),
            ("missing files or sources", self._missing),
            ("broken links", tree.dangling),
        ):
            if items:
                facts[name] = _listed(items)
        return facts

    @property
    def sections(self) -> list[Section]:
        tree, found = self._tree, list(self._details)
        if not isinstance(tree.root.thing, h5py.h5d.DatasetID):
            omitted = ""
            if tree.left_out:
                omitted = f"{counted(tree.left_out, 'more member')}; name a group to look into it"
            columns = ("name", "shape", "type", "storage", "notes")
            if not any(row[-1] for row in self._rows):
                columns = columns[:-1]  # type: ignore[assignment]
            rows = tuple(row[: len(columns)] for row in self._rows)
            depths = tuple(node.depth for node in tree.nodes)
            found.insert(0, Table("Tree", columns, rows, depths, omitted))
        if (attributes := self._attributes.table()).rows:
            found.append(attributes)
        whole = tree.root.path == "/" and not (tree.left_out or tree.problems or self._damage)
        return [*found, self._map.fields(covers_all_datasets=whole)]

    def _row(self, node: Node) -> tuple[str, ...]:
        try:
            if isinstance(node.thing, h5py.h5d.DatasetID):
                return self._dataset_row(node)
            if isinstance(node.thing, h5py.h5g.GroupID):
                return self._group_row(node)
            if node.thing is not None:
                return (node.name, "", type_name(node.thing), "named type", "")
        except H5PY_ERRORS as error:
            node.kind = "damaged"
            self._note_damage(node, "cannot be read", error)
        return (node.name, "", node.kind, "", node.note)

    def _note_damage(self, node: Node, what: str, error: BaseException) -> None:
        node.note = f"{what}: {self._probe.why(error)}"
        self._damage.append(f"{node.path}: {node.note}")

    def _group_row(self, node: Node) -> tuple[str, ...]:
        members = counted(node.members, "member")
        if len(node.children) < node.members:
            members += f", {len(node.children):,} shown"
        note = node.note or _dialects.matlab_note(self._probe, node.thing, None)
        return (node.name.rstrip("/") + "/", "", "group", members, note)

    def _dataset_row(self, node: Node) -> tuple[str, ...]:
        storage = Storage(self._probe, node.thing)
        kind = type_name(storage.type)
        self._plugins += [f.plugin for f in storage.filters if f.plugin]
        notes = [
            _dialects.matlab_note(self._probe, node.thing, storage.shape),
            _dialects.dimensions_note(self._probe, node.thing, self._attributes.name_of),
            self._companions_note(storage),
        ]
        try:
            most = _CHUNKS_IN_DEPTH if self._in_depth else _CHUNKS_IN_PASSING
            footprint = self._map.add(node.path, storage, most)
            stored = _detail.storage_words(storage, footprint)
            if self._in_depth:
                self._detail_facts = _detail.facts(node.path, storage, footprint)
                self._details = _detail.sections(storage, footprint)
                if notes[0] or notes[1]:
                    self._detail_facts["notes"] = notes[0] or notes[1]
        except H5PY_ERRORS as error:
            self._note_damage(node, "cannot find its data", error)
            stored = storage.layout
        note = "; ".join(filter(None, [node.note, *notes]))
        return (node.name, _detail.shape_words(storage), kind, stored, note)

    def _companions_note(self, storage: Storage) -> str:
        table = _detail.companions(storage, self._companions_left)
        if table is None:
            return ""
        self._companions_left -= len(table.rows)
        missing = [row[0] for row in table.rows if row[-1] == "missing"]
        self._missing += missing
        notes = [f"{len(table.rows):,} checked" if table.omitted else ""]
        if missing:
            effect = " (reads as the fill value)" if storage.layout == "virtual" else ""
            notes.insert(0, f"missing: {_listed(missing)}{effect}")
        elif table.rows:
            more = ", …" if len(table.rows) > 1 else ""
            notes.insert(0, f"from {shortened(table.rows[0][0])}{more}")
        return "; ".join(filter(None, notes))
