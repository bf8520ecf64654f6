"""Aligns the units of two builds, so that corresponding files, kernels and targets get one name."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from pruner.audit.model import PRUNABLE_STATES, Code, Inventory, Unit
from pruner.formats.device import openmp_names

_WHEEL_DATA = re.compile(r"(?<=: )[^/]+-[^/]+\.data/")
_TOP_DIRECTORY = re.compile(r".*: (?:\./)?[^/]*/")
_DIRECTORY_VERSION = re.compile(r"(?<![^-_ /])v?\d[^/:]*(?=/$)")
# `--emit-static-lib` archives the driver's temporary files under their random names.
_RANDOM_SUFFIX = re.compile(r"(?<=-)[\da-f]{6}(?=(?:[-.][^()/]*)?\)$)")
# The name of the member with the images starts with the archive's name.
_TEMPORARY_STEM = re.compile(r"(?<=\()[^()/]*-\*(?=[^()/]*\)$)")


def align_units(inventories: Sequence[Inventory], roots: Sequence[str]) -> list[list[Unit]]:
    """Return the old and the new units with only their needed code, and with relative locations."""
    locations = [
        [_get_relative_location(unit, root) for unit in inventory.units]
        for inventory, root in zip(inventories, roots, strict=True)
    ]
    for mask_names in (
        partial(_mask_directory_versions, _DIRECTORY_VERSION),
        partial(_mask_unmatched, _RANDOM_SUFFIX),
        partial(_mask_unmatched, _TEMPORARY_STEM),
    ):
        locations = [mask_names(*locations), mask_names(*reversed(locations))]
    old, new = map(_select_needed_code, inventories, locations, strict=True)
    for location in old.keys() & new.keys():
        old_unit, new_unit = _rename_openmp_kernels(old[location], new[location]), new[location]
        old[location] = _split_fat_binaries(old_unit, _get_targets([new_unit]))
        new[location] = _split_fat_binaries(new_unit, _get_targets([old_unit]))
    return [list(old.values()), list(new.values())]


def find_missing_targets(units: Sequence[Unit], other_units: Sequence[Unit]) -> tuple[str, ...]:
    """Return the targets of `units` that their counterparts, or all of `other_units`, lack."""
    targets_by_location = {unit.location: _get_targets([unit]) for unit in other_units}
    all_targets = _get_targets(other_units)
    missing_targets = {
        target
        for unit in units
        for target in _get_targets([unit]) - targets_by_location.get(unit.location, all_targets)
    }
    return tuple(sorted(missing_targets))


def _get_targets(units: Iterable[Unit]) -> set[str]:
    return {target for unit in units for code in unit.codes for target in code.targets}


def _get_relative_location(unit: Unit, root: str) -> str:
    file = "" if unit.file == root else os.path.relpath(unit.file, root)
    return file + _WHEEL_DATA.sub("*.data/", unit.member)


def _mask_directory_versions(
    pattern: re.Pattern[str], locations: list[str], other_locations: list[str]
) -> list[str]:
    """Mask `pattern` in a package's only top directory, if `other_locations` lacks it."""

    def get_top_directory(location: str) -> str:
        return match[0] if (match := _TOP_DIRECTORY.match(location)) else ""

    directories = set(map(get_top_directory, locations))
    counts = Counter(directory.rpartition(": ")[0] for directory in directories if directory)
    masked_directories = {
        directory: pattern.sub("*", directory)
        for directory in directories.difference(map(get_top_directory, other_locations))
        if counts[directory.rpartition(": ")[0]] == 1
    }
    return [
        masked_directories.get(directory, directory) + location.removeprefix(directory)
        for location, directory in zip(locations, map(get_top_directory, locations), strict=True)
    ]


def _mask_unmatched(
    pattern: re.Pattern[str], locations: list[str], other_locations: list[str]
) -> list[str]:
    """Replace `pattern` with an asterisk in each of `locations` that `other_locations` lacks."""
    common = set(other_locations)
    return [name if name in common else pattern.sub("*", name) for name in locations]


def _select_needed_code(inventory: Inventory, locations: Sequence[str]) -> dict[str, Unit]:
    """Return the units that have needed code by their `locations`, which are made unique."""
    name_counts: Counter[str] = Counter()
    units = {}
    for unit, location in zip(inventory.units, locations, strict=True):
        name = location.removeprefix(": ")
        codes = tuple(code for code in unit.codes if code.state not in PRUNABLE_STATES)
        if codes or unit.dropped_kernel_hashes:
            name_counts[name] += 1
            if name_counts[name] > 1:  # an archive may have several members with one name
                name = re.sub(r"\)?$", rf" #{name_counts[name]}\g<0>", name, count=1)
            while name in units:
                name += "#"
            units[name] = unit._replace(location=name, codes=codes)
    return units


def _rename_openmp_kernels(old: Unit, new: Unit) -> Unit:
    """Return `old` with the names that its OpenMP kernels have in `new`."""
    names = openmp_names.match_kernels(
        *((kernel.symbol for code in unit.codes for kernel in code.kernels) for unit in (old, new))
    )

    def rename_kernels(code: Code) -> Code:
        kernels = (
            kernel._replace(symbol=names.get(kernel.symbol, kernel.symbol))
            for kernel in code.kernels
        )
        return code._replace(kernels=tuple(kernels))

    return old._replace(codes=tuple(map(rename_kernels, old.codes))) if names else old


def _split_fat_binaries(unit: Unit, other_targets: set[str]) -> Unit:
    """Split each image of `unit` into its binaries for `other_targets`, and the rest."""

    def split_code(code: Code) -> Iterator[Code]:
        shared = tuple(device for device in code.devices if device.target in other_targets)
        unshared = tuple(device for device in code.devices if device not in shared)
        if shared and unshared:
            size = sum(device.size for device in unshared)
            yield code._replace(devices=shared, size=code.size - size)
            yield code._replace(devices=unshared, size=size)
        else:
            yield code

    return unit._replace(codes=tuple(part for code in unit.codes for part in split_code(code)))
