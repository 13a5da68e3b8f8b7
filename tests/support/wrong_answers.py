"""Plausible wrong answers, each with the headline that the checker must give it."""

import importlib.util
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "course" / "wrong"


def wrong(exercise, headline, *, says=""):
    """Mark a function as a wrong answer. `says` is a phrase that the detail must hold."""
    return lambda function: WrongAnswer(exercise, headline, says, function)


class WrongAnswer:
    def __init__(self, exercise, headline, says, function):
        self.exercise, self.headline, self.says, self.function = exercise, headline, says, function


def load(lesson):
    """Return a lesson's frozen exercise names and its wrong answers."""
    path = FOLDER / f"{lesson.module.lstrip('_')}.py"
    if not path.exists():
        return (), []
    spec = importlib.util.spec_from_file_location(f"wrong{lesson.module}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.NAMES, [item for item in vars(module).values() if isinstance(item, WrongAnswer)]
