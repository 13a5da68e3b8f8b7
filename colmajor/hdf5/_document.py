"""An HDF5 file, or an open object of one, as a `Document`."""

import os
import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path

import h5py

from colmajor._storage.description import Description
from colmajor._storage.model import Document, Entry, Link, Openers, UnreadableError, entry_label
from colmajor._storage.sources import STEP_BYTES, Source
from colmajor._text import byte_size, close_names
from colmajor.hdf5._entry import (
    DatasetEntry,
    GroupEntry,
    Place,
    SmallDataset,
    SmallDatasetFinder,
    errors_as_unreadable,
    object_fields,
)
from colmajor.hdf5._file.external import lies_elsewhere
from colmajor.hdf5._file.guard import (
    BorrowedFile,
    GuardedFile,
    ObjectID,
    OpenFile,
    address_of,
    name_of,
    reference_to,
)
from colmajor.hdf5._file.open import (
    H5PY_ERRORS,
    MANY_OBJECTS,
    check_name_is_current,
    damage_reported,
    decoded,
    reason,
    shrink_cache,
)
from colmajor.hdf5._file.walk import (
    Node,
    dataset_names,
    find,
    kind_of,
    members,
    open_member,
    require_dataset,
    walk,
)
from colmajor.hdf5._inspect.attributes import is_netcdf
from colmajor.hdf5._inspect.describe import describe, describe_object
from colmajor.hdf5._matlab import MatlabFile, is_matlab
from colmajor.hdf5._netcdf import NetcdfFile

_ONE_FILE_DRIVERS = ("sec2", "stdio", "windows", "direct")


class Hdf5Document(Document):
    """The file at `path`; or, within an archive there, the bytes of `source`, which is borrowed."""

    def __init__(self, path: Path, source: Source | None = None) -> None:
        super().__init__(path)
        self._file = self._open(source or path)
        self.resources.callback(self._file.close)

    def _open(self, origin: Path | Source) -> OpenFile:
        return GuardedFile(origin)

    @property
    def file(self) -> GuardedFile:
        """The file with its bytes and offsets."""
        return self._file.guarded()

    def describe(self, name: str | None = None) -> Description:
        return describe(self.file, name)

    def array(self, name: str | None = None) -> "DatasetEntry":
        if name is None:
            names = dataset_names(self._file.root)
            if len(names) != 1:
                hint = close_names("", names)
                raise ValueError(f"{self.path}: say which dataset, with `dataset`; {hint}")
            name = names[0]
        home, item = self._file.home_of(find(self._file, name))
        require_dataset(item, str(self.path), name)
        return DatasetEntry(entry_label(self.path, name), home, item, linked=home is not self._file)

    def interpreted(self) -> Document:
        """Return the file as MATLAB or the netCDF library shows it, if one of them wrote it."""
        if is_matlab(self._file):
            return MatlabFile(self, self._file, self._top())
        return NetcdfFile(self) if is_netcdf(self._file) else self

    @cached_property
    def _listing(self) -> "_Listing":
        self._file.check()
        return _Listing(self._file, self._top())

    def _top(self) -> ObjectID:
        """Return the group or dataset from which the document's names count."""
        return find(self._file, "/")

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        return Openers(self._listing.entries, self._listing.open)

    def remainder(self) -> list[str]:
        """Report names that would change, and a user block that is not just MATLAB's label."""
        odd_names = self._listing.odd
        lost = [f"the bytes of the name {name!r}, which are not UTF-8" for name in odd_names]
        if self.is_whole_file and isinstance(self._file, GuardedFile):
            size = self._file.superblock.start
            start = self._file.source.read(0, min(size, STEP_BYTES))
            if start.strip(b"\0") and not start.startswith(b"MATLAB"):
                lost.append(f"the user block of {byte_size(size)}")
        return lost

    def linked_files(self) -> Sequence[Path]:
        return self._listing.linked_files

    def members(self, group: str, start: int, count: int) -> list[str]:
        return members(self._file, group, start, count)

    def external_entries(self) -> Sequence[str]:
        return self._listing.external


class OpenObject(Hdf5Document):
    """A group or a dataset that the user holds open, as a document. Its file may be flushed."""

    def __init__(self, item: h5py.Group | h5py.Dataset) -> None:
        if not item.id.valid:
            raise ValueError("this HDF5 object is closed: give the path of its file")
        self._item = item
        super().__init__(Path(item.file.filename))
        self.is_whole_file = item.name == "/"

    @property
    def sole_name(self) -> str | None:
        if isinstance(self._item, h5py.Group):
            return None
        return posixpath.basename(decoded(self._item.name or "")) or self.path.stem

    def _open(self, origin: Path | Source) -> OpenFile:
        """Open the user's file again within a guard or, if it is not on disk, borrow it."""
        file = self._item.file
        if file.driver not in _ONE_FILE_DRIVERS:
            why = (
                f"{file.filename} is not open on disk as one ordinary file, but with the "
                f"{file.driver!r} driver, so it has no offsets to show"
            )
            return BorrowedFile(file, why)
        try:
            check_name_is_current(file)
        except ValueError as error:
            return BorrowedFile(file, str(error))
        return GuardedFile(origin)

    def _top(self) -> ObjectID:
        with damage_reported(self.path):
            return self._file.dereference(reference_to(self._item.id))

    def _member(self, name: str) -> "OpenObject":
        """Return the document of one member of this group."""
        if not isinstance(self._item, h5py.Group):
            raise ValueError(f"{self.path}: this is a dataset already, so it has no {name!r}")
        return self.resources.enter_context(OpenObject(open_member(self._item, name)))

    def describe(self, name: str | None = None) -> Description:
        if name is not None:
            return self._member(name).describe()
        return describe_object(self.file, self._top(), name_of(self._item.id))

    def array(self, name: str | None = None) -> "DatasetEntry":
        if name is not None:
            return self._member(name).array()
        name = name_of(self._item.id)
        require_dataset(self._item.id, str(self.path), name)
        return DatasetEntry(entry_label(self.path, name), self._file, self._top())


