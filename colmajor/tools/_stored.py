"""Arrays in files, behind one face, so that any format can be compared with any other."""

import abc
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from colmajor._text import counted
from colmajor.memory import Block
from colmajor.npy import _npz
from colmajor.npy._header import MAGIC, Header, checked_header, order_of, payload_bytes
from colmajor.npy._member import MemberFile
from colmajor.npy._payload import Payload, shape_of, shrunk
from colmajor.npy._zip import STORED, Archive, Member

STEP_BYTES = 1 << 20

Read = Callable[[int], bytes]  # the next bytes; fewer only at the end
ReadBlock = Callable[[Block], NDArray[Any]]


class UnreadableError(Exception):
    """The values cannot be compared, for a reason that is worth a note and not a failure."""


@dataclass(kw_only=True)
class Stored:
    """Something with a name and fields: a group, a link, a member that is no array."""

    name: str
    fields: dict[str, str]  # all that its header says, as text


@dataclass(kw_only=True)
class StoredArray(Stored, abc.ABC):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: str
    chunks: tuple[int, ...] | None = None  # blocks should be made of whole ones

    @abc.abstractmethod
    def blocks(self, *, in_order: bool) -> AbstractContextManager[ReadBlock]:
        """`in_order` promises that each block will begin where the one before it ended."""


@dataclass(kw_only=True)
class FlatArray(StoredArray):
    """A header, and then the elements with no gaps: .npy and IDX, compressed or not."""

    label: str  # for errors
    head: bytes
    length: int  # of the payload
    open_payload: Callable[[], AbstractContextManager[Read]]
    place: tuple[IO[bytes], int] | None  # the payload's file and offset, unless it is compressed

    def payload(self) -> Iterator[bytes]:
        with self.open_payload() as read:
            for done in range(0, self.length, STEP_BYTES):
                yield self._exactly(read, min(self.length - done, STEP_BYTES))

    @contextmanager
    def blocks(self, *, in_order: bool) -> Iterator[ReadBlock]:
        with ExitStack() as stack:
            if self.place is None and in_order:
                read = stack.enter_context(self.open_payload())
                yield lambda block: self._next_block(read, shape_of(block))
                return
            if self.place is None:  # a compressed stream cannot jump, so unpack it onto the disk
                file: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                file.writelines(self.payload())
                file.flush()
                start = 0
            else:
                file, start = self.place
            payload = Payload(self.shape, self.dtype, self.order, start)
            yield lambda block: payload.read(file, block)

    def _next_block(self, read: Read, shape: tuple[int, ...]) -> NDArray[Any]:
        data = self._exactly(read, math.prod(shape) * self.dtype.itemsize)
        return np.ndarray(shape, self.dtype, data, order="F" if self.order == "F" else "C")

    def _exactly(self, read: Read, count: int) -> bytes:
        data = read(count)
        if len(data) < count:
            raise shrunk(self.label)
        return data


def npy_array(path: Path, stack: ExitStack) -> FlatArray:
    # Unbuffered, because blocks are read straight from its descriptor.
    file = stack.enter_context(path.open("rb", buffering=0))
    header = checked_header(file)
    file.seek(0)
    head = file.read(header.data_offset)

    def open_payload() -> AbstractContextManager[Read]:
        file.seek(header.data_offset)
        return nullcontext(file.read)

    facts = _npy_facts(header, path.stat().st_size)
    place = (file, header.data_offset)
    return FlatArray(
        name=path.name, label=str(path), head=head, open_payload=open_payload, place=place, **facts
    )


def npz_member(archive: Archive, member: Member) -> Stored:
    name = f"{Path(archive.name).name}[{_npz.array_name(member)!r}]"
    stream = MemberFile(archive, member)
    if not member.name.endswith(".npy") and stream.read(len(MAGIC)) != MAGIC:
        content = f"{counted(member.size, 'byte')} with the CRC-32 {member.crc or 0:08x}"
        return Stored(name=name, fields={"content": content})
    header = _npz.member_header(archive, member)
    stream.seek(0)
    head = stream.read(header.data_offset)

    def open_payload() -> AbstractContextManager[Read]:
        stream = MemberFile(archive, member)
        stream.read(header.data_offset)  # read and not skipped, so that the CRC-32 gets checked
        return nullcontext(stream.read)

    return FlatArray(
        name=name,
        label=_npz.member_label(archive, member),
        head=head,
        open_payload=open_payload,
        place=(archive.file, stream.start + len(head)) if member.method == STORED else None,
        **_npy_facts(header, member.size),
    )


def _npy_facts(header: Header, size: int) -> dict[str, Any]:
    length = payload_bytes(header, size)
    fields = {
        "format": ".npy",
        "version": "{}.{}".format(*header.version),
        "descr": repr(header.dtype.descr if header.dtype.names else header.dtype.str),
        "fortran_order": str(header.fortran_order),
        "shape": str(header.shape),
        "data_offset": str(header.data_offset),
        "spare bytes": str(size - header.data_offset - length),
    }
    layout = {"shape": header.shape, "dtype": header.dtype, "order": order_of(header)}
    return {"fields": fields, "length": length, **layout}


def idx_array(path: Path, stack: ExitStack) -> FlatArray:
    from colmajor.idx._reader import Reader

    with Reader(path) as reader:
        header, packing = reader.header, reader.source.packing

    @contextmanager
    def open_payload() -> Iterator[Read]:
        with Reader(path) as reader:
            yield reader.source.read
            if reader.source.position == header.file_bytes:
                reader.source.read(1)  # the packing's checksum comes after the last element

    dtype = np.dtype(header.dtype)
    fields = {"format": "IDX", "descr": repr(dtype.str), "shape": str(header.shape)}
    place = None
    if not packing:
        place = stack.enter_context(path.open("rb", buffering=0)), header.data_offset
    return FlatArray(
        name=path.name,
        fields={**fields, "fortran_order": "False", "packing": packing or "none"},
        shape=header.shape,
        dtype=dtype,
        order="C",
        label=str(path),
        head=header.to_bytes(),
        length=header.data_bytes,
        open_payload=open_payload,
        place=place,
    )


Contents = dict[str, Callable[[], Stored]]  # opened one at a time, since there may be very many


def npz_contents(path: Path, dataset: str | None, stack: ExitStack) -> Contents:
    archive = Archive(stack.enter_context(path.open("rb", buffering=0)))
    members = archive if dataset is None else [_npz.find_member(archive, dataset)]
    return {_npz.array_name(member): partial(npz_member, archive, member) for member in members}
