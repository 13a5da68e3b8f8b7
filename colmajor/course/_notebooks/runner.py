"""Run one submission in a process and a folder of its own, under limits of time and memory.

The rule: an exercise passes if Restart and Run All, going on past errors, would show a tick at its
check, or if it passes at the notebook's end. Without a check, it is checked where it is defined.

A statement or a check that hangs or crashes ends the process. The notebook then runs again, with
that one step failing at once, as if the student had interrupted it.

An answer is not checked if it needs what one of the lesson's own cells failed to define. A notebook
that changes the checker fails every exercise.
"""

import contextlib
import importlib
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import psutil

from colmajor._memory.threads import core_count
from colmajor._storage.origins import real_path
from colmajor._system import progress
from colmajor._text import byte_size
from colmajor.course._checker.verdict import (
    NOT_CHECKED,
    PATCHED,
    TOO_MUCH_MEMORY,
    UNANSWERED,
    Verdict,
)
from colmajor.course._folders import IN_GRADER
from colmajor.course._notebooks.cells import assigns, defines, is_cython
from colmajor.course._notebooks.confinement import bare_environment, started
from colmajor.course._notebooks.lessons import CHECKS, Course, Lesson
from colmajor.course._notebooks.setbacks import CellError, lessons_fault
from colmajor.course._notebooks.submission import Attempt, Content, Student, Submission, copy_into
from colmajor.course._notebooks.withheld import graders_copy, hidden_tests
from colmajor.course._outdated import NOT_RUN

_POLL_SECONDS = 0.02  # between two checks of the process
_START_UP_SECONDS = 60  # for Python and IPython to start
_IDLE_WEIGHT = 1 / 4  # outside Linux, what a second without a core counts for
_MAX_COPIED_BYTES = 256 * 2**20  # of the student's files that are copied beside a notebook


class Limits(NamedTuple):
    """How much time and memory a notebook may take, and whether it stays in its folder."""

    timeout: float = 10  # seconds for each cell and each check
    memory: int = 2 * 2**30  # bytes for each notebook
    confined: bool = False  # `probe.require_confinement` shows whether that holds here


class Outcome(NamedTuple):
    """The result of one exercise in one submission."""

    verdict: Verdict
    source: str = ""  # of the cell that defines the answer which was judged


class _LoggedCheck(NamedTuple):
    """One verdict from the worker, and when it was given."""

    verdict: Verdict
    occasion: str  # "check", "definition" or "end"
    cell: int


@dataclass
class _Log:
    """What the worker has reported of one run."""

    step: str = ""  # the statement or check that is running
    checks: list[_LoggedCheck] = field(default_factory=list)
    errors: dict[int, CellError] = field(default_factory=dict)  # by cell
    is_done: bool = False
    is_patched: bool = False
    is_out_of_memory: bool = False

    def record(self, event: dict[str, Any]) -> None:
        """Add one line of the worker's log."""
        self.step = event.get("step", self.step)
        self.is_done |= "done" in event
        self.is_patched |= "patched" in event
        self.is_out_of_memory |= "out_of_memory" in event
        if "verdict" in event:
            verdict = Verdict(**event["verdict"])
            self.checks.append(_LoggedCheck(verdict, event["occasion"], event["cell"]))
        if "error" in event:
            self.errors[event["cell"]] = CellError(event["error"], event["statement"])


