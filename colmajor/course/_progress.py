"""Show what a student has done and what is left: `progress` for a folder, `recap` for a lesson."""

from __future__ import annotations

import errno
import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from colmajor._system import as_path
from colmajor._text import command, printable
from colmajor.course._checker import check
from colmajor.course._checker.exercise import Exercise
from colmajor.course._checker.verdict import GREEN, GREY, NOT_CHECKED, RED, UNANSWERED, Verdict
from colmajor.course._folders import IN_GRADER
from colmajor.course._notebooks.cells import (
    Cell,
    checks,
    defines,
    function_names,
    read_cells,
    read_notebook,
    source_of,
)
from colmajor.course._notebooks.lessons import (
    BUILT_IN,
    CHECKS,
    INDEX,
    Course,
    Lesson,
    named_in,
    open_course,
    recognise,
)
from colmajor.course._shell import RUN_ABOVE
from colmajor.views._draw.markup import escape
from colmajor.views._draw.view import View

_SAVED_VERDICT = re.compile(r"(?m)^[✓✗○] (\w+)(?: passed|: (.*))\.$")
_HEADING = re.compile(r"(?m)^(#{1,6}) +(.*)")
_RUN_SINCE = "its code has run again since its check"
_STATES = {"": "done", UNANSWERED: "untried", NOT_CHECKED: "unchecked", _RUN_SINCE: "unchecked"}
_SIGNS = {"done": "✓", "wrong": "✗", "untried": "○", "unchecked": "?"}
_COLOURS = {"done": GREEN, "wrong": RED}

Verdicts = dict[str, Verdict]  # by exercise


def progress(folder: str | os.PathLike[str] = ".") -> View:
    """Show every exercise in a folder of lessons as done, wrong or untried.

    The exercises under "Going further" are counted apart, and suggested after all the others.

    Each notebook is judged as it was last saved, by the grader's rule, in a scratch copy. One that
    has not changed is not run again. In a browser, the verdicts that it saved are read instead.

    Parameters
    ----------
    folder : str or path
        Where the notebooks are.

    Returns
    -------
    View
        Shows itself as text or, in Jupyter, with a link to each exercise.

    See Also
    --------
    recap : The same for the lesson that is running, saved or not.

    Examples
    --------
    >>> from colmajor.course import progress
    >>> print(progress("my-lessons"))  # doctest: +SKIP
    """
    path = as_path(folder)
    return show_progress(path, course_in(path))


def recap(lesson: str) -> View:
    """Sum up the exercises of the lesson that is running.

    An answer keeps the tick of its last check while it, and every function and variable that it
    uses, stay the same. Any other is checked now.

    Parameters
    ----------
    lesson : str
        The lesson's name, or its number.

    Returns
    -------
    View
        Shows itself as text or, in Jupyter, with a link to each exercise.

    See Also
    --------
    progress : The same for a folder of saved notebooks.

    Examples
    --------
    >>> from colmajor.course import recap
    >>> print(recap("01-bytes"))  # doctest: +ELLIPSIS
    01-bytes: 0 of ... done...
      untried  from_big_endian
    ...
    """
    notebook = sys._getframe(1).f_globals

    def verdict(exercise: Exercise) -> Verdict:
        if check.has_tick(exercise.name, notebook):
            return Verdict(exercise.name)
        return check.judge(exercise, notebook.get(exercise.name), notebook)

    statuses = []
    for chosen in course_in(Path()).select(str(lesson)).lessons:
        verdicts = {exercise.name: verdict(exercise) for exercise in chosen.exercises}
        statuses.append(_lesson_progress(chosen, None, verdicts))
    return _view(statuses)


class Task(NamedTuple):
    """How far one notebook has come with an exercise."""

    exercise: Exercise
    notebook: Path | None  # None for the one that is running
    headline: str  # of its verdict
    is_core: bool  # whether it comes before the lesson's "Going further"

    @property
    def state(self) -> str:
        """One of "done", "wrong", "untried" and "unchecked"."""
        return _STATES.get(self.headline, "wrong")


class LessonProgress(NamedTuple):
    """How far one notebook has come with a lesson."""

    name: str
    notebook: Path | None
    tasks: list[Task]


def _lesson_progress(lesson: Lesson, notebook: Path | None, verdicts: Verdicts) -> LessonProgress:
    """Make a task of each of a lesson's exercises. One without a verdict is untried."""
    tasks, optional = [], optional_exercises(lesson)
    for exercise in lesson.exercises:
        headline = verdicts[exercise.name].headline if exercise.name in verdicts else UNANSWERED
        tasks.append(Task(exercise, notebook, headline, exercise.name not in optional))
    return LessonProgress(lesson.name, notebook, tasks)


