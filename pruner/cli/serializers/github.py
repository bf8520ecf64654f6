"""Serializes the report of `pruner check` as GitHub Actions annotations and a step summary."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from pruner.audit.rules.findings import Report
from pruner.cli.render.findings import describe_config, format_summary
from pruner.util.text_format import escape_control_characters

# GitHub rejects a step summary larger than 1 MiB.
_MAX_SUMMARY_BYTES = 900_000


class _Annotation(NamedTuple):
    severity: str
    rule: str
    file: str
    location: str
    message: str


def serialize_annotations(report: Report) -> Iterator[str]:
    """Yield a workflow command for each problem and finding of `report`."""
    for severity, rule, file, location, message in _list_annotations(report):
        body = _percent_encode(f"{location}: {message}", "%")
        yield f"::{severity} file={_percent_encode(file, '%:,')},title=pruner {rule}::{body}"


def write_step_summary(report: Report, file: TextIO) -> None:
    """Append `report` to `file` as a Markdown table, since GitHub shows only ten annotations."""
    file.write(f"### pruner check: {format_summary(report)}\n\n")
    file.write(f"{_escape_markdown(describe_config(report))}\n\n")
    if annotations := _list_annotations(report):
        file.write("| Severity | Rule | Location | Finding |\n|---|---|---|---|\n")
    for index, (severity, rule, _, location, message) in enumerate(annotations):
        if file.tell() > _MAX_SUMMARY_BYTES:
            file.write(f"\nand {len(annotations) - index:,} more\n")
            break
        cells = (severity, rule, _escape_markdown(location), _escape_markdown(message))
        file.write(f"| {' | '.join(cells)} |\n")


def _list_annotations(report: Report) -> list[_Annotation]:
    return [
        _Annotation("error", "not-checked", problem.file, problem.location, problem.cause)
        for problem in report.problems
    ] + [
        _Annotation(
            finding.severity,
            finding.rule,
            finding.file,
            finding.location,
            f"{finding.message}. {finding.remedy}",
        )
        for finding in report.findings
    ]


def _percent_encode(value: str, characters: str) -> str:
    return re.sub(
        f"[{characters}]", lambda match: f"%{ord(match[0]):02X}", escape_control_characters(value)
    )


def _escape_markdown(value: str) -> str:
    return re.sub(
        r"[^A-Za-z0-9 ,/-]", lambda match: f"&#{ord(match[0])};", escape_control_characters(value)
    )
