"""Valid files pass, and a file that was not read is never reported as clean or identical."""

import json
import shutil

import pytest

from pruner import api
from pruner.targets import target_names
from tests.support import kernels, packages, samples
from tests.support.audits import check_paths, list_targets
from tests.support.build_directory import CPU_AOT, NO_RDC
from tests.support.kernels import (
    DEPENDENCIES,
    DEVICE,
    GEN,
    compile_kernel,
    compile_source,
    link_shared_library,
)

EIGHT_GPUS = ["tgllp", "rkl", "adl-s", "adl-p", "adl-n", "dg1", "acm-g10", "acm-g11"]


def list_violated_rules(*paths, **policy):
    return [finding.rule for finding in check_paths(*paths, **policy)]


def get_problem_cause(path):
    (problem,) = api.check([path]).problems
    return problem.cause


@pytest.mark.parametrize(
    ("target", "matching", "non_matching"),
    [
        (
            "intel_gpu_dg2_g10",
            "acm_g10 acm-g10 intel_gpu_acm_g10 ats-m150 12.55.8 intel_gpu_12_55_8 dg2 xe-hpg "
            "spir64_gen spir64_gen-unknown-unknown spir64_gen-dg2_g10 acm-* intel_gpu_*",
            "acm_g11 pvc gen12lp spir64 12.56.5 xe2",
        ),
        ("spir64_gen-gen12lp", "tgllp dg1 intel_gpu_adl_s xe", "acm_g10 skl"),
        ("spir64_gen-12.60.7", "pvc pvc-xt-c0 intel_gpu_pvc", "pvc-sdv pvc-vg"),
        ("spir64_gen-40.1.0", "40.1.0 intel_gpu_40_1_0 spir64_gen", "pvc xe"),
        ("spir64_gen", "spir64_gen", "pvc xe spir64"),
        ("nvidia_gpu_sm_90a", "sm_90a sm_90 nvidia_gpu_sm_90a nvptx64", "sm_90f sm_9"),
        ("nvidia_gpu_sm_90", "sm_90", "sm_90a"),
        ("amd_gpu_gfx90a", "gfx90a amdgcn", "gfx90"),
    ],
)
def test_target_spellings_match(target, matching, non_matching):
    matched = [
        pattern
        for pattern in f"{matching} {non_matching}".split()
        if target_names.is_target_match(target_names.normalize_target(target), pattern)
    ]
    assert matched == matching.split()


@pytest.mark.parametrize("compress", [[], ["--offload-compress"]], ids=["plain", "compressed"])
def test_policy_can_require_eight_gpus(build_directory, compress):
    devices = ["-Xs", f"-device {','.join(EIGHT_GPUS)}"]
    fat = build_directory / link_shared_library(
        build_directory,
        "fat.so",
        GEN,
        *compress,
        *devices,
        compile_kernel(build_directory, "k", GEN),
    )
    assert list_targets(fat) == [f"spir64_gen-{device.replace('-', '_')}" for device in EIGHT_GPUS]
    assert (
        list_violated_rules(
            fat, required_targets=(*EIGHT_GPUS, "spir64_gen"), allowed_targets=tuple(EIGHT_GPUS)
        )
        == []
    )
    assert list_violated_rules(fat, required_targets=("pvc", "acm-g12")) == ["target-missing"] * 2
    assert list_violated_rules(fat, allowed_targets=("gen12lp", "acm-g10")) == [
        "target-not-allowed"
    ]


def test_single_gpu_binary_reports_its_device(build_directory, old_ocloc_build_directory):
    target_flag = "-fsycl-targets=intel_gpu_dg2_g10,intel_gpu_tgllp"
    expected = ["spir64_gen-acm_g10", "spir64_gen-tgllp"]
    link_shared_library(
        build_directory, "named.so", target_flag, compile_kernel(build_directory, "n", target_flag)
    )
    assert (
        list_targets(build_directory / "named.so")
        == list_targets(build_directory / "n.o")
        == expected
    )
    link_shared_library(
        build_directory,
        "one.so",
        GEN,
        "-Xs",
        "-device acm-g11",
        compile_kernel(build_directory, "k", GEN),
    )
    assert list_targets(build_directory / "one.so") == ["spir64_gen-acm_g11"]
    for device, output_format, expected_devices in [
        ("acm-g10", "patchtokens", "acm_g10"),
        ("pvc", "patchtokens", "pvc"),
        ("rkl", "patchtokens", "gen12lp"),
        ("rkl", "zebin", "rkl"),
        ("acm-g12", "zebin", "acm_g12"),
        ("pvc,dg1", "zebin", "pvc dg1"),
    ]:
        directory = old_ocloc_build_directory if output_format == "patchtokens" else build_directory
        (code,) = (
            api.scan([kernels.compile_with_ocloc(directory, device, "--format", output_format)])
            .units[0]
            .codes
        )
        assert code.targets == tuple(f"spir64_gen-{item}" for item in expected_devices.split())
        assert (code.state, [item.symbol for item in code.kernels]) == ("needed", ["_ZTS6Shared"])


