"""The process in which IPython runs one notebook: `python -m ...worker JOB LOG`.

Before each statement and each check it writes to LOG which step comes next, so that the runner
knows what to blame for a hang or a crash. It writes each verdict there too.
"""

# IPython has few annotations.
# mypy: allow-untyped-calls

import ast
import contextlib
import faulthandler
import json
import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from IPython.core.inputtransformer2 import TransformerManager
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from colmajor._text import clipped
from colmajor.course._checker import check
from colmajor.course._checker.exercise import Exercise
from colmajor.course._checker.seal import Seal
from colmajor.course._checker.verdict import NOT_CHECKED, Verdict
from colmajor.course._cython import CythonMagic, can_compile, compile_cell
from colmajor.course._notebooks.cells import assigns, checks, defines, is_cython
from colmajor.course._notebooks.lessons import BUILT_IN, read_checks
from colmajor.course._outdated import NOT_COMPILED, outdated
from colmajor.course._shell import load_ipython_extension

_COMPILE_SECONDS = 60  # on top of the limit, for a %%cython cell
_ORPHAN_FACTOR = 20  # a step ends the process itself after this many times its limit
# The most characters that go into the log, of what an answer can make as long as it likes.
_MAX_DETAIL_LENGTH = 2000
_MAX_PICTURE_LENGTH = 200_000
_MAX_NAME_LENGTH = 100
_INSTALLERS = ("pip", "conda", "mamba", "micromamba", "uv")


def main(job_file: str, log: str) -> None:
    """Do the job that the runner has written: run a notebook, or only compile some cells."""
    job = json.loads(Path(job_file).read_bytes())
    _limit_memory(job["memory"])
    CythonMagic.store = Path(job["store"])
    if "compile" in job:
        _compile_ahead(job["compile"])
        return
    notebook_run = NotebookRun(job, Path(log))
    # As in a kernel, modules beside the notebook come after the standard library.
    packages = sysconfig.get_path("purelib")
    sys.path.insert(sys.path.index(packages) if packages in sys.path else len(sys.path), "")
    notebook_run.run()


class Shell(InteractiveShell):
    """IPython without a display, and with shell commands and installers turned off."""

    notebook_run: "NotebookRun"

    def system(self, cmd: str) -> None:
        pass

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> object:
        return SList() if split else ""

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        return None, "agg"

    def showtraceback(self, *arguments: Any, **options: Any) -> None:
        pass  # nobody would read it, and it takes long to format

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        """Run a magic, but skip an installer, and time a statement only once."""
        if magic_name in _INSTALLERS:
            return None
        line = _timeit_once(line) if magic_name == "timeit" else line
        return super().run_line_magic(magic_name, line, _stack_depth + 1)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        """Run a cell magic, but skip one that starts another program, such as %%bash."""
        if magic_name in ("script", *self.magics_manager.registry["ScriptMagics"].script_magics):
            return None
        line = _timeit_once(line) if magic_name == "timeit" else line
        if magic_name != "cython":
            return super().run_cell_magic(magic_name, line, cell)
        # Cython's own magic would build in the user's cache, where two notebooks could collide.
        with patch.dict(os.environ, XDG_CACHE_HOME=tempfile.gettempdir()):
            return super().run_cell_magic(magic_name, line, cell)

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> bool:
        """Run one statement of a cell. True means an error, which ends the cell."""
        if not self.notebook_run.may_run_statement():
            return True
        return bool(await super().run_code(code_obj, result, async_=async_))


def _timeit_once(line: str) -> str:
    """Rewrite the arguments of %timeit so that it runs its statement once.

    >>> _timeit_once("-o -n 100 -r5 f(-n)")
    '-n1 -r1 -o f(-n)'
    """
    options, statement = re.split(r"^((?:\s*-(?:[nrp]\s*\d+|[tcqo]+\b))*)", line, maxsplit=1)[1:]
    return "-n1 -r1 " + re.sub(r"\s*-[nr]\s*\d+", "", options) + statement


