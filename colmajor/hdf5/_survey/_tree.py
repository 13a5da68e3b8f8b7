"""Walk a file's groups: within a budget, around cycles, and past whatever is damaged."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import h5py
from h5py import h5l

from colmajor._limits import MAX_NESTING
from colmajor.hdf5._open import H5PY_ERRORS, decoded, link_names
from colmajor.hdf5._survey._attributes import shortened
from colmajor.hdf5._survey._probe import Probe, Thing, address_of

_MOST_NODES = 250
_MOST_PER_GROUP = 100
_NAMES_SORTED = 20_000  # shared by the groups of one level


@dataclass
class Node:
    """One link, and what it leads to."""

    name: str
    path: str
    depth: int
    thing: Thing | None = None  # None for all but the first hard link to an object
    kind: str = ""  # of link, where there is no `thing`
    note: str = ""
    members: int = 0
    children: list["Node"] = field(default_factory=list)

    def descendants(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.descendants()


def _fair_share(sizes: list[int], budget: int) -> int:
    """The most members to show of each group, so that all together keep within the budget."""
    shares = range(_MOST_PER_GROUP, 0, -1)
    return next((n for n in shares if sum(min(n, size) for size in sizes) <= budget), 0)


class Tree:
    """Level by level, so that one huge group cannot crowd out its neighbours."""

    def __init__(self, probe: Probe, top: Thing, path: str) -> None:
        self._probe = probe
        self.root = Node(shortened(path), path, 0, top)
        self.paths = {address_of(top): path}  # by address, which is how we know a cycle
        self.problems: list[str] = []
        self.dangling: list[str] = []
        level, budget = [self.root], _MOST_NODES
        while groups := [node for node in level if isinstance(node.thing, h5py.h5g.GroupID)]:
            for group in groups:
                self._count(group)
            share = _fair_share([group.members for group in groups], budget)
            if groups[0].depth >= MAX_NESTING or not share:
                break
            for group in groups:
                self._expand(group, share, max(share, _NAMES_SORTED // len(groups)))
            level = [child for group in groups for child in group.children]
            budget -= len(level)
        self.nodes = list(self.root.descendants())
        self.left_out = sum(node.members - len(node.children) for node in self.nodes)

    def _damaged(self, node: Node, what: str, error: BaseException) -> None:
        node.note = f"{what}: {self._probe.why(error)}"
        self.problems.append(f"{node.path}: {node.note}")

    def _count(self, group: Node) -> None:
        try:
            group.members = len(group.thing or ())
        except H5PY_ERRORS as error:
            self._damaged(group, "cannot list all its members", error)
            group.members = len(self._names(group, _NAMES_SORTED))

    def _names(self, group: Node, limit: int) -> list[bytes]:
        names: list[bytes] = []
        try:
            link_names(group.thing, limit, into=names)
        except H5PY_ERRORS as error:
            if not group.note:
                self._damaged(group, "cannot list all its members", error)
        return sorted(names)

    def _expand(self, group: Node, share: int, limit: int) -> None:
        for name in self._names(group, limit)[:share]:
            text = shortened(decoded(name))
            child = Node(text, f"{group.path.rstrip('/')}/{text}", group.depth + 1)
            group.children.append(child)
            try:
                self._follow(group.thing, name, child)
            except H5PY_ERRORS as error:
                child.kind = "damaged"
                self._damaged(child, "cannot be opened", error)

    def _follow(self, group: h5py.h5g.GroupID, name: bytes, node: Node) -> None:
        link = group.links.get_info(name)
        if link.type == h5l.TYPE_HARD:
            if (first := self.paths.get(link.u)) is None:
                node.thing = self._probe.open(group, name)
                self.paths[link.u] = node.path
            else:
                is_cycle = node.path.startswith(first.rstrip("/") + "/")
                node.kind = "hard link"
                node.note = f"back to {first}: a cycle" if is_cycle else f"the same as {first}"
            return
        if link.type == h5l.TYPE_SOFT:
            node.kind, target = "soft link", decoded(group.links.get_val(name))
        elif link.type == h5l.TYPE_EXTERNAL:
            file, path = map(decoded, group.links.get_val(name))
            node.kind, target = "external link", f"{path} in {file}"
        else:
            node.kind = "user-defined link"
            return
        node.note = f"to {shortened(target)}"
        try:
            self._probe.open(group, name)
        except H5PY_ERRORS as error:
            self.dangling.append(node.path)
            node.note += ": a cycle" if "too many links" in str(error) else ": dangling"
