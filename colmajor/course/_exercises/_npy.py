"""Exercises of lesson 04: the .npy format."""

import io
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from colmajor.course._checker.exercise import exercise, with_stand_in
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array
from colmajor.course._exercises._watch import reads_of

_LOADERS = ("numpy.load", "read_array", "colmajor.read")
_READERS = (*_LOADERS, "read_array_header_1_0", "read_array_header_2_0", "read_header")
_WRITERS = ("numpy.save", "write_array")
_HEADER_ALLOWANCE = 10_000  # bytes that an answer may read in search of the header
_FIXED_START = "the payload does not always start at 128"
_IGNORED_FLAG = "fortran_order is ignored"


def _header_start(version: int) -> int:
    """Return the header's offset: after 8 bytes of magic and version, and its own length."""
    return 10 if version == 1 else 12


def _npy_bytes(a: Array, version: int = 1, start: int | None = None) -> bytes:
    """Return a .npy file. With `start`, its header is padded so that the payload begins there."""
    stream = io.BytesIO()
    npy_format.write_array(stream, a, version=(version, 0))
    data = stream.getvalue()
    if start is None:
        return data
    first, end = _header_start(version), len(data) - a.nbytes
    text = data[first:end].rstrip().ljust(start - first - 1) + b"\n"
    return data[:8] + len(text).to_bytes(first - 8, "little") + text + data[end:]


def _is_by_columns(a: Array) -> bool:
    """Tell whether NumPy saves this array with `fortran_order` set."""
    return bool(a.flags.f_contiguous and not a.flags.c_contiguous)


def _call_on_file(t: Trial, a: Array, data: bytes) -> Any:
    """Call the answer on a file's bytes. A verdict describes the file, and does not quote it."""
    shape, order = "×".join(map(str, a.shape)) or "0-d", "F" if _is_by_columns(a) else "C"
    kind = "records" if a.dtype.names else f"'{a.dtype.str}'"
    words = f"{shape} {kind}, {order} order, payload at {len(data) - a.nbytes}"
    t.explain_error(
        "malformed node or string: b",
        "the header is not decoded",
        "`ast.literal_eval` takes a string, and a slice of `data` is bytes. Use `decode`.",
    )
    t.explain_error(
        "'utf-8' codec can't decode",
        "the header is not always UTF-8",
        "That is what `decode()` assumes. Before version 3 the text is Latin-1.",
    )
    t.explain_error(
        "cannot contain null bytes",
        "the slice holds more than the header",
        "The header starts at 10 in version 1 and at 12 in the others. It ends at the payload.",
    )
    return t.call(data, quoted=f"<version {data[6]} file: {words}>")


def _load(data: bytes) -> Array:
    """Return the array in a file's bytes, as NumPy reads it."""
    return npy_format.read_array(io.BytesIO(data), max_header_size=len(data))


