"""Checks the promise of `fast_compile`: stock's bytes, or with `-g` stock's code and data."""

import os
import re

from pruner.formats.region import FormatError, Region
from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.pass_runner import PassResult
from pruner.util.files import read_file

_METADATA_NODE = re.compile(r"^!\d+ = (.*)\n", re.M)
_PREDECESSOR_COMMENT = re.compile(r"; preds = .*")
_DEBUG_NODE = re.compile(r"(distinct )?(!DI.*|!\{(!\d+|null|, )*\})")


async def find_difference(
    context: CompileContext, argv: Argv, expected: PassResult, actual: PassResult
) -> str:
    """Name the output of the pass `argv` that breaks the promise, or return an empty string."""
    if (expected.header, expected.footer) != (actual.header, actual.footer):
        return "integration header"
    if expected.code == actual.code:
        return ""
    if cc1.has_debug_info(argv):
        stripped = [
            await _strip_debug_info(context, argv, each.code) for each in (expected, actual)
        ]
        if stripped[0] and stripped[0] == stripped[1]:
            return ""
    elif differ_only_in_use_lists(expected.code, actual.code):
        return ""
    return f"code for {cc1.get_value(argv, '-triple')}"


async def _strip_debug_info(context: CompileContext, argv: Argv, code: bytes) -> bytes | str:
    """Return a form of `code` without debug information. It is empty if `code` is unreadable."""
    if not code.startswith(b"\x7fELF"):
        return _strip_bitcode(code)
    path = context.workspace.create_file(code, ".o")
    objcopy = os.path.join(os.path.dirname(argv[0]), "llvm-objcopy")
    # The embedded bitcode of the new offload driver is compared as the device pass's output.
    command = [objcopy, "--strip-debug", "--remove-section=.llvm.offloading", path]
    process = await context.start_job(command, "strip debug information").result
    return b"" if process.exit_status else read_file(path)


def differ_only_in_use_lists(first: bytes, second: bytes) -> bool:
    """Return True if both arguments are bitcode with the same disassembly.

    Bitcode also records the order of each value's uses. For some sources that order varies between
    two stock compiles.
    """
    first_text, second_text = map(_disassemble_in_subprocess, (first, second))
    return bool(first_text) and first_text == second_text


def _disassemble_in_subprocess(code: bytes) -> str:
    """Return the text of the bitcode `code` without use order, or "" if it is unreadable."""
    from pruner.formats.isolation import map_in_subprocess

    (text,) = map_in_subprocess(_disassemble_code, [code])
    return "" if isinstance(text, FormatError) else _PREDECESSOR_COMMENT.sub("", text)


def _disassemble_code(code: bytes) -> str:
    from pruner.formats.device.bitcode import BitcodeModule
    from pruner.formats.device.llvm_text import disassemble_bitcode

    return disassemble_bitcode(BitcodeModule(Region(code)))


def _strip_bitcode(code: bytes) -> str:
    text = _disassemble_in_subprocess(code)
    nodes = [node for node in _METADATA_NODE.findall(text) if not _DEBUG_NODE.fullmatch(node)]
    parts = [_METADATA_NODE.sub("", text), *nodes]
    return "\n".join(sorted({re.sub(r"!\d+", "!", part) for part in parts}))
