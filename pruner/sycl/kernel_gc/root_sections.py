"""Finds, in the output of `--print-gc-sections`, sections that a program may iterate over.

A table can span the sections of one name in several objects, and be walked from a marker in the
first. No relocation then refers to the others. Any section that a programmer named may be such.
"""

import re
from contextlib import suppress

from pruner.formats.host import dynamic, elf
from pruner.formats.region import FormatError, Region, map_file
from pruner.payloads import units
from pruner.toolchain import linker_trace

_DATA = r"\.(?:[lt]?data|l?rodata)(?:\.rel)?(?:\.ro)?(?:\.local)?"
_GENERATED_NAME = rf"""(?:
    \.(?:l?text|[lt]?bss|gcc_except_table|eh_frame|gnu\.linkonce|note|group|comment)(?:\.[^\s']*)?
    |\.debug_(?:info|abbrev|line|line_str|str|str_offsets|addr|a?ranges|(?:rng|loc)lists|loc|frame)
    |{_DATA}(?:\.(?:_Z|\.L|DW\.ref\.|cst\d|(?:[^\s']*\.)?str\d+\.\d)[^\s']*)?
)"""
# GNU ld appends a section's group in brackets. lld and mold share one format.
_GNU_MESSAGE = (
    rf"'(?!{_GENERATED_NAME}(?:\[.*\])?')(?P<section>.*?)(?:\[.*\])?'\ in\ file\ '(?P<file>.*)'"
)
_LLD_MESSAGE = rf"(?P<file>.*?):\((?!{_GENERATED_NAME}\))(?P<section>.*)\)"


def compile_message_pattern(linker_name: str) -> re.Pattern[str]:
    """Return a pattern for the removal of a section whose name is not compiler-generated."""
    message = _GNU_MESSAGE if linker_name == "GNU ld" else _LLD_MESSAGE
    return re.compile(rf"removing\ unused\ section\ {message}$", re.VERBOSE | re.MULTILINE)


def find_root_sections(messages: str, pattern: re.Pattern[str]) -> list[str]:
    """Return the names of the sections in `messages` that the linker must not remove."""
    sections_by_file: dict[str, set[str]] = {}
    for match in pattern.finditer(messages):
        sections_by_file.setdefault(match["file"], set()).add(match["section"])
    archives: dict[str, dict[str, list[Region]]] = {}
    root_sections: set[str] = set()
    for file_name, section_names in sections_by_file.items():
        selections: list[set[str]] = []
        with suppress(FormatError):
            path, member = linker_trace.parse_input_name(file_name) or ("", "")
            if member and path not in archives:
                archives[path] = _index_archive(path)
            objects = archives[path].get(file_name, ()) if member else [map_file(path)]
            selections = [_select_sections(elf.ElfFile(data), section_names) for data in objects]
        # An object that cannot be read, such as LTO's temporary one, contributes every name.
        root_sections.update(*selections or [section_names])
    return sorted(root_sections)


def _index_archive(path: str) -> dict[str, list[Region]]:
    """Return the members of the archive `path` by name. Several members may have one name."""
    members: dict[str, list[Region]] = {}
    for member in units.resolve_archive_members(path, map_file(path)):
        members.setdefault(member.name, []).append(member.data)
    return members


def _select_sections(file: elf.ElfFile, names: set[str]) -> set[str]:
    """Return `names` less the unallocated sections of `file` and those of `-fdata-sections`.

    That option puts the symbol `NAME` alone in a section such as `.data.NAME`.
    """
    sections = (section for name in names for section in file.get_sections(name))
    names = names - {section.name for section in sections if not section.sh_flags & elf.SHF_ALLOC}
    symbols = {name: match[1] for name in names if (match := re.match(rf"{_DATA}\.(.+)", name))}
    defined_symbols = dynamic.find_definitions(file, set(symbols.values()))
    return {name for name in names if symbols.get(name) not in defined_symbols}
