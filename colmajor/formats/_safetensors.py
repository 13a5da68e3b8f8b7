"""The safetensors format: named tensors, as a JSON header and then their bytes.

======  ======  ===================================================================
offset  bytes   field
======  ======  ===================================================================
0       8       the header's length, little-endian: at most 100,000,000
8       length  the header: a JSON object in UTF-8, which may be padded with spaces
then    rest    the data
======  ======  ===================================================================

Each key of the header names a tensor, whose `data_offsets` count from the start of the data::

    {"bias": {"dtype": "F32", "shape": [10], "data_offsets": [0, 40]}}

The one other key, ``__metadata__``, maps strings to strings. Elements are little-endian and in C
order. The tensors cover the data with no hole and no overlap, and no key comes twice.

A large checkpoint is cut into shards. Its index, ``model.safetensors.index.json``, has a
``weight_map`` from each tensor's name to the name of its shard, which lies beside the index. A
checkpoint's folder holds such an index, or else one file.
"""

import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from colmajor._memory.dtypes import DType, as_dtype
from colmajor._memory.strides import Index
from colmajor._storage.description import Description, Fields, Table, damage_in, span_in
from colmajor._storage.flat import FlatArray, describe_flat
from colmajor._storage.identify import wrong_format
from colmajor._storage.location import Location
from colmajor._storage.model import (
    Document,
    Entry,
    Group,
    Openers,
    StoredArray,
    UnreadableError,
    choose_name,
)
from colmajor._storage.sources import File, OtherFileWindow, Window, first_bytes
from colmajor._storage.writing import Job, Writer, is_unicode
from colmajor._system import MAX_RANK
from colmajor._text import byte_size, clipped, counted, listed, more
from colmajor.errors import FormatError, without_file
from colmajor.formats._json import MAX_JSON_BYTES, check_json, read_json

_HEADER_OFFSET = 8  # the bytes before it hold its length
_ALIGNMENT = 8  # of the data, as the library writes it
_SNIFFED_BYTES = 1 << 16  # in which an index must show its weight_map
_OBJECT_START = re.compile(rb'[ \t\r\n]*\{[ \t\r\n]*["}]')
_SHARD_NAME = re.compile(r".*-\d+-of-0*([2-9]|[1-9]\d+)\.safetensors")  # one of several
_DTYPES = {
    **{f"{letter.upper()}{8 * n}": f"<{letter}{n}" for letter in "iu" for n in (1, 2, 4, 8)},
    "F16": "<f2",
    "F32": "<f4",
    "F64": "<f8",
    "C64": "<c8",
    "BOOL": "?",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}  # several elements share a byte
_METADATA = "__metadata__"
_FORMAT = "format"  # in the metadata: which library saved the file, such as "pt"
_MAX_ROWS, _MAX_SPANS, _MAX_TEXT = 200, 4, 200


def is_safetensors(path: Path) -> bool:
    """Return whether `path` is a safetensors file, an index of shards, or the folder of either."""
    if path.is_dir():
        return any(path.glob("*.safetensors")) or any(path.glob("*.safetensors.index.json"))
    start = first_bytes(path, _SNIFFED_BYTES)
    is_index = b"{" in start[:8] and b'"weight_map"' in start and b'.safetensors"' in start
    return is_index or _begins_with_header(path)


def open_safetensors(path: Path) -> Document:
    """Open a path that `is_safetensors` accepts."""
    return _SafetensorsFile(path) if _begins_with_header(path) else _Checkpoint(path)


def _begins_with_header(path: Path) -> bool:
    """Return whether the file starts with a binary length and then a JSON object.

    The format has no magic number.
    """
    start = first_bytes(path, _SNIFFED_BYTES)
    is_text = b"".join(start[:_HEADER_OFFSET].split()).decode("latin-1").isprintable()
    return bool(_OBJECT_START.match(start, _HEADER_OFFSET)) and not is_text


