"""What holds for every check: honest explanations, names by what they are, and no hang."""

import ast
import functools
import queue
import re
import signal
import sys
import threading
import time
from collections import namedtuple

import numpy as np
import pytest
from numpy import flipud as upend

from colmajor.course import _cython, available, check
from colmajor.course._checker import limits
from colmajor.course._checker.exercise import exercise
from colmajor.course._checker.trial import Wrong
from colmajor.course._checker.values import same
from colmajor.course._checker.verdict import ENDLESS
from colmajor.course._notebooks.lessons import find_exercise

HINTS = ("a", "b", "c")
BY_HAND = "this one is to be built by hand"


def verdict_on(got, expected, **options):
    task = exercise("core", hints=HINTS)(lambda t: t.expect(t.call(), expected, **options))
    return task.judge(lambda: got)


# Explanations


def test_dictionaries_that_would_be_quoted_alike_are_not_quoted():
    verdict = verdict_on(dict.fromkeys(range(99), 1), dict.fromkeys(range(100), 1))
    assert "Got" not in verdict.detail


@exercise("core", hints=HINTS)
def square(t):
    for n in t.each([5, 2, 9, 3]):
        t.suspect("it fails on odd numbers", "", when=n % 2 == 1)
        t.expect(t.call(n), n * n, Wrong(2 * n, "the number is doubled"))


