"""Reads the `ar` archive that ocloc writes for several Intel GPUs.

Each device's binary is a member named for the pointer width and the device, as in `64.12.55.8` or
`64.dg2`. Members named `pad_N` align them, and `generic_ir` holds the SPIR-V.
"""

import re
from typing import NamedTuple

from pruner.formats.device.registry import FAT_BINARY_SIGNATURE
from pruner.formats.host import archive
from pruner.formats.region import FormatError, Region

_DEVICE_MEMBER_NAME = re.compile(r"(?:32|64)\.(.+)")


class FatBinary(NamedTuple):
    binaries: list[tuple[str, Region]]
    """Pairs of ocloc's name or number for a device and its binary."""
    generic_ir: Region | None


def is_fat_binary(data: Region) -> bool:
    return re.match(FAT_BINARY_SIGNATURE, data.get_prefix(32).get_view()) is not None


def read_fat_binary(data: Region) -> FatBinary:
    binaries, generic_ir = [], None
    for name, content, _ in archive.read_members(data):
        if (device := _DEVICE_MEMBER_NAME.fullmatch(name)) and content:
            binaries.append((device[1], content))
        elif name == "generic_ir":
            generic_ir = content
        elif not name.startswith("pad_"):
            raise FormatError(f"fat binary: member {name} does not name a device")
    if not binaries:
        raise FormatError("fat binary: no device binary in the archive")
    return FatBinary(binaries, generic_ir)
