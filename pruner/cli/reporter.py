"""Reports the output and the errors of a launched command to the user."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from pruner.cli.console import ProgressLine, print_error
from pruner.engine.context import Reporter
from pruner.errors import FallbackError
from pruner.invocation.response_files import ResponseFileError
from pruner.util import log
from pruner.util.processes import CapturedOutput


class TerminalReporter(Reporter):
    def __init__(self) -> None:
        self.has_color = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        self.has_color &= not os.environ.get("NO_COLOR")
        self._progress_line = ProgressLine()

    def write_output(self, output: CapturedOutput) -> None:
        for stream, text in zip((sys.stdout, sys.stderr), output, strict=True):
            if text:
                self.clear_progress_line()
                # An unbuffered `stream` would lose the rest of a write that a signal interrupts.
                with suppress(OSError), open(stream.fileno(), "wb", closefd=False) as file:
                    file.write(os.fsencode(text))

    def print_warning(self, message: str) -> None:
        self.clear_progress_line()
        print_error(f"warning: {message}")

    def show_progress(self, text: Callable[[], str]) -> None:
        self._progress_line.show_text(text)

    def clear_progress_line(self) -> None:
        self._progress_line.clear()


def convert_to_fallback(error: Exception, debug: bool) -> FallbackError:
    """Return the fallback for `error`. If `debug` is set, print an unexpected error's traceback."""
    if isinstance(error, FallbackError):
        return error
    if isinstance(error, ResponseFileError):
        return FallbackError("unreadable-input", str(error))
    if log.handlers:
        import traceback

        for line in "".join(traceback.format_exception(error)).splitlines():
            log.write_record("traceback", line)
    if debug:
        sys.excepthook(type(error), error, error.__traceback__)
    if isinstance(error, OSError):
        return FallbackError(
            "workspace", f"{error.filename or 'a temporary file'}: {error.strerror}"
        )
    return FallbackError("internal-error", f"{error!r}; PRUNER_DEBUG=1 shows the traceback")
