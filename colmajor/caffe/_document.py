"""Open, describe and write a whole database, for `cm.read`, `cm.inspect` and `cm.convert`.

A database of Datums counts as up to three arrays: "images"; "labels", if any Datum has one; and
"keys", unless they are just Caffe's "00000000" and so on. Besides, each record's value can be
opened by its key.
"""

import errno
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from colmajor._memory.blocks import Block
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array, DType, is_ml_dtype
from colmajor._memory.strides import Index, checked_index
from colmajor._storage.description import Description, Histogram, Images, Section, Span, Table
from colmajor._storage.flat import FlatArray, array_fields
from colmajor._storage.location import Location
from colmajor._storage.model import (
    Entry,
    Openers,
    Record,
    RecordStore,
    StoredArray,
    UnreadableError,
    choose_name,
)
from colmajor._storage.sources import Buffer
from colmajor._storage.transfer import Advance, Readable
from colmajor._storage.writing import Job, OutputArray, Writer
from colmajor._text import byte_size, close_names, counted, listed, more
from colmajor.caffe import _lmdb, _lmdb_fields
from colmajor.caffe._database import Store, open_store
from colmajor.caffe._datum import (
    AnnotatedDatum,
    Datum,
    datum_of,
    has_extras,
    has_label,
    looks_channels_last,
    parse_record,
)
from colmajor.caffe._format import (
    MAX_IMAGE_BYTES,
    Batch,
    check_replaceable,
    key_text,
    kind_of,
    own_files,
)
from colmajor.caffe._leveldb import LevelDbReader
from colmajor.caffe._lmdb import LmdbReader
from colmajor.caffe._values import DATUM, Value, contrast, kind_of_value, record_fields, thumbnail
from colmajor.errors import FormatError, without_file

# About a second's reading: all of MNIST, and the start of anything larger.
_MAX_RECORDS = 70_000
_MAX_BYTES = 128 << 20
_TYPED_RECORDS = 200  # whose values are classified
_SHOWN_RECORDS = 10
_SHOWN_IMAGES = 20
_DRAWN_PIXELS = 32 << 20  # no further image is decoded once this many have been
_SHOWN_LABELS = 64
_SHOWN_SIZES = 3
_SHOWN_DATABASES = 10
_SHOWN_KEY = 80  # bytes
_HINTED_KEYS = 64  # searched for one that is close to a wrong key


class _Stack(StoredArray):
    """The images of all the records as one array, or their labels, in the order of the keys."""

    def __init__(
        self, label: str, keys: Sequence[str], value: Callable[[str], Value], *, of_labels: bool
    ) -> None:
        self._keys, self._value, self._of_labels = keys, value, of_labels
        first = self._item(keys[0])
        self.shape, self.dtype = (len(keys), *first.shape), first.dtype
        self.chunks = (1, *first.shape)
        super().__init__(label, array_fields("Datums", self.shape, self.dtype))

    def _item(self, key: str) -> Array:
        """Return one record's image or label."""
        value = self._value(key)
        try:
            datum = parse_record(value.data, value.name)
            if self._of_labels and not has_label(datum):
                raise FormatError(value.name, f"the record {key!r} has no label, but others have")
            return np.array(datum.label, np.int32) if self._of_labels else datum.array
        except FormatError as error:
            raise UnreadableError(error.file, error.cause) from None

    def read_into(self, out: Array, block: Block) -> None:
        """Fill `out` with one block, record by record. All records must be like the first."""
        for number, key in enumerate(self._keys[block[0]]):
            item = self._item(key)
            if (item.shape, item.dtype) != (self.shape[1:], self.dtype):
                found, first = f"{item.shape} of {item.dtype}", f"{self.shape[1:]} of {self.dtype}"
                cause = f"the record {key!r} is {found}, but the first is {first}"
                raise UnreadableError(self.label, f"{cause}: name one key with `dataset`")
            copy_into(out[number, ...], item[block[1:] or ...])

    def locate(self, index: Index) -> Location:
        """Find an element's bytes in the record that its first index names."""
        number, *within = checked_index(index, self.shape)
        value = self._value(self._keys[number])
        if not self._of_labels:
            return value.array().locate(within)
        return value.whole("all of the Datum: its label is a varint")


