"""ocloc's patch-token programs as device code."""

from pruner.formats.device import patch_tokens
from pruner.formats.device.module import ModuleSummary
from pruner.formats.device.registry import DeviceCode


class PatchTokenCode(DeviceCode):
    format_name = "patch tokens"

    def read_module(self) -> ModuleSummary:
        return patch_tokens.read_module(self.data)

    def compute_kernel_weights(self) -> dict[str, int]:
        return patch_tokens.read_kernel_sizes(self.data)

    def find_invalid_kernels(self) -> list[tuple[str, str]]:
        return patch_tokens.find_invalid_kernels(self.data)
