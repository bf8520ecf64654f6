"""Reads each input of a link once, and classifies its device code."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache

from pruner.cache.storage import Cache
from pruner.engine.graph.nodes import Artifact, Extent, compute_digest
from pruner.errors import FallbackError
from pruner.formats.containers import bundle
from pruner.formats.device import bitcode, spirv
from pruner.formats.device.module import ModuleSummary
from pruner.formats.host import archive, descriptor, elf
from pruner.formats.region import FormatError, Region, add_error_context, map_file
from pruner.invocation.response_files import expand_response_files
from pruner.payloads import classifier, units
from pruner.payloads.classifier import Classification
from pruner.sycl.link.inputs import deduplication
from pruner.sycl.link.inputs.model import DeviceInput, InputFile
from pruner.sycl.link.inputs.modules import read_module
from pruner.toolchain import linker_arguments
from pruner.toolchain.linker_arguments import LinkerInput
from pruner.util.files import WORKSPACE

_SELF_CONTAINED = Classification("needed", "holds images that are linked already")
_STRIPPED = Classification("empty", "its payload was removed")
_IN_HOST_BITCODE = Classification("unknown", "its payloads are inside host bitcode")
_OFFLOAD_SECTION = ".llvm.offloading"


class InputLoader:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._files_by_path: dict[str, InputFile] = {}

    def load_linker_inputs(
        self,
        args: Sequence[str],
        user_inputs: Collection[str] = (),
        toolchain_directories: Collection[str] = (),
        lists_implicit_inputs: bool = True,
    ) -> list[InputFile]:
        """Read the inputs of the linker arguments `args`, in order.

        Skip the files that the driver added from `toolchain_directories`, unless `user_inputs` has
        their path or library name.
        """

        def is_skipped(linker_input: LinkerInput) -> bool:
            if (
                not toolchain_directories
                or (linker_input.library or linker_input.path) in user_inputs
            ):
                return linker_input.path.startswith(WORKSPACE)
            is_from_toolchain = (
                not linker_input.library
                or os.path.realpath(os.path.dirname(linker_input.path)) in toolchain_directories
            )
            # Only the legacy driver's jobs name such a file when it has payloads.
            return is_from_toolchain and (
                lists_implicit_inputs or not _can_have_payloads(linker_input.path)
            )

        return [
            self.load_file(path)._replace(is_whole_archive=True)
            if is_whole
            else self.load_file(path)
            for path, _, is_whole in linker_arguments.find_inputs(
                expand_response_files(list(args)), is_skipped
            )
        ]

    def load_file(self, path: str, name: str = "") -> InputFile:
        """Read `path` once. `name` replaces the path as the unit name of an object."""
        if path not in self._files_by_path:
            try:
                self._files_by_path[path] = _read_input_file(path, name or path)
            except FormatError as error:
                raise FallbackError("unreadable-input", f"{path}: {error}") from None
        return self._files_by_path[path]

    def classify_inputs(self, files: Iterable[InputFile]) -> tuple[InputFile, ...]:
        """Return `files` with a verdict for every device input."""

        def classify_input(device_input: DeviceInput) -> DeviceInput:
            if device_input.verdict:
                return device_input
            module = read_module(device_input.artifact, self._cache)
            if not isinstance(module, ModuleSummary):
                return device_input._replace(verdict=classifier.classify_module(module))
            artifact = device_input.artifact.replace(
                kernels=tuple(kernel.symbol for kernel in module.kernels)
            )
            return device_input._replace(
                artifact=artifact,
                verdict=classifier.classify_module(module),
                metadata_digest=module.metadata_digest,
            )

        return tuple(
            file._replace(device_inputs=tuple(map(classify_input, file.device_inputs)))
            if file.device_inputs
            else file
            for file in files
        )


def read_whole_file(path: str) -> Artifact:
    return _make_payload_artifact(path, map_file(path), path).replace(
        suffix=os.path.splitext(path)[1]
    )


@cache
def _can_have_payloads(path: str) -> bool:
    if not path.endswith((".a", ".o")) or not os.path.isfile(path):
        return False
    return any(map_file(path).find(name) >= 0 for name in (_OFFLOAD_SECTION.encode(), bundle.MAGIC))


def _read_input_file(path: str, name: str) -> InputFile:
    try:
        data = map_file(path)
    except FormatError:
        if os.path.isfile(path):
            raise
        # The value of an unknown linker option, or a missing file that the linker will report.
        return InputFile(path, False, ())
    if archive.is_archive(data):
        names, device_inputs = [], list[DeviceInput]()
        for index, member in enumerate(units.resolve_archive_members(path, data)):
            names.append(member.name)
            with add_error_context(f"member {member.name[len(path) + 1 : -1]}"):
                device_inputs += _read_device_inputs(index, member)
        return InputFile(path, True, tuple(names), tuple(device_inputs))
    payloads = units.read_bundled_payloads(data) if bundle.is_bundle(data) else []
    host_entries = [
        _make_payload_artifact(path, payload.data, name)
        for payload in payloads
        if payload.kind == "host"
    ]
    host_code = host_entries[0].replace(suffix=".o") if host_entries else None
    object_inputs = tuple(_read_device_inputs(0, units.ResolvedMember(name, path, data)))
    return InputFile(path, False, (name,), object_inputs, host_code, is_whole_archive=True)


def _read_device_inputs(index: int, member: units.ResolvedMember) -> Iterator[DeviceInput]:
    """Yield the device inputs of `member`, which is unit `index` of its file."""
    name, path, data = member
    is_elf = data.startswith(elf.MAGIC_ELF64_LSB)
    file = elf.ElfFile(data) if is_elf else None
    payloads = units.read_section_payloads(file) if file else units.read_bundled_payloads(data)
    for payload in (payload for payload in payloads if payload.kind != "host"):
        artifact = _make_payload_artifact(path, payload.data, name, payload.symbols)
        if payload.is_aot_object:
            classification = classifier.classify_aot_object(payload.data)
            yield _add_images(
                DeviceInput(index, "aot object", payload.bundle_id, artifact, classification),
                payload.data,
            )
        else:
            symbol_verdict = (
                classifier.classify_defined_symbols(payload.symbols) if payload.symbols else None
            )
            yield DeviceInput(
                index,
                "bundled",
                payload.bundle_id,
                artifact,
                symbol_verdict,
                is_indexed=bool(symbol_verdict),
            )
    if file and file.e_type == elf.ET_REL and not payloads:
        yield from _read_unbundled_inputs(index, member, file)
    elif data.startswith(bitcode.MAGIC) and data.find(b"llvm.embedded.object") >= 0:
        artifact = _make_payload_artifact(path, data.get_prefix(0), name)
        yield DeviceInput(index, "offload binary", "-flto code", artifact, _IN_HOST_BITCODE)


def _read_unbundled_inputs(
    index: int, member: units.ResolvedMember, file: elf.ElfFile
) -> Iterator[DeviceInput]:
    """Yield the offload binaries, prelinked images or stripped payloads of `file`."""
    name, path, data = member
    for section in file.get_sections(_OFFLOAD_SECTION):
        with add_error_context(f"section {_OFFLOAD_SECTION}"):
            yield from _read_offload_binaries(index, member, section.data)
    if sections := file.get_sections(f"{bundle.SECTION_PREFIX}sycl-"):
        bundle_id = sections[0].name.removeprefix(bundle.SECTION_PREFIX)
        artifact = _make_payload_artifact(path, data, name)
        is_indexed = name == path or _has_global_symbols(file)
        device_input = DeviceInput(
            index, "prelinked", bundle_id, artifact, _SELF_CONTAINED, is_indexed
        )
        yield _add_images(device_input, data)
    else:
        for bundle_id, symbols in units.read_target_symbols(file).items():
            artifact = _make_payload_artifact(path, data.get_prefix(0), name, symbols)
            yield DeviceInput(index, "stripped", bundle_id, artifact, _STRIPPED)


def _read_offload_binaries(
    index: int, member: units.ResolvedMember, data: Region
) -> Iterator[DeviceInput]:
    from pruner.payloads import containers

    for kind, target, payload, _, entry in containers.read_offload_entries(data):
        header = (b"", 0)
        if entry:
            target = entry.triple + ("" if entry.arch in ("", "generic") else f"-{entry.arch}")
            header = (bytes(entry.header), entry.entry_offset)
        artifact = _make_payload_artifact(member.file, payload, member.name)
        yield DeviceInput(
            index, "offload binary", f"{kind}-{target}", artifact, None, header=header
        )


def _add_images(device_input: DeviceInput, data: Region) -> DeviceInput:
    """Return `device_input` with the images and kernels of the host object `data`."""
    if device_input.verdict and device_input.verdict.state == "unknown":
        return device_input
    images = tuple(map(_compute_image_identity, descriptor.read_images(elf.ElfFile(data))))
    kernels = _select_kernels([name for image in images for name in image.entries])
    return device_input._replace(
        artifact=device_input.artifact.replace(kernels=kernels), images=images
    )


def _compute_image_identity(image: descriptor.WrappedImage) -> deduplication.ImageIdentity:
    metadata = repr((image.entry_names, image.properties, image.options))
    digest = compute_digest(bytes(image.code) + metadata.encode())
    return deduplication.ImageIdentity(
        digest, image.entry_names, deduplication.has_state(image.properties)
    )


def _has_global_symbols(file: elf.ElfFile) -> bool:
    """Return True if `file` defines a symbol that can extract it from an archive."""
    from pruner.formats.host import elf_tables

    symbols = elf_tables.read_symbols(file, elf.SHT_SYMTAB)
    return any(symbol.is_defined and not symbol.is_local for symbol in symbols)


def _make_payload_artifact(
    path: str, data: Region, unit: str, symbols: Sequence[str] = ()
) -> Artifact:
    """Return an artifact that refers to `data` by file extent, to keep payloads out of memory."""
    is_decompressed = isinstance(data.buffer, bytearray)
    source = bytes(data) if is_decompressed else Extent(path, data.start, len(data))
    suffix = ".spv" if data.startswith(spirv.MAGIC) else ".o"
    suffix = ".bc" if data.startswith(bitcode.MAGIC) else suffix
    return Artifact(
        compute_digest(data.get_view()), suffix, "payload", source, unit, _select_kernels(symbols)
    )


def _select_kernels(symbols: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in symbols if name.startswith(units.KERNEL_NAME_PREFIXES))
