"""Runs the driver, and serves each of its device links from the cache or by running the linker."""

import os

from pruner.cache.file_digests import get_stat_signature
from pruner.clang_offload.device_link import DeviceLink
from pruner.clang_offload.dry_run import OffloadLinkInfo
from pruner.clang_offload.interceptor import LinkerInterceptor
from pruner.engine import tool_output
from pruner.engine.action_cache import NOT_COVERED
from pruner.engine.context import Context
from pruner.engine.factory import create_action_runner, warn_if_outside_allocation
from pruner.engine.failures import TaskFailedError
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Artifact
from pruner.engine.task import ImageLabel
from pruner.invocation.classification import Invocation
from pruner.toolchain import output_files
from pruner.util.processes import CapturedOutput, ProcessResult


class LinkExecutor:
    def __init__(self, link_info: OffloadLinkInfo, context: Context) -> None:
        warn_if_outside_allocation(context)
        self._link_info = link_info
        self._context = context
        self._runner, self._scheduler = create_action_runner(context, link_info.output)
        self._links: list[DeviceLink] = []

    def run_driver(self, invocation: Invocation) -> int:
        """Run `invocation` and return its exit status. An interrupted link leaves no output."""
        context, output = self._context, self._link_info.output
        initial_signature = get_stat_signature(output)
        interceptor = LinkerInterceptor(
            self._link_info, self._run_device_link, self._runner.action_cache.keys, context
        )
        try:
            status = interceptor.run_driver(invocation).exit_status
        except BaseException:
            context.processes.kill_children()
            if get_stat_signature(output) != initial_signature:
                output_files.remove_output(output, ())
            raise
        finally:
            self._scheduler.close()
        # A driver that fails may leave device links running.
        context.processes.kill_children()
        self._flush_cache()
        return status

    async def _run_device_link(self, link: DeviceLink) -> ProcessResult:
        """Write the image of `link` where the driver expects it, and return the linker's result."""
        self._links.append(link)
        label = ImageLabel(self._link_info.output, link.architecture, device=link.architecture)
        try:
            if link.uncacheable_reason:
                stdout, output, *_ = await self._runner.run_action(link.action, label)
                return ProcessResult(0, output._replace(stdout=os.fsdecode(stdout.read())))
            image, output, *_ = await self._runner.get_or_run_action(link.action, label)
        except TaskFailedError as failure:
            return _restore_driver_paths(failure, link)
        self._context.workspace.write_file(link.output, image.read())
        # The result is stored in parallel with the host link.
        self._context.loop.create_background_task(self._runner.action_cache.flush())
        inputs = walk.find_nodes(Artifact, link.action)
        return ProcessResult(0, tool_output.format_for_display(output, inputs, link.architecture))

    def _flush_cache(self) -> None:
        """Store the pending results, and warn about the links that were not cached."""
        context, action_cache = self._context, self._runner.action_cache
        self._runner.build_log.save_build(
            {link.architecture: link.action for link in self._links if not link.uncacheable_reason}
        )
        context.loop.run_until_complete(context.loop.create_task(action_cache.flush()))
        reason = next(filter(None, (link.uncacheable_reason for link in self._links)), "")
        if reason and context.cache.is_enabled:
            context.count_disabled_optimization(NOT_COVERED)
            action_cache.store_failure_reason = reason
        action_cache.warn_if_not_stored()


def _restore_driver_paths(failure: TaskFailedError, link: DeviceLink) -> ProcessResult:
    """Return the result of `failure` with the driver's file names in place of the task's."""
    if link.uncacheable_reason:
        return failure.result
    task, output = failure.task, failure.result.output
    inputs = [node.unit for node in link.action.inputs if isinstance(node, Artifact)]
    for paths in zip([*task.inputs, task.output], [*inputs, link.output], strict=True):
        # clang-nvlink-wrapper names its temporary files after the stems of these paths.
        stems = [f"{os.path.splitext(path)[0]}-" for path in paths]
        for task_name, driver_name in (paths, stems):
            output = CapturedOutput(*(text.replace(task_name, driver_name) for text in output))
    return failure.result._replace(output=output)
