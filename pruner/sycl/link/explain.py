"""Describes the plan of a link for `pruner explain`, without linking.

In commands, a file that exists only during the link is shown in angle brackets.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from pruner.engine.context import Context
from pruner.engine.failures import TaskFailedError
from pruner.engine.graph import nodes, walk
from pruner.engine.graph.nodes import Action, InputArg, Node
from pruner.engine.task import TaskLabel
from pruner.errors import FallbackError
from pruner.invocation.classification import Invocation
from pruner.sycl.link import passes
from pruner.sycl.link.cache_entries import PIPELINE_ENTRY
from pruner.sycl.link.device_libraries import DeviceLibraryLink
from pruner.sycl.link.missing_kernels import planned
from pruner.sycl.link.missing_kernels.model import MissingKernels
from pruner.sycl.link.plan.model import Plan
from pruner.sycl.link.plan_executor import PlanExecutor
from pruner.sycl.nodes import (
    GeneratedFile,
    HostCommand,
    HostFiles,
    IfMemberExtracted,
    ImageList,
    ImagePlaceholder,
    MemberId,
    PayloadArchive,
    Pipeline,
    WrapperObject,
    find_pipelines,
)
from pruner.util.files import WORKSPACE

if TYPE_CHECKING:
    from pruner.sycl.kernel_gc.report import LeanExplanation

_NOT_EXTRACTED = ("untaken", "the linker leaves it in its archive, so its kernels get no image")

type Command = list[str]


class UnitExplanation(NamedTuple):
    unit: str
    target: str
    verdict: str
    reason: str


class PipelineExplanation(NamedTuple):
    name: str
    target: str
    cache_status: str
    commands: list[Command]


class LinkExplanation(NamedTuple):
    output: str
    units: list[UnitExplanation]
    pruned_count: int
    missing_kernels: list[MissingKernels]
    first_commands: list[Command]
    """The host commands before the first that reads a wrapper object."""
    library_commands: list[Command]
    """The commands that read only device libraries, and run once for all pipelines."""
    pipelines: list[PipelineExplanation]
    wrapper_commands: list[Command]
    last_commands: list[Command]
    lean: LeanExplanation | None = None


def explain_link(invocation: Invocation, context: Context) -> LinkExplanation:
    """Explain `invocation`. Only `llvm-nm` and trial links run, since later jobs depend on them."""
    plan = passes.make_plan(invocation, context, can_compile=False)
    executor = PlanExecutor(plan, context, is_dry_run=True)
    try:
        return context.loop.run_until_complete(
            context.loop.create_task(_explain_plan(plan, executor))
        )
    finally:
        executor.close()


async def _explain_plan(plan: Plan, executor: PlanExecutor) -> LinkExplanation:
    loop = executor.action_runner.context.loop
    resolved = pipelines = find_pipelines(*plan.wrapper_objects)
    unextracted: set[MemberId] = set()
    # With sources, the trial link needs compiles, which would write the user's files.
    if not plan.command.sources and any(
        command.kind == "trial link" for command in plan.host_commands
    ):
        # If the trial link fails, report only what is known without it.
        with suppress(TaskFailedError):
            resolved = list(await executor.resolve_deferred_nodes(pipelines))
            # The link does not need this list, so a linker that cannot give it is no fallback.
            with suppress(FallbackError):
                unextracted = await _find_unextracted_members(plan, executor)
    lean = None
    if executor.action_runner.context.settings.lean:
        from pruner.sycl.kernel_gc import report

        resolved, lean = await report.explain_lean_link(
            plan, executor.action_runner.context, resolved, unextracted
        )
    cache_statuses = await loop.gather(
        loop.create_task(_get_cache_status(pipeline, executor)) for pipeline in resolved
    )
    selected = await loop.gather(
        loop.create_task(_select_library_links(pipeline, executor)) for pipeline in pipelines
    )
    return describe_plan(plan, selected, cache_statuses, unextracted)._replace(lean=lean)


async def _find_unextracted_members(plan: Plan, executor: PlanExecutor) -> set[MemberId]:
    whole_paths = plan.inputs.find_whole_paths()
    members_with_code = (
        member for _, _, verdict, member in plan.verdicts if verdict.state != "empty"
    )
    members = {member for member in members_with_code if member.archive not in whole_paths}
    return members - await executor.find_extracted_members(members)


async def _get_cache_status(pipeline: Pipeline, executor: PlanExecutor) -> str:
    """Return whether the cache has the images of `pipeline`, and if not, why."""
    action_cache = executor.action_runner.action_cache
    if not executor.action_runner.context.cache.is_enabled:
        return "cache off"
    if walk.find_nodes(GeneratedFile, pipeline):
        return "not known until the first steps have run"
    if uncacheable_reason := action_cache.keys.compute_key(pipeline).uncacheable_reason:
        return f"never cached: {uncacheable_reason}"
    if await action_cache.get_result(
        PIPELINE_ENTRY, lambda: action_cache.keys.compute_key(pipeline)
    ):
        return "hit"
    build_log = executor.action_runner.build_log
    return f"miss: {build_log.explain_miss(pipeline.qualified_name, pipeline)}"


async def _select_library_links(pipeline: Pipeline, executor: PlanExecutor) -> Pipeline:
    """Return `pipeline` with each device library link replaced by the action that would run."""
    for library_link in walk.find_nodes(DeviceLibraryLink, pipeline):
        if not walk.find_nodes(GeneratedFile, library_link):
            action = await library_link.select_action(
                executor.action_runner, TaskLabel(""), prefetch=False
            )
            pipeline = walk.substitute_nodes(pipeline, {library_link: action})
    return pipeline


def describe_plan(
    plan: Plan,
    pipelines: Sequence[Pipeline],
    cache_statuses: Sequence[str],
    unextracted: Collection[MemberId] = (),
) -> LinkExplanation:
    """Describe `plan` with its resolved `pipelines`, which `cache_statuses` parallels."""
    output_numbers: dict[Action, int] = {}

    def format_commands(commands: Iterable[Action | HostCommand]) -> list[Command]:
        return [
            ([command.tool] if isinstance(command, Action) else [])
            + [_format_arg(arg, command, output_numbers) for arg in command.args]
            for command in commands
        ]

    reads_wrapper = [bool(walk.find_nodes(WrapperObject, node)) for node in plan.host_commands]
    split_index = reads_wrapper.index(True) if any(reads_wrapper) else -1
    actions = walk.find_nodes(Action, *pipelines)
    library_actions = list(filter(walk.depends_only_on_libraries, actions))
    # Outputs are numbered in the order in which these arguments are evaluated.
    return LinkExplanation(
        output=plan.output,
        units=[
            UnitExplanation(unit, target, *_NOT_EXTRACTED)
            if member in unextracted and verdict.state != "empty"
            else UnitExplanation(unit, target, *verdict)
            for unit, target, verdict, member in plan.verdicts
        ],
        pruned_count=plan.pruned_count,
        missing_kernels=list(planned.find_missing_kernels(plan)),
        first_commands=format_commands(plan.host_commands[:split_index]),
        library_commands=format_commands(library_actions),
        pipelines=[
            PipelineExplanation(
                pipeline.name,
                pipeline.target,
                cache_status,
                format_commands(
                    action
                    for action in walk.find_nodes(Action, pipeline)
                    if action not in library_actions
                ),
            )
            for pipeline, cache_status in zip(pipelines, cache_statuses, strict=True)
        ],
        wrapper_commands=format_commands(
            action for node in plan.wrapper_objects for action in _list_input_actions(node)
        ),
        last_commands=format_commands(plan.host_commands[split_index:]),
    )


def _format_arg(
    arg: str | InputArg | nodes.OutputArg, command: Node, output_numbers: dict[Action, int]
) -> str:
    if isinstance(arg, str):
        return re.sub(rf"{WORKSPACE}/([\w.+-]*\w)", r"<\1>", arg)
    node = arg.node if isinstance(arg, InputArg) else command
    return f"{arg.prefix}<{_format_node(node, output_numbers)}>"


def _format_node(node: Node, output_numbers: dict[Action, int]) -> str:
    """Return the display name of the file of `node`. Action outputs are numbered from 1."""
    match node:
        case Action():
            return str(output_numbers.setdefault(node, len(output_numbers) + 1))
        case WrapperObject(action) | DeviceLibraryLink(action):
            return _format_node(action, output_numbers)
        case nodes.Artifact(role="library"):
            return "device library"
        case nodes.Artifact(unit=unit) | PayloadArchive(unit=unit):
            return unit
        case GeneratedFile(path=path):
            return os.path.basename(path)
        case IfMemberExtracted(inner):
            return f"{_format_node(inner, output_numbers)}, if the trial link takes its host code"
        case ImageList():
            return "image table"
        case HostFiles():
            return "each input, behind -kind=host"
        case ImagePlaceholder():
            return "each image"
    return type(node).__name__


def _list_input_actions(node: Node) -> list[Action]:
    """Return the actions that produce `node`, in order, except those of its image lists."""
    return [
        action
        for child in node.inputs
        if isinstance(child, Action)
        for action in (*_list_input_actions(child), child)
    ]
