"""Defines the `--by` and `--top` options of `audit` and `diff`, and prints their tables."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from pruner.audit.reports.grouping import GROUP_LEVELS, Group, GroupLevel, Growth
from pruner.cli.render import text

ESTIMATE_FOOTNOTE = "~ marks an estimate: a kernel's share of an image, or a figure from a sample"
TRUNCATION_FOOTNOTE = "--all shows every row"

_BAR_WIDTH = 8
_SCREEN_ROWS = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = f"totals by one or more of {', '.join(GROUP_LEVELS)}, such as file,function"
    parser.add_argument("--by", type=_parse_levels, metavar="LEVELS", help=help_text)
    help_text = "show the largest N rows of each level, and sum the rest"
    parser.add_argument("--top", type=_parse_row_limit, metavar="N", help=help_text)


def choose_row_limit(nodes: Sequence[Any], options: argparse.Namespace) -> int | None:
    """Return `--top`, or a limit at which `nodes` fit the terminal, or None for no limit."""
    if options.top or options.all or not sys.stdout.isatty():
        return cast("int | None", options.top)
    if count_rows(nodes, None) <= _SCREEN_ROWS:
        return None
    candidates = range(_SCREEN_ROWS, 1, -1)
    return next(
        (row_limit for row_limit in candidates if count_rows(nodes, row_limit) <= _SCREEN_ROWS), 2
    )


def count_rows(nodes: Sequence[Any], row_limit: int | None) -> int:
    """Return the number of table rows for `nodes` after `truncate_groups`."""
    visible = nodes[:row_limit]
    return sum(1 + count_rows(node.children, row_limit) for node in visible) + (
        len(nodes) > len(visible)
    )


def print_sizes(
    groups: Sequence[Group], row_limit: int | None, file_sizes: Mapping[str, int]
) -> bool:
    """Print `groups` as a table, and return True if any printed size is an estimate.

    The row of a file in `file_sizes` also shows the size of the whole file.
    """
    visible = list(_flatten_tree(truncate_groups(groups, row_limit)))
    total = sum(group.size for group in groups)
    max_size = max((group.size for _, group in visible), default=0)
    size_labels = {name: f"of {text.format_size(size)}" for name, size in file_sizes.items()}
    has_files = any(group.name in file_sizes for _, group in visible)
    rows = (
        (
            mark_estimate(text.format_size(group.size), group.estimated),
            *([size_labels.get(group.name, "")] if has_files else []),
            f"{group.size / (total or 1):.1%}",
            text.format_bar(group.size, max_size, _BAR_WIDTH),
            indent + group.name,
        )
        for indent, group in visible
    )
    text.print_table(rows, right_aligned=[0, 1 + has_files])
    return any(group.estimated for _, group in visible)


def print_growth(growths: Sequence[Growth], options: argparse.Namespace) -> None:
    row_limit = choose_row_limit(growths, options)
    visible = list(_flatten_tree(truncate_groups(growths, row_limit)))
    max_size = max((abs(growth.new_size - growth.old_size) for _, growth in visible), default=0)
    rows = []
    for indent, growth in visible:
        change = growth.new_size - growth.old_size
        percentage = f"{change / growth.old_size:+.1%}" if growth.old_size else "new"
        size = mark_estimate(text.format_signed_size(change), growth.estimated)
        bar = text.format_bar(abs(change), max_size, _BAR_WIDTH)
        rows.append((size, percentage if growth.new_size else "gone", bar, indent + growth.name))
    text.print_table(rows, right_aligned=[0, 1])
    if row_limit != options.top:
        text.print_line(TRUNCATION_FOOTNOTE)
    if any(growth.estimated for _, growth in visible):
        text.print_line(ESTIMATE_FOOTNOTE)


def truncate_groups(nodes: Sequence[Any], row_limit: int | None) -> list[Any]:
    """Keep the first `row_limit` of `nodes` at each depth, and sum the rest in one extra node."""
    if row_limit is None:
        return list(nodes)
    kept = [
        node._replace(children=tuple(truncate_groups(node.children, row_limit)))
        for node in nodes[:row_limit]
    ]
    if omitted := nodes[row_limit:]:
        name, estimated = f"({len(omitted):,} more)", any(node.estimated for node in omitted)
        if isinstance(omitted[0], Group):
            kept.append(Group(name, sum(node.size for node in omitted), estimated, ()))
        else:
            old_size = sum(node.old_size for node in omitted)
            new_size = sum(node.new_size for node in omitted)
            kept.append(Growth(name, old_size, new_size, estimated, ()))
    return kept


def mark_estimate(size: str, estimated: bool) -> str:
    return f"~{size}" if estimated else size


def _flatten_tree(nodes: Sequence[Any], indent: str = "") -> Iterator[tuple[str, Any]]:
    for node in nodes:
        yield indent, node
        yield from _flatten_tree(node.children, f"{indent}  ")


def _parse_levels(value: str) -> tuple[GroupLevel, ...]:
    levels = tuple(level.strip() for level in value.split(","))
    if set(levels) - set(GROUP_LEVELS) or len(set(levels)) < len(levels):
        raise argparse.ArgumentTypeError(f"expected some of {', '.join(GROUP_LEVELS)}, each once")
    return cast("tuple[GroupLevel, ...]", levels)


def _parse_row_limit(value: str) -> int:
    if not value.isdecimal() or not int(value):
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {value!r}")
    return int(value)
