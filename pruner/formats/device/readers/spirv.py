"""SPIR-V as device code."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from pruner.formats.device import spirv
from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.device.registry import DeviceCode
from pruner.formats.region import FormatError, Region

if TYPE_CHECKING:
    from pruner.formats.device.cfg import ControlFlowGraph
    from pruner.formats.device.definitions import KernelFingerprint

_OP_FUNCTION_END, _OP_MEMORY_MODEL, _OP_CONSTANT_FUNCTION_POINTER = 56, 14, 5600
_DEFINITION_OPCODES = (spirv.OP_FUNCTION, spirv.OP_VARIABLE, 4418)
"""The last one is OpUntypedVariableKHR."""
_FUNCTION_OPERAND_INDEX = {
    spirv.OP_ENTRY_POINT: 1,
    spirv.OP_FUNCTION_CALL: 2,
    _OP_CONSTANT_FUNCTION_POINTER: 2,
}
"""By opcode, the index of the operand that is the id of a function."""
_VALIDATED_OPCODES = {
    *_FUNCTION_OPERAND_INDEX,
    *_DEFINITION_OPCODES,
    _OP_MEMORY_MODEL,
    _OP_FUNCTION_END,
    spirv.OP_DECORATE,
}


class SpirvCode(DeviceCode):
    format_name, file_suffix, is_ir, is_self_delimiting = "spirv", "spv", True, False

    @cached_property
    def _entry_points(self) -> dict[int, Kernel]:
        return spirv.read_entry_points(self.data)

    def validate(self) -> None:
        """SPIR-V has no length field, but truncation leaves a referenced symbol undefined."""
        if len(self.data) % 4:
            raise FormatError(f"SPIR-V size {len(self.data)} is not a multiple of 4")
        referenced_ids, defined_ids = set(), set()
        has_memory_model = is_in_function = False
        for opcode, operands in spirv.read_instructions(self.data, _VALIDATED_OPCODES):
            if opcode == spirv.OP_DECORATE:
                if operands[1] == spirv.DECORATION_LINKAGE:
                    referenced_ids.add(operands[0])
            elif opcode in _DEFINITION_OPCODES:
                defined_ids.add(operands[1])
                is_in_function |= opcode == spirv.OP_FUNCTION
            elif opcode == _OP_FUNCTION_END:
                is_in_function = False
            elif opcode == _OP_MEMORY_MODEL:
                has_memory_model = True
            else:
                referenced_ids.update(operands[_FUNCTION_OPERAND_INDEX[opcode] :][:1])
        if not has_memory_model:
            raise FormatError("SPIR-V has no OpMemoryModel")
        if is_in_function:
            raise FormatError("SPIR-V ends inside a function")
        if undefined_ids := referenced_ids - defined_ids:
            raise FormatError(f"SPIR-V does not define id {min(undefined_ids)}")

    def get_module_size(self) -> int:
        instructions = spirv.read_instructions(self.data)
        return spirv.HEADER_SIZE + sum(4 + 4 * len(operands) for _, operands in instructions)

    def read_module(self) -> ModuleSummary:
        return spirv.read_module(self.data)

    def read_target(self) -> tuple[str, str]:
        return "spir64", ""

    def analyze_module(self, kernels_only: bool = False) -> ModuleSummary:
        if kernels_only:
            return ModuleSummary(tuple(self._entry_points.values()), ())
        return self.read_module()

    def build_cfgs(self) -> dict[str, ControlFlowGraph]:
        from pruner.formats.device import cfg

        return cfg.build_cfgs_from_spirv(self.data)

    def compute_kernel_weights(self) -> dict[str, int]:
        from pruner.formats.device import spirv_layout

        kernel_ids = {kernel.symbol: id_ for id_, kernel in self._entry_points.items()}
        return (
            spirv_layout.compute_kernel_weights(self.data, kernel_ids)
            if len(kernel_ids) > 1
            else {}
        )

    def compute_fingerprints(self, kernels: Collection[str]) -> dict[str, KernelFingerprint]:
        from pruner.formats.device import spirv_bodies

        return spirv_bodies.compute_fingerprints(self.data, kernels)

    def find_imported_functions(self) -> list[str]:
        from pruner.formats.device import spirv_layout

        return spirv_layout.find_imports(self.data, spirv_layout.FUNCTION_PATTERN)

    def find_undefined_variables(self) -> list[str]:
        from pruner.formats.device import spirv_layout

        return spirv_layout.find_imports(self.data, spirv_layout.GLOBAL_DECLARATION_PATTERN)

    def get_debug_info_size(self) -> int:
        from pruner.formats.device import spirv_layout

        return spirv_layout.get_debug_info_size(self.data)

    def strip_code(self, strip_names: bool, strip_debug_info: bool) -> Iterator[bytes]:
        from pruner.formats.device import spirv_stripping

        module = spirv.strip_names(bytes(self.data)) if strip_names else bytes(self.data)
        yield from (
            spirv_stripping.strip_debug_info(Region(module)) if strip_debug_info else [module]
        )
