import itertools

import numpy as np


# %% struct_layout: a byte at a time
def struct_layout(sizes):
    offsets, at = [], 0
    for size in sizes:
        while at % size:
            at += 1
        offsets.append(at)
        at += size
    while at % max(sizes):
        at += 1
    return tuple(offsets), at


# %% struct_layout: an array of offsets
def struct_layout(sizes):
    offsets = np.zeros(len(sizes), int)
    for n in range(1, len(sizes)):
        offsets[n] = np.ceil((offsets[n - 1] + sizes[n - 1]) / sizes[n]) * sizes[n]
    return list(offsets), -(-(offsets[-1] + sizes[-1]) // max(sizes)) * max(sizes)


# %% field_view: a structured dtype
def field_view(data, record_size, offset, dtype):
    record = {"names": ["x"], "formats": [dtype], "offsets": [offset], "itemsize": record_size}
    return np.frombuffer(data, np.dtype(record))["x"]


# %% field_view: columns of a matrix of bytes
def field_view(data, record_size, offset, dtype):
    table = np.frombuffer(data, "u1").reshape(-1, record_size)
    return table[:, offset : offset + np.dtype(dtype).itemsize].view(dtype)[:, 0]


# %% pack_strings: a loop
def pack_strings(words):
    offsets, text = [0], b""
    for word in words:
        text += word.encode("utf-8")
        offsets.append(len(text))
    return np.array(offsets, np.int32), text


# %% pack_strings: accumulate
def pack_strings(words):
    ends = itertools.accumulate((len(bytes(word, "utf-8")) for word in words), initial=0)
    return [np.fromiter(ends, "i4"), "".join(words).encode()]


# %% to_csr: lists
def to_csr(a):
    data, indices, indptr = [], [], [0]
    for row in a:
        columns = np.flatnonzero(row)
        indices.extend(columns)
        data.extend(row[columns])
        indptr.append(len(data))
    return data, indices, indptr


# %% to_csr: a mask
def to_csr(a):
    kept = a != 0
    return a[kept], np.indices(a.shape)[1][kept], np.append(0, kept.sum(1).cumsum())


# %% valid_rows: shifts
def valid_rows(bitmap, count):
    return np.array([bitmap[i // 8] >> i % 8 & 1 for i in range(count)], bool)


# %% valid_rows: one large integer
def valid_rows(bitmap, count):
    number = int.from_bytes(bitmap, "little")
    return np.array([number & 1 << i != 0 for i in range(count)])


# %% csr_to_csc: a list for each column
def csr_to_csc(data, indices, indptr, width):
    columns = [[] for _ in range(width)]
    for row, (start, stop) in enumerate(itertools.pairwise(indptr)):
        for at in range(start, stop):
            columns[indices[at]].append((data[at], row))
    pairs = [pair for column in columns for pair in column]
    ends = itertools.accumulate(map(len, columns))
    return [value for value, _ in pairs], [row for _, row in pairs], [0, *ends]


# %% csr_to_csc: searches
def csr_to_csc(data, indices, indptr, width):
    rows = np.searchsorted(indptr, np.arange(len(data)), "right") - 1
    order = np.lexsort((rows, indices))
    return data[order], rows[order], np.searchsorted(indices[order], np.arange(width + 1))
