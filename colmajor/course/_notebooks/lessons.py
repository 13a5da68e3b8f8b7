"""A course: its lessons, the exercises of each, and the files that students get.

Ours is `BUILT_IN`. An instructor's is a folder of notebooks, with one file of checks and `data/`.

The end of this module tells which lesson a student's notebook is, and which of its cells to run.
"""

import errno
import functools
import importlib
import re
import runpy
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from colmajor.course._checker.exercise import Exercise
from colmajor.course._folders import DATA, NOTEBOOKS, WORKING_FOLDER
from colmajor.course._notebooks.cells import (
    Cell,
    checked_names,
    checks,
    defines,
    definitions,
    read_cells,
    read_code,
)

INDEX = "00-index"
CHECKS = "colmajor_checks.py"
_OWN_FILE_COMMENT = re.compile(r"# (?:(?:put )?your own path|or your own)")
# These libraries take seconds to import, and no exercise of ours may use them.
_SHOWS_LIBRARY = re.compile(r'if available\("(?:torch|zarr|dask)"\):')


@dataclass(frozen=True)
class Lesson:
    """One notebook of a course, with its exercises."""

    name: str  # of its notebook
    module: str = ""  # in _exercises, if the lesson is ours
    folder: Path = NOTEBOOKS
    names: tuple[str, ...] = ()  # of its exercises, if it is an instructor's

    @property
    def notebook(self) -> Path:
        return self.folder / f"{self.name}.ipynb"

    @property
    def exercises(self) -> list[Exercise]:
        """The exercises, in the order in which the lesson sets them."""
        if not self.module:
            checks = read_checks(self.folder / CHECKS)
            return [checks[name] for name in self.names]
        module = importlib.import_module(f"colmajor.course._exercises.{self.module}")
        return [value for value in vars(module).values() if isinstance(value, Exercise)]


@dataclass(frozen=True)
class Course:
    """Some or all of the lessons of the built-in course, or of an instructor's."""

    lessons: tuple[Lesson, ...]
    source: Path | None = None  # the instructor's folder; `open_course(source)` gives all lessons

    @property
    def folder(self) -> Path:
        return self.source or NOTEBOOKS

    @property
    def exercises(self) -> list[Exercise]:
        return [exercise for lesson in self.lessons for exercise in lesson.exercises]

    def find(self, name: str) -> Exercise | None:
        """Return the exercise of this name, or None."""
        exercises = (exercise for lesson in self.lessons for exercise in lesson.exercises)
        return next((exercise for exercise in exercises if exercise.name == name), None)

    def select(self, choice: str | None) -> "Course":
        """Return the course of some lessons only, given by number or by name.

        A lesson's number is the first in its name or, if no name has one, its place.

        >>> [lesson.name for lesson in BUILT_IN.select("4-5, 01-bytes").lessons]
        ['01-bytes', '04-npy-hexdump', '05-hdf5-files']
        """
        if choice is None:
            return self
        numbers = {}
        for lesson in self.lessons:
            if digits := re.search(r"\d+", lesson.name):
                numbers[lesson] = int(digits[0])
        numbers = numbers or {lesson: place for place, lesson in enumerate(self.lessons, 1)}
        chosen: set[Lesson] = set()
        for word in map(str.strip, choice.strip(", ").split(",")):
            found = [one for one in self.lessons if word in (one.name, one.notebook.name)]
            if not found and re.fullmatch(r"\d+(\s*[-–]\s*\d+)?", word):
                ends = [int(end) for end in re.findall(r"\d+", word)]
                if set(ends) <= set(numbers.values()):
                    found = [one for one in numbers if ends[0] <= numbers[one] <= ends[-1]]
            if not found:
                known = ", ".join(map(str, sorted(set(numbers.values()))))
                raise ValueError(f"no lesson {word!r}: choose from {known}, as in 1,2,4-6")
            chosen.update(found)
        return replace(self, lessons=tuple(one for one in self.lessons if one in chosen))

    def files(self) -> Iterator[tuple[Path, Path]]:
        """Yield each file that students get, with its path inside their folder.

        Nothing else in an instructor's folder goes out: marks and submissions may lie there.
        """
        lessons = [lesson.notebook for lesson in self.lessons]
        for path in (self.folder / f"{INDEX}.ipynb", *lessons, self.folder / CHECKS):
            if path.is_file():
                yield path, Path(path.name)
        data = self.source / "data" if self.source else DATA
        for path in sorted(data.rglob("*")):
            place = "data" / path.relative_to(data)
            if path.is_file() and not any(part.startswith((".", "__")) for part in place.parts):
                yield path, place


