"""Run one submission in a process and a folder of its own, under limits of time and memory.

This guards a batch against accidents. It is no sandbox: the code runs with the grader's rights.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from colmajor._text import byte_size
from colmajor.course._submissions import Submission
from colmajor.course._verdict import Verdict

_GLANCE = 0.02  # seconds between two looks at the process
_START_UP = 5  # seconds on top of the limit for the first exercise, which pays for the imports


@dataclass(frozen=True)
class Runner:
    timeout: float  # seconds for each exercise
    memory: int  # bytes
    shared: Path | None = None  # Cython's support code, compiled once for the whole class
    cancelled: threading.Event = field(default_factory=threading.Event)

    def run(self, submission: Submission) -> list[Verdict]:
        """Return a verdict for each exercise. After a hang or a crash a new process goes on."""
        names = [exercise.name for exercise in submission.exercises]
        if submission.fault:
            return [Verdict(name, submission.fault) for name in names or [""]]
        verdicts: list[Verdict] = []
        while len(verdicts) < len(names) and not self.cancelled.is_set():
            with tempfile.TemporaryDirectory(prefix="colmajor-", ignore_cleanup_errors=True) as tmp:
                verdicts += self._attempt(submission, names[len(verdicts) :], Path(tmp))
        return verdicts

    def _attempt(self, submission: Submission, names: list[str], home: Path) -> list[Verdict]:
        """Judge exercises until one stops the process. That one fails."""
        job = {
            "cells": submission.cells,
            "exercises": names,
            "timeout": self.timeout,
            "memory": self.memory,
            "shared": self.shared and str(self.shared),
        }
        (home / "job").write_text(json.dumps(job), encoding="ascii")
        report = home / "verdicts"
        report.touch()
        process = _start(home / "job", report, home / "scratch")
        try:
            headline, detail = self._watch(process, report, names)
        finally:
            _stop(process)
        verdicts = _read(report, names)
        if len(verdicts) < len(names):
            verdicts.append(Verdict(names[len(verdicts)], headline, detail))
        return verdicts

    def _watch(
        self, process: "subprocess.Popen[bytes]", report: Path, names: list[str]
    ) -> tuple[str, str]:
        """Wait until the process is done or must be stopped, and word why."""
        done, deadline = 0, time.monotonic() + self.timeout + min(_START_UP, self.timeout)
        while not self.cancelled.wait(_GLANCE):
            if (code := process.poll()) is not None:
                cause = signal.strsignal(-code) if code < 0 else f"Exit code {code}"
                return "the answer crashes Python", f"{cause}."
            if (count := len(_read(report, names))) == len(names):
                break
            if count > done:
                done, deadline = count, time.monotonic() + self.timeout
            if time.monotonic() > deadline:
                return "the answer takes too long", f"The limit is {self.timeout:g} s."
            if _resident(process) > self.memory:
                return "the answer takes too much memory", f"The limit is {byte_size(self.memory)}."
        return "grading was interrupted", ""


def _start(job: Path, report: Path, scratch: Path) -> "subprocess.Popen[bytes]":
    scratch.mkdir()
    environment = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch))
    environment |= {"MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "colmajor.course._worker", job, report],
        cwd=scratch,
        env=environment,
        stdin=subprocess.DEVNULL,  # so that input() fails at once
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Kill the process and whatever it started."""
    with contextlib.suppress(OSError, psutil.Error):
        if sys.platform == "win32":
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def _resident(process: "subprocess.Popen[bytes]") -> int:
    try:
        family = [psutil.Process(process.pid)]
        if sys.platform == "win32":  # a virtual environment's python.exe only starts the real one
            family += family[0].children()
        return sum(int(member.memory_info().rss) for member in family)
    except psutil.Error:
        return 0


def _read(report: Path, names: list[str]) -> list[Verdict]:
    """Return the verdicts so far. The last line may be half written."""
    verdicts = []
    with contextlib.suppress(OSError, ValueError, TypeError):
        for name, line in zip(names, report.read_bytes().splitlines(), strict=False):
            exercise, headline, detail = map(str, json.loads(line))
            if exercise != name:
                break
            verdicts.append(Verdict(name, headline, detail))
    return verdicts
