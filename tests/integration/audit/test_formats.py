"""Scans each format that real compilers produce, and compares with reference tools if available."""

import re
import zipfile

import pytest

from fixtures.toolchains import (
    get_amd_flags,
    get_nvidia_flags,
    get_openmp_offload_library_directory,
    get_tool_path,
)
from pruner import api
from pruner.formats.region import map_file
from pruner.payloads.units import read_bundled_payloads
from tests.support import samples
from tests.support.audits import scan_units
from tests.support.build_directory import CPU_AOT, NO_RDC, read_images

KERNEL = "-DKERNEL"
AMD = ["--offload-arch=gfx90a", "-nogpulib"]
FILL = "_Z4fillPi"


def scan_codes(*paths):
    return [code for unit in scan_units(*paths) for code in unit.codes]


def summarize_codes(path):
    return {
        (code.kind, code.target, code.format, code.state, len(code.kernels))
        for code in scan_codes(path)
    }


def build_expected_summary(kind, target, formats, state, kernels):
    return {(kind, target, code_format, state, kernels) for code_format in formats.split()}


@pytest.mark.parametrize(
    ("compile_sample", "flags", "expected"),
    [
        (samples.compile_sycl, ["basic"], ("sycl", "spir64", "bitcode", "needed", 3)),
        (samples.compile_sycl, ["queue"], ("sycl", "spir64", "bitcode", "empty", 0)),
        (samples.compile_sycl, ["provider"], ("sycl", "spir64", "bitcode", "needed", 0)),
        (samples.compile_sycl, ["basic", "-flto"], ("sycl", "spir64", "bitcode", "needed", 3)),
        (
            samples.compile_sycl,
            ["basic", "-flto", "--offload-compress"],
            ("sycl", "spir64", "bitcode", "needed", 3),
        ),
        (
            samples.compile_sycl,
            ["basic", "-fsycl-device-obj=spirv"],
            ("sycl", "spir64", "spirv", "needed", 3),
        ),
        (
            samples.compile_sycl,
            ["basic", "--offload-new-driver"],
            ("sycl", "spir64", "bitcode", "needed", 3),
        ),
        (
            samples.compile_sycl,
            ["queue", CPU_AOT, NO_RDC],
            ("sycl", "spir64_x86_64", "elf", "empty", 0),
        ),
        (
            samples.compile_openmp,
            [*AMD, KERNEL],
            ("openmp", "amdgcn-gfx90a", "bitcode", "needed", 1),
        ),
        (
            samples.compile_openmp,
            [*AMD, KERNEL, "-flto"],
            ("openmp", "amdgcn-gfx90a", "bitcode", "needed", 1),
        ),
        (
            samples.compile_openmp,
            [*AMD, "-DFUNCTION"],
            ("openmp", "amdgcn-gfx90a", "bitcode", "needed", 0),
        ),
        (samples.compile_openmp, AMD, ("openmp", "amdgcn-gfx90a", "bitcode", "empty", 0)),
        (
            samples.compile_openmp,
            ["-fopenmp-targets=x86_64-linux-gnu", KERNEL],
            ("openmp", "x86_64", "elf", "needed", 1),
        ),
        (
            samples.compile_openmp_for_nvidia,
            [KERNEL],
            ("openmp", "nvptx64-sm_80", "elf", "needed", 1),
        ),
        (samples.compile_openmp_for_nvidia, [], ("openmp", "nvptx64-sm_80", "elf", "empty", 0)),
        (samples.compile_hip, [KERNEL], ("hip", "amdgcn-gfx90a", "elf", "needed", 1)),
        (
            samples.compile_hip,
            [KERNEL, "--offload-compress"],
            ("hip", "amdgcn-gfx90a", "elf", "needed", 1),
        ),
        (
            samples.compile_hip,
            [KERNEL, "-fgpu-rdc"],
            ("hip", "amdgcn-gfx90a", "bitcode", "needed", 1),
        ),
        (samples.compile_hip, ["-fgpu-rdc"], ("hip", "amdgcn-gfx90a", "bitcode", "empty", 0)),
        (samples.compile_cuda, [KERNEL], ("cuda", "nvptx64-sm_80", "elf ptx", "needed", 1)),
        (
            samples.compile_cuda,
            [KERNEL, "-fgpu-rdc", "--offload-new-driver"],
            ("cuda", "nvptx64-sm_80", "elf", "needed", 1),
        ),
        (samples.compile_with_nvcc, [KERNEL], ("cuda", "nvptx64-sm_80", "elf ptx", "needed", 1)),
        (
            samples.compile_with_nvcc,
            [KERNEL, "-rdc=true"],
            ("cuda", "nvptx64-sm_80", "elf ptx", "needed", 1),
        ),
        (samples.compile_with_nvcc, [], ("cuda", "nvptx64-sm_80", "elf ptx", "empty", 0)),
        (
            samples.compile_with_nvcc,
            [KERNEL, "-ptx"],
            ("unknown", "nvptx64-sm_80", "ptx", "needed", 1),
        ),
        (
            samples.compile_with_nvcc,
            [KERNEL, "-cubin"],
            ("unknown", "nvptx64-sm_80", "elf", "needed", 1),
        ),
    ],
    ids=lambda value: (
        getattr(value, "__name__", None) or (" ".join(value) if isinstance(value, list) else "")
    ),
)
def test_object_payloads_are_detected(compile_sample, flags, expected):
    assert summarize_codes(compile_sample(*flags)) == build_expected_summary(*expected)


