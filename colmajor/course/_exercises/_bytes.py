"""Exercises of lesson 01: bytes, byte order and dtypes."""

from itertools import chain

import numpy as np

from colmajor.course._checker.exercise import exercise, with_stand_in
from colmajor.course._checker.introspect import PARSING
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import same

_CONVERTERS = ("from_bytes", "struct", "unpack", PARSING)
_DATETIME = ">M8[s]"  # its kind and size alone do not rebuild this dtype


@with_stand_in(int.from_bytes)
@exercise(
    "warm-up",
    hints=(
        "Bytes are digits in base 256. How do you get 472 from the digits 4, 7 and 2?",
        "Looping over a `bytes` object gives integers from 0 to 255, the most significant first.",
        "Start from 0. For each byte, multiply what you have by 256, then add the byte.",
    ),
)
def from_big_endian(t: Trial) -> None:
    """Check reading bytes as an unsigned big-endian integer, without a library."""
    t.forbid(*_CONVERTERS)
    examples = [b"\x01\x02", b"\x00\x00\x07\xd0", b"\xff", b"\x01\x00"]
    for data in t.each(examples + [t.rng.bytes(length) for length in (3, 8, 21, 0)]):
        t.suspect("it works for two bytes only", "Loop over `data`.", when=len(data) != 2)
        got = t.call(data)
        t.expect(
            got,
            int.from_bytes(data, "big"),
            Wrong(
                int.from_bytes(data, "little"),
                "the bytes are read as little-endian",
                "In big-endian order the first byte counts most, as in a written number.",
            ),
            Wrong(
                sum(byte * 255**place for place, byte in enumerate(data[::-1])),
                "the base is 256, not 255",
                "A byte has 256 values, 0 to 255, as a decimal digit has ten, 0 to 9.",
            ),
            Wrong(
                sum(byte * 16**place for place, byte in enumerate(data[::-1])),
                "the base is 256, not 16",
                "A byte is two hex digits, so each place is worth 16 × 16 times the next.",
            ),
            Wrong(
                sum(byte * 256 ^ place for place, byte in enumerate(data[::-1])),
                "`^` is not a power",
                "In Python, 256 squared is `256 ** 2`.",
            ),
            Wrong(sum(data), "the bytes are added without their place values"),
            Wrong(
                256 * int.from_bytes(data, "big"),
                "every byte is one place too high",
                "The last byte counts once, not 256 times.",
            ),
        )
        t.expect_type(got, int)


@exercise(
    "warm-up",
    hints=(
        "First read the bytes as an unsigned number. When is that already the answer?",
        "With `bits = 8 * len(data)`, the top bit is set if the number is `2 ** (bits - 1)` or "
        "more.",
        "If the top bit is set, subtract `2 ** bits`: for one byte, 255 becomes 255 − 256 = −1.",
    ),
)
def signed_big_endian(t: Trial) -> None:
    """Check reading bytes as a big-endian integer in two's complement."""
    t.forbid(*_CONVERTERS)
    examples = ("05", "fe", "7f", "80", "00c8", "ff38", "8000", "7fffff", "80010203", "c1" * 11)
    largest = "7f" + "ff" * 11  # a float rounds it up, to a number whose top bit is set
    for data in t.each(map(bytes.fromhex, (*examples, largest))):
        unsigned, half = int.from_bytes(data, "big"), 2 ** (8 * len(data) - 1)
        negative, is_negative = unsigned - 2 * half, unsigned >= half
        strict_tests = unsigned > half, data[0] > 128
        got = t.call(data)
        t.expect(
            got,
            int.from_bytes(data, "big", signed=True),
            Wrong(
                OneOf(negative if is_above else unsigned for is_above in strict_tests),
                "the lowest negative number comes out positive",
                "The top bit is set here too. Is there a `>` where `>=` belongs?",
            ),
            Wrong(
                unsigned,
                "the sign is ignored",
                f"The top bit is set, so this is negative: with {8 * len(data)} bits, that is so "
                f"from {half} up.",
            ),
            Wrong(
                unsigned - 2 ** len(data) if is_negative else unsigned,
                "the width is counted in bytes, not bits",
                "`len(data)` counts bytes, and each of them has 8 bits.",
            ),
            Wrong(
                half - unsigned if is_negative else unsigned,
                "the top bit is not a minus sign",
                f"It is a digit whose place value is negative: −{half} instead of {half}.",
            ),
            Wrong(negative, "every number comes out negative", "Test the top bit first."),
            Wrong(
                unsigned - half if is_negative else unsigned,
                "half as much is subtracted as should be",
                f"{half} is the threshold. What you subtract is twice that.",
            ),
            Wrong(negative + 1 if is_negative else unsigned, "a negative number is one too high"),
            Wrong(
                OneOf(unsigned - 256 if unsigned >= limit else unsigned for limit in (128, half)),
                "it works for one byte only",
                f"Both the threshold and what you subtract depend on the {len(data)} bytes.",
            ),
            Wrong(
                unsigned - 65536 if is_negative else unsigned,
                "it works for two bytes only",
                "What you subtract depends on `len(data)`.",
            ),
        )
        t.expect_type(got, int)


