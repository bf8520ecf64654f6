"""Frame the messages between a link and a worker, on the standard streams of a Slurm step.

The worker first sends a handshake. Each later message, in either direction, is a header, a
checksummed list of byte strings (JSON metadata, then files), and a newline, without which Slurm
would buffer the end of the message.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pruner import __version__
from pruner.cache import entry
from pruner.formats.region import FormatError
from pruner.util import framing

HANDSHAKE = f"pruner {__version__} is ready\n".encode()
HANDSHAKE_PATTERN = re.compile(rb"pruner (\S+) is ready\n")
MAX_FILES_SIZE = 256 << 20
"""The limit on the total size of a job's inputs, and on the size of its output."""
HEARTBEAT_INTERVAL_SECONDS = 2.0
"""The interval at which a worker sends an empty message."""

_ENTRY_KEY = "cluster"


class Message(NamedTuple):
    metadata: dict[str, Any]
    files: Sequence[bytes] = ()

    def encode(self) -> bytes:
        body = entry.serialize_entry(_ENTRY_KEY, [json.dumps(self.metadata).encode(), *self.files])
        return framing.encode_frame(body)


def consume_messages(buffer: bytearray) -> Iterator[Message]:
    """Remove and yield the complete messages in `buffer`. Raise FormatError on corruption."""
    try:
        while payload := framing.pop_frame(buffer, 2 * MAX_FILES_SIZE):
            parts = entry.deserialize_entry(_ENTRY_KEY, payload)
            if not parts:
                raise FormatError("corrupt message body: checksum mismatch")
            yield Message(json.loads(parts[0]), parts[1:])
    except framing.FrameError as error:
        raise FormatError(str(error)) from None
