"""Time and memory of one call."""

import time
import tracemalloc
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def best_time(function: Callable[[], object], *, repeat: int = 3) -> float:
    """Return the shortest of several timings of ``function()``, in seconds.

    Other programs can only add to a timing, so the shortest is the truest.

    Parameters
    ----------
    function : callable
        Called with no arguments.
    repeat : int
        How many times to call it.

    Examples
    --------
    >>> import time
    >>> from colmajor.course import best_time
    >>> best_time(lambda: time.sleep(0.02)) > 0.01
    True
    """
    if repeat < 1:
        raise ValueError(f"repeat must be at least 1, not {repeat}")
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
        del result  # freeing it is no part of the work
    return min(times)


def peak_memory(function: Callable[[], object]) -> int:
    """Return the most memory that ``function()`` held at once, in bytes, its result included.

    This counts what Python and NumPy allocate, on any thread. It does not see the private buffers
    of a C library, such as HDF5's chunk cache, nor mapped files.

    Parameters
    ----------
    function : callable
        Called once, with no arguments.

    Examples
    --------
    >>> import numpy as np
    >>> from colmajor.course import peak_memory
    >>> round(peak_memory(lambda: np.ones(2**20)) / 2**20)
    8
    """
    return with_peak(function)[1]


def with_peak(function: Callable[[], _Result]) -> tuple[_Result, int]:
    """Return the result of `function()` and its peak memory."""
    was_tracing = tracemalloc.is_tracing()
    if not was_tracing:
        tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        result = function()
        return result, tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()
