"""Serializes the report of `pruner check` as SARIF 2.1.0."""

import hashlib
import json
import os
import re
from urllib.parse import quote

from pruner import __version__
from pruner.audit.rules import baseline
from pruner.audit.rules.findings import Finding, Report
from pruner.audit.rules.registry import RULES
from pruner.cli.serializers import JsonObject
from pruner.util.text_format import escape_control_characters

_SCHEMA_URL = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def serialize_report(report: Report) -> JsonObject:
    rules = [
        {
            "id": rule_id,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": f"{rule.summary}."},
            "help": {"text": rule.hint},
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule_id, rule in RULES.items()
    ]
    notifications = [
        {
            "level": "error",
            "message": _serialize_message(str(problem)),
            "locations": [_serialize_location(problem.file, problem.location)],
        }
        for problem in report.problems
    ]
    run = {
        "tool": {"driver": {"name": "pruner", "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": not notifications, "toolExecutionNotifications": notifications}
        ],
        "results": list(map(_serialize_finding, report.findings)),
        "properties": {"config": report.config},
    }
    return {"$schema": _SCHEMA_URL, "version": "2.1.0", "runs": [run]}


def _serialize_finding(finding: Finding) -> JsonObject:
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _serialize_message(f"{finding.location}: {finding.message}. {finding.remedy}"),
        "locations": [_serialize_location(finding.file, finding.location)],
        "partialFingerprints": {"primaryLocationLineHash": _compute_fingerprint(finding)},
    }


def _serialize_location(file: str, location: str) -> JsonObject:
    uri = quote(os.fsencode(os.path.relpath(file or ".")))
    # A binary has no lines, but GitHub drops a result without a region.
    region = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1}
    return {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": region},
        "logicalLocations": [{"name": location}],
    }


def _serialize_message(message: str) -> JsonObject:
    # In SARIF, brackets denote a link and braces a placeholder.
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", escape_control_characters(message))
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}


def _compute_fingerprint(finding: Finding) -> str:
    """Hash the baseline key of `finding`, so that its alert persists between runs."""
    key = json.dumps(baseline.get_finding_key(finding, "."))
    return f"{hashlib.sha256(key.encode()).hexdigest()[:16]}:1"
