"""Reads the names of the kernels that a linked file registers with an offload runtime.

OpenMP, and CUDA and HIP under clang's new offload driver, list them in a table of offload entries.
Other CUDA and HIP code passes each name to `__cudaRegisterFunction` or `__hipRegisterFunction`.
Neither needs a symbol table, so stripped files give the same result.
"""

import os
import re
from collections.abc import Collection, Iterator
from itertools import pairwise

from pruner.formats.host import elf
from pruner.formats.host.memory_image import AddressSpace

_ENTRY_SECTIONS = (
    "llvm_offload_entries",
    "omp_offloading_entries",
    "cuda_offloading_entries",
    "hip_offloading_entries",
)
_SYMBOL_NAME = re.compile(rb"([A-Za-z_$\x80-\xff][\w$.\x80-\xff]{0,65535}+)\0")
# x86-64: `mov r8d, -1`, the remaining arguments, and a direct or indirect call. The operands of
# RIP-relative loads and of `mov r32, imm32` are skipped, because they may contain a call's opcode.
_CALL = re.compile(
    rb"\x41\xb8\xff\xff\xff\xff"
    rb"(?>[\x48\x4c][\x8b\x8d][\x05\x0d\x15\x1d\x25\x2d\x35\x3d].{4}|[\xb8-\xbf].{4}"
    rb"|[\x48\x49\x4c\x4d]\x89.|.){0,64}?(?:\xe8|\xff\x15)(.{4})",
    re.S,
)
# `lea r64, [rip + disp32]`, or `mov ecx, imm32` and `mov edx, imm32` in position-dependent code.
_ADDRESS_LOAD = re.compile(
    rb"(?=[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](.{4})|[\xb9\xba](.{4}))", re.S
)
_COPY_BETWEEN_RCX_AND_RDX = re.compile(rb"\x48\x89[\xca\xd1]")
_MAX_ARGUMENT_SETUP_SIZE = 96


def read_entry_kernels(file: elf.ObjectFile) -> Iterator[str]:
    """Yield the kernel names in the offload entries of `file`.

    In every layout of an entry the size follows the name, and only a kernel's size is 0.
    """
    if sections := [section for name in _ENTRY_SECTIONS for section in file.get_sections(name)]:
        address_space = AddressSpace(file)
        for section in sections:
            if section.sh_flags & elf.SHF_ALLOC and section.data:
                count = len(section.data) // 8
                words = address_space.read_words(section.sh_addr, count, section.name)
                for address, size in pairwise(words):
                    if not size and (name := _read_symbol_name(address_space, address)):
                        yield name


def read_call_kernels(file: elf.ObjectFile, image_kernels: Collection[str]) -> Iterator[str]:
    """Yield the kernel names that the x86-64 code of `file` passes to a registration function.

    The function has no symbol in a stripped file with a static CUDA runtime. It is identified by
    its arguments: the third and fourth are the same name, and the fifth is -1. At least one of its
    calls must also pass a mangled name or one of `image_kernels`.
    """
    if file.e_machine != elf.EM_X86_64:
        return
    address_space = AddressSpace(file)
    names_by_callee: dict[int, list[str]] = {}
    for section in address_space.sections:
        code = section.data.get_view()
        for call in _CALL.finditer(code) if section.sh_flags & elf.SHF_EXECINSTR else ():
            start = max(0, call.start(1) - _MAX_ARGUMENT_SETUP_SIZE)
            setup = code[start : call.start(1)]
            if name := _read_name_argument(address_space, setup, section.sh_addr + start):
                callee = section.sh_addr + call.end() + _decode_int32(call[1])
                names_by_callee.setdefault(callee, []).append(name)
    for names in names_by_callee.values():
        if any(name.startswith("_Z") or name in image_kernels for name in names):
            yield from names


def _read_name_argument(address_space: AddressSpace, code: memoryview, code_address: int) -> str:
    """Return the last name that `code` loads if it is passed twice, and otherwise ""."""
    name, is_repeated = "", False
    for load in _ADDRESS_LOAD.finditer(code):
        address = _decode_int32(load[1] or load[2]) + (code_address + load.end(1) if load[1] else 0)
        if next_name := _read_symbol_name(address_space, address):
            is_copied = _COPY_BETWEEN_RCX_AND_RDX.search(code, load.start()) is not None
            name, is_repeated = next_name, is_copied or next_name == name
    return name if is_repeated else ""


def _read_symbol_name(address_space: AddressSpace, address: int) -> str:
    """Return the identifier at `address` in read-only data, or "" if there is none."""
    section = address_space.find_section(address)
    if not section or section.sh_flags & (elf.SHF_WRITE | elf.SHF_EXECINSTR):
        return ""
    match = _SYMBOL_NAME.match(section.data.get_view(), address - section.sh_addr)
    return os.fsdecode(match[1]) if match else ""


def _decode_int32(field: bytes) -> int:
    return int.from_bytes(field, "little", signed=True)
