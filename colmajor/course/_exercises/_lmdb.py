"""Exercises of lesson 09: Caffe's records, and LMDB."""

import itertools
from typing import Any

import numpy as np

from colmajor.course._exercise import exercise
from colmajor.course._exercises._slips import Slip, explained
from colmajor.course._trial import Array, Trial, Wrong

_CODECS = ("caffe", "Datum", "protobuf", "SerializeToString", "ParseFromString")
_READ_ONLY = Slip("ReadonlyError", "the transaction can only read", "Begin it with `write=True`.")


def _groups(n: int) -> list[int]:
    """Cut a number into groups of seven bits, the least significant first."""
    return [n >> shift & 127 for shift in range(0, max(n.bit_length(), 1), 7)]


def _flagged(groups: list[int]) -> bytes:
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _varint(n: int) -> bytes:
    return _flagged(_groups(n))


def _record(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(8 * number + 2) + _varint(len(value)) + value
        if isinstance(value, bytes)
        else _varint(8 * number) + _varint(value)
        for number, value in fields
    )


def _datum(shape: tuple[int, ...], pixels: bytes, label: int) -> bytes:
    return _record(*enumerate(shape, 1), (4, pixels), (5, label))


class _WatchedEnvironment:
    """A real environment that notes what is committed, and raises where LMDB would hang."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._writer: Any = None
        self.totals = [0]  # how many records were stored as each write transaction began
        self.closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def __repr__(self) -> str:
        return "env"

    def close(self) -> None:
        self.closed = True

    def begin(self, db: Any = None, parent: Any = None, write: bool = False, **more: Any) -> Any:
        if not write or parent is not None:
            return self._env.begin(db=db, parent=parent, write=write, **more)
        if self.is_writing():
            raise RuntimeError("a write transaction is still open: commit it before the next")
        self.totals.append(self._env.stat()["entries"])
        self._writer = self._env.begin(db=db, write=True, **more)
        return self._writer

    def is_writing(self) -> bool:
        import lmdb

        try:
            return self._writer is not None and self._writer.id() >= 0
        except lmdb.Error:  # it has been committed or abandoned
            return False


@exercise(
    "warm-up",
    hints=(
        "There are two steps: refuse a number that is out of range, then format the others.",
        "The largest number of eight digits is `10**8 - 1`. A key is `bytes`, not `str`.",
        "Raise `ValueError` unless `0 <= i < 10**8`. The `%` operator works on `bytes` too, so "
        "the format can be `b'%08d'`.",
    ),
)
def record_key(t: Trial) -> None:
    for i in (42, 0, 1999, 60_000, 99_999_999):
        key = b"%08d" % i
        t.expect(
            t.call(i),
            key,
            Wrong(key.decode(), "the key is a str, not bytes", "LMDB takes only bytes."),
            Wrong(b"%d" % i, "the key is not padded", "Without zeros in front, 10 sorts before 2."),
            Wrong(b"%8d" % i, "the key is padded with spaces", "The `0` in `%08d` asks for zeros."),
            Wrong(b"%08x" % i, "the key is in hexadecimal", "Caffe's keys are decimal."),
            Wrong(
                i.to_bytes(8, "big"),
                "the key is a binary number, not digits",
                "It would sort well, but Caffe's keys are text.",
            ),
        )
    t.refuses(
        ValueError,
        10**8,
        headline="a number of nine digits is accepted",
        detail="Its key would sort before `99999999`.",
    )
    t.refuses(ValueError, -1, headline="a negative number is accepted")


@exercise(
    "core",
    hints=(
        "`n % 128` is the lowest group of seven bits, and `n // 128` is what is left.",
        "While 128 or more is left, another byte will follow, so this one gets 128 added.",
        "While `n >= 128`, append `n % 128 + 128` to a list and set `n //= 128`. Then append `n` "
        "itself, and pass the list to `bytes`.",
    ),
)
def encode_varint(t: Trial) -> None:
    t.forbid(*_CODECS)
    for n in (28, 300, 784, 0, 127, 128, 16_383, 16_384, 150_528, 2**35 + 5):
        groups = _groups(n)
        t.expect(
            t.call(n),
            _varint(n),
            Wrong(b"" if n == 0 else None, "zero gives no bytes", "Every varint has at least one."),
            Wrong(
                bytes(groups),
                "no byte says that more follows",
                "Add 128 to every byte but the last.",
            ),
            Wrong(
                bytes(group | 128 for group in groups),
                "the last byte says that more follows",
                "A reader stops at the first byte that is below 128.",
            ),
            *(
                Wrong(data, "the groups are in the wrong order", "The least significant is first.")
                for data in (_flagged(groups[::-1]), _varint(n)[::-1])
            ),
            Wrong(
                b"\x80" if n == 128 else None,
                "128 does not fit in one byte",
                "Seven bits hold 0 to 127. Is there a `>` where `>=` belongs?",
            ),
            Wrong(
                n.to_bytes(n.bit_length() // 8 + 1, "little"),
                "the groups have eight bits, not seven",
                "The top bit of each byte is kept to say whether more follows.",
            ),
        )


@exercise(
    "core",
    hints=(
        "First give the bytes the shape that they really have. Only then move the axes.",
        "The bytes have the shape `(channels, height, width)`. Which of those axes, 0, 1 and 2, "
        "must come first, which second and which last?",
        "Reshape to `(channels, height, width)`, then `transpose(1, 2, 0)`.",
    ),
)
def pixels_to_hwc(t: Trial) -> None:
    for shape in ((3, 2, 4), (1, 5, 2), (4, 3, 7)):
        chw = t.array(shape, "u1")
        data, hwc = chw.tobytes(), chw.transpose(1, 2, 0)
        got = t.call(data, *shape)
        t.expect(
            got,
            hwc,
            Wrong(
                chw.reshape(hwc.shape),
                "a reshape is not a transpose",
                "It takes three neighbours in one channel for the three colours of a pixel.",
            ),
            Wrong(chw, "the image is still CHW", "The channel axis must go last."),
            Wrong(
                chw.T,
                "height and width are exchanged too",
                "Reversing all the axes gives WHC, which has the right shape only for a square.",
            ),
            Wrong(
                chw.transpose(2, 0, 1),
                "this transpose goes the other way",
                "`(2, 0, 1)` turns HWC into CHW, and it is not its own inverse.",
            ),
        )
        t.expect_dtype(got, "u1")
        t.expect_view(got, np.frombuffer(data, "u1"))


@exercise(
    "core",
    hints=(
        "Follow the picture of the 7's record: five fields, each a tag and then its value.",
        "The tags are `0x08`, `0x10`, `0x18`, `0x22` and `0x28`. The first field is `channels`, "
        "which is the last item of `image.shape`.",
        "With `pixels = image.transpose(2, 0, 1).tobytes()`, field 4 is `b'\\x22' + "
        "encode_varint(len(pixels)) + pixels`. Each other field is its tag and one varint.",
    ),
)
def encode_datum(t: Trial) -> None:
    t.forbid(*_CODECS)
    for shape, label in (((2, 4, 1), 7), ((2, 4, 3), 1), ((5, 2, 3), 0), ((2, 130, 3), 999)):
        image = t.array(shape, "u1")
        chw = image.transpose(2, 0, 1)
        pixels, sizes = chw.tobytes(), _record(*enumerate(chw.shape, 1))
        t.expect(
            t.call(image, label),
            _datum(chw.shape, pixels, label),
            Wrong(
                _datum(chw.shape, image.tobytes(), label),
                "the pixels are still HWC",
                "A Datum holds one whole channel after another. Transpose before `tobytes`.",
            ),
            Wrong(
                _datum(chw.shape, image.T.tobytes(), label),
                "each channel is transposed",
                "Reversing all the axes gives CWH. Height must stay before width.",
            ),
            *(
                Wrong(
                    _datum(order, data, label),
                    "the sizes are in the wrong fields",
                    "`image.shape` is height, width, channels. The fields are channels, height, "
                    "width.",
                )
                for order in (shape, shape[::-1])
                for data in (pixels, image.tobytes(), image.T.tobytes())
            ),
            Wrong(
                sizes + b"\x22" + pixels + _record((5, label)),
                "the pixels have no length before them",
                "Wire type 2 is a tag, a length, and then the bytes.",
            ),
            Wrong(
                sizes + b"\x20" + _varint(len(pixels)) + pixels + _record((5, label)),
                "the pixels' tag has the wrong wire type",
                "It is 8 × 4 + 2.",
            ),
            Wrong(
                sizes + b"\x22" + _varint(shape[0] * shape[1]) + pixels + _record((5, label)),
                "the length counts one channel only",
            ),
            Wrong(
                sizes + _record((4, pixels)), "the label is left out", "Write it even if it is 0."
            ),
        )


@exercise(
    "core",
    hints=(
        "Use two loops: an outer one over the batches, and an inner one over a batch's records.",
        "`range(0, len(values), 1000)` gives the number of each batch's first record. Give each "
        "batch its own `with env.begin(write=True) as txn:`.",
        "In the batch that starts at `first`, let `i` run up to `min(first + 1000, len(values))`, "
        "and call `txn.put(record_key(i), values[i])`.",
    ),
)
def write_records(t: Trial) -> None:
    import lmdb

    for count in (2500, 2000, 7):
        values = [b"value %d" % i for i in range(count)]
        with lmdb.open(str(t.folder / str(count)), map_size=2**24, sync=False) as real:
            env = _WatchedEnvironment(real)
            try:
                with explained(_READ_ONLY):
                    t.call(env, list(values), returns=False)
            finally:
                t.tried = f"write_records(env, <{count:,} values>)"
            with real.begin() as txn:
                stored = dict(txn.cursor())
        if env.closed:
            t.fail("the environment is closed", "It belongs to the caller. Leave it open.")
        _judge_records(t, stored, values)
        totals = sorted({*env.totals, count})
        sizes = [after - before for before, after in itertools.pairwise(totals)]
        if len(sizes) == count:
            t.fail("every record has its own commit", "Each commit waits for the disk.")
        t.expect(
            sizes,
            [min(1000, count - first) for first in range(0, count, 1000)],
            Wrong([count], "everything is in one transaction", "Those are the commits' sizes."),
            Wrong(
                [1, 1000, 1000, 499],
                "the first commit comes after one record",
                "Those are the commits' sizes. `i % 1000 == 0` is true when `i` is 0.",
            ),
            Wrong(sizes, "the commits are not of 1,000 records", "Those are their sizes."),
        )


def _judge_records(t: Trial, stored: dict[bytes, bytes], values: list[bytes]) -> None:
    expected = {b"%08d" % i: value for i, value in enumerate(values)}
    if stored == expected:
        return
    tally = f"Of {len(values):,} records, the database holds {len(stored):,}."
    if not stored:
        t.fail("nothing is committed", f"{tally} A `put` counts only once it is committed.")
    if strange := sorted(stored.keys() - expected.keys()):
        t.fail("the keys are not Caffe's", f"One is `{strange[0]!r}`. Use `record_key`, from 0.")
    if stored.items() <= expected.items():
        if len(values) - len(stored) < 1000 and b"%08d" % (len(values) - 1) not in stored:
            t.fail("the last batch is not committed", f"{tally} Commit those that are left too.")
        t.fail("some records are missing", tally)
    if len(stored) == 1000:
        t.fail(
            "the keys start again in each batch",
            f"{tally} A `put` replaces any record that has the same key.",
        )
    key = next(key for key in stored if stored[key] != expected[key])
    t.fail("a value is under the wrong key", f"`{key!r}` should hold `{expected[key]!r}`.")


@exercise(
    "hard",
    hints=(
        "Keep a position `at`. Write a helper that reads the varint at a position, and returns "
        "both its value and the position after it.",
        "Until the record ends, read a tag: `tag // 8` is the field's number and `tag % 8` its "
        "wire type. Then read another varint. It is the value, or for wire type 2 a length.",
        "For wire type 2, take `record[at : at + length]` and move `at` past it. Keep every value "
        "in a dictionary, by field number, and build the array only after the loop.",
    ),
)
def decode_datum(t: Trial) -> None:
    t.forbid(*_CODECS)
    small, wide = t.array((3, 2, 4), "u1"), t.array((1, 2, 130), "u1")
    fields: list[tuple[int, int | bytes]] = [*enumerate(small.shape, 1), (4, small.tobytes())]
    cases: list[tuple[str, bytes, Array, int]] = [
        ("a plain record", _record(*fields, (5, 7)), small, 7),
        ("a record with label 300", _record(*fields, (5, 300)), small, 300),
        ("a record 130 pixels wide", _datum(wide.shape, wide.tobytes(), 20_000), wide, 20_000),
        ("a record with its fields reversed", _record((5, 2), *fields[::-1]), small, 2),
        ("a record with no label", _record(*fields), small, 0),
        ("a record with a field 9", _record(*fields, (5, 4), (9, b"\x28\x63")), small, 4),
        ("a record with a field 21", _record((5, 6), (21, 1000), *fields), small, 6),
        ("a record with a field 22", _record((5, 3), (22, b"\x28\x62"), *fields), small, 3),
    ]
    for words, record, image, label in cases:
        try:
            got = t.call(record)
        finally:
            t.tried = f"decode_datum(<{words}>)"
        if not isinstance(got, tuple | list) or len(got) != 2:
            t.fail("the result is not a pair", "Return the image, then the label.")
        t.expect(
            got[0],
            image,
            Wrong(image.ravel(), "the image is still flat", "Fields 1, 2 and 3 give its shape."),
            Wrong(image.transpose(1, 2, 0), "the image is HWC", "Here it is wanted as CHW."),
        )
        t.expect_dtype(got[0], "u1")
        varint = _varint(label)
        t.expect(
            got[1],
            label,
            Wrong(None, "a missing label is not taken as 0"),
            *(
                Wrong(byte, "the label is read as one byte", f"Its varint is `{varint.hex(' ')}`.")
                for byte in varint
            ),
            Wrong(
                int.from_bytes(bytes(_groups(label)), "little"),
                "a varint's places are worth 128, not 256",
                "Each byte holds seven bits of the number.",
            ),
            Wrong(
                record[-1],
                "the last byte is taken for the label",
                "The label may be anywhere, or missing. Go by the tags, and step over the whole "
                "of a field that you do not know.",
            ),
            Wrong(0x62, "a tag is read as one byte", "From field 16 on, its varint takes two."),
            Wrong(got[1], "the label is wrong"),
        )
