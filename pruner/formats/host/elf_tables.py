"""Reads the symbols, notes and flags of an ELF file.

pyelftools reads the notes and flags. It is too slow for symbols, of which a library has millions.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from struct import Struct
from typing import TYPE_CHECKING, Any, NamedTuple

from pruner.formats.host.elf import SHT_NOTE, ElfFile
from pruner.formats.region import FormatError, RegionFile

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

_SYMBOL = Struct("<IBBHQQ")
_STT_SECTION = 3
_NAMED_SYMBOL_TYPES = frozenset(range(16)) - {_STT_SECTION}


class ElfSymbol(NamedTuple):
    name: str
    st_type: int
    is_local: bool
    st_other: int
    st_shndx: int
    st_value: int
    st_size: int

    @property
    def is_defined(self) -> bool:
        return self.st_shndx != 0


def read_symbols(
    file: ElfFile, sh_type: int, st_types: Container[int] = _NAMED_SYMBOL_TYPES
) -> Iterator[ElfSymbol]:
    """Yield the symbols of `st_types` in the first table of `sh_type`."""
    for table in file.get_sections():
        if table.sh_type == sh_type:
            names = file.get_linked_section(table).data
            for (
                st_name,
                st_info,
                st_other,
                st_shndx,
                st_value,
                st_size,
            ) in table.data.unpack_records(_SYMBOL):
                if (st_type := st_info & 0xF) in st_types:
                    name, is_local = names.read_string(st_name, "symbol name"), st_info >> 4 == 0
                    yield ElfSymbol(name, st_type, is_local, st_other, st_shndx, st_value, st_size)
            return


def read_notes(file: ElfFile, name: str) -> dict[int, bytes]:
    """Return the notes of the section `name` by type."""
    from elftools.elf.enums import ENUM_NOTE_N_TYPE

    for index, section in enumerate(file.get_sections()):
        if (section.name, section.sh_type) == (name, SHT_NOTE):
            with _open_with_pyelftools(file, name) as parsed:
                table: Any = parsed.get_section(index)
                notes = {note["n_type"]: note["n_descdata"] for note in table.iter_notes()}
            type_ids: dict[Any, Any] = dict(ENUM_NOTE_N_TYPE)
            return {
                type_ids.get(note_type, note_type): content for note_type, content in notes.items()
            }
    return {}


def read_abi_version_and_flags(file: ElfFile) -> tuple[int, int]:
    with _open_with_pyelftools(file, "header") as parsed:
        return parsed["e_ident"]["EI_ABIVERSION"], parsed["e_flags"]


@contextmanager
def _open_with_pyelftools(file: ElfFile, description: str) -> Iterator[ELFFile]:
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        yield ELFFile(RegionFile.open_region(file.data))
    except (ELFError, ConstructError, ValueError, OverflowError, OSError, RecursionError) as error:
        raise FormatError(f"ELF {description}: {error}") from None
