"""ELF files as device code: cubins, AMD code objects, and Intel's GPU and CPU binaries."""

from collections.abc import Iterator

from pruner.formats.device import device_elf, elf_stripping, zebin
from pruner.formats.device.module import ModuleSummary
from pruner.formats.device.registry import DeviceCode, open_code
from pruner.formats.host.elf import ElfFile
from pruner.formats.region import Region


class UnsupportedElfCode(DeviceCode):
    """A 32-bit or big-endian file."""

    file_suffix = "elf"


class ElfCode(DeviceCode):
    format_name = file_suffix = "elf"

    def __init__(self, data: Region) -> None:
        super().__init__(data)
        self.file = ElfFile(data)
        self._base_target = device_elf.get_base_target(self.file)
        self.is_intel_gpu = self._base_target == "spir64_gen"

    def get_module_size(self) -> int:
        return self.file.get_file_size()

    def read_module(self) -> ModuleSummary | None:
        return device_elf.read_module(self.file)

    def read_target(self) -> tuple[str, str] | None:
        match self._base_target:
            case "amdgcn":
                return device_elf.read_amd_target(self.file), ""
            case "nvptx64":
                return "nvptx64", device_elf.read_cuda_arch(self.file)
        return (self._base_target, "") if self._base_target else None

    def analyze_module(self, kernels_only: bool = False) -> ModuleSummary | None:
        is_skipped = kernels_only and self._base_target.startswith("spir64")
        return None if is_skipped else self.read_module()

    def compute_kernel_weights(self) -> dict[str, int]:
        if (sizes := device_elf.read_function_sizes(self.file)).total():
            return sizes
        ir = self.find_embedded_ir()
        return ir.compute_kernel_weights() if ir and ir.format_name == "spirv" else {}

    def find_embedded_ir(self) -> DeviceCode | None:
        ir = device_elf.find_embedded_ir(self.file)
        return open_code(ir) if ir else None

    def find_undefined_variables(self) -> list[str]:
        if not self.is_intel_gpu:
            return []
        if zebin.is_zebin(self.file):
            return zebin.find_undefined_variables(self.file)
        ir = self.find_embedded_ir()
        return ir.find_undefined_variables() if ir else []

    def find_invalid_kernels(self) -> list[tuple[str, str]]:
        if not self.is_intel_gpu:
            return []
        if program := device_elf.find_patch_token_program(self.file):
            return open_code(program).find_invalid_kernels()
        return zebin.find_invalid_kernels(self.file)

    def get_debug_info_size(self) -> int:
        ir = self.find_embedded_ir()
        return device_elf.get_debug_info_size(self.file) + (ir.get_debug_info_size() if ir else 0)

    def strip_code(self, strip_names: bool, strip_debug_info: bool) -> Iterator[bytes]:
        return elf_stripping.strip_elf(self.file, strip_names, strip_debug_info)
