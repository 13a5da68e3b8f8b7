"""The .npz format: a zip archive whose members are .npy files, stored as they are or compressed.

`_storage/archive.py` finds each member's bytes, and `_header.py` reads them as a .npy. In a member
that is not compressed, an element lies at the member's offset in the archive plus its own offset in
the .npy.
"""

import copy
import dataclasses
import re
import struct
import zipfile
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from pathlib import Path

from colmajor._storage.archive import Archive, Member, MemberSource
from colmajor._storage.description import (
    MAX_PREVIEW_BYTES,
    Description,
    Fields,
    Span,
    Table,
    dtype_name,
    shifted,
    span_in,
)
from colmajor._storage.flat import FlatArray
from colmajor._storage.model import Document, Entry, Openers, choose_name, opaque_entry
from colmajor._storage.sources import File
from colmajor._storage.text import as_fixed_text
from colmajor._storage.writing import Job, OutputArray, Writer, is_plain_path
from colmajor._text import byte_size, counted, more
from colmajor.errors import FormatError, without_file
from colmajor.npy._document import describe_npy
from colmajor.npy._header import (
    MAGIC,
    array_after,
    can_save,
    check_payload,
    encode_header,
    open_array,
    parse_header,
)

_MAX_NAME_BYTES = 0xFFFF - len(".npy")
_MAX_ROWS = 50
_MAX_SPANS = 6
_MAX_PARSED_BYTES = 1 << 19  # of all headers together, so that any archive is described quickly
_METHODS = {None: zipfile.ZIP_STORED, "gzip": zipfile.ZIP_DEFLATED, "deflate": zipfile.ZIP_DEFLATED}
_COLUMNS = ("array", "shape", "dtype", "order", "storage", "offset", "bytes")


class NpzFile(Document):
    """An open .npz archive, whose arrays are named after its members."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._archive = Archive(self.resources.enter_context(File.open(path)))
        # As in `np.load`: the later of two wins, and "x" beats "x.npy".
        members = self._archive.members
        self._by_name = {_array_name(member): member for member in members}
        self._by_name |= {m.name: m for m in members if m.name in self._by_name}

    def array(self, name: str | None = None) -> FlatArray:
        """Return the array of this name. One that is alone needs no name."""
        member = self._find(name)
        return open_array(self._open(member), self._label(member))

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return every name with the call that opens it, unless the archive is damaged."""
        if self._archive.damage:
            raise self._archive.damage
        return Openers(self._by_name, self._entry)

    def unread(self) -> list[str]:
        """Report the members that a later one of the same name hides."""
        if len(self._by_name) == len(self._archive.members):
            return []
        counts = Counter(map(_array_name, self._archive.members))
        return [
            f"{count} members have the same name {name!r}, and `np.load` gives only the last one"
            for name, count in counts.items()
            if count > 1
        ]

    def describe(self, name: str | None = None) -> Description:
        """Describe the archive as a whole, or the member of this name."""
        if name is None:
            return _Overview(self._archive).describe(self.path.name, self.unread())
        return self._describe_member(self._find(name))

    def _describe_member(self, member: Member) -> Description:
        """Describe one member as a .npy, with offsets in the archive where it has any."""
        facts = {"member": member.name, "storage": _storage_in_words(member)}
        try:
            source = self._archive.open(member)
        except FormatError as error:
            return Description(self.path.name, "NumPy .npz", facts, problems=(without_file(error),))
        inner, start = describe_npy(source, self.path.name), source.packed.start
        if source.compression:
            facts["offsets"] = f"in the unpacked member; packed, it begins at byte {start}"
        else:
            inner = shifted(inner, start)
            facts["offsets"] = f"in the archive, where the member begins at byte {start}"
        problems = inner.problems
        try:
            self._archive.check_whole(member)
            if member.size <= MAX_PREVIEW_BYTES:
                source.verify()
        except FormatError as error:
            problems = problems or (without_file(error),)
        kind = f"{inner.kind}, in a .npz"
        return Description(inner.name, kind, {**inner.facts, **facts}, inner.sections, problems)

    def _find(self, name: str | None) -> Member:
        """Return the member for a name, given with or without ".npy"."""
        by_file_name = {member.name: member for member in self._archive.members}
        if name in by_file_name:
            return by_file_name[name]
        try:
            return self._by_name[choose_name(self.path, name, self._by_name)]
        except (KeyError, ValueError) as error:
            raise self._archive.damage or error from None

    def _open(self, member: Member) -> MemberSource:
        """Return a member's unpacked bytes, or raise FormatError if it is cut off."""
        self._archive.check_whole(member)
        return self._archive.open(member)

    def _entry(self, name: str) -> Entry:
        """Open a member as an array or, if it is not a .npy, as bytes to compare."""
        member = self._by_name[name]
        source, label = self._open(member), self._label(member)
        return open_array(source, label) if _holds_array(source) else opaque_entry(label, source)

    def _label(self, member: Member) -> str:
        return f"{self.path.name}[{_array_name(member)!r}]"


