"""Teach colmajor a format, with one function that reads its header.

>>> import struct
>>> from pathlib import Path
>>> import colmajor as cm
>>> @cm.formats.register("Toy", lambda start: start.startswith(b"TOY!"))
... def toy(file):
...     rows, columns = struct.unpack("<4x2H", file.read(8))
...     return cm.formats.Contents({"pixels": cm.formats.Array(8, (rows, columns), "u1")})
>>> _ = Path("a.toy").write_bytes(b"TOY!" + struct.pack("<2H", 2, 3) + bytes(range(6)))
>>> cm.read("a.toy").tolist()
[[0, 1, 2], [3, 4, 5]]

The list of all formats is here too, and those that have no package of their own.
"""

import lazy_loader as _lazy_loader

# The public names are listed in __init__.pyi. Each is imported when it is first used.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
