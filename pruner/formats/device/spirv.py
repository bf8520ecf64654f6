"""Reads the instructions, entry points and symbols of SPIR-V, and strips its names.

A module is a five-word header and a sequence of instructions. The first word of each holds its word
count and its opcode. Entry points, execution modes and decorations precede all function bodies.
"""

from collections.abc import Container, Iterator

from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.region import FormatError, Region

MAGIC = b"\x03\x02\x23\x07"

HEADER_SIZE = 20
OP_NAME, OP_MEMBER_NAME, OP_TYPE_STRUCT = 5, 6, 30
OP_ENTRY_POINT, OP_EXECUTION_MODE, OP_CONSTANT, OP_FUNCTION, OP_FUNCTION_CALL = 15, 16, 43, 54, 57
OP_VARIABLE, OP_DECORATE, OP_CONTROL_BARRIER = 59, 71, 224
OP_LABEL, OP_BRANCH, OP_BRANCH_CONDITIONAL, OP_SWITCH = 248, 249, 250, 251
DECORATION_LINKAGE, LINKAGE_IMPORT = 41, 1

_MAGIC_WORD = int.from_bytes(MAGIC, "little")
_MIN_OPERAND_COUNTS = {
    OP_LABEL: 1,
    **dict.fromkeys([OP_EXECUTION_MODE, OP_FUNCTION, OP_VARIABLE, OP_DECORATE], 2),
    **dict.fromkeys([OP_ENTRY_POINT, OP_CONSTANT, OP_FUNCTION_CALL, OP_CONTROL_BARRIER], 3),
}
# Extensions, imports, the memory model, capabilities and execution modes by id.
_PREAMBLE_OPCODES = (10, 11, 14, 17, 331)
_MODE_SUBGROUP_SIZE = 35


def read_instructions(
    data: Region, opcodes: Container[int] = ()
) -> Iterator[tuple[int, memoryview]]:
    """Yield the opcode and operands of each instruction in the first module of `data`.

    If `opcodes` is not empty, other instructions are skipped.
    """
    data.get_slice(0, HEADER_SIZE, "SPIR-V header")
    words = data.get_prefix(len(data) & ~3).get_view().cast("I")
    index, end = HEADER_SIZE // 4, len(words)
    while index < end and (first_word := words[index]) != _MAGIC_WORD:
        length, opcode = first_word >> 16, first_word & 0xFFFF
        if index + length > end or not length:
            raise _create_length_error(length, data.start + 4 * index)
        if not opcodes or opcode in opcodes:
            if length <= _MIN_OPERAND_COUNTS.get(opcode, 0):
                raise _create_length_error(length, data.start + 4 * index)
            yield opcode, words[index + 1 : index + length]
        index += length


def read_entry_points(data: Region) -> dict[int, Kernel]:
    """Return the kernels by the ids of their functions."""
    kernels = {}
    for opcode, operands in read_instructions(data):
        if opcode == OP_ENTRY_POINT:
            kernels[operands[1]] = Kernel(_decode_string(operands[2:]))
        elif opcode == OP_EXECUTION_MODE:
            if operands[1] == _MODE_SUBGROUP_SIZE and operands[0] in kernels:
                kernels[operands[0]] = Kernel(kernels[operands[0]].symbol, operands[-1])
        elif opcode not in _PREAMBLE_OPCODES:
            break
    return kernels


def read_module(data: Region) -> ModuleSummary:
    kernels = read_entry_points(data)
    names = {function: kernel.symbol for function, kernel in kernels.items()}
    imported_ids = set()
    for opcode, operands in read_instructions(data):
        if opcode == OP_DECORATE and operands[1] == DECORATION_LINKAGE:
            if operands[-1] == LINKAGE_IMPORT:
                imported_ids.add(operands[0])
            else:
                names.setdefault(operands[0], _decode_string(operands[2:]))
        elif opcode in (OP_VARIABLE, OP_FUNCTION) and operands[1] not in imported_ids:
            names.setdefault(operands[1], f"%{operands[1]}")
            if opcode == OP_FUNCTION:
                break
    return ModuleSummary(tuple(kernels.values()), tuple(dict.fromkeys(names.values())))


def strip_type_names(module: bytes) -> bytes:
    """Drop the names of struct types and of their members, and keep every other byte.

    `llvm-link` numbers these names across a whole link, as in `vec.174`, so they change with files
    that do not contribute to this module.
    """
    names, struct_ids = _find_names(module)
    return _remove_word_ranges(
        module, [(start, end) for target_id, start, end in names if target_id in struct_ids]
    )


def strip_names(module: bytes) -> bytes:
    """Drop every `OpName` and `OpMemberName`. Kernels and linked symbols keep their names."""
    names, _ = _find_names(module)
    return _remove_word_ranges(module, [(start, end) for _, start, end in names])


def _find_names(module: bytes) -> tuple[list[tuple[int, int, int]], set[int]]:
    """Return the id, first word and end of each name, and the ids of the struct types.

    Both precede the first function. This loop takes a fraction of the time of `read_instructions`.
    """
    if len(module) < HEADER_SIZE or not module.startswith(MAGIC):
        raise FormatError("not a SPIR-V module")
    words = memoryview(module)[: len(module) & ~3].cast("I")
    names, struct_ids = [], set()
    start, word_count = HEADER_SIZE // 4, len(words)
    while start < word_count and (opcode := words[start] & 0xFFFF) != OP_FUNCTION:
        end = start + (words[start] >> 16)
        if not start < end <= word_count:
            raise _create_length_error(end - start, 4 * start)
        if end > start + 1:
            if opcode in (OP_NAME, OP_MEMBER_NAME):
                names.append((words[start + 1], start, end))
            elif opcode == OP_TYPE_STRUCT:
                struct_ids.add(words[start + 1])
        start = end
    return names, struct_ids


def _remove_word_ranges(module: bytes, word_ranges: list[tuple[int, int]]) -> bytes:
    chunks, position = [], 0
    for start, end in word_ranges:
        if 4 * start > position:
            chunks.append(module[position : 4 * start])
        position = 4 * end
    return b"".join([*chunks, module[position:]])


def _create_length_error(length: int, offset: int) -> FormatError:
    return FormatError(f"SPIR-V instruction of {length} words at offset {offset}")


def _decode_string(words: memoryview) -> str:
    return words.tobytes().partition(b"\0")[0].decode(errors="surrogateescape")
