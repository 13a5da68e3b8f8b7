"""What a file holds: a tree of arrays that is listed a page at a time, and its header's fields."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from colmajor._storage.description import Description, Fields, Span, dtype_name
from colmajor._storage.model import Document
from colmajor._storage.sources import Source
from colmajor.errors import FormatError

MEMBERS_PER_PAGE = 20  # members of one group
_GROUPS_TRIED = 40  # in search of a first array
_ROWS_UNFOLDED = 30  # of the tree, at first
_COMPARED_BYTES = 16  # of a field, to tell whether it lies in a source
_COMPARED_FIELDS, _COMPARED_FIELDS_OF_A_STREAM = 8, 2
# What opening a damaged array, or a name that is not one, may raise. FormatError is a ValueError.
READ_ERRORS = (ValueError, KeyError, IndexError, OSError, ImportError)


class TreeRow(NamedTuple):
    """One line in the tree of arrays."""

    depth: int
    name: str  # a group's ends in "/"
    detail: str = ""
    start: int | None = None  # if the row stands for another page of the group `name`


class Outline:
    """The tree of a file's arrays, and which of its groups are unfolded.

    It caches what it has read, so it serves only one version of a file.
    """

    def __init__(self) -> None:
        self.unfolded = {"": 0}  # groups, each with the first member shown
        self._pages: dict[tuple[str, int], list[str]] = {}
        self._details: dict[str, str] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._descriptions: dict[str | None, Description | None] = {}

    def _members(self, document: Document, group: str, start: int = 0) -> list[str]:
        """Return a page of a group's names from `start` on, and one extra if more follow."""
        if (group, start) not in self._pages:
            self._pages[group, start] = []
            with suppress(*READ_ERRORS):
                self._pages[group, start] = document.members(group, start, MEMBERS_PER_PAGE + 1)
        return self._pages[group, start]

    def _detail(self, document: Document, name: str) -> str:
        """Return an array's shape and dtype as text, or "" for anything else."""
        if name not in self._details:
            self._details[name] = ""
            with suppress(*READ_ERRORS):
                if not name.endswith("/"):
                    array = document.array(name)
                    self._details[name] = f"{array.shape} {dtype_name(array.dtype)}"
                    self._shapes[name] = array.shape
        return self._details[name]

    def first_array(self, document: Document) -> str | None:
        """Unfold the first few groups, and return the name of the array to open on.

        That is the first one with rows and columns or, failing that, the first with the most axes.
        """
        groups, rows = [""], 0
        for number, group in enumerate(groups):
            if number == _GROUPS_TRIED or (self._shapes and rows > _ROWS_UNFOLDED):
                break
            self.unfolded[group] = 0
            names = self._members(document, group)[:MEMBERS_PER_PAGE]
            rows += len(names)
            # Depth first, so that many groups of groups do not use up the tries.
            groups[number + 1 : number + 1] = [name for name in names if name.endswith("/")]
            for name in names:
                self._detail(document, name)
        ranks = {name: min(sum(n > 1 for n in shape), 2) for name, shape in self._shapes.items()}
        return max(ranks, key=ranks.__getitem__, default=None)

    def reveal(self, name: str) -> None:
        """Unfold the groups that hold `name`."""
        for end in (at + 1 for at, letter in enumerate(name) if letter == "/"):
            self.unfolded.setdefault(name[:end], 0)

    def rows(self, document: Document, group: str = "", depth: int = 0) -> Iterator[TreeRow]:
        """Yield the lines of the tree for a group, and for the unfolded groups within it."""
        start = self.unfolded[group]
        names = self._members(document, group, start) if document.has_names else []
        if start:
            yield TreeRow(depth, group, "earlier", max(start - MEMBERS_PER_PAGE, 0))
        for name in names[:MEMBERS_PER_PAGE]:
            yield TreeRow(depth, name, self._detail(document, name))
            if name in self.unfolded:
                yield from self.rows(document, name, depth + 1)
        if len(names) > MEMBERS_PER_PAGE:
            yield TreeRow(depth, group, "more", start + MEMBERS_PER_PAGE)

    def descriptions(self, document: Document, name: str | None) -> list[Description]:
        """Return descriptions of the array and, unless that takes long, of the whole file."""
        is_small = document.path.is_file() and all(
            len(x) <= MEMBERS_PER_PAGE for x in self._pages.values()
        )
        wanted = dict.fromkeys([name, None] if is_small else [name])
        for key in wanted:
            if key not in self._descriptions:
                self._descriptions[key] = None
                with suppress(*READ_ERRORS):
                    self._descriptions[key] = document.describe(key)
        found = [self._descriptions[key] for key in wanted]
        return [description for description in found if description]


def fields_in(source: Source, descriptions: list[Description]) -> list[Span]:
    """Return the fields that lie in this source, in the order of their offsets.

    A description also has fields whose offsets count from the start of a member or a record. Those
    are told apart by comparing their bytes with the source's.
    """

    def is_here(span: Span) -> bool:
        """Return whether the source has a field's first bytes at the field's offset."""
        start = span.data[:_COMPARED_BYTES]
        with suppress(FormatError):
            return source.read(span.offset, len(start)) == start
        return False

    # The last bytes of a compressed stream are slow to reach, so only its first fields count.
    compared = _COMPARED_FIELDS_OF_A_STREAM if source.compression else _COMPARED_FIELDS
    found: list[Span] = []
    for section in (section for one in descriptions for section in one.sections):
        if isinstance(section, Fields):
            shown = [span for span in section.spans if span.data][:compared]
            if shown and all(map(is_here, shown)):
                for span in section.spans:
                    found += _uncovered(span, found)
    return sorted(found, key=lambda span: span.offset)


def _uncovered(span: Span, known: list[Span]) -> list[Span]:
    """Return a field, or those of its parts, that overlap none of the `known` fields."""
    if any(span.holds(x.offset) or x.holds(span.offset) for x in known):
        return [part for child in span.children for part in _uncovered(child, known)]
    return [span] if span.data or span.damaged else []
