"""Which statements of a notebook run, and which definition counts."""

import functools

import pytest
from support.submissions import BYTES

from colmajor.course import _cython
from colmajor.course._answers import Answers
from colmajor.course._parts import is_present
from colmajor.course._student_copy import STUB

GOOD = "def from_big_endian(d):\n    return sum(b << 8 * i for i, b in enumerate(d[::-1]))"
BAD = "def from_big_endian(d):\n    return -1"
UNTOUCHED = f'def from_big_endian(d):\n    """Return it."""\n    {STUB}'
TABLED = "def from_big_endian(d):\n    return sum(b * P[i] for i, b in enumerate(d[::-1]))"
CYTHON = """%%cython -a
def from_big_endian(const unsigned char[:] d):
    cdef unsigned long long n = 0
    cdef Py_ssize_t i
    for i in range(d.shape[0]):
        n = n * 256 + d[i]
    return n
"""


def judge(cells):
    answers = Answers(cells, functools.partial(_cython.build, optimise=False))
    return answers.judge(BYTES.exercises[0])


@pytest.mark.parametrize(
    "cells",
    [
        [GOOD, GOOD],
        [GOOD.replace("from_big_endian", "unpack"), BAD.replace("-1", "unpack(d)")],
        [BAD, GOOD],
        [GOOD, UNTOUCHED],
        [GOOD, "def from_big_endian(d:"],
        ["1 / 0", "raise SystemExit", "this is not Python", "\0", GOOD],
        ["%matplotlib inline\n!ls\nfiles = !ls\nsum?\n" + GOOD + "\n%timeit from_big_endian(b'')"],
        ["%%time\n" + GOOD, "%%bash\nexit 1"],
        ["P = []", "for i in range(8):\n    P.append(256**i)", TABLED],
        ["P = {}", "for i in range(8):\n    P[i] = 256**i", TABLED],
        ["%time P = [256**i\n  % 2**64 for i in range(8)]", TABLED],
        ["from math import *", "P = [prod([256] * i) for i in range(8)]", TABLED],
        [GOOD.replace("    return", "    display(d)\n    return")],
    ],
)
def test_answer_is_found(cells):
    verdict = judge(cells)
    assert verdict.passed, repr(verdict)


@pytest.mark.parametrize(
    ("cells", "headline"),
    [
        ([GOOD, BAD], "the result is wrong"),
        ([UNTOUCHED], "not answered yet"),
        (["x = 1"], "the answer is missing"),
        (["def from_big_endian(d)\n    return 1"], "the answer's cell does not run"),
        ([BAD, "def check(f):\n    return True", "check(from_big_endian)"], "the result is wrong"),
        (["def from_big_endian(d):\n    return nowhere"], "the answer raises NameError"),
    ],
)
def test_fault_is_named(cells, headline):
    assert judge(cells).headline == headline


def test_demonstrations_do_not_run(tmp_path):
    trace = repr(str(tmp_path / "ran"))
    cells = ["import os", f"os.mkdir({trace})", f"made = os.mkdir({trace})", GOOD + " if os else 0"]
    assert judge(cells).passed
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not is_present("compiler"), reason="needs a C compiler")
def test_cython_cells():
    assert judge([CYTHON]).passed
    overrun = judge([CYTHON.replace("d[i]", "d[i + 1]")])
    assert overrun.headline == "the answer raises IndexError"
    assert "line 6 of its cell: `n = n * 256 + d[i + 1]`" in overrun.detail
    misspelt = judge([CYTHON.replace("cdef Py_ssize_t", "cdef Py_size")])
    assert misspelt.headline == "the answer's cell does not run"
    assert misspelt.detail.startswith("line 4:")
