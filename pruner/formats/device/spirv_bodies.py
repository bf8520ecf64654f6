"""Fingerprints SPIR-V kernels independently of their names, their ids and the other kernels."""

from collections.abc import Collection, Sequence

from pruner.formats.device import definitions, spirv
from pruner.formats.device.definitions import Definition, KernelFingerprint
from pruner.formats.device.spirv_layout import (
    OP_EXT_INST,
    OP_EXT_INST_IMPORT,
    OP_LINE,
    OP_NO_LINE,
    find_debug_instruction_sets,
)
from pruner.formats.region import Region

_OP_UNDEF, _OP_TYPE_POINTER, _OP_FUNCTION_END, _OP_BITCAST = 1, 32, 56, 124
_RESULT_ID_INDEX = {
    **dict.fromkeys([OP_EXT_INST_IMPORT, *range(19, 39)], 0),
    **dict.fromkeys([_OP_UNDEF, *range(41, 53), spirv.OP_VARIABLE], 1),
}
"""By opcode, the operand index of the result id of a type, a constant or a global variable."""
# Source lines, hints on loops and branches, and the lifetimes of variables.
_HINT_OPCODES = (OP_LINE, OP_NO_LINE, 246, 247, 256, 257, 5887)
_SIGNIFICANT_OPERAND_COUNTS = {
    25: 2,
    _OP_TYPE_POINTER: 2,
    spirv.OP_FUNCTION: 2,
    61: 3,
    62: 2,
    63: 2,
    64: 3,
}
"""Later operands are hints, as on a load, or are inferred from the whole module, as a pointee
is."""
_LITERAL_OPERANDS = {
    **dict.fromkeys([OP_EXT_INST_IMPORT, 21, 22, 31, _OP_TYPE_POINTER], slice(1, None)),
    **dict.fromkeys([23, spirv.OP_CONSTANT, 50], slice(2, None)),
    **dict.fromkeys([52, spirv.OP_VARIABLE], slice(2, 3)),
    **dict.fromkeys([81, 123, spirv.OP_BRANCH_CONDITIONAL], slice(3, None)),
    **dict.fromkeys([79, 82], slice(4, None)),
    # An extended instruction's number, and the operation of a group.
    **dict.fromkeys([OP_EXT_INST, *range(264, 272), 342, *range(349, 365)], slice(3, 4)),
}
"""The operands that are not ids."""

_IMPORT_DECORATION = (spirv.DECORATION_LINKAGE, spirv.LINKAGE_IMPORT)

_Instruction = tuple[int, Sequence[int]]


def compute_fingerprints(data: Region, kernels: Collection[str]) -> dict[str, KernelFingerprint]:
    instructions_by_id, import_names = _read_definitions(data)

    def is_pointer(type_id: int) -> bool:
        return (
            type_id in instructions_by_id and instructions_by_id[type_id][0][0] == _OP_TYPE_POINTER
        )

    def normalize_definition(result_id: int) -> Definition[int]:
        tokens: list[object] = [import_names.get(result_id)]
        references: list[int] = []
        local_ids = {result_id: 0}
        cast_sources: dict[int, int] = {}
        for opcode, operands in instructions_by_id[result_id]:
            if opcode == _OP_BITCAST and len(operands) == 3 and is_pointer(operands[0]):
                cast_sources[operands[1]] = cast_sources.get(operands[2], operands[2])
        for opcode, operands in instructions_by_id[result_id]:
            if opcode == _OP_BITCAST and len(operands) == 3 and operands[1] in cast_sources:
                continue
            literal_indexes = _get_literal_indexes(opcode, len(operands))
            tokens.append(f"op{opcode}")
            for index, operand in enumerate(operands[: _SIGNIFICANT_OPERAND_COUNTS.get(opcode)]):
                if index in literal_indexes:
                    tokens.append(operand)
                elif (
                    source := cast_sources.get(operand, operand)
                ) in instructions_by_id and source != result_id:
                    references.append(source)
                    tokens.append("@")
                else:
                    tokens.append(f"%{local_ids.setdefault(source, len(local_ids))}")
        return Definition(repr(tokens), references, f"op{spirv.OP_LABEL}" in tokens)

    entry_points = spirv.read_entry_points(data).items()
    roots = {
        kernel.symbol: function_id
        for function_id, kernel in entry_points
        if kernel.symbol in kernels and function_id in instructions_by_id
    }
    return definitions.compute_fingerprints(roots, normalize_definition)


def _get_literal_indexes(opcode: int, operand_count: int) -> Collection[int]:
    if opcode == spirv.OP_SWITCH:
        step = 2 + operand_count % 2
        return {index for index in range(2, operand_count) if (index - 1) % step}
    return range(operand_count)[_LITERAL_OPERANDS[opcode]] if opcode in _LITERAL_OPERANDS else ()


def _read_definitions(data: Region) -> tuple[dict[int, list[_Instruction]], dict[int, bytes]]:
    """Collect by id the instructions of each definition, and the name of each import."""
    instructions_by_id: dict[int, list[_Instruction]] = {}
    import_names = {}
    debug_set_ids = find_debug_instruction_sets(data)
    function: list[_Instruction] | None = None
    for opcode, operands in spirv.read_instructions(data):
        if opcode == spirv.OP_FUNCTION:
            function = instructions_by_id[operands[1]] = [(opcode, operands)]
        elif opcode == _OP_FUNCTION_END:
            function = None
        elif function is not None:
            is_debug = opcode == OP_EXT_INST and len(operands) > 2 and operands[2] in debug_set_ids
            if opcode not in _HINT_OPCODES and not is_debug:
                function.append((opcode, operands))
        elif _RESULT_ID_INDEX.get(opcode, len(operands)) < len(operands):
            instructions_by_id[operands[_RESULT_ID_INDEX[opcode]]] = [(opcode, operands)]
        elif opcode == spirv.OP_DECORATE and (operands[1], operands[-1]) == _IMPORT_DECORATION:
            import_names[operands[0]] = operands[2:].tobytes()
    return instructions_by_id, import_names
