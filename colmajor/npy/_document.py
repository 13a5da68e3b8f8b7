"""Open, write and describe a whole .npy file. The format itself is set out in `_header.py`.

`NpyFile` is what `cm.read`, `cm.locate` and `cm.inspect` open. `WRITER` serves `cm.convert`, and
`reorder` rewrites a file in the other order, in a fixed amount of memory.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from colmajor._memory.blocks import memory_budget
from colmajor._memory.dtypes import DType
from colmajor._memory.strides import check_order
from colmajor._storage._runs import reserve
from colmajor._storage.copying import copy_array, writing_threads
from colmajor._storage.description import (
    DAMAGE_BYTES,
    SHOWN_BYTES,
    Description,
    Fields,
    Section,
    Span,
    Table,
    bytes_to_show,
    dtype_in_words,
)
from colmajor._storage.flat import LONG_RUN_BYTES, FlatArray, flat_facts
from colmajor._storage.model import Document
from colmajor._storage.origins import Permissions
from colmajor._storage.sources import File, Source, Window
from colmajor._storage.staging import staged
from colmajor._storage.text import as_fixed_text
from colmajor._storage.transfer import Permuted, Readable
from colmajor._storage.writing import Job, Writer
from colmajor._system import StrPath, as_path, progress
from colmajor._text import byte_size, counted, more
from colmajor.errors import FormatError, without_file
from colmajor.npy._header import (
    MAGIC,
    array_after,
    can_save,
    check_payload,
    encode_header,
    open_array,
    parse_header,
)

_SHOWN_FIELDS = 40
_PICKLE_PROTOCOL_OPCODE = 0x80
_DEFAULT_MEMORY = 48 << 20
_PLAIN_COPY_BYTES = 4 << 20  # the largest block for bytes that keep their order
# Names that suggest another format, which `reorder` refuses.
_OTHER_SUFFIXES = {
    ".csv",
    ".gz",
    ".h5",
    ".hdf",
    ".hdf5",
    ".idx",
    ".lmdb",
    ".mat",
    ".nc",
    ".npz",
    ".raw",
    ".safetensors",
    ".txt",
    ".zarr",
}


class NpyFile(Document):
    """An open .npy file, which holds one array with no name."""

    has_names = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = self.resources.enter_context(File.open(path))

    def array(self, name: str | None = None) -> FlatArray:
        """Return the array, which can read or locate any of its elements."""
        return open_array(self._file, self.path.name)

    def remainder(self) -> list[str]:
        """Report any bytes after the array: `np.save` may have been called twice on one file."""
        size = self.array().trailing_bytes().size
        return [f"the {byte_size(size)} after the array"] if size else []

    def describe(self, name: str | None = None) -> Description:
        return describe_npy(self._file, self.path.name)


# ---- Writing


def _write(job: Job) -> None:
    """Write the one array of a conversion as a .npy."""
    array = job.sole_array()
    job.write_flat([encode_header(array.dtype, array.shape, job.order == "F")])


WRITER = Writer(_write, can_save, takes={"order"}, represent=as_fixed_text)


def reorder(
    src: StrPath,
    dst: StrPath,
    order: Literal["C", "F"] = "C",
    *,
    memory: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write the array of a .npy to another, with its payload in the given order.

    The shape, the dtype and every value stay as they are. The result is the file that `np.save`
    writes for `np.load(src).copy(order)`, but the array is never in memory, and `dst` appears whole
    or not at all. Any bytes that follow the payload are carried over unchanged.

    Parameters
    ----------
    src, dst : str or os.PathLike
        They may be the same file, with `overwrite`. The disk must have space for both.
        `dst` is always a .npy, so the suffix of another format is a ValueError.
    order : {"C", "F"}
        "C" is row-major: what a reader that ignores `fortran_order` expects.
    memory : int, optional
        The bytes of scratch to use. The default is 48 MiB, for a file of any size.
    overwrite : bool
        Whether to replace `dst` if it exists.

    Raises
    ------
    FormatError
        If `src` is not a .npy, is cut off, or holds pickled objects.
    FileExistsError
        If `dst` exists, unless `overwrite` is set.

    See Also
    --------
    colmajor.convert : Write any file's arrays in another format, order or dtype.
    colmajor.reorder_in_place : Change the order of an array that is in memory.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.save("f.npy", np.array([[1, 2], [3, 4]], "u1", order="F"))
    >>> cm.npy.reorder("f.npy", "c.npy")
    >>> np.fromfile("f.npy", "u1", offset=128), np.fromfile("c.npy", "u1", offset=128)
    (array([1, 3, 2, 4], dtype=uint8), array([1, 2, 3, 4], dtype=uint8))
    """
    check_order(order)
    memory = memory_budget(memory, _DEFAULT_MEMORY)
    target = as_path(dst)
    if target.suffix.lower() in _OTHER_SUFFIXES:
        cure = "name it so, or use `convert` for another format"
        raise ValueError(f"{target}: `reorder` writes only .npy files: {cure}")
    with File.open(as_path(src)) as file:
        array = open_array(file)
        if array.dtype.hasobject:
            cause = "holds Python objects as a pickle, which is never loaded and has no order"
            raise FormatError(file.name, cause)
        # The source is closed before the rename, or Windows could not replace it.
        with staged(target, overwrite=overwrite, limit=Permissions(as_path(src))) as draft, file:
            _write_reordered(array, draft, order, memory)


