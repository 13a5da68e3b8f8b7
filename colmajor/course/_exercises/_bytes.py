"""Exercises of lesson 01: bytes, byte order and dtypes."""

import numpy as np

from colmajor.course._exercise import exercise
from colmajor.course._trial import Trial, Wrong

_CONVERTERS = ("from_bytes", "to_bytes", "struct", "unpack", "pack", "frombuffer", "tobytes")


@exercise(
    "warm-up",
    hints=(
        "Bytes are digits in base 256. How do you get 472 from the digits 4, 7 and 2?",
        "Looping over a `bytes` object gives integers from 0 to 255, the most significant first.",
        "Start from 0. For each byte, multiply what you have by 256, then add the byte.",
    ),
)
def from_big_endian(t: Trial) -> None:
    t.forbid(*_CONVERTERS, "hex")
    for data in (b"\x01\x02", b"\x00\x00\x07\xd0", b"\xff", t.rng.bytes(3), t.rng.bytes(8)):
        t.expect(
            t.call(data),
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
        )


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
    t.forbid(*_CONVERTERS)
    for data in (b"\x05", b"\xfe", b"\x7f", b"\x80", b"\x00\xc8", b"\xff\x38", b"\x80\x01\x02\x03"):
        unsigned, half = int.from_bytes(data, "big"), 2 ** (8 * len(data) - 1)
        t.expect(
            t.call(data),
            int.from_bytes(data, "big", signed=True),
            Wrong(
                half if unsigned == half else None,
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
                unsigned - 2 ** len(data),
                "the width is counted in bytes, not bits",
                "`len(data)` counts bytes, and each of them has 8 bits.",
            ),
            Wrong(
                half - unsigned,
                "the top bit is not a minus sign",
                f"It is a digit whose place value is negative: −{half} instead of {half}.",
            ),
            Wrong(unsigned - 2 * half + 1, "a negative number is one too high"),
            Wrong(
                unsigned - 256,
                "it works for one byte only",
                f"Both the threshold and what you subtract depend on the {len(data)} bytes.",
            ),
        )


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
    t.forbid(*_CONVERTERS, "byteswap", "newbyteorder", "htonl", "ntohl")
    t.hexadecimal = True
    for x in (0x01020304, 0x1234ABCD, 0x000000FF, *t.rng.integers(2**32, size=5).tolist()):
        got = t.call(x)
        if isinstance(got, int) and got >= 2**32:
            t.fail(
                "the result has more than 32 bits",
                f"Got `{got:#x}`. Python's integers never overflow, so nothing falls off the left "
                "end by itself. Mask each byte with `& 0xFF` before you move it.",
            )
        t.expect(
            got,
            int.from_bytes(x.to_bytes(4, "big"), "little"),
            Wrong((x >> 16) | (x & 0xFFFF) << 16, "the halves are swapped, but not their bytes"),
            Wrong(
                int(f"{x:08x}"[::-1], 16),
                "the hex digits are reversed, not the bytes",
                "A byte is two hex digits, and those two stay in their order.",
            ),
            Wrong(x, "every byte is back where it was", "The lowest must become the highest."),
        )


@exercise(
    "core",
    hints=(
        "The bytes are right already. Only the dtype is wrong.",
        "Of `astype`, `byteswap` and `view`, which one leaves the bytes where they are?",
        "`a.dtype.newbyteorder()` is the same type in the other byte order. View `a` as that.",
    ),
)
def relabel(t: Trial) -> None:
    for dtype in ("<i4", "<u2", ">i2", "<f8"):
        for truth in t.arrays(2, np.dtype(dtype).newbyteorder()):
            misread = truth.view(dtype)
            got = t.call(misread)
            if isinstance(got, np.ndarray) and got.dtype.name != truth.dtype.name:
                t.fail(
                    "it works for one dtype only",
                    f"Got `{got.dtype.name}`. Derive the new dtype from `a.dtype`.",
                )
            t.expect(
                got,
                truth,
                Wrong(
                    misread,
                    "the wrong values are kept",
                    "The dtype has not changed. `a` may come in either order, so flip the one "
                    "that it has."
                    if getattr(got, "dtype", None) == misread.dtype
                    else "The bytes changed along with the dtype, as they do under `astype`. "
                    "Change the dtype alone.",
                ),
            )
            t.expect_view(got, misread)


@exercise(
    "core",
    hints=(
        "This time the values are right, and must stay so. The bytes may have to move.",
        "In a dtype, `=` stands for this machine's byte order, and `newbyteorder` accepts it.",
        "Use `astype` with `a.dtype.newbyteorder('=')`. Its `copy=False` skips a needless copy.",
    ),
)
def to_native(t: Trial) -> None:
    for native in map(np.dtype, ("i4", "u2", "f8")):
        for a in (t.array((3, 4), native.newbyteorder()), t.array((5, 2), native)):
            got = t.call(a)
            t.expect(
                got,
                a,
                Wrong(
                    a.byteswap(),
                    "the values are scrambled",
                    "`view` changes only the dtype, and `byteswap` only the bytes. To keep the "
                    "values, both must change, or neither.",
                ),
            )
            if not got.dtype.isnative:
                t.fail("the result is not in native byte order", f"Its dtype is `{got.dtype}`.")
            t.expect_dtype(got, native)
            if a.dtype.isnative and not np.shares_memory(got, a):
                t.fail("a native array is copied needlessly", "It can be returned as it is.")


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
    t.forbid("from_bytes")
    easy = [1, 258, 66051, 300, 70000]
    for values in (easy, [-1, 2, -300, -(2**23), 2**23 - 1], t.rng.integers(-(2**23), 2**23, 11)):
        samples = np.array(values, "<i4")
        triples = samples.view("u1").reshape(-1, 4)[:, :3]
        big = triples.astype("i4") @ [65536, 256, 1]
        got = t.call(triples.tobytes())
        t.expect(
            got,
            samples,
            Wrong(
                samples & 0xFF,
                "the high bytes are lost",
                "A `uint8` has no room to be shifted into. Convert to `int32` first.",
            ),
            Wrong(samples & 0xFFFFFF, "the sign is ignored", "Bit 23 is the top bit here."),
            Wrong(big, "the bytes are read as big-endian", "The first of the three counts least."),
            Wrong((big << 8).astype("i4") >> 8, "the bytes are read as big-endian"),
        )
        t.expect_dtype(got, "i4")
