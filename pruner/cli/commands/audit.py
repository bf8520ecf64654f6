"""Show where the device code in files, directories and packages is, and the possible savings.

Exits 0, or 2 if something could not be read."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from pruner.audit.model import ContentCategory, Inventory, Unit
from pruner.audit.reports.grouping import Group, GroupLevel, group_sizes
from pruner.audit.reports.savings import DROP_TARGET_RECOMMENDATION, Saving, compute_savings
from pruner.cli import scan_arguments
from pruner.cli.console import print_error
from pruner.cli.parser import add_all_option, add_format_option
from pruner.cli.render import groups, text
from pruner.cli.serializers.audit import serialize_inventory
from pruner.util.kernel_templates import get_unwrapped_name
from pruner.util.text_format import format_count

EXAMPLE = "pruner audit dist/ --by file,function --top 5"

_SUMMARY_ROW_LIMITS: dict[GroupLevel, int] = {"function": 10, "file": 4, "target": 6}
_MAX_TARGET_SAVINGS = 3
_SIZE_COLUMN_WIDTH = len("  ~1023.9 MiB  ")
_UNIT_TYPE_LABELS = {"linked": "linked file", "object": "object", "device code": "device file"}
_OPENMP_RUNTIME_LABELS = {"copied": "copied into each of", "linked once": "linked once for"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scan_arguments.add_path_arguments(parser)
    groups.add_arguments(parser)
    add_all_option(parser, "print every row, not only the largest")
    add_format_option(parser)


def run_command(options: argparse.Namespace) -> int:
    inventory = scan_arguments.scan_with_progress(
        scan_arguments.expand_path_arguments(options.paths), measure=True
    )
    codes = (code for unit in inventory.units for code in unit.codes)
    if errors := [code.disassembly_error for code in codes if code.disassembly_error]:
        consequence = "the kernels' sizes, aspects and sub-group sizes are unknown"
        print_error(
            f"warning: in {format_count(len(errors), 'payload')}, {consequence}: {errors[0]}"
        )
    if options.format == "json":
        totals = group_sizes(inventory.units, options.by) if options.by else None
        truncated_totals = totals and groups.truncate_groups(totals, options.top)
        text.print_json(
            serialize_inventory(inventory, compute_savings(inventory.units), truncated_totals)
        )
    else:
        _print_report(inventory, options)
    return 2 if inventory.problems else 0


def _print_report(inventory: Inventory, options: argparse.Namespace) -> None:
    _print_headline(inventory)
    units = _label_units(inventory.units)
    file_sizes: Counter[str] = Counter()
    for unit in units:
        file_sizes[unit.location] += unit.size
    has_estimate = is_truncated = False
    for title, totals, row_limit in _choose_tables(units, options):
        text.print_heading(title)
        has_estimate |= groups.print_sizes(totals, row_limit, file_sizes)
        if row_limit != options.top:
            is_truncated |= groups.truncate_groups(totals, row_limit) != list(totals)
    has_estimate |= _print_savings(compute_savings(units), options.all)
    notes = _list_object_notes(inventory.units)
    notes += [groups.TRUNCATION_FOOTNOTE] if is_truncated else []
    notes += [groups.ESTIMATE_FOOTNOTE] if has_estimate else []
    if notes:
        text.print_line()
    for note in notes:
        text.print_line(note)


def _choose_tables(
    units: Sequence[Unit], options: argparse.Namespace
) -> Iterator[tuple[str, Sequence[Group], int | None]]:
    """Yield the title, groups and row limit of each table."""
    if options.by:
        totals = group_sizes(units, options.by)
        yield f"By {', '.join(options.by)}", totals, groups.choose_row_limit(totals, options)
    elif device_units := [unit for unit in units if unit.codes]:
        for level, max_rows in _SUMMARY_ROW_LIMITS.items():
            if level != "file" or len(units) > 1:
                totals = group_sizes(device_units, [level])
                default_limit = None if options.all or len(totals) <= max_rows + 1 else max_rows
                yield f"{level.capitalize()}s", totals, options.top or default_limit


def _print_savings(savings: Sequence[Saving], show_all: bool) -> bool:
    """Print `savings`, and return True if any is an estimate."""
    if not savings:
        return False
    # Nearly every target can be dropped, so limit these rows to keep the other savings visible.
    target_savings = [saving for saving in savings if saving.step == DROP_TARGET_RECOMMENDATION]
    omitted = [] if show_all else target_savings[_MAX_TARGET_SAVINGS:]
    rows = []
    for saving in savings:
        if saving not in omitted:
            first_line, *other_lines = text.wrap_text(
                f"{saving.name}: {saving.step}", _SIZE_COLUMN_WIDTH
            )
            rows.append(
                (groups.mark_estimate(text.format_size(saving.size), saving.estimated), first_line)
            )
            rows += (("", line) for line in other_lines)
    text.print_heading("Savings, each on its own")
    text.print_table(rows, right_aligned=[0])
    text.print_omitted_count(len(omitted), "target")
    return any(saving.estimated for saving in savings)


def _print_headline(inventory: Inventory) -> None:
    units = inventory.units
    type_counts = Counter(_UNIT_TYPE_LABELS[unit.type] for unit in units)
    files = (
        ", ".join(format_count(count, noun) for noun, count in type_counts.most_common())
        or "0 files"
    )
    total = text.format_size(sum(code.size for unit in units for code in unit.codes))
    symbols = {kernel.symbol for unit in units for code in unit.codes for kernel in code.kernels}
    kernel_count = len(set(map(get_unwrapped_name, symbols)))
    kernels = f", with {format_count(kernel_count, 'kernel')}" if symbols else ""
    if units:
        files += f" ({text.format_size(sum(unit.size for unit in units))})"
    text.print_line(f"{total} of device code in {files}{kernels}", "bold")
    if len(units) > 1 or not symbols or inventory.problems:
        category_counts = Counter(unit.holding for unit in units)
        rows = [
            (category_counts[category], category if category == "host only" else f"with {category}")
            for category in get_args(ContentCategory)
        ]
        rows += [(len(inventory.problems), "unreadable")]
        text.print_table((row for row in rows if row[0]), right_aligned=[0])
    if lost_count := sum(len(unit.lost_kernels) for unit in units):
        text.print_line(
            f"{format_count(lost_count, 'kernel')} compiled, but in no image; see `pruner check`",
            "red",
        )


def _label_units(units: Sequence[Unit]) -> list[Unit]:
    """Replace the locations of `units` with table labels, omitting a package common to all."""
    is_one_package = len({unit.file for unit in units}) == 1

    def format_label(unit: Unit) -> str:
        is_inside = is_one_package and unit.member.startswith(": ")
        label = unit.member.removeprefix(": ") if is_inside else unit.location
        category = unit.holding
        return label if category == "kernels" else f"{label} ({category})"

    return [unit._replace(location=format_label(unit)) for unit in units]


def _list_object_notes(units: Sequence[Unit]) -> list[str]:
    objects = [unit for unit in units if unit.type == "object"]
    states = [{code.state for code in unit.codes if code.kind == "sycl"} for unit in objects]
    notes = []
    if any(states) and (empty_count := sum(object_states <= {"empty"} for object_states in states)):
        ratio = f"{empty_count:,} of {format_count(len(objects), 'object')}"
        notes.append(f"No SYCL device code is defined in {ratio}")
    standalone_digests = {code.digest for unit in objects if not unit.member for code in unit.codes}
    members = (unit for unit in objects if unit.member and unit.codes)
    if duplicate_count := sum(
        standalone_digests.issuperset(code.digest for code in unit.codes) for unit in members
    ):
        verb = "is" if duplicate_count == 1 else "are"
        notes.append(
            f"{format_count(duplicate_count, 'object')} {verb} counted twice, "
            "as a file and in an archive"
        )
    runtime_counts = Counter[str](
        code.openmp_runtime or "" for unit in objects for code in unit.codes
    )
    for runtime, description in _OPENMP_RUNTIME_LABELS.items():
        if count := runtime_counts[runtime]:
            notes.append(
                f"The OpenMP device runtime is {description} {format_count(count, 'payload')}"
            )
    return notes