class Runner:
    """Runs submissions of one course, in `work_folder`. Several threads may share it."""

    def __init__(self, course: Course, limits: Limits, work_folder: Path) -> None:
        self.course, self.limits, self.work_folder = course, limits, work_folder
        self.cancelled = threading.Event()
        self._store = Path(tempfile.mkdtemp(dir=work_folder))  # of compiled cells
        self._course_files = graders_copy(course)
        self._hidden_tests = {
            name: tests for lesson in course.lessons for name, tests in hidden_tests(lesson).items()
        }
        self._font_lists = _warm_caches() if limits.confined else []

    def run(self, submission: Submission) -> dict[str, Outcome]:
        """Return the outcome of each of the submission's exercises."""
        return self._run(submission)[0]

    def run_code(
        self, code: Sequence[str], lessons: tuple[Lesson, ...] = ()
    ) -> tuple[dict[str, Outcome], dict[int, str]]:
        """Run cells as a notebook that nobody handed in. Return also each error, by its cell."""
        return self._run(Submission(Student(""), Attempt(""), Content(lessons, tuple(code))))

    def compile_ahead(self, cells: Sequence[str]) -> None:
        """Compile Cython cells into the store, without running them.

        A confined notebook cannot write there, so it could not share what it compiles. One process
        does many, because Cython takes longer to start than to translate a cell.
        """
        with self._run_folder() as folder:
            (made := folder / "made").mkdir()
            with self._worker({"compile": cells, "store": str(made)}, folder, folder) as process:
                while process.poll() is None and not self.cancelled.wait(_POLL_SECONDS):
                    pass
            for module in made.iterdir():
                module.replace(self._store / module.name)

    def _run(self, submission: Submission) -> tuple[dict[str, Outcome], dict[int, str]]:
        """Return each exercise's outcome and each cell's error, after as many runs as needed."""
        lessons, code, fault = submission.content
        names = [exercise.name for lesson in lessons for exercise in lesson.exercises]
        if fault:
            return {name: Outcome(Verdict(name, fault)) for name in names}, {}
        # The headline and the detail for each step that has ended a run.
        stopped: dict[str, tuple[str, str]] = {}
        while True:
            log, cause = self._run_once(submission, names, stopped)
            if log.is_done or not log.step or log.step in stopped or self.cancelled.is_set():
                break
            stopped[log.step] = cause
        if not log.is_done:
            detail = f"The notebook could not be run to its end: {cause[0]}. {cause[1]}"
            log.checks += [
                _LoggedCheck(Verdict(n, NOT_CHECKED, detail), "end", len(code)) for n in names
            ]
        outcomes = {
            name: _final_outcome(name, submission.content, log, self._hidden_tests.get(name, ()))
            for name in names
        }
        return outcomes, {cell: error.message for cell, error in log.errors.items()}

    def _run_once(
        self, submission: Submission, names: list[str], stopped: dict[str, tuple[str, str]]
    ) -> tuple[_Log, tuple[str, str]]:
        """Run a notebook in a fresh copy of its folder. Return the log, and why it stopped."""
        with self._run_folder() as run_folder:
            job = {
                "code": submission.content.code,
                "checks": self.course.source and str(run_folder / "course" / CHECKS),
                "exercises": names,
                "hidden_tests": {name: self._hidden_tests.get(name, ()) for name in names},
                "stopped": stopped,
            }
            folder, log = run_folder / "copy" / submission.folder, _Log()
            folder.mkdir(parents=True)
            self._copy_files(run_folder, submission)
            with (
                self._worker(job, run_folder, folder) as process,
                (run_folder / "log").open("rb") as file,
            ):
                return log, self._watch(process, file, log)

    @contextlib.contextmanager
    def _run_folder(self) -> Iterator[Path]:
        """Make the folder of one run: all that a confined worker can write to."""
        with tempfile.TemporaryDirectory(dir=self.work_folder, ignore_cleanup_errors=True) as name:
            yield Path(name)

    def _copy_files(self, run_folder: Path, submission: Submission) -> None:
        """Copy the course. Beside the notebook go its data, and over that what was handed in."""
        given = {}
        for name, content in self._course_files.items():
            path = run_folder / "course" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            if path.suffix != ".ipynb":
                given[submission.folder / name] = path
        copy_into(run_folder / "copy", given)
        own = {
            name: path
            for name, path in submission.files.items()
            if name.name != CHECKS and (not self.limits.confined or _is_own(name, path, submission))
        }
        copy_into(run_folder / "copy", own, _MAX_COPIED_BYTES)

    def _worker(
        self, job: dict[str, Any], run_folder: Path, folder: Path
    ) -> contextlib.AbstractContextManager[psutil.Popen]:
        """Start the worker in `folder`. `run_folder` gets its job, its log and temporary files."""
        job = {"store": str(self._store), **self.limits._asdict(), **job}
        (run_folder / "job").write_text(json.dumps(job), encoding="ascii")
        (run_folder / "log").touch()
        (home := run_folder / "tmp").mkdir()
        environment = dict(os.environ)
        if self.limits.confined:
            environment = bare_environment(environment, home) | {"MPLCONFIGDIR": str(home)}
            for fonts in self._font_lists:
                shutil.copy(fonts, home)
        environment |= dict.fromkeys(("TMPDIR", "TEMP", "TMP", "IPYTHONDIR"), str(home))
        environment |= {"MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"}
        return started(
            ["-m", f"{__package__}.worker", run_folder / "job", run_folder / "log"],
            run_folder,
            folder,
            environment | {IN_GRADER: str(run_folder / "course")},
            store=self._store,
            confined=self.limits.confined,
        )

    def _watch(self, process: psutil.Popen, file: IO[bytes], log: _Log) -> tuple[str, str]:
        """Follow the log until the process is done or must be stopped.

        Return a headline and a detail that say why it was stopped. They mean nothing if the log is
        done.
        """
        timeout, memory = self.limits.timeout, self.limits.memory
        deadline = _time_and_memory(process)[0] + _START_UP_SECONDS
        while not self.cancelled.wait(_POLL_SECONDS):
            # Poll before the log is read, so that its last lines are not missed.
            exit_code = process.poll()
            now, resident = _time_and_memory(process)
            for event in _new_events(file):
                log.record(event)
                if event.get("seconds"):
                    deadline = now + event["seconds"]
            if log.is_done:
                break
            if log.is_out_of_memory or resident > memory:
                return TOO_MUCH_MEMORY, f"The limit is {byte_size(memory)}."
            if exit_code is not None:
                cause = signal.strsignal(-exit_code) if exit_code < 0 else f"Exit code {exit_code}"
                return "the answer crashes Python", f"{cause}."
            if now > deadline:
                return "the answer takes too long", f"The limit is {timeout:g} s."
        return "grading was interrupted", ""


