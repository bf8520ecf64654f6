"""LLVM bitcode as device code."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from pruner.formats.device import bitcode, openmp_names
from pruner.formats.device.module import ModuleSummary
from pruner.formats.device.registry import DeviceCode

if TYPE_CHECKING:
    from pruner.formats.device.cfg import ControlFlowGraph
    from pruner.formats.device.definitions import KernelFingerprint

_DEBUG_INFO_PATTERN = (
    r"(?m)^ +#dbg_.*|^!\d+ = (?:distinct )?!DI.*|,? !dbg !\d+|^(?:; ModuleID|source_filename) = .*"
)
# The source file name, and the device, inode and line in an entry of `!omp_offload.info`.
_OPENMP_LOCATION_PATTERN = (
    r'(?m)^source_filename = .*|(?<= = !\{i32 0, )i32 -?\d+, i32 -?\d+, (!"[^"]*"), i32 \d+'
)


class BitcodeCode(DeviceCode):
    format_name, file_suffix, is_ir = "bitcode", "bc", True

    @cached_property
    def module(self) -> bitcode.BitcodeModule:
        return bitcode.BitcodeModule(self.data)

    @cached_property
    def _summary(self) -> ModuleSummary:
        return self.module.summarize_module()

    @cached_property
    def _disassembly(self) -> tuple[str, str]:
        """The assembly text, and the error if a newer bitcode version prevents disassembly."""
        from pruner.formats.device import llvm_text

        # Older bitcode is parsed even without kernels, since a failure there proves corruption.
        if not self._summary.kernels and self.module.has_newer_producer():
            return "", ""
        try:
            return llvm_text.disassemble_bitcode(self.module), ""
        except llvm_text.UnsupportedBitcodeVersionError as error:
            return "", str(error)

    def validate(self) -> None:
        bitcode.validate_blocks(self.data)

    def get_module_size(self) -> int:
        return bitcode.get_module_size(self.data)

    def read_module(self) -> ModuleSummary:
        return self._summary

    def read_target(self) -> tuple[str, str]:
        return self.module.triple, ""

    def analyze_module(self, kernels_only: bool = False) -> ModuleSummary:
        from pruner.formats.device import llvm_text

        return llvm_text.add_kernel_requirements(self._summary, self._disassembly[0])

    def get_disassembly_error(self) -> str:
        return self._disassembly[1]

    def build_cfgs(self) -> dict[str, ControlFlowGraph]:
        from pruner.formats.device import cfg

        is_spir = self.module.triple.startswith("spir")
        return cfg.build_cfgs_from_llvm_text(self._disassembly[0]) if is_spir else {}

    def compute_kernel_weights(self) -> dict[str, int]:
        from pruner.formats.device.assembly_text import LLVM_SYNTAX

        return LLVM_SYNTAX.compute_kernel_weights(self._disassembly[0], self._summary.kernels)

    def compute_fingerprints(self, kernels: Collection[str]) -> dict[str, KernelFingerprint]:
        from pruner.formats.device.assembly_text import LLVM_SYNTAX

        return LLVM_SYNTAX.compute_fingerprints(self._disassembly[0], kernels)

    def read_fingerprint_basis(self) -> tuple[str, str]:
        dialect = "bitcode without attributes" if self.module.has_newer_producer() else "bitcode"
        return dialect, self.module.read_optimization_levels()

    def strip_code(self, strip_names: bool, strip_debug_info: bool) -> Iterator[bytes]:
        kernels = (kernel.symbol for kernel in self._summary.kernels)
        normalize = openmp_names.create_normalizer(kernels) if strip_names else None
        if not (strip_debug_info or normalize) or self.module.has_newer_producer():
            yield bytes(self.data)
            return
        text = self._disassembly[0]
        if normalize:
            text = normalize(re.sub(_OPENMP_LOCATION_PATTERN, r"\1", text))
        yield (re.sub(_DEBUG_INFO_PATTERN, "", text) if strip_debug_info else text).encode()