def test_architecture_suffixes_are_kept():
    for output_format in ("-fatbin", "-cubin", "-ptx"):
        path = samples.compile_with_nvcc("-DKERNEL", "-arch=sm_90a", output_format)
        assert "nvptx64-sm_90a" in list_targets(path)
        assert list_violated_rules(path, required_targets=("sm_90a",)) == []


def test_spir64_gen_baseline_entry_covers_named_gpus_until_amount_increases(build_directory):
    flags = ["-fsycl-targets=intel_gpu_acm_g10,intel_gpu_tgllp", NO_RDC]
    units = [
        compile_kernel(build_directory, "k", *flags[:1]),
        *(compile_source(build_directory, f"e{n}", "", flags[0]) for n in (1, 2, 3)),
    ]
    entry = {"location": "k.so", "subject": "spir64_gen"}
    entries = [
        entry | {"rule": "empty-image", "amount": 4},
        entry | {"rule": "device-code", "amount": 1},
    ]
    (build_directory / "known.json").write_text(json.dumps({"version": 1, "findings": entries}))
    check = ["check", "--no-device-code", "--baseline", "known.json", "k.so"]
    link_shared_library(build_directory, "k.so", *flags, *units[:3])
    assert "clean" in build_directory.run_pruner(*check).stdout
    link_shared_library(build_directory, "k.so", *flags, *units)
    assert "empty images" in build_directory.run_pruner(*check, status=1).stdout


def test_file_with_unlocatable_code_is_not_clean(build_directory):
    link_shared_library(build_directory, "k.so", compile_kernel(build_directory, "k"))
    build_directory.run(
        build_directory.compiler.get_tool_path("llvm-objcopy"),
        "--strip-sections",
        "k.so",
        "bare.so",
    )
    assert "no section headers" in get_problem_cause(build_directory / "bare.so")
    merged = ".rodata : { *(.rodata* __CLANG_OFFLOAD_BUNDLE__*) } .data : { *(.data .tgtimg) }"
    (build_directory / "merge.ld").write_text(f"SECTIONS {{ {merged} }} INSERT AFTER .text;")
    link_shared_library(build_directory, "merged.so", "k.o", "-Wl,-T,merge.ld")
    assert "registered sycl code" in get_problem_cause(build_directory / "merged.so")
    content = (build_directory / "k.so").read_bytes()
    (build_directory / "other.so").write_bytes(content[:18] + b"\xf7\0" + content[20:])
    assert "for machine 247 is not supported" in get_problem_cause(build_directory / "other.so")
    (build_directory / "setup").write_bytes(content + b"payload" * 10_000)
    assert "70,000 bytes are appended" in get_problem_cause(build_directory / "setup")


def test_separate_debug_file_is_clean(build_directory):
    (build_directory / "dist").mkdir()
    link_shared_library(build_directory, "dist/k.so", compile_kernel(build_directory, "k", "-g"))
    for number, tool in enumerate(
        ["objcopy", build_directory.compiler.get_tool_path("llvm-objcopy")]
    ):
        build_directory.run(tool, "--only-keep-debug", "dist/k.so", f"dist/k{number}.debug")
    assert list_violated_rules(build_directory / "dist", required_targets=("spir64",)) == []


