"""Reads and writes clang's standalone offload bundles.

The magic is followed by a count and, for each entry, its offset, size and id. An id has the form
`KIND-TARGET`, such as `sycl-spir64-unknown-unknown`. A fat ELF object holds the same entries as
sections, each named by the magic followed by the id. A compressed bundle has a different magic,
then a version, a method and sizes whose width depends on the version, then the bundle.
"""

import os
from struct import Struct

from pruner.formats import compression
from pruner.formats.region import FormatError, Region

SECTION_PREFIX = "__CLANG_OFFLOAD_BUNDLE__"
MAGIC = SECTION_PREFIX.encode()
COMPRESSED_MAGIC = b"CCOB"

_COUNT = Struct("<Q")
_ENTRY = Struct("<QQQ")
_VERSION_AND_METHOD = Struct("<4xHH")
_COMPRESSED_HEADERS = {1: Struct("<8xI8x"), 2: Struct("<12xI8x"), 3: Struct("<16xQ8x")}
_DECOMPRESSORS = {0: compression.decompress_zlib, 1: compression.decompress_zstd}


def is_bundle(data: Region) -> bool:
    return data.startswith(MAGIC) or data.startswith(COMPRESSED_MAGIC)


def read_bundle(data: Region) -> tuple[list[tuple[str, Region]], int]:
    """Return the id and data of each entry of the bundle that starts `data`, and its size."""
    if not data.startswith(COMPRESSED_MAGIC):
        return _read_uncompressed_bundle(data)
    version, method = data.unpack(_VERSION_AND_METHOD, 0, "compressed bundle")
    if version not in _COMPRESSED_HEADERS or method not in _DECOMPRESSORS:
        raise FormatError(f"compressed bundle: version {version}, method {method} is not supported")
    header = _COMPRESSED_HEADERS[version]
    compression.validate_decompressed_size(*data.unpack(header, 0, "compressed bundle"))
    content, compressed_size = _DECOMPRESSORS[method](
        data.get_suffix(header.size, "compressed bundle")
    )
    return _read_uncompressed_bundle(content)[0], header.size + compressed_size


def _read_uncompressed_bundle(data: Region) -> tuple[list[tuple[str, Region]], int]:
    if not data.startswith(MAGIC):
        raise FormatError(f"no offload bundle at offset {data.start}")
    (count,) = data.unpack(_COUNT, len(MAGIC), "bundle header")
    position = len(MAGIC) + _COUNT.size
    entries = []
    for _ in range(count):
        offset, size, id_size = data.unpack(_ENTRY, position, "bundle entry")
        position += _ENTRY.size
        bundle_id = os.fsdecode(bytes(data.get_slice(position, id_size, "bundle id")))
        position += id_size
        entries.append((bundle_id, data.get_slice(offset, size, f"bundle entry {bundle_id}")))
    return entries, max(
        [position, *(entry_data.start + len(entry_data) - data.start for _, entry_data in entries)]
    )


def serialize_bundle(contents: dict[str, bytes]) -> bytes:
    bundle_ids = [os.fsencode(bundle_id) for bundle_id in contents]
    offset = (
        len(MAGIC) + _COUNT.size + sum(_ENTRY.size + len(bundle_id) for bundle_id in bundle_ids)
    )
    chunks = [MAGIC, _COUNT.pack(len(bundle_ids))]
    for bundle_id, content in zip(bundle_ids, contents.values(), strict=True):
        chunks += [_ENTRY.pack(offset, len(content), len(bundle_id)), bundle_id]
        offset += len(content)
    return b"".join([*chunks, *contents.values()])
