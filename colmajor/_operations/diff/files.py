"""Compare two files at three levels: their bytes, their headers' fields, and their values.

Pair the entries of two documents by name, as a reader who follows their links would.
"""

import heapq
import itertools
import os
from collections import defaultdict, deque
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from colmajor._memory.equality import Tolerance
from colmajor._operations.diff.arrays import Opener, Settings, compare_entries, first_difference
from colmajor._operations.diff.result import Difference, with_note
from colmajor._storage.derived import Subgroup, array_or_group
from colmajor._storage.flat import FlatArray
from colmajor._storage.identify import UnknownFormatError
from colmajor._storage.model import Document, Entry, Link, RecordStore, StoredArray, UnreadableError
from colmajor._storage.sources import File
from colmajor._system import as_path, progress
from colmajor._text import counted
from colmajor.formats._registry import document_of, pair_of

Names = tuple[str, str]  # of the two files, for the report
Parts = tuple[str, ...]  # the name of an entry, split at its slashes

_INCOMPLETE = "no difference was found in the values that could be compared"
_MAX_RECORDS = 10  # that are kept and shown; the rest are only counted


def diff(
    path_a: Any,
    path_b: Any,
    *,
    dataset: str | tuple[str, str] | None = None,
    stored: bool = False,
    rtol: float = 0,
    atol: float = 0,
) -> Difference:
    """Say how two files differ, and whether their arrays are equal all the same.

    The files are read in blocks, so their size is no limit. They may be of any two formats.
    Where both hold many arrays, those are paired by name. Two databases are compared by
    their records, and files of no known format byte by byte.

    Where values differ, a transpose is found at any size, and other layout mistakes in arrays of up
    to 64 MiB. That search stops after 20 arrays in which it found none. Databases are compared with
    no tolerance. To compare across orders, a compressed array may be unpacked to a temporary file.

    Parameters
    ----------
    path_a, path_b : str, os.PathLike or Raw
    dataset : str or pair of str, optional
        Compare only this array or group of a file that holds several. A pair names one in each.
    stored : bool
        Compare the values that lie in the files, and not those that `read` gives.
    rtol, atol : float
        A number of the first file counts as equal within `atol + rtol * abs(b)` of the second's.

    Returns
    -------
    Difference
        It prints as a report, and is true if the files differ. Its attributes are `identical`,
        `first_byte`, `header_differs`, `payload_differs`, `fields`, `values_equal`,
        `unequal_count`, `first_index`, `max_error`, `max_error_index`, `cure`, `members` and
        `not_compared`.

    Raises
    ------
    FormatError
        If either file is of a known format, and is damaged.

    See Also
    --------
    diagnose : Name the layout mistake that scrambled one array.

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
      first differing byte: 44 (0x2c), 0x46 against 0x54
    >>> cm.diff("c.npy", "f.npy").values_equal
    True
    """
    tolerance, subjects = Tolerance(rtol, atol), (path_a, path_b)
    with ExitStack() as stack:
        a, b = (_open(subject, stored, stack) for subject in subjects)
        paths = a.path if a else as_path(path_a), b.path if b else as_path(path_b)
        names = _short_names(*paths)
        settings = Settings(tolerance, stored, stack.enter_context(progress(None, "diff")).update)
        # A `Raw` is more than its file: the same bytes may be two different arrays.
        has_raw = not all(isinstance(subject, str | os.PathLike) for subject in subjects)
        if a and b and (has_raw or (dataset is not None and (a.has_names or b.has_names))):
            return _compare_named(a, b, pair_of(dataset), names, settings)
        if dataset is not None:
            both = f"{paths[0]} and {paths[1]}"
            raise ValueError(f"`dataset` is for files of named arrays, but {both} are not")
        if isinstance(a, RecordStore) and isinstance(b, RecordStore):
            return _with_unread(_compare_records(a, b, names, settings), a, b)
        by_bytes = _compare_files(paths, names, settings)
        if not (a and b):
            return by_bytes
        if by_bytes.identical:
            return _compare_same_bytes(a, b, names, settings)
        if a.has_names and b.has_names:
            found = _compare_documents(a, b, None, names, settings)
        else:
            found = _compare_sole_arrays(a, b, names, settings)
        found = replace(found, names=names, identical=False, first_byte=by_bytes.first_byte)
        found = _with_unread(found, a, b)
        return replace(found, notes=found.notes + by_bytes.notes)


def _open(subject: object, stored: bool, stack: ExitStack) -> Document | None:
    """Open a file until `stack` closes. Return None if its format is not known."""
    try:
        document = stack.enter_context(document_of(subject))
    except UnknownFormatError:
        return None
    document.check()
    return document if stored else document.interpreted()


