import json
import math
from itertools import pairwise

import ml_dtypes
import numpy as np
from support.wrong_answers import wrong

NAMES = (
    "element_strides",
    "can_merge",
    "to_channels_last",
    "weight_after_flatten",
    "from_bfloat16",
    "to_bfloat16",
    "read_tensor",
)


@wrong("element_strides", "these strides count bytes")
def returns_numpys(a):
    return a.strides


@wrong("element_strides", "it works for one dtype only")
def divides_by_four(a):
    return tuple(s // 4 for s in a.strides)


@wrong("element_strides", "these are the strides of a contiguous copy")
def goes_by_the_shape(a):
    return tuple(math.prod(a.shape[k + 1 :]) for k in range(a.ndim))


@wrong("element_strides", "a negative stride is let through")
def never_refuses(a):
    return tuple(s // a.itemsize for s in a.strides)


@wrong("element_strides", "a stride of 0 is allowed")
def refuses_zero(a):
    if min(a.strides) <= 0:
        raise ValueError
    return tuple(s // a.itemsize for s in a.strides)


@wrong("can_merge", "an axis of length 1 is to be passed over")
def applies_the_rule_to_all(shape, strides, first, last):
    return all(strides[k] == strides[k + 1] * shape[k + 1] for k in range(first, last))


@wrong("can_merge", "the axes on either side of a length of 1 are not compared")
def excuses_both_pairs(shape, strides, first, last):
    return all(
        1 in shape[k : k + 2] or strides[k] == strides[k + 1] * shape[k + 1]
        for k in range(first, last)
    )


@wrong("can_merge", "the axis `last` is left out")
def stops_before_last(shape, strides, first, last):
    axes = [k for k in range(first, last) if shape[k] > 1]
    return all(strides[j] == strides[k] * shape[k] for j, k in pairwise(axes))


@wrong("can_merge", "a view does not need the whole tensor to be contiguous")
def asks_for_contiguity(shape, strides, first, last):
    return all(n == 1 or strides[k] == math.prod(shape[k + 1 :]) for k, n in enumerate(shape))


@wrong("to_channels_last", "the shape has changed")
def makes_nhwc(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1))


@wrong("to_channels_last", "a reshape does not move an axis back")
def reshapes_back(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).reshape(x.shape)


@wrong("to_channels_last", "the memory is not in the order N, H, W, C")
def moves_nothing(x):
    return x.transpose(0, 2, 3, 1).transpose(0, 3, 1, 2)


@wrong("to_channels_last", "the memory is not in the order N, H, W, C")
def looks_at_one_stride(x):
    if x.strides[1] == x.itemsize:
        return x
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@wrong("to_channels_last", "the copy is needless")
def always_copies(x):
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


@wrong("weight_after_flatten", "the inputs are still in Keras's order")
def only_transposes(kernel, height, width, channels):
    return kernel.T


@wrong("weight_after_flatten", "height and width are exchanged")
def reverses_all_axes(kernel, height, width, channels):
    return kernel.reshape(height, width, channels, -1).T.reshape(-1, len(kernel))


@wrong("weight_after_flatten", "this goes from PyTorch's order to Keras's")
def splits_as_chw(kernel, height, width, channels):
    split = kernel.reshape(channels, height, width, -1)
    return split.transpose(3, 1, 2, 0).reshape(-1, len(kernel))


@wrong("from_bfloat16", "bfloat16 is not float16")
def views_as_float16(bits):
    return bits.view("f2").astype("f4")


@wrong("from_bfloat16", "every result is zero")
def shifts_before_widening(bits):
    return (bits << 16).astype("u4").view("f4")


@wrong("from_bfloat16", "the bits are never read as a float")
def converts(bits):
    return (bits.astype("u4") << 16).astype("f4")


@wrong("from_bfloat16", "this one is to be built by hand")
def asks_the_library(bits):
    return bits.view(ml_dtypes.bfloat16).astype("f4")


@wrong("to_bfloat16", "the lower half is cut off, not rounded")
def truncates(x):
    return (x.view("u4") >> 16).astype("u2")


@wrong("to_bfloat16", "a tie does not go to the even neighbour", says="away from zero")
def adds_a_half(x):
    return ((x.view("u4") + 0x8000) >> 16).astype("u2")


@wrong("to_bfloat16", "the answer changes its input")
def adds_in_place(x):
    bits = x.view("u4")
    bits += 0x7FFF + (bits >> 16 & 1)
    return (bits >> 16).astype("u2")


def tensor_at(data, name, start):
    length = int.from_bytes(data[:8], "little")
    entry = json.loads(data[8 : 8 + length])[name]
    dtype = {"F32": "<f4", "F16": "<f2", "I64": "<i8", "U8": "u1"}[entry["dtype"]]
    return np.ndarray(entry["shape"], dtype, data, start(length) + entry["data_offsets"][0])


@wrong("read_tensor", "the axes of length 1 are lost")
def squeezes_the_tensor(path, name):
    return tensor_at(path.read_bytes(), name, lambda length: 8 + length).squeeze()


@wrong("read_tensor", "the offsets are counted from the start of the file")
def forgets_the_header(path, name):
    return tensor_at(path.read_bytes(), name, lambda length: 0)


@wrong("read_tensor", "the 8 bytes of the length are not counted")
def forgets_the_length(path, name):
    return tensor_at(path.read_bytes(), name, lambda length: length)


@wrong("read_tensor", "the answer takes too much memory")
def loads_the_file(path, name):
    return tensor_at(path.read_bytes(), name, lambda length: 8 + length)


@wrong("element_strides", "a negative stride is let through")
def multiplies_the_signs(a):
    if math.prod(a.strides) < 0:
        raise ValueError
    return tuple(s // a.itemsize for s in a.strides)


@wrong("element_strides", "the result is wrong")
def divides_by_the_alignment(a):
    return tuple(s // a.dtype.alignment for s in a.strides)


@wrong("can_merge", "the result is wrong")
def compares_only_the_ends(shape, strides, first, last):
    axes = [k for k in range(first, last + 1) if shape[k] > 1]
    inner = math.prod(shape[k] for k in axes[1:])
    return not axes or strides[axes[0]] == strides[axes[-1]] * inner


@wrong("can_merge", "the result is wrong")
def looks_only_for_gaps(shape, strides, first, last):
    axes = [k for k in range(first, last + 1) if shape[k] > 1]
    return all(strides[j] <= strides[i] <= strides[j] * shape[j] for i, j in pairwise(axes))


@wrong("to_channels_last", "the memory is not in the order N, H, W, C")
def trusts_reshape_to_copy(x):
    nhwc = x.transpose(0, 2, 3, 1)
    return nhwc.reshape(-1).reshape(nhwc.shape).transpose(0, 3, 1, 2)


@wrong("to_channels_last", "the memory is not in the order N, H, W, C")
def takes_either_contiguous_order(x):
    nhwc = x.transpose(0, 2, 3, 1)
    return (nhwc if nhwc.flags.forc else nhwc.copy()).transpose(0, 3, 1, 2)


def merge_by(rule=lambda n, s, m, t: s == m * t, axes=lambda a, b: range(a, b + 1), fold=all):
    def answer(shape, strides, first, last):
        long = [(shape[k], strides[k]) for k in axes(first, last) if k in range(len(shape))]
        long = [axis for axis in long if axis[0] > 1]
        return fold([rule(*long[k], *long[k + 1]) for k in range(len(long) - 1)])

    return answer


outer_length = wrong("can_merge", "the outer axis's length is used")(
    merge_by(lambda n, s, m, t: s == n * t)
)
by_columns = wrong("can_merge", "the rule is that of F order")(
    merge_by(lambda n, s, m, t: t == n * s)
)
one_too_far = wrong("can_merge", "the axis after `last` is compared too")(
    merge_by(axes=lambda first, last: range(first, last + 2))
)
from_zero = wrong("can_merge", "the axes before `first` are compared too")(
    merge_by(axes=lambda first, last: range(last + 1))
)
any_pair = wrong("can_merge", "one pair that fits is taken to be enough")(merge_by(fold=any))
negated = wrong("can_merge", "True and False are exchanged")(merge_by(fold=lambda x: not all(x)))
always_true = wrong("can_merge", "the result is always True")(merge_by(fold=lambda _: True))
