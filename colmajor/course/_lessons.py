"""The lessons, and the exercises that belong to each."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from colmajor.course._exercise import Exercise
from colmajor.course._folders import NOTEBOOKS


@dataclass(frozen=True)
class Lesson:
    name: str  # of its notebook
    module: str  # in _exercises

    @property
    def notebook(self) -> Path:
        return NOTEBOOKS / f"{self.name}.ipynb"

    @property
    def exercises(self) -> list[Exercise]:
        """In the order in which the lesson sets them."""
        module = importlib.import_module(f"colmajor.course._exercises.{self.module}")
        return [value for value in vars(module).values() if isinstance(value, Exercise)]


INDEX = "00-index"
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
)


def all_exercises() -> Iterator[Exercise]:
    for lesson in LESSONS:
        yield from lesson.exercises


def find_exercise(name: str) -> Exercise | None:
    return next((exercise for exercise in all_exercises() if exercise.name == name), None)
