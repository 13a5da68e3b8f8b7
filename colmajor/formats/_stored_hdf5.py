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
from colmajor.formats._stored import Contents, ReadBlock, Stored, StoredArray, UnreadableError
from colmajor.hdf5._open import H5PY_ERRORS, decoded, open_dataset, open_file, reason
from colmajor.memory._blocks import Block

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
            raise UnreadableError(f"{self.name} cannot be read: {reason(error)}") from None
        return values[(slice(None),) * len(own) + inner] if inner else values


def hdf5_contents(path: Path, dataset: str | None, stack: ExitStack) -> Contents:
    """Every name in the file. Links are compared as links, and not followed."""
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401 (it registers its filters)

    file = stack.enter_context(open_file(path))
    if dataset is not None:
        found = _object(f"{path.name}[{dataset!r}]", open_dataset(file, dataset))
        return {dataset: lambda: found}
    contents: Contents = {"/": partial(_object, path.name, file["/"])}
    seen = {file["/"].id}
    groups = deque([("", file["/"].id)])
    while groups:
        prefix, group = groups.popleft()
        try:
            links = {raw: group.links.get_info(raw).type for raw in group}
        except H5PY_ERRORS as error:
            raise FormatError(path, f"cannot list {prefix or '/'!r}: {reason(error)}") from None
        for raw, kind in links.items():
            name = prefix + decoded(raw)
            contents[name] = partial(_member, f"{path.name}[{name!r}]", group, raw, kind)
            with suppress(*H5PY_ERRORS):  # said when the member is compared
                child = h5py.h5o.open(group, raw) if kind == h5py.h5l.TYPE_HARD else None
                if isinstance(child, h5py.h5g.GroupID) and child not in seen:
                    seen.add(child)
                    groups.append((f"{name}/", child))
    return contents


def _member(name: str, group: h5py.h5g.GroupID, raw: bytes, kind: int) -> Stored:
    try:
        if kind == h5py.h5l.TYPE_HARD:
            return _object(name, h5py.Group(group)[raw])
        target = group.links.get_val(raw)
    except H5PY_ERRORS as error:
        raise UnreadableError(f"{name} cannot be opened: {reason(error)}") from None
    parts = target if isinstance(target, tuple) else (target,)
    return Stored(name=name, fields={"kind": "link", "target": ":".join(map(decoded, parts))})


def _object(name: str, node: h5py.HLObject) -> Stored:
    fields = {"format": "HDF5", "kind": type(node).__name__.lower()}
    try:
        fields |= {f"attribute {key!r}": _attribute(node, key) for key in node.attrs}
        if not isinstance(node, h5py.Group):
            fields["descr"] = repr(node.dtype.base.str if not node.dtype.names else node.dtype)
        if not isinstance(node, h5py.Dataset):
            return Stored(name=name, fields=fields)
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


def _attribute(node: h5py.HLObject, key: str) -> str:
    """Text that is equal for two attributes when their values are."""
    try:
        value = np.asarray(node.attrs[key])
    except H5PY_ERRORS as error:
        return f"unreadable: {reason(error)}"
    with np.printoptions(threshold=2**62, floatmode="unique"):
        text = repr(value.tolist())
    if value.size <= _MOST_SHOWN:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"an array of shape {value.shape} with the digest {digest}"
