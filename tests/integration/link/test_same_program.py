"""For spir64 with `-fno-sycl-rdc`, the linked program matches stock's."""

import json
import shlex

import pytest

from fixtures.toolchains import CURRENT_ICPX
from tests.support.build_directory import (
    NO_RDC,
    RDC_ON_CURRENT,
    RDC_ON_OLDER,
    read_images,
    read_kernel_images,
    write_script,
)


def compile_all_features(build_directory):
    mode = [NO_RDC] if build_directory.compiler == CURRENT_ICPX else []
    return [
        # Even in a stock link, 2024's runtime crashes on a device_global after a bfloat16 kernel.
        build_directory.compile_sycl_object("state"),
        build_directory.compile_sycl_object("library"),
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("bfloat"),
        build_directory.compile_host_object("plain"),
        build_directory.compile_sycl_object("queue"),
        build_directory.compile_sycl_object("groups"),
        build_directory.compile_host_object("plain", "-DNUMBER=7", out="seven.o"),
        build_directory.compile_sycl_object("bfloat", "-DNUMBER=1", out="bfloat1.o"),
        build_directory.compile_sycl_object("basic", *mode),
    ]


def test_all_features_work_and_constructors_run_in_order(each_build_directory):
    program_output = each_build_directory.assert_same_as_stock(
        NO_RDC, *compile_all_features(each_build_directory)
    )
    assert program_output.splitlines() == [
        *("device_global: 7", "specialization: 9"),
        *("math: 4956", "complex: 11049", "assert: 3", "scale again: 42", "bfloat16: 1000"),
        *("plain: 0", "cpu: 1", "work-groups: 42"),
        *("plain: 7", "bfloat16: 1001", "sine: 909", "power: 1448", "scale: 42"),
    ]
    assert len(read_images(each_build_directory / "pruned")) < len(
        read_images(each_build_directory / "stock")
    )


@pytest.mark.parametrize("split", ["off", "per_source", "per_kernel"])
def test_code_split(each_build_directory, split):
    build_directory = each_build_directory
    units = [
        build_directory.compile_host_object("main"),
        *map(build_directory.compile_sycl_object, ("state", "library", "queue")),
    ]
    build_directory.assert_same_as_stock(NO_RDC, f"-fsycl-device-code-split={split}", *units)


def test_bfloat16_library_images_are_embedded_once(build_directory):
    build_directory.assert_same_as_stock(NO_RDC, *compile_all_features(build_directory), run=False)

    def count_library_images(name):
        return sum(
            "devicelib metadata" in image[3] for image in read_images(build_directory / name)
        )

    assert (count_library_images("stock"), count_library_images("pruned")) == (4, 2)


@RDC_ON_OLDER
def test_debug_info(each_build_directory, mode):
    """The translator's output for debug info varies from run to run, so its input is compared."""
    build_directory = each_build_directory
    record_digest = 'for a; do case $a in *.bc) sha256sum < "$a" >> "$DIGESTS";; esac; done'
    write_script(
        build_directory / "tools/llvm-spirv",
        f'{record_digest}\nexec {build_directory.compiler.get_tool_path("llvm-spirv")} "$@"',
    )
    units = [
        build_directory.compile_host_object("main"),
        build_directory.compile_queue("-g"),
        build_directory.compile_sycl_object("groups", "-g"),
    ]
    args = [*mode, "-g", f"-B{build_directory / 'tools'}", *units]
    build_directory.link_with_stock(*args, env={"DIGESTS": "stock.digests"})
    build_directory.link_with_pruner(*args, env={"DIGESTS": "pruned.digests"})
    stock, pruned = (
        set((build_directory / f"{n}.digests").read_text().splitlines())
        for n in ("stock", "pruned")
    )
    assert (
        len(pruned) == len(read_kernel_images(build_directory / "stock")) == 1 and pruned <= stock
    )
    assert build_directory.consume_stats()[
        "units_pruned"
    ] and build_directory.run_and_compare_with_lean() == build_directory.run_program("stock")


def test_compressed_images(build_directory):
    build_directory.assert_same_as_stock(
        NO_RDC, "--offload-compress", *build_directory.compile_program()
    )
    assert all(
        image[2].startswith(b"\x28\xb5\x2f\xfd")
        for image in read_images(build_directory / "pruned")
    )


@RDC_ON_CURRENT
def test_program_without_kernels_has_no_image(each_build_directory, mode):
    assert (
        each_build_directory.assert_same_as_stock(*mode, *each_build_directory.compile_host_units())
        == "plain: 0\ncpu: 1\n"
    )
    assert read_images(each_build_directory / "stock") and not read_images(
        each_build_directory / "pruned"
    )


