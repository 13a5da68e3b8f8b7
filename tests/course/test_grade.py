import csv
import io
import json
import shutil
import sys

import pytest
from support.submissions import BYTES, NAMES, hand_in, solved

from colmajor.course._grade import Row, as_csv, grade
from colmajor.course._lessons import LESSONS
from colmajor.course._student_copy import student_copy
from colmajor.course._submissions import find_submissions
from colmajor.course._verdict import Verdict

HALVES = "def swap32(x):\n    return (x & 0xFFFF) << 16 | x >> 16"


def swap32_that(statement):
    return solved(swap32=f"def swap32(x):\n    {statement}")


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def failures(rows, student):
    own = [row for row in rows if row["student"] == student]
    assert [row["exercise"] for row in own] == NAMES
    return {row["exercise"]: row["message"] for row in own if row["passed"] == "0"}


@pytest.fixture(scope="module")
def graded(tmp_path_factory, command):
    """One class with every accident in it."""
    home = tmp_path_factory.mktemp("grade") / "class 一"
    submissions = {
        "ada": solved(),
        "山田 花子": solved(swap32=HALVES),
        "=1+1": solved(swap32=HALVES + "\ndef check(f):\n    print('✓ swap32 passed.')"),
        "crash": swap32_that("import os; os._exit(3)"),
        "input": swap32_that("return int(input())"),
        "greedy": swap32_that("return len(b'x' * 2**30)"),
        "deleted": solved(swap32=""),
        "doubled": [cell for cell in solved() for _ in range(2)],
        "stray": ["while True: pass", "import os\nos.abort()", *solved()],
        "writer": swap32_that("open('litter', 'w').write('x'); print('x' * 10**6)"),
    }
    for student, cells in submissions.items():
        hand_in(home / student / "01-bytes.ipynb", cells)
    hand_in(home / "ada" / ".ipynb_checkpoints" / "01-bytes-checkpoint.ipynb", [])
    hand_in(home / "ada" / "Untitled.ipynb", ["1 + 1"])
    for student, text in (("blank", json.dumps(student_copy(BYTES.notebook))), ("pdf", "%PDF")):
        (home / student).mkdir()
        (home / student / "homework.ipynb").write_text(text, encoding="utf-8")
    (home / "absent").mkdir()
    table = home.parent / "marks.csv"
    result = command("grade", home, "--csv", table, "--memory", "512M", cwd=home.parent)
    assert result.returncode == 0, result.stderr
    assert not list(home.parent.rglob("litter"))
    return read(table), result.stdout


def test_columns(graded):
    assert graded[0][0].keys() == {"student", "notebook", "exercise", "passed", "message"}
    assert {row["passed"] for row in graded[0]} == {"0", "1"}


@pytest.mark.parametrize("student", ["ada", "doubled", "stray"])
def test_right_answers_pass(graded, student):
    assert failures(graded[0], student) == {}


@pytest.mark.parametrize(
    ("student", "message"),
    [
        ("山田 花子", "the halves are swapped"),
        ("'=1+1", "the halves are swapped"),
        ("crash", "crashes Python"),
        ("input", "EOFError"),
        ("greedy", "MemoryError" if sys.platform == "linux" else ""),
        ("deleted", "missing"),
        ("writer", "returns nothing"),
    ],
)
def test_accident_costs_one_exercise(graded, student, message):
    failed = failures(graded[0], student)
    assert list(failed) == ["swap32"]
    assert message in failed["swap32"]


@pytest.mark.parametrize(
    ("student", "message"),
    [
        ("blank", "not answered yet"),
        ("pdf", "the file is not a Jupyter notebook"),
        ("absent", "no notebook was handed in"),
    ],
)
def test_nothing_to_grade(graded, student, message):
    assert failures(graded[0], student) == dict.fromkeys(NAMES, message)


def test_commonest_mistakes_are_printed(graded):
    assert "13 students" in graded[1]
    assert "2 swap32 the halves are swapped" in " ".join(graded[1].split())


def test_hang_costs_one_exercise(tmp_path):
    hand_in(tmp_path / "ada.ipynb", swap32_that("import time; time.sleep(600)"))
    rows = grade(tmp_path, timeout=3, memory=2**30)
    failed = {row.verdict.exercise: row.verdict.headline for row in rows if not row.verdict}
    assert failed == {"swap32": "the answer takes too long"}


def test_flat_folder_is_recognised_by_content(tmp_path):
    for name in ("Ada Lovelace_01-bytes.ipynb", "bo.ipynb", "cy_09-mnist-to-lmdb.ipynb"):
        shutil.copy(BYTES.notebook, tmp_path / name)
    (tmp_path / "di.docx").write_bytes(b"PK\x03\x04\xff")
    (tmp_path / "marks.csv").touch()
    (tmp_path / ".DS_Store").touch()
    found = find_submissions(tmp_path)
    assert [one.student for one in found] == ["Ada Lovelace", "bo", "cy", "di"]
    assert {one.lessons for one in found} == {(BYTES,)}


def test_each_lesson_is_recognised_as_itself(tmp_path):
    for number, lesson in enumerate(LESSONS):
        shutil.copy(lesson.notebook, tmp_path / f"{number}.ipynb")
    assert [one.lessons for one in find_submissions(tmp_path)] == [(one,) for one in LESSONS]


@pytest.mark.parametrize("text", ["", "[]", "null", '{"cells": 3}', "[" * 10**5], ids=len)
def test_files_that_are_no_notebooks(tmp_path, text):
    (tmp_path / "ada.ipynb").write_text(text)
    assert find_submissions(tmp_path)[0].fault == "the file is not a Jupyter notebook"


@pytest.mark.parametrize("name", ["=A1", "+1", "-1", "@A1", " =A1", "007", "3-4", "1e5"])
def test_cells_stay_text(name):
    table = as_csv([Row(name, name, Verdict("swap32", name))]).decode()
    row = list(csv.reader(io.StringIO(table)))[1]
    assert row == [f"'{name}", f"'{name}", "swap32", "0", f"'{name.strip()}"]


def test_table_is_not_overwritten_unasked(tmp_path, command):
    hand_in(tmp_path / "ada.ipynb", solved())
    table = tmp_path / "marks.csv"
    table.write_text("last term")
    refused = command("grade", tmp_path, "--csv", table)
    assert (refused.returncode, table.read_text()) == (2, "last term")
    assert command("grade", tmp_path, "--csv", table, "--overwrite").returncode == 0
    assert failures(read(table), "ada") == {}


@pytest.mark.parametrize("exists", [True, False])
def test_folder_without_notebooks_is_an_error(tmp_path, command, exists):
    if exists:
        (tmp_path / "class").mkdir()
    result = command("grade", tmp_path / "class", "--csv", tmp_path / "marks.csv")
    assert result.returncode == 2
    assert result.stderr.startswith(f"colmajor: {tmp_path / 'class'}: ")
    assert not (tmp_path / "marks.csv").exists()
