"""The engine's services, as the passes of one source use them."""

import os
from collections.abc import Collection
from typing import NamedTuple

from pruner.cache import entry, statistics
from pruner.cache.file_digests import FileDigestCache
from pruner.engine.context import Context
from pruner.engine.scheduler import Scheduler
from pruner.engine.task import Task, TaskLabel
from pruner.engine.trace import FAST_PATH, SLOW_PATH, SOURCE, CustomEvent
from pruner.errors import FallbackError
from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv
from pruner.sycl.compile.reasons import Reason
from pruner.util import resources
from pruner.util.event_loop import Future
from pruner.util.processes import ProcessResult

_COLOR_OPTION_SUFFIXES = ("color-diagnostics", "diagnostics-color")
_PASS_MEMORY_BYTES = 2 << 30


class PassLabel(TaskLabel):
    pass_name: str = ""

    def serialize_trace_args(self) -> dict[str, object]:
        return super().serialize_trace_args() | {"pass": self.pass_name}


class RunningJob(NamedTuple):
    task: Task
    result: Future[ProcessResult]


class CompileContext:
    def __init__(
        self,
        engine: Context,
        scheduler: Scheduler,
        source: str,
        output: str,
        option_names: Collection[str],
    ) -> None:
        """`option_names` has the names of the options that the user gave the driver."""
        self.engine = engine
        self.scheduler = scheduler
        self.settings = engine.settings
        self.cache = engine.cache
        self.loop = engine.loop
        self.workspace = engine.workspace
        self.file_digests = FileDigestCache(engine.cache)
        self.source_key = entry.compute_digest(os.getcwd(), source, output)
        """Identifies the compiles of `source` to `output` in this directory."""
        self.is_first_compile = True
        """False if the cache has a previous compile with this `source_key`."""
        self._source = source
        # The driver decides on colors by its own stderr, which is a pipe during `-###`.
        has_color_option = any(name.endswith(_COLOR_OPTION_SUFFIXES) for name in option_names)
        self._needs_color_option = engine.reporter.has_color and not has_color_option

    def start_job(self, argv: Argv, pass_name: str) -> RunningJob:
        """Queue the command `argv`. Traces call it `pass_name`."""
        argv = self.add_color_option(argv)
        task = Task(argv, PassLabel(self._source, cc1.get_value(argv, "-triple"), pass_name))
        return RunningJob(task, self.loop.create_task(self.scheduler.run_task(task)))

    def add_color_option(self, argv: Argv) -> list[str]:
        """Return `argv` as the driver would run it on the user's terminal."""
        if self._needs_color_option and argv[1] == "-cc1":
            return [*argv[:2], "-fcolor-diagnostics", *argv[2:]]
        return list(argv)

    def record_slow_path(self, reason: Reason, detail: str = "") -> None:
        record_slow_path(self.engine, self._source, reason, detail)

    def record_fast_path(self, counter: str, count: int = 1) -> None:
        """Add `count` to the statistic `counter`, and to the trace."""
        self.cache.increment_counter(counter, count)
        event = CustomEvent(FAST_PATH, {"unit": self._source, "count": count})
        self.engine.trace.add_event(counter, event)

    def record_source(self, has_kernels: bool) -> None:
        """Record in the trace that the passes of the source have finished."""
        args: dict[str, str | int] = {
            "unit": self._source,
            "fast_compile": bool(self.settings.fast_compile),
            "has_kernels": has_kernels,
        }
        self.engine.trace.add_event("finished", CustomEvent(SOURCE, args))

    def store_constant_file(self, content: bytes) -> str:
        """Return a path in the cache that depends only on `content`, so that a PCH can name it."""
        key = entry.compute_key("constant file", os.fsdecode(content))
        if not self.cache.is_writable and not self.cache.get_file(key):
            return self.workspace.create_file(content, ".h")
        if not (path := self.cache.get_file(key) or self.cache.put_file(key, content)):
            raise FallbackError("workspace", f"cannot write to {self.settings.cache_dir}")
        return os.path.abspath(path)

    def compute_pass_key(self, kind: str, argv: Argv) -> str:
        """Return a key that covers the arguments of `argv` and the content of its program."""
        return entry.compute_key(kind, self.file_digests.compute_digest([argv[0]]), *argv)


def count_idle_processors(context: Context) -> int:
    """Return how many passes can run beside the first one without delaying the rest of a build.

    ninja does not tell its jobs how many others run, so this goes by the kernel's run queue.
    """
    if context.settings.jobs:
        return context.settings.jobs - 1
    idle_count = resources.get_cpu_count() - resources.count_runnable_threads()
    return int(max(0, min(idle_count, resources.get_available_memory() / _PASS_MEMORY_BYTES - 1)))


def record_slow_path(context: Context, source: str, reason: Reason, detail: str = "") -> None:
    context.cache.increment_counter(statistics.SLOW_COMPILE_PREFIX + reason)
    event = CustomEvent(SLOW_PATH, {"unit": source, "detail": detail})
    context.trace.add_event(reason, event)
