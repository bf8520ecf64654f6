"""Decides whether `clang-linker-wrapper` may run its device links in parallel.

It collects the images in order of completion, groups them by offload kind in order of first
appearance, and sorts each group with `a.triple > b.triple || a.arch > b.arch`. The result is
independent of timing only if there is one kind, and triples and architectures sort alike. The
targets come from the input files, whatever the command line names.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pruner.formats.containers import offload_binary
from pruner.formats.device import bitcode
from pruner.formats.host import archive
from pruner.formats.region import FormatError, Region, map_file
from pruner.toolchain import linker_arguments

_SCHEDULED_TRIPLES = ("amdgcn-", "nvptx")
"""The targets whose linkers run under pruner's limits on jobs and memory."""


def is_order_deterministic(args: Sequence[str]) -> bool:
    """Return True if the wrapper's `args` give one order of images for any order of completion."""
    try:
        entries = _find_linked_entries(args)
    except FormatError, OSError:
        return False
    targets = sorted({(entry.triple, entry.arch) for entry in entries})
    architectures = ["" if arch == "generic" else arch for _, arch in targets]
    return (
        len({entry.kind for entry in entries}) <= 1
        and all(triple.startswith(_SCHEDULED_TRIPLES) for triple, _ in targets)
        and architectures == sorted(architectures)
    )


def _find_linked_entries(args: Sequence[str]) -> list[offload_binary.OffloadBinaryEntry]:
    """Return the offload entries that the wrapper may link, each with the target that it joins."""
    required: list[offload_binary.OffloadBinaryEntry] = []
    lazy: list[offload_binary.OffloadBinaryEntry] = []
    for file in dict.fromkeys(linker_arguments.find_inputs(args)):
        data = map_file(file.path)
        is_lazy = archive.is_archive(data) and not file.is_whole_archive
        (lazy if is_lazy else required).extend(_read_entries(data, os.path.dirname(file.path)))
    requested = linker_arguments.get_option_values(args, "should-extract")
    required += [entry for entry in lazy if entry.arch in requested]
    # Any other archive member can only join a target that is linked already.
    architectures = {entry.triple: entry.arch for entry in required}
    joining = (entry for entry in lazy if entry.triple in architectures)
    return required + [entry._replace(arch=architectures[entry.triple]) for entry in joining]


def _read_entries(data: Region, directory: str) -> Iterator[offload_binary.OffloadBinaryEntry]:
    if data.startswith(bitcode.MAGIC):
        # A host LTO object holds its offload binaries in a constant that may start at any bit.
        bits = int.from_bytes(data.get_view(), "little")
        for shift in range(8):
            yield from _scan_entries(Region((bits >> shift).to_bytes(len(data), "little")))
    elif not archive.is_archive(data):
        yield from _scan_entries(data)
    elif data.startswith(archive.THIN_MAGIC):
        for member in archive.read_members(data):
            content = map_file(os.path.join(directory, member.name))
            if content.startswith(archive.THIN_MAGIC):
                raise FormatError(f"{member.name}: nested thin archive")
            yield from _read_entries(content, directory)
    elif data.find(bitcode.MAGIC) >= 0:
        for member in archive.read_members(data):
            yield from _read_entries(member.data or Region(b""), directory)
    else:
        yield from _scan_entries(data)


def _scan_entries(data: Region) -> Iterator[offload_binary.OffloadBinaryEntry]:
    """Yield the entries found in `data` by magic number. A false match costs only parallelism."""
    while (offset := data.find(offload_binary.MAGIC)) >= 0:
        data, size = data.get_suffix(offset, "offload binary"), len(offload_binary.MAGIC)
        with suppress(FormatError):
            entries, size = offload_binary.read_offload_binary(data)
            yield from entries
        data = data.get_suffix(size, "offload binary")