LESSONS = (
    Lesson("01-bytes", "_bytes"),
    Lesson("02-memory-layouts", "_layouts"),
    Lesson("03-cache-and-cython", "_cache"),
    Lesson("04-npy-hexdump", "_npy"),
    Lesson("05-hdf5-files", "_hdf5_files"),
    Lesson("06-hdf5-hyperslabs", "_hyperslabs"),
    Lesson("07-keras-weights", "_keras"),
    Lesson("08-mnist-idx", "_idx"),
    Lesson("09-mnist-to-lmdb", "_lmdb"),
    Lesson("10-mysteries", "_mysteries"),
    Lesson("11-tensors", "_tensors"),
    Lesson("12-chunks-and-zarr", "_chunks"),
    Lesson("13-records-and-columns", "_records"),
    Lesson("14-a-format-of-your-own", "_bmp"),
)
BUILT_IN = Course(LESSONS)


def open_course(folder: Path | None) -> Course:
    """Return the course in an instructor's folder, or ours if there is no folder.

    An exercise belongs to the first notebook that checks it or, failing that, defines it.
    """
    if folder is None:
        return BUILT_IN
    if not (folder / CHECKS).is_file():
        cause = f"a course's folder must hold {CHECKS}" if folder.is_dir() else "no such folder"
        raise FileNotFoundError(errno.ENOENT, cause, str(folder))
    folder = folder.resolve()
    code = _code_by_lesson(folder)
    if not code:
        raise ValueError(f"{folder}: holds no lesson; each is a notebook beside {CHECKS}")
    lesson_of: dict[str, str] = {}
    for lesson, text in code.items():
        for name in checked_names(text):
            lesson_of.setdefault(name, lesson)
    for lesson, text in code.items():
        for found in definitions(text):
            if found.is_top_level and found.keyword in ("def", "class"):
                lesson_of.setdefault(found.name, lesson)
    exercises = read_checks(folder / CHECKS)
    lessons = []
    for lesson in code:
        names = tuple(name for name in lesson_of if lesson_of[name] == lesson and name in exercises)
        lessons.append(Lesson(lesson, folder=folder, names=names))
    return Course(tuple(lessons), folder)


def _code_by_lesson(folder: Path) -> dict[str, str]:
    """Return each lesson's code. `Untitled1` is no lesson, and nor is `Copy of 1-mirrors`."""
    paths = sorted(folder.glob("[!.]*.ipynb"), key=_natural_order)
    not_a_lesson = re.compile(rf"{INDEX}|Untitled\d*")
    code = {path.stem: read_code(path) for path in paths if not not_a_lesson.fullmatch(path.stem)}
    calls = {name: set(checked_names(text)) for name, text in code.items()}

    def is_copy(name: str) -> bool:
        originals = (other for other in code if other != name and other in name)
        return any(calls[name] and calls[name] <= calls[other] for other in originals)

    return {name: text for name, text in code.items() if not is_copy(name)}


