"""Reads ELF files of device code. Each vendor marks kernels and architectures differently."""

import re
from collections import Counter

from pruner.formats.device import bitcode, patch_tokens, spirv
from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.host import elf, elf_tables
from pruner.formats.host.elf import EM_CUDA, EM_X86_64, SHT_DYNSYM, SHT_SPIRV, SHT_SYMTAB, ElfFile
from pruner.formats.host.elf_tables import ElfSymbol
from pruner.formats.region import Region

EM_NONE, EM_INTELGT, EM_AMDGPU = 0, 205, 224

_TARGETS = {EM_CUDA: "nvptx64", EM_INTELGT: "spir64_gen", EM_AMDGPU: "amdgcn"}
_OPENCL_TARGETS = {EM_NONE: "spir64_gen", EM_X86_64: "spir64_x86_64"}
_ET_OPENCL, _ET_ZEBIN = range(0xFF01, 0xFF06), range(0xFF11, 0xFF14)
_SHT_OPENCL_BINARY, _SHT_OPENCL_DEBUG = 0xFF000005, 0xFF000008
_STT_OBJECT, _STT_CUDA_OBJECT = 1, 13
_DEFINITION_TYPES = (elf.STT_FUNC, _STT_OBJECT, _STT_CUDA_OBJECT)
_STO_CUDA_ENTRY = 0x10
_EF_CUDA_SPECIFIC, _CUDA_13_ABI = 0x800, 8
_AMD_TARGET = re.compile(rb"amdhsa\.target(?:[\xa0-\xbf]|\xd9.)(amdg[-+:.\w]++)", re.S)
"""A key and its value in MessagePack, which prefixes each string with its length."""


def get_base_target(file: ElfFile) -> str:
    """Return the target of `file` without the device, or "" if its header marks no device code."""
    if file.e_type in _ET_ZEBIN:
        return "spir64_gen"
    return (_OPENCL_TARGETS if file.e_type in _ET_OPENCL else _TARGETS).get(file.e_machine, "")


def read_module(file: ElfFile) -> ModuleSummary | None:
    """Return the symbols that `file` defines, or None if it has no symbol table."""
    if program := find_patch_token_program(file):
        return patch_tokens.read_module(program)
    if not any(section.sh_type in (SHT_SYMTAB, SHT_DYNSYM) for section in file.get_sections()):
        return None
    kernels, defined_symbols, target = [], [], get_base_target(file)
    for sh_type in (SHT_SYMTAB, SHT_DYNSYM):
        for symbol in elf_tables.read_symbols(file, sh_type, _DEFINITION_TYPES):
            if symbol.is_defined and (symbol.st_type == elf.STT_FUNC or not symbol.is_local):
                defined_symbols.append(symbol.name)
                if _is_kernel(target, symbol):
                    kernels.append(symbol.name.removesuffix(".kd"))
    return ModuleSummary(
        tuple(map(Kernel, dict.fromkeys(kernels))), tuple(dict.fromkeys(defined_symbols))
    )


def read_function_code(file: ElfFile) -> dict[str, bytes]:
    """Return the machine code of each function."""
    file = _get_code_object(file)
    sections = file.get_sections()
    return {
        symbol.name: bytes(
            section.data.get_slice(symbol.st_value - section.sh_addr, symbol.st_size, symbol.name)
        )
        for symbol in _list_functions(file)
        if symbol.st_shndx < len(sections) and (section := sections[symbol.st_shndx])
    }


def read_function_sizes(file: ElfFile) -> Counter[str]:
    """Return the size of each function. An OpenMP kernel's includes its outlined regions."""
    if program := find_patch_token_program(file):
        return patch_tokens.read_kernel_sizes(program)
    sizes: Counter[str] = Counter()
    for symbol in _list_functions(_get_code_object(file)):
        name, outlined, _ = symbol.name.partition("omp_outlined")
        sizes[name.rstrip("._$") if outlined else name] += symbol.st_size
    return sizes


def _get_code_object(file: ElfFile) -> ElfFile:
    """Return the object that Intel's CPU compiler nests in `file`, or else `file`."""
    contents = (section.data for section in file.get_sections(".ocl.obj"))
    return next((ElfFile(data) for data in contents if data.startswith(elf.MAGIC)), file)


def _list_functions(file: ElfFile) -> list[ElfSymbol]:
    """Return the defined functions, from the dynamic symbol table if `file` is stripped."""
    for sh_type in (SHT_SYMTAB, SHT_DYNSYM):
        symbols = elf_tables.read_symbols(file, sh_type, [elf.STT_FUNC])
        if functions := [symbol for symbol in symbols if symbol.is_defined]:
            return functions
    return []


def find_patch_token_program(file: ElfFile) -> Region | None:
    binaries = (
        section.data for section in file.get_sections() if section.sh_type == _SHT_OPENCL_BINARY
    )
    return next((data for data in binaries if data.startswith(patch_tokens.MAGIC)), None)


def find_embedded_ir(file: ElfFile) -> Region | None:
    """Find the SPIR-V or bitcode that Intel's back ends keep beside their output."""
    for section in file.get_sections():
        is_ir = section.sh_type == SHT_SPIRV or section.name == ".ocl.ir"
        if is_ir and any(map(section.data.startswith, (spirv.MAGIC, bitcode.MAGIC))):
            return section.data
    return None


def is_debug_section(section: elf.Section) -> bool:
    is_dwarf = ".debug_" in section.name or ".nv_debug_" in section.name
    return is_dwarf or section.sh_type == _SHT_OPENCL_DEBUG


def get_debug_info_size(file: ElfFile) -> int:
    sections = filter(is_debug_section, file.get_sections())
    # ptxas writes `.debug_frame` with or without -g.
    return sum(
        len(section.data) for section in sections if not section.name.endswith(".debug_frame")
    )


def read_cuda_arch(file: ElfFile) -> str:
    abi, flags = elf_tables.read_abi_version_and_flags(file)
    if abi < _CUDA_13_ABI:
        return f"sm_{flags & 0xFF}{'a' if flags & _EF_CUDA_SPECIFIC else ''}"
    arch = f"sm_{flags >> 8 & 0xFF}"
    # In this ABI the flags lack the suffix, but ptxas records its arguments in a note.
    arguments = b"".join(bytes(section.data) for section in file.get_sections(".note.nv.tkinfo"))
    return arch + "".join(
        suffix for suffix in "af" if f"-arch {arch}{suffix} ".encode() in arguments
    )


def read_amd_target(file: ElfFile) -> str:
    """Return a target such as `amdgcn-amd-amdhsa--gfx90a:xnack+`.

    Code objects before version 4 record none.
    """
    for section in file.get_sections(".note"):
        if match := _AMD_TARGET.search(section.data.get_view()):
            return match[1].decode()
    return "amdgcn"


def _is_kernel(target: str, symbol: ElfSymbol) -> bool:
    if target == "amdgcn":
        return symbol.name.endswith(".kd")
    if symbol.st_type != elf.STT_FUNC:
        return False
    if target == "nvptx64":
        return bool(symbol.st_other & _STO_CUDA_ENTRY)
    if target == "spir64_gen":
        return symbol.name != "_entry"
    return not symbol.is_local and symbol.name.startswith("__omp_offloading_")
