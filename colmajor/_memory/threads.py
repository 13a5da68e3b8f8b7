"""Share work among threads. The kernels release the GIL, so Python threads run in parallel."""

import contextvars
import operator
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")

_MAX_DEFAULT_THREADS = 8  # by then memory is the limit, not the cores
_WAIT_SECONDS = 0.1


def core_count() -> int:
    """Count the cores that this process may use. A container or a batch job may limit them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(threads: int | None) -> int:
    """Check a `threads=` argument and return it, or return the default for None."""
    if threads is None:
        return min(core_count(), _MAX_DEFAULT_THREADS)
    if operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    return operator.index(threads)


def for_each(items: Iterable[Item], work: Callable[[Item], object], threads: int) -> None:
    """Call `work(item)` for every item, on `threads` threads. If that is one, it is the caller's.

    Each thread takes the next item when it is free. After an error or Ctrl-C no further item is
    started, and all work has stopped by the time that the exception leaves this function.
    """
    pending = iter(items)
    items_lock = threading.Lock()
    stop = threading.Event()
    errors: list[BaseException] = []
    finished: queue.SimpleQueue[None] = queue.SimpleQueue()

    def work_through_items() -> None:
        while not stop.is_set():
            with items_lock:
                try:
                    item = next(pending)
                except StopIteration:
                    return
            work(item)

    def run_thread(number: int, is_running: threading.Lock) -> None:
        with is_running:
            try:
                _pin_to_own_cores(number, threads)
                if not stop.is_set():
                    work_through_items()
            except BaseException as error:
                errors.append(error)
                stop.set()
        finished.put(None)

    if threads <= 1 or sys.platform == "emscripten":  # a browser cannot start threads
        work_through_items()
        return
    # Each thread holds a lock while it runs, and we wait for those. Ctrl-C inside Thread.start or
    # Thread.join would leave it unknown whether a thread is still running.
    running = [threading.Lock() for _ in range(threads)]
    try:
        for number, is_running in enumerate(running):
            context = contextvars.copy_context()  # carries np.errstate over
            arguments = run_thread, number, is_running
            threading.Thread(target=context.run, args=arguments, name="colmajor").start()
        for _ in running:
            _wait_for_one(finished)
    finally:
        stop.set()
        while running:
            try:
                with running[-1]:
                    running.pop()
            except KeyboardInterrupt as interrupt:  # the caller's buffers are still being written
                errors.append(interrupt)
    if errors:
        raise errors[0]


def _pin_to_own_cores(number: int, threads: int) -> None:
    """Give this thread its own share of the cores.

    A scheduler that saves power may leave all our threads on one core for a tenth of a second,
    by which time the work is done.
    """
    if hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            if share := sorted(os.sched_getaffinity(0))[number::threads]:
                os.sched_setaffinity(0, share)  # 0 is this thread, not the process


def _wait_for_one(finished: queue.SimpleQueue[None]) -> None:
    """Wait until one more thread has finished.

    It waits in short steps: on Windows, or if a worker gets the signal, Ctrl-C ends no wait.
    """
    while True:
        with suppress(queue.Empty):
            return finished.get(timeout=_WAIT_SECONDS)
