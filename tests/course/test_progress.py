"""What a student sees of their progress."""

import json
import re
import sys

import pytest
from support.submissions import BYTES, NAMES, hand_in, solved

from colmajor._teaching.handout import handout
from colmajor.course import check, progress, recap
from colmajor.course._notebooks import runner as _runner
from colmajor.course._notebooks.lessons import BUILT_IN, CHECKS

HALVES = "def swap32(x):\n    return (x & 0xFFFF) << 16 | x >> 16"
RIGHT = "def swap32(x):\n    return sum((x >> 8 * k & 255) << 24 - 8 * k for k in range(4))"


def states(view):
    return {name: state for state, name in re.findall(r"(?m)^  (\w+) +(\w+)", str(view))}


@pytest.fixture
def runs(monkeypatch):
    """The names of the notebooks that are run."""
    names, run = [], _runner.Runner.run

    def noted(self, submission):
        names.append(submission.attempt.notebook)
        return run(self, submission)

    monkeypatch.setattr(_runner.Runner, "run", noted)
    return names


def test_fresh_handout_is_untried_and_needs_no_run(tmp_path, runs):
    handout(tmp_path)
    view = progress(tmp_path)
    assert states(view) == {exercise.name: "untried" for exercise in BUILT_IN.exercises}
    assert f"Next: {NAMES[0]}, in {tmp_path / '01-bytes.ipynb'}" in str(view)
    assert runs == []


