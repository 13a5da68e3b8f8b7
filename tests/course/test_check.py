import sys

import numpy as np
import pytest

from colmajor.course import _parts, available, check, hint, mystery, peak_memory, sample
from colmajor.course._checker import check as _check
from colmajor.course._checker.exercise import exercise, with_mystery
from colmajor.course._checker.verdict import NOT_CHECKED, UNANSWERED

HINTS = ("a", "b", "c")


@pytest.fixture(autouse=True)
def _no_hints_asked_yet(monkeypatch):
    monkeypatch.setattr(_check, "_hints_asked", _check.Counter())


@exercise("core", hints=HINTS)
def transposed(t):
    for a in t.arrays(2):
        got = t.call(a)
        t.expect(got, a.T)
        t.expect_view(got, a)


@exercise("core", hints=HINTS)
def to_fortran(t):
    t.forbid("asfortranarray")
    a = t.array((300, 401))
    got = t.call(a, memory=a.nbytes * 3 // 2)
    t.expect(got, a)
    t.expect_copy(got, a)
    t.expect_order(got, "F")
    t.refuses(ValueError, np.zeros(3), headline="a vector is accepted")


def make_puzzle(rng, folder):
    secret = rng.bytes(8)
    (folder / "puzzle.bin").write_bytes(secret[::-1])
    return folder / "puzzle.bin", secret


@with_mystery(make_puzzle)
@exercise("core", hints=HINTS)
def unscramble(t):
    path, secret = t.mystery()
    t.expect(t.call(path), secret)


def shortcut(a):
    return np.asfortranarray(a)


def only_square(a):
    n = len(a)
    return np.array([[a[j, i] for j in range(n)] for i in range(n)])


def in_place(a):
    a[0, 0] = -1
    return a.T


def careful(a):
    _rows, _columns = a.shape
    return a.copy("F")


@pytest.mark.parametrize(
    ("task", "answer", "headline"),
    [
        (transposed, lambda a: a.T, ""),
        (transposed, lambda a: a.T.copy(), "the result is a copy, not a view"),
        (transposed, lambda a: a, "the axes are in the wrong order"),
        (transposed, lambda a: a.T[::-1], "an axis runs backwards"),
        (transposed, only_square, "the shape is wrong"),
        (transposed, lambda a: a.T.tolist(), "the result is not a NumPy array"),
        (transposed, lambda a: None, "the answer returns nothing"),
        (transposed, in_place, "the answer changes its input"),
        (transposed, lambda: 0, "the answer raises TypeError"),
        (transposed, lambda a: sys.exit(1), "the answer raises SystemExit"),
        (to_fortran, careful, ""),
        (to_fortran, lambda a: a, "the result is a view, not a copy"),
        (to_fortran, lambda a: a.copy(), "the result is not in F order"),
        (to_fortran, lambda a: a.copy().copy("F"), "the answer takes too much memory"),
        (to_fortran, lambda a: shortcut(a), "this one is to be built by hand"),
        (to_fortran, lambda a: a.copy("F"), "a vector is accepted"),
        (unscramble, lambda path: path.read_bytes()[::-1], ""),
        (unscramble, lambda path: path.read_bytes(), "the bytes are wrong"),
        (unscramble, lambda path: path.write_bytes(b""), "the answer changes its input"),
    ],
)
def test_tools_name_the_mistake(task, answer, headline):
    assert task.judge(answer).headline == headline


def test_wrong_values_are_diagnosed_and_drawn():
    verdict = transposed.judge(lambda a: a.T[::-1])
    assert "Cure:" in repr(verdict)
    assert "The array held `[[" in repr(verdict)
    assert verdict.picture
    assert verdict.picture in verdict._repr_html_()


def test_exception_is_told_by_its_line_and_stays_text():
    def swap32(x):
        raise ValueError("<script>\x1b[2J")

    verdict = check(swap32)
    assert 'raise ValueError("<script>' in verdict.detail
    assert "Traceback" not in repr(verdict)
    assert "\x1b" not in repr(verdict)
    assert "<script>" not in verdict._repr_html_()


def test_messages_hold_no_temporary_path_or_address():
    for answer in (lambda path: path.with_name("gone").read_bytes(), lambda path: object()):
        first, second = (repr(unscramble.judge(answer)) for _ in range(2))
        assert first == second


def test_answer_that_waits_for_another_says_which():
    def from_big_endian(data):
        raise NotImplementedError

    def signed_big_endian(data):
        return from_big_endian(data)

    verdict = check(signed_big_endian)
    assert verdict.headline == UNANSWERED
    assert "`from_big_endian`" in verdict.detail


@pytest.mark.parametrize("thing", [None, 3, np.zeros(3), "swap23", "swap32", print, lambda: 0])
def test_check_and_hint_never_raise(thing):
    assert not check(thing)
    assert repr(hint(thing))


def test_hints_come_one_at_a_time():
    assert [len(hint("relabel").steps) for _ in range(4)] == [1, 2, 3, 3]


def test_mystery_follows_the_name_and_the_checker_agrees(monkeypatch):
    monkeypatch.setattr(_check, "find_exercise", lambda name: unscramble)
    names = ("Student A", " student  a", "Student B")
    one, again, other = (mystery("unscramble", name).read_bytes() for name in names)
    assert one == again != other
    assert _check.judge(unscramble, lambda path: one[::-1], {"STUDENT": "Student A"})
    assert not _check.judge(unscramble, lambda path: one[::-1], {"STUDENT": "Student B"})


@pytest.mark.parametrize(("student", "warns"), [("Your Name", 1), (" your name", 1), ("Bo", 0)])
def test_mystery_and_its_check_warn_of_the_placeholder(student, warns, monkeypatch, capsys):
    monkeypatch.setattr(_check, "find_exercise", lambda name: unscramble)
    mystery("unscramble", student)
    assert capsys.readouterr().out.count("Put your name") == warns
    for step in (-1, 1):
        verdict = _check.judge(
            unscramble, lambda path, step=step: path.read_bytes()[::step], {"STUDENT": student}
        )
        assert verdict.passed == (step == -1)
        assert repr(verdict).count("Put your name") == warns
    assert not _check.judge(transposed, np.transpose, {"STUDENT": student}).warning


def test_missing_part_is_announced(monkeypatch, capsys, request):
    request.addfinalizer(_parts.is_present.cache_clear)
    _parts.is_present.cache_clear()
    monkeypatch.setitem(sys.modules, "plyvel", None)
    assert not available("leveldb")
    assert "pip install plyvel" in capsys.readouterr().out
    task = exercise("core", hints=HINTS, needs="leveldb")(lambda t: None)
    assert _check.judge(task, None, {}).headline == NOT_CHECKED


def test_unknown_sample_lists_close_names():
    with pytest.raises(FileNotFoundError, match=r"digits-images-idx3-ubyte\.gz"):
        sample("digits-images")


def test_peak_memory_sees_a_temporary():
    assert 16e6 <= peak_memory(lambda: np.ones(10**6).copy()) < 17e6
