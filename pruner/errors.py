"""Defines the exceptions that end a launched command."""

import signal
from typing import Literal

FallbackReason = Literal[
    "bad-settings",
    "compiles-sources",
    "driver-refused",
    "internal-error",
    "missing-file",
    "target-spelling",
    "unknown-job",
    "unreadable-input",
    "unsupported-option",
    "workspace",
    "wrapper",
]


class FallbackError(Exception):
    """pruner cannot handle the command, so the launcher runs the stock command."""

    def __init__(self, reason: FallbackReason, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason


class PassThroughError(Exception):
    """The command has no input files, as with `icpx -fsycl -v`."""


class DriverRejectedError(Exception):
    """The driver rejects the command. The stock command runs, to print its own diagnostic."""


class UncacheableError(Exception):
    """A tool may access a file that the cache key does not cover."""


class CommandFailedError(Exception):
    """A tool failed, as it would under the stock driver. The message may be empty."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
        self.notes: list[str] = []


def make_exit_error(description: str, status: int) -> CommandFailedError:
    """Return the error for the command `description`. A negative `status` is a signal number."""
    if status < 0:
        return CommandFailedError(
            f"{description} was terminated by a signal: {signal.strsignal(-status)}"
        )
    return CommandFailedError(f"{description} failed with exit code {status}", status)
