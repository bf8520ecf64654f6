"""A kernel of an extracted unit has an image for each target, or is named in a warning."""

import pytest

from tests.support.build_directory import (
    BOTH_MODES,
    CPU_AOT,
    GPU_AOT,
    NO_RDC,
    NO_WHOLE_ARCHIVE,
    WHOLE_ARCHIVE,
    read_images,
    read_kernel_images,
)

SPIRV = "-fsycl-device-obj=spirv"
FORCE_BASIC = "-Wl,-u,_Z6scaledILi21EElv"


def list_kernel_names(path):
    return sorted(name for image in read_images(path) for name in image[1])


@BOTH_MODES
def test_archives_named_in_linker_scripts_are_linked(build_directory, mode):
    (build_directory / "lib").mkdir()
    build_directory.create_archive("lib/libreal.a", build_directory.compile_sycl_object("basic"))
    build_directory.link_with_stock(
        *mode, *build_directory.compile_host_units(), FORCE_BASIC, "lib/libreal.a"
    )
    (build_directory / "lib/libk.so").write_text(
        "/* GROUP(x) */ GROUP ( libreal.a AS_NEEDED ( -lm ) )\r\n"
    )
    (build_directory / "inputs.ld").write_text('SEARCH_DIR("lib") INPUT(-lreal)')
    (build_directory / "outer.ld").write_text("INCLUDE inputs.ld")
    for library_args in (["-Llib", "-lk"], ["inputs.ld"], ["-Wl,outer.ld"]):
        assert (
            build_directory.link_with_pruner(
                *mode, *build_directory.compile_host_units(), FORCE_BASIC, *library_args
            ).stderr
            == ""
        )
        assert read_kernel_images(build_directory / "pruned") == read_kernel_images(
            build_directory / "stock"
        ), library_args
    assert build_directory.run_and_compare_with_lean() == build_directory.run_program("stock")


def test_rdc_keeps_extracted_spirv_members(build_directory):
    library = build_directory.create_archive(
        "libk.a",
        build_directory.compile_sycl_object("basic", SPIRV),
        build_directory.compile_minimal_kernel(1, SPIRV),
    )
    args = [*build_directory.compile_host_units(), FORCE_BASIC, library]
    build_directory.link_with_stock(*args)
    assert build_directory.link_with_pruner(*args).stderr == ""
    assert (
        "threw" in build_directory.run_program("stock")
        and "sine: 909" in build_directory.run_and_compare_with_lean()
    )
    assert len(list_kernel_names(build_directory / "pruned")) == 3


@BOTH_MODES
def test_prelinked_member_is_linked_with_its_host_code(build_directory, mode):
    build_directory.link_with_stock(
        "-fsycl-link", build_directory.compile_sycl_object("basic"), out="device.o"
    )
    objcopy = build_directory.compiler.get_tool_path("llvm-objcopy")
    build_directory.run(objcopy, "--wildcard", "-R", "__CLANG_OFFLOAD_BUNDLE*", "basic.o", "host.o")
    library = build_directory.create_archive("libk.a", "host.o", "device.o")
    for library_args in ([FORCE_BASIC, library], [WHOLE_ARCHIVE, library, NO_WHOLE_ARCHIVE]):
        assert (
            build_directory.link_with_pruner(
                *mode, *build_directory.compile_host_units(), *library_args
            ).stderr
            == ""
        )
        assert list_kernel_names(build_directory / "pruned") == list_kernel_names(
            build_directory / "device.o"
        )
        assert "sine: 909" in build_directory.run_and_compare_with_lean()
    build_directory.link_with_pruner(*build_directory.compile_host_units(), library)
    assert not list_kernel_names(build_directory / "pruned")
    stderr = build_directory.link_with_pruner(
        *mode, *build_directory.compile_host_units(), "host.o"
    ).stderr
    assert stderr.startswith("pruner: warning: host.o: each of the kernels ")
    assert "has no device code left in its object" in stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        (GPU_AOT, "was compiled for spir64_gen only"),
        ("--offload-new-driver", "was compiled with --offload-new-driver, and the link is not"),
    ],
)
def test_incompatible_object_gives_warning(build_directory, flag, cause):
    args = [
        "-shared",
        build_directory.compile_minimal_kernel(1),
        build_directory.compile_minimal_kernel(2, flag),
    ]
    for _ in ("built", "from the cache"):
        assert build_directory.link_with_pruner(*args).stderr == (
            f"pruner: warning: bare2.o: kernel Bare<2> {cause}. "
            "It has no image for spir64, and throws if submitted there\n"
        )
    (missing,) = build_directory.read_json_report("explain", "icpx", "-fsycl", *args)[
        "lost_kernels"
    ]
    assert (missing["unit"], missing["cause"]) == ("bare2.o", cause)


