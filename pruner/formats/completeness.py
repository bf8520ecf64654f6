"""Validates that a tool's output is a complete file of its format.

Several tools exit with status 0 after a short write. The checks read headers, tables and
instruction lengths, and decode no code.
"""

import os
from collections.abc import Callable
from struct import Struct

from pruner.formats.containers import bundle, fatbin, file_table, offload_binary
from pruner.formats.device import bitcode, registry
from pruner.formats.host import archive, elf
from pruner.formats.region import FormatError, Region, add_error_context, map_file

_BLOCK_SIZE = 512
"""A full disk, a quota and `ulimit -f` all truncate a file at a multiple of this."""
_DISK_BLOCK_SIZE = 4096
"""The alignment that makes a property or symbol file ambiguous. With `_BLOCK_SIZE`, a quarter of
all splits into 80 images would run twice. `ulimit -f` truncates the larger code file too."""

_ELF32_MAGIC = elf.MAGIC + b"\x01\x01"
_ELF32_HEADER, _ELF32_SECTION = Struct("<32xI10xHH2x"), Struct("<4xI8xII16x")
_ELF64_PROGRAM_TABLE = Struct("<32xQ14xHH6x")


def validate_file(path: str) -> None:
    """Raise FormatError unless `path` is a complete file of a known format. For an image table,
    that includes every file that it lists."""
    data = map_file(path)
    if data.startswith(file_table.HEADER.encode()):
        _validate_image_table(data)
    else:
        validate_code(data)


def validate_code(data: Region) -> None:
    """Raise FormatError unless `data` is complete code, or a complete container of code."""
    for magic, validate in _VALIDATORS.items():
        if data.startswith(magic):
            validate(data)
            return
    registry.open_code(data).validate()


def find_ambiguous_sizes(path: str) -> set[tuple[int, int]]:
    """Return the index and size of each valid file that could be a prefix of the intended output.

    Such a file ends at a block boundary, and its format has neither a length nor an end marker.
    Index 0 is `path`. If that is an image table, its property and symbol files follow.
    """
    data, paths = map_file(path), [path]
    if data.startswith(file_table.HEADER.encode()):
        paths += [file for row in file_table.parse_file_table(bytes(data)) for file in row[1:]]
    elif len(data) % _BLOCK_SIZE or not _can_be_prefix(data):
        return set()
    # `validate_file` has already decided whether a file may be empty.
    sizes = enumerate(map(os.path.getsize, paths))
    return {
        (index, size)
        for index, size in sizes
        if size and not size % (_DISK_BLOCK_SIZE if index else _BLOCK_SIZE)
    }


def _can_be_prefix(data: Region) -> bool:
    return data.startswith(archive.MAGIC) or not (
        data.startswith(elf.MAGIC) or registry.detect_format(data).is_self_delimiting
    )


def _validate_elf64(data: Region) -> None:
    elf.ElfFile(data).get_sections()
    offset, entry_size, entry_count = data.unpack(_ELF64_PROGRAM_TABLE, 0, "ELF header")
    data.get_slice(offset, entry_size * entry_count, "program header table")


def _validate_elf32(data: Region) -> None:
    offset, entry_size, entry_count = data.unpack(_ELF32_HEADER, 0, "ELF header")
    headers = data.get_slice(offset, entry_size * entry_count, "section table")
    for section_type, section_offset, section_size in headers.unpack_records(_ELF32_SECTION):
        if section_type != elf.SHT_NOBITS:
            data.get_slice(section_offset, section_size, "section")


def _validate_archive(data: Region) -> None:
    members = list(archive.read_members(data))
    # ocloc aligns each member of a fat binary with a padding member in front of it.
    if not members or members[-1].name.startswith("pad_"):
        raise FormatError("archive ends before its last member")
    if len(data) % 2:
        raise FormatError(f"archive size {len(data)} is odd")


def _validate_image_table(data: Region) -> None:
    for code_path, properties_path, symbols_path in file_table.parse_file_table(
        data.read_lines("image table")
    ):
        with add_error_context(os.path.basename(code_path)):
            validate_code(code := map_file(code_path))
            map_file(properties_path).read_lines("property file")
            # Only an image without kernels has an empty symbol file.
            symbols = map_file(symbols_path)
            if symbols or (
                code.startswith(bitcode.MAGIC) and bitcode.BitcodeModule(code).find_kernels()
            ):
                symbols.read_lines("symbol file")


# Host files and containers; `DeviceCode.validate` covers the other formats. A container's parser
# checks each recorded size against the size of the file.
_VALIDATORS: dict[bytes, Callable[[Region], object]] = {
    elf.MAGIC_ELF64_LSB: _validate_elf64,
    _ELF32_MAGIC: _validate_elf32,
    archive.MAGIC: _validate_archive,
    fatbin.MAGIC: fatbin.read_fatbin,
    bundle.MAGIC: bundle.read_bundle,
    bundle.COMPRESSED_MAGIC: bundle.read_bundle,
    offload_binary.MAGIC: offload_binary.read_offload_binary,
}
