"""Measures the parts of a SPIR-V module, and finds its imports.

Decoding every instruction of a large library takes seconds in Python, so regular expressions search
for the first word of functions, calls and imports.
"""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Mapping

from pruner.formats.device import definitions, spirv
from pruner.formats.region import Region

OP_STRING, OP_LINE, OP_EXT_INST_IMPORT, OP_EXT_INST, OP_NO_LINE = 7, 8, 11, 12, 317

FUNCTION_PATTERN = re.compile(rb"\x36\0\x05\0.{4}(.{4})", re.S)
_CALL = re.compile(rb"\x39\0[\x04-\xff]\0.{8}(.{4})", re.S)
_IMPORT = re.compile(rb"\x47\0(..)(.{4})\x29\0\0\0([^\0]++)\0{1,4}+\x01\0\0\0", re.S)
GLOBAL_DECLARATION_PATTERN = re.compile(rb"\x3b\0\x04\0.{4}(.{4})\x05\0\0\0", re.S)
"""A variable in global memory, without an initializer."""
_DEBUG_SET = re.compile(rb"\x0b\0.\0(.{4})(?:SPIRV\.debug|[\w.]*DebugInfo)", re.S)
_DECLARATION_OPCODES = (10, OP_EXT_INST_IMPORT, 14, 17, *range(19, 53))
"""Extensions, the memory model, capabilities, types and constants."""


def compute_kernel_weights(data: Region, kernel_ids: Mapping[str, int]) -> dict[str, int]:
    """Return each kernel's share of `data`. `kernel_ids` maps its name to its function id."""
    starts, ids, sizes = _find_functions(data)
    callees: dict[int, set[int]] = {}
    for call in _find_aligned_matches(_CALL, data):
        if next_index := bisect_right(starts, call.start()):
            callees.setdefault(ids[next_index - 1], set()).add(_decode_integer(call[1]))
    return definitions.compute_kernel_weights(
        kernel_ids, dict(zip(ids, sizes, strict=True)), callees
    )


def find_debug_instruction_sets(data: Region) -> set[int]:
    """Return the ids of the extended instruction sets for debug information."""
    return {
        _decode_integer(match[1])
        for match in _find_aligned_matches(_DEBUG_SET, data.get_prefix(1 << 14))
    }


def get_debug_info_size(data: Region) -> int:
    if not (debug_set_ids := find_debug_instruction_sets(data)):
        return 0
    return sum(
        4 + 4 * len(operands)
        for opcode, operands in spirv.read_instructions(data)
        if is_debug_instruction(opcode, operands, debug_set_ids)
    )


def is_debug_instruction(opcode: int, operands: memoryview, debug_set_ids: set[int]) -> bool:
    if opcode == OP_STRING:
        # OpenCL's translator keeps the types of a kernel's arguments in strings.
        return not operands[1:].tobytes().startswith(b"kernel_arg_type")
    if opcode == OP_EXT_INST:
        return len(operands) > 2 and operands[2] in debug_set_ids
    return opcode in (OP_LINE, OP_NO_LINE)


def measure_shareable_definitions(data: Region) -> dict[Hashable, int]:
    """Measure the header, each declaration and each named function.

    Each key of the result identifies the same definition in any other module.
    """
    sizes_by_key: dict[Hashable, int] = {"header": spirv.HEADER_SIZE}
    names: dict[int, bytes] = {}
    for opcode, operands in spirv.read_instructions(data):
        key: Hashable = None
        if opcode == spirv.OP_FUNCTION:
            break
        if opcode == spirv.OP_NAME and operands:
            key = (opcode, names.setdefault(operands[0], operands[1:].tobytes()))
        elif opcode == spirv.OP_DECORATE and operands[1] == spirv.DECORATION_LINKAGE:
            key = (opcode, names.setdefault(operands[0], operands[2:-1].tobytes()))
        elif opcode in _DECLARATION_OPCODES:
            key = (opcode, operands[2:].tobytes() if opcode == spirv.OP_CONSTANT else len(operands))
        if key:
            sizes_by_key[key] = sizes_by_key.get(key, 0) + 4 + 4 * len(operands)
    _, ids, sizes = _find_functions(data)
    return sizes_by_key | {
        names[result_id]: size
        for result_id, size in zip(ids, sizes, strict=True)
        if result_id in names
    }


def find_imports(data: Region, declaration: re.Pattern[bytes]) -> list[str]:
    """Return the names of the imports whose ids the pattern `declaration` captures."""
    imports = {
        match[2]: match[3]
        for match in _find_aligned_matches(_IMPORT, data)
        if 4 * _decode_integer(match[1]) == len(match[0]) and not match[3].startswith(b"__spirv_")
    }
    declared_ids = (
        {match[1] for match in _find_aligned_matches(declaration, data)} if imports else set()
    )
    return [
        name.decode(errors="surrogateescape")
        for result_id, name in imports.items()
        if result_id in declared_ids
    ]


def _find_functions(data: Region) -> tuple[list[int], list[int], list[int]]:
    """Return the offsets, ids and sizes of the functions."""
    matches = list(_find_aligned_matches(FUNCTION_PATTERN, data))
    starts = [function.start() for function in matches]
    sizes = [end - start for start, end in zip(starts, [*starts[1:], len(data)], strict=False)]
    return starts, [_decode_integer(function[1]) for function in matches], sizes


def _find_aligned_matches(pattern: re.Pattern[bytes], data: Region) -> Iterator[re.Match[bytes]]:
    return (match for match in pattern.finditer(data.get_view()) if match.start() % 4 == 0)


def _decode_integer(field: bytes) -> int:
    return int.from_bytes(field, "little")
