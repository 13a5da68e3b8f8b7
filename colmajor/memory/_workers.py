"""Share work among threads. The kernels release the GIL, so Python threads run in parallel."""

import contextvars
import operator
import os
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")

_ENOUGH_THREADS = 8  # by then memory is the limit, not the cores


def thread_count(threads: int | None) -> int:
    """Check a `threads=` argument, or choose one."""
    if threads is None:
        if hasattr(os, "sched_getaffinity"):  # the cores that a container or a batch job may use
            return min(len(os.sched_getaffinity(0)), _ENOUGH_THREADS)
        return min(os.cpu_count() or 1, _ENOUGH_THREADS)
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    return operator.index(threads)


def for_each(
    items: Iterable[Item], make_worker: Callable[[], Callable[[Item], object]], threads: int
) -> None:
    """Work through `items` on `threads` threads, of which the caller's is one.

    Each thread calls `make_worker` once, so it can keep buffers of its own, and then takes one
    item at a time. After an error or Ctrl-C no further item is started, and every thread has
    stopped by the time that the exception leaves this function.
    """
    pending = iter(items)
    turn = threading.Lock()
    stop = threading.Event()
    errors: list[BaseException] = []

    def work() -> None:
        worker = make_worker()
        while not stop.is_set():
            with turn:
                try:
                    item = next(pending)
                except StopIteration:
                    return
            worker(item)

    def assist() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
            stop.set()

    assistants = []
    try:
        for _ in range(threads - 1):
            # A copy of the context carries np.errstate over.
            thread = threading.Thread(None, contextvars.copy_context().run, "colmajor", (assist,))
            thread.start()
            assistants.append(thread)
        work()
    finally:
        stop.set()
        for thread in assistants:
            thread.join()
    if errors:
        raise errors[0]
