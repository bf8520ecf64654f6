"""Compiles a source without its device passes, given evidence that it has no device code.

1. The device's preprocessed source has no marker of device code (`device_code.find_marker`).
2. It has no code that could submit a kernel without the host pass seeing it.
3. The host pass compiles with `integration.KERNEL_GUARD`, so the source submits no kernel.
4. The host object defines no function that is declared `SYCL_EXTERNAL`.
"""

from collections.abc import Sequence

from pruner.formats.host import elf
from pruner.formats.region import Region
from pruner.sycl.compile import device_code, integration, kernel_headers, self_test
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.device_code import Baseline
from pruner.sycl.compile.device_pass import DevicePass
from pruner.sycl.compile.host_pass import HostInputs, HostPass
from pruner.sycl.compile.jobs import SourceJobs
from pruner.sycl.compile.pass_runner import PassResult
from pruner.sycl.compile.preprocessed import TranslationUnit
from pruner.sycl.compile.reasons import Reason
from pruner.util.processes import CapturedOutput


class DeviceCodeError(Exception):
    """The source may have device code."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason: Reason = reason
        self.detail = detail


class DevicePassSkipper:
    """Each method raises DeviceCodeError if its part of the evidence is missing."""

    def __init__(self, context: CompileContext, jobs: SourceJobs, host_pass: HostPass) -> None:
        self._context = context
        self._jobs = jobs
        self._host_pass = host_pass
        self._units: list[tuple[TranslationUnit, Baseline]] = []

    async def skip_device_pass(self, device_pass: DevicePass, baseline: Baseline) -> PassResult:
        """Return the result that `device_pass` has if `run_host_pass` then succeeds."""
        if not (source := await device_pass.preprocessed):
            raise DeviceCodeError("compile-error")
        unit = source.unit
        if path := kernel_headers.find_kernel_header(self._context.cache, unit):
            raise DeviceCodeError("kernel", path)
        host_preprocessing = self._host_pass.start_preprocessing(b"")
        if marker := device_code.find_marker(unit, baseline):
            raise DeviceCodeError("device-declaration", marker)
        if not (host := await host_preprocessing):
            raise DeviceCodeError("compile-error")
        if path := device_code.find_device_only_code(unit, host.unit, baseline, self._jobs.source):
            raise DeviceCodeError("device-only-code", path)
        if not (result := await device_pass.run_on_empty_source()).is_success:
            raise DeviceCodeError("compile-error")
        self._units.append((unit, baseline))
        process = result.process._replace(output=CapturedOutput())
        return result._replace(process=process, depfile=source.depfile)

    async def run_host_pass(self) -> PassResult:
        context = self._context
        if not await self_test.is_kernel_guard_effective(context, self._jobs.host_pass):
            raise DeviceCodeError("self-test-failed", "the host pass cannot detect kernels")
        result = await self._host_pass.run_with_pch(HostInputs(integration.KERNEL_GUARD))
        if integration.KERNEL_GUARD_MESSAGE in result.diagnostics:
            origin = kernel_headers.record_kernel_origin(
                context.cache, result.diagnostics, self._units[0][0], self._jobs.source
            )
            raise DeviceCodeError("kernel", origin)
        if not result.is_success:
            raise DeviceCodeError("compile-error")
        symbols = _list_external_definitions(result.code)
        for unit, baseline in self._units:
            if symbol := device_code.find_device_definition(symbols, unit, baseline):
                raise DeviceCodeError("device-declaration", symbol)
        return result


def _list_external_definitions(code: bytes) -> Sequence[str]:
    """Return the global and weak symbols that the object or bitcode `code` defines."""
    if not code.startswith(b"\x7fELF"):
        from pruner.formats.device.bitcode import BitcodeModule

        return [symbol.name for symbol in BitcodeModule(Region(code)).symbols if symbol.is_defined]
    file = elf.ElfFile(Region(code))
    table = file.get_sections(".symtab")[0]
    strings = file.get_linked_section(table).data
    return [
        strings.read_string(name_offset, "symbol name")
        for name_offset, info, _, section_index, _ in table.data.unpack_records(elf.SYMBOL_STRUCT)
        if section_index and info >> 4
    ]
