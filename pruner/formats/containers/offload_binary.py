"""Reads LLVM's offload binaries, the content of `.llvm.offloading`.

A header gives the total size and the offset of the entries. An entry has an offload kind, a table
of strings such as `triple` and `arch`, and the extent of one image. Version 1 holds one entry and
version 2 any number. Offsets are relative to the header.
"""

from struct import Struct
from typing import NamedTuple

from pruner.formats.region import FormatError, Region

MAGIC = b"\x10\xff\x10\xad"

_HEADER = Struct("<4xIQQQ")
_ENTRY = Struct("<2xHIQQQQ")
_WORD, _WORDS = Struct("<Q"), Struct("<QQQ")
_STRING_ENTRIES = {1: Struct("<QQ"), 2: Struct("<QQ8x")}
_MAX_STRING_COUNT = 256
_METADATA_ONLY = 1
# 4 is SYCL in releases that number the kinds consecutively, and HIP where kinds are bit flags.
_OFFLOAD_KINDS = {1: "openmp", 2: "cuda", 3: "hip", 4: "hip", 8: "sycl", 16: "openacc"}


class OffloadBinaryEntry(NamedTuple):
    kind: str
    triple: str
    arch: str
    image: Region
    header: Region
    """The bytes from the start of the offload binary to the image."""
    entry_offset: int
    """The offset of this entry in `header`."""
    role: str = ""
    module_index: str = ""
    """Like `role`, set only in a SYCLBIN."""


def read_offload_binary(data: Region) -> tuple[list[OffloadBinaryEntry], int]:
    """Return the entries of the offload binary at the start of `data`, and its size."""
    version, size, table_offset, entry_count = data.unpack(_HEADER, 0, "offload binary header")
    if version not in _STRING_ENTRIES:
        raise FormatError(f"offload binary of version {version} is not supported")
    if size < _HEADER.size:
        raise FormatError(f"offload binary of {size} bytes at offset {data.start}")
    data = data.get_slice(0, size, "offload binary")
    table = data.get_slice(
        table_offset, _ENTRY.size * (1 if version == 1 else entry_count), "offload entries"
    )
    entries = []
    for index, record in enumerate(table.unpack_records(_ENTRY)):
        kind_id, flags, strings_offset, string_count, image_offset, image_size = record
        if string_count > _MAX_STRING_COUNT:
            raise FormatError(f"offload entry with {string_count} strings")
        string_table = data.get_slice(
            strings_offset, string_count * _STRING_ENTRIES[version].size, "offload strings"
        )
        values = {
            name: data.get_suffix(value, name).get_prefix(4096).read_string(0, name)
            for key, value in string_table.unpack_records(_STRING_ENTRIES[version])
            for name in ("triple", "arch", "role", "am_index")
            if data.get_suffix(key, "offload string").startswith(f"{name}\0".encode())
        }
        triple = values.get("triple", "")
        kind = (
            "sycl"
            if kind_id == 4 and triple.startswith("spir64")
            else _OFFLOAD_KINDS.get(kind_id, "unknown")
        )
        if not flags & _METADATA_ONLY:
            image = data.get_slice(image_offset, image_size, "offload image")
            arch, role, module_index = (
                values.get(name, "") for name in ("arch", "role", "am_index")
            )
            position = data.get_prefix(image_offset), table_offset + index * _ENTRY.size
            entries.append(
                OffloadBinaryEntry(kind, triple, arch, image, *position, role, module_index)
            )
    return entries, size


def replace_image(header: bytes, entry_offset: int, image: bytes) -> bytes:
    """Return an offload binary with only the entry at `entry_offset` of `header`, for `image`."""
    binary = bytearray(header + image + bytes(-len(header + image) % 8))
    version, _, _, entry_count = _HEADER.unpack_from(binary)
    _WORDS.pack_into(binary, 8, len(binary), entry_offset, entry_count if version == 1 else 1)
    _WORD.pack_into(binary, entry_offset + _ENTRY.size - _WORD.size, len(image))
    return bytes(binary)