def _natural_order(path: Path) -> str:
    """Return a key that sorts `week2` before `week10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.stem)


def read_checks(path: Path) -> dict[str, Exercise]:
    """Run a file of checks, once for each version of it, and return its exercises by name."""
    return _run_checks(path, path.read_bytes())


@functools.cache
def _run_checks(path: Path, version: bytes) -> dict[str, Exercise]:
    """Run a file of checks. `version` is its content, so that an edit bypasses the cache."""
    try:
        values = runpy.run_path(str(path), run_name=path.stem).values()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    return {value.name: value for value in values if isinstance(value, Exercise)}


def all_exercises() -> Iterator[Exercise]:
    """Yield what a notebook can check: the exercises of the checks beside it, and then ours."""
    if (WORKING_FOLDER / CHECKS).is_file():
        yield from read_checks(WORKING_FOLDER / CHECKS).values()
    for lesson in LESSONS:
        yield from lesson.exercises


def find_exercise(name: str) -> Exercise | None:
    """Return the exercise of this name that a notebook can check, or None."""
    return next((exercise for exercise in all_exercises() if exercise.name == name), None)


# A student's notebook


def name_pattern(lesson: Lesson) -> str:
    """Return a pattern for a lesson's name. Colab, for one, turns hyphens into underscores."""
    return "[-_ ]".join(map(re.escape, re.split("[-_ ]", lesson.name)))


def named_in(name: str, lessons: Sequence[Lesson]) -> tuple[Lesson, ...]:
    """Return the lessons whose name is part of a file's name."""
    return tuple(one for one in lessons if re.search(name_pattern(one), name, re.IGNORECASE))


def recognise(
    cells: Sequence[Cell], lessons: Sequence[Lesson], named: Sequence[Lesson]
) -> tuple[Lesson, ...]:
    """Return the lessons that a notebook is a copy of, judging by its exercises.

    There are several if the student has joined them. If it has no exercise of any lesson, return
    `named`: the lessons that its file's name mentions.
    """
    share = {}  # of each lesson's exercises that the notebook defines or checks
    for lesson in lessons:
        if names := [exercise.name for exercise in lesson.exercises]:
            present = sum(any(_defines_or_checks(cell, name) for cell in cells) for name in names)
            share[lesson] = present / len(names)
    if mostly_present := tuple(lesson for lesson in share if share[lesson] > 0.5):
        return mostly_present
    if begun := [lesson for lesson in share if share[lesson]]:
        return (max(begun, key=lambda lesson: (share[lesson], lesson in named)),)
    return tuple(named)


def code_to_run(cells: Sequence[Cell], lessons: Sequence[Lesson]) -> list[str]:
    """Return the text of the cells that the grader runs.

    It leaves out timings, and the lessons' cells for the student's own file or for a heavy library.
    A cell that holds an answer or a check always runs, and so does one added at the very end.
    """
    names = [exercise.name for lesson in lessons for exercise in lesson.exercises]
    given = [cell for lesson in lessons for cell in _lesson_cells(lesson.notebook)]
    ours = [cell for lesson in lessons if lesson.module for cell in _lesson_cells(lesson.notebook)]
    library_demos = {cell.source for cell in ours if _SHOWS_LIBRARY.match(cell.source)}
    own_file = [cell for cell in given if cell.follows_own_file]
    # A student's copy may have kept only the id, or only the text.
    own_file_keys = {key for cell in own_file for key in (cell.id, cell.source) if key}

    def is_skipped(cell: Cell) -> bool:
        if cell.is_timing or cell.source in library_demos:
            return True
        is_given = cell.id in own_file_keys or cell.source in own_file_keys
        return cell.follows_own_file and (is_given or bool(_OWN_FILE_COMMENT.search(cell.source)))

    return [
        cell.source
        for cell in cells
        if not is_skipped(cell) or any(_defines_or_checks(cell, name) for name in names)
    ]


def _defines_or_checks(cell: Cell, name: str) -> bool:
    return defines(cell.source, name) or checks(cell.source, name)


@functools.cache
def _lesson_cells(lesson: Path) -> list[Cell]:
    """Return a lesson's code cells, which are read only once for a whole class."""
    return read_cells(lesson)
