"""Tests that each parser reads what its format's writer wrote."""

import os
import re
import struct
import zlib
from compression import zstd

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lz4 import block

from pruner.cache import entry
from pruner.formats.containers import bundle, fatbin, file_table, offload_binary
from pruner.formats.device import bitcode, llvm_text
from pruner.formats.host import archive
from pruner.formats.region import Region
from pruner.invocation import response_files

byte_strings = st.binary(max_size=200)
argument_strings = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
names = st.text("abc_-.0", min_size=1, max_size=30)


@given(st.lists(byte_strings))
def test_archive_round_trips(contents):
    assert [
        bytes(member.data)
        for member in archive.read_members(Region(archive.serialize_archive(contents)))
    ] == contents


@given(
    st.dictionaries(names, byte_strings), st.sampled_from([0, 1, 2, 3]), st.booleans(), byte_strings
)
def test_bundle_round_trips(contents, version, use_zstd, trailing_bytes):
    serialized = bundle.serialize_bundle(contents)
    if version:
        compressed = (zstd if use_zstd else zlib).compress(serialized)
        sizes = {
            1: ("I", []),
            2: ("II", [24 + len(compressed)]),
            3: ("QQ", [32 + len(compressed)]),
        }[version]
        serialized = (
            b"CCOB"
            + struct.pack(f"<HH{sizes[0]}8x", version, use_zstd, *sizes[1], len(serialized))
            + compressed
        )
    entries, length = bundle.read_bundle(Region(serialized + trailing_bytes))
    assert ({name: bytes(data) for name, data in entries}, length) == (contents, len(serialized))


@given(names, byte_strings, st.sampled_from([1, 2]))
def test_offload_binary_round_trips(triple, image, version):
    string_table = f"triple\0{triple}\0".encode()
    start = 96 + len(string_table)
    serialized = offload_binary.MAGIC + struct.pack(
        "<IQQQ", version, start + len(image), 32, (40, 1)[version - 1]
    )
    serialized += struct.pack("<HHIQQQQ", 2, 8, 0, 72, 1, start, len(image))
    serialized += struct.pack("<QQQ", 96, 103, len(triple)) + string_table + image
    (binary_entry,), length = offload_binary.read_offload_binary(Region(serialized))
    assert (*binary_entry[:3], bytes(binary_entry.image), length) == (
        "sycl",
        triple,
        "",
        image,
        len(serialized),
    )


@given(st.lists(st.tuples(st.binary(min_size=1), st.sampled_from([0, 0x2000, 0x8000]))))
def test_fatbin_round_trips(contents):
    body = b""
    for code, flags in contents:
        compressed = {
            0: code,
            0x2000: block.compress(code, store_size=False),
            0x8000: zstd.compress(code),
        }[flags]
        body += (
            struct.pack(
                "<4xIQI8xI8xQ8xQ", 64, len(compressed), len(compressed), 86, flags, len(code)
            )
            + compressed
        )
    entries, _ = fatbin.read_fatbin(
        Region(fatbin.MAGIC + struct.pack("<HHQ", 1, 16, len(body)) + body)
    )
    assert [bytes(item.decompress_code()) for item in entries] == [code for code, _ in contents]


@given(st.lists(st.lists(names, min_size=3, max_size=3)))
def test_file_table_round_trips(rows):
    assert file_table.parse_file_table(file_table.serialize_file_table(rows)) == rows


@given(st.lists(argument_strings))
def test_response_file_round_trips(arguments):
    assert response_files.split_arguments(response_files.join_arguments(arguments)) == arguments


@given(st.lists(byte_strings), st.data())
def test_cache_entry_round_trips_and_detects_corruption(parts, data):
    serialized = entry.serialize_entry("key", parts)
    assert (
        entry.deserialize_entry("key", serialized) == parts
        and entry.deserialize_entry("other", serialized) is None
    )
    offset = data.draw(st.integers(0, len(serialized) - 1))
    assert (
        entry.deserialize_entry(
            "key", serialized[:offset] + bytes([serialized[offset] ^ 1]) + serialized[offset + 1 :]
        )
        is None
    )


@given(st.binary(min_size=1, max_size=30))
def test_llvm_strings_round_trip(content):
    from llvmlite import binding

    escaped = "".join(f"\\{byte:02X}" for byte in content + b"!")
    source = f'@a = constant [{len(content) + 2} x i8] c"{escaped}\\00", section "s"'
    module = bitcode.BitcodeModule(Region(binding.parse_assembly(source).as_bitcode()))
    assert module.read_embedded_sections("s".__eq__) == [("s", content + b"!\0")]
    (printed,) = re.findall(r' c(".*"), section', llvm_text.disassemble_bitcode(module))
    assert os.fsencode(llvm_text.unquote_symbol_name(printed)) == content + b"!\0"


@pytest.mark.parametrize("text", ['a \'b c\' d\\ e "f\\"g"', "a\r\n'b c'\r\nd' 'e\t'f\"g'\r\n"])
def test_response_file_quoting_is_parsed(text):
    assert response_files.split_arguments(text) == ["a", "b c", "d e", 'f"g']


def test_recursive_response_files_are_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").write_text("@loop")
    for level in range(9):
        (tmp_path / f"wide{level}").write_text(f"@wide{level + 1} " * 9)
    for name, cause in (("@loop", "nested more than 32 deep"), ("@wide0", "exceeds 64 MiB")):
        with pytest.raises(response_files.ResponseFileError, match=cause):
            response_files.expand_response_files([name])
