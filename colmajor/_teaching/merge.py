"""Bring a corrected lesson into a student's notebook, and keep the student's work.

A hand-out records, in its metadata, the id and a fingerprint of each cell as it was given. That
tells the student's work from the old lesson. The result has the new lesson's cells in their order,
and each of the student's cells goes with the cell that it replaced or stood beside.
"""

import hashlib
import itertools
import json
import re
import symtable
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import Any

from colmajor.course._notebooks.cells import STUB, Notebook, definitions, parse_notebook, source_of
from colmajor.course._notebooks.names import global_names

# The first release wrote no record. These are the ones that it would have written.
_FIRST_RECORDS = Path(__file__).with_name("first_records.json")
_MAGIC = re.compile(r"(?m)^([ \t]*)[%!].*")
_MIN_SIMILARITY = 0.6  # the share of words that two versions of one cell have in common


@dataclass(eq=False)
class _Cell:
    """A cell of the new lesson or of the student's notebook, and its part in the merge."""

    json: dict[str, Any]
    given_as: str = ""  # the fingerprint that a student's cell had when it was given, if it was
    partner: "_Cell | None" = None  # the cell of the new lesson that a student's cell stands for
    # For a cell of the new lesson: the student's unpaired cells that go above and below it.
    before: list["_Cell"] = field(default_factory=list)
    after: list["_Cell"] = field(default_factory=list)

    @cached_property
    def source(self) -> str:
        return source_of(self.json)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the cell's type and text, ignoring spaces at the ends of lines."""
        lines = [line.rstrip() for line in self.source.strip().splitlines()]
        return _digest([self.json["cell_type"], lines])

    @property
    def is_work(self) -> bool:
        """Whether the student wrote or changed the cell."""
        return self.given_as != self.fingerprint

    @cached_property
    def words(self) -> list[str]:
        return re.findall(r"\w+|\S", self.source)

    @cached_property
    def code(self) -> str:
        return self.source if self.json["cell_type"] == "code" else ""

    @cached_property
    def functions(self) -> set[str]:
        """The names of the top-level functions that Python can call."""
        top_level = [found for found in definitions(self.code) if found.is_top_level and found.name]
        return {found.name for found in top_level if found.keyword in ("def", "cpdef")}

    @cached_property
    def binds(self) -> set[str]:
        """The global names that the cell defines, assigns or imports."""
        return self.functions | self._globals(lambda s: s.is_assigned() or s.is_imported())

    @cached_property
    def uses(self) -> set[str]:
        """The global names that the cell reads."""
        return self._globals(symtable.Symbol.is_referenced)

    def _globals(self, test: Callable[[symtable.Symbol], bool]) -> set[str]:
        """Return the global names that pass a test, or none if the cell does not parse."""
        return global_names(_MAGIC.sub(r"\1pass", self.code), test)


def merge(lesson: Notebook, notebook: Notebook) -> tuple[Notebook, list[str]]:
    """Return `lesson` with the work in `notebook`, and the first line of each clash.

    A clash is a cell that the student and the lesson have both changed.
    """
    new, own_cells = ([_Cell(cell) for cell in source["cells"]] for source in (lesson, notebook))
    given = _record_of(notebook)
    unchanged = {fingerprint for _, fingerprint in given}
    # The lesson's own record serves where an editor has dropped the notebook's.
    new_entries = [entry for entry in _record_of(lesson) if entry[1] not in unchanged]
    _mark_given_cells(own_cells, given + new_entries)
    _keep_needed_cells(own_cells, new)
    _pair_cells(own_cells, new, has_ids=any(c.json.get("id") in dict(given) for c in own_cells))
    _attach_unpaired(own_cells, new)
    _renew_ids(own_cells, taken={cell.json["id"] for cell in new})

    bound = {name for cell in own_cells if cell.is_work for name in cell.binds}
    own_versions = {cell.partner: cell for cell in own_cells}
    cells, clashes = [], []
    for cell in new:
        own_version = own_versions.get(cell)
        cells += [own.json for own in cell.before]
        cells += _resolve(cell, own_version, cell.fingerprint in unchanged, bound)
        cells += [own.json for own in cell.after]
        if own_version and own_version.is_work and cell.fingerprint not in unchanged:
            clashes.append(own_version.source.removeprefix("%%cython").strip().partition("\n")[0])
    metadata = lesson["metadata"] | notebook["metadata"]
    metadata["colmajor_handout"] = lesson["metadata"]["colmajor_handout"]
    return lesson | {"cells": cells, "metadata": metadata}, clashes


