"""Normalizes an image for comparison, without its names or its debug information."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pruner.formats.device.elf_stripping import strip_elf
from pruner.formats.device.readers.elf import ElfCode
from pruner.formats.device.registry import open_code
from pruner.formats.region import Region
from pruner.payloads.containers import OffloadEntry, split_image

# Code with debug information contains one of these in every format, and a search is fast.
_DEBUG_INFO_MARKERS = (
    b".debug_",
    b"SPIRV.debug",
    b"DebugInfo",
    b"Debug Info Version",
    b".loc\t",
    b".loc ",
)


class StripOptions(NamedTuple):
    """The content that a comparison ignores, besides a GPU binary's options and input hash."""

    strip_names: bool = False
    """Whether to ignore the SPIR-V names of types and values, their copies in a GPU binary, the
    numeric suffixes that `llvm-link` adds to local symbols, and locations in OpenMP names."""
    strip_debug_info: bool = False


def has_debug_info(data: Region) -> bool:
    return any(data.find(marker) >= 0 for marker in _DEBUG_INFO_MARKERS)


def strip_image(data: Region, options: StripOptions) -> Iterator[bytes]:
    """Yield chunks that are equal for two images that differ only in what `options` strips.

    LLVM may abort on corrupt bitcode, so call this through `map_in_subprocess`.
    """
    for entry in split_image(OffloadEntry("", "", data, 0)):
        yield entry.target.encode(errors="replace")
        yield from open_code(entry.data).strip_code(*options)


def strip_binaries(data: Region, targets: Sequence[str]) -> Iterator[bytes]:
    """Yield chunks of the binaries for `targets` in `data`, which is a fat binary or one binary.

    Only a single binary embeds its SPIR-V, so that is omitted.
    """
    entries = split_image(OffloadEntry("", targets[0], data, 0))
    for entry in sorted(entries, key=lambda entry: entry.target):
        if entry.target in targets:
            code = open_code(entry.data)
            if isinstance(code, ElfCode):
                yield from strip_elf(code.file, False, False, strip_spirv=True)
            else:
                yield bytes(entry.data)
