"""Detects formats that may hold device code and that pruner does not read."""

import re

from pruner.formats.packages import detection
from pruner.formats.region import Region

_SIGNATURES = {
    # A Java class has the magic of a universal binary, followed by a version instead of a count.
    "Mach-O": rb"[\xce\xcf]\xfa\xed\xfe|\xfe\xed\xfa[\xce\xcf]|\xca\xfe\xba\xbe\0{3}[\x01-\x13]",
    "32-bit or big-endian ELF": rb"\x7fELF(?:\x01[\x01\x02]|\x02\x02)",
    "an AppImage": rb"\x7fELF.{4}AI[\x01\x02]",
    "big-endian SPIR-V": rb"\x07\x23\x02\x03",
    "bitcode in Apple's wrapper": rb"\xde\xc0\x17\x0b",
    "an RPM package": rb"\xed\xab\xee\xdb",
    "a 7-Zip archive": rb"7z\xbc\xaf\x27\x1c",
    "a RAR archive": rb"Rar!\x1a\x07",
    "a cpio archive": rb"07070[127][0-9A-Fa-f]{70}",
    "a SquashFS image": rb"hsqs.{24}[\x01-\x04]\0",
    "a Windows cabinet": rb"MSCF\0{4}",
    "a xar archive": rb"xar!\0",
    "a file packed by lzip or compress": rb"LZIP\x01|\x1f\x9d[\x89-\x90]",
    "a file in LZ4's legacy format": rb"\x02\x21\x4c\x18",
}
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(%s)" % signature for signature in _SIGNATURES.values()), re.S
)
# These have no magic at their start, or share it with office documents.
_FILE_SUFFIXES = {
    "a Windows installer": (".msi", ".msp"),
    "a disk or container image": (".iso", ".dmg", ".sif", ".qcow2", ".vhdx"),
    "a file packed by Brotli": (".br",),
}
_SCRIPT_SEARCH_SIZE = 1 << 20


def detect_unsupported_format(name: str, data: Region) -> str | None:
    """Return a description of the format of `data`, in the file `name`, if it is unsupported."""
    if match := _ANY_SIGNATURE.match(data.get_prefix(128).get_view()):
        return list(_SIGNATURES)[(match.lastindex or 1) - 1]
    if (
        data.startswith(b"#!")
        and data.get_prefix(_SCRIPT_SEARCH_SIZE).find(b"\0") >= 0
        and not detection.detect_package_format(data)
    ):
        return "a script with a binary payload"
    return next(
        (
            description
            for description, suffixes in _FILE_SUFFIXES.items()
            if name.lower().endswith(suffixes)
        ),
        None,
    )
