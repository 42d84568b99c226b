"""Kafka's codecs. Unpacking goes a chunk at a time, because a few kilobytes can hold gigabytes."""

import sys
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

import cramjam
from isal import igzip_lib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK_BYTES = 2**20
_INPUT_BYTES = 2**18
"""A decompressor copies all the input that it has not yet used, at each call."""
_XERIAL_MAGIC = b"\x82SNAPPY\0"
_XERIAL_HEADER_BYTES = 16
_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_LZ4_BLOCK_SUMS, _LZ4_SIZE, _LZ4_SUM, _LZ4_STORED = 0x10, 0x08, 0x04, 2**31
_LZ4_BEST_RATIO = 255
_SNAPPY_PIECE_BYTES = 8 * 2**20
_SNAPPY_REACH = 8 * 2**20
"""How far back a copy may reach in a block that is cut into pieces. The usual compressors keep to 64 KB."""
_ERRORS: tuple[Any, ...] = (igzip_lib.IsalError, zstd.ZstdError, cramjam.DecompressionError, IndexError)


class Codec(NamedTuple):
    number: int
    """In a batch's attributes."""
    pack: Callable[[bytes], Any]
    unpack: Callable[[memoryview], Iterator[Any]]


def unpacked(number: int, packed: memoryview) -> Iterator[memoryview]:
    """Raises ValueError if the codec is unknown, or the bytes are not in it."""
    if number not in _BY_NUMBER:
        raise ValueError(f"there is no codec {number}")
    try:
        for chunk in _BY_NUMBER[number].unpack(packed):
            yield memoryview(chunk)
    except _ERRORS as error:
        raise ValueError(str(error)) from None


def at_least(size: int, data: memoryview, chunks: Iterator[memoryview]) -> memoryview:
    """Adds chunks to the data until it has that size, or there are no more."""
    parts, missing = [data] if data else [], size - len(data)
    while missing > 0 and (chunk := next(chunks, None)) is not None:
        parts.append(chunk)
        missing -= len(chunk)
    return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def without(size: int, data: memoryview, chunks: Iterator[memoryview]) -> Generator[None, None, memoryview]:
    """Drops that many bytes of the data and the chunks, yielding after each chunk. Returns the rest."""
    while size > len(data):
        if (chunk := next(chunks, None)) is None:
            raise ValueError("a record ends early")
        size, data = size - len(data), chunk
        yield
    return data[size:]


def _unpack_frames(new_decompressor: Callable[[], Any], packed: memoryview) -> Iterator[bytes]:
    decompressor, at = new_decompressor(), 0
    while at < len(packed) or not decompressor.needs_input:
        given = packed[at : at + _INPUT_BYTES if decompressor.needs_input else at]
        at += len(given)
        yield decompressor.decompress(given, _CHUNK_BYTES)
        if decompressor.eof:
            at -= len(decompressor.unused_data or b"")
            decompressor = new_decompressor()


def _pack_lz4(data: bytes) -> Any:
    compressor = cramjam.lz4.Compressor(level=0, content_checksum=False, block_linked=False)
    compressor.compress(bytes(data))
    return compressor.finish()


def _unpack_lz4(packed: memoryview) -> Iterator[Any]:
    """Kafka allows only blocks that stand alone, of 4 MB at most. The batch's checksum covers the frame's."""
    at = 0
    while at < len(packed):
        if packed[at : at + 4] != _LZ4_MAGIC:
            raise ValueError("it is no LZ4 frame")
        flags, most = packed[at + 4], 2 ** (8 + 2 * (packed[at + 5] >> 4 & 7))
        at += 15 if flags & _LZ4_SIZE else 7
        while header := int.from_bytes(packed[at : at + 4], "little"):
            block = packed[at + 4 : at + 4 + header % _LZ4_STORED]
            at += 4 + len(block) + (4 if flags & _LZ4_BLOCK_SUMS else 0)
            if header & _LZ4_STORED:
                yield block
            else:
                chunk = memoryview(bytearray(min(most, len(block) * _LZ4_BEST_RATIO)))
                yield chunk[: cramjam.lz4.decompress_block_into(block, chunk, output_len=len(chunk))]
        at += 8 if flags & _LZ4_SUM else 4


def _unpack_snappy(packed: memoryview) -> Iterator[Any]:
    """Java's producers write a series of blocks, and the others a single one."""
    if packed[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield from _unpack_snappy_block(packed)
        return
    end = _XERIAL_HEADER_BYTES
    while (start := end + 4) < len(packed):
        end = start + int.from_bytes(packed[end:start])
        yield from _unpack_snappy_block(packed[start:end])


def _unpack_snappy_block(block: memoryview) -> Iterator[Any]:
    """cramjam unpacks only whole blocks, so a large one is cut into pieces that repeat what came before."""
    if cramjam.snappy.decompress_raw_len(block) <= _SNAPPY_PIECE_BYTES + _SNAPPY_REACH:
        yield cramjam.snappy.decompress_raw(block)
        return
    start = next(at for at, byte in enumerate(block, 1) if byte < 0x80)  # Past its length.
    before = memoryview(b"")
    while start < len(block):
        end, size = _snappy_piece(block, start)
        size += len(before)
        length = bytes([size >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)] + [size >> 28])
        literal = b"\xfc" + (len(before) - 1).to_bytes(4, "little") if before else b""
        piece = memoryview(
            cramjam.snappy.decompress_raw(b"".join([length, literal, before, block[start:end]]))
        )
        yield piece[len(before) :]
        start, before = end, piece[-_SNAPPY_REACH:]


def _snappy_piece(block: memoryview, at: int) -> tuple[int, int]:
    """Where the elements from `at` make up a piece, and its unpacked size."""
    size, end = 0, len(block)
    while size < _SNAPPY_PIECE_BYTES and at < end:
        tag = block[at]
        length = (tag >> 2) + 1
        if tag & 2:  # A copy, with an offset of two bytes or of four.
            at += 5 if tag & 1 else 3
        elif tag & 1:  # A short copy.
            at, length = at + 2, (tag >> 2 & 7) + 4
        elif length <= 60:  # A literal.
            at += 1 + length
        else:  # A literal whose length follows its tag.
            text = at + length - 59
            length = int.from_bytes(block[at + 1 : text], "little") + 1
            at = text + length
        size += length
    if at > end:
        raise ValueError("a snappy block ends early")
    return at, size


CODECS = {
    "gzip": Codec(
        1,
        partial(igzip_lib.compress, flag=igzip_lib.COMP_GZIP),
        partial(_unpack_frames, partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP)),
    ),
    "snappy": Codec(2, cramjam.snappy.compress_raw, _unpack_snappy),
    "lz4": Codec(3, _pack_lz4, _unpack_lz4),
    "zstd": Codec(4, zstd.compress, partial(_unpack_frames, zstd.ZstdDecompressor)),
}
_BY_NUMBER = {codec.number: codec for codec in CODECS.values()}
