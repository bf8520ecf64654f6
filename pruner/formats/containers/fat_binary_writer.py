"""Writes a fat binary that is byte-identical to ocloc's. `gpu_fat_binary` describes the format."""

import itertools
from collections.abc import Iterable
from struct import Struct

from pruner.formats.host import archive, elf
from pruner.formats.region import FormatError, Region

_MEMBER_HEADER_SIZE = 60
_GENERIC_IR_SECTIONS = ("", "BuildOptions", "SPIRV Object", ".shstrtab")
_SECTION_TABLE = Struct("<40xQ10xH")
"""e_shoff and e_shentsize."""
_SECTION_EXTENT, _SECTION_EXTENT_OFFSET = Struct("<QQ"), 24
"""sh_offset and sh_size, and their offset in a section header."""


def serialize_fat_binary(binaries: Iterable[tuple[str, bytes]], generic_ir: bytes) -> bytes:
    """Return the archive of `binaries`, pairs of a device name and its code.

    `generic_ir` is the result of `build_generic_ir`, or empty.
    """
    members = [(f"64.{device}", binary) for device, binary in binaries]
    output, padding_indexes = bytearray(archive.MAGIC), itertools.count()
    for name, content in [*members, ("generic_ir", generic_ir)] if generic_ir else members:
        if (len(output) + _MEMBER_HEADER_SIZE) % 8:
            output += archive.serialize_member(
                f"pad_{next(padding_indexes)}", b" " * (8 - len(output) % 8)
            )
        output += archive.serialize_member(name, content)
        if len(content) % 2:
            output[-1] = 0
    return bytes(output)


def build_generic_ir(template: bytes, spirv: bytes) -> bytes:
    """Return the `generic_ir` member `template` with its SPIR-V replaced by `spirv`.

    The SPIR-V in `template` has an odd word count, which shows whether this release of ocloc pads
    sections to eight bytes.
    """
    sections = elf.ElfFile(Region(template)).get_sections()
    for section in sections:
        if section.name not in _GENERIC_IR_SECTIONS:
            raise FormatError(f"generic_ir: section {section.name} may depend on the code")
    table_offset, header_size = _SECTION_TABLE.unpack_from(template)
    header_offsets = [
        table_offset + index * header_size + _SECTION_EXTENT_OFFSET
        for index in range(len(sections))
    ]
    extents = [
        _SECTION_EXTENT.unpack_from(template, header_offset) for header_offset in header_offsets
    ]
    spirv_sections = [section.data for section in sections if section.name == "SPIRV Object"]
    later_offsets = [
        offset for offset, _ in extents if spirv_sections and offset > spirv_sections[0].start
    ]
    if not later_offsets or table_offset > spirv_sections[0].start:
        raise FormatError("generic_ir: unknown section layout")
    start, end = spirv_sections[0].start, min(later_offsets)
    content = spirv + bytes(-len(spirv) % 8 if end - start > len(spirv_sections[0]) else 0)
    member = bytearray(template[:start] + content + template[end:])
    for header_offset, (offset, size) in zip(header_offsets, extents, strict=True):
        if offset == start:
            _SECTION_EXTENT.pack_into(member, header_offset, offset, len(spirv))
        elif offset > start:
            _SECTION_EXTENT.pack_into(
                member, header_offset, offset + len(content) - (end - start), size
            )
    return bytes(member)
