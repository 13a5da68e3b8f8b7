import numpy as np
from numpy.typing import NDArray

def fletcher32(data: NDArray[np.uint8]) -> int: ...
