"""Plans the clang-offload-wrapper actions: a few host objects per link, not one per unit."""

from collections.abc import Iterator, Mapping, Sequence

from pruner.cache import entry
from pruner.engine.graph import nodes, walk
from pruner.engine.graph.nodes import Action
from pruner.sycl.link.inputs import deduplication
from pruner.sycl.nodes import (
    FileTable,
    HostFiles,
    ImageList,
    Pipeline,
    SplitImage,
    WrapperObject,
    find_image_lists,
)
from pruner.toolchain import tools

# Several objects compile in parallel, and an edit rebuilds only one. An object's image count is a
# 16-bit field.
_TARGET_BYTES_PER_OBJECT = 1 << 20
_MAX_IMAGES_PER_OBJECT = 4096


def plan_wrapper_actions(
    wrapper_objects: Sequence[WrapperObject],
    compiled_images: Mapping[Pipeline, Sequence[SplitImage]],
) -> list[list[Action]]:
    """Return the actions of each of `wrapper_objects`, one per partition of its images."""
    deduplicator = deduplication.ImageDeduplicator()

    def list_images(table: ImageList) -> list[SplitImage]:
        return [
            image
            for pipeline in table.pipelines
            for image in compiled_images[pipeline]
            if deduplicator.add_images(pipeline.target, [_compute_image_identity(image)])
        ]

    actions = []
    for wrapper_object in wrapper_objects:
        action = wrapper_object.action
        tables = list(map(list_images, find_image_lists(wrapper_object)))
        if not wrapper_object.is_divisible:
            actions.append([_instantiate_action(action, tables, with_host_files=True)])
            continue
        actions.append(
            [
                _instantiate_action(action, [partition], with_host_files=False)
                for partition in _partition_images(*tables)
            ]
        )
        # Host files get a separate object, so that a host edit wraps no image again.
        if any(node.files for node in walk.find_nodes(HostFiles, wrapper_object)):
            actions[-1].append(_instantiate_action(action, [[]], with_host_files=True))
    return actions


def _compute_image_identity(image: SplitImage) -> deduplication.ImageIdentity:
    digest = entry.compute_digest(*(file.digest for file in image))
    has_state = deduplication.has_state(image.read_properties(deduplication.STATEFUL_PROPERTY_SETS))
    return deduplication.ImageIdentity(digest, image.read_entries(), has_state)


def _instantiate_action(
    template: Action, tables: list[list[SplitImage]], with_host_files: bool
) -> Action:
    """Return `template` with its image lists replaced by `tables`, in order."""
    remaining = iter(tables)

    def replace_node(node: nodes.Node) -> nodes.Replacement | None:
        if isinstance(node, ImageList):
            return [FileTable(tuple(next(remaining)))]
        if isinstance(node, HostFiles):
            files = node.files if with_host_files else ()
            return [arg for file in files for arg in (tools.HOST_KIND, file)]
        return None

    return walk.rewrite_graph(template, replace_node)


def _partition_images(images: list[SplitImage]) -> Iterator[list[SplitImage]]:
    partition: list[SplitImage] = []
    size = 0
    for image in images:
        partition.append(image)
        size += image.code.size
        if size >= _TARGET_BYTES_PER_OBJECT or len(partition) == _MAX_IMAGES_PER_OBJECT:
            yield partition
            partition, size = [], 0
    if partition:
        yield partition
