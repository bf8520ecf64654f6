"""Which devices a file's code runs on, and the resulting findings."""

import json
import re

import pytest

from pruner.formats.containers import gpu_fat_binary
from pruner.formats.region import map_file
from pruner.targets import intel, sub_groups, target_names
from tests.support import kernels
from tests.support.audits import POISON_FP64_OPTION, check_paths, list_targets
from tests.support.kernels import GEN, compile_kernel, compile_source, link_shared_library

TWO_KERNELS = """
struct Double; void wide(double *p) { submit<Double>([=] { *p = *p * *p + 1.5; }); }
struct Whole; void whole(int *p) { submit<Whole>([=] { *p += 1; }); }
"""
HIP_KERNEL = "__attribute__((global)) void scale(float *p) { *p *= 2; }"


def filter_satisfied_patterns(path, patterns):
    """Return the space-separated `patterns` that `path` satisfies as required targets."""
    failed = {
        finding.subject for finding in check_paths(path, required_targets=tuple(patterns.split()))
    }
    return " ".join(pattern for pattern in patterns.split() if pattern not in failed)


def filter_allowing_patterns(path, patterns):
    passed = (name for name in patterns.split() if not check_paths(path, allowed_targets=(name,)))
    return " ".join(passed)


def link_for_gpus(build_directory, devices, *objects, options=""):
    objects = objects or [compile_kernel(build_directory, "k", GEN)]
    return build_directory / link_shared_library(
        build_directory, "k.so", GEN, "-Xs", f"-device {devices} {options}", *objects
    )


def list_ocloc_device_names(build_directory):
    listing = re.search(
        r"<device_type> can be: (.*)", build_directory.run("ocloc", "compile", "--help").stdout
    )
    return [name for name in listing[1].split(", ") if re.fullmatch(r"[a-z][-\w]+", name)]


def list_ocloc_device_ids(build_directory, name):
    return re.findall(r"\d+\.\d+\.\d+", build_directory.run("ocloc", "ids", name).stdout)


def test_ocloc_device_names_map_to_same_devices(build_directory):
    names = list_ocloc_device_names(build_directory)
    assert {"pvc", "bmg-g21", "xe3p-xpc", "dg2-g10-a0"} <= set(names)
    ids_by_device = {}
    for name in names:
        normalized_name, device_ids = (
            intel.normalize_arch(name),
            list_ocloc_device_ids(build_directory, name),
        )
        devices = {intel.normalize_arch(device_id) for device_id in device_ids}
        assert all(map(intel.is_known_arch, [normalized_name, *devices])), name
        if normalized_name in intel.FAMILY_BY_BASE_DEVICE.values():
            assert [intel.FAMILY_BY_BASE_DEVICE[device] for device in devices] == [normalized_name]
        elif len(device_ids) == 1 and intel.get_member_devices(normalized_name) == (
            normalized_name,
        ):
            assert devices == {normalized_name}
            ids_by_device.setdefault(normalized_name, set()).update(device_ids)
        else:
            products = {intel.get_product_name(device) for device in devices}
            assert products == set(intel.get_member_devices(normalized_name)), name
    assert all(len(device_ids) == 1 for device_ids in ids_by_device.values())


def test_family_requires_devices_that_ocloc_builds(build_directory):
    built = gpu_fat_binary.read_fat_binary(
        map_file(str(kernels.compile_with_ocloc(build_directory, "xe-hpc,xe-lpg")))
    ).binaries
    required = target_names.expand_device_pattern("xe-hpc") + target_names.expand_device_pattern(
        "xe-lpg"
    )
    assert sorted(intel.normalize_arch(name) for name, _ in built) == sorted(required)
    assert (
        filter_satisfied_patterns(
            build_directory / "gpu.out", "xe-hpc xe-lpg mtl xe-hpc-vg xe-lpgplus xe"
        )
        == "xe-hpc xe-lpg mtl"
    )


@pytest.mark.parametrize(
    "device",
    ["tgllp", "acm-g10", "pvc", "pvc-vg", "mtl-h", "arl-h", "bmg-g21", "lnl-m", "ptl-h", "cri"],
)
def test_sub_group_sizes_match_ocloc(build_directory, device):
    source = "kernel __attribute__((intel_reqd_sub_group_size(8))) void k(global int *p) { ++*p; }"
    (build_directory / "k.cl").write_text(source)
    compiled = build_directory.run("ocloc", "-q", "-file", "k.cl", "-device", device, status=None)
    assert compiled.returncode == 0 or "required subgroup size 8" in compiled.stdout
    sizes = sub_groups.get_supported_sizes(
        target_names.normalize_target(target_names.INTEL_GPU, device)
    )
    assert sizes == ((1, 16, 32) if compiled.returncode else (1, 8, 16, 32))


