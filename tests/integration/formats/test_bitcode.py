"""Tests the bitcode reader against LLVM's tools, and on bitcode that llvmlite cannot read."""

import pytest

from fixtures.toolchains import get_oneapi_2026_tool_path, get_tool_path
from pruner import api
from pruner.formats.device import bitcode, bitstream
from pruner.formats.device.bitcode import BitcodeModule, BitcodeSymbol
from pruner.formats.region import Region, map_file
from tests.support import kernels, samples
from tests.support.build_directory import NO_RDC, assert_same_images
from tests.support.payloads import read_payload, upgrade_payload

FUNCTION_BLOCK = 12
ALL_SYMBOL_KINDS = """
target triple = "spir64-unknown-unknown"
@defined = internal global i32 0
@declared = external global i32
@"é a" = weak_odr alias i32, ptr @defined
@chosen = ifunc void (), ptr @resolve
define private ptr @resolve() { ret ptr null }
define weak_odr spir_kernel void @kernel() { call spir_func void @missing(ptr @declared) ret void }
declare extern_weak spir_func void @missing(ptr)
"""


def assemble_bitcode(build_directory, source):
    (build_directory / "m.ll").write_text(source)
    build_directory.run(get_tool_path("llvm-as-19"), "m.ll")
    return Region((build_directory / "m.bc").read_bytes())


def corrupt_function_blocks(content):
    """Return `content` with function blocks that no LLVM can read, like those of a later
    release."""
    corrupted = bytearray(content)
    for block in BitcodeModule(Region(content)).blocks:
        if block.id == FUNCTION_BLOCK:
            corrupted[block.body.start : block.body.start + 8] = b"\xff" * 8
    return bytes(corrupted)


def test_reads_every_symbol_kind(build_directory):
    expected = [
        BitcodeSymbol("defined", "variable", True, "internal"),
        BitcodeSymbol("declared", "variable", False, "external"),
        BitcodeSymbol("resolve", "function", True, "private", 0),
        BitcodeSymbol("kernel", "function", True, "weak_odr", bitcode.SPIR_KERNEL),
        BitcodeSymbol("missing", "function", False, "extern_weak", 75),
        BitcodeSymbol("é a", "alias", True, "weak_odr"),
        BitcodeSymbol("chosen", "ifunc", True, "external"),
    ]
    assert BitcodeModule(assemble_bitcode(build_directory, ALL_SYMBOL_KINDS)).symbols == expected
    build_directory.run(get_oneapi_2026_tool_path("llvm-link"), "m.bc", "-o", "new.bc")
    assert set(BitcodeModule(map_file(str(build_directory / "new.bc"))).symbols) == set(expected)


def test_defined_symbols_match_llvm_nm(build_directory):
    (build_directory / "k.bc").write_bytes(read_payload(samples.compile_sycl("basic", "-O0", "-g")))
    nm_output = build_directory.run(
        build_directory.compiler.get_tool_path("llvm-nm"), "-aj", "--defined-only", "k.bc"
    ).stdout
    defined = (
        BitcodeModule(map_file(str(build_directory / "k.bc"))).summarize_module().defined_symbols
    )
    assert len(defined) > 10 and sorted(defined) == sorted(nm_output.split())


def test_module_assembly_is_detected_in_every_release(build_directory):
    assert (
        BitcodeModule(assemble_bitcode(build_directory, 'module asm "nop"'))
        .summarize_module()
        .has_assembly
    )
    build_directory.run(get_oneapi_2026_tool_path("llvm-link"), "m.bc", "-o", "new.bc")
    assert BitcodeModule(map_file(str(build_directory / "new.bc"))).summarize_module().has_assembly


@pytest.mark.parametrize("count", [2, 40], ids=["plain", "indexed"])
def test_finds_kernels_in_nvvm_annotations(build_directory, count):
    lines = ['target triple = "nvptx64-nvidia-cuda"']
    for index in range(count):
        keys = '!"maxntidx", i32 8' + ', !"kernel", i32 1' * (index % 2)
        lines += [
            f"define void @f{index}() {{ ret void }}",
            f"!{index} = !{{ptr @f{index}, {keys}}}",
        ]
    lines.append(f"!nvvm.annotations = !{{{', '.join(f'!{index}' for index in range(count))}}}")
    annotated_kernels = BitcodeModule(
        assemble_bitcode(build_directory, "\n".join(lines))
    ).find_kernels()
    assert [kernel.name for kernel in annotated_kernels] == [
        f"f{index}" for index in range(1, count, 2)
    ]


