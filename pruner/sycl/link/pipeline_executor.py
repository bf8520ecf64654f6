"""Runs each pipeline (merge, split, back end) to its compiled images, through the action cache."""

import os
from collections.abc import Sequence
from functools import cached_property, partial

from pruner.cache import statistics
from pruner.engine import tool_output
from pruner.engine.action_cache import ACTION_ENTRY, CacheEntry
from pruner.engine.action_runner import ActionRunner, MaterializedFile
from pruner.engine.failures import TaskFailedError
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Artifact, Node, make_artifact
from pruner.engine.task import ActionResult, ImageLabel, TaskLabel
from pruner.errors import FallbackError
from pruner.formats.containers import file_table
from pruner.formats.device import inline_assembly
from pruner.formats.device.module import ModuleSummary
from pruner.formats.region import FormatError
from pruner.payloads.image_roles import ROLE_PROPERTY_SETS, ImageInterface, classify_images
from pruner.sycl.link.cache_entries import PIPELINE_ENTRY, PipelineMetadata, PipelineOutcome
from pruner.sycl.link.inputs import modules
from pruner.sycl.link.missing_kernels import unsupported
from pruner.sycl.link.missing_kernels.model import make_unit_lookup
from pruner.sycl.link.plan.pipelines import UNFILTERED_TABLE
from pruner.sycl.nodes import IMAGE_PLACEHOLDER, Pipeline, SplitImage
from pruner.sycl.ocloc import ocloc_commands
from pruner.sycl.ocloc.fat_binaries import FatBinaryBuilder
from pruner.toolchain import tools
from pruner.util.files import read_file

PipelineResult = tuple[list[SplitImage], PipelineOutcome]


async def run_pipelines(
    pipelines: Sequence[Pipeline], runner: ActionRunner
) -> dict[Pipeline, PipelineResult]:
    """Run `pipelines` concurrently, largest first, and return the result of each."""

    def get_payload_size(pipeline: Pipeline) -> int:
        return sum(payload.size for payload in walk.find_payloads(pipeline.split))

    loop = runner.context.loop
    fat_binaries = FatBinaryBuilder(runner)
    largest_first = sorted(dict.fromkeys(pipelines), key=get_payload_size, reverse=True)
    runs = (_PipelineRun(pipeline, runner, fat_binaries) for pipeline in largest_first)
    results = await loop.gather(loop.create_task(run.get_images()) for run in runs)
    return dict(zip(largest_first, results, strict=True))


