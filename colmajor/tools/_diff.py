"""Compare two files at three levels: their bytes, their headers' fields, and their values."""

import heapq
import itertools
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from colmajor._paths import StrPath, as_path
from colmajor._progress import progress
from colmajor._text import counted
from colmajor.storage import (
    Advance,
    Document,
    File,
    Link,
    RecordStore,
    StoredArray,
    UnknownFormatError,
    UnreadableError,
)
from colmajor.tools._diff_entries import compare_entries, first_difference
from colmajor.tools._difference import Difference, noted
from colmajor.tools._formats import recognise
from colmajor.tools._pairs import Opener, pairs

Names = tuple[str, str]

_INCOMPLETE = "no difference was found in the values that could be compared"
_MAX_RECORDS = 10  # that are kept and shown; the rest are only counted


def diff(
    path_a: StrPath, path_b: StrPath, *, dataset: str | tuple[str, str] | None = None
) -> Difference:
    """Say how two files differ, and whether their arrays are equal all the same.

    The files are read in blocks, so their size is no limit. Each may be a .npy, .npz, IDX, HDF5 or
    Keras file, and they need not be of one format. Where both hold many arrays, those are paired by
    name. Two databases are compared record by record, and any other files byte by byte.

    Parameters
    ----------
    path_a, path_b : str or os.PathLike
    dataset : str or pair of str, optional
        Compare only this array of an HDF5 file or a .npz. A pair names one in each file.

    Returns
    -------
    Difference
        It prints as a report, and is true if the files differ. Its attributes are `identical`,
        `first_byte`, `header_differs`, `payload_differs`, `fields`, `values_equal`,
        `unequal_count`, `first_index`, `members` and `not_compared`.

    Raises
    ------
    FormatError
        If either file is of one of these formats, and is damaged.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> a = np.array([[1, 2], [3, 4]], "<i8")
    >>> np.save("c.npy", a)
    >>> np.save("f.npy", np.asfortranarray(a))
    >>> cm.diff("c.npy", "f.npy")
    c.npy and f.npy differ in both header and payload
      fortran_order: False against True
      payload: 1 2 3 4 against 1 3 2 4
      the arrays are equal all the same
      first differing byte: 44 (0x2c), 46 against 54
    >>> cm.diff("c.npy", "f.npy").values_equal
    True
    """
    paths = as_path(path_a), as_path(path_b)
    names = _names(*paths)
    with ExitStack() as stack:
        a, b = (_open(path, stack) for path in paths)
        advance = stack.enter_context(progress(None, "diff")).update
        if dataset is not None:
            if not (a and b and (a.has_names or b.has_names)):
                both = f"{paths[0]} and {paths[1]}"
                raise ValueError(f"`dataset` is for files of named arrays, but {both} are not")
            name_a, name_b = dataset if isinstance(dataset, tuple | list) else (dataset, dataset)
            return compare_entries(
                partial(a.array, name_a), partial(b.array, name_b), names, advance
            )
        if isinstance(a, RecordStore) and isinstance(b, RecordStore):
            return _with_unread(_compare_records(a, b, names, advance), a, b)
        by_bytes = _compare_files(paths, names, advance)
        if not (a and b) or isinstance(a, RecordStore) or isinstance(b, RecordStore):
            return by_bytes
        if by_bytes.identical:
            return _compare_twins(a, b, names, advance)
        if a.has_names and b.has_names:
            found = _compare_documents(a, b, None, names, advance)
        else:
            found = _compare_sole_arrays(a, b, names, advance)
        found = replace(found, names=names, identical=False, first_byte=by_bytes.first_byte)
        found = _with_unread(found, a, b)
        return replace(found, notes=found.notes + by_bytes.notes)


def _open(path: Path, stack: ExitStack) -> Document | None:
    try:
        return stack.enter_context(recognise(path).open(path))
    except UnknownFormatError:
        return None


def _names(a: Path, b: Path) -> Names:
    """The files' own names; with the nearest folders that tell them apart, if it takes that."""
    parts = itertools.zip_longest(reversed(a.parts), reversed(b.parts))
    depth = next((depth for depth, (x, y) in enumerate(parts, 1) if x != y), 1)
    return Path(*a.parts[-depth:]).as_posix(), Path(*b.parts[-depth:]).as_posix()


