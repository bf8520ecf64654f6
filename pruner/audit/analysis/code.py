"""Builds the `Code` record of a payload or an image, in any device format."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pruner.audit.analysis import barriers
from pruner.audit.model import Code, CodeStage, Device, OpenMpRuntime
from pruner.formats.device import patch_tokens
from pruner.formats.device.module import Kernel, ModuleSummary
from pruner.formats.device.readers.elf import ElfCode
from pruner.formats.device.readers.patch_tokens import PatchTokenCode
from pruner.formats.device.registry import DeviceCode
from pruner.formats.region import Region
from pruner.payloads.classifier import Classification, classify_module
from pruner.payloads.containers import OffloadEntry
from pruner.targets import intel_gpus
from pruner.targets.target_names import INTEL_GPU, expand_device_pattern, normalize_target

# In offload models other than SYCL, even a unit without device code defines these symbols.
_IMPLICIT_SYMBOL_PREFIXES = (
    "__omp_rtl_",
    "__hip_cuid_",
    "__oclc_",
    "llvm.",
    "__nv_reservedSMEM",
    ".nv.",
)
_OPENMP_RUNTIME_SYMBOL = "__omp_rtl_device_environment"
# Reserved names, and the OpenCL built-ins whose names are not reserved.
_DRIVER_BUILTIN = re.compile(r"(_Z\d+)?(__|llvm\.|intel_|get_|(sub|work)_group_|atomic_|printf)")


def _ignore_code(code: Code, data: Region) -> None:
    pass


class ScanOptions(NamedTuple):
    """The analyses that only some commands need."""

    count_barriers: bool = False
    find_defects: bool = False
    """Whether to read imports and invalid kernels, and to fingerprint each kernel that is in two
    images of a file."""
    fingerprint_symbols: frozenset[str] = frozenset()
    measure_sizes: bool = False
    """Whether to compute kernel weights and to estimate savings."""
    compute_properties_digest: bool = False
    visit_code: Callable[[Code, Region], None] = _ignore_code
    """Callback for each `Code` and its decompressed bytes. It runs in the child process, so it
    must be picklable."""


class ParsedCode(NamedTuple):
    format: str
    module: ModuleSummary | None
    """None for code without a symbol table."""
    target: str = ""
    """The target that the code itself records."""
    barrier_sequences: Mapping[str, int] = {}
    kernel_weights: Mapping[str, int] = {}
    imports: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()
    disassembly_error: str = ""


def parse_code(code: DeviceCode, options: ScanOptions, kernels_only: bool = False) -> ParsedCode:
    """Run the analyses of `code` that `options` selects. Call it through `map_in_subprocess`.

    `kernels_only` is passed to `DeviceCode.analyze_module`.
    """
    module = code.analyze_module(kernels_only)
    functions = code.build_cfgs() if options.count_barriers else {}
    kernels = (kernel.symbol for kernel in module.kernels) if module and functions else ()
    imports = code.find_imported_functions() if options.find_defects else []
    return ParsedCode(
        format=code.format_name if code.data else "none",
        module=module,
        target=_read_target(code),
        barrier_sequences=barriers.count_barrier_sequences(functions, kernels),
        kernel_weights=code.compute_kernel_weights() if options.measure_sizes else {},
        imports=tuple(name for name in imports if not _DRIVER_BUILTIN.match(name)),
        devices=_describe_devices(code.get_device_binaries(), options),
        disassembly_error=code.get_disassembly_error(),
    )


def describe_code(
    stage: CodeStage, entry: OffloadEntry, parsed: ParsedCode, options: ScanOptions
) -> Code:
    """Return the record of `entry`, and pass it to `options.visit_code`."""
    kind, target, data, stored_size, _ = entry
    classification = Classification("unknown", "in a format that pruner cannot look into")
    runtime: OpenMpRuntime | None = None
    kernels: tuple[Kernel, ...] = ()
    if module := parsed.module:
        symbols = module.defined_symbols
        if kind == "openmp" and stage == "payload" and target.startswith(("nvptx", "amdgcn")):
            runtime = "copied" if _OPENMP_RUNTIME_SYMBOL in symbols else "linked once"
        if kind != "sycl":
            symbols = tuple(
                name for name in symbols if not name.startswith(_IMPLICIT_SYMBOL_PREFIXES)
            )
        classification = classify_module(module._replace(defined_symbols=symbols))
        kernels = module.kernels
        if sequences := parsed.barrier_sequences:
            kernels = tuple(
                kernel._replace(barrier_sequences=sequences.get(kernel.symbol))
                for kernel in kernels
            )
    code = Code(
        stage,
        kind,
        refine_target(target, parsed),
        parsed.format,
        stored_size,
        hashlib.sha256(data.get_view()).hexdigest(),
        *classification,
        kernels,
        runtime,
        parsed.devices,
        kernel_weights=get_kernel_weights(kernels, parsed.kernel_weights, options),
        disassembly_error=parsed.disassembly_error,
    )
    options.visit_code(code, data)
    return code


def refine_target(target: str, parsed: ParsedCode) -> str:
    """Return the container's `target`, or the more specific one of an Intel GPU binary."""
    return parsed.target if target == INTEL_GPU and parsed.target.startswith(target) else target


def get_kernel_weights(
    kernels: Sequence[Kernel], weights: Mapping[str, int], options: ScanOptions
) -> tuple[int, ...] | None:
    """Return `weights` in the order of `kernels`, or None unless `options.measure_sizes`."""
    if not options.measure_sizes:
        return None
    return tuple(weights.get(kernel.symbol, 0) for kernel in kernels) if weights else ()


def _read_target(code: DeviceCode) -> str:
    # Intel's binaries identify a GPU by number, and the device tables are in `targets`.
    if isinstance(code, ElfCode) and code.is_intel_gpu:
        return normalize_target(INTEL_GPU, intel_gpus.read_device_name(code.file))
    if isinstance(code, PatchTokenCode):
        core, stepping = patch_tokens.read_core_and_stepping(code.data)
        return normalize_target(INTEL_GPU, intel_gpus.get_device_for_core(core, stepping))
    target = code.read_target()
    return normalize_target(*target) if target else ""


def _describe_devices(
    binaries: Sequence[tuple[str, Region]], options: ScanOptions
) -> tuple[Device, ...]:
    """Describe the members of a fat binary. With `options.measure_sizes`, mark each identical
    member as a copy of the one whose name covers the most devices."""
    devices = [Device(normalize_target(INTEL_GPU, name), len(data)) for name, data in binaries]
    if options.measure_sizes:
        size_counts = Counter(device.size for device in devices)
        originals: dict[bytes, str] = {}
        coverage = [len(expand_device_pattern(device.target)) for device in devices]
        for index in sorted(range(len(devices)), key=lambda index: -coverage[index]):
            if size_counts[devices[index].size] > 1:
                digest = hashlib.sha256(binaries[index][1].get_view()).digest()
                devices[index] = devices[index]._replace(copy_of=originals.get(digest, ""))
                originals.setdefault(digest, devices[index].target)
    return tuple(devices)
