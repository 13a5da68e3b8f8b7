"""Compare two files at three levels: their bytes, their headers' fields, and their values."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._paths import StrPath, as_path
from colmajor._progress import progress
from colmajor._text import counted
from colmajor.errors import FormatError
from colmajor.tools import _stored
from colmajor.tools._difference import Difference
from colmajor.tools._recognise import Format, UnknownFormatError, recognise
from colmajor.tools._stored import Contents, FlatArray, Stored, StoredArray, UnreadableError
from colmajor.tools._values import Advance, comparable, is_transpose, mismatch

_CONTAINERS = (Format.NPZ, Format.HDF5, Format.KERAS_HDF5)
_SINGLE_ARRAYS = (Format.NPY, Format.IDX)
_IN_EVERY_FORMAT = ("format", "descr", "fortran_order", "shape")
_MOST_SHOWN = 8  # elements of a payload that is spelt out in full


def diff(
    path_a: StrPath, path_b: StrPath, *, dataset: str | tuple[str, str] | None = None
) -> Difference:
    """Say how two files differ, and whether their arrays are equal all the same.

    The files are read in blocks, so their size is no limit. Each may be a .npy, .npz, IDX or HDF5
    file, and they need not be of one format. The arrays in two .npz or HDF5 files are paired by
    name. Two Caffe databases are compared record by record, and any other files byte by byte.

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
        `unequal_count`, `first_index` and `members`.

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
    kinds = _kind(paths[0]), _kind(paths[1])
    datasets = dataset if isinstance(dataset, tuple | list) else (dataset, dataset)
    if dataset is not None and not set(kinds) & set(_CONTAINERS):
        raise ValueError(f"`dataset` is for HDF5 and .npz, but {paths[0]} and {paths[1]} are not")
    names = _names(*paths)
    with ExitStack() as stack:
        advance = stack.enter_context(progress(None, "diff")).update
        if kinds == (Format.CAFFE, Format.CAFFE):
            from colmajor.tools._diff_records import diff_records

            return diff_records(paths, names, advance)
        if not set(kinds) <= {*_CONTAINERS, *_SINGLE_ARRAYS}:
            return _with_bytes(Difference(names, identical=False), paths, advance)
        a, b = (_contents(*side, stack) for side in zip(paths, kinds, datasets, strict=True))
        if dataset is not None:
            (open_a,), (open_b,) = a.values(), b.values()
            return _compare_members(open_a, open_b, names, advance)
        difference = _with_bytes(Difference(names, identical=False), paths, advance)
        if difference.identical:
            same = {"header_differs": False, "payload_differs": False, "values_equal": True}
            return dataclasses.replace(difference, **same)  # type: ignore[arg-type]
        if set(kinds) <= set(_CONTAINERS):
            found = _compare_contents(a, b, names, advance)
        else:
            found = _compare_sole_arrays(a, b, names, advance)
        notes = found.notes + difference.notes
        return dataclasses.replace(
            found, names=names, identical=False, first_byte=difference.first_byte, notes=notes
        )


def _kind(path: Path) -> Format | None:
    try:
        return recognise(path)
    except UnknownFormatError:
        return None


def _names(a: Path, b: Path) -> tuple[str, str]:
    """The files' own names; with the nearest folders that tell them apart, if it takes that."""
    pairs = zip_longest(reversed(a.parts), reversed(b.parts))
    depth = next((depth for depth, (x, y) in enumerate(pairs, 1) if x != y), 1)
    return Path(*a.parts[-depth:]).as_posix(), Path(*b.parts[-depth:]).as_posix()


def _contents(path: Path, kind: Format | None, dataset: str | None, stack: ExitStack) -> Contents:
    if kind in _SINGLE_ARRAYS:
        array = (_stored.npy_array if kind is Format.NPY else _stored.idx_array)(path, stack)
        return {"": lambda: array}
    if kind is Format.NPZ:
        return _stored.npz_contents(path, dataset, stack)
    from colmajor.tools._stored_hdf5 import hdf5_contents

    try:
        return hdf5_contents(path, dataset, stack)
    except UnreadableError as error:
        raise FormatError(path, str(error)) from None


def _with_bytes(difference: Difference, paths: tuple[Path, Path], advance: Advance) -> Difference:
    with paths[0].open("rb") as a, paths[1].open("rb") as b:
        steps_a, steps_b = (iter(partial(file.read, _stored.STEP_BYTES), b"") for file in (a, b))
        found = _first_difference(steps_a, steps_b, advance)
    if found is None:
        return dataclasses.replace(difference, identical=True)
    offset, *values = found
    contrast = " against ".join(value.hex() or "the end of the file" for value in values)
    notes = [f"first differing byte: {offset} ({offset:#x}), {contrast}"]
    size_a, size_b = (path.stat().st_size for path in paths)
    if size_a != size_b:
        notes.append(f"size: {size_a:,} against {counted(size_b, 'byte')}")
    return dataclasses.replace(difference, first_byte=offset, notes=tuple(notes))


def _first_difference(
    a: Iterable[bytes], b: Iterable[bytes], advance: Advance
) -> tuple[int, bytes, bytes] | None:
    """The offset and the two bytes, for streams that come in steps of one size."""
    offset = 0
    for left, right in zip_longest(a, b, fillvalue=b""):
        if left != right:
            common = min(len(left), len(right))
            unequal = np.frombuffer(left, "u1", common) != np.frombuffer(right, "u1", common)
            at = int(unequal.argmax()) if unequal.any() else common
            return offset + at, left[at : at + 1], right[at : at + 1]
        offset += len(left)
        advance(len(left))
    return None


