import numpy as np
from numpy.typing import NDArray

def read_runs(
    file: int, offsets: NDArray[np.int64], length: int, out: NDArray[np.uint8]
) -> int: ...
def fletcher32(data: NDArray[np.uint8]) -> int: ...
