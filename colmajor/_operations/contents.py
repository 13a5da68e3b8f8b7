"""Go through a source before `convert` writes anything: what goes, and what would be lost?

A file may hold 100,000 arrays, and an open one takes kilobytes. So only their names are kept, and
each is opened again when its turn comes to be written.
"""

import glob
import itertools
import math
import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from colmajor._memory.dtypes import DType, is_ml_dtype, is_number, widen_ml_dtype
from colmajor._storage.derived import Subgroup, array_or_group, followed, interpreted
from colmajor._storage.meaning import PACKING_ATTRIBUTES, is_nan
from colmajor._storage.model import (
    Dimension,
    Document,
    Entry,
    Group,
    Link,
    StoredArray,
    choose_name,
)
from colmajor._storage.origins import Boundary, Permissions, real_path
from colmajor._storage.text import Recoded
from colmajor._storage.writing import OutputArray, Writer
from colmajor._system import MAX_DECOMPRESSED_BYTES, StrPath
from colmajor._text import byte_size, counted, listed, printable
from colmajor.errors import FormatError, without_file

# What `leave_out` takes beside names
ATTRIBUTES, REST, DAMAGE = KINDS = ":attributes", ":rest", ":damage"

_MAX_LISTED = 12
_MAX_REASONS_PER_OPTION = 3


class Refusal:
    """The reasons not to write, each with the option that would get past it."""

    def __init__(self, target: Path) -> None:
        self._target = target
        self._reasons: list[str] = []  # only the first few
        self._options: Counter[str] = Counter()
        self._count = 0
        self._is_damaged = False

    def add(self, reason: str, option: str = "", *, is_damage: bool = False) -> None:
        """Note one more reason. Only the first few for each option are spelt out."""
        self._count += 1
        self._is_damaged |= is_damage
        if option in self._options or len(self._options) < _MAX_LISTED:
            self._options[option] += 1
            if self._options[option] <= _MAX_REASONS_PER_OPTION:
                self._reasons.append(reason)

    def raise_if_any(self) -> None:
        """Raise one error that lists the reasons: FormatError if any is damage."""
        if not self._count:
            return
        unlisted = self._count - len(self._reasons)
        reasons = "; ".join(self._reasons) + (f"; and {unlisted:,} more" if unlisted else "")
        cause = f"not written, because of {reasons}"
        if options := " ".join(filter(None, self._options)):
            cause += f". To go on all the same, give {options}"
        if len(self._options) == _MAX_LISTED:
            cause += " and so on; a name may be a pattern, such as 'optimizer.*'"
        if self._is_damaged:
            raise FormatError(self._target, cause)
        raise ValueError(printable(f"{self._target}: {cause}"))


@dataclass
class Options:
    """The arguments of `convert` that say what to write, and the format to write it in."""

    target: Path
    format_name: str
    writer: Writer
    dataset: str | None
    axes: Sequence[int] | None
    dtype: DType | None
    chunks: Sequence[int] | None
    stored: bool
    leave_out: set[str]
    allow: Sequence[StrPath]


