"""Classifies the cache miss of an image by comparing it with its last local compilation.

An image is identified across links by its target, its device and its first kernel.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from pruner.cache import entry
from pruner.engine import renamed_kernels, trace
from pruner.engine.action_cache import ActionCache, EntryKind
from pruner.engine.context import Context
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Artifact, compute_digest
from pruner.engine.keys import CacheKey, get_command_template
from pruner.engine.task import ActionResult, ImageLabel
from pruner.formats.device import spirv
from pruner.formats.region import FormatError
from pruner.util import log


class _ImageRecord(TypedDict):
    commands: Sequence[str]
    """The fields of the combined `CacheKey` of the back end's commands."""
    inputs: Sequence[str]
    """The digest of each input."""
    code: str
    nameless: str
    """The digest of the code without its type names."""


_IMAGE_ENTRY = EntryKind[_ImageRecord]("image record")


def record_miss(
    action: Action,
    label: ImageLabel,
    result: ActionResult,
    action_cache: ActionCache,
    context: Context,
) -> trace.MissEvent:
    """Return the trace event of the image that `action` compiled. Its cause is set at the next
    flush of `action_cache`, because it depends on keys."""
    event = trace.MissEvent(label, result.seconds)
    key, inputs = _compute_image_key(action, label), walk.find_nodes(Artifact, action)
    changed_inputs = []
    # Only clang's device links have no kernels in their label. Its driver deletes their inputs.
    if not label.kernels and context.cache.is_enabled:
        previous = action_cache.get_metadata(_IMAGE_ENTRY, lambda: key)
        digests = previous["inputs"] if previous else ()
        renamed_kernels.store_inputs(inputs, digests, context.cache)
        if context.settings.trace:
            changed_inputs = renamed_kernels.load_changed_inputs(inputs, digests, context.cache)

    def make_record() -> _ImageRecord:
        templates = map(get_command_template, (*label.earlier_actions, action))
        # Prefer SPIR-V, because bitcode also changes with the other units of the link.
        code = [result.artifact] if result.artifact.suffix == ".spv" else inputs
        record: _ImageRecord = {
            "commands": CacheKey.combine(map(action_cache.keys.compute_command_key, templates)),
            "inputs": [artifact.digest for artifact in inputs],
            "code": entry.compute_digest(*(artifact.digest for artifact in code)),
            "nameless": entry.compute_digest(*map(_compute_nameless_digest, code)),
        }
        event.cause = _classify_miss(record, action_cache.get_metadata(_IMAGE_ENTRY, lambda: key))
        if event.cause == trace.CODE_CHANGED and renamed_kernels.differ_only_in_names(
            changed_inputs
        ):
            event.cause = trace.KERNEL_NAMES_CHANGED
        name = min(label.kernels, default=label.unit)
        log.write_record("miss cause", action.name, name, label.device, event.cause)
        event.digests = (
            entry.compute_digest(*record["commands"], record["code"])[:16],
            entry.compute_digest(*record["commands"], record["nameless"])[:16],
        )
        return record

    action_cache.put_metadata(_IMAGE_ENTRY, lambda: key, make_record)
    return event


def is_miss_from_kernel_names(
    action: Action, label: ImageLabel, action_cache: ActionCache, context: Context
) -> bool:
    """Return True if `action` differs from its last run only in the names of OpenMP kernels."""
    previous = action_cache.get_metadata(_IMAGE_ENTRY, lambda: _compute_image_key(action, label))
    command_key = action_cache.keys.compute_command_key(get_command_template(action))
    if not previous or CacheKey(*previous["commands"]) != CacheKey.combine([command_key]):
        return False
    inputs = walk.find_nodes(Artifact, action)
    return renamed_kernels.differ_only_in_names(
        renamed_kernels.load_changed_inputs(inputs, previous["inputs"], context.cache)
    )


def _compute_image_key(action: Action, label: ImageLabel) -> CacheKey:
    name = min(label.kernels, default=label.unit)
    return CacheKey(inputs=entry.compute_digest(action.name, label.target, label.device, name))


def _classify_miss(current: _ImageRecord, previous: _ImageRecord | None) -> str:
    if (key := CacheKey(*current["commands"])).uncacheable_reason:
        return trace.NOT_CACHED
    if not previous:
        return trace.NEW
    if key != (previous_key := CacheKey(*previous["commands"])):
        return trace.FLAGS_CHANGED if key.tools == previous_key.tools else trace.TOOLS_CHANGED
    if current["nameless"] != previous["nameless"]:
        return trace.CODE_CHANGED
    if current["code"] != previous["code"]:
        return trace.TYPE_NAMES_CHANGED
    return trace.EVICTED if current["inputs"] == previous["inputs"] else trace.METADATA_CHANGED


def _compute_nameless_digest(code: Artifact) -> str:
    if code.suffix == ".spv":
        with suppress(FormatError):
            return compute_digest(spirv.strip_type_names(code.read()))
    return code.digest
