"""Reads the dependencies, imports and exports of a linked ELF file.

Every lean link reads these from large libraries, so the tables are decoded as flat arrays.
"""

import os
import re
from struct import Struct
from typing import NamedTuple

from pruner.formats.host import elf
from pruner.formats.region import Region

_SHT_DYNAMIC, _SHN_UNDEF = 6, 0
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29
_R_X86_64_COPY = 5
_POINTER_SIZE = 8
_DYNAMIC_ENTRY, _RELA = Struct("<qQ"), Struct("<8xII8x")


class DynamicDependencies(NamedTuple):
    needed_libraries: list[str]
    search_directories: list[str]
    """The RPATH and RUNPATH entries, in which `$ORIGIN` is the file's directory."""


def read_dependencies(file: elf.ElfFile) -> DynamicDependencies:
    entries, names = find_table(file, _SHT_DYNAMIC)
    dependencies = DynamicDependencies([], [])
    for tag, value in entries.unpack_records(_DYNAMIC_ENTRY):
        if tag == _DT_NEEDED:
            dependencies.needed_libraries.append(names.read_string(value, "needed library"))
        elif tag in (_DT_RPATH, _DT_RUNPATH):
            dependencies.search_directories.extend(
                names.read_string(value, "search path").split(":")
            )
    return dependencies


def find_imports(file: elf.ElfFile, pattern: re.Pattern[bytes]) -> set[str]:
    """Return the undefined symbols whose names start with a match of `pattern`."""
    symbols, names = find_table(file, elf.SHT_DYNSYM)
    offsets = {match.start() for match in pattern.finditer(names.get_view())}
    if not offsets:
        return set()
    return {
        names.read_string(st_name, "symbol")
        for st_name, _, _, st_shndx, _ in symbols.unpack_records(elf.SYMBOL_STRUCT)
        if st_shndx == _SHN_UNDEF and st_name in offsets
    }


def has_matching_import(file: elf.ElfFile, pattern: re.Pattern[bytes]) -> bool:
    """Return True if the name of an undefined symbol of `file` contains a match of `pattern`."""
    is_object = file.e_type == elf.ET_REL
    string_tables = file.get_sections(".strtab" if is_object else ".dynstr")
    if not any(pattern.search(table.data.get_view()) for table in string_tables):
        return False
    symbols, names = find_table(file, elf.SHT_SYMTAB if is_object else elf.SHT_DYNSYM)
    return any(
        pattern.search(os.fsencode(names.read_string(st_name, "symbol")))
        for st_name, _, _, st_shndx, _ in symbols.unpack_records(elf.SYMBOL_STRUCT)
        if st_shndx == _SHN_UNDEF
    )


def find_definitions(file: elf.ElfFile, candidates: set[str]) -> set[str]:
    """Return those of `candidates` that the static symbol table defines."""
    symbols, names = find_table(file, elf.SHT_SYMTAB)
    offsets = {
        match.start(): name
        for name in candidates
        for match in re.finditer(re.escape(os.fsencode(name)) + b"\0", names.get_view())
    }
    return {
        offsets[st_name]
        for st_name, _, _, st_shndx, _ in (
            symbols.unpack_records(elf.SYMBOL_STRUCT) if offsets else ()
        )
        if st_name in offsets and st_shndx != _SHN_UNDEF
    }


def find_referenced_imports(file: elf.ElfFile) -> set[str]:
    """Return the undefined symbols of `file` that a relocation refers to.

    After `--gc-sections`, a linker still lists those that only discarded sections used.
    """
    symbols, names = find_table(file, elf.SHT_DYNSYM)
    referenced_indexes = {index for _, index in _read_relocations(file)}
    return {
        names.read_string(st_name, "symbol")
        for index, (st_name, _, _, st_shndx, _) in enumerate(
            symbols.unpack_records(elf.SYMBOL_STRUCT)
        )
        if st_shndx == _SHN_UNDEF and index in referenced_indexes
    }


def find_exports(file: elf.ElfFile) -> set[str]:
    """Return the exported symbols through which the code of `file` is reachable.

    That excludes variables that cannot be initialized with a pointer, variables with a copy
    relocation, and linker-defined symbols such as `_end`.
    """
    symbols, names = find_table(file, elf.SHT_DYNSYM)
    copied_addresses, sections = _find_copy_relocations(file, symbols), file.get_sections()
    return {
        names.read_string(st_name, "symbol")
        for st_name, st_info, st_shndx, st_value, st_size in symbols.unpack_records(
            elf.SIZED_SYMBOL_STRUCT
        )
        if _SHN_UNDEF < st_shndx < len(sections)
        and st_name
        and sections[st_shndx].data
        and st_value not in copied_addresses
        and (st_info & 0xF in (elf.STT_FUNC, elf.STT_GNU_IFUNC) or st_size >= _POINTER_SIZE)
    }


def _find_copy_relocations(file: elf.ElfFile, symbols: Region) -> set[int]:
    """Return the addresses of the `symbols` with a copy relocation, which their aliases share."""
    return {
        symbols.unpack(elf.SYMBOL_STRUCT, index * elf.SYMBOL_STRUCT.size, "copied symbol")[-1]
        for r_type, index in _read_relocations(file)
        if r_type == _R_X86_64_COPY
    }


def _read_relocations(file: elf.ElfFile) -> set[tuple[int, int]]:
    """Return the distinct pairs of a type and a symbol's index."""
    return {
        pair
        for section in file.get_sections()
        if section.sh_type == elf.SHT_RELA and section.sh_flags & elf.SHF_ALLOC
        for pair in section.data.unpack_records(_RELA)
    }


def find_table(file: elf.ElfFile, sh_type: int) -> tuple[Region, Region]:
    """Return the section of `sh_type` and its string table; both are empty if `file` has none."""
    for section in file.get_sections():
        if section.sh_type == sh_type:
            return section.data, file.get_linked_section(section).data
    return file.data.get_prefix(0), file.data.get_prefix(0)