def _write(job: Job) -> None:
    """Write the arrays of a conversion as a .npz."""
    if job.compression not in _METHODS:
        raise ValueError(f"a .npz is compressed with 'gzip', not with {job.compression!r}")

    def add(array: OutputArray) -> None:
        member = zipfile.ZipInfo(f"{array.name}.npy")  # with no date, as `np.savez` has it
        member.compress_type = _METHODS[job.compression]
        with archive.open(member, "w", force_zip64=True) as file:
            file.write(encode_header(array.dtype, array.shape, job.order == "F"))
            job.stream(array, file)
        archive.NameToInfo.clear()  # it only serves to find a name that comes twice

    with zipfile.ZipFile(job.draft, "w") as archive:
        archive.filelist = _Directory()  # type: ignore[assignment]
        job.write_each(add)


class _Directory:
    """Stands in for `zipfile`'s list of the members written, which takes 500 bytes for each."""

    _FIELDS = struct.Struct("<IQQQ")  # with the name, all that differs from member to member

    def __init__(self) -> None:
        self._names: list[str] = []
        self._fields = bytearray()
        self._last = zipfile.ZipInfo()

    def append(self, info: zipfile.ZipInfo) -> None:
        self._names.append(info.filename)
        sizes = info.file_size, info.compress_size
        self._fields += self._FIELDS.pack(info.CRC, *sizes, info.header_offset)
        self._last = info

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[zipfile.ZipInfo]:
        for name, fields in zip(self._names, self._FIELDS.iter_unpack(self._fields), strict=True):
            info = copy.copy(self._last)
            info.filename = name
            info.CRC, info.file_size, info.compress_size, info.header_offset = fields
            yield info


def _holds_name(name: str, others: Container[str]) -> bool:
    """Would `np.load` find this name again, and would unzipping stay within the folder?"""
    is_hidden = name.endswith(".npy") and name.removesuffix(".npy") in others
    climbs_on_windows = re.search(r"\\|^[A-Za-z]:", name)
    is_sound = is_plain_path(name) and len(name.encode()) <= _MAX_NAME_BYTES
    return is_sound and not (is_hidden or climbs_on_windows)


WRITER = Writer(
    _write,
    can_save,
    {"names", "order", "compression"},
    holds_name=_holds_name,
    represent=as_fixed_text,
)


def _array_name(member: Member) -> str:
    return member.name.removesuffix(".npy")


def _holds_array(source: MemberSource) -> bool:
    return source.member.name.endswith(".npy") or source.read(0, len(MAGIC)) == MAGIC


def _storage_in_words(member: Member) -> str:
    """Say how a member is stored, such as "deflated from 1.5 MiB"."""
    stored = member.method == "stored"
    return member.method if stored else f"{member.method} from {byte_size(member.size)}"


