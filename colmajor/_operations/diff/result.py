"""The result of `cm.diff`, and the report that it prints."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from colmajor._text import clipped, more, printable

_MAX_LINES = 20  # of fields, and of members
_MAX_CHARACTERS = 120  # of one field's value


@dataclass(frozen=True, repr=False)
class Difference:
    """The answer of `cm.diff`. It is true if the files differ, and prints as a short report.

    An attribute is None where the question has no answer: a PNG has no header of ours, and the
    values in a pickle are not looked at.

    Attributes
    ----------
    names : tuple of str
        What was compared.
    identical : bool
        The files have the same bytes, and any data that they keep in other files is equal. With
        `dataset`, the two arrays are stored alike; of databases, the records are the same.
    first_byte : int or None
        The offset of the first byte that differs, or the end of the shorter file.
    header_differs, payload_differs : bool or None
        Which part differs, byte for byte. Compressed files are compared unpacked.
    fields : mapping
        ``{field: (one value, the other)}``, as text, for each header field that differs.
    values_equal : bool or None
        The arrays have the same shape and equal elements, within any tolerance, whatever their
        order, byte order and dtype. NaN equals NaN. Never True if anything was `not_compared`.
    unequal_count : int or None
        How many elements are not equal, if the shapes are the same.
    first_index : tuple of int or None
        The lowest index of those.
    members : mapping
        ``{name: Difference}`` for each member of a .npz or object of an HDF5 file that differs,
        and for the first few such records of a database.
    notes : tuple of str
        The details, in words.
    not_compared : tuple of str
        The data that was left out, and why. A member has its own.
    max_error : float or None
        The greatest distance between two numbers, in any member. None if no numbers differ.
    max_error_index : tuple of int or None
        Its place. For files of many arrays, each member has its own.
    cure : str or None
        If a layout mistake explains the difference, an expression in `got`, the first array, that
        gives the second.
    """

    names: tuple[str, str]
    identical: bool
    first_byte: int | None = None
    header_differs: bool | None = None
    payload_differs: bool | None = None
    fields: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    values_equal: bool | None = None
    unequal_count: int | None = None
    first_index: tuple[int, ...] | None = None
    members: Mapping[str, "Difference"] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    not_compared: tuple[str, ...] = ()
    max_error: float | None = None
    max_error_index: tuple[int, ...] | None = None
    cure: str | None = None

    def __bool__(self) -> bool:
        return not self.identical

    def __repr__(self) -> str:
        both = " and ".join(self.names)
        if self.identical:
            return printable(f"{both} are identical")
        verdict = "could not be compared in full"
        if _is_proven(self):
            verdict = f"differ{_differing_parts(self)}"
        lines = [f"{both} {verdict}", *_detail_lines(self)]
        return "\n".join(map(printable, lines))


def with_note(difference: Difference, note: str) -> Difference:
    """Return a copy of a difference with one more note."""
    return replace(difference, notes=(*difference.notes, note))


def _is_proven(difference: Difference) -> bool:
    """Return whether a difference was seen, as opposed to something being left uncompared."""
    seen = difference.fields or difference.header_differs or difference.payload_differs
    if seen or difference.first_byte is not None or difference.values_equal is False:
        return True
    if difference.members:
        return any(map(_is_proven, difference.members.values()))
    return not difference.not_compared


def _differing_parts(difference: Difference) -> str:
    """Return a phrase that says whether the header or the payload differs, if that is known."""
    phrases: dict[tuple[bool | None, bool | None], str] = {
        (True, True): " in both header and payload",
        (True, False): " in the header only",
        (False, True): " in the payload only",
    }
    return phrases.get((difference.header_differs, difference.payload_differs), "")


def _detail_lines(difference: Difference) -> Iterator[str]:
    """Yield the indented lines of the report: fields, members, omissions and notes."""
    for name, (one, other) in itertools.islice(difference.fields.items(), _MAX_LINES):
        yield f"  {name}: {clipped(one, _MAX_CHARACTERS)} against {clipped(other, _MAX_CHARACTERS)}"
    yield from _omitted_line(len(difference.fields), "field")
    # Between two formats every member differs, which must not hide the few whose values do.
    for name, member in sorted(difference.members.items(), key=_member_rank)[:_MAX_LINES]:
        lines = list(_detail_lines(member))
        if len(lines) == 1:
            yield f"  {name}: {lines[0].lstrip()}"
        else:
            yield f"  {name} differs{_differing_parts(member)}"
            yield from (f"  {line}" for line in lines)
    yield from _omitted_line(len(difference.members), "member")
    yield from (f"  not compared: {what}" for what in difference.not_compared[:_MAX_LINES])
    yield from _omitted_line(len(difference.not_compared), "omission")
    yield from (f"  {note}" for note in difference.notes)


def _member_rank(named: tuple[str, Difference]) -> tuple[bool, bool]:
    """Return a key that sorts members with unequal values first, and then uncompared ones."""
    _, member = named
    return member.values_equal is not False, not member.not_compared


def _omitted_line(count: int, noun: str) -> Iterator[str]:
    """Yield a line that counts the items past the limit, if there are any."""
    if count > _MAX_LINES:
        yield f"  and {more(count - _MAX_LINES, noun)}"


def difference_json(difference: Difference) -> dict[str, object]:
    """Return what `colmajor diff --json` prints."""
    members = {name: difference_json(member) for name, member in difference.members.items()}
    return {**vars(difference), "members": members}
