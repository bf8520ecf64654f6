"""Each test builds a file that violates a rule, and verifies that following the hint fixes it."""

import re
from pathlib import Path

import pytest

from fixtures.toolchains import get_nvidia_flags, get_oneapi_2026_tool_path
from pruner import api
from pruner.audit.rules.registry import RULES
from tests.support import samples
from tests.support.audits import (
    EXTERN_GLOBAL,
    POISON_FP64_OPTION,
    check_paths,
    compile_shared_name_kernel,
    link_and_run,
)
from tests.support.build_directory import CPU_AOT, NO_RDC
from tests.support.kernels import (
    DEPENDENCIES,
    DEVICE,
    GEN,
    compile_kernel,
    compile_source,
    link_shared_library,
)
from tests.support.payloads import upgrade_payload

RDC = "-fsycl-rdc"
SHARED = ["-shared", "-fPIC"]
BOTH_TARGETS = "-fsycl-targets=spir64,spir64_x86_64"
SUB_GROUP_SOURCE = (
    "struct K; void f(int *p) { submit<K>([=] [[sycl::reqd_sub_group_size(%d)]] { ++*p; }); }"
)


def list_findings(build_directory, *paths, **policy):
    return check_paths(*(build_directory / path for path in paths), **policy)


def assert_hint_contains(build_directory, rule, phrases, *paths, **policy):
    """Assert that the findings of `rule` have one hint with all `phrases`, and return that hint."""
    all_findings = list_findings(build_directory, *paths, **policy)
    (hint,) = {finding.remedy for finding in all_findings if finding.rule == rule}
    assert [phrase for phrase in phrases if phrase not in hint] == [], hint
    return hint


def test_every_rule_has_a_hint_test():
    tested_rules = re.findall(
        r'assert_hint_contains\(\s*\w+,\s*"([-\w]+)"', Path(__file__).read_text()
    )
    # This rule is about the config file, and test_fail_closed.py applies its hint.
    assert set(tested_rules) == set(RULES) - {"unmatched-policy"}


def test_empty_image_hint(build_directory):
    units = [
        compile_kernel(build_directory, "k"),
        compile_source(build_directory, "a", ""),
        compile_source(build_directory, "b", ""),
    ]
    link_shared_library(build_directory, "k.so", NO_RDC, *units)
    assert_hint_contains(
        build_directory, "empty-image", ["pruner in front", "-fsycl-link", RDC], "k.so"
    )
    build_directory.link_with_pruner(*SHARED, NO_RDC, *units)
    build_directory.link_with_pruner("-fsycl-link", "-fPIC", NO_RDC, *units, out="device.o")
    build_directory.run("icpx", *SHARED, *units, "device.o", "-lsycl", "-o", "in_two_steps.so")
    link_shared_library(build_directory, "rdc.so", RDC, *units)
    for fixed in ("pruned", "in_two_steps.so", "rdc.so"):
        assert not list_findings(build_directory, fixed)


def test_empty_image_hint_for_target_without_sources(build_directory):
    link_shared_library(
        build_directory,
        "k.so",
        BOTH_TARGETS,
        compile_kernel(build_directory, "k"),
        compile_source(build_directory, "a", "", BOTH_TARGETS),
    )
    assert_hint_contains(build_directory, "empty-image", ["pruner in front", "no source"], "k.so")
    build_directory.link_with_pruner(*SHARED, BOTH_TARGETS, "k.o", "a.o")
    assert not list_findings(build_directory, "pruned")
    assert not list_findings(
        build_directory,
        link_shared_library(
            build_directory, "k.so", "k.o", compile_source(build_directory, "a", "")
        ),
    )


def test_hints_for_linked_file_without_kernels(build_directory):
    build_directory.link_with_stock(*build_directory.compile_host_units())
    assert_hint_contains(build_directory, "empty-image", ["-lsycl instead of -fsycl"], "stock")
    assert_hint_contains(
        build_directory, "device-code", ["-lsycl instead of -fsycl"], "stock", no_device_code=True
    )
    build_directory.run("icpx", *build_directory.compile_host_units(), "-lsycl", "-o", "app")
    assert not list_findings(build_directory, "app", no_device_code=True)
    assert build_directory.run_and_compare_with_lean("app") == build_directory.run_program("stock")


