"""Detects the format of a package, without importing the slow `extraction` module."""

import re

from pruner.formats.region import Region

_SIGNATURE = re.compile(
    # A zip application starts with the line that names its interpreter.
    rb"(?P<zip>(?:#![^\n]*\n)?PK(?:\x03\x04|\x05\x06|\x07\x08))"
    rb"|(?P<gzip>\x1f\x8b\x08)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<xz>\xfd7zXZ\0|\x5d\0\0..(?:\xff{8}|.{5}\0{3})\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)"
    # The oldest tar has no magic, so match the octal fields of its header.
    rb"|(?P<tar>.{257}ustar[\0 ]|.{100}[0-7 ]{6,7}\0.{40,41}[0-7 ]{6}\0 )",
    re.S,
)


def detect_package_format(data: Region) -> str | None:
    match = _SIGNATURE.match(data.get_prefix(512).get_view())
    return match.lastgroup if match else None
