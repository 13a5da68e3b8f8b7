"""Exercises of lesson 04: the .npy format."""

import io
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from colmajor.course._exercise import exercise
from colmajor.course._exercises._slips import Slip, explained
from colmajor.course._trial import Array, Trial, Wrong
from colmajor.course._verdict import Mistake

_READERS = ("load", "read_array", "read_array_header_1_0", "read_array_header_2_0", "read_header")
_WRITERS = ("save", "write_array")
_FIXED_START = "the payload does not always start at 128"
_IGNORED_FLAG = "fortran_order is ignored"
_HEADER_SLIPS = (
    Slip(
        "malformed node or string: b",
        "the header is not decoded",
        "`ast.literal_eval` takes a string, and a slice of `data` is bytes. Use `decode`.",
    ),
    Slip(
        "'utf-8' codec can't decode",
        "the header is not always UTF-8",
        "That is what `decode()` assumes. Before version 3 the text is Latin-1.",
    ),
    Slip(
        "cannot contain null bytes",
        "the slice holds more than the header",
        "The header starts at 10 in version 1 and at 12 in the others. It ends at the payload.",
    ),
)


def _file(a: Array, version: int = 1, start: int | None = None) -> bytes:
    """Return a .npy file. With `start`, its header is padded so that the payload begins there."""
    stream = io.BytesIO()
    npy_format.write_array(stream, a, version=(version, 0))
    data = stream.getvalue()
    if start is None:
        return data
    first, end = (10 if version == 1 else 12), len(data) - a.nbytes
    text = data[first:end].rstrip().ljust(start - first - 1) + b"\n"
    return data[:8] + len(text).to_bytes(first - 8, "little") + text + data[end:]


def _by_columns(a: Array) -> bool:
    return bool(a.flags.f_contiguous and not a.flags.c_contiguous)


def _words(a: Array, data: bytes) -> str:
    """Describe a file, whose first bytes alone would say nothing."""
    shape, order = "×".join(map(str, a.shape)), "F" if _by_columns(a) else "C"
    kind = "records" if a.dtype.names else f"'{a.dtype.str}'"
    start = len(data) - a.nbytes
    return f"<version {data[6]} file: {shape} {kind}, {order} order, payload at {start}>"


def _call(t: Trial, a: Array, data: bytes) -> Any:
    """Call the answer on a file's bytes, and quote the file in words even if the answer raises."""
    try:
        with explained(*_HEADER_SLIPS):
            return t.call(data)
    finally:
        t.tried = f"{t.name}({_words(a, data)})"


@exercise(
    "warm-up",
    hints=(
        "The payload starts where the header ends. Where does that start, and how long is it?",
        "`data[6]` is the major version. The length is `data[8:10]` in version 1, and "
        "`data[8:12]` in the others.",
        "Choose `first = 10` or `12` by the version. Then add to `first` the number "
        "`int.from_bytes(data[8:first], 'little')`.",
    ),
)
def payload_start(t: Trial) -> None:
    t.forbid(*_READERS)
    a = t.array((2, 3), "<i8")
    for version, start in ((1, 128), (1, 80), (1, 448), (2, 128), (3, 192), (2, 65_664)):
        data, first = _file(a, version, start), 10 if version == 1 else 12
        t.expect(
            _call(t, a, data),
            start,
            Wrong(128, _FIXED_START, "Read the header's length from the file."),
            Wrong(
                start - first,
                "this is the header's length, not its end",
                f"The magic, the version and the length itself take {first} bytes before it.",
            ),
            Wrong(
                first + int.from_bytes(data[8:first], "big"),
                "the length is read as big-endian",
                "Its least significant byte comes first.",
            ),
            Wrong(
                10 + int.from_bytes(data[8:10], "little") if version > 1 else None,
                "it works for version 1 only",
                "In versions 2 and 3 the length has four bytes, so the header starts at 12.",
            ),
            Wrong(first + data[8], "only one byte of the length is read"),
            Wrong(
                first + int.from_bytes(data[8:10], "little"),
                "only two bytes of the length are read",
                "In versions 2 and 3 it has four.",
            ),
            Wrong(
                10 + int.from_bytes(data[8:10], "little") + 2 * (version == 2),
                "version 3 is treated as version 1",
            ),
        )


