"""Rules for device code that links without a diagnostic and fails at run time."""

import re
from collections.abc import Iterator

from pruner.audit.analysis import barriers
from pruner.audit.model import PRUNABLE_STATES, Code, Unit
from pruner.audit.rules.rule import CheckContext, Rule, Violation
from pruner.payloads.units import KERNEL_NAME_PREFIXES
from pruner.targets import sub_groups
from pruner.targets.target_names import INTEL_GPU, get_base_target
from pruner.util.kernel_names import format_kernel_label
from pruner.util.text_format import demangle_symbol

_BARRIER_SEQUENCE_THRESHOLD = 64
_OPENMP_FILE_ID_PATTERN = re.compile(r"(?<=^__omp_offloading_)[\da-f]+_[\da-f]+_")
"""The device and inode numbers of the source file, which differ between checkouts."""
_OCLOC_OPTION_PATTERN = re.compile(
    r"(?<!\S)(-device(_options)?|-(internal_)?options|-revision_id|-exclude_ir|--format|-config"
    r"|-allow_caching|-cache_dir|-out_dir|-output(_no_suffix)?|-spirv_input|-q)(?!\S)"
)


def _check_lost_kernels(context: CheckContext) -> Iterator[Violation]:
    for unit in context.units:
        for symbol in unit.lost_kernels:
            message = f"no image holds kernel {format_kernel_label(symbol)}"
            subject = _OPENMP_FILE_ID_PATTERN.sub("", symbol)
            hint = _get_lost_kernel_hint(symbol)
            yield Violation(unit, subject, message, hint=hint, kernels=(symbol,))


def _get_lost_kernel_hint(symbol: str) -> str:
    """Return the hint for an OpenMP, CUDA or HIP kernel, and "" for a SYCL kernel."""
    if symbol.startswith(KERNEL_NAME_PREFIXES):
        return ""
    return (
        "Compile and link every source with the same --offload-arch list, including features such "
        "as xnack. If you did, check that no macro hides the kernel from the device compile."
    )


LOST_KERNEL = Rule(
    id="lost-kernel",
    severity="error",
    summary="A kernel was compiled, and no image of the linked file contains it",
    hint="Link with -fsycl and the -fsycl-targets of the compile, and name archives by their "
    "paths. If you did, the target cannot run the kernel; `pruner audit --by kernel` on its object "
    "shows what the kernel requires.",
    check=_check_lost_kernels,
)


def _check_kernels_without_images(context: CheckContext) -> Iterator[Violation]:
    for unit in context.units:
        if unit.has_kernel_submissions and not (
            unit.lost_kernels
            or unit.dropped_kernel_hashes
            or any(code.kernels for code in unit.codes if code.kind == "sycl")
        ):
            yield Violation(unit, "", "its host code submits kernels, and it has no image of any")


KERNELS_WITHOUT_IMAGES = Rule(
    id="kernels-without-images",
    severity="warning",
    summary="Host code submits SYCL kernels, and the file has no image of any",
    hint="Compile and link with -fsycl and the same -fsycl-targets. A link without them drops the "
    "images of objects that were compiled ahead of time.",
    check=_check_kernels_without_images,
)


def _check_sub_group_sizes(context: CheckContext) -> Iterator[Violation]:
    for unit, code in context.iterate_codes():
        for symbol, size, *_ in code.kernels:
            for target in code.targets if size else ():
                if sub_groups.is_size_unsupported(target, size):
                    message = sub_groups.format_size_mismatch(
                        symbol, size, target, target_label=target
                    )
                    yield Violation(unit, f"{target} {symbol}", message, kernels=(symbol,))


SUB_GROUP_SIZE = Rule(
    id="sub-group-size",
    severity="warning",
    summary="A kernel requires a sub-group size that its target cannot run",
    hint="Instantiate the kernel only with sizes that the target supports.",
    check=_check_sub_group_sizes,
    has_target_subject=True,
)


def _check_barrier_sequences(context: CheckContext) -> Iterator[Violation]:
    for unit, code in context.iterate_codes():
        # PoCL compiles SPIR-V at run time, and never loads code built for another target.
        for kernel in code.kernels if code.target == "spir64" else ():
            symbol, count = kernel.symbol, kernel.barrier_sequences
            if count and count >= _BARRIER_SEQUENCE_THRESHOLD:
                suffix = " or more" if count == barriers.MAX_SEQUENCE_COUNT else ""
                label = format_kernel_label(symbol)
                message = f"kernel {label} has {count:,}{suffix} distinct barrier sequences"
                yield Violation(unit, symbol, message, count, kernels=(symbol,))


