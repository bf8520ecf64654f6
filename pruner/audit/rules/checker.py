"""Runs every registered rule on an inventory, and converts the violations to a report."""

from pruner.audit.model import Inventory, Problem, Unit
from pruner.audit.rules.findings import Finding, Report
from pruner.audit.rules.policy import Config, Policy
from pruner.audit.rules.policy_violations import find_unapplied_config
from pruner.audit.rules.registry import RULES
from pruner.audit.rules.rule import CheckContext, Rule, Violation


def apply_rules(inventory: Inventory, config: Config) -> Report:
    """Return the report for `inventory`, with findings ordered by file, by unit and by rule."""
    units_by_file: dict[str, list[Unit]] = {}
    for unit in inventory.units:
        units_by_file.setdefault(unit.file, []).append(unit)
    if not units_by_file and not inventory.problems:
        problem = Problem("nothing to check", "", "no object, library or executable was found")
        return Report((), (problem,), (), config=config.path)
    policy_by_file = {file: config.get_policy(file) for file in units_by_file}
    context = CheckContext(
        inventory.units, inventory.problems, config, units_by_file, policy_by_file
    )
    findings = dict.fromkeys(
        finding
        for rule in RULES.values()
        for finding in (_create_finding(rule, item, config.strict) for item in rule.check(context))
        if rule.id not in policy_by_file.get(finding.file, Policy()).ignore
    )
    locations = [
        location
        for file, units in units_by_file.items()
        for location in (*(unit.location for unit in units), file)
    ]
    indices = {location: index for index, location in enumerate(locations)}
    config_problem = find_unapplied_config(context)
    return Report(
        tuple(sorted(findings, key=lambda finding: indices.get(finding.location, len(locations)))),
        (*inventory.problems, config_problem) if config_problem else inventory.problems,
        tuple(units_by_file),
        config=config.path,
    )


def _create_finding(rule: Rule, violation: Violation, is_strict: bool) -> Finding:
    origin = violation.origin
    return Finding(
        rule=rule.id,
        severity="error" if is_strict else violation.severity or rule.severity,
        file=origin if isinstance(origin, str) else origin.file,
        location=origin if isinstance(origin, str) else origin.location,
        subject=violation.subject,
        message=violation.message,
        amount=violation.amount,
        remedy=violation.hint or rule.hint,
        kernels=violation.kernels,
    )