def test_unused_library_image_hint(older_build_directory):
    flags = [
        *get_nvidia_flags(),
        "-shared",
        older_build_directory.compile_sycl_object("slow_paths", *get_nvidia_flags()),
    ]
    older_build_directory.link_with_stock(NO_RDC, "-s", *flags)
    (finding,) = older_build_directory.read_json_report("check", "stock", status=1)["findings"]
    assert (finding["rule"], finding["location"], finding["amount"]) == (
        "unused-library-image",
        "stock",
        7,
    )
    assert_hint_contains(
        older_build_directory, "unused-library-image", ["pruner in front", RDC], "stock"
    )
    older_build_directory.link_with_pruner(NO_RDC, *flags)
    older_build_directory.link_with_stock(RDC, *flags)
    assert not list_findings(older_build_directory, "pruned") and not list_findings(
        older_build_directory, "stock"
    )


def test_repeated_library_image_hint(build_directory):
    units = [
        build_directory.compile_sycl_object("bfloat"),
        build_directory.compile_sycl_object("bfloat", "-DNUMBER=1", out="b.o"),
    ]
    assert_hint_contains(
        build_directory,
        "repeated-library-image",
        [RDC],
        link_shared_library(build_directory, "k.so", NO_RDC, *units),
    )
    assert not list_findings(
        build_directory, link_shared_library(build_directory, "k.so", RDC, *units)
    )


def test_lost_kernel_hint(build_directory):
    archive = build_directory.create_archive(
        "libk.a", compile_kernel(build_directory, "k", CPU_AOT)
    )
    whole_archive = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
    build_directory.run("icpx", *SHARED, *whole_archive, "-o", "plain.so")
    by_name = link_shared_library(
        build_directory, "by_name.so", CPU_AOT, "-Wl,-L.,--whole-archive,-lk,--no-whole-archive"
    )
    for path in (
        "plain.so",
        by_name,
        link_shared_library(build_directory, "other_target.so", *whole_archive),
    ):
        assert_hint_contains(
            build_directory, "lost-kernel", ["-fsycl and the -fsycl-targets", "paths"], path
        )
    assert not list_findings(
        build_directory, link_shared_library(build_directory, "k.so", CPU_AOT, *whole_archive)
    )


def test_hints_for_unsupported_sub_group_size(build_directory):
    flags = ["-fsycl-targets=intel_gpu_pvc", "-std=c++23"]
    link_shared_library(
        build_directory,
        "k.so",
        *flags,
        compile_source(build_directory, "k", SUB_GROUP_SOURCE % 8, *flags),
    )
    assert_hint_contains(
        build_directory, "lost-kernel", ["`pruner audit --by kernel` on its object"], "k.so"
    )
    assert "[sub-group 8]" in build_directory.run_pruner("audit", "--by", "kernel", "k.o").stdout
    assert_hint_contains(
        build_directory, "sub-group-size", ["sizes that the target supports"], "k.o"
    )
    link_shared_library(
        build_directory,
        "k.so",
        *flags,
        compile_source(build_directory, "k", SUB_GROUP_SOURCE % 16, *flags),
    )
    assert not list_findings(build_directory, "k.o") and not list_findings(build_directory, "k.so")


def test_kernels_without_images_hint(build_directory):
    aot_object = compile_shared_name_kernel(build_directory, 1, NO_RDC, CPU_AOT)
    assert link_and_run(build_directory, "app", NO_RDC, CPU_AOT, aot_object) == "1 "
    assert not list_findings(build_directory, "app", ignore=("empty-image",))
    build_directory.run("icpx", "main.o", aot_object, "-lsycl", "-o", "app")
    assert_hint_contains(
        build_directory, "kernels-without-images", ["-fsycl and the same -fsycl-targets"], "app"
    )


