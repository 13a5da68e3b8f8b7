"""The codecs: each way in which a file's bytes may be compressed or filtered.

A *stream*, such as a gzip file, is decoded as it is read, by a `decompressor`. A *chunk* is decoded
whole, by a `Pipeline` of filters. Libraries are imported inside the functions, so that reading one
format does not pay for the others.
"""

import importlib
import itertools
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from colmajor._memory.dtypes import Array

# The methods that a whole file announces by its first bytes.
SIGNATURES = {"gzip": b"\x1f\x8b", "xz": b"\xfd7zXZ\0"}

# Filters go by the numbers under which The HDF Group registers them.
DEFLATE, SHUFFLE, FLETCHER32 = 1, 2, 3
LZF, BLOSC, LZ4, BITSHUFFLE, ZSTD = 32000, 32001, 32004, 32008, 32015

DECODED_AT_ONCE = 1 << 20  # a larger gzip chunk is decoded in steps, in place, to save memory
ENCODED_AT_ONCE = 2 << 20

Settings = tuple[int, ...]  # a filter's parameters, as HDF5 stores them
Decoder = Callable[[memoryview, memoryview, Settings], int]

_HAS_ISAL = find_spec("isal") is not None  # a faster zlib, which a browser lacks
_ZLIB_WBITS = {"gzip": 31, "zlib": 15, "deflated": -15}  # how zlib is told of a stream's wrapper
_MAX_WINDOW_BYTES = 512 << 20  # a header may ask liblzma for 4 GiB; `xz -9` needs 65 MiB
_CONTEXT_BYTES = 512 << 10  # what zstd or Blosc keeps while it decodes
_STEP_BYTES = DECODED_AT_ONCE // 4
# libdeflate's levels for zlib's. Its 1 can compress far less, and its 3 matches zlib's 4 faster.
_LIBDEFLATE_LEVELS = {1: 2, 4: 3}
_DAMAGE = ValueError, RuntimeError, struct.error  # what the decoders of whole chunks raise
_CHECKSUM_BYTES = 4

_HEADER = struct.Struct(">QI")  # of lz4 and bitshuffle: the bytes in all, and in one block
_LENGTH = struct.Struct(">I")  # before each of their blocks
_ZSTD_ONE_SEGMENT = 0x20  # a flag in a frame's header
_BLOSC_HEADER = struct.Struct("<4xI4xI")  # the bytes when decoded, and as stored
_BLOSC_COMPRESSOR_SETTING, _BLOSC_SNAPPY = 6, 3
_BITSHUFFLE_LZ4, _BITSHUFFLE_ZSTD = 2, 3
_BITSHUFFLE_BLOCK_BYTES, _BITSHUFFLE_MIN_ITEMS = 8192, 128  # where the settings name no block size
_BITSHUFFLE_LOOPS = "colmajor._storage._bitshuffle"  # loaded late, as its plain twin needs NumPy


@cache
def library(name: str = "imagecodecs") -> Any:
    """Import a module. This is faster than an import statement, which counts for small chunks."""
    return importlib.import_module(name)


# Streams


class Decompressor(Protocol):
    """What the decompressors of isal, lzma and bz2 have in common."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def decompressor(method: str, settings: bytes = b"") -> Decompressor:
    """Begin a stream of gzip, zlib, xz, lzma, bzip2 or bare "deflated". lzma needs `settings`."""
    import lzma

    if method == "xz":
        return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_MAX_WINDOW_BYTES)
    if method == "lzma":
        packed, window = struct.unpack("<BI", settings)  # the byte is (pb * 5 + lp) * 9 + lc
        options = {"lc": packed % 9, "lp": packed // 9 % 5, "pb": packed // 9 // 5}
        options |= {"id": lzma.FILTER_LZMA1, "dict_size": min(window, _MAX_WINDOW_BYTES // 2)}
        return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[options])
    if method == "bzip2":
        import bz2

        return bz2.BZ2Decompressor()
    if not _HAS_ISAL:
        return _ZlibDecompressor(_ZLIB_WBITS[method])
    from isal import igzip_lib

    flags = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB}
    return igzip_lib.IgzipDecompressor(flags.get(method, igzip_lib.DECOMP_DEFLATE))


def stream_errors() -> tuple[type[Exception], ...]:
    """Return the errors that a `decompressor` raises for a damaged stream."""
    import lzma

    return zlib_module().error, lzma.LZMAError, struct.error, OSError


def zlib_module() -> Any:
    """Return the fastest module that has zlib's `crc32` and `error`."""
    return library("isal.isal_zlib") if _HAS_ISAL else zlib