@with_stand_in(lambda data: len(data) - _load(data).nbytes)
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
    """Check finding the offset at which a file's elements start, in every version."""
    t.forbid(*_READERS)
    a = t.array((2, 3), "<i8")
    usual = (1, 128), (1, 80), (1, 448), (2, 128), (3, 192), (2, 65_664)
    for version, start in chain(t.each(usual), t.each([(1, 65_536), (2, 2**24 + 128)])):
        data, first = _npy_bytes(a, version, start), _header_start(version)
        # The header's length, by the offset at which an answer stops reading it.
        length = {end: int.from_bytes(data[8:end], "little") for end in (9, 10, 11, 12)}
        t.expect(
            _call_on_file(t, a, data),
            start,
            Wrong(128, _FIXED_START, "Read the header's length from the file."),
            Wrong(
                OneOf([start - first, (start - first) % 65536]),
                "this is the header's length, not its end",
                f"The magic, the version and the length itself take {first} bytes before it.",
            ),
            Wrong(
                first + int.from_bytes(data[8:first], "big"),
                "the length is read as big-endian",
                "Its least significant byte comes first.",
            ),
            Wrong(
                OneOf(10 + length[end] for end in (10, first)),
                "it works for version 1 only",
                "In versions 2 and 3 the length has four bytes, so the header starts at 12.",
            ),
            Wrong(OneOf(at + data[8] for at in (first, 10)), "only one byte of the length is read"),
            Wrong(
                OneOf(first + length[end] for end in (first - 1, min(first, 11))),
                "the length's last byte is left out",
                "A slice stops before its end: bytes 8 to 11 are `data[8:12]`.",
            ),
            Wrong(
                first + length[10],
                "only two bytes of the length are read",
                "In versions 2 and 3 it has four.",
            ),
            Wrong(10 + length[10] if version == 3 else start, "version 3 is treated as version 1"),
            Wrong(
                12 + length[12],
                "version 1 is treated as version 2",
                "There the length has two bytes. The version is `data[6]`, which is an integer.",
            ),
            Wrong(start - first + 8, "the bytes of the length itself are not counted"),
        )
    two_lines = _npy_bytes(a).replace(b", ", b",\n", 1)
    t.expect(t.call(two_lines, quoted="<version 1 file with a header of two lines>"), 128)


