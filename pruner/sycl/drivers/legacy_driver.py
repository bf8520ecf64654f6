"""The legacy offload driver, which runs each device job itself. Converts its job list to a graph.

The first job that names a temporary file writes it. Unbundling, `llvm-foreach` and table edits only
rename files, so they produce no action. The graph has each wrapper object with the pipelines of its
images, and the host commands.
"""

import os
from itertools import pairwise

from pruner.engine.context import Context
from pruner.engine.graph.nodes import Action, InputArg, Node
from pruner.errors import FallbackError
from pruner.sycl.drivers import commands, icpx_2024
from pruner.sycl.drivers.model import (
    DeviceLibrary,
    DriverGraph,
    HostCode,
    InputPlaceholder,
    OffloadDriver,
    UnbundledForm,
    UnbundledInput,
)
from pruner.sycl.link.inputs.model import LinkInputs
from pruner.sycl.link.placeholders import STUB_ARCHIVE
from pruner.sycl.nodes import (
    IMAGE_PLACEHOLDER,
    GeneratedFile,
    HostFiles,
    ImageList,
    Pipeline,
    WrapperObject,
)
from pruner.toolchain import tools
from pruner.toolchain.job_list import JobList
from pruner.util.files import WORKSPACE


class _ImageColumn(Node):
    """The image column of the file table from `split`, after the actions up to `back_end`."""

    split: Action
    back_end: Action | None


_DEVICE_OUTPUT_TYPES = (Action, _ImageColumn, Pipeline, WrapperObject)
_DEVICE_LINK_TOOLS = (tools.LLVM_LINK, tools.SYCL_POST_LINK, tools.SPIRV_TO_IR_WRAPPER)
_FORMS: dict[str, UnbundledForm] = {"o": "object", "aoo": "each member", "a": "packed archive"}
_UNBUNDLER_OPTIONS = (
    r"-((type|targets|input|output|base-temp-dir)=.*|unbundle|allow-missing-\w+|verbose)"
)
_FOREACH_OPTIONS = r"--((in|out)-(file-list|replace)|out-ext|out-dir|jobs)=.*"


class LegacyDriver(OffloadDriver):
    input_forms = ("bundled", "aot object")
    needs_compiled_sources = False
    lists_implicit_inputs = True
    matches_targets_independently = False

    def get_linker_command(self, job_list: JobList) -> list[str] | None:
        return build_driver_graph(job_list).linker_command

    def build_graph(
        self, job_list: JobList, inputs: LinkInputs, context: Context
    ) -> tuple[DriverGraph, LinkInputs]:
        return build_driver_graph(job_list), inputs


