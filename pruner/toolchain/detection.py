"""Detects a toolchain's vendor and version from its banner, and maps them to capabilities.

All logic that depends on a version number is here. A release that behaves differently from its
predecessor gets one entry in `_CAPABILITIES`.
"""

import re
from functools import cache
from typing import Literal, NamedTuple

Vendor = Literal["intel", "llvm", "unknown"]
Version = tuple[int, ...]

MIN_CLANG_WITH_LTO_IN_LINKERS = 20


class Capabilities(NamedTuple):
    """The behaviors that differ between releases. The defaults apply to an unknown toolchain."""

    removes_output_on_any_failure: bool = False
    """True if the driver removes an existing output when any job fails, not only the last."""
    runs_lto_in_device_linkers: bool = True
    """False if `clang-linker-wrapper` generates code itself, where no shim can intercept it."""


class Toolchain(NamedTuple):
    vendor: Vendor
    version: Version
    capabilities: Capabilities


_BANNER_PATTERNS: dict[Vendor, str] = {
    "intel": r"^Intel\(R\) .*Compiler(?: (\d+)\.(\d+))?",
    "llvm": r"[cf]lang(?:-new)? version (\d+)",
}
# An entry applies from its version up to the vendor's next entry.
_CAPABILITIES: dict[Vendor, dict[Version, Capabilities]] = {
    "intel": {
        (): Capabilities(),
        (2025, 3): Capabilities(removes_output_on_any_failure=True),
    },
    "llvm": {
        (): Capabilities(runs_lto_in_device_linkers=False),
        (MIN_CLANG_WITH_LTO_IN_LINKERS,): Capabilities(),
    },
}


@cache
def detect_toolchain(banner: str) -> Toolchain:
    """Return the toolchain whose driver printed `banner` for `-###` or `--version`."""
    for vendor, pattern in _BANNER_PATTERNS.items():
        if match := re.search(pattern, banner, re.M):
            version = tuple(int(number) for number in match.groups() if number)
            release = max(release for release in _CAPABILITIES[vendor] if release <= version)
            return Toolchain(vendor, version, _CAPABILITIES[vendor][release])
    return Toolchain("unknown", (), Capabilities())
