"""The interface of device code, and the table of the formats that implement it.

To add a format, subclass `DeviceCode` in a module of `readers/`, override the methods that apply,
and add an entry to `_FORMATS`. A reader is imported only when its signature matches.
"""

import re
from collections.abc import Collection, Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from pruner.formats.device.module import ModuleSummary
from pruner.formats.region import FormatError, Region

if TYPE_CHECKING:
    from pruner.formats.device.cfg import ControlFlowGraph
    from pruner.formats.device.definitions import KernelFingerprint

FAT_BINARY_SIGNATURE = rb"!<arch>\n(pad_\d+|(32|64)\.(\d+\.\d+\.\d+|[a-z][-\w]{2,}))/ "

_FORMATS = (
    (rb"BC\xc0\xde", "bitcode", "BitcodeCode"),
    (rb"\x03\x02\x23\x07", "spirv", "SpirvCode"),
    (rb"\x7fELF\x02\x01", "elf", "ElfCode"),
    (rb"\x7fELF", "elf", "UnsupportedElfCode"),
    (FAT_BINARY_SIGNATURE, "fat_binary", "FatBinaryCode"),
    (rb"CTNI", "patch_tokens", "PatchTokenCode"),
    (rb"(?:\s|//[^\n]*+)*+\.version\s", "ptx", "PtxCode"),
)
"""A pattern for the first bytes, a module of `readers/` and its class. The first match applies."""
_MAX_SIGNATURE_SIZE = 4096


class DeviceCode:
    """Device code in one format. This base class represents code in an unknown format.

    Any method raises FormatError for corrupt input. `analyze_module` and the methods after it may
    abort in LLVM, so call them through `isolation.map_in_subprocess`.
    """

    format_name = "other"
    """The value of `format` in reports."""
    file_suffix = "bin"
    is_ir = False
    """Whether a SYCL device link accepts the format as input."""
    is_self_delimiting = True
    """Whether the format has a length or an end marker, so that `validate` detects any
    truncation."""

    def __init__(self, data: Region) -> None:
        self.data = data

    def validate(self) -> None:
        """Raise FormatError if the code is truncated, or if the format has no such check."""
        raise FormatError(f"{len(self.data)} bytes in no known format")

    def get_module_size(self) -> int:
        """Return the size of the first module in `data`, which `ld -r` may have concatenated."""
        raise FormatError(f"merged payload of unknown format at offset {self.data.start}")

    def read_module(self) -> ModuleSummary | None:
        """Return the defined symbols and kernels, or None if the code has no symbol table."""
        return None if self.data else ModuleSummary((), ())

    def read_target(self) -> tuple[str, str] | None:
        """Return the triple and the architecture (empty if unspecified) that the code records."""
        return None

    def analyze_module(self, kernels_only: bool = False) -> ModuleSummary | None:
        """Return the result of `read_module`, with the requirements of each kernel.

        `kernels_only` is for an image whose entry names are known. It allows a faster result that
        has only the kernels, or None if every entry is a kernel or an exported function.
        """
        return self.read_module()

    def get_disassembly_error(self) -> str:
        """Return the reason why `analyze_module` cannot read the function bodies, if any."""
        return ""

    def get_device_binaries(self) -> list[tuple[str, Region]]:
        """Return the device name and the binary of each member, if the code is a fat binary."""
        return []

    def build_cfgs(self) -> dict[str, ControlFlowGraph]:
        """Return the control-flow graph of each function, if the code is SPIR with barriers."""
        return {}

    def compute_kernel_weights(self) -> dict[str, int]:
        """Return each kernel's relative share of the code. It may be empty for one kernel."""
        return {}

    def compute_fingerprints(self, kernels: Collection[str]) -> dict[str, KernelFingerprint]:
        """Return a fingerprint of each of `kernels` that is independent of local names."""
        return {}

    def read_fingerprint_basis(self) -> tuple[str, str | None]:
        """Return the dialect of the fingerprinted code, and its optimization level if recorded."""
        return self.format_name, None

    def find_embedded_ir(self) -> DeviceCode | None:
        """Return the SPIR-V or bitcode that a back end stored with its machine code."""
        return None

    def find_imported_functions(self) -> list[str]:
        return []

    def find_undefined_variables(self) -> list[str]:
        return []

    def find_invalid_kernels(self) -> list[tuple[str, str]]:
        """Return the name of each kernel that the compiler marked as invalid, and the reason."""
        return []

    def get_debug_info_size(self) -> int:
        return 0

    def strip_code(self, strip_names: bool, strip_debug_info: bool) -> Iterator[bytes]:
        """Yield chunks that are equal for two modules that differ only in what is stripped."""
        yield bytes(self.data)


def detect_format(data: Region) -> type[DeviceCode]:
    """Return the class for the format of `data`, or `DeviceCode` if no signature matches."""
    prefix = data.get_prefix(_MAX_SIGNATURE_SIZE).get_view()
    for signature, module_name, class_name in _FORMATS:
        if re.match(signature, prefix):
            module = import_module(f"{__package__}.readers.{module_name}")
            code_class: type[DeviceCode] = getattr(module, class_name)
            return code_class
    return DeviceCode


def open_code(data: Region) -> DeviceCode:
    return detect_format(data)(data)
