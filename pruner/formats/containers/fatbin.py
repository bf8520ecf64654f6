"""Reads NVIDIA fatbins.

A header gives the size of the body, which is a sequence of entries. Each entry is a header and PTX
or a cubin for one architecture, optionally compressed. NVIDIA does not publish the layout; these
fields were observed in the output of CUDA 12 and 13.
"""

from struct import Struct
from typing import NamedTuple

from pruner.formats import compression
from pruner.formats.region import FormatError, Region

MAGIC = b"\x50\xed\x55\xba"

_HEADER = Struct("<6xHQ")
_ENTRY = Struct("<4xIQI8xI8xQ8xQ")
_LZ4, _ZSTD = 0x2000, 0x8000
_ARCH_SUFFIXES = {0x100000: "a", 0x200000: "f"}


class FatbinEntry(NamedTuple):
    arch: str
    stored_data: Region
    flags: int
    compressed_size: int
    decompressed_size: int

    def decompress_code(self) -> Region:
        if self.flags & _ZSTD:
            return compression.decompress_zstd(self.stored_data)[0]
        if self.flags & _LZ4:
            compressed_data = self.stored_data.get_slice(0, self.compressed_size, "fatbin entry")
            return compression.decompress_lz4(compressed_data, self.decompressed_size)
        return self.stored_data


def read_fatbin(data: Region) -> tuple[list[FatbinEntry], int]:
    """Return the entries of the fatbin at the start of `data`, and its size."""
    body_offset, body_size = data.unpack(_HEADER, 0, "fatbin header")
    if body_offset < _HEADER.size:
        raise FormatError(f"fatbin header of {body_offset} bytes at offset {data.start}")
    body, entries = data.get_slice(body_offset, body_size, "fatbin"), []
    while body:
        header_size, stored_size, compressed_size, sm_version, flags, decompressed_size = (
            body.unpack(_ENTRY, 0, "fatbin entry")
        )
        if header_size < _ENTRY.size:
            raise FormatError(f"fatbin entry header of {header_size} bytes at offset {body.start}")
        stored_data = body.get_slice(header_size, stored_size, "fatbin entry")
        suffix = "".join(letter for flag, letter in _ARCH_SUFFIXES.items() if flags & flag)
        entries.append(
            FatbinEntry(
                f"sm_{sm_version}{suffix}", stored_data, flags, compressed_size, decompressed_size
            )
        )
        body = body.get_suffix(header_size + stored_size, "fatbin")
    return entries, body_offset + body_size
