"""Memory that a thread uses again and again, since fresh pages are slow to come by."""

import math
import threading
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


class Scratch(threading.local):
    """A buffer that is reused from block to block. Each thread has its own, until it ends."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any], order: str) -> NDArray[Any]:
        """Return an array of unset elements, which is valid until this thread's next call."""
        layout: Literal["C", "F"] = "F" if order == "F" else "C"
        if dtype.hasobject:
            return np.empty(shape, dtype, layout)
        size = math.prod(shape) * dtype.itemsize
        if len(self._bytes) < size:
            self._bytes = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._bytes, order=layout)