def with_record(lesson: Notebook) -> Notebook:
    """Return the lesson with a record, in its metadata, of each cell's id and fingerprint."""
    cells = [_Cell(cell) for cell in lesson["cells"]]
    _renew_ids(cells, taken=set())  # notebooks from before nbformat 4.5 have none
    content = [(c.source, c.json["metadata"].get("tags"), c.json.get("attachments")) for c in cells]
    record = {
        "edition": _digest(content),
        "cells": " ".join(f"{cell.json['id']}:{cell.fingerprint}" for cell in cells),
    }
    metadata = lesson.get("metadata", {}) | {"colmajor_handout": record}
    return lesson | {"cells": [c.json for c in cells], "metadata": metadata, "nbformat_minor": 5}


def read_copy(content: bytes, name: str) -> Notebook:
    """Read a student's copy of the lesson `name`. Raise ValueError if it is no notebook."""
    notebook = parse_notebook(content)
    if notebook is not None:
        with suppress(LookupError, TypeError, AttributeError):  # which a damaged record raises
            metadata = notebook.setdefault("metadata", {})
            if "colmajor_handout" not in metadata:  # it is of the first release
                first = json.loads(_FIRST_RECORDS.read_bytes())
                metadata["colmajor_handout"] = first.get(name, {"edition": "", "cells": ""})
            _record_of(notebook)
            edition(notebook)
            return notebook
    raise ValueError("it is not a Jupyter notebook")


def edition(notebook: Notebook) -> str:
    """Return what identifies the version of the lesson that a notebook began as."""
    return str(notebook["metadata"]["colmajor_handout"]["edition"])


def _record_of(notebook: Notebook) -> list[tuple[str, str]]:
    """Return the id and the fingerprint of each cell, as the hand-out recorded them."""
    entries = notebook["metadata"]["colmajor_handout"]["cells"].split()
    return [entry.rpartition(":")[::2] for entry in entries]


def _mark_given_cells(own_cells: list[_Cell], given: list[tuple[str, str]]) -> None:
    """Set `given_as` on the cells that came with the hand-out.

    They are found by id, or by content where an editor has lost the id.
    """
    left = list(given)
    tests: list[Callable[[_Cell, str, str], bool]] = [
        lambda cell, id_, content: cell.json.get("id") == id_ and cell.fingerprint == content,
        lambda cell, id_, content: cell.json.get("id") == id_,
        lambda cell, id_, content: cell.fingerprint == content,
    ]
    for test, cell in itertools.product(tests, own_cells):
        if not cell.given_as and (entry := next((one for one in left if test(cell, *one)), None)):
            cell.given_as = entry[1]
            left.remove(entry)


def _keep_needed_cells(own_cells: list[_Cell], new: list[_Cell]) -> None:
    """Count an old cell as the student's if their code uses a name that only that cell sets."""
    work = [cell for cell in own_cells if cell.is_work]
    bound = {name for cell in new + work for name in cell.binds}
    needed = {name for cell in work for name in cell.uses} - bound
    for cell in reversed(own_cells):
        if cell.binds & needed:
            cell.given_as = ""
            needed = (needed - cell.binds) | (cell.uses - bound)