def test_member_gives_warning_only_if_extracted(build_directory):
    args = [
        "-shared",
        build_directory.compile_minimal_kernel(1),
        build_directory.create_archive(
            "libk.a", build_directory.compile_minimal_kernel(2, GPU_AOT)
        ),
    ]
    assert build_directory.link_with_pruner(*args).stderr == ""
    assert (
        "libk.a(bare2.o): kernel Bare<2> "
        in build_directory.link_with_pruner("-Wl,-u,_Z10submit_allILi2EEvPl", *args).stderr
    )


def test_warning_is_given_per_target(build_directory):
    targets = f"{CPU_AOT},spir64"
    stderr = build_directory.link_with_pruner(
        targets,
        "-shared",
        build_directory.compile_minimal_kernel(1, targets),
        build_directory.compile_minimal_kernel(2),
    ).stderr
    assert "Bare<2> was compiled for spir64 only. It has no image for spir64_x86_64" in stderr
    assert stderr.count("\n") == 1


@BOTH_MODES
def test_unsupported_aspect_gives_warning(build_directory, mode):
    target = "-fsycl-targets=intel_gpu_acm_g10"
    args = [*mode, target, "-shared", build_directory.compile_sycl_object("basic", target)]
    build_directory.link_with_stock(*args)
    for _ in ("built", "from the cache"):
        (warning,) = build_directory.link_with_pruner(*args).stderr.splitlines()
        assert warning.startswith("pruner: warning: basic.o: kernel ")
        assert "Power is in an image that needs fp64, which the target lacks" in warning
        assert "spir64_gen-acm_g10" in warning
    assert read_kernel_images(build_directory / "pruned") == read_kernel_images(
        build_directory / "stock"
    )


def test_long_warning_is_abbreviated_unless_debug(build_directory):
    gpu_objects = [
        build_directory.compile_minimal_kernel(number, GPU_AOT, kernels=200)
        for number in range(1000, 2000, 200)
    ]
    lines = build_directory.link_with_pruner(
        NO_RDC, "-shared", build_directory.compile_minimal_kernel(1), *gpu_objects
    ).stderr.splitlines()
    assert len(lines) == 4 and " and 197 more " in lines[0] and "400 more kernels in 2" in lines[3]
    debug_stderr = build_directory.link_with_pruner(
        NO_RDC, "-shared", "bare1.o", *gpu_objects, env={"PRUNER_DEBUG": "1"}
    ).stderr
    assert debug_stderr.count("Bare<") == 1000


def test_input_found_only_by_linker_gives_warning(build_directory):
    build_directory.create_archive("libk.a", build_directory.compile_minimal_kernel(2))
    (build_directory / "deplibs.s").write_text(
        '.section .deplibs,"MS",@llvm_dependent_libraries,1\n.asciz "k"\n'
    )
    build_directory.run("icpx", "-c", "deplibs.s")
    args = ["-fuse-ld=lld", "-shared", "-L.", "-Wl,-u,_Z10submit_allILi2EEvPl", "deplibs.o"]
    stderr = build_directory.link_with_pruner(
        *args, build_directory.compile_minimal_kernel(1)
    ).stderr
    assert "kernel Bare<2> is from an input that the linker found and pruner did not" in stderr