class _Overview:
    """Builds the description of a whole archive: a table of its arrays and a map of its bytes."""

    def __init__(self, archive: Archive) -> None:
        self.archive, self.file = archive, archive.file
        self._span = partial(span_in, archive.file)
        self.rows: list[tuple[str, ...]] = []
        self.spans: list[Span] = []
        self.problems: list[str] = []
        self.facts: dict[str, str] = {}
        self.verified_bytes = self.header_bytes = 0

    def describe(self, name: str, repeats: list[str]) -> Description:
        """Return the description. `repeats` has a sentence for each name that is used twice."""
        count = len(self.archive.members)
        for member in self.archive.members[:_MAX_ROWS]:
            if self.header_bytes <= _MAX_PARSED_BYTES:
                self._add_member(member)
        damage = self.archive.damage
        if damage:
            problem = without_file(damage)
            self.problems.append(problem)
            self.spans.append(Span(damage.offset or 0, 0, "damage", problem, damaged=True))
        else:
            self._add_directory()
        if repeats:
            self.facts["repeated"] = "; ".join(repeats[:_MAX_SPANS])
        spans = tuple(sorted(self.spans, key=lambda span: span.offset))
        mapped = sum(span.name == "member" for span in spans)
        sections = (
            Table("Arrays", _COLUMNS, tuple(self.rows), (), more(count - len(self.rows), "member")),
            Fields("Fields", spans, more(count - mapped, "member")),
        )
        members = f"at least {count:,}" if damage else f"{count:,}"
        facts = {"members": members, "size": byte_size(self.file.size), **self.facts}
        return Description(name, "NumPy .npz, a zip archive", facts, sections, (*self.problems,))

    def _add_member(self, member: Member) -> None:
        """Add a member's row to the table and, if it is early or damaged, its span to the map."""
        start, array, problem = member.offset, None, ""
        try:
            start = self.archive.data_offset(member)
            source = self.archive.open(member)
            if _holds_array(source):
                array = array_after(parse_header(source), source)
                self.header_bytes += array.start
            self.archive.check_whole(member)
            if array and member.crc is not None:
                check_payload(array)
            if self.verified_bytes + member.size <= MAX_PREVIEW_BYTES:
                self.verified_bytes += member.size
                source.verify()
            else:
                self.facts["checksums"] = "not verified for large members"
        except FormatError as error:
            problem = without_file(error)
            if error.file != self.file.name:
                problem = f"in the member {member.name!r}: {problem}"
                if not array:  # its header was parsed as far as the error
                    self.header_bytes += error.offset or 0
            self.problems.append(problem)
        if not array:
            layout = ("", "damaged" if problem else "no array", "")
        elif array.dtype.hasobject:
            layout = (str(array.shape), "objects: a pickle, not loaded", array.order)
        else:
            layout = (str(array.shape), dtype_name(array.dtype), array.order)
        place = (str(start), str(member.packed_size))
        self.rows.append((_array_name(member), *layout, _storage_in_words(member), *place))
        if len(self.rows) <= _MAX_SPANS or problem:
            self.spans.append(self._member_span(member, start, array, problem))

    def _member_span(
        self, member: Member, start: int, array: FlatArray | None, problem: str
    ) -> Span:
        """Return the span of a member whose data begins at `start`, with its parts nested."""
        end = start + member.packed_size
        parts = [self._span(member.offset, start, "zip header", "the member's name and sizes")]
        if array and not array.source.compression:
            layout = f"{dtype_name(array.dtype)}, shape {array.shape}, {array.order} order"
            parts.append(self._span(start, start + array.start, ".npy header", layout))
            what = "a pickle, not loaded" if array.dtype.hasobject else "the elements"
            parts.append(self._span(start + array.start, end, "payload", what))
        else:
            parts.append(self._span(start, end, "data", _storage_in_words(member)))
        whole = self._span(member.offset, end, "member", problem or member.name)
        children = tuple(part for part in parts if part.length)
        return dataclasses.replace(whole, children=children, damaged=bool(problem))

    def _add_directory(self) -> None:
        """Add the spans of the zip directory and of the record that ends the archive."""
        start = self.archive.directory_offset
        end, zip64 = self.archive.end_record()
        if end > start:
            listing = f"the names and places of {counted(len(self.archive.members), 'member')}"
            self.spans.append(self._span(start, end, "directory", listing))
        meaning = f"the directory is at byte {start}" + (" (ZIP64)" if zip64 else "")
        self.spans.append(self._span(end, self.file.size, "end record", meaning))