BARRIER_PATHS = Rule(
    id="barrier-paths",
    severity="warning",
    summary="A kernel has so many barrier sequences that PoCL's compile time is excessive",
    hint="Move barriers out of conditions, or make the conditions compile-time constants.",
    check=_check_barrier_sequences,
)


def _check_disassembly_errors(context: CheckContext) -> Iterator[Violation]:
    for unit, code in context.iterate_codes():
        if code.disassembly_error:
            message = (
                "sub-group-size, barrier-paths and kernel-name-clash were not applied for "
                f"{code.target}: {code.disassembly_error}"
            )
            yield Violation(unit, code.target, message)


BODIES_NOT_READ = Rule(
    id="bodies-not-read",
    severity="warning",
    summary="Bitcode is too new for the rules that analyze kernel bodies, so they were not applied",
    hint="Check the linked file instead, or compile without -g.",
    check=_check_disassembly_errors,
)

_NO_GPU_TARGET_HINT = (
    "Remove the option from -Xs or -Xsycl-target-backend. It applies only to an Intel GPU target, "
    "and this file has none."
)


def _check_ocloc_options(context: CheckContext) -> Iterator[Violation]:
    for unit in context.units:
        has_gpu_target = any(get_base_target(code.target) == INTEL_GPU for code in unit.codes)
        hint = "" if has_gpu_target else _NO_GPU_TARGET_HINT
        jit_options = dict.fromkeys(
            code.options for code in unit.codes if (code.target, code.state) == ("spir64", "needed")
        )
        for match in _OCLOC_OPTION_PATTERN.finditer(" ".join(jit_options)):
            message = f"its SPIR-V is compiled with ocloc's {match[1]}, which the CPU's JIT rejects"
            yield Violation(unit, match[1], message, hint=hint)


OCLOC_OPTION = Rule(
    id="ocloc-option",
    severity="warning",
    summary="A SPIR-V image has an ocloc option, which a JIT compiler may reject",
    hint="Pass the option to the Intel GPU target only: instead of -Xs, write "
    "-Xsycl-target-backend=spir64_gen, or whichever name that target has in -fsycl-targets.",
    check=_check_ocloc_options,
)


def _find_unresolved_symbols(context: CheckContext) -> Iterator[tuple[Unit, Code, str]]:
    """Yield each symbol that a needed image of a linked file uses and no checked image exports."""
    # The empty target denotes a device library, which resolves symbols for every target.
    exports = {
        ("" if code.state == "library" else get_base_target(code.target), symbol)
        for _, code in context.iterate_codes()
        for symbol in code.exports
    }
    for unit, code in context.iterate_codes():
        if unit.type == "linked" and code.state not in PRUNABLE_STATES:
            for symbol in (*code.imports, *(code.undefined_variables or ())):
                if exports.isdisjoint([(get_base_target(code.target), symbol), ("", symbol)]):
                    yield unit, code, symbol


def _check_unresolved_imports(context: CheckContext) -> Iterator[Violation]:
    for unit, code, symbol in _find_unresolved_symbols(context):
        if symbol not in (code.undefined_variables or ()):
            message = f"no checked file exports device function {demangle_symbol(symbol)}"
            yield Violation(unit, symbol, message)


UNRESOLVED_IMPORT = Rule(
    id="unresolved-import",
    severity="warning",
    summary="An image calls a device function that no checked file exports",
    hint="Add the object that defines it to the same link, and build both with -fsycl-rdc. Or "
    "build both libraries with -fsycl-allow-device-image-dependencies, and check them together.",
    check=_check_unresolved_imports,
)


def _check_undefined_variables(context: CheckContext) -> Iterator[Violation]:
    violations: dict[tuple[int, str], Violation] = {}
    for unit, code, symbol in _find_unresolved_symbols(context):
        if symbol in (code.undefined_variables or ()):
            message = f"no checked file defines device_global {demangle_symbol(symbol)}"
            key, violation = (id(unit), symbol), Violation(unit, symbol, message)
            # The runtime links an image that has imports with other images, which may define it.
            if code.imports:
                violations.setdefault(key, violation._replace(severity="warning"))
            else:
                violations[key] = violation
    yield from violations.values()


UNDEFINED_DEVICE_GLOBAL = Rule(
    id="undefined-device-global",
    severity="error",
    summary="An image uses a device_global that no checked file defines",
    hint="Add the object that defines it to the same link, and build both with -fsycl-rdc for the "
    "same targets.",
    check=_check_undefined_variables,
)
