"""AOT targets: CPU, NVIDIA and AMD."""

import pytest

from fixtures.objects import SOURCE_DIRECTORY
from fixtures.toolchains import OLDER_ICPX, get_amd_flags, get_nvidia_flags
from tests.support.build_directory import (
    BOTH_MODES,
    CPU_AOT,
    NO_RDC,
    NO_WHOLE_ARCHIVE,
    RDC_ON_CURRENT,
    WHOLE_ARCHIVE,
    assert_same_images,
    parametrize_by_compiler,
    read_images,
    read_kernel_images,
)

UNRESOLVED = "-Wl,--unresolved-symbols=ignore-all"
BOTH_VENDORS = pytest.mark.parametrize("get_vendor_flags", [get_nvidia_flags, get_amd_flags])
INCLUDE_DIRECTIVE_SOURCE = r"""
template <class Name, class Body> [[clang::sycl_kernel]] void kernel(const Body &body) { body(); }
void submit() {
  kernel<class Name>([] {
#ifdef __SYCL_DEVICE_ONLY__
    asm(".include \"body.s\"");
#endif
  });
}
"""


@BOTH_MODES
@BOTH_VENDORS
def test_gpu_images_match_stock(each_build_directory, get_vendor_flags, mode):
    """Linked, never run: there is no GPU."""
    build_directory, flags = each_build_directory, get_vendor_flags()
    units = [
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("slow_paths", *flags),
    ]
    build_directory.assert_same_as_stock(*mode, *flags, *units, UNRESOLVED, run=False)
    assert len(read_images(build_directory / "pruned")) == 1


@BOTH_MODES
def test_amd_link_with_include_directive_runs_as_stock(build_directory, mode):
    flags = [*mode, *get_amd_flags()]
    (build_directory / "include.cpp").write_text(INCLUDE_DIRECTIVE_SOURCE)
    build_directory.run("icpx", "-fsycl", "-fPIC", *flags, "-c", "include.cpp")
    for instruction in ("s_nop 1", "s_nop 2"):
        (build_directory / "body.s").write_text(f"{instruction}\n")
        build_directory.link_with_stock(*flags, "-shared", "include.o")
        result = build_directory.link_with_pruner(
            *flags, "-shared", "include.o", env={"PRUNER_STRICT": "0"}
        )
        assert "inline assembly with .incbin or .include" in result.stderr
        assert_same_images(build_directory / "stock", build_directory / "pruned")


def test_library_only_images_never_reach_the_back_end(older_build_directory):
    flags = [NO_RDC, *get_nvidia_flags()]
    units = [
        older_build_directory.compile_host_object("main"),
        older_build_directory.compile_sycl_object("slow_paths", *get_nvidia_flags()),
    ]
    older_build_directory.link_with_pruner(*flags, *units, UNRESOLVED)
    assert older_build_directory.consume_stats()["back_end_jobs"] == 1
    older_build_directory.run_pruner("check", "pruned")


def test_nvidia_with_debug_info(build_directory):
    flags = ["-g", *get_nvidia_flags()]
    units = [
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("groups", *flags),
    ]
    build_directory.assert_same_as_stock(*flags, *units, UNRESOLVED, run=False)


@parametrize_by_compiler(
    "variant",
    current={"nvidia-no-rdc": (get_nvidia_flags, [NO_RDC]), "amd-rdc": (get_amd_flags, [])},
    older={"nvidia-rdc": (get_nvidia_flags, []), "amd-no-rdc": (get_amd_flags, [NO_RDC])},
)
def test_gpu_archives(each_build_directory, variant):
    get_vendor_flags, mode = variant
    build_directory, flags = each_build_directory, get_vendor_flags()
    members = [
        build_directory.compile_sycl_object("slow_paths", *flags),
        build_directory.compile_host_object("plain"),
    ]
    archive_args = [
        build_directory.compile_host_object("main"),
        WHOLE_ARCHIVE,
        build_directory.create_archive("libgpu.a", *members),
        NO_WHOLE_ARCHIVE,
    ]
    if build_directory.compiler == OLDER_ICPX and mode:
        # This compiler's job list loses the kernels of such an archive, or fails on it.
        build_directory.link_with_stock(*mode, *flags, members[0], UNRESOLVED)
        build_directory.link_with_pruner(*mode, *flags, *archive_args, UNRESOLVED)
        assert_same_images(build_directory / "stock", build_directory / "pruned")
    else:
        build_directory.assert_same_as_stock(*mode, *flags, *archive_args, UNRESOLVED, run=False)
    assert len(read_kernel_images(build_directory / "pruned")) == 1


