"""Attributes as short text."""

from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from colmajor._text import byte_size, counted
from colmajor.hdf5._guards import check_type
from colmajor.hdf5._open import H5PY_ERRORS, decoded
from colmajor.hdf5._survey._datatype import type_name
from colmajor.hdf5._survey._probe import Probe, Thing, TooLargeError, address_of
from colmajor.storage import Table

_ROWS = 100
_ROWS_PER_OBJECT = 25
_NAMES_SORTED = 200
_VALUES_SHOWN = 8
_LONGEST_TEXT = 100
_LARGEST_VALUE = 1 << 20
# HDF5 loads an attribute whole even to learn its name, so we cap the reading itself.
_BYTES_PER_OBJECT = 8 << 20

Namer = Callable[[h5py.Reference], str]


def shortened(text: str, limit: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text):,} characters)"


def read_attribute(thing: Thing, name: bytes) -> Any:
    check_type(h5py.h5a.open(thing, name).get_type())
    # h5py's high level knows how to convert each type; any object can stand in as a group.
    return h5py.AttributeManager(h5py.HLObject(thing))[name]


def value_of(probe: Probe, thing: Thing, name: bytes) -> Any:
    """One attribute's value, with text as str; None if it is absent, huge or unreadable."""
    try:
        with probe.allowing(_LARGEST_VALUE):
            value = read_attribute(thing, name) if h5py.h5a.exists(thing, name) else None
    except H5PY_ERRORS:
        return None
    return decoded(value) if isinstance(value, bytes) else value


def _words(value: Any, name_of: Namer, level: int = 0) -> str:
    if isinstance(value, bytes | str):
        return f'"{shortened(decoded(value))}"'
    if isinstance(value, h5py.Reference):
        return name_of(value)
    if isinstance(value, h5py.Empty):
        return "no value"
    if isinstance(value, np.void) and value.dtype.names is None:
        return shortened(value.tobytes().hex(" "))
    if isinstance(value, np.ndarray | np.void):
        if level > 2:
            return "…"
        items = value.reshape(-1) if isinstance(value, np.ndarray) else list(value)  # type: ignore[call-overload]
        shown = [_words(item, name_of, level + 1) for item in items[:_VALUES_SHOWN]]
        if len(items) > _VALUES_SHOWN:
            shown.append(f"… {len(items) - _VALUES_SHOWN:,} more")
        return ("[{}]" if isinstance(value, np.ndarray) else "({})").format(", ".join(shown))
    return str(value)


class Attributes:
    """A bounded table of attributes, filled one object at a time."""

    def __init__(self, probe: Probe, paths: dict[int, str]) -> None:
        self._probe, self._paths = probe, paths
        self._rows: list[tuple[str, ...]] = []
        self._left_out = 0
        self.problems: list[str] = []

    def name_of(self, reference: h5py.Reference) -> str:
        """Asking HDF5 for a reference's name would search the whole file."""
        try:
            target = self._probe.dereference(reference)
            return "null" if target is None else self._paths.get(address_of(target), "a reference")
        except H5PY_ERRORS:
            return "a broken reference"

    def add(self, path: str, thing: Thing, most: int = _ROWS_PER_OBJECT) -> None:
        rows_before, count = len(self._rows), 0
        try:
            count = h5py.h5a.get_num_attrs(thing)
            if count and (room := min(most, _ROWS - rows_before)) > 0:
                self._list(path, thing, room)
        except H5PY_ERRORS as error:
            self.problems.append(f"{path}: cannot list its attributes: {self._probe.why(error)}")
        self._left_out += max(0, count - (len(self._rows) - rows_before))

    def _list(self, path: str, thing: Thing, room: int) -> None:
        names: list[bytes] = []

        def collect(name: bytes) -> bool | None:
            names.append(name)
            return len(names) >= _NAMES_SORTED or None

        try:
            with self._probe.allowing(_BYTES_PER_OBJECT):
                h5py.h5a.iterate(thing, collect, order=h5py.h5.ITER_NATIVE)
        except TooLargeError:
            self._rows.append((path, "", "", f"not read: over {byte_size(_BYTES_PER_OBJECT)}"))
        for name in sorted(names)[:room]:
            self._rows.append((path, shortened(decoded(name)), *self._cells(path, thing, name)))

    def _cells(self, path: str, thing: Thing, name: bytes) -> tuple[str, str]:
        kind = "?"
        try:
            with self._probe.allowing(_BYTES_PER_OBJECT):
                attribute = h5py.h5a.open(thing, name)
                kind = type_name(attribute.get_type())
                kind = f"{attribute.shape} of {kind}" if attribute.shape else kind
                value = read_attribute(thing, name)
            words = _words(value, self.name_of)
        except TooLargeError:
            words = f"not read: over {byte_size(_BYTES_PER_OBJECT)}"
        except H5PY_ERRORS as error:
            cause = self._probe.why(error)
            words = f"not read: {cause}"
            if isinstance(error, OSError) and "conversion" not in cause:  # not just an odd type
                label = shortened(decoded(name))
                self.problems.append(f"{path}: cannot read the attribute {label}: {cause}")
        return kind, words if len(words) <= 2 * _LONGEST_TEXT else words[: 2 * _LONGEST_TEXT] + "…"

    def table(self) -> Table:
        omitted = counted(self._left_out, "more attribute") if self._left_out else ""
        return Table("Attributes", ("of", "name", "type", "value"), tuple(self._rows), (), omitted)
