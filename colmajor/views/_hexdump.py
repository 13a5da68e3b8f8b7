"""`cm.hexdump`: the bytes of a file or an array, as a view."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from colmajor._memory.tensors import from_tensor
from colmajor._system import as_path
from colmajor._text import counted
from colmajor.views._draw import hexlines, markup
from colmajor.views._draw.view import View

_SHOWN_BYTES = 64 * hexlines.LINE_BYTES
_KEPT_BYTES = 16 << 20  # up to this, a dump keeps its bytes, and outlives changes to the file


def hexdump(path_or_bytes: Any, *, offset: int = 0, length: int | None = None) -> View:
    """Show bytes in hexadecimal and as ASCII, sixteen to a line.

    `str()` of the result is exactly what `hexdump -Cv -s offset -n length` prints.
    In Jupyter and at the prompt you see the first 1,024 bytes, and how many are left out.

    Parameters
    ----------
    path_or_bytes : str, os.PathLike, bytes-like or array
        A file, or the bytes themselves. A contiguous array gives its bytes as they lie in memory.
    offset : int, optional
        The first byte to show.
    length : int, optional
        How many bytes to show. By default, all the rest.

    Returns
    -------
    colmajor.views.View

    See Also
    --------
    inspect : Show what the bytes mean.

    Examples
    --------
    >>> import colmajor as cm
    >>> cm.hexdump(b"column-major")
    00000000  63 6f 6c 75 6d 6e 2d 6d  61 6a 6f 72              |column-major|
    0000000c
    """
    offset = operator.index(offset)
    length = None if length is None else operator.index(length)
    hexlines.check_range(offset, length)
    is_path = isinstance(path_or_bytes, str | os.PathLike)
    if length == 0:
        start, data = 0, b""  # hexdump then prints nothing, not even an offset
        if is_path:
            as_path(path_or_bytes).stat()
    elif is_path:
        path = as_path(path_or_bytes).absolute()
        with as_path(path_or_bytes).open("rb") as file:
            start = hexlines.skip(file, offset)
            size = os.fstat(file.fileno()).st_size - start
            size = size if length is None else min(size, length)
            if size > _KEPT_BYTES:

                def read_again() -> Iterator[bytes]:
                    with path.open("rb") as again:
                        hexlines.skip(again, offset)
                        yield from hexlines.read_blocks(again, length)

                return _Hexdump(file.read(_SHOWN_BYTES), start, size, read_again)
            data = _read_rest(file, length)
    else:
        memory = memory_of(from_tensor(path_or_bytes), "hexdump")
        start = min(offset, len(memory))
        data = memory[start:][:length].tobytes()
    return _Hexdump(data[:_SHOWN_BYTES], start, len(data), lambda: [data])


class _Hexdump(View):
    """A view that shows only the first bytes, but whose `str` has all of them.

    `head` is the first of `size` bytes from the offset `start`. `read` gives all, in blocks.
    """

    def __init__(
        self, head: bytes, start: int, size: int, read: Callable[[], Iterable[bytes]]
    ) -> None:
        lines = list(hexlines.format_blocks([head], start))
        omitted = ""
        if size > len(head):
            lines.pop()  # the offset of an end that is not the end
            omitted = (
                f"{counted(size - len(head), 'more byte')} not shown: "
                f"go on with offset={start + len(head)}, or print() this to see all"
            )
        rows = (
            markup.tag("span", address, markup.FAINT) + space + markup.escape(rest)
            for address, space, rest in (line.partition(" ") for line in lines)
        )
        html = markup.div("\n".join(rows), markup.DUMP) + markup.note(omitted)
        text = "\n".join([*lines, f"… {omitted}"] if omitted else lines)
        super().__init__(text, markup.frame(html))
        self._start, self._read = start, read

    def __str__(self) -> str:
        return "\n".join([*hexlines.format_blocks(self._read(), self._start), ""])


def _read_rest(file: IO[bytes], length: int | None) -> bytes:
    """Read up to `length` bytes, and raise ValueError if there are too many to keep.

    A pipe or a device gives no size, and may have no end.
    """
    data = file.read(_KEPT_BYTES + 1 if length is None else min(length, _KEPT_BYTES + 1))
    if len(data) > _KEPT_BYTES:
        raise ValueError(f"{file.name} is a stream: give a length of at most {_KEPT_BYTES:,}")
    return data


def memory_of(source: Any, function_name: str) -> memoryview:
    """Return the bytes of a buffer, or of a contiguous array as they lie in memory.

    `function_name` is that of the caller, for the error message.
    """
    if isinstance(source, np.ndarray | np.generic):
        array = np.asarray(source)
        if array.dtype.hasobject:
            raise TypeError("an array of objects holds addresses, not its values' bytes")
        if not array.flags.forc:
            raise ValueError(
                "this array is not contiguous, so its bytes are not one run in memory: "
                "see them with inspect(array), or dump array.tobytes()"
            )
        return array.ravel("K").view(np.uint8).data if array.nbytes else memoryview(b"")
    try:
        memory = memoryview(source)
    except TypeError:
        kind = type(source).__name__
        raise TypeError(f"{function_name} takes a path or bytes, not {kind}") from None
    return memory.cast("B") if memory.c_contiguous and memory.nbytes else memoryview(bytes(memory))