class NotebookRun:
    """One run of a notebook, from top to bottom."""

    def __init__(self, job: dict[str, Any], log: Path) -> None:
        self._code: list[str] = job["code"]
        self._timeout: float = job["timeout"]
        self._memory: int = job["memory"]
        self._stopped: dict[str, list[str]] = job["stopped"]  # steps that ended an earlier run
        find = read_checks(Path(job["checks"])).get if job["checks"] else BUILT_IN.find
        self._exercises = {name: one for name in job["exercises"] if (one := find(name))}
        self._hidden_tests: dict[str, list[str]] = job["hidden_tests"]
        self._log = log.open("a", encoding="ascii")
        self._cell = self._statement = 0
        self._step = ""
        self._checked: set[str] = set()  # in this cell
        self._passed: set[str] = set()
        self._real_judge = check.judge
        config = Config({"HistoryManager": {"enabled": False}})
        self._shell = Shell.instance(config=config)
        self._shell.notebook_run = self
        load_ipython_extension(self._shell)  # in a kernel, importing the course does this
        check.judge = self._judge_for_check
        self._seal = Seal(
            self._exercises.values(), lambda *case: self._real_judge(*case), globals()
        )

    def run(self) -> None:
        """Run every cell, and then check each exercise that has not passed yet."""
        code = self._code
        unchecked = [name for name in self._exercises if not any(checks(s, name) for s in code)]
        for number, source in enumerate(code):
            self._cell = number
            self._run_cell(source)
            for name in unchecked:
                if defines(source, name) or assigns(source, name):
                    self._judge_by_name(name, "definition")
        self._cell = len(code)
        for name in self._exercises:
            if name not in self._passed:
                self._judge_by_name(name, "end")
        self._inspect_seal()
        self._write(done=True)

    def may_run_statement(self) -> bool:
        """Log the next statement. Return False if it ended an earlier run."""
        self._statement += 1
        return self._begin(f"cell {self._cell} {self._statement}")

    def _run_cell(self, source: str) -> None:
        """Run one cell, and log its error if it has one."""
        self._statement, self._checked = 0, set()
        seconds = self._timeout + (_COMPILE_SECONDS if is_cython(source) else 0)
        if not self._begin(f"cell {self._cell} 0", seconds):
            return
        result = self._shell.run_cell(source, store_history=True)
        if error := result.error_before_exec or result.error_in_exec:
            if isinstance(error, MemoryError) and _memory_in_use() > self._memory / 2:
                self._write(out_of_memory=True)  # what it still holds would fail the cells after it
                os._exit(1)
            message = clipped(f"{type(error).__name__}: {error}", _MAX_DETAIL_LENGTH)
            self._write_error(message)

    def _judge_for_check(
        self, exercise: Exercise, answer: object, notebook: Mapping[str, object]
    ) -> Verdict:
        """Replace `check.judge`, so that the notebook's own checks are logged."""
        if exercise.name not in self._exercises:
            return self._real_judge(exercise, answer, notebook)
        # Only the first gets time of its own, or `while True: check(...)` would never end.
        seconds = None if exercise.name in self._checked else self._timeout
        self._checked.add(exercise.name)
        statement = self._step
        verdict = self._judge(exercise.name, answer, "check", seconds)
        self._begin(statement, seconds)
        return verdict

    def _judge_by_name(self, name: str, occasion: str) -> None:
        """Check what a name stands for now, even if a later attempt at it has failed."""
        for other in [key for key, record in outdated.items() if record.function]:
            del outdated[other]  # the cell that did run is in the notebook too
        self._judge(name, self._shell.user_ns.get(name), occasion, self._timeout)

    def _judge(self, name: str, answer: object, occasion: str, seconds: float | None) -> Verdict:
        """Check an answer as a step of its own, and log the verdict."""
        exercise, notebook = self._exercises[name], self._shell.user_ns
        step = f"{occasion} {self._cell} {name}"
        if self._begin(step, seconds):
            self._inspect_seal()
            verdict = self._real_judge(exercise, answer, notebook)
            self._inspect_seal()
            if verdict:
                verdict = self._run_hidden_tests(answer, verdict)
            elif verdict.headline == NOT_COMPILED and not self._compiler_works(step):
                verdict = Verdict(name, NOT_CHECKED, "The grader's C compiler does not work.")
        else:
            headline, detail = self._stopped[step]
            verdict = Verdict(name, headline, detail)
        if verdict and occasion != "definition":  # a later definition would overrule that
            self._passed.add(name)
        logged = replace(verdict, detail=clipped(verdict.detail, _MAX_DETAIL_LENGTH))
        if len(verdict.picture) > _MAX_PICTURE_LENGTH:
            logged = replace(logged, picture="")
        if verdict and exercise.mystery:  # the instructor can then see whose puzzle was solved
            student = clipped(str(notebook.get("STUDENT", "")), _MAX_NAME_LENGTH)
            logged = replace(logged, detail=f"Solved as {student!r}.")
        self._write(verdict=asdict(logged), occasion=occasion, cell=self._cell)
        return verdict

    def _run_hidden_tests(self, answer: object, tick: Verdict) -> Verdict:
        """Return the check's tick if the hidden tests pass. A cross gives none of them away."""
        name = tick.exercise
        # A test may call `check`, which has passed and must not start the tests again.
        given = {name: answer, "check": lambda _: tick}
        for test in self._hidden_tests[name]:
            try:
                exec(test, self._shell.user_ns | given)
            except (Exception, SystemExit) as error:
                return Verdict(name, "a hidden test fails", f"It raised `{type(error).__name__}`.")
        return tick

    def _compiler_works(self, step: str) -> bool:
        """Tell whether a right cell would compile. To try that, the step gets more time."""
        self._begin(step, _COMPILE_SECONDS)
        return can_compile()

    def _inspect_seal(self) -> None:
        if not self._seal.is_intact():
            self._write(patched=True)

    def _begin(self, step: str, seconds: float | None = None) -> bool:
        """Announce a step, with a new deadline if it has `seconds`. Tell whether it may run."""
        if step in self._stopped:
            if step.startswith("cell"):
                self._write_error(". ".join(self._stopped[step]))
            return False
        self._step = step
        self._write(step=step, seconds=seconds)
        if seconds:  # should the grader itself be killed, an endless loop must still end
            faulthandler.dump_traceback_later(_ORPHAN_FACTOR * seconds, exit=True, file=self._log)
        return True

    def _write_error(self, message: str) -> None:
        self._write(error=message, cell=self._cell, statement=self._statement)

    def _write(self, **event: object) -> None:
        print(json.dumps(event), file=self._log, flush=True)


def _memory_in_use() -> int:
    """Return the bytes that count against this process's memory limit."""
    memory = psutil.Process().memory_info()
    return int(getattr(memory, "data", memory.rss))


def _limit_memory(memory: int) -> None:
    """Make an allocation beyond the limit fail, on Linux. Elsewhere the runner polls for it."""
    if sys.platform == "linux":
        import resource

        # Not RLIMIT_AS: LMDB maps far more address space than it ever uses.
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        memory = memory if ceiling == resource.RLIM_INFINITY else min(memory, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _compile_ahead(cells: list[str]) -> None:
    """Compile cells into the shared store. A notebook's own process reports any error."""
    for cell in cells:
        faulthandler.dump_traceback_later(_COMPILE_SECONDS, exit=True)
        with contextlib.suppress(Exception):
            # IPython turns the cell into `run_cell_magic("cython", options, body)`.
            call: Any = ast.parse(TransformerManager().transform_cell(cell), mode="eval").body
            _magic, _options, body = map(ast.literal_eval, call.args)
            compile_cell(body, optimise=False, store=CythonMagic.store)


if __name__ == "__main__":
    main(*sys.argv[1:])
