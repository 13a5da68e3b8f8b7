"""Open and describe a whole model, for `cm.read`, `cm.inspect` and `cm.diff`.

Its arrays are its HDF5 datasets, which also go by the names of layer and weight.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from colmajor._storage.archive import Archive, is_zip
from colmajor._storage.description import Description, Fields, Span, Table
from colmajor._storage.location import Location
from colmajor._storage.model import Document, Entry, StoredArray, opaque_entry
from colmajor._storage.sources import File
from colmajor._text import byte_size, counted, more
from colmajor.errors import FormatError, without_file
from colmajor.hdf5._document import Hdf5Document
from colmajor.hdf5._file.open import H5PY_ERRORS, damage_reported
from colmajor.keras import _current, _legacy
from colmajor.keras._files import ModelFiles, check_expansion
from colmajor.keras._format import CONFIG, METADATA, WEIGHTS
from colmajor.keras._layers import Catalogue, Groups, Layer, Weight, looks_like_keras

_SHOWN_ROWS = 200
_SHOWN_OTHERS = 20
_SHOWN_BYTES = 16
_MEANINGS = {
    METADATA: "the version of Keras, and the date",
    CONFIG: "each layer's class, name and options, in order",
    WEIGHTS: "an HDF5 file of the weights, by number",
}


class KerasDocument(Document):
    """An open Keras file of any kind. With `verify`, even a large archive is checksummed."""

    def __init__(self, path: Path, *, verify: bool = False) -> None:
        super().__init__(path)
        self._verify = verify

    def check(self) -> None:
        """Raise FormatError if this is one shard, as the name of an index beside it shows."""
        shard = re.fullmatch(r"(.+)_\d{5}\.weights\.h5", self.path.name)
        index = self.path.with_name(f"{shard[1]}.weights.json") if shard else None
        if index and index.is_file():
            raise FormatError(self.path, f"only one shard of a model: give its index, {index}")

    def files(self) -> list[Path]:
        return self._files.paths

    def linked_files(self) -> list[Path]:
        return [file for part in self._files.parts for file in part.linked_files()]

    @cached_property
    def _files(self) -> ModelFiles:
        return ModelFiles(self.path, self.resources, verify=self._verify)

    @cached_property
    def catalogue(self) -> Catalogue:
        """The layers, as far as they could be listed. What went wrong is in its `problems`."""
        catalogue = Catalogue(self.path)
        try:
            files = self._files
            catalogue.files = files.paths
            with damage_reported(self.path):
                _fill_catalogue(catalogue, files)
            _check_sizes(catalogue, files)
        except FormatError as problem:
            catalogue.problems.append(problem)
        return catalogue

    def array(self, name: str | None = None) -> StoredArray:
        """Return a weight, by its path in the HDF5 file or as "layer/weight"."""
        part, location = self._find(name)
        return part.array(location)

    def _find(self, name: str | None) -> tuple[Hdf5Document, str | None]:
        """Return the HDF5 file that holds a name, and the path there.

        A name is a path in the HDF5 file, or else a layer's and a weight's: `hidden/kernel`.
        """
        parts = self._files.parts
        if name is None and len(parts) > 1:
            raise ValueError(f"{self.path}: say which weight, with `dataset`")
        for part in parts:
            with suppress(KeyError):
                if name is not None:
                    part.array(name)
                return part, name
        for layer in self.catalogue.layers:
            for weight in layer.weights:
                if name == f"{layer.name}/{weight.name}":
                    return weight.document, weight.location
        return parts[0], name  # it may be a group; if not, this part says what there is

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return the entries of all the HDF5 files, and the model's other files."""
        found = {n: entry for part in self._files.parts for n, entry in part.entries().items()}
        return found | {name: partial(self._other_file, name) for name in self._files.others}

    def _other_file(self, name: str) -> Entry:
        """Return a file such as `config.json` as bytes to compare."""
        with self._files.others[name]() as source:
            check_expansion(self.path, name, source.size or 0, self._files.size_on_disk)
            return opaque_entry(f"{self.path.name}[{name!r}]", source)

    def unread(self) -> Sequence[str]:
        """Report the data that `entries` does not cover. Whoever asks is reading all the rest."""
        files = self._files
        files.verify()
        # Shards that do not fit together may hide each other's arrays.
        mismatches = map(without_file, self.catalogue.problems if files.index else ())
        return [
            *files.unread,
            *mismatches,
            *(what for part in files.parts for what in part.unread()),
        ]

    def remainder(self) -> list[str]:
        return [*self.unread(), *(what for part in self._files.parts for what in part.remainder())]

    def external_entries(self) -> Sequence[str]:
        """Return the entries whose data is in other files, as is all of a model in shards."""
        if self._files.index:
            return list(self.entries())
        return self._files.parts[0].external_entries()

    def describe(self, name: str | None = None) -> Description:
        """Describe the model as a whole, or the HDF5 object of this name."""
        if name is not None:
            part, location = self._find(name)
            inner = part.describe(location)
            origin = {"offsets": self._files.offsets} if self._files.offsets else {}
            return replace(inner, facts={**inner.facts, **origin})
        catalogue = self.catalogue
        archive = _archive_map(self.path)
        tables = _weights_table(catalogue.select(None)) + _left_out_table(catalogue)
        problems = [self._problem_in_words(problem) for problem in catalogue.problems]
        if len(problems) > _SHOWN_OTHERS:
            problems[_SHOWN_OTHERS:] = [more(len(problems) - _SHOWN_OTHERS, "problem")]
        kind = "Keras archive (.keras)" if archive else catalogue.format
        title = self.path.name or self.path.resolve().name
        return Description(title, kind, _facts(catalogue), (*tables, *archive), tuple(problems))

    def _problem_in_words(self, problem: FormatError) -> str:
        """Word a problem, and name the member or shard that it is in."""
        within = Path(problem.file).name.removeprefix(self.path.name).removeprefix(", ")
        return f"in {within}: {without_file(problem)}" if within else without_file(problem)


