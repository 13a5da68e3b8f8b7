"""Walk the groups of a file, and find an object by its name.

HDF5's own walk stops at the first damage, and first reads and sorts all the names of a group.
"""

import bisect
import posixpath
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import h5py
from h5py import h5d, h5g, h5l

from colmajor._system import MAX_NESTING
from colmajor._text import close_names
from colmajor.errors import FormatError
from colmajor.hdf5._file.guard import ObjectID, OpenFile, address_of, open_object
from colmajor.hdf5._file.open import (
    H5PY_ERRORS,
    Explain,
    collector,
    damage_reported,
    decoded,
    file_name_of,
    first_names,
    reason,
)

_NAMES_SORTED = 20_000  # in a bounded walk, by all the groups of one level
_NAMES_SEARCHED = 2000  # for a hint; a group with more is listed unsorted


@dataclass(eq=False)
class Node:
    """One link, and what it leads to.

    The first name of an object is a "group", a "dataset" or a "named type", and has its `id`.
    Any other is a "hard link", a "soft link", an "external link", a "user-defined link",
    or "damaged".
    """

    parent: "Node | None"
    name: bytes
    path: str
    depth: int = 0
    kind: str = "damaged"
    id: ObjectID | None = None
    target: str = ""  # of a link, in words; of a hard link, the path of the first name
    problem: str = ""  # why it cannot be opened or, if it is a group, be listed in full
    members: int = 0
    left_out: int = 0  # members that were skipped to keep within the limit

    def follow(self) -> ObjectID:
        """Open what a link leads to, which may be in another file. Raises h5py's errors."""
        if self.parent is None:
            return self.id
        above, path = self.parent, self.name
        while above.id is None and above.parent:  # a group that the walk has closed
            above, path = above.parent, above.name + b"/" + path
        return open_object(above.id, path)


