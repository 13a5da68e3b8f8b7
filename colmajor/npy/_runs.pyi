import numpy as np
from numpy.typing import NDArray

def read_runs(
    fd: int, buffer: NDArray[np.uint8], offsets: NDArray[np.int64], length: int
) -> None: ...
def write_runs(
    fd: int, buffer: NDArray[np.uint8], offsets: NDArray[np.int64], length: int
) -> None: ...
def start_writeback(fd: int) -> None: ...
