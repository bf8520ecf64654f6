"""Rules for device code that a policy forbids, and for policies that match no checked file."""

from collections.abc import Iterator

from pruner.audit.model import Code, Problem, Unit
from pruner.audit.rules import hints
from pruner.audit.rules.rule import CheckContext, Rule, Violation
from pruner.targets.target_names import is_target_match
from pruner.util.text_format import format_list


def _check_no_device_code(context: CheckContext) -> Iterator[Violation]:
    for unit in context.units:
        if context.policy_by_file[unit.file].no_device_code:
            for (target, _), code in _index_codes_by_target(unit).items():
                hint = _get_device_code_hint(unit, code)
                yield Violation(unit, target, f"contains device code for {target}", hint=hint)


def _index_codes_by_target(unit: Unit) -> dict[tuple[str, str | None], Code]:
    """Map each (target, family target) pair of `unit` to one of the codes that have it."""
    return {(target, code.family_target): code for code in unit.codes for target in code.targets}


def _get_device_code_hint(unit: Unit, code: Code) -> str:
    """Return the hint for a `unit` whose payloads are all empty, and "" for any other."""
    instruction = hints.COMPILE_FOR_HOST_ONLY.get(code.kind)
    if unit.holding != "empty payloads" or not instruction:
        return ""
    if unit.type == "object":
        return f"The source needs no device compile, so {instruction}."
    if code.kind == "sycl":
        return hints.LINK_WITHOUT_FSYCL
    return (
        "The file has no kernel, so link it with a plain C++ compiler. "
        f"For each source, {instruction}."
    )


DEVICE_CODE = Rule(
    id="device-code",
    severity="error",
    summary="Device code in an artifact that must be host-only",
    hint="Build this file without the sources that contain device code.",
    check=_check_no_device_code,
    has_target_subject=True,
)


def _check_allowed_targets(context: CheckContext) -> Iterator[Violation]:
    for unit in context.units:
        policy = context.policy_by_file[unit.file]
        if policy.no_device_code or (patterns := policy.allowed_targets) is None:
            continue
        for (target, family_target), code in _index_codes_by_target(unit).items():
            if not any(is_target_match(family_target or target, pattern) for pattern in patterns):
                message = f"contains code for {target}; allowed: {', '.join(patterns)}"
                message += hints.format_target_suggestions(patterns)
                options = hints.format_target_options([code])
                hint = f"Allow the target in the policy, or remove it from {options}."
                yield Violation(unit, target, message, hint=hint)


TARGET_NOT_ALLOWED = Rule(
    id="target-not-allowed",
    severity="error",
    summary="Device code for a target that the policy does not allow",
    hint="Remove the target from the build, or allow it in the policy.",
    check=_check_allowed_targets,
    has_target_subject=True,
)


def _check_size_budget(context: CheckContext) -> Iterator[Violation]:
    for file, units in context.units_by_file.items():
        max_size = context.policy_by_file[file].max_device_bytes
        size = sum(code.size for unit in units for code in unit.codes)
        if max_size is not None and size > max_size:
            message = f"{size:,} bytes of device code; the budget is {max_size:,}"
            yield Violation(file, "", message, size)


SIZE_BUDGET = Rule(
    id="size-budget",
    severity="error",
    summary="More device code than the policy's budget",
    hint="Run `pruner audit` on the file. It lists the largest functions and the possible savings.",
    check=_check_size_budget,
)


def find_unapplied_config(context: CheckContext) -> Problem | None:
    """Return a Problem if the config has policies and none matches a file with device code.

    This prevents a wrong path from passing as clean. If no file has device code, a match with any
    file is sufficient, so that a policy with `no_device_code` can pass.
    """
    config = context.config
    device_files = {unit.file for unit in context.units if unit.codes}
    files = device_files or set(context.units_by_file)
    patterns = tuple(pattern for entry in config.policies for pattern in entry.patterns)
    if not config.policies or not files or any(config.is_match(file, patterns) for file in files):
        return None
    description = "checked file with device code" if device_files else "checked file"
    cause = (
        f"no policy matches any {description}, such as {min(files)}; the policies' paths "
        f"({format_list(patterns, str)}) are relative to the config file"
    )
    return Problem(config.path or "config", config.path or "", cause)


def _check_unmatched_policies(context: CheckContext) -> Iterator[Violation]:
    """Yield a violation for each policy that matches no file, readable or not."""
    if find_unapplied_config(context):
        return
    config = context.config
    files = {*context.units_by_file, *(problem.file for problem in context.problems)}
    for number, entry in enumerate(config.policies, 1):
        is_ignored = UNMATCHED_POLICY.id in entry.values.get("ignore", ())
        if not is_ignored and not any(config.is_match(file, entry.patterns) for file in files):
            subject = ", ".join(entry.patterns)
            message = f"policy {number} ({subject}) matches no checked file"
            yield Violation(config.path or "config", subject, message)


UNMATCHED_POLICY = Rule(
    id="unmatched-policy",
    severity="warning",
    summary="A policy's paths match no checked file, so the policy was not applied",
    hint="Correct the policy's paths, which are relative to the config file. If this run is not "
    'meant to cover them, add ignore = ["unmatched-policy"] to that policy.',
    check=_check_unmatched_policies,
)
