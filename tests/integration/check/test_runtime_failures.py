"""Programs that link without a diagnostic and fail at run time. The tests run them to confirm."""

import pytest

from fixtures.toolchains import get_nvidia_flags
from pruner import api
from tests.support import packages
from tests.support.audits import (
    EXTERN_GLOBAL,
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

TEMPLATE = """
struct Other%(n)s { int a; long b; };
template <class T> struct Pair { T x, y; };
template <class T> struct Name;
template <class T> [[gnu::noinline]] T twice(Pair<T> *p) { return p->x * 2 + p->y; }
static const int table[] = {3, 1, 4, 1, 5, %(last)s};
template <class T> void run(Pair<T> *p) {
  submit<Name<T>>([=] { for (int i = 0; i < p->y; ++i) p[i].x = twice(p + i) + table[i]; });
}
%(other_kernel)s
template void run(Pair<int> *);
"""
OTHER_KERNEL = (
    "void more(Other2 *o, Pair<long> *p) { submit<Other2>([=] { o->b = twice(p) + 9; }); }"
)


def list_warnings(*paths, **policy):
    report = api.check(paths, api.Policy(ignore=("empty-image",), **policy))
    assert not report.problems and report.status == 0
    assert all(finding.remedy for finding in report.findings)
    return [(finding.rule, finding.subject) for finding in report.findings]


def test_kernels_with_same_name_collide(build_directory):
    first_object, second_object = (
        compile_shared_name_kernel(build_directory, 1),
        compile_shared_name_kernel(build_directory, 2),
    )
    assert link_and_run(build_directory, "ab", NO_RDC, first_object, second_object) == "1 1 "
    assert link_and_run(build_directory, "ba", NO_RDC, second_object, first_object) == "2 2 "
    expected = [("kernel-name-clash", "_ZTS10SharedName")]
    assert (
        list_warnings(build_directory / "ab")
        == list_warnings(build_directory / first_object, build_directory / second_object)
        == expected
    )
    assert (
        list_warnings(
            build_directory / build_directory.create_archive("lib.a", first_object, second_object)
        )
        == expected
    )
    (change,) = build_directory.read_json_report("diff", "ab", "ba", status=1)["kernels"]
    assert (change["change"], change["name"]) == ("reordered", "_ZTS10SharedName")
    build_directory.run_pruner(
        "diff",
        "lib.a",
        build_directory.create_archive("other.a", second_object, first_object),
        status=1,
    )


def test_libraries_collide_and_programs_do_not(build_directory):
    for number in (1, 2):
        link_shared_library(
            build_directory, f"{number}.so", compile_shared_name_kernel(build_directory, number)
        )
        link_and_run(build_directory, f"app{number}", f"{number}.o")
    members = {name: (build_directory / name).read_bytes() for name in ("1.so", "2.so")}
    assert len(list_warnings(packages.write_package(build_directory / "both.whl", members))) == 1
    assert (
        len(list_warnings(build_directory / "1.so", build_directory / "2.so"))
        == len(list_warnings(build_directory / "app1", build_directory / "2.so"))
        == 1
    )
    assert (
        list_warnings(build_directory / "app1", build_directory / "app2")
        == list_warnings(build_directory / "app1", build_directory / "1.so")
        == []
    )
    separate_packages = [
        packages.write_package(build_directory / f"{name}.whl", {name: members[name]})
        for name in members
    ]
    assert list_warnings(*separate_packages) == []


@pytest.mark.parametrize(
    "flags",
    [list, lambda: [CPU_AOT], lambda: [GEN, "-Xs", "-device tgllp,dg1"], get_nvidia_flags],
    ids=["jit", "cpu", "gpu", "nvidia"],
)
def test_same_template_in_two_units_does_not_collide(build_directory, flags):
    def compile_instance(number, *options, last=9, other_kernel=""):
        source = TEMPLATE % {"n": number, "last": last, "other_kernel": other_kernel}
        return compile_source(build_directory, f"u{number}", source, *flags(), *options)

    same_bodies = [compile_instance(1), compile_instance(2, other_kernel=OTHER_KERNEL)]
    if not flags():
        same_bodies += [compile_instance(3, "-O2", "-g"), compile_instance(4, "-O0")]
    different_bodies = [same_bodies[0], compile_instance(5, last=2)]
    for units, expected in (
        (same_bodies, []),
        (different_bodies, [("kernel-name-clash", "_ZTS4NameIiE")]),
    ):
        link_shared_library(
            build_directory, "k.so", NO_RDC, *flags(), *units, "-Wl,--allow-multiple-definition"
        )
        assert (
            list_warnings(*(build_directory / name for name in units))
            == list_warnings(build_directory / "k.so")
            == expected
        )


def test_different_inlining_does_not_collide(build_directory):
    steps = " ".join(f"x = x * x / (x + {number}) ^ {number};" for number in range(1, 90))
    helper = f"static int helper(int x) {{ {steps} return x; }}"
    second = "struct B; void b(int *p) { submit<B>([=] { *p = helper(helper(*p)); }); }"
    units = [
        compile_kernel(build_directory, stem, body="*p = helper(*p)", before=before)
        for stem, before in (("one", helper), ("two", helper + second))
    ]
    assert (
        list_warnings(
            build_directory / link_shared_library(build_directory, "k.so", NO_RDC, *units)
        )
        == []
    )
    assert list_warnings(*(build_directory / name for name in units)) == []


def test_lambdas_collide_only_in_static_functions(build_directory):
    for linkage, count in (("static", 1), ("inline", 0)):
        source = "%s void f(int *p) { auto l = [=] { *p = %d; }; submit<decltype(l)>(l); }"
        units = [
            compile_source(
                build_directory, f"u{number}", source % (linkage, number) + f"auto *g{number} = f;"
            )
            for number in (1, 2)
        ]
        assert len(list_warnings(*(build_directory / name for name in units))) == count


@pytest.mark.parametrize("flags", [[], [DEPENDENCIES]], ids=["plain", "dependencies"])
def test_unresolved_import_is_reported(build_directory, flags):
    assert (
        link_and_run(
            build_directory,
            "app",
            *flags,
            compile_shared_name_kernel(build_directory, 3, "-DIMPORT"),
        )
        == "threw "
    )
    assert list_warnings(build_directory / "app") == [("unresolved-import", "_Z9elsewherei")]
    if flags:
        exporter = compile_source(
            build_directory, "e", f"{DEVICE} int elsewhere(int x) {{ return x; }}"
        )
        link_shared_library(build_directory, "e.so", *flags, exporter)
        assert (
            link_and_run(
                build_directory,
                "app",
                *flags,
                "3.o",
                "-Wl,--no-as-needed",
                build_directory / "e.so",
            )
            == "3 "
        )
        assert list_warnings(build_directory / "app", build_directory / "e.so") == []


def test_device_library_symbols_are_not_unresolved_imports(build_directory):
    units = [
        build_directory.compile_sycl_object(name)
        for name in ("bfloat", "groups", "esimd", "basic", "state")
    ]
    assert (
        list_warnings(build_directory / link_shared_library(build_directory, "k.so", *units)) == []
    )


def test_kernel_missing_for_required_target_is_reported(build_directory):
    target_flag = "-fsycl-targets=spir64,spir64_x86_64"
    units = [
        compile_kernel(build_directory, "a", target_flag, name="A"),
        compile_kernel(build_directory, "b", name="B"),
    ]
    path = build_directory / link_shared_library(build_directory, "k.so", target_flag, *units)
    assert list_warnings(path) == list_warnings(path, required_targets=("spir64",)) == []
    (finding,) = api.check([path], api.Policy(required_targets=("spir64_x86_64",))).findings
    assert finding.rule == "kernel-missing-for-target"
    assert finding.message == "no code for spir64_x86_64 in 1 kernel: B"


def test_ocloc_option_on_spirv_is_reported(build_directory):
    assert (
        link_and_run(
            build_directory,
            "app",
            compile_shared_name_kernel(build_directory, 1),
            "-Xs",
            "-device pvc",
        )
        == "threw "
    )
    assert list_warnings(build_directory / "app") == [("ocloc-option", "-device")]
    assert link_and_run(build_directory, "app", "1.o", "-Xs", "-cl-fast-relaxed-math") == "1 "
    assert list_warnings(build_directory / "app") == []


def test_aot_object_linked_without_fsycl_is_reported(build_directory):
    aot_object = compile_shared_name_kernel(build_directory, 1, NO_RDC, CPU_AOT)
    assert link_and_run(build_directory, "app", NO_RDC, CPU_AOT, aot_object) == "1 "
    assert list_warnings(build_directory / "app") == []
    build_directory.run("icpx", "main.o", aot_object, "-lsycl", "-s", "-o", "app")
    assert build_directory.run_and_compare_with_lean("app") == "threw "
    assert list_warnings(build_directory / "app") == [("kernels-without-images", "")]
    build_directory.run(
        "icpx", "-shared", build_directory.compile_sycl_object("queue"), "-lsycl", "-o", "host.so"
    )
    assert (
        list_warnings(
            build_directory / "host.so", build_directory.compiler.prefix / "lib/libsycl.so"
        )
        == []
    )


def list_errors(path):
    findings = check_paths(path)
    return [(finding.rule, finding.subject) for finding in findings if finding.severity == "error"]


def test_undefined_device_global_is_reported(build_directory):
    importer = build_directory.compile_sycl_object("extern_global")
    build_directory.link_with_stock(importer)
    assert build_directory.run_program("stock") == "threw"
    assert list_errors(build_directory / "stock") == [("undefined-device-global", "counter")]
    build_directory.link_with_stock(
        importer,
        build_directory.compile_sycl_object("extern_global", "-DDEFINITION", out="definition.o"),
    )
    assert build_directory.run_program("stock") == "4"
    assert (
        list_warnings(build_directory / "stock") == list_warnings(build_directory / importer) == []
    )


@pytest.mark.parametrize(
    "flags",
    [
        lambda: [GEN, "-Xs", "-device pvc -exclude_ir"],
        lambda: [GEN, "-Xs", "-device dg1,pvc", "--offload-compress"],
        get_nvidia_flags,
    ],
    ids=["gpu", "gpus", "nvidia"],
)
def test_undefined_device_global_is_reported_in_aot_code(build_directory, flags):
    importer = compile_kernel(
        build_directory, "k", *flags(), body="*p = *counter.value", before=EXTERN_GLOBAL
    )
    path = build_directory / link_shared_library(build_directory, "k.so", *flags(), importer)
    assert list_errors(path) == [("undefined-device-global", "counter")]
    definition = compile_source(
        build_directory, "d", f"{EXTERN_GLOBAL} {DEVICE} Global counter;", *flags()
    )
    assert (
        list_warnings(
            build_directory
            / link_shared_library(build_directory, "k.so", *flags(), importer, definition)
        )
        == []
    )


def test_undefined_device_global_is_reported_in_patchtokens_format(old_ocloc_build_directory):
    importer = compile_kernel(
        old_ocloc_build_directory, "k", GEN, body="*p = *counter.value", before=EXTERN_GLOBAL
    )
    link_shared_library(
        old_ocloc_build_directory, "k.so", GEN, "-Xs", "-device dg1 --format patchtokens", importer
    )
    assert list_errors(old_ocloc_build_directory / "k.so") == [
        ("undefined-device-global", "counter")
    ]
