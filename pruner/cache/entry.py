"""Serialize cache entries: lists of byte strings with a checksum that also covers the key.

The layout is the magic number, the SHA-256 of the key and the body, and the body, in which each
part is length-prefixed. A corrupt entry, or one stored under another key, fails the checksum.
"""

import hashlib
import os
from collections.abc import Sequence
from struct import Struct

from pruner import __version__
from pruner.formats.region import FormatError, Region

MAX_ENTRY_SIZE = 4 << 30
MAGIC = b"pruner\0\1"

_LENGTH = Struct("<Q")
_BODY_OFFSET = len(MAGIC) + hashlib.sha256().digest_size


def compute_digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()


def compute_key(kind: str, *parts: str) -> str:
    """Return the key of the entry of type `kind` for `parts`, specific to this pruner version."""
    return compute_digest(__version__, kind, *parts)


def serialize_entry(key: str, parts: Sequence[bytes]) -> bytes:
    body = [chunk for part in parts for chunk in (_LENGTH.pack(len(part)), part)]
    checksum = hashlib.sha256(key.encode())
    for chunk in body:
        checksum.update(chunk)
    return b"".join([MAGIC, checksum.digest(), *body])


def deserialize_entry(key: str, serialized: bytes) -> list[bytes] | None:
    """Return the parts of `serialized`, or None if it is corrupt or belongs to another key."""
    checksum = hashlib.sha256(key.encode())
    checksum.update(memoryview(serialized)[_BODY_OFFSET:])
    if serialized[:_BODY_OFFSET] != MAGIC + checksum.digest():
        return None
    data, offset, parts = Region(serialized), _BODY_OFFSET, []
    try:
        while offset < len(data):
            (size,) = data.unpack(_LENGTH, offset, "entry")
            parts.append(bytes(data.get_slice(offset + _LENGTH.size, size, "entry")))
            offset += _LENGTH.size + size
    except FormatError:
        return None
    return parts
