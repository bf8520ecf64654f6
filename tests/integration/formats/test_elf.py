"""Tests the ELF section reader against pyelftools."""

from elftools.elf.elffile import ELFFile

from pruner.formats.host import elf
from pruner.formats.region import map_file
from tests.support import samples


def test_section_tables_match_pyelftools(build_directory):
    (build_directory / "many.s").write_text(
        "".join(f'.section .s{n},"a"\n.byte 1\n' for n in range(66000))
    )
    build_directory.run("as", "many.s", "-o", "many.o")
    assert len(elf.ElfFile(map_file(str(build_directory / "many.o"))).get_sections(".s6599")) == 11
    for path in (samples.compile_sycl("basic"), "/bin/sh"):
        with open(path, "rb") as file:
            expected = [
                (item.name, b"" if item["sh_type"] == "SHT_NOBITS" else item.data())
                for item in ELFFile(file).iter_sections()
            ]
        assert [
            (section.name, bytes(section.data))
            for section in elf.ElfFile(map_file(str(path))).get_sections()
        ] == expected