class _ZlibDecompressor:
    """Python's own zlib as a `Decompressor`, which keeps the input that it has not used yet."""

    def __init__(self, wbits: int) -> None:
        self._stream = zlib.decompressobj(wbits)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        stream = self._stream
        output = stream.decompress(stream.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = stream.eof, stream.unused_data
        self.needs_input = not (stream.eof or stream.unconsumed_tail or len(output) == max_length)
        return output


# Chunks. Each decoder fills `out`, which has the size that the dataset promises, whatever the chunk
# may claim. It returns how many bytes the chunk holds, and raises one of `_DAMAGE` for damage.
# The libraries release the GIL, so threads decode in parallel.


def _decode_deflate(stored: memoryview, out: memoryview, settings: Settings) -> int:
    deflate = library("deflate")
    try:
        data = deflate.zlib_decompress(stored, len(out))
    except deflate.DeflateError as error:
        raise ValueError(str(error)) from None
    out[: len(data)] = data
    return len(data)


def _decode_lzf(stored: memoryview, out: memoryview, settings: Settings) -> int:
    return len(library().lzf_decode(stored, out=out))


def _decode_zstd(stored: memoryview, out: memoryview, settings: Settings) -> int:
    return len(library().zstd_decode(stored, out=out))


def blosc_size(stored: memoryview) -> int:
    """Return the size to which a Blosc chunk says that it decodes."""
    size, length = _BLOSC_HEADER.unpack_from(stored)
    if length > len(stored):  # Blosc would read past the end
        raise ValueError("it is cut off")
    return int(size)


def _decode_blosc(stored: memoryview, out: memoryview, settings: Settings) -> int:
    if (size := blosc_size(stored)) != len(out):
        return size
    return len(library().blosc_decode(stored, numthreads=1, out=out))


def _decode_lz4(stored: memoryview, out: memoryview, settings: Settings) -> int:
    """Decode HDF5's lz4 filter: a header, and then blocks that each follow their length."""
    size, block_bytes = _HEADER.unpack_from(stored)
    if size != len(out):
        return int(size)
    for data, target in _stored_blocks(stored, out, block_bytes):
        if len(data) == len(target):  # it did not shrink, and was stored as it was
            target[:] = data
        else:
            _check_filled(library().lz4_decode(data, out=target), target)
    return len(out)


def _decode_bitshuffle(stored: memoryview, out: memoryview, settings: Settings) -> int:
    """Decode bitshuffle: each block of items is a transposed matrix of bits, maybe compressed."""
    itemsize, block_items, method = _bitshuffle_settings(settings)
    if method:
        size, block_bytes = _HEADER.unpack_from(stored)
    else:
        size, block_bytes = len(stored), block_items * itemsize
    if size != len(out):
        return int(size)
    if not block_bytes:
        whole_bytes_of_bits = _BITSHUFFLE_BLOCK_BYTES // itemsize // 8 * 8
        block_bytes = max(whole_bytes_of_bits, _BITSHUFFLE_MIN_ITEMS) * itemsize
    shuffled = size - size % (8 * itemsize)  # the last items, if fewer than 8, follow as they are
    if method:
        _decompress_bitshuffle(stored, out, shuffled, block_bytes, method)
    else:
        out[:] = stored
    library(_BITSHUFFLE_LOOPS).unshuffle(out[:shuffled], itemsize, block_bytes)
    return len(out)


def _bitshuffle_settings(settings: Settings) -> Settings:
    """Return the item size, the items in a block, and the compression. What is not stated is 0."""
    after_version = settings[2:]
    return (*after_version, 0, 0, 0)[:3]


def _decompress_bitshuffle(
    stored: memoryview, out: memoryview, shuffled: int, block_bytes: int, method: int
) -> None:
    """Decompress the blocks into the first `shuffled` bytes of `out`, and copy what follows."""
    lengths = _block_lengths(stored, shuffled, block_bytes)
    end = _HEADER.size + _LENGTH.size * len(lengths) + sum(lengths)
    out[shuffled:] = stored[end : end + len(out) - shuffled]
    bits, is_lz4 = out[:shuffled], method == _BITSHUFFLE_LZ4
    # The decoder of HDF5's lz4 filter takes all these small blocks in one call. But it would take
    # a block that happens not to have shrunk for one that is stored as it is.
    all_shrank = lengths and block_bytes not in lengths and lengths[-1] != shuffled % block_bytes
    if is_lz4 and all_shrank:
        _HEADER.pack_into(stored, 0, shuffled, block_bytes)
        _check_filled(library().lz4h5_decode(stored[:end], out=bits), bits)
    else:
        decode = library().lz4_decode if is_lz4 else library().zstd_decode
        for data, target in _stored_blocks(stored, bits, block_bytes):
            _check_filled(decode(data, out=target), target)


def _block_lengths(stored: memoryview, size: int, block_bytes: int) -> list[int]:
    """Return the stored length of each block of a chunk that decodes to `size` bytes."""
    count = len(range(0, size, block_bytes))
    lengths: list[int] = library(_BITSHUFFLE_LOOPS).block_lengths(stored, _HEADER.size, count)
    return lengths


def _stored_blocks(
    stored: memoryview, out: memoryview, block_bytes: int
) -> Iterator[tuple[memoryview, memoryview]]:
    """Yield each block as it is stored, and the part of `out` that it decodes to."""
    end = _HEADER.size
    for number, length in enumerate(_block_lengths(stored, len(out), block_bytes)):
        end += _LENGTH.size + length
        yield stored[end - length : end], out[number * block_bytes : (number + 1) * block_bytes]


def _check_filled(decoded: memoryview, target: memoryview) -> None:
    if len(decoded) != len(target):
        raise ValueError("a block is too short")


def _copy_uncompressed(stored: memoryview, out: memoryview, settings: Settings) -> int:
    out[:] = stored  # refuses any other size
    return len(out)


def _encode_deflate(parts: Iterable[bytes], size: int, settings: Settings) -> bytearray:
    """Compress a chunk of `size` bytes: a small one with libdeflate, a large one part by part."""
    if size <= ENCODED_AT_ONCE and find_spec("deflate"):  # a browser has none
        level = _LIBDEFLATE_LEVELS.get(settings[0], settings[0])
        return bytearray(library("deflate").zlib_compress(b"".join(parts), level))
    compressor, stored = zlib.compressobj(settings[0]), bytearray()
    for part in parts:
        stored += compressor.compress(part)
    stored += compressor.flush()
    return stored


def _encode_zstd(parts: Iterable[bytes], size: int, settings: Settings) -> bytearray:
    level = settings[0] if settings else 0  # 0 is zstd's default
    is_negative = level >= 1 << 31  # HDF5 keeps settings unsigned, and imagecodecs stops at 1
    return bytearray(library().zstd_encode(b"".join(parts), 1 if is_negative else level))


def _supports_blosc(settings: Settings) -> bool:
    """Most builds of Blosc leave out Snappy, so say no to that."""
    return settings[_BLOSC_COMPRESSOR_SETTING:][:1] != (_BLOSC_SNAPPY,)


def _supports_bitshuffle(settings: Settings) -> bool:
    itemsize, _, method = _bitshuffle_settings(settings)
    return itemsize > 0 and method in (0, _BITSHUFFLE_LZ4, _BITSHUFFLE_ZSTD)


class Compressor(NamedTuple):
    """One way to compress a chunk."""

    decode: Decoder
    encode: Callable[[Iterable[bytes], int, Settings], bytearray] | None = None
    library: str = "imagecodecs"  # which must be installed
    copies: int = 2  # of a large chunk, while it is decoded
    supports: Callable[[Settings], bool] = lambda settings: True
    decode_frames: Decoder | None = None  # for zstd: several chunks in a row, as one stream


COMPRESSORS = {
    DEFLATE: Compressor(_decode_deflate, _encode_deflate, "deflate", copies=1),
    LZF: Compressor(_decode_lzf),
    ZSTD: Compressor(_decode_zstd, _encode_zstd, decode_frames=_decode_zstd),
    LZ4: Compressor(_decode_lz4),
    BLOSC: Compressor(_decode_blosc, supports=_supports_blosc),
    BITSHUFFLE: Compressor(_decode_bitshuffle, copies=3, supports=_supports_bitshuffle),
}


class Pipeline(NamedTuple):
    """The filters on a chunk: a shuffle, a compressor and a checksum, each of them optional.

    A shuffle stores the first byte of every item, then the second byte of every item, and so on.
    That is a transpose, so decoding leaves it in place, and whoever copies the elements out of
    the chunk undoes it in the same step. `items` makes the view for that.
    """

    shuffle: bool
    compressor: Compressor | None
    settings: Settings
    checksum: bool

    @classmethod
    def of(cls, filters: Sequence[tuple[int, Settings]], itemsize: int) -> "Pipeline | None":
        """Return the pipeline of these filters; None if there are others, or in another order."""
        rest = list(filters)
        shuffle = bool(rest) and rest[0] == (SHUFFLE, (itemsize,))
        if shuffle:
            del rest[0]
        checksum = bool(rest) and rest[-1][0] == FLETCHER32
        if checksum:
            del rest[-1]
        if not rest:
            return cls(shuffle, None, (), checksum)
        (code, settings), *others = rest
        if others or code not in COMPRESSORS or not COMPRESSORS[code].supports(settings):
            return None
        return cls(shuffle, COMPRESSORS[code], settings, checksum)

    @property
    def changes_size(self) -> bool:
        """Whether a stored chunk may have another size than a decoded one."""
        return bool(self.compressor or self.checksum)

    def missing_library(self) -> str | None:
        """Name the library that the compressor needs, if that is not installed."""
        name = self.compressor.library if self.compressor else None
        return name if name and not find_spec(name) else None

    def encode(self, parts: Iterable[bytes], size: int) -> bytearray:
        """Apply all but the shuffle to a chunk of `size` bytes, which comes in `parts`."""
        if self.compressor:
            assert self.compressor.encode
            stored = self.compressor.encode(parts, size, self.settings)
        else:
            stored = bytearray()
            for part in parts:
                stored += part
        if self.checksum:
            stored += _fletcher32(stored)
        return stored

    def decode(self, buffer: memoryview, length: int, size: int) -> memoryview | None:
        """Undo all but the shuffle, for the `length` stored bytes at the start of `buffer`.

        It may overwrite the buffer, and the result may not have the `size` that it should.
        Given damage, it raises ValueError, or returns None for a second opinion from HDF5.
        """
        stored = buffer[:length]
        if self.checksum:
            stored = _without_checksum(stored)
            if not stored:
                return None
        if not self.compressor:
            return stored
        if self.compressor is COMPRESSORS[DEFLATE]:
            return _inflate(buffer, len(stored), size)
        out = _new_buffer(size)
        try:
            found = self.compressor.decode(stored, out, self.settings)
        except _DAMAGE as error:  # never left to HDF5, whose plugins believe what a chunk claims
            raise ValueError(str(error)) from None
        if found != size:
            raise ValueError(f"{size:,} bytes expected, {found:,} found")
        return out

    def decode_all(
        self, stored: memoryview, lengths: list[int], out: memoryview, size: int
    ) -> bool:
        """Decode chunks that lie end to end, each to the next `size` bytes of `out`.

        Return False if any is in doubt.
        """
        ends = itertools.accumulate(lengths, initial=0)
        chunks = [stored[start:end] for start, end in itertools.pairwise(ends)]
        if self.checksum:
            chunks = list(map(_without_checksum, chunks))
        elif self.compressor and self.compressor.decode_frames:
            # Setting zstd up for a chunk takes as long as decoding 8 KiB, so do that only once.
            joined, total = stored[: sum(lengths)], len(chunks) * size
            with suppress(*_DAMAGE):
                are_alike = all(zstd_size(chunk) == size for chunk in chunks)
                if are_alike and self.compressor.decode_frames(joined, out[:total], ()) == total:
                    return True
        decode = self.compressor.decode if self.compressor else _copy_uncompressed
        with suppress(*_DAMAGE):
            return all(
                decode(chunk, out[number * size : (number + 1) * size], self.settings) == size
                for number, chunk in enumerate(chunks)
            )
        return False

    def working_bytes(self, size: int) -> int:
        """Return the memory that decoding a chunk of `size` bytes takes, beside its two ends."""
        if not self.compressor:
            return 0
        return size if self.compressor.library == "deflate" else min(size, _CONTEXT_BYTES)

    def items(self, decoded: "Array", shape: tuple[int, ...]) -> "Array":
        """View decoded bytes in the chunk's shape, with one more axis for the bytes of an item.

        After a shuffle that axis is the slowest. Copying the view then undoes the shuffle.
        """
        if self.shuffle:
            return decoded.reshape(-1, *shape).transpose(*range(1, len(shape) + 1), 0)
        return decoded.reshape(*shape, -1)


def zstd_size(stored: memoryview) -> int | None:
    """Return the size to which a zstd frame says that it decodes, or None if it does not say.

    After four bytes of signature come flags, maybe a window's size and a dictionary, and that size.
    """
    (flags,) = struct.unpack_from("B", stored, 4)
    is_one_segment, width = flags & _ZSTD_ONE_SEGMENT, 1 << (flags >> 6)
    if width == 1 and not is_one_segment:
        return None
    start = (5 if is_one_segment else 6) + (0, 1, 2, 4)[flags & 3]
    return int.from_bytes(stored[start : start + width], "little") + (256 if width == 2 else 0)


def _inflate(buffer: memoryview, length: int, size: int) -> memoryview | None:
    """Decode one gzip chunk, as `Pipeline.decode` describes."""
    if size <= DECODED_AT_ONCE:
        # libdeflate is the fastest, but cannot work in steps, nor tell too long from damaged.
        deflate = library("deflate")
        with suppress(deflate.DeflateError, *_DAMAGE):
            return memoryview(deflate.zlib_decompress(buffer[:length], size))
    with suppress(*stream_errors()):
        return _decode_in_place(decompressor("zlib"), buffer, length, size)
    return None


def _decode_in_place(
    stream: Decompressor, buffer: memoryview, length: int, size: int
) -> memoryview | None:
    """Decode the first `length` bytes of `buffer` into the same buffer. None if that fails.

    The input is moved to the buffer's end, so that the output can grow from its start. It stops one
    byte past `size`, which is enough to tell that the size is wrong.
    """
    consumed, filled = len(buffer) - length, 0
    buffer[consumed:] = buffer[:length]
    while not stream.eof and filled <= size:
        step = _STEP_BYTES if stream.needs_input else 0
        data = buffer[consumed : consumed + step]
        consumed += len(data)
        output = stream.decompress(data, min(_STEP_BYTES, size + 1 - filled))  # type: ignore[arg-type]
        if not (data or output or stream.eof) or filled + len(output) > consumed:
            return None  # the input is cut off, or would be overwritten
        buffer[filled : filled + len(output)] = output
        filled += len(output)
    return buffer[:filled]


def _new_buffer(size: int) -> memoryview:
    """Allocate bytes without clearing them, as a bytearray would."""
    import numpy as np

    return np.empty(size, np.uint8).data


def _without_checksum(stored: memoryview) -> memoryview:
    """Return a chunk less the checksum at its end; or no bytes, if that checksum is wrong."""
    data, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return data if _fletcher32(data) == checksum else stored[:0]


def _fletcher32(data: memoryview | bytearray) -> bytes:
    from colmajor._storage._fletcher import fletcher32

    return fletcher32(data).to_bytes(_CHECKSUM_BYTES, "little")
