import h5py
import numpy as np
from h5py import h5s


# %% hyperslab_indices: recursion
def hyperslab_indices(start, stride, count, block):
    if count == 0:
        return []
    later = hyperslab_indices(start + stride, stride, count - 1, block)
    return [*range(start, start + block), *later]


# %% hyperslab_indices: an outer sum, giving NumPy's integers
def hyperslab_indices(start, stride, count, block):
    return sorted(np.add.outer(np.arange(block), start + stride * np.arange(count)).flat)


# %% slice_to_hyperslab: slice a range
def slice_to_hyperslab(part, length):
    chosen = range(length)[part]
    return chosen.start, chosen.step, len(chosen)


# %% slice_to_hyperslab: from the elements, so that any start serves for none and any step for one
def slice_to_hyperslab(part, length):
    chosen = np.arange(length)[part]
    if chosen.size == 0:
        return 0, 1, 0
    stride = chosen[1] - chosen[0] if chosen.size > 1 else 1
    return chosen[0], stride, chosen.size


# %% slice_to_hyperslab: a ceiling
from math import ceil


def slice_to_hyperslab(part, length):
    start, stop, step = part.indices(length)
    return start, step, max(0, ceil((stop - start) / step))


# %% read_hyperslab: a flat memory space, and arguments by position
def read_hyperslab(dataset, start, stride, count, block):
    space = dataset.id.get_space()
    space.select_hyperslab(start, count, stride, block)
    line = np.empty(space.get_select_npoints(), dataset.dtype)
    dataset.id.read(h5py.h5s.create_simple(line.shape), space, line)
    return line.reshape(np.multiply(count, block))


# %% read_hyperslab: a transfer for each block
from h5py.h5s import create_simple


def read_hyperslab(dataset, start, stride, count, block):
    result = np.zeros([n * size for n, size in zip(count, block, strict=True)], dataset.dtype)
    handle = dataset.id
    source, target = handle.get_space(), create_simple(result.shape)
    for which in map(np.array, np.ndindex(*count)):
        source.select_hyperslab(start=tuple(start + which * stride), count=block)
        target.select_hyperslab(start=tuple(which * block), count=block)
        handle.read(mspace=target, fspace=source, arr_obj=result)
    return result


# %% fill_by_rows: each row into a column of the transpose, from the bottom up
def fill_by_rows(dataset, data, offset_x, offset_y):
    rows, cols = data.shape
    for i in reversed(range(rows)):
        source, target = dataset.id.get_space(), h5s.create_simple(data.T.shape)
        source.select_hyperslab((offset_x + i, offset_y), (1, 1), block=(1, cols))
        target.select_hyperslab((0, i), (cols, 1))
        dataset.id.read(target, source, data.T)


# %% fill_by_rows: read_direct, which makes the two dataspaces
def fill_by_rows(dataset, data, offset_x, offset_y):
    rows, cols = data.shape
    slots = data.reshape(-1, order="F")
    for i in range(rows):
        row = np.s_[offset_x + i, offset_y : offset_y + cols]
        dataset.read_direct(slots, source_sel=row, dest_sel=np.s_[i::rows])


# %% fill_by_rows: the line of slots starts one later for each row
def selected(space, **hyperslab):
    space.select_hyperslab(**hyperslab)
    return space


def fill_by_rows(dataset, data, offset_x, offset_y):
    (rows, cols), i = data.shape, 0
    while i < rows:
        slots = data.ravel("K")[i:]
        print("row", i, "of", dataset.name)
        dataset.id.read(
            selected(h5s.create_simple(slots.shape), start=(0,), stride=(rows,), count=(cols,)),
            selected(dataset.id.get_space(), start=(offset_x + i, offset_y), count=(1, cols)),
            slots,
        )
        i += 1


# %% fill_by_tiles: a generator of slices, down the columns
def pieces(length, size):
    for first in range(0, length, size):
        yield slice(first, min(first + size, length), 1)


def fill_by_tiles(dataset, data, tile):
    for cols in pieces(dataset.shape[1], tile[1]):
        for rows in pieces(len(dataset), tile[0]):
            np.copyto(data[rows, cols], dataset[rows, cols])


# %% fill_by_tiles: numbered tiles, each copied by the package
import colmajor as cm


def fill_by_tiles(dataset, data, tile):
    counts = np.ceil(np.divide(data.shape, tile)).astype(int)
    for number in np.ndindex(*counts):
        box = tuple(slice(n * side, (n + 1) * side) for n, side in zip(number, tile, strict=True))
        data[box] = cm.copy(dataset[box], "F")


# %% fill_any_rank: recursion, with the transpose as the memory space
def fill_any_rank(dataset, data, front=()):
    if len(front) < data.ndim - 1:
        for i in range(data.shape[len(front)]):
            fill_any_rank(dataset, data, (*front, i))
        return
    start, count = (*front, 0), (1,) * len(front) + data.shape[-1:]
    source, target = dataset.id.get_space(), h5s.create_simple(data.T.shape)
    source.select_hyperslab(start=start, count=count)
    target.select_hyperslab(start=start[::-1], count=count[::-1])
    dataset.id.read(target, source, data.T)


# %% fill_any_rank: in the order of the slots, by unravel_index
def fill_any_rank(dataset, data):
    slots, length = data.T.reshape(-1), data.shape[-1]
    rows = data.size // length
    source, target = dataset.id.get_space(), h5s.create_simple(slots.shape)
    for slot in range(rows):
        start = np.unravel_index(slot, data.shape, order="F")
        source.select_hyperslab(start, (*[1] * (data.ndim - 1), length))
        target.select_hyperslab((slot,), (length,), (rows,))
        dataset.id.read(target, source, slots)


# %% fill_any_rank: read_direct
import itertools


def fill_any_rank(dataset, data):
    for front in itertools.product(*map(range, data.shape[:-1])):
        row = (*front, slice(None))
        dataset.read_direct(data.T, row, row[::-1])
