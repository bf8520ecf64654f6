"""Reads patch-token programs, the older of ocloc's two formats for one Intel GPU.

A header names a core family and a stepping. It is followed by the program's tokens and then by each
kernel: a header with the sizes of its parts, its name, and those parts.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from struct import Struct

from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.region import Region

MAGIC = b"CTNI"

_PROGRAM_HEADER = Struct("<8xI4xIII")
_KERNEL_HEADER = Struct("<12x6I4x")
_FUNCTION_CONTAINER_KERNEL = "Intel_Symbol_Table_Void_Program"
_INVALID_KERNEL_ATTRIBUTE = re.compile(rb'invalid_kernel\("([-\w]*+)')


def read_core_and_stepping(data: Region) -> tuple[int, int]:
    core, _, stepping, _ = data.unpack(_PROGRAM_HEADER, 0, "program header")
    return core, stepping


def read_module(data: Region) -> ModuleSummary:
    names = [name for name, *_ in _read_kernels(data)]
    return ModuleSummary(
        tuple(Kernel(name) for name in names if name != _FUNCTION_CONTAINER_KERNEL), tuple(names)
    )


def read_kernel_sizes(data: Region) -> Counter[str]:
    return Counter({name: size for name, size, _ in _read_kernels(data)})


def find_invalid_kernels(data: Region) -> list[tuple[str, str]]:
    """Return the name of each kernel that the compiler marked as invalid, and the reason."""
    return [
        (name, os.fsdecode(match[1]))
        for name, _, tokens in _read_kernels(data)
        if (match := _INVALID_KERNEL_ATTRIBUTE.search(tokens.get_view()))
    ]


def _read_kernels(data: Region) -> Iterator[tuple[str, int, Region]]:
    """Yield the name of each kernel, its size and its tokens, which are its last part."""
    _, kernel_count, _, tokens_size = data.unpack(_PROGRAM_HEADER, 0, "program header")
    offset = _PROGRAM_HEADER.size + tokens_size
    for _ in range(kernel_count):
        sizes = data.unpack(_KERNEL_HEADER, offset, "kernel header")
        kernel = data.get_slice(offset + _KERNEL_HEADER.size, sum(sizes), "kernel")
        yield (
            kernel.read_string(0, "kernel name"),
            len(kernel),
            kernel.get_suffix(len(kernel) - sizes[1], "kernel tokens"),
        )
        offset += _KERNEL_HEADER.size + len(kernel)