def test_read_count_is_independent_of_function_size(build_directory, monkeypatch):
    reads = []
    read_fixed = bitstream.BitstreamCursor.read_fixed
    monkeypatch.setattr(
        bitstream.BitstreamCursor, "read_fixed", lambda *args: reads.append(1) or read_fixed(*args)
    )
    counts = []
    for stores in (1, 5000):
        body = "store volatile i32 1, ptr %p\n" * stores
        BitcodeModule(
            assemble_bitcode(build_directory, f"define void @f(ptr %p) {{\n{body}ret void }}")
        ).summarize_module()
        counts.append(len(reads))
        reads.clear()
    assert counts[0] == counts[1]


def test_metadata_digest_depends_on_flags_and_not_on_source_name(build_directory):
    def compute_metadata_digest(stem, *flags):
        name = upgrade_payload(
            build_directory, kernels.compile_source(build_directory, stem, f"int {stem};", *flags)
        )
        return (
            BitcodeModule(Region(read_payload(build_directory / name)))
            .summarize_module()
            .metadata_digest
        )

    baseline_digest = compute_metadata_digest("a")
    assert baseline_digest and baseline_digest == compute_metadata_digest("a_longer_name")
    assert (
        len(
            {
                baseline_digest,
                compute_metadata_digest("b", "-g"),
                compute_metadata_digest("c", "-g"),
                compute_metadata_digest("d", "-fshort-wchar"),
            }
        )
        == 4
    )


def test_oneapi_2026_bitcode_gives_same_scan_result(build_directory):
    def describe_object():
        (code,) = api.scan([build_directory / name], count_barriers=True).units[0].codes
        return code.target, code.state, code.kernels, code.disassembly_error

    name = build_directory.compile_sycl_object("groups")
    before = describe_object()
    upgrade_payload(build_directory, name)
    assert describe_object() == before and before[2][0].barrier_sequences
    build_directory.run_pruner("check", "--strict", name)


def test_payload_with_newer_debug_info_is_classified(build_directory):
    """The debug information of oneAPI 2026.2 makes LLVM 22 abort."""
    name = upgrade_payload(build_directory, kernels.compile_kernel(build_directory, "k", "-g"))
    (code,) = api.scan([build_directory / name]).units[0].codes
    assert (code.target, code.state) == ("spir64", "needed")
    assert [kernel.symbol for kernel in code.kernels] == ["_ZTS6Shared"]
    build_directory.run_pruner("check", name)


def test_finds_name_collision_in_oneapi_2026_bitcode(build_directory):
    bodies = {"a": "*p += 1", "b": "*p += 1", "c": "*p *= 3"}
    paths = [
        build_directory
        / upgrade_payload(build_directory, kernels.compile_kernel(build_directory, stem, body=body))
        for stem, body in bodies.items()
    ]
    assert not api.check(paths[:2]).findings
    assert [finding.rule for finding in api.check(paths[1:]).findings] == ["kernel-name-clash"]


def test_unreadable_bodies_in_newer_bitcode_are_a_warning(build_directory):
    name = upgrade_payload(
        build_directory, kernels.compile_kernel(build_directory, "k"), corrupt_function_blocks
    )
    (code,) = api.scan([build_directory / name]).units[0].codes
    assert (code.target, code.state) == ("spir64", "needed")
    assert code.kernels == (api.Kernel("_ZTS6Shared"),)
    report = api.check([build_directory / name])
    assert [finding.rule for finding in report.findings] == ["bodies-not-read"]
    assert report.status == 0
    build_directory.run_pruner("check", "--strict", name, status=1)
    assert "sub-group sizes are unknown" in build_directory.run_pruner("audit", name).stderr
    assert build_directory.run_pruner("filter", name).stdout.split() == [name]


def test_unreadable_bodies_in_older_bitcode_are_an_error(build_directory):
    (build_directory / "k.bc").write_bytes(
        corrupt_function_blocks(
            read_payload(build_directory / kernels.compile_kernel(build_directory, "k"))
        )
    )
    assert "unreadable" in build_directory.run_pruner("check", "k.bc", status=2).stdout


def test_link_does_not_import_llvmlite(build_directory):
    (build_directory / "hidden").mkdir()
    (build_directory / "hidden/llvmlite.py").write_text("raise SystemExit('llvmlite was imported')")
    kernel = kernels.compile_kernel(build_directory, "k", NO_RDC)
    build_directory.link_with_stock("-shared", NO_RDC, kernel)
    empty = upgrade_payload(
        build_directory, kernels.compile_source(build_directory, "host", "int host;", NO_RDC)
    )
    build_directory.link_with_pruner(
        "-shared", NO_RDC, kernel, empty, env={"PYTHONPATH": str(build_directory / "hidden")}
    )
    assert_same_images(build_directory / "stock", build_directory / "pruned")
    assert build_directory.consume_stats()["units_pruned"] == 1
