"""Records the events of one command, and writes them for `pruner profile` and Perfetto in the
Chrome trace format (the `trace` setting)."""

import heapq
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from pruner.engine.task import ImageLabel, TaskLabel
from pruner.util import log
from pruner.util.processes import ProcessResult

VERSION = 1
PASS, JOB, HIT, COMPILED = "pass", "job", "hit", "compiled"
SOURCE, FAST_PATH, SLOW_PATH = "source", "fast path", "slow path"
WRAPPER_OBJECT_UNIT = "the device images"
"""The unit in the label of an action that embeds images in a host object."""

# The values of `MissEvent.cause`.
NEW = "the image is new"
CODE_CHANGED = "its code changed"
TYPE_NAMES_CHANGED = "only its type names changed"
KERNEL_NAMES_CHANGED = "only its OpenMP kernel names changed"
METADATA_CHANGED = "only the metadata of other files changed"
FLAGS_CHANGED = "flags changed"
TOOLS_CHANGED = "tools changed"
EVICTED = "its entry was evicted or damaged"
NOT_CACHED = "it cannot be cached, or the cache is off"


class TaskEvent(NamedTuple):
    label: TaskLabel
    number: int
    """The task's position in order of completion, from 1."""
    predecessor: int
    """The number of the task that it waited for, or 0."""
    is_cacheable: bool
    result: ProcessResult
    location: str


class HitEvent(NamedTuple):
    label: TaskLabel
    seconds_saved: float
    image_count: int


class MissEvent:
    """The compilation of an image. The fields that need its key are set when it is stored."""

    def __init__(self, label: ImageLabel, seconds: float) -> None:
        self.label, self.seconds, self.cause = label, seconds, NOT_CACHED
        self.digests: tuple[str, str] | None = None
        """Digests of the image's commands and code, with and without type names."""


class CustomEvent(NamedTuple):
    category: str
    args: Mapping[str, str | int]


Event = TaskEvent | HitEvent | MissEvent | CustomEvent


class Trace:
    def __init__(self, is_lean: bool) -> None:
        self.output = ""
        """The command's output file. While it is empty, no trace is written."""
        self.is_compile = False
        self._is_lean = is_lean
        self._start_time = time.monotonic()
        self._events: list[tuple[int, int, str, Event]] = []
        """The start and the duration in microseconds, and the name, of each event."""

    def add_event(self, name: str, event: Event, start_time: float = 0, seconds: float = 0) -> None:
        """Record `event`. `start_time` is a value of `time.monotonic`, and defaults to now."""
        if isinstance(event, CustomEvent):
            log.write_record(event.category, name, event.args)
        offset = (start_time or time.monotonic()) - self._start_time
        self._events.append((round(offset * 1e6), round(seconds * 1e6), name, event))

    @contextmanager
    def record_span(self, name: str) -> Iterator[None]:
        """Record the `with` block as the pass `name`."""
        start_time = time.monotonic()
        try:
            yield
        finally:
            self.add_event(name, CustomEvent(PASS, {}), start_time, time.monotonic() - start_time)

    def write_file(self, directory: str) -> None:
        """Write the trace to a new file in `directory`, or raise OSError."""
        os.makedirs(directory, exist_ok=True)
        name = f"{os.path.basename(self.output)[:100] or 'link'}-{os.urandom(4).hex()}.json"
        summary = {
            "version": VERSION,
            "output": os.path.abspath(self.output),
            "seconds": time.monotonic() - self._start_time,
            "lean": self._is_lean,
            **({"compile": True} if self.is_compile else {}),
        }
        document = {"traceEvents": list(self.serialize_events()), "otherData": {"pruner": summary}}
        with open(os.path.join(directory, name), "x") as file:
            json.dump(document, file)

    def serialize_events(self) -> Iterator[dict[str, object]]:
        """Yield the events by start time: tasks on as few rows as possible, the rest on row 0."""
        row_ends: list[tuple[int, int]] = []
        for start, duration, name, event in sorted(self._events, key=lambda record: record[0]):
            row = 0
            if isinstance(event, TaskEvent):
                has_free_row = row_ends and row_ends[0][0] <= start
                row = heapq.heappop(row_ends)[1] if has_free_row else len(row_ends) + 1
                heapq.heappush(row_ends, (start + duration, row))
            category, args = serialize_event(event)
            yield {
                "name": name,
                "cat": category,
                "ph": "X",
                "ts": start,
                "dur": duration,
                "args": args,
                "pid": os.getpid(),
                "tid": row,
            }


def serialize_event(event: Event) -> tuple[str, Mapping[str, object]]:
    """Return the category and the arguments of `event`. Both are a released format."""
    match event:
        case TaskEvent():
            return JOB, event.label.serialize_trace_args() | {
                "number": event.number,
                "after": event.predecessor,
                "cache": "miss" if event.is_cacheable else "never",
                "peak_memory": event.result.peak_memory_bytes,
                "status": event.result.exit_status,
                "where": event.location,
            }
        case HitEvent():
            return HIT, event.label.serialize_trace_args() | {
                "cache": "hit",
                "seconds_saved": event.seconds_saved,
                "images": event.image_count,
            }
        case MissEvent():
            return COMPILED, event.label.serialize_trace_args() | {
                "seconds": event.seconds,
                "cause": event.cause,
                **dict(zip(("code", "nameless"), event.digests or (), strict=False)),
            }
    return event
