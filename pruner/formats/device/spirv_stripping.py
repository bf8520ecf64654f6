"""Normalizes a SPIR-V module without its debug information, for comparison only.

Debug instructions consume ids, and their line numbers are ordinary constants. So the other ids are
renumbered, and each constant is inlined at its uses. That requires knowing which operands are ids.
An instruction that is not listed here must match both verbatim and renumbered.
"""

from collections.abc import Container, Iterator

from pruner.formats.device import spirv
from pruner.formats.device.spirv_layout import (
    OP_EXT_INST,
    OP_STRING,
    find_debug_instruction_sets,
    is_debug_instruction,
)
from pruner.formats.region import Region

_MAX_WORD_COUNT = 1 << 16
_NO_LITERALS = range(0)
_LITERAL_OPERANDS: dict[int, Container[int]] = {
    # Undefined values, types and constants made of others; calls; addresses; composites.
    **dict.fromkeys([1, 19, 20, 26, 28, 30, 33, 34, 41, 42, 44, 46, 48, 49, 51], _NO_LITERALS),
    **dict.fromkeys([55, 56, 57, 65, 66, 67, 70, 77, 78, 80, 83], _NO_LITERALS),
    # Conversions, arithmetic, logic, barriers, atomics, and the simpler kinds of control flow.
    **dict.fromkeys([*range(109, 123), *range(124, 206), *range(224, 246)], _NO_LITERALS),
    **dict.fromkeys([spirv.OP_LABEL, spirv.OP_BRANCH, 253, 254, 255], _NO_LITERALS),
    # The source language, extensions, the memory model and capabilities.
    **dict.fromkeys([3, 10, 14, 17], range(_MAX_WORD_COUNT)),
    # Names, modes, scalar types, decorations and lifetimes.
    **dict.fromkeys(
        [5, 6, OP_STRING, 11, 16, 21, 22, 31, 71, 72, 256, 257], range(1, _MAX_WORD_COUNT)
    ),
    # Vector types and specialization constants; stores, loads and copies with their alignment.
    **dict.fromkeys([23, 50, 62, 63], range(2, _MAX_WORD_COUNT)),
    **dict.fromkeys([61, 64, 81, 123, spirv.OP_BRANCH_CONDITIONAL], range(3, _MAX_WORD_COUNT)),
    **dict.fromkeys([79, 82], range(4, _MAX_WORD_COUNT)),
    32: [1],
    spirv.OP_FUNCTION: [2],
    spirv.OP_VARIABLE: [2],
}
"""By opcode, the indexes of the operands that are not ids."""
_VECTOR_LOADS_AND_STORES = range(171, 183)
"""The only OpenCL extended instructions that take literals."""


def strip_debug_info(data: Region) -> Iterator[bytes]:
    debug_set_ids = find_debug_instruction_sets(data)
    constants = {
        operands[1]: (operands[0], operands[2:].tolist())
        for _, operands in spirv.read_instructions(data, [spirv.OP_CONSTANT])
    }
    new_ids: dict[int, int] = {}

    def renumber_id(old_id: int) -> object:
        source_id, value = constants.get(old_id, (old_id, None))
        return new_ids.setdefault(source_id, len(new_ids)), value

    yield bytes(data.get_prefix(8))
    for opcode, operands in spirv.read_instructions(data):
        if opcode == spirv.OP_CONSTANT or is_debug_instruction(opcode, operands, debug_set_ids):
            continue
        if (literals := _find_literals(opcode, operands)) is None:
            tokens: list[object] = [(word, renumber_id(word)) for word in operands]
        else:
            tokens = [
                word if index in literals else renumber_id(word)
                for index, word in enumerate(operands)
            ]
        yield repr((opcode, tokens)).encode()


def _find_literals(opcode: int, operands: memoryview) -> Container[int] | None:
    if opcode == spirv.OP_ENTRY_POINT:
        name_word_count = operands[2:].tobytes().find(b"\0") // 4 + 1
        return {0, *range(2, 2 + name_word_count)}
    if opcode == OP_EXT_INST and len(operands) > 3 and operands[3] not in _VECTOR_LOADS_AND_STORES:
        return [3]
    return _LITERAL_OPERANDS.get(opcode)
