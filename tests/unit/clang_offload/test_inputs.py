"""Decides which linker scripts and bitcode inputs may be part of a cached device link."""

from pathlib import Path

import pytest

from pruner.cache.storage import Cache
from pruner.clang_offload import linker_scripts
from pruner.clang_offload.inputs import InputReader
from pruner.config import Settings
from pruner.errors import UncacheableError
from pruner.formats.device import bitcode


def make_section(body):
    return f"SECTIONS {{ .data : {{ {body} }} }}"


@pytest.mark.parametrize(
    "script",
    [
        "limit = 4; PROVIDE(other = limit * 2); EXTERN(kernel)",
        "/* INPUT(a.o) é */ OUTPUT_ARCH(amdgpu)\r\n# GROUP(b.a)\r\n",
        make_section("start = .; *(.data .data.*) KEEP(*(SORT(.table.*))) . += 4; LONG(1)"),
        "PHDRS { text PT_LOAD; } SECTIONS { .text : { *(.text) } :text } INSERT AFTER .bss",
    ],
)
def test_script_without_file_names_is_self_contained(script):
    assert linker_scripts.is_self_contained(script.encode())


@pytest.mark.parametrize(
    "script",
    [
        *("INPUT(a.o)", "GROUP(-lk)", "INCLUDE more.ld", "STARTUP(a.o)", "OUTPUT(image)"),
        *("SEARCH_DIR(lib)", "!<thin>\n", "/* " * 100_000, "SECTIONS { .a : { *(.a) }"),
        *map(make_section, ("a.o", "a.o(.data)", "*a.o(.data)", "*(.a) b.o", "KEEP(a*(.data))")),
        *map(make_section, ("SORT(*)(.data)", "*(EXCLUDE_FILE(a.o) .data)", "lib.a:*(.data)")),
        make_section('*(".a } /*") a.o(.b) *("*/")'),
        "SECTIONS { OVERLAY : { .a { a.o } } }",
    ],
    ids=lambda script: script[:60],
)
def test_script_that_may_name_file_is_not_self_contained(script):
    assert not linker_scripts.is_self_contained(script.encode())


@pytest.mark.parametrize("shift", range(8))
@pytest.mark.parametrize("directive", [".incbin", ".InCluDe"])
def test_include_directive_is_found_at_every_bit_offset(directive, shift):
    chunks = (chunk for code in directive.encode() for chunk in (code % 32 + 32, code // 32))
    bits = sum(chunk << 6 * index for index, chunk in enumerate(chunks)) << shift
    Path("a.bc").write_bytes(bitcode.MAGIC + bits.to_bytes(16, "little"))
    with pytest.raises(UncacheableError, match=r"\.incbin or \.include"):
        InputReader("ld.lld", Cache(Settings(cache=False))).read_input("a.bc", "payload")
