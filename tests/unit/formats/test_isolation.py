"""A process with other threads spawns its isolated reader instead of forking."""

import mmap
import os
import threading

import pytest

from pruner import api
from pruner.formats.isolation import ReaderInternalError, map_in_subprocess
from pruner.formats.region import Region

PTX = ".version 8.0\n.target sm_80\n.visible .entry kernel()\n{\nret;\n}\n"


@pytest.fixture(autouse=True)
def background_thread(monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked while another thread runs"))
    stop_event = threading.Event()
    thread = threading.Thread(target=stop_event.wait)
    thread.start()
    yield
    stop_event.set()
    thread.join()


def test_mapped_file_reaches_the_child(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * (1 << 20) + b"end")
    with open(tmp_path / "file", "rb") as file:
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    assert list(map_in_subprocess(bytes, [Region(buffer, 1 << 20)])) == [b"end"]


def test_abort_fails_only_one_item():
    results = map_in_subprocess(eval, ["1", "__import__('os').abort()", "3"])
    assert list(map(str, results)) == ["1", "unreadable: LLVM aborted on it", "3"]


def test_unpickling_failure_is_an_internal_error():
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    with pytest.raises(ReaderInternalError, match="ValueError"):
        list(map_in_subprocess(len, [Unloadable(), bytes(1 << 20)]))


def test_api_scans_and_extracts(tmp_path):
    (tmp_path / "k.ptx").write_text(PTX)
    (unit,) = api.scan([tmp_path / "k.ptx"]).units
    assert [kernel.symbol for kernel in unit.codes[0].kernels] == ["kernel"]
    assert len(api.extract([tmp_path / "k.ptx"], tmp_path / "images").written) == 1
