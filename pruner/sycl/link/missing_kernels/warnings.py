"""Formats the warnings about kernels that have no image in the output."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pruner.formats.host import elf
from pruner.formats.region import FormatError, map_file
from pruner.payloads import units
from pruner.payloads.units import KERNEL_NAME_PREFIXES
from pruner.sycl.link.missing_kernels import planned
from pruner.sycl.link.missing_kernels.model import MissingKernels
from pruner.sycl.link.plan.model import Plan
from pruner.targets.target_names import normalize_target
from pruner.util.text_format import format_count

_MAX_SHOWN = 3
_UNREAD_INPUT = (
    "is from an input that the linker found and pruner did not; name that on the command line"
)


def _find_kernel_names(path: str) -> frozenset[str]:
    """Return the kernel names in `path`. Host code contains each name that it can submit."""
    try:
        view = map_file(path).get_view()
    except FormatError:
        return frozenset()
    matches = (re.findall(prefix.encode() + rb"[\w$.]*", view) for prefix in KERNEL_NAME_PREFIXES)
    return frozenset(os.fsdecode(name) for names in matches for name in names)


def format_warnings(
    plan: Plan, unsupported: Sequence[MissingKernels], is_verbose: bool
) -> Iterator[str]:
    """Yield a few warnings per target and cause, or with `is_verbose` one for every unit.

    `unsupported` has the kernels that the device link omitted while it ran.
    """
    groups: dict[tuple[str, str], dict[str, list[str]]] = {}
    for missing in (*_find_linked_missing_kernels(plan), *unsupported, *_find_unread_kernels(plan)):
        kernels_by_unit = groups.setdefault((normalize_target(missing.target), missing.cause), {})
        kernels_by_unit.setdefault(missing.unit, []).extend(missing.kernels)
    limit = sys.maxsize if is_verbose else _MAX_SHOWN
    for (target, cause), kernels_by_unit in groups.items():
        # A link without missing kernels does not import the demangler.
        from pruner.util.kernel_names import format_kernel_list

        entries = list(kernels_by_unit.items())
        for unit, names in entries[:limit]:
            noun = "kernel" if len(names) == 1 else "each of the kernels"
            yield (
                f"{unit}: {noun} {format_kernel_list(names, limit)} {cause}. "
                f"It has no image for {target}, and throws if submitted there"
            )
        if omitted := entries[limit:]:
            kernel_count = format_count(sum(len(names) for _, names in omitted), "more kernel")
            yield (
                f"no image for {kernel_count} in {format_count(len(omitted), 'unit')} "
                "(PRUNER_DEBUG=1 lists them)"
            )


def _find_linked_missing_kernels(plan: Plan) -> Iterator[MissingKernels]:
    """Return the plan's missing kernels, except those of members that were not extracted."""
    candidates = list(planned.find_missing_kernels(plan))
    linked_names = (
        _find_kernel_names(plan.output)
        if any(missing.if_selected for missing in candidates)
        else frozenset()
    )
    return (
        missing
        for missing in candidates
        if not missing.if_selected or not linked_names.isdisjoint(missing.kernels)
    )


def _find_unread_kernels(plan: Plan) -> Iterator[MissingKernels]:
    """Yield the kernels in the output's `.tgtsym` that are in no input that pruner read.

    The linker copies `.tgtsym` from every object that it links, however it found the object.
    """
    files = (*plan.inputs.files, *plan.inputs.files_by_path.values())
    known_kernels = {
        name
        for file in files
        for device_input in file.device_inputs
        for name in device_input.artifact.kernels
    }
    with suppress(FormatError):
        output = elf.ElfFile(map_file(plan.output))
        if plan.host_commands[-1].kind == "link":
            for bundle_id, symbols in units.read_target_symbols(output).items():
                names = (name for name in symbols if name.startswith(KERNEL_NAME_PREFIXES))
                unread_kernels = tuple(
                    dict.fromkeys(name for name in names if name not in known_kernels)
                )
                if unread_kernels and bundle_id.startswith("sycl-"):
                    yield MissingKernels(
                        plan.output, unread_kernels, bundle_id.removeprefix("sycl-"), _UNREAD_INPUT
                    )
