"""Builds a `Plan` from the driver graph and the link's inputs, without any I/O."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from pruner.engine.graph import nodes, walk
from pruner.engine.graph.nodes import InputArg, Node
from pruner.sycl.drivers import commands
from pruner.sycl.drivers.model import DriverGraph, HostCode, UnbundledInput, split_temporary_paths
from pruner.sycl.link.inputs import deduplication
from pruner.sycl.link.inputs.model import DeviceInput, InputFile, LinkInputs, get_bundle_target
from pruner.sycl.link.placeholders import STUB_ARCHIVE, STUB_INPUTS, LinkCommand
from pruner.sycl.link.plan.model import Plan, keeps_old_output
from pruner.sycl.link.plan.pipelines import PipelinePlanner
from pruner.sycl.link.plan.selection import InputSelector
from pruner.sycl.nodes import (
    HostCommand,
    HostFiles,
    IfMemberExtracted,
    ImageList,
    MemberId,
    TrialSymbols,
    WrapperObject,
    find_image_lists,
    find_pipelines,
)
from pruner.toolchain import linker_arguments, tools
from pruner.toolchain.job_list import JobList

# Two commands that write the same file through one of these options keep their order.
_OUTPUT_OPTIONS = ("-o", "-dependency-file", "-opt-record-file", "-serialize-diagnostic-file")


def plan_link(command: LinkCommand, driver_graph: DriverGraph, inputs: LinkInputs) -> Plan:
    """Return the plan that produces the output of `command` from the needed `inputs`."""
    planner = _HostCommandPlanner(command, driver_graph, inputs)
    host_commands = _drop_unused_commands(
        [planner.add_command(args) for args in driver_graph.host_commands], driver_graph
    )
    output = (
        linker_arguments.get_output_path(
            command.expand_placeholders(driver_graph.host_commands[-1])
        )
        or driver_graph.host_commands[-1][-1]
    )
    return Plan(
        command,
        driver_graph,
        inputs,
        host_commands,
        output,
        tuple(planner.selector.list_verdicts()),
    )


def plan_compiles(command: LinkCommand, job_list: JobList) -> Plan:
    """Return a plan with only the compile jobs of `job_list`.

    Under the new driver, their objects are then read like any other input.
    """
    driver_graph, inputs = DriverGraph(job_list, [], {}), LinkInputs((), {})
    wrapper_command = job_list.linker_wrapper_command
    planner = _HostCommandPlanner(command, driver_graph, inputs)
    host_commands = tuple(
        planner.add_command(job) for job in job_list.jobs if job != wrapper_command
    )
    return Plan(
        command,
        driver_graph,
        inputs,
        host_commands,
        linker_arguments.get_output_path(wrapper_command),
    )


def _drop_unused_commands(
    host_commands: list[HostCommand], driver_graph: DriverGraph
) -> tuple[HostCommand, ...]:
    """Drop the trial link if nothing uses its result, unless its failure keeps an old output."""
    *kept, last = host_commands
    if not walk.find_nodes(TrialSymbols, last):
        kept = [host_command for host_command in kept if host_command.name != tools.OFFLOAD_DEPS]
        if not walk.find_nodes(IfMemberExtracted, last) and not keeps_old_output(driver_graph):
            kept = [host_command for host_command in kept if host_command.kind != "trial link"]
    return (*kept, last.replace(dependencies=tuple(kept)))


class _HostCommandPlanner:
    def __init__(self, command: LinkCommand, driver_graph: DriverGraph, inputs: LinkInputs) -> None:
        self.selector = InputSelector(command, driver_graph, inputs)
        self._command = command
        self._driver_graph = driver_graph
        self._inputs = inputs
        self._host_code = {file.path: file.host_code for file in inputs.files if file.host_code}
        self._host_commands: list[HostCommand] = []
        self._commands_by_path: dict[str, list[HostCommand]] = {}
        """The commands that name each temporary or output file. The first one writes it."""
        self._deduplicator = deduplication.ImageDeduplicator()

    def add_command(self, args: list[str]) -> HostCommand:
        """Convert the driver job `args` to a host command that depends on earlier ones."""
        is_link = self._driver_graph.is_link(args)
        paths = [
            path
            for path in commands.find_temporary_paths(args)
            if path not in self._driver_graph.files
        ]
        paths += [arg for option, arg in pairwise(args) if option in _OUTPUT_OPTIONS]
        earlier = [
            host_command for path in paths for host_command in self._commands_by_path.get(path, ())
        ]
        # A link shares only inputs with a trial link, so it does not depend on it.
        dependencies = [
            host_command
            for host_command in earlier
            if not (is_link and host_command.kind == "trial link")
        ]
        dependencies = list(dict.fromkeys(dependencies if paths else self._host_commands))
        host_command = HostCommand(
            tuple(self._resolve_args(args, is_link)), tuple(dependencies), "other"
        )
        if is_link:
            host_command = host_command.replace(
                kind="link" if args is self._driver_graph.host_commands[-1] else "trial link"
            )
        elif ("-cc1" in args or "-cc1as" in args) and args[-3:-1] != ["-x", "ir"]:
            host_command = host_command.replace(kind="compile")
        for path in paths:
            self._commands_by_path.setdefault(path, []).append(host_command)
        self._host_commands.append(host_command)
        return host_command

    def _resolve_args(self, args: list[str], is_link: bool) -> Iterator[str | InputArg]:
        """Yield `args` with placeholders expanded and temporary files replaced by their nodes."""
        prelinked = self._find_prelinked_members() if is_link else iter(())
        for arg in self._command.expand_placeholders(args):
            prefix, paths = split_temporary_paths(arg)
            match self._driver_graph.files.get(paths[0]) if paths else None:
                case HostCode(path) if not path.startswith(STUB_INPUTS):
                    host_code = self._inputs.files_by_path[path].host_code
                    yield InputArg("", host_code) if host_code else path
                case UnbundledInput() as placeholder:
                    yield from self._find_aot_objects(placeholder)
                case WrapperObject() as template:
                    wrapper_object = self._instantiate_wrapper_object(template, is_link)
                    if find_pipelines(wrapper_object) or self._inputs.host_files or not is_link:
                        yield InputArg(prefix, wrapper_object)
                    yield from prelinked
                case None if paths != [STUB_ARCHIVE]:
                    yield InputArg("", self._host_code[arg]) if arg in self._host_code else arg

    def _instantiate_wrapper_object(
        self, template: WrapperObject, is_for_linker: bool
    ) -> WrapperObject:
        planner = PipelinePlanner(self._driver_graph, self.selector, self._commands_by_path)

        def replace_node(node: Node) -> nodes.Replacement | None:
            if isinstance(node, ImageList):
                return [ImageList(tuple(planner.instantiate_pipelines(node.pipelines)))]
            if isinstance(node, HostFiles):
                return [HostFiles(self._inputs.host_files)]
            return None

        is_divisible = is_for_linker and len(list(find_image_lists(template))) == 1
        return walk.rewrite_graph(template, replace_node).replace(is_divisible=is_divisible)

    def _find_aot_objects(self, placeholder: UnbundledInput) -> Iterator[InputArg]:
        for _, device_inputs in self.selector.select_needed(placeholder):
            for device_input in device_inputs:
                if self._deduplicator.add_images(
                    get_bundle_target(placeholder.bundle_id), device_input.images
                ):
                    yield InputArg("", device_input.artifact)

    def _find_prelinked_members(self) -> Iterator[InputArg]:
        """Return the archived outputs of `-fsycl-link` that no symbol makes the linker extract."""
        whole_paths = self._inputs.find_whole_paths()
        archives = [
            file for file in self._inputs.list_distinct_files() if file.path not in whole_paths
        ]
        members = (
            self._make_conditional_input(device_input, archive, whole_paths)
            for archive in archives
            for device_input in archive.device_inputs
            if device_input.form == "prelinked" and not device_input.is_indexed
        )
        return (InputArg("", node) for node in dict.fromkeys(members))

    def _make_conditional_input(
        self, prelinked: DeviceInput, archive: InputFile, whole_paths: set[str]
    ) -> Node:
        """Make `prelinked` conditional on the extraction of the members with its host code.

        Members of `archive` take precedence over other inputs.
        """
        kernels = set(prelinked.artifact.kernels)

        def find_host_members(files: Sequence[InputFile]) -> list[MemberId]:
            return [
                MemberId(file.path, device_input.unit_index)
                for file in files
                for device_input in file.device_inputs
                if device_input.form != "prelinked"
                and not kernels.isdisjoint(device_input.artifact.kernels)
            ]

        members = find_host_members([archive]) or find_host_members(self._inputs.files)
        has_trial_link = any(
            host_command.kind == "trial link" for host_command in self._host_commands
        )
        if (
            not has_trial_link
            or not members
            or any(member.archive in whole_paths for member in members)
        ):
            return prelinked.artifact
        return IfMemberExtracted(prelinked.artifact, tuple(members))
