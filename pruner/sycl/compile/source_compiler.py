"""Orders the passes of one source, and writes their outputs where the driver's jobs would."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from pruner.cache import statistics
from pruner.cache.local_storage import write_file_atomically
from pruner.errors import CommandFailedError, FallbackError
from pruner.sycl.compile import cc1, depfiles
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.device_pass import DevicePass
from pruner.sycl.compile.history import CompileHistory
from pruner.sycl.compile.host_pass import HostInputs, HostPass
from pruner.sycl.compile.jobs import SourceJobs
from pruner.sycl.compile.pass_runner import PassResult
from pruner.util.event_loop import Future
from pruner.util.files import read_file
from pruner.util.processes import CapturedOutput, ProcessResult

if TYPE_CHECKING:
    from pruner.sycl.compile.device_code import Baseline


class _Results(NamedTuple):
    device: list[PassResult]
    """The results up to the first failure, where stock stops."""
    host: PassResult | None = None

    def list_results(self) -> list[PassResult]:
        return [*self.device, *filter(None, [self.host])]


class SourceCompiler:
    def __init__(self, context: CompileContext, jobs: SourceJobs, can_speculate: bool) -> None:
        """Start compiling. With `can_speculate`, the host pass may run on predicted inputs."""
        self.jobs = jobs
        self._context = context
        self._can_speculate = can_speculate
        self._device_passes = [DevicePass(context, j, jobs.depfile_job) for j in jobs.device_passes]
        self._host_pass = HostPass(context, jobs)
        self._history = CompileHistory(context, jobs)
        context.is_first_compile = self._history.is_empty()
        self.has_device_code_written: Future[bool] = Future()
        """True once the final bitcode is at the driver's paths, or False if a job failed first."""
        self.result = context.loop.create_task(self._compile_source())
        """The exit status and the diagnostics of all of `jobs`, as if they were one process."""

    async def _compile_source(self) -> ProcessResult:
        result = None
        try:
            result = await self._run_jobs()
        finally:
            self._announce_device_code(result is not None and not result.exit_status)
        return result

    async def _run_jobs(self) -> ProcessResult:
        context, jobs = self._context, self.jobs
        for path in (jobs.header_path, jobs.footer_path):
            context.workspace.write_file(path, b"")
        processes = []
        for job in jobs.setup:
            processes.append(await context.start_job(job, "set up").result)
            if processes[-1].exit_status:
                return _join_processes(processes)
        results = await self._run_passes()
        if context.settings.fast_compile == "verify":
            await self._verify_results(results)
        context.record_source(has_kernels=any(result.header for result in results.device))
        self._write_depfile(results)
        if results.host and results.host.is_success:
            write_file_atomically(cc1.get_value(jobs.host_pass, "-o"), results.host.code, 0o666)
        return _join_processes([*processes, *(each.process for each in results.list_results())])

    def _announce_device_code(self, is_written: bool) -> None:
        if not self.has_device_code_written.is_done:
            self._context.loop.set_result(self.has_device_code_written, is_written)

    async def _run_passes(self) -> _Results:
        context, host_pass = self._context, self._host_pass
        baselines = await self._load_baselines()
        if self._can_speculate:
            predictions = self._history.predict_device_inputs()
            for device_pass, prediction in zip(self._device_passes, predictions, strict=False):
                device_pass.predicted_inputs = prediction
        # Started first, the device passes have priority over the speculation.
        running = context.loop.create_task(self._run_shortest_passes(baselines))
        if not self._can_speculate:
            context.record_slow_path("no-idle-processor")
        elif inputs := self._history.predict_inputs(is_fast=bool(baselines)):
            host_pass.start_speculation(inputs)
        else:
            context.record_slow_path("first-compile")
        results = await running
        host_pass.cancel_speculation()
        if results.host and results.host.is_success:
            device_inputs = [each.last_inputs for each in self._device_passes]
            self._history.store_inputs(host_pass.last_inputs, device_inputs)
        return results

    async def _load_baselines(self) -> list[Baseline]:
        """Return the baseline of each device pass, or none if `fast_compile` does not apply."""
        context = self._context
        if not context.settings.fast_compile:
            return []
        if not context.cache.is_private:
            context.record_slow_path("no-private-cache")
            return []
        if option := self.jobs.find_slow_option():
            context.record_slow_path("slow-option", option)
            return []
        from pruner.sycl.compile.self_test import load_baseline

        baselines = [await load_baseline(context, job) for job in self.jobs.device_passes]
        if not all(baselines):
            context.record_slow_path("self-test-failed", "the payload of <sycl/sycl.hpp> differs")
            return []
        return list(filter(None, baselines))

    async def _run_shortest_passes(self, baselines: Sequence[Baseline]) -> _Results:
        if not baselines:
            return await self._run_all_passes(baselines)
        if self._history.expects_kernels():
            self._context.record_slow_path("kernel")
        elif results := await self._skip_device_passes(baselines):
            return results
        results = await self._run_all_passes(baselines)
        source = await self._device_passes[0].preprocessed
        if source and results.host and not results.device[0].header:
            from pruner.sycl.compile.kernel_headers import disprove_kernel_header

            disprove_kernel_header(self._context.cache, source.unit)
        return results

    async def _skip_device_passes(self, baselines: Sequence[Baseline]) -> _Results | None:
        from pruner.sycl.compile.skip import DeviceCodeError, DevicePassSkipper

        skipper = DevicePassSkipper(self._context, self.jobs, self._host_pass)
        try:
            device_results = [
                await skipper.skip_device_pass(device_pass, baseline)
                for device_pass, baseline in zip(self._device_passes, baselines, strict=True)
            ]
            await self._write_device_code(device_results)
            host_result = await skipper.run_host_pass()
        except DeviceCodeError as error:
            self._context.record_slow_path(error.reason, error.detail)
            return None
        self._context.record_fast_path(statistics.DEVICE_PASSES_SKIPPED, len(baselines))
        return _Results(device_results, host_result)

    async def _run_all_passes(self, baselines: Sequence[Baseline]) -> _Results:
        """Run every pass, with precompiled headers if there are `baselines`."""
        running = [
            self._context.loop.create_task(
                each.run_with_pch(baselines[index]) if baselines else each.run_stock()
            )
            for index, each in enumerate(self._device_passes)
        ]
        device_results = []
        for future in running:
            device_results.append(result := await future)
            if not result.is_success:
                return _Results(device_results)
        await self._write_device_code(device_results)
        if self._context.settings.fast_compile != "verify":
            self._announce_device_code(True)
        # Each device pass of stock overwrites the header and footer of the one before.
        inputs = HostInputs(device_results[-1].header, device_results[-1].footer)
        run_host_pass = self._host_pass.run_with_pch if baselines else self._host_pass.run
        return _Results(device_results, await run_host_pass(inputs))

    async def _write_device_code(self, results: Sequence[PassResult]) -> None:
        for job, result in zip(self.jobs.device_passes, results, strict=True):
            self._context.workspace.write_file(cc1.get_value(job, "-o"), result.code)
        if self.jobs.packager:
            process = await self._context.start_job(self.jobs.packager, "package").result
            if process.exit_status or any(process.output):
                raise FallbackError("unknown-job", f"the packager failed: {process.output.stderr}")

    async def _verify_results(self, actual: _Results) -> None:
        """Run stock's passes, and raise CommandFailedError if `actual` breaks the promise."""
        from pruner.sycl.compile.equivalence import find_difference

        if not all(result.is_success for result in actual.list_results()):
            return
        expected = await self._run_all_passes(())
        commands: list[Argv] = [*self.jobs.device_passes, self.jobs.host_pass]
        for argv, stock, fast in zip(
            commands, expected.list_results(), actual.list_results(), strict=False
        ):
            if not stock.is_success:
                self._context.engine.reporter.write_output(stock.process.output)
                problem = "stock reports an error that the fast compile does not"
            elif difference := await find_difference(self._context, argv, stock, fast):
                problem = f"the {difference} differs from stock's"
            else:
                continue
            raise CommandFailedError(
                f"fast_compile verification of {self.jobs.source} failed: {problem}; "
                "set fast_compile = false for this project"
            )
        await self._write_device_code(actual.device)

    def _write_depfile(self, results: _Results) -> None:
        """Write stock's depfile, with the headers that only the device passes include."""
        job, path = self.jobs.depfile_job, self.jobs.depfile_path
        if not path:
            return
        commands = [*self.jobs.device_passes, self.jobs.host_pass]
        outputs = [
            (cc1.DEPFILE in argv, result.depfile)
            for argv, result in zip(commands, results.list_results(), strict=False)
        ]
        if any(cc1.DEPFILE in argv for argv in self.jobs.setup):
            outputs.insert(0, (True, read_file(path)))
        last = next((depfile for is_stock, depfile in reversed(outputs) if is_stock), b"")
        others = [depfile for _, depfile in outputs]
        if last:
            with open(path, "wb") as file:
                file.write(depfiles.merge_depfiles(last, others, has_phony_targets="-MP" in job))
        else:
            # clang removes the depfile if a header is missing.
            with suppress(FileNotFoundError):
                os.unlink(path)


def _join_processes(processes: Sequence[ProcessResult]) -> ProcessResult:
    streams = zip(*(process.output for process in processes), strict=True)
    return processes[-1]._replace(output=CapturedOutput(*map("".join, streams)))
