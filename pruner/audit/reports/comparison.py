"""Compares the needed device code of two files or directories, member by member."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from pruner.audit.analysis.code import ScanOptions
from pruner.audit.model import PRUNABLE_STATES, Code, Inventory, Problem, Unit
from pruner.audit.reports.changes import (
    CHANGE_KINDS,
    ChangeKind,
    DigestPair,
    ImageChange,
    classify_image_changes,
)
from pruner.audit.reports.grouping import GroupLevel, Growth, compute_growth, group_sizes
from pruner.audit.reports.matching import align_units, find_missing_targets
from pruner.audit.scan import ProgressCallback, scan_paths
from pruner.formats.host import pruner_note

Change = Literal["added", "removed", "changed", "reordered"]
"""`reordered`: the same images define a kernel or function, but a different one is first."""

_ARCHIVE_MEMBER = re.compile(r"\([^()]*\)$")


class Difference(NamedTuple):
    change: Change
    file: str
    """The path relative to the compared directories or packages; empty for two plain files."""
    target: str
    name: str
    """The kernel's symbol. For an image, the symbol of its first kernel, or a description."""
    old_size: int
    new_size: int
    debug_only: bool = False
    """True if only the debug information differs."""
    how: tuple[ChangeKind, ...] = ()
    """The kinds of change in the image, or in the image that contains the kernel."""
    same_body: bool = False
    """True if the kernel's instructions are unchanged, and only the rest of its image differs."""
    lean_only: bool = False
    """Whether only dead kernels and names differ. A kernel is dead if a lean link recorded that."""


class Comparison(NamedTuple):
    kernels: tuple[Difference, ...] = ()
    images: tuple[Difference, ...] = ()
    """The differences of images and payloads."""
    same_images: int = 0
    unneeded_images: tuple[int, int] = (0, 0)
    """The old and new counts of empty, unused or repeated images."""
    groups: tuple[Growth, ...] = ()
    problems: tuple[Problem, ...] = ()
    """The errors that prevented the comparison."""
    removed_targets: tuple[str, ...] = ()
    """The targets for which a file had needed code, and has none now."""
    added_targets: tuple[str, ...] = ()

    @property
    def identical(self) -> bool:
        return not self.images and not self.problems

    @property
    def lean_only(self) -> bool:
        """True if a lean link explains every difference."""
        return not self.problems and all(part.lean_only for part in (*self.kernels, *self.images))


_CodeKey = tuple[str, str, str]
"""A file, a target and a name."""
_SizesByKey = dict[_CodeKey, dict[str, int]]
"""For each key, the size of each image by digest, in file order."""


class _CodeIndex(NamedTuple):
    kernels: _SizesByKey
    images: _SizesByKey
    definitions: _SizesByKey
    """Kernels and exports by linked file or archive. The runtime uses the first image."""
    image_by_kernel: dict[_CodeKey, _CodeKey]
    """The first image that contains each kernel."""


