"""Prints text reports. Names from input files are escaped, and never interpreted as markup."""

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from pruner.cli.render.abbreviation import abbreviate_names
from pruner.util.text_format import escape_control_characters, format_count

if TYPE_CHECKING:
    from rich.console import Console

Cell = str | int

_COLUMN_GAP = "  "
_MIN_COLUMN_WIDTH = 20


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def format_signed_size(change: int) -> str:
    return f"+{format_size(change)}" if change > 0 else format_size(change)


def can_encode(character: str) -> bool:
    return bool(character.encode(sys.stdout.encoding, "ignore"))


def format_bar(value: float, max_value: float, width: int = 20) -> str:
    """Return a bar that fills `width` at `max_value`, and is visible for any positive `value`."""
    if value <= 0 or max_value <= 0:
        return ""
    if not can_encode("▏"):
        return "#" * max(1, round(width * value / max_value))
    full_blocks, eighths = divmod(max(1, round(8 * width * value / max_value)), 8)
    return "█" * full_blocks + " ▏▎▍▌▋▊▉"[eighths].strip()


def print_line(text: str = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        _get_console().print(_escape_line(text), style=style, soft_wrap=True)
    else:
        print(_escape_line(text))


def print_paragraph(text: str) -> None:
    for line in wrap_text(text, len(_COLUMN_GAP)):
        print_line(_COLUMN_GAP + line)


def wrap_text(text: str, margin: int) -> list[str]:
    """Wrap `text` to the terminal's width minus `margin`. Output to a pipe is not wrapped."""
    if not sys.stdout.isatty():
        return [text]
    width = max(_get_console().width - margin, _MIN_COLUMN_WIDTH)
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def print_heading(text: str) -> None:
    print_line()
    print_line(text, "bold")


def print_table(rows: Iterable[Sequence[Cell]], right_aligned: Sequence[int] = ()) -> None:
    """Print `rows` as an indented table. `right_aligned` lists column indices.

    On a terminal, the widest columns are abbreviated to fit.
    """
    columns: list[Sequence[str]] = list(zip(*(map(_format_cell, row) for row in rows), strict=True))
    if columns and sys.stdout.isatty():
        columns = _fit_columns(columns)
    widths = [max(map(_measure_width, column)) for column in columns]
    for row in zip(*columns, strict=True):
        line = ""
        for index, cell in enumerate(row):
            if index in right_aligned:
                line += _COLUMN_GAP + " " * (widths[index] - _measure_width(cell)) + cell
            elif index + 1 < len(row):
                line += _COLUMN_GAP + cell + " " * (widths[index] - _measure_width(cell))
            else:
                line += _COLUMN_GAP + cell
        print(_escape_line(line.rstrip()))


def _format_cell(cell: Cell) -> str:
    return f"{cell:,}" if isinstance(cell, int) else escape_control_characters(cell)


def _measure_width(text: str) -> int:
    """Return the width of `text` in terminal cells. Some characters occupy two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def select_round_robin[Row](
    rows: Sequence[Row], max_count: int, get_kind: Callable[[Row], Hashable]
) -> list[Row]:
    """Return `max_count` of `rows` in order, taking one row of each kind per round."""
    kind_counts: Counter[Hashable] = Counter()
    ranks = []
    for index, row in enumerate(rows):
        kind_counts[get_kind(row)] += 1
        ranks.append((kind_counts[get_kind(row)], index))
    return [rows[index] for index in sorted(index for _, index in sorted(ranks)[:max_count])]


def print_omitted_count(count: int, noun: str) -> None:
    """Print a footer for a list from which `count` entries were omitted."""
    if count > 0:
        print_line(f"  and {format_count(count, f'more {noun}')}; --all shows everything")


def print_json(document: object) -> None:
    json.dump(document, sys.stdout, indent=2)
    print()


def _escape_line(text: str) -> str:
    # CI runners parse commands in logs: `::name::` at line start, and `##[` or `##vso[` anywhere.
    escaped = escape_control_characters(text).replace("##[", "#\\#[").replace("##vso[", "#\\#vso[")
    return escaped.replace("::", ":\\:", 1) if escaped.lstrip().startswith("::") else escaped


def _fit_columns(columns: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    widths = [max(map(_measure_width, column)) for column in columns]
    available_width = _get_console().width - len(_COLUMN_GAP) * len(columns)
    candidates = (
        limit
        for limit in range(available_width, _MIN_COLUMN_WIDTH, -1)
        if sum(min(width, limit) for width in widths) <= available_width
    )
    limit = next(candidates, _MIN_COLUMN_WIDTH)
    fitted = list(columns)
    for index in (index for index, width in enumerate(widths) if width > limit):
        for max_length in range(limit, limit // 2 - 1, -1):  # some are two cells wide
            abbreviations = abbreviate_names(
                columns[index], max_length, "…" if can_encode("…") else "..."
            )
            if max(map(_measure_width, abbreviations.values())) <= limit:
                break
        fitted[index] = [abbreviations[name] for name in columns[index]]
    return fitted


@cache
def _get_console() -> Console:
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False)