@exercise(
    "core",
    hints=(
        "The bytes are right already. Only the dtype is wrong.",
        "Of `astype`, `byteswap` and `view`, which one leaves the bytes where they are?",
        "`a.dtype.newbyteorder()` is the same type in the other byte order. View `a` as that.",
    ),
)
def relabel(t: Trial) -> None:
    """Check mending a wrong byte order by changing only the dtype."""
    truths = [t.array((2, 3), ">i4"), t.array((3, 4), ">u2"), t.array((5, 2), "<i2", "F")]
    truths += [t.array((2, 3, 5), ">f8")[:, ::2, 1:], t.array((7, 1), "<f4")]
    # Times come last, since a message about numbers is easier to follow.
    for truth in chain(t.each(truths), t.each([t.array((5,), "i8").astype(_DATETIME)])):
        misread = truth.view(truth.dtype.newbyteorder())
        advice = "Derive the new dtype from `a.dtype`."
        t.suspect("it works for one dtype only", advice, when=truth.dtype != ">i4")
        got = t.call(misread)
        if same(got, misread):
            t.fail(
                "the wrong values are kept",
                "The dtype has not changed. `a` may come in either order, so flip the one that it "
                "has."
                if got.dtype == misread.dtype
                else "The bytes changed along with the dtype, as they do under `astype`. Change "
                "the dtype alone.",
            )
        t.expect(got, truth)
        t.expect_view(got, misread)
        t.expect_dtype(got, truth.dtype)


@exercise(
    "core",
    hints=(
        "This time the values are right, and must stay so. The bytes may have to move.",
        "In a dtype, `=` stands for this machine's byte order, and `newbyteorder` accepts it.",
        "Use `astype` with `a.dtype.newbyteorder('=')`. Its `copy=False` skips a needless copy.",
    ),
)
def to_native(t: Trial) -> None:
    """Check converting to this machine's byte order, with no needless copy."""
    arrays = [t.array((3, 4), order + kind) for kind in ("i4", "u2", "f8") for order in "><"]
    arrays += [a.T[::2] for a in arrays[:2]]
    others = [t.array((5,), "u1"), t.array((5,), "i8").astype(_DATETIME)]  # one byte has no order
    others += [t.exacting((3, 1)).astype(">i8")]
    for a in chain(t.each(arrays), t.each(others)):
        got, native = t.call(a), a.dtype.newbyteorder("=")
        advice = (
            "`view` changes only the dtype, and `byteswap` only the bytes. To keep the values, "
            "both must change, or neither."
        )
        t.expect(
            got,
            a.astype(native, copy=False),
            Wrong(OneOf([a.view(native), a.byteswap()]), "the values are scrambled", advice),
        )
        if not got.dtype.isnative:
            t.fail("the result is not in native byte order", f"Its dtype is `{got.dtype}`.")
        t.expect_dtype(got, native)
        if a.dtype.isnative and not np.shares_memory(got, a):
            t.fail("a native array is copied needlessly", "It can be returned as it is.")