def _checkpoint_in(folder: Path) -> Path:
    """Return a folder's one index of shards, or else its one file. Raise if there is a choice."""
    found = [*folder.glob("*.safetensors.index.json")]
    # A subfolder may hold another part of the model, which must not be dropped unseen.
    found = found or [*folder.glob("*.safetensors"), *folder.glob("*/*.safetensors")]
    if any(_SHARD_NAME.fullmatch(path.name) for path in found):
        raise FormatError(folder, "it holds shards, but not their *.safetensors.index.json")
    if len(found) > 1:
        names = listed(sorted(repr(path.relative_to(folder).as_posix()) for path in found), 8)
        raise FormatError(folder, f"it holds several checkpoints, so name one: {names}")
    return found[0]


# ---- The header


class _Tensor(NamedTuple):
    """One entry of the header: where a tensor's bytes are, its type code and its shape."""

    start: int  # in the file
    stop: int
    code: str
    shape: tuple[int, ...]


class _Header(NamedTuple):
    """The whole header, parsed and checked."""

    tensors: dict[str, _Tensor]  # in the order of their bytes
    metadata: dict[str, str]
    data_offset: int


def _read_header(file: File) -> _Header:
    """Read the header, and raise FormatError if any entry is wrong in itself."""
    length = int.from_bytes(file.read(0, _HEADER_OFFSET), "little")
    data_offset = _HEADER_OFFSET + length
    if data_offset > file.size and length <= MAX_JSON_BYTES:
        expected = counted(data_offset, "byte")
        raise FormatError(file.name, "cut off in its header", file.size, expected)
    entries = _read_json_object(file, _HEADER_OFFSET, length, partial(_as_tensor, data_offset))
    metadata = entries.pop(_METADATA, None) or {}
    if not (isinstance(metadata, dict) and all(isinstance(x, str) for x in metadata.values())):
        raise FormatError(file.name, f"its {_METADATA} holds more than strings", _HEADER_OFFSET)
    for name, entry in entries.items():
        _check_entry(file, name, entry)
    by_offset = {name: entries[name] for name in sorted(entries, key=entries.__getitem__)}
    return _Header(by_offset, metadata, data_offset)


def _read_json_object(
    file: File, start: int, length: int, shrink: Callable[[dict[str, Any]], object] = dict
) -> dict[str, Any]:
    """Parse a range of the file as a JSON object in which no key comes twice.

    Each object is given to `shrink` as soon as it is complete, and replaced by what that returns.
    """

    def without_repeats(pairs: list[tuple[str, Any]]) -> object:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r:.80} comes twice")
            found[key] = value
        return shrink(found)

    content: str | bytes = read_json(file, start, length)
    try:
        content = content.decode("utf-8-sig")  # type: ignore[union-attr]
        found = json.loads(content, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise FormatError(file.name, f"its JSON is damaged: {error}", start) from None
    if not isinstance(found, dict):
        raise FormatError(file.name, "its JSON is not an object", start)
    return found


def _as_tensor(data_offset: int, entry: dict[str, Any]) -> object:
    """Turn an object of a tensor's form into a `_Tensor`, which is far smaller. Leave any other."""
    match entry:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [first, last]} if all(
            type(number) is int and 0 <= number <= sys.maxsize for number in (*shape, first, last)
        ):
            return _Tensor(data_offset + first, data_offset + last, sys.intern(code), tuple(shape))
    return entry


def _check_entry(file: File, name: str, entry: object) -> None:
    """Raise FormatError if one tensor's entry is wrong in itself."""
    if not isinstance(entry, _Tensor):
        expected = "a dtype, a shape and two data_offsets"
        raise FormatError(file.name, f"the entry of {name!r} is wrong", _HEADER_OFFSET, expected)
    first, last, code, shape = entry
    if code not in _DTYPES and code not in _PACKED_BITS:
        raise FormatError(file.name, f"{name!r} has the unknown dtype {code!r:.40}", _HEADER_OFFSET)
    bits = _PACKED_BITS.get(code) or 8 * as_dtype(_DTYPES[code]).itemsize
    if len(shape) > MAX_RANK or math.prod(side for side in shape if side) * bits // 8 > sys.maxsize:
        cause = f"the shape of {name!r} is past what an array can have"
        raise FormatError(file.name, cause, _HEADER_OFFSET)
    if math.prod(shape) * bits != 8 * (last - first):
        cause = f"the data_offsets of {name!r} do not fit its shape, {shape} of {code}"
        raise FormatError(file.name, cause, _HEADER_OFFSET, found=counted(last - first, "byte"))


