"""A device link is cached only if all of its options and inputs are on the allowlist."""

import re

import pytest

from fixtures.toolchains import CLANG
from pruner.errors import UncacheableError
from pruner.toolchain import linker_allowlist
from tests.support.clang_programs import (
    consume_device_link_counts,
    link_and_compare_with_stock,
    make_openmp,
)

AMD_TARGET = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-nogpulib"]


def make_openmp_link_command(build_directory, *linker_args):
    language = make_openmp(devices="gfx90a")
    forwarded = [arg for option in linker_args for arg in ("-Xoffload-linker", option)]
    return language.make_link_command(*language.compile_units(build_directory), *forwarded)


def compile_table(build_directory, value, output="table.o"):
    (build_directory / "table.c").write_text(
        f'__attribute__((visibility("protected"))) int table = {value};'
    )
    build_directory.run("clang", *AMD_TARGET, "-fno-lto", "-c", "table.c", "-o", output)


@pytest.mark.parametrize(
    ("linker_args", "reason"),
    [
        (["--script=inputs.ld"], "linker script inputs.ld may name"),
        (["inputs.ld"], "inputs.ld is not bitcode"),
        (["table.o", "--remap-inputs=table.o=other.o"], "--remap-inputs"),
        (["-L.", "--whole-archive", "-ltable", "--exclude-libs=libtable.a"], "--exclude-libs"),
        (["shared.so"], "shared.so is not bitcode"),
    ],
)
def test_unlisted_argument_runs_uncached(build_directory, linker_args, reason):
    compile_table(build_directory, 1)
    compile_table(build_directory, 2, "other.o")
    build_directory.run("llvm-ar", "rc", "libtable.a", "table.o")
    build_directory.run("ld.lld", "-shared", "table.o", "-o", "shared.so")
    (build_directory / "inputs.ld").write_text("INPUT(table.o)")
    if "--whole-archive" in linker_args:
        linker_args = [*linker_args, "--no-whole-archive"]
    link = make_openmp_link_command(build_directory, *linker_args)
    build_directory.run(*link, "-o", "stock")
    stderr = build_directory.run_pruner(*link).stderr
    assert "not cached" in stderr and reason in stderr
    assert (build_directory / "a.out").read_bytes() == (build_directory / "stock").read_bytes()
    assert consume_device_link_counts(build_directory) == (1, 0)


def test_version_script_in_search_directory_is_in_key(build_directory):
    name = "a,b=c;d e.map"
    compile_table(build_directory, 1)
    (build_directory / "maps").mkdir()
    link = make_openmp_link_command(
        build_directory, "table.o", "-Lmaps", f"--version-script={name}"
    )
    counts = []
    for text in ("{ global: *; };", "{ global: *; };", "{ local: table; };"):
        (build_directory / "maps" / name).write_text(text)
        counts.append(link_and_compare_with_stock(build_directory, link))
    assert counts == [(1, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize("linker_arg", ["-Tlayout.ld", "layout.ld"])
def test_self_contained_linker_script_is_in_key(build_directory, linker_arg):
    compile_table(build_directory, 1)
    link = make_openmp_link_command(build_directory, "table.o", linker_arg)
    counts = []
    for alignment in (64, 64, 4096):
        (build_directory / "layout.ld").write_text(
            f"SECTIONS {{ .table : ALIGN({alignment}) {{ KEEP(*(.data)) }} }} INSERT AFTER .text"
        )
        counts.append(link_and_compare_with_stock(build_directory, link))
    assert counts == [(1, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize(
    "definition",
    [
        r'asm(".pushsection .rodata\n.incbin \"data.s\"\n.popsection");',
        r'[[gnu::used]] void f(void) { asm(".IncLude \"data.s\""); }',
    ],
    ids=["module", "function"],
)
def test_inline_assembly_that_reads_file_runs_uncached(build_directory, definition):
    (build_directory / "include.c").write_text(definition)
    (build_directory / "data.s").write_text("s_nop 0\n")
    build_directory.run("clang", *AMD_TARGET, "-std=gnu23", "-flto", "-c", "include.c")
    link = make_openmp_link_command(build_directory, "include.o")
    assert ".incbin or .include" in build_directory.run_pruner(*link).stderr
    (build_directory / "data.s").write_text("s_nop 1\n")
    build_directory.run_pruner(*link, "-o", "pruned")
    build_directory.run(*link, "-o", "stock")
    stock = (build_directory / "stock").read_bytes()
    assert (build_directory / "pruned").read_bytes() == stock
    assert (build_directory / "a.out").read_bytes() != stock


def test_listed_options_are_cached(build_directory):
    options = ["--gc-sections", "-z", "now", "--exclude-libs=ALL", "--build-id=sha1", "--icf=safe"]
    link = make_openmp_link_command(
        build_directory,
        *options,
        "-mllvm",
        "-inline-threshold=500",
        "--lto-O3",
        "-mllvm",
        "-attributor-enable=module",
        "-mllvm",
        "-unroll-runtime-epilog",
        "-mllvm",
        "-global-isel=0",
    )
    assert [link_and_compare_with_stock(build_directory, link) for _ in range(2)] == [
        (1, 0),
        (0, 1),
    ]


def test_no_listed_llvm_option_takes_a_path(build_directory):
    listing = build_directory.run(
        CLANG.get_tool_path("ld.lld"), "-mllvm", "--help-list-hidden"
    ).stdout
    options = re.findall(
        r"^  --?([\w.-]+)=<(string|.*?(?:file|path|dir).*?)> +- (.*)", listing, re.M
    )
    path_options = [name for name, *text in options if re.search("file|path|dir", str(text))]
    assert len(path_options) > 20
    for name in path_options:
        with pytest.raises(UncacheableError):
            list(linker_allowlist.classify_arguments("ld.lld", ["-mllvm", f"-{name}=1"]))
