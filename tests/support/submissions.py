"""Notebooks as students hand them in."""

import json

from colmajor.course._answers import code_cells
from colmajor.course._lessons import LESSONS

BYTES = LESSONS[0]
NAMES = [exercise.name for exercise in BYTES.exercises]


def solved(**replacements):
    """The code of lesson 1 with the model answers, but for the cells that are replaced."""
    cells = code_cells(BYTES.notebook)
    for name, source in replacements.items():
        (index,) = (i for i, cell in enumerate(cells) if cell.startswith(f"def {name}("))
        cells[index] = source
    return cells


def hand_in(path, cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [{"cell_type": "code", "source": source, "outputs": []} for source in cells]
    path.write_text(json.dumps({"cells": cells, "nbformat": 4}), encoding="utf-8")