class Contents:
    """What a conversion writes. Making it raises, unless that is all that the user asked for.

    Each file that the data comes from is added to `permissions`.

    Attributes
    ----------
    arrays, groups : list of str
        Their names. The group "/" is the file itself.
    links : dict of str to str
        Second names and the first ones, if the target can hold links.
    dimensions : dict
        Those that each group defines, if the source is netCDF.
    not_permuted : list of str
        The arrays that `axes` does not fit, since they have another number of axes.
    nbytes : int
    is_whole : bool
        Whether nothing at all of the source is left behind.
    """

    def __init__(self, document: Document, options: Options, permissions: Permissions) -> None:
        document = document if options.stored else document.interpreted()
        self._document, self._entries, self._is_one_array = _chosen(document, options.dataset)
        self._options, self._writer = options, options.writer
        self.arrays: list[str] = []
        self.groups: list[str] = []
        self.links: dict[str, str] = {}
        self.dimensions: dict[str, Mapping[str, Dimension]] = {}
        self.not_permuted: list[str] = []
        self.nbytes, self.is_whole = 0, self._document.is_whole_file
        self._permissions = permissions
        self.refusal = Refusal(options.target)
        self._boundary = Boundary(document.path, options.allow)
        self._shapes: dict[int, tuple[int, ...]] = {}  # one for each number of axes
        self._text_dtypes: dict[str, DType] = {}
        self._casts_any = False

        self._patterns = self._patterns_left_out()
        self._is_alone = len(list(itertools.islice(self._array_names(), 2))) == 1
        self._check_origin(document.path.name, [document.path, *document.files()])
        for name in self._entries:
            if self._is_left_out(name):
                self.is_whole = False
                continue
            try:
                self._add(name)
            except FormatError as error:
                self.add_damage(name, error)
        self._add_remainder()
        self._check_options()

    # What the user left out

    def _patterns_left_out(self) -> list[str]:
        """Return the patterns in `leave_out`. A word that fits nothing raises, as a likely typo."""
        patterns = []
        for word in sorted(self._options.leave_out - set(KINDS)):
            if word in self._entries:
                if not self._is_array(word):
                    patterns.append(glob.escape(word) + "/*")
                continue
            new = [word.strip("/"), word.strip("/") + "/*"]
            if not any(fnmatchcase(name, pattern) for name in self._entries for pattern in new):
                choose_name(self._document.path, word, self._entries)
            patterns += new
        return patterns

    def _is_left_out(self, name: str) -> bool:
        is_named = name in self._options.leave_out and name not in KINDS
        return is_named or any(fnmatchcase(name, pattern) for pattern in self._patterns)

    def _lose(self, word: str, reason: str, *, is_damage: bool = False) -> None:
        """Refuse a loss, unless `leave_out` has the word for it."""
        self.is_whole = False
        if word not in self._options.leave_out:
            leaves_nothing = self._is_one_array and word not in KINDS
            option = "" if leaves_nothing else f"--leave-out {shlex.quote(word)}"
            self.refusal.add(reason, option, is_damage=is_damage)

    def add_damage(self, name: str, error: FormatError) -> None:
        """Note an entry that cannot be read. If it is all there is, raise the error itself."""
        if self._is_one_array:
            raise error
        self._lose(name, f"{name!r} ({without_file(error)})", is_damage=True)

    # The entries

    def _open(self, name: str) -> Entry:
        """Open an entry or, if it is a link, what it leads to."""
        return followed(self._entries[name]())

    def _is_array(self, name: str) -> bool:
        with suppress(FormatError):
            return isinstance(self._open(name), StoredArray)
        return False

    def _array_names(self) -> Iterator[str]:
        return (n for n in self._entries if not self._is_left_out(n) and self._is_array(n))

    def _add(self, name: str) -> None:
        """Put one entry on the list to write, or among the reasons not to."""
        entry, kind = self._entries[name](), self._options.format_name
        is_root = name == "/" and isinstance(entry, Group)
        is_written = "groups" in self._writer.takes or not isinstance(entry, Group)
        if is_written and not is_root and not self._writer.holds_name(name, self._entries):
            cure = "" if self._document.has_names else ": choose another with `dataset`"
            self._lose(name, f"{name!r} ({kind} has no place for that name{cure})")
            return
        if isinstance(entry, Link):
            first, entry = entry.target, entry.follow()
            can_link = "links" in self._writer.takes and not self._is_left_out(first)
            if can_link and isinstance(entry, StoredArray | Group):
                self.links[name] = first
                return
            if not isinstance(entry, StoredArray):  # which is written once for each of its names
                self._lose(REST, f"{name!r} (it is a link, and to no array)")
                return
        if not isinstance(entry, StoredArray | Group):
            self._lose(REST, f"{name!r} (it is no array)")
        elif not self._check_origin(name, entry.files()):
            return  # none of its data has been read
        elif isinstance(entry, StoredArray):
            self._add_array(name, entry)
        else:
            self.groups.append(name)
            if entry.dimensions:
                self.dimensions[name] = entry.dimensions
            for key in self._lost_attributes(name, entry.attributes()):
                self._lose(ATTRIBUTES, f"the attribute {key!r} of {name!r} ({self._no_place})")

    @property
    def _no_place(self) -> str:
        return f"{self._options.format_name} has no place for it"

    def _check_origin(self, name: str, files: Iterable[Path]) -> bool:
        """Refuse data from a file outside the allowed folders. Return whether there is none."""
        for file in map(real_path, files):
            # One that is missing is damage, which `--allow` would not mend.
            if os.path.exists(file) and not self._boundary.contains(file):
                place = file if file.name.startswith(".") or file.is_dir() else file.parent
                where = f"it draws on {file}, which is hidden or outside the source's folder"
                self.refusal.add(f"{name!r} ({where})", f"--allow {shlex.quote(str(place))}")
                return False
            self._permissions.add(file)
        return True

    def _add_array(self, name: str, stored: StoredArray) -> None:
        """List an array, if it can be read, and see that the target can hold all of it."""
        stored.prepare([range(length) for length in stored.shape])
        array, writer = self._output_array(name, stored), self._writer
        stored = array.stored
        is_passed_over = self._options.axes is not None and not array.has_given_axes
        if is_passed_over and array.shape and "labels" not in writer.takes:  # those have one axis
            self.not_permuted.append(name)
        self.arrays.append(name)
        self.nbytes += array.nbytes
        self._shapes.setdefault(len(stored.shape), stored.shape)
        self._casts_any |= self._is_to_cast(stored.dtype)
        if cause := self._why_not_held(array):
            self._lose(name, f"{name!r} ({cause})")
            return

        # Whoever puts one array into a format of bare values has asked for its values alone.
        wants_values = self._is_one_array and "attributes" not in writer.takes
        # The numbers may mean something else without these, though no convention says what.
        attributes = stored.attributes()
        lost = {
            f"the attribute {key!r}": key in PACKING_ATTRIBUTES and not is_nan(attributes[key])
            for key in self._lost_attributes(name, attributes)
        }
        if any(array.dimension_names) and "attributes" not in writer.takes:
            lost["the dimension names"] = False
        fill = stored.fill_value()
        # Of a netCDF variable, which has dimensions, only an attribute marks missing data.
        is_marker = fill is not None and not is_nan(fill) and not stored.is_variable()
        if is_marker and (array.fill_value is None or "attributes" not in writer.takes):
            lost[f"the fill value {fill!s:.40}"] = True
        has_labels = (stored.dtype.metadata or stored.dtype.names) and "labels" in stored.fields
        if has_labels and (array.is_cast or "enums" not in writer.takes):
            lost["the enum's labels"] = True
        for what, has_meaning in lost.items():
            self.is_whole = False
            if (has_meaning and not self._options.stored) or not wants_values:
                self._lose(ATTRIBUTES, f"{what} of {name!r} ({self._no_place})")

    def _why_not_held(self, array: OutputArray) -> str:
        """Say why the target cannot hold an array, or return ""."""
        kind, takes = self._options.format_name, self._writer.takes
        if "ref" in (array.dtype.metadata or {}):
            return "it holds references to objects, which in another file would lead nowhere"
        if not self._writer.holds(array.dtype):
            cure = "; choose another with `dtype`" if is_number(array.dtype) else ""
            return f"{kind} cannot hold the dtype {array.dtype}{cure}"
        chunk_bytes = math.prod(array.target_chunks or ()) * array.dtype.itemsize
        if "chunks" in takes and chunk_bytes > MAX_DECOMPRESSED_BYTES:
            limit = byte_size(MAX_DECOMPRESSED_BYTES)
            return f"a chunk would be past the limit of {limit}; choose others with `chunks`"
        parts = array.name.split("/") if "groups" in takes else []
        for parent in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
            if parent in self._entries and not self._is_left_out(parent) and self._is_array(parent):
                return f"in {kind}, {parent!r} cannot be both an array and a group"
        return ""

    def _lost_attributes(self, owner: str, attributes: Mapping[str, Any]) -> list[str]:
        """Name the attributes that the target has no place for."""
        holds = self._writer.holds_attribute
        lost = [key for key, value in attributes.items() if not holds(owner, key, value)]
        return [key for key in lost if owner != "/" or key not in self._document.format_attributes]

    def _add_remainder(self) -> None:
        """Refuse a source that lacks data or, unless one array was named, holds more."""
        try:
            self._document.check()
        except FormatError as error:
            what = f"{self._document.path.name} ({without_file(error)})"
            self._lose(DAMAGE, what, is_damage=True)
        if self._is_one_array and self._document.has_names:
            return
        for what in self._document.remainder():
            self._lose(REST, what)

    def _check_options(self) -> None:
        """Raise unless there is something to write, it loses nothing, and each option applies."""
        options, source, count = self._options, self._document.path, len(self.arrays)
        if count > 1 and "names" not in self._writer.takes:
            names = listed([repr(name) for name in self.arrays], _MAX_LISTED, "; ", "; and ")
            raise ValueError(
                f"{options.target}: {options.format_name} holds one array, but {source} has "
                f"{count:,}: name one with `dataset`: {names}"
            )
        self.refusal.raise_if_any()
        if not count:
            raise ValueError(f"{source} holds no array to convert")
        for option, values in (("axes", options.axes), ("chunks", options.chunks)):
            if values is not None and len(values) not in self._shapes:
                axes = counted(len(values), "axis", "axes")
                found = "; ".join(map(str, self._shapes.values()))
                raise ValueError(f"`{option}` is for {axes}, but no array has that many: {found}")
        if options.dtype is not None and not self._casts_any:
            raise ValueError(
                f"{source}: among several arrays {options.dtype} casts only its own kind of "
                "number, and there is none: name one array with `dataset`"
            )

    # Opening them again, to write them

    def open_array(self, name: str) -> OutputArray:
        """Return one of `arrays` as it is to be written."""
        stored = self._open(name)
        assert isinstance(stored, StoredArray)
        array = self._output_array(name, stored)
        array.attributes = self._kept_attributes(name, array.stored)
        return array

    def group_attributes(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Yield the name of each group, with the attributes to write."""
        return ((name, self._kept_attributes(name, self._open(name))) for name in self.groups)

    def _kept_attributes(self, name: str, entry: Entry) -> dict[str, Any]:
        holds = self._writer.holds_attribute
        return {key: value for key, value in entry.attributes().items() if holds(name, key, value)}

    def _is_to_cast(self, dtype: DType) -> bool:
        """Does `dtype` apply? A float one spares a checkpoint's counters and indices."""
        new = self._options.dtype
        if new is None or self._is_alone:
            return new is not None
        if new.kind == "c":
            return _is_float(dtype) or dtype.kind == "c"
        return _is_float(dtype) if _is_float(new) else is_number(dtype)

    def _as_written(self, name: str, stored: StoredArray) -> StoredArray:
        """Return an array with the values that the target is to hold, before any cast.

        Packed numbers stay packed where their attributes can go with them.
        """
        meaning = None if self._options.stored else stored.meaning()
        if meaning is not None:
            is_cast = self._is_to_cast(meaning.dtype if meaning.is_scaled else stored.dtype)
            if is_cast or not meaning.is_cf or "attributes" not in self._writer.takes:
                stored = interpreted(stored, meaning)
        if self._is_to_cast(stored.dtype):
            return stored
        if name in self._text_dtypes:
            return Recoded(stored, self._text_dtypes[name])
        written = self._writer.represent(stored)
        if written is not stored and isinstance(written, Recoded):
            # Finding the longest text takes a whole pass, which is not made again.
            self._text_dtypes[name] = written.dtype
        return written

    def _output_array(self, name: str, stored: StoredArray) -> OutputArray:
        """Apply its meaning to an array, and `axes`, `dtype` and `chunks` where they fit it."""
        stored = self._as_written(name, stored)
        options, dtype, rank = self._options, stored.dtype, len(stored.shape)
        if options.dtype is not None and self._is_to_cast(dtype):
            dtype = options.dtype
        elif is_ml_dtype(dtype) and not self._writer.holds(dtype):
            dtype = widen_ml_dtype(dtype)  # which changes no value
        axes = options.axes if options.axes is not None and len(options.axes) == rank else None
        array = OutputArray(name, stored, axes, dtype)
        array.has_given_chunks = options.chunks is not None and len(options.chunks) == rank
        if chunks := (options.chunks if array.has_given_chunks else array.chunks):
            pairs = zip(chunks, array.shape, strict=True)
            sides = [length if side == -1 else min(side, length) for side, length in pairs]
            array.target_chunks = tuple(max(side, 1) for side in sides)  # an axis may be empty
        return array


def _chosen(
    document: Document, dataset: str | None
) -> tuple[Document, Mapping[str, Callable[[], Entry]], bool]:
    """Return the document and the entries to convert, and whether that is one picked array."""
    if dataset is None and document.sole_name is None:
        return document, document.entries(), False
    found = array_or_group(document, dataset)
    if isinstance(found, Subgroup):
        return found, found.entries(), False
    name = dataset.strip("/") if dataset and document.has_names else dataset or document.sole_name
    return document, {name or "": lambda: found}, True


def _is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (is_ml_dtype(dtype) and "float" in dtype.name)
