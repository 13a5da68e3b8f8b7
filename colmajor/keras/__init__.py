"""A Keras model's weights as plain arrays, with h5py alone. Nothing in a file is ever executed.

Reads Keras 1 and 2 `.h5` files (a whole model, or weights only), Keras 3's `.weights.h5` and legacy
`.h5`, and `.keras` archives.
"""

from colmajor.keras._export import export_weights
from colmajor.keras._read import read_weights

__all__ = ["export_weights", "read_weights"]