class _Keys(FlatArray):
    """The keys of all the records, gathered in memory."""

    def locate(self, index: Index) -> Location:
        raise ValueError(f"{self.label}: the offsets of keys are not known")


class DatabaseDocument(RecordStore):
    """An LMDB or LevelDB database, whatever its values are."""

    is_whole_file = False  # an encoded image, for one, cannot be made again from its pixels

    @cached_property
    def _store(self) -> Store:
        return self.resources.enter_context(closing(open_store(self.path)))

    def records(self) -> Iterator[Record]:
        return self._store.records()

    def unread(self) -> Sequence[str]:
        return self._store.unread() if isinstance(self._store, LmdbReader) else ()

    def check(self) -> None:
        if isinstance(self._store, LevelDbReader):
            self._store.check()

    def files(self) -> list[Path]:
        return own_files(self.path)

    def remainder(self) -> list[str]:
        """Report what the records hold beside their arrays. This reads them all."""
        lost: dict[str, str] = {}  # the first key for each kind of loss
        for path, value in self.records():
            key = key_text(b"/".join(path))
            if len(path) > 1:
                lost.setdefault("the division into named databases", key)
            if kind_of_value(value) == DATUM:
                datum = parse_record(value, key)
                if has_extras(datum) or (has_label(datum) and not self._is_of_datums):
                    lost.setdefault("the annotations or other fields of Datums", key)
        return [*self.unread(), *(f"{what}, as in {key!r}" for what, key in lost.items())]

    def contrast(self, a: bytes, b: bytes) -> tuple[dict[str, tuple[str, str]], tuple[str, ...]]:
        return contrast(a, b)

    def field_at(self, offset: int) -> tuple[Span, str | None, tuple[int, ...]]:
        """Name a byte of an LMDB: a field of a page, a key, or a field of a Datum."""
        store = self._store
        assert isinstance(store, LmdbReader)  # LevelDB has no offsets, and so no byte to ask about
        span, key = _lmdb_fields.field_at(store, self.cached("extents", store.extents), offset)
        if key is None:
            return span, None, ()
        part = self._value(key).field_at(offset - span.offset)
        name = f"{part.name} of record {key!r}"
        span = replace(part, offset=span.offset + part.offset, name=name)
        if self._is_of_datums:
            return span, "images", (self._keys.index(key),)
        return span, key, ()

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        """Return the arrays of all the records if those are Datums, or else every key."""
        keys = self._keys
        if not self._is_of_datums:
            return Openers(dict.fromkeys(keys), self.array)
        entries: dict[str, Callable[[], Entry]] = {"images": partial(self._stack, "images")}
        if self.cached("has_labels", self._has_labels):
            entries["labels"] = partial(self._stack, "labels")
        if any(key != f"{number:08d}" for number, key in enumerate(keys)):
            entries["keys"] = self._key_array
        return entries

    def array(self, name: str | None = None) -> StoredArray:
        """Return the array in one record, or one of all the records: by default, "images"."""
        if name is not None and self._lookup(name):
            return self._value(name).array()
        if name in (None, "images") and self._is_of_datums:
            return self._stack("images")  # with no search for labels
        entries = self.entries()
        found = entries[choose_name(self.path, name, entries)]()
        assert isinstance(found, StoredArray)
        return found

    @cached_property
    def _is_of_datums(self) -> bool:
        keys = self._keys
        return bool(keys) and "images" not in keys and self._value(keys[0]).kind == DATUM

    def _has_labels(self) -> bool:
        """Return whether any Datum has a label. To say no reads the whole database."""
        datums = (value for _, value in self.records() if kind_of_value(value) == DATUM)
        return any(has_label(parse_record(each, "")) for each in datums)

    def _key_array(self) -> StoredArray:
        """Return the keys as an array of byte strings."""
        label = f"{self._title}['keys']"
        keys = [key.encode("utf-8", "surrogateescape") for key in self._keys]
        values = np.array(keys)
        if any(key.endswith(b"\0") for key in keys):  # NumPy would take that for padding
            if len(set(map(len, keys))) > 1:
                raise UnreadableError(label, "no array holds keys of unlike lengths that end in 00")
            values = values.view(f"V{values.itemsize}")
        source = Buffer(label, memoryview(values.tobytes()))
        return _Keys(source, 0, values.shape, values.dtype, "C", label, "keys")

    @property
    def _keys(self) -> Sequence[str]:
        return self.cached("keys", self._list_keys)

    def _list_keys(self) -> list[str]:
        """Return every key. This reads the whole database."""
        store = self._store
        records = store.records(values=False) if isinstance(store, LmdbReader) else self.records()
        return [key_text(b"/".join(path)) for path, _ in records if path[-1]]

    def _stack(self, name: str) -> _Stack:
        label = f"{self._title}[{name!r}]"
        return _Stack(label, self._keys, self._value, of_labels=name == "labels")

    def _lookup(self, name: str) -> tuple[bytes, int | None] | None:
        """Return a value and, in LMDB, its offset. A key in a named database is "name/key"."""
        key, store = name.encode("utf-8", "surrogateescape"), self._store
        if isinstance(store, LmdbReader):
            return store.find(key)
        value = store.get(key)
        return None if value is None else (value, None)

    def _value(self, name: str) -> Value:
        """Return the value of a record, or raise a KeyError that suggests close keys."""
        found = self._lookup(name)
        if found is None:
            first = [key_text(b"/".join(path)) for path, _ in islice(self.records(), _HINTED_KEYS)]
            raise KeyError(f"{self.path}: no record {name!r}; {close_names(name, first)}")
        value, offset = found

        def location() -> Location:
            if offset is None:
                cause = "LevelDB moves its records about, so they have no offsets"
                raise ValueError(f"{self.path}: {cause}")
            note = f"the value of {name!r} begins at byte {offset}"
            if self.path.is_dir():
                note, path = f"in data.mdb, {note}", self.path / "data.mdb"
                return Location(offset, len(value), exact=False, note=note, _path=path)
            return Location(offset, len(value), note=note)

        return Value(f"{self._title}[{name!r}]", value, location)

    @cached_property
    def _title(self) -> str:
        return self.path.resolve().name

    def describe(self, name: str | None = None) -> Description:
        """Describe as much as can be read, in a time that does not depend on the size."""
        title = self._title
        if name is not None:
            return self._value(name).describe(title, name)
        kind = f"{kind_of(self.path) or 'Unreadable'} database"
        try:
            store = self._store
        except FormatError as error:
            return Description(title, kind, problems=(without_file(error),))
        survey = _survey(store)
        total = survey.records if survey.complete else None
        if isinstance(store, LmdbReader) and not survey.named:
            total = store.count()
        facts = _count_facts(survey, total)
        sections: list[Section] = []
        # Other values may parse as Datums by chance, and a stray one does not spoil a data set.
        of_datums = bool(survey.labels) and survey.labels.total() >= survey.non_datums
        if of_datums:
            annotated = isinstance(survey.samples[0], AnnotatedDatum)
            kind += " of SSD's AnnotatedDatums" if annotated else " of Caffe Datums"
            facts |= _datum_facts(survey)
            sections += [_label_histogram(survey), *_sample_images(survey, total)]
        if survey.first:
            key, value = survey.first
            last = survey.last_key
            facts["keys"] = f"{key!r} to {last!r}" if survey.complete else f"from {key!r}"
            heading = f"Record {key!r}: {byte_size(len(value))}"
            if of_datums:
                sections.append(record_fields(heading, value, annotated=annotated))
            else:
                kinds = ", ".join(f"{kind} {n:,}" for kind, n in survey.kinds.most_common())
                facts["values"] = f"not Caffe Datums; the first {survey.kinds.total():,}: {kinds}"
                table = Table("Records", ("key", "bytes", "looks like"), tuple(survey.rows))
                sections += [Value(key, value, partial(Location, 0, 0)).fields(heading), table]
        if isinstance(store, LmdbReader):
            facts |= _lmdb_facts(store, survey)
        else:
            survey.problems += store.losses
        return Description(title, kind, facts, tuple(sections), tuple(survey.problems))


