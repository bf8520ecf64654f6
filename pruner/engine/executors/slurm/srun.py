"""Run the worker on a node with srun, and exchange messages with it."""

import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from pruner import __version__
from pruner.engine.executors.slurm import allocation, messages
from pruner.engine.executors.slurm.allocation import SlurmNode
from pruner.engine.executors.slurm.messages import Message
from pruner.formats.region import FormatError
from pruner.util.event_loop import EventLoop

# srun also reads options from the environment, and the user's do not apply to pruner's steps.
_OPTION_VARIABLES = re.compile(
    r"SLURM_(?!JOB_ID$|CONF|CLUSTERS$|WORKING_CLUSTER$|NODE_ALIASES$|JWT$|SACK_).*|SRUN_.*|MAKEFLAGS"
)
# These lines are never the cause. srun's exit notice may precede the task's own error.
_NOTICES = re.compile(
    r"srun: (?!error).*|.*(couldn't chdir|TMPDIR|Job step aborted|: Exited with exit code ).*"
)
_HEARTBEAT_TIMEOUT_SECONDS = 15.0
_LAUNCH_SECONDS = 1.0
_SHUTDOWN_TIMEOUT_SECONDS = 3.0
_MAX_TEXT_SIZE = 1 << 16


def extract_error_message(lines: Sequence[str], exit_status: int) -> str:
    """Return the reason that a step exited, from the stderr `lines` of srun and its task."""
    return allocation.extract_error_message(
        [line for line in lines if not _NOTICES.fullmatch(line)], exit_status
    )


class Srun:
    def __init__(
        self,
        loop: EventLoop,
        node: SlurmNode,
        cpu_count: int,
        on_message: Callable[[Message], None],
        on_failure: Callable[[str], None],
    ) -> None:
        """Start srun, or raise OSError. Neither callback is called after `stop`."""
        self.is_ready = False
        self._loop, self._on_message, self._on_failure = loop, on_message, on_failure
        self._stdin_buffer, self._stdout_buffer, self._stderr_buffer = (
            bytearray(),
            bytearray(),
            bytearray(),
        )
        self._start_time = self._last_check_time = time.monotonic()
        self._seconds_since_message = 0.0
        self._is_stopping = False
        self._cancel_time = 0.0
        """The time at which to terminate srun, if the step has not exited."""
        memory = node.memory_per_cpu * cpu_count
        options = [
            *("--job-name=pruner", "--nodes=1", "--ntasks=1", f"--nodelist={node.name}"),
            *("--exact", f"--cpus-per-task={cpu_count}", f"--mem={memory >> 20}M"),
            *("--gres=none", "--mpi=none", "--export=ALL"),
        ]
        if node.het_group:
            options.append(f"--het-group={node.het_group}")
        worker_argv = [sys.executable, "-P", "-m", f"{__package__}.worker", str(cpu_count)]
        env = {
            name: value
            for name, value in os.environ.items()
            if not _OPTION_VARIABLES.fullmatch(name)
        }
        child_stdin, self._stdin = os.pipe()
        os.set_blocking(self._stdin, False)
        try:
            # SIGKILL would orphan the step, so srun is outside SubprocessSet and our process group.
            self._process = subprocess.Popen(
                ["srun", *options, *worker_argv],
                env=env,
                stdin=child_stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,
            )
        finally:
            os.close(child_stdin)
        assert self._process.stdout and self._process.stderr
        self._open_streams = {
            self._process.stdout: self._stdout_buffer,
            self._process.stderr: self._stderr_buffer,
        }
        for stream in self._open_streams:
            loop.add_reader(stream.fileno(), partial(self._read_stream, stream))

    def send_message(self, message: Message) -> None:
        self._stdin_buffer += message.encode()
        self._flush_stdin()

    def check_timeouts(self) -> None:
        """Detect an unresponsive node, which takes Slurm minutes. Call this about once a second."""
        now = time.monotonic()
        # Time in which this process was stopped or busy does not count against the node.
        self._seconds_since_message += min(now - self._last_check_time, 1.0) * self.is_ready
        self._last_check_time = now
        if self._is_stopping:
            if now > self._cancel_time:
                self._cancel_step()
        elif (
            self._process.stdout not in self._open_streams
            and self._seconds_since_message > messages.HEARTBEAT_INTERVAL_SECONDS
        ):
            self._on_failure("truncated response")
        elif self._seconds_since_message > _HEARTBEAT_TIMEOUT_SECONDS:
            self._on_failure(f"no heartbeat for {_HEARTBEAT_TIMEOUT_SECONDS:.0f} s")

    def stop(self) -> None:
        """Close the worker's stdin, which makes it stop its jobs and remove its files."""
        if not self._is_stopping:
            self._is_stopping = True
            self._loop.remove_reader(self._stdin)
            os.close(self._stdin)
            # A step that is still not ready after its launch is waiting for CPUs.
            self._cancel_time = (
                time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
                if self.is_ready
                else self._start_time + _LAUNCH_SECONDS
            )

    def wait_for_exit(self) -> None:
        """Wait for srun to exit, terminating it if necessary. Call this after `stop`."""
        for stream in self._open_streams:
            self._loop.remove_reader(stream.fileno())
        for signal_srun in (self._cancel_step, self._process.kill):
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=self._cancel_time - time.monotonic())
            signal_srun()
        self._process.wait()

    def _cancel_step(self) -> None:
        self._process.terminate()
        self._cancel_time = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS

    def _flush_stdin(self) -> None:
        try:
            del self._stdin_buffer[: os.write(self._stdin, self._stdin_buffer)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._stdin_buffer.clear()
        self._loop.remove_reader(self._stdin)
        if self._stdin_buffer:
            self._loop.add_reader(self._stdin, self._flush_stdin, select.POLLOUT)

    def _read_stream(self, stream: IO[bytes]) -> None:
        chunk = os.read(stream.fileno(), 1 << 20)
        self._open_streams[stream] += chunk
        del self._stderr_buffer[_MAX_TEXT_SIZE:]
        if not chunk:
            self._loop.remove_reader(stream.fileno())
            del self._open_streams[stream]
            stream.close()
        if self._is_stopping:
            self._stdout_buffer.clear()
        elif not self._open_streams:
            lines = os.fsdecode(bytes(self._stderr_buffer)).splitlines()
            self._on_failure(extract_error_message(lines, self._process.wait()))
        else:
            try:
                self._dispatch_messages()
            except FormatError as error:
                self._on_failure(str(error))

    def _dispatch_messages(self) -> None:
        if not self.is_ready:
            # A site's task prolog may print first.
            handshake = messages.HANDSHAKE_PATTERN.search(bytes(self._stdout_buffer))
            del self._stdout_buffer[: handshake.end() if handshake else -_MAX_TEXT_SIZE]
            if not handshake:
                return
            self.is_ready = True
            if handshake[0] != messages.HANDSHAKE:
                raise FormatError(
                    f"pruner version is {os.fsdecode(handshake[1])}, expected {__version__}"
                )
        for message in messages.consume_messages(self._stdout_buffer):
            self._seconds_since_message = 0
            if message.metadata and not self._is_stopping:
                self._on_message(message)
