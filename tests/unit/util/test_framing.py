"""Round-trips frames through a buffer and a stream, and rejects corrupt headers."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pruner.util import framing


@given(st.binary(), st.data())
def test_only_complete_frames_are_returned(payload, data):
    frame = framing.encode_frame(payload)
    truncated = frame[: data.draw(st.integers(0, len(frame) - 1))]
    buffer, stream = bytearray(frame + truncated), io.BytesIO(frame + truncated)
    assert framing.pop_frame(buffer) == framing.read_frame(stream) == payload
    assert framing.pop_frame(buffer) is None and buffer == truncated
    with pytest.raises(EOFError):
        framing.read_frame(stream)


@pytest.mark.parametrize("offset", range(16))
def test_corrupt_header_is_rejected(offset):
    buffer = bytearray(framing.encode_frame(b"payload"))
    buffer[offset] ^= 0x80
    with pytest.raises(framing.FrameError, match="corrupt message header"):
        framing.pop_frame(buffer)


def test_frame_over_size_limit_is_rejected():
    with pytest.raises(framing.FrameError, match="size 7 exceeds the limit of 6 bytes"):
        framing.pop_frame(bytearray(framing.encode_frame(b"payload")), max_size=6)
