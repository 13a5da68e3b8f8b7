import numpy as np
from support.wrong_answers import wrong

NAMES = ("split_magic", "idx_shape", "parse_idx", "upright", "idx_bytes", "contact_sheet")
DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def shape(data, dtype=">u4"):
    return tuple(np.frombuffer(data, dtype, data[3], offset=4).tolist())


def header(a, lengths=">u4"):
    code = next(code for code, dtype in DTYPES.items() if np.dtype(dtype).name == a.dtype.name)
    return bytes([0, 0, code, a.ndim]) + np.array(a.shape, lengths).tobytes()


def tile(stack, across):
    _, height, width = stack.shape
    return stack.reshape(-1, across, height, width).swapaxes(1, 2).reshape(-1, across * width)


@wrong("split_magic", "it works for unsigned bytes only")
def subtracts_2048(magic):
    return 8, magic - 2048


@wrong("split_magic", "the type code is still in its place")
def masks_without_shifting(magic):
    return magic & 0xFF00, magic & 0xFF


@wrong("split_magic", "the rank is a whole byte")
def one_hex_digit(magic):
    return magic >> 8, magic & 0xF


@wrong("idx_shape", "the lengths are read as little-endian")
def little_lengths(data):
    return shape(data, "<i4")


@wrong("idx_shape", "it works for three axes only")
def always_three(data):
    return tuple(np.frombuffer(data[4:16], ">u4"))


@wrong("idx_shape", "only the last byte of each length is read")
def last_bytes(data):
    return tuple(data[7 + 4 * axis] for axis in range(data[3]))


@wrong("parse_idx", "the result is a copy, not a view", says="Slicing")
def slices_the_bytes(data):
    return np.frombuffer(data[4 + 4 * data[3] :], DTYPES[data[2]]).reshape(shape(data))


@wrong("parse_idx", "the number of elements does not fit the shape", says="not always 16")
def skips_16(data):
    return np.frombuffer(data, DTYPES[data[2]], offset=16).reshape(shape(data))


@wrong("parse_idx", "the shape is wrong")
def reads_two_bytes_of_each_length(data):
    if data[0] or data[1]:
        raise ValueError("not IDX")
    lengths = [length % 2**16 for length in shape(data)]
    return np.frombuffer(data, DTYPES[data[2]], offset=4 + 4 * data[3]).reshape(lengths)


@wrong("parse_idx", "the type code is ignored")
def always_bytes(data):
    return np.frombuffer(data, "u1", offset=4 + 4 * data[3]).reshape(shape(data))


@wrong("parse_idx", "the elements are read as little-endian")
def little_elements(data):
    dtype = np.dtype(DTYPES[data[2]]).newbyteorder("<")
    return np.frombuffer(data, dtype, offset=4 + 4 * data[3]).reshape(shape(data))


@wrong("parse_idx", "a file that is not IDX is accepted")
def trusts_anything(data):
    return np.frombuffer(data, DTYPES[data[2]], offset=4 + 4 * data[3]).reshape(shape(data))


@wrong("idx_bytes", "the lengths are little-endian")
def writes_little_lengths(a):
    return header(a, "<u4") + a.astype(a.dtype.newbyteorder(">")).tobytes()


@wrong("idx_bytes", "the elements are little-endian")
def never_swaps(a):
    return header(a) + a.tobytes()


@wrong("idx_bytes", "the elements are little-endian", says="only then")
def always_swaps(a):
    return header(a) + a.byteswap().tobytes()


@wrong("idx_bytes", "no type code is found for the dtype")
def compares_the_dtype_as_it_is(a):
    code = next(code for code, dtype in DTYPES.items() if a.dtype == dtype)
    return bytes([0, 0, code]) + header(a)[3:] + a.tobytes()


@wrong("idx_bytes", "the elements are in F order")
def writes_memory_as_it_lies(a):
    return header(a) + a.astype(a.dtype.newbyteorder(">")).tobytes("A")


@wrong("upright", "all three axes are reversed")
def transposes_the_stack(stack):
    return stack.T


@wrong("upright", "the images are turned, not transposed")
def turns(stack):
    return np.rot90(stack, -1, (1, 2))


@wrong("upright", "the result is a copy, not a view")
def image_by_image(stack):
    return np.array([image.T for image in stack])


@wrong("contact_sheet", "a reshape alone does not move the rows")
def only_reshapes(stack, across):
    return stack.reshape(-1, across * stack.shape[2])


@wrong("contact_sheet", "the last images are dropped")
def rounds_down(stack, across):
    return tile(stack[: len(stack) // across * across], across)


@wrong("contact_sheet", "the sheet has become float64")
def pads_with_floats(stack, across):
    return tile(np.concatenate([stack, np.zeros((-len(stack) % across, *stack.shape[1:]))]), across)


@wrong("split_magic", "the result is wrong", says="expected `(8, 128)`")
def rank_of_seven_bits(magic):
    return magic >> 8, magic & 0x7F


@wrong("split_magic", "an item of the result is not of type `int`")
def true_division(magic):
    return (magic - magic % 256) / 256, magic % 256


@wrong("idx_shape", "the result is not a tuple")
def lengths_in_a_list(data):
    return list(shape(data))


@wrong("idx_bytes", "the bytes are wrong", says="From offset 5")
def lengths_of_two_bytes(a):
    lengths = (np.array(a.shape) % 65536).astype(">u4").tobytes()
    return header(a)[:4] + lengths + a.astype(a.dtype.newbyteorder(">")).tobytes()


@wrong("contact_sheet", "the values are wrong", says="expected `0`")
def pads_with_what_memory_held(stack, across):
    padded = np.empty((len(stack) + -len(stack) % across, *stack.shape[1:]), stack.dtype)
    padded[: len(stack)] = stack
    return tile(padded, across)


@wrong("parse_idx", "the right values are in the wrong shape")
def squeezes_the_array(data):
    elements = np.frombuffer(data, DTYPES[data[2]], offset=4 + 4 * data[3])
    return elements.reshape(shape(data)).squeeze()


@wrong("upright", "the values are wrong")
def takes_the_stack_for_c_ordered(stack):
    count, width, height = stack.shape
    strides = np.array([width * height, 1, height]) * stack.itemsize
    return np.lib.stride_tricks.as_strided(stack, (count, height, width), strides)


@wrong("contact_sheet", "the values are wrong")
def pads_by_resizing(stack, across):
    padded = np.array(stack)
    padded.resize((len(stack) + -len(stack) % across, *stack.shape[1:]), refcheck=False)
    return tile(padded, across)
