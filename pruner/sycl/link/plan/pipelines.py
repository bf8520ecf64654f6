"""Instantiates the driver's pipeline templates: once per needed unit, or once per link in RDC."""

from collections.abc import Iterator, Mapping, Sequence

from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Artifact, Node, OutputArg
from pruner.errors import FallbackError
from pruner.sycl.drivers import icpx_2024
from pruner.sycl.drivers.model import DeviceLibrary, DriverGraph, InputPlaceholder, UnbundledInput
from pruner.sycl.link import placeholders
from pruner.sycl.link.device_libraries import DeviceLibraryLink
from pruner.sycl.link.inputs.model import get_bundle_target
from pruner.sycl.link.plan.selection import InputSelector, SelectedInputs
from pruner.sycl.nodes import (
    IMAGE_PLACEHOLDER,
    CompiledPayload,
    GeneratedFile,
    HostCommand,
    IfMemberExtracted,
    MemberId,
    PayloadArchive,
    Pipeline,
    TrialSymbols,
)
from pruner.toolchain import tools

ALL_UNITS = "all units"
UNFILTERED_TABLE = OutputArg("", ".all.table")
"""A second sycl-post-link table, which also lists the images that the target cannot run."""


class PipelinePlanner:
    def __init__(
        self,
        driver_graph: DriverGraph,
        selector: InputSelector,
        commands_by_path: Mapping[str, list[HostCommand]],
    ) -> None:
        self._driver_graph = driver_graph
        self._selector = selector
        self._commands_by_path = commands_by_path

    def instantiate_pipelines(self, templates: Sequence[Pipeline]) -> Iterator[Pipeline]:
        """Yield a pipeline for each module that `templates` must compile."""
        for pipeline in (
            instance for template in templates for instance in self._instantiate_pipeline(template)
        ):
            # Without RDC, the new driver has one pipeline template per unit.
            units = (
                [artifact.unit for artifact in walk.find_payloads(pipeline)]
                if templates[1:]
                else []
            )
            yield pipeline.replace(name=units[0]) if len(units) == 1 else pipeline

    def _instantiate_pipeline(self, template: Pipeline) -> Iterator[Pipeline]:
        split = self._substitute_known_inputs(template.split)
        input_placeholders = walk.find_nodes(InputPlaceholder, split)
        sources = walk.find_nodes(CompiledPayload, split)
        if not input_placeholders:
            name, target = (sources[0].unit, sources[0].target) if sources else (ALL_UNITS, "")
            splits = [(name, _mark_library_link(split, target))]
        else:
            target = template.target or get_bundle_target(input_placeholders[0].bundle_id)
            if len(input_placeholders) == 1 and isinstance(input_placeholders[0], UnbundledInput):
                splits = list(self._make_unit_splits(split, input_placeholders[0], target))
            else:
                selected = self._selector.select_merged(input_placeholders, bool(sources))
                splits = [(ALL_UNITS, _make_merged_split(split, selected))] if selected else []
        return (Pipeline(name, target, action, template.back_end) for name, action in splits)

    def _substitute_known_inputs(self, split: Action) -> Action:
        """Return `split` with all inputs substituted except the payloads of the user's objects."""

        def replace_node(node: Node) -> Sequence[Node] | None:
            if isinstance(node, GeneratedFile):
                return [_classify_generated_file(node, self._commands_by_path[node.path][0])]
            if isinstance(node, DeviceLibrary):
                return [_convert_to_bitcode(node, self._selector.select_library(node))]
            return [node] if isinstance(node, InputPlaceholder) else None

        # Newer compilers silently drop the images that the target in `-o TARGET,FILE` cannot run.
        if any(isinstance(arg, OutputArg) and arg.prefix.endswith(",") for arg in split.args):
            split = split.replace(args=(*split.args, "-o", UNFILTERED_TABLE))
        return walk.rewrite_graph(split, replace_node)

    def _make_unit_splits(
        self, split: Action, placeholder: UnbundledInput, target: str
    ) -> Iterator[tuple[str, Action]]:
        """Yield the name and non-RDC split action of each needed unit of `placeholder`."""
        if placeholder.form == "packed archive" and _is_linked_whole(split, placeholder):
            for file, device_inputs in self._selector.select_merged([placeholder], False).get(
                placeholder, ()
            ):
                if device_inputs:
                    archive = PayloadArchive(
                        tuple(device_input.artifact for device_input in device_inputs), file.path
                    )
                    yield file.path, walk.substitute_nodes(split, {placeholder: archive})
            return
        artifacts = [
            device_input.artifact
            for _, device_inputs in self._selector.select_needed(placeholder)
            for device_input in device_inputs
        ]
        if icpx_2024.has_broken_archive_jobs(placeholder):
            split = self._substitute_known_inputs(
                self._find_split_for_objects(placeholder.bundle_id)
            )
            (placeholder,) = walk.find_nodes(UnbundledInput, split)
        split = _mark_library_link(split, target)
        for artifact in artifacts:
            yield (
                artifact.unit,
                walk.substitute_nodes(
                    split, {placeholder: _convert_to_bitcode(placeholder, artifact)}
                ),
            )

    def _find_split_for_objects(self, bundle_id: str) -> Action:
        for pipeline in walk.find_nodes(Pipeline, *self._driver_graph.files.values()):
            for placeholder in walk.find_nodes(UnbundledInput, pipeline.split):
                if (placeholder.path, placeholder.bundle_id) == (
                    placeholders.get_stub_object_path(0),
                    bundle_id,
                ):
                    return pipeline.split
        raise FallbackError("unknown-job", f"no pipeline for objects of {bundle_id}")


