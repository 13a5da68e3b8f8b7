"""Files with no header of their own: bare dumps, and Fortran's records. Internal, but for `Raw`."""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.raw._fortran import FORTRAN_FORMAT as FORTRAN_FORMAT
    from colmajor.raw._raw import FORMAT as FORMAT, Raw as Raw, raw_from_option as raw_from_option
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__: list[str] = []
