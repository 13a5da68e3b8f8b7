"""Caffe's databases: make one from IDX files, and read any back.

>>> import numpy as np
>>> import colmajor as cm
>>> cm.idx.write("images", np.zeros((3, 28, 28), np.uint8))
>>> cm.idx.write("labels", np.array([7, 2, 1], np.uint8))
>>> cm.caffe.convert_mnist("images", "labels", "digits_lmdb")
3
>>> with cm.caffe.open("digits_lmdb") as db:
...     db["00000000"]
Datum(channels=1, height=28, width=28, data=<784 bytes>, label=7)
"""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.caffe._convert import convert_mnist
    from colmajor.caffe._database import Database, open
    from colmajor.caffe._datum import Datum
    from colmajor.caffe._format import FORMAT as FORMAT
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__ = ["Database", "Datum", "convert_mnist", "open"]
