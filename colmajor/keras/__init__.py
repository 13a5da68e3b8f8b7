"""A Keras model's weights as plain arrays, with h5py alone. Nothing in a file is ever executed.

Reads Keras 1 and 2 `.h5` files (a whole model, or weights only), Keras 3's `.weights.h5`, its
shards and its legacy `.h5`, and `.keras` archives. All of them are names over HDF5 documents:

    _files       finds the HDF5 files, and the JSON beside them
    _groups      walks one, and checks that each weight is a plain array
    _legacy      reads names and order from attributes,
    _current     or works them out, with `_identify` for layers and `_classes` for weights
    _catalogue   is the result, which `_document` shows and `_weights` reads
"""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.keras._format import FORMAT as FORMAT
    from colmajor.keras._weights import (
        export_weights,
        files_written as files_written,
        list_weights as list_weights,
        read_weights,
    )
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__ = ["export_weights", "read_weights"]