def walk(
    top: ObjectID,
    path: str = "",
    *,
    limit: int | None = None,
    per_group: int = _NAMES_SORTED,
    seen: dict[int, str] | None = None,
    explain: Explain = reason,
    keep_open: int = sys.maxsize,
) -> Iterator[Node]:
    """Yield `top`, under the name `path`, and all below it: each group before its members.

    It follows no link but the first hard one to each object, and damage does not stop it. It goes
    level by level, so that within a `limit` one huge group cannot crowd out its neighbours.
    `seen` gathers the objects' paths by their addresses. An open group takes kilobytes, so those
    of a level past the first `keep_open` have an `id` only while their members are yielded.
    """
    seen = {} if seen is None else seen
    seen[address_of(top)] = path
    root = Node(None, b"", path, 0, kind_of(top), top)
    if root.kind != "group":
        yield root
        return
    groups = [root]
    while groups:
        # Of each group in this level, `listed` names are read and sorted, and `share` are opened.
        share = listed = sys.maxsize
        if limit is not None:
            sizes = [_count_members(group, explain) for group in groups]
            share = _fair_share(sizes, limit, per_group)
            if groups[0].depth >= MAX_NESTING:
                share = 0
            listed = max(share, _NAMES_SORTED // len(groups)) if share else 0
            limit -= sum(min(share, group.members) for group in groups)
        level, groups = groups, []
        for position, group in enumerate(level):
            if position >= keep_open:
                group.id = group.follow()
            names = _member_names(group, listed, explain)[:share]
            group.members = max(group.members, len(names))
            group.left_out = group.members - len(names)
            yield group
            for name in names:
                node = _node_for(group, name, seen, explain)
                if node.kind != "group":
                    yield node
                    continue
                if len(groups) >= keep_open:
                    node.id = None
                groups.append(node)
            if position >= keep_open:
                group.id = None


def kind_of(item: ObjectID) -> str:
    """Return "dataset", "group" or "named type"."""
    if isinstance(item, h5d.DatasetID):
        return "dataset"
    return "group" if isinstance(item, h5g.GroupID) else "named type"


def _fair_share(sizes: list[int], limit: int, per_group: int) -> int:
    """Return the most members to take of each group, so that together they keep the limit."""
    shares = range(1, per_group + 1)
    return bisect.bisect(shares, limit, key=lambda share: sum(min(share, n) for n in sizes))


def _count_members(group: Node, explain: Explain) -> int:
    """Count a group's members, or those that can be listed if it is damaged."""
    try:
        group.members = len(group.id or ())
    except H5PY_ERRORS as error:
        group.problem = f"cannot list all its members: {explain(error)}"
        group.members = len(_member_names(group, _NAMES_SORTED, explain))
    return group.members


def _member_names(group: Node, limit: int, explain: Explain) -> list[bytes]:
    """Return a group's first names as stored, up to the limit or to any damage, and sorted."""
    names: list[bytes] = []
    try:
        if limit and group.id is not None:
            group.id.links.iterate(collector(names, limit), order=h5py.h5.ITER_NATIVE)
    except H5PY_ERRORS as error:
        group.problem = group.problem or f"cannot list all its members: {explain(error)}"
    return sorted(names)


def _node_for(group: Node, name: bytes, seen: dict[int, str], explain: Explain) -> Node:
    """Return the node for one link. Its object is opened only if it has not been seen yet."""
    assert group.id is not None
    node = Node(group, name, posixpath.join(group.path, decoded(name)), group.depth + 1)
    try:
        link = group.id.links.get_info(name)  # `link.u` is a hard link's address
        if link.type == h5l.TYPE_HARD and link.u not in seen:
            node.id = node.follow()
            node.kind, seen[link.u] = kind_of(node.id), node.path
        elif link.type == h5l.TYPE_HARD:
            node.kind, node.target = "hard link", seen[link.u]
        elif link.type == h5l.TYPE_SOFT:
            node.kind, node.target = "soft link", decoded(group.id.links.get_val(name))
        elif link.type == h5l.TYPE_EXTERNAL:
            file, path = map(decoded, group.id.links.get_val(name))
            node.kind, node.target = "external link", f"{path} in {file}"
        else:
            node.kind = "user-defined link"
    except H5PY_ERRORS as error:
        node.problem = f"cannot be opened: {explain(error)}"
    return node


def dataset_names(group: h5py.Group) -> list[str]:
    """Return the paths of the datasets below a group: the nearest ones, if there are many."""
    with damage_reported(file_name_of(group.id)):
        nodes = walk(group.id, limit=_NAMES_SEARCHED)
        return [node.path for node in nodes if node.kind == "dataset"]


def members(file: OpenFile, group: str, start: int, count: int) -> list[str]:
    """Return `count` names in a group from `start` on, as `Document.members` does.

    A large group is neither counted nor sorted, as that would read all of it.
    """
    steps = group.split("/")
    with damage_reported(file.path, f"cannot list {group or '/'!r}", file.explain):
        above = [find(file, "/".join(steps[:depth]) or "/") for depth in range(len(steps))]
        parent = above[-1]
        first = first_names(parent, _NAMES_SEARCHED)
        names = sorted(first)[start : start + count]
        if len(first) == _NAMES_SEARCHED:
            names, listed = [], parent
            with suppress(*H5PY_ERRORS):  # the guard would only slow the way to `start`
                listed = file.unguarded(parent) if parent.fileno == above[0].fileno else parent
            with suppress(*H5PY_ERRORS):  # HDF5 calls a start past the last member an error
                listed.links.iterate(collector(names, count), order=h5py.h5.ITER_NATIVE, idx=start)

    def is_subgroup(name: bytes) -> bool:
        with suppress(*H5PY_ERRORS):
            item = open_object(parent, name)
            return kind_of(item) == "group" and item not in above  # a link back up is a cycle
        return False

    return [group + decoded(name) + ("/" if is_subgroup(name) else "") for name in names]


def find(file: OpenFile, name: str) -> ObjectID:
    """Open an object by name, even in another file. Raises what `open_member` raises."""
    root = file.root
    try:
        return open_object(root.id, name.encode("utf-8", "surrogateescape"))
    except H5PY_ERRORS as error:
        raise _lookup_error(root, name, file.explain(error)) from None


def open_member(group: h5py.Group, name: str) -> h5py.HLObject:
    """Open an object. A KeyError says what is there instead, a FormatError that it is damaged."""
    try:
        return group[name]
    except H5PY_ERRORS as error:
        raise _lookup_error(group, name, reason(error)) from None


def open_dataset(group: h5py.Group, name: str) -> h5py.Dataset:
    """Do what `open_member` does, and raise KeyError for anything but a dataset."""
    found = open_member(group, name)
    require_dataset(found.id, file_name_of(group.id), name)
    return found


def require_dataset(item: ObjectID, file_name: str, name: str) -> None:
    """Raise a KeyError that says what `item` is, unless it is a dataset."""
    if isinstance(item, h5g.GroupID):
        inside = close_names("", dataset_names(h5py.Group(item)))
        raise KeyError(f"{file_name}: {name!r} is a group, not a dataset; in it {inside}")
    if not isinstance(item, h5d.DatasetID):
        raise KeyError(f"{file_name}: {name!r} is a named type, not a dataset")


def _lookup_error(group: h5py.Group, name: str, cause: str) -> Exception:
    """Return the error for a name that will not open: it is damaged, absent or dangling."""
    file_name = file_name_of(group.id)
    try:
        link = group.get(name, getlink=True)
    except H5PY_ERRORS:
        link = None
    if isinstance(link, h5py.HardLink):
        return FormatError(file_name, f"cannot open {name!r}: {cause}")
    if link is None:
        hint = _close_names_hint(dataset_names(group), name)
        return KeyError(f"{file_name}: no dataset {name!r}; {hint}")
    target = repr(link.path)
    if isinstance(link, h5py.ExternalLink):
        target += f" in {link.filename!r}"
    return KeyError(f"{file_name}: {name!r} links to {target}, which is missing")


def _close_names_hint(names: list[str], name: str) -> str:
    """Suggest names for a wrong one, preferring the same name in another group."""
    leaf = posixpath.basename(name)
    same_leaf = [known for known in names if posixpath.basename(known) == leaf]
    if same_leaf:
        return "close names: " + ", ".join(map(repr, same_leaf[:5]))
    return close_names(name.lstrip("/"), names)
