import numpy as np


# %% from_big_endian: a while loop from the far end, with a print
def from_big_endian(data):
    digits, total, place = list(data), 0, 1
    while digits:
        total += digits.pop() * place
        place *= 256
        print("so far", total)
    return total


# %% from_big_endian: a generator in a helper named like a library call
def from_bytes(digits):
    return sum(digit << 8 * power for power, digit in enumerate(digits[::-1]))


def from_big_endian(data):
    """Do what int.from_bytes(data, "big") does."""
    return from_bytes(data)


# %% from_big_endian: locals named like library calls
def from_big_endian(data):
    unpack = 0
    for struct in range(len(data)):
        hex = data[struct]
        unpack += hex * pow(256, len(data) - 1 - struct)
    return unpack


# %% signed_big_endian: recursion
def signed_big_endian(data):
    *front, last = data
    if not front:
        return last - 256 if last > 127 else last
    return 256 * signed_big_endian(front) + last


# %% signed_big_endian: invert the bits and add one
from functools import reduce


def from_big_endian(data):
    return reduce(lambda total, byte: total * 256 + byte, data, 0)


def signed_big_endian(data):
    if data[0] & 0x80:
        return -(from_big_endian(bytes(byte ^ 0xFF for byte in data)) + 1)
    return from_big_endian(data)


# %% swap32: a loop that prints in hexadecimal
def swap32(x):
    byteswap = 0
    for _ in range(4):
        byteswap = byteswap << 8 | x & 255
        x >>= 8
        print(hex(byteswap), f"{x:08x}")
    return byteswap


# %% swap32: halves, then neighbours
def swap32(x):
    x = (x << 16 | x >> 16) & 0xFFFFFFFF
    return (x & 0x00FF00FF) << 8 | (x >> 8) & 0x00FF00FF


# %% swap32: a lambda
swap32 = lambda x: sum((x >> shift & 0xFF) << 24 - shift for shift in (0, 8, 16, 24))


# %% relabel: getfield
def relabel(a):
    return a.getfield(a.dtype.newbyteorder("S"))


# %% relabel: a helper, keywords and a print
def flipped(dtype):
    return np.dtype(dtype).newbyteorder()


def relabel(a):
    byteswap = flipped(a.dtype)
    print(a.dtype, "->", byteswap)
    return np.asarray(a).view(dtype=byteswap, type=np.ndarray)


# %% to_native: asarray decides
def to_native(a):
    return np.asarray(a, dtype=a.dtype.newbyteorder("native"))


# %% to_native: a view, or an array filled by assignment
def to_native(a):
    if a.dtype.isnative:
        return a.view()
    copy = np.empty(a.shape, a.dtype.newbyteorder("="))
    copy[...] = a
    return copy


# %% read_int24: pad to four bytes and shift back
def read_int24(data):
    triples = np.frombuffer(data, np.uint8).reshape(len(data) // 3, 3)
    return np.pad(triples, ((0, 0), (1, 0))).view("<i4")[:, 0] >> 8


# %% read_int24: a record dtype
from numpy import frombuffer as from_bytes


def read_int24(data):
    parts = from_bytes(data, [("low", "<u2"), ("high", "i1")])
    return parts["high"].astype("int32") * 65536 + parts["low"]


# %% read_int24: a Python loop
def read_int24(data):
    stream = iter(np.frombuffer(data, "u1").tolist())
    values = [a + 256 * b + 65536 * c for a, b, c in zip(stream, stream, stream, strict=True)]
    return np.fromiter(((value ^ 2**23) - 2**23 for value in values), np.int32)
