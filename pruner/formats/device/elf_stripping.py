"""Normalizes a device ELF file for comparison, optionally without names or debug information."""

import re
from collections.abc import Callable, Iterator
from struct import Struct

from pruner.formats.device import device_elf, openmp_names, spirv, zebin
from pruner.formats.device.registry import open_code
from pruner.formats.host import elf

_FILE_HEADER_FIELDS = Struct("<24s24xI")
_SYMBOL = Struct("<IBBHQQ")
_RELOCATIONS = {elf.SHT_REL: Struct("<QII"), elf.SHT_RELA: Struct("<QIIq")}
_CPU_OBJECT_SECTION, _CPU_IR_SECTION = ".ocl.obj", ".ocl.ir"
# The contents of these depend on the names of the dynamic symbols.
_NAME_DEPENDENT_SECTIONS = (".dynstr", ".hash", ".gnu.hash", ".note.gnu.build-id")
_STT_FILE, _STB_LOCAL = 4, 0


def strip_elf(
    file: elf.ElfFile, strip_names: bool, strip_debug_info: bool, strip_spirv: bool = False
) -> Iterator[bytes]:
    """Yield the header and sections of `file`, without its build options and input hash.

    Debug sections have symbols too, so relocations refer to symbols by name and not by index.
    """
    sections, is_zebin = file.get_sections(), zebin.is_zebin(file)
    module = device_elf.read_module(file) if strip_names else None
    kernels = module.kernels if module else ()
    normalize = openmp_names.create_normalizer(kernel.symbol for kernel in kernels)
    rename = normalize or str
    symbol_tables = {
        index: list(_describe_symbols(file, section, strip_names, strip_debug_info, rename))
        for index, section in enumerate(sections)
        if section.sh_type == elf.SHT_SYMTAB or (normalize and section.sh_type == elf.SHT_DYNSYM)
    }
    yield repr(file.data.unpack(_FILE_HEADER_FIELDS, 0, "ELF header")).encode()
    for index, section in enumerate(sections):
        if (
            (section.sh_type == elf.SHT_STRTAB and not section.sh_flags & elf.SHF_ALLOC)
            or (strip_debug_info and _is_debug_or_build_id(section))
            # The IR stored with CPU code has every name, and cannot be parsed without them.
            or (strip_names and section.name == _CPU_IR_SECTION)
            or section.name == zebin.BUILD_OPTIONS_SECTION
            or (strip_spirv and section.sh_type == elf.SHT_SPIRV)
            or (normalize and section.name in _NAME_DEPENDENT_SECTIONS)
        ):
            continue
        yield repr(
            (rename(section.name), section.sh_type, section.sh_flags, section.sh_addr)
        ).encode()
        if index in symbol_tables:
            yield repr(sorted(filter(None, symbol_tables[index]))).encode()
        elif section.sh_type in _RELOCATIONS and section.sh_link in symbol_tables:
            symbols = dict(enumerate(symbol_tables[section.sh_link]))
            rows = section.data.unpack_records(_RELOCATIONS[section.sh_type])
            yield repr([(row[:2], symbols.get(row[2]) or row[2], row[3:]) for row in rows]).encode()
        elif section.data.startswith(spirv.MAGIC) or section.name == _CPU_OBJECT_SECTION:
            yield from open_code(section.data).strip_code(strip_names, strip_debug_info)
        elif is_zebin and section.name.startswith(zebin.TEXT_SECTION_PREFIX):
            yield zebin.strip_input_hash(section.data)
        elif strip_names and section.name == zebin.ZE_INFO_SECTION:
            yield zebin.strip_argument_names(section.data)
        elif normalize:
            yield normalize(str(section.data.get_view(), "latin-1")).encode()
        else:
            yield bytes(section.data)


def _describe_symbols(
    file: elf.ElfFile,
    table: elf.Section,
    strip_names: bool,
    strip_debug_info: bool,
    rename: Callable[[str], str],
) -> Iterator[str]:
    """Yield a description of each symbol in `table`; it is empty for a stripped debug symbol."""
    sections, names = file.get_sections(), file.get_linked_section(table).data
    for st_name, st_info, st_other, st_shndx, *extent in table.data.unpack_records(_SYMBOL):
        section = sections[st_shndx] if st_shndx < len(sections) else None
        is_debug = st_info & 0xF == _STT_FILE or (section and _is_debug_or_build_id(section))
        if strip_debug_info and is_debug:
            yield ""
            continue
        name = rename(names.read_string(st_name, "symbol name"))
        if strip_names and openmp_names.PREFIX not in name:
            # Intel's GPU compiler makes local variables global, and PTX allows no dot.
            name = re.sub(r"[.\d]+$" if st_info >> 4 == _STB_LOCAL else r"(\.\d+)+$", "", name)
        yield repr((name, st_info, st_other, rename(section.name) if section else st_shndx, extent))


def _is_debug_or_build_id(section: elf.Section) -> bool:
    return device_elf.is_debug_section(section) or section.name == ".note.gnu.build-id"