def compare_paths(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    by: Sequence[GroupLevel] = (),
    *,
    progress: ProgressCallback = lambda _: None,
) -> Comparison:
    """Compare `old` with `new`. If `by` lists levels, also compute the growth of each group."""
    roots = (os.fspath(old), os.fspath(new))
    location = " and ".join(roots)
    if all(map(os.path.exists, roots)) and os.path.isdir(old) != os.path.isdir(new):
        return Comparison(
            problems=(Problem(location, "", "expected two files or two directories"),)
        )
    old_inventory, new_inventory = (
        scan_paths([root], ScanOptions(measure_sizes=bool(by)), progress=progress) for root in roots
    )
    if problems := old_inventory.problems + new_inventory.problems:
        return Comparison(problems=problems)
    units = align_units([old_inventory, new_inventory], roots)
    if not any(units) and not (old_inventory.units and new_inventory.units):
        return Comparison(problems=(Problem(location, "", "nothing to compare"),))

    old_index, new_index = map(_build_index, units)
    _match_renamed_images(old_index, new_index)
    changed_images = _pair_changed_digests(old_index.images, new_index.images)
    changed_kernels = _pair_changed_digests(old_index.kernels, new_index.kernels)
    all_pairs = chain(*changed_images.values(), *changed_kernels.values())
    changes_by_pair = classify_image_changes(
        dict.fromkeys(all_pairs), old_inventory.units + new_inventory.units
    )
    kernels = list(
        _find_differences(old_index.kernels, new_index.kernels, changed_kernels, changes_by_pair)
    )
    images = list(
        _find_differences(old_index.images, new_index.images, changed_images, changes_by_pair)
    )
    kernels, images = _mark_lean_changes(kernels, images, units, (old_index, new_index))
    reordered = tuple(_find_reorderings(old_index.definitions, new_index.definitions))
    common_digests = (
        sizes.keys() & new_index.images.get(key, {}) for key, sizes in old_index.images.items()
    )
    changed_count = sum(image.change == "changed" for image in images)
    return Comparison(
        (*kernels, *reordered),
        (*(image._replace(same_body=False) for image in images), *reordered),
        sum(map(len, common_digests)) + len(changed_images) - changed_count,
        (_count_unneeded(old_inventory), _count_unneeded(new_inventory)),
        compute_growth(*(group_sizes(_name_root_units(side, roots[1]), by) for side in units))
        if by
        else (),
        removed_targets=find_missing_targets(*units),
        added_targets=find_missing_targets(*reversed(units)),
    )


def _count_unneeded(inventory: Inventory) -> int:
    return sum(code.state in PRUNABLE_STATES for unit in inventory.units for code in unit.codes)


def _name_root_units(units: Iterable[Unit], root_path: str) -> Iterator[Unit]:
    return (unit._replace(location=unit.location or root_path) for unit in units)


def _build_index(units: Iterable[Unit]) -> _CodeIndex:
    index = _CodeIndex({}, {}, {}, {})
    for unit in units:
        container = _ARCHIVE_MEMBER.sub("", unit.location)
        for code in unit.codes:
            targets, digest, size = "+".join(code.targets), code.digest, code.size
            image = (unit.location, targets, _get_image_name(code))
            index.images.setdefault(image, {})[digest] = size
            for kernel in code.kernels:
                key = (unit.location, targets, kernel.symbol)
                index.kernels.setdefault(key, {})[digest] = size
                index.image_by_kernel.setdefault(key, image)
            for name in (*(kernel.symbol for kernel in code.kernels), *code.exports):
                for target in code.targets:
                    index.definitions.setdefault((container, target, name), {})[digest] = size
    return index


def _get_image_name(code: Code) -> str:
    return min((kernel.symbol for kernel in code.kernels), default=code.reason)


def _match_renamed_images(old: _CodeIndex, new: _CodeIndex) -> None:
    """Rename each image of `old` to its name in `new`, if its first kernel changed."""
    for kernel, old_image in old.image_by_kernel.items():
        new_image = new.image_by_kernel.get(kernel)
        is_removed = old_image in old.images and old_image not in new.images
        if is_removed and new_image and new_image not in old.images:
            old.images[new_image] = old.images.pop(old_image)


def _pair_changed_digests(old: _SizesByKey, new: _SizesByKey) -> dict[_CodeKey, list[DigestPair]]:
    """Return the digest pairs to compare, for each key whose digests differ."""
    pairs_by_key = {}
    for key, old_sizes in old.items():
        if (new_sizes := new.get(key)) and old_sizes.keys() != new_sizes.keys():
            if len(old_sizes) == len(new_sizes):
                pairs = list(zip(old_sizes, new_sizes, strict=True))
            else:
                pairs = [(digest, next(iter(new_sizes))) for digest in old_sizes]
                pairs += [(next(iter(old_sizes)), digest) for digest in new_sizes]
            pairs_by_key[key] = [pair for pair in pairs if pair[0] != pair[1]]
    return pairs_by_key


