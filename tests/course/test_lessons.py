"""What holds for every lesson and every exercise. A lesson adds only its file in wrong/."""

import functools
import json
import re

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from support import wrong_answers
from support.submissions import code_cells, verdicts

from colmajor.course._checker.verdict import UNANSWERED
from colmajor.course._notebooks.cells import SOLUTION, STUB, read_cells, student_copy
from colmajor.course._notebooks.lessons import LESSONS, all_exercises, code_to_run, find_exercise

each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)
each_exercise = pytest.mark.parametrize(
    ("lesson", "exercise"),
    [
        pytest.param(lesson, exercise, id=f"{lesson.name}-{exercise.name}")
        for lesson in LESSONS
        for exercise in lesson.exercises
    ],
)
each_wrong_answer = pytest.mark.parametrize(
    "answer",
    [
        pytest.param(answer, id=f"{lesson.name}-{answer.exercise}-{answer.function.__name__}")
        for lesson in LESSONS
        for answer in wrong_answers.load(lesson)[1]
    ],
)


@functools.cache
def model_answers(lesson):
    return verdicts(lesson.notebook)


def skip_if_unavailable(exercise):
    if exercise.unavailable() is not None:
        pytest.skip(f"needs {exercise.needs}")


def test_there_are_fifty_exercises_with_different_names():
    names = [exercise.name for exercise in all_exercises()]
    assert len(set(names)) == len(names) >= 50


@each_lesson
def test_names_are_frozen(lesson):
    # Notebooks already handed out, and gradebooks, depend on them.
    names = tuple(exercise.name for exercise in lesson.exercises)
    assert names == tuple(wrong_answers.load(lesson)[0])
    assert len(names) >= 5


@each_lesson
def test_notebook_sets_and_checks_each_exercise_in_order(lesson):
    text = "\n".join("".join(cell["source"]) for cell in student_copy(lesson.notebook)["cells"])
    headings = re.findall(r"(?m)^### Exercise: `(\w+)` \(([\w-]+)\)$", text)
    assert headings == [(exercise.name, exercise.level) for exercise in lesson.exercises]
    assert re.findall(r'(?m)^check\("?(\w+)"?\)$', text) == [name for name, _ in headings]
    assert text.count(STUB) == len(headings)


@each_lesson
def test_notebook_has_the_parts_of_a_lesson(lesson):
    text = lesson.notebook.read_text(encoding="utf-8")
    for part in ("**Aims.**", "**Predict.**", "## Summary", "## Now your own file"):
        assert part in text


@each_exercise
def test_model_answer_passes(lesson, exercise):
    skip_if_unavailable(exercise)
    verdict = model_answers(lesson)[exercise.name]
    assert verdict.passed, repr(verdict)


@each_exercise
def test_three_hints_and_two_explained_mistakes(lesson, exercise):
    assert len(set(exercise.hints)) == 3
    answers = wrong_answers.load(lesson)[1]
    assert len({(a.headline, a.says) for a in answers if a.exercise == exercise.name}) >= 2


@each_wrong_answer
def test_wrong_answer_is_explained(answer):
    exercise = find_exercise(answer.exercise)
    skip_if_unavailable(exercise)
    verdict = exercise.judge(answer.function)
    assert verdict.headline == answer.headline, repr(verdict)
    assert answer.says in verdict.detail
    assert exercise.judge(answer.function)._repr_html_() == verdict._repr_html_()


@pytest.mark.parametrize("lesson", LESSONS[10:12], ids=lambda lesson: lesson.name)
def test_the_grader_loads_no_heavy_library(lesson):
    heavy, cells = re.compile(r"import (torch|zarr)|dask_array"), read_cells(lesson.notebook)
    assert not any(map(heavy.search, code_to_run(cells, [lesson])))
    edited = [cell._replace(source=f"{cell.source}\nmine = 1") for cell in cells]
    assert any(map(heavy.search, code_to_run(edited, [lesson])))


@each_lesson
def test_student_copy_leaks_no_answer(lesson):
    copy = student_copy(lesson.notebook)
    text = " ".join(" ".join("".join(cell["source"]) for cell in copy["cells"]).split())
    assert "SOLUTION" not in text
    assert not any(cell.get("outputs") for cell in copy["cells"])
    for cell in code_cells(lesson.notebook):
        for _, solution in SOLUTION.findall(cell):
            assert " ".join(solution.split()) not in text


@each_lesson
@pytest.mark.slow
def test_student_copy_runs_and_every_stub_fails(lesson, tmp_path):
    notebook = nbformat.reads(json.dumps(student_copy(lesson.notebook)), as_version=4)
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    NotebookClient(notebook, km=kernel, timeout=300).execute(cwd=tmp_path, cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    shown = "\n".join(output.get("data", {}).get("text/plain", "") for output in outputs)
    for exercise in lesson.exercises:
        if exercise.unavailable() is None:
            assert f"○ {exercise.name}: {UNANSWERED}." in shown
    assert list(tmp_path.iterdir()) == [], "a lesson writes only to scratch()"
