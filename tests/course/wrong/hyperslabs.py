import math

import numpy as np
from h5py import h5s
from support.wrong_answers import wrong

NAMES = (
    "hyperslab_indices",
    "read_hyperslab",
    "fill_by_rows",
    "fill_by_tiles",
    "slice_to_hyperslab",
    "fill_any_rank",
)


@wrong("hyperslab_indices", "the stride is taken for the gap between blocks")
def stride_as_gap(start, stride, count, block):
    return [start + k * (stride + block) + i for k in range(count) for i in range(block)]


@wrong("hyperslab_indices", "the block is ignored")
def no_block(start, stride, count, block):
    return [start + k * stride for k in range(count)]


@wrong("hyperslab_indices", "the count is taken for a stop")
def count_as_stop(start, stride, count, block):
    return [first + i for first in range(start, count, stride) for i in range(block)]


@wrong("slice_to_hyperslab", "the count is rounded down")
def floor_division(part, length):
    start, stop, step = part.indices(length)
    return start, step, (stop - start) // step


@wrong("slice_to_hyperslab", "the count is negative")
def forgets_empty_slices(part, length):
    start, stop, step = part.indices(length)
    return start, step, math.ceil((stop - start) / step)


@wrong("slice_to_hyperslab", "the third number is the stop, not the count")
def keeps_the_stop(part, length):
    start, stop, step = part.indices(length)
    return start, step, stop


def read_into(result, dataset, *selection):
    space = dataset.id.get_space()
    space.select_hyperslab(*selection)
    dataset.id.read(h5s.create_simple(result.shape), space, result)
    return result


@wrong("read_hyperslab", "the two selections have different sizes", says="`count` × `block`")
def result_of_count(dataset, start, stride, count, block):
    return read_into(np.empty(count, dataset.dtype), dataset, start, count, stride, block)


@wrong("read_hyperslab", "a selection reaches outside its dataspace", says="before `stride`")
def order_of_the_c_function(dataset, start, stride, count, block):
    result = np.empty(np.multiply(count, block), dataset.dtype)
    return read_into(result, dataset, start, stride, count, block)


@wrong("read_hyperslab", "the array given to HDF5 is not in C order", says='without `order="F"`')
def result_in_f_order(dataset, start, stride, count, block):
    result = np.empty(np.multiply(count, block), dataset.dtype, order="F")
    return read_into(result, dataset, start, count, stride, block)


@wrong("read_hyperslab", "the dtype is wrong")
def always_floats(dataset, start, stride, count, block):
    return read_into(np.empty(np.multiply(count, block)), dataset, start, count, stride, block)


@wrong("read_hyperslab", "the memory space is larger than the array", says="6 elements")
def array_of_count(dataset, start, stride, count, block):
    space, result = dataset.id.get_space(), np.empty(count, dataset.dtype)
    space.select_hyperslab(start, count, stride, block)
    dataset.id.read(h5s.create_simple(tuple(np.multiply(count, block))), space, result)
    return result


@wrong("read_hyperslab", "the memory space is larger than the array", says="13 elements")
def memory_space_like_the_file(dataset, start, stride, count, block):
    space, result = dataset.id.get_space(), np.empty(np.multiply(count, block), dataset.dtype)
    space.select_hyperslab(start, count, stride, block)
    dataset.id.read(h5s.ALL, space, result)
    return result


@wrong("fill_by_rows", "the memory space is larger than the array", says="the array 4")
def reads_into_one_row(dataset, data, offset_x, offset_y):
    dataset.id.read(h5s.create_simple((data.size,)), dataset.id.get_space(), data[0].copy())


@wrong("fill_by_rows", "the file space is not the dataset's", says="second")
def spaces_exchanged(dataset, data, offset_x, offset_y):
    dataset.id.read(dataset.id.get_space(), h5s.create_simple((data.size,)), data.ravel("F"))


@wrong("fill_by_rows", "HDF5 needs a tuple with an entry for each axis")
def no_comma(dataset, data, offset_x, offset_y):
    h5s.create_simple(data.size)


def move(dataset, slots, corner, length, first, stride):
    file_space, memory_space = dataset.id.get_space(), h5s.create_simple(slots.shape)
    file_space.select_hyperslab(corner, (1,) * (len(corner) - 1) + (length,))
    memory_space.select_hyperslab((first,), (length,), (stride,))
    dataset.id.read(memory_space, file_space, slots)


