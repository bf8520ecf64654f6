"""Runs the host pass: speculatively, with a PCH, or with a guard against kernels."""

import errno
import os
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from pruner.cache import statistics
from pruner.sycl.compile import cc1, integration
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.jobs import SourceJobs
from pruner.sycl.compile.pass_runner import PassResult, Preprocessed, RunningPass, preprocess_source
from pruner.util.event_loop import Future
from pruner.util.files import read_file

if TYPE_CHECKING:
    from pruner.sycl.compile.pch import Pch
    from pruner.sycl.compile.pch_selector import PchSelector
    from pruner.sycl.compile.preprocessed import Segment

_FIFO_POLL_SECONDS = 0.005


class HostInputs(NamedTuple):
    """What the host pass reads besides the source and its headers."""

    header: bytes = b""
    footer: bytes = b""
    pch_path: str = ""


class _Speculation(NamedTuple):
    inputs: HostInputs
    running: RunningPass
    fifo_path: str
    """Where the pass waits for the device code that the new offload driver embeds."""


class HostPass:
    def __init__(self, context: CompileContext, jobs: SourceJobs) -> None:
        self.last_inputs = HostInputs()
        """The inputs that the next compile of the source is expected to have."""
        self._context = context
        self._jobs = jobs
        self._speculation: _Speculation | None = None
        self._preprocessed: dict[bytes, Future[Preprocessed | None]] = {}
        self._selections: dict[bytes, Future[tuple[PchSelector, Pch] | None]] = {}

    def start_speculation(self, inputs: HostInputs) -> None:
        """Start the pass on the predicted `inputs`, if a processor is idle."""
        context, fifo_path = self._context, ""
        if not context.scheduler.has_free_slot():
            context.record_slow_path("no-idle-processor")
            return
        argv = self._prepare_command(inputs)
        if self._jobs.packager:
            os.mkfifo(fifo_path := context.workspace.allocate_path(".fifo"))
            argv = cc1.set_option(argv, cc1.EMBEDDED_OBJECT, fifo_path)
        running = RunningPass(context, argv, "speculative host pass")
        if not running.job.task.process:
            # Another process took the slot. Started later, the pass could wait on the FIFO while it
            # holds the only slot.
            context.scheduler.cancel_task(running.job.task)
            return
        self._speculation = _Speculation(inputs, running, fifo_path)
        if inputs.pch_path and inputs.header:
            # The PCH is validated on the processor that the speculation frees.
            context.loop.add_done_callback(running.job.result, lambda: self._prefetch_pch(inputs))

    def cancel_speculation(self) -> None:
        if self._speculation:
            self._context.scheduler.cancel_task(self._speculation.running.job.task)
        self._speculation = None

    def start_preprocessing(self, header: bytes) -> Future[Preprocessed | None]:
        """Preprocess the source after the preamble of the integration `header`."""
        preamble = integration.get_preamble(header)
        if preamble not in self._preprocessed:
            preprocessing = preprocess_source(self._context, self._replace_header(preamble))
            self._preprocessed[preamble] = self._context.loop.create_task(preprocessing)
        return self._preprocessed[preamble]

    async def run(self, inputs: HostInputs) -> PassResult:
        """Return the result for `inputs`, from the speculation if its inputs are equivalent."""
        self.last_inputs = inputs
        speculation = self._speculation
        if speculation and self._are_equivalent(speculation.inputs, inputs):
            self._speculation = None
            if speculation.fifo_path:
                await self._send_device_code(speculation)
            self._context.record_fast_path(statistics.SPECULATION_HITS)
            return await speculation.running.wait_for_result()
        if speculation:
            self._context.record_slow_path("speculation-miss")
            self.cancel_speculation()
        name = "host pass with PCH" if inputs.pch_path else "host pass"
        return await RunningPass(
            self._context, self._prepare_command(inputs), name
        ).wait_for_result()

    async def run_with_pch(self, inputs: HostInputs) -> PassResult:
        """Run with a PCH if there is one that fits the source, and otherwise without."""
        is_guard = inputs.header == integration.KERNEL_GUARD
        header = b"" if is_guard else inputs.header
        selection = None
        if inputs.footer or not integration.can_follow_prefix(header, set()):
            self._context.record_slow_path("integration-header")
        else:
            selection = await self._select_pch(header)
        if selection is None:
            return await self.run(inputs)
        selector, pch = selection
        if header and not integration.can_follow_prefix(
            header, pch.record.state.find_macro_names()
        ):
            self._context.record_slow_path("integration-header")
            return await self.run(inputs)
        kernel_errors: list[PassResult] = []

        async def run(pch: Pch | None) -> PassResult:
            if pch is None:
                return kernel_errors[0] if kernel_errors else await self.run(inputs)
            # Every host PCH contains the guard.
            result = await self.run(HostInputs(header, inputs.footer, pch.path))
            if is_guard and integration.KERNEL_GUARD_MESSAGE in result.diagnostics:
                kernel_errors.append(result)
            return result

        result = await selector.run_pass(pch, run)
        path = selector.usable_path
        self.last_inputs = HostInputs(header, inputs.footer, path) if path else inputs
        return result

    def _prefetch_pch(self, inputs: HostInputs) -> None:
        if self._speculation:
            self._select_pch(inputs.header)

    def _select_pch(self, header: bytes) -> Future[tuple[PchSelector, Pch] | None]:
        preamble = integration.get_preamble(header)

        async def find_selection() -> tuple[PchSelector, Pch] | None:
            source = await self.start_preprocessing(header)
            from pruner.sycl.compile.pch import PchSpec
            from pruner.sycl.compile.pch_selector import PchSelector

            # Bitcode for link-time optimization records source offsets, which a PCH changes.
            if source is None or "-emit-obj" not in self._jobs.host_pass:
                return None
            spec = PchSpec(_can_precede_kernel_names if header else bool, integration.KERNEL_GUARD)
            selector = PchSelector(self._context, self._replace_header(preamble), source, spec)
            pch = await selector.select_pch()
            return (selector, pch) if pch else None

        if preamble not in self._selections:
            self._selections[preamble] = self._context.loop.create_task(find_selection())
        return self._selections[preamble]

    def _replace_header(self, header: bytes) -> Argv:
        path = self._context.workspace.create_file(header, ".h")
        return [path if arg == self._jobs.header_path else arg for arg in self._jobs.host_pass]

    def _prepare_command(self, inputs: HostInputs) -> Argv:
        """Write the header and footer of `inputs`, and return the command that reads them."""
        argv, header_path = self._jobs.host_pass, self._jobs.header_path
        self._context.workspace.write_file(header_path, inputs.header)
        self._context.workspace.write_file(self._jobs.footer_path, inputs.footer)
        if inputs.pch_path:
            # With a PCH, clang silently ignores -include-internal-header.
            if cc1.HEADER_INPUT in argv:
                argv = cc1.remove_options(argv, cc1.HEADER_INPUT)
                argv = cc1.add_options(argv, "-include", header_path)
            return cc1.use_pch(argv, inputs.pch_path)
        if inputs.header == integration.KERNEL_GUARD:
            return cc1.add_options(argv, cc1.STOP_AT_FIRST_ERROR)
        return argv

    def _are_equivalent(self, predicted: HostInputs, actual: HostInputs) -> bool:
        return predicted[1:] == actual[1:] and integration.are_headers_equivalent(
            predicted.header, actual.header, self._jobs.host_pass
        )

    async def _send_device_code(self, speculation: _Speculation) -> None:
        """Write the packager's output to the FIFO, once the pass has opened that."""
        loop = self._context.loop
        content = read_file(cc1.get_value(self._jobs.packager, "-o"))

        def write_content(descriptor: int) -> None:
            os.set_blocking(descriptor, True)
            with suppress(BrokenPipeError), open(descriptor, "wb") as file:
                file.write(content)

        while not speculation.running.job.result.is_done:
            try:
                descriptor = os.open(speculation.fifo_path, os.O_WRONLY | os.O_NONBLOCK)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                await loop.sleep(_FIFO_POLL_SECONDS)
            else:
                return write_content(descriptor)
        return None


def _can_precede_kernel_names(segment: Segment) -> bool:
    return segment.is_system or not integration.declares_kernel_name(segment.tokens)
