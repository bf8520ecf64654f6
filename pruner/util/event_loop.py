"""Run coroutines on one poll loop for child processes, pipes, threads and signals.

This replaces asyncio, whose import alone would double pruner's overhead on an unchanged relink.
"""

import heapq
import itertools
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_MAX_POLL_SECONDS = 0.25
_MAX_THREADS = 16


class SignalInterrupt(BaseException):
    """The process received a termination signal."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class Future[T]:
    """A result that any number of coroutines may await."""

    def __init__(self) -> None:
        self.is_done = False
        self.exception: Exception | None = None
        self.callbacks: list[Callable[[], None]] = []
        self.is_awaited = False
        self.result: T

    def __await__(self) -> Generator[Future[T], None, T]:
        self.is_awaited = True
        if not self.is_done:
            yield self
        if self.exception:
            raise self.exception
        return self.result


class EventLoop:
    """An event loop, used as a context manager in the main thread.

    A termination signal only sets a flag, and `run_until_complete` then raises SignalInterrupt. On
    exit, the signal is raised again with its default action, so that make sees the cause.
    """

    def __init__(self) -> None:
        self.idle_callbacks: list[Callable[[], None]] = []
        """Callbacks that run whenever no coroutine is ready, and at least four times a second."""
        self.on_child_exit: Callable[[], None] = lambda: None
        self._ready: deque[Callable[[], None]] = deque()
        self._readers: dict[int, Callable[[], None]] = {}
        self._poll = select.poll()
        self._received_signal = 0
        self._queued_calls: deque[Callable[[], None]] = deque()
        self._thread_count = 0
        self._timers: list[tuple[float, int, Future[None]]] = []
        self._timer_ids = itertools.count()
        self._failed_futures: list[Future[Any]] = []
        self._has_failed = False

    def __enter__(self) -> EventLoop:
        self._wakeup_read_fd, self._wakeup_write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.add_reader(self._wakeup_read_fd, self._handle_wakeup)
        signal.set_wakeup_fd(self._wakeup_write_fd, warn_on_full_buffer=False)
        handled = [
            number for number in _TERMINATION_SIGNALS if signal.getsignal(number) != signal.SIG_IGN
        ]
        self._previous_handlers = {
            number: signal.signal(number, self._handle_signal) for number in handled
        }
        self._previous_handlers[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, lambda *_: None)
        self.inherited_signal_mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        """The signal mask inherited from the parent, which child processes also receive."""
        return self

    def __exit__(self, *_: object) -> None:
        signal.set_wakeup_fd(-1)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.inherited_signal_mask)
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)
        if self._received_signal:
            signal.signal(self._received_signal, signal.SIG_DFL)
            signal.raise_signal(self._received_signal)

    def run_until_complete[T](self, future: Future[T]) -> T:
        """Run the loop until `future` is done, and return its result or raise its exception.

        Otherwise raise the exception of a future that was never awaited, unless an earlier
        exception, which may be its cause, has already been raised.
        """
        future.is_awaited = True
        while True:
            while self._ready and not future.is_done and not self._received_signal:
                self._ready.popleft()()
            if self._received_signal:
                raise SignalInterrupt(self._received_signal)
            if future.is_done:
                unhandled = (
                    failed.exception for failed in self._failed_futures if not failed.is_awaited
                )
                if error := future.exception or (
                    None if self._has_failed else next(unhandled, None)
                ):
                    self._has_failed = True
                    raise error
                return future.result
            self._poll_events()

    def create_task[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run `coroutine` up to its first suspension, and schedule the remainder."""
        future: Future[T] = Future()

        def resume_coroutine() -> None:
            try:
                coroutine.send(None).callbacks.append(resume_coroutine)
            except StopIteration as stop:
                self.set_result(future, stop.value)
            except Exception as error:
                self.set_exception(future, error)

        resume_coroutine()
        return future

    def create_background_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Start `coroutine`, which is never awaited. `run_until_complete` raises its exception."""
        future = self.create_task(coroutine)

        def raise_error() -> None:
            if future.exception and not self._has_failed:
                self._has_failed = True
                raise future.exception

        self.add_done_callback(future, lambda: self._ready.append(raise_error))

    def sleep(self, seconds: float) -> Future[None]:
        future: Future[None] = Future()
        deadline = time.monotonic() + seconds
        heapq.heappush(self._timers, (deadline, next(self._timer_ids), future))
        return future

    def gather[T](self, futures: Iterable[Future[T]]) -> Future[list[T]]:
        """Return a future of the results of `futures` in order, or of their first exception."""
        children, combined = list(futures), Future[list[T]]()
        pending_count = len(children) + 1

        def handle_completion(future: Future[T] | None = None) -> None:
            nonlocal pending_count
            pending_count -= 1
            if future and future.exception and not combined.is_done:
                self.set_exception(combined, future.exception)
            elif not pending_count and not combined.is_done:
                self.set_result(combined, [child.result for child in children])

        for future in children:
            self.add_done_callback(future, partial(handle_completion, future))
        handle_completion()
        return combined

    def add_done_callback[T](self, future: Future[T], callback: Callable[[], None]) -> None:
        future.is_awaited = True
        if future.is_done:
            callback()
        else:
            future.callbacks.append(callback)

    def set_result[T](self, future: Future[T], value: T) -> None:
        future.result, future.is_done = value, True
        self._ready += future.callbacks

    def set_exception[T](self, future: Future[T], error: Exception) -> None:
        future.exception, future.is_done = error, True
        self._failed_futures.append(future)
        self._ready += future.callbacks

    def add_reader(self, fd: int, callback: Callable[[], None], event: int = select.POLLIN) -> None:
        self._readers[fd] = callback
        self._poll.register(fd, event)

    def remove_reader(self, fd: int) -> None:
        if self._readers.pop(fd, None):
            self._poll.unregister(fd)

    def run_in_executor[T](self, function: Callable[[], T]) -> Future[T]:
        """Call the blocking `function`, such as a remote cache request, on a worker thread."""
        import threading

        future: Future[T] = Future()

        def call_function() -> None:
            try:
                self._ready.append(partial(self.set_result, future, function()))
            except Exception as error:
                self._ready.append(partial(self.set_exception, future, error))
            self._ready.append(release_thread)
            with suppress(BlockingIOError):
                os.write(self._wakeup_write_fd, b"\0")

        def release_thread() -> None:
            self._thread_count -= 1
            start_next_thread()

        def start_next_thread() -> None:
            if self._queued_calls and self._thread_count < _MAX_THREADS:
                self._thread_count += 1
                threading.Thread(target=self._queued_calls.popleft(), daemon=True).start()

        self._queued_calls.append(call_function)
        start_next_thread()
        return future

    def _poll_events(self) -> None:
        for callback in self.idle_callbacks:
            callback()
        timeout = 0 if self._ready else _MAX_POLL_SECONDS
        if self._timers:
            timeout = min(timeout, max(self._timers[0][0] - time.monotonic(), 0))
        for fd, _ in self._poll.poll(timeout * 1000):
            if reader := self._readers.get(fd):
                reader()
        while self._timers and self._timers[0][0] <= time.monotonic():
            self.set_result(heapq.heappop(self._timers)[2], None)

    def _handle_wakeup(self) -> None:
        os.read(self._wakeup_read_fd, 1 << 16)
        self.on_child_exit()

    def _handle_signal(self, signal_number: int, _: object) -> None:
        self._received_signal = self._received_signal or signal_number