def _compare_named(
    a: Document,
    b: Document,
    datasets: tuple[str | None, str | None],
    names: Names,
    settings: Settings,
) -> Difference:
    """Compare one array of each file, or one group of each."""
    with suppress(UnreadableError):  # which the comparison of arrays reports
        left, right = map(array_or_group, (a, b), datasets)
        if isinstance(left, Subgroup) and isinstance(right, Subgroup):
            found = _compare_documents(left, right, None, names, settings)
            found = _with_unread(found, left, right)
            return replace(found, identical=not (found.members or found.not_compared))
    open_a, open_b = partial(a.array, datasets[0]), partial(b.array, datasets[1])
    return compare_entries(open_a, open_b, names, settings)


def _short_names(a: Path, b: Path) -> Names:
    """Return the names of two files, with as many folders as it takes to tell them apart."""
    parts = itertools.zip_longest(reversed(a.parts), reversed(b.parts))
    depth = next((depth for depth, (x, y) in enumerate(parts, 1) if x != y), 1)
    return Path(*a.parts[-depth:]).as_posix(), Path(*b.parts[-depth:]).as_posix()


def _compare_files(paths: tuple[Path, Path], names: Names, settings: Settings) -> Difference:
    """Compare two files, or two folders, byte by byte."""
    if all(path.is_dir() for path in paths):
        return _compare_folders(paths, names, settings)
    if any(path.is_dir() for path in paths):
        return Difference(names, identical=False, notes=("one is a file, and the other a folder",))
    with File.open(paths[0]) as a, File.open(paths[1]) as b:
        offset = first_difference(a, b, settings.advance)
        if offset is None:
            return Difference(names, identical=True)
        found = (file.read(offset, 1) for file in (a, b))
        left, right = (f"0x{byte.hex()}" if byte else "the end of the file" for byte in found)
    notes = [f"first differing byte: {offset} ({offset:#x}), {left} against {right}"]
    if a.size != b.size:
        notes.append(f"size: {a.size:,} against {counted(b.size, 'byte')}")
    return Difference(names, identical=False, first_byte=offset, notes=tuple(notes))


def _compare_folders(paths: tuple[Path, Path], names: Names, settings: Settings) -> Difference:
    """Compare the files in two folders byte by byte, up to the first that differs."""
    a, b = ({x.name: x for x in sorted(path.iterdir())} for path in paths)
    for name in a | b:
        if name not in a or name not in b:
            note = f"{name} is only in {names[0] if name in a else names[1]}"
        elif a[name].resolve() in paths[0].resolve().parents or a[name].samefile(paths[0]):
            continue  # a link back to a folder that is being compared
        elif found := _compare_files((a[name], b[name]), names, settings):
            note = f"{name}/{found.notes[0]}" if a[name].is_dir() else f"{name} has other bytes"
        else:
            continue
        return Difference(names, identical=False, notes=(note,))
    return Difference(names, identical=True)


def _compare_same_bytes(a: Document, b: Document, names: Names, settings: Settings) -> Difference:
    """Compare two files that have the same bytes.

    Their values are equal, unless some lie in other files or are missing from both.
    """
    external = {*a.external_entries(), *b.external_entries()}
    doubtful = {name for name, open_entry in a.entries().items() if not _is_whole(open_entry)}
    found = _compare_documents(a, b, external | doubtful, names, settings)
    found = _with_unread(found, a, b) if external else found
    if found.members or found.not_compared:
        why = "keep data in other files" if external else "not all of it can be read"
        return with_note(found, f"the files have the same bytes, but {why}")
    return Difference(names, True, header_differs=False, payload_differs=False, values_equal=True)


def _is_whole(open_entry: Opener) -> bool:
    """Is all the data of an entry there? If its file is cut off, raise FormatError."""
    try:
        entry = open_entry()
        if isinstance(entry, StoredArray):
            entry.prepare([range(length) for length in entry.shape])
            # A stream shows a cut only at its end.
            if isinstance(entry, FlatArray) and entry.nbytes:
                entry.values_in(tuple(slice(length - 1, length) for length in entry.shape))
            entry.verify()
    except UnreadableError:
        return False
    return True


def _compare_documents(
    a: Document, b: Document, only: set[str] | None, names: Names, settings: Settings
) -> Difference:
    """Compare the entries of two files by name: all of them, or those in `only`.

    The entries that differ become the `members` of the result.
    """
    members = {}
    for name, left, right in _paired_entries(a.entries(), b.entries(), only):
        if left and right:
            members[name] = compare_entries(left, right, names, settings)
        elif name == "/":
            continue  # not every format lists the file itself
        elif left:
            members[name] = _unpaired(left, names, names[0])
        elif right:
            members[name] = _unpaired(right, names, names[1])
    members = {name: member for name, member in members.items() if member}
    errors = {name: x.max_error for name, x in members.items() if x.max_error is not None}
    if any(member.values_equal is False for member in members.values()):
        equal, note = False, "the files do not hold the same arrays"
    elif any(member.not_compared for member in members.values()):
        equal, note = None, _INCOMPLETE
    else:
        how = "within the tolerance" if errors else "all the same"
        equal, note = True, f"all the arrays are equal {how}"
    found = Difference(names, identical=False, values_equal=equal, members=members, notes=(note,))
    if not errors:
        return found
    worst = max(errors, key=errors.__getitem__)
    found = replace(found, max_error=errors[worst], max_error_index=members[worst].max_error_index)
    words = f"the largest error of all is {errors[worst]:.3g}, in {worst!r}"
    return with_note(found, words) if len(errors) > 1 else found


