"""Reports the cache status of each device link of a command, for `pruner explain`.

Only the real toolchain determines the inputs of a device link. So the driver runs as far as its
device linkers, and is stopped there.
"""

from typing import NamedTuple

from pruner.clang_offload import dry_run
from pruner.clang_offload.device_link import DeviceLink
from pruner.clang_offload.interceptor import LinkerInterceptor
from pruner.engine import miss_causes, trace
from pruner.engine.action_cache import ACTION_ENTRY
from pruner.engine.action_runner import ActionRunner
from pruner.engine.context import Context
from pruner.engine.factory import create_action_runner
from pruner.engine.graph.nodes import Artifact, InputArg, OutputArg
from pruner.engine.task import ImageLabel
from pruner.invocation.classification import Invocation
from pruner.util.processes import CapturedOutput, ProcessResult


class DeviceLinkExplanation(NamedTuple):
    architecture: str
    cache_status: str
    command: list[str]


class OffloadLinkExplanation(NamedTuple):
    output: str
    device_links: list[DeviceLinkExplanation]
    unknown_reason: str = ""
    """The reason why the device links cannot be listed, if any."""


def explain_link(invocation: Invocation, context: Context) -> OffloadLinkExplanation:
    """Return the report for `invocation`, without running a linker or writing a user's file."""
    link_info = dry_run.query_link_info(invocation, context)
    links: list[DeviceLinkExplanation] = []
    if link_info.early_side_effect:
        reason = f"its device links are not known until {link_info.early_side_effect}"
        return OffloadLinkExplanation(link_info.output, [], reason)
    runner, scheduler = create_action_runner(context, link_info.output)

    async def record_link(link: DeviceLink) -> ProcessResult:
        command = [link.action.tool, *(_format_argument(arg, context) for arg in link.action.args)]
        status = await _get_cache_status(link, link_info.output, runner)
        links.append(DeviceLinkExplanation(link.architecture, status, command))
        return ProcessResult(0, CapturedOutput())

    interceptor = LinkerInterceptor(
        link_info, record_link, runner.action_cache.keys, context, skips_host_link=True
    )
    # The driver will fail, and then remove its output.
    argv = [invocation.driver_name, *dry_run.redirect_outputs(invocation.args, context)]
    try:
        interceptor.run_driver(Invocation(argv))
    finally:
        scheduler.close()
    links.sort(key=lambda link: link.architecture)
    return OffloadLinkExplanation(link_info.output, links)


async def _get_cache_status(link: DeviceLink, output: str, runner: ActionRunner) -> str:
    if not runner.context.cache.is_enabled:
        return "cache off"
    if link.uncacheable_reason:
        return f"never cached: {link.uncacheable_reason}"
    cache = runner.action_cache
    if await cache.get_result(ACTION_ENTRY, lambda: cache.keys.compute_key(link.action)):
        return "hit"
    label = ImageLabel(output, link.architecture, device=link.architecture)
    if miss_causes.is_miss_from_kernel_names(link.action, label, cache, runner.context):
        return f"miss: {trace.KERNEL_NAMES_CHANGED}, which contain a source's inode and line"
    return f"miss: {runner.build_log.explain_miss(link.architecture, link.action)}"


def _format_argument(arg: object, context: Context) -> str:
    """Return `arg` as text. A file that exists only during the link is in angle brackets."""
    if isinstance(arg, OutputArg):
        return "<image>"
    if isinstance(arg, InputArg) and isinstance(arg.node, Artifact):
        arg = arg.node.unit
    relative_path = str(arg).removeprefix(f"{context.workspace.root}/")
    return relative_path if relative_path == str(arg) else f"<{relative_path}>"
