"""In a running notebook: no tick outlives its code, and a slip of the hand gets a short error."""

import re
from types import SimpleNamespace

import pytest
from IPython.core.interactiveshell import InteractiveShell
from support.submissions import hand_in
from traitlets.config import Config

from colmajor._system import progress
from colmajor.course import _outdated
from colmajor.course._checker import check
from colmajor.course._notebooks.lessons import all_exercises

UNSIGNED = """def from_big_endian(data):
    return sum(byte << 8 * place for place, byte in enumerate(data[::-1]))"""
SPOILT = "def from_big_endian(data):\n    return sum(data)"
SIGNED = """def signed_big_endian(data):
    return from_big_endian(data) - (256 ** len(data) if data[0] >= HALF[0] else 0)"""
GONE = "the answer's code is no longer in its cell"


class Notebook:
    """An IPython shell in which both answers above have their ticks."""

    def __init__(self):
        self.shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
        self.errors = []
        self.shell._showtraceback = lambda _kind, _error, lines: self.errors.append(lines)
        self.run("%load_ext colmajor.course\nfrom colmajor.course import check, recap")
        self.run("import colmajor as cm\nHALF = [128]")
        self.run(UNSIGNED, "first")
        self.run(SIGNED, "second")
        assert self.headlines() == ["", ""]

    def run(self, source, cell=None):
        return self.shell.run_cell(source, cell_id=cell).result

    def headlines(self):
        names = "from_big_endian", "signed_big_endian"
        return [self.run(f"check({name})").headline for name in names]

    def done(self):
        return re.findall(r"(?m)^  done +(\w+)", str(self.run("recap('1')")))


@pytest.fixture
def notebook(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setattr(InteractiveShell, "init_sys_modules", lambda self: None)
    monkeypatch.chdir(tmp_path)
    yield Notebook()
    _outdated.outdated.clear()


@pytest.mark.parametrize(
    ("source", "cell", "headline"),
    [
        (UNSIGNED[:-1], None, _outdated.NOT_RUN),
        (UNSIGNED[:-1], "first", _outdated.NOT_RUN),
        (UNSIGNED.replace("    return", "return"), None, _outdated.NOT_RUN),
        ("import no_such_module\n" + UNSIGNED, None, _outdated.NOT_RUN),
        (UNSIGNED.replace("def", "df"), "first", GONE),
        (UNSIGNED.replace("from_big", "from_bg"), "first", GONE),
        ("# " + UNSIGNED.replace("\n", "\n# "), "first", GONE),
    ],
)
def test_no_tick_for_code_that_has_left_its_cell(notebook, source, cell, headline):
    notebook.run(source, cell)
    assert notebook.done() == []
    assert notebook.headlines() == [headline, headline]
    notebook.run(UNSIGNED, cell)
    assert notebook.headlines() == ["", ""]


def test_no_tick_for_a_deleted_cell(notebook):
    notebook.shell.parent_header = {"metadata": {"deletedCells": ["second"]}}
    assert notebook.headlines() == ["", GONE]


@pytest.mark.parametrize(
    "cells",
    [
        [(UNSIGNED + "\n1 / 0", "first")],
        [("from_big_endian(b'1') +", "third"), ("from_big_endian(None)", "third")],
        [(UNSIGNED, "third"), ("", "first")],  # it has moved
        [
            (UNSIGNED.replace("from_big_endian", "mine"), "first"),
            *[("from_big_endian = mine", "third")] * 2,
        ],
    ],
)
def test_code_that_is_still_there_keeps_its_tick(notebook, cells):
    for cell in cells:
        notebook.run(*cell)
    assert notebook.headlines() == ["", ""]


@pytest.mark.parametrize(
    ("change", "done"),
    [(SPOILT, []), ("HALF = [0]", ["from_big_endian"]), ("HALF[0] = 0", ["from_big_endian"])],
)
def test_recap_notices_a_change_in_what_an_answer_uses(notebook, change, done):
    notebook.run(change)
    assert notebook.done() == done


def test_a_tick_is_kept_until_the_student_changes(notebook):
    notebook.run("unrelated = 1")
    assert check.has_tick("signed_big_endian", notebook.shell.user_ns)
    notebook.run("STUDENT = 'Student B'")
    assert not check.has_tick("signed_big_endian", notebook.shell.user_ns)


def test_a_wrong_helper_is_blamed_alone_only_if_the_answer_is_right(notebook):
    notebook.run(SPOILT)
    blamed = notebook.run("check(signed_big_endian)")
    assert blamed.headline == "it fails only through a function that it calls"
    assert "`check(from_big_endian)`" in blamed.detail
    assert notebook.run("from_big_endian(b'\\x01\\x02')") == 3  # it is back in its place
    notebook.run("HALF = [0]")
    both = notebook.run("check(signed_big_endian)")
    assert both.headline != blamed.headline
    assert "`check(from_big_endian)`" in both.detail


@pytest.mark.parametrize(
    "exercise", [one for one in all_exercises() if one.stand_in], ids=lambda one: one.name
)
def test_a_stand_in_gives_the_right_results(exercise):
    helper = check._anonymous(exercise.stand_in)
    verdict = exercise.judge(lambda *arguments: helper(*arguments))
    assert verdict.passed or "is accepted" in verdict.headline, repr(verdict)


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        ("cm.browse('mine.npy')", r"FileNotFoundError: .*mine\.npy: .+"),
        ("cm.hexdump('mine.npy')", r"FileNotFoundError: .*mine\.npy: .*"),
        ("open('mine.png', 'rb')", r"FileNotFoundError: mine\.png: No such file.*"),
        ("cm.course.sample('digits-model')", "FileNotFoundError: digits-model: .*close names.*"),
        ("cm.browse(cm.course.sample('digits-model.h5'), dataset='x')", "KeyError: .*'x'.*"),
        ("cm.npy.read_header(cm.course.sample('digits-model.h5'))", r"\w*FormatError: .*"),
        ("hint('swap32')", "NameError: .*'hint'.*Run All Above.*"),
    ],
)
def test_a_mistyped_name_or_an_early_cell_gives_one_line(
    notebook, tmp_path, monkeypatch, cell, line
):
    hand_in(tmp_path / "lesson.ipynb", ["from colmajor.course import hint"])
    monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / "lesson.ipynb"))
    notebook.run(cell)
    ((shown,),) = notebook.errors
    assert re.fullmatch(line, shown)
    notebook.run("%tb")
    assert len(notebook.errors[1]) > 1


@pytest.mark.parametrize("cell", ["def f():\n    open('mine.png')\nf()", "{}['x']", "mistyped"])
def test_other_errors_keep_their_traceback(notebook, cell):
    notebook.run(cell)
    assert len(notebook.errors[0]) > 1


def test_a_progress_bar_in_a_notebook_writes_nothing_red(monkeypatch, capsys):
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=None))
    with progress(2, "checking") as bar:
        bar.refresh()
    shown = capsys.readouterr()
    assert "checking" in shown.out
    assert not shown.err
