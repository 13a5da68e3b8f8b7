"""Change an array's order within its own memory.

To go from C order to F order is to reverse the axes. Single items could be moved along the cycles
of that permutation, but each would cost a trip to memory. So a tall matrix takes three steps:

1. Each band of rows is transposed through the scratch. Its columns are then long runs.
2. The runs move along their cycles, until those of each column have met.
3. If some rows did not fill a band, the columns are moved apart to let them in.

A wide matrix takes the same steps backwards, and a square one only swaps tiles. An array with more
axes is a matrix whose sides are groups of axes.
"""

from __future__ import annotations

import math
import mmap
import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import numpy as np

from colmajor._memory.blocks import memory_budget
from colmajor._memory.copy import BYTES_PER_THREAD
from colmajor._memory.dtypes import Array
from colmajor._memory.kernel._cycles import follow_cycles
from colmajor._memory.kernel._kernel import set_strides, strided_copy
from colmajor._memory.strides import check_order, contiguous_strides
from colmajor._memory.tensors import from_tensor
from colmajor._memory.threads import for_each, thread_count

Shape = tuple[int, ...]
Item = TypeVar("Item")

_MEMORY = 24 << 20  # with the threads and their tiles, the call stays within 32 MiB
_SHORT_RUN = 512  # bytes; shorter runs spend their time waiting for memory
_LONG_RUN = 1024  # longer runs gain less than their thicker bands lose by leaving the cache
_CACHED_BYTES = 512 << 10  # stays in a core's cache, and is worth a call from Python


