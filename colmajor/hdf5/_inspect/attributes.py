"""Read attributes: as text for `inspect` and `diff`, and as values for `convert`.

MATLAB and netCDF-4 files are HDF5 with attributes of their own, which the last part interprets.
"""

import hashlib
import posixpath
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from colmajor._storage.description import Table
from colmajor._storage.matlab import matlab_meaning
from colmajor._storage.meaning import CF_ATTRIBUTES, Meaning, cf_meaning
from colmajor._text import byte_size, clipped, more
from colmajor.hdf5._dataset import enum_labels, type_name
from colmajor.hdf5._file.guard import (
    GuardedFile,
    ObjectID,
    OpenFile,
    TooLargeError,
    address_of,
    check_type,
    open_object,
    reference_to,
)
from colmajor.hdf5._file.open import H5PY_ERRORS, collector, decoded, first_names, reason

_MAX_ROWS = 100
_NAMES_SORTED = 200
_VALUES_SHOWN = 8
_VALUES_SPELT_OUT = 16  # for `diff`; a digest stands in for more
_LEVELS_SHOWN = 2  # of arrays and records within one another
_LONGEST_TEXT = 100
_LARGEST_VALUE = 1 << 20
# HDF5 loads an attribute whole even to learn its name, so we cap the reading itself.
_BYTES_PER_OBJECT = 8 << 20

# Attributes with which HDF5 and netCDF only tie axes to their dimensions.
DIMENSION_ATTRIBUTES: tuple[str, ...] = (
    *("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"),
    *("_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties"),
)
SCALE_ATTRIBUTES = "CLASS", "NAME"
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."  # how its NAME begins
OWN_TYPE = "hdf5_type"  # in a dtype's metadata, a type that h5py has no dtype for
_NETCDF_MEMBERS_TRIED = 9

Namer = Callable[[h5py.Reference], str]  # gives the path of the object that a reference points to


def shortened(text: str, limit: int = _LONGEST_TEXT) -> str:
    """Clip a long text, and say how long it was."""
    return text if len(text) <= limit else f"{clipped(text, limit)} ({len(text):,} characters)"


def read_attribute(item: ObjectID, name: bytes) -> Any:
    """Return an attribute's value as h5py gives it, once its type is known to be safe."""
    check_type(h5py.h5a.open(item, name).get_type())
    # h5py's high level knows how to convert each type; any object can stand in as a group.
    return h5py.AttributeManager(h5py.HLObject(item))[name]


def attribute_value(file: OpenFile, item: ObjectID, name: bytes) -> Any:
    """Return an attribute's value, with text as str, or None if absent, huge or unreadable."""
    try:
        with file.allowing(_LARGEST_VALUE):
            value = read_attribute(item, name) if h5py.h5a.exists(item, name) else None
    except H5PY_ERRORS:
        return None
    return decoded(value) if isinstance(value, bytes) else value


def attribute_fields(item: ObjectID) -> dict[str, str]:
    """Return each attribute as a text that is equal for two of them when their values are."""
    names: list[bytes] = []
    h5py.h5a.iterate(item, names.append)
    return {f"attribute {decoded(name)!r}": _exact_text(item, name) for name in names}


def portable_attributes(item: ObjectID) -> dict[str, Any]:
    """Return the attributes to carry into another file: all but those about dimensions.

    One that cannot be read comes as `object()`.
    """
    names: list[bytes] = []
    h5py.h5a.iterate(item, names.append)
    values: dict[str, Any] = {}
    for name in names:
        try:
            values[decoded(name)] = _with_its_type(item, name)
        except H5PY_ERRORS:
            values[decoded(name)] = object()
    left_out = DIMENSION_ATTRIBUTES
    is_bare = BARE_DIMENSION in str(values.get("NAME"))  # only that tells it from a variable
    if "DIMENSION_SCALE" in str(values.get("CLASS")) and not is_bare:
        left_out += SCALE_ATTRIBUTES
    return {name: value for name, value in values.items() if name not in left_out}


def _with_its_type(item: ObjectID, name: bytes) -> Any:
    """Return an attribute's value, as an array if only its dtype can say how to write it again.

    pandas depends on two such types: UTF-8 of a fixed length, and the bit fields in which it keeps
    truth values. h5py cannot read those, so they are taken as they are.
    """
    attribute = h5py.h5a.open(item, name)
    kind = attribute.get_type()
    if kind.get_class() == h5py.h5t.BITFIELD and attribute.shape is not None:
        bits = np.empty(attribute.shape, np.dtype(kind.dtype, metadata={OWN_TYPE: kind.copy()}))
        attribute.read(bits, mtype=kind)
        return bits
    value = read_attribute(item, name)
    is_utf8 = isinstance(value, np.bytes_) and kind.get_cset() == h5py.h5t.CSET_UTF8
    return np.array(value, attribute.dtype) if is_utf8 else value


