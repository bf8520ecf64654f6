"""Defines the services that all passes of one command share, and their lifetime."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pruner.cache import statistics
from pruner.cache.storage import Cache
from pruner.config import Settings
from pruner.engine.trace import Trace
from pruner.engine.workspace import Workspace
from pruner.errors import FallbackError
from pruner.invocation import response_files
from pruner.util import log
from pruner.util.event_loop import EventLoop
from pruner.util.interprocess import POLL_INTERVAL_SECONDS, InterprocessCoordinator
from pruner.util.processes import STDERR, STDOUT, CapturedOutput, Subprocess, SubprocessSet


class Reporter:
    """The interface for messages to the user. This base class discards them."""

    has_color = False

    def write_output(self, output: CapturedOutput) -> None: ...

    def print_warning(self, message: str) -> None: ...

    def show_progress(self, text: Callable[[], str]) -> None: ...

    def clear_progress_line(self) -> None:
        """Erase the progress line, before a child process writes to the terminal."""


class Context(NamedTuple):
    settings: Settings
    cache: Cache
    reporter: Reporter
    loop: EventLoop
    processes: SubprocessSet
    workspace: Workspace
    trace: Trace
    coordinator: InterprocessCoordinator

    def start_process(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str] | None = None,
        captured: Sequence[int] = (STDOUT, STDERR),
    ) -> Subprocess:
        """Start the tool `argv` with the extra environment `variables`, and capture the descriptors
        in `captured`. A long command uses a response file. Raise FallbackError on failure."""
        if sum(map(len, argv)) > response_files.MAX_COMMAND_LENGTH:
            content = os.fsencode(response_files.join_arguments(list(argv[1:])))
            argv = [argv[0], f"@{self.workspace.create_file(content, '.rsp')}"]
        try:
            return self.processes.spawn_process(argv, variables, captured)
        except OSError as error:
            raise FallbackError("missing-file", f"{argv[0]}: {error.strerror}") from None

    def count_disabled_optimization(self, name: str) -> None:
        log.write_record("optimization disabled", name)
        self.cache.increment_counter(statistics.OPTIMIZATION_DISABLED_PREFIX + name)

    def try_lock(self, digest: str) -> bool:
        """Lock `digest` against other pruner processes, or return False if one holds it.

        `coordinator.unlock_action` releases the lock, and so does the end of this process.
        """
        self.coordinator.register_process()
        return self.coordinator.try_lock_action(digest)

    async def wait_until_unlocked(self, digest: str) -> None:
        while self.coordinator.is_action_locked(digest):
            await self.loop.sleep(POLL_INTERVAL_SECONDS)


@contextmanager
def open_context(settings: Settings, cache: Cache, reporter: Reporter) -> Iterator[Context]:
    """Yield a context. On any exit, kill its children, write its trace and remove its workspace."""
    with EventLoop() as loop, Workspace() as workspace:
        # With this TMPDIR, the files of a crashed or killed tool are removed with the workspace.
        processes = SubprocessSet(loop, {**os.environ, "TMPDIR": workspace.root})
        trace = Trace(settings.lean)
        coordinator = InterprocessCoordinator(
            settings.cache_dir if cache.is_writable else None, reporter.print_warning
        )
        loop.idle_callbacks.append(coordinator.write_heartbeat)
        context = Context(settings, cache, reporter, loop, processes, workspace, trace, coordinator)
        if cache.is_enabled and not cache.is_private:
            context.count_disabled_optimization(
                "recipes and verdicts: other users can write to the cache"
            )
        try:
            yield context
        finally:
            processes.kill_children()
            coordinator.unregister_process()
            reporter.clear_progress_line()
            if settings.trace and trace.output:
                try:
                    trace.write_file(settings.trace)
                except OSError as error:
                    reporter.print_warning(
                        f"cannot write the trace to {settings.trace}: {error.strerror}"
                    )
