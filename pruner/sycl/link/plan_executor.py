"""Executes a plan: each host command when it is ready, and the device link on demand."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pruner.cache.file_digests import get_stat_signature
from pruner.engine import failures
from pruner.engine.context import Context
from pruner.engine.factory import create_action_runner
from pruner.engine.failures import TaskFailedError
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Artifact, Node
from pruner.engine.task import Task, TaskLabel
from pruner.errors import CommandFailedError
from pruner.invocation.response_files import expand_response_files
from pruner.sycl.drivers import host_files
from pruner.sycl.drivers.model import split_temporary_paths
from pruner.sycl.link import device_link
from pruner.sycl.link.missing_kernels.model import MissingKernels
from pruner.sycl.link.plan.model import Plan, keeps_old_output
from pruner.sycl.nodes import (
    CompiledPayload,
    GeneratedFile,
    HostCommand,
    IfMemberExtracted,
    MemberId,
    WrapperObject,
)
from pruner.sycl.ocloc import ocloc_commands
from pruner.toolchain import linker_arguments, output_files
from pruner.util.event_loop import Future
from pruner.util.processes import STDERR, STDOUT, CapturedOutput, ProcessResult
from pruner.util.text_format import escape_control_characters

if TYPE_CHECKING:
    from pruner.sycl.compile.link_sources import LinkSources
    from pruner.sycl.kernel_gc.lean_link import LeanLink

_COLOR_OPTIONS = ("color-diagnostics", "diagnostics-color")


class PlanExecutor:
    def __init__(
        self, plan: Plan, context: Context, is_dry_run: bool = False, lean: LeanLink | None = None
    ) -> None:
        """With `is_dry_run`, print nothing, and write no user file in the trial link."""
        self._is_dry_run = is_dry_run
        self._plan = plan
        self._context = context
        is_verbose = "-v" in plan.command.option_names and not is_dry_run
        self.action_runner, self._scheduler = create_action_runner(
            context, plan.output, plan.driver_graph.job_limit, is_verbose
        )
        self._action_cache = self.action_runner.action_cache
        self._action_cache.keys.uses_option_allowlist = True
        self.action_runner.assign_worker = ocloc_commands.assign_worker
        self._lean = lean
        self._command_futures: dict[HostCommand, Future[tuple[Task, ProcessResult]]] = {}
        self._units_by_path: dict[str, str] = {}
        """The user's file that corresponds to each temporary input of a host command."""
        self._unsupported_kernels: list[MissingKernels] = []

    def run(self) -> list[MissingKernels]:
        """Run the plan, and return the kernels that their target cannot run.

        Raise an exception from `pruner.errors`, or OSError.
        """
        loop, initial_signature = self._context.loop, get_stat_signature(self._plan.output)
        try:
            loop.run_until_complete(loop.create_task(self._run_commands()))
        except BaseException as error:
            self._context.processes.kill_children()
            reported_error = (
                self._report_failure(error) if isinstance(error, TaskFailedError) else error
            )
            if get_stat_signature(
                self._plan.output
            ) != initial_signature or self._is_old_output_removed(error):
                self._remove_output()
            if isinstance(reported_error, CommandFailedError):
                self.close()
                loop.run_until_complete(loop.create_task(self._action_cache.flush()))
                raise reported_error from None
            raise
        finally:
            self.close()
        self._action_cache.warn_if_not_stored()
        return self._unsupported_kernels

    def close(self) -> None:
        self._scheduler.close()

    async def resolve_deferred_nodes[N: Node](self, roots: Sequence[N]) -> Sequence[N]:
        """Return `roots` with each node that depends on a host command replaced by its result."""
        deferred_nodes = [
            *walk.find_nodes(GeneratedFile, *roots),
            *walk.find_nodes(IfMemberExtracted, *roots),
        ]
        replacements = {node: await self._resolve_node(node) for node in deferred_nodes}
        return (
            [walk.rewrite_graph(root, replacements.get) for root in roots]
            if deferred_nodes
            else roots
        )

    async def find_extracted_members(self, candidates: set[MemberId]) -> set[MemberId]:
        """Return the `candidates` that the trial link extracts from their archives."""
        from pruner.sycl.link import archive_members

        trial_link = next(
            command for command in self._plan.host_commands if command.kind == "trial link"
        )
        return await archive_members.find_extracted_members(
            await self._wait_for_success(trial_link), candidates, self._context
        )

    async def _run_commands(self) -> None:
        if self._lean:
            self._lean.start_analysis(self._wait_for_success)
        # Report diagnostics, and the first failure, in the driver's order.
        for future in [self._start_command(command) for command in self._plan.host_commands]:
            task, result = await future
            log = result.output
            for path, unit in self._units_by_path.items():
                log = CapturedOutput(
                    *(text.replace(path, escape_control_characters(unit)) for text in log)
                )
            self._context.reporter.write_output(log)
            if result.exit_status:
                raise TaskFailedError(task, result)
        await self._action_cache.flush()

    def _start_command(self, command: HostCommand) -> Future[tuple[Task, ProcessResult]]:
        if command not in self._command_futures:
            self._command_futures[command] = self._context.loop.create_task(
                self._run_command(command)
            )
        return self._command_futures[command]

    async def _run_command(self, command: HostCommand) -> tuple[Task, ProcessResult]:
        loop, option_names = self._context.loop, self._plan.command.option_names
        argv_task = loop.create_task(self._build_argv(command))
        await loop.gather(
            [
                loop.create_task(self._wait_for_success(dependency))
                for dependency in command.dependencies
            ]
        )
        argv, is_compile = await argv_task, command.kind == "compile"
        if self._sources and self._sources.has_job(argv):
            return Task(argv, TaskLabel(argv[-1]), command), await self._sources.wait_for_job(argv)
        has_color = is_compile and argv[1] == "-cc1" and self._context.reporter.has_color
        if has_color and not any(name.endswith(_COLOR_OPTIONS) for name in option_names):
            argv.insert(2, "-fcolor-diagnostics")
        task = Task(argv, TaskLabel(argv[-1] if is_compile else self._plan.output), command)
        # The link may write to stdout. Capture stderr only to reorder it or to rewrite paths.
        task.captured = (STDERR,) if is_compile or self._units_by_path else ()
        if self._is_dry_run:
            task.captured = (STDOUT, STDERR)
            if command.kind == "trial link":
                args = linker_arguments.remove_output_options(expand_response_files(argv[1:]))
                task.argv = [argv[0], *args, "-o", linker_arguments.get_output_path(argv)]
        if (
            self._lean
            and command.kind == "trial link"
            and await self._lean.replace_trial_link(argv)
        ):
            return task, ProcessResult(0, CapturedOutput())
        lean = self._lean if command.kind == "link" else None
        if lean:
            task.argv += lean.write_note_objects()
        future = loop.create_task(self._scheduler.run_task(task))
        if command is self._plan.host_commands[-1] and self._plan.wrapper_objects:
            if lean:
                # Clean up first, since a lean link may run again and create new files.
                await self._flush_and_remove_temporary_files(argv)
            else:
                loop.create_background_task(self._flush_and_remove_temporary_files(argv))
        result = await future
        if lean and not result.exit_status:
            await lean.verify_host_link()
        if command.kind == "link" and not result.exit_status:
            output_files.rewrite_depfile(argv, self._context.workspace.root, self._units_by_path)
        return task, result

    @cached_property
    def _sources(self) -> LinkSources | None:
        """The compiles of the command's SYCL sources, which start on first access."""
        command, workspace = self._plan.command, self._context.workspace
        if self._is_dry_run or not command.sources:
            return None
        from pruner.sycl.compile.link_sources import LinkSources

        jobs = [
            [workspace.resolve_paths(str(arg)) for arg in host_command.args]
            for host_command in self._plan.host_commands
            if all(isinstance(arg, str) for arg in host_command.args)
        ]
        output, option_names = self._plan.output, command.option_names
        return LinkSources(self._context, self._scheduler, jobs, output, option_names)

    async def _wait_for_success(self, command: HostCommand) -> list[str]:
        """Wait for `command` and return its argv. Raise TaskFailedError if it fails."""
        task, result = await self._start_command(command)
        if result.exit_status:
            raise TaskFailedError(task, result)
        return task.argv

    async def _flush_and_remove_temporary_files(self, argv: list[str]) -> None:
        # The host link uses one CPU, so this concurrent work adds no wall time.
        await self._action_cache.flush()
        self._context.workspace.remove_unused_files(argv)

    async def _build_argv(self, command: HostCommand) -> list[str]:
        workspace, argv = self._context.workspace, [""]
        for arg in command.args:
            if isinstance(arg, str):
                argv.append(host_files.prepare_argument(arg, argv[-1], workspace))
                continue
            for artifact in await self._resolve_node(arg.node):
                assert isinstance(artifact, Artifact)
                path = workspace.materialize_artifact(artifact)
                argv.append(arg.prefix + path)
                if artifact.unit:
                    self._units_by_path[path] = artifact.unit
        return argv[1:]

    async def _resolve_node(self, node: Node) -> Sequence[Node]:
        """Return the nodes that replace `node`, after running the commands that determine them."""
        workspace = self._context.workspace
        match node:
            case WrapperObject():
                return (await self._device_link)[node]
            case GeneratedFile(path):
                await self._wait_for_success(self._find_writer(path))
                unit = node.unit if isinstance(node, CompiledPayload) else ""
                return [
                    workspace.import_file(workspace.resolve_paths(path), "payload").replace(
                        unit=unit
                    )
                ]
            case IfMemberExtracted(inner, members):
                return [] if (await self._extracted_members).isdisjoint(members) else [inner]
        return [node]

    def _find_writer(self, path: str) -> HostCommand:
        """Return the command that writes the temporary file `path`: the first that names it."""
        command_args = (
            (command, arg) for command in self._plan.host_commands for arg in command.args
        )
        return next(
            command
            for command, arg in command_args
            if isinstance(arg, str) and path in split_temporary_paths(arg)[1]
        )

    @cached_property
    def _device_link(self) -> Future[dict[WrapperObject, list[Artifact]]]:
        """The task that builds all wrapper objects, which share a cache entry and deduplication."""

        async def build_wrapper_objects() -> dict[WrapperObject, list[Artifact]]:
            wrapper_objects = self._plan.wrapper_objects
            resolved = await self.resolve_deferred_nodes(wrapper_objects)
            if self._lean:
                resolved = await self._lean.mark_dead_kernels(resolved)
            objects, self._unsupported_kernels, dropped = await device_link.run_device_link(
                resolved, self.action_runner
            )
            if self._lean:
                self._lean.dropped_kernels = dropped
            return dict(zip(wrapper_objects, objects, strict=True))

        return self._context.loop.create_task(build_wrapper_objects())

    @cached_property
    def _extracted_members(self) -> Future[set[MemberId]]:
        conditions = walk.find_nodes(IfMemberExtracted, self._plan.host_commands[-1])
        candidates = {member for condition in conditions for member in condition.members}
        return self._context.loop.create_task(self.find_extracted_members(candidates))

    def _report_failure(self, error: TaskFailedError) -> CommandFailedError:
        node = error.task.node
        if (
            isinstance(node, HostCommand)
            and node.kind == "compile"
            and error.result.exit_status == 1
        ):
            # Like the driver, add nothing to the compiler's own diagnostics.
            return CommandFailedError("")
        return failures.report_failure(error, self._context)

    def _is_old_output_removed(self, error: BaseException) -> bool:
        """Return True if the driver would remove a previous output after `error`."""
        if not isinstance(error, TaskFailedError):
            return False
        return error.task.node is self._plan.host_commands[-1] or not keeps_old_output(
            self._plan.driver_graph
        )

    def _remove_output(self) -> None:
        user_args = (*self._plan.command.linker_args, *self._plan.command.sources)
        inputs = [value for name, value in linker_arguments.parse_options(user_args) if not name]
        output_files.remove_output(self._plan.output, inputs)