def build_driver_graph(job_list: JobList) -> DriverGraph:
    """Return the graph of `job_list`. Raise FallbackError at a job that is not understood."""
    builder = _GraphBuilder()
    for argv in job_list.jobs:
        builder.add_job(argv)
    nodes = builder.nodes
    outputs = (path for path, node in nodes.items() if isinstance(node, _DEVICE_OUTPUT_TYPES))
    commands.validate_outputs_are_read(job_list.jobs, outputs)
    host_paths = {
        path for argv in builder.host_commands for path in commands.find_temporary_paths(argv)
    }
    files = {
        path: node
        for path, node in nodes.items()
        if path in host_paths and not isinstance(node, GeneratedFile)
    }
    types = set(map(type, files.values()))
    if WrapperObject not in types or not types <= {WrapperObject, UnbundledInput, HostCode}:
        raise FallbackError("unknown-job", "the driver's jobs contain no known device link")
    return DriverGraph(job_list, builder.host_commands, files, builder.job_limit)


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        """The content of each temporary file, by path."""
        self.host_commands: list[list[str]] = []
        self.job_limit = 0

    def add_job(self, argv: list[str]) -> None:
        tool = os.path.basename(argv[0])
        inputs = list(self._find_inputs(argv).values())
        if tool == "clang-offload-packager":
            raise commands.make_unknown_job_error(argv)
        if tool == tools.OFFLOAD_BUNDLER and "-unbundle" in argv:
            self._add_unbundler_job(argv)
        elif tool == "llvm-foreach":
            self._add_foreach_job(argv)
        elif tool == "file-table-tform":
            self._add_table_edit(argv)
        elif tool == tools.OFFLOAD_WRAPPER:
            self._add_wrapper_job(argv)
        elif tool in _DEVICE_LINK_TOOLS or any(isinstance(node, _ImageColumn) for node in inputs):
            self._add_device_job(argv)
        elif _is_wrapper_bitcode(inputs) and len(commands.find_temporary_paths(argv)) == 2:
            self._add_wrapper_compile(argv)
        else:
            self.host_commands.append(argv)
            for path in commands.find_temporary_paths(argv):
                self.nodes.setdefault(path, GeneratedFile(path))

    def _add_unbundler_job(self, argv: list[str]) -> None:
        commands.validate_arguments(argv, _UNBUNDLER_OPTIONS)
        (file_type,), (targets,), (input_path,) = (
            commands.get_option_values(argv, f"-{name}=") for name in ("type", "targets", "input")
        )
        if input_path in self.nodes and input_path != STUB_ARCHIVE:
            raise commands.make_unknown_job_error(argv)
        outputs = commands.get_option_values(argv, "-output=")
        for bundle_id, path in zip(targets.split(","), outputs, strict=True):
            if bundle_id.startswith("host-"):
                self.nodes[path] = HostCode(input_path)
            elif not bundle_id.startswith("sycl-") or file_type not in _FORMS:
                raise FallbackError("unknown-job", f"the driver unbundles {bundle_id}")
            elif file_type == "o" and icpx_2024.is_device_library(input_path):
                self.nodes[path] = DeviceLibrary(bundle_id, None, input_path)
            else:
                self.nodes[path] = UnbundledInput(bundle_id, None, input_path, _FORMS[file_type])

    def _add_foreach_job(self, argv: list[str]) -> None:
        separator_index = argv.index("--")
        foreach_argv, body = argv[:separator_index], argv[separator_index + 1 :]
        commands.validate_arguments(foreach_argv, _FOREACH_OPTIONS)
        for limit in commands.get_option_values(foreach_argv, "--jobs="):
            self.job_limit = int(limit)
        if os.path.basename(body[0]) == "file-table-tform":
            self._add_table_edit(body)
        else:
            extensions = commands.get_option_values(foreach_argv, "--out-ext=")
            self._add_device_job(body, "".join(f".{extension}" for extension in extensions))

    def _add_table_edit(self, argv: list[str]) -> None:
        edits = [arg for arg in argv[1:] if arg.startswith("-") and arg != "-o"]
        commands.validate_arguments(argv, f"-.*|{WORKSPACE}/.*")
        output, *paths = commands.find_temporary_paths(argv)
        match edits, [self.nodes.get(path) for path in paths]:
            case ["-extract=Code", "-drop_titles"], [Action(name=tools.SYCL_POST_LINK) as split]:
                self.nodes[output] = _ImageColumn(split, None)
            case ["-replace=Code,Code"], [
                Action() as split,
                _ImageColumn(column_split, Action() as back_end),
            ] if column_split == split:
                self.nodes[output] = Pipeline("", "", split, back_end)
            case ["-merge=0"], [Action() | _ImageColumn() as merged]:
                self.nodes[output] = merged
            case ["-replace=0,0", "-extract=0", "-drop_titles"], [_, Action() as replacement]:
                self.nodes[output] = replacement
            case _:
                raise commands.make_unknown_job_error(argv)

    def _add_device_job(self, argv: list[str], output_suffix: str = "") -> None:
        inputs = self._find_inputs(argv)
        split: Action | None = None
        for path, node in inputs.items():
            if isinstance(node, _ImageColumn):
                split, inputs[path] = node.split, node.back_end or IMAGE_PLACEHOLDER
            elif not isinstance(node, Action | InputPlaceholder | GeneratedFile):
                raise commands.make_unknown_job_error(argv)
        action, output = commands.make_action(argv, inputs, output_suffix)
        if split:
            self.nodes[output] = _ImageColumn(split, action)
        elif action.name == tools.SPIRV_TO_IR_WRAPPER and isinstance(
            placeholder := action.inputs[0], InputPlaceholder
        ):
            template_inputs = dict.fromkeys(inputs, IMAGE_PLACEHOLDER)
            translate, _ = commands.make_action(argv, template_inputs, ".bc")
            self.nodes[output] = placeholder.replace(translate=translate)
        else:
            self.nodes[output] = action

    def _add_wrapper_job(self, argv: list[str]) -> None:
        # Newer drivers name each host input, so that the wrapper object defines its symbols.
        device_argv = [pair[1] for pair in pairwise(["", *argv]) if tools.HOST_KIND not in pair]
        tables = self._find_inputs(device_argv)
        image_lists = {
            path: ImageList((node,)) for path, node in tables.items() if isinstance(node, Pipeline)
        }
        if not tables or len(image_lists) < len(tables):
            raise commands.make_unknown_job_error(argv)
        action, output = commands.make_action(device_argv, image_lists)
        if tools.HOST_KIND in argv:
            action = action.replace(args=(*action.args, InputArg("", HostFiles())))
        self.nodes[output] = WrapperObject(action)

    def _add_wrapper_compile(self, argv: list[str]) -> None:
        ((path, wrapper_object),) = self._find_inputs(argv).items()
        action, output = commands.make_action(argv, {path: wrapper_object.inputs[0]})
        self.nodes[output] = WrapperObject(action)

    def _find_inputs(self, argv: list[str]) -> dict[str, Node]:
        """Return the nodes of the files in `argv` that earlier jobs wrote, by path."""
        paths = commands.find_temporary_paths(argv)
        return {path: self.nodes[path] for path in paths if path in self.nodes}


def _is_wrapper_bitcode(inputs: list[Node]) -> bool:
    """Return True if `inputs` is only the output of `clang-offload-wrapper`."""
    match inputs:
        case [WrapperObject(Action(name=tools.OFFLOAD_WRAPPER))]:
            return True
    return False
