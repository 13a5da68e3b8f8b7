"""Read a few parts of a file for `guess`, so that a file of any size takes the same time.

An array is assumed to follow any header and to reach to the end of the file. So every position is
counted back from the end.
"""

from collections import Counter
from functools import cached_property

import numpy as np

from colmajor._memory.dtypes import Array
from colmajor._operations.guess.dtype import PixelFormat, least_bits_per_byte
from colmajor._operations.guess.network import to_ranks
from colmajor._storage.flat import FlatArray
from colmajor._storage.sources import Source

ALIGNMENT = 96  # this many bytes are a whole number of pixels in every pixel format
HEADER_BYTES = 4096  # the longest header that is looked for
_PROBES = 512  # blocks that are read
_BLOCKS = 64  # of those, the ones that make the sample
_BLOCK_BYTES = 8 * ALIGNMENT
_WIDE_BLOCK_BYTES = 32 * ALIGNMENT
_CONSTANT_PERIOD = 24  # a block is constant if it repeats after this many bytes
_RUNS = 2
_RUN_PIXELS = 1 << 19  # a run must hold a few rows
_READ_MEMORY = 1 << 20


class Sample:
    """Small blocks from all over the first `size` bytes of a source, joined as `data`.

    Constant blocks say nothing, and are left out. If all are constant, `data` is empty.
    """

    def __init__(self, source: Source, size: int) -> None:
        self.source, self.size = source, size
        length = min(max(size // _BLOCKS // ALIGNMENT, 1) * ALIGNMENT, _BLOCK_BYTES)
        count = (size - min(size // 8, HEADER_BYTES)) // length  # a header would only mislead
        # Space the blocks evenly. If all of those are constant, crowd them towards the start,
        # where a file that is mostly empty has its content.
        for spacing in (np.linspace, np.geomspace):
            numbers = np.unique(spacing(1, count, _PROBES).round()).tolist()
            starts = [size - (count + 1 - int(number)) * length for number in numbers]
            blocks = {start: source.read(start, length) for start in starts}
            varied = [start for start, block in blocks.items() if not _is_constant(block)]
            if varied:
                break
        self._varied, self._places = varied, _spread(varied, _BLOCKS)
        self.data = b"".join(blocks[start] for start in self._places)

    @cached_property
    def wide(self) -> bytes:
        """A larger sample, in which rare values show: all varied blocks, with what follows each."""
        ends = zip(self._varied, [*self._varied[1:], self.size], strict=True)
        return b"".join(self.source.read(a, min(b - a, _WIDE_BLOCK_BYTES)) for a, b in ends)

    @cached_property
    def bits_per_byte(self) -> float:
        """The bits to which a byte of `data` compresses at best."""
        return least_bits_per_byte(self.data)

    def text(self) -> str:
        """Return `data` decoded if it looks like text, and otherwise "".

        Text has spaces, commas or line ends, and next to no control characters.
        """
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            text = self.data.decode(encoding, "replace")
            counts = Counter(text)
            gaps = sum(counts[c] for c in " ,\t\n")
            controls = sum(n for c, n in counts.items() if c < " " and c not in "\t\n\f\r\x1b")
            # "!" is the byte after the space, so numbers near 32 give about as many of both.
            if gaps > len(text) / 200 + 10 * counts["!"] and controls < len(text) / 1000:
                return text
        return ""

    def long_runs(self, pixel_format: PixelFormat) -> dict[int, Array]:
        """Return a few long runs of pixels, as `grey_ranks`, in which to look for rows.

        The key of each is the number of pixels between its end and the end of the file.
        """
        size, found = pixel_format.pixel_bytes, {}
        length = min(self.size // size, _RUN_PIXELS) * size
        for place in _spread(self._places, min(_RUNS, round(self.size / length))):
            start = min(max(place - length // 2, 0), self.size - length)
            after, spare = divmod(self.size - length - start, size)
            found[after] = grey_ranks(pixel_format.pixels(self.source.read(start + spare, length)))
        return found

    def pixels(
        self, pixel_format: PixelFormat, offset: int, row: int, rows: range, columns: range
    ) -> Array:
        """Read some rows × columns × channels, if rows of `row` pixels begin at `offset`."""
        shape = (self.size - offset) // (row * pixel_format.pixel_bytes), row, pixel_format.channels
        axes = [rows, columns, range(pixel_format.channels)]
        out = np.empty([len(axis) for axis in axes], pixel_format.dtype)
        array = FlatArray(self.source, offset, shape, pixel_format.dtype)
        array.read_selection(out, axes, (), _READ_MEMORY, threads=1)
        return out


def grey_ranks(pixels: Array) -> Array:
    """Return each pixel's rank by brightness, from 0 to 1. The channels are the last axis."""
    with np.errstate(all="ignore"):
        channels = [channel.astype(float) for channel in np.moveaxis(pixels, -1, 0)]
        return to_ranks(np.sum(channels, axis=0))


def _is_constant(block: bytes) -> bool:
    """Return whether a block repeats one pixel."""
    return block[_CONSTANT_PERIOD:] == block[:-_CONSTANT_PERIOD]


def _spread(places: list[int], most: int) -> list[int]:
    """Return at most `most` of the places, evenly spread."""
    count = min(most, len(places))
    return [places[(2 * n + 1) * len(places) // (2 * count)] for n in range(count)]