def _classify_generated_file(file: GeneratedFile, writer: HostCommand) -> GeneratedFile:
    """Return `file` as the node type that matches the output of the command `writer`."""
    if writer.name == tools.OFFLOAD_DEPS:
        return TrialSymbols(file.path)
    if writer.kind != "compile":
        return file
    triple = writer.args[writer.args.index("-triple") + 1]
    return CompiledPayload(file.path, str(writer.args[-1]), str(triple))


def _make_merged_split(
    split: Action, selected: Mapping[InputPlaceholder, SelectedInputs]
) -> Action:
    """Return `split` with each placeholder replaced by its `selected` payloads."""

    def replace_node(node: Node) -> Sequence[Node] | None:
        if isinstance(node, TrialSymbols):
            return [node, *dict.fromkeys(_find_unindexed_members(selected))]
        if not isinstance(node, InputPlaceholder):
            return None
        artifacts_by_file = [
            (file, tuple(device_input.artifact for device_input in device_inputs))
            for file, device_inputs in selected[node]
        ]
        if isinstance(node, UnbundledInput) and node.form == "packed archive":
            return [
                PayloadArchive(members, file.path) for file, members in artifacts_by_file if members
            ]
        return [
            _convert_to_bitcode(node, artifact)
            for _, members in artifacts_by_file
            for artifact in members
        ]

    return walk.rewrite_graph(split, replace_node)


def _find_unindexed_members(selected: Mapping[InputPlaceholder, SelectedInputs]) -> Iterator[Node]:
    """Yield a conditional input for each member whose kernels are not in `.tgtsym`.

    The trial link cannot select such a member's payload by symbol.
    """
    for placeholder, files in selected.items():
        for file, device_inputs in files:
            for device_input in device_inputs:
                if (
                    file.is_archive
                    and device_input.artifact.kernels
                    and not device_input.is_indexed
                ):
                    member = MemberId(file.path, device_input.unit_index)
                    yield IfMemberExtracted(
                        _convert_to_bitcode(placeholder, device_input.artifact), (member,)
                    )


def _convert_to_bitcode(placeholder: InputPlaceholder, artifact: Artifact) -> Node:
    """Return `artifact`, or the action that translates it if it is not bitcode."""
    if placeholder.translate and artifact.suffix != ".bc":
        return walk.substitute_nodes(placeholder.translate, {IMAGE_PLACEHOLDER: artifact})
    return artifact


def _is_linked_whole(split: Action, placeholder: InputPlaceholder) -> bool:
    """Return True if `placeholder` is the first input of an `llvm-link` in `split`.

    `-only-needed` applies only to the inputs after the first.
    """
    merges = (action for action in walk.find_nodes(Action, split) if action.name == tools.LLVM_LINK)
    return any(list(action.inputs[:1]) == [placeholder] for action in merges)


def _mark_library_link(split: Action, target: str) -> Action:
    """Wrap the device library link of `split` in a `DeviceLibraryLink` if it can be optimized."""
    match split.inputs:
        case [
            Action(
                name=tools.LLVM_LINK,
                inputs=[InputPlaceholder() | GeneratedFile(), Action() as merge],
            ) as link
        ]:
            is_library_merge = merge.name == tools.LLVM_LINK and walk.depends_only_on_libraries(
                merge
            )
            if "-only-needed" in link.args and is_library_merge and target.startswith("spir"):
                return walk.substitute_nodes(split, {link: DeviceLibraryLink(link)})
    return split
