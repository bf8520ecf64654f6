"""Reads SYCLBIN files: compiled images, inside an offload binary, that a program loads at run time.

Each abstract module has property sets and any number of binaries, SPIR-V or native. Version 1 is
one entry with its own tables; version 2 has an entry, with a `role`, for each of those parts.
"""

import os
from collections.abc import Iterator, Sequence
from struct import Struct

from pruner.formats.containers import file_table, offload_binary
from pruner.formats.containers.offload_binary import OffloadBinaryEntry
from pruner.formats.host.descriptor import PropertySets, WrappedImage
from pruner.formats.region import FormatError, Region, validate_no_overlap

_MAGIC = b"IBYS"
_HEADER = Struct("<4xIIII4xQQQQ")
_MODULE = Struct("<QQIIII")
_BINARY = Struct("<QQQQ")
_LENGTH = Struct("<Q")


def read_images(data: Region) -> list[WrappedImage] | None:
    """Return the images of a SYCLBIN file, or None for any other file."""
    if not data.startswith(offload_binary.MAGIC):
        return None
    entries, length = offload_binary.read_offload_binary(data)
    if not any(entry.image.startswith(_MAGIC) or entry.role for entry in entries):
        return None
    if any(data.get_suffix(length, "SYCLBIN").get_view()):
        raise FormatError(f"SYCLBIN: trailing data at offset {data.start + length}")
    validate_no_overlap(entry.image for entry in entries)
    if entries[0].role:
        return list(_read_version_2(entries))
    return [image for entry in entries for image in _read_version_1(entry.image)]


def _read_version_1(data: Region) -> Iterator[WrappedImage]:
    version, module_count, ir_total, native_total, metadata_table_size, code_table_size, *_ = (
        data.unpack(_HEADER, 0, "SYCLBIN")
    )
    if not data.startswith(_MAGIC) or version != 1:
        raise FormatError(f"SYCLBIN of version {version} is not supported")
    offset, tables = _HEADER.size, []
    for size in (
        module_count * _MODULE.size,
        (ir_total + native_total) * _BINARY.size,
        metadata_table_size,
        code_table_size,
    ):
        tables.append(data.get_slice(offset, size, "SYCLBIN table"))
        offset += size + -size % 8
    module_table, binary_table, metadata_table, code_table = tables
    binaries = [
        (
            metadata_table.get_slice(metadata_offset, metadata_size, "SYCLBIN metadata"),
            code_table.get_slice(start, size, "SYCLBIN binary"),
        )
        for metadata_offset, metadata_size, start, size in binary_table.unpack_records(_BINARY)
    ]
    module_metadata = [
        metadata_table.get_slice(start, length, "SYCLBIN metadata")
        for start, length, *_ in module_table.unpack_records(_MODULE)
    ]
    validate_no_overlap([*module_metadata, *(part for binary in binaries for part in binary)])
    unassigned_binaries = dict(enumerate(binaries))
    for metadata, record in zip(module_metadata, module_table.unpack_records(_MODULE), strict=True):
        ir_count, first_ir, native_count, first_native = record[2:]
        property_sets = _parse_properties(metadata)
        for first_index, count in ((first_ir, ir_count), (ir_total + first_native, native_count)):
            for index in range(first_index, first_index + count):
                if index not in unassigned_binaries:
                    raise FormatError(f"SYCLBIN: no binary {index} for a module")
                binary_metadata, code = unassigned_binaries.pop(index)
                binary_properties = {
                    key: value
                    for values in _parse_properties(binary_metadata).values()
                    for key, value in values.items()
                }
                yield _create_image(
                    _decode_string(binary_properties.get("target")),
                    _decode_string(binary_properties.get("arch")),
                    code,
                    property_sets,
                )
    if unassigned_binaries:
        raise FormatError(f"SYCLBIN: binary {min(unassigned_binaries)} is in no module")


def _read_version_2(entries: Sequence[OffloadBinaryEntry]) -> Iterator[WrappedImage]:
    property_sets = {
        entry.module_index: _parse_properties(entry.image)
        for entry in entries
        if entry.role == "am_metadata"
    }
    for entry in entries:
        if entry.role in ("ir", "native") and entry.module_index in property_sets:
            (metadata_size,) = entry.image.unpack(_LENGTH, 0, "SYCLBIN metadata")
            code = entry.image.get_suffix(_LENGTH.size + metadata_size, "SYCLBIN binary")
            yield _create_image(entry.triple, entry.arch, code, property_sets[entry.module_index])
        elif entry.role not in ("am_metadata", "global_metadata"):
            raise FormatError(f"SYCLBIN: an entry of role {entry.role!r} is in no module")


def _create_image(
    triple: str, arch: str, code: Region, property_sets: PropertySets
) -> WrappedImage:
    names = (
        *property_sets.get("SYCL/kernel names", ()),
        *property_sets.get("SYCL/exported symbols", ()),
    )
    return WrappedImage("sycl", f"{triple}-{arch}", code, names, property_sets)


def _parse_properties(text: Region) -> PropertySets:
    content = bytes(text)
    try:
        return file_table.parse_property_sets(
            content, {line[1:-1] for line in os.fsdecode(content).splitlines()}
        )
    except ValueError:
        raise FormatError(f"SYCLBIN: corrupt property at offset {text.start}") from None


def _decode_string(value: int | bytes | None) -> str:
    # A byte array starts with its length.
    return os.fsdecode(value[_LENGTH.size :]) if isinstance(value, bytes) else ""
