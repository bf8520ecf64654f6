"""NVIDIA's GPUs, by compute capability. The last digit is the minor version.

Code for `sm_80` also runs on the higher minor versions of 8. Code for `sm_90a` runs on `sm_90`
alone, and `sm_120f` is the family of `sm_120` and its higher minor versions.
"""

import re

_DEVICES = (30, 35, 37, 50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 107, 120, 121)
"""Tegra devices, such as `sm_87`, are omitted: their code is compatible with no other device."""
_TEGRA_DEVICES = (32, 53, 62, 72, 87, 88, 101, 110)
_MIN_SPECIFIC_CAPABILITY = 90
_MIN_FAMILY_CAPABILITY = 100
_ARCHITECTURE = re.compile(r"sm_(\d{2,3})([af]?)")


def list_known_archs() -> list[str]:
    minimums = {"": 0, "a": _MIN_SPECIFIC_CAPABILITY, "f": _MIN_FAMILY_CAPABILITY}
    return [
        f"sm_{device}{suffix}"
        for suffix, minimum in minimums.items()
        for device in (*_DEVICES, *_TEGRA_DEVICES)
        if device >= minimum
    ]


def get_member_devices(arch: str) -> tuple[str, ...]:
    match = _ARCHITECTURE.fullmatch(arch)
    if match and match[2] == "f" and int(match[1]) >= _MIN_FAMILY_CAPABILITY:
        return _list_compatible_minor_versions(int(match[1]))
    return (arch,)


def get_compatible_devices(arch: str) -> tuple[str, ...]:
    match = _ARCHITECTURE.fullmatch(arch)
    if not match:
        return (arch,)
    if match[2] == "a":
        return (strip_arch_suffix(arch),)
    return _list_compatible_minor_versions(int(match[1]))


def get_sub_group_sizes(device: str) -> tuple[int, ...]:
    return (32,)


def strip_arch_suffix(arch: str) -> str:
    return re.sub(r"(?<=\d)[af]$", "", arch)


def _list_compatible_minor_versions(capability: int) -> tuple[str, ...]:
    higher = [other for other in _DEVICES if other > capability and other // 10 == capability // 10]
    return tuple(
        f"sm_{device}" for device in [capability, *(higher if capability in _DEVICES else [])]
    )
