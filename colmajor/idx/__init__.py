"""Read and write IDX, the format of MNIST, Fashion-MNIST, EMNIST and QMNIST.

>>> import numpy as np
>>> import colmajor as cm
>>> cm.idx.write("labels.gz", np.array([7, 2, 1], np.uint8))
>>> cm.idx.read("labels.gz")
array([7, 2, 1], dtype=uint8)
"""

from colmajor.idx._read import read
from colmajor.idx._write import write

__all__ = ["read", "write"]
