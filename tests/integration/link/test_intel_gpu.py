"""Intel GPU AOT with real ocloc. The images are compared with stock's and never run."""

import re
import shlex

import pytest

from fixtures.objects import SOURCE_DIRECTORY
from tests.support.build_directory import (
    BOTH_MODES,
    GPU_AOT,
    NO_RDC,
    PER_KERNEL,
    consume_traced_jobs,
    read_images,
)
from tests.support.kernels import compile_source

TRACE_ENV = {"PRUNER_TRACE": "traces"}


def make_link_args(build_directory, devices, *flags, kernels=1):
    units = [
        build_directory.compile_minimal_kernel(1, GPU_AOT, kernels=kernels),
        build_directory.compile_host_object("plain"),
    ]
    return [GPU_AOT, "-Xs", f"-device {devices}", "-shared", PER_KERNEL, *flags, *units]


def consume_ocloc_jobs(build_directory):
    """Return the trace arguments of the ocloc jobs for user images, and remove the trace."""
    jobs = consume_traced_jobs(build_directory / "traces")
    return [job["args"] for job in jobs if job["name"] == "ocloc" and "kernels" in job["args"]]


def install_faulty_ocloc(build_directory, fault):
    real_library = build_directory.compiler.ocloc.library
    (build_directory / "odd").mkdir()
    flags = ["-shared", "-fPIC", f"-D{fault}", f'-DREAL="{real_library}"', "-ldl"]
    build_directory.run(
        "icx", *flags, SOURCE_DIRECTORY / "offload/odd_ocloc.c", "-o", "odd/libocloc.so"
    )
    build_directory.env["LD_LIBRARY_PATH"] = (
        f"{build_directory / 'odd'}:{build_directory.env['LD_LIBRARY_PATH']}"
    )


@pytest.mark.parametrize(
    "flags", [[NO_RDC], ["--offload-compress"]], ids=["no-rdc", "rdc-compressed"]
)
def test_two_devices_match_stock(build_directory, flags):
    empty_unit = build_directory.compile_sycl_object("plain", GPU_AOT, out="empty.o")
    args = make_link_args(build_directory, "pvc,bmg-g21", *flags, empty_unit)
    build_directory.assert_same_as_stock(*args, run=False, env=TRACE_ENV)
    assert sorted(job["device"] for job in consume_ocloc_jobs(build_directory)) == [
        "bmg-g21",
        "pvc",
    ]


def assert_same_images_and_output(build_directory, *args):
    """Assert that pruner and stock give the same images, stdout and stderr; return stdout."""
    stock, pruned = build_directory.link_with_stock(*args), build_directory.link_with_pruner(*args)
    assert read_images(build_directory / "pruned") == read_images(build_directory / "stock")
    assert (pruned.stdout, pruned.stderr) == (stock.stdout, stock.stderr)
    assert not build_directory.consume_stats()["shortcuts_off"]
    return pruned.stdout


@pytest.mark.parametrize(
    "devices",
    [
        "pvc",
        "bmg",
        "xe2",
        "adl-n:dg1",
        "pvc,bmg-g21 -options -cl-opt-disable",
        "dg2,20.1.0,bmg -q",
        "lnl-m,pvc -exclude_ir",
        "dg1,dg1",
    ],
)
def test_device_lists_families_and_ranges_match_stock(build_directory, devices):
    assert_same_images_and_output(build_directory, *make_link_args(build_directory, devices))


@pytest.mark.parametrize("devices", ["gen12lp", "acm-g10,12.0.0 --format zebin", "dg1,acm_g11"])
def test_device_lists_match_stock_with_ocloc_22(old_ocloc_build_directory, devices):
    assert_same_images_and_output(
        old_ocloc_build_directory, *make_link_args(old_ocloc_build_directory, devices)
    )


def test_device_options_apply_to_one_device(build_directory):
    options = "-device_options bmg-g21 -cl-intel-256-GRF-per-thread"
    for devices in ("bmg-g21,lnl-m", "lnl-m,bmg-g21", "pvc,20.1.0,lnl-m"):
        assert_same_images_and_output(
            build_directory, *make_link_args(build_directory, f"{devices} {options}")
        )
    stdout = assert_same_images_and_output(
        build_directory, *make_link_args(build_directory, f"lnl-m,acm-g10 {options}")
    )
    assert stdout.count("non-compiled device: bmg-g21") == 1


@BOTH_MODES
def test_named_targets_with_fsycl_link_match_stock(build_directory, mode):
    targets = "-fsycl-targets=intel_gpu_acm_g10,intel_gpu_tgllp"
    units = [
        build_directory.compile_minimal_kernel(1, targets),
        build_directory.compile_host_object("plain"),
    ]
    build_directory.assert_same_as_stock(*mode, targets, "-fsycl-link", *units, run=False)
    assert len(read_images(build_directory / "pruned")) == 2


def test_aot_compile_matches_stock(build_directory):
    args = [
        GPU_AOT,
        NO_RDC,
        "-Xs",
        "-device dg1,tgllp",
        "-DNUMBER=1",
        "-c",
        SOURCE_DIRECTORY / "sample/bare.cpp",
    ]
    build_directory.link_with_stock(*args)
    build_directory.link_with_pruner(*args)
    assert "identical; 1 image" in build_directory.run_pruner("diff", "stock", "pruned").stdout
    stats = build_directory.consume_stats()
    assert (stats["compiles"], stats["links"], stats["back_end_jobs"]) == (1, 0, 2)


