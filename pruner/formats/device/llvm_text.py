"""Disassembles LLVM bitcode with llvmlite, to read its function bodies.

llvmlite's LLVM is always older than the newest compiler's, so no classification, kernel name or
target may depend on it. It may abort on corrupt input: call it through `map_in_subprocess`.
"""

import os
import re

from pruner.formats.device.bitcode import ATTRIBUTE_GROUP_BLOCK, BitcodeModule
from pruner.formats.device.module import ModuleSummary, get_aspect_names
from pruner.formats.isolation import map_in_subprocess
from pruner.formats.region import FormatError

SYMBOL_PATTERN = r'@("[^"]*"|[-\w$.]+)'

_UNKNOWN_BLOCK_ID = 127
_I32_CONSTANT = re.compile(r"i32 (\d+)")


class UnsupportedBitcodeVersionError(FormatError):
    """llvmlite failed on the bitcode of a newer producer, which may be valid."""


def disassemble_bitcode(bitcode: BitcodeModule) -> str:
    """Return the assembly text of `bitcode`. For a newer producer, it has no attributes."""
    if not bitcode.has_newer_producer():
        return _disassemble_content(bytes(bitcode.data))
    # Import before the fork, so that the child processes do not each load the library.
    from llvmlite import binding

    (text,) = map_in_subprocess(_disassemble_unverified, [_hide_attributes(bitcode)])
    if isinstance(text, FormatError):
        version = binding.llvm_version_info[0]
        raise UnsupportedBitcodeVersionError(
            f"llvmlite's LLVM {version} fails on bitcode of {bitcode.producer}"
        )
    return text


def add_kernel_requirements(module: ModuleSummary, text: str) -> ModuleSummary:
    """Return `module` with each kernel's sub-group size and aspects from the assembly `text`."""
    nodes = dict(re.findall(r"^(!\d+) = !{(.*)}$", text, re.M))
    definitions = re.findall(rf"^define [^@\n]*{SYMBOL_PATTERN}(.*)", text, re.M)
    attachments = {unquote_symbol_name(symbol): signature for symbol, signature in definitions}

    def read_metadata_integers(kernel: str, name: str) -> list[int]:
        """Return the integers in the node attached to `kernel` as `name`, and in its children."""
        node_ids = re.findall(rf"!{name} (!\d+)", attachments.get(kernel, ""))
        node = "".join(nodes.get(node_id, "") for node_id in node_ids)
        child_nodes = (nodes.get(node_id, "") for node_id in re.findall(r"!\d+", node))
        return list(map(int, _I32_CONSTANT.findall(" ".join([node, *child_nodes]))))

    kernels = tuple(
        kernel._replace(
            sub_group_size=next(
                iter(read_metadata_integers(kernel.symbol, "intel_reqd_sub_group_size")), None
            ),
            aspects=get_aspect_names(read_metadata_integers(kernel.symbol, "sycl_used_aspects")),
        )
        for kernel in module.kernels
    )
    return module._replace(kernels=kernels)


def unquote_symbol_name(symbol: str) -> str:
    """Return `symbol` without LLVM's quotes and hexadecimal escapes."""
    if not symbol.startswith('"'):
        return symbol
    # LLVM writes `\\` or `\XX`, where Python's codec expects `\\` or `\xXX`.
    segments = (segment.replace("\\", "\\x") for segment in symbol[1:-1].split("\\\\"))
    return os.fsdecode("\\\\".join(segments).encode().decode("unicode_escape").encode("latin-1"))


def _disassemble_unverified(content: bytes) -> str:
    from llvmlite import binding

    # Upgrading debug information runs the verifier, which rejects the missing attributes.
    binding.set_option("pruner", "-disable-auto-upgrade-debug-info")
    return _disassemble_content(content)


def _disassemble_content(content: bytes) -> str:
    """Return the bitcode `content` as text, since llvmlite has no accessors for metadata."""
    from llvmlite import binding

    try:
        with binding.parse_bitcode(content, binding.create_context()) as module:
            return str(module)
    except (RuntimeError, UnicodeDecodeError) as error:
        raise FormatError(f"unreadable bitcode: {str(error).strip().splitlines()[-1]}") from None


def _hide_attributes(bitcode: BitcodeModule) -> bytes:
    """Return `bitcode` with an unknown id for its attribute groups.

    Every release adds attributes. LLVM rejects unknown attributes, but skips unknown blocks.
    """
    content = bytearray(bitcode.data.get_view())
    for block in bitcode.blocks:
        if block.id == ATTRIBUTE_GROUP_BLOCK:
            offset, bit = divmod(block.id_bit_offset, 8)
            offset += bitcode.module_block.body.start - bitcode.data.start
            content[offset] |= _UNKNOWN_BLOCK_ID << bit & 0xFF
            content[offset + 1] |= _UNKNOWN_BLOCK_ID << bit >> 8
    return bytes(content)
