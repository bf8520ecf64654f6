"""Spawn and reap child processes on the event loop, and kill them on cancellation."""

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pruner.util import log
from pruner.util.event_loop import EventLoop, Future

STDIN, STDOUT, STDERR = 0, 1, 2


class CapturedOutput(NamedTuple):
    """The decoded output streams of a process."""

    stdout: str = ""
    stderr: str = ""


class ProcessResult(NamedTuple):
    exit_status: int
    """The exit code, or the negated number of the terminating signal."""
    output: CapturedOutput
    elapsed_seconds: float = 0
    peak_memory_bytes: int = 0
    """The maximum resident set size."""


class Subprocess:
    def __init__(self, pid: int, pipes: dict[int, int]) -> None:
        self.pid = pid
        self.start_time = time.monotonic()
        self.pipes = pipes
        """The read end of each captured stream, by its descriptor in the child."""
        self.output_buffers = {child_fd: bytearray() for child_fd in (STDOUT, STDERR, *pipes)}
        self.on_output: Callable[[], None] = lambda: None
        self.result_future: Future[ProcessResult] = Future()

    def consume_output(self) -> CapturedOutput:
        """Return the buffered stdout and stderr, and clear the buffers."""
        output = CapturedOutput(
            *(os.fsdecode(bytes(self.output_buffers[fd])) for fd in (STDOUT, STDERR))
        )
        for fd in (STDOUT, STDERR):
            self.output_buffers[fd].clear()
        return output


class SubprocessSet:
    def __init__(self, loop: EventLoop, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self._loop = loop
        self._children: set[Subprocess] = set()
        loop.on_child_exit = self._reap_children

    def spawn_process(
        self,
        argv: Sequence[str],
        extra_environment: Mapping[str, str] | None = None,
        # Pipes, not files: on a full disk, a file would lose the error message.
        captured_fds: Sequence[int] = (STDOUT, STDERR),
        passed_fds: Mapping[int, int] | None = None,
    ) -> Subprocess:
        """Start `argv` with a pipe on each of `captured_fds`. Raise OSError on failure.

        `passed_fds` maps descriptors in the child to descriptors in this process.
        """
        pipes = {child_fd: os.pipe() for child_fd in captured_fds}
        redirections = {child_fd: fd for child_fd, (_, fd) in pipes.items()} | dict(
            passed_fds or {}
        )
        try:
            pid = os.posix_spawnp(
                argv[0],
                list(argv),
                {**self.environment, **extra_environment}
                if extra_environment
                else self.environment,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, fd, child_fd) for child_fd, fd in redirections.items()
                ],
                # Python ignores these two, and a child would inherit that.
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
                setsigmask=self._loop.inherited_signal_mask,
            )
        except OSError:
            for read_fd, _ in pipes.values():
                os.close(read_fd)
            raise
        finally:
            for _, fd in pipes.values():
                os.close(fd)
        child = Subprocess(pid, {child_fd: read_fd for child_fd, (read_fd, _) in pipes.items()})
        for child_fd, read_fd in child.pipes.items():
            os.set_blocking(read_fd, False)
            self._loop.add_reader(read_fd, partial(self._handle_output, child, child_fd))
        self._children.add(child)
        log.write_record("spawn", pid, argv)
        return child

    def drain_output(self, child: Subprocess) -> None:
        """Read all available output of `child` into its buffers."""
        for child_fd in list(child.pipes):
            while self._read_chunk(child, child_fd):
                pass

    def kill_children(self) -> None:
        for child in self._children:
            kill_process_tree(child.pid)
        for child in self._children:
            os.waitpid(child.pid, 0)
        self._children.clear()

    def _handle_output(self, child: Subprocess, child_fd: int) -> None:
        if self._read_chunk(child, child_fd):
            child.on_output()

    def _read_chunk(self, child: Subprocess, child_fd: int) -> bool:
        try:
            chunk = os.read(child.pipes[child_fd], 1 << 20)
        except BlockingIOError:
            return False
        child.output_buffers[child_fd] += chunk
        if not chunk:
            self._close_pipe(child, child_fd)
        return bool(chunk)

    def _close_pipe(self, child: Subprocess, child_fd: int) -> None:
        self._loop.remove_reader(child.pipes[child_fd])
        os.close(child.pipes.pop(child_fd))

    def _reap_children(self) -> None:
        for child in list(self._children):
            pid, status, usage = os.wait4(child.pid, os.WNOHANG)
            if pid:
                self._children.remove(child)
                self.drain_output(child)
                # A pipe that is still open was inherited by a daemon that the child started.
                for child_fd in list(child.pipes):
                    self._close_pipe(child, child_fd)
                result = ProcessResult(
                    exit_status=os.waitstatus_to_exitcode(status),
                    output=child.consume_output(),
                    elapsed_seconds=time.monotonic() - child.start_time,
                    peak_memory_bytes=usage.ru_maxrss << 10,
                )
                log.write_record(
                    "exit", pid, {"status": result.exit_status, "stderr": result.output.stderr}
                )
                self._loop.set_result(child.result_future, result)


def list_children(pid: int) -> list[int]:
    """Return the child processes of every thread of `pid`. Raise OSError if it has exited."""
    children: list[int] = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
            children += map(int, file.read().split())
    return children


def kill_process_tree(pid: int, signal_number: int = signal.SIGKILL) -> None:
    """Send `signal_number` to `pid` and its descendants.

    `killpg` is unusable: children stay in pruner's process group, so that Ctrl-Z and build tools
    that signal the group reach them.
    """
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        for child in list_children(pid):
            kill_process_tree(child, signal_number)
    with suppress(OSError):
        os.kill(pid, signal_number)
        os.kill(pid, signal.SIGCONT)
