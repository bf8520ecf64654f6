"""Decompression uses bounded memory, whatever the input declares."""

import lzma
import struct
import tracemalloc
import zipfile

import pytest

from pruner import api
from pruner.formats.packages import streams
from tests.support import packages
from tests.support.audits import PTX, list_members_with_kernels, list_problem_causes

METHODS = {
    "deflate": zipfile.ZIP_DEFLATED,
    "bzip2": zipfile.ZIP_BZIP2,
    "lzma": zipfile.ZIP_LZMA,
    "zstd": zipfile.ZIP_ZSTANDARD,
}
EACH_METHOD = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
OVERSIZED_DICTIONARY = struct.pack("<I", 3 << 30)


def measure_peak_memory(path):
    api.scan(
        [packages.write_package(path.with_name("warm.whl"), {"a.txt": b"imports are not counted"})]
    )
    tracemalloc.start()
    try:
        assert not api.scan([path]).problems
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@EACH_METHOD
def test_zip_member_is_decompressed_incrementally(tmp_path, method):
    (tmp_path / "p.zip").write_bytes(packages.create_zip({"data.bin": bytes(40 << 20)}, method))
    assert measure_peak_memory(tmp_path / "p.zip") < 20 << 20


@EACH_METHOD
def test_zip_member_size_and_checksum_are_verified(tmp_path, method):
    content = packages.create_zip({"k.ptx": PTX + b"\n" * (3 << 20)}, method)
    (tmp_path / "p.zip").write_bytes(content)
    (code,) = api.scan([tmp_path]).units[0].codes
    assert code.size == len(PTX) + (3 << 20)
    for field_offset in (16, 24):  # the checksum and the size
        corrupt = bytearray(content)
        struct.pack_into("<I", corrupt, content.rindex(b"PK\1\2") + field_offset, 5)
        (tmp_path / "p.zip").write_bytes(corrupt)
        assert list_problem_causes(tmp_path)[0].startswith("cannot be extracted")


def test_dictionary_and_window_sizes_are_limited(tmp_path):
    lzma_alone = packages.COMPRESSORS[".lzma"](PTX)
    member = packages.create_zip({"k.ptx": PTX}, zipfile.ZIP_LZMA)
    offset = member.index(b"\5\0\x5d") + 3
    xz = bytearray(packages.COMPRESSORS[".xz"](PTX))
    xz[16] = 38  # a dictionary of 2 GiB
    xz[20:24] = struct.pack("<I", zipfile.crc32(xz[12:20]))
    files = {
        "a.lzma": lzma_alone[:1] + OVERSIZED_DICTIONARY + lzma_alone[5:],
        "b.xz": xz,
        "c.zip": member[:offset] + OVERSIZED_DICTIONARY + member[offset + 4 :],
        "d.zst": b"\x28\xb5\x2f\xfd\0\xa0\x09\0\0x",  # a window of 1 GiB
        "k.ptx": PTX,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    inventory = api.scan([tmp_path])
    *dictionaries, window = inventory.problems
    assert [problem.cause for problem in dictionaries] == [
        "LZMA dictionary exceeds the limit of 256 MiB"
    ] * 3
    assert window.file.endswith("d.zst") and "too much memory" in window.cause
    assert [unit.holding for unit in inventory.units] == ["kernels"]


def test_xz_streams_are_concatenated(tmp_path):
    tarball = packages.create_tarball({"skipped.txt": b"x" * (3 << 20), "k.ptx": PTX})
    halves = (lzma.compress(half, preset=0) for half in (tarball[:700], tarball[700:]))
    (tmp_path / "p.tar.xz").write_bytes(bytes(4).join(halves))
    assert list_members_with_kernels(tmp_path) == [": k.ptx"]


def test_tar_headers_are_not_retained(tmp_path):
    tarball = packages.create_tarball({"a.txt": b""})
    (tmp_path / "p.tar").write_bytes(tarball[:512] * 8000 + tarball)
    assert measure_peak_memory(tmp_path / "p.tar") < 2 << 20


def test_memory_error_fails_only_one_file(tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(streams, "decompress_zip_member", raise_memory_error)
    (tmp_path / "a.zip").write_bytes(packages.create_zip({"k.ptx": PTX}, zipfile.ZIP_BZIP2))
    (tmp_path / "k.ptx").write_bytes(PTX)
    inventory = api.scan([tmp_path])
    (problem,) = inventory.problems
    assert problem.location.endswith("a.zip: k.ptx") and "out of memory" in problem.cause
    assert len(inventory.units) == 1
