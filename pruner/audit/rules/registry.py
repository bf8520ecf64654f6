"""Lists every rule of `pruner check`, in the order of the reports."""

from pruner.audit.rules import (
    name_collisions,
    policy_violations,
    runtime_failures,
    target_coverage,
    unneeded_code,
)

RULES = {
    rule.id: rule
    for rule in (
        unneeded_code.EMPTY_IMAGE,
        unneeded_code.UNUSED_LIBRARY_IMAGE,
        unneeded_code.REPEATED_LIBRARY_IMAGE,
        runtime_failures.LOST_KERNEL,
        runtime_failures.UNDEFINED_DEVICE_GLOBAL,
        policy_violations.DEVICE_CODE,
        policy_violations.TARGET_NOT_ALLOWED,
        target_coverage.TARGET_MISSING,
        policy_violations.SIZE_BUDGET,
        unneeded_code.EMPTY_PAYLOAD,
        runtime_failures.SUB_GROUP_SIZE,
        target_coverage.INVALID_KERNEL,
        runtime_failures.BARRIER_PATHS,
        name_collisions.KERNEL_NAME_CLASH,
        runtime_failures.UNRESOLVED_IMPORT,
        target_coverage.KERNEL_MISSING_FOR_TARGET,
        runtime_failures.OCLOC_OPTION,
        runtime_failures.BODIES_NOT_READ,
        runtime_failures.KERNELS_WITHOUT_IMAGES,
        policy_violations.UNMATCHED_POLICY,
    )
}
