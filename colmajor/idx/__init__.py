"""Read and write IDX, the format of MNIST, Fashion-MNIST, EMNIST and QMNIST.

>>> import numpy as np
>>> import colmajor as cm
>>> cm.idx.write("labels.gz", np.array([7, 2, 1], np.uint8))
>>> cm.idx.read("labels.gz")
array([7, 2, 1], dtype=uint8)
"""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.idx._document import FORMAT as FORMAT
    from colmajor.idx._fetch import fetch as fetch
    from colmajor.idx._format import Reader as Reader
    from colmajor.idx._read import read
    from colmajor.idx._write import write
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__ = ["read", "write"]
