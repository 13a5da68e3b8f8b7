"""A .npz is a zip archive whose members are .npy files: describe it, and find its elements."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

from colmajor._text import byte_size, close_names, counted
from colmajor.errors import FormatError
from colmajor.memory import Index
from colmajor.npy._describe import describe_stream, dtype_name, locate_in, problem_of
from colmajor.npy._header import MAGIC, Header, check_payload, order_of, parse_header
from colmajor.npy._member import MemberFile
from colmajor.npy._zip import END_MAGIC, METHODS, STORED, Archive, Member
from colmajor.storage import SHOWN_BYTES, Description, Elements, Fields, Location, Span, Table

_MOST_ROWS = 50
_MOST_SPANS = 6
_MOST_NAMES = 2000  # to search for a close one
# Work that grows with the file is rationed, so that any archive is described at once.
_MOST_UNPACKED_BYTES = 16 << 20
_MOST_HEADER_BYTES = 1 << 19
_COLUMNS = ("array", "shape", "dtype", "order", "storage", "offset", "bytes")


def recognises(path: Path) -> bool:
    """Asked of a zip archive: is it empty, or is there a .npy among its first members?"""
    with path.open("rb") as file:
        archive = Archive(file)
        if archive.read(0, len(END_MAGIC)) == END_MAGIC:
            return True
        listed = itertools.islice(_members(archive, []), _MOST_NAMES)
        members = itertools.chain(itertools.islice(archive.salvage(), 1), listed)
        return any(member.name.endswith(".npy") for member in members)


def array_name(member: Member) -> str:
    return member.name.removesuffix(".npy")


def member_label(archive: Archive, member: Member) -> str:
    """What errors call a member. Their offsets count from the member's own start."""
    return f"{archive.name}, member {member.name!r}"


def member_header(archive: Archive, member: Member) -> Header:
    archive.check_whole(member)
    header = parse_header(MemberFile(archive, member), member_label(archive, member))
    size = member.packed_size if member.method == STORED else member.size
    check_payload(header, size, member_label(archive, member))
    return header


def find_member(archive: Archive, dataset: str | None) -> Member:
    """The member that `np.load(...)[dataset]` reads. One that is alone needs no name."""
    names: list[str] = []
    found = None
    damage: list[FormatError] = []
    wanted = (dataset, f"{dataset}.npy")
    for member in _members(archive, damage):
        if len(names) < _MOST_NAMES:
            names.append(array_name(member))
        # Of two with one name the later wins, and an exact name beats one with ".npy" added.
        outranked = found is not None and found.name == dataset != member.name
        if dataset is None or (member.name in wanted and not outranked):
            found = member
    if found is not None and (dataset is not None or len(names) == 1):
        return found
    if damage:
        raise damage[0]
    if dataset is None:
        raise ValueError(f"{archive.name}: name an array with `dataset`; {close_names('', names)}")
    raise KeyError(f"{archive.name}: no array named {dataset!r}; {close_names(dataset, names)}")


def _members(archive: Archive, damage: list[FormatError]) -> Iterator[Member]:
    """The members by the directory; if that fails, its error joins `damage` and we do without."""
    listed = 0
    try:
        for member in archive:
            listed += 1
            yield member
    except FormatError as error:
        damage.append(error)
        yield from itertools.islice(archive.salvage(), listed, None)


def locate(path: Path, dataset: str | None, index: Index) -> Location:
    with path.open("rb") as file:
        archive = Archive(file)
        member = find_member(archive, dataset)
        header, start = member_header(archive, member), archive.data_offset(member)
        label = member_label(archive, member)
    if member.method == STORED:
        return locate_in(header, index, label, start)
    inner = locate_in(header, index, label)
    note = (
        f"the compressed member {member.name!r} ({METHODS[member.method]}) that holds the element; "
        f"unpacked, it has the element's {counted(inner.length, 'byte')} at offset {inner.offset}"
    )
    return Location(start, member.packed_size, exact=False, note=note)


def describe(path: Path, dataset: str | None = None) -> Description:
    with path.open("rb") as file:
        archive = Archive(file)
        if dataset is None:
            return _Overview(archive).describe(path.name)
        return _describe_member(archive, find_member(archive, dataset), path.name)


def _describe_member(archive: Archive, member: Member, name: str) -> Description:
    facts = {"member": member.name, "storage": _storage(member)}
    try:
        stream = MemberFile(archive, member)
    except FormatError as error:
        return Description(name, "NumPy .npz", facts, problems=(problem_of(error),))
    if member.method == STORED:
        size = min(member.packed_size, max(archive.size - stream.start, 0))
        inner = _shifted(describe_stream(stream, size, name), stream.start)
        facts["offsets"] = f"in the archive, where the member begins at byte {stream.start}"
    else:
        inner = describe_stream(stream, member.size, name, reach=_MOST_UNPACKED_BYTES)
        sections = (
            dataclasses.replace(section, unpacked=True)
            if isinstance(section, Elements)
            else section
            for section in inner.sections
        )
        inner = dataclasses.replace(inner, sections=tuple(sections))
        facts["offsets"] = f"in the unpacked member; packed, it begins at byte {stream.start}"
    problems = inner.problems
    try:
        archive.check_whole(member)
        if member.size <= _MOST_UNPACKED_BYTES:
            stream.verify()
    except FormatError as error:
        problems = problems or (problem_of(error),)
    kind = f"{inner.kind}, in a .npz"
    return Description(name, kind, {**inner.facts, **facts}, inner.sections, problems)


