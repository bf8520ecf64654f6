"""Computes possible size reductions of linked files. Each is independent of the others."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pruner.audit.model import PRUNABLE_STATES, Device, Unit
from pruner.audit.reports.grouping import get_kernel_weights
from pruner.targets import target_names


class Saving(NamedTuple):
    name: str
    size: int
    estimated: bool
    step: str


_SAMPLED_RECOMMENDATIONS = {
    "compression": "link with --offload-compress",
    "debug info": "compile device code without -g",
    "per_kernel": "link with -fsycl-device-code-split=per_source",
}
_DEAD_KERNELS = "dead kernels"
_UNNEEDED_CODE_RECOMMENDATIONS = {
    _DEAD_KERNELS: "link with PRUNER_LEAN=1, which may find more",
    "repeated images": "compile and link with -fsycl-rdc",
    "empty images": "put pruner in front of the link",
    "unused library images": "put pruner in front of the link",
}
_PORTABLE_TARGET = "spir64"

DROP_TARGET_RECOMMENDATION = "build without this target"


def compute_savings(units: Iterable[Unit]) -> tuple[Saving, ...]:
    """Return the savings for the linked files in `units`, in descending order of size."""
    sizes: Counter[tuple[str, str]] = Counter()
    for unit in (unit for unit in units if unit.type != "object"):
        for name, size in zip(_SAMPLED_RECOMMENDATIONS, unit.estimated_savings, strict=True):
            sizes[name, _SAMPLED_RECOMMENDATIONS[name]] += size
        for name, size in _find_unneeded_code(unit):
            sizes[name, _UNNEEDED_CODE_RECOMMENDATIONS[name]] += size
        for target, size in _find_extra_targets(unit):
            sizes[f"target {target}", DROP_TARGET_RECOMMENDATION] += size
        for device in (device for code in unit.codes for device in code.devices):
            if _is_redundant_copy(device):
                sizes[_describe_copy(device)] += device.size
    return tuple(
        Saving(name, size, name in (*_SAMPLED_RECOMMENDATIONS, _DEAD_KERNELS), recommendation)
        for (name, recommendation), size in sizes.most_common()
        if size
    )


def _find_unneeded_code(unit: Unit) -> Iterator[tuple[str, int]]:
    seen_images = set()
    for code in (code for code in unit.codes if code.kind == "sycl"):
        if code.state in ("empty", "unused"):
            yield "empty images" if code.state == "empty" else "unused library images", code.size
        elif (code.target, code.digest) in seen_images:
            yield "repeated images", code.size
        elif unit.dead_kernels and code.kernels:
            weights = get_kernel_weights(code)
            weighted_kernels = zip(code.kernels, weights, strict=True)
            dead_weight = sum(
                weight for kernel, weight in weighted_kernels if kernel.symbol in unit.dead_kernels
            )
            yield _DEAD_KERNELS, code.size * dead_weight // sum(weights)
        seen_images.add((code.target, code.digest))


def _find_extra_targets(unit: Unit) -> Iterator[tuple[str, int]]:
    """Yield every target and its size, except the portable target or else the smallest."""
    sizes_by_kind: dict[str, Counter[str]] = {}
    for code in unit.codes:
        if code.stage == "image" and code.state not in PRUNABLE_STATES and code.state != "library":
            for device in code.devices or [Device(code.target, code.size)]:
                if not _is_redundant_copy(device):
                    sizes_by_kind.setdefault(code.kind, Counter())[device.target] += device.size
    for sizes in sizes_by_kind.values():
        kept_target = (
            _PORTABLE_TARGET if _PORTABLE_TARGET in sizes else min(sizes, key=sizes.__getitem__)
        )
        yield from ((target, size) for target, size in sizes.items() if target != kept_target)


def _is_redundant_copy(device: Device) -> bool:
    """Return True if `device` duplicates a binary whose target also covers its GPUs.

    The GPU driver selects a binary by its target name, so identical bytes are not sufficient.
    """
    if not device.copy_of:
        return False
    gpus = target_names.expand_device_pattern(device.target)
    return all(target_names.can_run_on(device.copy_of, gpu) for gpu in gpus)


def _describe_copy(device: Device) -> tuple[str, str]:
    """Return the name and recommendation of a saving, with ocloc's device names."""
    copy, original = (
        target.partition("-")[2].replace("_", "-") for target in (device.target, device.copy_of)
    )
    if copy == original:
        return f"two copies for {copy}", f"name {copy} only once in -device, in any spelling"
    return f"{copy} is identical to {original}", f"remove {copy} from -device; {original} covers it"
