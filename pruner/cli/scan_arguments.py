"""Provides the PATH arguments and the progress display of the commands that scan files."""

import argparse
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pruner.audit.analysis.code import ScanOptions
from pruner.audit.model import Inventory
from pruner.audit.scan import ProgressCallback, scan_paths
from pruner.cli import console
from pruner.formats.region import FormatError
from pruner.invocation import response_files


def add_path_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "a file, a directory, or @FILE that lists them"
    parser.add_argument("paths", metavar="PATH", nargs="+", help=help_text)


def expand_path_arguments(paths: list[str]) -> list[str]:
    try:
        return response_files.expand_response_files(paths)
    except response_files.ResponseFileError as error:
        raise FormatError(str(error)) from None


def scan_with_progress(paths: Sequence[str], measure: bool = False) -> Inventory:
    """Scan `paths` with a progress display, and print an error for each unreadable file."""
    with show_progress() as progress:
        inventory = scan_paths(paths, ScanOptions(measure_sizes=measure), progress=progress)
    for problem in inventory.problems:
        console.print_error(f"error: {problem}")
    return inventory


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that shows the file count on a terminal, after an initial delay."""
    if not console.can_show_progress():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = ("pruner: reading, {task.completed:,} files done,", TimeElapsedColumn())
    display = Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    task = display.add_task("", total=None)

    def draw_progress(*_: object) -> None:
        display.start()
        display.refresh()
        signal.setitimer(signal.ITIMER_REAL, console.PROGRESS_INTERVAL_SECONDS)

    # Redraw on a timer: one file may take seconds, and rich's refresh thread is not fork-safe.
    signal.signal(signal.SIGALRM, draw_progress)
    signal.setitimer(signal.ITIMER_REAL, console.PROGRESS_DELAY_SECONDS)
    try:
        yield lambda count: display.update(task, completed=count)
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        if display.live.is_started:
            display.stop()
