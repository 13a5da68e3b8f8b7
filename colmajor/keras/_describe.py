"""A Keras file for the inspector: its layers, their weights, and where each one is stored."""

import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from colmajor._text import byte_size, counted
from colmajor.errors import FormatError
from colmajor.hdf5 import FORMAT
from colmajor.keras import _legacy
from colmajor.keras._catalogue import Catalogue, Layer, Weight
from colmajor.keras._read import fill
from colmajor.keras._safety import damage_reported
from colmajor.keras._source import (
    CONFIG,
    LOCAL_HEADER,
    MEMBERS,
    METADATA,
    WEIGHTS,
    ZIP_SIGNATURE,
    open_source,
)
from colmajor.keras._tree import is_current
from colmajor.storage import Description, Fields, Section, Span, Table

_SHOWN_ROWS = 200
_SHOWN_OTHERS = 20
_SHOWN_BYTES = 16
_MEANINGS = {
    METADATA: "the version of Keras, and the date",
    CONFIG: "each layer's class, name and options, in order",
    WEIGHTS: "an HDF5 file of the weights, by number",
}


def recognises(path: Path) -> bool:
    """Is this HDF5 or zip file Keras's? An archive that is cut off is known by its first member."""
    with path.open("rb") as file:
        start = file.read(LOCAL_HEADER.size + max(map(len, MEMBERS)))
    if start.startswith(ZIP_SIGNATURE):
        try:
            with zipfile.ZipFile(path) as archive:
                return WEIGHTS in archive.namelist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            return start[LOCAL_HEADER.size :].startswith(tuple(map(str.encode, MEMBERS)))
    if not FORMAT.recognises(path):
        return False
    try:
        with open_source(path) as source, damage_reported(path):
            root = source.root
            return _legacy.layers_group(path, root) is not None or is_current(path, root)
    except FormatError:
        return False  # the description of HDF5 can say more about it


def describe(path: Path) -> Description:
    catalogue = Catalogue(path)
    sections: list[Section] = []
    try:
        with open_source(path) as source:
            try:
                fill(catalogue, source)
            except FormatError as problem:
                catalogue.problems.append(problem)
            with damage_reported(path):
                sections += _weights_table(catalogue.select(None), source.start)
    except FormatError as problem:
        catalogue.problems.append(problem)
    sections += _left_out(catalogue)
    if members := _archive_members(path):
        catalogue.format = "Keras archive (.keras)"
        sections.append(members)
    problems = [
        str(problem).partition(f"{path.name}: ")[2] or problem.cause
        for problem in catalogue.problems
    ]
    if len(problems) > _SHOWN_OTHERS:
        problems[_SHOWN_OTHERS:] = [counted(len(problems) - _SHOWN_OTHERS, "more problem")]
    kind = catalogue.format
    return Description(path.name, kind, _facts(catalogue), tuple(sections), tuple(problems))


def _facts(catalogue: Catalogue) -> dict[str, str]:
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
    if numbered := sum(weight.name.rpartition("/")[2].isdigit() for weight in weights):
        found["unnamed"] = f"{counted(numbered, 'array')}, for which the file has only a number"
    return found


def _weights_table(layers: list[Layer], start: int | None) -> list[Table]:
    def rows() -> Iterator[tuple[int, tuple[str, ...]]]:
        for layer in layers:
            yield 0, (layer.name, layer.class_name or "", "", "", "", "")
            for weight in layer.weights:
                offset = _offset(weight, start)
                place = "" if offset is None else str(offset), weight.location
                yield 1, (weight.name, "", str(weight.shape), weight.dtype_name, *place)

    if not layers:
        return []
    depths, shown = zip(*islice(rows(), _SHOWN_ROWS), strict=True)
    hidden = sum(1 + len(layer.weights) for layer in layers) - len(shown)
    omitted = f"{counted(hidden, 'more row')}; `colmajor weights` lists them all" if hidden else ""
    columns = ("layer and weight", "class", "shape", "dtype", "at byte", "stored as")
    return [Table("Weights", columns, shown, depths, omitted)]