@wrong("fill_by_rows", "nothing arrives in data", says="ravel")
def ravel_makes_a_copy(dataset, data, offset_x, offset_y):
    rows, columns = data.shape
    for row in range(rows):
        move(dataset, data.ravel(), (offset_x + row, offset_y), columns, row, rows)


@wrong("fill_by_rows", "the elements are laid down in row-major order")
def no_stride(dataset, data, offset_x, offset_y):
    rows, columns = data.shape
    for row in range(rows):
        move(dataset, data.ravel("F"), (offset_x + row, offset_y), columns, row * columns, 1)


@wrong("fill_by_rows", "a selection reaches outside its dataspace", says="`data` alone")
def stride_of_the_dataset(dataset, data, offset_x, offset_y):
    rows, columns = data.shape
    for row in range(rows):
        move(dataset, data.ravel("F"), (offset_x + row, offset_y), columns, row, len(dataset))


@wrong("fill_by_rows", "the offsets are exchanged")
def x_is_across(dataset, data, offset_x, offset_y):
    rows, columns = data.shape
    for row in range(rows):
        move(dataset, data.ravel("F"), (offset_y + row, offset_x), columns, row, rows)


@wrong("fill_by_rows", "there is not one transfer for each row", says="was 12")
def element_by_element(dataset, data, offset_x, offset_y):
    for i, j in np.ndindex(data.shape):
        move(dataset, data.ravel("F"), (offset_x + i, offset_y + j), 1, i + j * len(data), 1)


@wrong("fill_any_rank", "part of data is never filled", says="the same place")
def stride_of_a_matrix(dataset, data):
    n0, n1, n2 = data.shape
    for i, j in np.ndindex(n0, n1):
        move(dataset, data.ravel("F"), (i, j, 0), n2, i + j * n0, n0)


@wrong("fill_by_rows", "this one is to be built by hand")
def indexes(dataset, data, offset_x, offset_y):
    for row in range(len(data)):
        data[row] = dataset[offset_x + row, offset_y : offset_y + data.shape[1]]


@wrong("fill_by_rows", "the transfers do not go straight into data")
def reads_then_converts(dataset, data, offset_x, offset_y):
    data[...] = read_into(np.empty(data.shape), dataset, (offset_x, offset_y), data.shape)


