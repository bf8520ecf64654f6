"""Remembers the previous compile of an object, to predict the inputs of its next passes."""

import json
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from pruner.cache import entry
from pruner.sycl.compile import cc1, integration
from pruner.sycl.compile.context import CompileContext
from pruner.sycl.compile.device_pass import DeviceInputs
from pruner.sycl.compile.host_pass import HostInputs
from pruner.sycl.compile.jobs import SourceJobs

_UNIQUE_PREFIX_PLACEHOLDER = "\0"
_KERNEL_LAUNCH = re.compile(rb"parallel_?for|single_task")
_COMMENT_OR_STRING = re.compile(rb'//.*|/\*(?s:.*?)\*/|"(?:[^"\\\n]|\\.)*"')


class _Record(NamedTuple):
    header: str
    footer: str
    pch_path: str
    line_hashes: list[int]
    has_launch_names: bool
    device_inputs: list[list[str]]


class CompileHistory:
    """Its predictions decide only what is tried first, never what a compile produces."""

    def __init__(self, context: CompileContext, jobs: SourceJobs) -> None:
        self._context = context
        self._source = jobs.source
        # The driver draws a new prefix for each compile, and it appears in the footer.
        self._unique_prefix = cc1.get_value(jobs.host_pass, cc1.UNIQUE_PREFIX) or "\1"
        self._key = entry.compute_key("compile history", context.source_key)
        stored = context.cache.get_metadata(self._key)
        self._previous = _Record(*json.loads(stored)) if stored else None
        with open(jobs.source, "rb") as file:
            text = file.read()
        self._line_hashes = integration.hash_lines(text)
        self._has_launch_names = bool(
            _KERNEL_LAUNCH.search(_COMMENT_OR_STRING.sub(b"", text).lower())
        )

    def is_empty(self) -> bool:
        return self._previous is None

    def expects_kernels(self) -> bool:
        previous = self._previous
        if previous is None or previous.has_launch_names != self._has_launch_names:
            return self._has_launch_names
        return self._restore_unique_prefix(previous.header) not in (b"", integration.KERNEL_GUARD)

    def predict_inputs(self, is_fast: bool) -> HostInputs | None:
        """Return the inputs of the previous host pass, with the kernels' new line numbers."""
        if (previous := self._previous) is None:
            return None
        header, footer = (
            self._restore_unique_prefix(previous.header),
            self._restore_unique_prefix(previous.footer),
        )
        if header == integration.KERNEL_GUARD and not is_fast:
            header = b""
        header = integration.shift_line_numbers(
            header, self._source, previous.line_hashes, self._line_hashes
        )
        return HostInputs(header, footer, previous.pch_path if is_fast else "")

    def predict_device_inputs(self) -> list[DeviceInputs]:
        """Return the inputs of each device pass of the previous compile, if there was one."""
        return list(map(DeviceInputs._make, self._previous.device_inputs if self._previous else ()))

    def store_inputs(self, inputs: HostInputs, device_inputs: Iterable[DeviceInputs]) -> None:
        header, footer = (
            os.fsdecode(text).replace(self._unique_prefix, _UNIQUE_PREFIX_PLACEHOLDER)
            for text in (inputs.header, inputs.footer)
        )
        record = _Record(
            header,
            footer,
            inputs.pch_path,
            self._line_hashes,
            self._has_launch_names,
            list(map(list, device_inputs)),
        )
        if record != self._previous:
            self._context.cache.put_metadata(self._key, json.dumps(record).encode())

    def _restore_unique_prefix(self, text: str) -> bytes:
        return os.fsencode(text.replace(_UNIQUE_PREFIX_PLACEHOLDER, self._unique_prefix))
