"""Decompresses zstd, zlib and LZ4 data within size limits."""

import zlib
from compression import zstd

from pruner.formats.region import FormatError, Region

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_DECOMPRESSED_SIZE = 2 << 30
"""The limit for one compressed image or bundle, in bytes."""
MAX_WINDOW_SIZE = 256 << 20
"""The limit for a decompressor's history window, in bytes."""

_CHUNK_SIZE = 1 << 20


def validate_decompressed_size(size: int) -> None:
    if size > MAX_DECOMPRESSED_SIZE:
        raise FormatError(
            f"decompressed size exceeds the limit of {MAX_DECOMPRESSED_SIZE >> 20} MiB"
        )


def get_zstd_options() -> dict[int, int]:
    return {zstd.DecompressionParameter.window_log_max: MAX_WINDOW_SIZE.bit_length() - 1}


def create_zstd_decompressor() -> zstd.ZstdDecompressor:
    return zstd.ZstdDecompressor(options=get_zstd_options())


def decompress_zstd(data: Region) -> tuple[Region, int]:
    """Return the content of the frame at the start of `data`, and the compressed size."""
    decompressor = create_zstd_decompressor()
    output, offset = bytearray(), 0
    try:
        validate_decompressed_size(
            zstd.get_frame_info(bytes(data.get_prefix(18))).decompressed_size or 0
        )
        while not decompressor.eof:
            chunk = _read_chunk(data, offset) if decompressor.needs_input else b""
            offset += len(chunk)
            output += decompressor.decompress(chunk, 64 * _CHUNK_SIZE)
            validate_decompressed_size(len(output))
    except zstd.ZstdError as error:
        raise FormatError(f"zstd data at offset {data.start}: {error}") from None
    return Region(output), offset - len(decompressor.unused_data)


def decompress_image(data: Region) -> Region:
    """Undo `--offload-compress`; return `data` unchanged if it is not compressed."""
    return decompress_zstd(data)[0] if data.startswith(ZSTD_MAGIC) else data


def decompress_zlib(data: Region) -> tuple[Region, int]:
    """Return the content of the stream at the start of `data`, and the compressed size."""
    decompressor = zlib.decompressobj()
    output, offset = bytearray(), 0
    try:
        while not decompressor.eof:
            chunk = _read_chunk(data, offset)
            offset += len(chunk)
            output += decompressor.decompress(chunk, MAX_DECOMPRESSED_SIZE + 1 - len(output))
            validate_decompressed_size(len(output))
    except zlib.error as error:
        raise FormatError(f"zlib data at offset {data.start}: {error}") from None
    return Region(output), offset - len(decompressor.unused_data)


def decompress_lz4(data: Region, size: int) -> Region:
    from lz4 import block

    validate_decompressed_size(size)
    try:
        return Region(block.decompress(data.get_view(), min(size, 255 * len(data)), True))
    except block.LZ4BlockError, OverflowError:
        raise FormatError(f"corrupt LZ4 data at offset {data.start}") from None


def _read_chunk(data: Region, offset: int) -> bytes:
    if offset >= len(data):
        raise FormatError(f"compressed data is truncated at offset {data.start + offset}")
    return bytes(data.get_suffix(offset, "compressed data").get_prefix(_CHUNK_SIZE))