def test_only_what_has_changed_runs_again(tmp_path, runs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = ["open('litter', 'w')", *solved(swap32="from tools import swap32")]
    hand_in(tmp_path / "01-bytes.ipynb", cells)
    (tmp_path / "tools.py").write_text(HALVES)
    first = progress()
    assert states(first) == dict.fromkeys(NAMES, "done") | {"swap32": "wrong"}
    assert "swap32: the halves are swapped" in str(first)
    assert 'further:</b> <a href="01-bytes.ipynb#Exercise:-swap32-' in first._repr_html_()
    assert "Run All Above" in first._repr_html_()
    assert not (tmp_path / "litter").exists()

    hand_in(tmp_path / "01-bytes.ipynb", [*cells, {"cell_type": "markdown", "source": "A note"}])
    assert str(progress()) == str(first)
    assert len(runs) == 1

    (tmp_path / "tools.py").write_text(RIGHT)
    assert states(progress()) == dict.fromkeys(NAMES, "done")
    hand_in(tmp_path / "01-bytes.ipynb", [HALVES])
    assert states(progress()) == dict.fromkeys(NAMES, "wrong")  # the others are missing
    assert len(runs) == 3


def test_renamed_copy_damaged_files_and_a_notebook_that_asks_for_progress(tmp_path, command):
    handout(tmp_path / "my-lessons", BUILT_IN.select("1,2"))
    again = "from colmajor.course import progress\nassert 'grader' in str(progress())\n"
    hand_in(tmp_path / "my-lessons" / "mine.ipynb", [again + RIGHT])
    (tmp_path / "my-lessons" / "broken.ipynb").write_text("{")
    (tmp_path / "my-lessons" / ".colmajor-progress.json").write_text("[1]")
    text = command("progress", "--lessons", "1-3", cwd=tmp_path).stdout
    assert re.search(r"(?m)^01-bytes: .*\b1 of \d.*, in mine.ipynb$", text)
    assert [name for name, state in states(text).items() if state == "done"] == ["swap32"]
    assert "02-memory-layouts: 0 of" in text
    assert "broken.ipynb: the file is not a Jupyter notebook." in text
    assert "Not in this folder: 03-cache-and-cython." in text


def test_browser_reads_the_saved_verdicts(tmp_path, monkeypatch, runs):
    notebook = json.loads(BYTES.notebook.read_bytes())
    for cell in notebook["cells"]:
        if cell["source"] == ["check(swap32)"]:
            cell["outputs"][0]["data"]["text/plain"] = ["✗ swap32: <b>no</b>.\n", "  More."]
        elif cell["source"] == [f"check({NAMES[0]})"]:
            cell["outputs"] = []
    hand_in(tmp_path / "01-bytes.ipynb", notebook["cells"])
    monkeypatch.setattr(sys, "platform", "emscripten")
    monkeypatch.setitem(sys.modules, "psutil", None)
    for name in ("cache", "runner", "submission", "worker"):  # all that runs a notebook again
        monkeypatch.setitem(sys.modules, f"colmajor.course._notebooks.{name}", None)
    view = progress(tmp_path)
    assert states(view) == dict.fromkeys(NAMES, "done") | {NAMES[0]: "untried", "swap32": "wrong"}
    assert "have saved, because a browser" in str(view)
    assert "&lt;b&gt;no" in view._repr_html_()


def test_handout_of_an_own_course_needs_no_option(tmp_path):
    (tmp_path / CHECKS).write_text(
        "from colmajor.course import exercise\n"
        "@exercise('core', hints=('a', 'b', 'c'))\n"
        "def double(t):\n    t.expect(t.call(4), 8)\n"
    )
    hand_in(tmp_path / "week1.ipynb", ["def double(x):\n    return 2 * x"])
    assert states(progress(tmp_path)) == {"double": "done"}


@pytest.mark.parametrize("folder", [".", "nowhere"])
def test_folder_without_lessons_is_an_error(tmp_path, command, folder):
    result = command("progress", tmp_path / folder)
    assert result.returncode == 2
    assert result.stderr.startswith(f"colmajor: {tmp_path / folder}: ")


def test_recap_keeps_a_tick_until_the_answer_changes():
    notebook = {"check": check, "recap": recap}

    def after(cell):
        exec(cell, notebook)
        return states(eval("recap('1')", notebook))

    untried = dict.fromkeys(NAMES, "untried")
    with_helper = "LAST = 24\n" + RIGHT.replace("24", "LAST")
    assert after(with_helper + "\ncheck(swap32)") == untried | {"swap32": "done"}
    assert after("LAST = None") == untried | {"swap32": "wrong"}
    assert after(HALVES) == untried | {"swap32": "wrong"}
    assert after(RIGHT) == untried | {"swap32": "done"}


@pytest.mark.parametrize(
    ("rerun", "unchecked"),
    [("swap32", ["swap32"]), ("from_big_endian", ["from_big_endian", "signed_big_endian"])],
)
def test_a_saved_tick_ends_when_its_code_runs_again(tmp_path, monkeypatch, rerun, unchecked):
    monkeypatch.setattr(sys, "platform", "emscripten")
    cells = json.loads(BYTES.notebook.read_bytes())["cells"]
    next(cell for cell in cells if f"def {rerun}(" in "".join(cell["source"])).update(
        execution_count=999
    )
    hand_in(tmp_path / "01-bytes.ipynb", cells)
    expected = dict.fromkeys(NAMES, "done") | dict.fromkeys(unchecked, "unchecked")
    assert states(progress(tmp_path)) == expected


def test_the_core_comes_first_and_can_be_complete_without_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "emscripten")  # so that the saved verdicts count

    def after(*undone):
        for lesson in BUILT_IN.select("5,6").lessons:
            cells = json.loads(lesson.notebook.read_bytes())["cells"]
            checks = [[f"check({name})"] for name in undone]
            kept = [cell for cell in cells if cell["source"] not in checks]
            hand_in(tmp_path / lesson.notebook.name, kept)
        return str(progress(tmp_path))

    text = after("undo_shuffle", "fill_by_rows")
    assert "05-hdf5-files: core complete; 1 of 2 optional" in text
    assert "untried  undo_shuffle (optional)" in text
    assert "06-hdf5-hyperslabs: 3 of 4 done in the core; 2 of 2 optional" in text
    assert "In all: 7 of 8 done in the core; 3 of 4 optional." in text
    assert "Next: fill_by_rows" in text
    text = after("undo_shuffle")
    assert "To go further: undo_shuffle" in text
    assert "Next:" not in text
    assert "06-hdf5-hyperslabs: 6 of 6 done" in text
