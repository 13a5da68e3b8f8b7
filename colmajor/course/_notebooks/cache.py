"""Judge one student's notebooks, and run only those that have changed since the last time."""

import contextlib
import hashlib
import json
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from colmajor._storage.staging import staged
from colmajor.course._checker.verdict import NOT_CHECKED, Verdict
from colmajor.course._folders import PACKAGE, temporary_folder
from colmajor.course._notebooks.cells import code_of, read_cells, student_copy
from colmajor.course._notebooks.lessons import Course, Lesson, open_course
from colmajor.course._notebooks.runner import Limits, Runner, run_all
from colmajor.course._notebooks.submission import (
    Attempt,
    Student,
    Submission,
    neighbours,
    read_content,
)

_CACHE_FILE = ".colmajor-progress.json"
_MAX_ENTRIES = 100

Headlines = dict[str, str]  # by exercise


def current_verdicts(
    folder: Path, notebooks: Sequence[Path], course: Course
) -> dict[Path, dict[str, Verdict]]:
    """Return the verdicts of each notebook, without their details. An untouched one has none."""
    lessons = open_course(course.source).lessons
    submissions = {path: _submission(path, lessons) for path in notebooks}
    environment = _environment_stamps(course)
    keys = {path: _fingerprint(submissions[path], environment) for path in notebooks}
    cached = _read_cache(folder / _CACHE_FILE)
    stale = [
        path
        for path in notebooks
        if keys[path] not in cached and not _is_untouched(path, submissions[path].content.lessons)
    ]
    if stale:
        with temporary_folder() as work_folder:
            runner = Runner(course, Limits(), Path(work_folder))
            results = run_all([submissions[path] for path in stale], runner)
        for path, outcomes in zip(stale, results, strict=True):
            cached[keys[path]] = {name: one.verdict.headline for name, one in outcomes.items()}
        _write_cache(folder / _CACHE_FILE, cached)
    headlines = {path: cached.get(keys[path], {}).items() for path in notebooks}
    return {path: {name: Verdict(name, text) for name, text in headlines[path]} for path in keys}


def _submission(notebook: Path, lessons: Sequence[Lesson]) -> Submission:
    """Wrap a notebook for the runner, which does not need to know whose it is."""
    content = read_content(notebook, lessons)
    return Submission(Student(""), Attempt(notebook.name), content, neighbours(notebook))


def _is_untouched(notebook: Path, lessons: Sequence[Lesson]) -> bool:
    """Tell whether a notebook's code is still that of the hand-out."""
    if len(lessons) != 1 or lessons[0].folder == notebook.parent.resolve():
        return False  # there is no original to compare it with
    given = code_of(student_copy(lessons[0].notebook))
    return [cell.source for cell in read_cells(notebook) if cell.source.strip()] == given


def _environment_stamps(course: Course) -> list[object]:
    """Return stamps of what every verdict depends on: the checks and the installed libraries."""
    given = (path for path, _ in course.files() if path.suffix != ".ipynb")
    checkers = sorted((PACKAGE / "course").rglob("*.py"))
    return list(map(_stamp, [*checkers, *given, Path(sysconfig.get_path("purelib"))]))


def _fingerprint(submission: Submission, environment: list[object]) -> str:
    """Return the cache key: a hash of all that a notebook's verdicts depend on."""
    code = submission.content.code
    # Another notebook matters only if this one names it, as in `%run 01-bytes.ipynb`.
    files = [
        (str(name), _stamp(path))
        for name, path in submission.files.items()
        if name.suffix != ".ipynb" or any(name.stem in cell for cell in code if "%run" in cell)
    ]
    exercises = [one for lesson in submission.content.lessons for one in lesson.exercises]
    checkable = {exercise.name: exercise.unavailable() is None for exercise in exercises}
    return hashlib.sha256(json.dumps([code, files, checkable, environment]).encode()).hexdigest()


def _stamp(path: Path) -> object:
    """Return a file's size and time of change, or None if it is not there."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _read_cache(cache: Path) -> dict[str, Headlines]:
    """Return the cached headlines by fingerprint. A missing or damaged cache is empty."""
    try:
        entries = json.loads(cache.read_bytes()).items()
        return {key: {name: str(words) for name, words in one.items()} for key, one in entries}
    except (OSError, ValueError, AttributeError):
        return {}


def _write_cache(cache: Path, cached: dict[str, Headlines]) -> None:
    """Save the latest entries, except those of a run that could check nothing."""
    kept = [entry for entry in cached.items() if set(entry[1].values()) != {NOT_CHECKED}]
    # A folder that cannot be written only makes the next time slower.
    with contextlib.suppress(OSError), staged(cache, overwrite=True) as draft:
        draft.write_text(json.dumps(dict(kept[-_MAX_ENTRIES:])), encoding="ascii")
