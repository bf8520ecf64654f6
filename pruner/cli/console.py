"""Prints diagnostics and the progress line to stderr."""

import os
import sys
import time
from collections.abc import Callable

from pruner import config
from pruner.util import log
from pruner.util.text_format import escape_control_characters

PROGRESS_DELAY_SECONDS = 0.9
PROGRESS_INTERVAL_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def print_error(message: str) -> None:
    log.write_record("message", message)
    print(f"pruner: {escape_control_characters(message)}", file=sys.stderr, flush=True)


def warn_about_unknown_variables() -> None:
    for warning in config.describe_unknown_variables():
        print_error(f"warning: {warning}")


def can_show_progress() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class ProgressLine:
    """A status line that appears on a terminal after `PROGRESS_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._next_draw_time = self._start_time + PROGRESS_DELAY_SECONDS
        self._is_enabled = can_show_progress()
        self._is_visible = False

    def show_text(self, text: str | Callable[[], str]) -> None:
        now = time.monotonic()
        if self._is_enabled and now >= self._next_draw_time:
            message = escape_control_characters(text if isinstance(text, str) else text())
            line = f"pruner: {now - self._start_time:.0f} s, {message}"
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(_CLEAR_LINE + line[: width - 1], end="", file=sys.stderr, flush=True)
            self._is_visible, self._next_draw_time = True, now + PROGRESS_INTERVAL_SECONDS

    def clear(self) -> None:
        if self._is_visible:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
            self._is_visible = False
