"""Bytes as text, in the canonical layout of `hexdump -C`.

    00000000  93 4e 55 4d 50 59 01 00  76 00 7b 27 64 65 73 63  |.NUMPY..v.{'desc|

Each line holds its offset, sixteen bytes in two groups of eight, and the same bytes as ASCII.
A last line holds the offset of the end.

`colmajor hexdump` needs only this module, and starts quickly because it does not import NumPy.
"""

import os
from collections.abc import Iterable, Iterator
from typing import IO

LINE_BYTES = 16
_BLOCK_BYTES = 1 << 16
_ASCII_OR_DOT = bytes(byte if 0x20 <= byte < 0x7F else ord(".") for byte in range(256))


def as_ascii(data: bytes) -> str:
    r"""Return a character for each byte: itself if it is printable ASCII, and otherwise a dot.

    >>> as_ascii(b"\x93NUMPY")
    '.NUMPY'
    """
    return data.translate(_ASCII_OR_DOT).decode("ascii")


def check_range(offset: int, length: int | None) -> None:
    """Raise ValueError if the offset or the length is negative."""
    if offset < 0:
        raise ValueError(f"offset must not be negative, but is {offset}")
    if length is not None and length < 0:
        raise ValueError(f"length must not be negative, but is {length}")


def hex_lines(
    file: IO[bytes], *, offset: int = 0, length: int | None = None, squeeze: bool = False
) -> Iterator[str]:
    """Stream the lines of `hexdump -C -s offset -n length`, without their line ends.

    With `squeeze`, a run of repeated lines becomes one `*`, as it does without `-v`.

    >>> import io
    >>> print(*hex_lines(io.BytesIO(b"colmajor"), offset=3), sep="\\n")
    00000003  6d 61 6a 6f 72                                    |major|
    00000008
    """
    check_range(offset, length)
    if length != 0:
        start = skip(file, offset)
        yield from format_blocks(read_blocks(file, length), start, squeeze=squeeze)


def skip(file: IO[bytes], offset: int) -> int:
    """Go to `offset`, or to the end if that comes first, and return that position."""
    if offset == 0:
        return 0
    try:
        size = file.seek(0, os.SEEK_END)
    except OSError:  # a pipe
        size = 0
    if size:
        return file.seek(min(offset, size))
    return sum(map(len, read_blocks(file, offset)))


def read_blocks(file: IO[bytes], length: int | None) -> Iterator[bytes]:
    """Read up to `length` bytes, in blocks of whole lines. Only the last may end mid-line."""
    pending = b""
    while length is None or length > 0:
        data = file.read(_BLOCK_BYTES if length is None else min(length, _BLOCK_BYTES))
        if not data:
            break
        if length is not None:
            length -= len(data)
        pending += data
        whole = len(pending) - len(pending) % LINE_BYTES
        if whole:
            yield pending[:whole]
            pending = pending[whole:]
    if pending:
        yield pending


def format_blocks(source: Iterable[bytes], offset: int, *, squeeze: bool = False) -> Iterator[str]:
    """Yield the lines for consecutive blocks, whose first byte lies at `offset`."""
    previous = b""
    starred = False
    for block in source:
        if starred and block == previous * (len(block) // LINE_BYTES):
            offset += len(block)  # a long run of zeros costs one comparison a block
            continue
        # Converting a whole block and slicing the text is faster than converting each line.
        digits, letters = block.hex(" "), as_ascii(block)
        for at in range(0, len(block), LINE_BYTES):
            if squeeze:
                line = block[at : at + LINE_BYTES]
                if line == previous:
                    if not starred:
                        yield "*"
                    starred = True
                    continue
                previous, starred = line, False
            # A byte takes 3 characters, so 8 bytes take 23 without the last space.
            left, right = digits[3 * at : 3 * at + 23], digits[3 * at + 24 : 3 * at + 47]
            yield f"{offset + at:08x}  {left:23}  {right:23}  |{letters[at : at + LINE_BYTES]}|"
        offset += len(block)
    if offset:
        yield f"{offset:08x}"
