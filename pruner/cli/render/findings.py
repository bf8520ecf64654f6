"""Prints a check report as text: the totals, then each group of findings with its hint."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from pruner.audit.rules.findings import Finding, Report
from pruner.cli.render import text
from pruner.util.text_format import format_count

_TARGET_LINE_COUNT = 20
"""The total number of findings to print, unless the minimum per group requires more."""
_MIN_LINES_PER_GROUP, _MAX_LINES_PER_GROUP = 2, 5
_MAX_PROBLEM_COUNT = 20
_MAX_MESSAGE_LENGTH = 300
_ARCHIVE_MEMBER = re.compile(r"\(([^()]+)\)$")


def format_summary(report: Report) -> str:
    severities = Counter(finding.severity for finding in report.findings)
    parts = [format_count(count, severity) for severity, count in sorted(severities.items())]
    parts += [f"{len(report.problems):,} not checked"] if report.problems else []
    baseline_note = f" ({report.in_baseline:,} in the baseline)" if report.in_baseline else ""
    return (
        f"{format_count(len(report.files), 'file')}: {', '.join(parts) or 'clean'}{baseline_note}"
    )


def describe_config(report: Report) -> str:
    return f"Config file: {report.config or 'none'}"


def print_report(report: Report, show_all: bool) -> None:
    text.print_line(format_summary(report), "bold")
    text.print_line(describe_config(report))
    problems = report.problems if show_all else report.problems[:_MAX_PROBLEM_COUNT]
    if problems:
        text.print_line()
    for problem in problems:
        text.print_line(f"{problem.location}: not checked: {problem.cause}", "red")
    text.print_omitted_count(len(report.problems) - len(problems), "file")

    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in sorted(report.findings, key=lambda finding: finding.severity != "error"):
        groups.setdefault((finding.severity, finding.rule, finding.remedy), []).append(finding)
    for (severity, _, hint), findings in groups.items():
        style = "red" if severity == "error" else "yellow"
        text.print_line()
        if show_all:
            for finding in findings:
                text.print_line(_format_finding(finding, finding.location, finding.message), style)
        else:
            max_lines = max(
                _MIN_LINES_PER_GROUP, min(_MAX_LINES_PER_GROUP, _TARGET_LINE_COUNT // len(groups))
            )
            _print_largest(findings, max_lines, style, is_one_file=len(report.files) == 1)
        text.print_paragraph(f"Remedy: {hint}")


def _print_largest(
    findings: Sequence[Finding], max_lines: int, style: str, is_one_file: bool
) -> None:
    """Print the `max_lines` largest `findings`. Those with identical text share one line."""
    originals = _remove_archived_copies(findings)
    findings_by_text: dict[tuple[str, str], list[Finding]] = {}
    for finding in originals:
        findings_by_text.setdefault((finding.location, finding.message), []).append(finding)
    ranked = sorted(
        findings_by_text.values(),
        key=lambda duplicates: -sum(finding.amount for finding in duplicates),
    )
    for duplicates in ranked[:max_lines]:
        location, message = duplicates[0].location, duplicates[0].message
        if is_one_file:
            location = location.removeprefix(f"{duplicates[0].file}: ")
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[:_MAX_MESSAGE_LENGTH]}..."
        if len(duplicates) > 1:
            message += f" ({len(duplicates):,} times)"
        text.print_line(_format_finding(duplicates[0], location, message), style)
    omitted_count = sum(map(len, ranked[max_lines:]))
    copy_count = len(findings) - len(originals)
    parts = [f"{omitted_count:,} more"] if omitted_count else []
    parts += [f"{copy_count:,} again in archives"] if copy_count else []
    if parts:
        text.print_line(f"  and {', and '.join(parts)}; --all shows everything")


def _remove_archived_copies(findings: Sequence[Finding]) -> list[Finding]:
    """Remove each finding in an archive member that is also reported for the object file itself."""
    standalone_keys = {
        (os.path.basename(finding.file), finding.subject)
        for finding in findings
        if finding.location == finding.file
    }

    def is_archived_copy(finding: Finding) -> bool:
        member = _ARCHIVE_MEMBER.search(finding.location.removeprefix(finding.file))
        return (
            member is not None and (os.path.basename(member[1]), finding.subject) in standalone_keys
        )

    return [finding for finding in findings if not is_archived_copy(finding)]


def _format_finding(finding: Finding, location: str, message: str) -> str:
    return f"{location}: {finding.severity}: {message} [{finding.rule}]"
