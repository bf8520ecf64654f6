"""`fast_compile` skips the device pass of a source with no device code, and of no other."""

import pytest

from tests.support.compiles import KERNEL_TEMPLATE, NEW_DRIVER, TWO_TARGETS

HOST_ONLY_SOURCE = """\
__attribute__((sycl_device)) int defined_elsewhere(int); // not parallel_for
int sycl_device;
int get_value() { return defined_elsewhere(sycl_device + 1); }
"""
DEVICE_ONLY = "#ifdef __SYCL_DEVICE_ONLY__\n{}\n#endif\n"
HELPER_HEADER = """\
struct Queue { void single_task(); };
template <class T> void start(T &target) { target.single_task(); }
template <class T> void forward(T &target) { start(target); }
"""


def test_host_only_source_skips_the_device_pass(fast_directory):
    fast_directory.write_file("device.h", "")
    fast_directory.write_file("a.cpp", HOST_ONLY_SOURCE + DEVICE_ONLY.format('#include "device.h"'))
    counters = fast_directory.compare_with_stock("-MMD", "-MF", "a.d", "-Wall", count=2)
    assert (counters["device_passes_skipped"], counters["speculation_hits"]) == (1, 1)
    assert "device.h" in (fast_directory / "a.d").read_text()


def test_each_target_of_the_new_driver_is_skipped(fast_directory):
    fast_directory.write_file("a.cpp", HOST_ONLY_SOURCE)
    counters = fast_directory.compare_with_stock(NEW_DRIVER, TWO_TARGETS, count=2)
    assert (counters["device_passes_skipped"], counters["speculation_hits"]) == (2, 1)


def test_icpx_2024_skips_the_device_pass(older_directory):
    older_directory.write_file("a.cpp", HOST_ONLY_SOURCE)
    counters = older_directory.compare_with_stock("-MD", env={"PRUNER_FAST_COMPILE": "1"})
    assert counters["device_passes_skipped"] == 1


@pytest.mark.parametrize(
    ("header", "text", "reason"),
    [
        (
            "#define EXPORT __attribute__((\\\n noinline, __sycl_device__))\nEXPORT int get();",
            "int get() { return 1; }",
            "device-declaration",
        ),
        (
            KERNEL_TEMPLATE + "#define RUN kernel<struct Name>",
            "void launch(int *out) { RUN([=] { *out = 1; }); }",
            "device-declaration",
        ),
        (
            "#include <sycl/ext/oneapi/device_global/device_global.hpp>\n"
            "template <class T> using Global = sycl::ext::oneapi::experimental::device_global<T>;",
            "Global<int> counter;",
            "device-declaration",
        ),
        (
            "namespace math { struct Box { __attribute__((sycl_device)) int get(); }; }",
            "int math::Box::get() { return 1; }",
            "device-declaration",
        ),
        ("", '#pragma comment(lib, "m")', "device-declaration"),
        ("#include <cmath>", 'extern "C" float sinf(float x) { return x; }', "device-declaration"),
        ("", DEVICE_ONLY.format("int device_only;"), "device-only-code"),
        (DEVICE_ONLY.format("constexpr bool is_device = true;"), "", "device-only-code"),
    ],
    ids=[
        "external",
        "kernel",
        "global",
        "member",
        "pragma",
        "library-function",
        "in-source",
        "constant",
    ],
)
def test_source_that_gains_device_code_gets_its_device_pass(fast_directory, header, text, reason):
    fast_directory.write_file("a.h", "")
    fast_directory.write_file("a.cpp", '#include "a.h"\n')
    fast_directory.compile_with_pruner()
    fast_directory.write_file("a.h", f"{header}\n")
    fast_directory.write_file("a.cpp", f'#include "a.h"\n{text}\n')
    counters = fast_directory.compare_with_stock()
    assert (counters["device_passes_skipped"], counters[reason]) == (0, 1)


@pytest.mark.parametrize(
    ("statement", "skip_count"), [("forward(target);", 0), ("(void)target;", 1)]
)
def test_device_only_statement_in_header_must_not_reach_a_kernel(
    fast_directory, statement, skip_count
):
    fast_directory.write_file("helper.h", HELPER_HEADER)
    function = f"inline void run(Queue &target) {{\n{DEVICE_ONLY.format(statement)}}}\n"
    fast_directory.write_file("a.h", f'#include "helper.h"\n{function}')
    fast_directory.write_file("a.cpp", '#include "a.h"\n')
    assert fast_directory.compare_with_stock()["device_passes_skipped"] == skip_count


@pytest.mark.parametrize(
    "text", [DEVICE_ONLY.format("#error device"), "int broken = undeclared;\n"]
)
def test_errors_are_stocks(fast_directory, text):
    fast_directory.write_file("a.cpp", text)
    assert fast_directory.compare_with_stock(status=1)["compile-error"] == 1


def test_skipped_pass_reports_no_warning(fast_directory):
    fast_directory.write_file("a.cpp", "static void unused() {}\n")
    assert fast_directory.compile_with_pruner("-Wall").stderr.count("warning: unused") == 1
    assert fast_directory.compare_with_stock("-Wall", "-Werror", status=1)["compiles"] == 1


def test_self_test_disables_skipping_if_kernels_cannot_be_detected(fast_directory):
    fast_directory.write_file("a.cpp", HOST_ONLY_SOURCE)
    counters = fast_directory.compare_with_stock("-fno-sycl-unnamed-lambda")
    assert (counters["device_passes_skipped"], counters["self-test-failed"]) == (0, 1)


def test_verify_passes_for_an_exact_object(fast_directory):
    fast_directory.write_file("a.cpp", HOST_ONLY_SOURCE)
    counters = fast_directory.compare_with_stock(env={"PRUNER_FAST_COMPILE": "verify"})
    assert counters["device_passes_skipped"] == 1


def test_verify_fails_if_only_stock_reports_an_error(fast_directory):
    assertion = DEVICE_ONLY.format("static_assert(sizeof(int) == 1);")
    fast_directory.write_file("a.h", f"inline void check() {{\n{assertion}}}\n")
    fast_directory.write_file("a.cpp", '#include "a.h"\n')
    result = fast_directory.compile_with_pruner(env={"PRUNER_FAST_COMPILE": "verify"})
    assert (result.status, result.object_bytes) == (1, None)
    assert "fast_compile verification of a.cpp failed" in result.stderr