def test_bundle_ids_match_clang_offload_bundler(build_directory):
    target_flags = get_nvidia_flags("spir64,nvidia_gpu_sm_86,nvidia_gpu_sm_70")
    for path in (
        samples.compile_sycl("groups", *target_flags),
        samples.compile_sycl("basic", "-flto"),
    ):
        bundler = build_directory.compiler.get_tool_path("clang-offload-bundler")
        listed = build_directory.run(bundler, "-type=o", f"-input={path}", "-list").stdout.split()
        actual = [payload.bundle_id for payload in read_bundled_payloads(map_file(str(path)))]
        assert {bundle_id for bundle_id in actual if bundle_id[:4] != "host"} == {
            bundle_id for bundle_id in listed if bundle_id[:4] != "host"
        }


def test_offload_binaries_match_llvm_objdump(build_directory):
    path = samples.compile_openmp(*AMD, "--offload-arch=gfx1030", KERNEL)
    listed = build_directory.run(get_tool_path("llvm-objdump-19"), "--offloading", path).stdout
    expected = [f"amdgcn-{arch}" for arch in re.findall(r"^arch\s+(\S+)", listed, re.M)]
    assert [code.target for code in scan_codes(path)] == expected and len(expected) == 2


def test_linked_images_match_clang_offload_extract(each_build_directory):
    build_directory = each_build_directory
    build_directory.link_with_stock(NO_RDC, *build_directory.compile_program())
    build_directory.run(
        build_directory.compiler.get_tool_path("clang-offload-extract"), "--stem=image", "stock"
    )
    extracted = sorted(path.read_bytes() for path in build_directory.path.glob("image*"))
    assert sorted(image[2] for image in read_images(build_directory / "stock")) == extracted
    assert [code.state for code in scan_codes(build_directory / "stock")].count("empty") == 3


@pytest.mark.parametrize(
    "flags",
    [
        ["-shared", "-fuse-ld=lld", "-s"],
        ["-pie", "-Wl,--gc-sections", "-Wl,-z,pack-relative-relocs"],
        ["--offload-compress", "-s"],
        ["-fsycl-link"],
    ],
    ids=" ".join,
)
def test_images_are_independent_of_link_options(build_directory, flags):
    units = build_directory.compile_program()
    build_directory.link_with_pruner(NO_RDC, *units)
    build_directory.link_with_pruner(NO_RDC, *flags, *units, out="other")
    plain, other = scan_codes(build_directory / "pruned"), scan_codes(build_directory / "other")
    assert [(code.digest, code.kernels) for code in other] == [
        (code.digest, code.kernels) for code in plain
    ]
    aspects = {
        api.demangle(kernel.symbol)[-5:]: kernel.aspects
        for code in other
        for kernel in code.kernels
    }
    assert aspects == {":Sine": (), "Power": ("fp64",), "e<21>": ()}


