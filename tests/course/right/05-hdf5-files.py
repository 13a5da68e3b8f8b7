import zlib

import h5py
import numpy as np


# %% load_dataset: try and finally
def load_dataset(path, name):
    file = h5py.File(path)
    try:
        return np.array(file[name]), {key: file[name].attrs[key] for key in file[name].attrs}
    finally:
        file.close()


# %% load_dataset: read_direct, and an import of its own
from h5py import File


def load_dataset(path, name):
    with File(str(path), mode="r") as file:
        dataset = file.get(name)
        print(dataset)
        values = np.empty(dataset.shape, dataset.dtype)
        if values.size:
            dataset.read_direct(values)
        attributes = {**dataset.attrs}
    return values, attributes


# %% store_dataset: the mode depends on the file
import os


def store_dataset(path, name, array, attributes):
    file = h5py.File(path, "r+" if os.path.exists(path) else "w")
    file.create_dataset(name, data=array).attrs.update(attributes)
    file.close()


# %% store_dataset: made empty, then filled
def store_dataset(path, name, array, attributes):
    try:
        file = h5py.File(path, "x")
    except FileExistsError:
        file = h5py.File(path, "r+")
    with file:
        dataset = file.create_dataset(name, array.shape, array.dtype)
        dataset[...] = array
        for entry in attributes.items():
            dataset.attrs.create(*entry)


# %% matlab_part: a loop, and np.transpose
def matlab_part(dataset, index):
    backwards = ()
    for part in index:
        backwards = (part, *backwards)
    print(dataset.name, dataset.shape, backwards)
    return np.transpose(dataset[backwards])


# %% matlab_part: read_direct into the transpose of an F array
def matlab_part(dataset, index):
    axes = zip(index, dataset.shape[::-1], strict=True)
    shape = [len(range(length)[part]) for part, length in axes if isinstance(part, slice)]
    result = np.empty(shape, dataset.dtype, order="F")
    if result.size:
        dataset.read_direct(result.T, tuple(reversed(index)))
    return result


# %% count_chunks: recursion
def count_chunks(start, count, chunks):
    if not start:
        return 1
    along = -(-(start[0] % chunks[0] + count[0]) // chunks[0])
    return along * count_chunks(start[1:], count[1:], chunks[1:])


# %% count_chunks: whole arrays
def count_chunks(start, count, chunks):
    first, last = np.array([start, np.add(start, count) - 1]) // chunks
    return np.prod(last - first + 1)


# %% undo_shuffle: slices of bytes
def undo_shuffle(data, dtype):
    count = len(data) // dtype.itemsize
    return np.frombuffer(b"".join(data[k::count] for k in range(count)), dtype)


# %% undo_shuffle: a place at a time, into the result's bytes
def undo_shuffle(data, dtype):
    result = np.zeros(len(data) // dtype.itemsize, dtype)
    for place, plane in enumerate(np.split(np.frombuffer(data, "u1"), dtype.itemsize)):
        result.view("u1")[place :: dtype.itemsize] = plane
    return result


# %% assemble_chunks: a padded array, cropped at the end
from itertools import product
from zlib import decompress as inflate


def undo_shuffle(data, dtype):
    return np.frombuffer(data, "u1").reshape(dtype.itemsize, -1).ravel("F").view(dtype)


def assemble_chunks(dataset):
    (rows, cols), (height, width) = dataset.shape, dataset.chunks
    read = dataset.id.read_direct_chunk
    padded = np.zeros((rows + height, cols + width), dataset.dtype)
    for left, top in product(range(0, cols, width), range(0, rows, height)):
        chunk = undo_shuffle(inflate(read((top, left))[-1]), dataset.dtype)
        padded[top : top + height, left : left + width].flat = chunk
    return padded[:rows, :cols]


# %% assemble_chunks: all the chunks at once, by one transpose
def assemble_chunks(dataset):
    (rows, cols), (height, width) = dataset.shape, dataset.chunks
    down, across = -(-rows // height), -(-cols // width)
    raw = b""
    for i, j in np.ndindex(down, across):
        mask, stored = dataset.id.read_direct_chunk(offsets=(i * height, j * width))
        print(i, j, mask, len(stored))
        raw += zlib.decompressobj().decompress(stored)
    planes = np.frombuffer(raw, "u1").reshape(down, across, -1, height, width)
    whole = np.frombuffer(planes.transpose(0, 3, 1, 4, 2).tobytes(), dataset.dtype)
    return whole.reshape(down * height, across * width)[:rows, :cols]
