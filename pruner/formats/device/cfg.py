"""Builds control-flow graphs that have only branches, calls and work-group barriers."""

import re
from typing import NamedTuple

from pruner.formats.device import llvm_text, spirv
from pruner.formats.region import Region

BARRIER = ""
"""The callee that represents a work-group barrier. No function has this name."""

_WORK_GROUP_SCOPE = 2
_BARRIER_CALL = re.compile(r"_Z\d+(__spirv_ControlBarrier|barrier|work_group_barrier)")
_CONTROL_FLOW_OPCODES = frozenset(
    [
        spirv.OP_CONSTANT,
        spirv.OP_FUNCTION,
        spirv.OP_FUNCTION_CALL,
        spirv.OP_CONTROL_BARRIER,
        *range(spirv.OP_LABEL, spirv.OP_SWITCH + 1),
    ]
)


class BasicBlock(NamedTuple):
    callees: list[str]
    successors: list[str]


ControlFlowGraph = dict[str, BasicBlock]
"""Blocks by label; the first is the entry."""


def build_cfgs_from_llvm_text(text: str) -> dict[str, ControlFlowGraph]:
    """Return the graph of each function in `text` by name, or none if it has no barrier."""
    if "arrier" not in text:
        return {}
    functions: dict[str, ControlFlowGraph] = {}
    blocks: ControlFlowGraph = {}
    block = BasicBlock([], [])
    pattern = (
        rf"^define [^@\n]*{llvm_text.SYMBOL_PATTERN}"
        r"|^(\"[^\"]*\"|[-\w$.]+):|\blabel %(\"[^\"]*\"|[-\w$.]+)"
        rf"|\bcall [^@\n]*{llvm_text.SYMBOL_PATTERN}\((?:i32 (?:\w+ )*?(\d+))?"
    )
    for function_name, label, successor, callee, scope in re.findall(pattern, text, re.M):
        if function_name:
            blocks = functions[llvm_text.unquote_symbol_name(function_name)] = {}
        elif label:
            block = blocks[label] = BasicBlock([], [])
            continue
        if not blocks and not function_name:
            block = blocks[""] = BasicBlock([], [])
        if successor:
            block.successors.append(successor)
        elif callee and not _BARRIER_CALL.match(callee):
            block.callees.append(llvm_text.unquote_symbol_name(callee))
        elif callee and ("ControlBarrier" not in callee or scope in ("", str(_WORK_GROUP_SCOPE))):
            block.callees.append(BARRIER)
    return functions


def build_cfgs_from_spirv(data: Region) -> dict[str, ControlFlowGraph]:
    """Return the graph of each function in `data`, by kernel name or else by id.

    The result is empty if `data` has no OpControlBarrier.
    """
    if data.find(b"\xe0\0\4\0") < 0:
        return {}
    names = {function: kernel.symbol for function, kernel in spirv.read_entry_points(data).items()}
    functions: dict[str, ControlFlowGraph] = {}
    constants: dict[int, int] = {}
    blocks: ControlFlowGraph = {}
    block = BasicBlock([], [])
    for opcode, operands in spirv.read_instructions(data, _CONTROL_FLOW_OPCODES):
        match opcode:
            case spirv.OP_CONSTANT:
                constants[operands[1]] = operands[2]
            case spirv.OP_FUNCTION:
                blocks = functions[names.get(operands[1]) or f"%{operands[1]}"] = {}
            case spirv.OP_LABEL:
                block = blocks[str(operands[0])] = BasicBlock([], [])
            case spirv.OP_FUNCTION_CALL:
                block.callees.append(names.get(operands[2]) or f"%{operands[2]}")
            case spirv.OP_CONTROL_BARRIER if (
                constants.get(operands[0], _WORK_GROUP_SCOPE) == _WORK_GROUP_SCOPE
            ):
                block.callees.append(BARRIER)
            case spirv.OP_BRANCH:
                block.successors.extend(map(str, operands))
            case spirv.OP_BRANCH_CONDITIONAL:
                block.successors.extend(map(str, operands[1:3]))
            case spirv.OP_SWITCH:
                # A case is a literal and a label. Assume one-word literals if the count allows.
                block.successors.extend(map(str, operands[1 :: 2 + len(operands) % 2]))
    return functions
