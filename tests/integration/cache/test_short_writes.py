"""A truncated output of any tool is neither cached nor linked."""

import json
import sys

import pytest

from fixtures.toolchains import get_amd_flags, get_nvidia_flags
from tests.support.build_directory import CPU_AOT, GPU_AOT, assert_same_images
from tests.support.clang_programs import LEGACY_DRIVER, make_hip, make_openmp
from tests.support.kernels import compile_kernel

# Runs pruner, and truncates the output of real tools after they exit with status 0. With TOOL set,
# it truncates that tool's file with SUFFIX on every run; otherwise each job's first output.
SHORT_WRITER = """if True:
    import glob, json, os, sys
    import pruner.cli
    from pruner.engine.executors.local import LocalExecutor
    run_task, truncated = LocalExecutor._run_in_subprocess, {}
    tool, suffix = os.environ.get("TOOL"), os.environ.get("SUFFIX", "")
    async def run_and_truncate(self, task):
        result = await run_task(self, task)
        if task.output and (task.node.name == tool if tool else task.node not in truncated):
            truncated[task.node] = task.node.name
            stem = os.path.splitext(task.output)[0]
            for path in glob.glob(f"{stem}_*{suffix}") if suffix else [task.output]:
                os.truncate(path, max(os.path.getsize(path) * 2 // 3 - 1, 0))
        return result
    LocalExecutor._run_in_subprocess = run_and_truncate
    status = pruner.cli.main()
    with open("truncated.json", "w") as file:
        json.dump(list(truncated.values()), file)
    sys.exit(status)
"""
# Runs pruner, and truncates the symbol file of the first sycl-post-link run to one whole block.
SYMBOL_FILE_TRUNCATOR = """if True:
    import os, pathlib, sys
    import pruner.cli
    from pruner.engine.executors.local import LocalExecutor
    run_task, split_tasks = LocalExecutor._run_in_subprocess, []
    async def run_and_truncate(self, task):
        result = await run_task(self, task)
        if task.argv[0].endswith("sycl-post-link"):
            print("split", flush=True)
            split_tasks.append(task)
            if len(split_tasks) == 1:
                path = pathlib.Path(task.output).read_text().splitlines()[1].split("|")[2]
                assert pathlib.Path(path).read_text().splitlines()[1] == "_ZTS6Second"
                os.truncate(path, 4096)
                assert pathlib.Path(path).read_text()[-1].isspace()
                print("truncated", flush=True)
        return result
    LocalExecutor._run_in_subprocess = run_and_truncate
    sys.exit(pruner.cli.main())
"""
COMMON_TOOLS = {"llvm-link", "sycl-post-link", "clang-offload-wrapper"}


def link_with_short_writes(build_directory, *argv, **options):
    """Return the link's stderr, and the tools whose output was truncated."""
    stderr = build_directory.run(sys.executable, "-c", SHORT_WRITER, *argv, **options).stderr
    return stderr, set(json.loads((build_directory / "truncated.json").read_text()))


@pytest.mark.parametrize(
    ("get_flags", "link_flags", "expected_tools"),
    [
        (lambda: [CPU_AOT, "-fsycl-device-obj=spirv"], [], {"spirv-to-ir-wrapper", "opencl-aot"}),
        (lambda: [GPU_AOT], ["-Xs", "-device dg1,pvc"], {"llvm-spirv", "ocloc"}),
        (get_nvidia_flags, [], {"clang", "ptxas", "fatbinary"}),
        (get_amd_flags, [], {"clang", "lld", "clang-offload-bundler"}),
    ],
    ids=["cpu", "intel gpu", "nvidia", "amd"],
)
def test_truncated_output_of_each_tool_is_rebuilt(
    build_directory, get_flags, link_flags, expected_tools
):
    args = [
        *get_flags(),
        *link_flags,
        "-shared",
        build_directory.compile_minimal_kernel(1, *get_flags()),
    ]
    build_directory.link_with_stock(*args)
    _, truncated_tools = link_with_short_writes(
        build_directory, "icpx", "-fsycl", *args, "-o", "first"
    )
    assert truncated_tools >= COMMON_TOOLS | expected_tools
    assert_same_images(build_directory / "stock", build_directory / "first")
    build_directory.consume_stats()
    build_directory.link_with_pruner(*args)
    stats = build_directory.consume_stats()
    assert stats["hits"] and not stats["back_end_jobs"] and not stats["shortcuts_off"]
    assert_same_images(build_directory / "stock", build_directory / "pruned")


@pytest.mark.parametrize(
    ("make_language", "expected_tools"),
    [
        (lambda: make_openmp("-foffload-lto"), {"ld.lld", "clang-nvlink-wrapper"}),
        (lambda: make_hip(LEGACY_DRIVER), {"lld"}),
    ],
    ids=["openmp", "hip"],
)
def test_truncated_output_of_clang_device_link_is_rebuilt(
    clang_build_directory, make_language, expected_tools
):
    language = make_language()
    argv = language.make_link_command(*language.compile_units(clang_build_directory))
    assert link_with_short_writes(clang_build_directory, *argv, "-o", "first")[1] == expected_tools
    clang_build_directory.run(*argv, "-o", "stock")
    clang_build_directory.run_pruner("diff", "stock", "first")


def test_persistent_short_write_falls_back_and_caches_no_image(build_directory):
    args = [CPU_AOT, "-shared", build_directory.compile_minimal_kernel(1, CPU_AOT)]
    cases = [("sycl-post-link", suffix) for suffix in (".bc", ".prop", ".sym")]
    for tool, suffix in [*cases, ("opencl-aot", "")]:
        env = {"TOOL": tool, "SUFFIX": suffix}
        stderr, _ = link_with_short_writes(
            build_directory, "icpx", "-fsycl", *args, env=env, status=2
        )
        assert f"workspace: {tool} could not write all of its output" in stderr
    build_directory.consume_stats()
    build_directory.link_with_stock(*args)
    build_directory.link_with_pruner(*args)
    assert build_directory.consume_stats()["back_end_jobs"] == 1
    assert_same_images(build_directory / "stock", build_directory / "pruned")


def test_symbol_file_truncated_at_line_end_on_block_boundary_is_rebuilt(build_directory):
    # With its `_ZTS4087` prefix and a newline, the first kernel's name fills one block.
    units = [
        compile_kernel(build_directory, "first", name="K" * 4087),
        compile_kernel(build_directory, "second", name="Second"),
    ]
    args = ["-shared", "-fsycl-device-code-split=off", *units]
    build_directory.link_with_stock(*args)
    argv = [sys.executable, "-c", SYMBOL_FILE_TRUNCATOR, "icpx", "-fsycl", *args, "-o", "first"]
    assert build_directory.run(*argv).stdout.split() == ["split", "truncated", "split"]
    assert_same_images(build_directory / "stock", build_directory / "first")
    build_directory.consume_stats()
    build_directory.link_with_pruner(*args)
    assert build_directory.consume_stats()["jobs"] == 0
    assert_same_images(build_directory / "stock", build_directory / "pruned")
