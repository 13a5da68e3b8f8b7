"""A Keras model's weights as plain arrays, with h5py alone. Nothing in a file is ever executed.

Reads Keras 1 and 2 `.h5` files (a whole model, or weights only), Keras 3's `.weights.h5` and legacy
`.h5`, and `.keras` archives.
"""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.keras._describe import listing as listing
    from colmajor.keras._export import export_weights, files_written as files_written
    from colmajor.keras._format import FORMAT as FORMAT
    from colmajor.keras._read import open_catalogue as open_catalogue, read_weights
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__ = ["export_weights", "read_weights"]