def test_undefined_device_global_hint(build_directory):
    importer = compile_kernel(
        build_directory, "k", body="*p = *counter.value", before=EXTERN_GLOBAL
    )
    assert_hint_contains(
        build_directory,
        "undefined-device-global",
        ["same link", RDC],
        link_shared_library(build_directory, "k.so", importer),
    )
    definition = compile_source(
        build_directory, "d", f"{EXTERN_GLOBAL} {DEVICE} Global counter;", RDC
    )
    assert not list_findings(
        build_directory, link_shared_library(build_directory, "k.so", RDC, importer, definition)
    )


def test_unresolved_import_hint(build_directory):
    importer = compile_kernel(
        build_directory, "k", body="*p = far(*p)", before=f"{DEVICE} int far(int);"
    )
    definition = compile_source(build_directory, "d", f"{DEVICE} int far(int x) {{ return x; }}")
    assert_hint_contains(
        build_directory,
        "unresolved-import",
        [RDC, DEPENDENCIES],
        link_shared_library(build_directory, "k.so", importer),
    )
    assert not list_findings(
        build_directory, link_shared_library(build_directory, "k.so", RDC, importer, definition)
    )
    libraries = [
        link_shared_library(build_directory, f"{name}.so", DEPENDENCIES, name)
        for name in (importer, definition)
    ]
    assert not list_findings(build_directory, *libraries)


def test_empty_payload_hint_for_source_with_sycl_header(build_directory):
    build_directory.link_with_stock(*build_directory.compile_program())
    phrases = ["without -fsycl", "-isystem with the include directory"]
    assert_hint_contains(build_directory, "empty-payload", phrases, "queue.o")
    assert_hint_contains(build_directory, "device-code", phrases, "queue.o", no_device_code=True)
    build_directory.compile_host_object(
        "queue", "-isystem", str(build_directory.compiler.prefix / "bin/../include")
    )
    assert not list_findings(build_directory, "queue.o", no_device_code=True)
    build_directory.link_with_stock("main.o", "plain.o", "queue.o", "basic.o", out="app")
    assert build_directory.run_and_compare_with_lean("app") == build_directory.run_program("stock")


@pytest.mark.parametrize(
    ("build", "flags", "phrase", "fixed_flags"),
    [
        (samples.compile_hip, ["-fgpu-rdc"], "--offload-host-only", ["--offload-host-only"]),
        (
            samples.compile_cuda,
            ["-fgpu-rdc", "--offload-new-driver"],
            "host-only",
            ["--offload-host-only"],
        ),
        (samples.compile_with_nvcc, [], "-x c++", ["-x", "c++"]),
    ],
    ids=["hip", "cuda", "nvcc"],
)
def test_empty_payload_hint_for_cuda_and_hip(build_directory, build, flags, phrase, fixed_flags):
    assert "-fsycl" not in assert_hint_contains(
        build_directory, "empty-payload", [phrase], build(*flags)
    )
    fixed = build(*flags, *fixed_flags)
    build_directory.run("icpx", "-shared", "-Wl,-z,defs", fixed, "-o", "host.so")
    assert not list_findings(build_directory, fixed, "host.so", no_device_code=True)


def test_empty_payload_hint_for_openmp(build_directory):
    assert_hint_contains(
        build_directory,
        "empty-payload",
        ["without --offload-arch"],
        samples.compile_openmp_for_nvidia(),
    )
    assert not list_findings(build_directory, samples.compile_openmp(), no_device_code=True)


def test_empty_payload_hint_for_one_of_two_targets(build_directory):
    source = f"#ifdef __NVPTX__\n{DEVICE} int only_there() {{ return 1; }}\n#endif"
    nvidia, *other_flags = get_nvidia_flags()
    assert_hint_contains(
        build_directory,
        "empty-payload",
        ["-fsycl-targets"],
        compile_source(build_directory, "k", source, f"{nvidia},spir64", *other_flags),
    )
    assert not list_findings(
        build_directory, compile_source(build_directory, "k", source, nvidia, *other_flags)
    )


