"""Exercises of lesson 09: Caffe's records, and LMDB."""

import itertools

from colmajor.course._checker.exercise import exercise, with_stand_in
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array
from colmajor.course._exercises._watch import totals_of

_CODECS = ("caffe", "protobuf", ".SerializeToString", ".ParseFromString")
_FIELD_22 = 22, b"\x28\x62"  # with a tag of two bytes, and contents that look like a label


def _groups(n: int) -> list[int]:
    """Cut a number into groups of seven bits, the least significant first."""
    return [n >> shift & 127 for shift in range(0, max(n.bit_length(), 1), 7)]


def _with_continuation_bits(groups: list[int]) -> bytes:
    """Return groups of seven bits as bytes, with the top bit set in all but the last."""
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _varint(n: int) -> bytes:
    return _with_continuation_bits(_groups(n))


def _record(*fields: tuple[int, int | bytes]) -> bytes:
    """Return a protobuf message of these fields, each a number and a value."""
    record = b""
    for number, value in fields:
        # A tag is 8 times the field's number, plus the wire type: 2 for bytes, 0 for a varint.
        if isinstance(value, bytes):
            record += _varint(8 * number + 2) + _varint(len(value)) + value
        else:
            record += _varint(8 * number) + _varint(value)
    return record


def _datum(shape: tuple[int, ...], pixels: bytes, label: int) -> bytes:
    """Return Caffe's record of an image: channels, height, width, pixels and label."""
    return _record(*enumerate(shape, 1), (4, pixels), (5, label))