def _exact_text(item: ObjectID, name: bytes) -> str:
    """Return an attribute's whole value as text, or a digest of that if it is long."""
    try:
        value = np.asarray(read_attribute(item, name))
        labels = enum_labels(h5py.h5a.open(item, name).dtype)
    except H5PY_ERRORS as error:
        return f"unreadable: {reason(error)}"
    with np.printoptions(threshold=2**62, floatmode="unique"):
        text = repr(value.tolist()) + (f" of {labels}" if labels else "")
    if value.size <= _VALUES_SPELT_OUT:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"an array of shape {value.shape} with the digest {digest}"


def _short_text(value: Any, name_of: Namer, level: int = 0) -> str:
    """Return an attribute's value as text for a table, with long ones abridged."""
    if isinstance(value, bytes | str):
        return f'"{shortened(decoded(value))}"'
    if isinstance(value, h5py.Reference):
        return name_of(value)
    if isinstance(value, h5py.Empty):
        return "no value"
    if isinstance(value, np.void) and value.dtype.names is None:
        return shortened(value.tobytes().hex(" "))
    if isinstance(value, np.ndarray | np.void):
        if level > _LEVELS_SHOWN:
            return "…"
        items = value.reshape(-1) if isinstance(value, np.ndarray) else list(value)  # type: ignore[call-overload]
        shown = [_short_text(item, name_of, level + 1) for item in items[:_VALUES_SHOWN]]
        if len(items) > _VALUES_SHOWN:
            shown.append(f"… {len(items) - _VALUES_SHOWN:,} more")
        text = ", ".join(shown)
        return f"[{text}]" if isinstance(value, np.ndarray) else f"({text})"
    return str(value)


class AttributeTable:
    """A bounded table of attributes, filled one object at a time."""

    def __init__(self, file: GuardedFile, paths: dict[int, str]) -> None:
        self._file, self._paths = file, paths
        self._rows: list[tuple[str, ...]] = []
        self._left_out = 0
        self.problems: list[str] = []

    def name_of(self, reference: h5py.Reference) -> str:
        """Return the path that a reference points to, if the walk has seen it.

        Asking HDF5 for a reference's name would search the whole file.
        """
        try:
            target = self._file.dereference(reference)
            return "null" if target is None else self._paths.get(address_of(target), "a reference")
        except H5PY_ERRORS:
            return "a broken reference"

    def add(self, path: str, item: ObjectID, limit: int) -> None:
        """Add at most `limit` attributes of one object, and count those left out."""
        rows_before, count = len(self._rows), 0
        try:
            count = h5py.h5a.get_num_attrs(item)
            limit = min(limit, _MAX_ROWS - rows_before)
            if count and limit > 0:
                self._add_rows(path, item, limit)
        except H5PY_ERRORS as error:
            self.problems.append(f"{path}: cannot list its attributes: {self._file.explain(error)}")
        self._left_out += max(0, count - (len(self._rows) - rows_before))

    def _add_rows(self, path: str, item: ObjectID, limit: int) -> None:
        """Add a row for each of an object's first attributes, by name."""
        names: list[bytes] = []
        try:
            with self._file.allowing(_BYTES_PER_OBJECT):
                h5py.h5a.iterate(item, collector(names, _NAMES_SORTED), order=h5py.h5.ITER_NATIVE)
        except TooLargeError:
            self._rows.append((path, "", "", f"not read: over {byte_size(_BYTES_PER_OBJECT)}"))
        for name in sorted(names)[:limit]:
            kind, value = self._type_and_value(path, item, name)
            self._rows.append((path, shortened(decoded(name)), kind, value))

    def _type_and_value(self, path: str, item: ObjectID, name: bytes) -> tuple[str, str]:
        """Return the last two cells of an attribute's row. Damage is noted as a problem."""
        kind = "?"
        try:
            with self._file.allowing(_BYTES_PER_OBJECT):
                attribute = h5py.h5a.open(item, name)
                kind = type_name(attribute.get_type())
                kind = f"{attribute.shape} of {kind}" if attribute.shape else kind
                value = read_attribute(item, name)
            words = _short_text(value, self.name_of)
        except TooLargeError:
            words = f"not read: over {byte_size(_BYTES_PER_OBJECT)}"
        except H5PY_ERRORS as error:
            cause = self._file.explain(error)
            words = f"not read: {cause}"
            if isinstance(error, OSError) and "conversion" not in cause:  # not just an odd type
                label = shortened(decoded(name))
                self.problems.append(f"{path}: cannot read the attribute {label}: {cause}")
        return kind, clipped(words, 2 * _LONGEST_TEXT)

    def table(self) -> Table:
        """Return the table of all that was added."""
        omitted = more(self._left_out, "attribute")
        return Table("Attributes", ("of", "name", "type", "value"), tuple(self._rows), (), omitted)


# ---- MATLAB and netCDF-4


