"""Write the students' copy of the course, and bring it up to date."""

import ast
import contextlib
import errno
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from urllib.parse import unquote

from colmajor._storage.staging import staged
from colmajor._teaching.merge import edition, merge, read_copy, with_record
from colmajor._text import counted
from colmajor.course._notebooks.cells import Notebook, source_of, student_copy
from colmajor.course._notebooks.lessons import BUILT_IN, CHECKS, Course, open_course
from colmajor.course._notebooks.names import set_by
from colmajor.course._notebooks.withheld import given_files, only_checks

# Hidden, so that the grader does not take an old copy for another attempt.
_OLD_COPIES = ".before-update"
_NOTEBOOK_LINK = re.compile(r"\[([^\[\]]*)\]\((?:\./)?([^()#:]+\.ipynb)(?:#[^()]*)?\)")


@dataclass
class HandoutResult:
    """What became of each file, by its name within the folder."""

    folder: Path
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)  # kept, though there is a newer version
    updated: dict[str, Path] = field(default_factory=dict)  # with the old copy
    clashes: dict[str, list[str]] = field(default_factory=dict)  # see `merge`
    failed: dict[str, str] = field(default_factory=dict)  # with the cause
    withheld: list[str] = field(default_factory=list)  # data that these lessons do not name

    def summary(self) -> Iterator[str]:
        """Yield the lines that tell the user what was done."""
        counts = f"{self.folder}: wrote {counted(len(self.written), 'file')}"
        counts += f", updated {len(self.updated)}" if self.updated else ""
        yield f"{counts}, and left {len(self.kept)} as found." if self.kept else f"{counts}."
        for name, copy in self.updated.items():
            yield f"{name}: updated. The old one is {copy}."
            for line in self.clashes.get(name, ()):
                yield f"  The lesson changed a cell that you changed too. Yours is kept: {line}"
        if self.clashes:
            yield "If one of these is open in JupyterLab, choose File > Reload Notebook from Disk."
        for name, cause in self.failed.items():
            yield f"{name}: NOT updated: {cause}."
        if self.withheld:
            yield f"Kept back, as no lesson here shows its name: {', '.join(self.withheld)}."
        if self.outdated:
            yield f"There is a newer version of {', '.join(self.outdated)}."
            yield "Add --update to bring it in. Your work is kept."


def handout(folder: Path, course: Course = BUILT_IN, *, update: bool = False) -> HandoutResult:
    """Write what `folder` lacks of `course`. With `update`, bring the rest up to date."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, not a folder", str(folder))
    if folder.resolve() == course.folder.resolve():
        raise ValueError(f"{folder}: holds the instructor's notebooks; choose another folder")
    sources = {place.as_posix(): source for source, place in course.files()}

    def exists(link: str) -> bool:
        return link in sources or os.path.exists(folder / link)

    # All are derived first, so that a fault in one lesson leaves no partial hand-out.
    files: dict[str, Notebook | bytes] = {
        name: _lesson_to_hand_out(source, exists)
        for name, source in sources.items()
        if source.suffix == ".ipynb"
    }
    files |= given_files(course)
    result = HandoutResult(folder, withheld=[name for name in sources if name not in files])
    for name, new in files.items():
        if not os.path.lexists(folder / name):
            _write_new(folder / name, new if isinstance(new, bytes) else _notebook_bytes(new))
            result.written.append(name)
            continue
        try:
            _refresh(name, new, result, course, update)
        except (OSError, ValueError) as error:  # go on with the other files
            result.kept.append(name)
            if update:
                result.failed[name] = getattr(error, "strerror", None) or str(error)
    return result


def _lesson_to_hand_out(source: Path, exists: Callable[[str], bool]) -> Notebook:
    """Return the student's copy, in which a link to an absent notebook is plain text."""

    def link_or_its_text(link: re.Match[str]) -> str:
        return link[0] if exists(unquote(link[2])) else link[1]

    notebook = student_copy(source)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            text = _NOTEBOOK_LINK.sub(link_or_its_text, source_of(cell))
            cell["source"] = text.splitlines(keepends=True)
    return with_record(notebook)


def _refresh(
    name: str, new: Notebook | bytes, result: HandoutResult, course: Course, update: bool
) -> None:
    """Bring a lesson or a data file up to date, or only note that a lesson is behind."""
    old = (result.folder / name).read_bytes()
    if isinstance(new, bytes):
        if name == CHECKS:
            new = _joined_checks(old, new, result.folder, course, update)
        if old != new and (update or name == CHECKS):
            result.updated[name] = _replace_with_backup(result.folder, name, old, new)
            return
    else:
        notebook = read_copy(old, name)
        is_outdated = edition(notebook) != edition(new)
        if is_outdated and update:
            merged, clashes = merge(new, notebook)
            content = _notebook_bytes(merged)
            result.updated[name] = _replace_with_backup(result.folder, name, old, content)
            result.clashes[name] = clashes
            return
        if is_outdated:
            result.outdated.append(name)
    result.kept.append(name)


def _joined_checks(old: bytes, new: bytes, folder: Path, course: Course, update: bool) -> bytes:
    """Return a folder's checks with those of a course, so that no lesson there lacks its own.

    Where both have a check, `update` says that the new one wins.
    """
    first, second = (new, old) if update else (old, new)
    with contextlib.suppress(ValueError, SyntaxError):  # a damaged file is kept, or replaced
        code = decode_source(first)
        exercises = (open_course(folder) if update else course).exercises
        if missing := {one.name for one in exercises} - set_by(ast.parse(code).body):
            return f"{code}\n\n{only_checks(decode_source(second), missing, after=code)}".encode()
    return first


def _replace_with_backup(folder: Path, name: str, old: bytes, new: bytes) -> Path:
    """Replace a file, but only once a copy of it is safe on disk. Return that copy."""

    def check(target: Path) -> None:
        if target.read_bytes() != old:
            raise ValueError("it was saved meanwhile; run this again")

    backup_name = folder / _OLD_COPIES / name
    candidates = (backup_name.with_stem(f"{backup_name.stem}.{n}") for n in itertools.count(1))
    backup = next(path for path in candidates if not path.exists() or path.read_bytes() == old)
    if not backup.exists():
        _write_new(backup, old)
    with staged(folder / name, overwrite=True, check=check) as draft:
        draft.write_bytes(new)
    return backup


def _write_new(target: Path, content: bytes) -> None:
    """Write a file that does not exist yet, completely or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # A half-written notebook would be kept for ever after, as if it were the student's work.
    with staged(target, overwrite=False) as draft:
        draft.write_bytes(content)


def _notebook_bytes(notebook: Notebook) -> bytes:
    """Return a notebook as the content of an .ipynb file."""
    text = json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")  # which spells a lone surrogate as JSON does
