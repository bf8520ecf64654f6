"""Marks kernels live from the output of the GC link and the shared libraries that it loads.

The SYCL runtime finds a kernel by its name. A kernel is live if reachable code or data holds that
name or its first bytes. If reachable code can get kernels without names, all of them are live.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from struct import Struct
from typing import NamedTuple

from pruner.formats.host import dynamic, elf, pruner_note
from pruner.formats.region import add_error_context
from pruner.payloads import liveness
from pruner.payloads.liveness import KERNEL_NAME_PREFIX
from pruner.sycl.kernel_gc.errors import LivenessUnknownError
from pruner.sycl.kernel_gc.gc_link import STRING_SECTION

_OUTPUT_LABEL = "live code"
# The lookahead finds a name that starts inside another.
_NAME = re.compile(rb"_ZTS(?=([\w$\x80-\xff]*))")
_MOVABS_OPCODE = re.compile(rb"[\x48\x49][\xb8-\xbf]")
_MOVABS_SIZE = 8
"""The smallest piece in which compilers copy a name, unless the name is shorter."""
_SHORT_NAME_TAIL = re.compile(rb"[12][A-Za-z_]")
"""The rest of a name such as `_ZTS1A`, as another operand near the one with `_ZTS`."""
_SHORT_NAME_DISTANCE = 32
_ANY_SHORT_NAME = "*"
"""A wildcard for all names shorter than `_MOVABS_SIZE`, which sorts before every name."""
_OFFSET_SUFFIX = "_with_offset"
"""What the runtime appends to a name, to find a kernel's variant for NVIDIA and AMD."""
_RELOCATION = Struct("<12xIq")
"""The symbol index and the addend of an Elf64_Rela."""
_STT_SECTION = 3


class Liveness:
    """Matches kernels against the names, and first bytes of names, that live code holds."""

    def __init__(self, prefixes_by_reason: Mapping[str, set[str]], names: Iterable[str]) -> None:
        self.prefixes_by_reason = prefixes_by_reason
        """What was found outside the live string literals `names`, for `pruner explain`."""
        # No item starts with another, so a binary search finds the only possible match.
        self._prefixes: list[str] = []
        for prefix in sorted(set(names).union(*prefixes_by_reason.values())):
            if not (self._prefixes and prefix.startswith(self._prefixes[-1])):
                self._prefixes.append(prefix)

    def is_dead(self, kernel: str) -> bool:
        """Return True if nothing live starts with the name `kernel` or is a prefix of it."""
        name = os.fsencode(kernel.removesuffix(_OFFSET_SUFFIX)).decode("latin-1")
        if len(name) < _MOVABS_SIZE and _ANY_SHORT_NAME in self._prefixes[:1]:
            return False
        index = bisect_left(self._prefixes, name)
        return name.startswith(KERNEL_NAME_PREFIX) and not any(
            name.startswith(prefix) or prefix.startswith(name)
            for prefix in self._prefixes[max(index - 1, 0) : index + 1]
        )


class LibraryScan(NamedTuple):
    imports: set[str]
    """The functions of the SYCL runtime that the library calls."""
    name_prefixes: set[str]
    has_dropped_kernels: bool


def scan_library(path: str, library: elf.ElfFile) -> LibraryScan:
    """Return the ways in which the shared `library` at `path` can reach kernels."""
    with add_error_context(path):
        imports = dynamic.find_imports(library, liveness.RUNTIME_SYMBOL_PATTERN)
        has_dropped_kernels = bool(pruner_note.read_kernel_hashes(library))
    prefixes = {
        name
        for section in liveness.select_host_sections(library)
        if section.name.startswith((".rodata", ".data"))
        for name in _find_names(section.data.get_view())
        if name != KERNEL_NAME_PREFIX
    }
    # A SYCL library with no images of its own can launch only the kernels of other files.
    if imports and "__sycl_register_lib" not in imports:
        prefixes.update(_find_fragments(library))
    return LibraryScan(imports, prefixes, has_dropped_kernels)