def _check_coverage(file: File, header: _Header) -> None:
    """Raise FormatError unless the tensors cover the data with no hole and no overlap."""
    end = header.data_offset
    for name, tensor in header.tensors.items():
        if tensor.start != end:
            cause = "leaves a hole before it" if tensor.start > end else "overlaps the one before"
            raise FormatError(file.name, f"the tensor {name!r} {cause}", min(tensor.start, end))
        end = tensor.stop
        if end > file.size:
            raise FormatError(file.name, f"cut off in {name!r}", file.size, counted(end, "byte"))
    if end < file.size:
        raise FormatError(file.name, f"{byte_size(file.size - end)} after the last tensor", end)


# ---- Reading and describing


class _SubByteArray(FlatArray):
    """A tensor of elements under a byte wide: it can be compared, but NumPy cannot hold it."""

    def gather(self, *_: object, **__: object) -> None:
        raise UnreadableError(self.label, f"its {self.fields['descr']} is less than a byte wide")

    def locate(self, index: Index) -> Location:
        return Location(self.start, self.nbytes, False, "all of the tensor: elements share bytes")


class _SafetensorsFile(Document):
    """One open file. A shard gets the `window` class whose locations name their file."""

    format_attributes = (_FORMAT,)

    def __init__(self, path: Path, window: type[Window] = Window) -> None:
        super().__init__(path)
        self._window = window
        self._file = self.resources.enter_context(File.open(path))

    @cached_property
    def header(self) -> _Header:
        """The header, once it is known to fit the file."""
        header = _read_header(self._file)
        _check_coverage(self._file, header)
        return header

    def array(self, name: str | None = None) -> FlatArray:
        """Return the tensor of this name. One that is alone needs no name."""
        name = choose_name(self.path, name, self.header.tensors)
        start, stop, code, shape = self.header.tensors[name]
        array_class = _SubByteArray if code in _PACKED_BITS else FlatArray
        data = self._window(self._file, start, stop - start)
        label = f"{self.path.name}[{name!r}]"
        dtype = as_dtype(_DTYPES.get(code, "V1"))
        array = array_class(data, 0, shape, dtype, "C", label, "safetensors")
        if code in _PACKED_BITS:
            array.nbytes, array.fields = stop - start, {**array.fields, "descr": code}
        return array

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return the tensors' names, and "/" for the metadata, each with its opener."""
        return _entries(self, self.header.tensors, self.header.metadata)

    def describe(self, name: str | None = None) -> Description:
        """Describe the file as a whole, or the tensor of this name."""
        file, kind = self._file, "safetensors"
        length = int.from_bytes(file.read(0, _HEADER_OFFSET), "little")
        spans = [span_in(file, 0, _HEADER_OFFSET, "header length", f"{length}, little-endian")]
        facts, header = {"size": byte_size(file.size)}, None
        problems: tuple[str, ...] = ()
        try:
            header = _read_header(file)
            meaning = "JSON: the tensors' places"
            spans.append(span_in(file, _HEADER_OFFSET, header.data_offset, "header", meaning))
            _check_coverage(file, header)
            if name is not None:
                return describe_flat(self.array(name), self.path.name, "a tensor in safetensors")
        except FormatError as error:
            spans.append(damage_in(file, error))
            problems = (without_file(error),)
        tensors = header.tensors if header else {}
        mapped = [] if problems else list(tensors.items())[:_MAX_SPANS]
        for key, (start, stop, code, shape) in mapped:
            spans.append(span_in(file, start, stop, key, f"{code}, shape {shape}, C order"))
        rows = [
            (key, str(t.shape), t.code, str(t.start), str(t.stop - t.start))
            for key, t in tensors.items()
        ]
        table = _table(("tensor", "shape", "dtype", "offset", "bytes"), rows)
        facts = _counts(tensors) | facts
        if header and header.metadata:
            facts["metadata"] = clipped(json.dumps(header.metadata, ensure_ascii=False), _MAX_TEXT)
        fields = Fields("Fields", tuple(spans), more(len(tensors) - len(mapped), "tensor"))
        return Description(self.path.name, kind, facts, (table, fields), problems)