def _fill_catalogue(catalogue: Catalogue, files: ModelFiles) -> None:
    """Tell which format the files have, and let its reader fill the catalogue."""
    parts = [Groups(files.path, document) for document in files.parts]
    top = None if files.index else _legacy.layers_group(parts[0])
    if top:
        _legacy.fill(catalogue, parts[0], top)
    elif files.kind or looks_like_keras(parts[0].root.id):
        _current.fill(catalogue, files, parts)
    else:
        expected = "an attribute layer_names, or groups called vars"
        raise FormatError(files.path, "an HDF5 file, but not Keras's", expected=expected)


def _check_sizes(catalogue: Catalogue, files: ModelFiles) -> None:
    """Raise FormatError if the weights together are far larger than their files."""
    weights = [weight for layer in catalogue.layers for weight in layer.weights]
    stored = sum({weight.location: weight.stored_bytes for weight in weights}.values())
    size = sum(part.file.superblock.file_size for part in files.parts)
    if stored > size:
        sizes = byte_size(stored), byte_size(size)
        raise FormatError(files.path, "the weights declare more than the file holds", None, *sizes)
    needed = sum(weight.decoded_bytes for weight in weights)
    if needed > 2 * size:  # compressed, or shared many times over
        check_expansion(files.path, "the weights", needed, files.size_on_disk)


def _facts(catalogue: Catalogue) -> dict[str, str]:
    """Return the lines that head the description."""
    found = {"size": byte_size(catalogue.path.stat().st_size)} if catalogue.path.is_file() else {}
    if catalogue.model_name:
        found["model"] = catalogue.model_name
    if catalogue.keras_version:
        backend = f", on {catalogue.backend}" if catalogue.backend else ""
        found["written by"] = f"Keras {catalogue.keras_version}{backend}"
    if not catalogue.layers:
        return found
    layers = catalogue.select(None)
    # A shared layer is listed wherever it is used, and counted once.
    weights = {w.location: w for layer in layers for w in layer.weights}.values()
    numbers = counted(sum(weight.count for weight in weights), "number")
    size = byte_size(sum(weight.count * weight.dtype.itemsize for weight in weights))
    found["weights"] = f"{numbers} in {counted(len(weights), 'array')}, {size}"
    found["layers"] = f"{len(layers):,} with weights, " + (
        "in the model's order" if catalogue.ordered else "in an order that may not be the model's"
    )
    numbered = sum(weight.name.rpartition("/")[2].isdigit() for weight in weights)
    if numbered:
        found["unnamed"] = f"{counted(numbered, 'array')}, for which the file has only a number"
    return found


