"""What the lessons call: the checker, its hints, progress, sample files and measuring tools.

In IPython, importing it adds a ``%%cython`` cell magic that builds in a scratch folder and, where
there is no C compiler, says so and goes on. A mistyped file's name then gives an error of one line.
`exercise` and `Wrong` are for an instructor who writes checks.

>>> from colmajor.course import check
>>> def from_big_endian(data):
...     return sum(data)
>>> check(from_big_endian).passed
False
"""

import lazy_loader as _lazy_loader

from colmajor.course._shell import load_if_in_ipython as _load_if_in_ipython

# The public names are listed in __init__.pyi. Each is imported when it is first used.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_load_if_in_ipython()