def _shifted(description: Description, by: int) -> Description:
    """Turn offsets in a stored member into offsets in its archive."""

    def shift(spans: tuple[Span, ...]) -> tuple[Span, ...]:
        return tuple(
            dataclasses.replace(span, offset=span.offset + by, children=shift(span.children))
            for span in spans
        )

    sections = []
    for section in description.sections:
        if isinstance(section, Fields):
            section = dataclasses.replace(section, spans=shift(section.spans))
        elif isinstance(section, Elements):
            moved = [dataclasses.replace(one, offset=one.offset + by) for one in section.elements]
            section = dataclasses.replace(section, start=section.start + by, elements=(*moved,))
        sections.append(section)
    return dataclasses.replace(description, sections=tuple(sections))


def _storage(member: Member) -> str:
    method = METHODS.get(member.method, f"zip method {member.method}")
    return method if member.method == STORED else f"{method} from {byte_size(member.size)}"


class _Overview:
    """Gathers a table of the arrays and a map of the archive."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.rows: list[tuple[str, ...]] = []
        self.spans: list[Span] = []
        self.problems: list[str] = []
        self.facts: dict[str, str] = {}
        self.unpacked_bytes = self.header_bytes = 0

    def describe(self, name: str) -> Description:
        damage: list[FormatError] = []
        members = _members(self.archive, damage)
        for member in members:
            self._add_member(member)
            if len(self.rows) == _MOST_ROWS or self.header_bytes > _MOST_HEADER_BYTES:
                break
        if damage:
            count = len(self.rows) + sum(1 for _ in itertools.islice(members, _MOST_NAMES))
            problem = problem_of(damage[0])
            self.problems.append(problem)
            self.spans.append(Span(damage[0].offset or 0, 0, "damage", problem, damaged=True))
            members_found = f"at least {count:,}"
        else:
            count = self._add_directory()
            members_found = f"{count:,}"

        def more(shown: int) -> str:
            return counted(count - shown, "more member") if count > shown else ""

        spans = tuple(sorted(self.spans, key=lambda span: span.offset))
        sections = (
            Table("Arrays", _COLUMNS, tuple(self.rows), omitted=more(len(self.rows))),
            Fields("Fields", spans, more(sum(span.name == "member" for span in spans))),
        )
        facts = {"members": members_found, "size": byte_size(self.archive.size), **self.facts}
        return Description(name, "NumPy .npz, a zip archive", facts, sections, (*self.problems,))

    def _add_member(self, member: Member) -> None:
        start, header, problem = member.offset, None, ""
        try:
            start = self.archive.data_offset(member)
            stream = MemberFile(self.archive, member)
            if member.name.endswith(".npy") or stream.read(len(MAGIC)) == MAGIC:
                stream.seek(0)
                header = parse_header(stream, member.name)
                self.header_bytes += header.data_offset
            self.archive.check_whole(member)
            if header and member.crc is not None:
                check_payload(header, member.size, member.name)
            if self.unpacked_bytes + member.size <= _MOST_UNPACKED_BYTES:
                self.unpacked_bytes += member.size
                stream.verify()
            else:
                self.facts["checksums"] = "not verified for large members"
        except FormatError as error:
            problem = problem_of(error)
            if error.file == member.name:
                problem = f"in the member {member.name!r}: {problem}"
                self.header_bytes += 0 if header else error.offset or 0
            self.problems.append(problem)
        array = ("", "damaged" if problem else "no array", "")
        if header:
            dtype = "objects: a pickle, not loaded" if header.dtype.hasobject else None
            array = (str(header.shape), dtype or dtype_name(header.dtype), order_of(header))
        place = (str(start), str(member.packed_size))
        self.rows.append((array_name(member), *array, _storage(member), *place))
        if len(self.rows) <= _MOST_SPANS or problem:
            self.spans.append(self._member_span(member, start, header, problem))

    def _member_span(self, member: Member, start: int, header: Header | None, problem: str) -> Span:
        end = start + member.packed_size
        parts = [self._span(member.offset, start, "zip header", "the member's name and sizes")]
        if header and member.method == STORED:
            payload = start + header.data_offset
            array = f"{dtype_name(header.dtype)}, shape {header.shape}, {order_of(header)} order"
            parts.append(self._span(start, payload, ".npy header", array))
            what = "a pickle, not loaded" if header.dtype.hasobject else "the elements"
            parts.append(self._span(payload, end, "payload", what))
        else:
            parts.append(self._span(start, end, "data", _storage(member)))
        whole = self._span(member.offset, end, "member", problem or member.name)
        children = tuple(part for part in parts if part.length)
        return dataclasses.replace(whole, children=children, damaged=bool(problem))

    def _add_directory(self) -> int:
        directory = self.archive.directory()
        start, end = directory.offset, directory.offset + directory.length
        if directory.length:
            listing = f"the names and places of {counted(directory.members, 'member')}"
            self.spans.append(self._span(start, end, "directory", listing))
        meaning = f"the directory is at byte {start}" + (" (ZIP64)" if directory.zip64 else "")
        self.spans.append(self._span(end, self.archive.size, "end record", meaning))
        return directory.members

    def _span(self, start: int, stop: int, name: str, meaning: str) -> Span:
        start = min(start, self.archive.size)
        length = max(min(stop, self.archive.size) - start, 0)
        data = self.archive.read(start, min(length, SHOWN_BYTES))
        return Span(start, length, name, meaning, data)
