import ast

import numpy as np
from support.wrong_answers import wrong

import colmajor as cm

NAMES = (
    "payload_start",
    "parse_header",
    "what_is_saved",
    "load_npy",
    "read_npy_row",
    "transpose_npy",
)


def first(data):
    return 10 if data[6] == 1 else 12


def start(data):
    return first(data) + int.from_bytes(data[8 : first(data)], "little")


def header(data):
    return ast.literal_eval(data[first(data) : start(data)].decode("latin-1"))


def flat(data):
    return np.frombuffer(data, header(data)["descr"], offset=start(data))


def with_header(data, **changes):
    text = repr(header(data) | changes).encode().ljust(start(data) - 11)
    return data[:10] + text + b"\n" + data[start(data) :]


def gather(path, before, data_offset=None):
    h = cm.npy.read_header(path)
    elements = np.fromfile(path, h.dtype, offset=data_offset or h.data_offset)
    return elements[[before(j, *h.shape, h.fortran_order) for j in range(h.shape[1])]]


@wrong("payload_start", "the payload does not always start at 128")
def always_128(data):
    return 128


@wrong("payload_start", "this is the header's length, not its end")
def length_alone(data):
    return int.from_bytes(data[8:10], "little")


@wrong("payload_start", "only one byte of the length is read")
def one_byte(data):
    return 10 + data[8]


@wrong("payload_start", "the length's last byte is left out")
def slices_one_short(data):
    return first(data) + int.from_bytes(data[8 : first(data) - 1], "little")


@wrong("payload_start", "the length's last byte is left out")
def three_bytes_of_four(data):
    return first(data) + int.from_bytes(data[8 : 10 if data[6] == 1 else 11], "little")


@wrong("payload_start", "it works for version 1 only")
def header_always_at_10(data):
    return 10 + int.from_bytes(data[8 : first(data)], "little")


@wrong("payload_start", "it works for version 1 only")
def version_1(data):
    return 10 + int.from_bytes(data[8:10], "little")


@wrong("parse_header", "eval would run any code in the file")
def evaluates(data):
    return eval(data[10 : start(data)])


@wrong("parse_header", "the first item is not a dtype")
def leaves_descr(data):
    return tuple(header(data).values())


@wrong("parse_header", "version 3 is decoded as Latin-1")
def always_latin_1(data):
    h = header(data)
    return np.dtype(h["descr"]), h["shape"], h["fortran_order"]


@wrong("parse_header", "the header is not decoded", says="ValueError")
def leaves_the_bytes(data):
    return ast.literal_eval(data[10 : start(data)])


@wrong("parse_header", "the header is not always UTF-8")
def always_utf_8(data):
    h = ast.literal_eval(data[first(data) : start(data)].decode())
    return np.dtype(h["descr"]), h["shape"], h["fortran_order"]


@wrong("parse_header", "the slice holds more than the header")
def always_from_10(data):
    h = ast.literal_eval(data[10 : start(data)].decode("latin-1"))
    return np.dtype(h["descr"]), h["shape"], h["fortran_order"]


@wrong("parse_header", "the header is not always UTF-8")
def utf_8_after_version_1(data):
    h = ast.literal_eval(data[first(data) : start(data)].decode("utf-8" if data[6] > 1 else "l1"))
    return np.dtype(h["descr"]), h["shape"], h["fortran_order"]


@wrong("what_is_saved", "an F-ordered array is not reordered")
def always_by_rows(a):
    return False, a.ravel().tolist()


@wrong("what_is_saved", "an array in both orders is saved in C order")
def asks_f_alone(a):
    return a.flags.f_contiguous, a.ravel("A").tolist()


@wrong("what_is_saved", "an array in neither order is saved in C order")
def asks_c_alone(a):
    return not a.flags.c_contiguous, a.ravel("A").tolist()


@wrong("what_is_saved", "the payload does not always follow memory")
def memory_order(a):
    return np.isfortran(a), a.ravel("K").tolist()


@wrong("load_npy", "fortran_order is ignored")
def ignores_the_flag(data):
    return flat(data).reshape(header(data)["shape"])


@wrong("load_npy", "a transpose afterwards mends square arrays only")
def transposes_afterwards(data):
    a = flat(data).reshape(header(data)["shape"])
    return a.T if header(data)["fortran_order"] else a


@wrong("load_npy", "the result is a copy, not a view", says="Slicing")
def slices_the_bytes(data):
    return np.frombuffer(data[start(data) :], header(data)["descr"]).reshape(header(data)["shape"])


@wrong("read_npy_row", "fortran_order is ignored")
def one_run(path, i):
    return gather(path, lambda j, rows, cols, f: i * cols + j)


@wrong("read_npy_row", "it works for square matrices only")
def steps_by_cols(path, i):
    return gather(path, lambda j, rows, cols, f: i + j * cols if f else i * cols + j)


@wrong("read_npy_row", "the payload does not always start at 128")
def skips_128(path, i):
    return gather(path, lambda j, rows, cols, f: i + j * rows if f else i * cols + j, 128)