def test_device_code_hint(build_directory):
    (build_directory / "host.cpp").write_text("int host() { return 1; }")
    build_directory.run("icpx", "-fPIC", "-c", "host.cpp")
    build_directory.create_archive("all.a", "host.o", compile_kernel(build_directory, "k"))
    assert_hint_contains(
        build_directory, "device-code", ["without the sources"], "all.a", no_device_code=True
    )
    assert not list_findings(
        build_directory, build_directory.create_archive("host.a", "host.o"), no_device_code=True
    )


def test_target_hints_for_sycl(build_directory):
    def link_for_devices(devices):
        return link_shared_library(
            build_directory,
            "k.so",
            GEN,
            "-Xs",
            f"-device {devices}",
            compile_kernel(build_directory, "k", GEN),
        )

    policy = {"allowed_targets": ("pvc", "bmg"), "required_targets": ("pvc", "bmg")}
    assert_hint_contains(
        build_directory,
        "target-not-allowed",
        ["-device list"],
        link_for_devices("pvc,dg2"),
        **policy,
    )
    assert_hint_contains(build_directory, "target-missing", ["-device list"], "k.so", **policy)
    assert not list_findings(build_directory, link_for_devices("pvc,bmg"), **policy)


@pytest.mark.parametrize(
    ("build", "phrase", "option", "target"),
    [
        (samples.compile_hip, "--offload-arch", "--offload-arch=gfx1030", "gfx1030"),
        (samples.compile_cuda, "--offload-arch", "--offload-arch=sm_75", "sm_75"),
        (samples.compile_with_nvcc, "-gencode", "-gencode=arch=compute_90,code=sm_90", "sm_90"),
        (samples.compile_openmp_for_nvidia, "--offload-arch", "--offload-arch=sm_75", "sm_75"),
    ],
    ids=["hip", "cuda", "nvcc", "openmp"],
)
def test_target_hints_for_other_offload_models(build_directory, build, phrase, option, target):
    one_target, two_targets = build("-DKERNEL"), build("-DKERNEL", option)
    required, allowed = {"required_targets": (target,)}, {"allowed_targets": ("sm_80", "gfx90a")}
    assert "-fsycl" not in assert_hint_contains(
        build_directory, "target-missing", [phrase], one_target, **required
    )
    assert not list_findings(build_directory, two_targets, **required)
    assert "-fsycl" not in assert_hint_contains(
        build_directory, "target-not-allowed", [phrase], two_targets, **allowed
    )
    assert not list_findings(build_directory, one_target, **allowed)


def test_kernel_missing_for_target_hint(build_directory):
    policy = {"required_targets": ("spir64_x86_64",)}
    units = [
        compile_kernel(build_directory, "a", BOTH_TARGETS, name="A"),
        compile_kernel(build_directory, "b", name="B"),
    ]
    link_shared_library(build_directory, "k.so", BOTH_TARGETS, *units)
    assert_hint_contains(
        build_directory,
        "kernel-missing-for-target",
        ["every source", "-fsycl-targets"],
        "k.so",
        **policy,
    )
    compile_kernel(build_directory, "b", BOTH_TARGETS, name="B")
    assert not list_findings(
        build_directory,
        link_shared_library(build_directory, "k.so", BOTH_TARGETS, *units),
        **policy,
    )


def test_size_budget_hint(build_directory):
    source = compile_kernel(
        build_directory, "k", body=" ".join(f"p[{n}] *= p[{n + 1}];" for n in range(99))
    )
    link_shared_library(build_directory, "k.so", source)
    budget = {
        "max_device_bytes": api.scan([build_directory / "k.so"]).units[0].codes[0].size * 3 // 4
    }
    assert_hint_contains(build_directory, "size-budget", ["`pruner audit`"], "k.so", **budget)
    (option,) = re.findall(r"link with (\S+)", build_directory.run_pruner("audit", "k.so").stdout)
    assert not list_findings(
        build_directory, link_shared_library(build_directory, "k.so", option, source), **budget
    )