@with_stand_in(lambda i: b"%08d" % i)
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
    """Check formatting a record's number as a key of eight digits."""
    for i in t.each((42, 0, 1999, 60_000, 99_999_999)):
        got, key = t.call(i), b"%08d" % i
        t.expect(
            got,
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
        t.expect_type(got, bytes)
    t.refuses(
        ValueError,
        10**8,
        headline="a number of nine digits is accepted",
        detail="Its key would sort before `99999999`.",
    )
    t.refuses(ValueError, -1, headline="a negative number is accepted")


@with_stand_in(_varint)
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
    """Check encoding an integer as a protobuf varint."""
    t.forbid(*_CODECS)
    large = 2**35 + 5, 2**63, 2**70 - 3
    for n in t.each([28, 300, 784, 0, 127, 128, 16_383, 16_384, 150_528, *large]):
        got, groups = t.call(n), _groups(n)
        t.expect(
            got,
            _varint(n),
            Wrong(
                _varint(n) if n else b"", "zero gives no bytes", "Every varint has at least one."
            ),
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
            Wrong(
                OneOf([_with_continuation_bits(groups[::-1]), _varint(n)[::-1]]),
                "the groups are in the wrong order",
                "The least significant is first.",
            ),
            Wrong(
                _varint(n).removesuffix(b"\x01") if groups[-2:] == [0, 1] else _varint(n),
                "128 does not fit in one byte",
                "Seven bits hold 0 to 127. Is there a `>` where `>=` belongs?",
            ),
            Wrong(
                _with_continuation_bits([*groups, 0]),
                "a byte of zero is added at the end",
                "The last group is the last byte. Nothing follows it.",
            ),
            Wrong(
                n.to_bytes(max(1, (n.bit_length() + 7) // 8), "little"),
                "the groups have eight bits, not seven",
                "The top bit of each byte is kept to say whether more follows.",
            ),
        )
        t.expect_type(got, bytes)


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
    """Check encoding an HWC image and its label as a Datum."""
    t.forbid(*_CODECS)
    for shape, label in t.each([((2, 4, 1), 7), ((2, 4, 3), 1), ((5, 2, 3), 0)]):
        _expect_datum(t, t.array(shape, "u1"), label)
    # Each number in turn needs more than one byte.
    large = [((2, 3, 1), 999), ((7, 9, 3), 5), ((130, 2, 1), 5), ((2, 130, 3), 5), ((1, 2, 130), 5)]
    for shape, label in t.each([*large, ((80, 90, 3), 70_000)]):
        _expect_datum(t, t.array(shape, "u1"), label)
    _expect_datum(t, t.array((3, 2, 4), "u1").transpose(1, 2, 0), 4)  # as `pixels_to_hwc` gives it


def _expect_datum(t: Trial, image: Array, label: int) -> None:
    """Require the exact bytes of this image's Datum."""
    shape, chw = image.shape, image.transpose(2, 0, 1)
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
        Wrong(
            OneOf(
                _datum(order, data, label)
                for order in (shape, shape[::-1])
                for data in (pixels, image.tobytes(), image.T.tobytes())
            ),
            "the sizes are in the wrong fields",
            "`image.shape` is height, width, channels. The fields are channels, height, width.",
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
            b"".join(map(_varint, (8, shape[2], 10, shape[0], 18, shape[1], 22, len(pixels))))
            + (pixels + _varint(28) + _varint(label)),
            "the tags are hexadecimal, not decimal",
            "The example's `10` is `0x10`, which is 16, or 8 × 2 + 0.",
        ),
        Wrong(
            b"".join(map(_varint, (1, shape[2], 2, shape[0], 3, shape[1], 4, len(pixels))))
            + (pixels + _varint(5) + _varint(label)),
            "the fields' numbers are written for their tags",
            "A tag is 8 times the number, plus the wire type.",
        ),
        Wrong(sizes + _record((4, pixels)), "the label is left out"),
        Wrong(
            _datum(chw.shape, pixels, label).removesuffix(b"\x28\x00"),
            "the label is left out",
            "Write it even if it is 0.",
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
    """Check writing values to an LMDB in transactions of 1,000 records."""
    import lmdb

    t.explain_error("ReadonlyError", "the transaction can only read", "Begin it with `write=True`.")
    t.explain_error(
        "write transaction",
        "two write transactions are begun at once",
        "The one before is still open. Commit it before you begin the next.",
    )
    for count in itertools.chain(t.each([2500, 2000, 1001, 7]), t.each([0])):
        values = [b"value %d" % (i % 1999) for i in range(count)]  # some come twice
        with lmdb.open(str(t.folder / str(count)), map_size=2**24, sync=False) as env:
            with totals_of(env) as totals:
                t.call(env, list(values), returns=False, quoted=f"env, <{count:,} values>")
            try:
                with env.begin() as txn:
                    stored = dict(txn.cursor())
            except lmdb.Error:
                t.fail("the environment is closed", "It belongs to the caller. Leave it open.")
        _expect_records(t, stored, values)
        sizes = [after - before for before, after in itertools.pairwise(sorted(totals))]
        t.expect(
            sizes,
            _batch_sizes(count),
            Wrong([1] * count, "every record has its own commit", "Each waits for the disk."),
            Wrong([count], "everything is in one transaction", "Those are the commits' sizes."),
            Wrong(
                [1, *_batch_sizes(count - 1)],
                "the first commit comes after one record",
                "Those are the commits' sizes. `i % 1000 == 0` is true when `i` is 0.",
            ),
            otherwise="the sizes of the commits are wrong",
        )


def _batch_sizes(count: int) -> list[int]:
    """Return the number of records in each commit."""
    return [min(1000, count - first) for first in range(0, count, 1000)]


def _expect_records(t: Trial, stored: dict[bytes, bytes], values: list[bytes]) -> None:
    """Require that the database holds these values, under Caffe's keys."""
    expected, count = {b"%08d" % i: value for i, value in enumerate(values)}, len(values)
    if strange := sorted(stored.keys() - expected.keys()):
        t.fail("the keys are not Caffe's", f"One is `{strange[0]!r}`. Use `record_key`, from 0.")
    tally = f"Of {count:,} records, the database holds {len(stored):,}."
    t.expect(
        stored,
        expected,
        Wrong({}, "nothing is committed", f"{tally} A `put` counts only once it is committed."),
        Wrong(
            dict(list(expected.items())[: count - count % 1000]),
            "the last batch is not committed",
            f"{tally} Commit those that are left too.",
        ),
        Wrong(
            {b"%08d" % (i % 1000): value for i, value in enumerate(values)},
            "the keys start again in each batch",
            "A `put` replaces any record that has the same key.",
        ),
        otherwise="some records are missing" if len(stored) < count else "a value is misplaced",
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
    """Check viewing a Datum's pixels as height, width and channels."""
    for shape in t.each(((3, 2, 4), (1, 5, 2), (4, 3, 7))):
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
        t.expect_view(got, data)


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
    """Check decoding a Datum whose fields come in any order, with some that are unknown."""
    t.forbid(*_CODECS)
    small = t.array((3, 2, 4), "u1")
    fields: list[tuple[int, int | bytes]] = [*enumerate(small.shape, 1), (4, small.tobytes())]
    for label in t.each([7, 300, 20_000, 127, 128, 2**31 - 1]):
        _expect_decoded(t, f"with label {label}", _record(*fields, (5, label)), small, label)
    for shape in t.each([(1, 2, 130), (2, 128, 1), (129, 1, 2), (3, 80, 90)]):
        image = t.array(shape, "u1")
        _expect_decoded(t, f"of shape {shape}", _datum(shape, image.tobytes(), 1), image, 1)
    unusual = [
        ("with its fields reversed", _record((5, 2), *fields[::-1]), 2),
        ("with no label", _record(*fields), 0),
        ("with a field 7", _record(*fields, (5, 8), (7, 0)), 8),
        ("with a field 9", _record(*fields, (5, 4), (9, b"\x28\x63")), 4),
        ("with a field 21", _record((5, 6), (21, 1000), *fields), 6),
        ("with a field 22", _record((5, 3), _FIELD_22, *fields), 3),
    ]
    for words, record, label in t.each(unusual):
        _expect_decoded(t, words, record, small, label)


def _expect_decoded(t: Trial, words: str, record: bytes, image: Array, label: int) -> None:
    """Require this image and label from a record, which `words` describes in a verdict."""
    got = t.call(record, quoted=f"<a record {words}>")
    t.expect_items(got, "the image", "the label")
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
        Wrong(label or None, "a missing label is not taken as 0"),
        Wrong(
            OneOf(varint), "the label is read as one byte", f"Its varint is `{varint.hex(' ')}`."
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
        Wrong(
            0x62 if _record(_FIELD_22) in record else label,
            "a tag is read as one byte",
            "From field 16 on, its varint takes two.",
        ),
        otherwise="the label is wrong",
    )
