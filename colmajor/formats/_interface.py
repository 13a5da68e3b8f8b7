"""What a format's reader returns, and the list of the readers that are registered.

A reader only says where things are. _declared.py checks that against the file, and does the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple

from numpy.typing import DTypeLike

START_BYTES = 4096  # what a format is recognised by
_BUILT_IN = [f"colmajor.formats._{name}" for name in ("matlab", "netcdf", "nifti", "fits")]


@dataclass(frozen=True)
class Array:
    """Where an array lies in its file, and what its stored values stand for.

    Parameters
    ----------
    offset : int
        The byte at which the element [0, 0, ...] begins.
    shape : sequence of int
    dtype : dtype
        As it is stored, with its byte order, such as ">f4".
    order : {"C", "F"}
    strides : sequence of int, optional
        In place of `order`: the bytes to step along each axis. They may be negative or leave gaps,
        but each must step over all of the faster axes.
    scale, add : number, optional
        A value is `stored * scale + add`.
    missing : number, optional
        The stored value that stands for NaN.
    value_dtype : dtype, optional
        That of the values. By default it is float64 if they are scaled, and otherwise the stored
        one, or the smallest float that holds it if some may be missing.
    imaginary : Array, optional
        The imaginary parts, if they lie apart from the real ones.
    zlib : (int, int), optional
        The offset and length of a zlib stream. `offset` then counts its unpacked bytes.
    attributes : mapping of str to text, numbers or arrays, optional
        `convert` carries them over. netCDF's, such as `scale_factor`, mean what they do there.
    dimensions : sequence of str
        A name for each axis.
    """

    offset: int
    shape: Sequence[int]
    dtype: DTypeLike
    _: KW_ONLY
    order: Literal["C", "F"] = "C"
    strides: Sequence[int] | None = None
    scale: float | None = None
    add: float | None = None
    missing: float | None = None
    value_dtype: DTypeLike | None = None
    imaginary: Array | None = None
    zlib: tuple[int, int] | None = None
    attributes: Mapping[str, Any] | None = None
    dimensions: Sequence[str] = ()


@dataclass(frozen=True)
class Field:
    """The `length` bytes of a header from `offset` on.

    `inspect`, `browse` and `element_at` show them with their `name` and `meaning`.
    """

    name: str
    offset: int
    length: int
    meaning: str


@dataclass(frozen=True)
class Contents:
    """All that a file holds: what a reader returns.

    Parameters
    ----------
    arrays : mapping of str to Array
        A "/" in a name makes a group. In place of an `Array` there may be a NumPy array, if the
        reader had to decode it, or a sentence that says why this part cannot be read. Such a part
        is listed, and `convert` does not drop it unasked.
    fields : sequence of Field
    attributes : mapping of str to text, numbers or arrays, optional
        Those of the file as a whole.
    dimensions : mapping of str to (int, bool), optional
        The length of each named axis, and whether it can grow.
    sparse : sequence of str
        The groups that are sparse matrices, with the arrays `data`, `ir`, `jc` and `shape`.
    """

    arrays: Mapping[str, Any]
    fields: Sequence[Field] = ()
    _: KW_ONLY
    attributes: Mapping[str, Any] | None = None
    dimensions: Mapping[str, tuple[int, bool]] | None = None
    sparse: Sequence[str] = ()


Reader = Callable[[Any], Contents]


class Registered(NamedTuple):
    """One call of `register`."""

    name: str
    recognises: Callable[[bytes], object]
    reader: Reader


_built_in: dict[str, Registered] = {}
_added: dict[str, Registered] = {}


def register(name: str, recognises: Callable[[bytes], object]) -> Callable[[Reader], Reader]:
    """Add a format to every function and command that takes a file. This is a decorator.

    The function below it is the reader. It gets the file, binary and seekable, and unpacked if it
    is a .gz or .xz. It reads the header, and returns the `Contents`. It need check no size, and any
    error that it raises becomes a `FormatError` with the file's name. To read within a zlib stream,
    `file.unpacked(offset, length)` gives another such file.

    Parameters
    ----------
    name : str
        What `inspect` calls the format. Registering a name again replaces it.
    recognises : callable
        Is given the first 4 KiB of a file that no built-in format claims, and says whether it is
        of this one.

    Returns
    -------
    callable
        The decorator, which returns the reader unchanged.

    Examples
    --------
    >>> from pathlib import Path
    >>> import colmajor as cm
    >>> @cm.formats.register("Tenths", lambda start: start.startswith(b"1/10"))
    ... def tenths(file):
    ...     count = file.read(5)[4]
    ...     values = cm.formats.Array(5, [count], "u1", scale=0.1, missing=255)
    ...     return cm.formats.Contents({"x": values}, [cm.formats.Field("count", 4, 1, str(count))])
    >>> _ = Path("a").write_bytes(b"1/10" + bytes([2, 25, 255]))
    >>> cm.read("a")
    array([2.5, nan])
    """
    if not (isinstance(name, str) and callable(recognises)):
        raise TypeError("register takes a name, and a function that is given a file's first bytes")

    def decorate(reader: Reader) -> Reader:
        formats = _built_in if getattr(reader, "__module__", "") in _BUILT_IN else _added
        formats[name] = Registered(name, recognises, reader)
        return reader

    return decorate


def built_in_formats() -> Iterator[Registered]:
    """Yield the formats of this package that are written on this interface."""
    for module in _BUILT_IN:
        import_module(module)
    yield from _built_in.values()


def added_formats() -> Iterator[Registered]:
    """Yield the formats that this program has registered, and then those of installed packages."""
    load_plugins()
    yield from list(_added.values())


@cache
def load_plugins() -> list[str]:
    """Import each entry point of the group `colmajor.formats`. Return what went wrong."""
    from importlib.metadata import entry_points

    own, failures = dict(_added), []
    for plugin in entry_points(group="colmajor.formats"):
        try:
            plugin.load()
        except (Exception, SystemExit) as error:
            failures.append(f"The plugin {plugin.name!r} could not be loaded: {error!r:.200}")
    _added.update(own)  # a plugin is loaded late, but was installed first
    return failures
