"""What the tests of the formats on `cm.formats` share."""

import importlib.util
from contextlib import suppress
from pathlib import Path

import numpy as np

import colmajor as cm


def samples_of(package, *patterns):
    """Return the files that a library installs for its own tests; none if it is missing."""
    spec = importlib.util.find_spec(package)
    folder = spec and Path(spec.origin).parent
    return sorted(path for pattern in patterns if folder for path in folder.rglob(pattern))


def assert_same(found, expected):
    """The shape, the values and the dtype are the same, though perhaps not the byte order."""
    found, expected = (np.asarray(x, x.dtype.newbyteorder("=")) for x in (found, expected))
    np.testing.assert_array_equal(found, expected, strict=True)


def assert_no_cut_is_misread(path, name, step=1):
    """Each beginning of a file gives the array whole, or says that it cannot."""
    content, whole = Path(path).read_bytes(), cm.read(path, dataset=name)
    for length in range(0, len(content), step):
        Path("cut").write_bytes(content[:length])
        with suppress(cm.FormatError, KeyError):
            assert_same(cm.read("cut", dataset=name), whole)
