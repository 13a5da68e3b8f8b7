import numpy as np
from support.wrong_answers import wrong

NAMES = ("from_big_endian", "signed_big_endian", "relabel", "to_native", "swap32", "read_int24")


def unsigned(data):
    return sum(byte << 8 * place for place, byte in enumerate(data[::-1]))


@wrong("from_big_endian", "the bytes are read as little-endian")
def first_byte_counts_least(data):
    return sum(byte * 256**place for place, byte in enumerate(data))


@wrong("from_big_endian", "the base is 256, not 255")
def base_255(data):
    return sum(byte * 255**place for place, byte in enumerate(data[::-1]))


@wrong("from_big_endian", "the base is 256, not 16")
def base_16(data):
    return sum(byte * 16**place for place, byte in enumerate(data[::-1]))


@wrong("from_big_endian", "`^` is not a power")
def caret(data):
    return sum(byte * 256 ^ place for place, byte in enumerate(data[::-1]))


@wrong("from_big_endian", "this one is to be built by hand", says="from_bytes")
def asks_python(data):
    return int.from_bytes(data, "big")


@wrong("signed_big_endian", "the sign is ignored")
def never_negative(data):
    return unsigned(data)


@wrong("signed_big_endian", "the width is counted in bytes, not bits")
def width_in_bytes(data):
    return unsigned(data) - 2 ** len(data) * (data[0] >= 128)


@wrong("signed_big_endian", "the top bit is not a minus sign")
def sign_and_magnitude(data):
    return -unsigned(bytes([data[0] - 128]) + data[1:]) if data[0] >= 128 else unsigned(data)


@wrong("signed_big_endian", "it works for one byte only")
def always_subtracts_256(data):
    return unsigned(data) - 256 * (unsigned(data) >= 128)


@wrong("signed_big_endian", "the lowest negative number comes out positive")
def strict_threshold(data):
    return unsigned(data) - 256 ** len(data) * (unsigned(data) > 256 ** len(data) // 2)


@wrong("signed_big_endian", "the lowest negative number comes out positive")
def strict_threshold_on_the_first_byte(data):
    return unsigned(data) - 256 ** len(data) * (data[0] > 128)


@wrong("signed_big_endian", "it works for two bytes only")
def always_subtracts_65536(data):
    return unsigned(data) - 65536 * (data[0] >= 128)


@wrong("swap32", "the masks are shifted, not the bytes")
def no_brackets(x):
    return x & 0xFF << 24 | x >> 8 & 0xFF << 16 | x >> 16 & 0xFF << 8 | x >> 24


@wrong("swap32", "the result has more than 32 bits")
def no_mask_on_the_lowest_byte(x):
    return x << 24 | (x >> 8 & 0xFF) << 16 | (x >> 16 & 0xFF) << 8 | x >> 24


@wrong("swap32", "the result has more than 32 bits")
def no_masks(x):
    return x << 24 | x << 8 | x >> 8 | x >> 24


@wrong("swap32", "the halves are swapped, but not their bytes", says="0x03040102")
def halves(x):
    return (x & 0xFFFF) << 16 | x >> 16


@wrong("relabel", "the result is a copy, not a view")
def swaps_the_bytes(a):
    return a.byteswap()


@wrong("relabel", "the wrong values are kept", says="either order")
def always_big_endian(a):
    return a.view(a.dtype.newbyteorder(">"))


@wrong("relabel", "the wrong values are kept", says="astype")
def converts(a):
    return a.astype(a.dtype.newbyteorder())


@wrong("relabel", "it works for one dtype only")
def always_int32(a):
    return a.view(">i4")


@wrong("relabel", "the answer changes its input")
def swaps_in_place(a):
    return a.byteswap(inplace=True)


@wrong("to_native", "the values are scrambled")
def only_relabels(a):
    return a.view(a.dtype.newbyteorder("="))


@wrong("to_native", "the result is not in native byte order")
def always_flips(a):
    return a.byteswap().view(a.dtype.newbyteorder())


@wrong("to_native", "a native array is copied needlessly")
def always_copies(a):
    return a.astype(a.dtype.newbyteorder("="))


@wrong("read_int24", "the high bytes are lost")
def shifts_bytes(data):
    b = np.frombuffer(data, "u1").reshape(-1, 3)
    return (b[:, 0] | b[:, 1] << 8 | b[:, 2] << 16).astype("i4")


@wrong("read_int24", "every byte is read as signed")
def signed_bytes(data):
    b = np.frombuffer(data, "i1").reshape(-1, 3).astype("i4")
    return b[:, 0] | b[:, 1] << 8 | b[:, 2] << 16


@wrong("read_int24", "the sign is ignored")
def unsigned_samples(data):
    b = np.frombuffer(data, "u1").reshape(-1, 3).astype("i4")
    return b[:, 0] | b[:, 1] << 8 | b[:, 2] << 16


@wrong("from_big_endian", "this one is to be built by hand", says="int(text, base)")
def parses_the_digits(data):
    return int("0" + "".join(f"{byte:02x}" for byte in data), 16)


@wrong("from_big_endian", "the result is wrong", says="Got `0`; expected `255`")
def little_endian_and_one_byte_short(data):
    return sum(byte * 256**place for place, byte in enumerate(data) if place)


@wrong("swap32", "this one is to be built by hand", says="struct")
def imports_a_converter(x):
    from struct import pack as as_bytes

    return unsigned(as_bytes("<I", x))


@wrong("swap32", "this one is to be built by hand", says="frombuffer")
def reads_its_bytes_backwards(x):
    return int(np.frombuffer(np.array(x, "<u4").data, ">u4")[0])


@wrong("read_int24", "the answer raises ValueError")
def leaves_the_width_to_numpy(data):
    b = np.frombuffer(data, "u1").reshape(len(data) // 3, -1).astype("i4")
    return (b[:, 0] << 8 | b[:, 1] << 16 | b[:, 2] << 24) >> 8


@wrong("signed_big_endian", "the result is wrong")
def finds_the_sign_by_a_float(data):
    span = 256 ** len(data)
    return unsigned(data) - span * (unsigned(data) / span >= 0.5)


@wrong("relabel", "the dtype is wrong")
def spells_the_other_dtype(a):
    return a.view(f"{'>' if a.dtype.isnative else '<'}{a.dtype.kind}{a.itemsize}")


@wrong("to_native", "a native array is copied needlessly")
def copies_single_bytes(a):
    return a if a.dtype.byteorder == "=" else a.astype(a.dtype.newbyteorder("="))


@wrong("to_native", "the dtype is wrong")
def spells_the_native_dtype(a):
    return a if a.dtype.isnative else a.byteswap().view(f"{a.dtype.kind}{a.itemsize}")


@wrong("from_big_endian", "the loop ends in its first pass", says="Got `1`; expected `258`")  # noqa: RET503
def returns_in_the_loop(data):
    total = 0
    for byte in data:
        total = total * 256 + byte
        return total  # noqa: RET504


@wrong("from_big_endian", "it works for two bytes only")
def two_bytes(data):
    return data[0] * 256 + data[1]


@wrong("swap32", "one of the four bytes is wrong")
def shifts_by_seven(x):
    return (x & 255) << 24 | (x >> 7 & 255) << 16 | (x >> 16 & 255) << 8 | x >> 24


@wrong("to_native", "the values are wrong")
def by_way_of_floats(a):
    if a.dtype.isnative or a.dtype.kind == "M":
        return a.astype(a.dtype.newbyteorder("="), copy=False)
    return a.astype(float).astype(a.dtype.newbyteorder("="))