class _PipelineRun:
    def __init__(
        self, pipeline: Pipeline, runner: ActionRunner, fat_binaries: FatBinaryBuilder
    ) -> None:
        self._pipeline = pipeline
        self._runner = runner
        self._loop = runner.context.loop
        self._fat_binaries = fat_binaries
        self._compute_key = partial(runner.action_cache.keys.compute_key, pipeline)
        self._label = TaskLabel(pipeline.name, pipeline.target)
        self._find_unit = make_unit_lookup(pipeline)
        self._back_end_actions = walk.find_nodes(Action, pipeline.back_end)
        self._unsupported_kernels: dict[str, str] = {}
        self._dropped_kernels: list[str] = []

    async def get_images(self) -> PipelineResult:
        manifest = await self._runner.action_cache.get_result(PIPELINE_ENTRY, self._compute_key)
        images, outcome = (
            manifest and await self._load_cached_images(manifest)
        ) or await self._build_images()
        if self._pipeline.is_lean:
            images = [
                image._replace(code=self._normalize_names(image.code, image.read_entries()))
                for image in images
            ]
        return images, outcome

    async def _load_cached_images(
        self, manifest: CacheEntry[PipelineMetadata]
    ) -> PipelineResult | None:
        """Load the images in `manifest`, or return None if one has been evicted."""
        names, outcome = manifest.metadata["images"], manifest.metadata["outcome"]
        codes = await self._loop.gather(map(self._runner.load_result, names))
        texts = (make_artifact(text, "", "image") for text in manifest.files)
        images = [SplitImage(code.artifact, next(texts), next(texts)) for code in codes if code]
        if len(images) < len(names):
            return None
        self._runner.count_hit(PIPELINE_ENTRY, self._label, [outcome])
        return images, outcome

    async def _build_images(self) -> PipelineResult:
        self._runner.context.cache.increment_counter(statistics.MISSES)
        split_task = self._loop.create_task(self._run_split())
        # The ocloc self-test, if any, runs in parallel with the merge and the split.
        self._fat_binaries.find_layout(self._pipeline.back_end)
        split = await split_task
        all_images = self._read_images(split.path)
        if UNFILTERED_TABLE in self._pipeline.split.args:
            self._record_filtered_kernels(
                all_images, os.path.splitext(split.path)[0] + UNFILTERED_TABLE.suffix
            )
        needed_images = self._select_needed_images(all_images)
        self._reject_include_directives(needed_images)
        largest_first = sorted(dict.fromkeys(needed_images), key=lambda image: -image.code.size)
        back_end_tasks = {
            image: self._loop.create_task(self._run_back_end(image)) for image in largest_first
        }
        runs = await self._loop.gather(back_end_tasks[image] for image in needed_images)
        results = [result for run in runs for result in run.values()]
        outcome: PipelineOutcome = {
            "log": tool_output.join_outputs([split.log, *(result.log for result in results)]),
            "seconds": split.seconds + sum(result.seconds for result in results),
            "images": sum(result.image_count for result in results),
            "unsupported_kernels": self._unsupported_kernels,
            "dropped_kernels": self._dropped_kernels,
        }
        compiled = [
            (image, *list(run.items())[-1])
            for image, run in zip(needed_images, runs, strict=True)
            if run
        ]

        def make_manifest() -> PipelineMetadata:
            names = [
                self._runner.action_cache.keys.compute_key(action).get_entry_name(ACTION_ENTRY)
                for _, action, _ in compiled
            ]
            return {"images": names, "outcome": outcome}

        texts = [text for image, _, _ in compiled for text in (image.properties, image.symbols)]
        self._runner.action_cache.put_result(
            PIPELINE_ENTRY, self._compute_key, make_manifest, texts
        )
        return [image._replace(code=result.artifact) for image, _, result in compiled], outcome

    async def _run_split(self) -> MaterializedFile:
        write = partial(self._runner.materialize_node, label=self._label)
        if not self._pipeline.dead_kernels:
            return await write(self._pipeline.split)
        from pruner.sycl.kernel_gc.internalize import KernelInternalizer

        async def write_path(node: Node) -> str:
            return (await write(node)).path

        internalizer = KernelInternalizer(
            self._pipeline, self._runner.context.workspace, write_path, self._read_images
        )
        action, self._dropped_kernels = await internalizer.select_split()
        merged, split = await write(self._pipeline.split.inputs[0]), await write(action)
        return MaterializedFile(split.path, {**merged.process_results, **split.process_results})

    def _normalize_names(self, code: Artifact, entries: Sequence[str]) -> Artifact:
        """In a lean link, return `code` without the names that depend on other images."""
        if not self._pipeline.is_lean:
            return code
        from pruner.sycl.kernel_gc import local_names

        return local_names.normalize_names(code, entries, self._runner.context.workspace)

    async def _run_back_end(self, image: SplitImage) -> dict[Action, ActionResult]:
        """Return the result of each back-end action for `image`, or {} if it is unsupported.

        Each action is keyed by the bytes that it reads, not by the actions that produced them. When
        a changed input gives the same output, every later action is therefore a cache hit.
        """
        device, entries = ocloc_commands.read_devices(self._pipeline.back_end), image.read_entries()
        label = ImageLabel(self._label.unit, self._label.target, entries, device, self._find_unit)
        files: dict[Node, Node] = {IMAGE_PLACEHOLDER: self._normalize_names(image.code, entries)}
        results: dict[Action, ActionResult] = {}
        try:
            for index, template in enumerate(self._back_end_actions):
                action = walk.substitute_nodes(template, files)
                label = label.replace(
                    is_last_action=template is self._back_end_actions[-1],
                    earlier_actions=tuple(self._back_end_actions[:index]),
                )
                build = partial(self._fat_binaries.build_image, action, label)
                results[action] = await self._runner.get_or_run_action(action, label, build)
                files[template] = self._normalize_names(results[action].artifact, entries)
        except TaskFailedError as failure:
            # Termination by a signal does not mean that the kernel is unsupported.
            causes = self._explain_cpu_rejection(image) if failure.result.exit_status > 0 else {}
            if not causes:
                raise
            self._unsupported_kernels |= causes
            return {}
        return results

    def _read_images(self, path: str) -> list[SplitImage]:
        return [
            SplitImage(*map(self._runner.context.workspace.import_file, row))
            for row in _read_table_rows(path)
        ]

    def _select_needed_images(self, images: Sequence[SplitImage]) -> list[SplitImage]:
        """Return the `images` that the program needs."""
        defined_symbols = None
        # Without this option, the device libraries' functions become images too.
        if "-emit-only-kernels-as-entry-points" not in self._pipeline.split.args:
            payloads, cache = walk.find_payloads(self._pipeline.split), self._runner.context.cache
            summaries = [modules.read_module(payload, cache) for payload in payloads]
            readable = [module for module in summaries if isinstance(module, ModuleSummary)]
            if len(readable) == len(summaries):
                defined_symbols = {name for module in readable for name in module.defined_symbols}

        def describe_image(image: SplitImage) -> ImageInterface:
            entries = image.read_entries()
            # The linker renames clashing local symbols by adding `.N`.
            names = [name for entry in entries for name in (entry, entry.partition(".")[0])]
            library_only = defined_symbols is not None and defined_symbols.isdisjoint(names)
            return ImageInterface(entries, image.read_properties(ROLE_PROPERTY_SETS), library_only)

        with_roles = zip(images, classify_images(list(map(describe_image, images))), strict=True)
        return [image for image, role in with_roles if role in ("needed", "library")]

    def _reject_include_directives(self, images: Sequence[SplitImage]) -> None:
        """Raise FallbackError if AMD's assembler would read a file that no cache key covers."""
        if self._pipeline.target.startswith("amd") and any(
            inline_assembly.has_include_directive(image.code.read()) for image in images
        ):
            raise FallbackError(
                "unsupported-option",
                f"{self._pipeline.name}: inline assembly with .incbin or .include",
            )

    def _record_filtered_kernels(self, images: Sequence[SplitImage], unfiltered_table: str) -> None:
        """Record the kernels that are in `unfiltered_table` but not in `images`."""
        if len(_read_table_rows(unfiltered_table)) > len(images):
            kept_symbols = {image.symbols for image in images}
            for image in self._read_images(unfiltered_table):
                if image.symbols not in kept_symbols:
                    causes = self._explain_cpu_rejection(image)
                    self._unsupported_kernels |= causes or unsupported.explain_requirements(image)

    def _explain_cpu_rejection(self, image: SplitImage) -> dict[str, str]:
        if self._pipeline.back_end.name != tools.OPENCL_AOT:
            return {}
        return unsupported.explain_sub_group_sizes(
            image, self._modules_with_requirements, self._find_unit
        )

    @cached_property
    def _modules_with_requirements(self) -> list[ModuleSummary]:
        return modules.read_with_requirements(walk.find_payloads(self._pipeline.split))


def _read_table_rows(path: str) -> list[list[str]]:
    try:
        return file_table.parse_file_table(read_file(path))
    except FormatError as error:
        raise FallbackError("unknown-job", f"sycl-post-link wrote {error}") from None
