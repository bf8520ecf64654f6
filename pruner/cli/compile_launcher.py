"""Runs a SYCL compile. Whatever goes wrong inside pruner, the stock command runs silently."""

from collections.abc import Callable
from contextlib import closing, suppress

from pruner.cache.storage import Cache
from pruner.cli.console import print_error
from pruner.cli.reporter import TerminalReporter, convert_to_fallback
from pruner.config import Settings
from pruner.engine.context import Context, open_context
from pruner.errors import CommandFailedError, DriverRejectedError, PassThroughError
from pruner.invocation.classification import Invocation


class _CompileReporter(TerminalReporter):
    def show_progress(self, text: Callable[[], str]) -> None:
        """Show nothing, as stock does."""


def launch_compile(invocation: Invocation, is_wrapped: bool, settings: Settings) -> int | None:
    """Return the exit status, or None to run the stock command, which strict mode allows too."""
    with suppress(OSError):
        if is_wrapped:
            from pruner.invocation import compiler_wrapper

            return compiler_wrapper.run_wrapper(invocation.argv)[0]
        # Nothing of a compile goes to the remote cache.
        with (
            closing(Cache(settings._replace(shared=""))) as cache,
            open_context(settings, cache, _CompileReporter()) as context,
        ):
            return _run_compile(invocation, context)
    return None


def _run_compile(invocation: Invocation, context: Context) -> int | None:
    from pruner.sycl.compile.context import record_slow_path
    from pruner.sycl.compile.passes import run_compile

    try:
        run_compile(invocation, context)
    except CommandFailedError as failure:
        if str(failure):
            print_error(f"error: {failure}")
        return failure.status
    except DriverRejectedError, PassThroughError:
        return None
    except Exception as error:
        fallback = convert_to_fallback(error, context.settings.debug)
        record_slow_path(context, context.trace.output, fallback.reason, str(fallback))
        return None
    return 0
