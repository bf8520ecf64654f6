"""Reads and writes baselines: lists of accepted findings, so that only new ones fail a check."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable

from pruner.audit.rules.findings import Finding, Report
from pruner.audit.rules.registry import RULES
from pruner.cache.local_storage import write_file_atomically
from pruner.config import SettingsError
from pruner.targets import target_names
from pruner.util.text_format import normalize_unicode

VERSION = 1
MAX_SIZE = 256 << 20

FindingKey = tuple[str, str, str]
"""The location relative to the baseline, the rule id and the subject."""

_ADDITIVE_RULE_IDS = {rule.id for rule in RULES.values() if rule.has_additive_amount}
_TARGET_RULE_IDS = {rule.id for rule in RULES.values() if rule.has_target_subject}
_KEY_FIELDS = ("location", "rule", "subject")
_JSON_TYPE_NAMES: dict[type, str] = {str: "a string", int: "an integer", list: "an array"}


class _FieldError(Exception):
    """A field of a baseline is missing or has the wrong type."""


def write_baseline(path: str, findings: Iterable[Finding]) -> None:
    """Replace the baseline at `path` with `findings`. Existing entries are not kept."""
    amounts: dict[FindingKey, int] = {}
    for finding in findings:
        key = get_finding_key(finding, os.path.dirname(path))
        amounts[key] = max(finding.amount, amounts.get(key, 0))
    entries = [
        {"location": location, "rule": rule, "subject": subject, "amount": amount}
        for (location, rule, subject), amount in sorted(amounts.items())
    ]
    if os.path.exists(path):
        # Raise an error instead of overwriting a file that is not a baseline.
        _read_baseline(path)
    document = json.dumps({"version": VERSION, "findings": entries}, indent=2) + "\n"
    try:
        write_file_atomically(os.path.realpath(path), document.encode(), 0o666)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None


def apply_baseline(report: Report, path: str) -> Report:
    """Remove from `report` the findings whose amount does not exceed the baseline at `path`."""
    baseline_amounts = _read_baseline(path)
    keys = [
        _find_baseline_key(get_finding_key(finding, os.path.dirname(path)), baseline_amounts)
        for finding in report.findings
    ]
    # The amount of an entry for an enclosing target is the total over all its devices.
    summed_amounts: Counter[FindingKey] = Counter()
    for key, finding in zip(keys, report.findings, strict=True):
        if finding.rule in _ADDITIVE_RULE_IDS and finding.subject != key[2]:
            summed_amounts[key] += finding.amount
    new_findings = tuple(
        finding
        for key, finding in zip(keys, report.findings, strict=True)
        if max(finding.amount, summed_amounts[key]) > baseline_amounts.get(key, 0)
    )
    return report._replace(
        findings=new_findings, in_baseline=len(report.findings) - len(new_findings)
    )


def _find_baseline_key(key: FindingKey, baseline_keys: Collection[FindingKey]) -> FindingKey:
    """Return the most specific of `baseline_keys` that matches `key`, or else `key`.

    An entry for `spir64_gen` matches every Intel GPU, and one for `sm_90` matches `sm_90a`.
    """
    location, rule, subject = key
    if rule not in _TARGET_RULE_IDS:
        return key
    target, separator, kernel = subject.partition(" ")
    candidates = (
        (location, rule, name + separator + kernel)
        for name in target_names.get_enclosing_targets(target)
    )
    return next((candidate for candidate in candidates if candidate in baseline_keys), key)


def get_finding_key(finding: Finding, base_directory: str) -> FindingKey:
    """Return the key of `finding`, with its location relative to `base_directory`."""
    file = os.path.relpath(finding.file, base_directory or ".")
    location = file + finding.location.removeprefix(finding.file)
    return normalize_unicode(location), finding.rule, normalize_unicode(finding.subject)


def _migrate_key(location: str, rule: str, subject: str) -> FindingKey:
    """Convert an entry from any release to the key that this release would write.

    Earlier releases spelled some targets differently, such as `amdgcn-gfx11` for
    `amdgcn-gfx11-generic`.
    """
    if rule in _TARGET_RULE_IDS:
        target, separator, kernel = subject.partition(" ")
        subject = target_names.normalize_target(target) + separator + kernel
    return normalize_unicode(location), rule, normalize_unicode(subject)


def _read_baseline(path: str) -> dict[FindingKey, int]:
    try:
        if os.path.getsize(path) > MAX_SIZE:
            raise SettingsError(f"{path}: larger than the limit of {MAX_SIZE >> 20} MiB")
        with open(path, "rb") as file:
            document = json.load(file)
        if (version := _get_field(document, "version", int, "top level")) != VERSION:
            raise SettingsError(f"{path}: version {version!r}; this release reads {VERSION}")
        amounts = {}
        for index, entry in enumerate(_get_field(document, "findings", list, "top level")):
            description = f"entry {index + 1} of 'findings'"
            key = _migrate_key(*(_get_field(entry, name, str, description) for name in _KEY_FIELDS))
            amounts[key] = _get_field(entry, "amount", int, description)
        return amounts
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"invalid {error.encoding} at byte {error.start}"
    except RecursionError, ValueError:
        cause = "a JSON value is nested too deeply, or has too many digits"
    except _FieldError as error:
        cause = str(error)
    raise SettingsError(f"{path}: not a baseline: {cause}")


def _get_field[T](record: object, key: str, expected_type: type[T], description: str) -> T:
    """Return `record[key]`. Raise _FieldError with `description` unless it is `expected_type`."""
    if not isinstance(record, dict):
        raise _FieldError(f"{description}: expected an object with key '{key}'")
    if key not in record:
        raise _FieldError(f"{description}: missing key '{key}'")
    value = record[key]
    if not isinstance(value, expected_type) or isinstance(value, bool):
        expected, actual = _JSON_TYPE_NAMES[expected_type], json.dumps(value)
        raise _FieldError(f"{description}: key '{key}': expected {expected}, got {actual:.40}")
    return value
