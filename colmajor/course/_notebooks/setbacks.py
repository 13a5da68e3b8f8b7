"""Tell when an answer fails because a cell of the lesson's own did, as on a busy machine."""

import ast
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from colmajor.course._notebooks.cells import STUB, code_of, defines, function_names, student_copy
from colmajor.course._notebooks.lessons import Lesson
from colmajor.course._notebooks.names import needed_for, read_by, set_by, statements
from colmajor.course._notebooks.submission import Content


class CellError(NamedTuple):
    """Why and where a cell stopped."""

    message: str
    statement: int  # counted from 1; 0 if none had begun


def lessons_fault(
    name: str,
    content: Content,
    errors: Mapping[int, CellError],
    checked_at: int,
    tests: Sequence[str],
) -> str:
    """Return a sentence on the lesson's failed cell that an answer needs, or "" if there is none.

    `errors` and `checked_at` count the cells of `content`. `tests` are the answer's hidden ones.
    """
    given = [cell for lesson in content.lessons for cell in _given_cells(lesson)]
    failed = [at for at in sorted(errors) if at < checked_at and content.code[at].strip() in given]
    if not failed:
        return ""
    cells = list(map(statements, content.code[: checked_at + 1]))
    code = [statement for cell in cells for statement in cell]
    needed = _needs({name} | read_by(statements("\n".join(tests))), code)
    # A cell that needs an answer, or what the student has deleted, fails through the student.
    students = {exercise.name for lesson in content.lessons for exercise in lesson.exercises}
    students |= _set_in(given) - _set_in(content.code)
    for at in failed:
        message, number = errors[at]
        done, undone = cells[at][: max(number - 1, 0)], cells[at][max(number - 1, 0) :]
        # A cell magic, such as %%cython, is one statement that hides what it defines.
        lost = set_by(undone) | (set(function_names(content.code[at])) - set_by(done))
        for later in set(range(at + 1, len(cells))) - errors.keys():
            lost -= set_by(cells[later]) - read_by(cells[later])
        before = [statement for cell in cells[:at] for statement in cell] + done
        if lost & needed and students.isdisjoint(_needs(read_by(undone[:1]), before)):
            return (
                f"It needs `{min(lost & needed)}`, from a cell of the lesson that failed: {message}"
            )
    return ""


def _needs(names: set[str], code: Sequence[ast.stmt]) -> set[str]:
    """Return these names, and all that their values are made from."""
    return names | read_by(needed_for(names, code))


def _set_in(cells: Sequence[str]) -> set[str]:
    return set().union(*(set_by(statements(cell)) for cell in cells))


@functools.cache
def _given_cells(lesson: Lesson) -> list[str]:
    """Return the text of each code cell that a student is not meant to change."""
    code = [cell.strip() for cell in code_of(student_copy(lesson.notebook))]
    # For `progress` the lesson may be the student's own notebook, whose stubs are gone.
    answers = [cell for cell in code for one in lesson.exercises if defines(cell, one.name)]
    return [cell for cell in code if STUB not in cell and cell not in answers]
