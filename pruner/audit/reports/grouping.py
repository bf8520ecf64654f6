"""Sums device code sizes by file, target, function, template, kernel and image, at any depth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, get_args

from pruner.audit.model import Code, Unit
from pruner.formats.device.module import Kernel
from pruner.util.kernel_names import get_source_function
from pruner.util.kernel_templates import get_template_name, get_unwrapped_name

GroupLevel = Literal["file", "target", "function", "template", "kernel", "image"]
GROUP_LEVELS: tuple[GroupLevel, ...] = get_args(GroupLevel)

NO_KERNEL = "(no kernel)"


class Group(NamedTuple):
    name: str
    size: int
    """The size in bytes, which is the sum of the children's sizes."""
    estimated: bool
    """True if the group has only part of an image, so `size` depends on the kernel weights."""
    children: tuple[Group, ...]
    """The subgroups, in descending order of size."""


class Growth(NamedTuple):
    name: str
    old_size: int
    new_size: int
    estimated: bool
    children: tuple[Growth, ...]
    """The subgroups in which any size changed, in descending order of the change."""


_GroupPath = tuple[str, ...]


def group_sizes(units: Iterable[Unit], levels: Sequence[GroupLevel]) -> tuple[Group, ...]:
    """Return the code sizes of `units` as a tree with one layer for each of `levels`."""
    if not levels or set(levels) - set(GROUP_LEVELS):
        raise ValueError(f"levels are one or more of {', '.join(GROUP_LEVELS)}")
    sizes: dict[_GroupPath, int] = defaultdict(int)
    estimated_paths: set[_GroupPath] = set()
    has_kernel_level = not {"function", "template", "kernel"}.isdisjoint(levels)
    for unit in units:
        if not unit.codes and levels[0] == "file":
            sizes[(unit.location,)] += 0
        for code, copy_count in _count_distinct_codes(unit.codes):
            kernels: Sequence[Kernel | None] = (
                code.kernels if has_kernel_level and code.kernels else [None]
            )
            for target, size in _split_size_by_target(code):
                paths = [
                    tuple([_get_group_name(level, unit, code, target, kernel) for level in levels])
                    for kernel in kernels
                ]
                if len(paths) == 1:
                    sizes[paths[0]] += size * copy_count
                    continue
                weights = get_kernel_weights(code)
                for path, share in zip(paths, _split_size(size, weights), strict=True):
                    sizes[path] += share * copy_count
                estimated_paths.update(_find_estimated_paths(paths, len(levels)))
    return _build_tree(sizes.items(), estimated_paths, 0)


def get_kernel_weights(code: Code) -> Sequence[int]:
    """Return the relative size of each kernel of `code`, or equal weights if that is unknown."""
    weights = code.kernel_weights or ()
    return weights if any(weights) else [1] * len(code.kernels)


def compute_growth(old: Sequence[Group], new: Sequence[Group]) -> tuple[Growth, ...]:
    """Return the groups whose size differs between `old` and `new`, the largest change first."""
    empty_group = Group("", 0, False, ())
    old_groups, new_groups = ({group.name: group for group in side} for side in (old, new))
    growths = []
    for name in old_groups | new_groups:
        old_group, new_group = old_groups.get(name, empty_group), new_groups.get(name, empty_group)
        children = compute_growth(old_group.children, new_group.children)
        if old_group.size != new_group.size or children:
            growths.append(
                Growth(
                    name,
                    old_group.size,
                    new_group.size,
                    old_group.estimated or new_group.estimated,
                    children,
                )
            )
    return tuple(sorted(growths, key=lambda row: (-abs(row.new_size - row.old_size), row.name)))


def _split_size_by_target(code: Code) -> Sequence[tuple[str, int]]:
    """Return the size of each device binary. The rest, mainly SPIR-V, counts for `code.target`."""
    if not code.devices:
        return [(code.target, code.size)]
    sizes = [(device.target, device.size) for device in code.devices]
    return [*sizes, (code.target, code.size - sum(size for _, size in sizes))]


def _count_distinct_codes(codes: Iterable[Code]) -> Iterator[tuple[Code, int]]:
    codes_by_key: dict[tuple[object, ...], list[Code]] = {}
    for code in codes:
        codes_by_key.setdefault((code.digest, code.target, code.size, code.state), []).append(code)
    return ((duplicates[0], len(duplicates)) for duplicates in codes_by_key.values())


def _get_group_name(
    level: GroupLevel, unit: Unit, code: Code, target: str, kernel: Kernel | None
) -> str:
    match level:
        case "file":
            return unit.location
        case "target":
            return target if code.kind == "unknown" else f"{code.kind} {target}"
        case "image":
            state = code.state if code.kernels else f"{code.state}: {code.reason}"
            return f"{code.format} {code.stage} {code.short_digest}, {state}"
        case "function":
            return get_source_function(kernel.symbol) if kernel else NO_KERNEL
        case "template":
            return get_template_name(kernel.symbol) if kernel else NO_KERNEL
        case "kernel":
            return (
                get_unwrapped_name(kernel.symbol) + _format_requirements(kernel)
                if kernel
                else NO_KERNEL
            )


def _split_size(size: int, weights: Sequence[int]) -> Iterator[int]:
    """Split `size` in proportion to `weights`, into integers whose sum is `size`."""
    total = sum(weights)
    ends = (size * weight // total for weight in accumulate(weights, initial=0))
    return (end - start for start, end in pairwise(ends))


def _find_estimated_paths(paths: Iterable[_GroupPath], depth: int) -> Iterator[_GroupPath]:
    """Yield the prefixes that some but not all of one image's `paths` have."""
    for length in range(1, depth + 1):
        if len(prefixes := {path[:length] for path in paths}) > 1:
            yield from prefixes


def _build_tree(
    sizes: Iterable[tuple[_GroupPath, int]], estimated_paths: set[_GroupPath], depth: int
) -> tuple[Group, ...]:
    members: dict[_GroupPath, list[tuple[_GroupPath, int]]] = {}
    for path, size in sizes:
        if len(path) > depth:
            members.setdefault(path[: depth + 1], []).append((path, size))
    groups = (
        Group(
            path[-1],
            sum(size for _, size in member_sizes),
            path in estimated_paths,
            _build_tree(member_sizes, estimated_paths, depth + 1),
        )
        for path, member_sizes in members.items()
    )
    return tuple(sorted(groups, key=lambda group: (-group.size, group.name)))


def _format_requirements(kernel: Kernel) -> str:
    sub_group = [f"sub-group {kernel.sub_group_size}"] if kernel.sub_group_size else []
    requirements = ", ".join([*kernel.aspects, *sub_group])
    return f" [{requirements}]" if requirements else ""