@exercise(
    "warm-up",
    hints=(
        "Cut the header out of `data`, turn it into a string, and turn that into a dictionary.",
        "The header runs from byte 10 (or 12, after version 1) up to `payload_start(data)`. "
        "Decode it as 'utf-8' in version 3, and as 'latin-1' before.",
        "With `header = ast.literal_eval(text)`, return `np.dtype(header['descr'])`, "
        "`header['shape']` and `header['fortran_order']`.",
    ),
)
def parse_header(t: Trial) -> None:
    try:
        t.forbid("eval", "exec")
    except Mistake:
        t.fail("eval would run any code in the file", "Use `ast.literal_eval`.")
    t.forbid(*_READERS)
    wide = np.zeros(3, [(f"measurement_{n}", "<f4") for n in range(6)])
    accented = np.zeros(2, [("durée", "<f8")])
    for a, version in (
        (t.array((2, 3), "<i8"), 1),
        (t.array((5, 2, 3), ">f4", "F"), 1),
        (wide, 1),
        (t.array((7,), "u1"), 2),
        (accented, 1),
        (accented, 3),
    ):
        got = _call(t, a, _file(a, version))
        if not isinstance(got, tuple | list) or len(got) != 3:
            t.fail("the result is not a tuple of three", "Return `dtype, shape, fortran_order`.")
        if not isinstance(got[0], np.dtype):
            t.fail("the first item is not a dtype", "Pass the header's `descr` to `np.dtype`.")
        flag = _by_columns(a)
        if isinstance(got[1], bool):
            t.fail("the shape and the flag have changed places", "The shape comes second.")
        t.expect(
            got,
            (a.dtype, a.shape, flag),
            Wrong(
                (a.dtype, a.shape[::-1], flag),
                "the shape is reversed",
                "The header gives the array's own shape, in either order.",
            ),
            Wrong(
                (np.dtype([("durÃ©e", "<f8")]), a.shape, flag),
                "version 3 is decoded as Latin-1",
                "Its text is UTF-8.",
            ),
        )


@exercise(
    "core",
    hints=(
        "Decide on the flag first. The order of the payload follows from it.",
        "The flag depends on both `a.flags.f_contiguous` and `a.flags.c_contiguous`.",
        "The flag is true if `a` is F-contiguous and not C-contiguous. Ravel in 'F' order if it "
        "is true and in 'C' order if not, then call `tolist`.",
    ),
)
def what_is_saved(t: Trial) -> None:
    t.forbid(*_WRITERS, "header_data_from_array_1_0")
    c, f = t.array((2, 3), "i8"), t.array((3, 4), "i8", "F")
    cube = t.array((2, 3, 4), "i8")
    for a in (c, f, c[0], c[:1], f[::2], c[:, ::-1], cube.T, cube.transpose(1, 0, 2)):
        got, flag = t.call(a), _by_columns(a)
        if not isinstance(got, tuple | list) or len(got) != 2:
            t.fail("the result is not a pair", "Return the flag, then the list of elements.")
        got = got[0], got[1].tolist() if isinstance(got[1], np.ndarray) else got[1]
        by_rows, by_columns = a.ravel("C").tolist(), a.ravel("F").tolist()
        if got[0] is True or got[0] is np.True_:
            if a.flags.f_contiguous and a.flags.c_contiguous:
                t.fail("an array in both orders is saved in C order", "Ask `c_contiguous` too.")
            if not a.flags.f_contiguous and not a.flags.c_contiguous:
                t.fail(
                    "an array in neither order is saved in C order",
                    "Not being C-contiguous does not make an array F-contiguous.",
                )
        t.expect(
            got,
            (flag, by_columns if flag else by_rows),
            Wrong(
                (False, by_rows),
                "an F-ordered array is not reordered",
                "NumPy sets the flag, and writes the memory as it lies.",
            ),
            Wrong(
                (flag, by_rows),
                "the payload does not follow the flag",
                "When `fortran_order` is true, the payload runs column by column.",
            ),
            Wrong(
                (flag, a.ravel("K").tolist()),
                "the payload does not always follow memory",
                "This array is in neither order, so NumPy gathers it row by row.",
            ),
        )


@exercise(
    "core",
    hints=(
        "There are three steps: read the header, view the payload as a flat array, give it its "
        "shape.",
        "`reshape` takes `order='F'` to fill column by column. A slice such as `data[128:]` is a "
        "copy, so use the `offset` of `np.frombuffer`.",
        "Reshape `np.frombuffer(data, dtype, offset=payload_start(data))` to `shape`, with "
        "`order='F'` if `fortran_order` is true and `order='C'` if not.",
    ),
)
def load_npy(t: Trial) -> None:
    t.forbid(*_READERS)
    for a, version, start in (
        (t.array((3, 4), "<i8"), 1, None),
        (t.array((3, 4), "<i8", "F"), 1, None),
        (t.array((5, 2), ">u2"), 1, 80),
        (t.array((2, 3, 5), "<f4", "F"), 1, 192),
        (t.array((7,), "u1"), 2, None),
    ):
        data = _file(a, version, start)
        got, flat = _call(t, a, data), a.ravel("K")
        t.expect(
            got,
            a,
            Wrong(flat, "the result is still flat", "Give it the shape in the header."),
            Wrong(
                flat.reshape(a.shape),
                _IGNORED_FLAG,
                "This payload runs column by column, and it was poured in row by row.",
            ),
            Wrong(
                flat.reshape(a.shape).T,
                "a transpose afterwards mends square arrays only",
                "The elements were already in the wrong rows. Fill the shape in F order.",
            ),
            Wrong(
                a.T,
                "the result is transposed",
                "The header gives the array's own shape, in either order.",
            ),
        )
        t.expect_dtype(got, a.dtype)
        if not np.shares_memory(got, np.frombuffer(data, "u1")):
            t.fail(
                "the result is a copy, not a view",
                "Slicing a `bytes` object copies it, and so do `copy` and `astype`. Give "
                "`np.frombuffer` the whole of `data`, and an `offset`.",
            )