def _offset(weight: Weight, start: int | None) -> int | None:
    """Where a weight's bytes begin in the file on disk, if they lie there in one piece."""
    if start is None or not weight.count or weight.dtype.hasobject:
        return None
    offset = weight.dataset.id.get_offset()
    return None if offset is None else int(start + offset)


def _left_out(catalogue: Catalogue) -> list[Table]:
    rows = list(catalogue.left_out)
    if not catalogue.problems:  # or the layer may have weights that could not be read
        for layer in catalogue.layers:
            if not layer.weights:
                rows.append((layer.name, "a layer with no weights"))
    hidden = len(rows) - _SHOWN_OTHERS
    omitted = counted(hidden, "more row") if hidden > 0 else ""
    shown = tuple(rows[:_SHOWN_OTHERS])
    return [Table("Left out", ("name", "what it is"), shown, omitted=omitted)] if rows else []


def _archive_members(path: Path) -> Fields | None:
    """Follow an archive's headers from its start, which works even if its end is missing."""
    if not path.is_file():
        return None
    size, spans, offset = path.stat().st_size, [], 0
    with path.open("rb") as file:

        def add(length: int, name: str, meaning: str) -> None:
            nonlocal offset
            file.seek(offset)
            held = min(length, size - offset)
            if held < length:
                meaning = f"cut off: {byte_size(held)} of {byte_size(length)}"
            data = file.read(min(held, _SHOWN_BYTES))
            spans.append(Span(offset, held, name, meaning, data, damaged=held < length))
            offset += held

        if file.read(4) != ZIP_SIGNATURE:
            return None
        sizes = _directory_sizes(path)
        while len(spans) < 2 * _SHOWN_OTHERS:
            file.seek(offset)
            header = file.read(LOCAL_HEADER.size)
            if not header.startswith(ZIP_SIGNATURE) or len(header) < LOCAL_HEADER.size:
                break
            _, name_length, extra_length = LOCAL_HEADER.unpack(header)
            name = file.read(name_length).decode(errors="replace")
            length = sizes.get(offset, int.from_bytes(header[18:22], "little"))
            packed = "" if header[8:10] == b"\0\0" else ", compressed"
            add(len(header) + name_length + extra_length, "zip header", f"of {name}")
            if not spans[-1].damaged:
                add(length, name, _MEANINGS.get(name, "not needed for the weights") + packed)
        if sizes and offset <= max(sizes):
            add(size - offset, "the rest", "more members, and the zip directory")
        elif sizes and offset < size:
            add(size - offset, "zip directory", "lists the members again")
        elif not (spans and spans[-1].damaged):
            spans.append(
                Span(offset, size - offset, "the rest", "cut off or damaged", damaged=True)
            )
    return Fields("Archive", tuple(spans))


def _directory_sizes(path: Path) -> dict[int, int]:
    """Each member's packed size, by its header's offset. A header itself may not have it."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {entry.header_offset: entry.compress_size for entry in archive.infolist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return {}


def listing(catalogue: Catalogue, layers: list[Layer]) -> dict[str, Any]:
    """Every weight of these layers, for `colmajor weights`. Unlike a description, it is whole."""
    return {
        "source": catalogue.path.name,
        "format": catalogue.format,
        "keras_version": catalogue.keras_version,
        "ordered": catalogue.ordered,
        "count": sum(weight.count for layer in layers for weight in layer.weights),
        "layers": [
            {
                "name": layer.name,
                "class": layer.class_name,
                "weights": [
                    {
                        "name": weight.name,
                        "shape": list(weight.shape),
                        "dtype": weight.dtype_name,
                        "count": weight.count,
                        "stored_as": weight.location,
                    }
                    for weight in layer.weights
                ],
            }
            for layer in layers
        ],
    }
