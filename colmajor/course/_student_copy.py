"""Derive a student's notebook from the instructor's."""

import json
import re
from pathlib import Path
from typing import Any

STUB = "raise NotImplementedError  # Write your answer in place of this line."
SOLUTION = re.compile(r"(?ms)^([ \t]*)### BEGIN SOLUTION\n(.*?)^[ \t]*### END SOLUTION$")


def student_copy(path: Path) -> dict[str, Any]:
    """Return the notebook with stubs for its answers, and with no outputs."""
    notebook: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        if cell["cell_type"] != "code":
            continue
        source = SOLUTION.sub(rf"\1{STUB}", "".join(cell["source"]))
        if re.search("(BEGIN|END) SOLUTION", source):
            raise ValueError(f"{path.name}: a solution's markers are not in pairs")
        cell.update(source=source.splitlines(keepends=True), outputs=[], execution_count=None)
    return notebook
