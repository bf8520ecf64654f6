"""Message framing between a link and a Slurm worker, and the parsing of srun's errors."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pruner.engine.executors.slurm.messages import Message, consume_messages
from pruner.engine.executors.slurm.srun import extract_error_message
from pruner.formats.region import FormatError


def test_task_error_takes_precedence_over_srun_exit_notice():
    notice, cause = "srun: error: node1: task 0: Exited with exit code 1", "No module named pruner"
    assert extract_error_message([notice, cause], 1) == cause
    assert extract_error_message([cause, notice], 1) == cause
    assert extract_error_message([notice], 1) == "exited with status 1"


@given(st.lists(st.binary(), max_size=3), st.data())
def test_corrupt_message_is_rejected(files, data):
    message = Message({"name": "b\udcfcild"}, files)
    encoded = message.encode()
    offset = data.draw(st.integers(0, len(encoded) - 2))
    assert list(consume_messages(bytearray(encoded * 2 + encoded[:offset]))) == [message] * 2
    corrupt = bytearray(encoded)
    corrupt[offset] ^= data.draw(st.integers(1, 255))
    with pytest.raises(FormatError):
        next(consume_messages(corrupt))