def mark_live(
    output: elf.ElfFile, scans: Mapping[str, LibraryScan], print_warning: Callable[[str], None]
) -> Liveness:
    """Analyze the GC link's `output` and the `scans` of its libraries, which are keyed by path.

    Raise LivenessUnknownError if any of them can get kernels without their names.
    """
    imports = {_OUTPUT_LABEL: dynamic.find_referenced_imports(output)}
    imports |= {path: scan.imports for path, scan in scans.items() if scan.imports}
    # oneMKL inspects bundles that it builds from source, and those hold no kernel of this link.
    has_bundle = any(map(liveness.can_create_kernel_bundle, imports.values()))
    for caller, symbols in imports.items():
        may_have_bundle = has_bundle or caller == _OUTPUT_LABEL
        if function := liveness.find_kernel_enumeration_api(symbols, may_have_bundle):
            reason = f"{caller} calls {function}, which needs no kernel's name"
            for path in (path for path, scan in scans.items() if scan.has_dropped_kernels):
                print_warning(
                    f"{reason}, and a lean link dropped kernels of {path}; use PRUNER_LEAN=0 there"
                )
            raise LivenessUnknownError(reason)
    names = set(_find_names(_read_live_strings(output)))
    fragments = {*_find_fragments(output), *names & {KERNEL_NAME_PREFIX}}
    prefixes = {f"{path} holds a kernel's name": scan.name_prefixes for path, scan in scans.items()}
    prefixes["live code holds what may be the first piece of a kernel's name"] = fragments
    return Liveness(prefixes, names)


def _find_fragments(file: elf.ElfFile) -> Iterator[str]:
    """Yield the first bytes of each name outside the string sections of `file`.

    g++ and icpx 2024 copy names from immediate operands and vector constants, in any order.
    """
    for section in liveness.select_host_sections(file):
        content, is_code = section.data.get_view(), section.sh_flags & elf.SHF_EXECINSTR
        for match in () if _is_string_section(section) else _NAME.finditer(content):
            start, end = match.span()
            window = max(start - _SHORT_NAME_DISTANCE, 0), end + _SHORT_NAME_DISTANCE
            if not is_code or _MOVABS_OPCODE.match(content, max(start - 2, 0)):
                yield _decode_name(match)[:_MOVABS_SIZE]
            else:
                is_short = _SHORT_NAME_TAIL.search(content, *window)
                yield _ANY_SHORT_NAME if is_short else KERNEL_NAME_PREFIX


def _find_names(content: bytes | memoryview) -> Iterator[str]:
    return map(_decode_name, _NAME.finditer(content))


def _decode_name(match: re.Match[bytes]) -> str:
    """Latin-1 maps bytes to characters one to one, so a fragment may end inside a character."""
    return (match[0] + match[1]).decode("latin-1")


def _is_string_section(section: elf.Section) -> bool:
    return section.name == STRING_SECTION or bool(section.sh_flags & elf.SHF_STRINGS)


def _read_live_strings(output: elf.ElfFile) -> bytes:
    """Return the reachable string literals. Only GNU ld leaves others, and emits relocations."""
    sections, strings = output.get_sections(), list[bytes]()
    relocation_sections = [
        section
        for section in sections
        if section.sh_type == elf.SHT_RELA and not section.sh_flags & elf.SHF_ALLOC
    ]
    for index, section in enumerate(sections):
        if not section.sh_flags & elf.SHF_ALLOC or not _is_string_section(section):
            continue
        if relocation_sections and section.name == STRING_SECTION:
            for address in _find_referenced_addresses(output, index, relocation_sections):
                text = section.data.read_string(address - section.sh_addr, STRING_SECTION)
                strings.append(os.fsencode(text))
        else:
            strings.append(bytes(section.data))
    return b"\0".join(strings)


def _find_referenced_addresses(
    output: elf.ElfFile, section_index: int, relocation_sections: Iterable[elf.Section]
) -> set[int]:
    """Return the start of each string in a section that is exported or is a relocation's target.

    In a mergeable section, an addend selects the string only if the symbol is the section's.
    """
    symbols = {
        index: (st_value, st_info & 0xF == _STT_SECTION)
        for index, (_, st_info, _, st_shndx, st_value) in enumerate(
            dynamic.find_table(output, elf.SHT_SYMTAB)[0].unpack_records(elf.SYMBOL_STRUCT)
        )
        if st_shndx == section_index
    }
    exports = dynamic.find_table(output, elf.SHT_DYNSYM)[0].unpack_records(elf.SYMBOL_STRUCT)
    return {st_value for *_, st_shndx, st_value in exports if st_shndx == section_index} | {
        symbols[index][0] + addend * symbols[index][1]
        for section in relocation_sections
        for index, addend in section.data.unpack_records(_RELOCATION)
        if index in symbols
    }
