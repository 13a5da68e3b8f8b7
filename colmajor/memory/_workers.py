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
    item at a time. After an error or Ctrl-C no further item is started, and all work has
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

    def assist(busy: threading.Lock) -> None:
        with busy:
            try:
                if not stop.is_set():
                    work()
            except BaseException as error:
                errors.append(error)
                stop.set()

    # We wait for locks, not for threads: Thread.start and Thread.join lose track on Ctrl-C.
    at_work = [threading.Lock() for _ in range(threads - 1)]
    try:
        for busy in at_work:
            context = contextvars.copy_context()  # carries np.errstate over
            threading.Thread(target=context.run, args=(assist, busy), name="colmajor").start()
        work()
    finally:
        stop.set()
        while at_work:
            try:
                with at_work[-1]:
                    at_work.pop()
            except KeyboardInterrupt as interrupt:  # the caller's buffers are still being written
                errors.append(interrupt)
    if errors:
        raise errors[0]
