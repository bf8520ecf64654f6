"""Runs the device pass of one target: as stock, with a PCH, or on an empty source."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.pass_runner import (
    PassResult,
    Preprocessed,
    RunningPass,
    preprocess_source,
    run_pass,
)
from pruner.util.event_loop import Future

if TYPE_CHECKING:
    from pruner.sycl.compile.device_code import Baseline
    from pruner.sycl.compile.pch import Pch


class DeviceInputs(NamedTuple):
    """What a device pass with a PCH reads besides the source and its headers."""

    pch_path: str = ""
    completion: str = ""
    """The code that follows the PCH."""


class DevicePass:
    def __init__(self, context: CompileContext, argv: Argv, depfile_job: Argv) -> None:
        """The pass writes a depfile with the options of `depfile_job`, if that is not empty."""
        self._context = context
        self.argv = cc1.copy_depfile_options(depfile_job, argv)
        self.predicted_inputs = DeviceInputs()
        """If they have a PCH, `run_with_pch` starts the pass on them before it validates that."""
        self.last_inputs = DeviceInputs()
        self._speculation: RunningPass | None = None

    @cached_property
    def preprocessed(self) -> Future[Preprocessed | None]:
        return self._context.loop.create_task(preprocess_source(self._context, self.argv))

    async def run_stock(self) -> PassResult:
        self._cancel_speculation()
        return await run_pass(self._context, self.argv, "device pass")

    async def run_on_empty_source(self) -> PassResult:
        """Produce the payload of a source that has no device code."""
        empty_file = self._context.workspace.create_file(b"", ".cpp")
        argv = cc1.add_options(self.argv, "-remap-file", f"{self.argv[-1]};{empty_file}")
        return await run_pass(self._context, argv, "empty device pass")

    async def run_with_pch(self, baseline: Baseline) -> PassResult:
        """Run with a PCH if there is one that fits the source, and otherwise as stock."""
        context = self._context
        if self.predicted_inputs.pch_path:
            self._speculation = self._start_with_pch(self.predicted_inputs)
            # The speculative host pass takes the next processor, ahead of the validation.
            await context.loop.sleep(0)
        source = await self.preprocessed
        from pruner.sycl.compile import device_pch
        from pruner.sycl.compile.pch_selector import PchSelector

        if source is None:
            return await self.run_stock()
        # The toolchain's headers for NVIDIA and AMD GPUs have inline assembly of their own.
        is_spir = cc1.get_value(self.argv, "-triple").startswith("spir")
        if not is_spir or device_pch.has_inline_assembly(source.unit, baseline):
            context.record_slow_path("inline-assembly")
            return await self.run_stock()

        selector = PchSelector(
            context, self.argv, source, device_pch.create_pch_spec(baseline, source.unit)
        )
        if not (pch := await selector.select_pch()):
            return await self.run_stock()
        completion = os.fsdecode(device_pch.format_completion(source.unit, pch.prefix))

        async def run(pch: Pch | None) -> PassResult:
            if pch is None:
                return await self.run_stock()
            result = await self._run_on_inputs(DeviceInputs(pch.path, completion))
            if result.is_success and device_pch.has_host_only_reference(result.code, source.unit):
                return result._replace(process=result.process._replace(exit_status=1))
            return result

        result = await selector.run_pass(pch, run)
        self.last_inputs = DeviceInputs(selector.usable_path, completion)
        return result

    async def _run_on_inputs(self, inputs: DeviceInputs) -> PassResult:
        if inputs != self.predicted_inputs:
            self._cancel_speculation()
        running, self._speculation = self._speculation, None
        return await (running or self._start_with_pch(inputs)).wait_for_result()

    def _start_with_pch(self, inputs: DeviceInputs) -> RunningPass:
        completion_path = self._context.workspace.create_file(os.fsencode(inputs.completion), ".h")
        argv = cc1.use_pch(self.argv, inputs.pch_path, completion_path)
        return RunningPass(self._context, argv, "device pass with PCH")

    def _cancel_speculation(self) -> None:
        if self._speculation:
            self._context.scheduler.cancel_task(self._speculation.job.task)
        self._speculation = None