def _weights_table(layers: list[Layer]) -> list[Table]:
    """Return the table of layers and their weights, or nothing if there are none."""

    def rows() -> Iterator[tuple[int, tuple[str, ...]]]:
        for layer in layers:
            yield 0, (layer.name, layer.class_name or "", "", "", "", "")
            for weight in layer.weights:
                place = _offset_text(weight), weight.location
                yield 1, (weight.name, "", str(weight.shape), weight.dtype_name, *place)

    if not layers:
        return []
    depths, shown = zip(*islice(rows(), _SHOWN_ROWS), strict=True)
    hidden = sum(1 + len(layer.weights) for layer in layers) - len(shown)
    omitted = f"{more(hidden, 'row')}; `colmajor weights` lists them all" if hidden else ""
    columns = ("layer and weight", "class", "shape", "dtype", "at byte", "stored as")
    return [Table("Weights", columns, shown, depths, omitted)]


def _offset_text(weight: Weight) -> str:
    """Return where a weight begins in the file on disk, or "" unless it lies there as it is."""
    offset = None
    with suppress(*H5PY_ERRORS):
        offset = weight.dataset.get_offset()
    if offset is None or not weight.count or weight.dtype.hasobject:
        return ""
    place = weight.document.file.source.in_file(Location(offset, weight.stored_bytes))
    return str(place.offset) if place.exact else ""


def _left_out_table(catalogue: Catalogue) -> list[Table]:
    """Return the table of what is not listed as weights, such as optimizer state."""
    rows = list(catalogue.left_out)
    if not catalogue.problems:  # or the layer may have weights that could not be read
        bare = (layer for layer in catalogue.layers if not layer.weights)
        rows += [(layer.name, "a layer with no weights") for layer in bare]
    shown, omitted = tuple(rows[:_SHOWN_OTHERS]), more(len(rows) - _SHOWN_OTHERS, "row")
    return [Table("Left out", ("name", "what it is"), shown, omitted=omitted)] if rows else []


def _archive_map(path: Path) -> list[Fields]:
    """Return a map of the file if it is an archive, as far as its headers can be followed."""
    if not path.is_file():
        return []
    spans: list[Span] = []

    def add(end: int, name: str, meaning: str, *, damaged: bool = False) -> None:
        """Add a span from the end of the last one to `end`, unless the last one is damaged."""
        start = spans[-1].offset + spans[-1].length if spans else 0
        held = max(min(end, file.size) - start, 0)
        if end > file.size:
            meaning, damaged = f"cut off: {byte_size(held)} of {byte_size(end - start)}", True
        data = file.read(start, min(held, _SHOWN_BYTES))
        if not (spans and spans[-1].damaged):
            spans.append(Span(start, held, name, meaning, data, damaged=damaged))

    with File.open(path) as file:
        if not is_zip(file):
            return []
        archive = Archive(file)
        members = sorted(archive.members, key=lambda member: member.offset)
        try:
            for member in members[:_SHOWN_OTHERS]:
                start = archive.data_offset(member)
                add(start, "zip header", f"of {member.name}")
                meaning = _MEANINGS.get(Path(member.name).name, "not needed for the weights")
                packed = "" if member.method == "stored" else ", compressed"
                add(start + member.packed_size, member.name, meaning + packed)
            if archive.damage:
                raise archive.damage
        except FormatError:
            add(file.size, "the rest", "cut off or damaged", damaged=True)
        if len(members) > _SHOWN_OTHERS:
            add(file.size, "the rest", "more members, and the zip directory")
        else:
            add(file.size, "zip directory", "lists the members again")
    return [Fields("Archive", tuple(spans))]
