"""Lists the SYCL images of a linked file or a wrapper object."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from struct import Struct
from typing import NamedTuple

from pruner.audit.analysis import bodies, code, defects, sampling
from pruner.audit.analysis.code import ParsedCode, ScanOptions
from pruner.audit.model import Code, CodeState, Device, EstimatedSavings
from pruner.formats import compression
from pruner.formats.device.module import Kernel, get_aspect_names
from pruner.formats.device.registry import open_code
from pruner.formats.host import descriptor, elf
from pruner.formats.host.descriptor import WrappedImage
from pruner.formats.region import Region, add_error_context
from pruner.payloads import containers, units
from pruner.payloads.classifier import classify_defined_symbols
from pruner.payloads.containers import OffloadEntry
from pruner.payloads.image_roles import (
    EXPORTED_SYMBOLS_PROPERTY,
    IMPORTED_SYMBOLS_PROPERTY,
    ROLE_PROPERTY_SETS,
    ImageInterface,
    classify_images,
)
from pruner.targets import target_names

_REQUIREMENTS_PROPERTY = "SYCL/device requirements"
_LIBRARY_PREFIX = "__devicelib_"
_UNPREFIXED_LIBRARY_NAMES = ("nearbyint", "nearbyintf", "rand", "rint", "rintf", "srand")
"""Every other C function of the device libraries also exists with `_LIBRARY_PREFIX`."""
_WORD = Struct("<I")
_STATE_REASONS = {
    "needed": "is reached through its properties",
    "library": "library code that is in use",
    "unused": "library code that nothing needs",
    "repeated": "a further copy of a library image",
    "empty": "holds no kernel",
}


class ScannedImages(NamedTuple):
    codes: list[Code]
    estimated_savings: EstimatedSavings


class _ImageContext(NamedTuple):
    """The data of a SYCL image that the analyses across images need."""

    stored_data: Region
    interface: ImageInterface
    optimization_level: str


def scan_images(file: elf.ObjectFile, options: ScanOptions) -> ScannedImages:
    def read_user_symbols() -> set[str]:
        return {name for names in units.read_target_symbols(file).values() for name in names}

    return describe_images(descriptor.read_images(file), options, read_user_symbols)


def describe_images(
    images: Iterable[WrappedImage],
    options: ScanOptions,
    read_user_symbols: Callable[[], set[str]] = set,
) -> ScannedImages:
    """Describe `images`, the SYCL ones first.

    `read_user_symbols` returns the names that the user's objects define.
    """
    codes: list[Code] = []
    non_sycl_codes: list[Code] = []
    contexts: list[_ImageContext] = []
    code_cache: dict[str, Code] = {}
    for image in images:
        with add_error_context(f"image at offset {image.code.start}"):
            data = compression.decompress_image(image.code)
            if image.kind != "sycl":
                entry = OffloadEntry(
                    image.kind, target_names.normalize_target(image.target), data, len(image.code)
                )
                parsed = code.parse_code(open_code(data), options)
                non_sycl_code = code.describe_code("image", entry, parsed, options)
                non_sycl_codes.append(_add_defects(non_sycl_code, image, data, options))
                continue
            codes.append(_describe_sycl_image(image, data, options, code_cache))
        property_sets = {
            name: image.properties[name] for name in ROLE_PROPERTY_SETS if name in image.properties
        }
        optimization_level = image.properties.get("SYCL/misc properties", {}).get("optLevel", "")
        contexts.append(
            _ImageContext(
                image.code,
                ImageInterface(image.entry_names, property_sets),
                str(optimization_level),
            )
        )
    codes = _classify_codes(
        codes, [context.interface for context in contexts], cache(read_user_symbols)
    )
    if options.find_defects and (
        symbols := bodies.find_collision_candidates(codes) | options.fingerprint_symbols
    ):
        codes = _add_body_fingerprints(codes, contexts, symbols)
    savings = (
        sampling.estimate_savings(codes, [context.stored_data for context in contexts])
        if options.measure_sizes
        else EstimatedSavings()
    )
    return ScannedImages(codes + non_sycl_codes, savings)


def _classify_codes(
    codes: Sequence[Code],
    interfaces: Sequence[ImageInterface],
    read_user_symbols: Callable[[], set[str]],
) -> list[Code]:
    c_entry_names = {
        name
        for interface in interfaces
        for name in interface.entry_names
        if not name.startswith("_Z")
    }
    library_functions = _select_library_functions(c_entry_names)
    interfaces_by_target: dict[str, dict[int, ImageInterface]] = {}
    for index, (image, interface) in enumerate(zip(codes, interfaces, strict=True)):
        # A user may define a C function that the libraries have too; `.tgtsym` lists that.
        if (
            library_functions
            and library_functions.issuperset(interface.entry_names)
            and not image.kernels
        ):
            interface = interface._replace(
                is_library_only=read_user_symbols().isdisjoint(interface.entry_names)
            )
        interfaces_by_target.setdefault(image.target, {})[index] = interface
    classified_codes = list(codes)
    for group in interfaces_by_target.values():
        seen_digests = set()
        for index, role in zip(group, classify_images(list(group.values())), strict=True):
            state: CodeState = (
                "repeated" if role == "library" and codes[index].digest in seen_digests else role
            )
            names = [kernel.symbol for kernel in codes[index].kernels] or group[index].entry_names
            reason = (
                classify_defined_symbols(names).reason
                if state == "needed" and names
                else _STATE_REASONS[state]
            )
            classified_codes[index] = codes[index]._replace(state=state, reason=reason)
            seen_digests.add(codes[index].digest)
    return classified_codes


def _select_library_functions(names: set[str]) -> set[str]:
    """Return the device library functions among `names`, the unmangled entries of a file."""
    if not any(name.startswith(_LIBRARY_PREFIX) for name in names):
        return set()
    return {
        name
        for name in names
        if name.startswith("_")
        or name in _UNPREFIXED_LIBRARY_NAMES
        or _LIBRARY_PREFIX + name in names
    }


def _add_body_fingerprints(
    codes: Sequence[Code], contexts: Sequence[_ImageContext], symbols: set[str]
) -> list[Code]:
    fingerprints = {}
    for image, (stored_data, _, optimization_level) in zip(codes, contexts, strict=True):
        if image.digest not in fingerprints and any(
            kernel.symbol in symbols for kernel in image.kernels
        ):
            data = compression.decompress_image(stored_data)
            fingerprints[image.digest] = bodies.compute_body_fingerprints(
                image, data, symbols, optimization_level
            )
    return [image._replace(body_fingerprints=fingerprints.get(image.digest, ())) for image in codes]


def _describe_sycl_image(
    image: WrappedImage, data: Region, options: ScanOptions, code_cache: dict[str, Code]
) -> Code:
    hasher = hashlib.sha256(data.get_view())
    interface = repr((image.entry_names, image.properties, image.options))
    hasher.update(interface.encode())
    digest, target = hasher.hexdigest(), target_names.normalize_target(image.target)
    key = f"{target} {digest} {len(image.code)}"
    if key in code_cache:
        return code_cache[key]
    entries = list(containers.read_offload_entries(data)) if containers.is_container(data) else []
    binaries = [entry.data for entry in entries] or [data]
    parsed_binaries = [
        code.parse_code(open_code(binary), options, kernels_only=True) for binary in binaries
    ]
    devices = parsed_binaries[0].devices
    if len({entry.target for entry in entries}) > 1:
        devices = tuple(Device(entry.target, entry.stored_size) for entry in entries)
    kernels = _list_kernels(image, parsed_binaries)
    imports = (*image.properties.get(IMPORTED_SYMBOLS_PROPERTY, ()), *parsed_binaries[0].imports)
    record = Code(
        stage="image",
        kind="sycl",
        target=entries[0].target if entries else _resolve_target(image, target, parsed_binaries[0]),
        format="+".join(dict.fromkeys(parsed.format for parsed in parsed_binaries)),
        size=len(image.code),
        digest=digest,
        state="unknown",
        reason="",
        kernels=kernels,
        devices=tuple(
            device._replace(size=device.size * len(image.code) // len(data)) for device in devices
        ),
        options=" ".join(filter(None, image.options)),
        imports=tuple(dict.fromkeys(imports)),
        exports=tuple(image.properties.get(EXPORTED_SYMBOLS_PROPERTY, ())),
        kernel_weights=code.get_kernel_weights(
            kernels,
            next(
                (parsed.kernel_weights for parsed in parsed_binaries if parsed.kernel_weights), {}
            ),
            options,
        ),
        disassembly_error=parsed_binaries[0].disassembly_error,
        properties_digest=_digest_properties(image) if options.compute_properties_digest else None,
    )
    options.visit_code(record, data)
    code_cache[key] = _add_defects(record, image, data, options)
    return code_cache[key]


def _digest_properties(image: WrappedImage) -> str:
    return hashlib.sha256(repr((image.entry_names, image.properties)).encode()).hexdigest()


def _add_defects(record: Code, image: WrappedImage, data: Region, options: ScanOptions) -> Code:
    if not options.find_defects:
        return record
    # The SYCL runtime loads an image that names its GPU only on that GPU.
    return defects.add_defects(record, data, is_loaded_by_family=not _read_named_gpu(image))


def _resolve_target(image: WrappedImage, target: str, parsed: ParsedCode) -> str:
    if (
        target == target_names.INTEL_GPU
        and not parsed.devices
        and (gpu_target := _read_named_gpu(image))
    ):
        return gpu_target
    return code.refine_target(target, parsed)


def _read_named_gpu(image: WrappedImage) -> str:
    """Return the Intel GPU that `-fsycl-targets` named, or "" if it named none."""
    compile_target = image.properties.get(_REQUIREMENTS_PROPERTY, {}).get("compile_target")
    if not isinstance(compile_target, bytes):
        return ""
    # A byte array starts with its length.
    gpu_target = target_names.normalize_target(os.fsdecode(compile_target[8:]).rstrip("\0"))
    return gpu_target if gpu_target.startswith(f"{target_names.INTEL_GPU}-") else ""


def _list_kernels(image: WrappedImage, parsed_binaries: list[ParsedCode]) -> tuple[Kernel, ...]:
    def read_requirement(name: str) -> tuple[int, ...]:
        value = image.properties.get(_REQUIREMENTS_PROPERTY, {}).get(name, b"")
        if isinstance(value, int):
            return (value,)
        return tuple(number for (number,) in Region(value[8:]).unpack_records(_WORD))

    aspects = get_aspect_names(read_requirement("aspects"))
    modules = [parsed.module for parsed in parsed_binaries if parsed.module]
    sub_group_sizes = {
        kernel.symbol: kernel.sub_group_size for module in modules for kernel in module.kernels
    }
    if all(parsed.module and parsed.target for parsed in parsed_binaries):
        names = [name for name in image.entry_names if name in sub_group_sizes]
    else:
        functions = image.properties.get(EXPORTED_SYMBOLS_PROPERTY, ())
        names = [name for name in image.entry_names if name not in functions]
    # Without splitting, the property has one kernel's size for all, so prefer the sizes in the
    # code.
    if not any(sub_group_sizes.values()):
        sub_group_sizes = dict.fromkeys(
            names, next(iter(read_requirement("reqd_sub_group_size")), None)
        )
    sequences = parsed_binaries[0].barrier_sequences
    return tuple(
        Kernel(name, sub_group_sizes.get(name), aspects, sequences.get(name)) for name in names
    )
