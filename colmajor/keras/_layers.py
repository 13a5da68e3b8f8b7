"""A model's layers and weights, and the HDF5 groups and datasets that hold them.

A `Catalogue` lists what a Keras file holds, before any weight is read. The readers of both formats,
`_legacy` and `_current`, fill one in from `Groups`, the tree of one HDF5 file.

HDF5 can do much that Keras never asks of it: link to other files, keep a dataset's bytes in any
file on the machine, or declare a terabyte and store nothing. All of that is refused here.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5s
from numpy.typing import NDArray

from colmajor._memory.blocks import ceil_div
from colmajor._system import MAX_NESTING
from colmajor._text import byte_size, close_names
from colmajor.errors import FormatError
from colmajor.hdf5._document import Hdf5Document
from colmajor.hdf5._entry import DatasetEntry
from colmajor.hdf5._file.open import damage_reported, first_names
from colmajor.hdf5._file.walk import Node, walk
from colmajor.hdf5._inspect.attributes import read_attribute

# Keras's own name for the weights that belong to a model itself and to none of its layers.
MODEL_WEIGHTS = "top_level_model_weights"
BFLOAT16 = np.dtype("V2")  # HDF5 has no such type, so Keras stores it as two opaque bytes
MAX_WEIGHTS = 200_000  # arrays in one model
_MEMBERS_TRIED = 16  # of each group, to tell whether a file is Keras's
MODEL_LISTS = ("layers", "_layer_checkpoint_dependencies")  # the second is Keras 2.12 to 2.14's


@dataclass(frozen=True)
class Weight:
    """One array of a layer, still in the file."""

    name: str  # relative to the layer
    document: Hdf5Document
    dataset: Any  # h5py's identifier
    location: str  # its path in the HDF5 file
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunked: bool
    stored_bytes: int
    decoded_bytes: int  # what reading it takes: all of its chunks, if it has chunks

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def dtype_name(self) -> str:
        return "bfloat16" if self.dtype == BFLOAT16 else self.dtype.name

    def read(self) -> NDArray[Any]:
        """Return the values. bfloat16, the upper half of a float32, is widened to that."""
        file, array = self.document.file, np.empty(self.shape, self.dtype)
        if self.chunked:  # then it may have filters, and need their plugins
            label = f"{self.document.path.name}[{self.location!r}]"
            whole = tuple(slice(0, length) for length in self.shape)
            DatasetEntry(label, file, self.dataset).read_into(array, whole)
        elif array.size:
            with damage_reported(self.document.path):
                self.dataset.read(h5s.ALL, h5s.ALL, array)
        if self.dtype != BFLOAT16:
            return array
        wide = array.view("<u2").astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)


@dataclass(frozen=True)
class Layer:
    """One of the model's own layers, with the weights of all that is nested in it."""

    name: str
    class_name: str | None
    weights: tuple[Weight, ...]


@dataclass
class Catalogue:
    """What a whole file holds. Readers add to it as they go, so damage leaves part of one."""

    path: Path
    files: list[Path] = field(default_factory=list)  # all that the model is kept in
    format: str = "Keras file"
    keras_version: str | None = None
    backend: str | None = None
    model_name: str | None = None
    ordered: bool = True  # whether the file records the order of the layers
    layers: list[Layer] = field(default_factory=list)  # those without weights too
    left_out: list[tuple[str, str]] = field(default_factory=list)  # where, and what it is
    problems: list[FormatError] = field(default_factory=list)

    def select(self, names: str | Iterable[str] | None) -> list[Layer]:
        """Return the named layers (by default all) that have weights, in the model's order."""
        if names is None:
            return [layer for layer in self.layers if layer.weights]
        wanted = dict.fromkeys([names] if isinstance(names, str) else names)
        known: dict[str, Layer] = {}
        own_names = {layer.name for layer in self.layers}
        for layer in self.layers:
            known[layer.name] = layer
            known.update({k.name: k for k in _nested_layers(layer) if k.name not in own_names})
        for name in wanted:
            if name not in known:
                inside = [path for path in known if path.endswith(f"/{name}")]
                hint = "nested layers go by their paths: " + ", ".join(map(repr, inside[:5]))
                advice = hint if inside else close_names(str(name), known)
                raise KeyError(f"{self.path}: no layer {name!r}; {advice}")
        return [layer for name, layer in known.items() if name in wanted and layer.weights]


