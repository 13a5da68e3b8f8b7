"""Makers of .npy files, sound and otherwise."""

import io
import math
import warnings

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

PLAIN = ["u1", "?", "<i2", ">i4", "<f8", ">f4", "<c16", "S3", "<U2", "V7", "<M8[ms]"]
PADDED = np.dtype([("a", "u1"), ("b", ">f8"), ("c", "<i2", (3,))], align=True)


def saved(array, **options):
    """The bytes that NumPy writes."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # it warns of versions 2.0 and 3.0
        np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def with_header(text, payload=b"", version=1):
    """The bytes of a file with any header at all."""
    text = text.encode("utf-8" if version == 3 else "latin-1") if isinstance(text, str) else text
    length = len(text).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + text + payload


def entries(descr="'<i8'", fortran_order="False", shape="()"):
    return f"{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n"


def noise(shape, dtype, order="C"):
    """An array of random bytes, so that any misplaced byte shows."""
    dtype = np.dtype(dtype)
    data = bytearray(np.random.default_rng(0).bytes(math.prod(shape) * dtype.itemsize))
    return np.ndarray(shape, dtype, data, order=order)


def arrays(min_side=0, max_side=6):
    shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=min_side, max_side=max_side)
    return st.builds(noise, shapes, st.sampled_from(PLAIN), st.sampled_from("CF"))


def spans_of(description):
    """Every span, parents before their children."""

    def walk(spans):
        for span in spans:
            yield span
            yield from walk(span.children)

    return [
        span for section in description.sections for span in walk(getattr(section, "spans", ()))
    ]


def elements_of(description):
    return [one for section in description.sections for one in getattr(section, "elements", ())]


def bytes_at(array, index):
    """One element's bytes, trailing zeros of a string included."""
    return array[(*(slice(i, i + 1) for i in index), ...)].tobytes()