@BOTH_MODES
def test_cpu_aot(each_build_directory, mode):
    build_directory = each_build_directory
    assert "sine: 909" in build_directory.assert_same_as_stock(
        *mode, CPU_AOT, *build_directory.compile_program(CPU_AOT), run=True
    )


@BOTH_MODES
def test_several_targets_have_a_verdict_each(each_build_directory, mode):
    build_directory = each_build_directory
    # 2024 cannot compile for two NVIDIA architectures at once.
    architectures = ["sm_86"] if build_directory.compiler == OLDER_ICPX else ["sm_86", "sm_70"]
    flags = get_nvidia_flags(",nvidia_gpu_".join(["spir64", *architectures]))
    units = [
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("queue"),
        build_directory.compile_sycl_object("groups", *flags),
    ]
    assert "work-groups: 42" in build_directory.assert_same_as_stock(*mode, *flags, *units)
    report = build_directory.read_json_report(
        "explain",
        "icpx",
        "-fsycl",
        NO_RDC,
        *flags,
        *units,
        build_directory.compile_sycl_object("basic"),
    )
    needed = {
        (unit["unit"], unit["target"][-5:])
        for unit in report["units"]
        if unit["verdict"] == "needed"
    }
    assert needed == {("basic.o", "known"), *(("groups.o", t) for t in ["known", *architectures])}


def test_aot_objects_are_linked_without_jobs(each_build_directory):
    build_directory, flags = each_build_directory, [CPU_AOT, NO_RDC]
    units = [
        build_directory.compile_host_object("main"),
        build_directory.compile_sycl_object("queue", *flags),
        build_directory.compile_sycl_object("basic", *flags),
    ]
    assert "sine: 909" in build_directory.assert_same_as_stock(*flags, *units)
    build_directory.link_with_pruner(
        *flags, WHOLE_ARCHIVE, build_directory.create_archive("libaot.a", *units), NO_WHOLE_ARCHIVE
    )
    assert_same_images(build_directory / "stock", build_directory / "pruned")
    assert (
        build_directory.run_and_compare_with_lean() == build_directory.run_program("stock")
        and build_directory.consume_stats()["jobs"] == 0
    )


@RDC_ON_CURRENT
def test_unsupported_sub_group_size_omits_one_kernel(each_build_directory, mode):
    build_directory = each_build_directory
    args = [
        *mode,
        CPU_AOT,
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("sub_group", CPU_AOT),
    ]
    for _ in ("built", "replayed from the cache"):
        assert (
            "kernel SubGroup<2> needs sub-group size 2"
            in build_directory.link_with_pruner(*args).stderr
        )
    assert build_directory.run_and_compare_with_lean().endswith(
        "sub-group 2: threw\nsub-group 8: 8\n"
    )


def test_unsupported_sub_group_size_in_shared_image_is_an_error(build_directory):
    units = [
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("sub_group", CPU_AOT),
    ]
    stderr = build_directory.link_with_pruner(
        CPU_AOT, "-fsycl-device-code-split=off", *units, status=1
    ).stderr
    assert "SubGroup<2>" in stderr and "-fsycl-device-code-split=per_kernel" in stderr
    assert not (build_directory / "pruned").exists()


def test_aot_compile_omits_unsupported_kernel_and_writes_depfile(each_build_directory):
    build_directory, flags = each_build_directory, [CPU_AOT, NO_RDC]
    source = SOURCE_DIRECTORY / "sample/sub_group.cpp"
    result = build_directory.link_with_pruner(
        *flags, "-O2", "-MD", "-MF", "pruned.d", "-c", source, out="pruned.o"
    )
    assert "sub_group.cpp: kernel SubGroup<2> needs sub-group size 2" in result.stderr
    dependencies = (build_directory / "pruned.d").read_text()
    assert (
        "device.hpp" in dependencies
        and str(build_directory.temporary_directory) not in dependencies
    )
    build_directory.link_with_stock(*flags, *build_directory.compile_host_units(), "pruned.o")
    assert build_directory.run_program("stock").endswith("sub-group 2: threw\nsub-group 8: 8\n")


def test_aot_compile_images_match_stock(build_directory):
    flags = [CPU_AOT, NO_RDC]
    source_args = ["-DNUMBER=1", "-DKERNELS=3", SOURCE_DIRECTORY / "sample/bare.cpp"]
    build_directory.link_with_pruner(*flags, "-O2", "-fPIC", "-c", *source_args, out="pruned.o")
    assert build_directory.consume_stats()["back_end_jobs"] > 0
    build_directory.run_pruner(
        "diff", build_directory.compile_minimal_kernel(1, *flags, kernels=3), "pruned.o"
    )
