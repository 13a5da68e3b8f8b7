"""Write the students' copy of the course."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from colmajor.course._folders import DATA, NOTEBOOKS
from colmajor.course._student_copy import student_copy
from colmajor.storage import staged


def handout(folder: Path) -> tuple[list[Path], list[Path]]:
    """Write what `folder` lacks. Return the files written, and those kept as they were."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, not a folder", str(folder))
    if folder.resolve() == NOTEBOOKS.resolve():
        raise ValueError(f"{folder}: holds the instructor's notebooks; choose another folder")
    written, kept = [], []
    for source, target in _contents(folder):
        if os.path.lexists(target):
            kept.append(target)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        # A half-written notebook would be kept for ever after, as if it were the student's work.
        with staged(target, overwrite=False) as draft:
            if source.suffix == ".ipynb":
                text = json.dumps(student_copy(source), indent=1, ensure_ascii=False)
                draft.write_text(text + "\n", encoding="utf-8")
            else:
                shutil.copyfile(source, draft)
        written.append(target)
    return written, kept


def _contents(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each file to hand out, with its place in `folder`."""
    for home, place in ((NOTEBOOKS, folder), (DATA, folder / "data")):
        for source in sorted(home.rglob("*")):
            relative = source.relative_to(home)
            is_hidden = any(part.startswith((".", "__")) for part in relative.parts)
            if source.is_file() and not is_hidden and source.name != "conftest.py":
                yield source, place / relative
