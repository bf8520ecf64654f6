"""ocloc's fat binaries as device code. `containers.gpu_fat_binary` describes the format."""

from collections import Counter

from pruner.formats.containers import gpu_fat_binary
from pruner.formats.device.module import ModuleSummary
from pruner.formats.device.readers.elf import ElfCode
from pruner.formats.device.registry import DeviceCode, detect_format, open_code
from pruner.formats.region import Region


class FatBinaryCode(DeviceCode):
    format_name = "fat binary"

    def __init__(self, data: Region) -> None:
        super().__init__(data)
        self._binaries, _ = gpu_fat_binary.read_fat_binary(data)

    def read_module(self) -> ModuleSummary | None:
        _, binary = self._binaries[0]
        return ElfCode(binary).read_module() if detect_format(binary) is ElfCode else None

    def read_target(self) -> tuple[str, str]:
        return "spir64_gen", ""

    def analyze_module(self, kernels_only: bool = False) -> ModuleSummary | None:
        return None if kernels_only else self.read_module()

    def get_device_binaries(self) -> list[tuple[str, Region]]:
        return self._binaries

    def compute_kernel_weights(self) -> dict[str, int]:
        weights: Counter[str] = Counter()
        for _, binary in self._binaries:
            weights.update(open_code(binary).compute_kernel_weights())
        return weights