def _compare_files(paths: tuple[Path, Path], names: Names, advance: Advance) -> Difference:
    if any(path.is_dir() for path in paths):  # a folder has no bytes of its own
        return Difference(names, identical=False)
    with File.open(paths[0]) as a, File.open(paths[1]) as b:
        offset = first_difference(a, b, advance)
        if offset is None:
            return Difference(names, identical=True)
        left, right = (file.read(offset, 1).hex() or "the end of the file" for file in (a, b))
    notes = [f"first differing byte: {offset} ({offset:#x}), {left} against {right}"]
    if a.size != b.size:
        notes.append(f"size: {a.size:,} against {counted(b.size, 'byte')}")
    return Difference(names, identical=False, first_byte=offset, notes=tuple(notes))


def _compare_twins(a: Document, b: Document, names: Names, advance: Advance) -> Difference:
    """The files have the same bytes, so only what they keep in other files can differ."""
    found = _compare_documents(a, b, {*a.elsewhere(), *b.elsewhere()}, names, advance)
    if found.members:
        return noted(found, "the files have the same bytes, but keep data in other files")
    return Difference(names, True, header_differs=False, payload_differs=False, values_equal=True)


def _compare_documents(
    a: Document, b: Document, only: set[str] | None, names: Names, advance: Advance
) -> Difference:
    """Pair the entries by name. Only those that are not the same become members."""
    members = {}
    for name, left, right in pairs(a.entries(), b.entries(), only):
        if left and right:
            members[name] = compare_entries(left, right, names, advance)
        elif name != "/" and (alone := left or right):  # not every format lists the file itself
            members[name] = _alone(alone, names, alone is right)
    members = {name: member for name, member in members.items() if member}
    if any(member.values_equal is False for member in members.values()):
        equal, note = False, "the files do not hold the same arrays"
    elif any(member.not_compared for member in members.values()):
        equal, note = None, _INCOMPLETE
    else:
        equal, note = True, "all the arrays are equal all the same"
    return Difference(names, identical=False, values_equal=equal, members=members, notes=(note,))


def _alone(open_entry: Opener, names: Names, side: int) -> Difference:
    equal = False if _may_be_array(open_entry) else None
    return Difference(names, False, values_equal=equal, notes=(f"only in {names[side]}",))


def _may_be_array(open_entry: Opener) -> bool:
    try:
        return isinstance(open_entry(), StoredArray | Link)
    except UnreadableError:
        return True


def _compare_sole_arrays(a: Document, b: Document, names: Names, advance: Advance) -> Difference:
    """One file is a single array. If the other holds just one too, there is no need to name it."""
    sole = []
    for document, name in zip((a, b), names, strict=True):
        arrays = list(filter(_may_be_array, document.entries().values()))
        if len(arrays) != 1:
            note = f"{name} holds {counted(len(arrays), 'array')}: name one with `dataset`"
            return Difference(names, identical=False, notes=(note,))
        sole += arrays
    return compare_entries(sole[0], sole[1], names, advance)


def _compare_records(a: RecordStore, b: RecordStore, names: Names, advance: Advance) -> Difference:
    """The files of two databases differ even when their records are the same."""
    members: dict[str, Difference] = {}
    total = unequal = 0
    # Both come in the order of their keys, so one pass pairs them up.
    records = heapq.merge(
        ((key, 0, value) for key, value in a.records()),
        ((key, 1, value) for key, value in b.records()),
    )
    for key, group in itertools.groupby(records, lambda record: record[0]):
        values = {side: value for _, side, value in group}
        total += 1
        advance(len(values.get(0, b"")))
        if values.get(0) == values.get(1):
            continue
        unequal += 1
        if unequal <= _MAX_RECORDS:
            label = b"/".join(key).decode(errors="surrogateescape")
            if len(values) == 2:
                fields, notes = a.contrast(values[0], values[1])
            else:
                fields, notes = {}, (f"only in {names[min(values)]}",)
            members[label] = Difference(names, identical=False, fields=fields, notes=notes)
    found = Difference(names, not unequal, values_equal=not unequal, unequal_count=unequal)
    note = f"not the same in {unequal:,} of {counted(total, 'record')}"
    return replace(found, members=members, notes=(note,)) if unequal else found


def _with_unread(found: Difference, a: Document, b: Document) -> Difference:
    """Withdraw an "equal" that does not cover all of both files."""
    sides = zip(found.names, (a, b), strict=True)
    unread = [f"in {name}, {what}" for name, document in sides for what in document.unread()]
    if unread and found.values_equal:
        found = replace(found, identical=False, values_equal=None, notes=(_INCOMPLETE,))
    return replace(found, not_compared=(*found.not_compared, *unread))
