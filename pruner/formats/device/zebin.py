"""Reads zebin, the newer of ocloc's two formats for one Intel GPU: ELF with a `.ze_info` section.

That section is YAML in a fixed layout. Each kernel starts with a line `- name: SYMBOL`, and its
attributes follow.
"""

import os
import re

from pruner.formats.host.elf import SHT_SYMTAB, SIZED_SYMBOL_STRUCT, ElfFile
from pruner.formats.region import Region

ZE_INFO_SECTION, BUILD_OPTIONS_SECTION, TEXT_SECTION_PREFIX = (
    ".ze_info",
    ".misc.buildOptions",
    ".text",
)

# Intel's compiler appends four moves to the null register to a kernel. The first two hold a hash of
# its whole input, including names and debug information. The last holds the kernel's index.
_INPUT_HASH = re.compile(rb"(\x61.{11}).{4}\1.{4}\1\0{4}\1.{4}(?=\0{0,1024}\Z)", re.S)
_INPUT_HASH_SEARCH_SIZE = 1024 + 4 * 16
_ARGUMENT_NAME = re.compile(rb"^ {8}(?:type_name: [^;\n]*|name: .*\n)", re.M)
"""An argument's name, or the name of its type without the size that follows a semicolon."""
_NAME_OR_INVALID_KERNEL = re.compile(rb"\n(?:  - (name)| ++invalid_kernel): *+['\"]?([^\s'\"]*+)")


def is_zebin(file: ElfFile) -> bool:
    return bool(file.get_sections(ZE_INFO_SECTION))


def read_build_options(file: ElfFile) -> list[bytes]:
    """Return the options that the binary was compiled with."""
    return [
        option
        for section in file.get_sections(BUILD_OPTIONS_SECTION)
        for option in bytes(section.data).split()
    ]


def read_kernel_code(file: ElfFile) -> dict[str, bytes]:
    """Return the machine code of each kernel by its name, without the hash of the input."""
    return {
        section.name.removeprefix(f"{TEXT_SECTION_PREFIX}."): strip_input_hash(section.data)
        for section in file.get_sections(TEXT_SECTION_PREFIX)
    }


def strip_input_hash(code: Region) -> bytes:
    content = bytes(code)
    return content[:-_INPUT_HASH_SEARCH_SIZE] + _INPUT_HASH.sub(
        rb"\1", content[-_INPUT_HASH_SEARCH_SIZE:]
    )


def strip_argument_names(info: Region) -> bytes:
    """Drop from `.ze_info` the names that only serve a program's queries about arguments."""
    kernel_info, heading, misc_info = bytes(info).partition(b"\nkernels_misc_info:")
    return kernel_info + heading + _ARGUMENT_NAME.sub(b"", misc_info)


def find_invalid_kernels(file: ElfFile) -> list[tuple[str, str]]:
    """Return the name of each kernel that the compiler marked as invalid, and the reason."""
    invalid_kernels, kernel = [], ""
    for section in file.get_sections(ZE_INFO_SECTION):
        for is_name, value in _NAME_OR_INVALID_KERNEL.findall(section.data.get_view()):
            if is_name:
                kernel = os.fsdecode(value)
            else:
                invalid_kernels.append((kernel, os.fsdecode(value)))
    return invalid_kernels


def find_undefined_variables(file: ElfFile) -> list[str]:
    """Return the undefined symbols with a size: zebin gives them no type, and functions no size."""
    table = next(
        (section for section in file.get_sections() if section.sh_type == SHT_SYMTAB), None
    )
    if table is None:
        return []
    names = file.get_linked_section(table).data
    return [
        names.read_string(st_name, "symbol name")
        for st_name, _, st_shndx, _, st_size in table.data.unpack_records(SIZED_SYMBOL_STRUCT)
        if st_size and not st_shndx
    ]
