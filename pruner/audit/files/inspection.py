"""Lists the device code of one file that is not an archive or a package."""

from collections.abc import Iterable, Iterator

from pruner.audit.analysis import bodies, defects
from pruner.audit.analysis.code import ParsedCode, ScanOptions, describe_code, parse_code
from pruner.audit.files import gcc_offload, hosts, linked, lost_kernels
from pruner.audit.model import Code, CodeStage, Unit
from pruner.formats import compression
from pruner.formats.containers import CONTAINER_SECTIONS, bundle, kpack, syclbin
from pruner.formats.device import device_elf
from pruner.formats.device.readers.bitcode import BitcodeCode
from pruner.formats.device.registry import DeviceCode, detect_format, open_code
from pruner.formats.host import elf, pe_coff, pruner_note
from pruner.formats.region import FormatError, Region, add_error_context
from pruner.payloads import containers, liveness, units
from pruner.payloads.classifier import classify_aot_object
from pruner.payloads.containers import OffloadEntry
from pruner.targets.target_names import normalize_target

_DEVICE_TRIPLE_PREFIXES = ("spir", "nvptx", "amdgcn", "amdgpu")
_RELOCATABLE_SECTION = ".llvm.offloading.relocatable"
"""The section of the finished images that `clang -r` embeds."""


def can_inspect(data: Region) -> bool:
    return (
        data.startswith(elf.MAGIC)
        or detect_format(data) is not DeviceCode
        or containers.is_container(data)
        or pe_coff.is_pe_file(data)
        or pe_coff.is_coff_object(data)
        or kpack.is_kpack(data)
    )


def inspect_file(location: str, file: str, data: Region, options: ScanOptions) -> Unit:
    """Return the unit for `data`, which is at `location` in `file`.

    LLVM may abort on corrupt bitcode, so call this through `map_in_subprocess`.
    """
    unit = Unit(location, file, "device code")
    host = hosts.parse_host_file(data)
    if host and not (isinstance(host, elf.ElfFile) and device_elf.get_base_target(host)):
        return _inspect_host_file(Unit(location, file, "object"), host, options)
    if (images := syclbin.read_images(data)) is not None:
        codes, savings = linked.describe_images(images, options)
        return unit._replace(codes=tuple(codes), estimated_savings=savings)
    if kpack.is_kpack(data):
        return unit._replace(codes=tuple(_scan_kpack(data, options)))
    if containers.is_container(data):
        payloads = tuple(_scan_entries("payload", containers.read_offload_entries(data), options))
        return Unit(location, file, "object" if bundle.is_bundle(data) else "device code", payloads)
    device_code = open_code(data)
    if isinstance(device_code, BitcodeCode) and not device_code.module.triple.startswith(
        _DEVICE_TRIPLE_PREFIXES
    ):
        embedded = device_code.module.read_embedded_sections(_is_device_code_section)
        sections = [(name, Region(content)) for name, content in embedded]
        return Unit(location, file, "object", tuple(_scan_sections("payload", sections, options)))
    parsed = parse_code(device_code, options)
    entry = OffloadEntry("unknown", parsed.target, data, len(data))
    code = describe_code("payload", entry, parsed, options)
    if options.find_defects:
        code = defects.add_defects(code, data, is_loaded_by_family=True)
    return unit._replace(codes=(code,))


def _is_device_code_section(name: str) -> bool:
    return name in (*CONTAINER_SECTIONS, _RELOCATABLE_SECTION) or name.startswith(
        bundle.SECTION_PREFIX
    )