def _write_reordered(array: FlatArray, path: Path, order: str, memory: int) -> None:
    """Write a new header, the payload in `order`, and then whatever followed the old payload."""
    header = encode_header(array.dtype, array.shape, order == "F")
    trailing = array.trailing_bytes()
    path.write_bytes(header)
    start, nbytes = len(header), array.nbytes + trailing.size
    with File.open(path, "r+") as file, progress(nbytes, "reorder") as bar:
        reserve(file.fileno(), start + nbytes)
        for source in (_payload_in_order(array, order, memory), _as_bytes(trailing)):
            target = FlatArray(file, start, source.shape, source.dtype, "C")
            budget = memory if isinstance(source, Permuted) else min(memory, _PLAIN_COPY_BYTES)
            copy_array(source, target, budget, writing_threads(budget, target.nbytes), bar.update)
            start += target.nbytes


def _payload_in_order(array: FlatArray, order: str, memory: int) -> Readable:
    """Return an array that, written in C order, gives the payload of `array` in `order`.

    An array in F order has the same bytes as its transpose in C order. So either change of order
    is one and the same step: take the payload as an array in C order, and reverse its axes.
    """
    shape = [side for side in array.shape if side != 1]  # such axes play no part in the layout
    if order == array.order or len(shape) < 2 or not array.nbytes:
        return _as_bytes(array.payload())
    if array.order == "F":
        shape.reverse()
    axes = list(reversed(range(len(shape))))
    itemsize = array.dtype.itemsize
    dtype: DType = np.dtype((np.void, itemsize))  # raw bytes, so that a record's padding moves too
    if 2 * itemsize > memory or itemsize >= LONG_RUN_BYTES:
        # Such an element may not fit the budget. As one more axis, of bytes, it can be split.
        axes.append(len(shape))
        shape.append(itemsize)
        dtype = np.dtype(np.uint8)
    return Permuted(FlatArray(array.source, array.start, tuple(shape), dtype, "C"), axes)


def _as_bytes(window: Window) -> FlatArray:
    """Return a range of a file as an array of bytes with one axis."""
    return FlatArray(window, 0, (window.size,), np.dtype(np.uint8))


# ---- Describing