def test_only_added_devices_are_compiled(build_directory):
    def link_and_list_devices(devices):
        build_directory.assert_same_as_stock(
            *make_link_args(build_directory, devices), run=False, env=TRACE_ENV
        )
        return sorted(job["device"] for job in consume_ocloc_jobs(build_directory))

    assert link_and_list_devices("bmg-g21,lnl-m") == ["bmg-g21", "lnl-m"]
    # icpx adds options for pvc by itself, and ocloc stores bmg under the family name.
    assert link_and_list_devices("pvc,bmg-g21,lnl-m") == ["pvc"]
    assert link_and_list_devices("pvc,lnl-m,bmg") == ["bmg"]
    assert link_and_list_devices("lnl-m,bmg") == []


def test_small_images_use_worker_and_are_cached_separately(build_directory):
    args = make_link_args(build_directory, "acm-g10", kernels=16)
    build_directory.env["PRUNER_JOBS"] = "1"
    build_directory.assert_same_as_stock(*args, run=False, env=TRACE_ENV)
    assert [job["where"] for job in consume_ocloc_jobs(build_directory)] == [
        "",
        "",
        *["a shared process"] * 14,
    ]
    assert build_directory.link_with_pruner(*args).stdout.count("Build succeeded.") == 16
    build_directory.compile_minimal_kernel(1, GPU_AOT, "-DEDIT=1", kernels=16)
    build_directory.link_with_pruner(*args, env=TRACE_ENV)
    assert [job["kernels"] for job in consume_ocloc_jobs(build_directory)] == [["_ZTS4BareILi1EE"]]


def test_worker_self_test_is_skipped_for_few_medium_images(build_directory):
    # Estimates follow the image size, and a table adds 30 KB but little compile time.
    values = ", ".join(str(index * index) for index in range(1500))
    submits = " ".join(f"submit<Medium<{n}>>([=] {{ *p = TABLE[*p] + {n}; }});" for n in range(8))
    source = f"""template <int> struct Medium;
        static const int TABLE[] = {{{values}}};
        void submit_medium(int *p) {{ {submits} }}"""
    unit = compile_source(build_directory, "medium", source, GPU_AOT)
    build_directory.env["PRUNER_JOBS"] = "1"
    build_directory.assert_same_as_stock(
        *make_link_args(build_directory, "dg1", unit), run=False, env=TRACE_ENV
    )
    assert {job["where"] for job in consume_ocloc_jobs(build_directory)} == {""}


@pytest.mark.parametrize(
    ("fault", "devices", "kernels", "reason"),
    [
        ("REMEMBERS", "dg1", 8, "shared ocloc process: it does not give the same bytes"),
        ("CRASHES", "dg1", 8, "shared ocloc process: an image failed in it"),
        ("STOPS", "dg1", 8, "shared ocloc process: an image failed in it"),
        ("PACKS_OTHERWISE", "dg1,tgllp", 1, "a device at a time: it does not give the same bytes"),
    ],
)
def test_faulty_ocloc_disables_optimization_and_matches_stock(
    build_directory, fault, devices, kernels, reason
):
    install_faulty_ocloc(build_directory, fault)
    args = make_link_args(build_directory, devices, kernels=kernels)
    build_directory.link_with_stock(*args)
    build_directory.link_with_pruner(*args, env={"PRUNER_JOBS": "1"})
    assert read_images(build_directory / "pruned") == read_images(build_directory / "stock")
    assert list(build_directory.consume_stats()["shortcuts_off"]) == [reason]


@pytest.mark.parametrize("devices", ["acm-g10", "acm-g10,tgllp"])
def test_failed_image_is_named_saved_and_reproducible(build_directory, devices):
    text = (SOURCE_DIRECTORY / "sample/bare.cpp").read_text().replace("* Number +", "* 1.37 +")
    (build_directory / "wide.cpp").write_text(text)
    build_directory.run("icpx", "-fsycl", GPU_AOT, "-fPIC", "-DNUMBER=77", "-c", "wide.cpp")
    result = build_directory.link_with_pruner(
        *make_link_args(build_directory, devices, "wide.o", kernels=9), status=245
    )
    assert f"error: all units: ocloc for {devices} failed with exit code 245" in result.stderr
    assert "note: kernels in the image from wide.o: Bare<77>\n" in result.stderr
    assert re.search(r"Command was: \S+ -output /\S+\.out -file /\S+\.spv ", result.stdout)
    command = shlex.split(result.stderr.splitlines()[-1].removeprefix("pruner: note:"))
    assert "Double type is not supported" in build_directory.run(*command, status=245).stdout


def test_profile_summarizes_trace(build_directory):
    args = make_link_args(
        build_directory,
        "acm-g10,tgllp",
        build_directory.compile_minimal_kernel(5, GPU_AOT),
        kernels=2,
    )
    for _ in range(2):
        build_directory.link_with_pruner(*args, env=TRACE_ENV)
    assert build_directory.consume_stats()["seconds_saved"] > 0
    report = build_directory.read_json_report("profile", "traces")
    assert {unit["name"] for unit in report["units"]} == {"bare1.o", "bare5.o"}
    assert len(report["kernels"]) == 3 and len(report["links"]) == 1
    critical_path = [job["tool"] for job in report["longest_link"]["critical_path"]]
    assert "ocloc" in critical_path and critical_path[-3:-1] == ["clang-offload-wrapper", "clang"]
    profile_text = build_directory.run_pruner("profile", "traces").stdout
    assert all(
        text in profile_text for text in ("2 links", "█", "Bare<5>", "tgllp", "Critical path")
    )
    (build_directory / "traces/other.json").write_text("[]")
    assert (
        "other.json: not a pruner trace"
        in build_directory.run_pruner("profile", "traces", status=2).stderr
    )
