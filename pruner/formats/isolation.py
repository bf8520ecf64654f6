"""Runs a native reader in a child process, so that a crash fails only one item.

A single-threaded process forks, which is fastest. Any other spawns a new interpreter, because a
forked child would inherit the locks that other threads hold.
"""

import faulthandler
import gc
import glob
import io
import mmap
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from pruner.formats.region import OUT_OF_MEMORY_MESSAGE, FormatError
from pruner.util import framing

MEMORY_LIMIT_BYTES = 16 << 30
"""The child's memory limit. A corrupt length field can make LLVM allocate without bound."""
TIMEOUT_SECONDS = 600
"""The time limit for one item."""

_REQUEST_FD, _RESULT_FD = 0, 3
_SPAWNED_MAIN = (
    f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as module; module._serve_request()"
)

_SIGNAL_MESSAGES: dict[int, str] = {
    signal.SIGALRM: f"cannot read file: timed out after {TIMEOUT_SECONDS} s",
    signal.SIGKILL: "cannot read file: reader received SIGKILL, possibly out of memory",
    signal.SIGBUS: "cannot read file: SIGBUS, from truncation during the read or an I/O error",
}


class ReaderInternalError(Exception):
    """An unexpected exception in the child process: a bug in pruner, and not invalid input."""

    def __init__(self, summary: str, child_traceback: str) -> None:
        super().__init__(summary, child_traceback)
        self.add_note(f"In the child process:\n{child_traceback}")

    def __str__(self) -> str:
        return str(self.args[0])


def map_in_subprocess[Item, Result](
    reader: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result | FormatError]:
    """Yield `reader(item)` for each of `items`, or a FormatError if the item is unreadable.

    Any other exception of `reader` is raised as a ReaderInternalError. `reader` and `items` must be
    picklable.
    """
    result_count = 0
    while result_count < len(items):
        read_fd, write_fd = os.pipe()
        try:
            if _has_other_threads():
                child_pid = _spawn_child(reader, items[result_count:], write_fd)
            elif (child_pid := os.fork()) == 0:
                os.close(read_fd)
                _serve_items(reader, items[result_count:], write_fd)
        except BaseException:
            os.close(read_fd)
            raise
        finally:
            os.close(write_fd)
        try:
            with open(read_fd, "rb") as results, suppress(EOFError, framing.FrameError):
                while result_count < len(items):
                    result = pickle.loads(framing.read_frame(results))
                    if isinstance(result, ReaderInternalError):
                        raise result
                    result_count += 1
                    yield result
        finally:
            os.kill(child_pid, signal.SIGKILL)
            _, status = os.waitpid(child_pid, 0)
        if result_count < len(items):
            result_count += 1
            yield FormatError(
                _SIGNAL_MESSAGES.get(os.WTERMSIG(status), "unreadable: LLVM aborted on it")
            )


def _has_other_threads() -> bool:
    # `threading` does not list the threads that native code starts.
    return len(glob.glob("/proc/self/task/*")) > 1


class _RequestPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, mmap.mmap):
            return bytes, (pickle.PickleBuffer(value),)
        return NotImplemented


def _spawn_child[Item](
    reader: Callable[[Item], object], items: Sequence[Item], result_fd: int
) -> int:
    read_fd, write_fd = os.pipe()
    with open(write_fd, "wb") as request:
        options = ["-I", f"-Xutf8={sys.flags.utf8_mode}", *["-B"] * sys.dont_write_bytecode]
        try:
            child_pid = os.posix_spawn(
                sys.executable,
                [sys.executable, *options, "-c", _SPAWNED_MAIN, *sys.path],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, read_fd, _REQUEST_FD),
                    (os.POSIX_SPAWN_DUP2, result_fd, _RESULT_FD),
                ],
            )
        finally:
            os.close(read_fd)
        try:
            _RequestPickler(request).dump((reader, items))
            request.flush()
        except BaseException:
            os.kill(child_pid, signal.SIGKILL)
            os.waitpid(child_pid, 0)
            raise
    return child_pid


def _serve_request() -> NoReturn:
    """Run a spawned child: read the whole request, and then write the results."""
    try:
        with open(_REQUEST_FD, "rb", closefd=False) as request:
            reader, items = pickle.load(request)
    except Exception as error:
        while os.read(_REQUEST_FD, 1 << 16):  # or the parent would block in its write
            pass
        _serve_items(_raise_error, [error], _RESULT_FD)
    _serve_items(reader, items, _RESULT_FD)


def _raise_error(error: Exception) -> NoReturn:
    raise error


def _run_reader[Item](reader: Callable[[Item], object], item: Item) -> memoryview:
    """Return the pickled result of `reader(item)`, so that a failure sends no partial message."""

    def serialize_result(result: object) -> memoryview:
        file = io.BytesIO()
        pickler = pickle.Pickler(file)
        pickler.fast = True  # Results hold no cycles, and the memo would double their memory.
        pickler.dump(result)
        return file.getbuffer()

    try:
        return serialize_result(reader(item))
    except FormatError as error:
        return serialize_result(error)
    except MemoryError:
        return serialize_result(FormatError(OUT_OF_MEMORY_MESSAGE))
    except Exception as error:
        import traceback

        return serialize_result(
            ReaderInternalError(f"{type(error).__name__}: {error}", traceback.format_exc())
        )


def _serve_items[Item](
    reader: Callable[[Item], object], items: Sequence[Item], result_fd: int
) -> NoReturn:
    try:
        gc.disable()
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        with open(result_fd, "wb") as results:
            for item in items:
                signal.alarm(TIMEOUT_SECONDS)
                serialized_result = _run_reader(reader, item)
                signal.alarm(0)
                framing.write_frame(results, serialized_result)
    finally:
        os._exit(0)
