"""Makes the dead kernels of a merged module internal, so that `sycl-post-link` removes them."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple

from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Node
from pruner.engine.workspace import Workspace
from pruner.formats.device import bitcode_editing
from pruner.formats.device.bitcode import BitcodeModule
from pruner.formats.region import FormatError, map_file
from pruner.sycl.nodes import Pipeline, SplitImage

_VARIABLE_PROPERTY_SETS = ("SYCL/device globals", "SYCL/host pipes")
_SANITIZER_TABLES = ("__AsanKernelMetadata", "__MsanKernelMetadata", "__TsanKernelMetadata")


def has_sanitizer_table(module: BitcodeModule) -> bool:
    """A sanitizer's runtime iterates over the kernels in that table, so none may be dropped."""
    return any(symbol.name.startswith(_SANITIZER_TABLES) for symbol in module.symbols)


class KernelInternalizer(NamedTuple):
    pipeline: Pipeline
    workspace: Workspace
    build_node: Callable[[Node], Awaitable[str]]
    """Returns the path of a node's output."""
    read_images: Callable[[str], list[SplitImage]]

    async def select_split(self) -> tuple[Action, list[str]]:
        """Return the split action that `pipeline` must use, and the kernels that it drops."""
        original_split = self.pipeline.split
        try:
            module = BitcodeModule(map_file(await self.build_node(original_split.inputs[0])))
            if has_sanitizer_table(module):
                return original_split, []
            kernels = {kernel.name for kernel in module.find_kernels()}
            dead_kernels = kernels.intersection(self.pipeline.dead_kernels)
            split = self._internalize_kernels(module, dead_kernels)
            if required_kernels := await self._find_kernels_for_variables(module, split):
                dead_kernels -= required_kernels
                split = self._internalize_kernels(module, dead_kernels)
        except FormatError:
            return original_split, []
        return split, sorted(dead_kernels)

    def _internalize_kernels(self, module: BitcodeModule, kernels: Collection[str]) -> Action:
        """Return the split action for a copy of `module` in which `kernels` are internal."""
        split, workspace = self.pipeline.split, self.workspace
        if not kernels:
            return split
        content = bitcode_editing.internalize_kernels(module, kernels)
        payload = workspace.import_file(
            workspace.write_file(workspace.allocate_path(".bc"), content), "payload"
        )
        return walk.substitute_nodes(split, {split.inputs[0]: payload})

    async def _find_kernels_for_variables(self, module: BitcodeModule, split: Action) -> set[str]:
        """Return the kernels of one original image for each `device_global` that `split` lacks.

        The host can copy to a variable that only dead kernels use, and the runtime registers it
        only from an image that has kernels.
        """
        variable_count = bitcode_editing.count_variables_with_attributes(module)
        if not variable_count:
            return set()
        images = self.read_images(await self.build_node(split))
        present_variables = {name for image in images for name in _list_variables(image)}
        kernels: set[str] = set()
        if len(present_variables) < variable_count:
            for image in self.read_images(await self.build_node(self.pipeline.split)):
                if not present_variables.issuperset(variables := _list_variables(image)):
                    present_variables.update(variables)
                    kernels.update(image.read_entries())
        return kernels


def _list_variables(image: SplitImage) -> Sequence[str]:
    property_sets = image.read_properties(_VARIABLE_PROPERTY_SETS) if image.read_entries() else {}
    return [name for names in property_sets.values() for name in names]
