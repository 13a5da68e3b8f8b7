from typing import Any

from numpy.typing import NDArray

def strided_copy(target: NDArray[Any], source: NDArray[Any], stream: bool = False) -> None: ...
