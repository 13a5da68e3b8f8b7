import numpy as np
from support.wrong_answers import wrong

NAMES = ("struct_layout", "field_view", "pack_strings", "to_csr", "valid_rows", "csr_to_csc")


def aligned(sizes):
    dtype = np.dtype([("", f"u{size}") for size in sizes], align=True)
    return [offset for _, offset in dtype.fields.values()], dtype.itemsize


def placed(sizes):
    offsets, end = [], 0
    for size in sizes:
        offsets.append(end + -end % size)
        end = offsets[-1] + size
    return offsets, end


def csr(a):
    return a[a != 0], np.nonzero(a)[1], np.cumsum([0, *(a != 0).sum(1)])


def rows_of(indptr):
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def bits(bitmap, order="little"):
    return np.unpackbits(np.frombuffer(bitmap, "u1"), bitorder=order)


@wrong("struct_layout", "there is no padding")
def packed(sizes):
    return [sum(sizes[:n]) for n in range(len(sizes))], sum(sizes)


@wrong("struct_layout", "the padding at the end is missing")
def ends_with_the_last_field(sizes):
    return placed(sizes)


@wrong("struct_layout", "the size is rounded to a fixed multiple")
def rounds_to_eight(sizes):
    offsets, end = placed(sizes)
    return offsets, end + -end % 8


@wrong("struct_layout", "a size that is aligned already is padded")
def always_pads_the_end(sizes):
    offsets, end = placed(sizes)
    return offsets, end + max(sizes) - end % max(sizes)


@wrong("csr_to_csc", "`indices` is wrong")
def keeps_the_columns(data, indices, indptr, width):
    order, counts = np.argsort(indices, kind="stable"), np.bincount(indices, minlength=width)
    return data[order], indices[order], np.cumsum([0, *counts])


@wrong("struct_layout", "every field is padded to the widest")
def equal_slots(sizes):
    return [n * max(sizes) for n in range(len(sizes))], len(sizes) * max(sizes)


@wrong("struct_layout", "this one is to be built by hand")
def asks_numpy(sizes):
    return aligned(sizes)


@wrong("field_view", "the elements are taken one after another")
def no_stride(data, record_size, offset, dtype):
    return np.frombuffer(data, dtype, len(data) // record_size, offset)


@wrong("field_view", "the field's offset is ignored")
def first_field(data, record_size, offset, dtype):
    return np.ndarray(len(data) // record_size, dtype, data, 0, (record_size,))


@wrong("field_view", "the last record is left out")
def counts_from_the_offset(data, record_size, offset, dtype):
    return np.ndarray((len(data) - offset) // record_size, dtype, data, offset, (record_size,))


@wrong("field_view", "the result is a copy, not a view")
def slices_the_bytes(data, record_size, offset, dtype):
    return np.ndarray(len(data) // record_size, dtype, bytearray(data[offset:]), 0, (record_size,))


@wrong("pack_strings", "the offsets count characters")
def measures_before_encoding(words):
    return np.cumsum([0, *map(len, words)], dtype="i4"), "".join(words).encode()


@wrong("pack_strings", "the first offset is missing")
def only_ends(words):
    return np.cumsum([len(word.encode()) for word in words], dtype="i4"), "".join(words).encode()


@wrong("pack_strings", "the offsets are lengths")
def lengths(words):
    return np.array([len(word.encode()) for word in words], "i4"), "".join(words).encode()


@wrong("pack_strings", "the text is a string, not bytes")
def not_encoded(words):
    return np.cumsum([0, *map(len, words)], dtype="i4"), "".join(words)


@wrong("to_csr", "the matrix is stored by columns")
def by_columns(a):
    return csr(a.T)


@wrong("to_csr", "negative values are dropped")
def only_positive(a):
    return csr(np.where(a > 0, a, 0))


@wrong("to_csr", "an empty row or column has no offset")
def skips_empty_rows(a):
    return csr(a[a.any(axis=1)])


@wrong("to_csr", "the last offset is missing")
def only_starts(a):
    data, indices, indptr = csr(a)
    return data, indices, indptr[:-1]


@wrong("valid_rows", "the bits are counted from the wrong end")
def big_end_first(bitmap, count):
    return bits(bitmap, "big")[:count] == 1


@wrong("valid_rows", "the bits after the last row are kept")
def all_bits(bitmap, count):
    return bits(bitmap) == 1


@wrong("valid_rows", "the dtype is wrong")
def ones_and_zeros(bitmap, count):
    return bits(bitmap)[:count]


@wrong("csr_to_csc", "nothing has moved")
def renames(data, indices, indptr, width):
    return data, indices, indptr


@wrong("csr_to_csc", "the empty rows or columns at the end are lost")
def ignores_the_width(data, indices, indptr, width):
    order = np.argsort(indices, kind="stable")
    return data[order], rows_of(indptr)[order], np.cumsum([0, *np.bincount(indices)])


@wrong("csr_to_csc", "a column's values are out of order")
def unstable(data, indices, indptr, width):
    order, counts = np.argsort(indices), np.bincount(indices, minlength=width)
    return data[order], rows_of(indptr)[order], np.cumsum([0, *counts])


@wrong("csr_to_csc", "the answer takes too much memory")
def through_the_full_matrix(data, indices, indptr, width):
    full = np.zeros((len(indptr) - 1, width), data.dtype)
    full[rows_of(indptr), indices] = data
    return csr(full.T)


@wrong("to_csr", "`indices` is wrong")
def finds_the_first_equal_value(a):
    data, _, indptr = csr(a)
    return data, [row.index(value) for row in a.tolist() for value in row if value], indptr


@wrong("field_view", "the dtype is wrong", says="uint8")
def first_byte_only(data, record_size, offset, dtype):
    return np.ndarray(len(data) // record_size, "u1", data, offset, (record_size,))


@wrong("field_view", "the bytes are read as an array of the field's dtype")
def steps_in_elements(data, record_size, offset, dtype):
    size = np.dtype(dtype).itemsize
    return np.frombuffer(data, dtype)[offset // size :: record_size // size]
