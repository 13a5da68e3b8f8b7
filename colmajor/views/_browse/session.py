"""Where the user is in a file, and what each action does to that.

Every action opens the file, changes the position, reads a page and closes the file again.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from colmajor._memory.dtypes import as_dtype
from colmajor._memory.strides import checked_index
from colmajor._operations.locate import element_at
from colmajor._storage.description import Span, spans_at
from colmajor._storage.identify import UnknownFormatError
from colmajor._storage.location import is_inside
from colmajor._storage.model import Document, RecordStore, StoredArray
from colmajor._system import as_path
from colmajor._text import counted
from colmajor.formats._registry import document_of, with_absolute_path
from colmajor.views._browse.dump import Dump, DumpLayout, as_bytes, guessed_layouts
from colmajor.views._browse.outline import MEMBERS_PER_PAGE, READ_ERRORS, Outline
from colmajor.views._browse.page import PAGE_BYTES, Page, error_text, place_of
from colmajor.views._browse.position import Position
from colmajor.views._browse.search import (
    ChunkSearch,
    OwnerSearch,
    ValueSearch,
    element_in_chunk,
    element_near,
    whole_number,
)

_FILES_WATCHED = 64  # in a folder, to notice a change
_FEW_ARRAYS = 10 * MEMBERS_PER_PAGE  # up to this many, `element_at` is quick


class Session:
    """The state of one browser: the chosen array, the position in it, and any search."""

    def __init__(self, source: Any, dataset: str | None = None) -> None:
        self._source = with_absolute_path(source)
        self.path = self._source if isinstance(self._source, Path) else self._source.path
        self._given = os.fspath(getattr(source, "path", source))
        self._name = dataset
        self._position = Position(self.path)
        self._outline = Outline()
        self._version: object = None
        self._cache: dict[str, Any] = {}  # what the document has learnt of this version of the file
        self._layout: DumpLayout | None = None  # of a file with no header
        self._guesses: list[DumpLayout] = []
        self._search: ValueSearch | OwnerSearch | ChunkSearch | None = None
        self._last_find: object = None  # the text, the array and the index of the last value found
        # These last for one action.
        self._resources = ExitStack()
        self._document: Document | None = None
        self._array: StoredArray | None = None
        self._page = Page("")

    def open(self) -> Page:
        """Return the first page. Unlike later ones, it raises if the file or array is missing."""
        self.path.stat()
        with self._opened(strict=True):
            page = self._read()
            if self._position.skip_blank_margin(page):
                self._read()
            self._position.is_picture_large = bool(self._guesses)  # to show whether a guess fits
            return page

    def act(self, action: str, value: str = "") -> Page:
        """Carry out one of `_ACTIONS`, and return the new page. If it fails, the page says why."""
        with self._opened():
            if action not in ("step", "show", "resize"):
                self._search = None
            try:
                _ACTIONS[action](self, value)
            except READ_ERRORS as error:
                self._page.message, self._search = error_text(error, self.path), None
            return self._read()

    def has_changed(self) -> bool:
        """Return whether the file has changed since the last action."""
        return self._version != self._file_version()

    def _file_version(self) -> object:
        """Return a value that changes whenever the file, or one in the folder, does."""
        with suppress(OSError):
            inside = islice(self.path.iterdir(), _FILES_WATCHED) if self.path.is_dir() else ()
            found = [path.stat() for path in (self.path, *inside)]
            return [(x.st_ino, x.st_size, x.st_mtime_ns) for x in found]
        return "gone"

    @contextmanager
    def _opened(self, *, strict: bool = False) -> Iterator[None]:
        """Start a new page, and keep the document and its array open for one action.

        An error becomes one of the page's problems. With `strict`, one that is the caller's
        mistake, such as a wrong name, is raised instead.
        """
        # The name as it was given leads to the file only while the working folder stays the same.
        is_valid = as_path(self._given).absolute() == self.path
        path = self._given if is_valid else str(self.path)
        self._page = page = Page(self.path.name, path=path, root=self.path)
        is_new = self.has_changed()
        if is_new:
            page.message = "the file has changed, and was read again" if self._version else ""
            self._version, self._outline, self._search = self._file_version(), Outline(), None
            self._cache = {}
            self._position.forget_bytes()
        with self._resources:
            try:
                self._document = self._resources.enter_context(self._open_document(is_new, strict))
                self._document.cache = self._cache
                if is_new:
                    self._choose_array(self._document, strict)
                if self._name is not None or not self._document.has_names:
                    self._array = self._document.array(self._name)
                    self._position.fit(self._array)
            except READ_ERRORS as error:
                is_mistake = type(error) in (KeyError, ValueError) or isinstance(error, OSError)
                if strict and (is_mistake or not (self._document or self.path.is_file())):
                    raise
                self._array = None
                page.problems.append(error_text(error, self.path))
            try:
                yield
            finally:
                self._document = self._array = None

    def _open_document(self, is_new: bool, strict: bool) -> Document:
        """Open the file in its own format or, if it has none, as a dump."""
        if is_new or self._layout is None:
            try:
                document = document_of(self._source, self._name if strict else None)
            except UnknownFormatError:
                if strict and self._name is not None:
                    cause = "it has no header, so `dataset` cannot be given"
                    raise ValueError(f"{self._given}: {cause}") from None
                self._guess()
            else:
                self._layout, self._guesses = None, []
                return document
        assert self._layout
        return Dump(self.path, self._layout)

    def _guess(self) -> None:
        """Guess how to read the file as a dump. A layout that is in use stays."""
        self._guesses = guessed_layouts(self.path)
        first = next(iter(self._guesses), as_bytes(self.path.stat().st_size))
        self._layout = self._layout or first

    def _choose_array(self, document: Document, strict: bool) -> None:
        """Choose the array to show in a new or changed file: the same, if it is still there."""
        first = self._outline.first_array(document) if document.has_names else None
        if self._name is not None and not strict:
            try:
                document.array(self._name)
            except READ_ERRORS:
                self._name = None
        if self._name is None or not (strict or document.has_names):
            self._name = first
        self._outline.reveal((self._name or "").lstrip("/"))

    def _read(self) -> Page:
        """Fill in the page, and return it."""
        page, document = self._page, self._document
        descriptions = self._outline.descriptions(document, self._name) if document else []
        if document:
            page.tree = list(self._outline.rows(document))
        page.name, page.unfolded = self._name, frozenset(self._outline.unfolded)
        page.kind = descriptions[-1].kind if descriptions else ""
        page.problems += [problem for one in descriptions for problem in one.problems]
        page.layout, page.guesses = self._layout, self._guesses
        page.progress = self._search.progress if self._search else None
        self._position.read_into(page, self._array, descriptions)
        page.problems = list(dict.fromkeys(page.problems))
        return page

    def _nonempty_array(self) -> StoredArray:
        """Return the open array, or raise ValueError if there are no elements to act on."""
        if self._array is None or 0 in self._array.shape:
            raise ValueError("there are no elements here")
        return self._array

    # The actions. Each takes the text of a button or of an input.

    def _show(self, _: str) -> None:
        """Change nothing, so that the page is only read again."""

    def _resize(self, pixels: str) -> None:
        """Take note of the width of the pane of values."""
        self._position.width = int(pixels)

    def _pick_array(self, name: str) -> None:
        """Open the array whose name was clicked or typed."""
        assert self._document
        if name not in (row.name for row in self._outline.rows(self._document)):
            name = name.strip()
        self._set_array(name, self._document.array(name))

    def _set_array(self, name: str | None, array: StoredArray) -> None:
        """Go to the start of another array."""
        position = self._position.for_another_array()
        position.fit(array)
        self._name, self._array, self._position = name, array, position
        self._page.problems.clear()
        self._outline.reveal((name or "").lstrip("/"))

    def _fold(self, group: str) -> None:
        """Fold a group of the tree, or unfold it."""
        if self._outline.unfolded.pop(group, None) is None:
            self._outline.unfolded[group] = 0

    def _list_from(self, value: str) -> None:
        """Show another page of a group's members. `value` is "start group"."""
        start, _, group = value.partition(" ")
        self._outline.unfolded[group] = int(start)

    def _go_to_index(self, text: str) -> None:
        """Choose the element whose index was clicked or typed."""
        index = [whole_number(part) for part in re.findall(r"[^\s,;()\[\]]+", text)]
        self._position.choose(checked_index(index, self._nonempty_array().shape))

    def _move(self, value: str) -> None:
        """Move the chosen element. `value` holds the arguments of `Position.move`."""
        self._position.move(self._nonempty_array().shape, *value.split())

    def _pick_pixel(self, value: str) -> None:
        """Choose the element at a click on the picture. `value` is "across down"."""
        self._position.choose_pixel(*map(float, value.split()))

    def _set_axis(self, value: str, which: int) -> None:
        """Show an axis as the rows, if `which` is 0, or as the columns."""
        self._position.set_axis(which, range(len(self._nonempty_array().shape))[int(value)])

    def _set_picture(self, value: str) -> None:
        """Switch between the table of values and the large picture."""
        self._position.is_picture_large = value == "picture"

    def _set_packed(self, value: str) -> None:
        """Switch between the decoded bytes and those in the file."""
        self._position.show_packed(value == "packed")

    def _scroll(self, pages: str) -> None:
        """Scroll the bytes by some pages, and take the chosen byte along."""
        self._position.top += int(pages) * PAGE_BYTES
        self._move_byte(str(int(pages) * PAGE_BYTES))

    def _pick_field(self, number: str) -> None:
        """Choose the field that was clicked in the list."""
        self._position.choose_field(int(number))

    def _pick_in_strip(self, value: str) -> None:
        """Choose the byte at a click on the bar of the whole file. `value` is "across down"."""
        self._position.leave_block()
        across, size = float(value.split()[0]), self._position.shown.size
        self._go_to_byte(str(min(int(across * size), size - 1)))

    def _move_byte(self, step: str) -> None:
        """Move the chosen byte, but not past either end."""
        offset = self._position.cursor + int(step)
        self._go_to_byte(str(min(max(offset, 0), self._position.shown.size - 1)))

    def _go_to_byte(self, text: str) -> None:
        """Choose a byte, and find its element or field. A negative offset counts from the end.

        The chunk in view is tried first. Failing that, a search of the rest begins.
        """
        position, shown = self._position, self._position.shown
        array, offset = self._array, whole_number(text)
        if not -shown.size <= offset < shown.size:
            raise ValueError(f"there are {counted(shown.size, 'byte')}, so none at {offset:,}")
        offset %= shown.size
        if isinstance(self._document, RecordStore):
            self._go_to_byte_of_database(self._document, offset)
            return
        index = None
        if array is not None and 0 not in array.shape:
            decoded = None
            if shown.block is not None:
                _, decoded = place_of(array, position.index, self.path)
            if decoded:
                index = decoded.index_at(offset, array.dtype.itemsize)
            else:
                index = element_near(array, position.index, self.path, shown.path, offset)
        if array and index is not None and is_inside(index, array.shape):
            position.choose_byte(offset, index)
            return
        holders = spans_at(shown.fields, offset)
        position.choose_byte(offset, holders[0] if holders else Span(offset, 1, "", ""))
        if shown.block is not None:
            return
        if shown.path == self.path:
            self._search = OwnerSearch(offset, self._name)
        elif array is not None and array.chunks:
            self._search = ChunkSearch(array, shown.path, offset)
        self._step("")

    def _go_to_byte_of_database(self, database: RecordStore, offset: int) -> None:
        """Choose the element that a byte is, in whichever record, or else the byte's field."""
        self._position.choose_byte(offset, Span(offset, 1, "", ""))  # damage may hide its field
        span, name, record = database.field_at(offset)
        self._position.choose_byte(offset, span)
        if name is None:
            return
        with suppress(*READ_ERRORS):  # the value may hold no array
            array = database.array(name)
            corner = record + (0,) * (len(array.shape) - len(record))
            # The pixels of an encoded picture have no bytes of their own.
            has_own_bytes = array.locate(corner).length == array.dtype.itemsize
            if has_own_bytes and (index := element_in_chunk(array, corner, offset)):
                if name != self._name:
                    self._set_array(name, array)
                self._position.choose_byte(offset, index)

    def _find(self, text: str) -> None:
        """Begin a search for a value. The same search again goes on to the next match."""
        again = self._last_find == (text, self._name, self._position.index)
        self._search = ValueSearch(
            self._nonempty_array(), self.path, text, self._position.index, skip_origin=again
        )
        self._step("")

    def _stop(self, _: str) -> None:
        """Say that the search has stopped, which `act` has seen to."""
        self._page.message = "the search was stopped"

    def _step(self, _: str) -> None:
        """Go on with the search for a moment. The front end asks for this until it is over."""
        if isinstance(self._search, ValueSearch):
            self._seek_value(self._search)
        elif self._search and self._document:
            self._seek_owner(self._search, self._document)

    def _seek_value(self, search: ValueSearch) -> None:
        """Take one step in the search for a value, and report on it."""
        index = search.step(self._nonempty_array())
        if index is not None:
            self._position.choose(index)
            self._last_find, self._search = (search.text, self._name, index), None
            self._page.message = f"found {search.text}. Press Enter again for the next"
        elif search.progress is None:
            self._page.message, self._search = f"no element is {search.text}", None
        else:
            self._page.message = f"looking for {search.text}"

    def _seek_owner(self, search: OwnerSearch | ChunkSearch, document: Document) -> None:
        """Take one step in the search for a byte's element, and report on it."""
        if found := search.step(document, self._name):
            owner, index = found
            if owner != self._name:
                self._set_array(owner, document.array(owner))
            self._position.choose_byte(search.offset, index)
            self._search = None
        elif search.progress is not None:
            self._page.message = f"looking for this byte's element: {search.tried:,} places tried"
        else:
            self._search = None
            is_cheap = isinstance(search, OwnerSearch) and search.tried <= _FEW_ARRAYS
            if is_cheap and not spans_at(self._position.shown.fields, search.offset):
                place = element_at(self._source, search.offset)  # it knows other arrays' headers
                name = " of ".join(filter(None, [place.field, place.dataset]))
                span = Span(place.offset, place.length, name, place.note)
                self._position.choose_byte(search.offset, span)

    def _change_layout(self, value: str, what: str) -> None:
        """Read a file with no header in another way. `what` names the control that was used."""
        if what == "dump":
            self._guess()
        layout = self._layout
        if layout is None:
            raise ValueError("this file has a header")
        if what == "guess":
            layout = self._guesses[int(value)]
        elif what == "dtype":
            layout = DumpLayout(as_dtype(value), layout.offset, layout.inner)
        elif what == "width":
            layout = layout.with_pixels(whole_number(value), layout.channels)
        elif what == "channels":
            layout = layout.with_pixels(layout.width, whole_number(value))
        elif what == "offset":
            layout = DumpLayout(layout.dtype, whole_number(value), layout.inner)
        self._layout, self._outline, self._array = layout, Outline(), None
        self._document = self._resources.enter_context(Dump(self.path, layout))
        self._set_array(None, self._document.array())


_ACTIONS: dict[str, Callable[[Session, str], None]] = {
    "show": Session._show,
    "resize": Session._resize,
    "array": Session._pick_array,
    "fold": Session._fold,
    "list": Session._list_from,
    "index": Session._go_to_index,
    "move": Session._move,
    "pixel": Session._pick_pixel,
    "rows": lambda session, value: session._set_axis(value, 0),
    "columns": lambda session, value: session._set_axis(value, 1),
    "view": Session._set_picture,
    "space": Session._set_packed,
    "scroll": Session._scroll,
    "field": Session._pick_field,
    "strip": Session._pick_in_strip,
    "byte": Session._go_to_byte,
    "move-byte": Session._move_byte,
    "find": Session._find,
    "step": Session._step,
    "stop": Session._stop,
    **{
        control: partial(Session._change_layout, what=control)
        for control in ("dump", "guess", "dtype", "width", "channels", "offset")
    },
}