def is_netcdf(file: OpenFile) -> bool:
    """Return whether a file has a mark that only netCDF-4 leaves.

    Early versions of the library marked only the dimensions, so the first members are tried too.
    """
    root = file.root.id
    with suppress(*H5PY_ERRORS):
        if h5py.h5a.exists(root, b"_NCProperties") or h5py.h5a.exists(root, b"_nc3_strict"):
            return True
        names = first_names(root, _NETCDF_MEMBERS_TRIED)
        own = (name for name in names if root.links.get_info(name).type == h5py.h5l.TYPE_HARD)
        for item in (open_object(root, name) for name in own):
            if h5py.h5a.exists(item, b"_Netcdf4Dimid") or is_bare_dimension(file, item):
                return True
    return False


def is_bare_dimension(file: OpenFile, item: ObjectID) -> bool:
    """Return whether a dataset only stands in for a netCDF dimension that has no variable."""
    return str(attribute_value(file, item, b"NAME")).startswith(BARE_DIMENSION)


def meaning_of(file: OpenFile, dataset: h5py.h5d.DatasetID) -> Meaning | None:
    """Return what a dataset's values stand for. Raise ValueError if its attributes make no sense.

    An attribute may be called "scale_factor" by chance. So CF's count only where each axis belongs
    to a dimension, as in netCDF.
    """
    if not h5py.h5a.get_num_attrs(dataset):
        return None
    kind = attribute_value(file, dataset, b"MATLAB_class")
    if isinstance(kind, str):
        is_empty = attribute_value(file, dataset, b"MATLAB_empty") is not None
        return None if is_empty else matlab_meaning(kind, dataset.dtype)
    values = {key: attribute_value(file, dataset, key.encode()) for key in CF_ATTRIBUTES}
    values = {key: value for key, value in values.items() if value is not None}
    return cf_meaning(values, dataset.dtype) if values and has_dimensions(file, dataset) else None


def has_dimensions(file: OpenFile, dataset: h5py.h5d.DatasetID) -> bool:
    """Return whether each axis of a dataset has a label or a scale, or the dataset is a scale."""
    # Finding what a scale is called would search the file, and any name will do here.
    names = dimension_names(file, dataset, lambda reference: "/a scale")
    return (len(names) == dataset.rank and all(names)) or is_scale(file, dataset)


def meaning_note(file: OpenFile, dataset: h5py.h5d.DatasetID) -> str:
    """Say what CF attributes make of a dataset's values. Return "" if they change nothing."""
    try:
        meaning = meaning_of(file, dataset)
    except ValueError as error:
        return str(error)
    return f"means {meaning}" if meaning and meaning.is_cf else ""


def matlab_note(file: GuardedFile, item: ObjectID, shape: tuple[int, ...] | None) -> str:
    """Say what MATLAB would call a dataset or, with no shape, a group. Return "" if nothing."""
    kind = attribute_value(file, item, b"MATLAB_class")
    if not isinstance(kind, str):
        return ""
    kind = shortened(kind)
    if attribute_value(file, item, b"MATLAB_empty") is not None:
        return f"MATLAB: empty {kind}; the data is its shape"
    if attribute_value(file, item, b"MATLAB_sparse") is not None:
        return f"MATLAB: sparse {kind}"
    return f"MATLAB: {'×'.join(map(str, shape[::-1]))} {kind}" if shape else f"MATLAB: {kind}"


def dimensions_note(file: GuardedFile, dataset: h5py.h5d.DatasetID, name_of: Namer) -> str:
    """Say that a dataset is a dimension, or name its axes. Return "" if neither applies."""
    if is_scale(file, dataset):
        return "a dimension" + (" with no variable" if is_bare_dimension(file, dataset) else "")
    names = dimension_names(file, dataset, name_of)
    return f"axes ({', '.join(name or '?' for name in names)})" if names else ""


def is_scale(file: OpenFile, dataset: h5py.h5d.DatasetID) -> bool:
    return str(attribute_value(file, dataset, b"CLASS")) == "DIMENSION_SCALE"


def dimension_names(file: OpenFile, dataset: h5py.h5d.DatasetID, name_of: Namer) -> list[str]:
    """Return the labels of a dataset's axes or, as netCDF has it, the names of their scales.

    An axis with no name gets "". If none has a name, the list is empty.
    """
    names = [""] * dataset.rank
    if dataset.rank == 1 and is_scale(file, dataset):
        return [posixpath.basename(name_of(reference_to(dataset)))]
    for key in (b"DIMENSION_LIST", b"DIMENSION_LABELS"):
        axes = attribute_value(file, dataset, key)
        if np.shape(axes) != (dataset.rank,):
            continue
        for axis, value in enumerate(axes):
            first = value.flat[0] if isinstance(value, np.ndarray) and value.size else value
            if isinstance(first, h5py.Reference):
                path = name_of(first)
                if path.startswith("/"):  # and not words for a reference that leads nowhere
                    names[axis] = posixpath.basename(path)
            elif isinstance(first, str | bytes) and first:
                names[axis] = decoded(first)
    return names if any(names) else []
