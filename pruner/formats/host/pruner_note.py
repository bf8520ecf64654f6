"""Reads and writes the note that lists the kernels that a lean link dropped from a file.

It is the ELF note `.note.pruner`, with the owner `pruner` and the type 1. Its content is the first
8 bytes of the SHA-256 of each kernel's name, sorted. The loader does not map it, and both `strip`
and `--gc-sections` keep it.
"""

import hashlib
import os
from collections.abc import Iterable
from struct import Struct

from pruner.formats.host import elf

SECTION = ".note.pruner"

_OWNER, _DROPPED_KERNELS, _HASH_SIZE = b"pruner\0", 1, 8
_NOTE = Struct("<III8s")
_PROPERTY_NOTE = Struct("<III4sIII4x")
_FILE_HEADER = Struct("<16sHHI16xQ4xH4xHHH")
_SECTION_HEADER = Struct("<IIQ8xQQ8xQ8x")
_GNU_PROPERTY, _X86_FEATURES, _IBT_AND_SHSTK = 5, 0xC0000002, 3


def hash_kernel_name(kernel: str) -> bytes:
    return hashlib.sha256(os.fsencode(kernel)).digest()[:_HASH_SIZE]


def read_kernel_hashes(file: elf.ObjectFile) -> frozenset[bytes]:
    hashes: set[bytes] = set()
    for section in file.get_sections(SECTION):
        offset = 0
        while offset < len(section.data):
            _, size, note_type, owner = section.data.unpack(_NOTE, offset, SECTION)
            content = bytes(section.data.get_slice(offset + _NOTE.size, size, SECTION))
            if note_type == _DROPPED_KERNELS and owner.startswith(_OWNER):
                hashes.update(
                    content[start : start + _HASH_SIZE] for start in range(0, size, _HASH_SIZE)
                )
            offset += _NOTE.size + size
    return frozenset(hashes)


def build_note_object(kernels: Iterable[str]) -> bytes:
    """Return an ELF object with the note for `kernels`.

    Its other sections declare a non-executable stack and support for control-flow protection.
    Without them, a linker would disable both for the whole program.
    """
    hashes = b"".join(sorted(set(map(hash_kernel_name, kernels))))
    note = _NOTE.pack(len(_OWNER), len(hashes), _DROPPED_KERNELS, _OWNER) + hashes
    features = _PROPERTY_NOTE.pack(4, 16, _GNU_PROPERTY, b"GNU", _X86_FEATURES, 4, _IBT_AND_SHSTK)
    names = ["", ".note.gnu.property", SECTION, ".note.GNU-stack", ".shstrtab"]
    strings = "".join(f"{name}\0" for name in names).encode()
    sections = [
        (elf.SHT_NOTE, elf.SHF_ALLOC, 8, features),
        (elf.SHT_NOTE, 0, 4, note),
        (elf.SHT_PROGBITS, 0, 1, b""),
        (elf.SHT_STRTAB, 0, 1, strings),
    ]
    headers, contents = bytes(_SECTION_HEADER.size), b""
    contents_offset = _FILE_HEADER.size + len(names) * _SECTION_HEADER.size
    for name, (sh_type, sh_flags, alignment, content) in zip(names[1:], sections, strict=True):
        sh_name, sh_offset = strings.index(name.encode()), contents_offset + len(contents)
        headers += _SECTION_HEADER.pack(
            sh_name, sh_type, sh_flags, sh_offset, len(content), alignment
        )
        contents += content
    identity = (elf.MAGIC_ELF64_LSB + b"\x01", elf.ET_REL, elf.EM_X86_64, 1)
    layout = (
        _FILE_HEADER.size,
        _FILE_HEADER.size,
        _SECTION_HEADER.size,
        len(names),
        len(names) - 1,
    )
    return _FILE_HEADER.pack(*identity, *layout) + headers + contents