def test_sub_group_size_is_checked_per_gpu(build_directory):
    source = "struct K; void f(int *p) { submit<K>([=] [[sycl::reqd_sub_group_size(8)]] {}); }"
    target_flag = "-fsycl-targets=intel_gpu_acm_g10,intel_gpu_pvc"
    (finding,) = check_paths(
        build_directory / compile_source(build_directory, "k", source, target_flag, "-std=c++23")
    )
    assert finding.message == "kernel K needs sub-group size 8; spir64_gen-pvc has 1, 16, 32"
    assert sub_groups.get_supported_sizes("amdgcn-gfx90a:xnack+") == (64,)
    assert sub_groups.get_supported_sizes("amdgcn-gfx11-generic") == (32, 64)


@pytest.mark.parametrize(
    ("built", "matching", "non_matching"),
    [
        ("acm-g11", "acm-g11 12.56.5 acm-* spir64_gen", "dg2 xe-hpg acm-g10 xe"),
        ("dg2", "dg2 xe-hpg acm-g10 acm-g11 acm-g12", "dg2-g10-a0 xe"),
        ("dg2,pvc", "dg2 xe-hpg acm-g10 acm-g11 acm-g12 pvc", "xe-hpc"),
        ("bmg-g21", "bmg bmg-g31 lnl-m xe2", "ptl-h"),
        ("bmg,pvc", "bmg bmg-g31 lnl-m xe2", "ptl-h"),
        # The driver looks a fat binary's members up by name, and these have their numbers.
        ("bmg-g21,pvc", "bmg-g21", "bmg bmg-g31 lnl-m"),
        ("lnl-m", "lnl-m xe2-lpg", "xe2 bmg-g21"),
        ("pvc-xt-a0", "pvc-xt-a0 12.60.3", "pvc 12.60.7 xe-hpc"),
    ],
)
def test_intel_gpu_compatibility(build_directory, built, matching, non_matching):
    assert (
        filter_satisfied_patterns(
            link_for_gpus(build_directory, built), f"{matching} {non_matching}"
        )
        == matching
    )


def test_image_for_named_gpu_runs_on_no_other(build_directory):
    target_flag = "-fsycl-targets=intel_gpu_acm_g10"
    path = build_directory / link_shared_library(
        build_directory, "k.so", target_flag, compile_kernel(build_directory, "k", target_flag)
    )
    assert filter_satisfied_patterns(path, "acm-g10 acm-g11 dg2") == "acm-g10"
    (finding,) = check_paths(path, required_targets=("dg2",))
    assert finding.message == "no code for dg2 on acm_g11, acm_g12; it has spir64_gen-acm_g10"


def test_each_kernel_requires_each_device_of_family(build_directory):
    target_flag = "-fsycl-targets=intel_gpu_mtl_u,intel_gpu_mtl_h"
    two_target_object = compile_kernel(build_directory, "a", target_flag, name="A")
    one_target_object = compile_kernel(
        build_directory, "b", "-fsycl-targets=intel_gpu_mtl_h", name="B"
    )
    path = build_directory / link_shared_library(
        build_directory, "k.so", target_flag, two_target_object, one_target_object
    )
    (finding,) = check_paths(path, required_targets=("mtl", "mtl-h"))
    assert finding.message == "no code for mtl in 1 kernel: B"


def test_code_is_allowed_by_any_device_it_targets(build_directory):
    patterns = "bmg bmg-g21 bmg-g31 xe2 lnl-m pvc"
    assert (
        filter_allowing_patterns(link_for_gpus(build_directory, "bmg"), patterns)
        == "bmg bmg-g21 bmg-g31 xe2"
    )
    assert (
        filter_allowing_patterns(link_for_gpus(build_directory, "pvc-xt-a0"), "pvc xe-hpc pvc-vg")
        == "pvc xe-hpc"
    )


@pytest.mark.parametrize(
    ("built", "matching", "non_matching"),
    [
        ("sm_120f", "sm_120 sm_121 sm_120f sm_121f", "sm_120a sm_100 sm_103"),
        ("sm_103f", "sm_103 sm_103f", "sm_100 sm_100f"),
        ("sm_120a", "sm_120 sm_120a sm_12*", "sm_121 sm_120f"),
        ("sm_80", "sm_80 sm_86 sm_89", "sm_75 sm_87 sm_90"),
        ("sm_87", "sm_87", "sm_86 sm_89"),
    ],
)
def test_nvidia_gpu_compatibility(tmp_path, built, matching, non_matching):
    path = tmp_path / "k.ptx"
    path.write_text(f".version 8.8\n.target {built}\n.visible .entry k()\n{{\n\tret;\n}}\n")
    assert filter_satisfied_patterns(path, f"{matching} {non_matching}") == matching
    assert filter_allowing_patterns(path, f"{built} sm_89") == built


def compile_hip_kernel(build_directory, *flags):
    (build_directory / "k.hip").write_text(HIP_KERNEL)
    device_only = ["-nogpulib", "-nogpuinc", "--cuda-device-only", "-mcode-object-version=6"]
    build_directory.run(
        build_directory.compiler.get_tool_path("clang"),
        *device_only,
        *flags,
        "-c",
        "k.hip",
        "-o",
        "k.out",
    )
    return build_directory / "k.out"