def test_shared_library(each_build_directory):
    build_directory = each_build_directory
    build_directory.assert_same_as_stock(
        NO_RDC, "-shared", *build_directory.compile_program(), run=False
    )
    build_directory.run("icpx", build_directory / "pruned", "-o", "app")
    assert "sine: 909" in build_directory.run_program("app")


def test_unit_without_library_calls_skips_library_merge(build_directory):
    units = [
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("groups"),
        build_directory.compile_sycl_object("basic"),
    ]
    assert "fallback-imf" not in link_and_list_merges(build_directory, units)
    assert "fallback-imf" in link_and_list_merges(
        build_directory, [*units, build_directory.compile_sycl_object("library")]
    )


def link_and_list_merges(build_directory, units):
    """Link `units`, and return the `llvm-link` commands that ran without `-only-needed`."""
    jobs = build_directory.link_with_pruner(NO_RDC, "-v", *units).stderr.splitlines()
    return "".join(job for job in jobs if "llvm-link" in job and "-only-needed" not in job)


def test_host_link_command_matches_driver(each_build_directory):
    build_directory = each_build_directory
    main, plain, queue, basic = build_directory.compile_program()
    build_directory.create_archive("libplain.a", plain)
    args = [
        *("-Wl,--as-needed,-rpath,$ORIGIN/a b", main, "-L", ".", "-lm", "-Wl,-Bstatic", "-lplain"),
        *("-Wl,-Bdynamic", queue, "-Xlinker", "-z", "-Xlinker", "now", basic, "-pthread"),
        *("-Wl,-L/nowhere", "-l", "dl", "-o", "app"),
    ]
    stock_line = build_directory.run("icpx", "-fsycl", NO_RDC, *args, "-###").stderr.splitlines()[
        -1
    ]
    (host_link_args,) = build_directory.read_json_report(
        "explain", "icpx", "-fsycl", NO_RDC, *args
    )["last_steps"]

    def normalize_stock_args():
        for arg in shlex.split(stock_line.replace("\\$", "$")):
            if not arg.startswith(str(build_directory.temporary_directory)):
                yield arg
            elif "wrapper" not in arg:
                yield f"{arg.rpartition('/')[2].rpartition('-')[0]}.o"

    assert [arg for arg in host_link_args if not arg.startswith("<")] == list(
        normalize_stock_args()
    )


def test_explain_gives_verdicts_and_runs_no_link(build_directory):
    args = ["icpx", "-fsycl", NO_RDC, *build_directory.compile_program(), "-o", "app"]
    report = build_directory.read_json_report("explain", *args)
    assert [(unit["unit"], unit["verdict"], unit["reason"][:17]) for unit in report["units"]] == [
        ("main.o", "empty", "no payload for th"),
        ("plain.o", "empty", "no payload for th"),
        ("queue.o", "empty", "defines nothing f"),
        ("basic.o", "needed", "defines _ZTSZNKUl"),
    ]
    (batch,) = report["batches"]
    tools = [job[0].rpartition("/")[2] for job in batch["jobs"]]
    assert tools == ["llvm-link", "sycl-post-link", "llvm-spirv"]
    library_merges = [job for job in report["library_jobs"] if job[0].endswith("llvm-link")]
    assert all("-only-needed" in job for job in library_merges if "fallback-imf" in str(job))
    assert library_merges and "pruner-workspace" not in json.dumps(report)
    assert "app: 3 of 4 units pruned" in build_directory.run_pruner("explain", *args).stdout
    assert not (build_directory / "app").exists() and not build_directory.cache_directory.exists()


def test_thousands_of_objects_in_a_response_file(build_directory):
    """The paths total over 3 MB, which exceeds the default ARG_MAX."""
    directory = build_directory.path.joinpath(*["deep" * 60] * 7)
    directory.mkdir(parents=True)
    units = build_directory.compile_program()
    for number in range(2_000):
        (directory / f"{number}.o").hardlink_to(build_directory / "plain.o")
    (build_directory / "many.rsp").write_text("\n".join(map(str, directory.iterdir())))
    build_directory.link_with_pruner(NO_RDC, *units, "@many.rsp")
    assert build_directory.consume_stats()["units_pruned"] == 2_003
    program_output = build_directory.run_and_compare_with_lean()
    assert program_output.count("plain: 0") == 2_001 and "sine: 909" in program_output
