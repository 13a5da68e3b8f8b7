"""The datasets, groups and links of an HDF5 file, as things that can be compared."""

import hashlib
from collections import deque
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from colmajor.errors import FormatError
from colmajor.hdf5._failures import load_plugins, missing_filter
from colmajor.hdf5._open import H5PY_ERRORS, decoded, open_file, reason
from colmajor.hdf5._survey._attributes import read_attribute
from colmajor.hdf5._survey._probe import Probe, Thing
from colmajor.memory import Block
from colmajor.tools._stored import Contents, ReadBlock, Stored, StoredArray, UnreadableError

_MOST_SHOWN = 16  # elements of an attribute; more are stood in for by a digest


@dataclass(kw_only=True)
class _Dataset(StoredArray):
    dataset: h5py.Dataset

    def blocks(self, *, in_order: bool) -> AbstractContextManager[ReadBlock]:
        return nullcontext(self._read)

    def _read(self, block: Block) -> NDArray[Any]:
        own, inner = block[: self.dataset.ndim], block[self.dataset.ndim :]
        try:
            # For a scalar, [...] gives an array where [()] would give the bare value.
            values = np.asarray(self.dataset[own or ...], self.dtype)
        except H5PY_ERRORS as error:
            cause = missing_filter(self.dataset) or f"{self.name} cannot be read: {reason(error)}"
            raise UnreadableError(str(cause)) from None
        return values[(slice(None),) * len(own) + inner] if inner else values


class _File:
    """One file, opened twice.

    Whatever may touch a heap of strings goes through the probe, which stops HDF5 from hanging on
    a damaged one. Numbers are read in the usual way, which is faster and finds other files.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._plain = stack.enter_context(open_file(path))
        self.probe = Probe(path, stack.enter_context(path.open("rb")))
        stack.enter_context(self.probe.opened())

    def dataset(self, guarded: h5py.h5d.DatasetID) -> h5py.Dataset:
        settings = guarded.get_create_plist()
        elsewhere = settings.get_layout() == h5py.h5d.VIRTUAL or settings.get_external_count()
        if guarded.dtype.hasobject and not elsewhere:
            return h5py.Dataset(guarded)
        return self._plain[h5py.h5r.create(guarded, b".", h5py.h5r.OBJECT)]


def hdf5_contents(path: Path, dataset: str | None, stack: ExitStack) -> Contents:
    """Every name in the file. Links are compared as links, and not followed."""
    file = _File(path, stack)
    if dataset is not None:
        thing = file.probe.find_dataset(dataset)
        if elsewhere := file.probe.other_file(thing):
            file = _File(elsewhere[0], stack)
            thing = file.probe.dereference(elsewhere[1])
        found = _object(file, f"{path.name}[{dataset!r}]", thing)
        return {dataset: lambda: found}
    root = file.probe.find("/")
    contents: Contents = {"/": partial(_object, file, path.name, root)}
    seen = {root}
    groups = deque([("", root)])
    while groups:
        prefix, group = groups.popleft()
        try:
            links = {raw: group.links.get_info(raw).type for raw in group}
        except H5PY_ERRORS as error:
            raise FormatError(path, f"cannot list {prefix or '/'!r}: {reason(error)}") from None
        for raw, kind in links.items():
            name = prefix + decoded(raw)
            contents[name] = partial(_member, file, f"{path.name}[{name!r}]", group, raw, kind)
            with suppress(*H5PY_ERRORS):  # said when the member is compared
                child = h5py.h5o.open(group, raw) if kind == h5py.h5l.TYPE_HARD else None
                if isinstance(child, h5py.h5g.GroupID) and child not in seen:
                    seen.add(child)
                    groups.append((f"{name}/", child))
    return contents


def _member(file: _File, name: str, group: h5py.h5g.GroupID, raw: bytes, kind: int) -> Stored:
    try:
        if kind == h5py.h5l.TYPE_HARD:
            return _object(file, name, file.probe.open(group, raw))
        target = group.links.get_val(raw)
    except H5PY_ERRORS as error:
        raise UnreadableError(f"{name} cannot be opened: {reason(error)}") from None
    parts = target if isinstance(target, tuple) else (target,)
    return Stored(name=name, fields={"kind": "link", "target": ":".join(map(decoded, parts))})


def _object(file: _File, name: str, thing: Thing) -> Stored:
    kinds = {h5py.h5i.GROUP: "group", h5py.h5i.DATASET: "dataset", h5py.h5i.DATATYPE: "datatype"}
    kind = kinds[h5py.h5i.get_type(thing)]
    fields = {"format": "HDF5", "kind": kind}
    try:
        keys: list[bytes] = []
        h5py.h5a.iterate(thing, keys.append)
        fields |= {f"attribute {decoded(key)!r}": _attribute(thing, key) for key in keys}
        if kind != "group":
            fields["descr"] = repr(thing.dtype.base.str if not thing.dtype.names else thing.dtype)
        if kind != "dataset":
            return Stored(name=name, fields=fields)
        node = file.dataset(thing)
        load_plugins(node)
        if node.shape is None:
            return Stored(name=name, fields={**fields, "shape": "null"})
        shape = node.shape + node.dtype.shape  # an array type adds axes to what is read
        settings = node.id.get_create_plist()
        filters = [settings.get_filter(number) for number in range(settings.get_nfilters())]
        fields |= {
            "shape": str(shape),
            "fortran_order": "False",
            "maxshape": str(node.maxshape) if node.maxshape != node.shape else "the shape",
            "chunks": str(node.chunks),
            "filters": ", ".join(map(_filter_name, filters)) or "none",
        }
        return _Dataset(
            name=name,
            fields=fields,
            shape=shape,
            dtype=node.dtype.base,
            order="C",
            chunks=node.chunks and node.chunks + node.dtype.shape,
            dataset=node,
        )
    except H5PY_ERRORS as error:
        raise UnreadableError(f"{name} cannot be opened: {reason(error)}") from None


def _filter_name(entry: tuple[int, int, tuple[int, ...], bytes]) -> str:
    code, _, options, name = entry
    level = f" {options[0]}" if code == h5py.h5z.FILTER_DEFLATE and options else ""
    return (decoded(name) or f"filter {code}") + level


def _attribute(thing: Thing, key: bytes) -> str:
    """Text that is equal for two attributes when their values are."""
    try:
        value = np.asarray(read_attribute(thing, key))
    except H5PY_ERRORS as error:
        return f"unreadable: {reason(error)}"
    with np.printoptions(threshold=2**62, floatmode="unique"):
        text = repr(value.tolist())
    if value.size <= _MOST_SHOWN:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"an array of shape {value.shape} with the digest {digest}"
