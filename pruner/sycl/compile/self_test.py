"""Tests once for each toolchain and set of options that skipping the device pass is exact."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pruner.sycl.compile import cc1, device_code, integration
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.device_code import Baseline
from pruner.sycl.compile.device_pass import DevicePass
from pruner.sycl.compile.equivalence import find_difference
from pruner.sycl.compile.pass_runner import run_pass

_HOST_ONLY_SOURCE = b"""\
#include <cassert>
#include <cmath>
#include <complex>
#include <sycl/sycl.hpp>
bool is_in_order(sycl::queue &queue) { return queue.is_in_order(); }
"""
_KERNEL_SOURCE = b"""\
#include <sycl/queue.hpp>
void submit(sycl::handler &handler) { handler.single_task<class Name>([] {}); }
"""
# Options that one project varies between sources. Their effect is checked for each source.
_PROJECT_OPTIONS = (
    *("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-cxx-isystem", "-c-isystem"),
    *(
        "-objc-isystem",
        "-objcxx-isystem",
        "-fdebug-compilation-dir=",
        "-fcoverage-compilation-dir=",
    ),
)


async def load_baseline(context: CompileContext, device_pass: Argv) -> Baseline | None:
    """Describe the toolchain's headers, if stock compiles them to the payload of an empty file."""
    fields = await _run_test_once(context, device_pass, _test_empty_payload)
    return Baseline(*fields) if fields else None


async def is_kernel_guard_effective(context: CompileContext, host_pass: Argv) -> bool:
    return bool(await _run_test_once(context, host_pass, _test_kernel_guard))


async def _run_test_once(
    context: CompileContext,
    argv: Argv,
    test: Callable[[CompileContext, Argv], Awaitable[object]],
) -> Any:
    """Return the stored result of `test`. Concurrent compiles wait for the one that runs it.

    A result of None means that the compiler failed, perhaps only this time, and is not stored.
    """
    argv = cc1.remove_options(cc1.get_shared_options(argv), *_PROJECT_OPTIONS)
    argv = cc1.add_options([arg for arg in argv if not arg.startswith(("-W", "-w", "-I"))], "-w")
    key = context.compute_pass_key("self-test", argv)
    if (stored := context.cache.get_metadata(key)) is None:
        while not context.engine.try_lock(key):
            await context.engine.wait_until_unlocked(key)
        if (stored := context.cache.get_metadata(key)) is None:
            stored = json.dumps(result := await test(context, argv)).encode()
            if result is not None:
                context.cache.put_metadata(key, stored)
        context.engine.coordinator.unlock_action(key)
    return json.loads(stored)


async def _test_empty_payload(
    context: CompileContext, argv: Argv
) -> Baseline | Literal[False] | None:
    argv = cc1.set_source(argv, context.workspace.create_file(_HOST_ONLY_SOURCE, ".cpp"))
    argv = cc1.add_options(argv, f"{cc1.HEADER_OUTPUT}header", f"{cc1.FOOTER_OUTPUT}footer")
    device_pass = DevicePass(context, argv, ())
    source, expected = await device_pass.preprocessed, await device_pass.run_stock()
    actual = await device_pass.run_on_empty_source()
    if not (source and expected.is_success and actual.is_success):
        return None
    if actual.header or actual.footer or await find_difference(context, argv, expected, actual):
        return False
    return device_code.create_baseline(source.unit)


async def _test_kernel_guard(context: CompileContext, argv: Argv) -> bool | None:
    source = context.workspace.create_file(integration.KERNEL_GUARD + _KERNEL_SOURCE, ".cpp")
    argv = cc1.set_action(cc1.set_source(argv, source), "-fsyntax-only", cc1.STOP_AT_FIRST_ERROR)
    result = await run_pass(context, argv, "self-test")
    if result.is_success:
        return False
    return integration.KERNEL_GUARD_MESSAGE in result.diagnostics or None
