"""Reads ROCm's `.kpack` files, which hold the device code that was removed from HIP libraries.

A header points to a table of contents in MessagePack, which lists the code objects by library and
architecture. They are stored uncompressed, or each as a zstd frame. The library keeps a section
with its name in those tables and the paths of the files.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct
from typing import Any, NamedTuple

from pruner.formats.region import FormatError, Region, RegionFile, validate_no_overlap

MAGIC = b"KPAK"
REFERENCE_SECTION = ".rocm_kpack_ref"
ARCH_PLACEHOLDER = "@GFXARCH@"

_HEADER = Struct("<4xIQ")
_LENGTH = Struct("<I")


class KpackReference(NamedTuple):
    library_name: str
    search_paths: tuple[str, ...]
    """Paths relative to the library's directory. The runtime replaces `ARCH_PLACEHOLDER` with the
    architecture of its device."""


class KpackEntry(NamedTuple):
    library_name: str
    arch: str
    stored_data: Region


def is_kpack(data: Region) -> bool:
    """Check the version too, since other formats start with the same four letters."""
    return data.startswith(MAGIC) and bytes(data.get_prefix(8))[5:] == bytes(3)


def read_reference(data: Region) -> KpackReference:
    with _convert_decode_errors(f"section {REFERENCE_SECTION}"):
        fields = _decode_msgpack(data)
        return KpackReference(
            str(fields["kernel_name"]), tuple(map(str, fields["kpack_search_paths"]))
        )


def read_entries(data: Region) -> list[KpackEntry]:
    version, toc_offset = data.unpack(_HEADER, 0, "kpack header")
    if version != 1:
        raise FormatError(f"a .kpack file of version {version} is not supported")
    with _convert_decode_errors("kpack contents"):
        toc = _decode_msgpack(data.get_suffix(toc_offset, "kpack contents"))
        code_objects = list(_read_code_objects(data, toc))
        entries = [
            # A key ends with the number of the library's unit, as in `lib/libk.so#0`.
            KpackEntry(key.rpartition("#")[0] or key, str(arch), code_objects[fields["ordinal"]])
            for key, entries_by_arch in toc["toc"].items()
            for arch, fields in entries_by_arch.items()
        ]
    validate_no_overlap(entry.stored_data for entry in entries)
    return entries


def _read_code_objects(data: Region, toc: Any) -> Iterator[Region]:
    scheme = toc.get("compression_scheme", "none")
    if scheme == "none":
        for blob in toc["blobs"]:
            yield data.get_slice(int(blob["offset"]), int(blob["size"]), "code object")
    elif scheme == "zstd-per-kernel":
        frames = data.get_slice(int(toc["zstd_offset"]), int(toc["zstd_size"]), "code objects")
        (count,) = frames.unpack(_LENGTH, 0, "code objects")
        offset = _LENGTH.size
        for _ in range(count):
            (length,) = frames.unpack(_LENGTH, offset, "code object")
            yield frames.get_slice(offset + _LENGTH.size, length, "code object")
            offset += _LENGTH.size + length
    else:
        raise FormatError(f"kpack's compression {scheme} is not supported")


def _decode_msgpack(data: Region) -> Any:
    """Return the first value in `data`, which padding may follow."""
    import msgpack

    try:
        return msgpack.Unpacker(
            RegionFile.open_region(data), max_buffer_size=len(data) + 1
        ).unpack()
    except msgpack.UnpackException as error:
        raise ValueError from error


@contextmanager
def _convert_decode_errors(description: str) -> Iterator[None]:
    try:
        yield
    except ValueError, TypeError, LookupError, AttributeError, OverflowError:
        raise FormatError(f"{description}: corrupt or unsupported MessagePack data") from None