@wrong("fill_by_tiles", "the tiles at the edges are left out")
def whole_tiles_only(dataset, data, tile):
    height, width = tile
    for i, j in np.ndindex(data.shape[0] // height, data.shape[1] // width):
        box = np.s_[i * height : (i + 1) * height, j * width : (j + 1) * width]
        data[box] = dataset[box]


@wrong("fill_by_tiles", "more than a tile is read at once")
def whole_bands(dataset, data, tile):
    for top in range(0, len(data), tile[0]):
        data[top : top + tile[0]] = dataset[top : top + tile[0]]


@wrong("fill_by_tiles", "the dataset is not indexed once for each tile")
def square_tiles(dataset, data, tile):
    side = tile[0]
    for top in range(0, data.shape[0], side):
        for left in range(0, data.shape[1], side):
            box = np.s_[top : top + side, left : left + side]
            data[box] = dataset[box]


@wrong("fill_any_rank", "the rows start at the wrong slots")
def numbers_the_rows(dataset, data):
    *outer, length = data.shape
    for number, index in enumerate(np.ndindex(*outer)):
        move(dataset, data.ravel("F"), (*index, 0), length, number, math.prod(outer))


@wrong("fill_any_rank", "a selection reaches outside its dataspace", says="not bytes")
def strides_in_bytes(dataset, data):
    *outer, length = data.shape
    for index in np.ndindex(*outer):
        first = int(np.dot(index, data.strides[:-1]))
        move(dataset, data.ravel("F"), (*index, 0), length, first, data.strides[-1])


@wrong("fill_any_rank", "it works for three axes, but not for every number")
def three_axes(dataset, data):
    n0, n1, n2 = data.shape
    for i, j in np.ndindex(n0, n1):
        move(dataset, data.ravel("F"), (i, j, 0), n2, i + j * n0, n0 * n1)


@wrong("slice_to_hyperslab", "the result is wrong", says="expected `(3, 1, 1)`")
def one_element_is_none(part, length):
    selected = range(length)[part]
    return selected.start, selected.step, len(selected) * (selected.stop != selected.start + 1)


@wrong("read_hyperslab", "more is read than was asked for")
def selects_in_numpy(dataset, start, stride, count, block):
    result = np.empty(dataset.shape, dataset.dtype)
    dataset.id.read(h5s.ALL, h5s.ALL, result)
    for axis, (first, step, n, size) in enumerate(zip(start, stride, count, block, strict=True)):
        result = result.take(np.add.outer(first + step * np.arange(n), range(size)).ravel(), axis)
    return result


@wrong("fill_by_rows", "there is not one transfer for each row")
def column_by_column(dataset, data, offset_x, offset_y):
    for j, column in enumerate(data.T):
        dataset.read_direct(column, np.s_[offset_x : offset_x + len(data), offset_y + j])


@wrong("fill_any_rank", "the transfers do not go straight into data")
def by_way_of_a_row(dataset, data):
    for index in np.ndindex(data.shape[:-1]):
        dataset.read_direct(row := np.empty(data.shape[-1]), index)
        data[index] = row


@wrong("fill_any_rank", "the answer takes too much memory")
def looks_the_slots_up(dataset, data):
    table = np.arange(data.size).reshape(data.shape, order="F")
    for index in np.ndindex(data.shape[:-1]):
        row = table[index]
        move(dataset, data.ravel("F"), (*index, 0), len(row), row[0], row[1] - row[0])


@wrong("fill_by_tiles", "the dataset is not indexed once for each tile")
def ragged_tiles_come_first(dataset, data, tile):
    for bottom in range(data.shape[0], 0, -tile[0]):
        for right in range(data.shape[1], 0, -tile[1]):
            box = np.s_[max(bottom - tile[0], 0) : bottom, max(right - tile[1], 0) : right]
            data[box] = dataset[box]


@wrong("fill_by_tiles", "the dataset is not indexed once for each tile", says="(0, 3)")
def one_tile_too_many(dataset, data, tile):
    height, width = tile
    for i, j in np.ndindex(data.shape[0] // height + 1, data.shape[1] // width + 1):
        box = np.s_[i * height : (i + 1) * height, j * width : (j + 1) * width]
        data[box] = dataset[box]


@wrong("read_hyperslab", "the dtype is wrong", says=">i2")
def drops_the_byte_order(dataset, start, stride, count, block):
    result, space = np.empty(np.multiply(count, block), dataset.dtype.name), dataset.id.get_space()
    space.select_hyperslab(start, count, stride, block)
    dataset.id.read(h5s.create_simple(result.shape), space, result)
    return result


@wrong("fill_by_tiles", "the answer takes too much memory")
def gathers_the_tiles_first(dataset, data, tile):
    tops, lefts = map(range, (0, 0), data.shape, tile)
    data[:] = np.block([[dataset[i : i + tile[0], j : j + tile[1]] for j in lefts] for i in tops])


@wrong("fill_by_tiles", "the values are wrong")
def adds_to_what_was_there(dataset, data, tile):
    for i in range(0, data.shape[0], tile[0]):
        for j in range(0, data.shape[1], tile[1]):
            box = np.s_[i : i + tile[0], j : j + tile[1]]
            data[box] += dataset[box]


@wrong("hyperslab_indices", "the indices are not in ascending order")
def loops_inside_out(start, stride, count, block):
    return [start + k * stride + i for i in range(block) for k in range(count)]


@wrong("read_hyperslab", "tuples cannot be multiplied")
def multiplies_tuples(dataset, start, stride, count, block):
    return read_into(np.empty(count * block, dataset.dtype), dataset, start, count, stride, block)


@wrong("fill_by_tiles", "a tile and its place have different shapes", says="No `.T`")
def transposes_each_tile(dataset, data, tile):
    for top in range(0, data.shape[0], tile[0]):
        for left in range(0, data.shape[1], tile[1]):
            box = np.s_[top : top + tile[0], left : left + tile[1]]
            data[box] = dataset[box].T
