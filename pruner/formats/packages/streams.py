"""Decompresses a stream in chunks, in bounded memory.

The standard library's readers cannot limit the size of an LZMA dictionary, and `zipfile`
decompresses all that it has read of a member at once, unless the method is deflate.
"""

import bz2
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from struct import Struct
from typing import Any

from pruner.formats import compression
from pruner.formats.region import FormatError, Region

CHUNK_SIZE = 1 << 20

_ZIP_ZSTD, _ZIP_LZMA_HAS_END_MARK = 93, 2
_ZIP_LZMA_HEADER = Struct("<4x5s")
_DECODER_STATE_SIZE = 1 << 20
_INPUT_CHUNK_SIZE = 1 << 16


def open_xz(data: Region) -> io.BufferedReader:
    return io.BufferedReader(_ForwardFile(_decompress_xz(data)))


def decompress_zip_member(stored_data: Region, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield the chunks of `member` from `stored_data`, for any method except deflate."""
    if member.compress_type == zipfile.ZIP_LZMA:
        # The memory limit applies only if a `.lzma` header replaces zip's.
        (properties,) = stored_data.unpack(_ZIP_LZMA_HEADER, 0, "LZMA header")
        size = -1 if member.flag_bits & _ZIP_LZMA_HAS_END_MARK else member.file_size
        header = properties + size.to_bytes(8, "little", signed=True)
        chunks = _decompress_stream(
            _create_lzma_decompressor(),
            stored_data.get_suffix(_ZIP_LZMA_HEADER.size, "member"),
            header,
        )
    elif member.compress_type in _ZIP_DECOMPRESSORS:
        chunks = _decompress_stream(_ZIP_DECOMPRESSORS[member.compress_type](), stored_data)
    else:
        raise FormatError(f"zip's compression method {member.compress_type} is not supported")
    size = checksum = 0
    for chunk in chunks:
        size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
        if size > member.file_size:
            raise zipfile.BadZipFile(f"content exceeds the recorded size {member.file_size}")
        yield chunk
    if checksum != member.CRC:
        raise zipfile.BadZipFile("CRC-32 mismatch")


def _create_lzma_decompressor() -> lzma.LZMADecompressor:
    return lzma.LZMADecompressor(memlimit=compression.MAX_WINDOW_SIZE + _DECODER_STATE_SIZE)


_ZIP_DECOMPRESSORS: dict[int, Callable[[], Any]] = {
    zipfile.ZIP_BZIP2: bz2.BZ2Decompressor,
    _ZIP_ZSTD: compression.create_zstd_decompressor,
}


def _decompress_xz(data: Region) -> Iterator[bytes]:
    """Yield the chunks of every stream in `data`, skipping the zero padding between streams."""
    while data:
        length = yield from _decompress_stream(_create_lzma_decompressor(), data)
        data = data.get_suffix(length, "xz stream").skip_zero_padding()


def _decompress_stream(
    decompressor: Any, data: Region, header: bytes = b""
) -> Generator[bytes, None, int]:
    """Yield the chunks of the stream at the start of `data`, and return its compressed size."""
    offset, output = 0, b""
    while not decompressor.eof:
        input_chunk = b""
        if decompressor.needs_input:
            if offset == len(data):
                raise EOFError("compressed data is truncated")
            input_chunk = bytes(
                data.get_suffix(offset, "compressed data").get_prefix(_INPUT_CHUNK_SIZE)
            )
            offset += len(input_chunk)
        try:
            output += decompressor.decompress(header + input_chunk, CHUNK_SIZE - len(output))
        except lzma.LZMAError as error:
            if "limit" not in str(error):
                raise
            limit = compression.MAX_WINDOW_SIZE >> 20
            raise FormatError(f"LZMA dictionary exceeds the limit of {limit} MiB") from None
        header = b""
        if len(output) == CHUNK_SIZE or (output and decompressor.eof):
            yield output
            output = b""
    return offset - len(decompressor.unused_data)


class _ForwardFile(io.RawIOBase):
    """A file object over an iterator of chunks. It seeks only forward."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._pending, self._position = chunks, memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (self._position if whence == io.SEEK_CUR else 0)
        if position < self._position:
            raise OSError(f"cannot seek backward to offset {position}")
        while self._position < position and self._consume_bytes(position - self._position):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._consume_bytes(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _consume_bytes(self, max_size: int) -> memoryview:
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        content, self._pending = self._pending[:max_size], self._pending[max_size:]
        self._position += len(content)
        return content
