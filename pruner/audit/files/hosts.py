"""Reads the properties of a host file, and validates that all its device code can be found."""

import re
from collections.abc import Collection

from pruner.audit.model import FileRole
from pruner.formats.host import descriptor, dynamic, elf, memory_image, pe_coff
from pruner.formats.region import FormatError, Region

HostFile = elf.ElfFile | pe_coff.PeFile | pe_coff.CoffObject

MAX_TRAILING_BYTES = 64 << 10
"""The limit for data after the end of a program: enough for a signature, but not for a package."""

# By offload kind: the registration function, and a signature of the device code.
_REGISTRATION_PATTERNS = {
    "sycl": (rb"__sycl_register_lib", descriptor.TARGET_NAME_PATTERN),
    "cuda": (rb"__cudaRegisterFatBinary", rb"\x50\xed\x55\xba\x01\0"),
    "hip": (
        rb"__hipRegisterFatBinary",
        rb"__CLANG_OFFLOAD_BUNDLE__[\x01-\x20]\0|CCOB[\x01-\x03]\0",
    ),
    "openmp": (rb"__tgt_register_lib", rb"\x10\xff\x10\xad[\x01\x02]\0"),
}
_GCC_REGISTRATION_FUNCTION = re.compile(rb"GOMP_offload_register")
_REGISTRATION_FUNCTION = re.compile(
    b"|".join(function for function, _ in _REGISTRATION_PATTERNS.values())
    + b"|__cudaRegisterLinkedBinary|__tgt_register_image_info|GOMP_offload_register"
)
_KERNEL_SUBMISSION_SYMBOL = re.compile(
    rb"setKernelInfo|setDeviceKernelInfo|extractArgsAndReqsFromLambda|submit_kernel_direct"
)
_DEVICE_SECTION_NAME = re.compile(rb"OFFLOAD_|offload|fatbin|\.tgtimg")
_NONZERO_BYTE = re.compile(rb"[^\0]")


def parse_host_file(data: Region) -> HostFile | None:
    if data.startswith(elf.MAGIC):
        return elf.ElfFile(data)
    if pe_coff.is_pe_file(data):
        return pe_coff.PeFile(data)
    return pe_coff.CoffObject(data) if pe_coff.is_coff_object(data) else None


def is_host_only_object(host: HostFile) -> bool:
    """Return True for an object without device sections, like most files of a build directory."""
    return (
        isinstance(host, elf.ElfFile)
        and host.e_type == elf.ET_REL
        and not host.has_section_name_match(_DEVICE_SECTION_NAME)
        and not _has_import(host, _REGISTRATION_FUNCTION)
    )


def get_file_role(host: HostFile) -> FileRole | None:
    text_sections = [
        section for section in host.get_sections(".text") if section.sh_flags & elf.SHF_EXECINSTR
    ]
    if text_sections and all(section.sh_type == elf.SHT_NOBITS for section in text_sections):
        return "debug info"
    if host.e_type == elf.ET_REL:
        return None
    return "program" if host.e_type == elf.ET_EXEC or host.get_sections(".interp") else "library"


def has_kernel_submissions(host: HostFile) -> bool:
    return _has_import(host, _KERNEL_SUBMISSION_SYMBOL)


def has_gcc_registration(host: HostFile) -> bool:
    """Return True if `host` may register images with libgomp, which may be linked statically."""
    return bool(host.get_sections(".gnu.offload_")) or _has_import(host, _GCC_REGISTRATION_FUNCTION)


def validate_host_file(host: HostFile) -> None:
    if isinstance(host, elf.ElfFile):
        if (
            host.e_machine not in memory_image.SUPPORTED_MACHINES
            or not elf.ET_REL <= host.e_type <= elf.ET_DYN
        ):
            description = f"ELF of type {host.e_type:#x} for machine {host.e_machine}"
            raise FormatError(f"{description} is not supported")
        if not host.has_sections():
            raise FormatError("no section headers, so its device code cannot be found")
    if host.e_type != elf.ET_REL and not isinstance(host, pe_coff.CoffObject):
        trailing_data = host.data.get_suffix(
            min(host.get_file_size(), len(host.data)), "appended data"
        )
        if len(trailing_data) > MAX_TRAILING_BYTES and _NONZERO_BYTE.search(
            trailing_data.get_view()
        ):
            raise FormatError(
                f"{len(trailing_data):,} bytes are appended to the file, as in an installer"
            )


def validate_registered_code(host: HostFile, found_kinds: Collection[str]) -> None:
    """Raise FormatError if `host` registers device code that is not among `found_kinds`.

    A linker script can merge the sections that identify device code into other sections.
    """
    for kind, (function, signature) in _REGISTRATION_PATTERNS.items():
        is_registered = kind not in found_kinds and _has_import(host, re.compile(function))
        if (
            is_registered
            and "unknown" not in found_kinds
            and re.search(signature, host.data.get_view())
        ):
            raise FormatError(f"registered {kind} code is not in a known section")
    if not found_kinds and _has_import(host, _REGISTRATION_FUNCTION):
        raise FormatError(
            "calls an offload runtime's registration function, but no image was found"
        )


def has_external_hip_image(host: HostFile) -> bool:
    """Return True if `host` registers a HIP fat binary that another object defines."""
    return _has_import(host, re.compile(rb"__hip_fatbin"))


def _has_import(host: HostFile, pattern: re.Pattern[bytes]) -> bool:
    if isinstance(host, elf.ElfFile):
        return dynamic.has_matching_import(host, pattern)
    return isinstance(host, pe_coff.PeFile) and host.has_matching_import(pattern)
