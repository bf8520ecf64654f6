"""Serializes the JSON report of `pruner audit`, which `audit.schema.json` describes."""

from collections.abc import Sequence

from pruner.audit.model import Code, Inventory, Problem, Unit
from pruner.audit.reports.grouping import Group
from pruner.audit.reports.savings import Saving
from pruner.cli.serializers import JsonObject
from pruner.formats.device.module import Kernel
from pruner.util.kernel_names import get_source_function
from pruner.util.text_format import demangle_symbol


def serialize_inventory(
    inventory: Inventory, savings: Sequence[Saving], groups: Sequence[Group] | None
) -> JsonObject:
    """Return the report. It has no `groups` key if `groups` is None."""
    document: JsonObject = {
        "version": 1,
        "units": list(map(_serialize_unit, inventory.units)),
        "problems": list(map(serialize_problem, inventory.problems)),
        "savings": list(map(_serialize_saving, savings)),
    }
    if groups is not None:
        document["groups"] = list(map(_serialize_group, groups))
    return document


def serialize_problem(problem: Problem) -> JsonObject:
    return {"location": problem.location, "file": problem.file, "cause": problem.cause}


def _serialize_unit(unit: Unit) -> JsonObject:
    return {
        "location": unit.location,
        "file": unit.file,
        "type": unit.type,
        "size": unit.size,
        "role": unit.role,
        "holding": unit.holding,
        "lost_kernels": unit.lost_kernels,
        "codes": list(map(_serialize_code, unit.codes)),
    }


def _serialize_code(code: Code) -> JsonObject:
    return {
        "stage": code.stage,
        "kind": code.kind,
        "target": code.target,
        "format": code.format,
        "size": code.size,
        "digest": code.digest,
        "state": code.state,
        "reason": code.reason,
        "kernels": list(map(_serialize_kernel, code.kernels)),
        "openmp_runtime": code.openmp_runtime,
        "devices": [
            {"target": device.target, "size": device.size, "copy_of": device.copy_of}
            for device in code.devices
        ],
        "options": code.options,
        "imports": code.imports,
        "exports": code.exports,
        "bodies_unread": code.disassembly_error,
        "packed_for": code.kpack_library,
    }


def _serialize_kernel(kernel: Kernel) -> JsonObject:
    return {
        "symbol": kernel.symbol,
        "name": demangle_symbol(kernel.symbol),
        "function": get_source_function(kernel.symbol),
        "sub_group_size": kernel.sub_group_size,
        "aspects": kernel.aspects,
    }


def _serialize_saving(saving: Saving) -> JsonObject:
    return {
        "name": saving.name,
        "size": saving.size,
        "estimated": saving.estimated,
        "step": saving.step,
    }


def _serialize_group(group: Group) -> JsonObject:
    return {
        "name": group.name,
        "size": group.size,
        "estimated": group.estimated,
        "children": list(map(_serialize_group, group.children)),
    }
