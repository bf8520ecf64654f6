"""flang's offload links are cached as clang's are."""

import shutil

import pytest

from fixtures.objects import SOURCE_DIRECTORY, compile_fixture
from fixtures.toolchains import FLANG
from tests.support.build_directory import NON_STRICT, write_script
from tests.support.clang_programs import consume_device_link_counts, link_and_compare_with_stock

OFFLOAD_FLAGS = ["-O2", "-fopenmp", "--offload-arch=gfx90a", "-nogpulib"]


@pytest.fixture
def clang_toolchain():
    return FLANG


@pytest.fixture
def link_args(build_directory):
    compiler = [FLANG.get_tool_path("flang"), *OFFLOAD_FLAGS]
    shutil.copy(
        compile_fixture(compiler, "upstream/scale.f90", FLANG.env), build_directory / "scale.o"
    )
    device_runtime = ["-Xoffload-linker", "-lompdevice"]
    return [*FLANG.get_sysroot_flags(), *OFFLOAD_FLAGS, *device_runtime, "scale.o"]


def create_wrapper(build_directory, commands):
    write_script(build_directory / "bin/mpif90", commands)
    build_directory.env["PATH"] += f":{build_directory / 'bin'}"


@pytest.mark.parametrize("compiler", ["flang-new-21", "mpif90"])
def test_device_link_is_cached(build_directory, link_args, compiler):
    create_wrapper(build_directory, 'exec flang "$@" -lm')
    link = [compiler, *link_args]
    assert [link_and_compare_with_stock(build_directory, link) for _ in range(2)] == [
        (1, 0),
        (0, 1),
    ]
    assert build_directory.run_program("pruned") == "14\n"
    report = build_directory.read_json_report("explain", *link, "-o", "pruned")
    assert report["output"] == "pruned"
    assert [device_link["cache"] for device_link in report["device_links"]] == ["hit"]
    assert not list(build_directory.path.glob(".pruner-*"))


def test_shim_caches_device_link(build_directory, link_args):
    build_directory.run("flang", *link_args, "-o", "stock")
    build_directory.run_pruner("shims", "shims")
    build_directory.run(
        "flang",
        *link_args,
        env={"PATH": f"{build_directory / 'shims'}:{build_directory.env['PATH']}"},
    )
    assert (build_directory / "a.out").read_bytes() == (build_directory / "stock").read_bytes()
    assert consume_device_link_counts(build_directory) == (1, 0)


@pytest.mark.parametrize("compiler", ["flang", "mpif90"])
def test_source_on_command_line_gives_stock_program(build_directory, link_args, compiler):
    create_wrapper(build_directory, 'exec flang "$@"')
    link = [compiler, *link_args[:-1], SOURCE_DIRECTORY / "upstream/scale.f90"]
    build_directory.run(*link)
    expected = (build_directory / "a.out").read_bytes()
    build_directory.run_pruner(*link)
    assert (build_directory / "a.out").read_bytes() == expected
    assert consume_device_link_counts(build_directory) == (1, 0)


def test_link_falls_back_when_flang_cannot_call_back(build_directory, link_args):
    hide_proc = 'FCC_OVERRIDE_OPTIONS="$(echo "$FCC_OVERRIDE_OPTIONS" | sed s,/proc,/none,g)"'
    create_wrapper(build_directory, f'{hide_proc} exec flang "$@"')
    stderr = build_directory.run_pruner("mpif90", *link_args, env=NON_STRICT).stderr
    assert "linking as stock: wrapper" in stderr
    assert build_directory.run_program("a.out") == "14\n"