class _Checkpoint(Document):
    """A checkpoint, opened through its index or its folder. A lone file is its own index."""

    format_attributes = (_FORMAT,)

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._index = _checkpoint_in(path) if path.is_dir() else path
        self._shards: dict[str, _SafetensorsFile] = {}

    @cached_property
    def _shard_names(self) -> dict[str, str]:
        """The index's weight_map: for each tensor, the name of its shard's file."""
        if self._index.suffix == ".safetensors":
            return dict.fromkeys(self._open(self._index.name).header.tensors, self._index.name)
        with File.open(self._index) as file:
            shard_names = _read_json_object(file, 0, file.size).get("weight_map")
        if not isinstance(shard_names, dict):
            raise FormatError(self._index, "it has no weight_map")
        for name, shard_name in shard_names.items():
            is_name = isinstance(shard_name, str) and "\0" not in shard_name
            if not is_name or Path(shard_name).name != shard_name:
                cause = f"the shard of {name!r} is not a file beside the index"
                raise FormatError(self._index, cause)
        return shard_names

    def _open(self, shard_name: str) -> _SafetensorsFile:
        """Return the shard in the file of this name, opening it on first use."""
        if shard_name not in self._shards:
            path = self._index.parent / shard_name
            if not path.is_file():
                raise FormatError(self._index, f"the shard {shard_name!r} is missing")
            if not _begins_with_header(path):
                with File.open(path) as file:
                    raise wrong_format(file, "a safetensors file")
            shard = _SafetensorsFile(path, OtherFileWindow)
            self._shards[shard_name] = self.resources.enter_context(shard)
        return self._shards[shard_name]

    def _shard(self, name: str) -> _SafetensorsFile:
        """Return the shard that holds the tensor `name`."""
        shard_name = self._shard_names[name]
        if name not in self._open(shard_name).header.tensors:
            raise FormatError(self._index, f"the shard {shard_name!r} lacks the tensor {name!r}")
        return self._shards[shard_name]

    def array(self, name: str | None = None) -> StoredArray:
        """Return the tensor of this name, from its shard."""
        name = choose_name(self.path, name, self._shard_names)
        return self._shard(name).array(name)

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return the tensors' names, and "/" for the metadata of all the shards."""
        return _entries(self, self._shard_names, self._metadata)

    @cached_property
    def _sound_shards(self) -> dict[str, _Header]:
        """The header of each shard that has one. The tensors of any other raise when opened."""
        headers = {}
        for shard_name in dict.fromkeys(self._shard_names.values()):
            with suppress(FormatError):
                headers[shard_name] = self._open(shard_name).header
        return headers

    @cached_property
    def _metadata(self) -> dict[str, str]:
        return {k: v for header in self._sound_shards.values() for k, v in header.metadata.items()}

    def files(self) -> list[Path]:
        return [self._index, *map(self._index.parent.joinpath, set(self._shard_names.values()))]

    def external_entries(self) -> list[str]:
        return list(self._shard_names)

    def unread(self) -> list[str]:
        """Report the tensors that the index does not list, and metadata that shards disagree on."""
        shards = self._sound_shards.items()
        unlisted = [
            f"the tensor {name!r} of {shard_name!r}, which the index does not list"
            for shard_name, header in shards
            for name in header.tensors
            if self._shard_names.get(name) != shard_name
        ]
        return unlisted + [
            f"the metadata of {shard_name!r}, which another shard contradicts"
            for shard_name, header in shards
            if not header.metadata.items() <= self._metadata.items()
        ]

    def describe(self, name: str | None = None) -> Description:
        """Describe all the shards together, or the tensor of this name."""
        if name is not None:
            return self._shard(choose_name(self.path, name, self._shard_names)).describe(name)
        if self._index.suffix == ".safetensors":
            return self._open(self._index.name).describe()
        tensors, problems, failed = {}, [], set()
        try:
            shard_names = self._shard_names
        except FormatError as error:
            shard_names, problems = {}, [without_file(error)]
        for key, shard_name in shard_names.items():
            try:
                if shard_name not in failed:
                    tensors[key] = self._shard(key).header.tensors[key]
            except FormatError as error:
                failed.add(shard_name)
                problems.append(f"{Path(error.file).name}: {without_file(error)}")
        rows = [
            (key, str(t.shape), t.code, shard_names[key], str(t.start))
            for key, t in tensors.items()
        ]
        table = _table(("tensor", "shape", "dtype", "shard", "offset"), rows)
        facts = _counts(tensors) | {"shards": f"{len(set(shard_names.values())):,}"}
        kind = "safetensors, in shards"
        return Description(self._index.name, kind, facts, (table,), tuple(problems[:_MAX_ROWS]))


