"""Reads the section table of a 64-bit little-endian ELF file.

The file header points to an array of section headers, and one section holds all their names. Counts
too large for the file header's 16 bits are in section 0. A link reads thousands of these tables,
nearly all without the requested section, so the name table is searched before any header is
decoded.
"""

import re
from struct import Struct
from typing import NamedTuple, Protocol

from pruner.formats.region import FormatError, Region

MAGIC = b"\x7fELF"
MAGIC_ELF64_LSB = MAGIC + b"\x02\x01"
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
EM_X86_64, EM_CUDA = 62, 190
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_NOTE = 0, 1, 2, 3, 4, 7
SHT_NOBITS, SHT_REL, SHT_DYNSYM = 8, 9, 11
SHT_SPIRV = 0xFF000009
"""Intel's section type for the SPIR-V in a device binary."""
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_STRINGS = 0x1, 0x2, 0x4, 0x20
SHN_XINDEX = 0xFFFF

SYMBOL_STRUCT = Struct("<IBBHQ8x")
"""st_name, st_info, st_other, st_shndx, st_value."""
SIZED_SYMBOL_STRUCT = Struct("<IBxHQQ")
"""st_name, st_info, st_shndx, st_value, st_size."""
STT_FUNC, STT_GNU_IFUNC = 2, 10

# SHT_NOBITS, and its equivalents in relocatable CUDA code: global, local, shared and reserved
# shared memory.
_CUDA_NOBITS = (SHT_NOBITS, 0x70000007, 0x70000009, 0x7000000A, 0x70000015)
_FILE_HEADER = Struct("<16xHH20xQ10xHHH")
_SECTION_HEADER = Struct("<IIQQQQII16x")


class Section(NamedTuple):
    name: str
    sh_type: int
    sh_flags: int
    sh_addr: int
    sh_link: int
    sh_info: int
    data: Region


class ObjectFile(Protocol):
    """A host file: ELF, or another format presented as ELF."""

    data: Region
    e_type: int
    e_machine: int

    def get_sections(self, prefix: str = "") -> list[Section]: ...


class ElfFile:
    __slots__ = ("_headers", "_names", "_sections", "data", "e_machine", "e_type")

    def __init__(self, data: Region) -> None:
        if not data.startswith(MAGIC_ELF64_LSB):
            raise FormatError("not a 64-bit little-endian ELF file")
        self.data = data
        self._sections: list[Section] | None = None
        self.e_type: int
        self.e_machine: int
        self.e_type, self.e_machine, e_shoff, e_shentsize, e_shnum, e_shstrndx = data.unpack(
            _FILE_HEADER, 0, "ELF header"
        )
        if e_shoff == 0:
            self._headers = self._names = data.get_slice(0, 0, "section table")
            return
        if e_shentsize != _SECTION_HEADER.size:
            raise FormatError(f"ELF header: section headers of {e_shentsize} bytes")
        if e_shnum == 0 or e_shstrndx == SHN_XINDEX:
            *_, sh_size, sh_link, _ = data.unpack(_SECTION_HEADER, e_shoff, "section 0")
            e_shnum = e_shnum or sh_size
            e_shstrndx = sh_link if e_shstrndx == SHN_XINDEX else e_shstrndx
        self._headers = data.get_slice(e_shoff, e_shnum * e_shentsize, "section table")
        names = self._headers.unpack(_SECTION_HEADER, e_shstrndx * e_shentsize, "section names")
        self._names = data.get_slice(names[4], names[5], "section names")

    def get_sections(self, prefix: str = "") -> list[Section]:
        """Return the sections whose names start with `prefix`, in table order."""
        if prefix:
            name_offsets = self._find_name_offsets(prefix.encode())
            return self._decode_sections(name_offsets) if name_offsets else []
        self._sections = self._sections or self._decode_sections(None)
        return self._sections

    def get_linked_section(self, section: Section) -> Section:
        """Return the section that `section` refers to, such as the names of a symbol table."""
        sections = self.get_sections()
        if section.sh_link >= len(sections):
            raise FormatError(f"section {section.name}: sh_link {section.sh_link} is out of range")
        return sections[section.sh_link]

    def has_sections(self) -> bool:
        return len(self._headers) > _SECTION_HEADER.size

    def has_section_name_match(self, pattern: re.Pattern[bytes]) -> bool:
        """Return True if the name table matches `pattern`. This decodes no section header."""
        return pattern.search(self._names.get_view()) is not None

    def get_file_size(self) -> int:
        """Return the end offset of the last section or header, ignoring appended bytes."""
        regions = [self._headers, *(section.data for section in self.get_sections())]
        return max(
            _FILE_HEADER.size, *(region.start + region.size - self.data.start for region in regions)
        )

    def _decode_sections(self, name_offsets: set[int] | None) -> list[Section]:
        sections = []
        nobits_types = _CUDA_NOBITS if self.e_machine == EM_CUDA else (SHT_NOBITS,)
        for header in self._headers.unpack_records(_SECTION_HEADER):
            if name_offsets is None or header[0] in name_offsets:
                sh_name, sh_type, sh_flags, sh_addr, sh_offset, sh_size, sh_link, sh_info = header
                name = self._names.read_string(sh_name, "section name")
                # Intel's CPU back end gives the null type to sections that have contents.
                if sh_type in nobits_types or (sh_type == SHT_NULL and not sh_offset):
                    sh_offset = sh_size = 0
                data = self.data.get_slice(sh_offset, sh_size, f"section {name}")
                sections.append(Section(name, sh_type, sh_flags, sh_addr, sh_link, sh_info, data))
        return sections

    def _find_name_offsets(self, prefix: bytes) -> set[int]:
        offsets = set()
        offset = self._names.find(prefix)
        while offset >= 0:
            offsets.add(offset)
            offset = self._names.find(prefix, offset + 1)
        return offsets
