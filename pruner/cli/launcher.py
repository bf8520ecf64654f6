"""Runs `pruner COMPILER ARGS...` for a command that may contain a device link."""

import os
import sys
from contextlib import closing

from pruner import config
from pruner.cache import statistics
from pruner.cache.storage import Cache
from pruner.cli.console import print_error, warn_about_unknown_variables
from pruner.cli.reporter import TerminalReporter, convert_to_fallback
from pruner.engine.context import open_context
from pruner.errors import CommandFailedError, DriverRejectedError, FallbackError, PassThroughError
from pruner.invocation import classification, options
from pruner.invocation.classification import Invocation
from pruner.util import log

_STRICT_MODE_STATUS = 2
"""The exit status when strict mode forbids a fallback."""


def run_compiler_command(invocation: Invocation, kind: str) -> int | None:
    """Run `invocation`, classified as `kind`. Return its exit status, or None to run as stock."""
    open_standard_streams()
    settings, _, errors = config.load_with_errors()
    if settings.log_file and not settings.disable:
        _open_debug_log(settings)
    log.write_record("command", invocation.argv)
    log.write_record("classification", kind)
    status = _dispatch_command(invocation, kind, settings, errors)
    log.write_record("result", "run as stock" if status is None else f"exit status {status}")
    return status


def _open_debug_log(settings: config.Settings) -> None:
    from pruner.cli import debug_log

    try:
        debug_log.start_debug_log(settings)
    except OSError as error:
        print_error(f"warning: cannot open log_file {settings.log_file}: {error.strerror}")


def _dispatch_command(
    invocation: Invocation, kind: str, settings: config.Settings, errors: list[config.SettingsError]
) -> int | None:
    argv = invocation.argv
    is_wrapped = kind == classification.COMPILER_WRAPPER
    if kind == classification.SYCL_COMPILE or (
        is_wrapped and classification.is_plain_compile(invocation)
    ):
        from pruner.cli.compile_launcher import launch_compile

        is_enabled = not (settings.disable or errors)
        return launch_compile(invocation, is_wrapped, settings) if is_enabled else None
    if settings.disable or (errors and is_wrapped and not _has_offload_flags(argv)):
        return None
    # Behind a wrapper, the pruner that the driver calls back prints these warnings.
    if errors or not is_wrapped:
        warn_about_unknown_variables()
    if errors:
        with closing(Cache(settings._replace(shared=""), evicts=False)) as cache:
            return _report_fallback(
                FallbackError("bad-settings", str(errors[0])), settings.strict, cache
            )
    return _run_wrapper(argv, settings) if is_wrapped else _run_link(invocation, kind, settings)


def _has_offload_flags(argv: list[str]) -> bool:
    return "-fsycl" in argv or classification.is_offload_link(options.parse_options(argv[1:]))


def open_standard_streams() -> None:
    """Open /dev/null for each closed standard stream, as clang does, so no file gets its number."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115


def _run_link(invocation: Invocation, kind: str, settings: config.Settings) -> int | None:
    if kind == classification.CLANG_OFFLOAD_LINK:
        from pruner.clang_offload.passes import run_link
    else:
        from pruner.sycl.link.passes import run_link

    reporter, cache = TerminalReporter(), Cache(settings)
    try:
        with open_context(settings, cache, reporter) as context:
            run_link(invocation, context)
    except (PassThroughError, DriverRejectedError) as error:
        log.write_record("pass-through", type(error).__name__)
        return None
    except CommandFailedError as failure:
        if str(failure):
            print_error(f"error: {failure}")
        for note in failure.notes:
            print_error(f"note: {note}")
        return failure.status
    except Exception as error:
        return _report_fallback(convert_to_fallback(error, settings.debug), settings.strict, cache)
    finally:
        if cache.remote and cache.remote.failure_reason:
            reporter.print_warning(
                f"remote cache disabled for this link: {cache.remote.failure_reason}"
            )
        cache.close()
    return 0


def _run_wrapper(argv: list[str], settings: config.Settings) -> int | None:
    """Run the compiler wrapper in `argv`, whose driver calls pruner back for the link."""
    from pruner.invocation import compiler_wrapper

    try:
        status, link_status = compiler_wrapper.run_wrapper(argv)
    except OSError:
        return None
    if settings.strict and (status, link_status) == (1, _STRICT_MODE_STATUS):
        # The driver maps every failure to status 1, which the wrapper propagates.
        return _STRICT_MODE_STATUS
    if link_status is not None or status or not _has_offload_flags(argv):
        return status
    fallback = FallbackError("wrapper", f"cannot intercept the driver behind {argv[0]}")
    with closing(Cache(settings)) as cache:
        return _report_fallback(fallback, settings.strict, cache) or status


def _report_fallback(fallback: FallbackError, strict: bool, cache: Cache) -> int | None:
    """Count and print `fallback`. Return an exit status if `strict`, or None to run as stock."""
    cache.increment_counter(statistics.FALLBACK_PREFIX + fallback.reason)
    if strict:
        print_error(f"error: strict mode forbids a stock link: {fallback}")
        return _STRICT_MODE_STATUS
    print_error(f"linking as stock: {fallback}")
    return None
