"""A database for the inspector: its counts, its labels, some images, and one record's bytes."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colmajor._text import byte_size, counted
from colmajor.caffe._database import Store, key_text, open_store
from colmajor.caffe._datum import Datum, parse_record
from colmajor.caffe._folder import kind_of
from colmajor.caffe._lmdb_reader import LmdbReader
from colmajor.caffe._record import record_fields
from colmajor.errors import FormatError
from colmajor.idx._header import without_path
from colmajor.storage import Description, Histogram, Images, Section

# About a second's reading: all of MNIST, and the start of anything larger.
_MOST_RECORDS = 70_000
_MOST_BYTES = 128 << 20
_SHOWN_IMAGES = 20
_DRAWN_PIXELS = 32 << 20  # no further image is decoded once this many have been
_THUMBNAIL_SIDE = 128
_SHOWN_LABELS = 64
_SHOWN_FORMS = 3
_SHOWN_KEY = 80


@dataclass
class _Survey:
    """What a pass over the first records finds."""

    records: int = 0
    complete: bool = False
    first: tuple[str, bytes] | None = None
    last_key: str = ""
    labels: Counter[int] = field(default_factory=Counter)
    forms: Counter[tuple[int, int, int, str]] = field(default_factory=Counter)
    samples: list[Datum] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def recognises(path: Path) -> bool:
    return kind_of(path) is not None


def describe(path: Path) -> Description:
    """Describe as much as can be read, in a time that does not depend on the database's size."""
    name, kind = path.resolve().name, f"{kind_of(path)} database"
    try:
        store = open_store(path)
    except FormatError as error:
        return Description(name, kind, problems=(without_path(error),))
    with closing(store):
        survey = _survey(store)

    total = store.count() if isinstance(store, LmdbReader) else survey.records
    known = survey.complete or isinstance(store, LmdbReader)
    facts = {"records": f"{total:,}" if known else f"at least {total:,}"}
    if not survey.complete:
        facts["read"] = f"only the first {survey.records:,}"
    sections: list[Section] = []
    if survey.labels:
        kind += " of Caffe Datums"
        facts["images"] = _forms(survey.forms)
        facts["labels"] = (
            f"{len(survey.labels):,} different, from {min(survey.labels)} to {max(survey.labels)}"
        )
        sections += [_histogram(survey), *_sheet(survey, total if known else None)]
    if survey.first:
        key, value = survey.first
        facts["keys"] = f"{key!r} to {survey.last_key!r}" if survey.complete else f"from {key!r}"
        sections.append(record_fields(f"Record {key!r}: {byte_size(len(value))}", value))
    if isinstance(store, LmdbReader):
        meta = store.meta
        # Page sizes differ between machines and the map is only address space: neither is shown.
        facts["format"] = f"LMDB {store.version}, {counted(meta.transaction, 'commit')}"
        if not survey.complete and store.size < (meta.last_page + 1) * meta.page_size:
            survey.problems.append("data.mdb ends before its last page, so it may be cut off")
    return Description(name, kind, facts, tuple(sections), tuple(survey.problems))


def _survey(store: Store) -> _Survey:
    survey, size, strangers, first_fault = _Survey(), 0, 0, ""
    try:
        for raw_key, value in store.items():
            if survey.records == _MOST_RECORDS or size > _MOST_BYTES:
                break
            survey.records += 1
            size += len(value)
            survey.last_key = key = key_text(raw_key[:_SHOWN_KEY])
            survey.first = survey.first or (key, value)
            try:
                datum = parse_record(value, key)
            except FormatError as error:
                strangers += 1
                first_fault = first_fault or f"{key!r} is {without_path(error)}"
                continue
            storage = "encoded" if datum.encoded else "uint8" if datum.data else "float32"
            survey.forms[datum.channels, datum.height, datum.width, storage] += 1
            survey.labels[datum.label] += 1
            if len(survey.samples) < _SHOWN_IMAGES:
                survey.samples.append(datum)
        else:
            survey.complete = True
    except FormatError as error:
        survey.problems.append(without_path(error))
    if strangers:
        survey.problems.append(f"{counted(strangers, 'value')} cannot be read; {first_fault}")
    return survey


def _forms(forms: Counter[tuple[int, int, int, str]]) -> str:
    words = []
    for (channels, height, width, storage), count in forms.most_common(_SHOWN_FORMS):
        form = f"{channels} × {height} × {width} {storage}"
        form = "encoded files" if storage == "encoded" else form
        words.append(form if len(forms) == 1 else f"{count:,} of {form}")
    if len(forms) > _SHOWN_FORMS:
        words.append(counted(len(forms) - _SHOWN_FORMS, "other size"))
    return ", ".join(words)


def _histogram(survey: _Survey) -> Histogram:
    title = "Labels" if survey.complete else f"Labels of the first {survey.records:,} records"
    counts = {str(label): n for label, n in sorted(survey.labels.most_common(_SHOWN_LABELS))}
    rest = len(survey.labels) - len(counts)
    return Histogram(title, counts, counted(rest, "rarer label") if rest else "")


def _sheet(survey: _Survey, total: int | None) -> list[Images]:
    pictures, captions, pixels, faults = [], [], 0, []
    for datum in survey.samples:
        if pixels > _DRAWN_PIXELS:
            break
        try:
            image = datum.array
        except FormatError as error:
            faults.append(f"record {error.file!r}: {without_path(error)}")
            continue
        pixels += image.size
        if image.size:
            pictures.append(_thumbnail(image))
            captions.append(str(datum.label))
    survey.problems += faults[:1]
    omitted = "the other images" if total is None else counted(total - len(pictures), "more image")
    omitted = "" if total == len(pictures) else omitted
    sheet = Images("Images, with their labels", tuple(pictures), tuple(captions), omitted)
    return [sheet] if pictures else []


def _thumbnail(image: NDArray[np.generic]) -> NDArray[np.uint8]:
    """From Caffe's planes of blue, green and red to a screen's pixels of red, green and blue."""
    step = -(-max(image.shape[1:]) // _THUMBNAIL_SIDE)
    planes = image[:, ::step, ::step]
    picture = planes[2::-1].transpose(1, 2, 0) if len(planes) in (3, 4) else planes[0]
    if picture.dtype != np.uint8:  # floats have no fixed range, so stretch them over the greys
        with np.errstate(invalid="ignore"):
            values = np.nan_to_num(picture.astype(np.float64), posinf=0, neginf=0)
        picture = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return np.ascontiguousarray(picture, np.uint8)
