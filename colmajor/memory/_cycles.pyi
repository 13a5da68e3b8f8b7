from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def follow_cycles(data: NDArray[Any], shape: Sequence[int], scratch: NDArray[Any]) -> None: ...
