import numpy as np


# %% record_key: zfill, and a test of the text
def record_key(i):
    key = str(i).zfill(8)
    if len(key) > 8 or not key.isdigit():
        raise ValueError
    return key.encode("ascii")


# %% record_key: a digit at a time
def record_key(i):
    if i not in range(10**8):
        raise ValueError(f"no key for {i}")
    return bytes(ord("0") + i // 10**power % 10 for power in range(7, -1, -1))


# %% encode_varint: recursion
def encode_varint(n):
    rest, low = divmod(n, 128)
    return bytes([low + 128]) + encode_varint(rest) if rest else bytes([low])


# %% encode_varint: from the binary digits, with a print
import textwrap


def encode_varint(n):
    groups = [group[::-1] for group in textwrap.wrap(f"{n:b}"[::-1], 7)]
    print(n, groups)
    caffe = bytearray(int(group, 2) | 0x80 for group in groups)
    caffe[-1] &= 0x7F
    return bytes(caffe)


# %% pixels_to_hwc: F order, then swapaxes
def pixels_to_hwc(data, channels, height, width):
    return np.frombuffer(data, "u1").reshape((width, height, channels), order="F").swapaxes(0, 1)


# %% pixels_to_hwc: strides of its own
from numpy.lib.stride_tricks import as_strided


def pixels_to_hwc(data, channels, height, width):
    pixels = np.frombuffer(data, "u1")
    return as_strided(pixels, (height, width, channels), (width, 1, height * width))


# %% encode_datum: a class called Datum
def encode_varint(n):
    groups = [n >> shift & 127 for shift in range(0, max(n.bit_length(), 1), 7)]
    return bytes([group + 128 for group in groups[:-1]] + groups[-1:])


class Datum:
    def __init__(self, *fields):
        self.fields = fields

    def to_bytes(self):
        record = b""
        for number, value in enumerate(self.fields, start=1):
            if isinstance(value, bytes):
                record += encode_varint(8 * number + 2) + encode_varint(len(value)) + value
            else:
                record += encode_varint(8 * number) + encode_varint(int(value))
        return record


def encode_datum(image, label):
    planes = np.moveaxis(image, -1, 0)
    return Datum(*planes.shape, planes.tobytes(), label).to_bytes()


# %% encode_datum: a channel at a time, in a bytearray
def encode_varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + encode_varint(n >> 7)


def encode_datum(image, label):
    height, width, channels = image.shape
    record = bytearray()
    for tag, value in {0x08: channels, 0x10: height, 0x18: width, 0x22: image.size}.items():
        record.append(tag)
        record.extend(encode_varint(value))
    for channel in range(channels):
        record.extend(image[..., channel].flatten().tolist())
    return record + b"\x28" + encode_varint(label)


# %% write_records: explicit commits, as in Caffe's converter
def record_key(i):
    return b"%08d" % i


def write_records(env, values):
    txn = env.begin(write=True)
    for count, value in enumerate(values, start=1):
        txn.put(key=record_key(count - 1), value=value)
        if count % 1000 == 0:
            txn.commit()
            print("committed", count)
            txn = env.begin(write=True)
    if len(values) % 1000:
        txn.commit()
    else:
        txn.abort()


# %% write_records: putmulti on a cursor
from itertools import islice


def record_key(i):
    return f"{i:08}".encode()


def write_records(env, values):
    pairs = ((record_key(i), value) for i, value in enumerate(values))
    while batch := list(islice(pairs, 1000)):
        with env.begin(write=True) as txn, txn.cursor() as cursor:
            cursor.putmulti(batch, append=True)


# %% write_records: recursion, and the Transaction class
import lmdb


def record_key(i):
    return str(i).rjust(8, "0").encode()


def write_records(env, values, done=0):
    if done < len(values):
        with lmdb.Transaction(env, write=True) as txn:
            for i in range(done, min(done + 1000, len(values))):
                txn.put(record_key(i), values[i])
        write_records(env, values, done + 1000)


# %% decode_datum: a stream, and a recursive varint
import io


def varint(stream):
    (byte,) = stream.read(1)
    return byte if byte < 128 else byte - 128 + 128 * varint(stream)


def decode_datum(record):
    stream, fields = io.BytesIO(record), {5: 0}
    while stream.tell() < len(record):
        number, wire_type = divmod(varint(stream), 8)
        fields[number] = stream.read(varint(stream)) if wire_type else varint(stream)
    return np.array(list(fields[4]), np.uint8).reshape([fields[k] for k in (1, 2, 3)]), fields[5]


# %% decode_datum: an iterator, and a class called Datum
from itertools import islice


class Datum:
    label = 0

    @classmethod
    def from_bytes(cls, record):
        datum, source = cls(), iter(record)
        names = dict(enumerate(["channels", "height", "width", "data", "label"], start=1))
        while tag := cls.number(source):
            value = cls.number(source)
            if tag & 7 == 2:
                value = bytes(islice(source, value))
            setattr(datum, names.get(tag >> 3, "unknown"), value)
        return datum

    @staticmethod
    def number(source):
        total = 0
        for place, byte in enumerate(source):
            total |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        return total


def decode_datum(record):
    datum = Datum.from_bytes(record)
    return np.ndarray((datum.channels, datum.height, datum.width), "u1", datum.data), datum.label
