"""The process in which one submission runs: `python -m colmajor.course._worker JOB VERDICTS`.

It adds a line to VERDICTS after each exercise, so a crash or a hang loses only the one in hand.
"""

import faulthandler
import json
import sys
from functools import partial
from pathlib import Path

from colmajor.course import _cython
from colmajor.course._answers import Answers
from colmajor.course._lessons import find_exercise


def _limit(memory: int) -> None:
    """On Linux, make an allocation beyond the limit fail. Elsewhere the grader's watch must do."""
    if sys.platform == "linux":
        import resource

        # Not RLIMIT_AS: LMDB maps far more address space than it ever uses.
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        memory = memory if ceiling == resource.RLIM_INFINITY else min(memory, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main(job_file: str, verdicts_file: str) -> None:
    job = json.loads(Path(job_file).read_bytes())
    _limit(job["memory"])
    shared = Path(job["shared"]) if job["shared"] else None
    answers = Answers(job["cells"], partial(_cython.build, optimise=False, shared=shared))
    with open(verdicts_file, "a", encoding="ascii") as verdicts:
        for exercise in filter(None, map(find_exercise, job["exercises"])):
            # Should the grader itself be killed, an endless loop must still end.
            faulthandler.dump_traceback_later(3 * job["timeout"] + 1, exit=True)
            verdict = answers.judge(exercise)
            line = json.dumps([exercise.name, verdict.headline, verdict.detail[:2000]])
            print(line, file=verdicts, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