def _pair_cells(own_cells: list[_Cell], new: list[_Cell], has_ids: bool) -> None:
    """Set `partner` on the student's cells, the surest pairs first.

    Three scores are tried in turn. For each, a higher number is a better pair, and 0 is no pair.
    """
    answered = {name for cell in own_cells if cell.is_work for name in cell.binds}

    def is_same(own: _Cell, cell: _Cell) -> float:
        """Score a cell that was handed out just as the new lesson has it."""
        # An answer that was written beside an untouched stub takes the stub's place.
        is_spare = not own.is_work and STUB in own.code and own.binds and own.binds <= answered
        return own.given_as == cell.fingerprint and not is_spare

    def answers(own: _Cell, cell: _Cell) -> float:
        """Score an answer to a stub, higher if it was written in a cell of the hand-out."""
        is_answer = own.is_work and STUB in cell.code and own.functions & cell.functions
        if not is_answer:
            return 0
        return 2 if own.given_as else 1

    def resembles(own: _Cell, cell: _Cell) -> float:
        """Score by the same id (3), the same names bound (1 to 2), or similar words (up to 1)."""
        if own.json["cell_type"] != cell.json["cell_type"] or (has_ids and not own.given_as):
            return 0
        if own.given_as and own.json.get("id") == cell.json["id"]:
            return 3
        words = SequenceMatcher(None, own.words, cell.words)
        if own.binds and own.binds == cell.binds:
            return 1 + words.quick_ratio()
        # The two quick ratios are upper bounds, which mostly spare the slow one.
        ratios = (words.real_quick_ratio, words.quick_ratio, words.ratio)
        return words.ratio() if all(ratio() >= _MIN_SIMILARITY for ratio in ratios) else 0

    free = list(new)
    for score in (is_same, answers, resembles):
        pairs = [
            (score(own, cell), own, cell) for own in own_cells if not own.partner for cell in free
        ]
        for points, own, cell in sorted(pairs, key=lambda pair: -pair[0]):
            if points and not own.partner and cell in free:
                own.partner = cell
                free.remove(cell)


def _attach_unpaired(own_cells: list[_Cell], new: list[_Cell]) -> None:
    """Put each unpaired cell of the student's beside its nearest paired neighbour."""
    for previous, gap, following in _unpaired_runs(own_cells):
        # What stands directly above the student's code may be its helper, and must stay above.
        precedes_work = following is not None and following.is_work and bool(following.code)
        for position, cell in enumerate(gap):
            if not cell.is_work:
                continue
            # The distance to each neighbour, in old cells of the lesson.
            above = sum(not other.is_work for other in gap[:position])
            below = sum(not other.is_work for other in gap[position:])
            if following and following.partner and (below < above or (precedes_work and not below)):
                following.partner.before.append(cell)
            elif previous and previous.partner:
                previous.partner.after.append(cell)
            else:
                new[0].before.append(cell)


def _unpaired_runs(
    own_cells: list[_Cell],
) -> Iterator[tuple[_Cell | None, list[_Cell], _Cell | None]]:
    """Yield each run of unpaired cells, between the paired cells on either side of it."""
    previous, gap = None, list[_Cell]()
    for cell in own_cells:
        if cell.partner:
            yield previous, gap, cell
            previous, gap = cell, []
        else:
            gap.append(cell)
    yield previous, gap, None


def _renew_ids(cells: list[_Cell], taken: set[str]) -> None:
    """Give each cell a valid id that is not taken, keeping its own if that will do."""
    for cell in cells:
        id_ = str(cell.json.get("id", ""))
        while id_ in taken or not re.fullmatch(r"[\w-]{1,64}", id_, re.ASCII):
            id_ = _digest([id_, cell.source])
        taken.add(id_)
        cell.json = cell.json | {"id": id_}


def _resolve(
    cell: _Cell, own: _Cell | None, is_unchanged: bool, bound: set[str]
) -> list[dict[str, Any]]:
    """Return what stands in the place of one cell of the new lesson: none, one or both versions.

    `is_unchanged` says that the old lesson had this cell too. `bound` holds the names that the
    student's own cells define.
    """
    is_stub = STUB in cell.code
    is_superseded = bool(cell.binds) and cell.binds <= bound
    if own is None or (not own.is_work and own.fingerprint != cell.fingerprint):
        # A deleted cell comes back, unless it would undo what the student has written elsewhere.
        return [] if is_superseded and (is_stub or is_unchanged) else [cell.json]
    if is_unchanged or own.fingerprint == cell.fingerprint or (is_stub and is_superseded):
        metadata = own.json["metadata"] | cell.json["metadata"]
        return [own.json | {"id": cell.json["id"], "metadata": metadata}]
    return [cell.json, own.json]  # the student's runs last, so it wins


def _digest(value: object) -> str:
    """Return a short hash of a value that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
