"""Runs the device link: builds or loads the host objects of a plan's wrapper objects."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from pruner.engine import tool_output, trace
from pruner.engine.action_cache import ACTION_ENTRY, SavedWork
from pruner.engine.action_runner import ActionRunner
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Artifact
from pruner.engine.keys import CacheKey
from pruner.engine.task import ActionResult, TaskLabel
from pruner.sycl.link.cache_entries import LINK_ENTRY, LinkMetadata, PipelineOutcome
from pruner.sycl.link.missing_kernels.model import MissingKernels, make_unit_lookup
from pruner.sycl.nodes import WrapperObject, find_pipelines
from pruner.util.processes import CapturedOutput

_WRAPPER_LABEL = TaskLabel(trace.WRAPPER_OBJECT_UNIT)

_LinkResults = tuple[list[list[ActionResult]], list[PipelineOutcome]]
"""The results of each wrapper object, and the outcome of each pipeline."""


class DeviceOutput(NamedTuple):
    objects: list[list[Artifact]]
    """The host objects of each wrapper object."""
    missing_kernels: list[MissingKernels]
    dropped_kernels: set[str]
    """The dead kernels that a lean link removed."""


async def run_device_link(
    wrapper_objects: Sequence[WrapperObject], runner: ActionRunner
) -> DeviceOutput:
    """Build `wrapper_objects`, or load them from the cache, and print the tools' output."""
    objects, outcomes = await _load_cached_objects(wrapper_objects, runner) or await _build_objects(
        wrapper_objects, runner
    )
    write_output, missing_kernels = runner.context.reporter.write_output, []
    for pipeline, outcome in zip(find_pipelines(*wrapper_objects), outcomes, strict=True):
        if any(outcome["log"]):
            write_output(
                tool_output.format_for_display(
                    CapturedOutput(*outcome["log"]), walk.find_payloads(pipeline), pipeline.name
                )
            )
        if outcome["unsupported_kernels"]:
            find_unit = make_unit_lookup(pipeline)
            for kernel, cause in outcome["unsupported_kernels"].items():
                missing_kernels.append(
                    MissingKernels(find_unit(kernel), (kernel,), pipeline.target, cause)
                )
    for result in (result for results in objects for result in results):
        write_output(tool_output.format_for_display(result.log, (), _WRAPPER_LABEL.unit))
    artifacts = [[result.artifact for result in results] for results in objects]
    return DeviceOutput(
        artifacts,
        missing_kernels,
        {name for outcome in outcomes for name in outcome["dropped_kernels"]},
    )


def _compute_link_key(wrapper_objects: Sequence[WrapperObject], runner: ActionRunner) -> CacheKey:
    return CacheKey.combine(
        [CacheKey(), *map(runner.action_cache.keys.compute_key, wrapper_objects)]
    )


async def _load_cached_objects(
    wrapper_objects: Sequence[WrapperObject], runner: ActionRunner
) -> _LinkResults | None:
    """Return the cached results of `wrapper_objects`, or None if any entry is missing."""
    loop = runner.context.loop
    manifest = await runner.action_cache.get_result(
        LINK_ENTRY, partial(_compute_link_key, wrapper_objects, runner)
    )
    if manifest is None:
        return None
    loaded = await loop.gather(
        loop.gather(map(runner.load_result, names)) for names in manifest.metadata["objects"]
    )
    if any(None in results for results in loaded):
        return None
    objects = [list(filter(None, results)) for results in loaded]
    outcomes = manifest.metadata["outcomes"]
    saved_costs: list[SavedWork] = [
        {"seconds": result.seconds, "images": result.image_count}
        for results in objects
        for result in results
    ]
    runner.count_hit(LINK_ENTRY, _WRAPPER_LABEL, [*saved_costs, *outcomes], hits=len(outcomes))
    return objects, outcomes


async def _build_objects(
    wrapper_objects: Sequence[WrapperObject], runner: ActionRunner
) -> _LinkResults:
    # A fully cached relink does not import the modules that build images.
    from pruner.sycl.link import offload_wrapper, pipeline_executor

    loop, pipelines = runner.context.loop, find_pipelines(*wrapper_objects)
    try:
        pipeline_results = await pipeline_executor.run_pipelines(pipelines, runner)
    finally:
        runner.build_log.save_build({pipeline.qualified_name: pipeline for pipeline in pipelines})
    outcomes = [pipeline_results[pipeline][1] for pipeline in pipelines]
    images = {pipeline: images for pipeline, (images, _) in pipeline_results.items()}
    action_lists = offload_wrapper.plan_wrapper_actions(wrapper_objects, images)
    objects = await loop.gather(
        loop.gather(runner.get_or_run_action(action, _WRAPPER_LABEL) for action in actions)
        for actions in action_lists
    )

    def make_manifest() -> LinkMetadata:
        names = [
            [
                runner.action_cache.keys.compute_key(action).get_entry_name(ACTION_ENTRY)
                for action in actions
            ]
            for actions in action_lists
        ]
        return {"objects": names, "outcomes": outcomes}

    runner.action_cache.put_result(
        LINK_ENTRY, partial(_compute_link_key, wrapper_objects, runner), make_manifest
    )
    return objects, outcomes
