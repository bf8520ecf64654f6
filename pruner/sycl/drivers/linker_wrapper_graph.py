"""Converts the commands from `clang-linker-wrapper --dry-run` to a driver graph.

The linker wrapper extracts each payload to a file that is named after its input, so numbered stub
inputs show which archive members it selects. It wraps the images in its own process; the graph uses
`clang-offload-wrapper`, which produces the same images.
"""

import os
import re
from typing import NamedTuple

from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, InputArg, Node, OutputArg
from pruner.errors import FallbackError
from pruner.sycl.drivers import commands
from pruner.sycl.drivers.model import (
    DeviceLibrary,
    DriverGraph,
    ExtractedInput,
    HostCode,
    InputPlaceholder,
)
from pruner.sycl.link.placeholders import RDC_PROBE_OBJECT
from pruner.sycl.nodes import IMAGE_PLACEHOLDER, HostFiles, ImageList, Pipeline, WrapperObject
from pruner.toolchain import linker_arguments, tools
from pruner.toolchain.job_list import JobList

WRAP_COMMAND = "offload-wrapper"
"""The name of the pseudo-command that wraps images. Its arguments are the output and the inputs."""

_EXTRACTED_PATH = r".*/(u\d+|.+?)-((?:spirv?64|nvptx64|amdgcn|amdgpu).*)-[0-9a-f]{6}\.\w+"


class LinkerWrapperJobs(NamedTuple):
    commands: list[list[str]]
    options: dict[str, list[str]]
    """The compile options and the link options for the runtime, by target."""
    diagnostics: str


def parse_extracted_path(path: str) -> tuple[str, str] | None:
    """Return the input's stem and the target of the extracted payload at `path`, or None."""
    match = re.fullmatch(_EXTRACTED_PATH, path)
    return (match[1], match[2].removesuffix("-generic").removesuffix("-")) if match else None


def build_driver_graph(
    job_list: JobList, dry_run: LinkerWrapperJobs, defines_symbols: bool
) -> DriverGraph:
    """Return the graph of `dry_run`. With `defines_symbols`, wrappers define host symbols."""
    builder = _GraphBuilder(job_list.linker_wrapper_command, dry_run.options, defines_symbols)
    *device_commands, host_link = dry_run.commands
    for argv in device_commands:
        builder.add_command(argv)
    tables = {path for path, node in builder.nodes.items() if node in builder.used_splits}
    commands.validate_outputs_are_read(dry_run.commands, builder.nodes.keys() - tables)
    files = {
        path: builder.nodes[path]
        for path in commands.find_temporary_paths(host_link)
        if path in builder.nodes
    }
    if not all(isinstance(node, WrapperObject) for node in files.values()):
        raise commands.make_unknown_job_error(host_link)
    job_list = job_list._replace(diagnostics=job_list.diagnostics + dry_run.diagnostics)
    return DriverGraph(
        job_list, [host_link], files | {RDC_PROBE_OBJECT: HostCode(RDC_PROBE_OBJECT)}
    )