def _inspect_host_file(unit: Unit, host: hosts.HostFile, options: ScanOptions) -> Unit:
    hosts.validate_host_file(host)
    if hosts.is_host_only_object(host):
        return unit
    is_object = host.e_type == elf.ET_REL
    unit = unit._replace(type="object" if is_object else "linked", role=hosts.get_file_role(host))
    if unit.role == "debug info":
        return unit
    codes = list(_scan_bundle_sections(host, options))
    sections = [
        (section.name, section.data)
        for name in CONTAINER_SECTIONS
        for section in host.get_sections(name)
    ]
    codes += _scan_sections("payload" if is_object else "image", sections, options)
    codes += _scan_entries("payload", gcc_offload.read_payloads(host) if is_object else (), options)
    if hosts.has_gcc_registration(host):
        codes += _scan_entries("image", gcc_offload.read_images(host), options)
    images, savings = linked.scan_images(host, options)
    codes += images
    kinds = {code.kind for code in codes}
    for section in host.get_sections(kpack.REFERENCE_SECTION):
        unit = unit._replace(kpack_reference=kpack.read_reference(section.data))
        kinds.add("hip")
    # `--emit-static-lib` puts the images of all members in one member.
    if is_object and unit.location.endswith(")") and hosts.has_external_hip_image(host):
        kinds.add("hip")
    hosts.validate_registered_code(host, kinds)
    if is_object:
        return unit._replace(codes=tuple(codes))
    if options.measure_sizes and isinstance(host, elf.ElfFile):
        kernels = {
            kernel.symbol for image in images if image.kind == "sycl" for kernel in image.kernels
        }
        unit = unit._replace(dead_kernels=liveness.find_unreferenced_kernels(host, kernels))
    dropped_hashes = pruner_note.read_kernel_hashes(host)
    missing_kernels = (
        name
        for name in lost_kernels.find_lost_kernels(host, codes)
        if pruner_note.hash_kernel_name(name) not in dropped_hashes
    )
    return unit._replace(
        codes=tuple(codes),
        lost_kernels=tuple(missing_kernels),
        dropped_kernel_hashes=dropped_hashes,
        has_kernel_submissions=any(image.kernels for image in images)
        or (options.find_defects and hosts.has_kernel_submissions(host)),
        estimated_savings=savings,
    )


def _scan_kpack(data: Region, options: ScanOptions) -> Iterator[Code]:
    for library, arch, stored_data in kpack.read_entries(data):
        with add_error_context(f"{library} for {arch}"):
            content = compression.decompress_image(stored_data)
            entry = OffloadEntry("hip", normalize_target("amdgcn", arch), content, len(stored_data))
            for image in _scan_entries("image", [entry], options):
                yield image._replace(kpack_library=library)


def _scan_bundle_sections(host: hosts.HostFile, options: ScanOptions) -> Iterator[Code]:
    for payload in units.read_section_payloads(host):
        entry = containers.create_bundle_entry(payload.bundle_id, payload.data)
        with add_error_context(f"section {bundle.SECTION_PREFIX}{payload.bundle_id}"):
            yield from _scan_entries("payload", [entry], options)


def _scan_sections(
    stage: CodeStage, sections: Iterable[tuple[str, Region]], options: ScanOptions
) -> Iterator[Code]:
    for name, data in sections:
        if name in (*CONTAINER_SECTIONS, _RELOCATABLE_SECTION):
            entries = containers.read_offload_entries(data)
            with add_error_context(f"section {name}"):
                yield from _scan_entries(
                    "image" if name == _RELOCATABLE_SECTION else stage, entries, options
                )
        elif name.startswith(bundle.SECTION_PREFIX):
            raise FormatError("compiled images in host bitcode are not supported")


def _scan_entries(
    stage: CodeStage, entries: Iterable[OffloadEntry], options: ScanOptions
) -> Iterator[Code]:
    for entry in entries:
        is_sycl_payload = (entry.kind, stage) == ("sycl", "payload")
        if is_sycl_payload and entry.data.startswith(elf.MAGIC):
            yield from _scan_aot_object(entry, options)
            continue
        parsed = parse_code(open_code(entry.data), options)
        if is_sycl_payload and parsed.module is None:
            raise FormatError(f"unknown payload format at offset {entry.data.start}")
        code = describe_code(stage, entry, parsed, options)
        if options.find_defects:
            code = defects.add_defects(code, entry.data)
        if symbols := options.fingerprint_symbols:
            fingerprints = bodies.compute_body_fingerprints(code, entry.data, symbols)
            code = code._replace(body_fingerprints=fingerprints)
        yield code


def _scan_aot_object(entry: OffloadEntry, options: ScanOptions) -> list[Code]:
    """Describe the host object of compiled images that `-c -fno-sycl-rdc` embeds for AOT."""
    if images := linked.scan_images(elf.ElfFile(entry.data), options).codes:
        return images
    state, reason = classify_aot_object(entry.data)
    code = describe_code("payload", entry, ParsedCode("elf", None), options)
    return [code._replace(state=state, reason=reason)]