def test_invalid_kernel_hint(build_directory):
    def link_kernel(body, *flags):
        source = f"struct K; void f(double *d, float *p) {{ submit<K>([=] {{ {body}; }}); }}"
        back_end = ["-Xs", f"-device dg2 -options {POISON_FP64_OPTION}"]
        return link_shared_library(
            build_directory,
            "k.so",
            GEN,
            *flags,
            *back_end,
            compile_source(build_directory, "k", source, GEN, *flags),
        )

    emulation = "-fsycl-fp64-conv-emu"
    assert_hint_contains(
        build_directory, "invalid-kernel", ["double precision", emulation], link_kernel("*d = *p")
    )
    assert not list_findings(build_directory, link_kernel("*d = *p", emulation))
    assert not list_findings(build_directory, link_kernel("p[1] = *p"))


def test_barrier_paths_hint(build_directory):
    assert_hint_contains(
        build_directory,
        "barrier-paths",
        ["out of conditions"],
        samples.compile_barriers("CONDITIONAL", 6),
    )
    assert not list_findings(build_directory, samples.compile_barriers("BRANCHY", 6))


def test_kernel_name_clash_hints(build_directory):
    first = compile_kernel(build_directory, "a")
    assert_hint_contains(
        build_directory,
        "kernel-name-clash",
        ["name type"],
        first,
        compile_kernel(build_directory, "b", body="*p = 5"),
    )
    assert not list_findings(
        build_directory, first, compile_kernel(build_directory, "b", name="Own", body="*p = 5")
    )

    def compile_lambda_kernel(number, name):
        source = "static void %s(int *p) { auto l = [=] { *p = %d; }; submit<decltype(l)>(l); }"
        return compile_source(
            build_directory, f"u{number}", source % (name, number) + f"auto *g{number} = {name};"
        )

    assert_hint_contains(
        build_directory,
        "kernel-name-clash",
        ["Rename"],
        compile_lambda_kernel(1, "f"),
        compile_lambda_kernel(2, "f"),
    )
    assert not list_findings(build_directory, "u1.o", compile_lambda_kernel(2, "renamed"))


@pytest.mark.parametrize("gpu", ["spir64_gen", "intel_gpu_pvc"])
def test_ocloc_option_hint_with_gpu_target(build_directory, gpu):
    both_targets = f"-fsycl-targets=spir64,{gpu}"
    option = "-device pvc" if gpu == "spir64_gen" else "-exclude_ir"
    link_shared_library(
        build_directory,
        "k.so",
        both_targets,
        "-Xs",
        option,
        compile_kernel(build_directory, "k", both_targets),
    )
    assert_hint_contains(
        build_directory,
        "ocloc-option",
        ["-Xsycl-target-backend=spir64_gen", "whichever name"],
        "k.so",
    )
    link_shared_library(
        build_directory, "k.so", both_targets, f"-Xsycl-target-backend={gpu}", option, "k.o"
    )
    assert not list_findings(build_directory, "k.so")


def test_ocloc_option_hint_without_gpu_target(build_directory):
    link_shared_library(
        build_directory, "k.so", "-Xs", "-device pvc", compile_kernel(build_directory, "k")
    )
    assert "spir64_gen" not in assert_hint_contains(
        build_directory, "ocloc-option", ["Remove the option"], "k.so"
    )
    assert not list_findings(build_directory, link_shared_library(build_directory, "k.so", "k.o"))


def test_bodies_not_read_hint(build_directory):
    """No oneAPI 2026 C++ compiler is available, so its translator substitutes for the link."""
    upgrade_payload(build_directory, compile_kernel(build_directory, "k", "-g"))
    assert_hint_contains(build_directory, "bodies-not-read", ["linked file", "without -g"], "k.o")
    build_directory.run(
        get_oneapi_2026_tool_path("llvm-spirv"), "--spirv-ext=+all", "new.bc", "-o", "linked.spv"
    )
    assert not list_findings(build_directory, "linked.spv")
    assert not list_findings(
        build_directory, upgrade_payload(build_directory, compile_kernel(build_directory, "k"))
    )