@exercise(
    "core",
    hints=(
        "Treat one byte at a time: take it out, then put it in its new place.",
        "`(x >> 8) & 0xFF` takes out byte 1, counting from the right from 0. It belongs in place "
        "2, so shift it left by 16.",
        "Bytes 0, 1, 2 and 3 come out by shifts of 0, 8, 16 and 24, and go back by shifts of 24, "
        "16, 8 and 0. Join the four with `|`.",
    ),
)
def swap32(t: Trial) -> None:
    """Check reversing the four bytes of an integer with shifts and masks."""
    t.forbid(*_CONVERTERS, "to_bytes", "htonl", "ntohl")
    t.forbid("byteswap", "newbyteorder", ".view", "frombuffer", "tobytes")
    t.hexadecimal = True
    examples = [0x01020304, 0x1234ABCD, 0x000000FF, 0xFFFFFFFF, 0]
    for x in t.each(examples + t.rng.integers(2**32, size=5).tolist()):
        got, swapped = t.call(x), int.from_bytes(x.to_bytes(4, "big"), "little")
        t.expect(
            got,
            swapped,
            Wrong(
                OneOf(x << 24 | rest for rest in (x << 8 | x >> 8 | x >> 24, swapped)),
                "the result has more than 32 bits",
                "Python's integers never overflow, so nothing falls off the left end by "
                "itself. Mask each byte with `& 0xFF` before you move it.",
            ),
            Wrong(
                (x >> 24) * 0x01010101,
                "the masks are shifted, not the bytes",
                "`<<` is done before `&`. Use brackets, as in `(x & 0xFF) << 24`.",
            ),
            Wrong((x >> 16) | (x & 0xFFFF) << 16, "the halves are swapped, but not their bytes"),
            Wrong(
                int(f"{x:08x}"[::-1], 16),
                "the hex digits are reversed, not the bytes",
                "A byte is two hex digits, and those two stay in their order.",
            ),
            Wrong(x, "every byte is back where it was", "The lowest must become the highest."),
            Wrong(
                OneOf(
                    swapped & ~(255 << at) | byte << at
                    for at in (0, 8, 16, 24)
                    for byte in range(256)
                ),
                "one of the four bytes is wrong",
                "The other three are in place. Look at the shifts and the mask of that one.",
            ),
            Wrong(swapped & 0x0F0F0F0F, "the mask keeps half a byte", "A byte's mask is `0xFF`."),
        )
        t.expect_type(got, int)


@exercise(
    "hard",
    hints=(
        "There is no 3-byte dtype. Read the data as `uint8`, and reshape it to one row a sample.",
        "Column 0 is the least significant. Convert to `int32` before you shift: a `uint8` "
        "shifted left by 8 is 0.",
        "Join the columns as `b[:, 0] | b[:, 1] << 8 | b[:, 2] << 16`. Then, with `np.where`, "
        "subtract `2**24` from each sample that is `2**23` or more.",
    ),
)
def read_int24(t: Trial) -> None:
    """Check decoding signed little-endian samples of three bytes each."""
    t.forbid("from_bytes")
    easy, signed = [1, 258, 66051, 300, 70000], [-1, 2, -300, -(2**23), 2**23 - 1]
    for values in t.each([easy, signed, [-258], t.rng.integers(-(2**23), 2**23, 11).tolist()]):
        samples = np.array(values, "<i4")
        triples = samples.view("u1").reshape(-1, 4)[:, :3]
        as_big_endian = triples.astype("i4") @ [65536, 256, 1]
        low, middle, high = triples.view("i1").astype("i4").T
        got = t.call(triples.tobytes())
        t.expect(
            got,
            samples,
            Wrong(
                samples & 0xFF,
                "the high bytes are lost",
                "A `uint8` has no room to be shifted into. Convert to `int32` first.",
            ),
            Wrong(
                np.where(samples == -(2**23), 2**23, samples),
                "the lowest negative number comes out positive",
                "Is there a `>` where `>=` belongs?",
            ),
            Wrong(
                OneOf(np.where(samples < 0, samples + n, samples) for n in (1, 2**23)),
                "the wrong amount is subtracted from a negative sample",
                "24 bits have `2**24` values.",
            ),
            Wrong(samples & 0xFFFFFF, "the sign is ignored", "Bit 23 is the top bit here."),
            Wrong(
                OneOf([low | middle << 8 | high << 16, low + 256 * middle + 65536 * high]),
                "every byte is read as signed",
                "Only the whole sample has a sign. Read the bytes as `uint8`.",
            ),
            Wrong(
                OneOf([as_big_endian, (as_big_endian << 8).astype("i4") >> 8]),
                "the bytes are read as big-endian",
                "The first of the three counts least.",
            ),
        )
        t.expect_dtype(got, "i4")
    t.expect(t.call(b""), np.empty(0, "i4"))
