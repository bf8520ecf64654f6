"""Links with `--offload-new-driver`."""

import pytest

from fixtures.toolchains import get_nvidia_flags
from tests.support.build_directory import (
    CPU_AOT,
    GPU_AOT,
    NO_WHOLE_ARCHIVE,
    PER_KERNEL,
    WHOLE_ARCHIVE,
    assert_same_images,
    read_images,
)

NEW_DRIVER = "--offload-new-driver"


def compile_new_driver_program(build_directory, *flags):
    return [
        build_directory.compile_host_object("main"),
        build_directory.compile_host_object("plain"),
        build_directory.compile_sycl_object("queue", NEW_DRIVER, *flags),
        build_directory.compile_sycl_object("basic", NEW_DRIVER, *flags),
    ]


@pytest.mark.parametrize("targets", [[], [CPU_AOT]], ids=["spir64", "cpu"])
def test_programs_run(build_directory, targets):
    assert "sine: 909" in build_directory.assert_same_as_stock(
        NEW_DRIVER, *targets, *compile_new_driver_program(build_directory, *targets)
    )


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (lambda: [GPU_AOT], ["-Xs", "-device acm-g10,tgllp"]),
        (lambda: ["-fsycl-targets=intel_gpu_acm_g10,intel_gpu_dg1,spir64"], []),
        (get_nvidia_flags, []),
        (lambda: [], ["-Xs", "-cl-fast-relaxed-math -g", "-Xsycl-target-linker", "-some"]),
        (lambda: [], ["-fsycl-link"]),
    ],
    ids=["intel gpu", "several targets", "nvidia", "run-time options", "device link alone"],
)
def test_images_match_stock(build_directory, targets, options):
    units = [
        build_directory.compile_minimal_kernel(1, NEW_DRIVER, *targets(), kernels=2),
        build_directory.compile_host_object("plain"),
    ]
    build_directory.assert_same_as_stock(
        NEW_DRIVER, *targets(), *options, PER_KERNEL, "-shared", *units, run=False
    )
    assert len(read_images(build_directory / "pruned")) >= 2


def test_linker_wrapper_selects_archive_members(build_directory):
    main, plain, queue, basic = compile_new_driver_program(build_directory)
    build_directory.create_archive(
        "libparts.a",
        build_directory.compile_sycl_object("provider", NEW_DRIVER),
        queue,
        build_directory.compile_minimal_kernel(1, NEW_DRIVER),
    )
    build_directory.create_archive("libwhole.a", basic, plain)
    args = [
        main,
        build_directory.compile_sycl_object("consumer", NEW_DRIVER),
        WHOLE_ARCHIVE,
        "libwhole.a",
        NO_WHOLE_ARCHIVE,
        "-L.",
        "-lparts",
    ]
    program_output = build_directory.assert_same_as_stock(NEW_DRIVER, *args)
    assert "external: 7" in program_output and "sine: 909" in program_output


def test_edit_recompiles_one_image_and_relink_none(build_directory):
    args = [
        NEW_DRIVER,
        PER_KERNEL,
        "-shared",
        "bare1.o",
        build_directory.compile_host_object("plain"),
        "-Wl,-rpath,/a b",
    ]
    counts = []
    for edit in (0, 0, 1):
        build_directory.compile_minimal_kernel(1, NEW_DRIVER, f"-DEDIT={edit}", kernels=3)
        build_directory.link_with_pruner(*args, out="a b.so")
        counts.append(build_directory.consume_stats()["back_end_jobs"])
    assert counts == [3, 0, 1]
    build_directory.link_with_stock(*args)
    assert_same_images(build_directory / "stock", build_directory / "a b.so")
    assert "/a b" in build_directory.run("readelf", "-d", "a b.so").stdout


def test_explain_and_depfile(build_directory):
    args = [
        NEW_DRIVER,
        "-shared",
        build_directory.compile_minimal_kernel(1, NEW_DRIVER),
        build_directory.compile_sycl_object("queue", NEW_DRIVER),
        "-Wl,--dependency-file=d",
    ]
    report = build_directory.read_json_report("explain", "icpx", "-fsycl", *args, "-o", "pruned")
    assert [unit["verdict"] for unit in report["units"]] == ["needed", "empty"]
    assert [batch["target"] for batch in report["batches"]] == ["spir64-unknown-unknown"]
    assert not (build_directory / "pruned").exists()
    build_directory.link_with_pruner(*args)
    (build_directory / "Makefile").write_text("pruned:\n\tfalse\ninclude d\n")
    build_directory.run("make", "--question", "pruned")


def test_missing_target_gives_warning(build_directory):
    targets = f"{CPU_AOT},spir64"
    stderr = build_directory.link_with_pruner(
        NEW_DRIVER,
        targets,
        "-shared",
        build_directory.compile_minimal_kernel(1, NEW_DRIVER, targets),
        build_directory.compile_minimal_kernel(2, NEW_DRIVER),
    ).stderr
    assert "bare2.o: kernel Bare<2> was compiled for spir64 only" in stderr


@pytest.mark.parametrize(
    ("flags", "payload_kind"), [([], "sycl-spir64"), ([NEW_DRIVER, "-flto"], "-flto code")]
)
def test_objects_unreadable_by_pruner_fall_back(build_directory, flags, payload_kind):
    units = [
        build_directory.compile_minimal_kernel(1, NEW_DRIVER),
        build_directory.compile_minimal_kernel(2, *flags),
    ]
    report = build_directory.read_json_report(
        "explain", "icpx", "-fsycl", NEW_DRIVER, "-shared", *units
    )
    assert report["reason"].startswith(
        f"unknown-job: bare2.o: unsupported payload for the new driver: {payload_kind}"
    )