@pytest.mark.parametrize(
    ("answer", "headline", "tried"),
    [
        (lambda n: n + n, "the number is doubled", 5),
        (lambda n: n + 5, "the result is wrong", 2),  # doubles the first input, by chance
        (lambda n: 10 if n == 5 else n * n, "the result is wrong", 5),  # and is right elsewhere
        (lambda n: n + n if n < 9 else 1 / 0, "it fails on odd numbers", 3),
        (lambda n: n * n + (n > 4), "the result is wrong", 5),
        (lambda n: 1 // (n - 2), "the answer raises ZeroDivisionError", 2),
    ],
)
def test_mistake_is_named_only_if_it_explains_every_result(answer, headline, tried):
    verdict = square.judge(answer)
    assert (verdict.headline, verdict.tried) == (headline, f"square({tried})")


@pytest.mark.parametrize(
    ("answer", "headline", "tried"),
    [
        (lambda data: [*data] or None, "the answer returns nothing", "b''"),
        (lambda data: [*data][1:] or None, "the first item is missing", r"b'\x01\x02\x03'"),
        (lambda data: [*data][::-1], "the items are in reverse order", r"b'\x01\x02\x03'"),
        (lambda data: set(data), "the result is not a tuple or a list", r"b'\x04\x05'"),
    ],
)
def test_an_empty_input_is_shown_only_if_no_other_fails(answer, headline, tried):
    @exercise("core")
    def listed(t):
        for data in t.each([b"\x01\x02\x03", b"", b"\x04\x05"]):
            t.expect(t.call(data), list(data))

    verdict = listed.judge(answer)
    assert (verdict.headline, verdict.tried) == (headline, f"listed({tried})")


def test_diagnosis_must_hold_for_every_failure():
    @exercise("core", hints=HINTS)
    def unchanged(t):
        for a in t.each(t.arrays(2)):
            t.expect(t.call(a), a)

    assert unchanged.judge(lambda a: a[::-1]).headline == "an axis runs backwards"
    verdict = unchanged.judge(lambda a: a[::-1] if len(a) == 5 else a + 1)
    assert verdict.headline == "the values are wrong"
    assert "Cure" not in verdict.detail


@pytest.mark.parametrize(
    ("got", "expected", "words"),
    [
        (7**200 + 1, 7**200, f"Got `{7**200 + 1}`; expected `{7**200}`"),
        (1 << 100_000, 1, "an integer of 100,001 bits"),
        ([*range(99), 0], list(range(100)), "item `99`: Got `0`; expected `99`"),
        (list(range(99)), list(range(100)), "99 items, not 100"),
        (dict.fromkeys(range(99), 1), dict.fromkeys(range(100), 1), "key `99` is missing"),
        (np.array([2.0**60]), np.array([2**60 + 1]), f"expected `{2**60 + 1}`"),
        (np.array([0.12341, 5]), np.array([0.12342, 5]), "Got `0.12341`; expected `0.12342`"),
    ],
    ids=["long", "enormous", "late-item", "length", "late-key", "rounded", "close"],
)
def test_values_that_differ_are_shown_to_differ(got, expected, words):
    verdict = verdict_on(got, expected)
    assert words in verdict.detail
    assert not verdict.picture  # whose cells would be cut, or look alike


@pytest.mark.parametrize(
    ("name", "answer", "order"),
    [
        ("transpose_for_c", lambda a: a.reshape(a.shape[::-1]), "C"),
        ("from_column_major", lambda flat, shape: flat.reshape(shape), "F"),
        ("matlab_part", lambda dataset, index: dataset[index[::-1]], "F"),
        ("fill_by_rows", lambda dataset, data, x, y: None, "F"),
        ("fill_by_tiles", lambda dataset, data, tile: None, "F"),
        ("fill_any_rank", lambda dataset, data: None, "F"),
    ],
)
def test_expected_picture_has_the_layout_that_is_asked_for(name, answer, order):
    words = " ".join(re.sub("<[^>]+>", " ", find_exercise(name).judge(answer).picture).split())
    caption = re.search(r"Expected (\w+), shape (\(.*?\)), strides (\(.*?\))", words)
    shape, strides = map(ast.literal_eval, caption.groups()[1:])
    assert strides == np.empty(shape, caption[1], order).strides


# Forbidden names

Box = namedtuple("Box", "strides")


@exercise("core", hints=HINTS)
def upside_down(t):
    t.forbid("numpy.flipud", ".strides", "struct")


def imports_it(a):
    from numpy import flipud as f

    return [f(b) for b in [a]]


def imports_a_module(a):
    import struct as s

    return s.calcsize("i")


def imports_it_in_vain(a):
    import struct  # noqa: F401

    return a[::-1]


def flipud(a):
    return a[::-1]


class Helper:
    def turn(self, a):
        return np.flipud(a)


def closure(function):
    return lambda a: function(a)


@pytest.mark.parametrize(
    "answer",
    [
        np.flipud,
        functools.partial(np.flipud),
        lambda a: upend(a),
        lambda a: [upend(b) for b in [a]],
        lambda a: Helper().turn(a),
        lambda a: print("strides") or a.strides,
        closure(np.flipud),
        imports_it,
        imports_a_module,
    ],
)
def test_forbidden_function_is_found_under_any_name(answer):
    assert upside_down.judge(answer).headline == BY_HAND


@pytest.mark.parametrize(
    "answer",
    [
        lambda a: flipud(a),
        lambda a: Box(1).strides,
        lambda a: print(a.strides, np.flipud(a)) or a[::-1],
        lambda a, struct=1: struct,
        imports_it_in_vain,
    ],
)
def test_own_names_and_printing_are_not_forbidden(answer):
    assert upside_down.judge(answer)


def test_lambda_goes_by_its_name_in_the_notebook():
    notebook = {"check": check, "upright": lambda stack: stack.swapaxes(1, 2)}
    assert eval("check(upright)", notebook)


# Answers that do not finish


@pytest.fixture
def _short_limit(monkeypatch):
    monkeypatch.setattr(limits, "SECONDS", 0.1)


def loops(n):
    while n:
        pass


def catches_everything(n):
    while n:
        try:
            n += 1
        except Exception:
            continue


def gives_up_when_stopped(n):
    try:
        loops(n)
    except BaseException:
        return n * n


def raises_its_own_error_when_stopped(n):
    try:
        loops(n)
    except BaseException:
        raise TypeError from None


def chatters(n):
    while n:
        print(n)


@pytest.mark.usefixtures("_short_limit")
@pytest.mark.parametrize(
    "answer",
    [
        loops,
        catches_everything,
        gives_up_when_stopped,
        raises_its_own_error_when_stopped,
        chatters,
        lambda n: n**n**n**n,
        pytest.param(
            lambda n: queue.Queue().get(),
            marks=pytest.mark.skipif(sys.platform == "win32", reason="no signal ends a wait there"),
        ),
    ],
)
def test_endless_answer_is_stopped(answer, capsys):
    verdict = square.judge(answer)
    assert (verdict.headline, verdict.tried) == (ENDLESS, "square(5)")
    assert len(capsys.readouterr().out) < 21_000


@pytest.mark.usefixtures("_short_limit")
def test_endless_answer_is_stopped_without_signals():
    verdicts = []
    thread = threading.Thread(target=lambda: verdicts.append(square.judge(loops)), daemon=True)
    thread.start()
    thread.join(60)
    assert [verdict.headline for verdict in verdicts] == [ENDLESS]


def test_answer_that_fills_the_memory_is_stopped(monkeypatch):
    def hoards(n):
        kept = []
        while len(kept) < 400:
            kept.append(np.ones(2**17))
            time.sleep(0.01)

    monkeypatch.setattr(limits, "_MAX_GROWTH", 10 << 20)
    assert square.judge(hoards).headline == ENDLESS


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_callers_alarm_survives():
    handler = signal.signal(signal.SIGALRM, print)
    signal.setitimer(signal.ITIMER_REAL, 1000)
    try:
        assert square.judge(lambda n: n * n)
        assert signal.getsignal(signal.SIGALRM) is print
        assert signal.getitimer(signal.ITIMER_REAL)[0] > 900
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


COMPILED = """
import numpy as xp

def loops(long n):
    while n > 0:
        n = n % 7 + 1
    return n

def crashes(long n):
    return (<long *> n)[0]

def leaves_it_to_numpy(a, out):
    out += xp.sum(a, axis=1)
"""


def test_compiled_answer_can_neither_hang_nor_crash_the_kernel(request):
    if not (limits.CAN_FORK and available("compiler")):
        pytest.skip("needs a C compiler, and fork")
    cell = _cython.build(COMPILED, optimise=False)
    assert square.judge(cell.crashes).headline == "the answer crashes Python"
    assert find_exercise("add_row_totals").judge(cell.leaves_it_to_numpy).headline == BY_HAND
    request.getfixturevalue("_short_limit")
    assert square.judge(cell.loops).headline == ENDLESS


def test_a_mask_hides_no_wrong_value():
    got = np.ma.masked_array([1.0, 5.0], mask=True)
    assert not same(got, np.array([1.0, 2.0]), tolerance=1e-6)