def _unpaired(open_entry: Opener, names: Names, holder: str) -> Difference:
    """Return the difference for an entry that is only in the file named `holder`."""
    equal = False if _may_be_array(open_entry) else None
    return Difference(names, identical=False, values_equal=equal, notes=(f"only in {holder}",))


def _may_be_array(open_entry: Opener) -> bool:
    """Return whether an entry is an array, or might be: a link, or something unreadable."""
    try:
        return isinstance(open_entry(), StoredArray | Link)
    except UnreadableError:
        return True


def _compare_sole_arrays(a: Document, b: Document, names: Names, settings: Settings) -> Difference:
    """Compare the only array of each file, where at least one file has no names for arrays."""
    sole = []
    for document, name in zip((a, b), names, strict=True):
        arrays = list(filter(_may_be_array, document.entries().values()))
        if len(arrays) != 1:
            note = f"{name} holds {counted(len(arrays), 'array')}: name one with `dataset`"
            return Difference(names, identical=False, notes=(note,))
        sole += arrays
    return compare_entries(sole[0], sole[1], names, settings)


def _compare_records(
    a: RecordStore, b: RecordStore, names: Names, settings: Settings
) -> Difference:
    """Compare two databases record by record. Their files differ even if the records do not."""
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
        settings.advance(len(values.get(0, b"")))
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
    """Return `found`, with what could not be read. If there is any, "equal" is withdrawn."""
    sides = zip(found.names, (a, b), strict=True)
    unread = [f"in {name}, {what}" for name, document in sides for what in document.unread()]
    if unread and found.values_equal:
        found = replace(found, identical=False, values_equal=None, notes=(_INCOMPLETE,))
    return replace(found, not_compared=(*found.not_compared, *unread))


def _paired_entries(
    a: Mapping[str, Opener], b: Mapping[str, Opener], only: Container[str] | None
) -> Iterator[tuple[str, Opener | None, Opener | None]]:
    """Yield each name, with an opener for its entry in each file, or None where it is absent.

    Links are followed as a reader would follow them. Where one name leads to two different groups,
    their members are paired under that name too. Each pair of groups is entered once, so cycles
    end. `only` leaves out the names that are known to be alike.
    """
    left, right = _Tree(a), _Tree(b)
    # Each item is a name, and the place that it leads to in either file.
    queue: deque[tuple[Parts, Parts, Parts]] = deque([((), (), ())])
    entered = set()
    while queue:
        parts, left_parts, right_parts = queue.popleft()
        name = "/".join(parts) if parts else "/"
        readable = True
        if only is None or name in only or left_parts != right_parts:
            open_a, open_b = left.opener(left_parts), right.opener(right_parts)
            if open_a or open_b:
                yield name, open_a, open_b
            try:
                if open_a and open_b:
                    entry_a, entry_b = open_a(), open_b()
                    left_parts = _target_of(entry_a, left_parts)
                    right_parts = _target_of(entry_b, right_parts)
            except UnreadableError:
                readable = False
        is_same_link = left_parts == right_parts and left_parts != parts
        if is_same_link or (left_parts, right_parts) in entered:
            continue  # these are paired under another name
        entered.add((left_parts, right_parts))
        in_a, in_b = left.members[left_parts], right.members[right_parts]
        for part in in_a | in_b:
            if readable or (part in in_a and part in in_b):  # else it may only seem absent
                queue.append(((*parts, part), (*left_parts, part), (*right_parts, part)))


def _split_name(name: str) -> Parts:
    """Return the parts of an entry's name. The root has none."""
    return () if name == "/" else tuple(name.split("/"))


class _Tree:
    """The entries of a file as a tree, in which `members` lists the children of each group."""

    def __init__(self, entries: Mapping[str, Opener]) -> None:
        self._entries = {_split_name(name): opener for name, opener in entries.items()}
        self.members: dict[Parts, dict[str, None]] = defaultdict(dict)  # each an ordered set
        for parts in self._entries:
            for depth, part in enumerate(parts):
                self.members[parts[:depth]][part] = None

    def opener(self, parts: Parts) -> Opener | None:
        """Return a function that opens an entry at most once, or None if there is no such entry."""
        return cache(self._entries[parts]) if parts in self._entries else None


def _target_of(entry: Entry, parts: Parts) -> Parts:
    """Return the place that a link leads to. For any other entry that is its own, `parts`."""
    return _split_name(entry.target) if isinstance(entry, Link) else parts
