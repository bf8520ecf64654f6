"""Defines the graph nodes of a SYCL link. The drivers create them, and the link executes them."""

import os
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pruner.engine.action_runner import ActionRunner, CustomNode, MaterializedFile
from pruner.engine.graph.nodes import Action, Artifact, InputArg, Node
from pruner.engine.task import TaskLabel
from pruner.formats.containers import file_table
from pruner.formats.host import archive


class SplitImage(NamedTuple):
    """The three files that `sycl-post-link` writes for one image."""

    code: Artifact
    properties: Artifact
    symbols: Artifact

    def read_entries(self) -> tuple[str, ...]:
        return tuple(os.fsdecode(self.symbols.read()).split())

    def read_properties(self, sets: Sequence[str]) -> dict[str, dict[str, int | bytes]]:
        return file_table.parse_property_sets(self.properties.read(), sets)


class PayloadArchive(CustomNode, not_compared=("unit",)):
    """An archive of payloads, which `llvm-link` reads as one module."""

    members: tuple[Artifact, ...]
    unit: str

    async def materialize(self, runner: ActionRunner, label: TaskLabel) -> MaterializedFile:
        content = archive.serialize_archive([member.read() for member in self.members])
        return MaterializedFile(runner.context.workspace.create_file(content, ".a"))


class FileTable(CustomNode):
    """A file that lists compiled images for `clang-offload-wrapper`."""

    rows: tuple[SplitImage, ...]

    async def materialize(self, runner: ActionRunner, label: TaskLabel) -> MaterializedFile:
        workspace = runner.context.workspace
        paths = (list(map(workspace.materialize_artifact, row)) for row in self.rows)
        content = file_table.serialize_file_table(paths)
        return MaterializedFile(workspace.create_file(content, ".table"))


class HostCommand(Node):
    """A driver command on host code or sources. It is never cached. Host commands exchange data
    through temporary files that their `args` name."""

    args: tuple[str | InputArg, ...]
    dependencies: tuple[HostCommand, ...]
    kind: Literal["compile", "trial link", "link", "other"]

    @property
    def name(self) -> str:
        return os.path.basename(str(self.args[0]))


# The nodes below are deferred: their content is known only at run time, and they are replaced
# before an action that reads them runs.


class GeneratedFile(Node):
    """A temporary file that a host command writes."""

    path: str


class CompiledPayload(GeneratedFile):
    """The payload of a source that the link command compiles."""

    unit: str
    target: str


class TrialSymbols(GeneratedFile):
    """A module that references the device code of the members that the trial link extracts."""


class MemberId(NamedTuple):
    archive: str
    member_index: int


class IfMemberExtracted(Node):
    """`node` if the trial link extracts one of `members`, and otherwise no node."""

    node: Node
    members: tuple[MemberId, ...]


class ImagePlaceholder(Node):
    """The current image or payload, in an action that runs once for each."""


IMAGE_PLACEHOLDER = ImagePlaceholder()


class Pipeline(Node, not_in_key=("name",)):
    """The actions that compile one module to images. The module is one unit's, or with RDC that of
    all units. `back_end` runs once for each image that `split` produces."""

    name: str
    target: str
    split: Action
    back_end: Action
    is_lean: bool = False
    dead_kernels: tuple[str, ...] = ()
    """The kernels that a lean link removes from the module before the split."""

    @property
    def qualified_name(self) -> str:
        """The name of the pipeline in the build log."""
        return f"{self.target} {self.name}"


class ImageList(Node):
    """The placeholder, in a wrapper object's action, for the file table of `pipelines`' images."""

    pipelines: tuple[Pipeline, ...]


class WrapperObject(Node):
    """The host objects that embed images. `action` builds one object from a file table."""

    action: Action
    is_divisible: bool = False
    """True if the images may be divided among several objects, which only a linker accepts."""


class HostFiles(Node):
    """The link's objects, in a wrapper object's action. Those of upstream DPC++ reference symbols
    named `__sycl_registerlib_*`, which the offload wrapper finds in them and defines."""

    files: tuple[Artifact, ...] = ()


def find_image_lists(node: WrapperObject | Action) -> Iterator[ImageList]:
    """Yield the image lists that `node` reads, in order and with duplicates."""
    for input_node in node.inputs:
        if isinstance(input_node, Action):
            yield from find_image_lists(input_node)
        elif isinstance(input_node, ImageList):
            yield input_node


def find_pipelines(*wrapper_objects: WrapperObject) -> list[Pipeline]:
    """Return the pipelines whose images `wrapper_objects` embed, in order and with duplicates."""
    image_lists = (images for node in wrapper_objects for images in find_image_lists(node))
    return [pipeline for images in image_lists for pipeline in images.pipelines]
