"""Normalize target names, such as `nvptx64-sm_86`, and match them against devices.

A name is a base target (the triple's first component), an architecture, and AMD's features after a
colon. A pattern is user input: any spelling of a target or its parts, with wildcards.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Protocol

from pruner.targets import amd, intel, nvidia

INTEL_GPU, NVIDIA_GPU, AMD_GPU = "spir64_gen", "nvptx64", "amdgcn"


class _Vendor(Protocol):
    def list_known_archs(self) -> list[str]: ...
    def get_member_devices(self, arch: str, /) -> tuple[str, ...]: ...
    def get_compatible_devices(self, arch: str, /) -> tuple[str, ...]: ...
    def get_sub_group_sizes(self, device: str, /) -> tuple[int, ...]: ...


_VENDORS: dict[str, _Vendor] = {INTEL_GPU: intel, NVIDIA_GPU: nvidia, AMD_GPU: amd}
_OTHER_TARGETS = ("spir64", "spir64_x86_64", "spir64_fpga", "spirv64", "native_cpu", "x86_64")
_MIN_SIMILARITY = 0.6
_ALIASES = {"nvidia_gpu_": NVIDIA_GPU, "amd_gpu_": AMD_GPU, "intel_gpu_": INTEL_GPU}
_VENDOR_AND_SYSTEM = re.compile(
    r"unknown|nvidia|cuda|amd|amdhsa|intel|pc|linux|gnu|sycldevice|generic|"
)


@lru_cache(maxsize=1024)
def normalize_target(triple: str, arch: str = "") -> str:
    for alias, name in _ALIASES.items():
        if triple.startswith(alias):
            return normalize_target(name, triple.removeprefix(alias))
    processor, colon, features = (f"{triple}-{arch}" if arch else triple).partition(":")
    base, *components = processor.split("-")
    base = base.removesuffix("_image") or "unknown"
    arch = "-".join(
        component for component in components if not _VENDOR_AND_SYSTEM.fullmatch(component)
    )
    if base == INTEL_GPU:
        arch = intel.normalize_arch(arch)
    elif base == AMD_GPU or base.startswith("amdgpu"):
        base, arch = AMD_GPU, amd.normalize_arch(arch) or amd.parse_triple_arch(base)
    return (f"{base}-{arch}" if arch else base) + colon + features


def get_base_target(target: str) -> str:
    """Return the first component of `target`, such as `nvptx64`."""
    return _split_target(target)[0]


def get_enclosing_targets(target: str) -> list[str]:
    """Return `target`, its product (`sm_90` for `sm_90a`) and its base target (`nvptx64`)."""
    base, arch, _ = _split_target(target)
    return [target, f"{base}-{_get_product_arch(base, arch)}", base]


def expand_device_pattern(pattern: str) -> list[str]:
    """Return every device of the family `pattern`, or `[pattern]` if it is not a family."""
    base, arch, features = _split_target(_normalize_pattern(pattern))
    if base not in _VENDORS or (devices := _VENDORS[base].get_member_devices(arch)) == (arch,):
        return [pattern]
    return [f"{device}:{features}" if features else device for device in devices]


@lru_cache(maxsize=4096)
def can_run_on(target: str, device: str) -> bool:
    """Return True if code for `target` runs on `device`."""
    base, arch, _ = _split_target(target)
    devices = _VENDORS[base].get_compatible_devices(arch) if base in _VENDORS else ()
    return _has_matching_name(target, devices, _normalize_pattern(device))


@lru_cache(maxsize=4096)
def is_target_match(target: str, pattern: str) -> bool:
    """Return True if code for `target` was built for a device that `pattern` matches.

    This is narrower than `can_run_on`: code for `sm_80` runs on `sm_86`, but was not built for it.
    """
    base, arch, _ = _split_target(target)
    members = _VENDORS[base].get_member_devices(arch) if base in _VENDORS else ()
    devices = [*members, *(_get_product_arch(base, member) for member in members)]
    patterns = [_normalize_pattern(name) for name in (pattern, *expand_device_pattern(pattern))]
    if base == INTEL_GPU:
        patterns += [
            get_enclosing_targets(name)[1]
            for name in patterns
            if get_base_target(name) == INTEL_GPU
        ]
    return any(_has_matching_name(target, devices, name) for name in patterns)


@lru_cache(maxsize=1024)
def find_nearest_target(pattern: str) -> str | None:
    """Return the known name nearest to `pattern`, or None if it is known or resembles none."""
    import difflib

    archs = [
        (base, arch) for base, vendor in _VENDORS.items() for arch in vendor.list_known_archs()
    ]
    targets = [*_OTHER_TARGETS, *_VENDORS, *(normalize_target(*pair) for pair in archs)]
    if any(is_target_match(target, pattern) for target in targets):
        return None
    names = [*targets, *(arch for _, arch in archs)]
    names += [
        alias + arch for alias, name in _ALIASES.items() for base, arch in archs if base == name
    ]
    name, colon, features = pattern.lower().partition(":")
    # Device names differ in few characters, so break ties by the longest common run.
    matchers = [difflib.SequenceMatcher(a=known_name, b=name) for known_name in names]
    scores = [(matcher.ratio(), matcher.find_longest_match().size) for matcher in matchers]
    (ratio, _), nearest = max(zip(scores, names, strict=True))
    return nearest + colon + features if ratio >= _MIN_SIMILARITY else None


@lru_cache(maxsize=1024)
def get_gpu_sub_group_sizes(target: str) -> tuple[int, ...]:
    """Return the sizes that every device of `target` supports; empty for a non-GPU target."""
    base, arch, _ = _split_target(target)
    if not (vendor := _VENDORS.get(base)):
        return ()
    sizes = [set(vendor.get_sub_group_sizes(device)) for device in vendor.get_member_devices(arch)]
    return tuple(sorted(set.intersection(*sizes)))


def _split_target(target: str) -> tuple[str, str, str]:
    processor, _, features = target.partition(":")
    base, _, arch = processor.partition("-")
    return base, arch, features


def _get_product_arch(base: str, arch: str) -> str:
    """Return `arch` without NVIDIA's suffix or Intel's stepping."""
    if base == NVIDIA_GPU:
        return nvidia.strip_arch_suffix(arch)
    return intel.get_product_name(arch) if base == INTEL_GPU else arch


def _normalize_pattern(pattern: str) -> str:
    """Normalize `pattern`, and prefix a bare architecture with its vendor's base target."""
    if pattern.startswith("sm_"):
        return normalize_target(NVIDIA_GPU, pattern)
    if pattern.startswith("gfx"):
        return normalize_target(AMD_GPU, pattern)
    if pattern[:1].isdigit() or intel.is_known_arch(intel.normalize_arch(pattern)):
        return normalize_target(INTEL_GPU, pattern)
    return normalize_target(pattern)


def _has_matching_name(target: str, devices: Iterable[str], pattern: str) -> bool:
    """Return True if `pattern` matches `target`, one of its parts, or one of `devices`."""
    base, arch, features = _split_target(target)
    if base == AMD_GPU:
        pattern, _, pattern_features = pattern.partition(":")
        if not amd.are_features_compatible(features, pattern_features):
            return False
    archs = {arch, *devices}
    if base == INTEL_GPU:
        archs = {name for device in archs for name in intel.get_device_aliases(device)}
    names = {target, base, *archs, *(f"{base}-{name}" for name in archs)}
    return any(fnmatchcase(name, pattern) for name in names)
