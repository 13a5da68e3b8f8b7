"""Find compact data, which lies inside its dataset's object header. h5py has no call for it.

A header is a list of messages, which may go on in other blocks:

    version 1   version, 0, count (2), references (4), size (4), padding (4), messages
                a message: type (2), size (2), flags, padding (3), body
    version 2   "OHDR", version, flags, [times (16)], [limits (4)], size, messages, checksum (4)
                a message: type, size (2), flags, [creation order (2)], body
                a further block: "OCHK", messages, checksum (4)
"""

from collections.abc import Iterator
from itertools import islice

from colmajor.hdf5._survey._probe import Probe

_LAYOUT, _CONTINUATION = 0x08, 0x10
_TRACKS_ORDER, _HAS_LIMITS, _HAS_TIMES = 0x04, 0x10, 0x20
_MOST_BLOCKS = 1 << 16  # a damaged header may go round in a circle


def _messages(probe: Probe, address: int) -> Iterator[tuple[int, int]]:
    """The type of each message, and the offset of its body."""

    def number(offset: int, width: int) -> int:
        return int.from_bytes(probe.read(offset, width), "little")

    base, values = probe.superblock.start, probe.superblock.values
    start = base + address
    if probe.read(start, 4) == b"OHDR":
        flags = number(start + 5, 1)
        start += 6 + 16 * bool(flags & _HAS_TIMES) + 4 * bool(flags & _HAS_LIMITS)
        width = 1 << (flags & 3)
        blocks = [(start + width, number(start, width))]
        type_width, prefix, margin = 1, 6 if flags & _TRACKS_ORDER else 4, 4
    else:
        blocks = [(start + 16, number(start + 8, 4))]
        type_width, prefix, margin = 2, 8, 0
    for offset, length in islice(blocks, _MOST_BLOCKS):
        end = min(offset + length, probe.superblock.file_size)
        while offset + prefix <= end:
            kind, body = number(offset, type_width), offset + prefix
            if kind == _CONTINUATION:
                place = base + number(body, values["address width"])
                size = number(body + values["address width"], values["length width"])
                blocks.append((place + margin, size - 2 * margin))
            yield kind, body
            offset = body + number(offset + type_width, 2)


def compact_data(probe: Probe, address: int) -> tuple[int, int] | None:
    """The offset and length of the data in the object header at `address`."""
    for kind, body in _messages(probe, address):
        if kind == _LAYOUT:
            version, rank = probe.read(body, 2).ljust(2)
            # The size follows the version and the class; before version 3, the shape too.
            size_at, width = (body + 2, 2) if version >= 3 else (body + 8 + 4 * rank, 4)
            return size_at + width, int.from_bytes(probe.read(size_at, width), "little")
    return None
