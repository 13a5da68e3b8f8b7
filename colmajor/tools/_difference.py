"""What `cm.diff` found, as attributes and as words."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from colmajor._text import counted, printable

_MOST_LINES = 20  # of fields, and of members
_MOST_CHARACTERS = 120  # of one field's value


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
        The files have the same bytes. With `dataset`, the two arrays are stored alike; of Caffe
        databases, the records are the same.
    first_byte : int or None
        The offset of the first byte that differs, or the end of the shorter file.
    header_differs, payload_differs : bool or None
        Which part differs, byte for byte. Compressed files are compared unpacked.
    fields : mapping
        ``{field: (one value, the other)}``, as text, for each header field that differs.
    values_equal : bool or None
        The arrays have the same shape and equal elements, whatever their order, byte order and
        dtype. NaN equals NaN.
    unequal_count : int or None
        How many elements are not equal, if the shapes are the same.
    first_index : tuple of int or None
        The lowest index of those.
    members : mapping
        ``{name: Difference}`` for each member of a .npz or object of an HDF5 file that differs,
        and for the first few such records of a database.
    notes : tuple of str
        The details, in words.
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

    def __bool__(self) -> bool:
        return not self.identical

    def __repr__(self) -> str:
        both = " and ".join(self.names)
        if self.identical:
            return printable(f"{both} are identical")
        lines = [f"{both} differ{_where(self)}", *_details(self)]
        return "\n".join(map(printable, lines))


def _where(difference: Difference) -> str:
    return {
        (True, True): " in both header and payload",
        (True, False): " in the header only",
        (False, True): " in the payload only",
    }.get((difference.header_differs, difference.payload_differs), "")  # type: ignore[arg-type]


def _details(difference: Difference) -> Iterator[str]:
    for name, values in itertools.islice(difference.fields.items(), _MOST_LINES):
        yield f"  {name}: {' against '.join(map(_clipped, values))}"
    yield from _more(len(difference.fields), "field")
    for name, member in itertools.islice(difference.members.items(), _MOST_LINES):
        lines = list(_details(member))
        if len(lines) == 1:
            yield f"  {name}: {lines[0].lstrip()}"
        else:
            yield f"  {name} differs{_where(member)}"
            yield from (f"  {line}" for line in lines)
    yield from _more(len(difference.members), "member")
    yield from (f"  {note}" for note in difference.notes)


def _more(count: int, noun: str) -> Iterator[str]:
    if count > _MOST_LINES:
        yield f"  and {counted(count - _MOST_LINES, f'more {noun}')}"


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def as_json(difference: Difference) -> dict[str, object]:
    members = {name: as_json(member) for name, member in difference.members.items()}
    return {**vars(difference), "members": members}
