"""The groups of a file in the current format, as a tree, before any meaning is given to them.

Keras walks a model's Python attributes. Each layer becomes a group with its weights in `vars`; each
list of layers becomes a group with no `vars`, whose members are named after their classes.

    vars/                    the model's own weights
    layers/
      dense/vars/0           the first Dense layer, whatever the user called it
      dense_1/vars/0         the second; newer files have its name in an attribute of `vars`
      lstm/cell/vars/0
    encoder/layers/...       `self.encoder` of a subclassed model
    optimizer/vars/0

Some versions joined the path with backslashes on Windows, which made one group of all its steps.
"""

import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from colmajor.errors import FormatError
from colmajor.keras._safety import (
    check_depth,
    holds_text,
    is_group,
    member,
    member_names,
    text_attribute,
)

MODEL_LISTS = ("layers", "_layer_checkpoint_dependencies")  # the second is Keras 2.13's
_GROUPS_PROBED = 16


@dataclass
class Node:
    """A layer, an optimizer, a metric, or a list of them."""

    location: str
    variables: Any = None  # its `vars` group
    name: str | None = None
    children: dict[str, "Node"] = field(default_factory=dict)

    @property
    def is_list(self) -> bool:
        return self.variables is None and "layers" not in self.children


def natural(name: str) -> list[str | tuple[int, str]]:
    """A key that sorts numbers by their values.

    >>> sorted(["dense_10", "dense_2", "dense"], key=natural)
    ['dense', 'dense_2', 'dense_10']
    """
    pieces = re.split(r"([0-9]+)", name)
    return [(len(piece), piece) if n % 2 else piece for n, piece in enumerate(pieces)]


def is_current(path: Path, root: Any) -> bool:
    """Whether groups called `vars` lie where Keras puts them. Looks at a few groups only."""
    own = member(path, root, "vars")
    if is_group(own) and ("name" in own.attrs or next(member_names(own), "") == "0"):
        return True
    queue = [("", root)]
    for location, group in islice(queue, _GROUPS_PROBED):
        for name in islice(member_names(group), _GROUPS_PROBED):
            steps = re.split(r"[/\\]", f"{location}/{name}")
            if is_group(child := member(path, group, name)):
                listed = any(step in MODEL_LISTS for step in steps)
                if steps[-1] == "vars" and len(steps) > 2 and (listed or is_group(own)):
                    return True
                queue.append(("/".join(steps), child))
    return False


def read_tree(path: Path, root: Any) -> Node:
    visited = {root.id}

    def visit(group: Any, location: str, node: Node, depth: int) -> None:
        for name in member_names(group):
            item, here = member(path, group, name), f"{location}{name}"
            if not is_group(item):
                continue
            if item.id in visited:
                raise FormatError(path, f"the group {here!r} is linked twice, or in a cycle")
            visited.add(item.id)
            steps = name.split("\\")
            check_depth(path, depth + len(steps))
            holds_weights = steps[-1] == "vars"
            below = node
            for step in steps[:-1] if holds_weights else steps:
                below = below.children.setdefault(
                    step, Node(f"{below.location}/{step}".lstrip("/"))
                )
            if not holds_weights:
                visit(item, f"{here}/", below, depth + len(steps))
            elif "name" in item.attrs and not holds_text(item, "name"):
                raise FormatError(path, f"the attribute name of {here!r} is not text")
            elif below.variables is None:
                below.variables, below.name = item, text_attribute(item, "name")
            else:
                raise FormatError(path, f"two groups hold the weights of {below.location!r}")

    tree = Node("")
    visit(root, "", tree, 0)
    return tree
