"""Lesson 10 makes other files for every name, and the other tests try only one."""

import pytest

from colmajor.course import _cython
from colmajor.course._answers import Answers, code_cells
from colmajor.course._lessons import LESSONS

LESSON = next(lesson for lesson in LESSONS if lesson.name == "10-mysteries")


@pytest.mark.parametrize("student", ["Ada", "Émile", "陳美玲", "さくら", "O'Neil", "0042"])
def test_model_answers_solve_anyones_files(student):
    cells = [cell.replace('"Your Name"', repr(student)) for cell in code_cells(LESSON.notebook)]
    assert f"STUDENT = {student!r}" in cells
    answers = Answers(cells, _cython.build)
    for exercise in LESSON.exercises:
        verdict = answers.judge(exercise)
        assert verdict.passed, repr(verdict)