def reorder_in_place(
    a: Array,
    order: Literal["C", "F"] = "F",
    *,
    memory: int | None = None,
    threads: int | None = None,
) -> Array:
    """Put `a` in another order, in the memory that it has now.

    Afterwards `a` has the same shape and values, and new strides. Any *other* array over that
    memory keeps its strides while the bytes move under it, and so shows the values in the wrong
    places. An array that is in that order already is left alone.

    Ctrl-C takes effect once the work has been finished and undone, so `a` is then as it was. So
    does any signal whose handler raises.

    Parameters
    ----------
    a : ndarray or torch.Tensor
        Writable, and contiguous in C or F order. A memory map is refused: for a .npy file, use
        `npy.reorder`. So is a masked array.
    order : {"F", "C"}
        The default is column-major.
    memory : int, optional
        Bytes of scratch. By default the call needs less than 32 MiB in all. Very little is slow.
    threads : int, optional
        The default is one a core, up to eight.

    Returns
    -------
    ndarray
        `a` itself. Of a tensor, a NumPy view.

    See Also
    --------
    copy : Make a copy in another order, which is faster but needs twice the memory.
    colmajor.npy.reorder : Do the same for a .npy file.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> a = np.array([[1, 2, 3], [4, 5, 6]])
    >>> _ = cm.reorder_in_place(a)
    >>> a.tolist(), a.flags.f_contiguous
    ([[1, 2, 3], [4, 5, 6]], True)
    >>> a.ravel(order="K").tolist()  # as it now lies in memory
    [1, 4, 2, 5, 3, 6]
    """
    check_order(order)
    memory, threads = memory_budget(memory, _MEMORY), thread_count(threads)
    array: Array = from_tensor(a)
    _check_array(array)
    if array is not a and not hasattr(a, "as_strided_"):
        raise TypeError(f"the strides of this {type(a).__name__} cannot change: use colmajor.copy")
    is_in_order = array.flags.f_contiguous if order == "F" else array.flags.c_contiguous
    if is_in_order:
        return array
    stored = np.asarray(array if order == "F" else array.T)  # in C order
    data = np.ndarray(array.nbytes, np.uint8, stored)
    shape = tuple(length for length in stored.shape if length > 1)
    # Each further thread takes a share of the scratch, and so shortens the runs.
    least_per_thread = min(shape[0], shape[-1]) * _SHORT_RUN // 2
    threads = max(min(threads, array.nbytes // BYTES_PER_THREAD, memory // least_per_thread), 1)
    reverser = _AxisReverser(np.empty(min(memory, array.nbytes), np.uint8), threads)

    def reorder(stored_shape: Shape, new_order: str) -> None:
        if array.nbytes:  # an item may have no bytes
            reverser.reverse(data, stored_shape)
        set_strides(array, contiguous_strides(array.shape, array.itemsize, new_order))
        if array is not a:  # PyTorch counts strides in items. Autograd does not watch `data`.
            tensor: Any = a
            tensor.data = tensor.data.as_strided(a.shape, contiguous_strides(a.shape, 1, new_order))

    old_order = "C" if order == "F" else "F"
    _all_or_nothing(lambda: reorder(shape, order), lambda: reorder(shape[::-1], old_order))
    return array


def _check_array(a: object) -> None:
    """Raise unless `a` is an array whose bytes may be rearranged."""
    if not isinstance(a, np.ndarray):
        raise TypeError(f"a must be a NumPy array, not {type(a).__name__}")
    if hasattr(a, "soften_mask"):  # naming np.ma would import it
        raise TypeError("a masked array would lose its mask: reorder its `data` and its `mask`")
    owner: object = a
    while owner is not None:
        if isinstance(owner, mmap.mmap):
            raise ValueError(
                "a is a memory map, and its file would no longer match its header: "
                "use colmajor.npy.reorder for the file, or colmajor.copy for a copy in memory"
            )
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if not a.flags.writeable:
        raise ValueError("a is read-only: use colmajor.copy")
    if not (a.flags.c_contiguous or a.flags.f_contiguous):
        raise ValueError("a is contiguous in neither C nor F order: use colmajor.copy")


def _all_or_nothing(do: Callable[[], None], undo: Callable[[], None]) -> None:
    """Call `do` with signals held back. If a handler then raises, as Ctrl-C's does, call `undo`."""
    if threading.current_thread() is not threading.main_thread():  # where all handlers run
        do()
        return
    installed = {int(number): signal.getsignal(number) for number in signal.valid_signals()}
    handlers = {number: handler for number, handler in installed.items() if callable(handler)}
    held: set[int] = set()
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: held.add(number))
        do()
        try:
            while held:
                number = held.pop()
                handlers[number](number, None)
        except BaseException:
            undo()
            raise
    finally:
        for number in sorted(handlers, key=lambda n: n == signal.SIGINT):  # Ctrl-C's comes last
            signal.signal(number, handlers[number])


class _AxisReverser:
    """Reverses an array's axes in place, with a fixed amount of scratch memory.

    `data` is always flat bytes, so its length and a shape tell the size of an item.
    """

    def __init__(self, scratch: Array, threads: int) -> None:
        self.scratch = scratch
        self.threads = threads
        self.per_thread = len(scratch) // threads

    def reverse(self, data: Array, shape: Shape) -> None:
        """Turn `data` from C order into F order."""
        if len(shape) < 2:
            return
        itemsize = len(data) // math.prod(shape)
        if len(data) <= self.per_thread:
            self.reverse_each(data, shape, itemsize)
        elif itemsize >= _SHORT_RUN or 2 * min(shape[0], shape[-1]) * itemsize > self.per_thread:
            # The items are long runs already, or the scratch has no space for a band.
            follow_cycles(data, shape, self.scratch)
        elif shape == (shape[0], shape[0]):
            self.transpose_square(_as_items(data, shape, itemsize))
        else:
            # Treat it as a matrix whose short side is its first few axes, or its last few. The
            # other axes are reversed in a pass of their own, with the short side as their item.
            front, back = self.short_side(shape), self.short_side(shape[::-1])[::-1]
            if self.short_side_score(back, shape) >= self.short_side_score(front, shape):
                self.reverse(data, shape[: -len(back)])
                self.transpose_tall(data, back, itemsize)
            else:
                self.transpose_wide(data, front, itemsize)
                self.reverse(data, shape[len(front) :])

    def short_side(self, shape: Shape) -> Shape:
        """Return as many leading axes as a band of long runs can span: at least one, never all."""
        count, most_runs = 1, self.per_thread // _SHORT_RUN
        while count < len(shape) - 1 and math.prod(shape[: count + 1]) <= most_runs:
            count += 1
        return shape[:count]

    def short_side_score(self, side: Shape, shape: Shape) -> tuple[int, int]:
        """Rate these axes as the matrix's short side. A higher score is better."""
        length = math.prod(side)
        if length * _SHORT_RUN > self.per_thread:
            return 0, -length  # the runs will be short: the less so the better
        if len(side) < len(shape) - 1:
            return 1, length  # the other axes need a pass too, with this side as their item
        return 2, -length

    def transpose_tall(self, data: Array, row: Shape, itemsize: int) -> None:
        """Turn the shape (many, *row) into (*reversed row, many), by the module's three steps."""
        width = math.prod(row)
        height, bands, end = self.bands(data, width, itemsize)
        self.reverse_each(data[:end], (height, *row), itemsize)
        follow_cycles(data[:end], (bands, width), self.scratch)
        if end < len(data):
            rest = self.scratch[: len(data) - end]
            _reverse_into(rest, data[end:], (-1, *row), itemsize)
            _change_spacing(data, width, end // width, len(data) // width)
            data.reshape(width, -1)[:, end // width :] = rest.reshape(width, -1)

    def transpose_wide(self, data: Array, column: Shape, itemsize: int) -> None:
        """Turn the shape (*column, many) into (many, *reversed column): those steps backwards."""
        height = math.prod(column)
        width, bands, end = self.bands(data, height, itemsize)
        if end < len(data):
            rest = self.scratch[: len(data) - end]
            rest.reshape(height, -1)[...] = data.reshape(height, -1)[:, end // height :]
            _change_spacing(data, height, len(data) // height, end // height)
            _reverse_into(data[end:], rest, (*column, -1), itemsize)
        follow_cycles(data[:end], (height, bands), self.scratch)
        self.reverse_each(data[:end], (*column, width), itemsize)

    def bands(self, data: Array, short_side: int, itemsize: int) -> tuple[int, int, int]:
        """Cut the long side into bands. Return their thickness, their number, and their bytes."""
        line = short_side * itemsize
        lines = len(data) // line
        thickest = min(max(_LONG_RUN // itemsize, _CACHED_BYTES // line), self.per_thread // line)
        # A thinner band that leaves nothing over saves a pass.
        divisors = (n for n in range(thickest, thickest // 2, -1) if lines % n == 0)
        thickness = next(divisors, thickest)
        return thickness, lines // thickness, (lines - lines % thickness) * line

    def reverse_each(self, data: Array, shape: Shape, itemsize: int) -> None:
        """Reverse the axes of each of the small arrays that lie end to end in `data`."""

        def through_scratch(band: Array, scratch: Array) -> None:
            scratch[: len(band)] = band
            _reverse_into(band, scratch[: len(band)], shape, itemsize)

        self.on_threads(data.reshape(-1, math.prod(shape) * itemsize), through_scratch)

    def transpose_square(self, matrix: Array) -> None:
        """Swap each tile above the diagonal with its mirror image."""
        side = math.isqrt(min(self.per_thread, _CACHED_BYTES) // matrix.itemsize)

        def swap_row_of_tiles(top: int, scratch: Array) -> None:
            for left in range(top, len(matrix), side):
                upper = matrix[top : top + side, left : left + side]
                lower = matrix[left : left + side, top : top + side]
                tile = np.ndarray(lower.shape, lower.dtype, scratch)
                strided_copy(tile, upper.T)
                if left != top:
                    strided_copy(upper, lower.T)
                strided_copy(lower, tile)

        self.on_threads(range(0, len(matrix), side), swap_row_of_tiles)

    def on_threads(self, items: Iterable[Item], work: Callable[[Item, Array], None]) -> None:
        """Call `work(item, scratch)` for each item. Each thread has its own part of the scratch."""
        parts = list(self.scratch[: self.threads * self.per_thread].reshape(self.threads, -1))
        own = threading.local()

        def work_with_own_part(item: Item) -> None:
            if not hasattr(own, "part"):
                own.part = parts.pop()
            work(item, own.part)

        for_each(items, work_with_own_part, self.threads)


def _as_items(data: Array, shape: Shape, itemsize: int) -> Array:
    """View flat bytes as an array of opaque items."""
    return data.view(f"V{itemsize}").reshape(shape)


def _reverse_into(target: Array, source: Array, shape: Shape, itemsize: int) -> None:
    """Copy flat bytes that hold an array of `shape` to `target`, with its axes reversed."""
    reversed_view = _as_items(source, shape, itemsize).T
    strided_copy(_as_items(target, reversed_view.shape, itemsize), reversed_view)


def _change_spacing(data: Array, count: int, old: int, new: int) -> None:
    """Move `count` runs that begin `old` bytes apart so that they begin `new` bytes apart."""
    view, length = data.data, min(old, new)  # a memoryview copies overlapping bytes with memmove
    # When they move apart, the last must go first, or it would be overwritten.
    for n in reversed(range(count)) if new > old else range(count):
        view[n * new : n * new + length] = view[n * old : n * old + length]
