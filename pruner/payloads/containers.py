"""Extracts device code from its containers: offload binaries, bundles and fat binaries.

To add a container, write its parser in `formats/containers/` and add a reader to `_READERS`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pruner.formats.containers import bundle, fatbin, gpu_fat_binary, offload_binary
from pruner.formats.device import device_elf
from pruner.formats.host import elf
from pruner.formats.region import FormatError, Region, validate_no_overlap
from pruner.targets.target_names import INTEL_GPU, normalize_target

MAX_NESTING_DEPTH = 8


class OffloadEntry(NamedTuple):
    kind: str
    target: str
    data: Region
    stored_size: int
    binary_entry: offload_binary.OffloadBinaryEntry | None = None
    """The source record, if the container is an offload binary."""


_ContainerReader = Callable[[Region, str], tuple[Iterable[OffloadEntry], int]]
"""A function from the data and the default offload kind to the entries and the container size."""


def is_container(data: Region) -> bool:
    return any(map(data.startswith, _READERS))


def read_offload_entries(data: Region, kind: str = "", depth: int = 0) -> Iterator[OffloadEntry]:
    """Yield the device code in `data`, a sequence of containers with zero padding between them.

    `kind` is the offload model for a container that does not record one.
    """
    if depth > MAX_NESTING_DEPTH:
        raise FormatError(f"containers nested more than {MAX_NESTING_DEPTH} deep")
    while data := data.skip_zero_padding():
        if not (magic := next(filter(data.startswith, _READERS), None)):
            raise FormatError(f"no known container at offset {data.start}")
        entries, size = _READERS[magic](data, kind)
        for entry in entries:
            if is_container(entry.data):
                yield from read_offload_entries(entry.data, entry.kind, depth + 1)
            else:
                yield entry
        data = data.get_suffix(size, "container")


def split_image(image: OffloadEntry) -> list[OffloadEntry]:
    """Return the binaries in `image` if it is a container or a fat binary, or else `image`."""
    if is_container(image.data):
        return list(read_offload_entries(image.data, image.kind))
    if not gpu_fat_binary.is_fat_binary(image.data):
        return [image]
    binaries, generic_ir = gpu_fat_binary.read_fat_binary(image.data)
    members = [(normalize_target(INTEL_GPU, device), data) for device, data in binaries]
    if generic_ir:
        members.append(
            (INTEL_GPU, device_elf.find_embedded_ir(elf.ElfFile(generic_ir)) or generic_ir)
        )
    return [OffloadEntry(image.kind, target, data, len(data)) for target, data in members]


def create_bundle_entry(bundle_id: str, data: Region, compression_ratio: float = 1) -> OffloadEntry:
    """Return the entry for `data`, with the offload kind and the target in `bundle_id`."""
    kind, _, triple = bundle_id.partition("-")
    stored_size = round(len(data) * compression_ratio)
    return OffloadEntry(kind.removesuffix("v4"), normalize_target(triple), data, stored_size)


def _read_fatbin(data: Region, kind: str) -> tuple[Iterable[OffloadEntry], int]:
    entries, size = fatbin.read_fatbin(data)
    return (
        OffloadEntry(
            kind or "cuda", f"nvptx64-{entry.arch}", entry.decompress_code(), len(entry.stored_data)
        )
        for entry in entries
    ), size


def _read_offload_binary(data: Region, kind: str) -> tuple[Iterable[OffloadEntry], int]:
    entries, size = offload_binary.read_offload_binary(data)
    validate_no_overlap(entry.image for entry in entries)
    return (
        OffloadEntry(
            entry.kind,
            normalize_target(entry.triple, entry.arch),
            entry.image,
            len(entry.image),
            entry,
        )
        for entry in entries
    ), size


def _read_bundle(data: Region, kind: str) -> tuple[Iterable[OffloadEntry], int]:
    members, size = bundle.read_bundle(data)
    validate_no_overlap(content for _, content in members)
    # Entries that are compressed together share the stored bytes in proportion to their sizes.
    ratio = min(1, size / max(1, sum(len(content) for _, content in members)))
    entries = (create_bundle_entry(bundle_id, content, ratio) for bundle_id, content in members)
    return (entry for entry in entries if entry.kind != "host"), size


_READERS: dict[bytes, _ContainerReader] = {
    offload_binary.MAGIC: _read_offload_binary,
    fatbin.MAGIC: _read_fatbin,
    bundle.MAGIC: _read_bundle,
    bundle.COMPRESSED_MAGIC: _read_bundle,
}
