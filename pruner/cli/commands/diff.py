"""Compare the needed device code of two files, packages or directories.

Exits 0 if it is identical, 1 if it differs, and 2 if something could not be read."""

import argparse
from collections.abc import Sequence

from pruner.audit.reports.changes import CHANGE_KINDS
from pruner.audit.reports.comparison import Comparison, Difference, compare_paths
from pruner.cli import scan_arguments
from pruner.cli.console import print_error
from pruner.cli.parser import add_all_option, add_format_option
from pruner.cli.render import groups, text
from pruner.cli.serializers.diff import serialize_comparison
from pruner.util.kernel_names import format_kernel_label, get_source_function
from pruner.util.text_format import demangle_symbol, format_count, format_list

EXAMPLE = "pruner diff old.whl new.whl --by function --top 10"

_DEFAULT_ROW_LIMIT = 20
_CHANGES_BY_SEVERITY = ("code", "reordered", "removed", "added", *CHANGE_KINDS[1:])
_COSMETIC_CHANGES = {"debug information", "names"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW")
    groups.add_arguments(parser)
    add_all_option(parser, "list every kernel that differs, by its full name")
    lean_help = "exit 0 also if only dead kernels and names differ, as after a lean link"
    parser.add_argument("--lean", action="store_true", help=lean_help)
    add_format_option(parser)


def run_command(options: argparse.Namespace) -> int:
    with scan_arguments.show_progress() as progress:
        comparison = compare_paths(options.old, options.new, options.by or (), progress=progress)
    for problem in comparison.problems:
        print_error(f"error: {problem}")
    if comparison.problems:
        return 2
    if options.lean and _is_reversed(comparison):
        print_error(
            f"error: {options.old} is a lean link that dropped kernels of {options.new};"
            " the order is: pruner diff --lean STOCK LEAN"
        )
        return 2
    if options.format == "json":
        growths = groups.truncate_groups(comparison.groups, options.top) if options.by else None
        text.print_json(serialize_comparison(comparison, growths))
    else:
        _print_report(comparison, options)
    return int(not (comparison.lean_only if options.lean else comparison.identical))


def _is_reversed(comparison: Comparison) -> bool:
    """Return True if the new side has a kernel that the old side records as dropped."""
    return any(kernel.change == "added" and kernel.lean_only for kernel in comparison.kernels)


def _print_report(comparison: Comparison, options: argparse.Namespace) -> None:
    _print_summary(comparison)
    passes_as_lean = comparison.lean_only and not _is_reversed(comparison)
    if passes_as_lean and not comparison.identical and not options.lean:
        text.print_line("The status is 1 because the bytes differ; with --lean it would be 0")
    if options.by and comparison.groups:
        text.print_heading(f"Growth by {', '.join(options.by)}")
        groups.print_growth(comparison.groups, options)
    elif options.all:
        _print_kernels(_list_ranked_changes(comparison), options.top)
    else:
        changes = [
            change for change in _list_ranked_changes(comparison) if not _is_cosmetic(change)
        ]
        _print_functions(changes, options.top or _DEFAULT_ROW_LIMIT)


def _print_summary(comparison: Comparison) -> None:
    images_by_change: dict[str, list[Difference]] = {}
    for image in sorted(comparison.images, key=_get_rank):
        images_by_change.setdefault(_describe_change(image), []).append(image)
    summary = f"differs in {format_count(len(comparison.images), 'image')}"
    if comparison.identical:
        summary = "is identical"
    elif all(map(_is_cosmetic, comparison.images)):
        change_kinds = sorted(
            {change_kind for image in comparison.images for change_kind in image.how}
        )
        summary += f", only in {' and '.join(change_kinds)}"
    elif comparison.lean_only:
        summary += ", only in dead kernels and names"
    for change, targets in (
        ("removed", comparison.removed_targets),
        ("added", comparison.added_targets),
    ):
        if targets:
            summary += f"; {change} target{'s' * (len(targets) > 1)} {', '.join(targets)}"
    identical_count = format_count(comparison.same_images, "image")
    if comparison.images or comparison.same_images:
        text.print_line(f"The needed device code {summary}; {identical_count} the same", "bold")
    else:
        text.print_line(
            "Nothing was compared: neither side contains any needed device code", "bold"
        )
    rows = []
    for change, images in images_by_change.items():
        growth = sum(image.new_size - image.old_size for image in images)
        target_list = format_list(sorted({image.target for image in images}), str)
        rows.append((len(images), change, text.format_signed_size(growth), target_list))
    text.print_table(rows, right_aligned=[0, 2])
    if any(comparison.unneeded_images):
        counts = "{:,} -> {:,}".format(*comparison.unneeded_images)
        text.print_line(f"Empty, unused or repeated images, which do not count: {counts}")


def _list_ranked_changes(comparison: Comparison) -> list[Difference]:
    """Return each change once, most severe first: by kernel, or by image if it has no kernel."""
    names = {(kernel.file, kernel.target, kernel.name) for kernel in comparison.kernels}
    kernels = (kernel for kernel in comparison.kernels if not kernel.same_body)
    images = (
        image for image in comparison.images if (image.file, image.target, image.name) not in names
    )
    return sorted([*kernels, *images], key=_get_rank)


def _print_functions(changes: Sequence[Difference], row_limit: int) -> None:
    if not changes:
        return
    changes_by_function: dict[tuple[int, str, str], list[Difference]] = {}
    for change in changes:
        key = (_get_rank(change), _describe_change(change), get_source_function(change.name))
        changes_by_function.setdefault(key, []).append(change)
    rows = []
    for (rank, description, function), members in changes_by_function.items():
        files = format_list(sorted({member.file for member in members}), str, 1)
        symbols = {member.name for member in members}
        name = format_kernel_label(members[0].name) if len(symbols) == 1 else function
        rows.append((rank, description, len(symbols), name, files))
    rows.sort(key=lambda row: (row[0], -row[2], row[3]))
    # Every kind of change gets some rows, even if the more severe kinds could fill the table.
    visible_rows = text.select_round_robin(rows, row_limit, lambda row: row[1])
    text.print_heading("Kernels, counted by the function that wrote them")
    text.print_table((row[1:] for row in visible_rows), right_aligned=[1])
    text.print_omitted_count(len(rows) - len(visible_rows), "row")


def _print_kernels(changes: Sequence[Difference], row_limit: int | None) -> None:
    if not changes:
        return
    rows = []
    for change in changes[:row_limit]:
        sizes = " -> ".join(
            text.format_size(size) for size in (change.old_size, change.new_size) if size
        )
        name = (
            f"{change.file}: {demangle_symbol(change.name)}"
            if change.file
            else demangle_symbol(change.name)
        )
        rows.append((_describe_change(change), sizes, change.target, name))
    text.print_heading("Kernels, with the size of their images")
    text.print_table(rows, right_aligned=[1])
    if len(rows) < len(changes):
        text.print_line(f"  and {len(changes) - len(rows):,} more")


def _describe_change(difference: Difference) -> str:
    if difference.lean_only and not _is_cosmetic(difference):
        return f"{difference.change}: {'only dead kernels' if difference.how else 'dead'}"
    if not difference.how:
        return difference.change
    qualifier = "only " if _is_cosmetic(difference) else ""
    return f"changed: {qualifier}{', '.join(difference.how)}"


def _get_rank(difference: Difference) -> int:
    return _CHANGES_BY_SEVERITY.index(difference.how[0] if difference.how else difference.change)


def _is_cosmetic(difference: Difference) -> bool:
    return bool(difference.how) and _COSMETIC_CHANGES.issuperset(difference.how)
