"""Try the mutants of a lesson's model answers on their checks."""

import contextlib
import importlib
import json
import multiprocessing
import os
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from colmajor._text import counted
from colmajor.course import _cython
from colmajor.course._check import judge
from colmajor.course._exercise import Exercise
from colmajor.course._folders import scratch
from colmajor.course._lessons import Lesson
from colmajor.course._mutants import Mutant, as_key, definition, mutants

KILLED, SURVIVED, HUNG, CRASHED = "killed", "survived", "hung", "crashed"
_MEMORY = 3 << 30


class Outcome(NamedTuple):
    mutant: Mutant
    fate: str


def try_mutants(lesson: Lesson, names: Collection[str]) -> list[Outcome]:
    """Return the fate of each mutant of these exercises. The lesson runs in another process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_lesson, lesson, names, str(scratch())).result()


def findings(outcomes: list[Outcome], equivalent: set[tuple[str, str]]) -> Iterator[str]:
    """Yield, under its exercise, each survivor that is not listed and each stale entry."""
    survivors = {mutant[:2]: None for mutant, fate in outcomes if fate == SURVIVED}
    lines = [(n, f'{as_key(diff)} = ""') for n, diff in survivors if (n, diff) not in equivalent]
    lines += [
        (name, f"# listed, but no such mutant survives: {diff}")
        for name, diff in sorted(equivalent - survivors.keys())
    ]
    for exercise in dict(lines):
        yield f"[{exercise}]"
        yield from (line for name, line in lines if name == exercise)


def counts(outcomes: list[Outcome], equivalent: set[tuple[str, str]]) -> str:
    fates = Counter(fate for _, fate in outcomes)
    listed = sum(fate == SURVIVED and mutant[:2] in equivalent for mutant, fate in outcomes)
    return (
        f"{counted(len(outcomes), 'mutant')}: {fates[KILLED]:,} failed the check, "
        f"{fates[HUNG] + fates[CRASHED]:,} hung or crashed, {listed:,} listed as equivalent, "
        f"{fates[SURVIVED] - listed:,} survived."
    )


def _run_lesson(lesson: Lesson, names: Collection[str], home: str) -> list[Outcome]:
    os.chdir(home)
    os.environ.update(MPLBACKEND="agg", IPYTHONDIR=home, TMPDIR=home)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    ipython = importlib.import_module("IPython.core.interactiveshell").InteractiveShell
    shell = ipython.instance()
    waiting = [e for e in lesson.exercises if e.name in names and e.unavailable() is None]
    outcomes: list[Outcome] = []
    cells: list[str] = []
    for cell in json.loads(lesson.notebook.read_bytes())["cells"]:
        tags = cell["metadata"].get("tags", [])
        if not waiting or cell["cell_type"] != "code" or "timing" in tags:
            continue
        cells.append("".join(cell["source"]))
        if re.match(rf"check\(.?{waiting[0].name}\b", cells[-1]):
            outcomes += _run_exercise(waiting.pop(0), cells, shell)
        else:
            shell.run_cell(cells[-1])
    if waiting:
        raise ValueError(f"{lesson.name}: no cell checks {waiting[0].name}")
    return outcomes


def _run_exercise(exercise: Exercise, cells: list[str], shell: Any) -> Iterator[Outcome]:
    name, namespace = exercise.name, shell.user_ns
    start = time.process_time()
    if not (verdict := judge(exercise, namespace.get(name), namespace)):
        raise ValueError(f"the model answer fails: {verdict!r}")
    seconds = 3 + 5 * (time.process_time() - start)
    cell = next(cell for cell in reversed(cells) if definition(cell, name))
    candidates = mutants(cell, name)
    is_cython = cell.startswith("%%cython")
    compiled = _compile(cell.partition("\n")[2], candidates) if is_cython else {}

    def passes(mutant: Mutant) -> bool:
        namespace[name] = compiled.get(mutant)
        if not is_cython:
            shell.run_cell(mutant.source)
        return judge(exercise, namespace[name], namespace).passed

    for mutant in candidates:
        yield Outcome(mutant, _fate(passes, mutant, seconds))


def _compile(cell: str, batch: list[Mutant]) -> dict[Mutant, object]:
    """Compile many mutants as one module. If that fails, halve the batch to find the culprits."""
    copies = [re.sub(rf"\b{m.exercise}\b", f"mutant_{n}", m.source) for n, m in enumerate(batch)]
    with contextlib.suppress(_cython.CompileError):
        module = _cython.build("\n".join([cell, *copies]), optimise=False)
        return {mutant: getattr(module, f"mutant_{n}") for n, mutant in enumerate(batch)}
    half = len(batch) // 2
    return _compile(cell, batch[:half]) | _compile(cell, batch[half:]) if half else {}


def _fate(passes: Callable[[Mutant], bool], mutant: Mutant, seconds: float) -> str:
    """Judge in a copy of this process, so that whatever the mutant does goes with the copy."""
    assert sys.platform != "win32"
    import resource

    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
            resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds) + 1))
            signal.alarm(int(20 * seconds))
            os._exit(0 if passes(mutant) else 1)
        finally:
            os._exit(2)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    fates = {0: SURVIVED, 1: KILLED, -signal.SIGXCPU: HUNG, -signal.SIGALRM: HUNG}
    return fates.get(code, CRASHED)