class _GraphBuilder:
    def __init__(
        self, wrapper_argv: list[str], options: dict[str, list[str]], defines_symbols: bool
    ) -> None:
        self.nodes: dict[str, Node] = {}
        self._wrapper_argv = wrapper_argv
        self._options = options
        self._host_files = (InputArg("", HostFiles()),) if defines_symbols else ()
        self._unread_splits: list[Action] = []
        self._splits_by_path: dict[str, Action] = {}
        """The split that each back-end file derives from, by path."""
        self.used_splits: set[Action] = set()

    def add_command(self, argv: list[str]) -> None:
        if argv[0] == WRAP_COMMAND:
            self._add_wrap_command(argv)
            return
        inputs = {
            path: node
            for path in commands.find_temporary_paths(argv)
            if (node := self._find_input(path, argv))
        }
        wrapper_object = next(
            (node for node in inputs.values() if isinstance(node, WrapperObject)), None
        )
        action, output = commands.make_action(
            argv, dict.fromkeys(inputs, wrapper_object.action) if wrapper_object else inputs
        )
        match action.inputs:
            case [InputPlaceholder() as placeholder] if action.name == tools.SPIRV_TO_IR_WRAPPER:
                self.nodes[output] = placeholder.replace(
                    translate=walk.substitute_nodes(action, {placeholder: IMAGE_PLACEHOLDER})
                )
            case _:
                self.nodes[output] = WrapperObject(action) if wrapper_object else action
        if action.name == tools.SYCL_POST_LINK:
            self._unread_splits.append(action)
        for path, node in inputs.items():
            if (
                node == IMAGE_PLACEHOLDER
                and path not in self._splits_by_path
                and self._unread_splits
            ):
                # A dry run invents one image for each split, and processes them in order.
                self._splits_by_path[path] = self._unread_splits.pop(0)
            if path in self._splits_by_path:
                self._splits_by_path[output] = self._splits_by_path[path]

    def _find_input(self, path: str, argv: list[str]) -> Node | None:
        """Return the node for `path`, or None if it is the output of the command `argv`."""
        if ".sycl.split.image-" in path:
            return IMAGE_PLACEHOLDER
        if path in self.nodes or not (payload := parse_extracted_path(path)):
            return self.nodes.get(path)
        stem, target = payload
        if re.fullmatch(r"u\d+", stem):
            return ExtractedInput(f"sycl-{target}", None, int(stem[1:]))
        directory = self._get_option_value("sycl-device-library-location")
        for name in self._get_option_value("sycl-device-libraries").split(","):
            if os.path.splitext(os.path.basename(name))[0] == stem:
                return DeviceLibrary(f"sycl-{target}", None, os.path.join(directory, name))
        raise commands.make_unknown_job_error(argv)

    def _add_wrap_command(self, argv: list[str]) -> None:
        _, output, *images = argv
        pipelines = tuple(map(self._make_pipeline, images))
        target, *other_targets = {pipeline.target for pipeline in pipelines}
        if other_targets:
            raise FallbackError("unknown-job", "the linker wrapper wraps several targets at once")
        if target not in self._options:
            raise FallbackError("unknown-job", f"the linker wrapper prints no options for {target}")
        compile_options, link_options = self._options[target]
        args: list[str | InputArg | OutputArg] = [
            OutputArg("-o=", ".bc"),
            f"-host={self._get_option_value('host-triple')}",
            *([f"-compile-opts={compile_options}"] if compile_options else []),
            *([f"-link-opts={link_options}"] if link_options else []),
            *self._list_compression_options(),
            f"-target={target.partition('-')[0].replace('spirv64', 'spir64')}",
            "-kind=sycl",
            "-batch",
            InputArg("", ImageList(pipelines)),
            *self._host_files,
        ]
        tool = os.path.join(os.path.dirname(self._wrapper_argv[0]), tools.OFFLOAD_WRAPPER)
        self.nodes[output] = WrapperObject(Action(tool, tuple(args)))

    def _make_pipeline(self, image: str) -> Pipeline:
        split, back_end = self._splits_by_path.get(image), self.nodes.get(image)
        if split is None or not isinstance(back_end, Action):
            raise FallbackError(
                "unknown-job", f"the linker wrapper wraps an image of unknown origin: {image}"
            )
        self.used_splits.add(split)
        targets = [
            payload.bundle_id.removeprefix("sycl-")
            for payload in walk.find_nodes(ExtractedInput, split)
        ]
        # Payloads for a generic target are linked with those for a specific device.
        return Pipeline("", max(targets, key=len, default=""), split, back_end)

    def _list_compression_options(self) -> list[str]:
        if "--compress" not in self._wrapper_argv:
            return []
        level = self._get_option_value("compression-level")
        return ["-offload-compress", *([f"-offload-compression-level={level}"] if level else [])]

    def _get_option_value(self, name: str) -> str:
        """Return the last value of the linker wrapper's option `name`, or an empty string."""
        return "".join(linker_arguments.get_option_values(self._wrapper_argv, name)[-1:])
