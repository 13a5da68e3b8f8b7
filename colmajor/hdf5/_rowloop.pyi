from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

def bind(table: Mapping[str, object]) -> bool: ...
def read_rows(
    dataset: int,
    item_type: int,
    file_space: int,
    memory_space: int,
    data: NDArray[np.uint8],
    num_rows: int,
    num_columns: int,
    offset_x: int,
    offset_y: int,
) -> None: ...