def run_all(
    submissions: Sequence[Submission], runner: Runner, jobs: int | None = None
) -> list[dict[str, Outcome]]:
    """Run submissions, `jobs` at a time, and return their outcomes in the same order."""
    jobs = jobs or core_count()
    cells = list({cell: 0 for one in submissions for cell in one.content.code if is_cython(cell)})
    # Where all run at once, none could gain from what is compiled for another.
    shares = [cells[n::jobs] for n in range(min(jobs, len(cells))) if len(submissions) > jobs]
    with (
        progress(len(submissions), "checking", "notebook") as bar,
        ThreadPoolExecutor(jobs) as pool,
    ):
        try:
            list(pool.map(runner.compile_ahead, shares))
            futures = [pool.submit(runner.run, submission) for submission in submissions]
            for future in as_completed(futures):
                future.result()
                bar.update()
        finally:
            runner.cancelled.set()  # after Ctrl-C, no student's process may live on
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def _warm_caches() -> list[Path]:
    """Write the caches that a confined notebook cannot, and return matplotlib's lists of fonts.

    Without them each notebook would spend seconds on bytecode and on a search for fonts.
    """
    for module in ("IPython.core.interactiveshell", "h5py", "matplotlib.pyplot"):
        importlib.import_module(module)
    return list(Path(sys.modules["matplotlib"].get_cachedir()).glob("fontlist-*.json"))


def _is_own(name: PurePosixPath, path: Path, submission: Submission) -> bool:
    """Tell whether a file beside a notebook is surely its author's, so that it may read it.

    A link may lead to any file of the grader's, and an unnamed notebook may be a classmate's.
    """
    top = path.parents[min(len(name.parts), len(path.parents)) - 1]
    is_named = any(
        name.stem in cell for cell in (submission.attempt.notebook, *submission.content.code)
    )
    is_inside = real_path(path).is_relative_to(top.resolve())
    return is_inside and (name.suffix != ".ipynb" or is_named)


def _final_outcome(name: str, content: Content, log: _Log, tests: Sequence[str]) -> Outcome:
    """Choose among all the checks of one exercise, by the rule at the top of this module."""
    code = content.code
    own = [check for check in log.checks if check.verdict.exercise == name]
    tried = [check for check in own if check.verdict.headline != UNANSWERED]
    # Of several definitions the last counts. Of two crosses, the one that the student saw.
    ranked = [
        *(check for check in reversed(tried) if check.occasion == "check"),
        *[check for check in tried if check.occasion == "definition"][-1:],
        *(check for check in own if check.occasion == "end"),
    ]
    verdict, _, cell = next((check for check in ranked if check.verdict), ranked[0])
    answer_cells = [at for at, source in enumerate(code) if defines(source, name)]
    answer_cells = answer_cells or [at for at, source in enumerate(code) if assigns(source, name)]
    if log.is_patched:
        verdict = Verdict(name, PATCHED)
    elif verdict.headline == UNANSWERED:
        if not answer_cells:
            return Outcome(Verdict(name, "the answer is missing", f"No cell defines `{name}`."))
        # A cell may fail only because it tries out a stub.
        error = log.errors.get(answer_cells[-1])
        if error and not error.message.startswith("NotImplementedError"):
            verdict = Verdict(name, NOT_RUN, error.message)
        else:
            verdict = Verdict(name, UNANSWERED)  # its advice is for someone at the notebook
    is_cross = verdict.headline not in ("", UNANSWERED, NOT_CHECKED, PATCHED)
    if is_cross and (why := lessons_fault(name, content, log.errors, cell, tests)):
        verdict = Verdict(name, NOT_CHECKED, why)
    answer_cells = [at for at in answer_cells if at <= cell] or answer_cells
    return Outcome(verdict, code[answer_cells[-1]] if answer_cells else "")


def _new_events(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Yield the complete lines of JSON that the log has gained since the last call."""
    for line in file.readlines():
        if not line.endswith(b"\n"):  # half written
            file.seek(-len(line), os.SEEK_CUR)
        elif line.startswith(b'{"'):
            with contextlib.suppress(ValueError):
                yield json.loads(line)


def _time_and_memory(process: psutil.Popen) -> tuple[float, int]:
    """Return the time by the process's own clock, and its bytes in memory.

    A mark should not depend on how busy the grader's machine is. So on Linux the clock stands still
    while the process waits for a core. Elsewhere that cannot be told from sleep, and both slow it.
    """
    now, worked, resident = time.monotonic(), 0.0, 0
    with contextlib.suppress(psutil.Error):  # it may have ended
        # On Windows, a virtual environment's python.exe only starts the real one.
        for member in [process, *process.children()] if sys.platform == "win32" else [process]:
            worked += sum(member.cpu_times()[:2])  # user and system
            resident += member.memory_info().rss
    if sys.platform != "linux":
        return worked + _IDLE_WEIGHT * (now - worked), resident
    with contextlib.suppress(OSError, IndexError):
        # The second field is the time spent waiting for a core, in nanoseconds.
        now -= int(Path(f"/proc/{process.pid}/schedstat").read_bytes().split()[1]) / 1e9
    return now, resident