def _entries(
    document: Document, tensors: Mapping[str, object], metadata: dict[str, str]
) -> Openers:
    """Return the entries of a file or a checkpoint. Its metadata is the group "/"."""

    def open_entry(name: str) -> Entry:
        if name in tensors:
            return document.array(name)
        return Group(document.path.name, "safetensors", metadata)

    return Openers(dict.fromkeys(["/", *tensors]), open_entry)


def _table(columns: tuple[str, ...], rows: list[tuple[str, str, str, str, str]]) -> Table:
    """Return the table of tensors, cut to the first rows."""
    omitted = more(len(rows) - _MAX_ROWS, "tensor")
    return Table("Tensors", columns, tuple(rows[:_MAX_ROWS]), omitted=omitted)


def _counts(tensors: Mapping[str, _Tensor]) -> dict[str, str]:
    """Return the numbers of tensors and of elements, as facts of a description."""
    elements = sum(math.prod(tensor.shape) for tensor in tensors.values())
    return {"tensors": f"{len(tensors):,}", "elements": f"{elements:,}"}


# ---- Writing


@cache
def _type_code(dtype: DType) -> str | None:
    """Return the format's code for a dtype, such as "F32", or None if it has none."""
    names = (code for code, spelling in _DTYPES.items() if as_dtype(spelling).name == dtype.name)
    return next(names, None)


def _write(job: Job) -> None:
    """Write the arrays of a conversion as one safetensors file."""
    layouts: dict[tuple[DType, tuple[int, ...]], tuple[DType, tuple[int, ...]]] = {}
    layout_of = {}
    for array in map(job.contents.open_array, job.contents.arrays):
        layout = array.dtype, array.shape
        layout_of[array.name] = layouts.setdefault(layout, layout)  # most are alike, so share them
    # Wider elements first, as the library has it, so that each tensor is aligned.
    names = sorted(sorted(layout_of), key=lambda name: -layout_of[name][0].itemsize)
    metadata = next((each for name, each in job.contents.group_attributes() if name == "/"), {})

    # The header is made a member at a time: as objects, they would take ten times as much.
    text = bytearray(b"{" + (_member(_METADATA, metadata) if metadata else b""))
    end = 0
    for name in names:
        dtype, shape = layout_of.pop(name)
        offsets = end, end + math.prod(shape) * dtype.itemsize
        text += _member(name, {"dtype": _type_code(dtype), "shape": shape, "data_offsets": offsets})
        end = offsets[1]
    text[-1:] = b"}" + b" " * (-len(text) % _ALIGNMENT)
    try:
        check_json("", text)
    except FormatError:
        raise ValueError("its header would be past the limit: leave out some arrays") from None
    job.write_flat([len(text).to_bytes(_HEADER_OFFSET, "little"), text], "<", names)


def _member(key: str, value: object) -> bytes:
    """Return one member of a JSON object, with the comma that follows it."""
    return json.dumps({key: value}, ensure_ascii=False, separators=(",", ":"))[1:-1].encode() + b","


def _holds_attribute(owner: str, key: str, value: object) -> bool:
    """Only the file itself has attributes, and only text."""
    return owner == "/" and isinstance(value, str) and is_unicode(key + value)


WRITER = Writer(
    _write,
    lambda dtype: bool(_type_code(dtype)),
    takes={"names"},
    holds_name=lambda name, others: name not in (_METADATA, "/") and is_unicode(name),
    holds_attribute=_holds_attribute,
)