# ---- Describing


@dataclass
class _Survey:
    """What a pass over the first records finds."""

    records: int = 0
    complete: bool = False
    first: tuple[str, bytes] | None = None
    last_key: str = ""
    named: Counter[str] = field(default_factory=Counter)  # the records of each named database
    non_datums: int = 0  # values that are not Datums
    first_problem: str = ""
    labels: Counter[int] = field(default_factory=Counter)
    # By channels, height, width, and how the pixels are stored.
    sizes: Counter[tuple[int, int, int, str]] = field(default_factory=Counter)
    samples: list[Datum] = field(default_factory=list)
    kinds: Counter[str] = field(default_factory=Counter)  # of the first values
    rows: list[tuple[str, ...]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _survey(store: Store) -> _Survey:
    """Read the first records, up to the limits, and count what they hold."""
    survey, size = _Survey(), 0
    try:
        for path, value in store.records():
            if survey.records == _MAX_RECORDS or size > _MAX_BYTES:
                break
            key = key_text(path[-1][:_SHOWN_KEY])
            if len(path) > 1:
                database = key_text(path[0][:_SHOWN_KEY])
                survey.named[database] += 1 if key else 0  # so that an empty one is listed too
                if not key:  # it stands for a database that is empty, or is not read
                    continue
                key = f"{database}/{key}"
            survey.records += 1
            size += len(value)
            survey.last_key = key
            survey.first = survey.first or (key, value)
            _count_datum(survey, key, value)
            if survey.records <= _TYPED_RECORDS:
                kind = kind_of_value(value)
                survey.kinds[kind] += 1
                if survey.records <= _SHOWN_RECORDS:
                    survey.rows.append((key, str(len(value)), kind))
        else:
            survey.complete = True
    except FormatError as error:
        survey.problems.append(without_file(error))
    return survey


def _count_datum(survey: _Survey, key: str, value: bytes) -> None:
    """Add a value's label and size to the survey, or count it as not a Datum."""
    try:
        if not value:
            raise FormatError(key, "empty")
        datum = parse_record(value, key)
    except FormatError as error:
        survey.non_datums += 1
        survey.first_problem = survey.first_problem or f"{key!r} is {without_file(error)}"
        return
    if datum.encoded:
        storage = "encoded"
    elif datum.data:
        storage = "uint8"
    else:
        storage = "float32"
    survey.sizes[datum.channels, datum.height, datum.width, storage] += 1
    survey.labels[datum.label] += 1
    if len(survey.samples) < _SHOWN_IMAGES:
        survey.samples.append(datum)


def _count_facts(survey: _Survey, total: int | None) -> dict[str, str]:
    """Return the facts that say how many records there are, and how many were read."""
    facts = {"records": f"at least {survey.records:,}" if total is None else f"{total:,}"}
    if not survey.complete:
        facts["read"] = f"only the first {survey.records:,}"
    if survey.named:
        names = [f"{name!r} ({count:,} read)" for name, count in survey.named.items()]
        facts["named databases"] = listed(names, _SHOWN_DATABASES, last=", ")
    return facts


def _datum_facts(survey: _Survey) -> dict[str, str]:
    """Return the facts about images and labels. Values that are not Datums become a problem."""
    if survey.non_datums:
        count = counted(survey.non_datums, "value")
        survey.problems.append(f"{count} cannot be read; {survey.first_problem}")
    labels = f"{len(survey.labels):,} different, from {min(survey.labels)} to {max(survey.labels)}"
    return {"images": _sizes_in_words(survey.sizes), "labels": labels}


def _lmdb_facts(store: LmdbReader, survey: _Survey) -> dict[str, str]:
    """Return the facts that only LMDB has. A file that seems cut off becomes a problem."""
    meta = store.meta
    # Page sizes differ between machines and the map is only address space: neither is shown.
    facts = {"format": f"LMDB {store.version}, {counted(meta.transaction, 'commit')}"}
    if survey.complete and store.unread():
        facts["not read"] = "; ".join(store.unread()[:_SHOWN_DATABASES])
    if not survey.complete and store.size < (meta.last_page + 1) * meta.page_size:
        survey.problems.append("data.mdb ends before its last page, so it may be cut off")
    return facts


def _sizes_in_words(sizes: Counter[tuple[int, int, int, str]]) -> str:
    """List the commonest sizes of image, such as "1 × 28 × 28 uint8"."""
    words = []
    for (channels, height, width, storage), count in sizes.most_common(_SHOWN_SIZES):
        form = f"{channels} × {height} × {width} {storage}"
        form = "encoded files" if storage == "encoded" else form
        words.append(form if len(sizes) == 1 else f"{count:,} of {form}")
    if len(sizes) > _SHOWN_SIZES:
        words.append(counted(len(sizes) - _SHOWN_SIZES, "other size"))
    return ", ".join(words)


def _label_histogram(survey: _Survey) -> Histogram:
    """Return the counts of the commonest labels."""
    title = "Labels" if survey.complete else f"Labels of the first {survey.records:,} records"
    counts = {str(label): n for label, n in sorted(survey.labels.most_common(_SHOWN_LABELS))}
    rest = len(survey.labels) - len(counts)
    return Histogram(title, counts, counted(rest, "rarer label") if rest else "")


def _sample_images(survey: _Survey, total: int | None) -> list[Images]:
    """Return a section with the first images, or nothing if none can be decoded."""
    pictures, captions, pixels, problems = [], [], 0, []
    for datum in survey.samples:
        if pixels > _DRAWN_PIXELS:
            break
        try:
            image = datum.array
        except FormatError as error:
            problems.append(f"record {error.file!r}: {without_file(error)}")
            continue
        pixels += image.size
        if image.size:
            pictures.append(thumbnail(image))
            captions.append(str(datum.label))
    survey.problems += problems[:1]
    omitted = "the other images" if total is None else more(total - len(pictures), "image")
    sheet = Images("Images, with their labels", tuple(pictures), tuple(captions), omitted)
    return [sheet] if pictures else []


# ---- Writing

_BATCH_BYTES = 2 << 20
_BATCH_RECORDS = 1000
_MAX_KEY_BYTES = 511  # LMDB's limit


def _write(job: Job) -> None:
    """Write the images, labels and keys of a conversion as an LMDB of Datums."""
    names = job.contents.arrays
    if len(names) > 1 and not {"images"} <= set(names) <= {"images", "labels", "keys"}:
        found = ", ".join(map(repr, names))
        raise ValueError(f"name the images with `dataset`: one of {found:.200}")
    if job.labels is not None and len(names) > 1 and "labels" in names:
        raise ValueError("the source has labels too: to replace them, give --leave-out labels")
    images = job.contents.open_array(names[0] if len(names) == 1 else "images")
    others = {name: job.contents.open_array(name).stored for name in names if name != images.name}
    labels, keys = job.labels or others.get("labels"), others.get("keys")
    _check_images(images)
    count = images.shape[0]
    _check_one_each(count, labels, "biu", "integers for labels")
    _check_one_each(count, keys, "SUV", "strings for keys")
    if images.dtype != np.uint8:
        images.dtype = np.dtype(np.float32)  # which refuses an integer that would change
    job.draft.mkdir()
    with job.in_order(images) as (source, advance):
        image_bytes = images.nbytes // max(count, 1)
        batches = _batches(source, labels, keys, image_bytes, advance)
        _lmdb.write(job.draft, batches, count=count, image_bytes=image_bytes)
    for array in (images.stored, *others.values()):
        array.verify()


def _check_images(images: OutputArray) -> None:
    """Raise ValueError unless an array is a stack of images as Datums hold them."""
    shape = images.shape
    if len(shape) not in (3, 4) or images.dtype.kind not in "biuf":
        wanted = "count × channels × height × width, or count × height × width"
        raise ValueError(f"Datums take numbers as {wanted}, not {images.dtype} of shape {shape}")
    if images.nbytes > MAX_IMAGE_BYTES * shape[0]:
        raise ValueError(f"an image of shape {shape[1:]} is past the limit of 256 MiB")
    is_known = images.has_given_axes or isinstance(images.stored, _Stack)
    if looks_channels_last(shape[-3:]) and not is_known:
        cause = f"the shape {shape} seems to end in height × width × channels"
        cure = "give --axes 0,3,1,2, or --axes 0,1,2,3 if the channels do come first"
        if len(shape) == 3:
            cure = "it takes a stack of pictures, not one; give --axes 0,1,2 if this is a stack"
        raise ValueError(f"{cause}, but a Datum has channels first: {cure}")


def _check_one_each(count: int, array: Readable | None, kinds: str, wanted: str) -> None:
    """Raise ValueError unless `array`, if any, has an element of these kinds for each image."""
    if array and (array.shape not in ((count,), (count, 1)) or array.dtype.kind not in kinds):
        found = f"{array.dtype} of shape {array.shape}"
        raise ValueError(f"{counted(count, 'image')} need as many {wanted}, not {found}")


def _batches(
    images: Readable,
    labels: Readable | None,
    keys: Readable | None,
    image_bytes: int,
    advance: Advance | None,
) -> Iterator[Batch]:
    """Yield the records, a few images at a time. Without `keys`, they get Caffe's."""

    def read_rows(array: Readable, start: int, stop: int) -> Array:
        values = np.empty((stop - start, *array.shape[1:]), array.dtype)
        array.read_into(values, (slice(start, stop), *(slice(0, n) for n in array.shape[1:])))
        return values

    step = max(min(_BATCH_BYTES // max(image_bytes, 1), _BATCH_RECORDS), 1)
    last_key = b""
    for start in range(0, images.shape[0], step):
        stop = min(start + step, images.shape[0])
        pixels = read_rows(images, start, stop)
        numbers = (
            read_rows(labels, start, stop).ravel().tolist() if labels else [None] * len(pixels)
        )
        names = [b"%08d" % number for number in range(start, stop)]
        if keys:
            given = read_rows(keys, start, stop).ravel().tolist()
            names = [key.encode() if isinstance(key, str) else bytes(key) for key in given]
            _check_keys(last_key, names)
            last_key = names[-1]
        datums = map(partial(datum_of, Datum), pixels, numbers)
        yield list(zip(names, map(bytes, datums), strict=True))
        if advance:
            advance(pixels.nbytes)


def _check_keys(last_key: bytes, keys: list[bytes]) -> None:
    """Raise ValueError unless the keys go on rising. LMDB would reorder or replace records."""
    for before, key in pairwise([last_key, *keys]):
        if key <= before or len(key) > _MAX_KEY_BYTES:
            rule = f"keys must rise, and have 1 to {_MAX_KEY_BYTES} bytes"
            raise ValueError(f"{rule}, but {key!r:.80} does not: sort them, or --leave-out keys")


def _holds(dtype: DType) -> bool:
    """Can a Datum's pixels or label, or a key, be of this dtype? Wide floats would be rounded."""
    if dtype.kind == "f":
        return np.can_cast(dtype, np.float32)
    return dtype.kind in "biuSUV" and not (dtype.names or is_ml_dtype(dtype))


def _check_replaceable_lmdb(path: Path) -> None:
    """Raise FileExistsError unless replacing `path` would lose an LMDB and nothing else."""
    check_replaceable(path)
    if kind_of(path) == "LevelDB":
        cause = "holds LevelDB, so it is not replaced by LMDB"
        raise FileExistsError(errno.EEXIST, cause, str(path))


WRITER = Writer(_write, _holds, {"names", "labels"}, _check_replaceable_lmdb)
