"""Find out who handed in what."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from colmajor._text import byte_size
from colmajor.course._answers import code_cells, defined_names
from colmajor.course._exercise import Exercise
from colmajor.course._lessons import INDEX, LESSONS, Lesson

_LARGEST = 100 * 2**20  # bytes of one notebook, outputs included
_NO_NOTEBOOK = "no notebook was handed in"
_NO_LESSON = "the notebook is none of the lessons"


@dataclass(frozen=True)
class Submission:
    student: str
    notebook: str  # its name as it was handed in
    lessons: tuple[Lesson, ...] = ()
    cells: tuple[str, ...] = ()
    fault: str = ""  # why it cannot be run at all

    @property
    def exercises(self) -> list[Exercise]:
        return [exercise for lesson in self.lessons for exercise in lesson.exercises]


def find_submissions(folder: Path) -> list[Submission]:
    """Take each folder in `folder` as one student's, and each file as one renamed notebook."""
    found = []
    for entry in sorted(folder.iterdir()):
        if _is_clutter(entry.name) or entry.suffix == ".csv" or INDEX in entry.name:
            continue
        if not entry.is_dir():
            found.append(_read(entry, _student_in(entry.stem), entry.name))
        elif not (entry.name == "data" and (entry / "make_digits.py").exists()):  # a hand-out's
            found += _in_folder(entry)
    if not any(submission.notebook.lower().endswith(".ipynb") for submission in found):
        raise ValueError(f"{folder}: holds no notebooks, nor folders of them")
    # If the whole class handed in the same lesson, an unreadable file was meant to be that one.
    assigned = {submission.lessons for submission in found if submission.lessons}
    graded = {submission.student for submission in found if submission.lessons}
    if len(assigned) == 1:
        lessons = assigned.pop()
        return [one if one.student in graded else replace(one, lessons=lessons) for one in found]
    return found


def _in_folder(folder: Path) -> list[Submission]:
    found = [
        _read(path, folder.name, path.relative_to(folder).as_posix())
        for path in _notebooks_under(folder)
    ]
    # Beside real lessons, an Untitled.ipynb is scrap paper.
    lessons = [submission for submission in found if submission.fault != _NO_LESSON]
    return lessons or found or [Submission(folder.name, "", fault=_NO_NOTEBOOK)]


def _notebooks_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*.[iI][pP][yY][nN][bB]")):
        if not any(map(_is_clutter, path.relative_to(folder).parts)) and INDEX not in path.name:
            yield path


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def _student_in(stem: str) -> str:
    """Take the lesson's name out of a file's.

    >>> _student_in("Ada Lovelace_01-bytes"), _student_in("01-bytes - ada"), _student_in("01-bytes")
    ('Ada Lovelace', 'ada', '01-bytes')
    """
    lesson = "|".join(re.escape(lesson.name) for lesson in LESSONS)
    return "_".join(filter(None, re.split(rf"[-_ .]*(?:{lesson})[-_ .]*", stem))) or stem


def _read(path: Path, student: str, notebook: str) -> Submission:
    named = tuple(lesson for lesson in LESSONS if lesson.name in path.name)
    try:
        if not path.is_file():
            return Submission(student, notebook, named, fault="this is not a file")
        if path.stat().st_size > _LARGEST:
            fault = f"the file is larger than {byte_size(_LARGEST)}"
            return Submission(student, notebook, named, fault=fault)
        cells = code_cells(path)
    except OSError:
        return Submission(student, notebook, named, fault="the file cannot be read")
    except ValueError:
        return Submission(student, notebook, named, fault="the file is not a Jupyter notebook")
    lessons = _lessons_of(cells, named)
    return Submission(student, notebook, lessons, tuple(cells), "" if lessons else _NO_LESSON)


def _lessons_of(cells: list[str], named: tuple[Lesson, ...]) -> tuple[Lesson, ...]:
    """Recognise a lesson by the functions that it defines, and failing that by its file's name."""
    defined = defined_names(cells)
    share = {
        lesson: sum(exercise.name in defined for exercise in exercises) / len(exercises)
        for lesson in LESSONS
        if (exercises := lesson.exercises)
    }
    if most := tuple(lesson for lesson in share if share[lesson] > 0.5):  # several, if joined
        return most
    best = max(share, key=lambda lesson: (share[lesson], lesson in named))
    return (best,) if share[best] else named
