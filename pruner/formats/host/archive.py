"""Reads and writes `ar` archives: GNU, BSD and thin.

After the magic, each member is a 60-byte text header and its bytes, padded to an even length.
A GNU name that does not fit is `/N`, an offset into the `//` member. A BSD one is `#1/N`, the
length of a name that precedes the bytes. A thin archive stores headers only, and its names are
paths relative to the archive; `/N:M` there is the member at offset M of the archive named N.
"""

import os
import re
from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from pruner.formats.region import FormatError, Region

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"

_HEADER = Struct("16s32x10s2s")
_LONG_NAMES = b"//"
_LONG_NAME = re.compile(rb"([^\n\0]*+)[\n\0]")  # Microsoft's librarian ends one with a zero
_GNU_INDEXES = (b"/", b"/SYM64/")


class ArchiveMember(NamedTuple):
    name: str
    data: Region | None
    """None in a thin archive, where `name` is the path of the member."""
    nested_offset: int | None = None
    """The offset of the member's header, if `name` in a thin archive is itself an archive."""


def is_archive(data: Region) -> bool:
    return data.startswith(MAGIC) or data.startswith(THIN_MAGIC)


def read_members(data: Region) -> Iterator[ArchiveMember]:
    is_thin = data.startswith(THIN_MAGIC)
    long_names = Region(b"")
    offset = len(MAGIC)
    while offset < len(data):
        name, size = _read_header(data, offset)
        offset += _HEADER.size
        if name == _LONG_NAMES:
            long_names = data.get_slice(offset, size, "long names")
        elif name not in _GNU_INDEXES:
            if is_thin:
                reference, _, nested_field = name.partition(b":")
                nested_offset = (
                    _parse_decimal(nested_field, "nested member") if nested_field else None
                )
                yield ArchiveMember(_resolve_gnu_name(reference, long_names), None, nested_offset)
                continue
            member = _read_stored_member(name, data, offset, size, long_names)
            if not member.name.startswith("__.SYMDEF"):
                yield member
        offset += size + size % 2


def read_member_at(data: Region, offset: int) -> Region:
    """Return the bytes of the GNU member whose header is at `offset`."""
    _, size = _read_header(data, offset)
    return data.get_slice(offset + _HEADER.size, size, "nested member")


def serialize_archive(contents: list[bytes]) -> bytes:
    """Return an archive of `contents` as numbered members, with no symbol index."""
    return MAGIC + b"".join(
        serialize_member(f"{index}.o", content) for index, content in enumerate(contents)
    )


def serialize_member(name: str, content: bytes) -> bytes:
    """Return the header, `content` and padding of a member. `name` has at most 15 characters."""
    header = f"{f'{name}/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return header.encode() + content + b"\n" * (len(content) % 2)


def _read_header(data: Region, offset: int) -> tuple[bytes, int]:
    name, size, terminator = data.unpack(_HEADER, offset, "member header")
    if terminator != b"`\n":
        raise FormatError(f"no member header at offset {data.start + offset}")
    return name.rstrip(b" "), _parse_decimal(size, "member size")


def _read_stored_member(
    name: bytes, data: Region, offset: int, size: int, long_names: Region
) -> ArchiveMember:
    if name.startswith(b"#1/"):
        body = data.get_slice(offset, size, "member")
        length = _parse_decimal(name[3:], "name length")
        text = bytes(body.get_slice(0, length, "member name")).rstrip(b"\0")
        return ArchiveMember(os.fsdecode(text), body.get_suffix(length, "member"))
    gnu_name = _resolve_gnu_name(name, long_names)
    return ArchiveMember(gnu_name, data.get_slice(offset, size, f"member {gnu_name}"))


def _resolve_gnu_name(name: bytes, long_names: Region) -> str:
    if name.startswith(b"/"):
        offset = _parse_decimal(name[1:].rstrip(b" /"), "name offset")
        if not (match := _LONG_NAME.match(long_names.get_view(), min(offset, len(long_names)))):
            raise FormatError(f"member name: unterminated string at offset {offset}")
        return os.fsdecode(match[1]).removesuffix("/")
    return os.fsdecode(name.removesuffix(b"/"))


def _parse_decimal(field: bytes, description: str) -> int:
    if not field.strip().isdigit():
        raise FormatError(f"{description}: {field.strip()!r} is not a number")
    return int(field)
