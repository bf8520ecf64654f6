"""Intel GPUs, named as in `acm_g10` by the driver, and `acm-g10` or `12.55.8` by ocloc.

The IP versions and families are ocloc's, and a test compares them with it. Binary compatibility
follows `compatibilityMapping` in `platforms.h` of Intel's compute runtime.
"""

import re
from fnmatch import fnmatchcase
from functools import cache

_NAMES_BY_IP_VERSION = {
    "8.0": "bdw",
    "9.0": "skl",
    "9.1": "kbl",
    "9.2": "cfl",
    "9.3": "apl bxt",
    "9.4": "glk",
    "9.5": "whl",
    "9.6": "aml",
    "9.7": "cml",
    "11.0": "icllp icl",
    "11.1": "lkf",
    "11.2": "ehl jsl",
    "12.0": "tgllp tgl",
    "12.1": "rkl",
    "12.2": "adl_s rpl_s",
    "12.3": "adl_p rpl_p",
    "12.4": "adl_n",
    "12.10": "dg1",
    "12.55": "acm_g10 dg2_g10 ats_m150",
    "12.56": "acm_g11 dg2_g11 ats_m75",
    "12.57": "acm_g12 dg2_g12",
    "12.60": "pvc pvc_xt",
    "12.60.1": "pvc_sdv pvc_xl",
    "12.61": "pvc_vg pvc_xt_vg",
    "12.70": "mtl_u mtl_s mtl_m arl_u arl_s",
    "12.71": "mtl_h mtl_p",
    "12.74": "arl_h arl",
    "20.1": "bmg_g21",
    "20.2": "bmg_g31",
    "20.4": "lnl_m lnl",
    "30.0": "ptl_h",
    "30.1": "ptl_u",
    "30.3": "wcl",
    "30.4": "nvl_s nvl_hx nvl_ul",
    "30.5": "nvl_u nvl_h",
    "35.10": "nvl_p",
    "35.11": "cri",
}
"""The names of each device. The first is canonical."""
_EARLY_STEPPINGS = {
    **{"12.55.0": "dg2_g10_a0", "12.55.1": "dg2_g10_a1", "12.55.4": "dg2_g10_b0"},
    **{"12.56.0": "dg2_g11_a0", "12.56.4": "dg2_g11_b0"},
    **{"12.60.0": "pvc_xl_a0", "12.60.3": "pvc_xt_a0"},
    **{"12.60.5": "pvc_xt_b0", "12.60.6": "pvc_xt_b1"},
    **{"12.70.0": "mtl_u_a0", "12.71.0": "mtl_h_a0", "12.74.0": "arl_h_a0"},
    **{"20.4.0": "lnl_a0", "20.4.1": "lnl_a1", "30.0.0": "ptl_h_a0", "30.3.0": "wcl_a0"},
    **{"30.4.0": "nvl_s_a0", "30.5.0": "nvl_u_a0", "30.5.1": "nvl_u_a1", "35.10.0": "nvl_p_a0"},
}
"""Separate devices, because the GPU driver rejects their code on the production stepping."""
_FAMILIES = {
    "gen8": "8.*",
    "gen9": "9.*",
    "gen11": "11.*",
    "gen12lp": "12.? 12.10",
    "xe_lp": "12.? 12.10",
    "dg2": "12.5?",
    "xe_hpg": "12.5?",
    "xe_hpc": "12.60*",
    "xe_hpc_vg": "12.61",
    "mtl": "12.7[01]",
    "xe_lpg": "12.7[01]",
    "xe_lpgplus": "12.74",
    "xe": "12.*",
    "bmg": "20.[12]",
    "xe2_hpg": "20.[12]",
    "xe2_lpg": "20.4",
    "xe2": "20.*",
    "ptl": "30.[01]",
    "xe3_lpg": "30.*",
    "xe3": "30.*",
    "xe3p_lpg": "35.10",
    "xe3p_xpc": "35.11",
    "xe3p": "35.*",
}
FAMILY_BY_BASE_DEVICE = {"acm_g10": "dg2", "mtl_u": "mtl", "bmg_g21": "bmg", "ptl_h": "ptl"}
"""The families for which ocloc builds a single binary, by the device that it targets."""
_EXTRA_COMPATIBLE_DEVICES = {"bmg": ("lnl_m",), "ptl": ("wcl", "nvl_s", "nvl_u")}
_FAMILIES_WITHOUT_SIZE_8 = ("xe_hpc", "xe_hpc_vg", "xe2", "xe3", "xe3p")
_ESIMD_SIZE = 1

_IP_VERSIONS = {
    name: ip_version
    for ip_version, names in (_NAMES_BY_IP_VERSION | _EARLY_STEPPINGS).items()
    for name in names.split()
}
_STEPPING = re.compile(r"_[a-c]\dp?(?=_|$)")


def normalize_arch(spelling: str) -> str:
    """Return the canonical name for `spelling`. An unknown name only has `-` and `.` replaced."""
    name = re.sub(r"[-.]", "_", spelling).removeprefix("intel_gpu_")
    ip_version = _IP_VERSIONS.get(name) or _IP_VERSIONS.get(
        _STEPPING.sub("", name), name.replace("_", ".")
    )
    return _EARLY_STEPPINGS.get(ip_version) or _find_product_name(ip_version) or name


def list_known_archs() -> list[str]:
    return [*_IP_VERSIONS, *_FAMILIES]


def is_known_arch(name: str) -> bool:
    return name in _IP_VERSIONS or name in _FAMILIES


def get_product_name(device: str) -> str:
    """Return the production device for the early stepping `device`, else `device` itself."""
    return _find_product_name(_IP_VERSIONS.get(device, "")) or device


@cache
def get_member_devices(arch: str) -> tuple[str, ...]:
    """Return the devices of `arch`, which the new offload driver may give as a list."""
    if "," in arch:
        return tuple(
            device
            for name in arch.split(",")
            for device in get_member_devices(normalize_arch(name))
        )
    if arch not in _FAMILIES:
        return (arch,)
    patterns = _FAMILIES[arch].split()
    return tuple(
        _find_product_name(ip_version)
        for ip_version in _NAMES_BY_IP_VERSION
        if any(fnmatchcase(ip_version, pattern) for pattern in patterns)
    )


def get_compatible_devices(arch: str) -> tuple[str, ...]:
    extra_devices = (
        device for name in arch.split(",") for device in _EXTRA_COMPATIBLE_DEVICES.get(name, ())
    )
    return (*get_member_devices(arch), *extra_devices)


def get_sub_group_sizes(device: str) -> tuple[int, ...]:
    if any(
        get_product_name(device) in get_member_devices(family)
        for family in _FAMILIES_WITHOUT_SIZE_8
    ):
        return (_ESIMD_SIZE, 16, 32)
    return (_ESIMD_SIZE, 8, 16, 32)


def get_device_aliases(device: str) -> set[str]:
    """Return every name of `device` and of its families, for wildcard matching."""
    names = {device, *_NAMES_BY_IP_VERSION.get(_IP_VERSIONS.get(device, ""), "").split()}
    names |= {family for family in _FAMILIES if device in get_member_devices(family)}
    return names | {name.replace("_", "-") for name in names}


def _find_product_name(ip_version: str) -> str:
    names = _NAMES_BY_IP_VERSION.get(ip_version) or _NAMES_BY_IP_VERSION.get(
        ip_version.rpartition(".")[0], ""
    )
    return names.partition(" ")[0]
