import numpy as np

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


# %% split_magic: through bytes
def split_magic(magic):
    return tuple(magic.to_bytes(4, "big")[2:])


# %% split_magic: through hexadecimal
def split_magic(magic):
    digits = f"{magic:04x}"
    print("0x" + digits)
    return int(digits[:2], 16), int(digits[2:], 16)


# %% idx_shape: struct
from struct import unpack_from


def idx_shape(data):
    return unpack_from(f">{data[3]}I", data, 4)


# %% idx_shape: NumPy's integers
def idx_shape(data):
    return tuple(np.frombuffer(data, ">u4", count=data[3], offset=4))


# %% parse_idx: the ndarray constructor, and an error class of its own
import struct


class NotIdx(ValueError):
    pass


def parse_idx(data):
    if not data.startswith(b"\0\0"):
        raise NotIdx
    code, rank = data[2:4]
    shape = struct.unpack(">" + "I" * rank, data[4 : 4 + 4 * rank])
    return np.ndarray(shape, DTYPES[code], buffer=data, offset=4 * (rank + 1))


# %% parse_idx: a slice of an array of bytes, with a local called idx
def idx_shape(data):
    return tuple(int.from_bytes(data[4 * k : 4 * k + 4]) for k in range(1, data[3] + 1))


def parse_idx(data):
    idx = np.frombuffer(data, np.uint8)
    if idx[:2].any():
        raise ValueError(f"not IDX: it begins {data[:2].hex()}")
    shape = idx_shape(data)
    return idx[4 + 4 * len(shape) :].view(DTYPES[data[2]]).reshape(shape)


# %% idx_bytes: struct, an element at a time
import struct


def idx_bytes(a):
    letter = {"u1": "B", "i1": "b", "i2": "h", "i4": "i", "f4": "f", "f8": "d"}[a.dtype.str[1:]]
    code = {"B": 8, "b": 9, "h": 11, "i": 12, "f": 13, "d": 14}[letter]
    return struct.pack(f">2x2B{a.ndim}I{a.size}{letter}", code, a.ndim, *a.shape, *a.flat)


# %% idx_bytes: a stream called idx
import io


def idx_bytes(a):
    code = next(c for c, name in DTYPES.items() if np.dtype(name).name == a.dtype.name)
    idx = io.BytesIO()
    idx.write(np.array([256 * code + a.ndim, *a.shape], ">u4"))
    idx.write(np.ascontiguousarray(a, DTYPES[code]).tobytes())
    return idx.getvalue()


# %% upright: einsum
def upright(stack):
    return np.einsum("kji->kij", stack)


# %% upright: a turn and a mirror
def upright(stack):
    return np.rot90(stack, -1, axes=(1, 2))[..., ::-1]


# %% contact_sheet: a loop, with a local called block
def contact_sheet(stack, across):
    count, height, width = stack.shape
    sheet = np.zeros(((count + across - 1) // across * height, across * width), stack.dtype)
    for k, block in enumerate(stack):
        row, column = divmod(k, across)
        sheet[row * height :, column * width :][:height, :width] = block
    return sheet


# %% contact_sheet: pad, then index with arrays
def contact_sheet(stack, across):
    """Do without np.block and np.hstack."""
    count, height, width = stack.shape
    full = np.pad(stack, [(0, -count % across), (0, 0), (0, 0)])
    y, x = np.ogrid[: len(full) // across * height, : across * width]
    return full[y // height * across + x // width, y % height, x % width]


# %% contact_sheet: concatenate twice
def contact_sheet(stack, across):
    images = list(stack)
    while len(images) % across:
        images.append(np.zeros_like(images[0]))
    rows = [np.concatenate(images[k : k + across], axis=1) for k in range(0, len(images), across)]
    return np.vstack(rows)
