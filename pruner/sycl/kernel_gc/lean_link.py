"""One lean link: run the GC link, mark the dead kernels, and verify the host link."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from pruner.cache import statistics
from pruner.engine.context import Context, Reporter
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Artifact, Node
from pruner.formats.device.module import ModuleSummary
from pruner.formats.host import dynamic, elf, pruner_note
from pruner.formats.region import FormatError, map_file
from pruner.invocation.response_files import expand_response_files
from pruner.payloads import units
from pruner.sycl.kernel_gc.analysis import Analysis, LinkAnalyzer
from pruner.sycl.kernel_gc.errors import LivenessMismatchError, LivenessUnknownError
from pruner.sycl.kernel_gc.gc_link import Linker, detect_linker
from pruner.sycl.link.inputs.modules import read_module
from pruner.sycl.link.plan.model import Plan
from pruner.sycl.nodes import HostCommand, Pipeline, WrapperObject, find_pipelines
from pruner.toolchain import linker_arguments, tools
from pruner.util.event_loop import Future
from pruner.util.files import WORKSPACE

AwaitCommand = Callable[[HostCommand], Awaitable[object]]


class LeanLink:
    """Drops the dead kernels of `plan`, unless there is a `keep_all_reason`.

    `can_predict` lets the device link start from a GC link by lld, which is faster than GNU ld.
    GNU ld's GC link then runs in parallel, and must give the same result.
    """

    def __init__(
        self, plan: Plan, context: Context, keep_all_reason: str = "", can_predict: bool = False
    ) -> None:
        self.keep_all_reason = keep_all_reason
        self.dropped_kernels: set[str] = set()
        """The kernels that the device link removed, as assigned by the plan executor."""
        self._plan = plan
        self._context = context
        self._can_predict = can_predict
        self._kernels: set[str] = set()
        self._analysis: Future[Analysis | None]
        self._verification: Future[Analysis | None] | None = None
        """The analysis by the user's linker, if `_analysis` is only a prediction."""

    def start_analysis(self, await_command: AwaitCommand) -> Future[Analysis | None]:
        """Start the analysis. Its result is None if every kernel is kept for `keep_all_reason`."""
        self._analysis = self._start_task(self._analyze_link(await_command))
        return self._analysis

    def _start_task(self, analysis: Awaitable[Analysis]) -> Future[Analysis | None]:
        """Run `analysis`. If it fails, set `keep_all_reason` and make the result None."""

        async def catch_errors() -> Analysis | None:
            try:
                return await analysis
            except (LivenessUnknownError, FormatError) as error:
                self.keep_all_reason = self._context.workspace.normalize_paths(str(error))
                return None

        return self._context.loop.create_task(catch_errors())

    async def _analyze_link(self, await_command: AwaitCommand) -> Analysis:
        """Wait for the host objects, and return the analysis that the device link starts from."""
        if self.keep_all_reason:
            raise LivenessUnknownError(self.keep_all_reason)
        program, *args = await self._build_host_argv(await_command)
        with self._context.trace.record_span("probe"):
            return await self._predict_or_analyze(program, args)

    async def _predict_or_analyze(self, program: str, args: Sequence[str]) -> Analysis:
        """Return lld's prediction if there is one, or else the analysis by the linker `program`."""
        context = self._context
        linker = await detect_linker(program, context)
        if self._can_predict and linker.name == "GNU ld" and "-plugin" not in args:
            with suppress(LivenessUnknownError, FormatError):
                analyzer = LinkAnalyzer(args, context)
                prediction = await analyzer.analyze_link(self._find_lld(), Reporter())
                self._verification = self._start_task(
                    analyzer.analyze_link(linker, context.reporter)
                )
                return prediction
        return await LinkAnalyzer(args, context).analyze_link(linker, context.reporter)

    def _find_lld(self) -> Linker:
        """Return the lld that is installed with the driver's tools."""
        for program, *_ in self._plan.driver_graph.job_list.jobs:
            if os.path.isfile(path := os.path.join(os.path.dirname(program), "ld.lld")):
                return Linker(path, "LLD")
        raise LivenessUnknownError("the compiler has no ld.lld")

    async def _build_host_argv(self, await_command: AwaitCommand) -> list[str]:
        """Wait for the host objects. Return the host link, less what holds or places images."""
        plan, workspace = self._plan, self._context.workspace
        if plan.host_commands[-1].kind != "link":
            raise LivenessUnknownError("the command has no host link")
        if plan.output == "-" or (os.path.exists(plan.output) and not os.path.isfile(plan.output)):
            raise LivenessUnknownError(f"the output {plan.output} is not a regular file")
        image_objects, argv = set(), list[str]()
        for command in plan.host_commands[:-1]:
            if walk.find_nodes(WrapperObject, command):
                literal_args = [arg for arg in command.args if isinstance(arg, str)]
                image_objects.add(linker_arguments.get_output_path(literal_args))
            elif command.kind != "trial link" and command.name != tools.OFFLOAD_DEPS:
                await await_command(command)
        for arg in plan.host_commands[-1].args:
            if not isinstance(arg, str):
                if isinstance(arg.node, Artifact):
                    argv.append(arg.prefix + workspace.materialize_artifact(arg.node))
            elif argv[-1:] == ["-T"] and arg.startswith(WORKSPACE):
                argv.pop()  # The script of `-flink-huge-device-code`.
            elif arg not in image_objects:
                argv.append(workspace.resolve_paths(arg))
        return expand_response_files(argv)

    async def mark_dead_kernels[N: Node](self, roots: Sequence[N]) -> list[N]:
        """Return `roots` with `is_lean` and `dead_kernels` set in every pipeline."""
        analysis = await self._analysis

        def mark_pipeline(node: Node) -> list[Any] | None:
            if not isinstance(node, Pipeline):
                return None
            payloads = walk.find_payloads(node.split) if analysis else ()
            kernels = {name for payload in payloads for name in self._list_kernels(payload)}
            self._kernels |= kernels
            dead_kernels = sorted(filter(analysis.liveness.is_dead, kernels)) if analysis else ()
            return [node.replace(is_lean=True, dead_kernels=tuple(dead_kernels))]

        return [
            (mark_pipeline(root) or [walk.rewrite_graph(root, mark_pipeline)])[0] for root in roots
        ]

    def _list_kernels(self, payload: Artifact) -> Sequence[str]:
        if payload.kernels or not payload.unit:
            return payload.kernels
        module = read_module(payload, self._context.cache)
        kernels = module.kernels if isinstance(module, ModuleSummary) else ()
        return [kernel.symbol for kernel in kernels]

    async def replace_trial_link(self, argv: Sequence[str]) -> bool:
        """Use the GC link's output as that of the trial link `argv`. Return True on success.

        The driver reads only `.tgtsym` from it, which LTO may remove.
        """
        has_lto = "-plugin" in argv or any(file.host_code for file in self._plan.inputs.files)
        if has_lto or not (analysis := await self._analysis):
            return False
        os.replace(analysis.gc_link.output_path, linker_arguments.get_output_path(argv))
        return True

    def write_note_objects(self) -> list[str]:
        """Return the host link's additional inputs, which record the dropped kernels."""
        if not self.dropped_kernels:
            return []
        workspace = self._context.workspace
        content = pruner_note.build_note_object(self.dropped_kernels)
        return [workspace.write_file(workspace.allocate_path(".o"), content)]

    async def verify_host_link(self) -> None:
        """Raise LivenessMismatchError if the prediction was wrong, or the output has more roots."""
        analysis = await self._analysis
        if self._verification:
            prediction, analysis = analysis, await self._verification
            if self._summarize_analysis(prediction) != self._summarize_analysis(analysis):
                raise LivenessMismatchError
        if analysis and self.dropped_kernels:
            try:
                exports = dynamic.find_exports(elf.ElfFile(map_file(self._plan.output)))
            except FormatError as error:
                raise LivenessMismatchError(f"{self._plan.output}: {error}") from None
            for name in sorted(exports - analysis.gc_link.exports):
                if not name.startswith("__sycl_registerlib_"):
                    raise LivenessMismatchError(f"the host link exports {name}, unlike the GC link")
        self._context.cache.increment_counter(statistics.KERNELS_DROPPED, len(self.dropped_kernels))
        if self.keep_all_reason and find_pipelines(*self._plan.wrapper_objects):
            self._context.count_disabled_optimization(
                f"dropping dead kernels: {self.keep_all_reason}"
            )

    def _summarize_analysis(self, analysis: Analysis | None) -> object:
        """Return all that the device link takes from `analysis`, in comparable form."""
        if not analysis:
            return None
        symbols = units.read_target_symbols(analysis.gc_link.output)
        dead_kernels = set(filter(analysis.liveness.is_dead, self._kernels))
        return dead_kernels, {target: set(names) for target, names in symbols.items()}