@wrong("read_npy_row", "seek counts bytes; these count elements")
def forgets_the_itemsize(path, i):
    h = cm.npy.read_header(path)
    down, across = (1, h.shape[0]) if h.fortran_order else (h.shape[1], 1)
    offsets = [h.data_offset + i * down + j * across for j in range(h.shape[1])]
    return np.concatenate([np.fromfile(path, h.dtype, 1, offset=at) for at in offsets])


@wrong("read_npy_row", "more is read than the row", says="48,024 bytes")
def reads_everything(path, i):
    return gather(path, lambda j, rows, cols, f: i + j * rows if f else i * cols + j)


def row_of(path, i, *, seek=True):
    h = cm.npy.read_header(path)
    (rows, cols), size, pieces = h.shape, h.dtype.itemsize, []
    with path.open("rb") as file:
        for j in range(cols):
            offset = h.data_offset + size * (i + j * rows if h.fortran_order else i * cols + j)
            while not seek and file.tell() < offset:
                file.read(min(offset - file.tell(), 50_000))
            file.seek(offset)
            pieces.append(file.read(size))
    return np.frombuffer(b"".join(pieces), h.dtype)


@wrong("read_npy_row", "more is read than the row", says="`seek`")
def reads_its_way_there(path, i):
    return row_of(path, i, seek=False)


@wrong("read_npy_row", "the answer takes too much memory")
def reads_whole_columns(path, i):
    h = cm.npy.read_header(path)
    if not h.fortran_order:
        return row_of(path, i)
    with path.open("rb") as file:
        file.seek(h.data_offset)
        return np.array([np.fromfile(file, h.dtype, h.shape[0])[i] for _ in range(h.shape[1])])


@wrong("read_npy_row", "the values are wrong", says="expected `1152921504606846")
def collects_floats(path, i):
    row = row_of(path, i)
    return row.astype(float) if row.dtype.kind == "i" else row


@wrong("read_npy_row", "the byte order is ignored")
def goes_by_the_name_of_the_dtype(path, i):
    row = row_of(path, i)
    return np.array(row.view(row.dtype.name).tolist())


@wrong("transpose_npy", "the file has changed its length")
def replaces_the_word(data):
    return data.replace(b"False", b"True")


@wrong("transpose_npy", "the flag alone transposes square arrays only")
def flag_alone(data):
    return with_header(data, fortran_order=not header(data)["fortran_order"])


@wrong("transpose_npy", "the shape is reversed, but the flag is not")
def always_sets_the_flag(data):
    return with_header(data, shape=header(data)["shape"][::-1], fortran_order=True)


@wrong("payload_start", "the result is wrong", says="65536")
def signed_length(data):
    return first(data) + int.from_bytes(data[8 : first(data)], "little", signed=True)


@wrong("payload_start", "the result is wrong", says="128")
def looks_for_the_newline(data):
    return data.index(b"\n", 12) + 1


@wrong("parse_header", "the result is wrong")
def trusts_the_order_of_the_keys(data):
    text = data[first(data) : start(data)].decode("utf-8" if data[6] == 3 else "latin-1")
    descr, flag, shape = ast.literal_eval(text).values()
    return np.dtype(descr), shape, flag


@wrong("what_is_saved", "the result is wrong", says="expected `(False")
def compares_strides(a):
    flag = a.flags.f_contiguous and a.strides[0] < a.strides[-1]
    return flag, a.ravel("F" if flag else "C").tolist()


@wrong("load_npy", "the right values are in the wrong shape", says="shape ()")
def reshapes_two_axes_or_more(data):
    shape, order = header(data)["shape"], "F" if header(data)["fortran_order"] else "C"
    return flat(data).reshape(shape, order=order) if len(shape) > 1 else flat(data)


@wrong("read_npy_row", "more is read than the row")
def reads_its_way_to_the_row(path, i):
    h = cm.npy.read_header(path)
    if h.fortran_order:
        return gather(path, lambda j, rows, cols, flag: i + j * rows)
    with open(path, "rb") as file:
        file.seek(h.data_offset)
        for _ in range(i + 1):
            row = file.read(h.shape[1] * h.dtype.itemsize)
    return np.frombuffer(row, h.dtype)


@wrong("transpose_npy", "the dtype has changed", says="durÃ©e")
def encodes_as_utf8(data):
    old = header(data)
    return with_header(data, shape=old["shape"][::-1], fortran_order=not old["fortran_order"])


@wrong("transpose_npy", "the payload has changed")
def replaces_in_the_whole_file(data):
    shape, flag = header(data)["shape"], header(data)["fortran_order"]
    data = data.replace(b" True", b"False") if flag else data.replace(b"False", b" True")
    return data.replace(repr(shape).encode(), repr(shape[::-1]).encode())


@wrong("read_npy_row", "more is read than the row")
def calls_fromfile_row_after_row(path, i):
    h = cm.npy.read_header(path)
    if h.fortran_order:
        return row_of(path, i)
    with open(path, "rb") as file:
        file.seek(h.data_offset)
        for _ in range(i + 1):
            row = np.fromfile(file, h.dtype, h.shape[1])
    return row