class _Listing:
    """Every name below a group, through links into other files too.

    Each object is listed under its first name. Any further name is a `Link` to that one.
    Nothing is left unread: what cannot be opened or listed is an entry that raises when opened.
    """

    def __init__(self, file: OpenFile, top: ObjectID) -> None:
        # Most are objects of this file, of which a reference is all that need be kept.
        self.entries: dict[str, h5py.Reference | Place | Callable[[], Entry]] = {}
        self.external: list[str] = []
        self.odd: list[str] = []  # the names that are not UTF-8, as we spell them
        self.linked_files: list[Path] = []
        self._file, self._finder = file, SmallDatasetFinder(file)
        self._has_unreadable = False
        self._open_other = lru_cache(8)(file.open_other)  # there may be thousands
        self._seen: dict[str, dict[int, str]] = defaultdict(dict)  # by file
        self._links: deque[tuple[OpenFile, Node]] = deque()
        if isinstance(file, GuardedFile):
            shrink_cache(file.root)
        self._add_tree(file, top, "")
        while self._links:  # last, so that a link takes no object's first name
            self._add_link(*self._links.popleft())
        self._seen.clear()
        if isinstance(file, GuardedFile) and len(self.entries) > MANY_OBJECTS:
            shrink_cache(file.root)  # which has grown to hold the names
            shrink_cache(file.plain)

    def open(self, name: str) -> Entry:
        """Open one of the entries."""
        found = self.entries[name]
        if isinstance(found, h5py.Reference):
            return self._open(name, self._file.path, found)
        if isinstance(found, Place):
            return SmallDataset(self._label(name), self._file.guarded(), found)
        return found()

    def _first_names(self, file: OpenFile) -> dict[int, str]:
        """Return the first name of each object that was seen in a file, by its address."""
        return self._seen[os.path.realpath(file.path)]

    def _add_tree(self, file: OpenFile, top: ObjectID, path: str) -> None:
        """List all that lies below `top`, and note the links, to be followed later."""
        seen = self._first_names(file)
        for node in walk(top, path, seen=seen, explain=file.explain, keep_open=MANY_OBJECTS):
            name = node.path or "/"
            if decoded(node.name).encode() != node.name:
                self.odd.append(name)
            if node.problem or node.kind == "user-defined link":
                self._add_unreadable(name, node.problem or f"cannot follow a {node.kind}")
            elif node.id is None:
                self._links.append((file, node))
            elif file is self._file and (place := self._finder.place_of(node.id)):
                self.entries[name] = place
                continue
            elif file is self._file:
                self.entries[name] = reference_to(node.id)
            else:
                self.entries[name] = partial(self._open, name, file.path, reference_to(node.id))
            if node.kind == "external link" and node.parent and node.parent.id:
                file_name, _ = node.parent.id.links.get_val(node.name)
                self.linked_files.append(file.path.parent / os.fsdecode(file_name))
            # A soft link may lead on through an external one.
            may_leave = node.kind in ("soft link", "external link") or file is not self._file
            if may_leave or (node.kind == "dataset" and lies_elsewhere(node.id)):
                self.external.append(name)

    def _add_link(self, file: OpenFile, node: Node) -> None:
        """List a link: as a `Link`, or with all below it if its target has no name yet."""
        name, fields = node.path, {"format": "HDF5", "kind": "link", "target": node.target}
        try:
            home, item = file.home_of(node.follow())
        except H5PY_ERRORS as error:
            cause = f"links to {node.target}, which cannot be opened: {reason(error)}"
            if node.kind == "soft link":
                self.entries[name] = partial(self._open_dangling, name, fields, cause)
            else:
                self._add_unreadable(name, cause)
            return
        first = self._first_names(home).get(address_of(item))
        if first is None:
            self._add_tree(home, item, name)
            return
        label, target = self._label(name), first or "/"
        follow = partial(self.open, target)
        if node.kind == "hard link":  # as good a name as the first, so it has the same fields
            self.entries[name] = lambda: Link(label, follow().fields, target, follow)
        else:
            self.entries[name] = partial(Link, label, fields, target, follow)

    def _open(self, name: str, path: Path, reference: h5py.Reference) -> Entry:
        """Open the object that a reference points to, in the file at `path`."""
        label = self._label(name)
        with errors_as_unreadable(self._file, label, "cannot be opened"):
            file = self._file if path == self._file.path else self._open_other(path)
            item = file.dereference(reference)
            if kind_of(item) == "group":
                return GroupEntry(label, file, item)
            if kind_of(item) != "dataset":
                return Entry(label, object_fields(file, label, item))
            array = DatasetEntry(label, file, item, linked=file is not self._file)
            _ = array.fields  # if they cannot be had, this is the time to say so
            return array

    def _open_dangling(self, name: str, fields: Mapping[str, str], cause: str) -> Entry:
        """Open a soft link that leads nowhere.

        In a sound file it hides no data. In a damaged one, its target may just be out of reach.
        """
        if self._has_unreadable:
            raise UnreadableError(self._label(name), cause)
        return Entry(self._label(name), fields)

    def _add_unreadable(self, name: str, cause: str) -> None:
        """List a name whose entry raises UnreadableError when it is opened."""

        def refuse() -> Entry:
            raise UnreadableError(self._label(name), cause)

        self.entries[name], self._has_unreadable = refuse, True

    def _label(self, name: str) -> str:
        return entry_label(self._file.path, name)
