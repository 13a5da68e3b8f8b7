"""Rewrite a .npy in the other order, in a fixed amount of memory.

Each thread builds one large block of the target at a time, and writes it in long runs. It fills
the block from pieces of the source that are small enough to stay in the cache between being read
and being transposed, so nearly all of the budget goes to the block.
"""

import math
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Literal

import numpy as np

from colmajor._paths import StrPath, as_path
from colmajor._progress import progress
from colmajor.errors import FormatError
from colmajor.memory import (
    BEYOND_CACHE,
    Block,
    block_count,
    budget,
    check_order,
    copy_into,
    fit_block,
    for_each,
    thread_count,
)
from colmajor.npy._header import Header, checked_header, encode_header, order_of, payload_bytes
from colmajor.npy._payload import Payload, axes_in, blocks_in, shape_of, shrunk
from colmajor.storage import reserve, staged, start_writeback

_MEMORY = 48 << 20
_THREADS = 2  # one transposes while the other writes; more would only make the blocks smaller
_PIECE_BYTES = 1 << 20  # about a second-level cache
_PIECE_DEPTH_BYTES = 256  # of the target's runs, so that a piece fills whole cache lines
_SHORT_RUN_BYTES = 1 << 10  # below this, a read costs more for the call than for its bytes
_LONG_RUN_BYTES = 1 << 18
_CACHED_BYTES = 2 << 30  # a larger source may well come from the disk, which likes long reads too
_COPY_BYTES = 4 << 20

Advance = Callable[[int], object]  # told of each number of bytes done


