import math
import zlib

import h5py
import numpy as np
from support.wrong_answers import wrong

NAMES = (
    "load_dataset",
    "store_dataset",
    "matlab_part",
    "count_chunks",
    "undo_shuffle",
    "assemble_chunks",
)


@wrong("load_dataset", "the values are a handle, not an array")
def returns_the_dataset(path, name):
    with h5py.File(path) as file:
        return file[name], dict(file[name].attrs)


@wrong("load_dataset", "the attributes are a handle, not a dict")
def returns_attrs(path, name):
    with h5py.File(path) as file:
        return file[name][...], file[name].attrs


@wrong("load_dataset", "these are the file's attributes, not the dataset's")
def attributes_of_the_root(path, name):
    with h5py.File(path) as file:
        return file[name][...], dict(file.attrs)


@wrong("load_dataset", "opening the file empties it")
def reads_in_mode_w(path, name):
    with h5py.File(path, "w") as file:
        return file[name][...], dict(file[name].attrs)


def store(path, mode, name, array, attributes):
    with h5py.File(path, mode) as file:
        file.create_dataset(name, data=array).attrs.update(attributes)


@wrong("store_dataset", "opening the file empties it")
def stores_in_mode_w(path, name, array, attributes):
    store(path, "w", name, array, attributes)


@wrong("store_dataset", "a file that does not exist is not made")
def stores_in_mode_r_plus(path, name, array, attributes):
    store(path, "r+", name, array, attributes)


@wrong("store_dataset", "the attributes are on the file, not on the dataset")
def annotates_the_root(path, name, array, attributes):
    with h5py.File(path, "a") as file:
        file[name] = array
        file.attrs.update(attributes)


@wrong("store_dataset", "the attributes cannot be assigned all at once")
def assigns_attrs(path, name, array, attributes):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=array).attrs = attributes


@wrong("matlab_part", "a dataset is not an array")
def transposes_the_handle(dataset, index):
    return dataset.T[index]


@wrong("matlab_part", "the index is no longer a tuple")
def indexes_with_an_iterator(dataset, index):
    return dataset[reversed(index)].T


@wrong("matlab_part", "the index is no longer a tuple")
def indexes_with_a_list(dataset, index):
    return dataset[list(reversed(index))].T


@wrong("matlab_part", "the index is not reversed")
def only_transposes(dataset, index):
    return dataset[index].T


@wrong("matlab_part", "the axes of the result are still reversed")
def changes_the_order(dataset, index):
    return np.asfortranarray(dataset[index[::-1]])


@wrong("matlab_part", "more is read than was asked for")
def reads_everything(dataset, index):
    return dataset[...].T[index]


@wrong("matlab_part", "the part is copied once it is read")
def copies(dataset, index):
    return np.copy(dataset[index[::-1]].T)


@wrong("matlab_part", "the axes are in the wrong order")
def exchanges_the_outer_axes(dataset, index):
    return dataset[index[::-1]].swapaxes(0, -1)


@wrong("matlab_part", "more is read than was asked for")
def reads_everything_directly(dataset, index):
    dataset.read_direct(whole := np.empty(dataset.shape, dataset.dtype))
    return whole.T[index]


@wrong("count_chunks", "the start is ignored")
def rounds_the_size_up(start, count, chunks):
    return math.prod(math.ceil(n / side) for n, side in zip(count, chunks, strict=True))


@wrong("count_chunks", "a box that ends at a border is counted into the next chunk")
def one_past_the_end(start, count, chunks):
    return np.prod(np.add(start, count) // chunks - np.array(start) // chunks + 1)


@wrong("count_chunks", "chunks that are touched in part are left out")
def rounds_the_size_down(start, count, chunks):
    return np.prod(np.array(count) // chunks)


@wrong("undo_shuffle", "the bytes are shuffled a second time")
def sides_exchanged(data, dtype):
    return np.frombuffer(np.frombuffer(data, "u1").reshape(-1, dtype.itemsize).T.tobytes(), dtype)


@wrong("undo_shuffle", "the bytes are still shuffled")
def no_transpose(data, dtype):
    return np.frombuffer(data, "u1").reshape(dtype.itemsize, -1).ravel().view(dtype)


@wrong("undo_shuffle", "each byte has become an element")
def converts(data, dtype):
    return np.frombuffer(data, "u1").reshape(dtype.itemsize, -1).T.ravel().astype(dtype)


@wrong("undo_shuffle", "the bytes have not moved yet")
def views_the_transpose(data, dtype):
    return np.frombuffer(data, "u1").reshape(dtype.itemsize, -1).T.view(dtype)


@wrong("assemble_chunks", "no chunk starts at that index")
def numbers_the_chunks(dataset):
    return [dataset.id.read_direct_chunk(number) for number in np.ndindex(2, 3)]


@wrong("assemble_chunks", "read_direct_chunk returns a pair")
def decompresses_the_pair(dataset):
    return zlib.decompress(dataset.id.read_direct_chunk((0, 0)))


def whole_chunks(dataset, *, unshuffle):
    result = np.zeros(dataset.shape, dataset.dtype)
    height, width = dataset.chunks
    for i, j in np.ndindex(dataset.shape[0] // height, dataset.shape[1] // width):
        data = zlib.decompress(dataset.id.read_direct_chunk((i * height, j * width))[1])
        if unshuffle:
            data = np.frombuffer(data, "u1").reshape(result.itemsize, -1).T.tobytes()
        chunk = np.frombuffer(data, result.dtype).reshape(height, width)
        result[i * height : (i + 1) * height, j * width : (j + 1) * width] = chunk
    return result


@wrong("assemble_chunks", "the shuffle is not undone")
def only_decompresses(dataset):
    return whole_chunks(dataset, unshuffle=False)


@wrong("assemble_chunks", "it works only when the chunks fit exactly")
def skips_the_edges(dataset):
    return whole_chunks(dataset, unshuffle=True)


@wrong("assemble_chunks", "this one is to be built by hand", says="read_direct_chunk")
def asks_h5py(dataset):
    return dataset[...]


@wrong("assemble_chunks", "a chunk is never read", says="(0, 0)")
def returns_what_memory_held(dataset):
    return np.empty(dataset.shape, dataset.dtype)


@wrong("store_dataset", "the dataset is missing")
def stores_inside_the_loop(path, name, array, attributes):
    with h5py.File(path, "a") as file:
        for key, value in attributes.items():
            file.require_dataset(name, array.shape, array.dtype, data=array).attrs[key] = value


@wrong("matlab_part", "the right values are in the wrong shape")
def squeezes_the_part(dataset, index):
    return dataset[index[::-1]].T.squeeze()


@wrong("matlab_part", "the result is not a number", says="array of 1")
def makes_an_array_of_one_element(dataset, index):
    return np.asfortranarray(dataset[index[::-1]].T)


@wrong("undo_shuffle", "the right values are in the wrong shape")
def squeezes_the_column(data, dtype):
    return np.frombuffer(data, "u1").reshape(dtype.itemsize, -1).T.copy().view(dtype).squeeze()


@wrong("load_dataset", "the dtype is wrong")
def loads_as_floats(path, name):
    with h5py.File(path) as file:
        return np.array(file[name], float), dict(file[name].attrs)
