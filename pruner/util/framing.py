"""Delimits messages on the pipes and sockets between pruner's processes.

A frame is the payload's size, the size's complement, the payload and a newline. The complement
exposes a corrupt size, for which the reader would otherwise wait forever. The newline makes Slurm,
which buffers lines, forward the end of the frame. Short-lived helper processes import this module,
so it imports nothing that Python has not loaded at startup.
"""

import io

_FIELD_SIZE = 8
_HEADER_SIZE = 2 * _FIELD_SIZE
_TERMINATOR = b"\n"


class FrameError(ValueError):
    """A frame's header is corrupt, or its size exceeds the reader's limit."""


def encode_frame(payload: bytes) -> bytes:
    return b"".join([_encode_header(len(payload)), payload, _TERMINATOR])


def write_frame(file: io.BufferedIOBase, payload: bytes | memoryview) -> None:
    """Write `payload` to `file` as one frame, without copying it, and flush `file`."""
    file.writelines([_encode_header(len(payload)), payload, _TERMINATOR])
    file.flush()


def read_frame(file: io.BufferedIOBase) -> bytes:
    """Block until `file` has a frame, and return its payload. Raise EOFError if it ends earlier."""
    header = file.read(_HEADER_SIZE)
    if len(header) == _HEADER_SIZE:
        payload = file.read(_decode_header(header))
        if file.read(len(_TERMINATOR)):
            return payload
    raise EOFError


def pop_frame(buffer: bytearray, max_size: int = 1 << 32) -> bytes | None:
    """Remove the first frame from `buffer` and return its payload, or None if it is incomplete."""
    if len(buffer) < _HEADER_SIZE:
        return None
    size = _decode_header(buffer)
    if size > max_size:
        raise FrameError(f"message size {size} exceeds the limit of {max_size} bytes")
    end = _HEADER_SIZE + size
    if len(buffer) <= end:
        return None
    payload = bytes(buffer[_HEADER_SIZE:end])
    del buffer[: end + len(_TERMINATOR)]
    return payload


def _encode_header(size: int) -> bytes:
    return size.to_bytes(_FIELD_SIZE) + (~size).to_bytes(_FIELD_SIZE, signed=True)


def _decode_header(data: bytes | bytearray) -> int:
    size = int.from_bytes(data[:_FIELD_SIZE], signed=True)
    if size < 0 or data[:_HEADER_SIZE] != _encode_header(size):
        raise FrameError("corrupt message header")
    return size
