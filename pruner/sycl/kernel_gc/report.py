"""The section of `pruner explain` on a lean link."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pruner.engine.context import Context
from pruner.formats.device import bitcode_editing
from pruner.formats.device.bitcode import BitcodeModule
from pruner.formats.host import elf
from pruner.formats.region import FormatError, Region, map_file
from pruner.payloads import units
from pruner.payloads.liveness import KERNEL_NAME_PREFIX
from pruner.sycl.kernel_gc.analysis import Analysis
from pruner.sycl.kernel_gc.errors import LivenessUnknownError
from pruner.sycl.kernel_gc.internalize import has_sanitizer_table
from pruner.sycl.kernel_gc.lean_link import LeanLink
from pruner.sycl.kernel_gc.mark_live import Liveness
from pruner.sycl.link.inputs.model import DeviceInput, InputFile
from pruner.sycl.link.plan.model import Plan
from pruner.sycl.nodes import HostCommand, MemberId, Pipeline
from pruner.toolchain import linker_arguments
from pruner.util.text_format import format_count, format_list

_NEEDS_OBJECTS = "explain compiles nothing; the link itself will look for dead kernels"
_EXPORT_OPTIONS = ("shared", "Bshareable", "E", "export-dynamic", "dynamic-list")


class LeanExplanation(NamedTuple):
    kernel_count: int
    dead_kernels: list[str]
    keep_all_reason: str
    objects_without_sections: list[str]
    keep_reasons: list[str]
    """The reasons that may keep kernels which nothing launches."""


async def explain_lean_link(
    plan: Plan, context: Context, pipelines: Sequence[Pipeline], unextracted: Collection[MemberId]
) -> tuple[list[Pipeline], LeanExplanation]:
    """Run the GC link. Return `pipelines` with their dead kernels marked, and the report."""

    async def reject_command(_: HostCommand) -> None:
        raise LivenessUnknownError(_NEEDS_OBJECTS)

    lean_link = LeanLink(plan, context, _NEEDS_OBJECTS if plan.command.sources else "")
    analysis = await lean_link.start_analysis(reject_command)
    marked_pipelines = await lean_link.mark_dead_kernels(pipelines)
    dead_kernels = {name for pipeline in marked_pipelines for name in pipeline.dead_kernels}
    kernels: dict[str, None] = {}
    objects_without_sections: list[str] = []
    objects_by_reason: dict[str, set[str]] = {}
    for file in plan.inputs.list_distinct_files() if analysis else ():
        live_indexes = set()
        for device_input in file.device_inputs:
            index, names = device_input.unit_index, device_input.artifact.kernels
            if MemberId(file.path, index) in unextracted:
                continue
            kernels.update(dict.fromkeys(names))
            if not dead_kernels.issuperset(names):
                live_indexes.add(index)
            for reason in _explain_device_input(file, device_input, dead_kernels):
                objects_by_reason.setdefault(reason, set()).add(file.units[index])
        objects_without_sections += _find_objects_without_sections(file, live_indexes)
    reasons = [
        f"{reason}: {format_list(sorted(names), str)}"
        for reason, names in objects_by_reason.items()
    ]
    if analysis and (live_kernels := kernels.keys() - dead_kernels):
        reasons += _explain_roots(analysis, live_kernels)
    return marked_pipelines, LeanExplanation(
        len(kernels),
        [name for name in kernels if name in dead_kernels],
        lean_link.keep_all_reason,
        objects_without_sections,
        reasons,
    )


def _explain_device_input(
    file: InputFile, device_input: DeviceInput, dead_kernels: set[str]
) -> Iterator[str]:
    """Yield each reason that may keep kernels of `device_input` which nothing launches."""
    kernels = device_input.artifact.kernels
    if device_input.form in ("aot object", "prelinked"):
        yield "device code that is already compiled is not changed"
    elif not all(name.startswith(KERNEL_NAME_PREFIX) for name in kernels):
        yield "a free-function kernel stays, and with icpx 2025.3 so do the others of its source"
    if file.host_code and not dead_kernels.issuperset(kernels):
        yield "with -flto the linker chooses the sections, and one live function keeps a section"
    if not dead_kernels.isdisjoint(kernels):
        with suppress(FormatError):
            module = BitcodeModule(Region(device_input.artifact.read()))
            if has_sanitizer_table(module):
                yield "a device sanitizer keeps every kernel, including those listed as dead"
            elif bitcode_editing.count_variables_with_attributes(module):
                yield "a device_global that only dead kernels use keeps one image of them"


def _explain_roots(analysis: Analysis, live_kernels: set[str]) -> Iterator[str]:
    """Yield each reason other than the entry point that may keep `live_kernels`."""
    gc_link, liveness = analysis
    if linker_arguments.get_option_values(gc_link.args, *_EXPORT_OPTIONS):
        symbols = format_count(len(gc_link.exports), "exported symbol")
        yield f"all code that is reachable from {symbols} is live; see -fvisibility=hidden"
    if gc_link.root_sections:
        yield f"the program may iterate over {format_list(gc_link.root_sections, str)}"
    named_kernels = [name for name in live_kernels if name.startswith(KERNEL_NAME_PREFIX)]
    for reason, prefixes in liveness.prefixes_by_reason.items():
        partial_liveness = Liveness({}, prefixes)
        if count := sum(not partial_liveness.is_dead(kernel) for kernel in named_kernels):
            yield f"{reason}: {format_count(count, 'kernel')}"


def _find_objects_without_sections(file: InputFile, indexes: Collection[int]) -> Iterator[str]:
    """Yield those units `indexes` of `file` that lack `-ffunction-sections`, and so use `.text`."""
    if not indexes:
        return
    data = map_file(file.path)
    members = (
        units.resolve_archive_members(file.path, data)
        if file.is_archive
        else [units.ResolvedMember(file.path, file.path, data)]
    )
    for index, (name, _, content) in enumerate(members):
        if index in indexes and content.startswith(elf.MAGIC_ELF64_LSB):
            sections = elf.ElfFile(content).get_sections(".text")
            if any(section.name == ".text" and section.data for section in sections):
                yield name
