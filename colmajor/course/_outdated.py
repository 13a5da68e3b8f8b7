"""Notice the functions that a kernel still holds, though the notebook no longer has their code.

When a cell fails, is rewritten or is deleted, Python keeps what it once defined. `check` would then
give a tick to code that is not on the screen, and that the grader will never see.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from colmajor.course._notebooks.cells import function_names

NOT_RUN = "the answer's cell does not run"
NOT_COMPILED = "the answer's cell does not compile"
COMPILE_ADVICE = (
    "Run its cell, and mend the error that it shows. The cell must start with `%%cython`."
)
_GONE = "the answer's code is no longer in its cell"


class Outdated(NamedTuple):
    """A function that must earn no tick, and the verdict's words for why."""

    function: object  # None if it was removed. Once the name stands for another, all is well
    headline: str
    detail: str


outdated: dict[str, Outdated] = {}  # by name


def first_outdated(values: Mapping[str, object]) -> Outdated | None:
    """Return the record of the first of these global variables that is outdated, if one is."""
    records = ((outdated[name], value) for name, value in values.items() if name in outdated)
    return next((record for record, value in records if record.function is value), None)


def is_compiled_cell(value: object) -> bool:
    """Tell whether a value is a function from a `%%cython` cell, of ours or of Cython's magic."""
    return "cython_function" in type(value).__name__ and str(value.__module__).startswith(
        ("_cell_", "_cython_magic_")
    )


class CellWatcher:
    """Keeps `outdated` current, as one IPython shell runs its cells."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._known = self._own_functions()  # as the last cell left them
        self._made_by: dict[str, dict[str, object]] = {}  # by the cell's id
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def _own_functions(self) -> dict[str, object]:
        """Return the functions and classes that the notebook's cells have defined."""
        return {
            name: value
            for name, value in list(self._shell.user_ns.items())
            if callable(value)
            and (getattr(value, "__module__", "") == "__main__" or is_compiled_cell(value))
        }

    def _before_cell(self, info: Any) -> None:
        """Mark what this cell defined the last time, and what any deleted cell did."""
        request = getattr(self._shell, "parent_header", None) or {}  # only a kernel has one
        for cell in (info.cell_id, *request.get("metadata", {}).get("deletedCells", ())):
            for name, function in self._made_by.pop(cell, {}).items():
                if self._known.get(name) is function:
                    detail = (
                        f"Python still has an earlier `{name}`, from a cell that has since been "
                        f"changed or deleted. Run the cell that defines `{name}` now."
                    )
                    outdated[name] = Outdated(function, _GONE, detail)

    def _after_cell(self, result: Any) -> None:
        """Note what a cell has defined. If it failed, mark what it was to define and did not."""
        before, self._known = self._known, self._own_functions()
        if result is None:  # it was interrupted
            return
        if result.info.cell_id:
            # Running the cell again would not renew a second name for an old function.
            old = {id(one) for one in before.values() if not is_compiled_cell(one)}
            self._made_by[result.info.cell_id] = {
                name: one
                for name, one in self._known.items()
                if id(one) not in old and (one is not before.get(name) or self._names(result, name))
            }
        error = result.error_before_exec or result.error_in_exec
        for name, function in before.items() if error else ():
            if self._known.get(name) is function and self._names(result, name):
                outdated[name] = _after_error(name, function, error)

    def _names(self, result: Any, name: str) -> bool:
        """Tell whether a cell has a `def` of this name. A wrong indent may be why it failed."""
        return name in function_names(result.info.raw_cell, nested=bool(result.error_before_exec))


def _after_error(name: str, function: object, error: BaseException) -> Outdated:
    """Return the record of a function whose cell has failed."""
    if is_compiled_cell(function):
        return Outdated(function, NOT_COMPILED, COMPILE_ADVICE)
    kind = type(error).__name__
    detail = f"The cell that defines `{name}` ended in `{kind}`. Mend it, and run it again."
    return Outdated(function, NOT_RUN, detail)