def _find_differences(
    old: _SizesByKey,
    new: _SizesByKey,
    pairs_by_key: dict[_CodeKey, list[DigestPair]],
    changes_by_pair: dict[DigestPair, ImageChange],
) -> Iterator[Difference]:
    for key in sorted(old.keys() | new.keys()):
        sizes = sum(old.get(key, {}).values()), sum(new.get(key, {}).values())
        if key in pairs_by_key:
            changes = [changes_by_pair[pair] for pair in pairs_by_key[key]]
            change_kinds = tuple(
                kind
                for kind in CHANGE_KINDS
                if any(kind in change.change_kinds for change in changes)
            )
            same_body = all(key[2] in change.unchanged_kernels for change in changes)
            debug_only = change_kinds == ("debug information",)
            if change_kinds:
                yield Difference("changed", *key, *sizes, debug_only, change_kinds, same_body)
        elif key not in old or key not in new:
            yield Difference("added" if key in new else "removed", *key, *sizes)


def _mark_lean_changes(
    kernels: Sequence[Difference],
    images: Sequence[Difference],
    units: Sequence[Sequence[Unit]],
    indices: Sequence[_CodeIndex],
) -> tuple[list[Difference], list[Difference]]:
    """Return `kernels` and `images` with `lean_only` set where a lean link explains the change."""
    old_hashes, new_hashes = (
        {unit.location: unit.dropped_kernel_hashes for unit in side} for side in units
    )
    dead_kernels = set()
    for change, file, target, name, *_ in kernels:
        dropped_hashes = {"removed": new_hashes, "added": old_hashes}.get(change, {})
        if pruner_note.hash_kernel_name(name) in dropped_hashes.get(file, ()):
            dead_kernels.add((file, target, name))

    def get_image_keys(keys: set[_CodeKey]) -> set[_CodeKey]:
        mappings = (side.image_by_kernel for side in indices)
        return {mapping[key] for mapping in mappings for key in keys & mapping.keys()}

    def find_images(keys: set[_CodeKey]) -> tuple[set[_CodeKey], set[_CodeKey]]:
        """Return the images that contain the kernels `keys` on either side, and their kernels."""
        image_keys = get_image_keys(keys)
        members = {
            key
            for side in indices
            for key, image in side.image_by_kernel.items()
            if image in image_keys
        }
        return get_image_keys(members), members

    def mark_difference(difference: Difference, is_explained: bool) -> Difference:
        return difference._replace(lean_only=is_explained or difference.how == ("names",))

    def is_unchanged(kernel: Difference) -> bool:
        return _get_key(kernel) in neighbors and kernel.same_body and "options" not in kernel.how

    # An image that lost kernels cannot be compared as a whole, so its kernels decide.
    reduced_images, neighbors = find_images(dead_kernels)
    marked_kernels = [
        mark_difference(kernel, _get_key(kernel) in dead_kernels or is_unchanged(kernel))
        for kernel in kernels
    ]
    reduced_images -= find_images(
        {_get_key(kernel) for kernel in marked_kernels if not kernel.lean_only}
    )[0]
    return marked_kernels, [
        mark_difference(image, _get_key(image) in reduced_images) for image in images
    ]


def _get_key(difference: Difference) -> _CodeKey:
    return difference.file, difference.target, difference.name


def _find_reorderings(old: _SizesByKey, new: _SizesByKey) -> Iterator[Difference]:
    for key, old_sizes in old.items():
        new_sizes = new.get(key, {})
        if (
            len(old_sizes) > 1
            and old_sizes.keys() == new_sizes.keys()
            and list(old_sizes) != list(new_sizes)
        ):
            old_size, new_size = (next(iter(sizes.values())) for sizes in (old_sizes, new_sizes))
            yield Difference("reordered", *key, old_size, new_size)
