"""Serializes the JSON report of `pruner check`."""

from pruner.audit.rules.findings import Finding, Report
from pruner.cli.serializers import JsonObject
from pruner.cli.serializers.audit import serialize_problem


def serialize_report(report: Report) -> JsonObject:
    return {
        "version": 1,
        "status": report.status,
        "config": report.config,
        "files": len(report.files),
        "in_baseline": report.in_baseline,
        "findings": list(map(_serialize_finding, report.findings)),
        "problems": list(map(serialize_problem, report.problems)),
    }


def _serialize_finding(finding: Finding) -> JsonObject:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "file": finding.file,
        "location": finding.location,
        "subject": finding.subject,
        "message": finding.message,
        "amount": finding.amount,
        "remedy": finding.remedy,
        "kernels": finding.kernels,
    }
