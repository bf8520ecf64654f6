"""Reads Windows programs, libraries and objects, and presents their sections as ELF sections.

A linked file truncates section names to eight characters, and its pointers need no relocation.
pefile reads linked files. It does not read objects, of which only the section table is needed.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct

from pruner.formats.containers import CONTAINER_SECTIONS, bundle, kpack
from pruner.formats.host import elf
from pruner.formats.region import FormatError, Region

_PE_HEADER_OFFSET = Struct("<60xI")
_MACHINE = rb"(\x64\x86|\x64\xaa|\x41\xa6|\x4c\x01)"
_OBJECT_SIGNATURE = re.compile(rb"%s.{14}\0\0|\0\0\xff\xff.\0%s" % (_MACHINE, _MACHINE), re.S)
_BIG_OBJECT_CLASS = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")
# The number of sections, the symbol table's offset and its length; then the size of a symbol.
_HEADER, _BIG_HEADER = (Struct("<2xH4xII4x"), 18), (Struct("<44xIII"), 20)
_SECTION_HEADER = Struct("<8s8xII16x")
_PE_64, _MEM_EXECUTE, _CERTIFICATES, _IMPORTS = 0x20B, 0x20000000, 4, 1
_FULL_SECTION_NAMES = {
    name[:8]: name
    for name in (
        f"{bundle.SECTION_PREFIX}unknown-unknown",
        "OFFLOAD_DEVICE_CODE",
        *CONTAINER_SECTIONS,
    )
} | {".kpackrf": kpack.REFERENCE_SECTION}


def is_pe_file(data: Region) -> bool:
    if not data.startswith(b"MZ") or len(data) < _PE_HEADER_OFFSET.size:
        return False
    (offset,) = data.unpack(_PE_HEADER_OFFSET, 0, "DOS header")
    return offset < len(data) and data.get_suffix(offset, "PE header").startswith(b"PE\0\0")


def is_coff_object(data: Region) -> bool:
    return _OBJECT_SIGNATURE.match(data.get_prefix(20).get_view()) is not None


def is_import_stub(data: Region) -> bool:
    """Return True for an import library's stub of one DLL function: two names and no code."""
    return data.startswith(b"\0\0\xff\xff\0\0") and is_coff_object(data)


class _WindowsFile:
    e_machine = 0

    def __init__(self, data: Region, e_type: int, sections: list[elf.Section]) -> None:
        self.data, self.e_type, self._sections = data, e_type, sections

    def get_sections(self, prefix: str = "") -> list[elf.Section]:
        return [section for section in self._sections if section.name.startswith(prefix)]


class PeFile(_WindowsFile):
    def __init__(self, data: Region) -> None:
        import pefile

        is_whole_buffer = len(data) == len(data.buffer) and not isinstance(data.buffer, bytearray)
        with _convert_pefile_errors():
            self._pe = pe = pefile.PE(
                data=data.buffer if is_whole_buffer else bytes(data), fast_load=True
            )
        if len(pe.sections) != pe.FILE_HEADER.NumberOfSections:
            raise FormatError("PE header: corrupt section table")
        sections = []
        for section in pe.sections:
            name = _decode_section_name(section.Name)
            size = min(section.SizeOfRawData, section.Misc_VirtualSize or section.SizeOfRawData)
            content = data.get_slice(section.PointerToRawData, size, f"section {name}")
            flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR * bool(section.Characteristics & _MEM_EXECUTE)
            address = pe.OPTIONAL_HEADER.ImageBase + section.VirtualAddress
            sections.append(elf.Section(name, elf.SHT_PROGBITS, flags, address, 0, 0, content))
        super().__init__(data, elf.ET_DYN if pe.is_dll() else elf.ET_EXEC, sections)
        if self.get_sections("UPX"):
            raise FormatError("a program packed by UPX is not supported")
        if pe.OPTIONAL_HEADER.Magic != _PE_64 and self.get_sections(".tgtimg"):
            raise FormatError("device images in a 32-bit Windows file are not supported")

    def get_file_size(self) -> int:
        """Return the size of the file without any appended data."""
        pe = self._pe
        end = max(
            (section.PointerToRawData + section.SizeOfRawData for section in pe.sections), default=0
        )
        if pe.FILE_HEADER.PointerToSymbolTable >= end:
            end += self._get_symbol_table_size()
        signature = pe.OPTIONAL_HEADER.DATA_DIRECTORY[_CERTIFICATES:][:1]
        return int(end + sum(directory.Size for directory in signature))

    def _get_symbol_table_size(self) -> int:
        """Return the size of MinGW's symbol and string tables, or 0 if they exceed the file."""
        header = self._pe.FILE_HEADER
        table = self.data.get_view()[header.PointerToSymbolTable :]
        symbols_size: int = header.NumberOfSymbols * _HEADER[1]
        size = symbols_size + int.from_bytes(table[symbols_size : symbols_size + 4], "little")
        return size if size <= len(table) else 0

    def has_matching_import(self, pattern: re.Pattern[bytes]) -> bool:
        if not pattern.search(self.data.get_view()):
            return False
        with _convert_pefile_errors():
            self._pe.parse_data_directories([_IMPORTS])
        libraries = getattr(self._pe, "DIRECTORY_ENTRY_IMPORT", ())
        return any(
            pattern.search(symbol.name or b"") for dll in libraries for symbol in dll.imports
        )


class CoffObject(_WindowsFile):
    def __init__(self, data: Region) -> None:
        super().__init__(data, elf.ET_REL, list(_read_object_sections(data)))
        if self.get_sections(".tgtimg"):
            raise FormatError("compiled images in a Windows object are not supported")


def _read_object_sections(data: Region) -> Iterator[elf.Section]:
    layout, symbol_size = _HEADER
    if data.startswith(b"\0\0"):
        if not data.get_suffix(12, "COFF header").startswith(_BIG_OBJECT_CLASS):
            raise FormatError("an object made by MSVC with /GL is not supported")
        layout, symbol_size = _BIG_HEADER
    section_count, symbols_offset, symbol_count = data.unpack(layout, 0, "COFF header")
    table = data.get_slice(layout.size, section_count * _SECTION_HEADER.size, "section table")
    for field, size, offset in table.unpack_records(_SECTION_HEADER):
        name = _decode_section_name(field)
        if name.startswith("/"):
            if not (name.isascii() and name[1:].isdigit()):
                raise FormatError(f"section {name}: unsupported long name encoding")
            name = data.read_string(
                symbols_offset + symbol_count * symbol_size + int(name[1:]), "section name"
            )
        content = data.get_slice(offset, size if offset else 0, f"section {name}")
        yield elf.Section(name, elf.SHT_PROGBITS, 0, 0, 0, 0, content)


def _decode_section_name(field: bytes) -> str:
    name = field.partition(b"\0")[0].decode(errors="surrogateescape")
    return _FULL_SECTION_NAMES.get(name, name)


@contextmanager
def _convert_pefile_errors() -> Iterator[None]:
    import pefile

    try:
        yield
    except pefile.PEFormatError as error:
        raise FormatError(f"PE header: {error.value}") from None