def _compare_contents(
    a: Contents, b: Contents, names: tuple[str, str], advance: Advance
) -> Difference:
    members = {}
    verdicts = []
    for name in {**a, **b}:
        if name in a and name in b:
            member = _compare_members(a[name], b[name], names, advance)
            if member.values_equal is not None or member.notes:  # two groups have no values
                verdicts.append(member.values_equal)
        elif name == "/":  # the other file is a .npz
            continue
        else:
            note = f"only in {names[0] if name in a else names[1]}"
            member = Difference(names, identical=False, notes=(note,))
            if _may_be_array(a.get(name) or b[name]):
                verdicts.append(False)
        if member:
            members[name] = member
    if False in verdicts:
        equal, note = False, "the files do not hold the same arrays"
    elif None in verdicts:
        equal, note = None, "the arrays that could be compared are equal"
    else:
        equal, note = True, "all the arrays are equal all the same"
    return Difference(names, identical=False, values_equal=equal, members=members, notes=(note,))


def _may_be_array(open_member: Callable[[], Stored]) -> bool:
    try:
        return isinstance(open_member(), StoredArray)
    except UnreadableError:
        return True


def _compare_sole_arrays(
    a: Contents, b: Contents, names: tuple[str, str], advance: Advance
) -> Difference:
    """One file is a single array. If the other holds just one too, there is no need to name it."""
    sole = []
    for contents, name in zip((a, b), names, strict=True):
        arrays = [member for member in contents.values() if _may_be_array(member)]
        if len(arrays) != 1:
            note = f"{name} holds {counted(len(arrays), 'array')}: name one with `dataset`"
            return Difference(names, identical=False, notes=(note,))
        sole.append(arrays[0])
    return _compare_members(sole[0], sole[1], names, advance)


def _compare_members(
    open_a: Callable[[], Stored],
    open_b: Callable[[], Stored],
    names: tuple[str, str],
    advance: Advance,
) -> Difference:
    try:
        a, b = open_a(), open_b()
    except UnreadableError as error:
        return Difference(names, identical=False, notes=(str(error),))
    one_format = a.fields.get("format") == b.fields.get("format")
    keys = {**a.fields, **b.fields} if one_format else _IN_EVERY_FORMAT
    pairs = {key: (a.fields.get(key, "absent"), b.fields.get(key, "absent")) for key in keys}
    fields = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    found: dict[str, Any] = {"fields": fields}
    notes: list[str] = []
    if isinstance(a, FlatArray) and isinstance(b, FlatArray):
        first = _first_difference(a.payload(), b.payload(), advance)
        found |= {"header_differs": a.head != b.head, "payload_differs": first is not None}
        if a.head != b.head and not fields:
            notes.append("the headers say the same, with other spelling or spacing")
        if first:
            notes.append(_payloads_in_words(a, b, first[0]))
        same = not (first or fields or a.head != b.head)
        if not first and (a.shape, a.dtype, a.order) == (b.shape, b.dtype, b.order):
            found |= {"values_equal": True, "unequal_count": 0}
    else:
        same = not fields
    if isinstance(a, StoredArray) and isinstance(b, StoredArray):
        try:
            if "values_equal" not in found:
                notes.extend(_compare_values(a, b, found, advance))
        except UnreadableError as error:
            notes.append(f"the values were not compared: {error}")
        same = same and bool(found.get("values_equal"))
        if found.get("values_equal") and not same:
            notes.append("the arrays are equal all the same")
    elif isinstance(a, StoredArray) or isinstance(b, StoredArray):
        found["values_equal"] = same = False
    return Difference((a.name, b.name), same, notes=tuple(notes), **found)


def _compare_values(
    a: StoredArray, b: StoredArray, found: dict[str, Any], advance: Advance
) -> Iterator[str]:
    """Put the findings in `found`, and yield them in words."""
    for array in (a, b):
        if isinstance(array, FlatArray) and array.dtype.hasobject:
            raise UnreadableError(f"{array.name} holds a pickle, which is never loaded")
    if not comparable(a.dtype, b.dtype):
        found["values_equal"] = False
        yield "the arrays are not equal: their elements are of different kinds"
        return
    if a.shape != b.shape:
        found["values_equal"] = False
        yield "the arrays are not equal: their shapes differ"
    elif unequal := mismatch(a, b, advance):
        count, index, (left, right) = unequal
        found |= {"values_equal": False, "unequal_count": count, "first_index": index}
        yield (
            f"the arrays are not equal in {count:,} of {counted(math.prod(a.shape), 'element')}, "
            f"first at {list(index)}: {left} against {right}"
        )
    else:
        found |= {"values_equal": True, "unequal_count": 0}
        return
    if is_transpose(a, b):
        yield "each array is the transpose of the other"


def _payloads_in_words(a: FlatArray, b: FlatArray, offset: int) -> str:
    """Spell small payloads out, in the order in which their elements lie in the file."""
    if all(x.dtype.kind in "biuf" and 0 < math.prod(x.shape) <= _MOST_SHOWN for x in (a, b)):
        left, right = (
            " ".join(map(str, np.frombuffer(b"".join(x.payload()), x.dtype))) for x in (a, b)
        )
        if left != right:
            return f"payload: {left} against {right}"
    return f"the payloads first differ at their byte {offset:,}"