@with_stand_in(lambda data: (_load(data).dtype, _load(data).shape, _is_by_columns(_load(data))))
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
    """Check reading the dtype, the shape and the order from a header."""
    t.forbid(
        "builtins.eval",
        "builtins.exec",
        headline="eval would run any code in the file",
        detail="Use `ast.literal_eval`.",
    )
    t.forbid(*_READERS)
    wide = np.zeros(3, [(f"measurement_{n}", "<f4") for n in range(6)])
    accented = np.zeros(2, [("durée", "<f8")])
    plain = [(t.array((2, 3), "<i8"), 1), (t.array((5, 2, 3), ">f4", "F"), 1), (wide, 1)]
    plain += [(t.array((7,), "u1"), 2), (t.array((3, 2), "<u2", "F"), 3)]
    for a, version in t.each([*plain, (accented, 1), (accented, 2), (accented, 3)]):
        got, flag = _call_on_file(t, a, _npy_bytes(a, version)), _is_by_columns(a)
        t.expect_items(got, "the dtype", "the shape", "`fortran_order`")
        if not isinstance(got[0], np.dtype):
            t.fail("the first item is not a dtype", "Pass the header's `descr` to `np.dtype`.")
        garbled = np.dtype([("durÃ©e", "<f8")]) if a is accented and version == 3 else a.dtype
        t.expect(
            got,
            (a.dtype, a.shape, flag),
            Wrong((a.dtype, flag, a.shape), "the shape and the flag have changed places"),
            Wrong(
                OneOf((a.dtype, a.shape[::step], flag) for step in ((-1,) if flag else (1, -1))),
                "the shape is reversed",
                "The header gives the array's own shape, in either order.",
            ),
            Wrong((garbled, a.shape, flag), "version 3 is decoded as Latin-1", "It is UTF-8."),
        )
        t.expect_type(got, tuple)
    # The format lets a writer put the keys in any order, and a name may hold any character.
    a = np.zeros(2, [("x_{0}", "<f4")])
    keys = b"'fortran_order': False, ", b"'shape': (2,), "
    data = _npy_bytes(a).replace(b"".join(keys), b"".join(keys[::-1]))
    got = t.call(data, quoted=f"<file with the header {data[10:128].decode().strip()}>")
    t.expect(got, (a.dtype, a.shape, False))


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
    """Check predicting the flag and the order of the elements that `np.save` writes."""
    t.forbid(*_WRITERS, "header_data_from_array_1_0")
    c, f, cube = t.array((2, 3), "i8"), t.array((3, 4), "i8", "F"), t.array((2, 3, 4), "i8")
    usual = [c, f, c[0], c[:1], f[::2], c[:, ::-1], cube.T, cube.transpose(1, 0, 2)]
    for a in chain(t.each(usual), t.each([f[:, :1], f[:, None]])):
        got, flag = t.call(a), _is_by_columns(a)
        t.expect_items(got, "the flag", "the list of elements")
        by_rows, by_columns = a.ravel("C").tolist(), a.ravel("F").tolist()
        payload = by_columns if flag else by_rows
        t.expect(
            (got[0], got[1].tolist() if isinstance(got[1], np.ndarray) else got[1]),
            (flag, payload),
            Wrong(
                (a.flags.f_contiguous, payload),
                "an array in both orders is saved in C order",
                "Ask `c_contiguous` too.",
            ),
            Wrong(
                OneOf(
                    (not a.flags.c_contiguous, elements)
                    for elements in (payload, by_rows if a.flags.c_contiguous else by_columns)
                ),
                "an array in neither order is saved in C order",
                "Not being C-contiguous does not make an array F-contiguous.",
            ),
            Wrong((flag, a.tolist()), "the list is nested", "`ravel` comes before `tolist`."),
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
        if not isinstance(got[1], list):
            t.fail("the elements are not in a list", "An array has `tolist`.")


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
    """Check viewing a file's bytes as the array that it holds."""
    t.forbid(*_READERS)
    usual = (
        (t.array((3, 4), "<i8"), 1, None),
        (t.array((3, 4), "<i8", "F"), 1, None),
        (t.array((5, 2), ">u2"), 1, 80),
        (t.array((2, 3, 5), "<f4", "F"), 1, 192),
        (t.array((7,), "u1"), 2, None),
        (t.array((3, 5), "<c16", "F"), 3, None),
        (t.array((6,), "<i2").astype([("label", "u1"), ("ink", ">f4")]), 1, None),
    )
    edges = [(t.array(shape, "<i4"), 1, None) for shape in [(1, 3), (), (3, 0)]]
    for a, version, start in chain(t.each(usual), t.each(edges)):
        data = _npy_bytes(a, version, start)
        got, flat = _call_on_file(t, a, data), a.ravel("K")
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
                flat.reshape(a.shape).T if _is_by_columns(a) else a,
                "a transpose afterwards mends square arrays only",
                "The elements were already in the wrong rows. Fill the shape in F order.",
            ),
            Wrong(
                a.T if _is_by_columns(a) else a,
                "the result is transposed",
                "The header gives the array's own shape, in either order.",
            ),
        )
        t.expect_dtype(got, a.dtype)
        t.expect_view(got, data)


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
    """Check reading one row of a file in either order, and little else of it."""
    t.forbid(*_LOADERS, "locate", "memmap", "open_memmap", "mmap")
    # Tall matrices come first: in those, a wrong step stays inside the file and can be recognised.
    tall = [
        (t.array((4, 3), "<i8"), 1, 128),
        (t.array((4, 3), "<i8", "F"), 1, 128),
        (t.array((7, 5), "<i8"), 2, 192),
        (t.array((5, 3), ">u2"), 2, 128),
        (t.array((7, 3), ">f4", "F"), 0, 144),
    ]
    for a, i, start in t.each(tall):
        _expect_row(t, a, i, start)
    others = [
        (t.array((3, 7), "<f4", "F") / 4, 2, 80),
        (t.array((2, 5), "<i8") + 2**60, 1, 128),
        (t.array((3, 4), "<c16", "F") * (1 + 2j), 0, 128),
        (t.array((3, 2), "u1").astype("S3"), 2, 128),
        (t.array((40, 1), "<i2"), 2, 128),
    ]
    for a, i, start in t.each(others):
        _expect_row(t, a, i, start)
    # Even half a column is too much memory, which catches what reads without `read`. A short
    # matrix comes first, because to watch a loop over every row of a long one takes too long.
    large = np.arange(270_001 * 3, dtype="<f8").reshape(-1, 3)
    for a in chain(t.each([large[:2001]]), t.each([large, np.asfortranarray(large)])):
        path = t.folder / f"large_{'f' if _is_by_columns(a) else 'c'}.npy"
        np.save(path, a)
        with reads_of(path) as lengths:
            got = t.call(path, len(a) // 2, memory=2**20)
        t.expect(got, a[len(a) // 2].copy())
        if sum(lengths) > got.nbytes + _HEADER_ALLOWANCE:
            t.fail(
                "more is read than the row",
                f"It read {sum(lengths):,} bytes, and the row has {got.nbytes}. Use `seek` to "
                "pass over the rest.",
            )


def _expect_row(t: Trial, a: Array, i: int, start: int) -> None:
    """Require row `i` of `a`, from a file whose payload is at `start`."""
    (rows, cols), size, order = a.shape, a.itemsize, "F" if _is_by_columns(a) else "C"
    path = t.folder / f"{rows}x{cols}_{a.dtype.name}_{order.lower()}_order.npy"
    data = _npy_bytes(a, start=start)
    path.write_bytes(data)
    j = np.arange(cols)
    slots = i + j * rows if order == "F" else i * cols + j

    def read(offsets: Array) -> Array:
        elements = (data[at : at + size] for at in offsets)
        whole = (element for element in elements if len(element) == size)
        return np.frombuffer(b"".join(whole), a.dtype)

    t.expect(
        t.call(path, i),
        a[i].copy(),
        Wrong(
            read(start + size * (i * cols + j)),
            _IGNORED_FLAG,
            "In this file a row is not one run of bytes: it has one element in each column.",
        ),
        Wrong(read(start + size * (i + j * rows)), "every file is read as if in F order"),
        Wrong(read(size * slots), "the offsets leave out the header", "Add `data_offset`."),
        Wrong(a[:, i % cols], "this is a column, not a row"),
        Wrong(
            read(start + slots),
            "seek counts bytes; these count elements",
            "Multiply the number of elements before `[i, j]` by `dtype.itemsize`.",
        ),
        Wrong(
            read(start + size * (i + j * cols if order == "F" else slots)),
            "it works for square matrices only",
            f"A column holds `rows` elements, here {rows}, so that is the step along a row.",
        ),
        Wrong(read(128 + size * slots), _FIXED_START, "Use `data_offset`."),
        Wrong(
            a[i].view(a.dtype.newbyteorder("=")),
            "the byte order is ignored",
            "Use the header's dtype as it is. Its `name` leaves the byte order out.",
        ),
    )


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
    """Check transposing a file by rewriting only its header."""
    t.forbid(*_WRITERS)
    usual = (
        (t.array((3, 4), "<i8"), None),
        (t.array((12, 5), ">f4", "F"), None),
        (t.array((2, 3, 5), "<u2"), 192),
        (t.array((2, 3, 5, 7), "u1", "F"), 320),
    )
    records = t.array((2, 3)).astype([("durée", "<f4"), ("done", "S5")])
    records["done"] = "False"  # a word of the header, in the payload
    for a, padded in chain(t.each(usual), t.each([(records, 192)])):
        data = _npy_bytes(a, start=padded)
        got, start = _call_on_file(t, a, data), len(data) - a.nbytes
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
        if loaded.dtype != a.dtype:
            t.fail("the dtype has changed", f"It was `{a.dtype}`, and is `{loaded.dtype}`.")
        flat = a.ravel("K")
        t.expect(
            loaded,
            a.T,
            Wrong(a, "the array is as it was", "Both the shape and the flag must change."),
            Wrong(
                flat.reshape(a.shape, order="C" if _is_by_columns(a) else "F"),
                "the flag alone transposes square arrays only",
                "The shape must be reversed too.",
            ),
            Wrong(
                OneOf(flat.reshape(a.shape[::-1], order=order) for order in ("C", "F")),
                "the shape is reversed, but the flag is not",
                "That is a reshape. `fortran_order` must become the opposite of what it was.",
            ),
        )