@pytest.mark.parametrize("target", [[], [CPU_AOT]], ids=["jit", "aot"])
def test_exported_c_functions_are_needed_code(build_directory, target):
    for factor in (3, 4):
        compile_source(
            build_directory, "e", f'extern "C" {DEVICE} int scale(int x) {{ return {factor} * x; }}'
        )
        link_shared_library(build_directory, f"e{factor}.so", *target, DEPENDENCIES, "e.cpp")
    assert list_violated_rules(build_directory / "e3.so") == []
    assert api.scan([build_directory / "e3.so"]).units[0].holding == "device code, no kernel"
    build_directory.run_pruner("diff", "e3.so", "e4.so", status=1)


@pytest.mark.parametrize(
    ("flags", "target"),
    [([], "spir64"), (["-fsycl-targets=intel_gpu_acm_g10"], "spir64_gen-acm_g10")],
)
def test_syclbin_has_target_and_kernels(build_directory, flags, target):
    path = kernels.compile_syclbin(build_directory, *flags)
    assert list_violated_rules(path, required_targets=(target,)) == []
    (code,) = api.scan([path]).units[0].codes
    assert (code.target, [kernel.symbol for kernel in code.kernels]) == (target, ["_ZTS6Shared"])


def test_one_empty_image_is_a_warning_and_two_are_an_error(build_directory):
    units = [compile_source(build_directory, f"e{number}", "") for number in (1, 2)]
    (single_image,) = api.check(
        [build_directory / link_shared_library(build_directory, "one.so", *units)]
    ).findings
    (two_images,) = api.check(
        [build_directory / link_shared_library(build_directory, "two.so", NO_RDC, *units)]
    ).findings
    assert [
        (finding.rule, finding.severity, finding.amount) for finding in (single_image, two_images)
    ] == [
        ("empty-image", "warning", 1),
        ("empty-image", "error", 2),
    ]


def test_lost_kernel_hint_does_not_recommend_pruner(build_directory):
    source = (
        "struct K; void f(int *p) { submit<K>([=] [[sycl::reqd_sub_group_size(2)]] { ++*p; }); }"
    )
    units = [
        compile_source(build_directory, "narrow", source, CPU_AOT, "-std=c++23"),
        compile_kernel(build_directory, "k", CPU_AOT),
    ]
    build_directory.link_with_pruner("-shared", CPU_AOT, *units)
    (finding,) = api.check([build_directory / "pruned"]).findings
    assert finding.rule == "lost-kernel"
    assert "in front" not in finding.remedy and "cannot run the kernel" in finding.remedy


@pytest.mark.parametrize("suffix", [".whl", ".conda"])
def test_packages_are_compared_member_by_member(build_directory, suffix):
    valid_library = (
        build_directory
        / link_shared_library(build_directory, "k.so", compile_kernel(build_directory, "k"))
    ).read_bytes()
    build_directory.run("icpx", "-shared", "k.o", "-o", "lost.so")
    for version, second in enumerate(
        [valid_library, (build_directory / "lost.so").read_bytes(), valid_library]
    ):
        members = {"p/a.so": valid_library, "p/b.so": second}
        packages.write_package(build_directory / f"p-{version}{suffix}", members)
    changes = build_directory.read_json_report("diff", f"p-0{suffix}", f"p-1{suffix}", status=1)[
        "kernels"
    ]
    assert [(change["change"], change["file"]) for change in changes] == [("removed", "p/b.so")]
    build_directory.run_pruner("diff", f"p-0{suffix}", f"p-2{suffix}")


def test_archives_are_compared_member_by_member(build_directory):
    first, second = (
        compile_kernel(build_directory, "a", name="A"),
        compile_kernel(build_directory, "b", name="B"),
    )
    build_directory.create_archive("old.a", first, second)
    build_directory.create_archive("reordered.a", second, first)
    build_directory.create_archive("twice.a", first, second, second, options="qcs")
    for source, destination in (("a.o", "c.o"), ("b.o", "a.o"), ("c.o", "b.o")):
        shutil.move(build_directory / source, build_directory / destination)
    build_directory.create_archive("swapped.a", first, second)
    for name, status in (("reordered.a", 0), ("twice.a", 1), ("swapped.a", 1)):
        build_directory.run_pruner("diff", "old.a", name, status=status)


def test_diff_of_empty_directory_is_an_error(build_directory):
    for directory in ("old", "new"):
        (build_directory / directory).mkdir()
    shutil.copy("/bin/sh", build_directory / "old")
    assert "nothing to compare" in build_directory.run_pruner("diff", "old", "new", status=2).stderr