def _nested_layers(layer: Layer) -> list[Layer]:
    """Return the layers within a layer, named by their paths, such as `encoder/dense`."""
    inside: dict[str, list[Weight]] = {}
    for weight in layer.weights:
        steps = weight.name.split("/")
        for depth in range(1, min(len(steps), MAX_NESTING)):
            path = "/".join([layer.name, *steps[:depth]])
            inside.setdefault(path, []).append(replace(weight, name="/".join(steps[depth:])))
    return [Layer(path, None, tuple(weights)) for path, weights in inside.items()]


def unused_name(taken: Container[str], *choices: str) -> str:
    """Return the first of the names that is not taken, or else the last one with a number.

    >>> unused_name({"a"}, "a", "b"), unused_name({"a", "a#2"}, "a")
    ('b', 'a#3')
    """
    for choice in choices:
        if choice not in taken:
            return choice
    number = 2
    while f"{choices[-1]}#{number}" in taken:
        number += 1
    return f"{choices[-1]}#{number}"


# ---- The HDF5 file


class Groups:
    """The tree of one HDF5 file of the model at `path`, which is walked once."""

    def __init__(self, path: Path, document: Hdf5Document) -> None:
        self.path, self.document = path, document
        self._members: dict[Node, dict[str, Node]] = defaultdict(dict)
        document.file.check()
        nodes = walk(document.file.root.id, explain=document.file.explain)
        self.root, arrays = next(nodes), 0
        for node in nodes:
            assert node.parent is not None
            self._members[node.parent][text(node.name)] = node
            if node.kind == "dataset":
                arrays += 1
            check_count(path, arrays)
            check_depth(path, node.parent.depth)

    def names(self, group: Node) -> list[str]:
        """Return the names of a group's members, with numbers in their natural order."""
        if group.problem:
            raise self._damage_error(group)
        return sorted(self._members[group], key=natural_key)

    def find(self, group: Node, name: str) -> Node | None:
        """Return the member of this name, or None. A link raises FormatError, and is not followed.

        A name may hold slashes, each of which HDF5 took for a step down.
        """
        steps = [step for step in name.split("/") if step not in ("", ".")]
        check_depth(self.path, len(steps))
        node = self.root if name.startswith("/") else group
        for step in steps:
            found = self._members[node].get(step)
            if found is None:
                if node.problem:
                    raise self._damage_error(node)
                return None
            node = self._checked(found)
        return node

    def _checked(self, node: Node) -> Node:
        """Return `node`, or raise FormatError if it is damaged or a link that is not allowed."""
        if node.kind == "hard link":  # as a tool leaves that merges equal arrays
            node.id = node.follow()
            if not isinstance(node.id, h5py.h5d.DatasetID):
                raise FormatError(self.path, f"{node.path!r} is linked twice, or in a cycle")
        elif node.kind == "damaged":
            raise self._damage_error(node)
        elif node.id is None:
            target = "another place in the file" if node.kind == "soft link" else "another file"
            cause = f"{node.path!r} is a link to {target}, which Keras never writes"
            raise FormatError(self.path, cause)
        return node

    def _damage_error(self, node: Node) -> FormatError:
        return FormatError(self.path, f"damaged HDF5 data: {node.path or '/'!r} {node.problem}")

    def weight(self, group: Node, name: str) -> Weight:
        """Return a member of `group` as a weight. It must be an array, wholly in this file."""
        node = self.find(group, name)
        location = node.path if node else f"{group.path}/{name}"

        def refuse(cause: str, *contrast: str | None) -> FormatError:
            return FormatError(self.path, f"the weight {location!r} {cause}", None, *contrast)

        if node is None:
            raise refuse("is listed but missing")
        dataset = node.id
        if not isinstance(dataset, h5py.h5d.DatasetID):
            raise refuse("is not an array")
        # This comes first: merely asking a virtual dataset for its shape can open its sources.
        creation = dataset.get_create_plist()
        layout = creation.get_layout()
        if layout == h5py.h5d.VIRTUAL or creation.get_external_count():
            raise refuse("is stored outside the file, which Keras never does")
        shape, dtype = dataset.shape, dataset.dtype
        if shape is None:
            raise refuse("is not an array")
        if not (dtype.kind in "biufc" or dtype == BFLOAT16 or h5py.check_string_dtype(dtype)):
            raise refuse("is of no type that Keras writes", None, str(dtype))
        needed, stored = prod(shape) * dtype.itemsize, dataset.get_storage_size()
        whole = stored >= needed
        chunked = layout == h5py.h5d.CHUNKED
        if chunked:  # Keras writes no chunks, but h5repack does
            chunk = creation.get_chunk()
            chunks = prod(map(ceil_div, shape, chunk))
            needed = chunks * prod(chunk) * dtype.itemsize
            whole = dataset.get_num_chunks() >= chunks
        if not whole:
            raise refuse("declares more than the file holds", byte_size(needed), byte_size(stored))
        return Weight(name, self.document, dataset, location, shape, dtype, chunked, stored, needed)


