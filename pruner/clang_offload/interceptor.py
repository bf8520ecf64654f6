"""Runs the real driver with linker shims, and passes each device link to a handler."""

from collections.abc import Callable, Coroutine
from typing import Any

from pruner.clang_offload import image_order, shim_server
from pruner.clang_offload.device_link import DeviceLink, parse_device_link
from pruner.clang_offload.dry_run import OffloadLinkInfo, find_architecture
from pruner.engine.context import Context
from pruner.engine.keys import KeyCalculator
from pruner.invocation import classification, response_files
from pruner.invocation.classification import Invocation
from pruner.toolchain import tools
from pruner.util.event_loop import Future
from pruner.util.processes import STDERR, STDOUT, ProcessResult

# The linker wrapper's threads only wait for pruner, whose scheduler sets the real limit.
_PARALLEL_LINKS_OPTION = "--wrapper-jobs=32"
_NO_HOST_LINKER_OPTION = "--linker-path=/dev/null/no-linker"

DeviceLinkHandler = Callable[[DeviceLink], Coroutine[Any, Any, ProcessResult]]


class LinkerInterceptor:
    def __init__(
        self,
        link_info: OffloadLinkInfo,
        handle_link: DeviceLinkHandler,
        keys: KeyCalculator,
        context: Context,
        skips_host_link: bool = False,
    ) -> None:
        """With `skips_host_link`, the driver stops after its device links and prints nothing."""
        self._link_info = link_info
        self._handle_link = handle_link
        self._keys = keys
        self._context = context
        self._skips_host_link = skips_host_link
        self._can_defer = iter(link_info.can_defer)
        self._deferred_links: list[Future[ProcessResult]] = []
        """The running device links whose shims have already reported success to the driver."""

    def run_driver(self, invocation: Invocation) -> ProcessResult:
        context, argv, index = self._context, list(invocation.argv), invocation.driver_index
        # A launcher may search PATH in its own way, and find a shim.
        argv[index] = self._link_info.driver_path if index else classification.bypass_shim(argv[0])
        captured_fds = (STDOUT, STDERR) if self._skips_host_link else ()
        shim_names = self._link_info.programs
        with shim_server.serve_shims(shim_names, self._handle_request, context) as environment:
            driver = context.processes.spawn_process(argv, environment, captured_fds)
            return context.loop.run_until_complete(driver.result_future)

    async def _handle_request(self, argv: list[str]) -> shim_server.Response:
        name, *args = argv
        program = self._link_info.programs[name]
        expanded_args = response_files.expand_response_files(args)
        if name == tools.LINKER_WRAPPER:
            # The user's `--offload-jobs` comes later, and so takes precedence.
            is_parallel = image_order.is_order_deterministic(expanded_args)
            first_args = [_PARALLEL_LINKS_OPTION] if is_parallel else []
            last_args = [_NO_HOST_LINKER_OPTION] if self._skips_host_link else []
            return [program, *first_args, *args, *last_args]
        linker = self._link_info.device_linkers.get(name)
        if not linker or not find_architecture(expanded_args):
            return 1 if self._skips_host_link else [program, *args]
        link = parse_device_link(linker, args, self._keys, self._context.cache)
        if name != tools.LLD:
            return self._report_result(await self._handle_link(link))
        self._deferred_links.append(self._context.loop.create_task(self._handle_link(link)))
        if next(self._can_defer, False):
            return 0
        return await self._wait_for_deferred_links() or int(self._skips_host_link)

    async def _wait_for_deferred_links(self) -> int:
        """Report the deferred links in order, as stock does, up to the first nonzero status."""
        futures, self._deferred_links = self._deferred_links, []
        for future in futures:
            if status := self._report_result(await future):
                return status
        return 0

    def _report_result(self, result: ProcessResult) -> int:
        """Print the output of `result`, and return its exit status."""
        self._context.reporter.clear_progress_line()
        self._context.reporter.write_output(result.output)
        return result.exit_status