@functools.cache
def optional_exercises(lesson: Lesson) -> set[str]:
    """Return the exercises that a lesson sets under "Going further"."""
    first_set: dict[str, bool] = {}  # whether the first cell with each exercise is optional
    names = [exercise.name for exercise in lesson.exercises]
    for cell, is_optional in with_optional(read_notebook(lesson.notebook)["cells"]):
        for name in names if cell["cell_type"] == "code" else ():
            if defines(cell["source"], name) or checks(cell["source"], name):
                first_set.setdefault(name, is_optional)
    return {name for name, is_optional in first_set.items() if is_optional}


def with_optional(cells: Iterable[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield each cell, and whether it lies in a section with the heading "Going further"."""
    depth = 0  # of that heading, while its section lasts
    for cell in cells:
        text = source_of(cell) if cell["cell_type"] == "markdown" else ""
        for hashes, title in _HEADING.findall(re.sub(r"(?s)```.*?```", "", text)):
            if title.lower().startswith("going further"):
                depth = len(hashes)
            elif len(hashes) <= depth and not title.startswith("Exercise"):
                depth = 0
        yield cell, depth > 0


def course_in(folder: Path) -> Course:
    """Return the instructor's course if a hand-out holds its checks, or else the built-in one."""
    folder = Path(os.environ.get(IN_GRADER, folder))  # a scratch copy holds no lessons
    return open_course(folder) if (folder / CHECKS).is_file() else BUILT_IN


def show_progress(folder: Path, course: Course) -> View:
    """Judge the notebooks in a folder. Of two copies of a lesson, the better one is shown."""
    if not folder.is_dir():
        raise FileNotFoundError(errno.ENOENT, "no such folder", str(folder))
    found, notes = _lessons_in(folder, course)
    if not found:
        handout = command("colmajor handout DIR")
        cure = f"name the folder that they lie directly in, or write them with {handout}"
        raise ValueError(f"{folder}: holds none of the lessons; {cure}")
    if why := _why_not_run(folder):
        notes.append(f"Read from the verdicts that the notebooks have saved, because {why}.")
        verdicts = {path: _saved_verdicts(read_cells(path)) for path in found}
    else:
        # Imported only here, because it needs psutil, which a browser lacks.
        from colmajor.course._notebooks.cache import current_verdicts

        verdicts = current_verdicts(folder, list(found), course)
    statuses, absent = [], []
    for lesson in filter(lambda lesson: lesson.exercises, course.lessons):
        if paths := [path for path in found if lesson in found[path]]:
            copies = [_lesson_progress(lesson, path, verdicts[path]) for path in paths]
            statuses.append(max(copies, key=_rank_of_copy))
        else:
            absent.append(lesson.name)
    if absent:
        notes.append(f"Not in this folder: {', '.join(absent)}.")
    return _view(statuses, notes)


def _rank_of_copy(status: LessonProgress) -> tuple[int, int, bool]:
    """Return a key by which the copy of a lesson with the most work in it sorts last."""
    states = [task.state for task in status.tasks]
    has_own_name = status.notebook is not None and status.notebook.stem == status.name
    return states.count("done"), states.count("wrong"), has_own_name


def _lessons_in(folder: Path, course: Course) -> tuple[dict[Path, set[Lesson]], list[str]]:
    """Return the lessons of each notebook, and a note on each file that cannot be read."""
    all_lessons, found, notes = open_course(course.source).lessons, {}, []
    for path in sorted(folder.glob("[!.]*.ipynb")):
        try:
            lessons = recognise(read_cells(path), all_lessons, named_in(path.name, all_lessons))
        except ValueError as error:
            notes.append(f"{path.name}: {error}.")
            continue
        if path.stem != INDEX and (chosen := set(lessons) & set(course.lessons)):
            found[path] = chosen
    return found, notes


def _why_not_run(folder: Path) -> str:
    """Return why these notebooks cannot be run again, or "" if they can."""
    if sys.platform in ("emscripten", "wasi"):
        return "a browser cannot run them again"
    if folder.resolve() == BUILT_IN.folder.resolve():
        return "these hold the model answers"
    return "the grader is running this one" if IN_GRADER in os.environ else ""


def _saved_verdicts(cells: list[Cell]) -> Verdicts:
    """Read the verdicts from a notebook's saved outputs."""
    shown = [
        Verdict(name, headline or (_RUN_SINCE if _has_run_since(name, cell, cells) else ""))
        for cell in cells
        for name, headline in _SAVED_VERDICT.findall(cell.shown)
    ]
    return {verdict.exercise: verdict for verdict in sorted(shown, key=bool)}  # any tick counts


def _has_run_since(name: str, check_cell: Cell, cells: list[Cell]) -> bool:
    """Tell whether an answer's cell, or that of a function which it names, ran after its check."""
    words = {name}.union(*(re.findall(r"\w+", c.source) for c in cells if defines(c.source, name)))
    later = (cell for cell in cells if cell.run_number > check_cell.run_number)
    return any(words.intersection(function_names(cell.source)) for cell in later)


def _view(statuses: list[LessonProgress], notes: Iterable[str] = ()) -> View:
    """Lay out the lessons, the total, the next exercise and the notes, as text and as HTML."""
    tasks = [task for status in statuses for task in status.tasks]
    text = [line for status in statuses for line in _lesson_text(status)]
    blocks = list(map(_lesson_html, statuses))
    if len(statuses) > 1:
        wrong = sum(task.state == "wrong" for task in tasks)
        mistakes = f"; {wrong} wrong" if wrong else ""
        total = f"In all: {_score(tasks)}{mistakes}."
        text.append(total)
        blocks.append(f"<b>{total}</b>")
    if left := [task for task in tasks if task.state in ("wrong", "untried")]:
        task = min(left, key=lambda task: not task.is_core)
        lead = "Next:" if task.is_core else "To go further:"
        where = f", in {task.notebook}" if task.notebook else ""
        text.append(f"{lead} {task.exercise.name}{where}")
        # The link leads into the middle of a notebook, whose kernel may be new.
        first = f". There, first choose <i>{RUN_ABOVE}</i>." if task.notebook else ""
        blocks.append(f"<b>{lead}</b> {_link(task)}{first}")
    text += notes
    blocks += map(escape, notes)
    # Inline styles and translucent fills: right in both themes, and in an untrusted notebook.
    page = "".join(f'<div style="margin:6px 0;line-height:1.8">{block}</div>' for block in blocks)
    return View("\n".join(map(printable, text)), page)


def _score(tasks: list[Task]) -> str:
    """Return a count of what is done. The optional part is counted apart, unless all is done."""
    core = [task.state == "done" for task in tasks if task.is_core]
    further = [task.state == "done" for task in tasks if not task.is_core]
    if not further or all(core + further):
        return f"{sum(core + further)} of {len(tasks)} done"
    main = "core complete" if all(core) else f"{sum(core)} of {len(core)} done in the core"
    return f"{main}; {sum(further)} of {len(further)} optional"


def _optional_label(task: Task) -> str:
    """Return the label for an optional exercise that is untried, or ""."""
    return " (optional)" if task.state == "untried" and not task.is_core else ""


def _title(status: LessonProgress) -> str:
    """Return a lesson's name and score, and its notebook's name if that differs."""
    name, notebook, tasks = status
    where = f", in {notebook.name}" if notebook and notebook.stem != name else ""
    return f"{name}: {_score(tasks)}{where}"


def _lesson_text(status: LessonProgress) -> Iterator[str]:
    """Yield a lesson's title, and a line for each exercise."""
    yield _title(status)
    for task in status.tasks:
        why = f": {task.headline}" if task.state in ("wrong", "unchecked") else ""
        yield f"  {task.state:<7}  {task.exercise.name}{_optional_label(task)}{why}"


def _lesson_html(status: LessonProgress) -> str:
    """Return a lesson's title, a badge for each exercise, and the headline of each mistake."""
    badges, reasons = [], []
    for task in status.tasks:
        fill = f"background:rgba({_COLOURS.get(task.state, GREY)},0.15)"
        badges.append(
            f'<span title="{task.state}" style="{fill};padding:2px 8px;border-radius:4px;'
            f'white-space:nowrap">{_SIGNS[task.state]} {_link(task)}{_optional_label(task)}</span>'
        )
        if task.state in ("wrong", "unchecked"):
            reasons.append(f"<br>{escape(f'{task.exercise.name}: {task.headline}.')}")
    return f"<b>{escape(_title(status))}</b><br>{' '.join(badges)}{''.join(reasons)}"


def _link(task: Task) -> str:
    """Return a link to an exercise's heading, by the anchor that Jupyter gives it."""
    try:
        place = os.path.relpath(task.notebook) if task.notebook else ""
    except ValueError:  # on Windows, no link leads to another drive
        return escape(task.exercise.name)
    file = quote(os.fsencode(place.replace(os.sep, "/")))
    anchor = f"Exercise:-{task.exercise.name}-({task.exercise.level})"
    return f'<a href="{file}#{escape(anchor)}">{escape(task.exercise.name)}</a>'