@exercise(
    "core",
    hints=(
        "For each column `j`, work out the offset of element `[i, j]`, go there, and read it.",
        "The table above counts elements. An offset counts bytes, from the start of the file: "
        "`header.data_offset + before * header.dtype.itemsize`.",
        "For each `j`, `file.seek(offset)` and keep `file.read(itemsize)` in a list. At the end, "
        "pass `b''.join(pieces)` to `np.frombuffer`, with the header's dtype.",
    ),
)
def read_npy_row(t: Trial) -> None:
    t.forbid("load", "read_array", "locate", "memmap", "open_memmap", "mmap")
    for name, a, i, start in (
        ("c_order", t.array((4, 3), "<i8"), 1, 128),
        ("f_order", t.array((4, 3), "<i8", "F"), 1, 128),
        ("long_header", t.array((5, 7), "<i8"), 2, 192),
        ("c_order_u2", t.array((3, 5), ">u2"), 2, 128),
        ("f_order_f4", t.array((3, 7), "<f4", "F"), 2, 80),
    ):
        path = t.folder / f"{name}.npy"
        path.write_bytes(data := _file(a, start=start))
        (rows, cols), flat = a.shape, a.ravel("K")
        from_128 = np.frombuffer(data, a.dtype, offset=128)
        steps = [i + j * rows if _by_columns(a) else i * cols + j for j in range(cols)]
        unscaled = b"".join(data[start + step :][: a.itemsize] for step in steps)
        t.expect(
            t.call(path, i),
            a[i],
            Wrong(
                flat[i * cols : (i + 1) * cols],
                _IGNORED_FLAG,
                "In this file a row is not one run of bytes: it has one element in each column.",
            ),
            Wrong(a[:, i], "this is a column, not a row"),
            Wrong(
                np.frombuffer(unscaled, a.dtype),
                "seek counts bytes; these count elements",
                "Multiply the number of elements before `[i, j]` by `dtype.itemsize`.",
            ),
            Wrong(
                flat.take(i + cols * np.arange(cols), mode="clip"),
                "it works for square matrices only",
                f"A column holds `rows` elements, here {rows}, so that is the step along a row.",
            ),
            Wrong(from_128[i * cols : (i + 1) * cols], _FIXED_START, "Use `data_offset`."),
        )
    for order in ("C", "F"):
        a = np.arange(10_001 * 25, dtype="<f8").reshape((10_001, 25), order=order)
        np.save(path := t.folder / f"large_{order.lower()}.npy", a)
        t.expect(t.call(path, 3000, memory=2**20), a[3000])


@exercise(
    "hard",
    hints=(
        "Compare the headers that NumPy writes for a 2 × 3 matrix and for its transpose. Two "
        "entries differ.",
        "Parse the dictionary, reverse its shape and negate its flag. `repr` turns it back into "
        "text. `True` is a letter shorter than `False`, so the padding must be redone.",
        "Pad the encoded text with `ljust(start - 11)` and add `b'\\n'`, where `start` is "
        "`payload_start(data)`. Put `data[:10]` before it, and `data[start:]` after it.",
    ),
)
def transpose_npy(t: Trial) -> None:
    t.forbid(*_WRITERS)
    for a, padded in (
        (t.array((3, 4), "<i8"), None),
        (t.array((12, 5), ">f4", "F"), None),
        (t.array((2, 3, 5), "<u2"), 192),
    ):
        data = _file(a, start=padded)
        got, start = _call(t, a, data), len(data) - a.nbytes
        if not isinstance(got, bytes | bytearray):
            t.fail("the result is not bytes", "Return the whole file, as a `bytes` object.")
        if len(got) != len(data):
            t.fail(
                "the file has changed its length",
                f"It had {len(data)} bytes, and has {len(got)}. `True` and `False` differ in "
                "length, so pad the new header with spaces until it is as long as the old.",
            )
        if got[start:] != data[start:]:
            t.fail("the payload has changed", f"Leave everything from byte {start} on as it is.")
        if got[start - 1] != ord("\n"):
            t.fail("the header does not end in a newline", "The spaces come first, then `\\n`.")
        try:
            loaded = np.load(io.BytesIO(got))
        except Exception as error:  # NumPy's parser raises several kinds
            text = bytes(got[10:start]).decode("latin-1").strip()
            t.fail("NumPy cannot load the result", f"{type(error).__name__}, on `{text}`.")
        flat = a.ravel("K")
        t.expect(
            loaded,
            a.T,
            Wrong(a, "the array is as it was", "Both the shape and the flag must change."),
            Wrong(
                flat.reshape(a.shape, order="C" if _by_columns(a) else "F"),
                "the flag alone transposes square arrays only",
                "The shape must be reversed too.",
            ),
            Wrong(
                flat.reshape(a.shape[::-1], order="F" if _by_columns(a) else "C"),
                "the shape is reversed, but the flag is not",
                "That is a reshape. `fortran_order` must become the opposite of what it was.",
            ),
        )