@pytest.mark.parametrize("output_format", [[], ["--no-gpu-bundle-output"]], ids=["bundle", "elf"])
def test_amd_gpu_compatibility(build_directory, output_format):
    path = compile_hip_kernel(build_directory, "--offload-arch=gfx10-3-generic", *output_format)
    assert list_targets(path) == ["amdgcn-gfx10-3-generic"]
    matching = "gfx1030 amd_gpu_gfx1036 gfx10-3-generic amdgcn-gfx10-3 amdgpu10.3 gfx103*"
    patterns = f"{matching} gfx1010 gfx11-generic"
    assert (
        filter_satisfied_patterns(path, patterns)
        == filter_allowing_patterns(path, patterns)
        == matching
    )
    path = compile_hip_kernel(build_directory, "--offload-arch=gfx942:xnack+", *output_format)
    assert list_targets(path) == ["amdgcn-gfx942:xnack+"]
    matching = "gfx942 gfx942:xnack+ gfx942:sramecc-"
    assert filter_satisfied_patterns(path, f"{matching} gfx942:xnack- gfx9-4-generic") == matching
    assert filter_allowing_patterns(path, "gfx9-4-generic gfx9-generic") == "gfx9-4-generic"


@pytest.mark.parametrize(
    ("triple", "target"),
    [
        ("amdgpu9.00-amd-amdhsa", "amdgcn-gfx900"),
        ("amdgpu9.0a-amd-amdhsa--gfx90a:xnack-", "amdgcn-gfx90a:xnack-"),
        ("amdgpu11-amd-amdhsa", "amdgcn-gfx11-generic"),
        ("amdgpu9.4-amd-amdhsa--gfx950", "amdgcn-gfx950"),
        ("amdgpu-amd-amdhsa", "amdgcn"),
    ],
)
def test_amdgpu_triples_are_normalized(triple, target):
    assert target_names.normalize_target(triple) == target


def test_bitcode_with_amdgpu_triple_is_device_code(build_directory):
    source = 'target triple = "amdgpu9.00-amd-amdhsa"\ndefine amdgpu_kernel void @k() { ret void }'
    (build_directory / "k.ll").write_text(source)
    build_directory.run(build_directory.compiler.get_tool_path("llvm-link"), "k.ll", "-o", "k.bc")
    (finding,) = check_paths(
        build_directory / "k.bc", no_device_code=True, required_targets=("gfx900",)
    )
    assert (finding.rule, finding.subject) == ("device-code", "amdgcn-gfx900")


def test_baseline_with_legacy_target_names_matches(build_directory):
    legacy_targets = {
        link_for_gpus(build_directory, "pvc-xt-a0").name: "spir64_gen-pvc",
        compile_hip_kernel(build_directory, "--offload-arch=gfx11-generic")
        .rename(build_directory / "a.out")
        .name: "amdgcn-gfx11",
        compile_hip_kernel(
            build_directory, "--offload-arch=gfx90a", "--no-gpu-bundle-output"
        ).name: "amdgcn",
    }
    entries = [
        {"location": file, "rule": "device-code", "subject": target, "amount": 1}
        for file, target in legacy_targets.items()
    ]
    (build_directory / "known.json").write_text(json.dumps({"version": 1, "findings": entries}))
    result = build_directory.run_pruner(
        "check", "--no-device-code", "--baseline", "known.json", *legacy_targets
    )
    assert "clean (3 in the baseline)" in result.stdout


def list_severities(path, *required):
    return [
        (finding.rule, finding.severity) for finding in check_paths(path, required_targets=required)
    ]


def test_invalid_kernel_is_error_only_for_required_gpu(build_directory):
    objects = compile_source(build_directory, "k", TWO_KERNELS, GEN)
    path = link_for_gpus(
        build_directory, "dg2,pvc", objects, options=f"-options {POISON_FP64_OPTION}"
    )
    (finding,) = check_paths(path, required_targets=("acm-g11",))
    assert (finding.severity, finding.message) == (
        "error",
        "Intel's compiler marked 1 kernel invalid for spir64_gen-dg2 (uses-fp64-math): Double",
    )
    for required in ([], ["pvc"], ["spir64_gen"]):
        assert list_severities(path, *required) == [("invalid-kernel", "warning")]
    path = link_for_gpus(build_directory, "dg2", objects, options=f"-options {POISON_FP64_OPTION}")
    assert list_severities(path, "acm-g12") == [("invalid-kernel", "error")]
    assert not check_paths(
        link_for_gpus(build_directory, "pvc", objects, options=f"-options {POISON_FP64_OPTION}")
    )


@pytest.mark.parametrize("output_format", ["patchtokens", "zebin"])
def test_invalid_kernel_from_old_ocloc_is_reported(old_ocloc_build_directory, output_format):
    objects = compile_source(old_ocloc_build_directory, "k", TWO_KERNELS, GEN)
    path = link_for_gpus(
        old_ocloc_build_directory,
        "dg1",
        objects,
        options=f"--format {output_format} -options {POISON_FP64_OPTION}",
    )
    (finding,) = check_paths(path, required_targets=("dg1",))
    assert finding.severity == "error" and finding.message.endswith("(uses-fp64-math): Double")
