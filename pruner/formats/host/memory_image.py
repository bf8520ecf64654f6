"""Maps the sections of an ELF file to addresses, so that pointers in its data can be followed.

lld leaves pointers zero on disk, and an object has no addresses at all; in both, the value is in a
relocation. A large library has millions, so they are kept in two flat arrays.
"""

from array import array
from bisect import bisect_left, bisect_right
from itertools import compress, islice
from operator import gt
from struct import Struct

from pruner.formats.host import elf
from pruner.formats.region import FormatError, Region

_RELA = Struct("<QIIq")
_ADDRESS_MASK = (1 << 64) - 1
# R_*_RELATIVE and R_*_64 of x86-64, AArch64, POWER and RISC-V, by e_machine.
_RELATIVE_RELOCATION_TYPES = {62: 8, 183: 1027, 21: 22, 243: 3}
_ABSOLUTE_RELOCATION_TYPES = {62: 1, 183: 257, 21: 38, 243: 2}
SUPPORTED_MACHINES = frozenset(_RELATIVE_RELOCATION_TYPES)


class AddressSpace:
    def __init__(self, file: elf.ObjectFile) -> None:
        self._file, self._buffer = file, file.data.buffer
        sections = file.get_sections()
        if file.e_type == elf.ET_REL:
            sections = [
                section._replace(sh_addr=section.data.start - file.data.start)
                for section in sections
            ]
        self.sections = sorted(
            (section for section in sections if section.sh_flags & elf.SHF_ALLOC and section.data),
            key=lambda section: section.sh_addr,
        )
        self._section_addresses = [section.sh_addr for section in self.sections]
        self._section_spans = [
            (section.data.start - section.sh_addr, section.data.start + len(section.data))
            for section in self.sections
        ]
        self._relocation_addresses, self._relocation_values = array("Q"), array("Q")
        for section in (section for section in sections if section.sh_type == elf.SHT_RELA):
            if file.e_type == elf.ET_REL:
                self._add_absolute_relocations(section, sections)
            else:
                self._add_relative_relocations(section)
        if any(
            map(
                gt,
                self._relocation_addresses,
                islice(self._relocation_addresses, 1, None),
                strict=False,
            )
        ):
            order = sorted(
                range(len(self._relocation_addresses)), key=self._relocation_addresses.__getitem__
            )
            self._relocation_addresses = array(
                "Q", map(self._relocation_addresses.__getitem__, order)
            )
            self._relocation_values = array("Q", map(self._relocation_values.__getitem__, order))

    def find_section(self, address: int) -> elf.Section | None:
        index = bisect_right(self._section_addresses, address) - 1
        if index >= 0 and address - self._section_addresses[index] <= len(
            self.sections[index].data
        ):
            return self.sections[index]
        return None

    def get_region_at(self, address: int, description: str) -> Region:
        """Return the bytes from `address` to the end of its section."""
        section = self.find_section(address)
        if section is None:
            raise FormatError(f"{description}: address {address:#x} is in no section")
        return section.data.get_suffix(address - section.sh_addr, description)

    def read_bytes(self, address: int, size: int, description: str) -> bytes:
        start, end = self._get_buffer_range(address, description)
        if not 0 <= size <= end - start:
            raise FormatError(f"{description}: size {size} runs past the end at offset {start}")
        return bytes(self._buffer[start : start + size])

    def read_words(self, address: int, count: int, description: str) -> array[int]:
        """Read `count` 64-bit words at `address`, with relocations applied."""
        words = array("Q", self.read_bytes(address, 8 * count, description))
        addresses, end = self._relocation_addresses, address + 8 * count
        index = bisect_left(addresses, address)
        while index < len(addresses) and addresses[index] < end:
            words[(addresses[index] - address) // 8] = self._relocation_values[index]
            index += 1
        return words

    def read_string(self, address: int) -> str:
        if not address:
            return ""
        start, end = self._get_buffer_range(address, "string")
        if (end := self._buffer.find(b"\0", start, end)) < 0:
            raise FormatError(f"unterminated string at offset {start}")
        return self._buffer[start:end].decode(errors="surrogateescape")

    def _get_buffer_range(self, address: int, description: str) -> tuple[int, int]:
        """Return the buffer offsets of `address` and of the end of its section.

        This creates no Region, because it is called several times for each kernel.
        """
        index = bisect_right(self._section_addresses, address) - 1
        if index < 0:
            raise FormatError(f"{description}: address {address:#x} is in no section")
        address_to_offset, end = self._section_spans[index]
        return min(address + address_to_offset, end), end

    def _add_relative_relocations(self, section: elf.Section) -> None:
        words = (
            section.data.get_prefix(len(section.data) // _RELA.size * _RELA.size)
            .get_view()
            .cast("Q")
        )
        is_relative = bytes(
            map(_RELATIVE_RELOCATION_TYPES.get(self._file.e_machine, -1).__eq__, words[1::3])
        )
        self._relocation_addresses.extend(compress(words[0::3], is_relative))
        self._relocation_values.extend(compress(words[2::3], is_relative))

    def _add_absolute_relocations(self, section: elf.Section, sections: list[elf.Section]) -> None:
        if max(section.sh_link, section.sh_info) >= len(sections):
            raise FormatError(f"section {section.name}: sh_link or sh_info is out of range")
        symbols, target_section = sections[section.sh_link], sections[section.sh_info]
        for r_offset, r_type, r_sym, r_addend in section.data.unpack_records(_RELA):
            if (
                r_type == _ABSOLUTE_RELOCATION_TYPES.get(self._file.e_machine)
                and target_section.sh_flags & elf.SHF_ALLOC
            ):
                *_, shndx, value = symbols.data.unpack(
                    elf.SYMBOL_STRUCT, r_sym * elf.SYMBOL_STRUCT.size, "symbol"
                )
                if 0 < shndx < len(sections):
                    self._relocation_addresses.append(
                        (target_section.sh_addr + r_offset) & _ADDRESS_MASK
                    )
                    self._relocation_values.append(
                        (sections[shndx].sh_addr + value + r_addend) & _ADDRESS_MASK
                    )
