"""Rules that verify that a file has working code for every required device."""

from collections.abc import Iterator, Sequence

from pruner.audit.model import PRUNABLE_STATES, Code, InvalidKernel, Unit
from pruner.audit.rules.hints import format_target_options, format_target_suggestions
from pruner.audit.rules.rule import CheckContext, Rule, Violation
from pruner.targets.target_names import can_run_on, expand_device_pattern
from pruner.util.kernel_names import format_kernel_list
from pruner.util.text_format import format_count

_KindsByDevice = dict[str, set[str]]
"""The offload models that have code for each required device."""


def _iterate_requirements(context: CheckContext) -> Iterator[tuple[str, Sequence[Unit], str]]:
    """Yield the path and units of each file, once for each target pattern that it must support."""
    for file, units in context.units_by_file.items():
        if any(unit.role != "debug info" for unit in units):
            for pattern in context.policy_by_file[file].required_targets:
                yield file, units, pattern


def _is_device_program(unit: Unit) -> bool:
    """Return True if `unit` is a program that has or submits kernels, ignoring device libraries.

    A package may have one library for each target, but code in another member cannot replace a
    program's own kernels, so such a program is also checked separately.
    """
    return unit.role == "program" and (
        any(code.state in ("needed", "unknown") for code in unit.codes)
        or bool(unit.lost_kernels)
        or (unit.has_kernel_submissions and not unit.dropped_kernel_hashes)
    )


def _list_used_codes(units: Sequence[Unit]) -> list[Code]:
    return [code for unit in units for code in unit.codes if code.state not in PRUNABLE_STATES]


def _map_devices_to_kinds(units: Sequence[Unit], pattern: str) -> _KindsByDevice:
    codes = _list_used_codes(units)
    return {
        device: {code.kind for code in codes if _can_code_run_on(code, device)}
        for device in expand_device_pattern(pattern)
    }


def _can_code_run_on(code: Code, device: str) -> bool:
    return any(can_run_on(target, device) for target in code.effective_targets)


def _list_missing_devices(units: Sequence[Unit], pattern: str) -> list[str]:
    return [device for device, kinds in _map_devices_to_kinds(units, pattern).items() if not kinds]


def _check_required_targets(context: CheckContext) -> Iterator[Violation]:
    for file, units, pattern in _iterate_requirements(context):
        if file_devices := _list_missing_devices(units, pattern):
            yield _report_missing_target(file, units, pattern, file_devices)
        for unit in filter(_is_device_program, units):
            if (devices := _list_missing_devices([unit], pattern)) != file_devices:
                yield _report_missing_target(unit, [unit], pattern, devices)


def _report_missing_target(
    origin: Unit | str, units: Sequence[Unit], pattern: str, missing_devices: list[str]
) -> Violation:
    codes = _list_used_codes(units)
    targets = ", ".join(sorted({target for code in codes for target in code.targets}))
    devices = "" if missing_devices == [pattern] else f" on {', '.join(missing_devices)}"
    message = f"no code for {pattern}{devices}; it has {targets or 'none at all'}"
    message += format_target_suggestions([pattern])
    hint = f"In both the compile and the link, add the target to {format_target_options(codes)}."
    return Violation(origin, pattern, message, hint=hint)


TARGET_MISSING = Rule(
    id="target-missing",
    severity="error",
    summary="No device code for a target that the policy requires",
    hint="Add the target to both the compile and the link.",
    check=_check_required_targets,
)


def _check_missing_kernels(context: CheckContext) -> Iterator[Violation]:
    for _, units, pattern in _iterate_requirements(context):
        file_kinds = _map_devices_to_kinds(units, pattern)
        for unit in units:
            is_program = _is_device_program(unit)
            kinds = _map_devices_to_kinds([unit], pattern) if is_program else file_kinds
            if symbols := tuple(dict.fromkeys(_find_missing_kernels(unit, kinds))):
                count_text = format_count(len(symbols), "kernel")
                message = f"no code for {pattern} in {count_text}: {format_kernel_list(symbols)}"
                hint = (
                    f"For every source, name the target in {format_target_options(unit.codes)}. "
                    "If you did, the target cannot run the kernel; `pruner audit --by kernel` "
                    "shows what the kernel requires."
                )
                yield Violation(unit, pattern, message, len(symbols), hint=hint, kernels=symbols)


def _find_missing_kernels(unit: Unit, kinds_by_device: _KindsByDevice) -> Iterator[str]:
    """Yield the kernels of `unit` that lack code for a device that their offload model supports."""
    for device, kinds in kinds_by_device.items():
        codes = [code for code in unit.codes if code.kind in kinds and code.kind != "unknown"]
        runnable_codes = (code for code in codes if _can_code_run_on(code, device))
        runnable_symbols = {kernel.symbol for code in runnable_codes for kernel in code.kernels}
        symbols = (kernel.symbol for code in codes for kernel in code.kernels)
        yield from (symbol for symbol in symbols if symbol not in runnable_symbols)


KERNEL_MISSING_FOR_TARGET = Rule(
    id="kernel-missing-for-target",
    severity="warning",
    summary="A kernel has no code for a required target that the file's other kernels have",
    hint="Compile every source for the same targets.",
    check=_check_missing_kernels,
)


def _check_invalid_kernels(context: CheckContext) -> Iterator[Violation]:
    """Yield a violation for each target. It is an error if a required device loses a kernel."""
    for unit in context.units:
        kernels_by_target: dict[str, list[InvalidKernel]] = {}
        for kernel in (kernel for code in unit.codes for kernel in code.invalid_kernels or ()):
            kernels_by_target.setdefault(kernel.target, []).append(kernel)
        if not kernels_by_target:
            continue
        unusable_kernels = {
            kernel
            for pattern in context.policy_by_file[unit.file].required_targets
            for device in expand_device_pattern(pattern)
            for kernel in _list_unusable_kernels(unit, device)
        }
        for target, kernels in kernels_by_target.items():
            symbols = tuple(dict.fromkeys(kernel.symbol for kernel in kernels))
            reasons = ", ".join(dict.fromkeys(kernel.reason for kernel in kernels))
            message = (
                f"Intel's compiler marked {format_count(len(symbols), 'kernel')} invalid for "
                f"{target} ({reasons}): {format_kernel_list(symbols)}"
            )
            violation = Violation(unit, target, message, len(symbols), kernels=symbols)
            is_required = not unusable_kernels.isdisjoint(kernels)
            yield violation._replace(severity="error") if is_required else violation


def _list_unusable_kernels(unit: Unit, device: str) -> list[InvalidKernel]:
    """Return the kernels of `unit` that are invalid in every binary that runs on `device`."""
    invalid_kernels: list[InvalidKernel] = []
    valid_symbols: set[str] = set()
    for code in unit.codes:
        for target in code.targets:
            if can_run_on(code.family_target or target, device):
                marked = [
                    kernel for kernel in code.invalid_kernels or () if kernel.target == target
                ]
                invalid_kernels += marked
                symbols = {kernel.symbol for kernel in code.kernels}
                valid_symbols |= symbols - {kernel.symbol for kernel in marked}
    return [kernel for kernel in invalid_kernels if kernel.symbol not in valid_symbols]


INVALID_KERNEL = Rule(
    id="invalid-kernel",
    severity="warning",
    summary="Intel's compiler marked a kernel invalid for a GPU, so launching it there fails",
    hint="Remove the feature that the GPU lacks, usually double precision, from the kernel. If the "
    "kernel only converts doubles, compile and link with -fsycl-fp64-conv-emu instead.",
    check=_check_invalid_kernels,
    has_target_subject=True,
)
