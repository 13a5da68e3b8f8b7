"""Write the arrays of any format as any other, in a fixed amount of memory."""

from __future__ import annotations

import errno
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from colmajor._memory.blocks import memory_budget
from colmajor._memory.casting import check_unmasked
from colmajor._memory.dtypes import as_dtype
from colmajor._memory.strides import check_order
from colmajor._memory.tensors import from_tensor
from colmajor._operations.contents import ATTRIBUTES, KINDS, Contents, Options
from colmajor._storage.derived import open_as_meant
from colmajor._storage.model import Document
from colmajor._storage.origins import Permissions, real_path
from colmajor._storage.staging import staged
from colmajor._storage.transfer import InMemory, Readable
from colmajor._storage.writing import Job, Writer
from colmajor._system import StrPath, as_path, progress
from colmajor._text import listed, printable
from colmajor.errors import FormatError
from colmajor.formats._registry import document_of, format_for, open_document

_MEMORY = 48 << 20  # with what the libraries keep, the process grows by less than 64 MiB
_MAX_LISTED = 12
_MIN_MEMORY = 4 << 20
_BYTES_PER_NAME = 500  # in the source's list of its arrays, and the target's


def convert(
    source: Any,
    dst: StrPath,
    *,
    dataset: str | None = None,
    axes: Sequence[int] | None = None,
    order: Literal["C", "F"] | None = None,
    dtype: DTypeLike | None = None,
    chunks: Sequence[int] | None = None,
    compression: str | None = None,
    labels: Any = None,
    stored: bool = False,
    leave_out: str | Iterable[str] = (),
    allow: StrPath | Iterable[StrPath] = (),
    memory: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write the arrays of a file in another format, layout or dtype, a block at a time.

    It writes everything or nothing. If a part of the source is damaged, or has no place in the
    target, one error lists all such parts. `dst` gets no permission that the source lacks.

    The target means what the source does. Packed numbers stay packed in .nc, .h5 and .zarr, and are
    unpacked as `read` does it for any other target, or to be cast.

    An array passes through a temporary file beside the target if the new chunks cut across the old,
    or if a .npz or a database is written in another layout. Outside HDF5, an array with two names
    is written twice. It is no loss if an empty group goes, or the `format` that safetensors notes.

    Parameters
    ----------
    source : str, os.PathLike, Raw, or an open h5py file, group or dataset
    dst : str or os.PathLike
        Its suffix picks the format: .npy, .npz, .h5, .nc, .zarr, .safetensors, .idx, .raw, .lmdb.
    dataset : str, optional
        Convert only this array, or this group, which then is the target's top. If the source holds
        one nameless array, this becomes its name, which is otherwise the stem of the source's.
        In a format with no attributes, naming an array asks for its values alone. Only what may
        give those a meaning that is not applied then needs ":attributes": enum labels and, outside
        netCDF, a scale, an offset, a mark of missing data or a fill value other than NaN.
    axes : sequence of int, optional
        Permute the axes as `np.transpose` does, in each array that has as many. The others are
        written as they are, and named in a warning.
    order : {"C", "F"}, optional
        The order in the file, "C" by default. Only .npy, .npz, .zarr and .raw can hold "F".
    dtype : dtype, optional
        Cast as `read` does. Among several arrays, a float dtype casts only the floats.
    chunks : sequence of int, optional
        For .h5, .nc and .zarr, in each array that has as many axes; -1 is a whole axis.
    compression : str, optional
        For .h5, .nc, .zarr and .npz, such as "gzip".
    labels : array_like, str, os.PathLike or Raw, optional
        For .lmdb: one integer for each image. Of several arrays, the one called "labels".
    stored : bool
        Write the arrays as they lie in the source, whatever they stand for.
    leave_out : str or iterable of str
        What may be left behind: the names of arrays or groups, or patterns such as "optimizer.*";
        ":attributes" for those that the target has no place for; ":rest" for all that is neither
        an array nor an attribute; ":damage" for data that the source as a whole has lost.
    allow : path or iterable of paths
        Folders from which the source may draw data, beside its own.
    memory : int, optional
        The bytes of scratch to use, 48 MiB by default. One chunk is the floor.
    overwrite : bool
        Replace `dst`: a whole file, or a folder that holds that format and nothing else. Never a
        file that the source draws on, nor the source itself if any of that would be left behind.

    Raises
    ------
    ValueError
        If anything would be lost, a cast would change a value, or data lies outside the source's
        folder.
    FormatError
        If the source is damaged or of no known format.

    See Also
    --------
    colmajor.npy.reorder : Change only the order of a .npy, and keep all its other bytes.
    colmajor.hdf5.write : Write an array from memory into an open HDF5 file.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.save("photo.npy", np.zeros((4, 6, 3), "u1"))
    >>> cm.convert("photo.npy", "planes.npz", axes=(2, 0, 1), dtype="f4")
    >>> np.load("planes.npz")["photo"].shape
    (3, 4, 6)
    """
    target = as_path(dst)
    kind, writer = format_for(target)
    check_order(order or "C")
    asked = {"chunks": chunks, "compression": compression, "labels": labels}
    if order == "F" and "order" not in writer.takes:
        raise ValueError(f"{target}: {kind} takes no order 'F'")
    for option, value in asked.items():
        if value is not None and option not in writer.takes:
            raise ValueError(f"{target}: {kind} takes no `{option}`")
    if chunks is not None and any(side < 1 and side != -1 for side in chunks):
        raise ValueError(f"chunks must be at least 1, or -1 for a whole axis, not {tuple(chunks)}")
    options = Options(
        target,
        kind,
        writer,
        dataset,
        None if axes is None else normalize_axis_tuple(axes, len(axes), "axes"),
        None if dtype is None else as_dtype(dtype),
        chunks,
        stored,
        {leave_out} if isinstance(leave_out, str) else set(leave_out),
        [allow] if isinstance(allow, str | os.PathLike) else list(allow),
    )
    check, permissions = partial(_check_replaceable, kind=kind, writer=writer), Permissions()
    # The source is closed before the rename, or Windows could not replace it.
    with (
        staged(target, overwrite=overwrite, check=check, limit=permissions) as draft,
        ExitStack() as stack,
    ):
        document = stack.enter_context(document_of(source))
        contents = Contents(document, options, permissions)
        _protect_source(target, document, contents, dataset)
        spare = max(_MEMORY - _BYTES_PER_NAME * len(contents.arrays), _MIN_MEMORY)
        job = Job(
            draft,
            contents,
            order or "C",
            compression,
            None if labels is None else _labels(labels, options, permissions, stack),
            memory_budget(memory, spare),
            stack.enter_context(progress(contents.nbytes, "convert")).update,
        )
        try:
            writer.write(job)
        except ValueError as error:  # the writer knows only the draft's name
            if type(error) is not ValueError:
                raise error from None
            raise ValueError(f"{target}: {error}") from None
        contents.refusal.raise_if_any()  # a damaged chunk shows only when it is read
    if contents.not_permuted:
        names = listed([repr(name) for name in contents.not_permuted], _MAX_LISTED)
        cause = "they have another number of axes"
        warnings.warn(printable(f"`axes` has left {names} unpermuted: {cause}"), stacklevel=2)


def _labels(labels: Any, options: Options, permissions: Permissions, stack: ExitStack) -> Readable:
    """Open the `labels` argument: an array, or a file that stays open with `stack`."""
    document = open_document(labels)
    if document is None:
        check_unmasked(labels, "labels")
        return InMemory(np.asarray(from_tensor(labels)))
    stack.enter_context(document)
    name = "labels" if "labels" in document.entries() else None
    # They are a source too, and pass the same checks.
    leave_out = options.leave_out & set(KINDS) | {ATTRIBUTES}
    sole = replace(options, dataset=name, axes=None, dtype=None, leave_out=leave_out)
    Contents(document, sole, permissions)
    _refuse_to_replace(options.target, document)
    array = open_as_meant(document, name, stored=options.stored)
    stack.callback(array.verify)
    return array


def _protect_source(
    target: Path, document: Document, contents: Contents, dataset: str | None
) -> None:
    """Raise ValueError if replacing `target` would take anything from the source."""
    if not (target.exists() and document.path.exists() and target.samefile(document.path)):
        _refuse_to_replace(target, document)
        return
    is_whole = contents.is_whole
    if dataset is not None and document.has_names:
        entries = document.entries()
        is_whole &= set(entries) <= {"/", *contents.arrays} and not document.remainder()
        is_whole &= not ("/" in entries and entries["/"]().attributes())
    if not is_whole:
        cause = "is its own source, and would lose what is not converted"
        raise ValueError(f"{target} {cause}: write to another name")


def _refuse_to_replace(target: Path, document: Document) -> None:
    """Raise ValueError if `target` is, or holds, a file that any part of a source draws on."""
    if not target.exists():
        return
    for file in map(real_path, _all_files(document)):
        if file.exists() and any(map(target.samefile, (file, *file.parents))):
            cause = f"{document.path} draws on it, so it is never replaced"
            raise ValueError(f"{target}: {cause}: write to another name")


def _all_files(document: Document) -> Iterator[Path]:
    """Yield the files of a source, also those of entries that are not being converted."""
    yield document.path
    yield from document.files()
    with suppress(FormatError):  # one array of a damaged file may still be sound
        yield from document.linked_files()
        for open_entry in document.entries().values():
            with suppress(FormatError):
                yield from open_entry().files()


def _check_replaceable(path: Path, kind: str, writer: Writer) -> None:
    """Raise FileExistsError if `path` is a folder that this format may not replace."""
    if writer.check_folder:
        writer.check_folder(path)
    elif path.is_dir():
        cause = f"is a folder, which {kind} never replaces"
        raise FileExistsError(errno.EEXIST, cause, os.fspath(path))
