"""Serializes the result of `pruner explain` as JSON."""

from typing import TYPE_CHECKING

from pruner.clang_offload.explain import OffloadLinkExplanation
from pruner.cli.serializers import JsonObject
from pruner.cli.serializers.compiles import serialize_compile
from pruner.errors import FallbackError
from pruner.sycl.compile.explain import CompileExplanation
from pruner.sycl.link.explain import LinkExplanation

if TYPE_CHECKING:
    from pruner.sycl.kernel_gc.report import LeanExplanation

type Explanation = (
    LinkExplanation | OffloadLinkExplanation | CompileExplanation | FallbackError | str
)
"""A plan, the cause of a fallback, or the reason why the command is passed through."""


def serialize_explanation(explanation: Explanation) -> JsonObject:
    match explanation:
        case LinkExplanation():
            return {"version": 1, "action": "prune", **_serialize_sycl_link(explanation)}
        case OffloadLinkExplanation():
            return {"version": 1, "action": "cache", **_serialize_offload_link(explanation)}
        case CompileExplanation(output, record):
            return {
                "version": 1,
                "action": "compile",
                "output": output,
                **serialize_compile(record),
            }
    action = "fallback" if isinstance(explanation, FallbackError) else "pass"
    return {"version": 1, "action": action, "reason": str(explanation)}


def _serialize_sycl_link(link: LinkExplanation) -> JsonObject:
    return {
        "output": link.output,
        "units": [
            {"unit": unit, "target": target, "verdict": verdict, "reason": reason}
            for unit, target, verdict, reason in link.units
        ],
        "units_pruned": link.pruned_count,
        "lost_kernels": [
            {
                "unit": missing.unit,
                "kernels": missing.kernels,
                "target": missing.target,
                "cause": missing.cause,
                "if_selected": missing.if_selected,
            }
            for missing in link.missing_kernels
        ],
        "first_steps": link.first_commands,
        "library_jobs": link.library_commands,
        "batches": [
            {"name": name, "target": target, "cache": cache_status, "jobs": commands}
            for name, target, cache_status, commands in link.pipelines
        ],
        "wrapper_jobs": link.wrapper_commands,
        "last_steps": link.last_commands,
        **({"lean": _serialize_lean_link(link.lean)} if link.lean else {}),
    }


def _serialize_lean_link(lean: LeanExplanation) -> JsonObject:
    return {
        "kernels": lean.kernel_count,
        "dead_kernels": lean.dead_kernels,
        "why_all_are_kept": lean.keep_all_reason,
        "units_without_sections": lean.objects_without_sections,
        **({"why_some_are_kept": lean.keep_reasons} if lean.keep_reasons else {}),
    }


def _serialize_offload_link(link: OffloadLinkExplanation) -> JsonObject:
    return {
        "output": link.output,
        "device_links": [
            {"architecture": architecture, "cache": cache_status, "command": command}
            for architecture, cache_status, command in link.device_links
        ],
        "unknown": link.unknown_reason,
    }
