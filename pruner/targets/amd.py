"""AMD GPUs, by their LLVM names. Only code for a generic target runs on several devices."""

import re

_FAMILIES = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1154",
    "gfx11-7-generic": "gfx1170 gfx1171 gfx1172",
    "gfx12-generic": "gfx1200 gfx1201",
    "gfx12-5-generic": "gfx1250 gfx1251",
    "gfx13-generic": "gfx1310",
}
_DEVICES_WITHOUT_FAMILY = (
    "gfx600 gfx601 gfx602 gfx700 gfx701 gfx702 gfx703 gfx704 gfx705 gfx801 gfx802 gfx803 gfx805 "
    "gfx810 gfx908 gfx90a gfx940 gfx941"
)
_FAMILY_STEM = re.compile(r"gfx\d\d?(-\d)?")
_TRIPLE_VERSION = re.compile(r"amdgpu(\d+)(?:\.(\d)([\da-f])?(s?))?")


def list_known_archs() -> list[str]:
    return " ".join([*_FAMILIES, *_FAMILIES.values(), _DEVICES_WITHOUT_FAMILY]).split()


def normalize_arch(arch: str) -> str:
    """Return `arch` with the `-generic` suffix that a family such as `gfx10-3` may omit."""
    return f"{arch}-generic" if _FAMILY_STEM.fullmatch(arch) else arch


def parse_triple_arch(triple_arch: str) -> str:
    """Return `gfx90a` for `amdgpu9.0a`, `gfx10-3-generic` for `amdgpu10.3`, else ""."""
    version = _TRIPLE_VERSION.fullmatch(triple_arch)
    if not version:
        return ""
    major, minor, stepping, strict = version.groups()
    if stepping:
        return f"gfx{major}{minor}{stepping}{'-strict' if strict else ''}"
    return f"gfx{major}-{minor}-generic" if minor else f"gfx{major}-generic"


def get_member_devices(arch: str) -> tuple[str, ...]:
    return tuple(_FAMILIES.get(arch, arch).split()) or (arch,)


def get_compatible_devices(arch: str) -> tuple[str, ...]:
    return get_member_devices(arch)


def get_sub_group_sizes(device: str) -> tuple[int, ...]:
    if re.match(r"gfx[6-9]", device):
        return (64,)
    return (32,) if device.startswith("gfx125") else (32, 64)


def are_features_compatible(features: str, other_features: str) -> bool:
    """Return True unless a feature is on in one list and off in the other, such as `xnack`.

    Code that does not specify a feature runs with either setting.
    """
    negated_features = other_features.translate(str.maketrans("+-", "-+")).split(":")
    return not any(feature and feature in negated_features for feature in features.split(":"))