def reorder(
    src: StrPath,
    dst: StrPath,
    order: Literal["C", "F"] = "C",
    *,
    memory: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write the array of a .npy to another, with its payload in the given order.

    The shape, the dtype and every value stay as they are. The result is the file that `np.save`
    writes for `np.load(src).copy(order)`, but the array is never in memory, and `dst` appears whole
    or not at all. Any bytes that follow the payload are carried over unchanged.

    Parameters
    ----------
    src, dst : str or os.PathLike
        They may be the same file, with `overwrite`. There must be room on the disk for both.
    order : {"C", "F"}
        "C" is row-major: what a reader that ignores `fortran_order` expects.
    memory : int, optional
        The bytes of scratch to use. The default is 48 MiB, for a file of any size.
    overwrite : bool
        Whether to replace `dst` if it exists.

    Raises
    ------
    FormatError
        If `src` is no .npy, is cut off, or holds pickled objects.
    FileExistsError
        If `dst` exists, unless `overwrite` is set.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.save("f.npy", np.array([[1, 2], [3, 4]], "u1", order="F"))
    >>> cm.npy.reorder("f.npy", "c.npy")
    >>> np.fromfile("f.npy", "u1", offset=128), np.fromfile("c.npy", "u1", offset=128)
    (array([1, 3, 2, 4], dtype=uint8), array([1, 2, 3, 4], dtype=uint8))
    """
    check_order(order)
    memory = budget(memory, _MEMORY)
    path = as_path(src)
    # The source is closed before the rename, or Windows could not replace it.
    with ExitStack() as reading:
        source = reading.enter_context(path.open("rb"))
        header = checked_header(source)
        if header.dtype.hasobject:
            cause = "holds Python objects as a pickle, which is never loaded and has no order"
            raise FormatError(path, cause)
        with staged(as_path(dst), overwrite=overwrite) as draft, reading:
            _write(source, header, draft, order, memory)


def _write(source: IO[bytes], header: Header, draft: Path, order: str, memory: int) -> None:
    size = os.fstat(source.fileno()).st_size
    length = payload_bytes(header, size)
    # Axes of length 1 have no part in the layout. Without two others, both orders are the same.
    shape = tuple(side for side in header.shape if side != 1)
    has_order = len(shape) > 1 and 0 not in shape
    head = encode_header(header.dtype, header.shape, has_order and order == "F")
    with draft.open("wb") as target, progress(size - header.data_offset, "reorder") as bar:
        target.write(head)
        done = 0
        if has_order and length and order != order_of(header):
            item = np.dtype((np.void, header.dtype.itemsize))  # so that padding is copied too
            old = Payload(shape, item, order_of(header), header.data_offset)
            new = Payload(shape, item, order, len(head))
            reserve(target.fileno(), len(head) + length)
            target.truncate(len(head) + length)
            if 2 * item.itemsize > memory or item.itemsize >= _LONG_RUN_BYTES:
                _move_items(source, old, target, new, memory, bar.update)
            else:
                _transpose(source, old, draft, new, memory, bar.update)
            done = length
        source.seek(header.data_offset + done)
        target.seek(len(head) + done)
        _copy(source, target, size - header.data_offset - done, memory, bar.update)


def _copy(source: IO[bytes], target: IO[bytes], count: int, memory: int, advance: Advance) -> None:
    buffer = memoryview(bytearray(min(count, memory, _COPY_BYTES)))
    while count:
        filled = source.readinto(buffer[:count])  # type: ignore[attr-defined]
        if not filled:
            raise shrunk(str(source.name))
        target.write(buffer[:filled])
        if filled == _COPY_BYTES:
            start_writeback(target.fileno())
        count -= filled
        advance(filled)


def _move_items(
    source: IO[bytes], old: Payload, target: IO[bytes], new: Payload, memory: int, advance: Advance
) -> None:
    """Elements so large that each is a long run in itself, and may not even fit the budget."""
    target.seek(new.start)
    for element in blocks_in(new.order, new.shape, (1,) * len(new.shape)):
        (offset,), length = old.runs(element)
        source.seek(int(offset))
        _copy(source, target, length, memory, advance)


def _transpose(
    source: IO[bytes], old: Payload, draft: Path, new: Payload, memory: int, advance: Advance
) -> None:
    itemsize = old.dtype.itemsize
    length = math.prod(old.shape) * itemsize
    threads = min(thread_count(None), _THREADS) if min(memory, length) > 4 * _PIECE_BYTES else 1
    share = memory // threads
    piece_items = max(min(_PIECE_BYTES, share // 4) // itemsize, 1)
    block_items = max(min(share - piece_items * itemsize, length // threads) // itemsize, 1)
    block_shape = _block_shape(old, new, block_items)
    piece_shape = fit_block(
        block_shape,
        piece_items,
        (axes_in(new.order, len(new.shape)), max(_PIECE_DEPTH_BYTES // itemsize, 1)),
        (axes_in(old.order, len(old.shape)), piece_items),
        (axes_in(new.order, len(new.shape)), piece_items),
    )
    long_runs = new.run_bytes(block_shape) >= _LONG_RUN_BYTES
    stream = threads * math.prod(block_shape) * itemsize > BEYOND_CACHE
    inner_axes = axes_in(new.order, len(new.shape))[:-1]
    turn = threading.Lock()

    def make_worker() -> Callable[[Block], None]:
        with turn:
            reader = files.enter_context(_reopened(source))
            writer = files.enter_context(draft.open("r+b", buffering=0))
        block_buffer = np.empty(math.prod(block_shape) * itemsize, np.uint8)
        piece_buffer = np.empty(math.prod(piece_shape) * itemsize, np.uint8)

        def work(block: Block) -> None:
            result = new.view(block_buffer, shape_of(block))
            for piece in blocks_in(old.order, result.shape, piece_shape):
                values = old.read(reader, _within(block, piece), piece_buffer)
                copy_into(result[piece], values, stream)
            new.write(writer, block, block_buffer)
            # Short runs share pages with blocks still to come, which would be written twice.
            if long_runs or all(block[axis].stop == new.shape[axis] for axis in inner_axes):
                start_writeback(writer.fileno())
            with turn:
                advance(result.nbytes)

        return work

    with ExitStack() as files:
        threads = min(threads, block_count(new.shape, block_shape))
        for_each(blocks_in(new.order, new.shape, block_shape), make_worker, threads)


def _block_shape(old: Payload, new: Payload, most: int) -> tuple[int, ...]:
    """Long runs on one side mean short ones on the other. Writing gains the more from them."""
    reading, writing = axes_in(old.order, len(old.shape)), axes_in(new.order, len(new.shape))

    def with_reads_of(items: int) -> tuple[int, ...]:
        return fit_block(old.shape, most, (reading, items), (writing, most), (reading, most))

    if math.prod(old.shape) * old.dtype.itemsize <= _CACHED_BYTES:
        block = with_reads_of(max(_SHORT_RUN_BYTES // old.dtype.itemsize, 1))
        if new.run_bytes(block) >= _LONG_RUN_BYTES:
            return block
    return with_reads_of(max(math.isqrt(most) // 2, 1))


def _within(block: Block, piece: Block) -> Block:
    """A piece of a block, as a block of the whole array."""
    return tuple(
        slice(outer.start + inner.start, outer.start + inner.stop)
        for outer, inner in zip(block, piece, strict=True)
    )


def _reopened(file: IO[bytes]) -> IO[bytes]:
    """The same file with a position of its own, as a thread needs on Windows."""
    again = open(file.name, "rb", buffering=0)  # noqa: SIM115 (the caller closes it)
    if not os.path.sameopenfile(file.fileno(), again.fileno()):
        again.close()
        raise FormatError(file.name, "was replaced while it was being read")
    return again