@pytest.mark.parametrize(
    ("flags", "target"), [(get_nvidia_flags, "nvptx64-sm_86"), (get_amd_flags, "amdgcn-gfx1031")]
)
def test_linked_gpu_images_report_architecture(build_directory, flags, target):
    build_directory.link_with_pruner(
        *flags(), "-shared", build_directory.compile_sycl_object("slow_paths", *flags())
    )
    (code,) = scan_codes(build_directory / "pruned")
    assert (code.target, len(code.kernels), code.kernels[0].aspects) == (
        target,
        1,
        ("fp64",),
    )


def test_linked_cuda_hip_and_openmp_images_are_detected(build_directory):
    for number, objects in enumerate(
        [samples.compile_with_nvcc(KERNEL), samples.compile_hip(KERNEL)]
    ):
        build_directory.run("ld", "-shared", objects, "-o", f"lib{number}.so")
        assert {
            (code.stage, code.kernels[0].symbol)
            for code in scan_codes(build_directory / f"lib{number}.so")
        } == {("image", FILL)}
    target = "-fopenmp-targets=x86_64-conda-linux-gnu"
    runtime = [f"-L{get_openmp_offload_library_directory()}", "-Wl,--allow-shlib-undefined"]
    link = [get_tool_path("clang-19"), "-fopenmp", target, *runtime]
    build_directory.run(
        *link, samples.compile_openmp(target, KERNEL), "-o", "app", env={"LD_LIBRARY_PATH": ""}
    )
    assert summarize_codes(build_directory / "app") == build_expected_summary(
        "openmp", "x86_64-conda", "elf", "needed", 1
    )


def test_openmp_runtime_linkage_is_detected():
    assert scan_codes(samples.compile_openmp_for_nvidia(KERNEL))[0].openmp_runtime == "copied"
    assert (
        scan_codes(samples.compile_openmp_for_nvidia(KERNEL, "-foffload-lto"))[0].openmp_runtime
        == "linked once"
    )


@pytest.mark.parametrize("options", ["qcs", "qcsT"])
def test_archive_members_match_ar(build_directory, options):
    long_name = build_directory.compile_sycl_object(
        "basic", out="a name much longer than sixteen é.o"
    )
    build_directory.create_archive(
        "lib.a", long_name, build_directory.compile_host_object("main"), long_name, options=options
    )
    members = build_directory.run("ar", "t", "lib.a").stdout.splitlines()
    units = api.scan([build_directory / "lib.a"]).units
    assert [unit.location for unit in units] == [
        f"{build_directory / 'lib.a'}({name})" for name in members
    ]
    assert [unit.holding for unit in units] == ["kernels", "host only", "kernels"]


def test_nested_thin_and_bsd_archives_are_read(build_directory):
    build_directory.create_archive(
        "inner.a",
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("basic"),
    )
    build_directory.create_archive("outer.a", "inner.a", options="rcT")
    build_directory.run(
        build_directory.compiler.get_tool_path("llvm-ar"),
        "rcs",
        "--format=bsd",
        "bsd.a",
        "main.o",
        "basic.o",
    )
    for name in ("outer.a", "bsd.a"):
        assert [unit.holding for unit in api.scan([build_directory / name]).units] == [
            "host only",
            "kernels",
        ]


def test_wheel_members_are_read(build_directory):
    build_directory.create_archive(
        "libk.a", build_directory.compile_sycl_object("basic", out="k.o")
    )
    with zipfile.ZipFile(build_directory / "x.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(build_directory / "libk.a", "lib/libk.a")
        wheel.writestr("x/__init__.py", "")
        wheel.writestr("lib/large.so", (build_directory / "k.o").read_bytes() + bytes(2 << 20))
    inventory = api.scan([build_directory / "x.whl"])
    actual = [(unit.location.partition("x.whl")[2], unit.holding) for unit in inventory.units]
    assert actual == [(": lib/libk.a(k.o)", "kernels"), (": lib/large.so", "kernels")]