def describe_npy(source: Source, name: str) -> Description:
    """Describe a .npy field by field, for `inspect`. Damage is listed, not raised.

    `source` may also be a member of a .npz, or a value in a database.
    """
    spans: list[Span] = []
    facts = {"size": byte_size(source.size or 0)}
    kind = "NumPy .npy"
    sections: list[Section] = []
    problems: tuple[str, ...] = ()
    try:
        header = parse_header(source, spans)
        kind += ", version {}.{}".format(*header.version)
        array = array_after(header, source)
        facts = flat_facts(array) | facts
        held = array.payload().size
        if held:
            data = array.payload().read(0, SHOWN_BYTES)
            spans.append(Span(array.start, held, "payload", _payload_in_words(array, data), data))
        if array.dtype.names:
            sections.append(_record_table(array.dtype))
        if array.nbytes and not array.dtype.hasobject:
            sections.append(array.preview())
        spare = check_payload(array).trailing_bytes()
        if spare.size:
            data = bytes_to_show(source, spare.start, SHOWN_BYTES)
            is_npy = data.startswith(MAGIC)
            what = "another .npy, saved to the same open file" if is_npy else "no array"
            spans.append(Span(spare.start, spare.size, "spare", f"after the payload: {what}", data))
    except FormatError as error:
        problems = (without_file(error),)
        offset = error.offset or 0
        data = bytes_to_show(source, offset, DAMAGE_BYTES)
        _add_damage(spans, Span(offset, len(data), "damage", problems[0], data, damaged=True))
    return Description(name, kind, facts, (Fields("Fields", tuple(spans)), *sections), problems)


def _add_damage(spans: list[Span], damage: Span) -> None:
    """Append the span of the damage, or nest it in the last span if that is where it lies."""
    end = spans[-1].offset + spans[-1].length if spans else 0
    if not spans or damage.offset >= end:
        spans.append(damage)
        return
    parts = [part for part in spans[-1].children if part.offset + part.length <= damage.offset]
    data = damage.data[: end - damage.offset]
    parts.append(dataclasses.replace(damage, length=len(data), data=data))
    spans[-1] = dataclasses.replace(spans[-1], children=tuple(parts))


def _payload_in_words(array: FlatArray, data: bytes) -> str:
    """Say what the payload is, given its first bytes."""
    if array.dtype.hasobject:
        names_protocol = len(data) > 1 and data[0] == _PICKLE_PROTOCOL_OPCODE
        protocol = f" (protocol {data[1]})" if names_protocol else ""
        return f"a pickle{protocol} of Python objects; not loaded, since a pickle can run any code"
    elements = counted(math.prod(array.shape), "element")
    return f"{elements} of {counted(array.dtype.itemsize, 'byte')}, in {array.order} order"


class _RecordPart(NamedTuple):
    """One field of a record, or the padding between two."""

    depth: int
    name: str
    offset: int
    length: int
    dtype: np.dtype[Any] | None = None  # None for padding
    title: object = None


def _record_parts(record: np.dtype[Any], start: int = 0, depth: int = 0) -> Iterator[_RecordPart]:
    """Yield where each field of a record lies, nested fields and padding included."""
    assert record.names is not None
    assert record.fields is not None
    end = 0
    for name in record.names:
        field, offset, *title = record.fields[name]
        if offset > end:
            yield _RecordPart(depth, "(padding)", start + end, offset - end)
        yield _RecordPart(depth, name, start + offset, field.itemsize, field, *title)
        if field.base.names:
            yield from _record_parts(field.base, start + offset, depth + 1)
        end = offset + field.itemsize
    if record.itemsize > end:
        yield _RecordPart(depth, "(padding)", start + end, record.itemsize - end)


def _record_table(dtype: np.dtype[Any]) -> Table:
    """Return the table that shows the layout of one element of a structured dtype."""
    parts = _record_parts(dtype)
    shown = list(itertools.islice(parts, _SHOWN_FIELDS))
    hidden = sum(part.dtype is not None for part in parts)
    rows = []
    for part in shown:
        meaning = "unused" if part.dtype is None else dtype_in_words(part.dtype)
        titled = "" if part.title is None else f"; titled {part.title!r}"
        rows.append((part.name, str(part.offset), str(part.length), meaning + titled))
    columns = ("field", "offset", "bytes", "meaning")
    depths = tuple(part.depth for part in shown)
    return Table("One record", columns, tuple(rows), depths, more(hidden, "field"))