def looks_like_keras(root: h5py.h5g.GroupID) -> bool:
    """Return whether there is a list of layers, or a group `vars` where Keras puts one.

    Only the first few groups are tried.
    """
    own, whole_model = (_subgroup(root, name) for name in (b"vars", b"model_weights"))
    if lists_layers(root) or (whole_model and lists_layers(whole_model)):
        return True
    if own and (h5py.h5a.exists(own, b"name") or own.links.exists(b"0")):
        return True
    # In a large file of another kind, even a short walk takes long.
    has_keras_group = own or any(_subgroup(root, name.encode()) for name in MODEL_LISTS)
    if not has_keras_group and len(first_names(root, _MEMBERS_TRIED + 1)) > _MEMBERS_TRIED:
        return False
    for node in walk(root, limit=_MEMBERS_TRIED**2, per_group=_MEMBERS_TRIED):
        *above, last = re.split(r"[/\\]", node.path)
        listed = not set(above).isdisjoint(MODEL_LISTS)
        if node.kind == "group" and last == "vars" and above and (listed or own):
            return True
    return False


def _subgroup(group: h5py.h5g.GroupID, name: bytes) -> Any:
    """Return the group of this name, or None if it is missing, a link or something else."""
    if group.links.exists(name) and group.links.get_info(name).type == h5py.h5l.TYPE_HARD:
        member = h5py.h5o.open(group, name)
        return member if isinstance(member, h5py.h5g.GroupID) else None
    return None


def lists_layers(group: h5py.h5g.GroupID) -> bool:
    """Return whether a group has the legacy format's attribute that names the layers."""
    return any(h5py.h5a.exists(group, name) for name in (b"layer_names", b"layer_names0"))


def attribute(group: Node, name: str) -> Any:
    """Return the value of a group's attribute, or None if it has no such attribute."""
    key = name.encode()
    return read_attribute(group.id, key) if h5py.h5a.exists(group.id, key) else None


def text_attribute(group: Node, name: str) -> str | None:
    """Return a group's attribute if it is text, or else None."""
    value = attribute(group, name)
    return text(value) if isinstance(value, str | bytes) else None


def text(value: object) -> str:
    """Return a name as a string. Keras wrote bytes or strings, by its version and h5py's."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def natural_key(name: str) -> list[str | tuple[int, str]]:
    """Return a sort key that orders the numbers in a name by their values.

    >>> sorted(["dense_10", "dense_2", "dense"], key=natural_key)
    ['dense', 'dense_2', 'dense_10']
    """
    parts = re.split(r"([0-9]+)", name)  # text and digits in turn; a longer number is larger
    return [(len(part), part) if n % 2 else part for n, part in enumerate(parts)]


def check_depth(path: Path, depth: int) -> None:
    """Raise FormatError if `depth` is past the limit of nesting."""
    if depth > MAX_NESTING:
        raise FormatError(path, "nested too deeply", expected=f"at most {MAX_NESTING} levels")


def check_count(path: Path, arrays: int) -> None:
    """Raise FormatError if a model has more arrays than the limit."""
    if arrays > MAX_WEIGHTS:
        raise FormatError(path, "too many weights", expected=f"at most {MAX_WEIGHTS:,} arrays")
