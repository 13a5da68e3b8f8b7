from . import (
    caffe as caffe,
    course as course,
    formats as formats,
    hdf5 as hdf5,
    idx as idx,
    keras as keras,
    npy as npy,
    views as views,
)
from ._memory.copy import copy as copy
from ._memory.in_place import reorder_in_place as reorder_in_place
from ._operations.convert import convert as convert
from ._operations.diagnose.diagnose import diagnose as diagnose
from ._operations.diff.files import diff as diff
from ._operations.locate import element_at as element_at, locate as locate
from ._operations.read import dask_array as dask_array, read as read
from .errors import FormatError as FormatError
from .formats._raw import Raw as Raw
from .views._browse.browse import browse as browse
from .views._guess import guess as guess
from .views._hexdump import hexdump as hexdump
from .views._inspect import inspect as inspect

__version__: str
